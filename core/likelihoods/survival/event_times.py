"""Right-censored spells, and their times as ranks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector

_TIED_WITHIN = 1e-10


class Ranks(NamedTuple):
    grid: Vector
    """Increasing times, among which is every start and stop."""
    start: Indices | None
    stop: Indices


@dataclass(frozen=True, eq=False)
class Spells:
    """Row i is at risk over (start, stop]; with no starts, from the beginning."""

    stop: Vector
    cause: Indices
    """0 where censored, and else 1 or the number of a competing cause."""
    start: Vector | None = None

    def __len__(self) -> int:
        return len(self.stop)

    @cached_property
    def event(self) -> Mask:
        return self.cause > 0

    def take(self, rows: Indices) -> "Spells":
        start = None if self.start is None else self.start[rows]
        return replace(self, stop=self.stop[rows], cause=self.cause[rows], start=start)

    @cached_property
    def ranks(self) -> Ranks:
        if self.start is None:
            grid, ranks = ranked(self.stop)
            return Ranks(grid, None, ranks)
        grid, ranks = ranked(np.concatenate([self.start, self.stop]))
        start, stop = ranks[: len(self)], ranks[len(self) :]
        # A spell shorter than the rounding of its ends still has its own time at risk.
        return Ranks(grid, np.minimum(start, stop - 1), stop)


def ranked(times: Vector) -> tuple[Vector, Indices]:
    """A grid, and each time's place on it. Times that differ only by rounding, such as 0.3 and 0.1 + 0.2, are tied."""
    if len(times) and times.min() >= 0 and times.max() < len(times) and ((whole := times.astype(int)) == times).all():
        return np.arange(whole.max() + 1.0), whole
    grid, ranks = np.unique(times, return_inverse=True)
    is_new = np.diff(grid, prepend=-np.inf) > _TIED_WITHIN * np.abs(grid)
    return (grid, ranks) if is_new.all() else (grid[is_new], (np.cumsum(is_new) - 1)[ranks])


def at_or_before(grid: Vector, times: Vector | float) -> Indices:
    """How many of the grid's times are at or before each of `times`, with the same allowance for rounding."""
    return np.asarray(np.searchsorted(grid, times + _TIED_WITHIN * np.abs(times), side="right"))


def before(grid: Vector, times: Vector | float) -> Indices:
    return np.asarray(np.searchsorted(grid, times - _TIED_WITHIN * np.abs(times), side="left"))


def number_at_risk(spells: Spells, weights: Vector | None = None) -> Vector:
    """At each time of the spells' grid."""
    grid, start, stop = spells.ranks
    leaving = np.bincount(stop, weights, len(grid)).astype(float)
    if start is not None:
        leaving -= np.bincount(start + 1, weights, len(grid) + 1)[1:]
    return np.asarray(np.cumsum(leaving[::-1])[::-1])


def product_limit(events: Vector, at_risk: Vector) -> Vector:
    """The Kaplan-Meier curve, just after each time."""
    return np.cumprod(np.maximum(1 - np.divide(events, at_risk, out=np.zeros(len(events)), where=events > 0), 0))


def censoring_curve(spells: Spells, weights: Vector | None = None) -> Vector:
    """P(C > t) on the spells' grid. At a shared time events come first, so they are not at risk of censoring."""
    grid, _, stop = spells.ranks
    weights = np.ones(len(spells)) if weights is None else weights
    events, censored = (np.bincount(stop, weights * which, len(grid)) for which in (spells.event, ~spells.event))
    return product_limit(censored, number_at_risk(spells, weights) - events)


def just_before(curve: Vector, first: float = 1.0) -> Vector:
    """A step function's left limits."""
    return np.concatenate([[first], curve[:-1]])


def runs(counts: Indices) -> tuple[Indices, Indices]:
    """For items repeated `counts` times: each copy's item, and its number within that item."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - (np.cumsum(counts) - counts)[items]


def running_sums(steps: Matrix) -> Matrix:
    """The sums of the first 0, 1, 2, ... rows."""
    return np.concatenate([np.zeros((1, *steps.shape[1:])), np.cumsum(steps, axis=0)])
