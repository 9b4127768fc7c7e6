"""The one factorisation interface, and its dense back end."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import lapack

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.threads import blas_threads_for
from core.stored import Storable

if TYPE_CHECKING:
    from core.linalg.design import Design


class Entries(NamedTuple):
    """A sparse symmetric matrix. Both triangles are listed, and repeated positions add up."""

    rows: Indices
    columns: Indices
    values: Vector

    @classmethod
    def diagonal(cls, values: Vector) -> "Entries":
        positions = np.arange(len(values))
        return cls(positions, positions, values)

    def times(self, vector: Vector) -> Vector:
        return np.bincount(self.rows, self.values * vector[self.columns], len(vector))

    def plus(self, other: "Entries") -> "Entries":
        return Entries(*map(np.concatenate, zip(self, other, strict=True))) if len(other.values) else self


NO_ENTRIES = Entries.diagonal(np.zeros(0))
IMMOVABLE = 1e20
"""Added to the diagonal in proportion, it holds a coefficient still, to within rounding."""


class Inverse(Storable, ABC):
    """The inverse V of a factorised matrix. Only the entries that are asked for need exist."""

    @property
    @abstractmethod
    def n_dense(self) -> int:
        """`block` is cheap for the coefficients before this one."""

    @property
    def dense(self) -> Indices:
        """All the coefficients for which it is cheap."""
        return np.arange(self.n_dense)

    @abstractmethod
    def __matmul__(self, other: Matrix) -> Matrix: ...

    @abstractmethod
    def entries(self, rows: Indices, columns: Indices) -> Vector:
        """Entries at positions where the factorised matrix has them."""

    @abstractmethod
    def block(self, indices: Indices) -> Matrix: ...

    @abstractmethod
    def scaled(self, factor: float) -> "Inverse": ...

    @abstractmethod
    def given(self, indices: Indices, covariance: Matrix | None = None) -> "Inverse":
        """The covariance once these dense coefficients are known: exactly, or else with this `covariance`."""

    @abstractmethod
    def row_covariances(self, design: "Design") -> Matrix:
        """The covariance of each row's predictors, of shape (K, K, n)."""


class Factor(ABC):
    log_determinant: float

    @abstractmethod
    def solve(self, right: Matrix) -> Matrix: ...

    @abstractmethod
    def inverse(self) -> Inverse: ...


class Symmetric(ABC):
    """An information matrix."""

    @abstractmethod
    def __matmul__(self, vector: Vector) -> Vector:
        """Also of the columns of a matrix."""

    @abstractmethod
    def diagonal(self) -> Vector: ...

    @abstractmethod
    def block(self, indices: Indices) -> Matrix: ...

    @abstractmethod
    def factorise(self, added: Entries = NO_ENTRIES) -> Factor | None:
        """Of this matrix plus `added`; None unless that is positive definite."""


@dataclass(frozen=True, eq=False)
class DenseInverse(Inverse):
    matrix: Matrix

    @property
    def n_dense(self) -> int:
        return len(self.matrix)

    def __matmul__(self, other: Matrix) -> Matrix:
        return np.asarray(self.matrix @ other)

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        return np.asarray(self.matrix[rows, columns])

    def block(self, indices: Indices) -> Matrix:
        return submatrix(self.matrix, indices)

    def scaled(self, factor: float) -> "DenseInverse":
        return self if factor == 1 else DenseInverse(self.matrix * factor)

    def given(self, indices: Indices, covariance: Matrix | None = None) -> "DenseInverse":
        shared = self.matrix[indices]
        slopes = np.linalg.solve(shared[:, indices], shared)
        change = slopes.T @ (shared if covariance is None else shared - covariance @ slopes)
        return DenseInverse(np.subtract(self.matrix, change, out=change))

    def row_covariances(self, design: "Design") -> Matrix:
        return design.raw.row_covariances(design.transform.covariance_to_raw(self.matrix))


@dataclass(eq=False)
class DenseFactor(Factor):
    lower: Matrix

    def __post_init__(self) -> None:
        self.log_determinant = 2 * float(np.log(self.lower.diagonal()).sum())

    @classmethod
    def of(cls, matrix: Matrix) -> "DenseFactor | None":
        """Overwrites `matrix`, and reads only its upper triangle."""
        with blas_threads_for(len(matrix)):
            lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        return None if failed or not np.isfinite(lower.diagonal()).all() else cls(lower)

    def solve(self, right: Matrix) -> Matrix:
        return np.asarray(lapack.dpotrs(self.lower, right, lower=True)[0]) if right.size else right

    def inverse(self) -> DenseInverse:
        return self._inverse

    @cached_property
    def _inverse(self) -> DenseInverse:
        if not self.lower.size:
            return DenseInverse(self.lower)
        with blas_threads_for(len(self.lower)):
            upper = lapack.dpotri(self.lower, lower=True)[0].T
        mirror_upper(upper)
        return DenseInverse(upper)


@dataclass(frozen=True, eq=False)
class DenseSymmetric(Symmetric):
    matrix: Matrix

    def __matmul__(self, vector: Vector) -> Vector:
        return np.asarray(self.matrix @ vector)

    def diagonal(self) -> Vector:
        return self.matrix.diagonal()

    def block(self, indices: Indices) -> Matrix:
        return submatrix(self.matrix, indices)

    def factorise(self, added: Entries = NO_ENTRIES, *, overwrite: bool = False) -> DenseFactor | None:
        total = np.array(self.matrix, order="C", copy=None if overwrite else True)
        if len(added.values):
            np.add.at(total.reshape(-1), added.rows * len(total) + added.columns, added.values)
        return DenseFactor.of(total)


def holding(gram: Symmetric, is_held: Mask) -> Entries:
    """What to add to X'X so that its inverse is that of the other coefficients alone."""
    return Entries.diagonal(IMMOVABLE * (1 + gram.diagonal()) * is_held)


def submatrix(matrix: Matrix, indices: Indices) -> Matrix:
    """The square block at `indices`: a view when they are a run."""
    if len(indices) and (np.diff(indices) == 1).all():
        return matrix[indices[0] : indices[-1] + 1, indices[0] : indices[-1] + 1]
    return np.asarray(matrix[np.ix_(indices, indices)])


def unit_columns(size: int, indices: Indices) -> Matrix:
    """Those columns of the identity."""
    units = np.zeros((size, len(indices)))
    units[indices, np.arange(len(indices))] = 1
    return units


@kernel
def mirror_upper(matrix: Matrix) -> None:
    tile = 32
    for corner in range(0, len(matrix), tile):
        for row in range(corner + 1, len(matrix)):
            for column in range(corner, min(corner + tile, row)):
                matrix[row, column] = matrix[column, row]
