"""From a table's columns to a chart's data and encodings.

A chart's fields have fixed names. A user's text appears only as a value or a title, never in a field's
path or in an expression.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Vector

_LONGEST_LABEL = 80
_DIGITS = 6


@dataclass(frozen=True)
class Axis:
    """A column, and how its axis or legend looks. A plain name will do where the defaults suit."""

    column: str
    title: str | None = None
    log: bool = False
    domain: tuple[float, float] | None = None

    @classmethod
    def of(cls, axis: "str | Axis") -> "Axis":
        return cls(axis) if isinstance(axis, str) else axis

    def encoding(self, name: str, dtype: pl.DataType) -> dict[str, Any]:
        """For the chart's field `name`. Categories keep the order of the rows."""
        title = shortened(self.column if self.title is None else self.title) or None
        if dtype.is_temporal():
            return {"field": name, "type": "temporal", "title": title, "scale": {"type": "utc"}}
        if not dtype.is_numeric():
            return {"field": name, "type": "nominal", "title": title, "sort": None}
        scale: dict[str, Any] = {"type": "log", "nice": False, "padding": 8} if self.log else {"zero": False}
        if self.domain:
            scale |= {"domain": [float(end) for end in self.domain], "nice": False}
        return {"field": name, "type": "quantitative", "title": title, "scale": scale}


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def drawable(table: pl.DataFrame, required: list[str], **fields: str | Axis | None) -> pl.DataFrame:
    """The columns under their fields' names, less the rows that lack a value that is `required`."""
    columns = [_usable(table, Axis.of(axis)).alias(name) for name, axis in fields.items() if axis is not None]
    frame = pl.DataFrame(columns)
    return frame.drop_nulls(required) if any(frame[name].has_nulls() for name in required) else frame


def _usable(table: pl.DataFrame, axis: Axis) -> pl.Series:
    """Null for a number that has no place on the axis."""
    column = table.get_column(axis.column)
    if not (column.dtype.is_numeric() or column.dtype == pl.Null):
        return column
    numbers = column.cast(pl.Float64).to_numpy()
    has_place = np.isfinite(numbers) & (numbers > 0) if axis.log else np.isfinite(numbers)
    return pl.Series(np.where(has_place, numbers, np.nan), nan_to_null=True)


def as_labels(column: pl.Series) -> pl.Series:
    """Text of a bounded length. Labels that differ stay different."""
    if column.dtype.is_float():
        column = column.cast(pl.String).str.strip_suffix(".0")
    column = column.cast(pl.String)
    column = column.fill_null("(missing)") if column.has_nulls() else column
    if column.str.len_chars().to_numpy().max(initial=0) <= _LONGEST_LABEL:
        return column
    long = column.filter(column.str.len_chars() > _LONGEST_LABEL).unique(maintain_order=True)
    return column.replace({text: f"{shortened(text)} ({at + 1})" for at, text in enumerate(long)})


def positions(column: pl.Series) -> Vector:
    """Numbers that place each value along its axis."""
    if not column.dtype.is_numeric():
        column = column.to_physical() if column.dtype.is_temporal() else column.rank("dense")
    return np.asarray(column.to_numpy(), float)


def values(frame: pl.DataFrame) -> dict[str, Any]:
    """Inline data, with no more digits than a picture can show."""
    names, columns = frame.columns, [_compact(column).to_list() for column in frame]
    return {"values": [dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True)]}


def _compact(column: pl.Series) -> pl.Series:
    if column.dtype.is_temporal():
        return column.cast(pl.Datetime("ms")).to_physical()
    if not column.dtype.is_numeric():
        return as_labels(column)
    known = (column.drop_nulls() if column.has_nulls() else column).to_numpy()
    # Values far from zero that differ little need more digits than their size suggests.
    spread = np.ptp(known) if len(known) else 0
    extra = int(np.log10(max(np.abs(known).max() / spread, 1))) if spread else 0
    return column.cast(pl.Float64).round_sig_figs(_DIGITS + extra) if _DIGITS + extra < 15 else column
