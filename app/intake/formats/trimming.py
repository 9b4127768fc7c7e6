"""Taking out what is not data: blank rows, empty columns, row numbers and footers."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from app.intake.formats.layout import FOOTNOTE, HEAD_ROWS, Row, clean_name
from app.intake.table import Reading, ambiguous, shown

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|mean|average):?")


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical):
        return column.is_null()
    text = column.cast(pl.String)
    # Only spaces and control characters sort before "!", and the comparison is far cheaper than stripping.
    if not (text < "!").any():
        return text.is_null()
    return (text.str.strip_chars() == "").fill_null(value=True)


def blank_rows(columns: Sequence[pl.Series]) -> pl.Series:
    """The positions of the rows with nothing in them."""
    first, *rest = sorted(columns, key=lambda column: not column.dtype.is_numeric())
    positions = is_blank(first).arg_true()
    for column in rest:
        if positions.is_empty():
            break
        positions = positions.filter(is_blank(column.gather(positions)))
    return positions


def without_rows(columns: Sequence[pl.Series], positions: pl.Series) -> list[pl.Series]:
    if positions.is_empty():
        return list(columns)
    keep = np.ones(len(columns[0]), bool)
    keep[positions.to_numpy()] = False
    return pl.DataFrame(columns).filter(keep).get_columns()


def note_blank_rows(count: int, reading: Reading) -> None:
    if count:
        reading.note(f"{count:,} empty {'row was' if count == 1 else 'rows were'} skipped.")


def trimmed(columns: Sequence[pl.Series], header: Row, reading: Reading) -> list[pl.Series]:
    """Without footers, columns that have neither a name nor values, and a column that only numbers the rows."""
    n_rows = max(len(columns[0]) - _footer_length(columns, reading), 0)
    kept = []
    for at, whole in enumerate(columns):
        column, written = whole.head(n_rows), clean_name(header[at]) if at < len(header) else ""
        if not written and is_blank(column).all():
            reading.note("Empty columns without a name were left out.")
            continue
        if header and at == 0 and not written and len(columns) > 1 and _counts_rows(column):
            reading.note("The first column has no name and only numbers the rows, so it was left out.")
            continue
        if column.name != written:
            reading.note(f"{'Repeated names were numbered' if written else 'Unnamed columns were named'}", column.name)
        kept.append(column)
    return kept


def _plain_numbers(column: pl.Series) -> pl.Series:
    return (column if column.dtype.is_numeric() else column.cast(pl.String)).cast(pl.Float64, strict=False)


def _counts_rows(column: pl.Series) -> bool:
    numbers = _plain_numbers(column)
    return not numbers.has_nulls() and numbers[0] in (0, 1) and (numbers.diff() == 1).all()


def _footer_length(columns: Sequence[pl.Series], reading: Reading) -> int:
    if reading.options.footer_rows is not None:
        return reading.options.footer_rows
    count = 0
    while len(columns) > 1 and count < min(len(columns[0]) - 1, 100):
        at = len(columns[0]) - 1 - count
        if not (filled := [column for column in columns if column[at] is not None and str(column[at]).strip()]):
            break
        column, *rest = filled
        text = str(column[at]).strip()
        if not rest and column is columns[0] and (FOOTNOTE.match(text) or _is_prose(text, column.head(at))):
            reading.note(f"A note below the table was skipped: {shown([text])}.")
        elif rest and _TOTAL.fullmatch(text) and not (column.head(at).cast(pl.String) == text).any():
            _require_summary(text, rest, at)
            reading.note(f"The row '{text}' below the table was skipped, as it sums up the others.")
        else:
            break
        count += 1
    return count


def _is_prose(text: str, above: pl.Series) -> bool:
    return text.count(" ") >= 3 and not above.head(HEAD_ROWS).cast(pl.String).str.contains(r"\S \S+ \S").any()


def _require_summary(label: str, columns: Sequence[pl.Series], at: int) -> None:
    def sums_up(column: pl.Series) -> bool:
        numbers = _plain_numbers(column)
        above = numbers.head(at).drop_nulls().to_numpy()
        return bool(numbers[at] and len(above) > 1 and np.isclose([above.sum(), above.mean()], numbers[at], 1e-4).any())

    if 2 * sum(map(sums_up, columns)) <= len(columns):
        raise ambiguous(
            f"The row '{label}' at the end of the table looks like a summary of the others. Set the option "
            "'footer_rows' to the number of rows to leave out there, or to 0 if it is data.",
            "footer_rows",
        )
