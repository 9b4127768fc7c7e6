"""The Laplace criterion of a Gaussian model whose errors are correlated within subjects, with covariance phi R."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.laplace import Laplace, Point
from core.linalg.objective import Expansion, NormalDispersion, Quadratic
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric

_STEP = 1e-5


class Subjects(NamedTuple):
    """Those with the same number of rows, s, so that they can be stacked."""

    rows: Indices
    """Of shape (subjects, s)."""
    patterns: Indices
    """The distinct sets of visits, of shape (patterns, s)."""
    pattern_of: Indices

    def blocks(self, matrix: Matrix) -> Matrix:
        return np.asarray(matrix[self.patterns[:, :, None], self.patterns[:, None, :]])


def stack_subjects(subjects: Indices, visits: Indices) -> list[Subjects]:
    order, sizes = np.lexsort((visits, subjects)), np.bincount(subjects)
    starts, stacks = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes[sizes > 0]):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        stacks.append(Subjects(rows, *np.unique(visits[rows], axis=0, return_inverse=True)))
    return stacks


@dataclass(frozen=True, eq=False)
class CorrelatedRows:
    """The dense model matrix and the response, both times the square roots of the weights."""

    columns: Matrix
    response: Vector
    log_weights: float
    subjects: Indices
    visits: Indices
    matrix: Callable[[Vector], Matrix]
    """R over all visits, from its parameters, or from each row of them."""
    start: Vector
    reach: Vector

    @cached_property
    def stacks(self) -> list[Subjects]:
        return stack_subjects(self.subjects, self.visits)

    def slopes(self, parameters: Vector) -> Matrix:
        steps = _STEP * np.eye(len(parameters))
        return np.asarray((self.matrix(parameters + steps) - self.matrix(parameters - steps)) / (2 * _STEP))


class _Whitened(Expansion):
    """The generalised sum of squares for one R."""

    def __init__(self, rows: CorrelatedRows, matrix: Matrix, coefficients: Vector) -> None:
        self.rows, self.coefficients = rows, coefficients
        blocks = [stack.blocks(matrix) for stack in rows.stacks]
        self.patterns = [np.linalg.inv(block) for block in blocks]
        self.inverses = [each[stack.pattern_of] for stack, each in zip(rows.stacks, self.patterns, strict=True)]
        self.log_determinant = sum(
            float(np.linalg.slogdet(block)[1][stack.pattern_of].sum())
            for stack, block in zip(rows.stacks, blocks, strict=True)
        )
        self.columns, self._residuals = self.solve(rows.columns), rows.response - rows.columns @ coefficients
        self.value = -float(self._residuals @ self.solve(self._residuals[:, None])[:, 0]) / 2

    def solve(self, right: Matrix) -> Matrix:
        solved = np.empty_like(right)
        for stack, inverse in zip(self.rows.stacks, self.inverses, strict=True):
            solved[stack.rows] = inverse @ right[stack.rows]
        return solved

    @cached_property
    def gradient(self) -> Vector:
        return np.asarray(self._residuals @ self.columns)

    @cached_property
    def information(self) -> Symmetric:
        return DenseSymmetric(self.rows.columns.T @ self.columns)

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        return np.zeros(len(self.coefficients))


@dataclass(frozen=True, eq=False)
class CorrelatedLaplace(Laplace):
    """Its parameters are those of the penalties, then those of R."""

    rows: CorrelatedRows = field(kw_only=True)

    @property
    def reach(self) -> Vector:
        return np.concatenate([super().reach, self.rows.reach])

    def origin(self, start: Expansion) -> Vector:
        return np.concatenate([super().origin(start), self.rows.start])

    def at(self, parameters: Vector, start: Expansion) -> Point:
        count = self.penalties.n_parameters
        whitened = _Whitened(self.rows, self.rows.matrix(parameters[count:]), start.coefficients)
        dispersion = NormalDispersion(len(self.rows.response), (self.rows.log_weights - whitened.log_determinant) / 2)
        criterion = replace(self, objective=Quadratic(whitened, dispersion))
        plain = Laplace.at(criterion, parameters[:count], whitened)
        return _CorrelatedPoint(criterion, parameters, plain.prior, plain.mode, whitened)


@dataclass(frozen=True, eq=False)
class _CorrelatedPoint(Point):
    whitened: _Whitened

    @cached_property
    def gradient(self) -> Vector:
        """In R, the gradient is (u u' / phi + W X V X' W - W) / 2, with W the inverse of R and u = W r."""
        whitened = self.whitened
        spread = whitened.columns @ self.inverse.block(np.arange(len(self.coefficients)))
        wanted = self._summed(self._scores, self._scores / self.phi) + self._summed(spread, whitened.columns)
        for stack, inverse in zip(whitened.rows.stacks, whitened.patterns, strict=True):
            cells, counts = (
                stack.patterns[:, :, None] * len(wanted) + stack.patterns[:, None],
                np.bincount(stack.pattern_of),
            )
            wanted -= np.bincount(cells.ravel(), (inverse.T * counts).T.ravel(), wanted.size).reshape(wanted.shape)
        return np.concatenate([self._direct_gradient, np.tensordot(self._slopes, wanted) / 2])

    @cached_property
    def curvature(self) -> Matrix:
        """The average information. The secants learn how R's parameters and the penalties' interact."""
        curvature, own, whitened = super().curvature, slice(len(self.theta), None), self.whitened
        moved = (self._slopes @ self._by_visit(self._scores)[:, :, 0])[
            :, whitened.rows.visits, whitened.rows.subjects
        ].T
        projected, slopes = whitened.columns.T @ moved, self.log_phi_slopes[own]
        unexplained = moved.T @ whitened.solve(moved) - projected.T @ self.mode.factor.solve(projected)
        curvature[own, own] = (unexplained / 2 + np.outer(slopes, slopes) * self.penalised_value) / self.phi
        return curvature

    @property
    def log_phi_slopes(self) -> Vector:
        gains = np.tensordot(self._slopes, self._summed(self._scores, self._scores)) / 2
        return np.concatenate([super().log_phi_slopes[: len(self.theta)], gains / self.penalised_value])

    def information_slopes(self, columns: Matrix) -> Matrix:
        pushed, width = self._by_visit(self.whitened.columns @ columns), columns.shape[1]
        slopes = [
            -pushed.reshape(-1, width).T @ np.tensordot(each, pushed, 1).reshape(-1, width) for each in self._slopes
        ]
        return np.concatenate([super().information_slopes(columns), slopes])

    @cached_property
    def _slopes(self) -> Matrix:
        return self.whitened.rows.slopes(self.parameters[len(self.theta) :])

    @cached_property
    def _scores(self) -> Matrix:
        rows = self.whitened.rows
        return self.whitened.solve((rows.response - rows.columns @ self.coefficients)[:, None])

    def _summed(self, left: Matrix, right: Matrix) -> Matrix:
        """The sum over subjects of their rows of `left` times those of `right`, by visit."""
        count = self._slopes.shape[1]
        return np.asarray(self._by_visit(left).reshape(count, -1) @ self._by_visit(right).reshape(count, -1).T)

    def _by_visit(self, columns: Matrix) -> Matrix:
        """Of shape (visits, subjects, columns), with zeros for the visits that a subject missed."""
        rows = self.whitened.rows
        table = np.zeros((self._slopes.shape[1], rows.subjects.max() + 1, columns.shape[1]))
        table[rows.visits, rows.subjects] = columns
        return table
