"""The prior of one grouping's effects: the same covariance matrix for every level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.linalg.penalty import Penalty

# Beyond this, a nearly singular covariance has an inverse that rounding spoils.
_CORRELATED_REACH = 15.0
_FEWEST_FOR_MOMENTS = 500


@dataclass(frozen=True, eq=False)
class LevelCovariance(Penalty):
    """Sigma = L L'. The parameters are -2 log L[j, j], then the entries below the diagonal.

    Two effects are correlated when they have the same number in `sets`.
    """

    n_levels: int
    sets: Indices

    @cached_property
    def _linked(self) -> tuple[Indices, ...]:
        return np.nonzero(self.sets[:, None] == self.sets)

    @cached_property
    def below(self) -> tuple[Indices, ...]:
        return np.nonzero(np.tril(self.sets[:, None] == self.sets, -1))

    @property
    def is_log_precision(self) -> Mask:
        return np.arange(len(self.sets) + len(self.below[0])) < len(self.sets)

    @property
    def reach(self) -> Vector:
        reach = np.where(self.is_log_precision, super().reach, np.inf)
        reach[np.concatenate(self.below)] = _CORRELATED_REACH
        return reach

    @cached_property
    def penalised(self) -> Indices:
        return np.arange(self.n_levels * len(self.sets))

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        firsts = np.arange(self.n_levels)[:, None] * len(self.sets)
        return (firsts + self._linked[0]).ravel(), (firsts + self._linked[1]).ravel()

    def start(self, information: Vector) -> Vector:
        typical = information.reshape(self.n_levels, -1).mean(axis=0)
        return np.concatenate([np.log(np.where(typical > 0, typical, 1) / 2), np.zeros(len(self.below[0]))])

    def guess(self, effects: Vector, information: Vector) -> Vector | None:
        if self.n_levels < _FEWEST_FOR_MOMENTS:
            return None
        effects, noise = effects.reshape(self.n_levels, -1), 1 / information.reshape(self.n_levels, -1)
        least = variances = 0.1 / information.reshape(self.n_levels, -1).mean(axis=0)
        for _ in range(3):
            weights = 1 / (variances + noise)
            weighted = weights * effects
            moments = (weighted.T @ weighted - np.diag((weights**2 * noise).sum(axis=0))) / (weights.T @ weights)
            variances = np.maximum(moments.diagonal(), least)
        correlation = np.where(self.sets[:, None] == self.sets, moments / np.sqrt(np.outer(variances, variances)), 0)
        np.fill_diagonal(correlation, 1)
        if not np.linalg.eigvalsh(correlation)[0] > 0.1:
            correlation = np.eye(len(variances))
        root = np.sqrt(variances)[:, None] * np.linalg.cholesky(correlation)
        return np.concatenate([-2 * np.log(root.diagonal()), root[self.below]])

    def root(self, theta: Vector) -> Matrix:
        root = np.diag(np.exp(-theta[: len(self.sets)] / 2))
        root[self.below] = theta[len(self.sets) :]
        return root

    def values(self, theta: Vector) -> Vector:
        inverse = np.linalg.inv(self.root(theta))
        return np.tile((inverse.T @ inverse)[self._linked], self.n_levels)

    def derivatives(self, theta: Vector) -> Matrix:
        return np.tile(self._precision_slopes(theta)[:, self._linked[0], self._linked[1]], self.n_levels)

    def pulls(self, theta: Vector, coefficients: Vector) -> Matrix:
        return np.asarray(coefficients.reshape(self.n_levels, -1) @ self._precision_slopes(theta)).reshape(
            len(theta), -1
        )

    def traces(self, theta: Vector, entries: Vector) -> Vector:
        return np.asarray(self._precision_slopes(theta)[:, self._linked[0], self._linked[1]] @ self._summed(entries))

    def log_determinant(self, theta: Vector) -> tuple[float, Vector]:
        slopes = self.n_levels * self.is_log_precision
        return float(slopes @ theta), slopes.astype(float)

    def solve(self, theta: Vector, right: Matrix) -> Matrix:
        root = self.root(theta)
        return np.asarray(right.T.reshape(-1, len(root)) @ (root @ root.T)).reshape(right.shape[::-1]).T

    @property
    def has_several_modes(self) -> bool:
        return len(self.sets) > 1

    def reflected(self, theta: Vector, vanishing: Mask) -> Vector | None:
        """L[j, j] cannot pass through zero, but turning the signs of the rest of its column does the same."""
        turned = np.concatenate([np.zeros(len(self.sets), bool), vanishing[self.below[1]]])
        return np.where(turned, -theta, theta) if turned.any() else None

    def bend(self, theta: Vector, entries: Vector, standardised: Vector) -> Matrix:
        """Sigma is quadratic in L, so a wish for less variance curves the criterion even where L is zero."""
        root, effects = self.root(theta), standardised.reshape(self.n_levels, -1)
        inverse, moments = np.linalg.inv(root), np.zeros_like(root)
        moments[self._linked] = self._summed(entries) + (effects.T @ effects)[self._linked]
        shortfall = inverse.T @ (self.n_levels * np.eye(len(root)) - inverse @ moments @ inverse.T) @ inverse
        values, vectors = np.linalg.eigh(shortfall)
        slopes = self._root_slopes(root) * ~self.is_log_precision[:, None, None]
        return np.asarray(np.einsum("jac,ab,kbc->jk", slopes, (vectors * np.maximum(values, 0)) @ vectors.T, slopes))

    def _summed(self, entries: Vector) -> Vector:
        return np.asarray(np.ones(self.n_levels) @ entries.reshape(self.n_levels, -1))

    def _root_slopes(self, root: Matrix) -> Matrix:
        diagonal = np.arange(len(root))
        rows, columns = (np.concatenate([diagonal, part]) for part in self.below)
        slopes = np.zeros((len(rows), *root.shape))
        slopes[np.arange(len(rows)), rows, columns] = np.where(rows == columns, -root[rows, columns] / 2, 1)
        return slopes

    def _precision_slopes(self, theta: Vector) -> Matrix:
        root = self.root(theta)
        inverse = np.linalg.inv(root)
        half = -inverse.T @ (inverse @ self._root_slopes(root) @ inverse)
        return np.asarray(half + half.transpose(0, 2, 1))
