"""A result as plain text, laid out like R's summaries."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from app.text import printable, setting_text

SUMMARISED_ROWS = 200
_WIDTH = 100
_HEADINGS = {"term": "", "estimate": "Estimate", "std_error": "Std. Error", "p_value": "p-value"}
_TITLES = {"smooths": "Approximate significance of smooth terms"}
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


def summary_text(
    request: Mapping[str, Any],
    result: Mapping[str, Any],
    tables: Mapping[str, pl.DataFrame],
    checks: Sequence[Mapping[str, Any]],
) -> str:
    asked = {**(request.get("model") or request["analysis"]), "subset": request.get("subset")}
    sections = [
        "\n".join(f"{name.capitalize()}: {setting_text(value)}" for name, value in asked.items() if value is not None)
    ]
    sections += [_table(name, table) for name, table in tables.items() if len(table)]
    if any("p_value" in table for table in tables.values()):
        sections.append("Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1")
    # No-break spaces keep each figure on one line with its name.
    figures = [
        f"{name}\xa0=\xa0{cell_text(value, 6)}" for name, value in result["statistics"].items() if value is not None
    ]
    sections.append(textwrap.fill(",  ".join(figures), _WIDTH, break_on_hyphens=False).replace("\xa0", " "))
    remarks = [*result["notes"], *(f"Warning ({each['code']}): {each['message']}" for each in result["warnings"])]
    remarks += [
        f"Check ({check['name']}, {check['status']}): {check['message']}"
        for check in checks
        if check["status"] in ("warning", "problem")
    ]
    sections.append("\n".join(textwrap.fill(printable(remark), _WIDTH) for remark in remarks))
    return "\n\n".join(section for section in sections if section) + "\n"


def cell_text(value: object, digits: int = 5) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}" if abs(value) < 10**digits or abs(value) >= 1e12 else f"{value:.0f}"
    return "NA" if value is None else printable(str(value))


def _table(name: str, table: pl.DataFrame) -> str:
    is_cut, table = len(table) > SUMMARISED_ROWS, table.head(SUMMARISED_ROWS)
    headings = dict(_HEADINGS)
    hidden = {column.name for column in table if column.null_count() == len(table)}
    if "parameter" in table and table["parameter"].n_unique() == 1:
        hidden.add("parameter")
    if name == "coefficients":
        letter = "z" if "df" in hidden or "df" not in table else "t"
        headings |= {"statistic": f"{letter} value", "p_value": f"Pr(>|{letter}|)"}
        hidden |= {"lower", "upper", "ratio", "ratio_lower", "ratio_upper", "ratio_type"}
        hidden |= {"df"} if "df" in table and table["df"].drop_nulls().n_unique() == 1 else set()
    columns = [_column(headings.get(column.name, column.name), column) for column in table if column.name not in hidden]
    if "p_value" in table:
        columns.append(["", *(_stars(value) for value in table["p_value"])])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    title = _TITLES.get(name, name.replace("_", " ").capitalize())
    return "\n".join([f"{title}:", *lines, *([f"... The table '{name}' has the rest."] if is_cut else [])])


def column_text(column: pl.Series) -> list[str]:
    if column.name == "p_value":
        return ["<2e-16" if value is not None and value < 2e-16 else cell_text(value, 3) for value in column]
    return _aligned(column) if column.dtype.is_float() else [cell_text(value) for value in column]


def _column(heading: str, column: pl.Series) -> list[str]:
    cells = column_text(column)
    width = max(len(cell) for cell in (heading, *cells))
    return [cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in (heading, *cells)]


def _aligned(column: pl.Series) -> list[str]:
    """One number of decimals for the column, enough for four digits of its smallest entry, or else exponents."""
    sizes = [math.log10(abs(value)) for value in column if value and math.isfinite(value)] or [0]
    decimals = 0 if (column.drop_nulls() % 1 == 0).all() else max(0, 3 - math.floor(min(sizes)))
    form = f".{decimals}f" if decimals + max(*sizes, 0) < 10 else ".3e"
    return ["NA" if value is None else format(value, form) for value in column]


def _stars(p_value: float | None) -> str:
    return next((stars for limit, stars in _STARS if p_value is not None and p_value < limit), "")
