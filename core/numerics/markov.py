"""Recursions along a hidden Markov chain.

`moves[i, j, t]` is the probability of going from state i at step t to state j at t + 1; its last axis has length 1
when that does not vary. Sequence s covers the steps from `bounds[s]` to `bounds[s + 1]`, and starts in `initial[s]`.
Probabilities of the states have the shape (states, steps).

A tuple's length is part of its type, so a kernel that takes `states` is compiled for each number of them, with its
loops over the states unrolled.
"""

import numpy as np

from core.arrays import Indices, Mask, Matrix
from core.numerics.compiled import kernel


@kernel
def forward(densities: Matrix, moves: Matrix, bounds: Indices, initial: Matrix) -> float:
    """The log-likelihood. `densities` become the probabilities given the observations up to each step."""
    count, varies = len(densities), int(moves.shape[2] > 1)
    predicted, total, product = np.empty(count), 0.0, 1.0
    for sequence in range(len(initial)):
        for state in range(count):
            predicted[state] = initial[sequence, state]
        for step in range(bounds[sequence], bounds[sequence + 1]):
            likelihood = 0.0
            for state in range(count):
                densities[state, step] *= predicted[state]
                likelihood += densities[state, step]
            for state in range(count):
                densities[state, step] /= likelihood
            for state in range(count):
                inflow = 0.0
                for origin in range(count):
                    inflow += densities[origin, step] * moves[origin, state, step * varies]
                predicted[state] = inflow
            product *= likelihood
            if not product > 1e-100:
                total, product = total + np.log(product), 1.0
    return float(total + np.log(product))


def backward(filtered: Matrix, moves: Matrix, is_first: Mask) -> tuple[Matrix, Matrix]:
    """The probabilities given all observations, and the expected number of each move in the shape of `moves`."""
    # NumPy asks for huge pages, which are much quicker to touch for the first time than those that Numba gets.
    smoothed, flows = np.empty(filtered.shape), np.zeros(moves.shape)
    _smooth(tuple(range(len(filtered))), filtered, moves, is_first, smoothed, flows)
    return smoothed, flows


@kernel
def _smooth(
    states: tuple[int, ...], filtered: Matrix, moves: Matrix, is_first: Mask, smoothed: Matrix, flows: Matrix
) -> None:
    count, n_steps, varies = len(states), filtered.shape[1], moves.shape[2] > 1
    ratios = np.empty(count)
    for step in range(n_steps - 1, -1, -1):
        if is_first[step + 1]:
            for state in range(count):
                smoothed[state, step] = filtered[state, step]
            continue
        now = step if varies else 0
        for state in range(count):
            predicted = 1e-300
            for origin in range(count):
                predicted += filtered[origin, step] * moves[origin, state, now]
            ratios[state] = smoothed[state, step + 1] / predicted
        for origin in range(count):
            share, total = filtered[origin, step], 0.0
            for state in range(count):
                flow = share * moves[origin, state, now] * ratios[state]
                flows[origin, state, now] += flow
                total += flow
            smoothed[origin, step] = total


@kernel
def viterbi(log_densities: Matrix, log_moves: Matrix, bounds: Indices, log_initial: Matrix) -> Indices:
    """The most probable path of states."""
    (count, n_steps), varies = log_densities.shape, int(log_moves.shape[2] > 1)
    came_from, path = np.zeros((n_steps, count), np.uint8), np.empty(n_steps, np.int64)
    best, following = np.empty(count), np.empty(count)
    for sequence in range(len(log_initial)):
        first, last = bounds[sequence], bounds[sequence + 1] - 1
        for state in range(count):
            best[state] = log_initial[sequence, state] + log_densities[state, first]
        for step in range(first + 1, last + 1):
            for state in range(count):
                top, source = -np.inf, 0
                for origin in range(count):
                    score = best[origin] + log_moves[origin, state, (step - 1) * varies]
                    if score > top:
                        top, source = score, origin
                following[state], came_from[step, state] = top + log_densities[state, step], source
            for state in range(count):
                best[state] = following[state]
        path[last] = np.argmax(best)
        for step in range(last, first, -1):
            path[step - 1] = came_from[step, path[step]]
    return path


@kernel
def draw_path(moves: Matrix, bounds: Indices, initial: Matrix, uniforms: Matrix) -> Indices:
    count, varies = len(moves), int(moves.shape[2] > 1)
    path = np.empty(len(uniforms), np.int64)
    for sequence in range(len(initial)):
        for step in range(bounds[sequence], bounds[sequence + 1]):
            left, state = uniforms[step], -1
            while left >= 0 and state < count - 1:
                state += 1
                is_first = step == bounds[sequence]
                left -= initial[sequence, state] if is_first else moves[path[step - 1], state, (step - 1) * varies]
            path[step] = state
    return path
