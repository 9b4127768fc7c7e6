"""Entries and stays, seen only through the changes in occupancy.

Entries at step t are Poisson with the mean e_t, and each stays j steps with the probability w_j. The exits at t of
those who came j steps before are then Poisson with the mean f_jt = w_j e_(t-j), independently. So the change at t has

    the mean e_t - sum_j f_jt,  the variance e_t + sum_j f_jt,  and the covariance -f_jt with the change at t - j.

The normal likelihood with these exact moments has an unbiased gradient, whatever the size of the counts.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from core.arrays import Indices, Matrix, Vector
from core.linalg.design import Design
from core.numerics.compiled import kernel
from core.numerics.shares import shares_of


@dataclass(frozen=True, eq=False)
class Changes:
    """Between consecutive rows. Before a stretch of such rows, entries are taken to be as at its first."""

    values: Vector
    rows: Indices
    """The later row of each change."""
    earlier: Indices
    """How many changes come before each in its stretch."""
    longest: int

    @cached_property
    def sources(self) -> Indices:
        """For each stay j from 1 and each change, the row at which its exits entered."""
        return np.asarray(self.rows - np.minimum(np.arange(1, self.longest + 1)[:, None], self.earlier + 1))


@dataclass(frozen=True, eq=False)
class OccupancyLikelihood:
    """The coefficients are those of the entries' log mean, then the stays' log odds against the shortest."""

    changes: Changes
    design: Design

    def parts(self, coefficients: Vector) -> tuple[Vector, Vector]:
        """Each row's mean entries, and the stays' probabilities."""
        entering, odds = np.split(coefficients, [self.design.size])
        return np.exp(self.design.predictors(entering)[0]), shares_of(odds)

    def _solved(self, entries: Vector, stays: Vector) -> tuple[Matrix, Matrix, Vector, Vector]:
        """The flows f, the covariance's banded Cholesky factor, the residuals, and the covariance solved for them."""
        changes = self.changes
        flows, entering = stays[:, None] * entries[changes.sources], entries[changes.rows]
        band = np.zeros((changes.longest + 1, len(entering)))
        band[0] = entering + flows.sum(axis=0)
        for lag, own in enumerate(flows, 1):
            band[lag, :-lag] = -(own * (changes.earlier >= lag))[lag:]
        factor = linalg.cholesky_banded(band, lower=True, check_finite=False)
        residuals = changes.values - entering + flows.sum(axis=0)
        return flows, factor, residuals, linalg.cho_solve_banded((factor, True), residuals, check_finite=False)

    def slopes(self, coefficients: Vector) -> tuple[float, Vector]:
        changes, (entries, stays) = self.changes, self.parts(coefficients)
        try:
            flows, factor, residuals, solved = self._solved(entries, stays)
        except np.linalg.LinAlgError:
            return -math.inf, np.full(len(coefficients), np.nan)
        inverse = _band_inverse(np.ascontiguousarray(factor.T)).T
        by_variance = (solved**2 - inverse[0]) / 2
        by_flow = np.tile(by_variance - solved, (changes.longest, 1))
        for lag, own in enumerate(by_flow, 1):
            own[lag:] -= (solved[lag:] * solved[:-lag] - inverse[lag, :-lag]) * (changes.earlier[lag:] >= lag)
        by_flow *= flows
        by_row = np.bincount(changes.sources.ravel(), by_flow.ravel(), len(entries))
        by_row[changes.rows] += (by_variance + solved) * entries[changes.rows]
        by_stay = by_flow.sum(axis=1)
        gradient = np.append(self.design.multiply_transposed(by_row[None]), (by_stay - stays * by_stay.sum())[1:])
        return float(-np.log(factor[0]).sum() - residuals @ solved / 2), gradient

    def entries(self, coefficients: Vector) -> Vector:
        """The best linear prediction of the entries behind each change, raised to the least that it allows."""
        changes, (entries, stays) = self.changes, self.parts(coefficients)
        flows, _, _, solved = self._solved(entries, stays)
        predicted = entries[changes.rows] * (1 + solved)
        for lag, own in enumerate(flows, 1):
            predicted[:-lag] -= (own * solved * (changes.earlier >= lag))[lag:]
        return np.asarray(np.maximum(predicted, np.maximum(changes.values, 0)))


@kernel
def _band_inverse(factor: Matrix) -> Matrix:
    """The inverse within the band, by Takahashi's recursion. In both, [c, j] is the entry in row c + j of column c."""
    size, width = factor.shape
    inverse = np.zeros((size, width))
    for column in range(size - 1, -1, -1):
        reach = min(width, size - column)
        for lag in range(reach - 1, -1, -1):
            total = 1 / factor[column, 0] if lag == 0 else 0.0
            for other in range(1, reach):
                total -= factor[column, other] * inverse[column + min(lag, other), abs(lag - other)]
            inverse[column, lag] = total / factor[column, 0]
    return inverse
