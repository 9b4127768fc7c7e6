"""A column seen as categories: its labels, their order, and each row's code."""

import numpy as np
import polars as pl

from core.arrays import Indices

MISSING = -1
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_LARGEST_LOOKUP = 4_000_000


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, _TEXT_TYPES)


def label(value: object) -> str:
    """`true`, `2` and `2.5`: a whole number reads the same whether stored as an integer or not."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else f"{value:.15g}"
    return str(value)


def ordered_values(column: pl.Series) -> pl.Series:
    """The distinct values: in an Enum's own order, by value if numbers, else alphabetically without case."""
    distinct = column.unique()
    distinct = distinct.drop_nulls() if distinct.has_nulls() else distinct
    if isinstance(column.dtype, pl.Enum) or not is_text(column.dtype):
        return distinct.sort()
    # As in R, "a" comes before "A". Both later sorts are stable.
    text = distinct.cast(pl.String).sort(descending=True)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        return pl.Series(column.name, sorted(text.to_list(), key=str.lower), pl.String).cast(column.dtype)
    return text[np.argsort(numbers.to_numpy(), kind="stable")].cast(column.dtype)


def encode(column: pl.Series) -> tuple[Indices, list[str]]:
    """Each row's position among the column's ordered labels (`MISSING` for a null), and the labels."""
    distinct = ordered_values(column)
    if distinct.is_empty():
        return np.full(len(column), MISSING, np.int32), []
    if column.dtype == pl.String:
        values, keys = _physical(column.cast(pl.Enum(distinct))), np.arange(len(distinct))
    else:
        values, keys = _physical(column), _physical(distinct)
    codes = _positions(values, keys)
    if column.has_nulls():
        codes[column.is_null().to_numpy()] = MISSING
    is_plain = is_text(column.dtype) or column.dtype.is_integer()
    labels = distinct.cast(pl.String).to_list() if is_plain else [label(value) for value in distinct]
    if column.dtype.is_float() and len(merged := list(dict.fromkeys(labels))) < len(labels):
        # Numbers that differ only by rounding, such as 0.3 and 0.1 + 0.2, are one level.
        return recode(codes, labels, merged), merged
    return codes, labels


def recode(codes: Indices, labels: list[str], levels: list[str]) -> Indices:
    """Codes into `labels` as codes into `levels`. A label that is not a level gets `len(levels)`."""
    if labels == levels:
        return codes
    position = {name: at for at, name in enumerate(levels)}
    lookup = np.array([*(position.get(name, len(levels)) for name in labels), MISSING], np.int32)
    recoded: Indices = lookup[codes]
    return recoded


def _physical(column: pl.Series) -> Indices:
    """A null takes the place of some value that is there."""
    physical = column.cast(pl.Int8) if column.dtype == pl.Boolean else column
    physical = physical if physical.dtype.is_numeric() else physical.to_physical()
    return (physical.fill_null(strategy="min") if physical.has_nulls() else physical).to_numpy()


def _positions(values: Indices, keys: Indices) -> Indices:
    found: Indices
    if keys.dtype.kind in "iu" and keys.min() >= 0 and keys.max() < _LARGEST_LOOKUP:
        lookup = np.zeros(int(keys.max()) + 1, np.int32)
        lookup[keys] = np.arange(len(keys))
        found = lookup.take(values)
    else:
        order = np.argsort(keys).astype(np.int32)
        found = order[np.searchsorted(keys[order], values)]
    return found
