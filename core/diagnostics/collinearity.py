"""Whether a term's effect could as well be explained by the other terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.symmetric import DenseFactor
from core.result import Check

_WARNING, _SMOOTH_WARNING, _PROBLEM = 10.0, 5.0, 100.0
_RIDGE = 1e-11


class Block(NamedTuple):
    label: str
    columns: Indices
    is_smooth: bool


def collinearity(cross_product: Matrix, coefficients: Vector, blocks: Sequence[Block], n_rows: int) -> Check:
    """The variance inflation of each block's fitted effect, from the centred X'X.

    For one column this is the usual factor 1 / (1 - R^2). For a smooth, that R^2 is its observed concurvity.
    The share that the other smooths' many columns would explain by chance is taken off.
    """
    scale = np.sqrt(np.maximum(cross_product.diagonal(), 1e-300))
    matrix = cross_product / np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
    factor, inflations = DenseFactor.of(matrix.copy()), []
    inverse = factor.inverse().matrix if factor else np.linalg.inv(matrix)
    n_smooth = sum(len(block.columns) for block in blocks if block.is_smooth)
    for block in blocks:
        own, effect = (block.columns[:, None], block.columns), (coefficients * scale)[block.columns]
        effect = effect if effect.any() else np.ones(len(effect))
        inflation = float(effect @ matrix[own] @ effect / (effect @ np.linalg.solve(inverse[own], effect)))
        by_chance = (n_smooth - block.is_smooth * len(block.columns)) / n_rows
        inflations.append(max(inflation * (1 - by_chance), 1))
    ranked = sorted(zip(inflations, blocks, strict=True), key=lambda pair: -pair[0])
    largest = ranked[0][0]
    flagged = [pair for pair in ranked if pair[0] > (_SMOOTH_WARNING if pair[1].is_smooth else _WARNING)]
    if not flagged:
        message = f"The terms can be told apart: the largest variance inflation is {largest:.2g}."
        return Check("collinearity", "ok", message, largest)
    named = [
        f"{block.label} ({f'concurvity {1 - 1 / size:.2f}' if block.is_smooth else f'variance inflation {size:.3g}'})"
        for size, block in flagged[:6]
    ]
    message = (
        f"Other terms can nearly reproduce {', '.join(named)}. Predictions are unharmed, but these effects are "
        "unstable. Remove or combine related predictors, or use a penalised estimator."
    )
    return Check("collinearity", "problem" if largest > _PROBLEM else "warning", message, largest)
