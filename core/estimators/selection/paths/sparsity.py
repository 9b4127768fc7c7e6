"""Convex penalties, and the minimum of a quadratic under each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.selection import kernels
from core.linalg.symmetric import DenseFactor

_MOST_ROUNDS = 200
_JITTER = 1e-9


class PathPenalty(ABC):
    """A penalty at lambda = 1."""

    @property
    @abstractmethod
    def unscreened(self) -> Mask:
        """The columns that are fitted whatever lambda is."""

    @abstractmethod
    def take(self, columns: Indices) -> "PathPenalty": ...

    @abstractmethod
    def value(self, coefficients: Vector) -> float: ...

    @abstractmethod
    def entry(self, slope: Vector, coefficients: Vector) -> Vector:
        """For each column that is 0, the lambda below which this slope of the log-likelihood would move it."""

    @abstractmethod
    def minimise(self, gram: Matrix, slope: Vector, start: Vector, level: float, tolerance: float) -> Vector:
        """The b that minimises d'Hd / 2 - slope'd + level * penalty(b), where d = b - start."""

    @abstractmethod
    def degrees_of_freedom(self, gram: Matrix, coefficients: Vector, level: float) -> float: ...


@dataclass(frozen=True, eq=False)
class Sparsity(PathPenalty):
    """sum(lasso |b|) + sum(ridge b^2) / 2 + sum over groups of (group |b|_2 + exclusive |b|_1^2 / 2)."""

    weights: Matrix
    """The rows lasso, ridge, group and exclusive. The last two are the same within a group."""
    groups: Indices
    """Numbered from 0. Where `group` is not 0, a group's columns are adjacent."""

    @classmethod
    def none(cls, size: int) -> "Sparsity":
        return cls(np.zeros((4, size)), np.arange(size))

    @cached_property
    def unscreened(self) -> Mask:
        return np.asarray(~self.weights.any(axis=0))

    def take(self, columns: Indices) -> "Sparsity":
        weights = np.ascontiguousarray(self.weights[:, columns])
        return Sparsity(weights, np.unique(self.groups[columns], return_inverse=True)[1])

    def value(self, coefficients: Vector) -> float:
        lasso, ridge, group, exclusive = self.weights
        sizes = np.abs(coefficients)
        total = sizes @ (lasso + ridge * sizes / 2)
        if self._is_grouped:
            lengths = np.maximum(self._lengths(coefficients), 1e-300)
            total += sizes @ (group * sizes / lengths + exclusive * self._sums(sizes) / 2)
        return float(total)

    def entry(self, slope: Vector, coefficients: Vector) -> Vector:
        lasso, _, group, exclusive = self.weights
        pull, resistance = np.abs(slope), lasso
        if self._is_grouped:
            pull = np.where(group > 0, self._lengths(slope), pull)
            resistance = lasso + group + exclusive * self._sums(np.abs(coefficients))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(pull > 0, pull / resistance, 0.0)

    def minimise(self, gram: Matrix, slope: Vector, start: Vector, level: float, tolerance: float) -> Vector:
        coefficients, slope, weights = start.copy(), slope.copy(), level * self.weights
        # Sweeps that cost about as much as a Newton step.
        sweeps = 10 + int(np.count_nonzero(start)) // 8
        for _ in range(_MOST_ROUNDS):
            if kernels.descend(gram, slope, coefficients, self._starts, weights, self.groups, tolerance, sweeps):
                break
            self._step_on_support(gram, slope, coefficients, level)
        return coefficients

    def degrees_of_freedom(self, gram: Matrix, coefficients: Vector, level: float) -> float:
        """tr (H + P)^-1 H on the support, where P is the penalty's curvature: for the lasso, a count."""
        support = self.support(coefficients)
        if not self.weights[1:].any():
            return len(support)
        information = gram[np.ix_(support, support)]
        factor = jittered(information + level * self.derivatives(coefficients, support)[1])
        return float(np.sum(factor.inverse().matrix * information)) if factor else np.nan

    def support(self, coefficients: Vector) -> Indices:
        return np.flatnonzero((coefficients != 0) | self.unscreened)

    def derivatives(self, coefficients: Vector, support: Indices) -> tuple[Vector, Matrix]:
        """The penalty's gradient and Hessian on the support, where it is smooth."""
        lasso, ridge, group, exclusive = self.weights[:, support]
        own, signs = coefficients[support], np.sign(coefficients[support])
        gradient, hessian = lasso * signs + ridge * own, np.diag(ridge)
        if self._is_grouped:
            lengths = np.maximum(self._lengths(coefficients)[support], 1e-300)
            unit, together = own / lengths, self.groups[support] == self.groups[support, None]
            gradient += group * unit + exclusive * self._sums(np.abs(coefficients))[support] * signs
            hessian += np.diag(group / lengths)
            hessian += together * (np.outer(exclusive * signs, signs) - np.outer(group / lengths * unit, unit))
        return gradient, hessian

    def _step_on_support(self, gram: Matrix, slope: Vector, coefficients: Vector, level: float) -> None:
        """A Newton step, in place, which gets through correlated columns far sooner than coordinates do."""
        support = self.support(coefficients)
        gradient, hessian = self.derivatives(coefficients, support)
        rows, before = gram[support], self.value(coefficients)
        factor = jittered(rows[:, support] + level * hessian)
        if factor is None:
            return
        own, step = coefficients[support], factor.solve(slope[support] - level * gradient)
        has_kink = (self.weights[0] + self.weights[3])[support] > 0
        crossing = has_kink & (own * (own + step) < 0)
        first_zero = np.min(-own[crossing] / step[crossing], initial=1.0)
        for length in (1.0, 0.3, 0.1, first_zero):
            trial = coefficients.copy()
            trial[support] = np.where(
                has_kink & (own * (own + length * step) <= 1e-14 * own**2), 0, own + length * step
            )
            change = trial[support] - own
            bent = np.dot(change, rows)
            if change @ (bent[support] / 2 - slope[support]) + level * (self.value(trial) - before) < 0:
                coefficients[:] = trial
                slope -= bent
                return

    @cached_property
    def _is_grouped(self) -> bool:
        return bool(self.weights[2:].any())

    @cached_property
    def _starts(self) -> Indices:
        continues = (np.diff(self.groups, prepend=-1) == 0) & (self.weights[2] > 0)
        return np.append(np.flatnonzero(~continues), len(self.groups))

    def _sums(self, values: Vector) -> Vector:
        return np.bincount(self.groups, values)[self.groups]

    def _lengths(self, values: Vector) -> Vector:
        return np.asarray(np.sqrt(self._sums(values**2)))


def jittered(matrix: Matrix, jitter: float = _JITTER) -> DenseFactor | None:
    """The factor of a matrix that may be singular, but not indefinite."""
    enlarged = np.array(matrix, order="C")
    diagonal = matrix.diagonal()
    np.fill_diagonal(enlarged, np.where(diagonal == 0, 1, diagonal * (1 + jitter)))
    return DenseFactor.of(enlarged)
