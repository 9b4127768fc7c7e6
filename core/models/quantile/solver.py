"""The least sum of check losses: exactly, and on many rows by Portnoy and Koenker's (1997) reduction.

`columns` has shape (p, n) throughout.
"""

import numpy as np
from scipy import linalg

from core.arrays import Vector
from core.models.quantile.columns import Columns, dense
from core.models.quantile.interior_point import interior_point
from core.progress import Progress, silent

_SMALLEST_REDUCED = 3000


def check_loss(residuals: Vector, probability: float | Vector) -> float:
    return float(residuals @ (probability - (residuals < 0)))


def solve(
    columns: Columns,
    y: Vector,
    probability: float,
    generator: np.random.Generator,
    near: Vector | None = None,
    progress: Progress = silent,
) -> Vector:
    """The exact minimiser; the centre of the minimisers if there are many. Dense `columns` should be orthonormal.

    Rows that are surely above or below a first guess are summed into two. If the answer leaves each on its
    side, it solves the whole problem, so neither `near` nor the subsample affects it.
    """
    size, n_rows = columns.shape
    count = int(np.sqrt(size) * n_rows ** (2 / 3))
    while isinstance(columns, np.ndarray) and n_rows >= _SMALLEST_REDUCED and 2 * count < n_rows:
        reach = np.sqrt(np.einsum("pn,pn->n", columns, columns)) + 1e-300
        if near is None:
            some = np.sort(generator.choice(n_rows, count, replace=False, shuffle=False))
            near = interior_point(columns.take(some, axis=1), y[some], probability, progress, gap=count / 1e4)
        residuals = y - near @ columns
        ranks = np.clip(probability * n_rows + np.array([-0.6, 0.6]) * count, 0, n_rows - 1).astype(int)
        low, high = np.partition(scaled := residuals / reach, ranks)[ranks]
        below, above = scaled < min(low, 0), scaled > max(high, 0)
        for _ in range(4):
            middle, sides = np.flatnonzero(~(below | above)), np.array([below, above], float)
            reduced = np.hstack([columns.take(middle, axis=1), columns @ sides.T])
            step = _vertex(reduced, np.append(residuals[middle], sides @ residuals), probability, progress)
            left = residuals - step @ columns
            wrong = below & (left > 0) | above & (left < 0)
            if not wrong.any():
                return np.asarray(near + step)
            if wrong.sum() > count / 2:
                break
            below, above = below & ~wrong, above & ~wrong
        count, near = 2 * count, None
    return _vertex(columns, y, probability, progress)


def _vertex(columns: Columns, y: Vector, probability: float, progress: Progress) -> Vector:
    """A single minimiser passes through p points, which gives its last digits."""
    found = interior_point(columns, y, probability, progress)
    residuals = y - found @ columns
    distances = np.abs(residuals)
    on = distances <= 1e-6 * np.median(distances)
    if on.sum() < len(found):
        return found
    step = linalg.lstsq(dense(columns[:, on]).T, residuals[on], 1e-10, check_finite=False, lapack_driver="gelsy")[0]
    is_better = check_loss(residuals - step @ columns, probability) <= check_loss(residuals, probability) * (1 + 1e-14)
    return found + step if is_better else found
