"""The baseline hazard of a Cox model, and survival curves with the variance of Tsiatis (1981)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.survival.event_times import at_or_before, running_sums
from core.likelihoods.survival.risk_means import RiskMeans
from core.models.regression.censored.strata import Strata
from core.models.regression.outcomes.outcome import Evaluated
from core.numerics.wald import critical_value
from core.result import tidy
from core.stored import Storable

_MOST_STORED_MEANS = 2_000_000


@dataclass(frozen=True, eq=False)
class BaselineHazard(Storable):
    """An entry for each event time of each stratum, for a row whose predictor is that entry's `shifts`."""

    strata: Indices
    times: Vector
    shifts: Vector
    hazards: Vector
    variances: Vector
    means: Matrix
    """Of the columns over the risk sets. In a large fit, neighbouring times share a row."""
    mean_rows: Indices
    follow_up: Vector
    """Each stratum's last time."""

    @classmethod
    def of(cls, risk_means: RiskMeans, centre: Vector, coefficients: Vector, follow_up: Vector) -> Self:
        """`centre` is what was taken from the columns for the fit."""
        sets, hazards, design = risk_means.sets, risk_means.hazards, risk_means.design
        sharing = 1 + sets.n_slots * design.raw.n_columns // _MOST_STORED_MEANS
        mean_rows = np.cumsum(sets.opens | (np.arange(sets.n_slots) % sharing == 0)) - 1
        raw = risk_means.pooled(mean_rows) / np.bincount(mean_rows, hazards.moments[0])[:, None]
        shifts = hazards.slot_shifts + centre @ coefficients
        means = np.ascontiguousarray(design.transform.from_raw(raw.T).T + centre)
        return cls(sets.strata, sets.times, shifts, hazards.moments[0], hazards.moments[2], means, mean_rows, follow_up)

    def slots(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.strata, [stratum, stratum + 1]).tolist())

    def cumulative(self, at: Evaluated, strata: Indices, times: Vector) -> tuple[Matrix, Matrix]:
        """The cumulative hazard and its variance, of shape (times, rows)."""
        total, variance = np.zeros((2, len(times), len(strata)))
        for rows, slots in self._by_stratum(strata):
            passed = at_or_before(self.times[slots], times)
            base, noise = (running_sums(each[slots])[passed, None] for each in (self.hazards, self.variances))
            with np.errstate(over="ignore", invalid="ignore"):
                risks = np.exp(at.predictors[0, rows] - self.shifts[slots.start])
                total[:, rows] = np.where(base > 0, base * risks, 0)
                if at.covariance is not None:
                    moved = self._cumulative_means(slots, passed).T
                    turned = at.covariance @ moved
                    design = at.design if len(rows) == len(strata) else at.design.take(rows)
                    crossed = (design.raw.to_sparse(0) @ design.transform.to_raw(turned)).T
                    noise = noise + np.einsum("pt,pt->t", moved, turned)[:, None]
                    variance[:, rows] = risks**2 * (noise + base**2 * at.covariances[0, 0, rows] - 2 * base * crossed)
        return total, np.maximum(variance, 0) if at.covariance is not None else np.full_like(variance, np.nan)

    def table(self, strata: Strata) -> pl.DataFrame:
        """For a row whose predictor is 0."""
        with np.errstate(over="ignore"):
            table = tidy(stratum=self.strata, time=self.times, hazard=self.hazards * np.exp(-self.shifts))
        labels = pl.Series(strata.labels, dtype=pl.String).gather(self.strata)
        return table.with_columns(cumulative_hazard=pl.col("hazard").cum_sum().over("stratum"), stratum=labels)

    def _by_stratum(self, strata: Indices) -> Iterator[tuple[Indices, slice]]:
        order = np.argsort(strata, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1) if len(order) else []:
            if (slots := self.slots(strata[rows[0]])).stop > slots.start:
                yield rows, slots

    def _cumulative_means(self, slots: slice, passed: Indices) -> Matrix:
        """The sum of hazard times mean over the first `passed` slots."""
        ends, which = np.unique(passed, return_inverse=True)
        piece = np.searchsorted(ends, np.arange(slots.stop - slots.start), side="right")
        shape = (len(ends) + 1, len(self.means))
        pieces = sparse.csr_array((self.hazards[slots], (piece, self.mean_rows[slots])), shape=shape)
        return np.asarray(np.cumsum(pieces @ self.means, axis=0)[which])


def survival_interval(cumulative_hazard: Vector, variance: Vector, level: float) -> dict[str, Vector]:
    """exp(-H), with R's log interval."""
    estimate, spread = np.exp(-cumulative_hazard), np.sqrt(variance)
    with np.errstate(invalid="ignore"):
        margin = critical_value(level) * spread
        lower, upper = (np.exp(np.minimum(sign * margin - cumulative_hazard, 0)) for sign in (-1, 1))
        return {"estimate": estimate, "std_error": estimate * spread, "lower": lower, "upper": upper}
