"""The ways in which cells say that a value is missing."""

import re

from app.intake.options import ReadOptions

ANYWHERE = ("NA", "NaN", ".", "#N/A")
# Among categories these can be real levels.
AMONG_NUMBERS = frozenset(
    [
        *ANYWHERE,
        *("na", "n/a", "N/A", "n.a.", "N.A.", "nan", "NAN", "NaT", "<NA>", "null", "NULL", "\\N", "-", "--", "..", "?"),
        *("\N{EN DASH}", "\N{EM DASH}", "#DIV/0!", "#VALUE!", "#NUM!", "#NULL!", "#REF!", "#NAME?", "#NV"),
    ]
)
COULD_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")


def missing_anywhere(options: ReadOptions) -> list[str]:
    return list(ANYWHERE) if options.missing is None else [mark.strip() for mark in options.missing]


def missing_note(mark: str) -> str:
    return f"'{mark}' was read as missing in"
