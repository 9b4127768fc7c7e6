"""Quadratic penalties b'S(theta)b / 2, which are also Gaussian priors with precision S."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.linalg.symmetric import NO_ENTRIES, Entries
from core.stored import Storable


class Penalty(Storable, ABC):
    """One term's S, on a fixed pattern of entries. Its parameters are unbounded."""

    @property
    @abstractmethod
    def is_log_precision(self) -> Mask:
        """For each parameter, whether it is the logarithm of a precision, so that infinity removes an effect."""

    @property
    @abstractmethod
    def penalised(self) -> Indices:
        """The coefficients on which S is positive definite. It is zero on the rest."""

    @property
    @abstractmethod
    def pattern(self) -> tuple[Indices, Indices]:
        """The rows and columns of the entries, in both triangles."""

    @abstractmethod
    def start(self, information: Vector) -> Vector:
        """Parameters that about halve the effects, given the diagonal of their information."""

    @abstractmethod
    def values(self, theta: Vector) -> Vector: ...

    @abstractmethod
    def derivatives(self, theta: Vector) -> Matrix:
        """Of `values`, with a row for each parameter."""

    @abstractmethod
    def log_determinant(self, theta: Vector) -> tuple[float, Vector]:
        """Over the penalised coefficients, with its gradient."""

    @abstractmethod
    def solve(self, theta: Vector, right: Matrix) -> Matrix:
        """The pseudo-inverse of S times each column."""

    @property
    def reach(self) -> Vector:
        """How far each parameter may go from its start; infinite for one that has units."""
        return np.full(len(self.is_log_precision), 25.0)

    def guess(self, effects: Vector, information: Vector) -> Vector | None:
        """Parameters by moments, from unshrunk effects over sqrt(phi), taken to be independent."""
        return None

    def pulls(self, theta: Vector, coefficients: Vector) -> Matrix:
        """dS/dtheta_j b, a row for each j."""
        rows, columns = self.pattern
        products = self.derivatives(theta) * coefficients[columns]
        return np.array([np.bincount(rows, product, len(coefficients)) for product in products])

    def rounding(self, theta: Vector, standardised: Vector) -> float:
        """How much cancellation blurs the Laplace criterion, from b / sqrt(phi)."""
        return 0.0

    def traces(self, theta: Vector, entries: Vector) -> Vector:
        """tr(V dS/dtheta_j), from V's entries on the pattern."""
        return np.asarray(self.derivatives(theta) @ entries)

    @property
    def has_several_modes(self) -> bool:
        """Whether small samples often give the criterion more than one maximum."""
        return False

    def reflected(self, theta: Vector, vanishing: Mask) -> Vector | None:
        """Other parameters to try while those in `vanishing` head for a boundary that is only the parametrisation's."""
        return None

    def bend(self, theta: Vector, entries: Vector, standardised: Vector) -> Matrix | float:
        """Curvature of the Laplace criterion that the average information misses, from V and b / sqrt(phi)."""
        return 0.0


@dataclass(frozen=True, eq=False)
class DiagonalPenalty(Penalty):
    """S = diag(sum_j exp(theta_j) diagonals[j]). Smooths take this form in the eigenbasis of their penalty."""

    diagonals: Matrix

    @property
    def is_log_precision(self) -> Mask:
        return np.ones(len(self.diagonals), bool)

    @cached_property
    def penalised(self) -> Indices:
        return np.flatnonzero(self.diagonals.any(axis=0))

    @property
    def pattern(self) -> tuple[Indices, Indices]:
        return self.penalised, self.penalised

    @cached_property
    def _weights(self) -> Matrix:
        return self.diagonals[:, self.penalised]

    def start(self, information: Vector) -> Vector:
        usable = (self.diagonals > 0) & (information > 1e-12 * information.max())
        ratios = [information[used] / row[used] for row, used in zip(self.diagonals, usable, strict=True)]
        return np.log([1.5 * np.median(ratio) if len(ratio) else 1.0 for ratio in ratios])

    def values(self, theta: Vector) -> Vector:
        return np.asarray(np.exp(theta) @ self._weights)

    def derivatives(self, theta: Vector) -> Matrix:
        return np.asarray(np.exp(theta)[:, None] * self._weights)

    def log_determinant(self, theta: Vector) -> tuple[float, Vector]:
        values = self.values(theta)
        return float(np.log(values).sum()), self.derivatives(theta) @ (1 / values)

    def solve(self, theta: Vector, right: Matrix) -> Matrix:
        solution = np.zeros_like(right)
        solution[self.penalised] = right[self.penalised] / self.values(theta)[:, None]
        return solution


@dataclass(frozen=True, eq=False)
class PlacedPenalty:
    penalty: Penalty
    coefficients: slice
    parameters: slice

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        rows, columns = self.penalty.pattern
        return rows + self.coefficients.start, columns + self.coefficients.start


class Penalties:
    """Every penalty of a model, placed among its `size` coefficients."""

    def __init__(self, size: int, penalties: Sequence[tuple[slice, Penalty]]) -> None:
        self.size = size
        self.placed: list[PlacedPenalty] = []
        self.n_parameters = 0
        self.is_penalised = np.zeros(size, bool)
        for coefficients, penalty in penalties:
            parameters = slice(self.n_parameters, self.n_parameters + len(penalty.is_log_precision))
            self.placed.append(PlacedPenalty(penalty, coefficients, parameters))
            self.n_parameters = parameters.stop
            self.is_penalised[penalty.penalised + coefficients.start] = True
        self._rows = np.concatenate([NO_ENTRIES.rows, *(each.pattern[0] for each in self)])
        self._columns = np.concatenate([NO_ENTRIES.columns, *(each.pattern[1] for each in self)])

    def __iter__(self) -> Iterator[PlacedPenalty]:
        return iter(self.placed)

    @cached_property
    def is_log_precision(self) -> Mask:
        return np.concatenate([np.zeros(0, bool), *(each.penalty.is_log_precision for each in self)])

    @cached_property
    def reach(self) -> Vector:
        return np.concatenate([np.zeros(0), *(each.penalty.reach for each in self)])

    def pulls(self, theta: Vector, coefficients: Vector) -> Matrix:
        """dS/dtheta_j b, a column for each j."""
        pulls = np.zeros((self.n_parameters, self.size))
        for each in self:
            own = each.penalty.pulls(theta[each.parameters], coefficients[each.coefficients])
            pulls[each.parameters, each.coefficients] = own
        return pulls.T

    def start(self, information: Vector) -> Vector:
        sizes = np.abs(information)
        return np.concatenate([np.zeros(0), *(each.penalty.start(sizes[each.coefficients]) for each in self)])

    def entries(self, theta: Vector) -> Entries:
        values = [each.penalty.values(theta[each.parameters]) for each in self]
        return Entries(self._rows, self._columns, np.concatenate([NO_ENTRIES.values, *values]))
