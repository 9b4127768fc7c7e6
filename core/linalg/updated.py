"""A matrix that is factorised in other coordinates: an inner one, reordered, plus an update of low rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.symmetric import NO_ENTRIES, Entries, Factor, Inverse, Symmetric, unit_columns
from core.stored import Storable

if TYPE_CHECKING:
    from core.linalg.design import Design


@dataclass(frozen=True, eq=False)
class Embedding(Storable):
    """Where the model's coefficients are among the inner ones. The first `n_dense` keep their places."""

    places: Indices
    size: int
    n_dense: int

    def apply(self, function: Any, right: Matrix) -> Matrix:
        return np.asarray(function(self.lifted(right))[self.places])

    def lifted(self, right: Matrix) -> Matrix:
        inner = np.zeros((self.size, *right.shape[1:]))
        inner[self.places] = right
        return inner

    @cached_property
    def pins(self) -> Indices:
        return np.flatnonzero(self.lifted(np.ones(len(self.places))) == 0)


@dataclass(frozen=True, eq=False)
class UpdatedSymmetric(Symmetric):
    """inner + sides @ middle @ sides'."""

    inner: Symmetric
    embedding: Embedding
    sides: Matrix
    middle: Matrix

    def __matmul__(self, vector: Vector) -> Vector:
        update = self.sides @ (self.middle @ (self.sides.T @ vector))
        return np.asarray(self.embedding.apply(self.inner.__matmul__, vector) + update)

    def diagonal(self) -> Vector:
        return np.asarray(self.inner.diagonal()[self.embedding.places] + (self.sides @ self.middle * self.sides).sum(1))

    def block(self, indices: Indices) -> Matrix:
        sides = self.sides[indices]
        return np.asarray(self.inner.block(self.embedding.places[indices]) + sides @ self.middle @ sides.T)

    def factorise(self, added: Entries = NO_ENTRIES) -> Factor | None:
        places, pins = self.embedding.places, self.embedding.pins
        moved = Entries(places[added.rows], places[added.columns], added.values)
        if (inner := self.inner.factorise(moved.plus(Entries(pins, pins, np.ones(len(pins)))))) is None:
            return None
        solved = self.embedding.apply(inner.solve, self.sides)
        ratio = np.eye(len(self.middle)) + self.middle @ (self.sides.T @ solved)
        sign, log_ratio = np.linalg.slogdet(ratio)
        if not sign > 0:
            return None
        middle = -np.linalg.solve(ratio, self.middle)
        return _UpdatedFactor(inner, self.embedding, solved, middle, inner.log_determinant + float(log_ratio))


@dataclass(eq=False)
class _UpdatedFactor(Factor):
    """By Woodbury's identity, the inverse is that of `inner` plus sides @ middle @ sides'."""

    inner: Factor
    embedding: Embedding
    sides: Matrix
    middle: Matrix
    log_determinant: float

    def solve(self, right: Matrix) -> Matrix:
        update = self.sides @ (self.middle @ (self.sides.T @ right))
        return np.asarray(self.embedding.apply(self.inner.solve, right) + update)

    def inverse(self) -> Inverse:
        return UpdatedInverse(self.inner.inverse(), self.embedding, self.sides @ self.middle, self.sides)


@dataclass(frozen=True, eq=False)
class UpdatedInverse(Inverse):
    """factor * inner + left @ right'."""

    inner: Inverse
    embedding: Embedding
    left: Matrix
    right: Matrix
    factor: float = 1.0

    @property
    def n_dense(self) -> int:
        return self.embedding.n_dense

    @property
    def dense(self) -> Indices:
        return np.flatnonzero(self.embedding.places < self.inner.n_dense)

    def __matmul__(self, other: Matrix) -> Matrix:
        update = self.left @ (self.right.T @ other)
        return np.asarray(self.factor * self.embedding.apply(self.inner.__matmul__, other) + update)

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        update = sum(left[rows] * right[columns] for left, right in zip(self.left.T, self.right.T, strict=True))
        places = self.embedding.places
        return np.asarray(self.factor * self.inner.entries(places[rows], places[columns]) + update)

    def block(self, indices: Indices) -> Matrix:
        block = self.factor * self.inner.block(self.embedding.places[indices])
        return np.asarray(block + self.left[indices] @ self.right[indices].T if self.left.size else block)

    def scaled(self, factor: float) -> "UpdatedInverse":
        return replace(self, left=self.left * factor, factor=self.factor * factor)

    def given(self, indices: Indices, covariance: Matrix | None = None) -> "UpdatedInverse":
        shared = self @ unit_columns(len(self.left), indices)
        slopes = np.linalg.solve(shared[indices], shared.T).T
        change = shared if covariance is None else shared - slopes @ covariance
        return replace(self, left=np.hstack([self.left, -slopes]), right=np.hstack([self.right, change]))

    def row_covariances(self, design: "Design") -> Matrix:
        rows = design.rearranged
        covariances = self.inner.row_covariances(rows.inner)
        if len(rows.constants):
            solved = self.inner @ (means := self.embedding.lifted(rows.means))
            across = np.array([rows.inner.multiply(column) for column in solved.T])
            across -= np.tensordot(means.T @ solved, rows.constants, 1) / 2
            half = np.einsum("tan,tbn->abn", across, rows.constants)
            covariances -= half + half.transpose(1, 0, 2)
        covariances *= self.factor
        for left, right in zip(self.left.T, self.right.T, strict=True):
            covariances += design.multiply(left)[:, None] * design.multiply(right)
        return np.asarray(covariances)
