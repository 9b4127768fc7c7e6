"""Distributions with the methods of SciPy's frozen ones: its own, and the base of those that it lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from core.arrays import Indices, Vector
from core.likelihoods.family import Distribution

_BISECTIONS, _MOST_STEPS = 60, 120
_CLOSE = 1e-7
"""Newton's last step then leaves the square of this."""


class OwnDistribution(ABC):
    """Parameters are arrays, one entry for each row."""

    @abstractmethod
    def logpdf(self, y: Vector) -> Vector:
        """The log probability at an atom, and the log density elsewhere."""

    @abstractmethod
    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        """P(Y <= y) and P(Y > y)."""

    @abstractmethod
    def mean(self) -> Vector: ...

    @abstractmethod
    def ppf(self, probability: Vector | float) -> Vector: ...

    def pmf(self, y: Vector) -> Vector:
        """P(Y = y)."""
        return np.zeros(np.broadcast(y, self.mean()).shape)

    def logpmf(self, y: Vector) -> Vector:
        return self.logpdf(y)

    def pdf(self, y: Vector) -> Vector:
        return np.asarray(np.exp(self.logpdf(y)))

    def cdf(self, y: Vector) -> Vector:
        return self.tails(y)[0]

    def sf(self, y: Vector) -> Vector:
        return self.tails(y)[1]

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        return self.ppf(random_state.random(size))

    def search(self, probability: Vector | float, low: Vector, high: Vector) -> Vector:
        """By bisection, the least x in (low, high] at which the CDF reaches the probability."""
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            reached = self.cdf(middle) >= probability
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def solve(self, probability: Vector | float, guess: Vector, low: Vector | float, high: Vector | float) -> Vector:
        """A continuous quantile, by Newton's method within a bracket. An open bracket must be of positive numbers."""
        for _ in range(_MOST_STEPS):
            excess = self.cdf(guess) - probability
            low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
            with np.errstate(all="ignore"):
                step = excess / self.pdf(guess)
            is_close = ~(np.abs(excess) > _CLOSE * np.minimum(probability, 1 - probability) + 1e-15)
            is_inside = (low <= guess - step) & (guess - step <= np.minimum(high, 4 * np.abs(guess) + np.pi))
            halved = np.where(np.isinf(high), 4 * guess, np.where(low == 0, high / 8, (low + high) / 2))
            guess = np.where(is_inside, guess - step, np.where(is_close, guess + 0 * excess, halved))
            if is_close.all():
                break
        return guess


class OwnCounts(OwnDistribution):
    """On the whole numbers. Subclasses are dataclasses whose arrays have the rows on their last axis."""

    def pmf(self, y: Vector) -> Vector:
        return self.pdf(y)

    def take(self, rows: Indices) -> Self:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
        return replace(self, **{name: each[..., rows] for name, each in arrays.items() if np.ndim(each)})  # type: ignore[type-var]

    def ppf(self, probability: Vector | float) -> Vector:
        """Strides away from the mean that double, then bisection. Only the rows that are still open are evaluated."""
        probability, trial = np.broadcast_arrays(probability, np.floor(self.mean()))
        low, high, rows = np.full(len(trial), -np.inf), np.full(len(trial), np.inf), np.arange(len(trial))
        for doublings in range(_MOST_STEPS):
            excess = self.take(rows).cdf(trial) - probability[rows]
            low[rows], high[rows] = (
                np.where(excess < 0, trial, low[rows]),
                np.where(excess < 0, high[rows], trial + 0 * excess),
            )
            if not len(rows := rows[high[rows] - low[rows] > np.maximum(1, 1e-15 * np.abs(trial))]):
                break
            below, above, stride = low[rows], high[rows], 2.0**doublings
            trial = np.select(
                [np.isinf(above), np.isinf(below)], [below + stride, above - stride], np.ceil((below + above) / 2)
            )
        return high


class FromScipy:
    """A distribution of `scipy.stats` with its parameters. Freezing it would take a millisecond."""

    def __init__(self, dist: Any, *shapes: Vector | int, **placement: Vector) -> None:
        self.dist, self._shapes, self._placement = dist, shapes, placement

    def __getattr__(self, method: str) -> Callable[..., Vector]:
        bound = getattr(self.dist, method)
        return lambda *at: bound(*at, *self._shapes, **self._placement)

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        return np.asarray(self.dist.rvs(*self._shapes, **self._placement, size=size, random_state=random_state))


def is_scipy_continuous(distribution: Distribution) -> bool:
    return isinstance(getattr(distribution, "dist", None), stats.rv_continuous)


def tails_of(distribution: Distribution, y: Vector) -> tuple[Vector, Vector]:
    """P(Y <= y) and P(Y > y), under any distribution."""
    return (
        distribution.tails(y)
        if isinstance(distribution, OwnDistribution)
        else (distribution.cdf(y), distribution.sf(y))
    )


def probability_of(distribution: Distribution, y: Vector) -> Vector:
    """P(Y = y), under any distribution."""
    return np.zeros(np.shape(y)) if is_scipy_continuous(distribution) else np.asarray(distribution.pmf(y))


def log_density_of(distribution: Distribution, y: Vector) -> Vector:
    return np.asarray(distribution.logpdf(y) if is_scipy_continuous(distribution) else distribution.logpmf(y))
