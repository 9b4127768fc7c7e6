"""Thin plate regression splines (Wood, 2003): the full spline, cut to the leading eigenvectors of its kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from core.arrays import Indices, Matrix, Vector
from core.linalg.strips import Strip
from core.numerics.radial import LineSums, radial_matrix
from core.numerics.threads import chunks, in_parallel, lanes
from core.terms.smooths.basis import Basis, Eigenform

MOST_KNOTS = 2000
_ENTRIES_IN_CACHE = 262_144
# In even dimensions the leading eigenvectors depend on the units, so coordinates are scaled to this deviation.
_SPREAD = 2.0
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class ThinPlate(Basis):
    """The raw columns are the polynomials that have no penalty, then sums of radial functions."""

    centre: Vector
    scale: float
    knots: Matrix
    order: int
    weights: Matrix
    """Of the radial functions, with a column for each sum."""
    trends: Matrix
    """The polynomials that are taken from each sum, to make it orthogonal to them over the knots."""
    penalties: Vector

    @classmethod
    def through(cls, distinct: Matrix, size: int, order: int) -> "ThinPlate | None":
        """`distinct` holds the sorted distinct points. None if they do not determine the polynomials."""
        # A golden-ratio sequence spreads the knots without a random draw, and cannot resonate with a grid.
        turns = np.arange(len(distinct)) * _GOLDEN % 1
        chosen = np.sort(turns.argpartition(min(len(turns) - 1, MOST_KNOTS))[:MOST_KNOTS])
        centre = distinct.mean(axis=0)
        scale = float(np.sqrt(np.square(distinct - centre).mean())) / _SPREAD
        knots = (distinct[chosen] - centre) / scale
        kernel, polynomials = _kernel(knots, order, size), _polynomials(knots, order)
        lengths = np.linalg.norm(polynomials, axis=0)
        if not lengths.all() or np.linalg.svd(polynomials / lengths, compute_uv=False)[-1] < 1e-9:
            return None
        values, vectors = _largest_eigenpairs(kernel, size)
        allowed = np.linalg.qr(vectors.T @ polynomials, mode="complete")[0][:, polynomials.shape[1] :]
        penalties, axes = np.linalg.eigh((allowed.T * values) @ allowed)
        weights = vectors @ allowed @ axes
        sums = kernel @ weights
        trends = linalg.lstsq(polynomials / lengths, sums)[0] / lengths[:, None]
        sizes = np.sqrt(np.square(sums - polynomials @ trends).mean(axis=0))
        penalties = np.abs(penalties) / sizes**2
        rising = np.argsort(penalties)
        weights, trends = (weights / sizes)[:, rising], (trends / sizes)[:, rising]
        return cls(centre, scale, knots, order, weights, trends, penalties[rising] / penalties.max())

    @property
    def size(self) -> int:
        return sum(self.trends.shape)

    def strips(self, columns: Sequence[Vector]) -> list[Strip]:
        line = LineSums(self.knots[:, 0], self.order, self.weights) if len(columns) == 1 else None
        distinct, places = (columns[0][:, None], slice(None)) if line else distinct_points(columns)
        points, values = (distinct - self.centre) / self.scale, np.empty((len(distinct), self.size))

        def fill(lane: slice) -> None:
            for rows in chunks(lane, max(32, _ENTRIES_IN_CACHE // (self.size if line else len(self.knots)))):
                some = points[rows]
                polynomials = _polynomials(some, self.order)
                sums = (
                    line.at(some[:, 0]) if line else np.dot(radial_matrix(some, self.knots, self.order), self.weights)
                )
                values[rows] = np.hstack([polynomials, sums - polynomials @ self.trends])

        in_parallel(fill, lanes(len(points)))
        return [Strip.dense(values[places])]

    def eigenform(self) -> Eigenform:
        return Eigenform(np.eye(self.size), np.pad(self.penalties, (len(self.trends), 0))[None, :])


def distinct_points(columns: Sequence[Vector]) -> tuple[Matrix, Indices]:
    """The sorted distinct rows of these columns, and each row's place among them."""
    places = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        places = np.unique(places * len(values) + codes, return_inverse=True)[1] if places.any() else codes
    points = np.empty((places.max(initial=-1) + 1, len(columns)))
    points[places] = np.stack(columns, axis=1)
    return points, places


def n_polynomials(dimension: int, order: int) -> int:
    return math.comb(order + dimension - 1, dimension)


def _polynomials(points: Matrix, order: int) -> Matrix:
    powers = sorted((each for each in product(range(order), repeat=points.shape[1]) if sum(each) < order), key=sum)
    return np.stack([np.prod(points ** np.array(each), axis=1) for each in powers], axis=1)


def _kernel(knots: Matrix, order: int, count: int) -> Any:
    """A matrix, or on a line with many knots an operator that needs none."""
    if knots.shape[1] > 1 or not _is_iterative(len(knots), count):
        return radial_matrix(knots, knots, order)

    def times(weights: Matrix) -> Matrix:
        return LineSums(knots[:, 0], order, weights.reshape(len(knots), -1)).at(knots[:, 0])

    return LinearOperator((len(knots),) * 2, times, matmat=times, dtype=float)


def _is_iterative(n_knots: int, count: int) -> bool:
    return n_knots > max(200, 8 * count)


def _largest_eigenpairs(kernel: Any, count: int) -> tuple[Vector, Matrix]:
    """By absolute value."""
    if _is_iterative(size := kernel.shape[0], count):
        values, vectors = eigsh(kernel, count, v0=np.arange(1, size + 1) ** 2 * _GOLDEN % 1 - 0.5)
    else:
        values, vectors = np.linalg.eigh(kernel)
    largest = np.argsort(-np.abs(values))[:count]
    return values[largest], vectors[:, largest]
