"""Responses that are categories, coded from 0: the cumulative and the multinomial logit model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.distributions import OwnCounts
from core.likelihoods.family import COUNTS, Family, Parameter, Response, Support
from core.likelihoods.likelihood import RowDerivatives
from core.likelihoods.links import IDENTITY, LINKS
from core.likelihoods.rows import RowLikelihood, RowObjective
from core.linalg.design import Design
from core.linalg.objective import Objective
from core.linalg.strips import Strip
from core.numerics.autodiff import Array, RowFunction, jax, jnp
from core.numerics.special import log_one_minus_exp

_CODES = Support("the number of a category", COUNTS.contains, is_discrete=True)
"""Not counts: there is no dispersion or excess of zeros to check."""


@dataclass(frozen=True, eq=False)
class CategoryChances(OwnCounts):
    probabilities: Matrix
    """Of shape (categories, n)."""

    def logpdf(self, y: Vector) -> Vector:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.sum(self.probabilities * (self._codes == y), axis=0)))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        reached = self._codes <= y
        return np.sum(self.probabilities * reached, axis=0), np.sum(self.probabilities * ~reached, axis=0)

    def mean(self) -> Vector:
        return np.asarray(self._codes[:, 0] @ self.probabilities)

    def ppf(self, probability: Vector | float) -> Vector:
        passed = (np.cumsum(self.probabilities[:-1], axis=0) < probability).sum(axis=0)
        return np.where(np.isnan(self.probabilities).any(axis=0), np.nan, passed)

    @property
    def _codes(self) -> Matrix:
        return np.arange(len(self.probabilities))[:, None]


def _shares(y: Vector, weights: Vector, n_categories: int) -> Vector:
    totals = np.bincount(y.astype(np.intp), weights, n_categories) + weights.mean() / 100
    return np.asarray(totals / totals.sum())


@dataclass(frozen=True, kw_only=True)
class CumulativeCategories(Family):
    """P(y <= r) = F(threshold_r - mu + (r - k / 2) sigma), for r from 1 (Tutz and Berger, 2017).

    The predictors are mu, then sigma if `has_shift`, then the thresholds.
    """

    name = "ordinal"
    support = _CODES
    mean_is_mu = False

    n_categories: int
    cumulative_link: str
    has_shift: bool

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        names = ["mu", "sigma"][: self.n_shared] + [f"threshold {at}" for at in range(1, self.n_categories)]
        return tuple(Parameter(name, IDENTITY) for name in names)

    @property
    def n_shared(self) -> int:
        """How many predictors come before the thresholds."""
        return 1 + self.has_shift

    def position(self, y: Array) -> dict[str, Array]:
        return {"has_lower": y > 0, "has_upper": y < self.n_categories - 1, "shift": y + 1 - self.n_categories / 2}

    def neighbours(self, y: Array) -> tuple[Indices, Indices]:
        """The predictors that are each row's lower and upper threshold; an end category has the same one twice."""
        codes = y.astype(np.int32)
        return (codes - 1).clip(0) + self.n_shared, codes.clip(0, self.n_categories - 2) + self.n_shared

    def log_density(self, y: Array, *predictors: Array) -> Array:
        ends = [jnp.take_along_axis(jnp.stack(predictors), at[None], 0)[0] for at in self.neighbours(y)]
        return _log_between(self.cumulative_link, self.position(y), *predictors[: self.n_shared], *ends)

    def distribution(self, *values: Vector) -> CategoryChances:
        """Rows whose thresholds cross have no distribution, and get NaN."""
        link, cuts = LINKS[self.cumulative_link], np.array(values[self.n_shared :]) - values[0]
        if self.has_shift:
            cuts += (np.arange(1, self.n_categories) - self.n_categories / 2)[:, None] * values[1]
        from_below = np.diff(link.inverse(cuts), axis=0, prepend=0, append=1)
        from_above = -np.diff(np.exp(link.log_complement(cuts)), axis=0, prepend=1, append=0)
        is_upper = np.vstack([np.zeros(cuts.shape[1], bool), cuts > 0])
        crossed = (np.diff(cuts, axis=0) < 0).any(axis=0)
        return CategoryChances(np.where(crossed, np.nan, np.abs(np.where(is_upper, from_above, from_below))))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        cumulative = np.cumsum(_shares(y, weights, self.n_categories))[:-1]
        return [0.0] * self.n_shared + list(LINKS[self.cumulative_link].forward(cumulative))


def _log_between(link_name: str, position: Mapping[str, Array], mu: Array, *others: Array) -> Array:
    """log(F(upper) - F(lower)), from the nearer tail. `others` are sigma, if any, and the two thresholds."""
    link, has_lower, has_upper = LINKS[link_name], position["has_lower"], position["has_upper"]
    lower, upper = others[-2] - mu, others[-1] - mu
    if len(others) == 3:
        lower, upper = lower + (position["shift"] - 1) * others[0], upper + position["shift"] * others[0]
    lower, upper = jnp.where(has_lower, lower, upper - 1), jnp.where(has_upper, upper, lower + 1)
    is_low, has_both = ~has_lower | (has_upper & (lower + upper < 0)), has_lower & has_upper
    larger = jnp.where(is_low, link.log_inverse(upper), link.log_complement(lower))
    smaller = jnp.where(is_low, link.log_inverse(lower), link.log_complement(upper))
    return larger + jnp.where(has_both, log_one_minus_exp(jnp.where(has_both, smaller - larger, -1.0)), 0)


@cache
def _between_function(link_name: str) -> RowFunction:
    return RowFunction(lambda position, *predictors: _log_between(link_name, position, *predictors))


@dataclass(frozen=True, eq=False)
class _BetweenThresholds(RowLikelihood):
    """Its predictors are the shared ones and each row's own two thresholds."""

    family: CumulativeCategories

    @property
    def function(self) -> RowFunction:
        return _between_function(self.family.cumulative_link)

    @cached_property
    def rows(self) -> Response:
        return self.family.position(self.response["y"])


@dataclass(frozen=True, eq=False)
class OrdinalLikelihood(RowLikelihood):
    """Every threshold is a constant predictor. A row meets only two, so its cost does not grow with their number."""

    family: CumulativeCategories

    @cached_property
    def _compact(self) -> _BetweenThresholds:
        return _BetweenThresholds(self.family, self.response, self.weights)

    @cached_property
    def _used(self) -> Indices:
        """For each compact predictor and row, the whole model's predictor."""
        shared = np.arange(self.family.n_shared)[:, None] + np.zeros(len(self.weights), np.intp)
        return np.vstack([shared, *self.family.neighbours(self.response["y"])])

    def objective(self, design: Design) -> Objective:
        n_shared = self.family.n_shared
        strips = [strip for strip in design.raw.strips if strip.predictor < n_shared]
        columns, values = np.zeros(design.n_predictors, np.int32), np.zeros(design.n_predictors)
        for strip in design.raw.strips:
            if strip.predictor >= n_shared:
                columns[strip.predictor], values[strip.predictor] = strip.first, strip.values[0, 0]
        first = int(columns[n_shared:].min())
        for end, used in enumerate(self._used[n_shared:], n_shared):
            strips.append(Strip(columns[used] - first, values[used, None], end, first))
        raw = replace(design.raw, strips=strips, n_predictors=n_shared + 2)
        offsets = None if design.offsets is None else self._own(design.offsets)
        return RowObjective(self._compact, replace(design, raw=raw, offsets=offsets))

    def row_values(self, predictors: Matrix) -> Vector:
        return self._compact.row_values(self._own(predictors))

    def slopes(self, predictors: Matrix) -> tuple[float, Matrix]:
        value, slopes = self._compact.slopes(self._own(predictors))
        return value, self._spread(slopes)

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        value, slopes, compact = self._compact.derivatives(self._own(predictors))
        weights, rows = np.zeros((len(predictors), *predictors.shape)), np.arange(len(self.weights))
        for used, own in zip(self._used, compact, strict=True):
            for other, weight in zip(self._used, own, strict=True):
                weights[used, other, rows] += weight
        return RowDerivatives(value, self._spread(slopes), weights)

    def weight_gradient(self, predictors: Matrix, covariances: Matrix) -> Matrix:
        own = covariances[self._used[:, None], self._used, np.arange(len(self.weights))]
        return self._spread(self._compact.weight_gradient(self._own(predictors), own))

    def _own(self, predictors: Matrix) -> Matrix:
        return np.take_along_axis(predictors, self._used, 0)

    def _spread(self, compact: Matrix) -> Matrix:
        whole, rows = np.zeros((len(self.family.parameters), len(self.weights))), np.arange(len(self.weights))
        for used, values in zip(self._used, compact, strict=True):
            whole[used, rows] += values
        return whole


@dataclass(frozen=True, kw_only=True)
class UnorderedCategories(Family):
    """Each category but the first has a predictor: its log odds against the first."""

    name = "multinomial"
    support = _CODES
    mean_is_mu = False

    n_categories: int

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(f"category {at}", IDENTITY) for at in range(1, self.n_categories))

    @property
    def n_shared(self) -> int:
        """How many predictors have a formula."""
        return self.n_categories - 1

    def log_density(self, y: Array, *predictors: Array) -> Array:
        logs = jax.nn.log_softmax(jnp.stack([0 * y, *predictors]), axis=0)
        return jnp.take_along_axis(logs, y.astype(np.int32)[None], 0)[0]

    def distribution(self, *values: Vector) -> CategoryChances:
        return CategoryChances(special.softmax([np.zeros_like(values[0]), *values], axis=0))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        shares = _shares(y, weights, self.n_categories)
        return list(np.log(shares[1:] / shares[0]))


@dataclass(frozen=True, eq=False)
class MultinomialLikelihood(RowLikelihood):
    """In closed form, as automatic derivatives of many predictors take long to compile."""

    def row_values(self, predictors: Matrix) -> Vector:
        return self.weighted(self._chances(predictors)[0])

    def slopes(self, predictors: Matrix) -> tuple[float, Matrix]:
        return self._first_order(*self._chances(predictors))

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        values, chances = self._chances(predictors)
        weighted = self.weighted(chances.copy())
        weights, diagonal = -weighted[:, None] * chances, np.arange(len(chances))
        weights[diagonal, diagonal] += weighted
        return RowDerivatives(*self._first_order(values, chances), weights)

    def weight_gradient(self, predictors: Matrix, covariances: Matrix) -> Matrix:
        chances = self._chances(predictors)[1]
        pulls = np.einsum("aan->an", covariances) - 2 * np.einsum("abn,bn->an", covariances, chances)
        return self.weighted(chances * (pulls - np.einsum("an,an->n", chances, pulls)))

    @cached_property
    def _is_observed(self) -> Matrix:
        return np.asarray(np.arange(1, len(self.family.parameters) + 1)[:, None] == self.response["y"])

    def _chances(self, predictors: Matrix) -> tuple[Vector, Matrix]:
        """Each row's log-likelihood, and the probabilities of all categories but the first."""
        largest = np.maximum(predictors.max(axis=0), 0)
        odds = np.exp(predictors - largest)
        total = odds.sum(axis=0) + np.exp(-largest)
        odds /= total
        return np.sum(predictors, axis=0, where=self._is_observed) - largest - np.log(total), odds

    def _first_order(self, values: Vector, chances: Matrix) -> tuple[float, Matrix]:
        return float(values @ self.weights), self.weighted(self._is_observed - chances)
