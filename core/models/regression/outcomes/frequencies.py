"""Observed against expected frequencies of a discrete response."""

from typing import Any

import numpy as np
import polars as pl

from core.arrays import Vector
from core.likelihoods.family import Distribution
from core.result import tidy

_MOST_CELLS = 101


def frequency_table(observed: Vector, expected: Vector, **labels: Any) -> pl.DataFrame:
    """The last column sums to Pearson's statistic."""
    with np.errstate(all="ignore"):
        contribution = (observed - expected) ** 2 / expected
    return tidy(**labels, observed=observed, expected=expected, difference=observed - expected, pearson=contribution)


def count_frequencies(y: Vector, weights: Vector, distribution: Distribution) -> pl.DataFrame:
    """Cells run from `value` to `up_to`, which is null for the open last one. The first holds anything lower too.

    A wide range keeps single values at its start, where zeros and small counts are, and then widens its cells.
    """
    lowest, span = min(y.min(), 0), y.max() - min(y.min(), 0)
    starts = np.arange(min(span + 1, _MOST_CELLS))
    if span >= _MOST_CELLS:
        even = np.linspace(0, span, _MOST_CELLS)
        starts = np.unique(np.floor(even if lowest < 0 else np.maximum(starts, (span + 1) ** (even / span) - 1)))
    starts = starts + lowest
    above = [weights @ distribution.sf(np.full(len(y), start - 1)) for start in starts[1:]]
    observed = np.bincount(np.searchsorted(starts, y, side="right") - 1, weights, len(starts))
    expected = -np.diff([weights.sum(), *above, 0])
    return frequency_table(observed, expected, value=starts, up_to=np.append(starts[1:] - 1, np.nan))
