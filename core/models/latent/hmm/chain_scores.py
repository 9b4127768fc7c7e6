"""The covariance of a chain's complete gradient, given the data.

Given the data the states still form a Markov chain, so the product of a step's gradient with the sum of all earlier
ones needs only `past[j]`: that sum's mean given the state j now. The columns are each state's emission scores, the
moves' coefficients and those of the initial distribution.
"""

from functools import reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix
from core.models.latent.likelihood.switching import UnitScores, chunk_length
from core.numerics.compiled import kernel
from core.numerics.markov import States, unrolled
from core.numerics.threads import chunks, in_parallel

_MOST_LANES, _SHORTEST_LANE = 4, 4000


class Smoothed(NamedTuple):
    """A chain given the data. All but the first two have the leading axes."""

    covariates: Matrix
    patterns: Indices
    """The row of `initial_scores` where a sequence begins, and else -1."""
    filtered: Matrix
    probabilities: Matrix
    moves: Matrix
    initial_scores: Matrix


def score_covariance(chain: Smoothed, scores: UnitScores, width: int) -> Matrix:
    """Less the second moments of each move with itself, which follow from the moves' expected numbers."""
    *leading, count, n_steps = chain.filtered.shape
    emitting, n_moving = count * width, count * (count - 1) * chain.covariates.shape[1]
    size, states = emitting + chain.initial_scores.shape[-1], unrolled(count)
    # Each state's own coefficients: those of its emission, then those of the moves from it.
    rows = np.hstack([own.reshape(count, -1) for own in np.split(np.arange(emitting + n_moving), [emitting])])

    @np.errstate(all="ignore")
    def run(lane: slice) -> tuple[Matrix, Matrix]:
        """Further columns track the first step's state, so that lanes can be worked on apart and joined after.

        The rest fill the processor's vectors.
        """
        columns = 4 * ceil((size + count * (lane.start > 0)) / 4)
        half, past = np.zeros((*leading, size, columns)), np.zeros((*leading, count, columns))
        if lane.start:
            past[..., size : size + count] = np.eye(count)
        length = min(chunk_length(past.size), lane.stop - lane.start)
        parts, pasts = np.empty((*leading, *rows.shape, length)), np.empty((*leading, count, length, columns))
        crossed, squared = np.zeros((*leading, *rows.shape, columns)), np.zeros((*leading, *rows.shape, width))
        for steps in chunks(lane, length):
            own, used = scores(steps), steps.stop - steps.start
            for at in np.ndindex(*leading):
                given = Smoothed(chain.covariates, chain.patterns, *(each[at] for each in chain[2:]))
                _accumulate(states, steps.start, own[at], *given, past[at], half[at], parts[at], pasts[at])
            crossed += parts[..., :used] @ pasts[..., :used, :]
            squared += parts[..., :used] @ own.mT
        squared[..., :width, :] /= 2
        half[..., rows, :] += crossed
        half[..., rows[:, :, None], rows[:, None, :width]] += squared
        return half, past

    def joined(earlier: tuple[Matrix, Matrix], later: tuple[Matrix, Matrix]) -> tuple[Matrix, Matrix]:
        half, past = (part[..., :size] + part[..., size : size + count] @ earlier[1][..., :size] for part in later)
        return earlier[0][..., :size] + half, past

    n_lanes = min(_MOST_LANES, 2 * (n_steps // (2 * _SHORTEST_LANE))) or 1
    half, past = reduce(joined, in_parallel(run, list(chunks(slice(0, n_steps), ceil(n_steps / n_lanes)))))
    half, past = half[..., :size], past[..., :size]
    # After a sequence's last step, every row of `past` is the gradient's mean.
    return np.asarray(half + half.mT - past[..., :1, :].mT @ past[..., :1, :])


@kernel
def _accumulate(
    states: States,
    first_step: int,
    scores: Matrix,
    covariates: Matrix,
    patterns: Indices,
    filtered: Matrix,
    smoothed: Matrix,
    moves: Matrix,
    initial_scores: Matrix,
    past: Matrix,
    half: Matrix,
    parts: Matrix,
    pasts: Matrix,
) -> None:
    """Carries `past` on, and records it at each step in `pasts`, beside each state's part in the step's mean gradient.

    What the initial distribution contributes goes straight to `half`.
    """
    count, width, n_steps = len(states), scores.shape[1], scores.shape[2]
    columns, n_covariates, emitting = past.shape[1], covariates.shape[1], count * width
    sources = np.empty((count, count))
    for at in range(n_steps):
        step = first_step + at
        if patterns[step] >= 0:
            for state in range(count):
                for row in range(emitting, emitting + initial_scores.shape[2]):
                    score = initial_scores[patterns[step], state, row - emitting]
                    if score != 0:
                        # Each product with an earlier column counts once, and that with itself half.
                        for column in range(columns):
                            half[row, column] += smoothed[state, step] * score * past[state, column]
                        half[row, row] += smoothed[state, step] * score * score / 2
                        past[state, row] += score
        goes_on = patterns[step + 1] < 0
        now, given = step if moves.shape[2] > 1 else 0, step if len(covariates) > 1 else 0
        for state in range(count):
            predicted = 1e-300
            for origin in range(count):
                sources[origin, state] = filtered[origin, step] * (moves[origin, state, now] if goes_on else 1.0)
                predicted += sources[origin, state]
            for origin in range(count):
                sources[origin, state] /= predicted

        # In this order, and apart, the loops over the columns are vectorised.
        for state in range(count):
            for column in range(columns):
                pasts[state, at, column] = past[state, column]
        for state in range(count):
            for column in range(columns):
                carried = 0.0
                for origin in range(count):
                    carried += sources[origin, state] * pasts[origin, at, column]
                past[state, column] = carried
        for column in range(width):
            for origin in range(count):
                score = scores[origin, column, at]
                parts[origin, column, at] = smoothed[origin, step] * score
                for state in range(count):
                    past[state, origin * width + column] += sources[origin, state] * score
        for column in range(n_covariates):
            value = covariates[given, column] if goes_on else 0.0
            for origin in range(count):
                for other in range(count - 1):
                    target = other + (other >= origin)
                    chance, place = moves[origin, target, now], emitting + (origin * (count - 1) + other) * n_covariates
                    made = sources[origin, target] * smoothed[target, step + goes_on]
                    parts[origin, width + other * n_covariates + column, at] = (
                        made - smoothed[origin, step] * chance
                    ) * value
                    for state in range(count):
                        past[state, place + column] += sources[origin, state] * ((target == state) - chance) * value
