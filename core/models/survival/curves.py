"""The Kaplan-Meier, Nelson-Aalen and Aalen-Johansen estimators of one group, and the log-rank test."""

from functools import cached_property

import numpy as np
from scipy import linalg, special

from core.arrays import Indices, Vector
from core.likelihoods.survival.cox import CoxLikelihood
from core.likelihoods.survival.event_times import Spells, just_before, number_at_risk, product_limit
from core.linalg.design import Design
from core.linalg.strips import Strip, StripMatrix
from core.linalg.transform import BlockTransform
from core.numerics.wald import critical_value

_EXACTLY_HALF = 1e-8


class Counts:
    """Weighted counts at each time when a row ends. A `cause` of None means any."""

    def __init__(self, spells: Spells, weights: Vector) -> None:
        self._spells, self._weights = spells, weights
        self._used = np.flatnonzero(np.bincount(spells.ranks.stop))
        self.times = spells.ranks.grid[self._used]
        self.censored, self.all_events = self.events(0), self._at_times(weights * spells.event)
        at_risk = number_at_risk(spells, weights)[self._used]
        # Rounding in sums of weights must not leave a trace of survivors when all die.
        self.at_risk = np.where(at_risk < self.all_events * (1 + 1e-11), self.all_events, at_risk)

    def events(self, cause: int | None) -> Vector:
        return self.all_events if cause is None else self._at_times(self._weights * (self._spells.cause == cause))

    @cached_property
    def survival(self) -> Vector:
        return product_limit(self.all_events, self.at_risk)

    @cached_property
    def _greenwood(self) -> Vector:
        left = self.at_risk - self.all_events
        return np.asarray(np.divide(self.all_events, self.at_risk * left, out=np.zeros(len(left)), where=left > 0))

    def survival_error(self) -> Vector:
        """Greenwood's. It does not exist once the curve is 0."""
        return np.where(self.survival > 0, self.survival * np.sqrt(np.cumsum(self._greenwood)), np.nan)

    def cumulative_hazard(self, cause: int | None) -> tuple[Vector, Vector]:
        steps = self.events(cause) / self.at_risk
        return np.cumsum(steps), np.sqrt(np.cumsum(steps / self.at_risk))

    def incidence(self, cause: int) -> tuple[Vector, Vector]:
        """With the error of the delta method, which is that of the infinitesimal jackknife."""
        hazard, alive = self.events(cause) / self.at_risk, just_before(self.survival)
        total = np.cumsum(alive * hazard)
        shared = alive * hazard / self.at_risk
        quadratic, linear = np.cumsum(self._greenwood), np.cumsum(self._greenwood * total + shared)
        constant = np.cumsum(self._greenwood * total**2 + 2 * shared * total + shared * alive * (1 - hazard))
        return total, np.sqrt(np.maximum(quadratic * total**2 - 2 * linear * total + constant, 0))

    def restricted_mean(self, horizon: float) -> tuple[float, float]:
        areas = self.survival * np.diff(np.minimum(np.append(self.times, np.inf), horizon))
        remaining = np.cumsum(areas[::-1])[::-1]
        return float(min(self.times[0], horizon) + remaining[0]), float(np.sqrt(self._greenwood @ remaining**2))

    def median(self, curve: Vector) -> float:
        """When `curve` first reaches a half; the middle of the step if it rests exactly there."""
        reached = np.flatnonzero(curve < 0.5 + _EXACTLY_HALF)
        if not len(reached):
            return np.nan
        below = np.flatnonzero(curve < 0.5 - _EXACTLY_HALF)
        return float(self.times[reached[0]] + self.times[below[0] if len(below) else reached[0]]) / 2

    def _at_times(self, values: Vector) -> Vector:
        return np.bincount(self._spells.ranks.stop, values)[self._used]


def log_interval(estimate: Vector, std_error: Vector, level: float, most: float = 1.0) -> dict[str, Vector]:
    with np.errstate(all="ignore"):
        factor = np.exp(critical_value(level) * np.where(std_error == 0, 0, std_error / estimate))
    return {
        "estimate": estimate,
        "std_error": std_error,
        "lower": estimate / factor,
        "upper": np.minimum(estimate * factor, most),
    }


def log_rank(
    spells: Spells, groups: Indices, strata: Indices | None, weights: Vector
) -> tuple[float, int, float, Vector]:
    """The statistic for events of cause 1, its degrees of freedom and p-value, and each group's expected events.

    It is the score test of a Cox model of the groups, with the hypergeometric variance for ties.
    """
    count = int(groups.max()) + 1
    if not spells.event.any():
        return np.nan, 0, np.nan, np.zeros(count)
    raw = StripMatrix([Strip(groups, np.ones((len(groups), 1)))], len(groups), count, 1)
    likelihood = CoxLikelihood(spells, strata, weights, "breslow")
    null = likelihood.objective(Design(raw, BlockTransform([count]))).at(np.zeros(count))
    deaths, survivors = likelihood.risk_sets.slot_sums(weights)
    others = deaths + survivors - 1
    values, vectors = linalg.eigh(
        null.means.information(np.where(others > 0, survivors / np.maximum(others, 1e-300), 0))
    )
    used = values > 1e-10 * deaths.sum()
    statistic = float(np.square(null.gradient @ vectors[:, used]) @ (1 / values[used])) if used.any() else np.nan
    df = int(used.sum())
    return statistic, df, float(special.chdtrc(df, statistic)), np.bincount(groups, null.hazards.expected, count)
