"""Which columns are combinations of earlier ones, and a well-conditioned basis for the rest."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from core.arrays import Indices, Mask, Matrix, Vector
from core.linalg.symmetric import DenseFactor, Symmetric, holding, unit_columns
from core.numerics.threads import blas_threads_for, chunks, in_parallel, lanes

_ALIASED_SQUARED = 1e-11
_LEAST_PART = 1e-5
_MOST_SEARCHED_AT_ONCE, _PLAIN_INFLATION = 300, 1e8
_WELL_CONDITIONED_SQUARED = 1e-3
_ALIASED_BESIDE_SPREAD = 1e-7
_ALIASED_BESIDE_SIZE = 1e-13


def independent_columns(gram: Matrix) -> Mask:
    """From X'X, which columns are not combinations of those before them."""
    return _not_last_in(_null_space(gram, _lengths(gram.diagonal())))


def independent_coefficients(gram: Symmetric, among: Indices, levels: Indices) -> Mask:
    """The same for some coefficients of a design, of which `levels` have a diagonal block."""
    if not len(levels):
        return independent_columns(gram.block(among))
    diagonal = gram.diagonal()
    others, lengths = np.setdiff1d(among, levels), _lengths(diagonal)
    if len(others) > _MOST_SEARCHED_AT_ONCE and _is_plainly_regular(gram, among):
        return np.ones(len(among), bool)
    basis = beside_levels(gram, others, levels[diagonal[levels] > 0])
    null = _null_space((gram @ basis)[others], lengths[others]) / lengths[others, None]
    return _not_last_in((basis @ null * lengths[:, None])[among]) & (diagonal[among] > 0)


def _is_plainly_regular(gram: Symmetric, among: Indices) -> bool:
    """Whether no column of these is nearly a combination of the others, which is quicker to see than which one is."""
    diagonal = gram.diagonal()
    factor = gram.factorise(holding(gram, np.isin(np.arange(len(diagonal)), among, invert=True)))
    return bool(factor and (factor.inverse().entries(among, among) * diagonal[among]).max() < _PLAIN_INFLATION)


def beside_levels(matrix: Symmetric, others: Indices, levels: Indices) -> Matrix:
    """A unit step in each of `others`, with the steps in `levels` that offset it best."""
    basis = unit_columns(len(diagonal := matrix.diagonal()), others)
    basis[levels] = -(matrix @ basis)[levels] / diagonal[levels, None]
    return basis


def _lengths(diagonal: Vector) -> Vector:
    return np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _null_space(gram: Matrix, lengths: Vector) -> Matrix:
    """Of the columns scaled by `lengths`. Unpivoted, a nearly aliased column's rounding would hide later ones."""
    if not len(gram):
        return gram
    with blas_threads_for(len(gram)):
        upper, order, rank, _ = lapack.dpstrf(gram / lengths / lengths[:, None], tol=_ALIASED_SQUARED)
    # LAPACK takes its first pivot however small.
    rank *= upper[0, 0] ** 2 > _ALIASED_SQUARED
    null = np.empty((len(gram), len(gram) - rank))
    slopes = linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:], check_finite=False)
    null[order - 1] = np.vstack([-slopes, np.eye(len(gram) - rank)])
    return null


def _not_last_in(null: Matrix) -> Mask:
    """A column depends on earlier ones if some vector of the null space ends at it."""
    independent, vectors = np.ones(len(null), bool), null.T.copy()
    while len(vectors):
        sizes = np.abs(vectors) / np.abs(vectors).max(axis=1, keepdims=True)
        last = np.flatnonzero(sizes.max(axis=0) > _LEAST_PART)[-1]
        best = sizes[:, last].argmax()
        vectors[[0, best]] = vectors[[best, 0]]
        independent[last], pivot, vectors = False, vectors[0, : last + 1], vectors[1:, : last + 1]
        sharing = np.flatnonzero(vectors[:, last])
        vectors[sharing] -= np.outer(vectors[sharing, last] / pivot[last], pivot)
    return independent


def orthogonalising(columns: Matrix, *, always: bool = False) -> tuple[Mask, Matrix | None]:
    """Which columns are independent, and a triangular B that makes `columns[:, independent] @ B` orthogonal.

    Unless `always`, B is None when the columns can be used as they are. Cross-products lose twice the digits
    that QR does, so aliasing among ill-conditioned columns is decided here.
    """
    n_rows, count = columns.shape
    independent = np.ones(count, bool)
    gram = np.sum(in_parallel(lambda rows: np.dot(columns[rows].T, columns[rows]), lanes(n_rows)), axis=0)
    if _smallest_pivot(gram) > _WELL_CONDITIONED_SQUARED:
        return independent, np.linalg.inv(np.linalg.cholesky(gram / n_rows, upper=True)) if always else None
    upper = np.zeros((count, count))
    for rows in chunks(slice(0, n_rows), max(2048, 4 * count)):
        upper = np.asarray(np.linalg.qr(np.vstack([upper, columns[rows]]), mode="r"))
    floor = np.maximum(
        _ALIASED_BESIDE_SPREAD * np.sqrt(n_rows) * columns.std(axis=0),
        _ALIASED_BESIDE_SIZE * np.linalg.norm(upper, axis=0),
    )
    while (small := np.abs(upper.diagonal()) <= floor[independent]).any():
        first = int(small.argmax())
        independent[np.flatnonzero(independent)[first]] = False
        upper = linalg.qr_delete(np.eye(len(upper)), upper, first, which="col")[1][:-1]
    upper *= np.sign(upper.diagonal())[:, None] / np.sqrt(n_rows)
    return independent, linalg.solve_triangular(upper, np.eye(len(upper))) if len(upper) else None


def _smallest_pivot(gram: Matrix) -> float:
    """The least share of a column's squared length that the earlier columns leave."""
    factor = DenseFactor.of(np.array(gram, order="C"))
    return 0.0 if factor is None else float(np.min(factor.lower.diagonal() ** 2 / gram.diagonal(), initial=1))
