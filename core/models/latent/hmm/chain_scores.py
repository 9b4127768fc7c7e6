"""The covariance of a chain's complete gradient, given the data."""

import numpy as np

from core.arrays import Indices, Matrix
from core.numerics.compiled import kernel


@kernel
def accumulate_scores(
    states: tuple[int, ...],
    first_step: int,
    scores: Matrix,
    covariates: Matrix,
    filtered: Matrix,
    smoothed: Matrix,
    moves: Matrix,
    patterns: Indices,
    initial_scores: Matrix,
    past: Matrix,
    half: Matrix,
) -> tuple[Matrix, Matrix]:
    """Two factors of half the complete gradient's covariance, of shape (states, steps of `scores`, columns).

    Given the data the states still form a Markov chain, so the covariance of a step's gradient with the sum of all
    earlier ones needs only `past[j]`: that sum's mean given the state j now, less its overall mean. It is carried on
    in place. The first factor is each state's part in a step's mean gradient: its emission's, then that of the moves
    from it. The second is `past` less half of that mean, so that of a step's variance only the second moment is left.

    `patterns[t]` is the row of `initial_scores` where a sequence begins, and else -1. Half their variance is added
    to `half`.
    """
    count, n_steps, width, columns = len(states), len(scores), scores.shape[2], past.shape[1]
    n_covariates, varies, emitting = covariates.shape[1], int(moves.shape[2] > 1), count * width
    parts, earlier = np.empty((count, n_steps, width + (count - 1) * n_covariates)), np.empty((count, n_steps, columns))
    shift, sources = np.zeros(columns), np.empty((count, count))
    for at in range(n_steps):
        step = first_step + at
        if patterns[step] >= 0:
            _begin(past, half, initial_scores[patterns[step]], smoothed[:, step], emitting)
        goes_on, now, given = int(patterns[step + 1] < 0), step * varies, step * (len(covariates) > 1)
        for state in range(count):
            predicted = 1e-300
            for origin in range(count):
                predicted += filtered[origin, step] * moves[origin, state, now]
            for origin in range(count):
                sources[origin, state] = filtered[origin, step] * moves[origin, state, now] / predicted

        for column in range(width):
            for state in range(count):
                parts[state, at, column] = smoothed[state, step] * scores[at, state, column]
                shift[state * width + column] = parts[state, at, column] / 2
        for column in range(n_covariates):
            for origin in range(count):
                for other in range(count - 1):
                    target, move = other + (other >= origin), origin * (count - 1) + other
                    made = sources[origin, target] * smoothed[target, step + goes_on]
                    part = goes_on * (made - smoothed[origin, step] * moves[origin, target, now])
                    parts[origin, at, width + other * n_covariates + column] = part * covariates[given, column]
                    shift[emitting + move * n_covariates + column] = part * covariates[given, column] / 2

        for column in range(columns):
            for state in range(count):
                earlier[state, at, column] = past[state, column] - shift[column]
            for state in range(count):
                carried = -shift[column]
                for origin in range(count):
                    carried += sources[origin, state] * earlier[origin, at, column]
                past[state, column] = carried
        for column in range(width):
            for origin in range(count):
                for state in range(count):
                    past[state, origin * width + column] += sources[origin, state] * scores[at, origin, column]
        for column in range(n_covariates):
            for origin in range(count):
                for other in range(count - 1):
                    target, move = other + (other >= origin), origin * (count - 1) + other
                    for state in range(count):
                        score = ((target == state) - moves[origin, target, now]) * covariates[given, column]
                        past[state, emitting + move * n_covariates + column] += sources[origin, state] * score
    return parts, earlier


@kernel
def _begin(past: Matrix, half: Matrix, scores: Matrix, weights: Matrix, first: int) -> None:
    """Forget the past, and count the gradient of the initial distribution, whose columns begin at `first`."""
    count, width = scores.shape
    past[:] = 0.0
    for column in range(width):
        mean = 0.0
        for state in range(count):
            mean += weights[state] * scores[state, column]
        for state in range(count):
            past[state, first + column] = scores[state, column] - mean
    for state in range(count):
        for row in range(first, first + width):
            if past[state, row] != 0:
                for column in range(first, first + width):
                    half[row, column] += weights[state] * past[state, row] * past[state, column] / 2
