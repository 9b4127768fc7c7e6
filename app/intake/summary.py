"""What is stored about each column, for clients and for the checks at submission."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from app.intake.table import Table
from core.data import ColumnType, column_type
from core.formula.operators import MICROSECONDS_A_DAY
from core.levels import ordered_values
from core.result import finite_or_none

_MOST_LEVELS_LISTED, _MOST_LEVELS_COUNTED, _BINS, _BLOCK = 1000, 20, 20, 2**16


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Histogram(_Part):
    edges: list[float]
    """One more than the counts. Dates are in days since 1970."""
    counts: list[int]


class LevelCount(_Part):
    level: str
    count: int


class ColumnSummary(_Part):
    name: str
    type: ColumnType
    n_missing: int
    levels: list[str] | None = None
    """Of a category, in order. Unordered ones are listed up to 1,000."""
    n_levels: int | None = None
    ordered: bool = False
    """Whether the order of the levels came with the data."""
    unusable: str | None = None
    """Why no model may use this column."""
    minimum: float | str | None = None
    """Of the finite values. A date is given as ISO text."""
    maximum: float | str | None = None
    mean: float | None = None
    sd: float | None = None
    histogram: Histogram | None = None
    level_counts: list[LevelCount] | None = None
    """Of a category or a boolean: its 20 most frequent values."""


def summarise(table: Table) -> list[dict[str, Any]]:
    def described(column: pl.Series) -> dict[str, Any]:
        kind = column_type(column.dtype) or "category"
        details = _levels(column) if kind in ("category", "boolean") else _numbers(column)
        unusable = table.unusable.get(column.name)
        summary = ColumnSummary(
            name=column.name, type=kind, n_missing=column.null_count(), unusable=unusable, **details
        )
        return summary.model_dump()

    if len(table.frame) <= _BLOCK:
        return list(map(described, table.frame.get_columns()))
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        return list(threads.map(described, table.frame.get_columns()))


def _levels(column: pl.Series) -> dict[str, Any]:
    counts = column.alias("level").drop_nulls().value_counts()
    distinct, ordered = counts["level"], isinstance(column.dtype, pl.Enum)
    top = counts.cast({"level": pl.String}).top_k(_MOST_LEVELS_COUNTED, by=["count", "level"], reverse=[False, True])
    level_counts = top.sort("count", "level", descending=[True, False]).to_dicts()
    if column.dtype == pl.Boolean:
        return {"level_counts": level_counts}
    if not ordered and len(distinct) > _MOST_LEVELS_LISTED:
        distinct = distinct.cast(pl.String).bottom_k(_MOST_LEVELS_LISTED)
    levels = ordered_values(distinct).cast(pl.String).to_list()
    return {"levels": levels, "n_levels": len(counts), "ordered": ordered, "level_counts": level_counts}


def _numbers(column: pl.Series) -> dict[str, Any]:
    column = column.drop_nulls() if column.has_nulls() else column
    if column.dtype.is_temporal() and len(column):
        days = column.to_physical() / (1 if column.dtype == pl.Date else MICROSECONDS_A_DAY)
        ends = pl.concat([column.bottom_k(1), column.top_k(1)]).cast(pl.String).str.replace(r"\.0+$", "")
        return {**_numbers(days), "minimum": ends[0], "maximum": ends[1], "mean": None, "sd": None}
    if not math.isfinite(column.sum()):
        column = column.filter(column.is_finite())
    if column.is_empty():
        return {}
    low, high, mean, sd = cast(list[float], [column.min(), column.max(), column.mean(), column.std()])
    return {
        "minimum": float(low),
        "maximum": float(high),
        "mean": finite_or_none(mean),
        "sd": finite_or_none(sd),
        "histogram": _histogram(column, float(low), float(high)),
    }


def _histogram(column: pl.Series, low: float, high: float) -> Histogram | None:
    if column.dtype.is_integer() or low == high:
        # Each bin spans the same number of whole values.
        width = math.ceil((high - low + 1) / _BINS)
        n_bins, low = math.ceil((high - low + 1) / width), low - 0.5
        high = low + n_bins * width
    else:
        n_bins = _BINS
    if not 1e-300 < high - low < math.inf:
        return None
    scale, counts = n_bins / (high - low), np.zeros(n_bins, np.int64)
    # In pieces that stay in the processor's cache.
    for at in range(0, len(column), _BLOCK):
        places = (column.slice(at, _BLOCK).to_numpy() - low) * scale
        counts += np.bincount(np.minimum(places, n_bins - 1, out=places).astype(np.intp), minlength=n_bins)
    edges = [low + (high - low) / n_bins * at for at in range(n_bins)]
    return Histogram(edges=[*edges, high], counts=counts.tolist())
