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

from core.arrays import Indices, Matrix, Vector
from core.estimators.gradient_fit import jacobian
from core.numerics.compiled import kernel
from core.numerics.shares import shares_of
from core.numerics.threads import chunks, in_parallel

_LARGEST_MEAN = 1e15
_STEPS_A_TASK = 200_000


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

    @property
    def _longest(self) -> int:
        return max(self.p, self.q)

    @cached_property
    def _seen(self) -> Indices | slice:
        return np.flatnonzero(~np.isnan(self.y)) if np.isnan(self.y).any() else slice(None)

    @cached_property
    def _positive_counts(self) -> tuple[Vector, Vector]:
        """The distinct ones, and how often each occurs."""
        return np.unique(self.y[self.y > 0], return_counts=True)

    @cached_property
    def _factorials(self) -> float:
        return -float(special.gammaln(self._positive_counts[0] + 1) @ self._positive_counts[1])

    def _parts(self, free: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        return free[..., :1], free[..., 1 : 1 + self.p + self.q], free[..., 1 + self.p + self.q :]

    def natural(self, free: Matrix) -> Matrix:
        """The first free parameter is the log ratio of the long-run level to the mean count."""
        level, lagged, rest = self._parts(free)
        if self.is_positive:
            lagged = shares_of(lagged)[..., 1:]
        else:
            lagged = np.concatenate([_stable(np.tanh(lagged[..., : self.p])), lagged[..., self.p :]], axis=-1)
        a, b = (part.sum(axis=-1, keepdims=True) for part in (lagged[..., : self.p], lagged[..., self.p :]))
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
        level, lagged, rest = self._parts(free)
        normal = np.concatenate([level, rest], axis=-1)
        if self.is_dispersed:
            normal[..., -1] = (normal[..., -1] + 1) / 1.5
        constant = math.lgamma(self.p + self.q + 1) - self.is_dispersed * math.log(1.5)
        densities = -(normal**2 + math.log(2 * math.pi)).sum(axis=-1) / 2
        return np.asarray(np.log(shares_of(lagged)).sum(axis=-1) + densities + constant)

    def log_likelihoods(self, natural: Matrix) -> tuple[Vector, Matrix]:
        """For each row of parameters; and the last states and inputs that it gives, latest first."""
        natural, sizes = np.ascontiguousarray(natural), self._sizes(natural)
        values, tails = np.zeros(len(natural)), np.empty((len(natural), self.p + self.q))

        def run(rows: slice) -> None:
            _log_likelihoods(*self._series, natural[rows], sizes[rows], values[rows], tails[rows])

        in_parallel(run, list(chunks(slice(0, len(natural)), max(1, _STEPS_A_TASK // len(self.y)))))
        return values + self._constants(sizes), tails

    def _constants(self, sizes: Vector) -> Vector | float:
        """The terms of the log-likelihood that do not depend on the means."""
        counts, repeats = self._positive_counts
        if not self.is_dispersed:
            return self._factorials
        pieces = np.array_split(sizes[:, None], 1 + len(sizes) * len(counts) // 1_000_000)
        rising = np.concatenate([special.betaln(each, counts) @ repeats for each in pieces])
        return np.asarray(-np.log(counts) @ repeats - rising - (counts @ repeats) * np.log(sizes))

    def _states(self, natural: Vector) -> tuple[Vector, Vector]:
        """Each step's state, and its input with the mean in place of a missing count. `_longest` early ones lead."""
        states, inputs = self.before[:, None].repeat(self._longest + len(self.y), axis=1)
        lags = 1 + self.p + self.q
        states[self._longest :] = (
            natural[0] + self.covariates[: len(self.y)] @ natural[lags : self.size - self.is_dispersed]
        )
        inputs[self._longest :] = self.inputs
        _add_lags(states, inputs, natural[1 : 1 + self.p].copy(), natural[1 + self.p : lags].copy(), self.is_log)
        return states, inputs

    def means(self, natural: Vector) -> Vector:
        states = self._states(natural)[0][self._longest :]
        return np.exp(states) if self.is_log else states

    def slopes(self, free: Vector) -> tuple[float, Vector]:
        natural, first, seen = self.natural(free), self._longest, self._seen
        (states, inputs), (size,) = self._states(natural), self._sizes(natural[None])
        y, own, pulls = self.y[seen], states[first:][seen], np.zeros(len(self.y))
        means, logs = (np.exp(own), own) if self.is_log else (own, np.log(own))
        value, by_log_mean, by_sigma = y @ logs - means.sum(), y - means, []
        if self.is_dispersed:
            (counts, repeats), spreads = self._positive_counts, np.log1p(ratios := means / size)
            value, by_log_mean = y @ logs - (y + size) @ spreads, by_log_mean / (1 + ratios)
            rising = (special.digamma(counts + size) - special.digamma(size)) @ repeats
            by_sigma = [size * (spreads.sum() - rising) + by_log_mean.sum()]
        pulls[seen] = by_log_mean if self.is_log else by_log_mean / means
        a, b = natural[1 : 1 + self.p].copy(), natural[1 + self.p : 1 + self.p + self.q].copy()
        _pass_back(pulls, states[first:], self.y, a, b, self.is_log)
        lagged = [
            pulls @ each[first - lag - 1 : -lag - 1]
            for each, n in ((states, self.p), (inputs, self.q))
            for lag in range(n)
        ]
        gradient = np.concatenate([[pulls.sum()], lagged, pulls @ self.covariates[: len(pulls)], by_sigma])
        return float(np.sum(value + self._constants(np.array([size])))), gradient @ jacobian(self.natural, free)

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
    values: Vector,
    tails: Matrix,
) -> None:
    """Less the terms that do not depend on the means."""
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


@kernel
def _add_lags(states: Vector, inputs: Vector, a: Vector, b: Vector, is_log: bool) -> None:
    for step in range(max(len(a), len(b)), len(states)):
        state = states[step]
        for lag in range(len(a)):
            state += a[lag] * states[step - 1 - lag]
        for lag in range(len(b)):
            state += b[lag] * inputs[step - 1 - lag]
        states[step] = state
        if math.isnan(inputs[step]):
            inputs[step] = math.log1p(math.exp(state)) if is_log else state


@kernel
def _pass_back(pulls: Vector, states: Vector, y: Vector, a: Vector, b: Vector, is_log: bool) -> None:
    """To the log-likelihood's slope in each state, add what it has through the later states."""
    for step in range(len(pulls) - 2, -1, -1):
        later, pull = len(pulls) - 1 - step, pulls[step]
        for lag in range(min(len(a), later)):
            pull += a[lag] * pulls[step + 1 + lag]
        if math.isnan(y[step]):
            leak = 1 / (1 + math.exp(-states[step])) if is_log else 1.0
            for lag in range(min(len(b), later)):
                pull += leak * b[lag] * pulls[step + 1 + lag]
        pulls[step] = pull
