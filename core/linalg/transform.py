"""The map from a model's coefficients to its raw columns, which carries constraints and reparametrisations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix
from core.numerics.threads import blas_threads_for

_LARGEST_MERGED = 160


class BlockTransform:
    """A block-diagonal T, of shape (raw columns, coefficients).

    A block is an integer, for an identity of that size, or anything with `shape`, `@` and `.T`.
    """

    def __init__(self, blocks: Sequence[Any]) -> None:
        self.blocks = list(blocks)
        self._placed: list[tuple[slice, slice, Any]] = []
        self.n_raw = self.size = 0
        for block in blocks:
            n_raw, size = (block, block) if isinstance(block, int) else block.shape
            self._placed.append(
                (slice(self.n_raw, self.n_raw + n_raw), slice(self.size, self.size + size), _quickest(block))
            )
            self.n_raw, self.size = self.n_raw + n_raw, self.size + size
        self.is_identity = all(isinstance(block, int) for block in blocks)
        self.merged: Matrix | None = None
        """T itself, if it is small."""
        if self.n_raw <= _LARGEST_MERGED:
            self.merged = self.to_raw(np.eye(self.size))

    def to_raw(self, coefficients: Matrix) -> Matrix:
        """T B, for a vector or a matrix."""
        if self.merged is not None:
            return self.merged @ coefficients
        out = np.empty((self.n_raw, *coefficients.shape[1:]))
        for raw, own, block in self._placed:
            out[raw] = coefficients[own] if isinstance(block, int) else block @ coefficients[own]
        return out

    def from_raw(self, values: Matrix) -> Matrix:
        """T' B, for a vector or a matrix."""
        if self.merged is not None:
            return self.merged.T @ values
        out = np.empty((self.size, *values.shape[1:]))
        for raw, own, block in self._placed:
            out[own] = values[raw] if isinstance(block, int) else block.T @ values[raw]
        return out

    def cross_product_from_raw(self, symmetric: Matrix) -> Matrix:
        """T' A T, which is A itself when T is the identity."""
        if self.is_identity:
            return symmetric
        with blas_threads_for(self.size):
            return self.from_raw(self.from_raw(symmetric).T)

    def covariance_to_raw(self, symmetric: Matrix) -> Matrix:
        """T V T'."""
        with blas_threads_for(self.size):
            return self.to_raw(self.to_raw(symmetric).T)

    def leading(self, size: int) -> "BlockTransform":
        """The blocks of the first `size` coefficients."""
        ends = np.cumsum([block if isinstance(block, int) else block.shape[1] for block in self.blocks])
        return BlockTransform(self.blocks[: np.searchsorted(ends, size, "right")])

    def to_sparse(self) -> sparse.csr_array:
        if self.merged is not None:
            return sparse.csr_array(self.merged)
        return sparse.csr_array(sparse.block_diag([as_sparse(block) for block in self.blocks]))


class _Selection(NamedTuple):
    """Some columns of the identity, by which indexing multiplies several times sooner than a sparse matrix does."""

    places: Indices
    n_raw: int
    is_transposed: bool = False

    @property
    def T(self) -> "_Selection":  # noqa: N802
        return self._replace(is_transposed=not self.is_transposed)

    def __matmul__(self, other: Matrix) -> Matrix:
        if self.is_transposed:
            return np.asarray(other[self.places])
        out = np.zeros_like(other, shape=(self.n_raw, *other.shape[1:]))
        out[self.places] = other
        return out


def _quickest(block: Any) -> Any:
    if not (sparse.issparse(block) and block.nnz == block.shape[1] and (block.data == 1).all()):
        return block
    rows, columns = block.nonzero()
    is_selection = (np.diff(rows) > 0).all() and np.bincount(columns, minlength=1).max() <= 1
    return _Selection(rows[np.argsort(columns)], block.shape[0]) if is_selection else block


def as_sparse(block: Any) -> Any:
    if isinstance(block, int):
        return sparse.eye_array(block, format="csr")
    return block if sparse.issparse(block) else sparse.csr_array(block @ np.eye(block.shape[1]))
