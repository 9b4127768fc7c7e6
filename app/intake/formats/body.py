"""The rows of a regular text file, in batches, so that plain numbers never sit in memory as text.

The first rows suggest a compact form for each column. A column that breaks it anywhere is read again as text.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

from app.intake.cells import marks
from app.intake.formats import layout, trimming
from app.intake.formats.layout import Row
from app.intake.table import Reading

_Form: TypeAlias = Literal["whole", ".", ",", "levels", "text"]
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = {mark: re.compile(rf"-?[0-9]*[{mark}]?[0-9]+([eE][-+]?[0-9]+)?") for mark in ".,"}


@dataclass(frozen=True)
class Body:
    path: Path
    separator: str
    skipped_lines: int
    names: list[str]
    head: list[Row]


def read_body(body: Body, reading: Reading) -> tuple[list[pl.Series], int]:
    """The columns without the empty rows, and the number of those."""
    head = body.head[: layout.n_telling_rows(len(body.names))]
    heads = [set(cells) for _, *cells in zip_longest(body.names, *head, fillvalue="")][: len(body.names)]
    forms = [_form(name, cells, reading) for name, cells in zip(body.names, heads, strict=True)]
    # The parser's own numbers are the fastest, but it stops at the first cell that is not one.
    native = {at for at, form in enumerate(forms) if form == "." and at and heads[at].isdisjoint(marks.AMONG_NUMBERS)}
    if native:
        with suppress(pl.exceptions.ComputeError):
            return _read(body, forms, native, reading)
    return _read(body, forms, set(), reading)


def _form(name: str, head: set[str], reading: Reading) -> _Form:
    options, cells = reading.options, head - marks.AMONG_NUMBERS - {""}
    if cells and name not in options.levels and options.types.get(name) in (None, "number", "integer"):
        if all(map(_WHOLE.fullmatch, cells)):
            return "whole"
        for mark in (options.decimal,) if options.decimal else (".",) if reading.separator == "," else (".", ","):
            is_evident = any(mark in cell and not marks.COULD_BE_THOUSANDS.fullmatch(cell) for cell in cells)
            if is_evident and all(map(_DECIMAL[mark].fullmatch, cells)):
                return mark
    return "text" if len(cells) > 0.99 * layout.HEAD_ROWS else "levels"


def _compact(at: int, form: _Form) -> pl.Expr:
    """Null for a cell that is not of the form."""
    text = pl.nth(at)
    if form == "whole":
        return pl.when((text == "0") | ~text.str.starts_with("0")).then(text.cast(pl.Int64, strict=False))
    if form == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return text if form == "text" else text.cast(pl.Categorical if form == "levels" else pl.Float64, strict=False)


def _scan(body: Body, native: set[int]) -> pl.LazyFrame:
    schema = {str(at): pl.Float64 if at in native else pl.String for at in range(len(body.names))}
    return pl.scan_csv(
        body.path, has_header=False, separator=body.separator, skip_lines=body.skipped_lines, schema=schema, glob=False
    )


def _read(body: Body, forms: list[_Form], native: set[int], reading: Reading) -> tuple[list[pl.Series], int]:
    missing = {"", *marks.AMONG_NUMBERS, *marks.missing_anywhere(reading.options)}
    expressions = [_compact(at, form) for at, form in enumerate(forms) if at not in native]
    batches, blank, n_rows = [], [pl.Series(dtype=pl.UInt32)], 0
    unread: dict[int, set[str]] = {}
    for cells in _scan(body, native).collect_batches():
        batch = cells.with_columns(expressions)
        before, after = cells.null_count().row(0), batch.null_count().row(0)
        for at in (at for at in range(len(forms)) if after[at] > before[at]):
            lost = cells.to_series(at).filter(batch.to_series(at).is_null()).drop_nulls().unique()
            unread.setdefault(at, set()).update(lost.head(len(missing) + 1))
        if all(after[at] for at, form in enumerate(forms) if form not in ("levels", "text")):
            blank.append(trimming.blank_rows(cells.get_columns()) + n_rows)
        n_rows += len(cells)
        batches.append(batch)
    columns = pl.concat(batches).get_columns() if batches else [pl.Series(dtype=pl.String) for _ in forms]
    batches.clear()
    if broken := [at for at, cells in unread.items() if not cells <= missing]:
        for column in _scan(body, set()).select(pl.nth(broken)).collect():
            columns[int(column.name)] = column
    for at, (name, form) in enumerate(zip(body.names, forms, strict=True)):
        columns[at] = columns[at].alias(name)
        if columns[at].dtype.is_numeric():
            _note_form(name, form, unread.get(at, set()), reading)
    positions = pl.concat(blank)
    return trimming.without_rows(columns, positions), len(positions)


def _note_form(name: str, form: _Form, missing: set[str], reading: Reading) -> None:
    for mark in sorted(missing - {""}):
        reading.note(marks.missing_note(mark), name)
    if form in (".", ","):
        reading.decimal_marks.add(form)
    if form == ",":
        reading.note("A comma was read as the decimal mark in", name)
