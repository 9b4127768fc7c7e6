"""The raw model matrix of one or more predictors, kept as strips and never built densely.

Threads multiply with `np.dot`, because `@` keeps the GIL when its answer is small.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.linalg import kernels
from core.numerics.threads import CHUNK_ROWS, chunks, in_parallel, lanes

_NARROWEST_FOR_BLAS = 5
_ENTRIES_IN_CACHE = 32_768
_ACCUMULATOR_ENTRIES = 16_000_000


@dataclass(frozen=True, eq=False)
class Strip:
    """Row i of `predictor` holds `values[i]` in adjacent columns, from `first + start[i]` on.

    A spline has width 4, a factor width 1, and a dense block starts at 0 in every row. Strips add up, and
    may share columns: a tensor is four strips, and a case minus its control is two.
    """

    start: Indices
    values: Matrix
    predictor: int = 0
    first: int = 0
    is_dense: bool = False

    def __post_init__(self) -> None:
        # One memory layout, so that each kernel compiles once.
        object.__setattr__(self, "start", np.require(self.start, np.int32, ["C", "W"]))
        object.__setattr__(self, "values", np.require(self.values, np.float64, ["C", "W"]))

    @classmethod
    def dense(cls, values: Matrix, predictor: int = 0, first: int = 0) -> "Strip":
        return cls(np.zeros(len(values), np.int32), values, predictor, first, is_dense=True)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def uses_blas(self) -> bool:
        return self.is_dense and self.width >= _NARROWEST_FOR_BLAS

    def take(self, rows: Indices | slice) -> "Strip":
        return replace(self, start=self.start[rows], values=self.values[rows])

    def times(self, weights: Vector) -> "Strip":
        return replace(self, values=self.values * weights[:, None])

    def to_sparse(self, n_columns: int) -> sparse.csr_array:
        return StripMatrix([self], len(self.start), n_columns, self.predictor + 1).to_sparse(self.predictor)

    def column_sums(self, n_columns: int) -> Vector:
        sums = np.zeros(n_columns)
        kernels.add_transposed_product(self.start, self.values, np.ones(len(self.start)), sums[self.first :])
        return sums


@dataclass(frozen=True, eq=False)
class StripMatrix:
    """X_1, ..., X_K, each of shape (n_rows, n_columns)."""

    strips: Sequence[Strip]
    n_rows: int
    n_columns: int
    n_predictors: int

    def take(self, rows: Indices) -> "StripMatrix":
        return replace(self, strips=[strip.take(rows) for strip in self.strips], n_rows=len(rows))

    def multiply(self, coefficients: Vector) -> Matrix:
        """X_k b for each k, of shape (K, n)."""
        out = np.zeros((self.n_predictors, self.n_rows))
        coefficients = np.require(coefficients, float, ["C", "W"])

        def run(rows: slice) -> None:
            for strip in self.strips:
                own, target = coefficients[strip.first :], out[strip.predictor, rows]
                if strip.uses_blas:
                    target += strip.values[rows] @ own[: strip.width]
                else:
                    kernels.add_product(strip.start[rows], strip.values[rows], own, target)

        in_parallel(run, lanes(self.n_rows))
        return out

    def multiply_transposed(self, vectors: Matrix) -> Vector:
        """The sum over k of X_k' v_k."""
        vectors = np.require(vectors, float, ["C", "W"])

        def run(rows: slice) -> Vector:
            out = np.zeros(self.n_columns)
            for strip in self.strips:
                vector, target = vectors[strip.predictor, rows], out[strip.first :]
                if strip.uses_blas:
                    target[: strip.width] += np.dot(vector, strip.values[rows])
                else:
                    kernels.add_transposed_product(strip.start[rows], strip.values[rows], vector, target)
            return out

        return _total(in_parallel(run, lanes(self.n_rows)))

    def grouped_sums(self, vectors: Matrix, groups: Indices) -> sparse.csr_array:
        """`multiply_transposed` within each group of rows, of shape (groups, columns)."""
        count, each_row = int(groups.max()) + 1, np.arange(self.n_rows + 1, dtype=np.int32)
        summing = [sparse.csc_array((vector, groups, each_row), shape=(count, self.n_rows)) for vector in vectors]

        def run(strip: Strip) -> sparse.csr_array:
            if not strip.is_dense:
                return sparse.csr_array(summing[strip.predictor].tocsr() @ strip.to_sparse(self.n_columns))
            sums = Strip.dense(summing[strip.predictor] @ strip.values, first=strip.first)
            return sums.to_sparse(self.n_columns)

        parts = in_parallel(run, self.strips) if self.n_rows > CHUNK_ROWS else map(run, self.strips)
        return sum(parts, sparse.csr_array((count, self.n_columns)))

    def cross_product(self, weights: Matrix) -> Matrix:
        """The sum over a and b of X_a' diag(weights[a, b]) X_b, for symmetric weights of shape (K, K, n)."""
        size = self.n_columns

        def run(lane: slice) -> Matrix:
            half = np.zeros((size, size))
            flat = half.reshape(-1)
            for rows in chunks(lane):
                whole = np.array(weights[:, :, rows], order="C")
                halved = whole / 2
                for left, right, same in self._pairs:
                    weight = (halved if same else whole)[left.predictor, right.predictor]
                    x, z = left.values[rows], right.values[rows]
                    if left.is_dense and right.uses_blas:
                        half[_columns(left), _columns(right)] += _dense_cross_product(x, weight, z)
                    else:
                        corner = flat[left.first * size + right.first :]
                        kernels.add_cross_product(left.start[rows], x, right.start[rows], z, weight, corner, size)
            return half

        # Each lane has a matrix of its own, which must cost less to clear than to fill.
        room = min(_ACCUMULATOR_ENTRIES, self.n_rows * len(self._pairs))
        most = min(8, max(1, 2 * (room // max(2 * size * size, 1))))
        half = _total(in_parallel(run, lanes(self.n_rows, most)))
        symmetric: Matrix = half + half.T
        return symmetric

    def row_covariances(self, covariance: Matrix) -> Matrix:
        """diag(X_a V X_b') for each a and b, of shape (K, K, n)."""
        half = np.zeros((self.n_predictors, self.n_predictors, self.n_rows))
        covariance = np.require(covariance, float, ["C", "W"])
        flat, size = covariance.reshape(-1), self.n_columns

        def run(lane: slice) -> None:
            for rows in chunks(lane):
                for left, right, same in self._pairs:
                    x, z, factor = left.values[rows], right.values[rows], 0.5 if same else 1.0
                    out = half[left.predictor, right.predictor, rows]
                    if left.is_dense and right.uses_blas:
                        out += factor * np.einsum("ij,ij->i", z @ covariance[_columns(right), _columns(left)], x)
                    else:
                        corner = flat[left.first * size + right.first :]
                        kernels.add_bilinear_forms(left.start[rows], x, right.start[rows], z, corner, size, factor, out)

        in_parallel(run, lanes(self.n_rows))
        symmetric: Matrix = half + half.transpose(1, 0, 2)
        return symmetric

    def to_sparse(self, predictor: int) -> sparse.csr_array:
        own = [strip for strip in self.strips if strip.predictor == predictor]
        if not own:
            return sparse.csr_array((self.n_rows, self.n_columns))
        values = np.hstack([strip.values for strip in own])
        index = np.int32 if values.size < 2**31 else np.int64
        columns = np.hstack(
            [strip.start[:, None] + (strip.first + np.arange(strip.width, dtype=index)) for strip in own]
        )
        row_starts = np.arange(self.n_rows + 1, dtype=index) * values.shape[1]
        return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), shape=(self.n_rows, self.n_columns))

    @cached_property
    def _pairs(self) -> list[tuple[Strip, Strip, bool]]:
        return list(_unordered_pairs(sorted(self.strips, key=lambda strip: strip.width)))


def _unordered_pairs(strips: list[Strip]) -> Iterator[tuple[Strip, Strip, bool]]:
    for at, left in enumerate(strips):
        for offset, right in enumerate(strips[at:]):
            yield left, right, offset == 0


def _dense_cross_product(x: Matrix, weights: Vector, z: Matrix) -> Matrix:
    """In pieces whose weighted copy stays in the processor's cache."""
    total = np.zeros((x.shape[1], z.shape[1]))
    for rows in chunks(slice(0, len(x)), max(1024, _ENTRIES_IN_CACHE // x.shape[1])):
        total += np.dot(kernels.scaled_rows(x[rows], weights[rows]).T, z[rows])
    return total


def _columns(strip: Strip) -> slice:
    return slice(strip.first, strip.first + strip.width)


def _total(parts: list[Matrix]) -> Matrix:
    for part in parts[1:]:
        parts[0] += part
    return parts[0]
