"""The loops of the penalised solvers."""

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel

_CONSTANT_BESIDE_SIZE = 1e-13


@kernel
def standardise(
    values: Matrix, rows: Indices, shares: Vector, centred: Mask, scaled: Mask, out: Matrix
) -> tuple[Vector, Vector]:
    """Fill `out` with these rows of each column, and return the centres and scales. A constant column has scale 0."""
    centres, scales, taken = np.zeros(len(values)), np.zeros(len(values)), np.empty(len(rows))
    for column in range(len(values)):
        mean, variance = 0.0, 0.0
        first = values[column, rows[0]]
        for at in range(len(rows)):
            taken[at] = values[column, rows[at]]
        for at in range(len(rows)):
            mean += shares[at] * (taken[at] - first)
        mean += first
        for at in range(len(rows)):
            variance += shares[at] * (taken[at] - mean) ** 2
        centre, scale = mean if centred[column] else 0.0, np.sqrt(variance)
        if scale <= _CONSTANT_BESIDE_SIZE * abs(mean):
            scale = 0.0 if centred[column] else abs(mean)
        elif not scaled[column]:
            scale = 1.0
        factor = 1 / scale if scale > 0 else 0.0
        for at in range(len(rows)):
            out[column, at] = (taken[at] - centre) * factor
        centres[column], scales[column] = centre, scale
    return centres, scales


@kernel
def descend(
    gram: Matrix,
    slope: Vector,
    coefficients: Vector,
    starts: Indices,
    weights: Matrix,
    rivals: Indices,
    tolerance: float,
    most_sweeps: int,
) -> bool:
    """Block coordinate descent on a penalised quadratic, in place. `slope` is minus the quadratic's gradient.

    The rows of `weights` are those of `Sparsity`. A block of several columns takes one proximal gradient step.
    """
    lasso, ridge, group, exclusive = weights[0], weights[1], weights[2], weights[3]
    size = len(coefficients)
    totals, targets, bounds = np.zeros(size), np.zeros(size), np.zeros(len(starts) - 1)
    for column in range(size):
        totals[rivals[column]] += abs(coefficients[column])
    for block in range(len(bounds)):
        for row in range(starts[block], starts[block + 1]):
            row_sum = 0.0
            for column in range(starts[block], starts[block + 1]):
                row_sum += abs(gram[row, column])
            bounds[block] = max(bounds[block], row_sum)
    for _ in range(most_sweeps):
        moved, unmet, resistance = 0.0, 0.0, 0.0
        for block in range(len(bounds)):
            bound, length = bounds[block], 0.0
            if not bound > 0:
                continue
            for column in range(starts[block], starts[block + 1]):
                pull = slope[column] + bound * coefficients[column]
                others = totals[rivals[column]] - abs(coefficients[column])
                left = max(abs(pull) - lasso[column] - exclusive[column] * others, 0.0)
                targets[column] = left if pull > 0 else -left
                length += left * left
            kept = max(1 - group[starts[block]] / np.sqrt(length), 0.0) if length > 0 else 0.0
            for column in range(starts[block], starts[block + 1]):
                updated = kept * targets[column] / (bound + ridge[column] + exclusive[column])
                change = updated - coefficients[column]
                if change != 0:
                    totals[rivals[column]] += abs(updated) - abs(coefficients[column])
                    coefficients[column] = updated
                    moved, unmet = moved + bound * change * change, unmet + bound * abs(change)
                    resistance += lasso[column] + group[column] + ridge[column] * abs(updated)
                    resistance += exclusive[column] * totals[rivals[column]]
                    for other in range(size):
                        slope[other] -= change * gram[column, other]
        # Among correlated columns a sweep moves little even far from the minimum.
        if moved < tolerance * (1e-6 if unmet > 2e-3 * resistance > 0 else 1.0):
            return True
    return False


@kernel
def descend_in_dual(
    starts: Indices,
    columns: Indices,
    entries: Vector,
    responses: Matrix,
    limits: Vector,
    duals: Vector,
    coefficients: Vector,
    tolerance: float,
    most_sweeps: int,
) -> bool:
    """Coordinate descent on the generalised lasso's dual, whose variables lie within `limits`, in place.

    The first three arguments are D in compressed rows, and `responses` is D H^-1.
    """
    for _ in range(most_sweeps):
        moved = 0.0
        for row in range(len(duals)):
            contrast, variance = 0.0, 0.0
            for at in range(starts[row], starts[row + 1]):
                contrast += entries[at] * coefficients[columns[at]]
                variance += entries[at] * responses[row, columns[at]]
            if not variance > 0:
                continue
            updated = min(max(duals[row] + contrast / variance, -limits[row]), limits[row])
            change = updated - duals[row]
            if change != 0:
                duals[row] = updated
                moved += variance * change * change
                for column in range(len(coefficients)):
                    coefficients[column] -= change * responses[row, column]
        if moved < tolerance:
            return True
    return False
