"""Operators and type rules of the expression language, on polars series. A constant has length one."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from core.errors import InputError
from core.formula.tree import Node
from core.levels import is_text, label

MICROSECONDS_A_DAY = 86_400e6
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS: dict[str, Callable[[pl.Series, pl.Series], pl.Series]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def as_number(values: pl.Series, node: Node) -> pl.Series:
    """Booleans count as 0 and 1; dates and times as days since 1970."""
    if isinstance(values.dtype, pl.Float64):
        return values
    if is_text(values.dtype):
        raise InputError(f"'{node.text}' holds categories, and a number is needed here.", code="wrong_type")
    if values.dtype == pl.Datetime:
        return values.dt.epoch("us") / MICROSECONDS_A_DAY
    return (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)


def as_condition(values: pl.Series, node: Node) -> pl.Series:
    return values if values.dtype == pl.Boolean else as_number(values, node) != 0


def elementwise(function: Callable[..., Any], *operands: pl.Series) -> pl.Series:
    """A NumPy function of numbers. A null stays null, while an invalid result is NaN and is later refused."""
    with np.errstate(all="ignore"):
        result = pl.Series(function(*(operand.to_numpy() for operand in operands)))
    for operand in operands:
        if operand.has_nulls():
            result = result.set(stretched(operand.is_null(), len(result)), None)
    return result


def stretched(values: pl.Series, length: int) -> pl.Series:
    return values if len(values) == length else values.new_from_index(0, length)


def apply(symbol: str, left: pl.Series, right: pl.Series, left_node: Node, right_node: Node) -> pl.Series:
    if symbol in _ARITHMETIC:
        return elementwise(_ARITHMETIC[symbol], as_number(left, left_node), as_number(right, right_node))
    if symbol in _COMPARISONS:
        if symbol not in ("==", "!=") and (is_text(left.dtype) and is_text(right.dtype)):
            left, right = _ranks(left, right, left_node)
        left, right = comparable(left, right, left_node, right_node)
        return _COMPARISONS[symbol](left, right)
    if symbol == ":":
        raise InputError(f"'{left_node.text}:{right_node.text}' is not a value. Multiply with '*'.")
    left, right = as_condition(left, left_node), as_condition(right, right_node)
    return left & right if symbol.startswith("&") else left | right


def comparable(left: pl.Series, right: pl.Series, left_node: Node, right_node: Node) -> tuple[pl.Series, pl.Series]:
    """Both as text or both as numbers. Text beside a date is read as a date."""
    if is_text(right.dtype) and not is_text(left.dtype) and left.dtype != pl.Null:
        if left.dtype.is_temporal():
            return as_number(left, left_node), as_number(_dates(right, right_node), right_node)
        raise InputError(f"'{left_node.text}' is not text, so it cannot be matched with {right_node.text}.")
    if is_text(left.dtype) and (right.dtype.is_temporal() and len(left) == 1):
        return as_number(_dates(left, left_node), left_node), as_number(right, right_node)
    if is_text(left.dtype) or is_text(right.dtype):
        if right.dtype.is_float():
            right = pl.Series([None if value is None else label(value) for value in right], dtype=pl.String)
        return left.cast(pl.String), right.cast(pl.String)
    return as_number(left, left_node), as_number(right, right_node)


def _dates(text: pl.Series, node: Node) -> pl.Series:
    try:
        return pl.Series(np.array(text.cast(pl.String).to_list(), dtype="datetime64[us]"))
    except ValueError:
        raise InputError(f'{node.text} is not a date. Write one like "2024-01-31".') from None


def _ranks(left: pl.Series, right: pl.Series, node: Node) -> tuple[pl.Series, pl.Series]:
    order = next((side.dtype for side in (left, right) if isinstance(side.dtype, pl.Enum)), None)
    if order is None:
        raise InputError(f"The levels of '{node.text}' have no order, so compare them with ==, != or %in%.")
    try:
        return left.cast(pl.String).cast(order).to_physical(), right.cast(pl.String).cast(order).to_physical()
    except pl.exceptions.InvalidOperationError:
        raise InputError(f"'{node.text}' is compared with a value that is not one of its levels.") from None
