"""Columns whose values have a type already, brought to one of the six that a dataset has."""

import math
import re
from typing import cast

import numpy as np
import polars as pl

from app.intake.cells import marks
from app.intake.cells.dates import from_serials
from app.intake.table import Reading, shown
from core.data import DTYPES, ColumnType, column_type
from core.errors import InputError
from core.levels import is_text, label

_NAMES_A_DATE = re.compile(r"(?i)(?<![a-z])(date|datum|dob|timestamp)(?![a-z])|_at$|(?-i:Date)$")


def from_values(column: pl.Series, asked: ColumnType | None, reading: Reading) -> pl.Series:
    """A column that is not plain text, in one of the six types."""
    name, own = column.name, column_type(column.dtype)
    if column.dtype == pl.Duration:
        reading.note("Durations were converted to days in", name)
        column, own = column.dt.total_microseconds() / 86_400e6, "number"
    elif column.dtype == pl.Time:
        column, own = column.cast(pl.String), "category"
    elif own is None:
        raise InputError(f"The column '{name}' holds {column.dtype.base_type()}, which no model can use. Remove it.")
    elif isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        reading.note("Times with an offset were converted to UTC in", name)
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if own in ("number", "integer"):
        column = _without_marks(column, reading)
        if not asked and _holds_serials(column, reading):
            asked = "datetime" if (column % 1 != 0).any() else "date"
        if asked in ("date", "datetime"):
            column = _from_day_numbers(column, reading)
    elif isinstance(column.dtype, pl.Enum) and reading.options.missing:
        kept = [level for level in column.dtype.categories if level not in reading.options.missing]
        column = column.cast(pl.String).cast(pl.Enum(kept), strict=False)
    return _converted(column, asked or own)


def _without_marks(numbers: pl.Series, reading: Reading) -> pl.Series:
    if numbers.dtype.is_float() and not math.isfinite(numbers.sum()):
        numbers = numbers.fill_nan(None)
        if numbers.is_infinite().any():
            reading.note("There are infinite values in", numbers.name)
    for mark in reading.options.missing or ():
        if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", mark) and (is_mark := numbers == float(mark)).any():
            reading.note(marks.missing_note(mark), numbers.name)
            numbers = numbers.set(is_mark.fill_null(value=False), None)
    return numbers


def _from_day_numbers(numbers: pl.Series, reading: Reading) -> pl.Series:
    if numbers.dtype.is_integer() and numbers.is_between(10_000_101, 99_991_231).all():
        return _complete(numbers.cast(pl.String).str.to_date("%Y%m%d", strict=False), numbers)
    reading.note("Numbers were read as spreadsheet dates, counted from 1900 (option 'types'), in", numbers.name)
    # Spreadsheets count a 29 February 1900, so they disagree with the calendar on the days before it.
    known = numbers.set(~numbers.is_between(61, 2_958_465).fill_null(value=True), None)
    return _complete(from_serials(known), numbers)


def _holds_serials(numbers: pl.Series, reading: Reading) -> bool:
    """Whether these are a spreadsheet's dates from 1982 to 2050. R, SAS and Stata count such days far lower."""
    is_named = reading.text == "cells" and _NAMES_A_DATE.search(numbers.name)
    return bool(is_named and numbers.count() and numbers.is_between(30_000, 55_000).all())


def _complete(converted: pl.Series, column: pl.Series, kind: ColumnType = "date") -> pl.Series:
    if converted.null_count() > column.null_count():
        raise not_of_type(column.filter(converted.is_null() & column.is_not_null()).unique(maintain_order=True), kind)
    return converted


def _converted(column: pl.Series, kind: ColumnType) -> pl.Series:
    if kind in ("number", "integer") and column.dtype == DTYPES[kind]:
        return column
    if kind == "category":
        if column.dtype.is_float():
            distinct = column.unique().drop_nulls()
            column = replaced(column, distinct, pl.Series(column.name, map(label, distinct), pl.String))
        return column if isinstance(column.dtype, pl.Enum) else column.cast(pl.String).cast(pl.Categorical)
    if kind in ("date", "datetime") and not column.dtype.is_temporal():
        raise not_of_type(column.drop_nulls().unique(maintain_order=True), kind)
    if is_text(column.dtype):
        column = _complete(column.cast(pl.String).cast(pl.Float64, strict=False), column, kind)
    converted = column.cast(pl.Datetime("us") if kind == "datetime" else DTYPES[kind], strict=False)
    if kind in ("integer", "boolean") and column.dtype.is_numeric() and converted.dtype != column.dtype:
        converted = converted.set((converted.cast(pl.Float64) != column.cast(pl.Float64)).fill_null(value=False), None)
    return _complete(converted, column, kind)


def replaced(column: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    if old.is_empty():
        return new.clear(len(column))
    if column.dtype != pl.Categorical:
        return column.replace_strict(old, new, default=None, return_dtype=new.dtype)
    codes, known = column.to_physical(), old.to_physical().to_numpy()
    positions = np.full(max(int(known.max()), cast(int, codes.max())) + 1, len(new), np.uint32)
    positions[known] = np.arange(len(new))
    return pl.concat([new, new.clear(1)]).gather(positions).gather(codes).alias(column.name)


def not_of_type(cells: pl.Series, asked: ColumnType) -> InputError:
    message = f"The column '{cells.name}' is not of type {asked}: it holds {shown(cells.head(8))}."
    return InputError(f"{message} Correct these, or list them in the option 'missing'.", field="options/types")
