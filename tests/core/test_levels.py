"""The order of a column's levels, and each row's place in it."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import levels


def assert_encodes(column, wanted):
    codes, labels = levels.encode(column)
    assert labels == wanted
    assert [None if code == levels.MISSING else labels[code] for code in codes] == [
        None if value is None else levels.label(value) for value in column
    ]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("n_further", [0, 3000])
def test_text_is_in_rs_order(dtype, n_further):
    further = [f"z{at:04}" for at in range(n_further)]
    column = pl.Series(["B", None, *further[::-1], "A", "b", "a", "c", "a"], dtype=dtype)
    assert_encodes(column, ["a", "A", "b", "B", "c", *further])


def test_numerals_are_in_order_of_value_and_an_enum_keeps_its_own():
    assert_encodes(pl.Series(["10", "9", "-1.5", "10"]), ["-1.5", "9", "10"])
    assert_encodes(pl.Series(["high", "low", None], dtype=pl.Enum(["low", "unused", "high"])), ["low", "high"])


@given(st.lists(st.none() | st.integers(-5, 5) | st.integers(-(2**63), 2**63 - 1)))
def test_whole_numbers_are_in_order(values):
    assert_encodes(pl.Series(values, dtype=pl.Int64), list(map(str, sorted(set(values) - {None}))))
