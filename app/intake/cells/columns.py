"""The type of each column, decided from all of its cells. Text is worked on by its distinct values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from app.intake.cells import marks
from app.intake.cells.dates import ANY_DATE, parse_dates
from app.intake.cells.numbers import Numerals
from app.intake.cells.values import from_values, not_of_type, replaced
from app.intake.table import Reading, Table, shown
from core.data import ColumnType, unknown_column
from core.errors import InputError, rows_named

_FEW_LEVELS, _MANY_LEVELS = 10, 20
_BOUND = r"^[<>≤≥]=? ?-?[0-9.,]+$"

_SAME_TO_A_READER = {"\u2019": "'", "\N{EN DASH}": "-", "\N{EM DASH}": "-"} | dict.fromkeys(" \t\r\n", "")


@dataclass(frozen=True)
class _Text:
    """A column of text: its distinct cells as written, and cleaned, with null for those that mean missing."""

    column: pl.Series
    written: pl.Series
    cleaned: pl.Series

    @cached_property
    def filled(self) -> pl.Series:
        """The cells that would not mean missing among numbers."""
        return self.cleaned.filter(self._is_filled)

    @cached_property
    def _is_filled(self) -> pl.Series:
        return ~self.cleaned.is_in(marks.AMONG_NUMBERS).fill_null(value=True)

    @cached_property
    def numerals(self) -> Numerals | None:
        """None if it is plain that the cells are mostly not numbers."""
        step = len(self.filled) // 500
        if step > 1 and Numerals.of(self.filled.gather_every(step)).is_number.sum() < 50:
            return None
        return Numerals.of(self.filled) if self.filled.str.contains(r"\d").any() else None

    def rows_of(self, among_filled: pl.Series) -> pl.Series:
        return self.column.is_in(self.written.filter(self._is_filled).filter(among_filled).implode())

    def with_values(self, values: pl.Series) -> pl.Series:
        """The column, given a value for each of `filled`."""
        return replaced(self.column, self.written.filter(self._is_filled), values)

    def as_category(self) -> pl.Series:
        if self.cleaned.equals(self.written.cast(pl.String)):
            return self.column
        return replaced(self.column, self.written, self.cleaned.cast(self.column.dtype))


def typed_table(columns: Sequence[pl.Series], reading: Reading) -> Table:
    options, names = reading.options, dict.fromkeys(column.name for column in columns)
    if not columns or columns[0].is_empty():
        raise InputError("The table has no rows of data.")
    for option, chosen in (("types", options.types), ("levels", options.levels)):
        for name in chosen:
            if name not in names:
                raise InputError(unknown_column(name, list(names)).message, field=f"options/{option}")
    texts = {column.name: _text(column, reading) for column in columns if _is_plain_text(column)}
    for text in texts.values():
        if text.numerals and text.numerals.is_number.all() and text.numerals.evident_mark:
            reading.decimal_marks.add(text.numerals.evident_mark)
    return reading.table(_typed(column, texts.pop(column.name, None), reading) for column in columns)


def _is_plain_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical)


def _text(column: pl.Series, reading: Reading) -> _Text:
    written = column.unique(maintain_order=True).drop_nulls()
    cleaned, missing = written.cast(pl.String), reading.options.missing or []
    if reading.text != "declared":
        missing = marks.missing_anywhere(reading.options)
        if cleaned.str.contains(r"[^ -~]|^ | $").any():
            cleaned = cleaned.str.normalize("NFC").str.replace_all("[\0\u200b\ufeff]", "")
            cleaned = cleaned.str.replace_all("[\u00a0\u2009\u202f]", " ").str.strip_chars()
        cleaned = cleaned.set(cleaned == "", None)
    is_missing = cleaned.is_in(missing).fill_null(value=False)
    for mark in cleaned.filter(is_missing):
        reading.note(marks.missing_note(mark), column.name)
    return _Text(column, written, cleaned.set(is_missing, None))


def _typed(column: pl.Series, text: _Text | None, reading: Reading) -> pl.Series:
    name, options = column.name, reading.options
    asked = options.types.get(name)
    if name in options.levels:
        if asked not in (None, "category"):
            raise InputError(f"'{name}' is given levels, so its type cannot be {asked}.", field="options/types")
        return _with_levels(text.as_category() if text else from_values(column, "category", reading), reading)
    if text is None:
        return from_values(column, asked, reading)
    values = None if asked == "category" else _as_asked(text, asked, reading) if asked else _inferred(text, reading)
    if values is None:
        _note_lookalikes(text.cleaned, reading)
        return text.as_category().cast(pl.Categorical)
    for mark in text.cleaned.filter(text.cleaned.is_in(marks.AMONG_NUMBERS)):
        reading.note(marks.missing_note(mark), name)
    return from_values(text.with_values(values), asked, reading)


def _booleans(cells: pl.Series, **more: bool) -> pl.Series:
    return cells.str.to_lowercase().replace_strict({"true": True, "false": False, **more}, default=None)


def _as_asked(text: _Text, asked: ColumnType, reading: Reading) -> pl.Series:
    cells, numerals = text.filled, text.numerals or Numerals.of(text.filled)
    if asked == "boolean":
        values = _booleans(cells, **{"1": True, "0": False}, t=True, f=False, yes=True, no=False)
    elif asked in ("number", "integer") or numerals.is_number.all():
        values = numerals.values(reading)
    else:
        values = parse_dates(cells, reading)
    if values.has_nulls():
        raise not_of_type(cells.filter(values.is_null()), asked)
    return values


def _inferred(text: _Text, reading: Reading) -> pl.Series | None:
    """A value for each filled cell, or None for a category."""
    cells = text.filled
    if cells.is_empty():
        return None if text.cleaned.is_not_null().any() else cells.cast(pl.Float64)
    if text.numerals and text.numerals.is_number.any():
        return _numbers(text, text.numerals, reading)
    if reading.text == "declared":
        return None
    if len(cells) < _MANY_LEVELS and not (flags := _booleans(cells)).has_nulls():
        return flags
    if cells.head(1000).str.contains(ANY_DATE).mean() <= 0.5:  # type: ignore[operator]
        return None
    dates = parse_dates(cells, reading)
    if dates.has_nulls():
        _forbid_if_mostly(text, dates.is_null(), "dates", reading)
        return None
    reading.note("These columns were read as dates", cells.name)
    return dates


def _numbers(text: _Text, numerals: Numerals, reading: Reading) -> pl.Series | None:
    cells, name = text.filled, text.column.name
    if cells.str.contains("^0[0-9]+$").any() and not cells.str.contains("^[-+]?[0-9]*[.,][0-9]+$").any():
        reading.note("Numbers with leading zeros were kept as categories (option 'types') in", name)
        return None
    if not numerals.is_number.all():
        _forbid_if_mostly(text, ~numerals.is_number, "numbers", reading)
        return None
    if cells.str.contains("^[0-9]+$").all() and cells.cast(pl.Int64, strict=False).has_nulls():
        reading.note("Whole numbers too long to hold exactly were kept as categories in", name)
        return None
    if reading.text == "declared" or (reading.text == "json" and cells.str.contains("^[0-9]+$").all()):
        reading.note("Numbers stored as text were kept as categories (option 'types') in", name)
        return None
    values = numerals.values(reading)
    if values.has_nulls():
        _forbid(text, values.is_null(), "numbers, but with another decimal mark in", "'decimal' or 'types'", reading)
        return None
    return values


def _forbid_if_mostly(text: _Text, is_stray: pl.Series, what: str, reading: Reading) -> None:
    strays = text.filled.filter(is_stray)
    n_values = len(is_stray) - len(strays)
    is_bounded = n_values >= 2 and strays.str.contains(_BOUND).all()
    # A few whole numbers that keep recurring are codes, like 4, 6, 8 and "rotary" for cylinders.
    are_codes = text.filled.filter(~is_stray).str.contains("^[0-9]{1,2}$").all() and len(text.column) >= 3 * n_values
    if n_values <= _FEW_LEVELS and (reading.text == "declared" or (are_codes and not is_bounded)):
        reading.note(f"A few {what} among other text were read as categories in", text.column.name)
        return
    is_varied = n_values >= _MANY_LEVELS and n_values > len(strays)
    is_majority = n_values >= 2 * len(strays) and text.rows_of(~is_stray).sum() > text.rows_of(is_stray).sum()
    if is_bounded or is_varied or is_majority:
        _forbid(text, is_stray, f"{what}, but for", "'missing' to leave them out, or 'types'", reading)


def _forbid(text: _Text, is_stray: pl.Series, holds: str, options: str, reading: Reading) -> None:
    name, rows = text.column.name, text.rows_of(is_stray).arg_true().to_numpy()
    message = (
        f"The column '{name}' holds {holds} {shown(text.filled.filter(is_stray).head(8))} in {rows_named(rows)}. "
        f"To use it, correct those cells, or upload again with the option {options} to make it a category."
    )
    reading.unusable[name] = message
    reading.note(message)


def _note_lookalikes(cleaned: pl.Series, reading: Reading) -> None:
    if len(cleaned) > 100_000:
        return
    levels = cleaned.drop_nulls().unique(maintain_order=True)
    is_ascii = levels.str.len_bytes().equals(levels.str.len_chars())
    keys = (levels if is_ascii else levels.str.normalize("NFKC")).str.to_lowercase().str.strip_suffix(".")
    keys = keys.str.replace_many(_SAME_TO_A_READER)
    if len(alike := levels.filter(keys.is_duplicated())):
        message = f"The column '{cleaned.name}' has levels that differ only by case, spacing or punctuation"
        reading.note(f"{message}, and they were kept apart: {shown(alike.head(8))}.")


def _with_levels(column: pl.Series, reading: Reading) -> pl.Series:
    levels, text = reading.options.levels[column.name], column.cast(pl.String)
    if unlisted := set(text.drop_nulls().unique()).difference(levels):
        message = f"The levels given for '{column.name}' leave out {shown(sorted(unlisted))}."
        raise InputError(message, field="options/levels")
    return text.cast(pl.Enum(list(dict.fromkeys(levels))))
