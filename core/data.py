"""The tables that a model is fitted to, and the summary of them that is checked at submission."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from core.arrays import Indices, Mask, Vector
from core.errors import InputError, rows_named, suggestion
from core.levels import is_text

ColumnType: TypeAlias = Literal["number", "integer", "boolean", "category", "date", "datetime"]
DTYPES: dict[ColumnType, pl.DataType] = {
    "number": pl.Float64(),
    "integer": pl.Int64(),
    "boolean": pl.Boolean(),
    "category": pl.String(),
    "date": pl.Date(),
    "datetime": pl.Datetime(),
}


def column_type(dtype: pl.DataType) -> ColumnType | None:
    """None for a type that no model can use, such as a list."""
    if is_text(dtype):
        return "category"
    if dtype.is_integer():
        return "integer"
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    return next((name for name in DTYPES if dtype.base_type() == DTYPES[name].base_type()), None)


def unknown_column(name: str, known: list[str]) -> InputError:
    return InputError(f"The data have no column '{name}'. {suggestion(name, known)}", code="unknown_column")


@dataclass(frozen=True)
class Column:
    type: ColumnType
    n_missing: int = 0
    n_levels: int | None = None
    """Of a category; None when it has not been counted."""
    order: Sequence[str] | None = None
    """The levels, if they have a stored order."""
    unusable: str | None = None
    """Why no model may use this column, such as a few cells of text among numbers."""


def _column_of(dtype: pl.DataType) -> Column | None:
    if isinstance(dtype, pl.Float64):
        return _NUMBERS
    kind = column_type(dtype)
    return kind and Column(kind, order=dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None)


_NUMBERS = Column("number")
"""Shared, as a table may have many thousands."""


@dataclass(frozen=True)
class Schema:
    """What can be known of a table without its rows. It remembers which columns were asked for."""

    columns: Mapping[str, Column]
    n_rows: int
    extra: Mapping[str, "Schema"] = field(default_factory=dict)
    used: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, data: "Data") -> "Schema":
        frame = data.frame
        columns = {
            name: column
            for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
            if (column := _column_of(dtype))
        }
        return cls(columns, len(data), {name: cls.of(Data(frame)) for name, frame in data.extra.items()})

    def mention(self, name: str) -> Column:
        """Check that this column exists, and have the worker load it."""
        if name not in self.columns:
            raise unknown_column(name, list(self.columns))
        self.used[name] = None
        return self.columns[name]

    def use(self, name: str) -> Column:
        """As `mention`, for a column whose values the model reads."""
        column = self.mention(name)
        if column.unusable:
            raise InputError(column.unusable, code="unusable_column")
        return column

    def use_number(self, name: str) -> Column:
        column = self.use(name)
        if column.type == "category":
            raise InputError(f"The column '{name}' holds categories, and a number is needed here.")
        return column

    def table(self, name: str) -> "Schema":
        """The schema of a further table, such as a life table."""
        if name not in self.extra:
            raise InputError(f"'{name}' is not among extra_datasets. {suggestion(name, self.extra)}")
        return self.extra[name]


@dataclass(frozen=True, eq=False)
class Data:
    """A main table, and further ones by name. An Enum column has ordered levels; other text has not."""

    frame: pl.DataFrame
    extra: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    selected: Indices | None = None
    learned: Mapping[str, Any] = field(default_factory=dict)
    """An earlier fit's scalings and knots, which a fit to these rows keeps so that its coefficients mean the same."""

    def __len__(self) -> int:
        return self.frame.height

    @cached_property
    def rows(self) -> Indices:
        """Each row's number in the dataset, which messages and per-row tables quote."""
        return np.arange(len(self)) if self.selected is None else self.selected

    def take(self, positions: Indices) -> "Data":
        return replace(self, frame=self.frame[positions], selected=self.rows[positions])

    def filter(self, keep: Mask) -> "Data":
        return self if keep.all() else replace(self, frame=self.frame.filter(keep), selected=self.rows[keep])

    def column(self, name: str) -> pl.Series:
        """A column in which null alone means missing."""
        try:
            column = self.frame.get_column(name)
        except pl.exceptions.ColumnNotFoundError:
            raise unknown_column(name, self.frame.columns) from None
        # A sum shows a NaN far sooner than `is_nan` does, which counts when there are thousands of columns.
        return column.fill_nan(None) if column.dtype.is_float() and math.isnan(column.sum()) else column

    def require(self, holds: Mask, requirement: str, values: Vector | None = None) -> None:
        """Refuse the data unless `holds` in every row. `requirement` reads like "'dose' must be positive"."""
        if not holds.all():
            broken = np.flatnonzero(~holds)
            first = "" if values is None else f"; the first value is {values[broken[0]]:g}"
            raise InputError(f"{requirement}, which fails in {rows_named(self.rows[broken])}{first}.")
