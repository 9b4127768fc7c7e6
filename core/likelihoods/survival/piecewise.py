"""The piecewise exponential likelihood with proportional hazards, without splitting the spells.

The design has a row for each spell, at the piece m in which it ends, and then a row for each piece. The log hazard
of spell i in piece j is then eta_i + eta_j - eta_m, so the split rows need never exist: their sums are sums over
the spells of running sums over the pieces.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.families.exponential import Poisson
from core.likelihoods.likelihood import Likelihood, RowDerivatives
from core.linalg.design import Design
from core.linalg.objective import Expansion, Objective
from core.linalg.strips import Strip
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.numerics.autodiff import Array, jnp

_FEWEST_COSTLY_ROWS = 3000


class PieceOfSpell(Poisson):
    """The likelihood of one split row, for effects that change with time: `mu` is the hazard."""

    def log_density(self, y: Array, log_mu: Array, exposure: Array = 1.0) -> Array:
        return y * log_mu - exposure * jnp.exp(log_mu)


@dataclass(frozen=True, eq=False)
class PiecewiseLikelihood(Likelihood):
    events: Vector
    first: Indices
    last: Indices
    """Each spell's first and last pieces."""
    skipped: Vector
    used: Vector
    """How much of its first piece is before its start, and of its last before its stop."""
    widths: Vector
    strata: Indices
    """Of each piece."""

    @cached_property
    def weights(self) -> Vector:  # type: ignore[override]
        return np.ones(len(self.events) + len(self.widths))

    @cached_property
    def ends(self) -> sparse.csr_array:
        """Times `through`, the exposure of each spell in each piece."""
        count, ones = len(self.widths), np.ones(len(self.events))
        values = np.stack([ones, self.used, -1.0 * (self.first != self.openings[self.first]), -self.skipped], axis=1)
        columns = np.stack([self.last, count + self.last, self.first, count + self.first], axis=1)
        ends = sparse.csr_array((values.ravel(), columns.ravel(), 4 * np.arange(len(ones) + 1)), (len(ones), 2 * count))
        ends.eliminate_zeros()
        return ends

    @cached_property
    def through(self) -> Matrix:
        """The exposure up to each piece, and then within it."""
        is_earlier = np.tri(len(self.widths), k=-1, dtype=bool) & (self.strata == self.strata[:, None])
        return np.vstack([is_earlier * self.widths, np.eye(len(self.widths))])

    @cached_property
    def openings(self) -> Indices:
        """The first piece of each piece's stratum."""
        return np.searchsorted(self.strata, self.strata)

    @cached_property
    def exits(self) -> sparse.csr_array:
        count = len(self.events)
        return sparse.csr_array((np.ones(count), self.last, np.arange(count + 1)), (count, len(self.widths)))

    def objective(self, design: Design) -> Objective:
        return _PiecewiseObjective(self, design)

    def start(self) -> Matrix:
        return np.full((1, len(self.weights)), np.log(self.events.sum() / (self.ends @ self.through.sum(axis=1)).sum()))

    def take(self, rows: Indices) -> Likelihood:
        raise TypeError("Spells cannot be parted from the rows of their pieces")

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        counts = _Counts(self, predictors[0])
        return RowDerivatives(counts.value, counts.gradient[None], counts.padded(counts.expected)[None, None])

    def scores(self, design: Design, predictors: Matrix, groups: Indices) -> Matrix:
        objective, counts = _PiecewiseObjective(self, design), _Counts(self, predictors[0])
        own = counts.padded(self.events - counts.expected)
        both = objective.with_time_columns(counts.padded(counts.moved(objective.changes)))
        return both.grouped_sums(np.array([own, -np.ones(len(own))]), groups)


class _Counts:
    """The expected counts mu_ij = risks_i * exposure_ij * hazards_j, as operations."""

    def __init__(self, likelihood: PiecewiseLikelihood, eta: Vector) -> None:
        self.likelihood, count = likelihood, len(likelihood.events)
        relative = eta[count:] - eta[count:][likelihood.openings]
        with np.errstate(all="ignore"):
            self.hazards, self.risks = np.exp(relative), np.exp(eta[:count] - relative[likelihood.last])
            self.through = likelihood.through * self.hazards
            self.expected = self.by_spell(np.ones((len(relative), 1)))[:, 0]
            self.value = float(likelihood.events @ eta[:count] - self.expected.sum())

    def by_spell(self, of_pieces: Matrix) -> Matrix:
        """mu @ of_pieces."""
        sums: Matrix = self.likelihood.ends @ (self.through @ of_pieces)
        sums *= self.risks[:, None]
        return sums

    def by_piece(self, of_spells: Matrix) -> Matrix:
        """mu' @ of_spells."""
        return np.asarray(self.through.T @ (self.likelihood.ends.T @ (self.risks[:, None] * of_spells)))

    def moved(self, of_pieces: Matrix) -> Matrix:
        """The sum over j of mu_ij (of_pieces[j] - of_pieces[m])."""
        return np.asarray(self.by_spell(of_pieces) - self.expected[:, None] * of_pieces[self.likelihood.last])

    def in_rows(self, by_spell: Vector, by_piece: Vector) -> Vector:
        """The two sums of a derivative in each split row's predictor, as a derivative in the design's rows."""
        return np.concatenate([by_spell, by_piece - self.likelihood.exits.T @ by_spell])

    def padded(self, of_spells: Matrix) -> Matrix:
        return np.concatenate([of_spells, np.zeros((len(self.hazards), *of_spells.shape[1:]))])

    @cached_property
    def piece_totals(self) -> Vector:
        return self.by_piece(np.ones((len(self.risks), 1)))[:, 0]

    @cached_property
    def gradient(self) -> Vector:
        return np.asarray(self.padded(self.likelihood.events) - self.in_rows(self.expected, self.piece_totals))


class _PiecewiseObjective(Objective):
    def __init__(self, likelihood: PiecewiseLikelihood, design: Design) -> None:
        self.likelihood, self.design = likelihood, design
        self.is_costly = design.n_rows > max(_FEWEST_COSTLY_ROWS, design.size**3 / 1000)
        pieces = design.raw.take(np.arange(len(likelihood.events), design.n_rows)).to_sparse(0)
        changes = pieces - pieces[likelihood.openings]
        self.columns = np.flatnonzero(abs(changes).sum(axis=0) > 1e-12 * abs(pieces).sum(axis=0))
        self.changes: Matrix = changes[:, self.columns].toarray()
        """How the raw `columns` that depend on time differ from those of the stratum's first piece."""

    def at(self, coefficients: Vector) -> Expansion:
        return _PiecewiseExpansion(self, coefficients)

    @cached_property
    def spell_rows(self) -> Any:
        return self.design.raw.to_sparse(0)[: len(self.likelihood.events)]

    def with_time_columns(self, values: Matrix) -> Design:
        """The design with a second predictor, which holds `values` in the columns that depend on time."""
        stretches = np.split(np.arange(len(self.columns)), np.flatnonzero(np.diff(self.columns) > 1) + 1)
        more = [Strip.dense(values[:, own], 1, int(self.columns[own[0]])) for own in stretches if len(own)]
        raw = replace(self.design.raw, strips=[*self.design.raw.strips, *more], n_predictors=2)
        return replace(self.design, raw=raw, offsets=None)


class _PiecewiseExpansion(Expansion):
    def __init__(self, objective: _PiecewiseObjective, coefficients: Vector) -> None:
        self._objective, self._design, self.coefficients = objective, objective.design, coefficients
        self._counts = _Counts(objective.likelihood, self._design.predictors(coefficients)[0])
        self.value = self._counts.value

    @cached_property
    def gradient(self) -> Vector:
        return self._design.multiply_transposed(self._counts.gradient[None])

    @cached_property
    def information(self) -> Symmetric:
        """With z = x_i + d_j - d_m, the sum of mu z z' is a cross-product of two predictors on the design's rows."""
        counts, changes, exits = self._counts, self._objective.changes, self._objective.likelihood.exits
        moved = counts.moved(changes)
        from_exits = counts.through.T @ (
            (counts.likelihood.ends.T @ (sparse.diags_array(counts.risks) @ exits)) @ changes
        )
        of_pieces = counts.piece_totals[:, None] * changes - from_exits - exits.T @ moved
        weights = np.zeros((2, 2, self._design.n_rows))
        weights[0, 0], weights[0, 1], weights[1, 0] = counts.padded(counts.expected), 1, 1
        if self._design.n_sparse:
            return self._objective.with_time_columns(np.vstack([moved, of_pieces / 2])).cross_product(weights)
        raw, columns = self._design.raw.cross_product(weights[:1, :1]), self._objective.columns
        border = self._objective.spell_rows.T @ moved
        border[columns] += changes.T @ of_pieces / 2
        raw[:, columns] += border
        raw[columns] += border.T
        return DenseSymmetric(self._design.transform.cross_product_from_raw(raw))

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        """The sum of mu (z'Vz) z."""
        counts, changes, columns = self._counts, self._objective.changes, self._objective.columns
        transform, last = self._design.transform, counts.likelihood.last
        units = np.zeros((self._design.raw.n_columns, len(columns)))
        units[columns, np.arange(len(columns))] = 1
        turned = transform.to_raw(inverse @ transform.from_raw(units))
        pushed = changes @ turned[columns]
        of_pieces, shared = np.einsum("jq,jq->j", pushed, changes), self._objective.spell_rows @ turned - pushed[last]
        own = inverse.row_covariances(self._design)[0, 0, : len(last)]
        own = own - 2 * np.einsum("iq,iq->i", shared, changes[last]) - of_pieces[last]
        by_spell = counts.expected * own + counts.by_spell(of_pieces[:, None])[:, 0]
        by_spell += 2 * np.einsum("iq,iq->i", shared, counts.by_spell(changes))
        by_piece = counts.by_piece(own[:, None])[:, 0] + counts.piece_totals * of_pieces
        by_piece += 2 * np.einsum("jq,jq->j", changes, counts.by_piece(shared))
        return self._design.multiply_transposed(counts.in_rows(by_spell, by_piece)[None])
