"""The back end for a trailing part with a narrow band, such as a tensor product of P-splines (Boer, 2024).

A band is kept flat, with entry (i, j) at `half + i * 2 * half + j`. That is a square matrix whose rows overlap
outside the band, so the kernels for dense matrices read and write it as it is.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse
from scipy.linalg import lapack

from core.arrays import Indices, Matrix, Vector
from core.linalg import kernels
from core.linalg.bordered import Elimination, FactorElimination, SelectedInverse, Split, Trailing
from core.linalg.strips import Strip
from core.linalg.symmetric import Entries
from core.stored import Storable

_BLOCK = 64


@dataclass(frozen=True, eq=False)
class BandCholesky(Storable):
    columns: Matrix
    """Row j holds L[j, j], L[j + 1, j], and so on: the transpose of LAPACK's layout."""

    @classmethod
    def of(cls, added: Entries, lower: Matrix) -> "BandCholesky | None":
        """Of the matrix whose lower triangle is laid out in `lower`, plus `added`."""
        below = added.rows >= added.columns
        columns, offsets = added.columns[below], (added.rows - added.columns)[below]
        total = np.zeros((len(lower), max(lower.shape[1], int(offsets.max(initial=0)) + 1)))
        total[:, : lower.shape[1]] = lower
        np.add.at(total.reshape(-1), columns * total.shape[1] + offsets, added.values[below])
        factor, failed = lapack.dpbtrf(total.T, lower=True, overwrite_ab=True)
        return None if failed or not np.isfinite(factor[0]).all() else cls(np.ascontiguousarray(factor.T))

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.columns[:, 0]).sum())

    def solve(self, right: Matrix) -> Matrix:
        return np.ascontiguousarray(lapack.dpbtrs(self.columns.T, right, lower=True)[0]) if right.size else right

    def inverse_band(self, shared: Matrix, solved: Matrix) -> tuple[Vector, int]:
        """The band of the inverse plus `shared @ solved.T`, and its `half`: Takahashi's recursion, in blocks."""
        size, width = len(self.columns), self.columns.shape[1] - 1
        half = width + _BLOCK
        flat = np.zeros(size * (2 * half + 1))
        inverse, lower = _square(flat[half:], size, 2 * half), _square(self.columns.reshape(-1), size, width).T
        ends = [(low, min(low + _BLOCK, size)) for low in range(0, size, _BLOCK)]
        for low, high in reversed(ends):
            own, rest = slice(low, high), slice(high, high + width)
            root = lapack.dtrtri(np.triu(np.tril(lower[own, own]), -width), lower=True)[0]
            slopes = np.triu(lower[rest, own], high - low - width) @ root
            across = -(np.ascontiguousarray(inverse[rest, rest]) @ slopes)
            inverse[rest, own], inverse[own, rest] = across, across.T
            corner = root.T @ root - slopes.T @ across
            # Left in, rounding's slight asymmetry would grow from block to block.
            inverse[own, own] = (corner + corner.T) / 2
        for low, high in ends:
            near = slice(max(low - width, 0), high + width)
            inverse[low:high, near] += shared[low:high] @ solved[near].T
        return flat, half


def _square(flat: Vector, size: int, stride: int) -> Matrix:
    return as_strided(flat, (size, size), (stride * flat.itemsize, flat.itemsize))


def _reach(strips: list[Strip]) -> int:
    """The furthest apart that two columns of one row are."""
    lows = np.array([strip.start + strip.first for strip in strips])
    highs = lows + np.array([strip.width - 1 for strip in strips])[:, None]
    return int((highs.max(axis=0) - lows.min(axis=0)).max(initial=1))


class BandPattern:
    def __init__(self, split: Split) -> None:
        self.split, self.half = split, _reach(split.trailing)

    def cross_product(self, weights: Matrix) -> Trailing:
        split, half, stride = self.split, self.half, self.split.leading.n_columns
        weights = np.require(weights, float, ["C", "W"])
        flat, border = np.zeros((split.n_trailing + half) * (2 * half + 1)), np.zeros((split.n_trailing, stride))
        for left, right in combinations_with_replacement(split.trailing, 2):
            weight = weights[left.predictor, right.predictor] / (2 if left is right else 1)
            corner = flat[half + left.first * 2 * half + right.first :]
            kernels.add_cross_product(left.start, left.values, right.start, right.values, weight, corner, 2 * half)
        for left, right in product(split.trailing, split.leading.strips):
            weight, corner = (
                weights[left.predictor, right.predictor],
                border.ravel()[left.first * stride + right.first :],
            )
            kernels.add_cross_product(left.start, left.values, right.start, right.values, weight, corner, stride)
        shape, step = (split.n_trailing, half + 1), flat.itemsize
        along, down = (as_strided(flat[half:], shape, ((2 * half + 1) * step, by * step)) for by in (1, 2 * half))
        return _BandTrailing(along + down, border)


@dataclass(frozen=True, eq=False)
class _BandTrailing(Trailing):
    lower: Matrix
    border: Matrix

    @cached_property
    def matrices(self) -> tuple[sparse.csr_array, Any]:
        size, offsets = len(self.lower), np.flatnonzero(self.lower[:, 1:].any(axis=0)) + 1
        below = sparse.dia_array((self.lower[:, offsets].T, -offsets), shape=(size, size)).tocsr()
        return sparse.csr_array(below + below.T + sparse.diags_array(self.diagonal())), self.border

    def diagonal(self) -> Vector:
        return self.lower[:, 0]

    def eliminate(self, added: Entries) -> tuple[Elimination, float, Matrix] | None:
        if (factor := BandCholesky.of(added, self.lower)) is None:
            return None
        solved = factor.solve(self.border)
        return BandElimination(factor, solved), factor.log_determinant, self.border.T @ solved


@dataclass(frozen=True, eq=False)
class BandElimination(FactorElimination):
    factor: BandCholesky

    def select(self, raw_corner: Matrix) -> SelectedInverse:
        shared = self.solved @ raw_corner
        return _SelectedBand(*self.factor.inverse_band(shared, self.solved), -shared)


@dataclass(frozen=True, eq=False)
class _SelectedBand(SelectedInverse):
    flat: Vector
    half: int
    across: Matrix

    def entries(self, rows: Indices, columns: Indices) -> Vector:
        return np.asarray(self.flat[self.half + rows.astype(np.int64) * 2 * self.half + columns])

    def add_row_covariances(self, split: Split, half: Matrix) -> None:
        def add(left: Strip, right: Strip, matrix: Vector, stride: int) -> None:
            corner, out = matrix[left.first * stride + right.first :], half[left.predictor, right.predictor]
            share = 0.5 if left is right else 1.0
            kernels.add_bilinear_forms(left.start, left.values, right.start, right.values, corner, stride, share, out)

        for left, right in product(split.trailing, split.leading.strips):
            add(left, right, self.across.reshape(-1), self.across.shape[1])
        for left, right in combinations_with_replacement(split.trailing, 2):
            add(left, right, self.flat[self.half :], 2 * self.half)
