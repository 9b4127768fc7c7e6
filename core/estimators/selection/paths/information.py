"""The information about dense columns, made safe to step by."""

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.selection.paths.sparsity import jittered

_GRAM_ROWS = 2048


def positive_information(values: Matrix, owners: Indices, weights: Matrix, absorbed: Matrix | None) -> Matrix:
    """X'WX less `absorbed` where that is positive; else each predictor's own, by the sizes of its curvatures."""
    members = [np.flatnonzero(owners == predictor) for predictor in range(len(weights))]
    if len(members) > 1 or absorbed is not None:
        gram = np.zeros((len(values), len(values)))
        for first, second in zip(*np.triu_indices(len(members)), strict=True):
            block = np.dot(values[members[first]] * weights[first, second], values[members[second]].T)
            gram[np.ix_(members[first], members[second])] = block
            gram[np.ix_(members[second], members[first])] = block.T
        gram -= 0 if absorbed is None else absorbed
        if jittered(gram, 1e-6):
            return gram
    gram = np.zeros((len(values), len(values)))
    for predictor, own in enumerate(members):
        roots = np.sqrt(np.abs(weights[predictor, predictor])).astype(values.dtype)
        gram[np.ix_(own, own)] = _gram(values if len(own) == len(values) else values[own], roots)
    return gram


def _gram(values: Matrix, roots: Vector) -> Matrix:
    total = np.zeros((len(values), len(values)))
    for start in range(0, len(roots), _GRAM_ROWS):
        weighted = values[:, start : start + _GRAM_ROWS] * roots[start : start + _GRAM_ROWS]
        total += np.dot(weighted, weighted.T)
    return total
