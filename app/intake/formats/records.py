"""Cells that come as Python values: JSON rows, JSON Lines and a workbook's cells."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from app.intake.cells import marks
from app.intake.cells.dates import ISO_DATE, parse_dates
from app.intake.options import ReadOptions
from app.intake.table import Limits, Reading
from core.errors import InputError

_MOST_CELLS_PER_VALUE = 1000
# Also below a comment or a code fence, so that it is refused as JSON and not read as a table of text.
LOOKS_LIKE_JSON = re.compile(r'(\s*(```|//|#).*\n)*\s*(\[\s*[{\[\]]|\{\s*["}])')


def column_of(name: str, values: list[Any]) -> pl.Series:
    """Of the values' own type if they share one, and else text."""
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        numbers = pl.Series(name, values, pl.Float64 if float in types else pl.Int64, strict=False)
        # A whole number that is too large has become null.
        if not numbers.has_nulls() or numbers.null_count() == values.count(None):
            return numbers
    if types <= {bool} or types in ({date}, {datetime}, {timedelta}):
        return pl.Series(name, values)
    if types & {list, dict}:
        raise InputError(f"The column '{name}' holds lists or objects, which no model can use. Flatten or remove it.")
    if types == {str} and all(map(str.isascii, filter(None, values))):
        return pl.Series(name, values, pl.String)
    return pl.Series(name, [None if value is None else cell_text(value) for value in values], pl.String)


def whole_if_possible(column: pl.Series) -> pl.Series:
    """For formats that store every number as a decimal."""
    if column.dtype != pl.Float64:
        return column
    known = (column.drop_nulls() if column.has_nulls() else column).to_numpy()
    return column.cast(pl.Int64) if ((known == known.round()) & (abs(known) < 2**53)).all() else column


def cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if math.isfinite(value) and value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        # 1.234 would leave in doubt what its point means.
        text = repr(value)
        return f"{text}0" if marks.COULD_BE_THOUSANDS.fullmatch(text) else text
    return _encodable(str(value))


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def columns_of(rows: Sequence[Mapping[str, Any]], limits: Limits) -> list[pl.Series]:
    names = dict.fromkeys(chain.from_iterable(rows))
    limits.check_width(len(names))
    if len(names) * len(rows) > _MOST_CELLS_PER_VALUE * max(sum(map(len, rows)), 1000):
        raise InputError("The rows have almost no fields in common. Give each row the same fields.", code="too_large")
    return [column_of(_encodable(name), [row.get(name) for row in rows]) for name in names]


def frame_of(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """Rows to predict for. JSON has no dates, so a field that is an ISO date in every row becomes one."""
    columns, reading = columns_of(rows, Limits()), Reading(ReadOptions(), Limits())
    for at, column in enumerate(columns):
        if column.dtype == pl.String and column.str.contains(ISO_DATE).all():
            dates = parse_dates(column, reading)
            columns[at] = dates if dates.null_count() == column.null_count() else column
    return pl.DataFrame(columns)


def read_json(path: Path) -> list[dict[str, Any]]:
    """A list of rows, an object that holds one such list, or one row on each line."""
    text, decoder = path.read_text("utf-8-sig"), json.JSONDecoder()
    values, at, space = [], 0, re.compile(r"\s*")
    try:
        while (gap := space.match(text, at)) and gap.end() < len(text):
            value, at = decoder.raw_decode(text, gap.end())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The file is not valid JSON: {error}.") from None
    if len(values) == 1 and isinstance(values[0], dict):
        values = [value for value in values[0].values() if isinstance(value, list)] or values
    rows = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not all(isinstance(row, dict) for row in rows):
        raise InputError('JSON must be a list of rows like {"x": 1, "y": 2}, or have one such row on each line.')
    return rows
