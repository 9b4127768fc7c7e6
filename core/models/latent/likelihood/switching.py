"""How units come by their states: by a Markov chain, or each on its own.

Coefficients may have leading axes, one entry for each of several points, and all that follows from them has those too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, TypeAlias

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.penalty import Penalties, Penalty
from core.numerics.threads import chunks

UnitScores: TypeAlias = Callable[[slice], Matrix]
"""Each unit's gradient of its log density in each state, of shape (..., states, width, units)."""
_ENTRIES_IN_A_CHUNK, _SHORTEST_CHUNK = 200_000, 250


class Posterior(ABC):
    """The states given the data. The complete likelihood is that of the data and the states together."""

    @property
    @abstractmethod
    def value(self) -> Vector:
        """The log-likelihood of the data."""

    @property
    @abstractmethod
    def probabilities(self) -> Matrix:
        """Of shape (..., states, units)."""

    @abstractmethod
    def predicted(self) -> Matrix:
        """The same, before each unit's own responses are seen."""

    @property
    @abstractmethod
    def gradient(self) -> Matrix:
        """In the switching coefficients."""

    @abstractmethod
    def information(self, *, safe: bool = False) -> Matrix:
        """The expected information of the complete likelihood, in the switching coefficients."""

    def with_best_beginning(self, coefficients: Vector) -> Vector:
        """These switching coefficients, with those of any initial distribution at their best given this posterior."""
        return coefficients

    @abstractmethod
    def score_covariance(self, scores: UnitScores, width: int) -> Matrix:
        """Of the complete likelihood's gradient: `width` columns for each state, then the switching coefficients."""


@dataclass(frozen=True, eq=False)
class Logits:
    """Log odds that share one design and have their own coefficients."""

    matrix: Matrix
    """A row for each unit, or a single row when there are no covariates."""
    penalties: Penalties

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def is_constant(self) -> bool:
        return len(self.matrix) == 1

    def take(self, units: Indices | slice) -> "Logits":
        return self if self.is_constant else replace(self, matrix=self.matrix[units])

    @cached_property
    def columns(self) -> Matrix:
        return np.ascontiguousarray(self.matrix.T)

    @cached_property
    def mean_squares(self) -> Vector:
        return np.asarray(np.square(self.matrix).mean(axis=0))

    @cached_property
    def constant(self) -> Vector:
        """The unpenalised coefficients that come nearest to log odds of 1 in every row."""
        free, coefficients = ~self.penalties.is_penalised, np.zeros(self.width)
        coefficients[free] = np.linalg.lstsq(self.matrix[:, free], np.ones(len(self.matrix)))[0]
        return coefficients

    def cross_product(self, weights: Matrix) -> Matrix:
        """From weights of shape (..., logits, logits, rows)."""
        leading, count, total = (
            weights.shape[:-3],
            weights.shape[-2],
            np.zeros((*weights.shape[:-1], self.width, self.width)),
        )
        for rows in chunks(slice(0, len(self.matrix)), chunk_length(total.size // self.width)):
            total += (weights[..., None, rows] * self.columns[:, rows]) @ self.matrix[rows]
        return total.swapaxes(-3, -2).reshape(*leading, count * self.width, count * self.width)


class Switching(ABC):
    """Its coefficients are those of each logit in turn, then any others."""

    n_states: int
    n_units: int
    logits: Logits
    is_serial: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_logits(self) -> int: ...

    @property
    def size(self) -> int:
        return self.n_logits * self.logits.width

    @abstractmethod
    def posterior(self, log_densities: Matrix, coefficients: Matrix) -> Posterior:
        """`log_densities` has the shape (..., states, units)."""

    @abstractmethod
    def start(self, weights: Matrix) -> Vector:
        """Coefficients that suit these probabilities of the states."""

    @abstractmethod
    def permuted(self, coefficients: Vector, order: Indices) -> Vector:
        """The same model, with the state `order[k]` called k."""

    @abstractmethod
    def sample(self, n_units: int, generator: np.random.Generator) -> tuple[Indices, Self]:
        """About this many units, in rising order, and the switching among them."""

    @abstractmethod
    def draw(self, coefficients: Vector, generator: np.random.Generator) -> Indices:
        """A state for each unit."""

    def alternatives(self, coefficients: Vector) -> list[Vector]:
        """Starts near other local maxima that differ from this one in the switching alone."""
        return []


def repeated_penalties(penalties: Penalties, starts: Sequence[int]) -> list[tuple[slice, Penalty]]:
    """A copy of the penalties for each block of coefficients that begins at one of `starts`."""
    return [
        (slice(start + each.coefficients.start, start + each.coefficients.stop), each.penalty)
        for start in starts
        for each in penalties
    ]


def chunk_length(n_columns: int) -> int:
    """How many units' scores to hold at once."""
    return max(_SHORTEST_CHUNK, _ENTRIES_IN_A_CHUNK // max(n_columns, 1))


def block_diagonal(blocks: Sequence[Matrix]) -> Matrix:
    """On the last two axes. SciPy's takes longer to check its arguments than a small model takes to evaluate."""
    heights, widths = zip(*(block.shape[-2:] for block in blocks), strict=True)
    out, row, column = np.zeros((*blocks[0].shape[:-2], sum(heights), sum(widths))), 0, 0
    for block, height, width in zip(blocks, heights, widths, strict=True):
        out[..., row : (row := row + height), column : (column := column + width)] = block
    return out
