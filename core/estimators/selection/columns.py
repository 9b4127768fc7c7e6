"""A model's fixed terms as dense columns, and their standardisation on the rows of one fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.selection import kernels
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.strips import StripMatrix
from core.linalg.transform import BlockTransform

_RANK_TOLERANCE = 1e-10


def row_weights(likelihood: Likelihood) -> Vector:
    """The prior weights, times the trials where there are any."""
    trials = likelihood.response.get("trials", 1.0) if isinstance(likelihood, RowLikelihood) else 1.0
    return np.asarray(likelihood.weights * trials, float)


def of_terms(design: Design, terms: Sequence[int]) -> Design:
    """The design of these terms alone, without offsets."""
    blocks = design.transform.blocks
    ends = np.cumsum([0, *(block if isinstance(block, int) else block.shape[0] for block in blocks)]).tolist()
    strips, n_raw = [], 0
    for at in terms:
        own = [strip for strip in design.raw.strips if ends[at] <= strip.first < ends[at + 1]]
        strips += [replace(strip, first=strip.first - ends[at] + n_raw) for strip in own]
        n_raw += ends[at + 1] - ends[at]
    raw = StripMatrix(strips, design.n_rows, n_raw, design.n_predictors)
    return Design(raw, BlockTransform([blocks[at] for at in terms]))


def dense_columns(design: Design) -> Matrix:
    """Of shape (coefficients, n), where each coefficient serves one predictor."""
    raw, rows = np.zeros((design.raw.n_columns, design.n_rows)), np.arange(design.n_rows)
    for strip in design.raw.strips:
        if strip.is_dense:
            raw[strip.first : strip.first + strip.width] += strip.values.T
        else:
            for offset, values in enumerate(strip.values.T):
                raw[strip.first + offset + strip.start, rows] += values
    return raw if all(isinstance(block, int) for block in design.transform.blocks) else design.transform.from_raw(raw)


@dataclass(frozen=True, eq=False)
class Columns:
    values: Matrix
    """Of shape (p, n), so that each column is contiguous."""
    predictor: Indices
    is_intercept: Mask
    offsets: Matrix
    """Of shape (K, n)."""
    shifts: Matrix
    """Of shape (K, p): the change of the intercepts that acts as adding 1 to each predictor; NaN if none does."""
    strata: Indices | None = None
    """Groups of rows within each of which the likelihood ignores a constant."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_rows(self) -> int:
        return int(self.offsets.shape[1])

    @cached_property
    def can_centre(self) -> Mask:
        return np.asarray(np.isfinite(self.shifts.sum(axis=1))[self.predictor] & ~self.is_intercept)

    def take(self, rows: Indices) -> "Columns":
        return replace(self._on(rows), values=self.values.take(rows, axis=1))

    def select(self, columns: Indices) -> "Columns":
        """They must include the intercepts."""
        parts = self.values[columns], self.predictor[columns], self.is_intercept[columns]
        return Columns(*parts, self.offsets, self.shifts[:, columns], self.strata)

    def combined(self, sets: Sequence[Indices]) -> "Columns":
        """The sum of each set of columns."""
        values = np.array([self.values[members].sum(axis=0) for members in sets]).reshape(len(sets), self.n_rows)
        return replace(self.select(np.array([members[0] for members in sets], np.intp)), values=values)

    def predictors(self, coefficients: Matrix, rows: Indices | slice = slice(None)) -> Matrix:
        """Of shape (..., K, rows), from coefficients of shape (..., p)."""
        used = np.flatnonzero(np.atleast_2d(coefficients).any(axis=0))
        values = self.values[used][:, rows] if isinstance(rows, slice) else self.values[np.ix_(used, rows)]
        own = self.predictor[used] == np.arange(len(self.offsets))[:, None]
        return np.asarray(np.tensordot(coefficients[..., None, used] * own, values, 1) + self.offsets[:, rows])

    def standardised(
        self, rows: Indices, weights: Vector, scaled: Mask | None = None, dtype: type = np.float64
    ) -> tuple["Columns", "Scaling"]:
        """On these rows, with a weighted mean of 0 where an intercept can make up for it, and a variance of 1."""
        values: Matrix = np.empty((len(self), len(rows)), dtype)
        scaled = np.ones(len(self), bool) if scaled is None else scaled
        centres, scales = kernels.standardise(
            self.values, rows, weights / weights.sum(), self.can_centre, scaled, values
        )
        standard = replace(self._on(rows), values=values)
        if standard.strata is not None:
            scales[_centre_within(values, standard.strata, weights)] = 0
        return standard, Scaling(self, centres, scales)

    def _on(self, rows: Indices) -> "Columns":
        return replace(self, offsets=self.offsets[:, rows], strata=None if self.strata is None else self.strata[rows])


def _centre_within(values: Matrix, strata: Indices, weights: Vector) -> Mask:
    """In place, as differences between strata would only slow every step. Returns which columns are then 0."""
    totals = np.maximum(np.bincount(strata, weights), 1e-300)
    is_empty = np.zeros(len(values), bool)
    for at, column in enumerate(values):
        column -= (np.bincount(strata, weights * column) / totals)[strata]
        is_empty[at] = np.average(column**2, weights=weights) < 1e-12
    values[is_empty] = 0
    return is_empty


@dataclass(eq=False)
class Scaling:
    """The way back from standardised coefficients."""

    original: Columns
    centres: Vector
    scales: Vector
    rotations: list[tuple[Indices, Matrix]] = field(default_factory=list)

    def rotate(self, standard: Columns, members: Indices, weights: Vector, *, whiten: bool) -> int:
        """Replace these columns by their principal components, then by zeros. Returns their rank."""
        block = standard.values[members].astype(float)
        weighted = block * np.sqrt(weights / weights.sum())
        is_wide = len(members) > standard.n_rows
        variances, vectors = np.linalg.eigh(np.dot(weighted.T, weighted) if is_wide else np.dot(weighted, weighted.T))
        kept = variances > max(_RANK_TOLERANCE * variances[-1], 0)
        spreads = np.sqrt(variances[kept])
        rotation = np.dot(weighted, vectors[:, kept] / spreads) if is_wide else vectors[:, kept]
        rotation = rotation / spreads if whiten else rotation
        standard.values[members] = 0
        standard.values[members[: len(spreads)]] = np.dot(rotation.T, block)
        self.rotations.append((members, rotation))
        return len(spreads)

    def to_user(self, standard: Matrix) -> Matrix:
        """For coefficients of shape (..., p)."""
        user = np.array(standard)
        for members, rotation in self.rotations:
            user[..., members] = standard[..., members[: rotation.shape[1]]] @ rotation.T
        user *= np.divide(1, self.scales, out=np.zeros(len(self.scales)), where=self.scales > 0)
        for predictor, shift in enumerate(self.original.shifts):
            if (centres := self.centres * (self.original.predictor == predictor)).any():
                user -= (user @ centres)[..., None] * shift
        return user

    def to_standard(self, user: Vector) -> Vector:
        """The inverse of `to_user`, without rotations."""
        totals = np.bincount(self.original.predictor, user * self.centres, len(self.original.shifts))
        return np.asarray((user + totals @ np.nan_to_num(self.original.shifts)) * self.scales)


def rough_intercepts(likelihood: Likelihood, columns: Columns) -> Vector:
    """Coefficients to start from."""
    rough = likelihood.start() - columns.offsets
    usable = np.isfinite(rough)
    averages = np.sum(rough, axis=1, where=usable) / np.maximum(usable.sum(axis=1), 1)
    return np.where(columns.is_intercept, averages[columns.predictor], 0.0)


def with_shifts(columns: Columns, likelihood: Likelihood) -> Columns:
    """Find which predictors may be centred.

    One without an intercept may be, if the likelihood ignores a constant, as Cox's does, or if other intercepts
    can take it up, as an ordinal model's thresholds can.
    """
    shifts = np.zeros((len(columns.offsets), len(columns)))
    intercepts = np.flatnonzero(columns.is_intercept)
    owners = columns.predictor[intercepts]
    shifts[owners, intercepts] = 1
    for predictor in np.setdiff1d(columns.predictor, owners):
        at = columns.predictors(rough_intercepts(likelihood, columns))
        # An arbitrary point, at which no equality holds by symmetry.
        at[np.unique(columns.predictor[~columns.is_intercept])] += 0.01 * np.sin(np.arange(columns.n_rows))
        slopes = np.nan_to_num(likelihood.slopes(at)[1])
        amounts = np.linalg.lstsq(slopes[owners].T, slopes[predictor])[0]
        directly, indirectly = at.copy(), at.copy()
        directly[predictor] += 0.5
        indirectly[owners] += 0.5 * amounts[:, None]
        is_same = np.isclose(likelihood.value(directly), likelihood.value(indirectly), rtol=1e-10)
        shifts[predictor, intercepts] = amounts
        shifts[predictor] += 0.0 if is_same else np.nan
    return replace(columns, shifts=shifts)


def duplicates(standard: Columns) -> Indices:
    """For each standardised column, the first that equals it up to sign."""
    probes = np.sin(np.outer(np.arange(1.0, standard.n_rows + 1) ** 1.5, [1.0, np.e, np.pi]))
    prints = np.round(np.abs(standard.values @ probes) / np.sqrt(standard.n_rows), 9)
    keys = np.column_stack([prints, standard.predictor])
    _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])
