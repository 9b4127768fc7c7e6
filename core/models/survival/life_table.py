"""A population's death rates by age, calendar year and group, and each patient's path through them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, rows_named
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.regression.censored.strata import Strata
from core.numerics.compiled import kernel
from core.result import Notice

DAYS_A_YEAR = 365.241
_RATE_COLUMNS = ("rate", "death_probability")
_OLDEST, _YOUNGEST_OPEN_AGE, _MOST_CELLS = 150, 99, 20_000_000


def check_life_table(schema: Schema, name: str, match: Sequence[str]) -> None:
    with blaming("life_table"):
        table = schema.table(name)
        given = [column for column in _RATE_COLUMNS if column in table.columns]
        if len(given) != 1 or (missing := [each for each in ("age", "year", *match) if each not in table.columns]):
            lack = f"lacks '{missing[0]}'" if len(given) == 1 else "needs either 'rate' or 'death_probability'"
            raise InputError(f"The life table '{name}' {lack}. It has a row for each 'age', 'year' and matched group.")
        for column in ("age", "year", *given):
            table.use_number(column)
        for column in match:
            table.use(column)


@dataclass(frozen=True, eq=False)
class LifeTable:
    rates: Matrix
    """Deaths a year, by group, year from `first_year` and age from 0. NaN where the table has none."""
    first_year: int
    groups: Strata

    @classmethod
    def read(cls, table: pl.DataFrame, match: Sequence[str]) -> "LifeTable":
        """A year's rates hold until the next year that is listed."""
        names = [
            Name(name, backticked=True) for name in ("age", "year", *(name for name in _RATE_COLUMNS if name in table))
        ]
        groups = Strata([Name(name, backticked=True) for name in match])
        frame = ModelFrame(Data(table), [*names, *groups.variables])
        frame.require_rows()
        (ages, years, values), groups, require = map(frame.numbers, names), groups.learn(frame), frame.data.require
        require(
            (ages % 1 == 0) & (ages >= 0) & (ages <= _OLDEST),
            f"The life table's 'age' must be whole years up to {_OLDEST}",
            ages,
        )
        require(
            (years % 1 == 0) & (np.abs(years - 2000) <= 500), "The life table's 'year' must be a calendar year", years
        )
        is_rate = names[2].name == "rate"
        require(
            (values >= 0) & (values <= (20 if is_rate else 1)),
            f"The life table's '{names[2].name}' must be for one person and one year",
            values,
        )
        listed, year_codes = np.unique(years.astype(int), return_inverse=True)
        if len(groups.labels) * (np.ptp(listed) + 1) * (ages.max() + 1) > _MOST_CELLS:
            raise InputError(f"The life table spans more than {_MOST_CELLS:,} cells.", code="too_large")
        rates = np.full((len(groups.labels), len(listed), int(ages.max()) + 1), np.nan)
        cells = np.ravel_multi_index((groups.codes(frame), year_codes, ages.astype(int)), rates.shape)
        require(
            np.bincount(cells)[cells] == 1, "The life table must have one row for each age, year and group in 'match'"
        )
        # A last age at which all die has an infinite rate; half a year of life is the actuarial convention.
        rates.flat[cells] = values if is_rate else np.where(values < 1, -np.log1p(-values * (values < 1)), 2.0)
        every = np.searchsorted(listed, np.arange(listed[0], listed[-1] + 1), side="right") - 1
        return cls(np.ascontiguousarray(rates[:, every]), int(listed[0]), groups)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Patients' groups in a life table, and their ages and dates at time 0, in years."""

    table: LifeTable
    groups: Indices
    ages: Vector
    dates: Vector

    @classmethod
    def of(cls, table: LifeTable, frame: ModelFrame, age: Name, date: Name, years_followed: Vector) -> "Cohort":
        """Refuses patients whom the table does not cover."""
        ages, dates = frame.numbers(age), frame.numbers(date)
        if frame.series(date).dtype.is_temporal():
            days = frame.series(date).cast(pl.Date).dt
            dates = (days.year() + (days.ordinal_day() - 1) / (365 + days.is_leap_year().cast(pl.Int32))).to_numpy()
        frame.data.require((ages >= 0) & (ages <= _OLDEST), f"'{age.text}' must be an age in years", ages)
        frame.data.require(
            (dates >= table.first_year) & (dates < 2500),
            f"'{date.text}' must be a date or year from {table.first_year}, when the life table starts",
            dates,
        )
        frame.data.require(
            ages + years_followed <= _OLDEST, f"With this 'time_unit', follow-up must end by the age of {_OLDEST}"
        )
        cohort = cls(table, table.groups.codes(frame, "The life table has no"), ages, dates)
        cohort._require_rates(frame, years_followed)
        return cohort

    def take(self, rows: Indices | slice) -> "Cohort":
        return Cohort(self.table, self.groups[rows], self.ages[rows], self.dates[rows])

    def hazards(self, start: float, ends: Vector) -> Vector:
        """Each patient's population hazard, summed from `start` to an end, in years."""
        return _summed_rates(self.table.rates, self.groups, self.ages, self.dates - self.table.first_year, start, ends)

    def _require_rates(self, frame: ModelFrame, ends: Vector) -> None:
        _, n_years, n_ages = self.table.rates.shape
        is_too_old = self.ages + ends > n_ages
        uncovered = np.isnan(self.hazards(0.0, ends)) | (is_too_old & (n_ages <= _YOUNGEST_OPEN_AGE))
        if uncovered.any():
            row = int(uncovered.argmax())
            moments = np.linspace(0, ends[row], 20_000)
            ages, years = (np.floor(start[row] + moments).astype(int) for start in (self.ages, self.dates))
            cells = (
                self.groups[row],
                np.minimum(years - self.table.first_year, n_years - 1),
                np.minimum(ages, n_ages - 1),
            )
            at = (np.isnan(self.table.rates[cells]) | (ages >= n_ages)).argmax()
            group = f" for '{self.table.groups.labels[self.groups[row]]}'" if self.table.groups.variables else ""
            raise InputError(
                f"The life table misses 'age' {ages[at]} in the year {years[at]}{group}. Add what it lacks for "
                f"{rows_named(frame.data.rows[uncovered])}.",
                field="life_table",
            )
        last_year = self.table.first_year + n_years
        for is_past, end in (
            (is_too_old, f"age {n_ages - 1}"),
            (self.dates + ends > last_year, f"year {last_year - 1}"),
        ):
            if is_past.any():
                message = f"{is_past.sum():,} patients outlive the life table's last {end}, whose rates are carried on."
                frame.warnings.append(Notice("extrapolation", message))


@kernel
def _summed_rates(rates: Matrix, groups: Indices, ages: Vector, years: Vector, start: float, ends: Vector) -> Vector:
    totals = np.zeros(len(ends))
    for row in range(len(ends)):
        now, age, year = start, int(ages[row] + start), int(years[row] + start)
        while now < ends[row]:
            birthday, new_year = age + 1 - ages[row], year + 1 - years[row]
            until = min(birthday, new_year, ends[row])
            totals[row] += (until - now) * rates[
                groups[row], min(year, rates.shape[1] - 1), min(age, rates.shape[2] - 1)
            ]
            now, age, year = until, age + (birthday <= until), year + (new_year <= until)
    return totals
