"""Sums within groups, of many vectors at once."""

import numpy as np

from core.arrays import Indices, Matrix
from core.numerics.compiled import kernel


def sums_by(values: Matrix, groups: Indices, count: int) -> Matrix:
    """Along the last axis."""
    sums = np.zeros((*values.shape[:-1], count))
    if values.size:
        _add_by_group(np.ascontiguousarray(values).reshape(-1, len(groups)), groups, sums.reshape(-1, count))
    return sums


@kernel
def _add_by_group(values: Matrix, groups: Indices, sums: Matrix) -> None:
    for line in range(len(values)):
        for at in range(len(groups)):
            sums[line, groups[at]] += values[line, at]
