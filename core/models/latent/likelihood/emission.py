"""A response's distribution given the state. A state governs a unit: a time step, a segment, a row or a group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.penalty import Penalties
from core.numerics.group_sums import sums_by


class StateTerms(ABC):
    """One response in several states, which make the first axis of every array.

    `weights` are the units' probabilities of those states.
    """

    log_density: Matrix
    """Of each unit."""

    @abstractmethod
    def gradient(self, weights: Matrix) -> Matrix: ...

    @abstractmethod
    def information(self, weights: Matrix, *, safe: bool = False) -> Matrix:
        """If the states were known. A `safe` one is never indefinite."""

    @abstractmethod
    def add_scores(self, units: slice, out: Matrix, column: int) -> None:
        """Add each unit's gradient in the raw columns to `out`, of shape (states, columns, units), from `column` on."""

    @abstractmethod
    def features(self) -> Matrix:
        """What tells units apart in the first state, of shape (features, units). The first `n_values` are residuals."""


@dataclass(frozen=True, eq=False)
class Emission(ABC):
    name: str
    units: Indices
    """Each row's unit, in rising order. A unit with no row is a missing observation."""
    n_units: int
    penalties: Penalties

    @property
    def size(self) -> int:
        return self.penalties.size

    @property
    @abstractmethod
    def transform(self) -> Matrix:
        """From coefficients to the raw columns of `add_scores`."""

    @property
    @abstractmethod
    def can_collapse(self) -> bool:
        """Whether its density is unbounded, so that a state can close in on a few rows."""

    @property
    @abstractmethod
    def entries_a_row(self) -> int:
        """How many numbers one state's terms hold for each row."""

    @property
    def has_terms(self) -> bool:
        """Whether its parameters depend on covariates."""
        return False

    @property
    def n_values(self) -> int:
        """How many free values a row has."""
        return 1

    @abstractmethod
    def at(self, coefficients: Matrix) -> StateTerms:
        """With a row of coefficients for each state."""

    @abstractmethod
    def start(self) -> Vector:
        """Rough coefficients for all rows together."""

    @abstractmethod
    def level(self, coefficients: Vector) -> float:
        """The average fitted mean, which orders the states."""

    @abstractmethod
    def with_rows(self, rows: Indices) -> Self:
        """Cut to these rows, but for `units`."""

    def take(self, units: Indices, most_rows: int) -> Self:
        """On these units, which rise, with their rows thinned evenly to `most_rows`."""
        firsts = np.searchsorted(self.units, units)
        counts = np.searchsorted(self.units, units, side="right") - firsts
        ends = np.cumsum(counts)
        chosen = np.linspace(0, ends[-1], min(ends[-1], most_rows), endpoint=False).astype(np.intp)
        owners = np.searchsorted(ends, chosen, side="right")
        rows = chosen + (firsts + counts - ends)[owners]
        return replace(self.with_rows(rows), units=owners, n_units=len(units))

    def pooled(self, most_rows: int) -> Self:
        """Evenly spread rows, as one unit."""
        rows = np.linspace(0, len(self.units), min(len(self.units), most_rows), endpoint=False).astype(np.intp)
        return replace(self.with_rows(rows), units=np.zeros(len(rows), np.intp), n_units=1)

    @cached_property
    def counts(self) -> Vector:
        """Each unit's number of rows."""
        return np.bincount(self.units, minlength=self.n_units).astype(float)

    @cached_property
    def _rows_are_units(self) -> bool:
        return bool((self.counts == 1).all())

    def by_unit(self, values: Matrix) -> Matrix:
        return values if self._rows_are_units else sums_by(values, self.units, self.n_units)

    def by_row(self, values: Matrix) -> Matrix:
        return values if self._rows_are_units else values.take(self.units, axis=-1)

    def rows_of(self, units: slice) -> slice:
        return slice(*np.searchsorted(self.units, [units.start, units.stop]))
