"""Linear predictors as functions of the coefficients: eta_k = X_k T b + offset_k."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg.banded import BandPattern
from core.linalg.blocks import BlockPattern
from core.linalg.bordered import BorderedSymmetric, Split
from core.linalg.pinned import PinnedBlock
from core.linalg.rearranged import LargeFactor, Rearranged
from core.linalg.sparse_part import SparsePattern
from core.linalg.strips import StripMatrix
from core.linalg.symmetric import DenseSymmetric, Symmetric
from core.linalg.transform import BlockTransform


@dataclass(frozen=True, eq=False)
class Design:
    raw: StripMatrix
    transform: BlockTransform
    offsets: Matrix | None = None
    """Of shape (K, n)."""
    n_sparse: int = 0
    """The last coefficients, which a factorisation eliminates. Their transform is the identity."""
    block_size: int | None = None
    """If they fall into independent blocks."""
    is_banded: bool = False
    """Whether they are one tensor product."""
    large_factor: LargeFactor | None = None
    """In a design with nothing else to eliminate."""

    @property
    def n_rows(self) -> int:
        return self.raw.n_rows

    @property
    def n_predictors(self) -> int:
        return self.raw.n_predictors

    @property
    def size(self) -> int:
        return self.transform.size

    def take(self, rows: Indices) -> "Design":
        return replace(self, raw=self.raw.take(rows), offsets=None if self.offsets is None else self.offsets[:, rows])

    def multiply(self, coefficients: Vector) -> Matrix:
        """The predictors without their offsets, of shape (K, n)."""
        return self.raw.multiply(self.transform.to_raw(coefficients))

    def predictors(self, coefficients: Vector) -> Matrix:
        predictors = self.multiply(coefficients)
        if self.offsets is not None:
            predictors += self.offsets
        return predictors

    def multiply_transposed(self, vectors: Matrix) -> Vector:
        """A gradient in the predictors, of shape (K, n), as one in the coefficients."""
        return self.transform.from_raw(self.raw.multiply_transposed(vectors))

    def cross_product(self, weights: Matrix) -> Symmetric:
        """X' W X, for weights of shape (K, K, n)."""
        if self.large_factor or self._has_pinned_blocks:
            return self.rearranged.cross_product(weights)
        if not self.n_sparse:
            return DenseSymmetric(self.transform.cross_product_from_raw(self.raw.cross_product(weights)))
        corner = self._leading.cross_product_from_raw(self._pattern.split.leading.cross_product(weights))
        return BorderedSymmetric(corner, self._leading, self._pattern.cross_product(weights))

    @cached_property
    def _has_pinned_blocks(self) -> bool:
        return any(isinstance(block, PinnedBlock) for block in self.transform.blocks)

    @cached_property
    def rearranged(self) -> Rearranged:
        return Rearranged(self)

    @cached_property
    def _leading(self) -> BlockTransform:
        return self.transform.leading(self.size - self.n_sparse)

    @cached_property
    def _pattern(self) -> BandPattern | BlockPattern | SparsePattern:
        split = Split.of(self.raw, self.n_sparse)
        if self.is_banded:
            return BandPattern(split)
        blocks = BlockPattern(split, self.block_size) if self.block_size else None
        return blocks if blocks and blocks.holds else SparsePattern(split)

    @cached_property
    def gram(self) -> Symmetric:
        """X' X, with the predictors stacked."""
        count = self.n_predictors
        return self.cross_product(np.broadcast_to(np.eye(count)[:, :, None], (count, count, self.n_rows)))

    @property
    def levels(self) -> Indices:
        """The coefficients of `large_factor`."""
        return self.large_factor.coefficients if self.large_factor else np.zeros(0, np.intp)

    def grouped_sums(self, vectors: Matrix, groups: Indices) -> Matrix:
        """`multiply_transposed` within each group of rows, of shape (groups, coefficients)."""
        return self.transform.from_raw(self.raw.grouped_sums(vectors, groups).toarray().T).T

    def to_sparse(self, predictor: int = 0) -> sparse.csr_array:
        return self.raw.to_sparse(predictor) @ self.transform.to_sparse()

    def to_dense(self, predictor: int = 0) -> Matrix:
        """X_k T, of shape (n, coefficients), for a few rows or a narrow model."""
        return self.transform.from_raw(self.raw.to_sparse(predictor).toarray().T).T
