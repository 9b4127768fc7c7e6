"""A hidden Markov model's switching: each move has its log odds against staying."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import ceil
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.models.latent.hmm.chain_scores import accumulate_scores
from core.models.latent.hmm.cycle import stationary_slopes, transition_probabilities
from core.models.latent.likelihood.objective import block_diagonal
from core.models.latent.likelihood.switching import Logits, Posterior, Switching, UnitScores, chunk_length
from core.numerics import markov
from core.numerics.shares import against_first, multinomial_weights, softmax
from core.numerics.threads import chunks, in_parallel, lanes

_WINDOW, _HEAD = 128, 16
_CERTAIN, _FEW_SEQUENCES = 9.0, 4
_BEGINNING_UPDATES, _LEAST_BEGINNING = 500, 1e-5
_DIFFERENCE = 1e-5


@dataclass(frozen=True, eq=False)
class Chain(Switching):
    """Without `cycle`, the last coefficients are the initial distribution's log odds against the first state."""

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

    def moves(self, coefficients: Vector) -> Matrix:
        moves = transition_probabilities(coefficients[: self.n_moving], self.logits.matrix, self.n_states)
        return np.ascontiguousarray(moves)

    def initial(self, coefficients: Vector) -> tuple[Matrix, Matrix]:
        """The initial distributions, and their logarithms' gradients, of shape (patterns, states, coefficients).

        The last pattern is uniform, for pieces of a sample that begin within a sequence.
        """
        shares = np.full((self.n_patterns + 1, self.n_states), 1 / self.n_states)
        scores = np.zeros((*shares.shape, self.size))
        if self.cycle is None:
            shares[0] = softmax(against_first(coefficients[self.n_moving :]))
            scores[0, :, self.n_moving :] = (np.eye(self.n_states) - shares[0])[:, 1:]
        elif np.isfinite(coefficients).all():
            shares[:-1], scores[:-1] = _stationary_scores(coefficients, self.cycle, self.n_states)
        return shares, scores

    def posterior(self, log_densities: Matrix, coefficients: Vector) -> "ChainPosterior":
        return ChainPosterior(self, log_densities, coefficients)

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
        if self.cycle is not None or len(self.patterns) > _FEW_SEQUENCES * self.n_states:
            return []
        likeliest = self.initial(coefficients)[0][0]
        corners = _CERTAIN * np.eye(self.n_states)[likeliest < 0.99]
        return [np.concatenate([coefficients[: self.n_moving], corner[1:] - corner[0]]) for corner in corners]


def _stationary_scores(coefficients: Matrix, cycle: Matrix, n_states: int) -> tuple[Matrix, Matrix]:
    shares, slopes = stationary_slopes(transition_probabilities(coefficients, cycle, n_states), cycle)
    return shares, np.swapaxes(slopes, -1, -2) / shares[..., None]


class ChainPosterior(Posterior):
    def __init__(self, chain: Chain, log_densities: Matrix, coefficients: Vector) -> None:
        self._chain, self._coefficients, self._log_densities = chain, coefficients, log_densities
        self.moves = chain.moves(coefficients)
        shares, self._initial_scores = chain.initial(coefficients)
        self.initial = shares[chain.patterns]
        self.filtered = np.empty_like(log_densities)

        def rescale(steps: slice) -> float:
            tops, own = log_densities[:, steps].max(axis=0), self.filtered[:, steps]
            with np.errstate(all="ignore"):
                np.exp(np.subtract(log_densities[:, steps], tops, out=own), out=own)
                return float(tops.sum())

        self.value = sum(in_parallel(rescale, lanes(chain.n_units)))
        self.value += markov.forward(self.filtered, self.moves, chain.bounds, self.initial)

    @cached_property
    def _smoothed(self) -> tuple[Matrix, Matrix]:
        return markov.backward(self.filtered, self.moves, self._chain.step_patterns >= 0)

    @property
    def probabilities(self) -> Matrix:
        return self._smoothed[0]

    def predicted(self) -> Matrix:
        """The states' probabilities given the earlier observations."""
        moves = np.broadcast_to(self.moves, (len(self.moves), *self.filtered.shape))
        predicted: Matrix = np.roll(np.einsum("it,ijt->jt", self.filtered, moves), 1, axis=1)
        predicted[:, self._chain.bounds[:-1]] = self.initial.T
        return predicted

    def viterbi(self) -> Indices:
        with np.errstate(divide="ignore"):
            log_moves, log_initial = np.log(self.moves), np.log(self.initial)
        return markov.viterbi(self._log_densities, log_moves, self._chain.bounds, log_initial)

    def with_best_beginning(self, coefficients: Vector) -> Vector:
        # The best often makes one state certain, which Newton's method would approach one unit of log odds a step.
        chain, shares = self._chain, np.ones(len(self.moves))
        if chain.cycle is not None or len(chain.patterns) > _FEW_SEQUENCES * chain.n_states:
            return coefficients
        likelihoods = self.probabilities[:, chain.bounds[:-1]].T / (self.initial + 1e-300)
        for _ in range(_BEGINNING_UPDATES):
            shares = shares * (likelihoods / (likelihoods @ shares)[:, None]).mean(axis=0)
        odds = np.log(np.maximum(shares, _LEAST_BEGINNING))
        return np.concatenate([coefficients[: chain.n_moving], odds[1:] - odds[0]])

    @cached_property
    def _beginnings(self) -> Matrix:
        """The expected number of sequences that begin in each pattern and state."""
        chain = self._chain
        firsts = self.probabilities[:, chain.bounds[:-1]]
        return np.array([np.bincount(chain.patterns, row, chain.n_patterns + 1) for row in firsts]).T

    @cached_property
    def gradient(self) -> Vector:
        chain, flows = self._chain, self._smoothed[1]
        residuals = (flows - flows.sum(axis=1, keepdims=True) * self.moves)[~np.eye(chain.n_states, dtype=bool)]
        gradient: Vector = np.einsum("pj,pjc->c", self._beginnings, self._initial_scores)
        gradient[: chain.n_moving] += (residuals @ chain.logits.matrix).ravel()
        return gradient

    def information(self, *, safe: bool = False) -> Matrix:
        chain = self._chain
        blocks = [
            chain.logits.cross_product(flows.sum(axis=0) * multinomial_weights(self.moves[origin, others]))
            for origin, (flows, others) in enumerate(zip(self._smoothed[1], self._others, strict=True))
        ]
        if chain.cycle is None:
            shares = chain.initial(self._coefficients)[0][0, 1:, None]
            return block_diagonal([*blocks, self._beginnings[0].sum() * multinomial_weights(shares)[:, :, 0]])
        return block_diagonal(blocks) - (0 if safe else self._stationary_bend(chain.cycle))

    def _stationary_bend(self, cycle: Matrix) -> Matrix:
        """The Hessian of the expected log initial probability, from differences of its exact gradient."""
        size, weights = self._chain.size, self._beginnings[:-1]
        steps = _DIFFERENCE / np.sqrt(np.tile(np.square(cycle).mean(axis=0), self._chain.n_logits) + 1e-12)
        bend = np.empty((size, size))
        for rows in chunks(slice(0, size), max(1, 2_000_000 // max(weights.size * size, 1))):
            shifted = self._coefficients + np.multiply.outer([1, -1], np.diag(steps)[rows])
            ahead, behind = np.einsum("pj,sbpjc->sbc", weights, _stationary_scores(shifted, cycle, len(self.moves))[1])
            bend[rows] = (ahead - behind) / (2 * steps[rows, None])
        return np.asarray((bend + bend.T) / 2)

    @property
    def _others(self) -> Matrix:
        return ~np.eye(len(self.moves), dtype=bool)

    def score_covariance(self, scores: UnitScores, width: int) -> Matrix:
        chain, count = self._chain, self._chain.n_states
        emitting = count * width
        size = emitting + chain.size
        length = chunk_length(count * (size + count))
        # Each state's own coefficients: those of its emission, then those of the moves from it.
        rows = np.hstack([own.reshape(count, -1) for own in np.split(np.arange(emitting + chain.n_moving), [emitting])])
        shared = (chain.logits.matrix, self.filtered, self.probabilities, self.moves, chain.step_patterns)

        def joined(earlier: tuple[Matrix, Matrix], later: tuple[Matrix, Matrix]) -> tuple[Matrix, Matrix]:
            half, past = (np.pad(part[:, :size], ((0, 0), (0, count))) + part[:, size:] @ earlier[1] for part in later)
            return earlier[0] + half, past

        def run(lane: slice) -> tuple[Matrix, Matrix]:
            """The last columns track the first step's state, so that lanes can be worked on apart and joined after."""
            half, past = np.zeros((size, size + count)), np.zeros((count, size + count))
            past[:, size:] = np.eye(count) - self.probabilities[:, lane.start]
            for steps in chunks(lane, length):
                own = scores(steps)
                parts, earlier = accumulate_scores(
                    tuple(range(count)), steps.start, own, *shared, self._initial_scores, past, half
                )
                half[rows] += parts.mT @ earlier
                # The moves' own second moments follow from their expected numbers, below.
                second_moments = parts.mT @ own.swapaxes(0, 1)
                second_moments[:, :width] /= 2
                half[rows[:, :, None], rows[:, None, :width]] += second_moments
            return half, past

        n_lanes = min(4, 2 * (chain.n_units // (2 * length))) or 1
        pieces = list(chunks(slice(0, chain.n_units), ceil(chain.n_units / n_lanes)))
        half = reduce(joined, in_parallel(run, pieces))[0][:, :size]
        covariance: Matrix = half + half.T
        blocks = []
        for origin, (flows, others) in enumerate(zip(self._smoothed[1], self._others, strict=True)):
            made, expected = flows[others], self.moves[origin, others]
            cross = (made - flows.sum(axis=0) * expected / 2)[:, None] * expected
            own = np.eye(len(made))[:, :, None] * made - cross - cross.transpose(1, 0, 2)
            blocks.append(chain.logits.cross_product(own))
        moving = slice(emitting, emitting + chain.n_moving)
        covariance[moving, moving] += block_diagonal(blocks)
        return covariance
