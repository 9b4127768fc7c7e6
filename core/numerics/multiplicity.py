"""P-values and critical values for a family of t tests."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from scipy import interpolate, special, stats

from core.arrays import Matrix, Vector
from core.numerics.wald import critical_value

Adjustment: TypeAlias = Literal["none", "tukey", "dunnett", "mvt", "scheffe", "sidak", "bonferroni", "holm", "fdr"]
_Tail: TypeAlias = Callable[[Vector], Vector]
_SIZES = np.concatenate([np.linspace(0, 8, 321), np.linspace(8.25, 36, 112)])
_DIRECTIONS, _BINS, _SCALE_NODES = 2**15, 256, 160


def adjusted(
    method: Adjustment,
    statistics: Vector,
    df: Vector,
    level: float,
    correlation: Matrix,
    n_means: int,
    generator: np.random.Generator,
) -> tuple[Vector, Vector]:
    """Two-sided p-values, and the critical values of simultaneous intervals. Stepwise methods have Bonferroni's."""
    sizes, count = np.abs(statistics), len(statistics)
    plain = 2 * special.stdtr(df, -sizes)
    if method == "none" or count < 2:
        return plain, critical_value(level, df)
    if method == "scheffe":
        rank, finite = np.linalg.matrix_rank(correlation, tol=1e-8, hermitian=True), np.minimum(df, 1e10)
        return special.fdtrc(rank, finite, sizes**2 / rank), np.sqrt(rank * stats.f.ppf(level, rank, finite))
    if method == "sidak":
        return -np.expm1(count * np.log1p(-np.minimum(plain, 1 - 1e-16))), critical_value(level ** (1 / count), df)
    widest = critical_value(1 - (1 - level) / count, df)
    if method == "bonferroni":
        return np.minimum(count * plain, 1), widest
    if method == "fdr":
        return stats.false_discovery_control(plain), widest
    if method == "holm":
        order, stepped = np.argsort(plain), np.empty(count)
        stepped[order] = np.maximum.accumulate(plain[order] * np.arange(count, 0, -1))
        return np.minimum(stepped, 1), widest
    tail = _range_tail(n_means) if method == "tukey" else _maximum_tail(correlation, generator)
    p_values = np.clip(_studentised(tail, sizes, df), plain, np.minimum(count * plain, 1))
    return p_values, _inverted(tail, 1 - level, df, widest)


def _tabulated(grid: Vector, tails: Vector) -> _Tail:
    spline = interpolate.CubicSpline(grid, np.log(np.maximum(tails, 1e-300)))
    return lambda sizes: np.exp(spline(np.minimum(sizes, _SIZES[-1])))


def _range_tail(count: int) -> _Tail:
    """Of the largest standardised difference among `count` independent normal means."""
    ranges = np.sqrt(2) * _SIZES[:, None]
    top = ranges / 2 + np.linspace(-9, 9, 241)
    below = special.ndtr(top)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((count - 1) * np.log1p(-special.ndtr(top - ranges) / below))
    return _tabulated(_SIZES, count * np.trapezoid(stats.norm.pdf(top) * below ** (count - 1) * outside, top))


def _maximum_tail(correlation: Matrix, generator: np.random.Generator) -> _Tail:
    """Of the largest of correlated normal sizes. The direction is sampled, and the length integrated exactly."""
    values, vectors = np.linalg.eigh(correlation)
    root = vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])
    directions = special.ndtri(stats.qmc.Sobol(root.shape[1], rng=generator).random(_DIRECTIONS).clip(1e-12))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    reaches = np.concatenate([np.abs(some @ root.T).max(axis=1) for some in np.split(directions, 32)])
    reaches = np.sort(reaches).reshape(_BINS, -1).mean(axis=1)
    grid = _SIZES[::4]
    return _tabulated(grid, special.chdtrc(root.shape[1], np.square(grid[:, None] / reaches)).mean(axis=1))


def _studentised(tail: _Tail, sizes: Vector, df: Vector) -> Vector:
    """The tail once the scale is estimated, by the trapezoid rule in its logarithm."""
    df = np.minimum(df, 1e9)[:, None]
    low, high = (np.log(np.maximum(special.chdtri(df, end) / df, 1e-40)) for end in (1 - 1e-15, 1e-15))
    logs = low + (high - low) * np.linspace(0, 1, _SCALE_NODES)
    density = np.exp(df / 2 * (logs - np.expm1(logs)))
    return np.asarray(np.sum(density * tail(sizes[:, None] * np.exp(logs / 2)), axis=1) / density.sum(axis=1))


def _inverted(tail: _Tail, chance: float, df: Vector, most: Vector) -> Vector:
    distinct, first, where = np.unique(df, return_index=True, return_inverse=True)
    low, high = np.zeros(len(distinct)), most[first]
    for _ in range(36):
        is_below = _studentised(tail, middle := (low + high) / 2, distinct) > chance
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.asarray(high[where])
