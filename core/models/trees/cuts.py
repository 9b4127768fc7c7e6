"""Where a variable may be split, and how a split reads."""

import re
from collections.abc import Sequence

import numpy as np

from core.arrays import Indices, Vector


def binned(values: Vector, most: int) -> tuple[Indices, Vector]:
    """Each value's bin, and at most `most` cuts at quantiles. Bins up to `k` hold the values up to cut `k`."""
    cuts = np.unique(values)
    if len(cuts) > most + 1:
        quantiles = np.quantile(values, np.arange(1, most + 2) / (most + 1), method="inverted_cdf")
        cuts = np.unique(quantiles)
    return np.searchsorted(cuts, values), cuts[:-1]


def threshold_rules(name: str, cut: float) -> tuple[str, str]:
    return f"{name} <= {cut:.10g}", f"{name} > {cut:.10g}"


def described(rules: Sequence[str]) -> str:
    return " & ".join(rules) or "all"


def briefly(text: str) -> str:
    """Rules with their cuts rounded, for a plot."""
    return re.sub(r"(?<=[=>] )-?\d+\.\d{5,}(?= &|$)", lambda cut: f"{float(cut[0]):.{_digits(cut[0])}g}", text)


def _digits(number: str) -> int:
    return max(4, len(number.partition(".")[0]) + 1)
