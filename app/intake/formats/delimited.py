"""Text files: CSV, TSV and whitespace-separated."""

import codecs
import csv
import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import clevercsv
import numpy as np
import polars as pl
from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from app.intake.formats import layout, trimming
from app.intake.formats.body import Body, read_body
from app.intake.formats.encoding import blocks_of
from app.intake.formats.layout import Row
from app.intake.table import Reading, ambiguous, shown
from core.errors import InputError

_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
_BLOCK, _SAMPLE_LINES, _SAMPLE_CHARACTERS = 2**20, 60, 30_000
csv.field_size_limit(2**30)
clevercsv.field_size_limit(2**30)


def read_delimited(path: Path, reading: Reading) -> list[pl.Series]:
    reading.refuse_options("a text file", "sheet")
    with _open(path) as file:
        sample = list(islice(file, _SAMPLE_LINES))
    hint = re.fullmatch(r'"?sep=([\t!#-~])"?\s*', sample[0]) if sample else None
    separator = reading.separator = reading.options.separator or (hint[1] if hint else _separator(sample))
    if separator != ",":
        reading.note(f"Cells are separated by {_SEPARATORS.get(separator, repr(separator))}.")
    head, lines = _head(path, reading)
    if hint:
        head[0] = []
    found = layout.find_layout(head, reading)
    rows = [row for row in head[found.first_data :] if any(map(str.strip, row))]
    header = _with_row_names(found.header, rows, separator)
    width = len(header) or max(map(len, rows), default=1)
    reading.limits.check_width(width)
    if not rows and len(head) < layout.head_length(reading):
        raise InputError("The table has no rows of data.")
    names = layout.column_names(header, width)
    body = Body(path, separator, lines[min(found.first_data, len(lines) - 1)], names, rows)
    return trimming.trimmed(_columns(body, found.first_data, reading), header, reading)


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig")


def _separator(lines: list[str]) -> str:
    n_lines = max(6, _SAMPLE_CHARACTERS * len(lines) // max(sum(map(len, lines)), 1))
    sample = "".join(
        re.sub(" +", " ", line[:_SAMPLE_CHARACTERS].replace("\0", "").strip(" \n")) + "\n" for line in lines[:n_lines]
    )
    dialects = [SimpleDialect(separator, '"', "") for separator in _SEPARATORS]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _rows(path: Path, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of its last line."""
    with _open(path) as file:
        lines = (line.replace("\t", " ").strip() + "\n" for line in file) if separator == " " else file
        # Spaces after a closing quote are harmless, while the strict reader is wanted for a quote left open.
        lines = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) if '" ' in line else line for line in lines)
        reader, last = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
        try:
            for row in reader:
                yield (last := reader.line_num), row
        except csv.Error:
            message = f"A quotation mark in the row at line {last + 1:,} is not closed at the end of its cell."
            raise InputError(f'{message} Close it, or write it twice ("") inside a quoted cell.') from None


def _head(path: Path, reading: Reading) -> tuple[list[Row], list[int]]:
    """The first rows, and how many lines come before each."""
    head, lines = [], [0]
    for line, row in islice(_rows(path, reading.separator or ","), layout.head_length(reading)):
        reading.limits.check_width(len(row))
        head.append(row)
        lines.append(line)
    return head, lines


def _with_row_names(header: Row, rows: list[Row], separator: str) -> Row:
    """R's write.table gives its row names no cell in the header."""
    if not header or not rows or any(len(row) != len(header) + 1 for row in rows):
        return header
    if not any(row[-1].strip() for row in rows):
        return header
    first = [row[0] for row in rows]
    # Cells like 1,5 or New York, split in two, would look the same.
    could_be_split = separator == "," and all(re.fullmatch(r"-?\d+", cell) for cell in first)
    could_be_split |= separator == " " and len(header) == 1
    if len(set(first)) < len(first) or (could_be_split and first != [str(at + 1) for at in range(len(first))]):
        return header
    return ["", *header]


def _columns(body: Body, first_data: int, reading: Reading) -> list[pl.Series]:
    """polars reads a regular file at speed. Any other is first rewritten, row by row, into a regular one."""
    with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError, pl.exceptions.NoDataError):
        if _has_regular_lines(body):
            columns, n_blank = read_body(body, reading)
            if not _may_have_short_rows(body, columns):
                trimming.note_blank_rows(n_blank, reading)
                return columns
    columns, n_blank = read_body(_rewritten(body, first_data, reading), reading)
    trimming.note_blank_rows(n_blank, reading)
    return columns


def _has_regular_lines(body: Body) -> bool:
    """Whether there is no lone carriage return, and no spacing that polars would take for part of a cell."""
    # By a byte that each needs, which is far quicker to look for.
    faults = {b"\r": r"\r[^\n]", b'"': rf'\x{ord(body.separator):02x} +"'}
    if body.separator == " ":
        faults |= {b"\t": r"\t", b" ": r"  |^ |\n | \r| \n| $"}
    with body.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[:3] == codecs.BOM_UTF8 and not body.skipped_lines:
            return False
        pattern = "|".join(fault for byte, fault in faults.items() if content.find(byte) >= 0)
    # polars searches many times faster than `re`.
    blocks = (pl.Series([block]).cast(pl.String) for block in blocks_of(body.path))
    return not pattern or not any(block.str.contains(pattern).item() for block in blocks)


def _may_have_short_rows(body: Body, columns: list[pl.Series]) -> bool:
    """polars fills a short row with nulls, so one shows only in the count of separators."""
    if len(columns) == 1 or not columns[-1].has_nulls():
        return False
    with body.path.open("rb") as file:
        for _ in range(body.skipped_lines):
            file.readline()
        blocks = (np.frombuffer(block, np.uint8) for block in iter(partial(file.read, _BLOCK), b""))
        count = sum(int(np.count_nonzero(block == ord(body.separator))) for block in blocks)
    for column in columns:
        if column.dtype in (pl.String, pl.Categorical):
            count -= int(column.cast(pl.String).str.count_matches(body.separator, literal=True).sum())
    return count != len(columns[0]) * (len(columns) - 1)


def _rewritten(body: Body, first_data: int, reading: Reading) -> Body:
    copy, width, options = body.path.with_name("regular"), len(body.names), reading.options
    short: list[tuple[int, Row]] = []
    with copy.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        # polars takes the number of columns from the first line.
        writer.writerow(range(width))
        for line, row in islice(_rows(body.path, body.separator), first_data, None):
            if len(row) == width and not short:
                writer.writerow(row)
                continue
            is_filled = any(map(str.strip, row))
            if is_filled and len(row) != width and layout.FOOTNOTE.match(" ".join(row)):
                if options.footer_rows is None:
                    reading.note(f"A note was skipped: {shown([body.separator.join(row)])}.")
                    continue
                row = [" ".join(row)]
            if any(map(str.strip, row[width:])):
                raise _ragged(line, row, width, "Put quotes around cells that hold the separator", "separator")
            if is_filled and (short or len(row) < width) and not options.fill_short_rows:
                short.append((line, row))
                if len(short) > (options.footer_rows or 0):
                    break
            writer.writerow([*row, *[""] * (width - len(row))][:width])
    if len(short) > (options.footer_rows or 0):
        raise _ragged(*short[0], width, "Add the absent cells", "fill_short_rows")
    return Body(copy, ",", 1, body.names, body.head)


def _ragged(line: int, row: Row, width: int, advice: str, option: str) -> InputError:
    message = f"Line {line:,} has {len(row):,} cells ({shown(row)}), but the header has {width:,}."
    return ambiguous(f"{message} {advice}, or set the option '{option}', 'header_row' or 'footer_rows'.", option)
