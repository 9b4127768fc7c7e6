"""The generalised lasso, and the pairs of a factor's levels that it may make equal."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.selection import kernels
from core.estimators.selection.paths.sparsity import PathPenalty, jittered

_DAMPING = 1e-6
_MOST_SWEEPS = 20_000
_MOST_DENSE_ENTRIES = 20_000
_NULL_TOLERANCE = 1e-11
_WIDEST_RATIO = 1e4


class Contrasts(PathPenalty):
    """|Db|_1, solved through its dual (Tibshirani and Taylor, 2011). It keeps the dual as a warm start."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix = matrix
        # A sparse product with a small matrix costs far more in checks than in arithmetic.
        self._rows: Any = matrix.toarray() if math.prod(matrix.shape) <= _MOST_DENSE_ENTRIES else matrix
        self._compressed = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data
        self._duals = np.zeros(matrix.shape[0])
        self._fused = np.zeros(matrix.shape[0], bool)
        self._free: Matrix = np.eye(matrix.shape[1])

    @property
    def unscreened(self) -> Mask:
        return np.ones(self.matrix.shape[1], bool)

    def take(self, columns: Indices) -> "Contrasts":
        """Every column is unscreened, so they keep their order."""
        return self

    def value(self, coefficients: Vector) -> float:
        contrasts = np.abs(self._rows @ coefficients)
        return float(contrasts[contrasts > 1e-13 * (self._sizes @ np.abs(coefficients))].sum())

    def entry(self, slope: Vector, coefficients: Vector) -> Vector:
        """Of the fully fused fit: a short dual solution, whose largest entry is a lambda that fuses all."""
        # Tied pilot estimates give weights so large that rounding would hide all the other contrasts.
        lengths = np.maximum(self._sizes.sum(axis=1), 1e-300)
        capped = sparse.diags_array(np.minimum(_WIDEST_RATIO * lengths.min() / lengths, 1) ** 2) @ self.matrix
        duals: Vector = capped @ np.linalg.lstsq((self.matrix.T @ capped).toarray(), slope)[0]
        return np.abs(duals)

    def minimise(self, gram: Matrix, slope: Vector, start: Vector, level: float, tolerance: float) -> Vector:
        # The damping is centred on the start, so it slows steps in flat directions and moves no solution.
        damped = gram + np.diag(np.where(gram.diagonal() > 0, _DAMPING * gram.diagonal(), 1))
        factor = jittered(damped)
        if factor is None:
            return np.full(len(start), np.nan)
        matrix, inverse = self._rows, factor.inverse().matrix
        duals, limits = np.clip(self._duals, -level, level), np.full(len(self._duals), level)
        coefficients = start + inverse @ (slope - matrix.T @ duals)
        responses = np.ascontiguousarray(matrix @ inverse)
        kernels.descend_in_dual(
            *self._compressed, responses, limits, duals, coefficients, tolerance / 1e3, _MOST_SWEEPS
        )
        self._duals = duals
        # The contrasts whose duals are inside their limits are 0: solving under that constraint makes them exactly so.
        free = self._null_space(np.abs(duals) < level)
        pull = free.T @ (damped @ start + slope - matrix.T @ duals)
        solution: Vector = free @ np.linalg.solve(free.T @ damped @ free, pull)
        return solution

    def degrees_of_freedom(self, gram: Matrix, coefficients: Vector, level: float) -> float:
        is_zero = np.abs(self._rows @ coefficients) <= 1e-9 * (self._sizes @ np.abs(coefficients))
        free = self._null_space(is_zero)
        return float(np.linalg.matrix_rank(free.T @ gram @ free, rtol=1e-9, hermitian=True)) if free.size else 0.0

    @cached_property
    def _sizes(self) -> Any:
        return abs(self._rows)

    def _null_space(self, fused: Mask) -> Matrix:
        if not np.array_equal(fused, self._fused):
            lengths = np.maximum(self._sizes.sum(axis=1), 1e-300)
            rows = self._rows * (fused / lengths)[:, None]
            gram = rows.T @ rows
            values, vectors = np.linalg.eigh(gram.toarray() if sparse.issparse(gram) else gram)
            free = vectors[:, values < _NULL_TOLERANCE]
            free[np.linalg.norm(free, axis=1) < 1e-9] = 0
            self._fused, self._free = fused, free
        return self._free


@dataclass(frozen=True, eq=False)
class Levels:
    """One factor's columns. Its reference level comes before them, and has the coefficient 0."""

    columns: Indices
    is_ordered: bool = False

    @cached_property
    def pairs(self) -> Matrix:
        """For each two levels, whether their difference is penalised."""
        positions = np.arange(len(self.columns) + 1)
        gaps = np.abs(positions - positions[:, None])
        return np.asarray(gaps == 1 if self.is_ordered else gaps > 0, float)

    def differences(self, n_columns: int) -> sparse.csr_array:
        first, second = np.nonzero(np.triu(self.pairs))
        columns = np.append(n_columns, self.columns)
        rows, signs = np.tile(np.arange(len(first)), 2), np.repeat([-1.0, 1.0], len(first))
        places = rows, np.concatenate([columns[first], columns[second]])
        return sparse.csr_array((signs, places), shape=(len(first), n_columns + 1))[:, :-1]

    def n_unequal(self, labels: Indices) -> float:
        """`labels` names each column's set, with -1 for that of the reference."""
        own = np.append(-1, labels[self.columns])
        return float(np.sum(self.pairs * (own != own[:, None]))) / 2
