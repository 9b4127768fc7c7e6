"""Exact jackknife pseudo-observations of the Kaplan-Meier and Aalen-Johansen estimators, after one sort."""

from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Matrix, Vector
from core.likelihoods.survival.event_times import Spells, at_or_before, just_before, product_limit, running_sums

Estimand: TypeAlias = Literal["rmst", "survival", "incidence"]


class Jackknife:
    """Each estimand is the mean of an outcome V that is known at an event, or on reaching the horizon.

    Leaving a row out takes one from the risk sets up to its own time and changes nothing after it. So its estimate
    joins a forward sum, shared by all rows, to the mean of V among those who outlive it.
    """

    def __init__(self, spells: Spells, estimand: Estimand, horizon: float) -> None:
        grid, _, ranks = spells.ranks
        size = int(at_or_before(grid, horizon))
        # The last rank gathers all who reach the horizon without an event.
        is_early = (ranks < size) & (spells.event | (spells.stop < horizon))
        self.ranks, self.size = np.where(is_early, ranks, size), size + 1
        self.is_complete = spells.event | ~is_early
        at_event = {"rmst": spells.stop, "survival": 0.0, "incidence": spells.cause == 1}[estimand]
        self.at_horizon = {"rmst": horizon, "survival": 1.0, "incidence": 0.0}[estimand]
        self.outcomes = np.where(is_early, at_event * spells.event, self.at_horizon)
        self.leaving = self._by_rank(None)
        self.at_risk = np.cumsum(self.leaving[::-1])[::-1]
        self.completing, self.totals = self._by_rank(self.is_complete), self._by_rank(self.outcomes)
        survival = product_limit(self.completing, self.at_risk)
        shares = just_before(survival) * _ratio(self.totals, self.at_risk)
        later = np.append(np.cumsum(shares[::-1])[::-1], 0) + survival[-1] * self.at_horizon
        self.estimate = float(later[0])
        self.later_means = np.where(survival > 0, _ratio(later[1:], survival), self.at_horizon)
        """The mean of V among those who outlive each rank."""

    def pseudo_observations(self) -> Vector:
        fewer, ranks, count = self.at_risk - 1, self.ranks, len(self.ranks)
        alive = just_before(np.cumprod(np.maximum(1 - _ratio(self.completing, fewer), 0)))
        earlier = running_sums(alive * _ratio(self.totals, fewer))
        hazard = _ratio(self.completing[ranks] - self.is_complete, fewer[ranks])
        onwards = _ratio(self.totals[ranks] - self.outcomes, fewer[ranks]) + (1 - hazard) * self.later_means[ranks]
        return np.asarray(self.estimate + (count - 1) * (self.estimate - earlier[ranks] - alive[ranks] * onwards))

    def through_censoring(self, multipliers: Matrix) -> Matrix:
        """Each row's influence, through the censoring curve, on the sum of multiplier times pseudo-observation.

        This is h1 of Overgaard (2019), with means among the survivors taken by inverse censoring weights.
        """
        censored, outliving = self.leaving - self.completing, self.at_risk - self.leaving
        hazard = _ratio(censored, censored + outliving)
        weights = _ratio(self.is_complete, just_before(np.cumprod(1 - hazard))[self.ranks])
        influence = np.empty_like(multipliers)
        for column, multiplier in enumerate(multipliers.T):
            plain, moment = (self._after(weights * multiplier * factor) for factor in (1.0, self.outcomes))
            contrast = _ratio(moment - self.later_means * plain, outliving)
            expected = running_sums(contrast * hazard)[self.ranks + ~self.is_complete]
            influence[:, column] = contrast[self.ranks] * ~self.is_complete - expected
        return influence

    def _by_rank(self, values: Vector | None) -> Vector:
        return np.bincount(self.ranks, values, self.size).astype(float)

    def _after(self, values: Vector) -> Vector:
        return np.append(np.cumsum(self._by_rank(values)[:0:-1])[::-1], 0)


def _ratio(above: Vector, below: Vector) -> Vector:
    return np.asarray(np.divide(above, below, out=np.zeros(len(below)), where=below > 0))
