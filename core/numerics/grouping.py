"""Numbering the distinct combinations of several columns."""

from collections.abc import Iterable

import numpy as np

from core.arrays import Indices, Vector


def distinct_rows(columns: Iterable[Vector]) -> tuple[Indices, Indices]:
    """One row that has each combination, in ascending order, and each row's combination.

    `np.unique` along an axis does the same, ten times more slowly.
    """
    groups = None
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        groups = own if groups is None else np.unique(groups * len(own) + own, return_inverse=True)[1]
    if groups is None:
        raise ValueError("there are no columns")
    examples = np.zeros(groups.max(initial=-1) + 1, np.intp)
    examples[groups] = np.arange(len(groups))
    return examples, groups
