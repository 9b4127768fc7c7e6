"""The back end for a general sparse trailing part: nested factors, latent processes and Markov fields."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg import kernels
from core.linalg.bordered import Elimination, FactorElimination, SelectedInverse, Split, Trailing
from core.linalg.sparse_ldl import SparseLdl
from core.linalg.strips import Strip
from core.linalg.symmetric import Entries
from core.numerics.compiled import kernel


class SparsePattern:
    """Where each row of a design adds to A. Entries that happen to be zero stay in the pattern."""

    def __init__(self, split: Split) -> None:
        self.split, self._size = split, split.n_trailing
        self._pairs = list(product(split.trailing, split.trailing))
        # Rows that start at the same two columns share one small dense patch.
        self._patches = [
            np.unique(left.start.astype(np.int64) * self._size + right.start, return_inverse=True)
            for left, right in self._pairs
        ]
        keys = [
            (corners + left.first * self._size + right.first)[:, None, None]
            + np.add.outer(np.arange(left.width) * self._size, np.arange(right.width))
            for (left, right), (corners, _) in zip(self._pairs, self._patches, strict=True)
        ]
        diagonal = np.arange(self._size) * (self._size + 1)
        distinct, positions = np.unique(np.concatenate([diagonal, *(key.ravel() for key in keys)]), return_inverse=True)
        self._positions, (self.rows, self.columns) = positions[self._size :], np.divmod(distinct, self._size)

    def cross_product(self, weights: Matrix) -> Trailing:
        weights, leading = np.require(weights, float, ["C", "W"]), self.split.leading
        patches = [np.zeros(0)]
        for (left, right), (corners, which) in zip(self._pairs, self._patches, strict=True):
            patches.append(np.zeros(len(corners) * left.width * right.width))
            start, weight = (which * left.width).astype(np.int32), weights[left.predictor, right.predictor]
            kernels.add_cross_product(start, left.values, 0 * start, right.values, weight, patches[-1], right.width)
        values = np.bincount(self._positions, np.concatenate(patches), len(self.rows))
        border = np.zeros((self._size, leading.n_columns))
        for left, right in product(self.split.trailing, leading.strips):
            corner = border.reshape(-1)[left.first * leading.n_columns + right.first :]
            weight = weights[left.predictor, right.predictor]
            kernels.add_cross_product(
                left.start, left.values, right.start, right.values, weight, corner, leading.n_columns
            )
        return _SparseTrailing(Entries(self.rows, self.columns, values), border)


@dataclass(frozen=True, eq=False)
class _SparseTrailing(Trailing):
    inner: Entries
    border: Matrix

    @cached_property
    def matrices(self) -> tuple[sparse.csr_array, Any]:
        rows, columns, values = self.inner
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.border),) * 2), self.border

    def diagonal(self) -> Vector:
        return np.asarray(self.inner.values[self.inner.rows == self.inner.columns])

    def eliminate(self, added: Entries) -> tuple[Elimination, float, Matrix] | None:
        rows, columns, values = self.inner.plus(added)
        upper = rows <= columns
        factor = SparseLdl.of(sparse.csc_array((values[upper], (rows[upper], columns[upper])), (len(self.border),) * 2))
        if factor is None:
            return None
        solved = factor.solve(self.border)
        return SparseElimination(factor, solved), factor.log_determinant, self.border.T @ solved


@dataclass(frozen=True, eq=False)
class SparseElimination(FactorElimination):
    factor: SparseLdl

    def select(self, raw_corner: Matrix) -> SelectedInverse:
        return _SelectedEntries(self, -self.solved @ raw_corner)


@dataclass(frozen=True, eq=False)
class _SelectedEntries(SelectedInverse):
    elimination: SparseElimination
    across: Matrix

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        rows, columns = rows.astype(np.int64), columns.astype(np.int64)
        shared = _row_products(self.across, rows, self.elimination.solved, columns)
        return np.asarray(self.elimination.factor.inverse_entries(rows, columns) - shared)

    def add_row_covariances(self, split: Split, half: Matrix) -> None:
        stride = self.across.shape[1]
        for left, right in product(split.trailing, split.leading.strips):
            corner, out = (
                self.across.reshape(-1)[left.first * stride + right.first :],
                half[left.predictor, right.predictor],
            )
            kernels.add_bilinear_forms(left.start, left.values, right.start, right.values, corner, stride, 1.0, out)
        for at, left in enumerate(split.trailing):
            for right in split.trailing[at:]:
                half[left.predictor, right.predictor] += self._forms(left, right) / (2 if left is right else 1)

    def _forms(self, left: Strip, right: Strip) -> Vector:
        total = np.zeros(len(left.start))
        for a, b in product(range(left.width), range(right.width)):
            entries = self.entries(left.start + (left.first + a), right.start + (right.first + b))
            total += left.values[:, a] * entries * right.values[:, b]
        return total


@kernel
def _row_products(left: Matrix, left_rows: Indices, right: Matrix, right_rows: Indices) -> Vector:
    products = np.zeros(len(left_rows))
    for pair in range(len(products)):
        for column in range(left.shape[1]):
            products[pair] += left[left_rows[pair], column] * right[right_rows[pair], column]
    return products
