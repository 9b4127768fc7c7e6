"""Rows put in order of sequence and time, on equal steps. Skipped times become steps with no row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from core.arrays import Indices, Mask, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, rows_named
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.series.clock import Clock, moments
from core.result import Notice

_JITTER = 0.1
_FEWEST_SINGLE_STEPS = 0.1
_MOST_STEPS_A_ROW, _STEPS_ALWAYS_ALLOWED = 10, 200_000


def check_order(schema: Schema, time: str | None, **groups: str | None) -> None:
    """`groups` are further fields that name a column, such as `sequence`."""
    if time is not None:
        with blaming("time"):
            if schema.use(time).type in ("category", "boolean"):
                raise InputError(f"The column '{time}' must hold numbers or dates, to put the rows in order.")
    for field, name in groups.items():
        if name is not None:
            with blaming(field):
                schema.use(name)


@dataclass(frozen=True, eq=False)
class Ordered:
    """The rows that have a sequence and a time, sorted by both. Without `time` they keep their order."""

    data: Data
    sequence: str | None
    time: str | None
    is_first: Mask
    """Whether a row begins its sequence."""
    warnings: list[Notice]

    @classmethod
    def of(cls, data: Data, sequence: str | None, time: str | None) -> "Ordered":
        frame = ModelFrame(data, [Name(name, backticked=True) for name in (sequence, time) if name])
        frame.require_rows()
        data, keys = frame.data, np.zeros(len(frame), np.int32)
        if sequence:
            keys = frame.factor(Name(sequence))[0]
        times = moments(data.column(time)) if time else np.arange(len(data), dtype=float)
        data.require(np.isfinite(times), f"'{time}' must be finite", times)
        if not ((keys[1:] > keys[:-1]) | (keys[1:] == keys[:-1]) & (times[1:] >= times[:-1])).all():
            order = np.lexsort([times, keys])
            data, keys, times = data.take(order), keys[order], times[order]
        is_first = np.append(True, keys[1:] != keys[:-1])
        if (repeated := np.flatnonzero(~is_first[1:] & (times[1:] == times[:-1]))).size:
            rows = rows_named(data.rows[np.unique([repeated, repeated + 1])])
            advice = "Keep one row for each time" + ("." if sequence else ", or tell the series apart.")
            raise InputError(f"'{time}' repeats in {rows}. {advice}", field="time", code="repeated_times")
        return cls(data, sequence, time, is_first, frame.warnings)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The steps of all sequences, one after another."""

    ordered: Ordered
    clock: Clock | None
    steps: Indices
    """Of each row."""
    bounds: Indices
    """Each sequence's first step, and then the number of steps."""
    first_ticks: Indices
    """How many steps after the clock's origin each sequence begins."""
    horizon: int

    @classmethod
    def of(cls, ordered: Ordered, *, horizon: int = 0, clock: Clock | None = None) -> "Timeline":
        """`horizon` steps follow each sequence's last row. Pass the fit's `clock` when the rows are new."""
        data, is_first = ordered.data, ordered.is_first
        advances: Vector = np.ones(len(data))
        first_ticks: Vector = np.zeros(np.count_nonzero(is_first))
        if ordered.time:
            times, is_new = data.column(ordered.time), clock is not None
            clock = clock or Clock.of(times, is_first)
            positions = clock.positions(times)
            first_ticks, exact = np.round(positions[is_first]), np.where(is_first, 1, np.diff(positions, prepend=0))
            advances = np.maximum(np.round(exact), 1)
            is_off = np.abs(exact - advances) > _JITTER * np.sqrt(advances).clip(max=3)
            is_single = (advances == 1) & ~is_first
            if not is_new and is_single.sum() < _FEWEST_SINGLE_STEPS * np.count_nonzero(~is_first):
                is_off = is_single
            if is_off.any():
                message = (
                    f"The times in '{ordered.time}' are not evenly spaced: a step of {clock.describe(times)} does not "
                    f"fit them all; see {rows_named(data.rows[is_off])}. Round the times to a grid, or leave out "
                    "`time` to take the rows as consecutive steps."
                )
                raise InputError(message, field="time", code="uneven_times")
        total = advances.sum() + horizon * len(first_ticks)
        if total > (most := max(_MOST_STEPS_A_ROW * len(data), _STEPS_ALWAYS_ALLOWED)):
            longest = rows_named(data.rows[[advances.argmax()]])
            message = (
                f"With skipped times and forecasts there are {total:,.0f} steps, and the limit is {most:,}. The "
                f"longest gap ends in {longest}. Split the series at long gaps, or shorten the horizon."
            )
            raise InputError(message, code="too_large")
        steps = np.cumsum(advances + horizon * is_first).astype(np.intp) - 1 - horizon
        return cls(ordered, clock, steps, np.append(steps[is_first], int(total)), first_ticks.astype(np.int64), horizon)

    @property
    def data(self) -> Data:
        return self.ordered.data

    @property
    def n_steps(self) -> int:
        return int(self.bounds[-1])

    @property
    def n_skipped(self) -> int:
        return self.n_steps - len(self.steps) - self.horizon * len(self.first_ticks)

    @cached_property
    def ticks(self) -> Indices:
        """Each step's count from the clock's origin."""
        return np.asarray(
            np.arange(self.n_steps) + np.repeat(self.first_ticks - self.bounds[:-1], np.diff(self.bounds))
        )

    @cached_property
    def latest_rows(self) -> Indices:
        """The position of the row at each step, or of the last one before it."""
        return np.searchsorted(self.steps, np.arange(self.n_steps), side="right") - 1

    @property
    def future(self) -> Indices:
        """The steps after the last rows, sequence by sequence."""
        return np.asarray(self.bounds[1:, None] + np.arange(-self.horizon, 0)).ravel()

    @cached_property
    def times(self) -> pl.Series:
        """Of each step; without `time`, its number in the sequence, from 1."""
        if self.clock is None or self.ordered.time is None:
            return pl.Series(self.ticks + 1)
        latest = self.data.column(self.ordered.time).gather(self.latest_rows)
        return self.clock.later(latest, np.arange(self.n_steps) - self.steps[self.latest_rows])

    def labels(self, steps: Indices) -> dict[str, pl.Series]:
        """The columns that place these steps in a table."""
        sequence = self.ordered.sequence
        named = {"sequence": self.data.column(sequence).gather(self.latest_rows[steps])} if sequence else {}
        return {**named, "time": self.times.gather(steps)}

    def spread(self, values: Vector) -> Vector:
        """Each row's value at its step, with NaN at the others."""
        spread = np.full((*values.shape[:-1], self.n_steps), np.nan)
        spread[..., self.steps] = values
        return spread

    def notes(self) -> list[str]:
        if self.clock is None or self.ordered.time is None:
            return ["The rows are taken as consecutive steps, in their order."]
        step = self.clock.describe(self.data.column(self.ordered.time))
        skipped = f" {self.n_skipped:,} skipped steps count as missing observations." if self.n_skipped else ""
        return [f"One step is {step} in '{self.ordered.time}'.{skipped}"]

    def covariates(self, names: Iterable[str], period: int | None = None) -> tuple[Data, list[str]]:
        """These columns at every step, and the names of those whose last known value had to stand in somewhere.

        The time itself is known at every step, and so is a column that the cycle or the sequence determines.
        """
        columns, held = [], []
        for name in names:
            known = self.times if name == self.ordered.time else self._at_steps(name)
            if known.has_nulls():
                groups = [np.repeat(np.arange(len(self.first_ticks)), np.diff(self.bounds))]
                groups += [self.ticks % period] if period else []
                table = pl.DataFrame({"value": known, **{f"group{at}": each for at, each in enumerate(groups)}})
                value = pl.col("value")
                for group in table.columns[1:]:
                    if table.select((value.drop_nulls().n_unique().over(group) == 1).all()).item():
                        break
                else:
                    group = "group0"
                    held.append(name)
                known = table.select(value.forward_fill().backward_fill().over(group)).to_series()
            columns.append(known.alias(name))
        frame = pl.DataFrame(columns or None, height=self.n_steps)
        return Data(frame, self.data.extra, self.data.rows[self.latest_rows]), held

    def _at_steps(self, name: str) -> pl.Series:
        column = self.data.column(name)
        if self.n_steps == len(column):
            return column
        return column.gather(pl.Series(self.spread(np.arange(len(column))), nan_to_null=True).cast(pl.UInt32))
