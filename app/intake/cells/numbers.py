"""Numbers as people write them: decimal commas, thousands separators, signs and units."""

import re
from dataclasses import dataclass

import polars as pl

from app.intake.options import DecimalMark
from app.intake.table import Reading, ambiguous, shown

UNIT = (
    r"%|°[CF]?|[kcmµμn]?m[23]?|[kmµμunp]?g|[dmµμu]?[lL]|[mµμn]?s|sec|min|h|hrs?|days?|weeks?|months?|years?|yrs?|lbs?|"
    r"oz|ft|[kM]?[Hh]z|[km]?[VW]|v|w|k[Ww]h|[kKMG]B|[mg]b|[kMh]?Pa|mmHg|bpm|ppm|kcal|[mµμn]?(?:mol|M)|USD|EUR|GBP|CHF"
)
CURRENCY = "[$€£¥]"
_AFFIX = rf"^[-+(]?({CURRENCY}) ?[-+0-9.]|[0-9] ?({CURRENCY}|(?:{UNIT})(?:/(?:{UNIT}))?)\)?$"
_FEWEST_MEASURED_VALUES = 13


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019][0-9]{{3}})+)"
    return rf"^[-+]?(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


_PATTERNS: dict[DecimalMark, str] = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True)
class Numerals:
    """Cells with their signs and unit tidied, and which of them are numbers under each decimal mark."""

    text: pl.Series
    fits: dict[DecimalMark, pl.Series]
    unit: str | None

    @classmethod
    def of(cls, cells: pl.Series) -> "Numerals":
        text = cells
        if not (cells.str.len_bytes() == cells.str.len_chars()).all():
            text = text.str.normalize("NFKC").str.replace("^[\N{MINUS SIGN}\N{EN DASH}]", "-")
        if unit := _shared_unit(text):
            text = text.str.replace(f" ?{re.escape(unit)} ?", "")
        text = text.str.replace(r"^\(([0-9.,' ]+)\)$|^([0-9.,' ]+)-$", "-${1}${2}")
        return cls(text, {mark: text.str.contains(pattern) for mark, pattern in _PATTERNS.items()}, unit)

    @property
    def is_number(self) -> pl.Series:
        return self.fits["."] | self.fits[","]

    @property
    def evident_mark(self) -> DecimalMark | None:
        """The mark under which more of the cells are numbers."""
        lead = int(self.fits["."].sum()) - int(self.fits[","].sum())
        return None if lead == 0 else "." if lead > 0 else ","

    def values(self, reading: Reading) -> pl.Series:
        """Integers or decimals, with null for a cell that is neither."""
        mark, name = self._mark(reading), self.text.name
        text = self.text.set(~self.fits[mark].fill_null(value=False), None)
        plain = text.str.replace_all(rf"[{'.' if mark == ',' else ','} '\u2019]", "")
        if (plain != text).any():
            reading.note("Thousands separators were removed in", name)
        if mark == "," and plain.str.contains(",", literal=True).any():
            reading.note("A comma was read as the decimal mark in", name)
            plain = plain.str.replace(",", ".", literal=True)
        if self.unit:
            reading.note(f"The unit '{self.unit}' was removed, and the numbers kept as written, in", name)
        whole = plain.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == plain.null_count() else plain.cast(pl.Float64, strict=False)

    def _mark(self, reading: Reading) -> DecimalMark:
        if reading.options.decimal:
            return reading.options.decimal
        # Between commas, a cell like "1,2" beside others like 3.5 is more often a list than a number.
        if reading.text != "cells" or (reading.separator == "," and "." in reading.decimal_marks):
            return "."
        if self.evident_mark:
            return self.evident_mark
        if len(reading.decimal_marks) == 1:
            return next(iter(reading.decimal_marks))
        doubtful = self.text.filter(self.is_number & self.text.str.contains("[.,]"))
        if doubtful.is_empty() or reading.separator == ",":
            return "."
        if reading.separator == " " and not doubtful.str.contains(",").any():
            return "."
        raise ambiguous(
            f"In the column '{self.text.name}', the mark in {shown(doubtful.head(3))} could be a decimal mark or "
            """separate thousands. Set the option 'decimal' to "." or ",".""",
            "decimal",
        )


def _shared_unit(text: pl.Series) -> str | None:
    """A few values like '10 mg' and '20 mg' are labels, unless the column's name has that unit too."""
    if not text.head(20).str.contains(_AFFIX).any():
        return None
    parts = text.str.extract_groups(_AFFIX).struct.unnest()
    units = parts.select(pl.coalesce(pl.all())).to_series().drop_nulls()
    if units.n_unique() != 1:
        return None
    unit: str = units[0]
    is_named = re.search(rf"(?i)(?<![a-z]){re.escape(unit)}\W*$", text.name)
    return unit if is_named or re.fullmatch(f"{CURRENCY}|%", unit) or len(units) >= _FEWEST_MEASURED_VALUES else None
