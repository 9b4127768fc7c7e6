"""A hidden Markov model's switching: each move has its log odds against staying."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.models.latent.hmm.chain_scores import Smoothed, score_covariance
from core.models.latent.hmm.cycle import stationary, stationary_slopes, transition_probabilities
from core.models.latent.likelihood.switching import Logits, Posterior, Switching, UnitScores, block_diagonal
from core.numerics import markov
from core.numerics.group_sums import sums_by
from core.numerics.shares import against_first, multinomial_weights, relative, shares_of
from core.numerics.threads import chunks

_WINDOW, _HEAD = 128, 16
_CERTAIN, _FEW_SEQUENCES = 9.0, 4
_BEGINNING_UPDATES, _LEAST_BEGINNING = 200, 1e-5
_DIFFERENCE = 1e-5


@dataclass(frozen=True, eq=False)
class Chain(Switching):
    """Without `cycle`, the last coefficients are the initial distribution's log odds against the first state."""

    is_serial = True

    n_states: int
    n_units: int
    logits: Logits
    bounds: Indices
    """Where each sequence begins, and then `n_units`."""
    patterns: Indices
    """Each sequence's row of `initial`: its first position in the cycle, or 0."""
    cycle: Matrix | None = None
    """The logits' design at each position, when sequences start in the stationary distribution."""

    @property
    def n_logits(self) -> int:
        return self.n_states * (self.n_states - 1)

    @property
    def n_moving(self) -> int:
        return self.n_logits * self.logits.width

    @property
    def size(self) -> int:
        return self.n_moving + (self.n_states - 1 if self.cycle is None else 0)

    @property
    def n_patterns(self) -> int:
        return 1 if self.cycle is None else len(self.cycle)

    @cached_property
    def step_patterns(self) -> Indices:
        """`patterns` at each sequence's first step and -1 elsewhere, with a further step that begins one."""
        patterns = np.full(self.n_units + 1, -1, np.int32)
        patterns[self.bounds] = [*self.patterns, 0]
        return patterns

    @cached_property
    def is_first(self) -> Mask:
        return self.step_patterns >= 0

    @property
    def has_few_beginnings(self) -> bool:
        """Whether the initial distribution rests on so few sequences that it tends to rule states out."""
        return self.cycle is None and len(self.patterns) <= _FEW_SEQUENCES * self.n_states

    def moves(self, coefficients: Matrix) -> Matrix:
        return transition_probabilities(coefficients, self.logits.matrix, self.n_states)

    def initial(self, coefficients: Matrix) -> Matrix:
        """The initial distributions, of shape (..., patterns, states).

        The last pattern is uniform, for pieces of a sample that begin within a sequence.
        """
        shares = np.full((*coefficients.shape[:-1], self.n_patterns + 1, self.n_states), 1 / self.n_states)
        if self.cycle is None:
            shares[..., 0, :] = shares_of(coefficients[..., self.n_moving :])
        else:
            shares[..., :-1, :] = stationary(transition_probabilities(coefficients, self.cycle, self.n_states))
        return shares

    def posterior(self, log_densities: Matrix, coefficients: Matrix) -> "ChainPosterior":
        return ChainPosterior(self, log_densities, coefficients)

    def draw(self, coefficients: Vector, generator: np.random.Generator) -> Indices:
        initial = self.initial(coefficients)[self.patterns]
        return markov.draw_path(self.moves(coefficients), self.bounds, initial, generator.random(self.n_units))

    def start(self, weights: Matrix) -> Vector:
        counts = np.log(weights[:, :-1] @ weights[:, 1:].T + 1)
        odds = (counts - counts.diagonal()[:, None])[~np.eye(self.n_states, dtype=bool)]
        return np.pad(np.outer(odds, self.logits.constant).ravel(), (0, self.size - self.n_moving))

    def permuted(self, coefficients: Vector, order: Indices) -> Vector:
        others = ~np.eye(self.n_states, dtype=bool)
        moving = np.zeros((self.n_states, self.n_states, self.logits.width))
        moving[others] = coefficients[: self.n_moving].reshape(self.n_logits, self.logits.width)
        first = against_first(coefficients[self.n_moving :])[order] if self.cycle is None else np.zeros(1)
        return np.concatenate([moving[np.ix_(order, order)][others].ravel(), first[1:] - first[0]])

    def sample(self, n_units: int, generator: np.random.Generator) -> tuple[Indices, Self]:
        """Windows from all over, and the first steps of some sequences, which inform the initial distribution."""
        firsts, window = self.bounds[:-1], min(_WINDOW, max(_HEAD, n_units // 16))
        heads = np.minimum(firsts + _HEAD, self.bounds[1:])
        cuts = np.unique(np.concatenate([self.bounds, heads, np.arange(0, self.n_units, window)]))
        priority = generator.random(len(cuts) - 1)
        priority[np.searchsorted(cuts, generator.permutation(firsts)[: n_units // (4 * _HEAD)])] = -1
        order = np.argsort(priority, kind="stable")
        chosen = np.sort(order[: np.searchsorted(np.cumsum(np.diff(cuts)[order]), n_units, side="right")])
        units = np.concatenate([np.arange(cuts[at], cuts[at + 1]) for at in chosen])
        patterns = self.step_patterns[units]
        begins = np.flatnonzero((patterns >= 0) | (np.diff(units, prepend=-2) > 1))
        return units, replace(
            self,
            n_units=len(units),
            logits=self.logits.take(units),
            bounds=np.append(begins, len(units)),
            patterns=np.where(patterns[begins] < 0, self.n_patterns, patterns[begins]),
        )

    def alternatives(self, coefficients: Vector) -> list[Vector]:
        """With few sequences the likelihood has a maximum for each certain first state."""
        if not self.has_few_beginnings:
            return []
        likeliest = self.initial(coefficients)[0]
        corners = _CERTAIN * np.eye(self.n_states)[likeliest < 0.99]
        return [np.concatenate([coefficients[: self.n_moving], corner[1:] - corner[0]]) for corner in corners]


def _stationary_scores(coefficients: Matrix, cycle: Matrix, n_states: int) -> Matrix:
    shares, slopes = stationary_slopes(transition_probabilities(coefficients, cycle, n_states), cycle)
    return np.asarray(slopes.mT / shares[..., None])


class ChainPosterior(Posterior):
    def __init__(self, chain: Chain, log_densities: Matrix, coefficients: Matrix) -> None:
        self._chain, self._coefficients, self._log_densities = chain, coefficients, log_densities
        self._moves, self._shares = chain.moves(coefficients), chain.initial(coefficients)
        self._initial, self._others = self._shares.take(chain.patterns, axis=-2), ~np.eye(chain.n_states, dtype=bool)
        tops, self._filtered = relative(log_densities)
        self._value: Vector = tops.sum(axis=-1) + markov.forward(
            self._filtered, self._moves, chain.bounds, self._initial
        )

    @property
    def value(self) -> Vector:
        return self._value

    @cached_property
    def _smoothed(self) -> tuple[Matrix, Matrix]:
        return markov.backward(self._filtered, self._moves, self._chain.is_first)

    @property
    def probabilities(self) -> Matrix:
        return self._smoothed[0]

    def predicted(self) -> Matrix:
        predicted, before = np.empty_like(self._filtered), self._filtered[..., :-1]
        if self._chain.logits.is_constant:
            predicted[..., 1:] = self._moves[..., 0].mT @ before
        else:
            predicted[..., 1:] = np.einsum("...it,...ijt->...jt", before, self._moves[..., :-1])
        predicted[..., self._chain.bounds[:-1]] = self._initial.mT
        return predicted

    def viterbi(self) -> Indices:
        return markov.viterbi(self._log_densities, self._moves, self._chain.bounds, self._initial)

    def with_best_beginning(self, coefficients: Vector) -> Vector:
        # The best often makes one state certain, which Newton's method would approach one unit of log odds a step.
        chain = self._chain
        if not chain.has_few_beginnings:
            return coefficients
        likelihoods = self.probabilities[:, chain.bounds[:-1]].T / (self._initial + 1e-300)
        shares = np.eye(chain.n_states)[likelihoods[0].argmax()]
        if len(likelihoods) > 1:
            shares[:] = 1
            for _ in range(_BEGINNING_UPDATES):
                shares *= (1 / len(likelihoods)) / (likelihoods @ shares) @ likelihoods
        odds = np.log(np.maximum(shares, _LEAST_BEGINNING))
        return np.concatenate([coefficients[: chain.n_moving], odds[1:] - odds[0]])

    @cached_property
    def _beginnings(self) -> Matrix:
        """The expected number of sequences that begin in each pattern and state."""
        chain = self._chain
        return sums_by(self.probabilities.take(chain.bounds[:-1], axis=-1), chain.patterns, chain.n_patterns + 1).mT

    @cached_property
    def _initial_scores(self) -> Matrix:
        """The gradients of the initial probabilities' logarithms, of shape (..., patterns, states, coefficients)."""
        chain = self._chain
        scores = np.zeros((*self._shares.shape, chain.size))
        if chain.cycle is None:
            scores[..., 0, :, chain.n_moving :] = (np.eye(chain.n_states) - self._shares[..., :1, :])[..., 1:]
        else:
            scores[..., :-1, :, :] = _stationary_scores(self._coefficients, chain.cycle, chain.n_states)
        return scores

    @cached_property
    def _departures(self) -> tuple[Matrix, Matrix, Matrix]:
        """By origin: the expected steps taken from it, the expected moves to each other state, and their chances."""
        flows, count = self._smoothed[1], self._chain.n_states
        shape = (*flows.shape[:-3], count, count - 1, flows.shape[-1])
        made, chances = (each[..., self._others, :].reshape(shape) for each in (flows, self._moves))
        return flows.sum(axis=-2, keepdims=True), made, chances

    @cached_property
    def gradient(self) -> Matrix:
        chain, (steps, made, chances) = self._chain, self._departures
        gradient: Matrix = np.einsum("...pj,...pjc->...c", self._beginnings, self._initial_scores)
        moving = (made - steps * chances) @ chain.logits.matrix
        gradient[..., : chain.n_moving] += moving.reshape(*gradient.shape[:-1], chain.n_moving)
        return gradient

    def _by_origin(self, weights: Matrix) -> list[Matrix]:
        blocks = self._chain.logits.cross_product(weights)
        return [blocks[..., origin, :, :] for origin in range(self._chain.n_states)]

    def information(self, *, safe: bool = False) -> Matrix:
        chain, (steps, _, chances) = self._chain, self._departures
        blocks = self._by_origin(steps[..., None, :] * multinomial_weights(chances))
        if chain.cycle is None:
            weights = multinomial_weights(self._shares[..., 0, 1:, None])[..., 0]
            return block_diagonal([*blocks, self._beginnings[..., :1, :].sum(axis=-1, keepdims=True) * weights])
        information = block_diagonal(blocks)
        for at in () if safe else np.ndindex(information.shape[:-2]):
            information[at] -= self._stationary_bend(chain.cycle, self._coefficients[at], self._beginnings[at][:-1])
        return information

    def _stationary_bend(self, cycle: Matrix, coefficients: Vector, weights: Matrix) -> Matrix:
        """The Hessian of the expected log initial probability, from differences of its exact gradient."""
        chain, size = self._chain, self._chain.size
        steps = _DIFFERENCE / np.sqrt(np.tile(np.square(cycle).mean(axis=0), chain.n_logits) + 1e-12)
        bend = np.empty((size, size))
        for rows in chunks(slice(0, size), max(1, 2_000_000 // max(weights.size * size, 1))):
            shifted = coefficients + np.multiply.outer([1, -1], np.diag(steps)[rows])
            ahead, behind = np.einsum("pj,sbpjc->sbc", weights, _stationary_scores(shifted, cycle, chain.n_states))
            bend[rows] = (ahead - behind) / (2 * steps[rows, None])
        return np.asarray((bend + bend.T) / 2)

    def score_covariance(self, scores: UnitScores, width: int) -> Matrix:
        chain, (steps, made, chances) = self._chain, self._departures
        given = self._filtered, self.probabilities, self._moves, self._initial_scores
        covariance = score_covariance(Smoothed(chain.logits.matrix, chain.step_patterns, *given), scores, width)
        cross = (made - steps * chances / 2)[..., None, :] * chances[..., None, :, :]
        own = np.eye(chain.n_states - 1)[:, :, None] * made[..., None, :] - cross - cross.swapaxes(-3, -2)
        moving = slice(chain.n_states * width, chain.n_states * width + chain.n_moving)
        covariance[..., moving, moving] += block_diagonal(self._by_origin(own))
        return covariance
