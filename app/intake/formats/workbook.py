"""Excel and OpenDocument workbooks."""

import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from app.intake.formats import layout, trimming
from app.intake.formats.records import cell_text, column_of, whole_if_possible
from app.intake.table import Reading, ambiguous, shown
from core.errors import InputError


def read_workbook(path: Path, reading: Reading) -> list[pl.Series]:
    reading.refuse_options("a workbook", "separator", "encoding", "fill_short_rows")
    is_open_document = zipfile.is_zipfile(path) and "content.xml" in _checked_members(path, reading)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _sheet(book, reading, has_merges=not is_open_document)
            reading.limits.check_width(sheet.width)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=True)
    except CalamineError as error:
        raise InputError(f"The file cannot be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None
    # Rows keep the numbers that the spreadsheet shows.
    skipped = (sheet.start or (0, 0))[0]
    rows[:0] = [[]] * skipped
    head = [list(map(cell_text, row)) for row in islice(rows, skipped + layout.head_length(reading))]
    found = layout.find_layout(head, reading)
    _fill_merged(rows, found.first_data, sheet, reading)
    body = rows[max(found.first_data, skipped) :]
    names = layout.column_names(found.header, sheet.width)
    columns = [_column(name, [row[at] for row in body]) for at, name in enumerate(names)]
    blank = trimming.blank_rows(columns)
    trimming.note_blank_rows(len(blank), reading)
    return trimming.trimmed(trimming.without_rows(columns, blank), found.header, reading)


def _checked_members(path: Path, reading: Reading) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        reading.limits.check_unpacked(sum(member.file_size for member in archive.infolist()))
        # A size that the archive understates fails its checksum here.
        if archive.testzip():
            raise InputError("The workbook is damaged. Save it again, as xlsx or CSV.")
        return archive.namelist()


def _fill_merged(rows: list[list[Any]], first_data: int, sheet: CalamineSheet, reading: Reading) -> None:
    """A cell merged down a column holds its value in the top row alone."""
    left = (sheet.start or (0, 0))[1]
    for (top, at), (bottom, _) in sheet.merged_cell_ranges or ():
        if first_data <= top < min(bottom, len(rows)) and 0 <= at - left < len(rows[top]):
            reading.note("A cell merged over several rows gave its value to each of them.")
            for row in rows[top + 1 : bottom + 1]:
                row[at - left] = rows[top][at - left]


def _sheet(book: CalamineWorkbook, reading: Reading, *, has_merges: bool) -> CalamineSheet:
    names, asked = book.sheet_names, reading.options.sheet
    if asked is not None:
        name = names[asked - 1] if isinstance(asked, int) and asked <= len(names) else asked
        if name not in names:
            raise InputError(f"There is no sheet {asked!r}. Choose from {shown(names)}.", field="options/sheet")
        return book.get_sheet_by_name(str(name), load_merged_cells=has_merges)
    sheets = [
        sheet
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
        if (sheet := book.get_sheet_by_name(about.name, load_merged_cells=has_merges)).height
    ]
    if not sheets:
        raise InputError("The workbook's visible sheets are empty.")
    first = next((sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1), sheets[0])
    largest = max(sheets, key=lambda sheet: sheet.width * sheet.height)
    if largest.width * largest.height > first.width * first.height:
        message = f"The data could be in the first table's sheet, '{first.name}', or the largest, '{largest.name}'."
        raise ambiguous(f"{message} Set the option 'sheet'.", "sheet")
    if others := [sheet.name for sheet in sheets if sheet is not first]:
        reading.note(f"The sheet '{first.name}' was read (option 'sheet'), and not {shown(others)}.")
    return first


def _column(name: str, cells: list[Any]) -> pl.Series:
    return whole_if_possible(column_of(name, [None if cell == "" else cell for cell in cells]))
