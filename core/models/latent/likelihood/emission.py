"""A response's distribution given the state. A state governs a unit: a time step, a segment, a row or a group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.likelihood_fit import starting_point
from core.likelihoods.families.continuous import wrapped
from core.likelihoods.families.exponential import Gaussian
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.models.latent.results.blend import StateOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.numerics.compiled import kernel
from core.numerics.special import HALF_LOG_TWO_PI

MANY_ROWS = 50_000


class StateTerms(ABC):
    """One response in one state. `weights` are the units' probabilities of that state."""

    log_density: Vector
    """Of each unit."""

    @abstractmethod
    def gradient(self, weights: Vector) -> Vector: ...

    @abstractmethod
    def information(self, weights: Vector, *, safe: bool = False) -> Matrix:
        """If the states were known. A `safe` one is never indefinite."""

    @abstractmethod
    def add_scores(self, units: slice, out: Matrix, column: int) -> None:
        """Add each unit's gradient in the raw columns to its row of `out`, from `column` on."""

    @abstractmethod
    def features(self) -> Matrix:
        """What tells units apart under this fit, of shape (features, units). The first `n_values` are residuals."""


@dataclass(frozen=True, eq=False)
class Emission(ABC):
    name: str
    units: Indices
    """Each row's unit, in rising order. A unit with no row is a missing observation."""
    n_units: int
    penalties: Penalties

    @property
    def size(self) -> int:
        return self.penalties.size

    @property
    @abstractmethod
    def transform(self) -> Matrix:
        """From coefficients to the raw columns of `add_scores`."""

    @property
    @abstractmethod
    def can_collapse(self) -> bool:
        """Whether its density is unbounded, so that a state can close in on a few rows."""

    @property
    @abstractmethod
    def entries_a_row(self) -> int:
        """How many numbers one state's terms hold for each row."""

    @property
    def has_terms(self) -> bool:
        """Whether its parameters depend on covariates."""
        return False

    @property
    def n_values(self) -> int:
        """How many free values a row has."""
        return 1

    @abstractmethod
    def at(self, coefficients: Vector) -> StateTerms: ...

    @abstractmethod
    def start(self) -> Vector:
        """Rough coefficients for all rows together."""

    @abstractmethod
    def level(self, coefficients: Vector) -> float:
        """The average fitted mean, which orders the states."""

    @abstractmethod
    def with_rows(self, rows: Indices) -> Self:
        """Cut to these rows, but for `units`."""

    def take(self, units: Indices, most_rows: int) -> Self:
        """On these units, which rise, with their rows thinned evenly to `most_rows`."""
        firsts = np.searchsorted(self.units, units)
        counts = np.searchsorted(self.units, units, side="right") - firsts
        ends = np.cumsum(counts)
        chosen = np.linspace(0, ends[-1], min(ends[-1], most_rows), endpoint=False).astype(np.intp)
        owners = np.searchsorted(ends, chosen, side="right")
        rows = chosen + (firsts + counts - ends)[owners]
        return replace(self.with_rows(rows), units=owners, n_units=len(units))

    def pooled(self, most_rows: int) -> Self:
        """Evenly spread rows, as one unit."""
        rows = np.linspace(0, len(self.units), min(len(self.units), most_rows), endpoint=False).astype(np.intp)
        return replace(self.with_rows(rows), units=np.zeros(len(rows), np.intp), n_units=1)

    @cached_property
    def counts(self) -> Vector:
        """Each unit's number of rows."""
        return np.bincount(self.units, minlength=self.n_units).astype(float)

    @cached_property
    def _rows_are_units(self) -> bool:
        return bool((self.counts == 1).all())

    def by_unit(self, values: Vector) -> Vector:
        return values if self._rows_are_units else np.bincount(self.units, values, self.n_units)

    def by_row(self, values: Vector) -> Vector:
        return values if self._rows_are_units else values[self.units]

    def rows_of(self, units: slice) -> slice:
        return slice(*np.searchsorted(self.units, [units.start, units.stop]))


@dataclass(frozen=True, eq=False)
class RegressionEmission(Emission):
    """One of the engine's families, with its formulas. Every state has the same design and its own coefficients."""

    outcome: StateOutcome
    likelihood: RowLikelihood
    design: Design

    @cached_property
    def transform(self) -> Matrix:
        return self.design.transform.to_raw(np.eye(self.size))

    @property
    def can_collapse(self) -> bool:
        return not self.outcome.family.support.is_discrete

    @property
    def has_terms(self) -> bool:
        return self.size > self.design.n_predictors

    @property
    def entries_a_row(self) -> int:
        return 1 + self.design.n_predictors + self.design.n_predictors**2

    def at(self, coefficients: Vector) -> StateTerms:
        if self.constant_rows is None:
            return _RegressionTerms(self, coefficients)
        return (_NormalTerms if self._is_plain_normal else _ConstantTerms)(self, coefficients)

    @cached_property
    def _is_plain_normal(self) -> bool:
        likelihood = self.likelihood
        if type(likelihood) is not RowLikelihood or type(likelihood.family) is not Gaussian:
            return False
        return likelihood.family.link in (None, "identity") and not likelihood.is_weighted

    @cached_property
    def constant_rows(self) -> Matrix | None:
        """Each predictor's row of the design, if every row has the same."""
        strips = self.design.raw.strips
        if self.design.offsets is not None or not len(self.units) or self.has_terms:
            return None
        if any(np.ptp(strip.values) or np.ptp(strip.start) for strip in strips):
            return None
        first = self.design.take(np.zeros(1, np.intp))
        return np.vstack([first.to_dense(predictor) for predictor in range(first.n_predictors)])

    def start(self) -> Vector:
        objective = self.likelihood.objective(self.design)
        return starting_point(objective, self.likelihood.start(), self.design, self.penalties).coefficients

    def level(self, coefficients: Vector) -> float:
        family, rows = self.outcome.family, self.constant_rows
        predictors = self.design.predictors(coefficients) if rows is None else rows @ coefficients[:, None]
        if not isinstance(self.outcome, FamilyOutcome):
            return float(family.distribution(*predictors).mean().mean())
        values = family.values(predictors)
        with np.errstate(all="ignore"):
            mean = float(np.mean(wrapped(values[0]) if family.is_circular else family.mean(*values)))
        return mean if np.isfinite(mean) else float(np.mean(values[0]))

    def with_rows(self, rows: Indices) -> Self:
        return replace(self, likelihood=self.likelihood.take(rows), design=self.design.take(rows))


class _RegressionTerms(StateTerms):
    def __init__(self, emission: RegressionEmission, coefficients: Vector) -> None:
        self._emission, self._design = emission, emission.design
        likelihood, predictors = emission.likelihood, self._predictors(coefficients)
        self._coefficients = coefficients
        self._bends: Matrix | None = None
        if type(likelihood) is not RowLikelihood:
            values, (_, self._slopes, weights) = likelihood.row_values(predictors), likelihood.derivatives(predictors)
            self._bends = -weights
        elif self._design.n_rows <= MANY_ROWS:
            values, self._slopes, self._bends = likelihood.function.derivatives(likelihood.rows, predictors)
        else:
            values, self._slopes = likelihood.function.slopes(likelihood.rows, predictors)
        self.log_density = emission.by_unit(values)

    def _second_derivatives(self) -> Matrix:
        """On many rows most steps reuse an earlier information, so these are not worth computing early, or keeping."""
        if self._bends is not None:
            return self._bends
        likelihood = self._emission.likelihood
        return likelihood.function.derivatives(likelihood.rows, self._predictors(self._coefficients))[2]

    def _predictors(self, coefficients: Vector) -> Matrix:
        return self._design.predictors(coefficients)

    def _slopes_of(self, predictor: int, rows: slice) -> Vector:
        return self._slopes[predictor, rows]

    def gradient(self, weights: Vector) -> Vector:
        return self._design.multiply_transposed(self._slopes * self._emission.by_row(weights))

    def information(self, weights: Vector, *, safe: bool = False) -> Matrix:
        bends = self._second_derivatives() * -self._emission.by_row(weights)
        if safe:
            np.abs(bends, out=bends)
            bends *= np.eye(len(bends))[:, :, None]
        return self._design.cross_product(bends).block(np.arange(self._design.size))

    def add_scores(self, units: slice, out: Matrix, column: int) -> None:
        rows = self._emission.rows_of(units)
        owners = self._emission.units[rows]
        for strip in self._design.raw.strips:
            slopes, first = self._slopes_of(strip.predictor, rows), column + strip.first
            _add_by_unit(strip.start[rows], strip.values[rows], slopes, owners, units.start, out, first)

    def features(self) -> Matrix:
        counts = np.maximum(self._emission.counts, 1)
        slopes = (self._slopes_of(predictor, slice(None)) for predictor in range(self._design.n_predictors))
        return np.array([self._emission.by_unit(each) / counts for each in slopes])


class _ConstantTerms(_RegressionTerms):
    """With intercepts alone, sums over the rows need no design."""

    @property
    def _rows(self) -> Matrix:
        return cast("Matrix", self._emission.constant_rows)

    def _predictors(self, coefficients: Vector) -> Matrix:
        return np.broadcast_to((self._rows @ coefficients)[:, None], (len(self._rows), self._design.n_rows))

    def gradient(self, weights: Vector) -> Vector:
        return np.asarray(self._slopes @ self._emission.by_row(weights) @ self._rows)

    def information(self, weights: Vector, *, safe: bool = False) -> Matrix:
        by_row, second = self._emission.by_row(weights), self._second_derivatives()
        bends = np.diag(np.abs(np.einsum("aan->an", second)) @ by_row) if safe else -(second @ by_row)
        return np.asarray(self._rows.T @ bends @ self._rows)


class _NormalTerms(_ConstantTerms):
    """The commonest state of all, whose gradient and information need only three weighted sums."""

    def __init__(self, emission: RegressionEmission, coefficients: Vector) -> None:
        self._emission, self._design, self._y = emission, emission.design, emission.likelihood.response["y"]
        self._mean, log_sigma = self._rows @ coefficients
        self._scale, values = np.exp(-log_sigma), np.empty(len(self._y))
        _parabola(self._y, self._mean, self._scale, -log_sigma - HALF_LOG_TWO_PI, values)
        self.log_density = emission.by_unit(values)

    def _slopes_of(self, predictor: int, rows: slice) -> Vector:
        with np.errstate(all="ignore"):
            residuals = (self._y[rows] - self._mean) * self._scale
            return np.asarray(residuals * self._scale if predictor == 0 else residuals**2 - 1)

    def _sums(self, weights: Vector) -> tuple[float, float, float]:
        return _residual_sums(self._y, self._mean, self._scale, self._emission.by_row(weights))

    def gradient(self, weights: Vector) -> Vector:
        total, residuals, squares = self._sums(weights)
        return np.asarray(np.array([residuals * self._scale, squares - total]) @ self._rows)

    def information(self, weights: Vector, *, safe: bool = False) -> Matrix:
        total, residuals, squares = self._sums(weights)
        cross = 0.0 if safe else 2 * residuals * self._scale
        return np.asarray(self._rows.T @ np.array([[total * self._scale**2, cross], [cross, 2 * squares]]) @ self._rows)


@kernel
def _parabola(y: Vector, mean: float, scale: float, top: float, out: Vector) -> None:
    for row in range(len(y)):
        out[row] = top - ((y[row] - mean) * scale) ** 2 / 2


@kernel
def _residual_sums(y: Vector, mean: float, scale: float, weights: Vector) -> tuple[float, float, float]:
    """The weighted sums of 1, of the standardised residuals and of their squares."""
    total, residuals, squares = 0.0, 0.0, 0.0
    for row in range(len(y)):
        residual = (y[row] - mean) * scale
        total += weights[row]
        residuals += weights[row] * residual
        squares += weights[row] * residual**2
    return total, residuals, squares


@kernel
def _add_by_unit(
    start: Indices, values: Matrix, slopes: Vector, units: Indices, first_unit: int, out: Matrix, first_column: int
) -> None:
    for row in range(len(start)):
        unit, at = units[row] - first_unit, first_column + start[row]
        for column in range(values.shape[1]):
            out[unit, at + column] += slopes[row] * values[row, column]
