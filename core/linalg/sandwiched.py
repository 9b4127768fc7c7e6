"""A sandwich covariance V M V that is never formed, for a model with a large factor.

V is a diagonal over the levels plus a matrix of low rank, so the sandwich is a sparse square plus another.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg.symmetric import DenseInverse, Inverse, unit_columns
from core.numerics.threads import chunks

if TYPE_CHECKING:
    from core.linalg.design import Design


@dataclass(frozen=True, eq=False)
class SandwichedInverse(Inverse):
    """root' root + left right' + right left'."""

    root: sparse.csr_array
    left: Matrix
    right: Matrix
    others: Indices
    """The coefficients that are not levels."""

    @classmethod
    def of(cls, bread: Inverse, scores: sparse.csr_array, levels: Indices) -> "SandwichedInverse":
        """For M = scores' scores."""
        size, others = scores.shape[1], bread.dense
        columns = bread @ unit_columns(size, others)
        slopes = np.linalg.solve(columns[others], columns.T).T
        own = np.zeros(size)
        own[levels] = bread.entries(levels, levels) - np.vecdot(slopes[levels], columns[levels])
        pulled = sum(scores[rows].T @ (scores[rows] @ columns) for rows in chunks(slice(0, scores.shape[0])))
        root = sparse.csr_array(scores * own)
        root.eliminate_zeros()
        if np.diff(root.indptr).max() <= 1:
            root = sparse.diags_array(np.sqrt(root.power(2).sum(axis=0)), format="csr")
        return cls(root, own[:, None] * pulled + slopes @ (columns.T @ pulled) / 2, slopes, others)

    @property
    def n_dense(self) -> int:
        return int(np.count_nonzero(self.others == np.arange(len(self.others))))

    @property
    def dense(self) -> Indices:
        return self.others

    def __matmul__(self, other: Matrix) -> Matrix:
        low_rank = self.left @ (self.right.T @ other) + self.right @ (self.left.T @ other)
        return np.asarray(self.root.T @ (self.root @ other) + low_rank)

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        low_rank = np.vecdot(self.left[rows], self.right[columns]) + np.vecdot(self.right[rows], self.left[columns])
        return np.asarray((self.root[:, rows] * self.root[:, columns]).sum(axis=0) + low_rank)

    def block(self, indices: Indices) -> Matrix:
        half, root = self.left[indices] @ self.right[indices].T, self.root[:, indices]
        return np.asarray(half + half.T + root.T @ root)

    def scaled(self, factor: float) -> "SandwichedInverse":
        return replace(self, root=self.root * np.sqrt(factor), left=self.left * factor)

    def given(self, indices: Indices, covariance: Matrix | None = None) -> Inverse:
        return DenseInverse(self.block(np.arange(len(self.left)))).given(indices, covariance)

    def row_covariances(self, design: "Design") -> Matrix:
        """A row has at most one level, so only the diagonal of the sparse square counts."""
        own, half = self.root.power(2).sum(axis=0), np.zeros((design.n_predictors, design.n_predictors, design.n_rows))
        for at in range(design.n_predictors):
            half[at, at] = design.to_sparse(at).power(2) @ own / 2
        for left, right in zip(self.left.T, self.right.T, strict=True):
            half += design.multiply(left)[:, None] * design.multiply(right)
        return np.asarray(half + half.transpose(1, 0, 2))
