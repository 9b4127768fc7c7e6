"""A count whose mean follows its own past and the past counts, linearly or on the log scale.

    linear:      m_t = b0 + sum_i a_i m_(t-i) + sum_j b_j y_(t-j)
    log-linear:  log m_t = b0 + sum_i a_i log m_(t-i) + sum_j b_j log(y_(t-j) + 1) + x_t'c

Values before the series are the series' averages, so every order has a likelihood of all counts. A missing count adds
nothing to it, and its mean stands in for it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.estimators.gradient_fit import jacobian
from core.numerics.compiled import kernel
from core.numerics.shares import shares_of

_LARGEST_MEAN = 1e15


@dataclass(frozen=True, eq=False)
class Ingarch:
    """Natural parameters are (b0, a, b, c), then log(sigma) for the negative binomial. Free ones are unbounded."""

    y: Vector
    covariates: Matrix
    """Whitened, with a row for each step and then for each step to forecast."""
    is_log: bool
    p: int
    q: int
    is_dispersed: bool
    is_positive: bool
    """Whether a and b are positive with a sum under 1. Otherwise a is only kept stable."""

    @property
    def name(self) -> str:
        return f"{'log-linear' if self.is_log else 'linear'}({self.p},{self.q})"

    @property
    def size(self) -> int:
        return 1 + self.p + self.q + int(self.covariates.shape[1]) + self.is_dispersed

    @cached_property
    def mean(self) -> float:
        return float(np.nanmean(self.y))

    @cached_property
    def inputs(self) -> Vector:
        return np.log1p(self.y) if self.is_log else self.y

    @cached_property
    def before(self) -> Vector:
        """The state and the input before the first step."""
        return np.array([math.log(self.mean) if self.is_log else self.mean, np.nanmean(self.inputs)])

    @cached_property
    def _counts(self) -> tuple[Vector, Vector]:
        return np.unique(self.y[~np.isnan(self.y)], return_counts=True)

    def natural(self, free: Matrix) -> Matrix:
        """The first free parameter is the log ratio of the long-run level to the mean count."""
        level, lagged, rest = np.split(free, [1, 1 + self.p + self.q], axis=-1)
        if self.is_positive:
            lagged = shares_of(lagged)[..., 1:]
        else:
            lagged = np.concatenate([_stable(np.tanh(lagged[..., : self.p])), lagged[..., self.p :]], axis=-1)
        a, b = (part.sum(axis=-1, keepdims=True) for part in np.split(lagged, [self.p], axis=-1))
        state, past = self.before
        intercept = (1 - a) * (state + level) - b * past if self.is_log else (1 - a - b) * state * np.exp(level)
        return np.concatenate([intercept, lagged, rest], axis=-1)

    def starts(self) -> list[Vector]:
        """Short, medium and long memory."""
        starts = []
        for feedback, reaction in ((0.1, 0.3), (0.5, 0.25), (0.85, 0.1))[: 3 if self.p else 1]:
            a, b = np.full(self.p, feedback / max(self.p, 1)), np.full(self.q, reaction / self.q)
            lagged = np.append(a, b)
            free = np.log(lagged / (1 - lagged.sum())) if self.is_positive else np.append(np.arctanh(a), b)
            starts.append(np.concatenate([[0], free, np.zeros(self.covariates.shape[1]), [-1] * self.is_dispersed]))
        return starts

    def log_prior(self, free: Matrix) -> Vector:
        """Uniform on the simplex for a and b; standard normal for the level and c; N(-1, 1.5**2) for log(sigma)."""
        level, lagged, rest = np.split(free, [1, 1 + self.p + self.q], axis=-1)
        normal = np.concatenate([level, rest], axis=-1)
        if self.is_dispersed:
            normal[..., -1] = (normal[..., -1] + 1) / 1.5
        constant = math.lgamma(self.p + self.q + 1) - self.is_dispersed * math.log(1.5)
        densities = -(normal**2 + math.log(2 * math.pi)).sum(axis=-1) / 2
        return np.asarray(np.log(shares_of(lagged)).sum(axis=-1) + densities + constant)

    def log_likelihoods(self, natural: Matrix) -> tuple[Vector, Matrix]:
        """For each row of parameters; and the last states and inputs that it gives, latest first."""
        values, tails = _log_likelihoods(*self._series, np.ascontiguousarray(natural), self._sizes(natural))
        counts, repeats = self._counts
        values -= special.gammaln(counts + 1) @ repeats
        if self.is_dispersed:
            size = self._sizes(natural)
            for count, repeat in zip(counts[counts > 0], repeats[counts > 0], strict=True):
                values += repeat * (special.gammaln(count) - special.betaln(size, count) - count * np.log(size))
        return values, tails

    def path(self, natural: Vector) -> tuple[Vector, Matrix]:
        """Each step's mean, and the gradient of its logarithm."""
        states, slopes = _path(*self._series, natural[: self.size - self.is_dispersed].copy())
        return (np.exp(states), slopes) if self.is_log else (states, slopes / states[:, None])

    def slopes(self, free: Vector) -> tuple[float, Vector]:
        natural, seen = self.natural(free), ~np.isnan(self.y)
        means, slopes = (part[seen] for part in self.path(natural))
        y, size = self.y[seen], self._sizes(natural[None])[0]
        gradient = ((y - means) / (1 + means / size)) @ slopes
        if self.is_dispersed:
            rising = special.digamma(y + size) - special.digamma(size)
            gradient = np.append(
                gradient, size * np.sum(np.log1p(means / size) + (y - means) / (size + means) - rising)
            )
        return float(self.log_likelihoods(natural[None])[0][0]), gradient @ jacobian(self.natural, free)

    def posterior_slopes(self, free: Vector) -> tuple[float, Vector]:
        value, gradient = self.slopes(free)
        return value + float(self.log_prior(free)), gradient + jacobian(self.log_prior, free)

    def simulate(self, natural: Matrix, generator: np.random.Generator) -> tuple[Matrix, Matrix]:
        """The means and counts of a future path for each row of parameters, of shape (steps ahead, paths)."""
        distinct, copies = np.unique(natural, axis=0, return_inverse=True)
        recent, size = self.log_likelihoods(distinct)[1][copies], self._sizes(natural)
        future, lags = self.covariates[len(self.y) :], self.p + self.q
        means, counts = np.empty((2, len(future), len(natural)))
        for ahead, covariates in enumerate(future):
            state = natural[:, 0] + np.sum(natural[:, 1 : 1 + lags] * recent, axis=1)
            state += natural[:, 1 + lags : 1 + lags + len(covariates)] @ covariates
            means[ahead] = np.exp(np.minimum(state, math.log(_LARGEST_MEAN))) if self.is_log else state
            rates = generator.gamma(size, means[ahead] / size) if self.is_dispersed else means[ahead]
            counts[ahead] = generator.poisson(np.minimum(rates, _LARGEST_MEAN))
            recent = np.roll(recent, 1, axis=1)
            recent[:, 0], recent[:, self.p] = state, np.log1p(counts[ahead]) if self.is_log else counts[ahead]
        return means, counts

    def _sizes(self, natural: Matrix) -> Vector:
        """1 / sigma, which is infinite for the Poisson."""
        return np.exp(-natural[:, -1]) if self.is_dispersed else np.full(len(natural), np.inf)

    @property
    def _series(self) -> tuple[Vector, Vector, Matrix, Vector, bool, int, int]:
        return self.y, self.inputs, self.covariates, self.before, self.is_log, self.p, self.q


def _stable(partial: Matrix) -> Matrix:
    """The autoregression that has these partial autocorrelations."""
    coefficients = partial[..., :0]
    for lag in range(partial.shape[-1]):
        last = partial[..., lag : lag + 1]
        coefficients = np.concatenate([coefficients - last * coefficients[..., ::-1], last], axis=-1)
    return coefficients


@kernel
def _log_likelihoods(
    y: Vector,
    inputs: Vector,
    covariates: Matrix,
    before: Vector,
    is_log: bool,
    p: int,
    q: int,
    natural: Matrix,
    sizes: Vector,
) -> tuple[Vector, Matrix]:
    """Less the terms that do not depend on the means."""
    values, tails = np.zeros(len(natural)), np.empty((len(natural), p + q))
    for draw in range(len(natural)):
        own, recent, size = natural[draw], tails[draw], sizes[draw]
        for lag in range(p + q):
            recent[lag] = before[0] if lag < p else before[1]
        for step in range(len(y)):
            state = own[0]
            for lag in range(p + q):
                state += own[1 + lag] * recent[lag]
            for column in range(covariates.shape[1]):
                state += own[1 + p + q + column] * covariates[step, column]
            mean, seen = math.exp(state) if is_log else state, inputs[step]
            if math.isnan(seen):
                seen = math.log1p(mean) if is_log else mean
            else:
                values[draw] -= mean if math.isinf(size) else (y[step] + size) * math.log1p(mean / size)
                if y[step]:
                    values[draw] += y[step] * (state if is_log else math.log(mean))
            for lag in range(p + q - 1, 0, -1):
                recent[lag] = recent[lag - 1]
            recent[0] = state
            recent[p] = seen
    return values, tails


@kernel
def _path(
    y: Vector, inputs: Vector, covariates: Matrix, before: Vector, is_log: bool, p: int, q: int, natural: Vector
) -> tuple[Vector, Matrix]:
    """The states, and their gradients."""
    states, slopes, filled, leaks = np.empty(len(y)), np.zeros((len(y), len(natural))), inputs.copy(), np.zeros(len(y))
    for step in range(len(y)):
        row = slopes[step]
        row[0] = 1.0
        for lag in range(p):
            row[1 + lag] = states[step - 1 - lag] if lag < step else before[0]
        for lag in range(q):
            row[1 + p + lag] = filled[step - 1 - lag] if lag < step else before[1]
        for column in range(covariates.shape[1]):
            row[1 + p + q + column] = covariates[step, column]
        states[step] = 0.0
        for column in range(len(natural)):
            states[step] += row[column] * natural[column]
        for lag in range(min(max(p, q), step)):
            earlier = step - 1 - lag
            weight = (natural[1 + lag] if lag < p else 0.0) + (
                natural[1 + p + lag] * leaks[earlier] if lag < q else 0.0
            )
            if weight:
                for column in range(len(natural)):
                    row[column] += weight * slopes[earlier, column]
        if math.isnan(y[step]):
            filled[step] = math.log1p(math.exp(states[step])) if is_log else states[step]
            leaks[step] = 1 / (1 + math.exp(-states[step])) if is_log else 1.0
    return states, slopes
