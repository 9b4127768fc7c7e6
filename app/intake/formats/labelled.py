"""SPSS, Stata and SAS files, whose value labels become levels."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat

from app.intake.formats.records import column_of, whole_if_possible
from app.intake.table import Reading, shown
from core.errors import InputError
from core.levels import label

_SAS = bytes(12) + bytes.fromhex("c2ea8160b31411cf")
_SCALE_POINTS = 11


def labelled_reader(start: bytes) -> Callable[..., Any] | None:
    """The reader for a file that begins with `start`."""
    is_old_stata = len(start) > 3 and 102 <= start[0] <= 115 and start[1] in (1, 2) and start[2] == 1
    readers: list[tuple[bool, Callable[..., Any]]] = [
        (start.startswith((b"$FL2", b"$FL3")), pyreadstat.read_sav),
        (start.startswith(b"<stata_dta>") or is_old_stata, pyreadstat.read_dta),
        (start.startswith(_SAS), pyreadstat.read_sas7bdat),
        (start.startswith(b"HEADER RECORD*******LIB"), pyreadstat.read_xport),
    ]
    return next((reader for matches, reader in readers if matches), None)


def read_labelled(reader: Callable[..., Any], path: Path, catalog: Path | None, reading: Reading) -> list[pl.Series]:
    settings: dict[str, Any] = {"encoding": reading.options.encoding, "output_format": "dict"}
    try:
        _, about = reader(str(path), metadataonly=True, **settings)
        reading.limits.check_width(about.number_columns)
        reading.limits.check_unpacked((about.number_rows or 0) * about.number_columns)
        cells, about = reader(str(path), **settings)
        labels = dict(about.variable_value_labels)
        if catalog:
            formats = pyreadstat.read_sas7bcat(str(catalog), **settings)[1].value_labels
            labels = {name: formats[form] for name, form in about.variable_to_label.items() if form in formats}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"The file cannot be read ({error}). Save it again, or set the option 'encoding'.") from None
    return [_column(name, list(values), labels.get(name, {}), reading) for name, values in cells.items()]


def _column(name: str, values: list[Any], labels: Mapping[Any, str], reading: Reading) -> pl.Series:
    options, column = reading.options, column_of(name, values)
    if column.dtype.is_float() and math.isnan(column.sum()):
        column = column.fill_nan(None)
    if not (labels or options.missing or column.dtype == pl.String):
        return whole_if_possible(column)
    left_out, found = {"", *(options.missing or ())}, column.unique().drop_nulls()
    is_kept = [label(code) not in left_out and labels.get(code) not in left_out for code in found]
    kept = found.filter(pl.Series(is_kept, dtype=pl.Boolean))
    codes, column = set(kept), column.zip_with(column.is_in(kept.implode()), column.clear(len(column)))
    used = sorted(codes.intersection(labels))
    if used and options.types.get(name) not in ("number", "integer"):
        if len(used) == len(codes) or column.dtype == pl.String or options.types.get(name) == "category":
            reading.note("Value labels became levels, in the order of their codes, in", name)
            return _levels(column, sorted(codes), labels)
        _partly_labelled(name, codes, {code: labels[code] for code in used}, reading)
    return whole_if_possible(column)


def _levels(column: pl.Series, codes: list[Any], labels: Mapping[Any, str]) -> pl.Series:
    names = [labels.get(code) or label(code) for code in codes]
    counts = Counter(names)
    names = [name if counts[name] == 1 else f"{name} ({label(code)})" for code, name in zip(codes, names, strict=True)]
    return column.replace_strict(codes, names, default=None, return_dtype=pl.Enum(names))


def _partly_labelled(name: str, codes: set[Any], labels: Mapping[Any, str], reading: Reading) -> None:
    """A rating scale has labels at its ends. Elsewhere a label such as 99 = refused marks a value that is no number."""
    if {min(codes), max(codes)} <= set(labels) and min(codes) >= 0 and max(codes) < _SCALE_POINTS:
        reading.note("Only some points of the scale have labels, so the numbers were kept in", name)
        return
    pairs = shown(f"{label(code)} = {text}" for code, text in labels.items())
    reading.unusable[name] = (
        f"The column '{name}' holds numbers, of which some stand for a label: {pairs}. To use it, upload again with "
        "those in the option 'missing', or with the option 'types' to make it a number or a category."
    )
    reading.note(reading.unusable[name])
