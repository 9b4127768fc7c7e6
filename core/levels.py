"""A column seen as categories: its labels, their order, and each row's code."""

import numpy as np
import polars as pl

from core.arrays import Indices

MISSING = -1
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_SMALL_TABLE, _FEWEST_SORTED_BY_POLARS = 20_000, 2000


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
    distinct = column.unique().drop_nulls()
    return distinct[_order(distinct)]


def _order(distinct: pl.Series) -> Indices:
    if isinstance(distinct.dtype, pl.Enum) or not is_text(distinct.dtype):
        return np.argsort(_numbers(distinct))
    text = distinct.cast(pl.String)
    labels, numbers = text.to_list(), text.cast(pl.Float64, strict=False)
    # As in R, "a" comes before "A": both later sorts are stable. A sort by polars costs half a millisecond to start.
    if len(labels) < _FEWEST_SORTED_BY_POLARS:
        order = sorted(range(len(labels)), key=labels.__getitem__, reverse=True)
    else:
        order = text.arg_sort(descending=True).to_list()
    if numbers.has_nulls():
        return np.array(sorted(order, key=list(map(str.lower, labels)).__getitem__), np.intp)
    return np.array(order, np.intp)[np.argsort(numbers.to_numpy()[order], kind="stable")]


def encode(column: pl.Series) -> tuple[Indices, list[str]]:
    """Each row's position among the column's ordered labels (`MISSING` for a null), and the labels."""
    if column.null_count() == len(column):
        return np.full(len(column), MISSING, np.int32), []
    if column.has_nulls():
        codes, is_known = np.full(len(column), MISSING, np.int32), column.is_not_null()
        codes[is_known.to_numpy()], labels = encode(column.filter(is_known))
        return codes, labels
    keys = _small_keys(column)
    lookup = np.full(int(keys.max()) + 1, MISSING, np.int32)
    lookup[keys] = np.arange(len(keys), dtype=np.int32)
    present = np.flatnonzero(lookup >= 0)
    present = present[_order(column[lookup[present]])]
    distinct, lookup[present] = column[lookup[present]], np.arange(len(present))
    codes = lookup.take(keys)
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


def _numbers(column: pl.Series) -> Indices:
    numbers = column.cast(pl.Int8) if column.dtype == pl.Boolean else column
    return (numbers if numbers.dtype.is_numeric() else numbers.to_physical()).to_numpy()


def _small_keys(column: pl.Series) -> Indices:
    """A number from 0 for each row, the same for the same value, and small enough to index a table."""
    if column.dtype == pl.String:
        column = column.cast(pl.Enum(column.unique()))
    values = _numbers(column)
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 4 * len(values) + _SMALL_TABLE:
        return values
    return np.searchsorted(np.sort(np.unique_values(values)), values)
