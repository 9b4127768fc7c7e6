"""A mixture's switching: each unit draws its component on its own, by a multinomial logit against the first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.models.latent.likelihood.switching import Logits, Posterior, Switching, UnitScores, chunk_length
from core.numerics.shares import against_first, mixed, multinomial_weights, softmax
from core.numerics.threads import chunks, in_parallel, lanes


@dataclass(frozen=True, eq=False)
class Membership(Switching):
    n_states: int
    n_units: int
    logits: Logits

    @property
    def n_logits(self) -> int:
        return self.n_states - 1

    def shares(self, coefficients: Vector) -> Matrix:
        """The components' probabilities before the responses are seen, with a column for each row of the logits."""
        return softmax(self._by_state(coefficients) @ self.logits.matrix.T)

    def posterior(self, log_densities: Matrix, coefficients: Vector) -> Posterior:
        return MembershipPosterior(self, log_densities, self.shares(coefficients))

    def start(self, weights: Matrix) -> Vector:
        sizes = np.log(weights.sum(axis=1) + 0.5)
        return np.outer(sizes[1:] - sizes[0], self.logits.constant).ravel()

    def permuted(self, coefficients: Vector, order: Indices) -> Vector:
        rows = self._by_state(coefficients)[order]
        return np.asarray(rows[1:] - rows[0]).ravel()

    def sample(self, n_units: int, generator: np.random.Generator) -> tuple[Indices, Self]:
        units = np.sort(generator.choice(self.n_units, min(n_units, self.n_units), replace=False))
        return units, replace(self, n_units=len(units), logits=self.logits.take(units))

    def _by_state(self, coefficients: Vector) -> Matrix:
        return against_first(coefficients.reshape(self.n_logits, self.logits.width))


class MembershipPosterior(Posterior):
    def __init__(self, membership: Membership, log_densities: Matrix, shares: Matrix) -> None:
        self._logits, self.shares = membership.logits, shares
        self._repeats = membership.n_units if self._logits.is_constant else 1
        values, self._probabilities = mixed(log_densities, shares)
        self.value = float(values.sum())

    @property
    def probabilities(self) -> Matrix:
        return self._probabilities

    @cached_property
    def gradient(self) -> Vector:
        observed = self._probabilities.sum(axis=1, keepdims=True) if self._logits.is_constant else self._probabilities
        return np.asarray((observed - self._repeats * self.shares)[1:] @ self._logits.matrix).ravel()

    def information(self, *, safe: bool = False) -> Matrix:
        return self._logits.cross_product(self._repeats * multinomial_weights(self.shares[1:]))

    def score_covariance(self, scores: UnitScores, width: int) -> Matrix:
        # In component k the gradient is the unit's scores in that component's columns and its covariates in logit k.
        count, n_units = self._probabilities.shape
        own = width + self._logits.width

        def run(lane: slice) -> Matrix:
            total = np.zeros((count * own, count * own))
            for units in chunks(lane, chunk_length(count * own)):
                given = np.empty((units.stop - units.start, count, own))
                given[:, :, :width], given[:, :, width:] = scores(units), self._logits.take(units).matrix[:, None]
                weighted = given * self._probabilities[:, units].T[:, :, None]
                means = weighted.reshape(len(given), -1)
                total -= np.dot(means.T, means)
                for state in range(count):
                    place = slice(state * own, (state + 1) * own)
                    total[place, place] += weighted[:, state].T @ given[:, state]
            return total

        columns = np.arange(count * own).reshape(count, own)
        order = np.concatenate([columns[:, :width].ravel(), columns[1:, width:].ravel()])
        return np.asarray(np.sum(in_parallel(run, lanes(n_units, 4)), axis=0)[np.ix_(order, order)])
