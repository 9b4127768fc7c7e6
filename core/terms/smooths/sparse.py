"""Surfaces and Markov fields with thousands of coefficients, in which the penalty stays sparse (Boer, 2024)."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import NotFiniteError
from core.formula.frame import ModelFrame
from core.linalg.banded import BandCholesky
from core.linalg.penalty import DiagonalPenalty, Penalty
from core.linalg.pinned import PinnedBlock
from core.linalg.sparse_ldl import SparseLdl
from core.linalg.strips import Strip
from core.linalg.symmetric import Entries
from core.terms.smooths.basis import Basis, orthogonal
from core.terms.smooths.markov_field import MarkovField
from core.terms.smooths.pspline import PSpline
from core.terms.smooths.smooth import Curve, Smooth
from core.terms.smooths.tensor import Tensor, product_diagonals

_SMALLEST = 500
_MOST_BAND_ENTRIES = 25_000_000
_MOST_FREE = 200
# Further out, the larger penalty would swamp the data's digits in the sum.
_REACH = 18.0
MOST_ROUNDING = 0.05


class SparseForm(NamedTuple):
    penalties: list[Any]
    null_space: Matrix
    """The constant first."""
    eigenvalues: Matrix
    """Of each penalty, in their common eigenbasis. One penalty needs only its rank, so ones will do."""


def sparse_form(basis: Basis) -> SparseForm | None:
    """None unless the basis is large and has one."""
    if basis.size < _SMALLEST:
        return None
    if isinstance(basis, MarkovField) and basis.rank == basis.size:
        count, parts = csgraph.connected_components(basis.adjacency, directed=False)
        if count <= _MOST_FREE:
            null_space = 1.0 * ((parts[:, None] == np.arange(count)) | (np.arange(count) == 0))
            return SparseForm([csgraph.laplacian(basis.adjacency)], null_space, np.ones((1, basis.size - count)))
    if isinstance(basis, Tensor) and len(basis.margins) == 2:
        splines = [margin for margin in basis.margins if isinstance(margin, PSpline) and margin.differences <= 2]
        if len(splines) == 2 and fits_in_band(splines[1].size, splines[0].size, max(splines[0].degree, 2)):
            return _surface_form(splines)
    return None


def fits_in_band(inner: int, outer: int, degree: int = 3) -> bool:
    return inner * outer * degree * inner <= _MOST_BAND_ENTRIES


def _surface_form(splines: list[PSpline]) -> SparseForm:
    roots = [spline.difference_matrix() for spline in splines]
    first, second = (sparse.csr_array(root.T @ root) for root in roots)
    penalties = [
        sparse.kron(first, sparse.eye_array(second.shape[0])),
        sparse.kron(sparse.eye_array(first.shape[0]), second),
    ]
    values = product_diagonals([np.pad(linalg.svdvals(root) ** 2, (0, np.ptp(root.shape)))[None, :] for root in roots])
    return SparseForm(
        penalties, reduce(np.kron, [each.polynomials() for each in splines]), values[:, values.any(axis=0)]
    )


@dataclass(frozen=True, eq=False)
class SparsePenalty(Penalty):
    """S = sum_j exp(theta_j) S_j, on the coefficients from `n_free` on."""

    rows: Indices
    columns: Indices
    weights: Matrix
    """Each S_j on the pattern."""
    spectrum: DiagonalPenalty
    """It has the same determinant, up to a constant factor."""
    n_free: int
    is_banded: bool

    @property
    def is_log_precision(self) -> Mask:
        return self.spectrum.is_log_precision

    @property
    def reach(self) -> Vector:
        return np.full(len(self.weights), _REACH)

    @cached_property
    def penalised(self) -> Indices:
        return self.spectrum.penalised + self.n_free

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        return self.rows + self.n_free, self.columns + self.n_free

    def start(self, information: Vector) -> Vector:
        own = information[self.n_free :]
        typical = np.median(own[own > 1e-12 * own.max()]) if own.any() else 1.0
        return np.asarray(np.log(typical / self.weights.max(axis=1)) + 2)

    def values(self, theta: Vector) -> Vector:
        return np.asarray(np.exp(theta) @ self.weights)

    def derivatives(self, theta: Vector) -> Matrix:
        return np.asarray(np.exp(theta)[:, None] * self.weights)

    def log_determinant(self, theta: Vector) -> tuple[float, Vector]:
        value, gradient = self.spectrum.log_determinant(theta)
        return value + self._log_factor, gradient

    def rounding(self, theta: Vector, standardised: Vector) -> float:
        rows, columns = self.pattern
        sizes = np.abs(self.values(theta) * standardised[rows] * standardised[columns])
        return min(float(np.finfo(float).eps * sizes.sum()), MOST_ROUNDING)

    def solve(self, theta: Vector, right: Matrix) -> Matrix:
        solution = np.zeros_like(right)
        solution[self.n_free :] = self._factorised(theta).solve(right[self.n_free :])
        return solution

    @cached_property
    def _log_factor(self) -> float:
        theta = np.zeros(len(self.weights))
        return self._factorised(theta).log_determinant - self.spectrum.log_determinant(theta)[0]

    def _factorised(self, theta: Vector) -> BandCholesky | SparseLdl:
        # Only curvature is read at other ratios than 1, so they may be limited to what keeps S well conditioned.
        size, values = len(self.penalised), self.values(np.maximum(theta, theta.max() - _REACH))
        if self.is_banded:
            factor: Any = BandCholesky.of(Entries(self.rows, self.columns, values), np.zeros((size, 1)))
        else:
            factor = SparseLdl.of(sparse.triu(sparse.coo_array((values, (self.rows, self.columns))), format="csc"))
        if factor is None:
            raise NotFiniteError("the penalty of a large smooth lost its rank")
        return factor  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseSmooth(Smooth):
    """Its one curve has a `PinnedBlock` for `vectors`, and no diagonal penalties."""

    sparse_penalty: SparsePenalty

    @classmethod
    def centred(cls, plain: Smooth, label: str, form: SparseForm, means: Vector) -> "SparseSmooth":
        null_space, is_body = orthogonal(form.null_space), np.ones(len(means), bool)
        is_body[linalg.qr(null_space.T, mode="r", pivoting=True)[1][: null_space.shape[1]]] = False
        free, is_banded = null_space[:, 1:] - means @ null_space[:, 1:], isinstance(plain.basis, Tensor)
        bodies = [sparse.csr_array(each)[is_body][:, is_body] for each in form.penalties]
        rows, columns = (each.astype(np.int64) for each in reduce(np.add, map(abs, bodies)).nonzero())
        weights = np.array([each[rows, columns] for each in bodies])
        penalty = SparsePenalty(rows, columns, weights, DiagonalPenalty(form.eigenvalues), free.shape[1], is_banded)
        block = PinnedBlock(free, is_body, means[is_body], is_banded)
        curves = [Curve(label, block, np.zeros((0, block.shape[1])))]
        return cls(
            plain.arguments, plain.ranges, plain.basis, curves, categories=plain.categories, sparse_penalty=penalty
        )

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def transform(self) -> PinnedBlock:
        block: PinnedBlock = self.curves[0].vectors
        return block

    @property
    def penalty(self) -> SparsePenalty:  # type: ignore[override]
        return self.sparse_penalty

    def without(self, dropped: Indices, frame: ModelFrame) -> tuple[Smooth, list[Strip]]:
        block = replace(self.transform, free=np.delete(self.transform.free, dropped, axis=1))
        curves = [Curve(self.label, block, np.zeros((0, block.shape[1])))]
        penalty = replace(self.sparse_penalty, n_free=block.free.shape[1])
        return replace(self, curves=curves, sparse_penalty=penalty), self.strips(frame)
