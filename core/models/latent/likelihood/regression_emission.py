"""States whose distribution is one of the engine's families, with its formulas."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.likelihood_fit import starting_point
from core.likelihoods.families.continuous import wrapped
from core.likelihoods.families.exponential import Gaussian
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.models.latent.likelihood.emission import Emission, StateTerms
from core.models.latent.likelihood.state_design import StateDesign, is_constant
from core.models.regression.outcomes.categories import MultinomialOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.numerics.compiled import kernel
from core.numerics.group_sums import sums_by
from core.numerics.special import HALF_LOG_TWO_PI

StateOutcome: TypeAlias = FamilyOutcome | MultinomialOutcome
MANY_ROWS = 50_000
_ROWS_A_CALL = 131_072


@dataclass(frozen=True, eq=False)
class RegressionEmission(Emission):
    """Every state has the same design and its own coefficients."""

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

    @cached_property
    def columns(self) -> StateDesign:
        return StateDesign.of(self.design)

    @cached_property
    def cases(self) -> "_Cases":
        """Without covariates, rows that have the same count or category need one evaluation between them."""
        likelihood = self.likelihood
        if self.can_collapse or likelihood.is_weighted or len(likelihood.response) > 1 or not self._is_constant:
            return _Cases(likelihood, None, {})
        codes = np.searchsorted(values := np.unique(likelihood.response["y"]), likelihood.response["y"])
        rows = np.empty(len(values), np.intp)
        rows[codes] = np.arange(len(codes))
        return _Cases(likelihood.take(rows), codes, {})

    @cached_property
    def _is_constant(self) -> bool:
        return is_constant(self.design)

    def at(self, coefficients: Matrix) -> StateTerms:
        likelihood = self.likelihood
        is_normal = type(likelihood.family) is Gaussian and likelihood.family.link in (None, "identity")
        is_plain = is_normal and self._is_constant and not likelihood.is_weighted
        return (_NormalTerms if is_plain else _RegressionTerms)(self, coefficients)

    def start(self) -> Vector:
        objective = self.likelihood.objective(self.design)
        return starting_point(objective, self.likelihood.start(), self.design, self.penalties).coefficients

    def level(self, coefficients: Vector) -> float:
        family, predictors = self.outcome.family, self.columns.predictors(coefficients[None])[:, 0]
        if not isinstance(self.outcome, FamilyOutcome):
            return float(family.distribution(*predictors).mean().mean())
        values = family.values(predictors)
        with np.errstate(all="ignore"):
            mean = float(np.mean(wrapped(values[0]) if family.is_circular else family.mean(*values)))
        return mean if np.isfinite(mean) else float(np.mean(values[0]))

    def with_rows(self, rows: Indices) -> Self:
        return replace(self, likelihood=self.likelihood.take(rows), design=self.design.take(rows))


@dataclass(frozen=True, eq=False)
class _Cases:
    """The rows that are evaluated."""

    likelihood: RowLikelihood
    codes: Indices | None
    """Each row's case, if they differ."""
    _repeated: dict[int, RowLikelihood]

    def __len__(self) -> int:
        return len(self.likelihood.weights)

    def derivatives(self, predictors: Matrix, *, second: bool) -> list[Matrix]:
        """The values, slopes and bends, by state and case. Several states share a call when the cases are few."""
        group, parts = max(1, _ROWS_A_CALL // max(len(self), 1)), []
        for first in range(0, predictors.shape[1], group):
            own = predictors[:, first : first + group]
            count = own.shape[1]
            flat = np.broadcast_to(own, (len(own), count, len(self))).reshape(len(own), count * len(self))
            found = _row_derivatives(self._likelihood_of(count), flat, second=second)
            parts.append([each.reshape(*each.shape[:-1], count, len(self)) for each in found])
        return parts[0] if len(parts) == 1 else [np.concatenate(each, axis=-2) for each in zip(*parts, strict=True)]

    def _likelihood_of(self, count: int) -> RowLikelihood:
        if count > 1 and count not in self._repeated:
            self._repeated[count] = self.likelihood.take(np.tile(np.arange(len(self)), count))
        return self._repeated.get(count, self.likelihood)


def _row_derivatives(likelihood: RowLikelihood, predictors: Matrix, *, second: bool) -> list[Matrix]:
    if type(likelihood) is RowLikelihood:
        return (likelihood.function.derivatives if second else likelihood.function.slopes)(likelihood.rows, predictors)
    _, slopes, weights = likelihood.derivatives(predictors)
    return [likelihood.row_values(predictors), slopes, -weights]


class _RegressionTerms(StateTerms):
    def __init__(self, emission: RegressionEmission, coefficients: Matrix) -> None:
        self._emission, self._columns, self._coefficients = emission, emission.columns, coefficients
        # On many rows most steps reuse an earlier information, so bends are not worth computing early, or keeping.
        values, self._slopes, *self._bends = self._derivatives(second=len(emission.cases) <= MANY_ROWS)
        codes = emission.cases.codes
        self.log_density = emission.by_unit(values if codes is None else values.take(codes, axis=1))

    def _derivatives(self, *, second: bool) -> list[Matrix]:
        return self._emission.cases.derivatives(self._columns.predictors(self._coefficients), second=second)

    def _by_case(self, weights: Matrix) -> Matrix:
        cases, by_row = self._emission.cases, self._emission.by_row(weights)
        return by_row if cases.codes is None else sums_by(by_row, cases.codes, len(cases))

    def _slopes_of(self, rows: slice) -> Matrix:
        codes = self._emission.cases.codes
        return self._slopes[:, :, rows] if codes is None else self._slopes.take(codes[rows], axis=2)

    def gradient(self, weights: Matrix) -> Matrix:
        return self._columns.gradient(self._slopes, self._by_case(weights))

    def information(self, weights: Matrix, *, safe: bool = False) -> Matrix:
        bends = self._bends[0] if self._bends else self._derivatives(second=True)[2]
        if safe:
            return self._columns.cross_product(np.abs(np.einsum("aamn->amn", bends)), self._by_case(weights))
        return -self._columns.cross_product(bends, self._by_case(weights))

    def add_scores(self, units: slice, out: Matrix, column: int) -> None:
        rows = self._emission.rows_of(units)
        owners, slopes = self._emission.units[rows] - units.start, np.ascontiguousarray(self._slopes_of(rows))
        for strip in self._emission.design.raw.strips:
            places = strip.start[rows] + np.intp(column + strip.first)
            _add_by_unit(places, np.array(strip.values[rows], order="C"), slopes[strip.predictor], owners, out)

    def features(self) -> Matrix:
        return np.asarray(
            self._emission.by_unit(self._slopes_of(slice(None))[:, 0]) / np.maximum(self._emission.counts, 1)
        )


class _NormalTerms(_RegressionTerms):
    """The commonest state of all, whose gradient and information need only three weighted sums."""

    def __init__(self, emission: RegressionEmission, coefficients: Matrix) -> None:
        self._emission, self._columns, self._y = emission, emission.columns, emission.likelihood.response["y"]
        self._means, log_sigmas = self._columns.multiply(coefficients)[:, :, 0]
        self._scales, values = np.exp(-log_sigmas), np.empty((len(coefficients), len(self._y)))
        _parabolas(self._y, self._means, self._scales, -log_sigmas - HALF_LOG_TWO_PI, values)
        self.log_density, self._one = emission.by_unit(values), np.ones((len(coefficients), 1))

    def _slopes_of(self, rows: slice) -> Matrix:
        y = self._y[rows]
        _normal_slopes(y, self._means, self._scales, slopes := np.empty((2, len(self._means), len(y))))
        return slopes

    def _sums(self, weights: Matrix) -> Matrix:
        _residual_sums(
            self._y, self._means, self._scales, self._emission.by_row(weights), sums := np.empty((3, len(weights)))
        )
        return sums

    def gradient(self, weights: Matrix) -> Matrix:
        total, residuals, squares = self._sums(weights)
        return self._columns.gradient(np.array([residuals * self._scales, squares - total])[..., None], self._one)

    def information(self, weights: Matrix, *, safe: bool = False) -> Matrix:
        total, residuals, squares = self._sums(weights)
        mean, cross, spread = total * self._scales**2, 2 * residuals * self._scales, 2 * squares
        bends = np.array([mean, spread] if safe else [[mean, cross], [cross, spread]])
        return self._columns.cross_product(bends[..., None], self._one)


@kernel
def _parabolas(y: Vector, means: Vector, scales: Vector, tops: Vector, out: Matrix) -> None:
    for state in range(len(means)):
        mean, scale, top = means[state], scales[state], tops[state]
        for row in range(len(y)):
            out[state, row] = top - ((y[row] - mean) * scale) ** 2 / 2


@kernel
def _normal_slopes(y: Vector, means: Vector, scales: Vector, out: Matrix) -> None:
    for state in range(len(means)):
        mean, scale = means[state], scales[state]
        for row in range(len(y)):
            residual = (y[row] - mean) * scale
            out[0, state, row], out[1, state, row] = residual * scale, residual**2 - 1


@kernel
def _residual_sums(y: Vector, means: Vector, scales: Vector, weights: Matrix, out: Matrix) -> None:
    """The weighted sums of 1, of the standardised residuals and of their squares."""
    for state in range(len(means)):
        mean, scale, total, residuals, squares = means[state], scales[state], 0.0, 0.0, 0.0
        for row in range(len(y)):
            residual = (y[row] - mean) * scale
            total += weights[state, row]
            residuals += weights[state, row] * residual
            squares += weights[state, row] * residual**2
        out[0, state], out[1, state], out[2, state] = total, residuals, squares


@kernel
def _add_by_unit(places: Indices, values: Matrix, slopes: Matrix, units: Indices, out: Matrix) -> None:
    for state in range(len(slopes)):
        for column in range(values.shape[1]):
            for row in range(len(places)):
                out[state, places[row] + column, units[row]] += slopes[state, row] * values[row, column]
