"""An uploaded file, or JSON rows, as a typed table. A file's format is known by its content, never its name."""

import gzip
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from app.intake.cells.columns import typed_table
from app.intake.formats import layout
from app.intake.formats.delimited import read_delimited
from app.intake.formats.encoding import as_utf8, not_in_encoding
from app.intake.formats.labelled import labelled_reader, read_labelled
from app.intake.formats.records import LOOKS_LIKE_JSON, columns_of, read_json
from app.intake.formats.workbook import read_workbook
from app.intake.options import ReadOptions
from app.intake.table import Limits, Reading, Table
from core.errors import InputError, blaming

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NO_TABLES = {"a PDF": (b"%PDF-",), "an image": (b"\x89PNG", b"\xff\xd8\xff"), "an R data": (b"RDX3\n", b"X\n\0")}
_LAYOUT_OPTIONS = ("separator", "sheet", "header_row", "first_data_row", "footer_rows", "fill_short_rows")
_DAMAGED = (pl.exceptions.PolarsError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


def read_path(path: Path, options: ReadOptions, limits: Limits, catalog: Path | None = None) -> Table:
    """`path` lies in a temporary folder, where working copies are left. `catalog` holds a SAS file's value labels."""
    reading = Reading(options, limits)
    with blaming("file"):
        try:
            return typed_table(_columns(path, catalog, reading), reading)
        except UnicodeDecodeError as error:
            raise not_in_encoding(error.encoding) from None
        except _DAMAGED as error:
            reason = str(error).partition("\n")[0].replace(str(path), "the file")[:200]
            raise InputError(f"The file is damaged or cut short ({reason}). Save it again.") from None


def read_file(content: bytes, options: ReadOptions) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        path.write_bytes(content)
        return read_path(path, options, Limits())


def read_rows(rows: Sequence[Mapping[str, Any]], options: ReadOptions, limits: Limits) -> Table:
    reading = Reading(options, limits)
    reading.refuse_options("JSON rows", "encoding")
    with blaming("rows"):
        return typed_table(_json_columns(rows, reading), reading)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _columns(path: Path, catalog: Path | None, reading: Reading) -> list[pl.Series]:
    if _start(path).startswith(_GZIP):
        path = _unpacked(path, reading.limits)
    start = _start(path)
    reader = labelled_reader(start)
    if catalog and getattr(reader, "__name__", None) != "read_sas7bdat":
        raise InputError("A catalog of value labels applies only to a sas7bdat file.", field="catalog")
    if start.startswith(_WORKBOOKS):
        return read_workbook(path, reading)
    if reader or start.startswith(_PARQUET):
        reading.text = "declared"
        reading.refuse_options("a file whose columns have types", *_LAYOUT_OPTIONS)
        return read_labelled(reader, path, catalog, reading) if reader else _parquet_columns(path, reading)
    if what := next((what for what, magic in _NO_TABLES.items() if start.startswith(magic)), None):
        raise InputError(f"This is {what} file, which cannot be read. Save the table as CSV, xlsx or Parquet.")
    path = as_utf8(path, reading)
    if LOOKS_LIKE_JSON.match(_start(path).decode("utf-8-sig", "ignore")):
        return _json_columns(read_json(path), reading)
    return read_delimited(path, reading)


def _unpacked(path: Path, limits: Limits) -> Path:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        stated = int.from_bytes(file.read(), "little")
    # A whole file ends with its size, modulo 4 GiB. Deflate shrinks nothing more than 1,032 times.
    if limits.max_bytes < stated <= 1032 * path.stat().st_size:
        message = f"Unpacked, the file is larger than the limit of {limits.max_bytes:,} bytes, or else it is cut short."
        raise InputError(message, code="too_large")
    copy = path.with_name("unpacked")
    with gzip.open(path) as source, copy.open("wb") as target:
        while block := source.read(2**20):
            target.write(block)
            limits.check_unpacked(target.tell())
    return copy


def _parquet_columns(path: Path, reading: Reading) -> list[pl.Series]:
    reading.refuse_options("Parquet", "encoding")
    table = pl.scan_parquet(path, glob=False)
    width = len(table.collect_schema())
    reading.limits.check_width(width)
    # No text file within the limit could hold more cells than this.
    reading.limits.check_unpacked(width * table.select(pl.len()).collect().item())
    return _named(table.collect().get_columns(), reading)


def _json_columns(rows: Sequence[Mapping[str, Any]], reading: Reading) -> list[pl.Series]:
    reading.text = "json"
    reading.refuse_options("JSON", *_LAYOUT_OPTIONS)
    return _named(columns_of(rows, reading.limits), reading)


def _named(columns: list[pl.Series], reading: Reading) -> list[pl.Series]:
    names = layout.column_names([column.name for column in columns], len(columns))
    for column, name in zip(columns, names, strict=True):
        if column.name != name:
            reading.note("Empty, repeated or oddly spaced names were changed to", name)
    return [column if column.name == name else column.alias(name) for column, name in zip(columns, names, strict=True)]
