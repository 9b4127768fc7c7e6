"""What the two structured back ends share: a large sparse part is eliminated, and LAPACK gets the rest.

    [ C  B' ]   C: the leading coefficients, dense.   K = A^-1 B
    [ B  A  ]   A: the trailing ones, whose transform is the identity.

B is kept in the raw columns of the leading coefficients, where it is sparse.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg.strips import Strip, StripMatrix
from core.linalg.symmetric import (
    NO_ENTRIES,
    DenseInverse,
    DenseSymmetric,
    Entries,
    Factor,
    Inverse,
    Symmetric,
    submatrix,
    unit_columns,
)
from core.linalg.transform import BlockTransform
from core.stored import Storable

if TYPE_CHECKING:
    from core.linalg.design import Design


@dataclass(frozen=True, eq=False)
class Split:
    """A design's strips, parted into leading ones and trailing ones, whose columns are counted from 0."""

    leading: StripMatrix
    trailing: list[Strip]
    n_trailing: int

    @classmethod
    def of(cls, raw: StripMatrix, n_trailing: int) -> "Split":
        cut = raw.n_columns - n_trailing
        leading = replace(raw, strips=[strip for strip in raw.strips if strip.first < cut], n_columns=cut)
        return cls(
            leading, [replace(each, first=each.first - cut) for each in raw.strips if each.first >= cut], n_trailing
        )


class SelectedInverse(ABC):
    """The trailing rows of the inverse, where the matrix has entries."""

    @abstractmethod
    def entries(self, rows: Indices, columns: Indices) -> Vector:
        """Among the trailing coefficients."""

    @abstractmethod
    def add_row_covariances(self, split: Split, half: Matrix) -> None:
        """Add what involves a trailing strip to `half`, which its own transpose will complete."""


class Elimination(Storable, ABC):
    """A, factorised, and K."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def reduce(self, right: Matrix, n_raw: int) -> Matrix:
        """K' R."""

    @abstractmethod
    def finish(self, right: Matrix, leading: Matrix) -> Matrix:
        """A^-1 R - K Y."""

    @abstractmethod
    def select(self, raw_corner: Matrix) -> SelectedInverse:
        """From the leading block of the inverse, in raw columns."""


@dataclass(frozen=True, eq=False)
class FactorElimination(Elimination):
    """With a factor of A that can `solve`, and K dense."""

    factor: Any
    solved: Matrix

    @property
    def size(self) -> int:
        return len(self.solved)

    def reduce(self, right: Matrix, n_raw: int) -> Matrix:
        return np.asarray(self.solved.T @ right)

    def finish(self, right: Matrix, leading: Matrix) -> Matrix:
        return np.asarray(self.factor.solve(right) - self.solved @ leading)


class Trailing(ABC):
    """A and B."""

    @property
    @abstractmethod
    def matrices(self) -> tuple[sparse.csr_array, Any]: ...

    @abstractmethod
    def diagonal(self) -> Vector: ...

    @abstractmethod
    def eliminate(self, added: Entries) -> tuple[Elimination, float, Matrix] | None:
        """With `added` in A: the elimination, log|A| and B'K. None unless A is positive definite."""


@dataclass(frozen=True, eq=False)
class BorderedSymmetric(Symmetric):
    corner: Matrix
    transform: BlockTransform
    trailing: Trailing

    def __matmul__(self, vector: Vector) -> Vector:
        inner, border = self.trailing.matrices
        head, tail = vector[: len(self.corner)], vector[len(self.corner) :]
        top = self.corner @ head + self.transform.from_raw(border.T @ tail)
        return np.concatenate([top, border @ self.transform.to_raw(head) + inner @ tail])

    def diagonal(self) -> Vector:
        return np.concatenate([self.corner.diagonal(), self.trailing.diagonal()])

    def block(self, indices: Indices) -> Matrix:
        leads = indices < len(self.corner)
        if leads.all():
            return submatrix(self.corner, indices)
        inner, border = self.trailing.matrices
        head, tail = indices[leads], indices[~leads] - len(self.corner)
        across = self.transform.from_raw(sparse.csr_array(border[tail]).toarray().T)[head]
        ordered = np.block([[submatrix(self.corner, head), across], [across.T, inner[tail][:, tail].toarray()]])
        return submatrix(ordered, np.argsort(np.argsort(~leads, kind="stable")))

    def factorise(self, added: Entries = NO_ENTRIES) -> Factor | None:
        size = len(self.corner)
        leads = added.rows < size
        if (leads != (added.columns < size)).any():
            return DenseSymmetric(self.block(np.arange(len(self.diagonal())))).factorise(added)
        rows, columns, values = (part[~leads] for part in added)
        eliminated = self.trailing.eliminate(Entries(rows - size, columns - size, values))
        if eliminated is None:
            return None
        elimination, log_determinant, explained = eliminated
        schur = self.transform.cross_product_from_raw(explained)
        np.subtract(self.corner, schur, out=schur)
        corner = DenseSymmetric(schur).factorise(Entries(*(part[leads] for part in added)), overwrite=True)
        return corner and _BorderedFactor(corner, self.transform, elimination, corner.log_determinant + log_determinant)


def _solve(corner: Any, transform: BlockTransform, elimination: Elimination, right: Matrix) -> Matrix:
    """`corner` applies the inverse of the Schur complement."""
    columns = right[:, None] if right.ndim == 1 else right
    head, tail = columns[: transform.size], np.ascontiguousarray(columns[transform.size :])
    leading = corner(head - transform.from_raw(elimination.reduce(tail, transform.n_raw)))
    trailing = elimination.finish(tail, np.ascontiguousarray(transform.to_raw(leading)))
    return np.concatenate([leading, trailing]).reshape(right.shape)


@dataclass(eq=False)
class _BorderedFactor(Factor):
    corner: Factor
    transform: BlockTransform
    elimination: Elimination
    log_determinant: float

    def solve(self, right: Matrix) -> Matrix:
        return _solve(self.corner.solve, self.transform, self.elimination, right)

    def inverse(self) -> Inverse:
        return self._inverse

    @cached_property
    def _inverse(self) -> Inverse:
        corner = self.corner.inverse().block(np.arange(self.transform.size))
        return BorderedInverse(corner, self.transform.blocks, self.elimination)


@dataclass(frozen=True, eq=False)
class BorderedInverse(Inverse):
    corner: Matrix
    """The leading block, before `factor`."""
    transform_blocks: list[Any]
    elimination: Elimination
    factor: float = 1.0

    @property
    def n_dense(self) -> int:
        return len(self.corner)

    def __matmul__(self, other: Matrix) -> Matrix:
        return self.factor * _solve(self.corner.__matmul__, self._transform, self.elimination, other)

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        size = len(self.corner)
        leads = rows < size
        if not leads.any():
            return self.factor * self._selected.entries(rows - size, columns - size)
        values = np.empty(len(rows))
        values[leads] = self.corner[rows[leads], columns[leads]]
        if not leads.all():
            values[~leads] = self._selected.entries(rows[~leads] - size, columns[~leads] - size)
        return self.factor * values

    def block(self, indices: Indices) -> Matrix:
        if (indices < len(self.corner)).all():
            return DenseInverse(submatrix(self.corner, indices)).scaled(self.factor).matrix
        return np.asarray((self @ unit_columns(len(self.corner) + self.elimination.size, indices))[indices])

    def scaled(self, factor: float) -> "BorderedInverse":
        return self if factor == 1 else replace(self, factor=self.factor * factor)

    def given(self, indices: Indices, covariance: Matrix | None = None) -> "BorderedInverse":
        unscaled = None if covariance is None else covariance / self.factor
        return replace(self, corner=DenseInverse(self.corner).given(indices, unscaled).matrix)

    def row_covariances(self, design: "Design") -> Matrix:
        split = Split.of(design.raw, self.elimination.size)
        half = split.leading.row_covariances(self._raw_corner) / 2
        if split.trailing:
            self._selected.add_row_covariances(split, half)
        return self.factor * (half + half.transpose(1, 0, 2))

    @cached_property
    def _transform(self) -> BlockTransform:
        return BlockTransform(self.transform_blocks)

    @cached_property
    def _raw_corner(self) -> Matrix:
        if self._transform.is_identity:
            return np.ascontiguousarray(self.corner)
        return np.ascontiguousarray(self._transform.covariance_to_raw(self.corner))

    @cached_property
    def _selected(self) -> SelectedInverse:
        return self.elimination.select(self._raw_corner)
