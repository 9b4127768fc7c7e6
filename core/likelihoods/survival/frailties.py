"""Cox's information among thousands of random effects, without its dense matrix.

It is X'WX, which is sparse, less the outer product of each risk set's mean. Those means change slowly, so among the
random effects the event times are pooled in *stretches*, over each of which a tenth of the risk set turns over. That
leaves an update of low rank. Every entry that involves another coefficient is exact, as are the value and the gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.likelihoods.survival.risk_means import RiskMeans
from core.likelihoods.survival.risk_sets import RiskSets
from core.linalg.design import Design
from core.linalg.symmetric import DenseInverse, Inverse, Symmetric, unit_columns
from core.linalg.updated import Embedding, UpdatedSymmetric
from core.numerics.compiled import kernel
from core.numerics.threads import chunks

if TYPE_CHECKING:
    from core.likelihoods.survival.cox import Hazards

_TURNOVER = 0.1
_FEWEST_EFFECTS, _MOST_ENTRIES = 150, 30_000_000


class Exposures:
    """Each row's sum of a value of the slots, in each stretch: two running sums, at its exit and at its entry."""

    def __init__(self, sets: RiskSets, stretches: Indices, of_deaths: Vector, of_survivors: Vector) -> None:
        starts = np.diff(stretches, prepend=-1) > 0
        within = _earlier_sums(of_survivors[:, None].copy(), starts)[:, 0] + of_survivors
        self._totals, self._opens = np.bincount(stretches, of_survivors)[:, None], sets.opens[starts]
        count = len(self._opens)
        is_at_risk, last = sets.last < sets.n_slots, np.minimum(sets.last, sets.n_slots - 1)
        partly = within[last] + sets.dies * (of_deaths - of_survivors)[last]
        self._ends = [(stretches[last], 1.0 * is_at_risk), (count + stretches[last], partly * is_at_risk)]
        if sets.is_delayed:
            is_late, missed = is_at_risk & ~np.append(sets.opens, True)[sets.first], sets.first - 1
            self._ends += [(stretches[missed], -1.0 * is_late), (count + stretches[missed], -within[missed] * is_late)]

    def by_stretch(self, rows: Any, multipliers: Vector) -> Matrix:
        """Of shape (columns, stretches), from a sparse matrix of coordinates."""
        count, width = len(self._opens), rows.shape[1]
        places = np.concatenate([cells[rows.row] * width + rows.col for cells, _ in self._ends])
        values = np.concatenate([rows.data * (shares * multipliers)[rows.row] for _, shares in self._ends])
        beyond, partly = np.bincount(places, values, 2 * count * width).reshape(2, count, width)
        later = _earlier_sums(beyond[::-1].copy(), np.append(self._opens[1:], True)[::-1].copy())[::-1]
        return np.asarray(later * self._totals + partly).T

    def by_row(self, rows: Any, table: Matrix) -> Vector:
        """The sum over the stretches of each row's exposure times its product with that column of `table`."""
        table = np.vstack([_earlier_sums(np.ascontiguousarray(table.T * self._totals), self._opens), table.T])
        products = sum(table[cells[rows.row], rows.col] * shares[rows.row] for cells, shares in self._ends)
        return np.bincount(rows.row, rows.data * products, rows.shape[0])


@kernel
def _earlier_sums(table: Matrix, opens: Mask) -> Matrix:
    """Of the rows before each, since the last that `opens`."""
    sums = np.zeros_like(table)
    for row in range(1, len(table)):
        for column in range(0 if opens[row] else table.shape[1]):
            sums[row, column] = sums[row - 1, column] + table[row - 1, column]
    return sums


@dataclass(frozen=True, eq=False)
class Frailties:
    """What a design keeps from one point to the next."""

    design: Design
    stretches: Indices

    @classmethod
    def of(cls, design: Design, sets: RiskSets) -> "Frailties | None":
        """None where the dense matrix is as cheap."""
        if design.n_sparse < _FEWEST_EFFECTS or sets.has_lingering or not sets.n_slots:
            return None
        deaths, survivors = sets.slot_sums(np.ones(design.n_rows))
        at_risk = deaths + survivors
        changes = np.maximum((deaths / at_risk)[:-1], np.abs(np.diff(np.log(at_risk))))
        passed = np.append(0, np.cumsum(changes)) // _TURNOVER
        stretches = np.cumsum(sets.opens | (np.diff(passed, prepend=-1) > 0)) - 1
        n_leading = design.size - design.n_sparse
        rank = 2 * n_leading + stretches[-1] + 1
        is_small = max(rank * design.size, n_leading * design.n_rows) <= _MOST_ENTRIES
        return cls(design, stretches) if is_small and 2 * rank < design.size else None

    @property
    def leading(self) -> Indices:
        return np.arange(self.design.size - self.design.n_sparse)

    @cached_property
    def raw(self) -> Any:
        return sparse.csr_array(self.design.raw.to_sparse(0))

    @cached_property
    def effects(self) -> Any:
        return self.raw[:, -self.design.n_sparse :].tocoo()

    @cached_property
    def leading_columns(self) -> Matrix:
        return self.columns(unit_columns(self.design.size, self.leading))

    def columns(self, directions: Matrix) -> Matrix:
        return np.asarray(self.raw @ self.design.transform.to_raw(directions))

    def transposed(self, columns: Matrix) -> Matrix:
        return self.design.transform.from_raw(self.raw.T @ columns)


class FrailtyMeans(RiskMeans):
    def __init__(self, frailties: Frailties, hazards: "Hazards") -> None:
        super().__init__(frailties.design, hazards)
        self._frailties = frailties

    def symmetric(self) -> Symmetric:
        frailties, size, count = self._frailties, self.design.size, len(self._frailties.leading)
        linked = frailties.transposed(self._linked(frailties.leading_columns, 1.0))
        corner, linked[:count] = linked[:count].copy(), 0
        pooled = np.pad(self._means * np.sqrt(self._deaths), ((count, 0), (0, 0)))
        sides = np.hstack([unit_columns(size, frailties.leading), linked, pooled])
        exact = np.block([[(corner + corner.T) / 2, np.eye(count)], [np.eye(count), 0 * corner]])
        inner = self.design.cross_product(self.hazards.expected[None, None])
        middle = -linalg.block_diag(exact, np.eye(pooled.shape[1]))
        return UpdatedSymmetric(inner, Embedding(np.arange(size), size, count), sides, middle)

    def information_times(self, directions: Matrix, multipliers: Vector, expected: Vector | None = None) -> Matrix:
        columns = self._frailties.columns(directions)
        expected = self.hazards.expected_under(multipliers) if expected is None else expected
        return self._frailties.transposed(expected[:, None] * columns - self._linked(columns, multipliers[:, None]))

    def leverages(self, inverse: Inverse) -> tuple[Vector, Vector]:
        """V is the part that the leading coefficients explain, taken exactly, and the rest, taken by stretches."""
        frailties, hazards, count = self._frailties, self.hazards, len(self._frailties.leading)
        shared = inverse @ unit_columns(self.design.size, frailties.leading)
        sizes = np.sqrt(hazards.expected @ np.square(frailties.leading_columns))
        values, vectors = np.linalg.eigh(shared[:count] * np.outer(sizes, sizes))
        roots = shared * sizes @ (vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]))
        explained, means = frailties.columns(roots), np.pad(self._means, ((count, 0), (0, 0)))
        own = inverse.row_covariances(self.design)[0, 0] - np.square(explained).sum(axis=1)
        turned = (inverse @ means - roots @ (roots.T @ means))[count:]
        forms = np.einsum("qk,qk->k", self._means, turned)[frailties.stretches]
        of_means, crossed = hazards.expected_under(forms), self._exposures.by_row(frailties.effects, turned)
        leverages = hazards.expected * own + of_means - 2 * hazards.risks * crossed
        totals = self._linked(own[:, None], 1.0)[:, 0] - of_means
        if not roots.size:
            return leverages, totals
        exact = RiskMeans.of_columns(explained, hazards).leverages(DenseInverse(np.eye(roots.shape[1])))
        return leverages + exact[0], totals + exact[1]

    def pooled(self, groups: Indices) -> Matrix:
        exposures = Exposures(self.sets, groups, self.hazards.moments[3], self.hazards.moments[2])
        return exposures.by_stretch(self._frailties.raw.tocoo(), self.hazards.risks).T

    def _felt_by(self, rows: Indices) -> tuple[Matrix, Matrix]:
        """By symmetry, with a pass over the data for each row and not for each column."""
        sets, felt, at_death = self.sets, [], []
        for some in chunks(slice(0, len(rows)), max(1, _MOST_ENTRIES // (10 * max(sets.n_cells, len(sets.dies))))):
            dying, surviving = sets.spread(sets.incidence[rows[some]].T.toarray(order="C"))
            felt.append(self._frailties.raw.T @ self._by_row(*self.hazard_means(dying, surviving)))
            at_death.append(self._frailties.raw.T @ self._by_row(self._moments[1] * dying, self._moments[0] * dying))
        return np.hstack(felt).T, np.hstack(at_death).T

    def _by_row(self, of_deaths: Matrix, of_survivors: Matrix) -> Matrix:
        return np.asarray(
            self.hazards.risks[:, None] * (self.sets.incidence @ self.sets.collect(of_deaths, of_survivors))
        )

    @cached_property
    def _exposures(self) -> Exposures:
        return Exposures(self.sets, self._frailties.stretches, self.hazards.moments[1], self.hazards.moments[0])

    @cached_property
    def _deaths(self) -> Vector:
        return np.bincount(self._frailties.stretches, self.hazards.likelihood.slot_weights)

    @cached_property
    def _means(self) -> Matrix:
        """Of the random effects' columns, in each stretch."""
        return np.asarray(self._exposures.by_stretch(self._frailties.effects, self.hazards.risks) / self._deaths)

    def _linked(self, columns: Matrix, multipliers: Matrix | float) -> Matrix:
        """What the risk sets' means take from W times these columns."""
        cells = np.ascontiguousarray(self.sets.incidence.T @ (self.hazards.risks[:, None] * columns))
        return self._by_row(*(part * multipliers for part in self.hazard_means(*self.sets.spread(cells))))
