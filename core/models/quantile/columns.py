"""A design of shape (p, n), which is sparse where most of its columns are a factor's."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import kernel

Columns: TypeAlias = Matrix | sparse.csc_array


def dense(columns: Columns) -> Matrix:
    return np.asarray(columns.toarray()) if isinstance(columns, sparse.sparray) else columns


def weighted(columns: Columns, weights: Vector) -> Columns:
    """Each row of the data times its weight."""
    if isinstance(columns, np.ndarray):
        return np.asarray(columns * weights)
    values = columns.data * np.repeat(weights, np.diff(columns.indptr))
    return sparse.csc_array((values, columns.indices, columns.indptr), columns.shape)


def cross_product(columns: Columns, weights: Vector) -> Matrix:
    if isinstance(columns, np.ndarray):
        return np.asarray((columns * weights) @ columns.T)
    total = np.zeros((columns.shape[0],) * 2)
    _add_products(columns.data, columns.indices, columns.indptr, weights, total)
    return total


def quadratic_forms(columns: Columns, matrix: Matrix) -> Vector:
    """x' A x for each row x of the data."""
    if isinstance(columns, np.ndarray):
        return np.asarray(np.einsum("pn,pn->n", matrix @ columns, columns))
    forms = np.zeros(columns.shape[1])
    _add_forms(columns.data, columns.indices, columns.indptr, np.ascontiguousarray(matrix), forms)
    return forms


@kernel
def _add_products(values: Vector, places: Indices, starts: Indices, weights: Vector, total: Matrix) -> None:
    for row in range(len(weights)):
        for first in range(starts[row], starts[row + 1]):
            for second in range(starts[row], starts[row + 1]):
                total[places[first], places[second]] += weights[row] * values[first] * values[second]


@kernel
def _add_forms(values: Vector, places: Indices, starts: Indices, matrix: Matrix, forms: Vector) -> None:
    for row in range(len(forms)):
        for first in range(starts[row], starts[row + 1]):
            for second in range(starts[row], starts[row + 1]):
                forms[row] += matrix[places[first], places[second]] * values[first] * values[second]
