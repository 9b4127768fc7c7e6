"""The covariance of a quantile regression's coefficients (Koenker, 2005, chapter 3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.linalg.symmetric import DenseFactor
from core.models.quantile.columns import Columns, cross_product, quadratic_forms, weighted
from core.models.quantile.solver import solve
from core.progress import Run

ErrorMethod: TypeAlias = Literal["window", "kernel", "nid", "bootstrap", "none"]
_REACH = 5
"""In bandwidths, beyond which a row's density is negligible."""


@dataclass(frozen=True, eq=False)
class Spread:
    """A covariance, and the degrees of freedom that its own error leaves a contrast."""

    covariance: Matrix
    most_df: float
    noise: tuple[Matrix, Matrix, Columns, Vector] | None = None
    """For the variance c'Vc, a row x with the density f adds the error 2 f (c'Ax) (c'Bx). These are A, B, x and f."""

    def mapped(self, basis: Matrix) -> "Spread":
        """Of `basis` times the coefficients."""
        noise = self.noise and (basis @ self.noise[0], basis @ self.noise[1], *self.noise[2:])
        return Spread(basis @ self.covariance @ basis.T, self.most_df, noise)

    @property
    def std_errors(self) -> Vector:
        return np.asarray(np.sqrt(np.maximum(self.covariance.diagonal(), 0)))

    @property
    def dfs(self) -> Vector:
        """Satterthwaite's, for each coefficient."""
        if self.noise is None:
            return np.full(len(self.covariance), float(self.most_df))
        first, second, columns, densities = self.noise
        with np.errstate(all="ignore"):
            shares = (columns.T @ first.T) * (columns.T @ (second.T / self.covariance.diagonal()))
            dfs = 1 / (2 * np.square(densities) @ np.square(shares, out=shares))
        return np.asarray(np.clip(np.nan_to_num(dfs, nan=np.inf), 1, max(self.most_df, 1)))


def bandwidth(probability: float, n_rows: int) -> float:
    """Hall and Sheather's, in probability, halved until it fits within (0, 1)."""
    z = special.ndtri(probability)
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    width = (special.ndtri(0.975) ** 2 * 1.5 * density**2 / (2 * z * z + 1) / n_rows) ** (1 / 3)
    while width >= min(probability, 1 - probability):
        width /= 2
    return float(width)


def kernel_densities(residuals: Vector, probability: float) -> Vector:
    """Powell's estimate of each row's density at its quantile, with quantreg's normal reference for the bandwidth."""
    width, spread = bandwidth(probability, len(residuals)), residuals.std(ddof=1)
    low, high = np.quantile(residuals, [0.25, 0.75])
    robust = (high - low) / 1.34
    scale = min(spread, robust) if robust > 1e-8 * np.abs(residuals).mean() else spread
    scale = max(scale * (special.ndtri(probability + width) - special.ndtri(probability - width)), 1e-100)
    return _normal_densities(residuals, scale)


def window_spread(columns: Columns, residuals: Vector, probability: float) -> Spread:
    """Powell's sandwich, with a kernel as wide as the residuals that lie within the bandwidth of the quantile."""
    (size, n_rows), width = columns.shape, bandwidth(probability, len(residuals))
    gram = cross_product(columns, np.ones(n_rows))
    # The fit passes through as many rows as it has coefficients, so those say nothing of the density.
    free = residuals[np.argpartition(np.abs(residuals), size - 1)[size:]]
    low, high = np.quantile(free, [probability - width, probability + width])
    usual = float(np.abs(free).mean())
    sparsity = max((high - low) / (2 * width) if high - low > 1e-8 * usual else 3 * usual, 1e-100)
    # The variance of a uniform kernel on the window, plus that of the row's own fitted quantile.
    leverages = quadratic_forms(columns, np.linalg.inv(gram))
    scales = sparsity * np.sqrt(width**2 / 3 + probability * (1 - probability) * leverages / 2)
    near = np.flatnonzero(np.abs(residuals) < _REACH * scales)
    some, densities = columns[:, near], _normal_densities(residuals[near], scales[near])
    inverse = _inverse(cross_product(some, densities))
    covariance = probability * (1 - probability) * inverse @ gram @ inverse
    return Spread(covariance, n_rows - size, (inverse, covariance, some, densities))


def spread_of(
    columns: Columns, residuals: Vector, probability: float, method: ErrorMethod, replicates: int, run: Run
) -> Spread:
    size, n_rows = columns.shape
    if method == "window":
        return window_spread(columns, residuals, probability)
    if method == "none":
        return Spread(np.full((size, size), np.nan), n_rows - size)
    if method == "bootstrap":

        def refit(weights: Vector, generator: np.random.Generator) -> Vector:
            return solve(weighted(columns, weights), residuals * weights, probability, generator, np.zeros(size))

        return Spread(np.atleast_2d(np.cov(reweighted(refit, replicates, n_rows, run).T)), n_rows - size)
    if method == "kernel":
        densities = kernel_densities(residuals, probability)
    else:
        width, generator = bandwidth(probability, n_rows), run.generator()
        low, high = (
            solve(columns, residuals, probability + side * width, generator, None, run.progress) for side in (-1, 1)
        )
        gaps = (high - low) @ columns
        densities = np.divide(2 * width, gaps, out=np.zeros(n_rows), where=gaps > 1e-7 * np.median(np.abs(residuals)))
    inverse, gram = _inverse(cross_product(columns, densities)), cross_product(columns, np.ones(n_rows))
    return Spread(probability * (1 - probability) * inverse @ gram @ inverse, n_rows - size)


def reweighted(refit: Callable[[Vector, np.random.Generator], Matrix], count: int, n_rows: int, run: Run) -> Matrix:
    """A bootstrap by exponential weights which, unlike resampled rows, never loses a rare level."""
    draws = []
    for at in range(count):
        run.progress(at / count, "resampling")
        generator = run.generator(1, at)
        draws.append(refit(generator.exponential(size=n_rows), generator))
    return np.array(draws)


def _normal_densities(residuals: Vector, scales: Vector | float) -> Vector:
    sizes = np.minimum(np.abs(residuals) / scales, 30)
    return np.asarray(np.exp(-np.square(sizes) / 2) / (scales * np.sqrt(2 * np.pi)))


def _inverse(bread: Matrix) -> Matrix:
    """NaN if the rows with a density do not determine every coefficient."""
    factor = DenseFactor.of(bread.copy())
    if factor is None or factor.lower.diagonal().min() ** 2 <= 1e-13 * bread.diagonal().max():
        return np.full(bread.shape, np.nan)
    return factor.inverse().matrix
