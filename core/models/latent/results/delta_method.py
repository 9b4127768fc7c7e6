"""Standard errors of what follows from a latent fit's coefficients, such as its states' probabilities."""

from collections.abc import Callable

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.threads import chunks, in_parallel

_STEP_IN_ERRORS, _ENTRIES_AT_ONCE = 1e-5, 100_000


def standard_errors(
    quantity: Callable[[Matrix], Matrix], coefficients: Vector, covariance: Matrix, entries: int = 0
) -> Matrix:
    """By the delta method, with a difference along each axis of the covariance.

    `quantity` takes a row of coefficients for each of several points. It holds `entries` numbers for each, if that is
    more than it returns.
    """
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    points = coefficients + _STEP_IN_ERRORS * (axes * np.sqrt(np.maximum(variances, 0))).T * scale
    with np.errstate(all="ignore"):
        centre = quantity(coefficients[None])[0]
    groups = list(chunks(slice(0, len(points)), max(1, _ENTRIES_AT_ONCE // max(centre.size, entries, 1))))

    @np.errstate(all="ignore")
    def squares(own: list[slice]) -> Matrix:
        total = np.zeros(centre.shape)
        for group in own:
            changes = quantity(points[group]) - centre
            total += np.einsum("p...,p...->...", changes, changes)
        return total

    return np.asarray(
        np.sqrt(sum(in_parallel(squares, [groups[::2], groups[1::2]][: 1 + (len(groups) > 1)]))) / _STEP_IN_ERRORS
    )
