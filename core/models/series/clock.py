"""Times as numbers, and the equal steps that they fall on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from core.arrays import Indices, Mask, Vector
from core.stored import Storable

_MICROSECONDS = 1e6


def moments(times: pl.Series) -> Vector:
    """Numbers as they are, dates in days and datetimes in seconds."""
    if times.dtype == pl.Datetime:
        return (times.dt.epoch("us") / _MICROSECONDS).to_numpy()
    return times.to_physical().cast(pl.Float64).to_numpy()


@dataclass(frozen=True)
class Clock(Storable):
    """Counts steps from the fit's earliest time. Dates that share a day of the month count in months."""

    origin: float
    step: float
    in_months: bool

    @classmethod
    def of(cls, times: pl.Series, is_first: Mask) -> "Clock":
        in_months = _are_monthly(times)
        values = _months(times) if in_months else moments(times)
        gaps = np.diff(values)[~is_first[1:]]
        if not gaps.size:
            return cls(float(values.min()), 1.0, in_months)
        return cls(float(values.min()), float(gaps[gaps < 1.5 * gaps.min()].mean()), in_months)

    def positions(self, times: pl.Series) -> Vector:
        return ((_months(times) if self.in_months else moments(times)) - self.origin) / self.step

    def later(self, times: pl.Series, steps: Indices) -> pl.Series:
        if self.in_months:
            moved = times.dt.offset_by(pl.Series(np.round(steps * self.step).astype(np.int64)).cast(pl.String) + "mo")
            return moved.dt.month_end() if (times == times.dt.month_end()).all() else moved
        if times.dtype == pl.Datetime:
            return times + pl.Series(np.round(steps * self.step * _MICROSECONDS).astype(np.int64)).cast(
                pl.Duration("us")
            )
        numbers = moments(times) + steps * self.step
        if times.dtype.is_float():
            return pl.Series(times.name, numbers)
        return pl.Series(times.name, np.round(numbers).astype(np.int64)).cast(
            pl.Date if times.dtype == pl.Date else pl.Int64
        )

    def describe(self, times: pl.Series) -> str:
        unit = " month(s)" if self.in_months else " day(s)" if times.dtype == pl.Date else ""
        return f"{self.step:.6g}{unit or (' seconds' if times.dtype == pl.Datetime else '')}"


def _are_monthly(times: pl.Series) -> bool:
    if not times.dtype.is_temporal() or (times.dtype == pl.Datetime and times.dt.time().n_unique() > 1):
        return False
    return times.dt.day().n_unique() == 1 or bool((times == times.dt.month_end()).all())


def _months(times: pl.Series) -> Vector:
    return (times.dt.year().cast(pl.Float64) * 12 + times.dt.month()).to_numpy()
