"""Where the table begins among a sheet's or a text file's rows: titles, header and units; and its columns' names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from typing import TypeAlias

from app.intake.cells import marks
from app.intake.cells.numbers import CURRENCY, UNIT
from app.intake.options import LAST_HEADER_ROW
from app.intake.table import Reading, ambiguous, shown
from core.errors import InputError

Row: TypeAlias = list[str]
HEAD_ROWS = 200
ROW_NAME = "row_name"
FOOTNOTE = re.compile(r"(?i)\s*(#\s|\*|```|\(\d+ rows?|(source|notes?|exported|generated|copyright|©)\b.*[\s:])")
_NUMBER = re.compile(r"[-+(\N{MINUS SIGN}$€£¥]*[.,]?\d[\d.,\s'/:TZ+-]*([eE][-+]?\d+)?[)%]?")
_UNIT = re.compile(rf"-+|[(\[].*[)\]]|{CURRENCY}|(?:{UNIT})(?:/(?:{UNIT}))?")


@dataclass(frozen=True)
class Layout:
    header: Row
    """As written; empty if the file has none."""
    first_data: int


def head_length(reading: Reading) -> int:
    """How many rows `find_layout` needs."""
    return HEAD_ROWS + min(max(reading.options.header_row or 0, reading.options.first_data_row or 0), LAST_HEADER_ROW)


def find_layout(head: Sequence[Row], reading: Reading) -> Layout:
    rows = {at: cells for at, row in enumerate(head) if any(cells := [cell.strip() for cell in row])}
    if not rows:
        raise InputError("The file is empty.")
    given, first = reading.options.header_row, reading.options.first_data_row
    if given and given - 1 not in rows:
        raise InputError(f"Row {given} is empty, so it cannot be the header.", field="options/header_row")
    if first and given is None:
        given = max((at + 1 for at in rows if at + 1 < first), default=0)
    if given is not None:
        if first and first <= given:
            raise InputError("The data must begin below the header.", field="options/first_data_row")
        return Layout(rows.get(given - 1, []), first - 1 if first else given)
    at, numeric = _header_position(rows)
    if above := [next(filter(None, row)) for before, row in rows.items() if before < at]:
        reading.note(f"Row {at + 1} was read as the header, and the rows above it were skipped: {shown(above)}.")
    _refuse_data_as_header(at, rows, numeric)
    return Layout(rows[at], _first_data(at, rows, numeric, reading))


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _cells(row: Row, columns: Sequence[int]) -> Row:
    return [row[at] for at in columns if at < len(row) and row[at]]


def _are_labels(cells: Row) -> bool:
    return bool(cells) and all(re.match(r"[^\W\d]", cell) and cell not in marks.AMONG_NUMBERS for cell in cells)


def n_telling_rows(width: int) -> int:
    """How many of the first rows to judge each column by: fewer in a very wide table."""
    return max(20, 100_000 // width)


def _used_columns(body: list[Row]) -> tuple[list[int], list[int]]:
    """The columns that hold anything, and those of them that hold numbers or dates."""
    used, numeric, most = [], [], n_telling_rows(max(1, *map(len, body)))
    for at, column in enumerate(zip_longest(*body, fillvalue="")):
        if cells := list(islice(filter(None, column), most)):
            used.append(at)
            cells = [cell for cell in cells if cell not in marks.AMONG_NUMBERS]
            if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells):
                numeric.append(at)
    return used, numeric


def _header_position(rows: dict[int, Row]) -> tuple[int, list[int]]:
    """The first row that spans the table, unless a better header follows; and the columns of numbers or dates."""
    body = list(rows.values())[len(rows) // 2 :][-20:]
    used, numeric = _used_columns(body)
    usual = Counter(map(len, body)).most_common(1)[0][0]

    def spans(row: Row) -> bool:
        is_comment = row[0].startswith("#") and (len(row) < usual or (row[0][:2] == "# " and _filled(row) == 1))
        # R leaves the name above its row names empty, or out.
        unnamed = (not row[0] and used[0] == 0) or (len(row) == 1 and usual == 2 and " " not in row[0])
        return 2 * (_filled(row) + unnamed) > len(used) and not is_comment and not row[0].startswith("```")

    def names_numbers(row: Row) -> bool:
        cells = _cells(row, numeric)
        return _are_labels(cells) and len(cells) == len(numeric) and not all(map(_UNIT.fullmatch, cells))

    header, *later = [at for at, row in rows.items() if spans(row)] or list(rows)
    for at in later[: 30 if numeric else 1]:
        gain, is_apart = _filled(rows[at]) - _filled(rows[header]), at - 1 not in rows
        if not numeric:
            return at if is_apart and gain > 0 else header, numeric
        if names_numbers(rows[at]):
            is_fuller = gain > (not rows[header][0]) or len(_cells(rows[header], numeric)) < len(numeric)
            header = at if is_fuller or (is_apart and gain >= 0) else header
        elif names_numbers(rows[header]) and _filled(rows[header]) >= len(used) - 1 and gain >= 0:
            break
    return header, numeric


def _refuse_data_as_header(at: int, rows: dict[int, Row], numeric: list[int]) -> None:
    cells = [cell for cell in _cells(rows[at], numeric) if cell not in marks.AMONG_NUMBERS]
    if not cells or not all(map(_NUMBER.fullmatch, cells)):
        return
    if len(cells) > 1 and all(cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in cells):
        numbers = [int(cell) for cell in cells]
        are_years = all(1800 <= number <= 2100 for number in numbers) and all(a < b for a, b in pairwise(numbers))
        if are_years or (len(numbers) > 3 and numbers[0] <= 1 and all(a + 1 == b for a, b in pairwise(numbers))):
            return
    raise ambiguous(
        f"Row {at + 1} holds values ({shown(cells[:4])}) where the column names should be. Set the option "
        f"'header_row' to 0 if the file has no header, or to {at + 1} if these are the names.",
        "header_row",
    )


def _first_data(header: int, rows: dict[int, Row], numeric: list[int], reading: Reading) -> int:
    below = rows.get(header + 1, [])
    cells = _cells(below, numeric)
    others = _cells(below, sorted(set(range(len(below))).difference(numeric)))
    says_units = not others or any(cell.strip("-") for cell in cells)
    if cells and says_units and all(_UNIT.fullmatch(cell) and not _NUMBER.fullmatch(cell) for cell in cells + others):
        reading.note(f"Row {header + 2} was skipped, as it holds units: {shown(filter(None, below))}.")
        return header + 2
    words = {cell for cell in cells if not re.search(r"\s\d", cell)}
    is_narrow = len(words) == 1 and len(below) == 2 and len(cells[0]) > 4
    if _are_labels(cells) and len(cells) == len(numeric) and (len(words) > 1 or is_narrow):
        raise ambiguous(
            f"Rows {header + 1} and {header + 2} both look like headers: the second holds {shown(cells[:4])} above "
            "numbers. Set the option 'header_row' to the one with the names, and 'first_data_row' too if the data "
            "do not begin right below it.",
            "header_row",
        )
    return header + 1


def column_names(header: Row, width: int) -> list[str]:
    """One for each column, all different. `trimmed` says in the notes which were made up."""
    written = [clean_name(name) for name in [*header, *[""] * width][:width]]
    taken, counts, names = set(written), Counter[str](), []
    for at, name in enumerate(written):
        stem = name or (ROW_NAME if at == 0 and header else f"column_{at + 1}")
        is_own, name = bool(name) and not counts[stem], stem
        counts[stem] = max(counts[stem], 1)
        while not is_own and name in taken:
            counts[stem] += 1
            name = f"{stem}_{counts[stem]}"
        taken.add(name)
        names.append(name)
    return names


def clean_name(name: str) -> str:
    return " ".join(re.sub("[\x00-\x1f\ufeff]", " ", unicodedata.normalize("NFC", name)).split())
