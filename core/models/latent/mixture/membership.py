"""A mixture's switching: each unit draws its component on its own, by a multinomial logit against the first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.models.latent.likelihood.switching import (
    Logits,
    Posterior,
    Switching,
    UnitScores,
    block_diagonal,
    chunk_length,
)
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

    def log_odds(self, coefficients: Matrix, design: Matrix) -> Matrix:
        """Of the components before the responses are seen, with a column for each row of `design`."""
        return np.asarray(self._by_state(coefficients) @ design.T)

    def posterior(self, log_densities: Matrix, coefficients: Matrix) -> Posterior:
        return _MembershipPosterior(self, log_densities, self.log_odds(coefficients, self.logits.matrix))

    def start(self, weights: Matrix) -> Vector:
        sizes = np.log(weights.sum(axis=1) + 0.5)
        return np.outer(sizes[1:] - sizes[0], self.logits.constant).ravel()

    def permuted(self, coefficients: Vector, order: Indices) -> Vector:
        rows = self._by_state(coefficients)[order]
        return np.asarray(rows[1:] - rows[0]).ravel()

    def sample(self, n_units: int, generator: np.random.Generator) -> tuple[Indices, Self]:
        units = np.sort(generator.choice(self.n_units, min(n_units, self.n_units), replace=False))
        return units, replace(self, n_units=len(units), logits=self.logits.take(units))

    def draw(self, coefficients: Vector, generator: np.random.Generator) -> Indices:
        below = softmax(self.log_odds(coefficients, self.logits.matrix), axis=0).cumsum(axis=0)[:-1]
        return np.asarray((generator.random(self.n_units) >= below).sum(axis=0))

    def _by_state(self, coefficients: Matrix) -> Matrix:
        return against_first(coefficients.reshape(*coefficients.shape[:-1], self.n_logits, self.logits.width), axis=-2)


class _MembershipPosterior(Posterior):
    def __init__(self, membership: Membership, log_densities: Matrix, log_odds: Matrix) -> None:
        self._logits, self._log_densities, self._log_odds = membership.logits, log_densities, log_odds
        self._repeats = membership.n_units if self._logits.is_constant else 1
        self._totals, self._shares = mixed(log_odds, np.zeros((1, 1)))

    @cached_property
    def _mixed(self) -> tuple[Vector, Matrix]:
        values, probabilities = mixed(self._log_densities, self._log_odds - self._totals[..., None, :])
        return values.sum(axis=-1), probabilities

    @property
    def value(self) -> Vector:
        return self._mixed[0]

    @property
    def probabilities(self) -> Matrix:
        return self._mixed[1]

    def predicted(self) -> Matrix:
        return np.broadcast_to(self._shares, self._log_densities.shape)

    @cached_property
    def gradient(self) -> Matrix:
        observed = self.probabilities.sum(axis=-1, keepdims=True) if self._logits.is_constant else self.probabilities
        by_logit = (observed - self._repeats * self._shares)[..., 1:, :] @ self._logits.matrix
        return np.asarray(by_logit.reshape(*by_logit.shape[:-2], -1))

    def information(self, *, safe: bool = False) -> Matrix:
        return self._repeats * self._logits.cross_product(multinomial_weights(self._shares[..., 1:, :]))

    def score_covariance(self, scores: UnitScores, width: int) -> Matrix:
        # In component k the gradient is the unit's scores in that component's columns and its covariates in logit k.
        *leading, count, n_units = self.probabilities.shape
        own, covariates = (
            width + self._logits.width,
            np.broadcast_to(self._logits.columns, (self._logits.width, n_units)),
        )

        @np.errstate(all="ignore")
        def run(lane: slice) -> Matrix:
            total, blocks = np.zeros((*leading, count * own, count * own)), np.zeros((*leading, count, own, own))
            for units in chunks(lane, chunk_length(blocks.size // own)):
                given = np.empty((*leading, count, own, units.stop - units.start))
                given[..., :width, :], given[..., width:, :] = scores(units), covariates[:, units]
                weighted = given * self.probabilities[..., None, units]
                means = weighted.reshape(*leading, count * own, -1)
                total -= means @ means.mT
                blocks += weighted @ given.mT
            return np.asarray(total + block_diagonal(list(np.moveaxis(blocks, -3, 0))))

        columns = np.arange(count * own).reshape(count, own)
        order = np.concatenate([columns[:, :width].ravel(), columns[1:, width:].ravel()])
        return np.asarray(np.sum(in_parallel(run, lanes(n_units, 4)), axis=0)[..., order[:, None], order])
