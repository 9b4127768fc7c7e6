"""The means of a Cox model's columns over its risk sets, and the information, leverages and scores that need them."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg.design import Design
from core.linalg.strips import Strip, StripMatrix
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.linalg.transform import BlockTransform
from core.numerics.threads import chunks

if TYPE_CHECKING:
    from core.likelihoods.survival.cox import Hazards

_TABLE_ENTRIES = 4_000_000


class RiskMeans:
    """Wide designs go a block of columns at a time."""

    def __init__(self, design: Design, hazards: "Hazards") -> None:
        self.design, self.hazards, self.sets = design, hazards, hazards.sets
        self._moments = hazards.moments[:, :, None]

    @staticmethod
    def of_columns(columns: Matrix, hazards: "Hazards") -> "RiskMeans":
        raw = StripMatrix([Strip.dense(np.ascontiguousarray(columns, float))], len(columns), columns.shape[1], 1)
        return RiskMeans(Design(raw, BlockTransform([columns.shape[1]])), hazards)

    @cached_property
    def cells(self) -> Any:
        """The cells' sums of r x, in raw columns: sparse if that is much smaller."""
        raw = self.design.raw
        filled = self.sets.incidence.nnz * sum(strip.width for strip in raw.strips)
        if self.sets.n_cells * raw.n_columns <= max(8 * filled, 100_000):
            return self.sets.scatter(raw.strips, raw.n_columns, self.hazards.risks)
        weighted = sparse.diags_array(self.hazards.risks) @ self.sets.incidence
        return sparse.csc_array(weighted.T @ raw.to_sparse(0))

    def blocks(self) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Some raw columns, and their sums of r x over each slot's deaths and survivors."""
        width = max(4, _TABLE_ENTRIES // max(self.sets.n_cells, 1))
        for columns in chunks(slice(0, self.design.raw.n_columns), width):
            block = self.cells[:, columns]
            yield columns, *self.sets.spread(block.toarray(order="C") if sparse.issparse(block) else block.copy())

    def weighted_means(self, deaths: Matrix, survivors: Matrix) -> Matrix:
        """Each slot's weighted count of deaths times its mean."""
        return np.asarray(self._moments[0] * survivors + self._moments[1] * deaths)

    def hazard_means(self, deaths: Matrix, survivors: Matrix) -> tuple[Matrix, Matrix]:
        """Each slot's hazard times its mean, as felt by a death and by a survivor."""
        _, _, plain, mixed, squared, *_ = self._moments
        return mixed * survivors + squared * deaths, plain * survivors + mixed * deaths

    def information(self, multipliers: Vector | None = None, expected: Vector | None = None) -> Matrix:
        """The sum of the slots' weighted covariances of x, each times its multiplier, as is `expected` if given."""
        design, hazards = self.design, self.hazards
        if expected is None:
            expected = hazards.expected if multipliers is None else hazards.expected_under(multipliers)
        raw = design.raw.cross_product(expected[None, None])
        with np.errstate(all="ignore"):
            for columns, deaths, survivors in self.blocks():
                felt = self.hazard_means(deaths, survivors)
                scaled = felt if multipliers is None else [part * multipliers[:, None] for part in felt]
                raw[:, columns] -= self.cells.T @ self.sets.collect(*scaled)
        return design.transform.cross_product_from_raw((raw + raw.T) / 2)

    def symmetric(self) -> Symmetric:
        return DenseSymmetric(self.information())

    def information_times(self, directions: Matrix, multipliers: Vector, expected: Vector | None = None) -> Matrix:
        return np.asarray(self.information(multipliers, expected) @ directions)

    def pooled(self, groups: Indices) -> Matrix:
        """For runs of slots, the sums of the hazard times the raw columns' means."""
        pooling = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        raw = np.empty((pooling.shape[0], self.design.raw.n_columns))
        for columns, *sums in self.blocks():
            raw[:, columns] = pooling @ self.hazard_means(*sums)[1]
        return raw

    def leverages(self, inverse: Inverse) -> tuple[Vector, Vector]:
        """For each row, its expected count's sum of (x - mean)'V(x - mean), and of that form's mean over the slot.

        The first sums to tr(VH), and their difference is its derivative in the row's predictor.
        """
        design, hazards, sets, moments = self.design, self.hazards, self.sets, self.hazards.moments
        covariance = design.transform.covariance_to_raw(inverse.block(np.arange(design.size)))
        own, crossed = design.raw.row_covariances(covariance)[0, 0], np.zeros(design.n_rows)
        forms = np.zeros((3, sets.n_slots))
        for columns, deaths, survivors in self.blocks():
            turned_deaths, turned_survivors = sets.spread(np.ascontiguousarray(self.cells @ covariance[:, columns]))
            forms[0] += np.einsum("ij,ij->i", survivors, turned_survivors)
            forms[1] += 2 * np.einsum("ij,ij->i", survivors, turned_deaths)
            forms[2] += np.einsum("ij,ij->i", deaths, turned_deaths)
            table = sets.collect(*self.hazard_means(turned_deaths, turned_survivors))
            crossed += sets.gather(design.raw.strips, table, columns.start)
        of_means = sets.row_sums((moments[6:9] * forms).sum(axis=0), (moments[5:8] * forms).sum(axis=0))
        averaged = self.hazard_means(*(part[:, None] for part in sets.slot_sums(hazards.risks * own)))
        of_rows = sets.row_sums(*(part[:, 0] for part in averaged))
        return hazards.expected * own + hazards.risks * (of_means - 2 * crossed), hazards.risks * (of_rows - of_means)

    def of_rows(self, rows: Indices) -> tuple[Matrix, Matrix]:
        """Some rows' score residuals, and their distances from the mean over their time at risk."""
        hazards, own = self.hazards, self.design.raw.take(rows).to_sparse(0).toarray()
        felt, at_death = self._felt_by(rows)
        at_death /= np.append(hazards.likelihood.slot_weights, 1)[self.sets.last[rows], None]
        expected = hazards.expected[rows, None]
        away = expected * own - hazards.risks[rows, None] * felt
        parts = hazards.likelihood.observed[rows, None] * (own - at_death) - away, away / np.maximum(expected, 1e-300)
        scores, deviations = (self.design.transform.from_raw(part.T).T for part in parts)
        return scores, deviations

    def _felt_by(self, rows: Indices) -> tuple[Matrix, Matrix]:
        """In raw columns: each row's sum of the hazard times the mean, and the `weighted_means` of its death."""
        sets, dies, incidence = self.sets, self.sets.dies[rows], self.sets.incidence[rows]
        felt, at_death = np.zeros((2, len(rows), self.design.raw.n_columns))
        for columns, *sums in self.blocks():
            felt[:, columns] = incidence @ sets.collect(*self.hazard_means(*sums))
            at_death[dies, columns] = self.weighted_means(*sums)[sets.end[rows[dies]]]
        return felt, at_death

    def scores(self, groups: Indices) -> Matrix:
        sets, likelihood = self.sets, self.hazards.likelihood
        shape, rows = (int(groups.max()) + 1, len(groups)), np.arange(len(groups))
        at_risk = sparse.csr_array((self.hazards.risks, (groups, rows)), shape=shape) @ sets.incidence
        slots = sets.end[sets.deaths]
        shares = likelihood.weights[sets.deaths] / likelihood.slot_weights[slots]
        dying = sparse.csr_array((shares, (groups[sets.deaths], slots)), shape=(shape[0], sets.n_slots))
        raw = np.empty((shape[0], self.design.raw.n_columns))
        for columns, *sums in self.blocks():
            raw[:, columns] = at_risk @ sets.collect(*self.hazard_means(*sums)) - dying @ self.weighted_means(*sums)
        centring = self.design.transform.from_raw(raw.T).T
        return np.asarray(self.design.grouped_sums(self.hazards.residuals[None], groups) + centring)
