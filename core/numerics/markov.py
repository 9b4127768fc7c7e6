"""Recursions along a hidden Markov chain.

`moves[i, j, t]` is the probability of going from state i at step t to state j at t + 1; its last axis has length 1
when that does not vary. Sequence s covers the steps from `bounds[s]` to `bounds[s + 1]`, and starts in `initial[s]`.
Probabilities of the states have the shape (states, steps). In `forward` and `backward`, leading axes hold several
chains.
"""

from typing import TypeAlias

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel

States: TypeAlias = tuple[int, ...] | Indices
_MOST_UNROLLED = 6


def unrolled(count: int) -> States:
    """A tuple's length is part of its type, so a kernel that takes one is compiled with its loops over it unrolled."""
    return tuple(range(count)) if 1 < count <= _MOST_UNROLLED else np.arange(count)


def forward(densities: Matrix, moves: Matrix, bounds: Indices, initial: Matrix) -> Vector:
    """The log-likelihood. `densities` become the probabilities given the observations up to each step."""
    states, values = unrolled(densities.shape[-2]), np.empty(densities.shape[:-2])
    for at in np.ndindex(values.shape):
        values[at] = _filter(states, densities[at], moves[at], bounds, initial[at])
    return values


def backward(filtered: Matrix, moves: Matrix, is_first: Mask) -> tuple[Matrix, Matrix]:
    """The probabilities given all observations, and the expected number of each move in the shape of `moves`."""
    # NumPy asks for huge pages, which are much quicker to touch for the first time than those that Numba gets.
    states, smoothed, flows = unrolled(filtered.shape[-2]), np.empty(filtered.shape), np.zeros(moves.shape)
    for at in np.ndindex(filtered.shape[:-2]):
        _smooth(states, filtered[at], moves[at], is_first, smoothed[at], flows[at])
    return smoothed, flows


def viterbi(log_densities: Matrix, moves: Matrix, bounds: Indices, initial: Matrix) -> Indices:
    """The most probable path of states."""
    came_from, path = np.empty(log_densities.shape[::-1], np.uint8), np.empty(log_densities.shape[1], np.int64)
    with np.errstate(divide="ignore"):
        _decode(unrolled(len(moves)), log_densities, np.log(moves), bounds, np.log(initial), came_from, path)
    return path


@kernel
def _filter(states: States, densities: Matrix, moves: Matrix, bounds: Indices, initial: Matrix) -> float:
    count, varies = len(states), moves.shape[2] > 1
    predicted, joint, value = np.empty(count), np.empty(count), 0.0
    for sequence in range(len(initial)):
        total = 1.0
        for state in range(count):
            predicted[state] = initial[sequence, state]
        for step in range(bounds[sequence], bounds[sequence + 1]):
            total, now = 0.0, step if varies else 0
            for state in range(count):
                joint[state] = densities[state, step] * predicted[state]
                total += joint[state]
            for state in range(count):
                densities[state, step] = joint[state] / total
            # Rescaling only now and then spares each step the wait for the last one's division.
            if not total > 1e-15:
                value, total = value + np.log(total), 1.0
                for state in range(count):
                    joint[state] = densities[state, step]
            for state in range(count):
                inflow = 0.0
                for origin in range(count):
                    inflow += joint[origin] * moves[origin, state, now]
                predicted[state] = inflow
        value += np.log(total)
    return value


@kernel
def _smooth(states: States, filtered: Matrix, moves: Matrix, is_first: Mask, smoothed: Matrix, flows: Matrix) -> None:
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
def _decode(
    states: States,
    log_densities: Matrix,
    log_moves: Matrix,
    bounds: Indices,
    log_initial: Matrix,
    came_from: Indices,
    path: Indices,
) -> None:
    count, varies = len(states), log_moves.shape[2] > 1
    best, following = np.empty(count), np.empty(count)
    for sequence in range(len(log_initial)):
        first, last = bounds[sequence], bounds[sequence + 1] - 1
        for state in range(count):
            best[state] = log_initial[sequence, state] + log_densities[state, first]
        for step in range(first + 1, last + 1):
            now = step - 1 if varies else 0
            for state in range(count):
                top, source = -np.inf, 0
                for origin in range(count):
                    score = best[origin] + log_moves[origin, state, now]
                    if score > top:
                        top, source = score, origin
                following[state], came_from[step, state] = top + log_densities[state, step], source
            for state in range(count):
                best[state] = following[state]
        path[last] = 0
        for state in range(count):
            if best[state] > best[path[last]]:
                path[last] = state
        for step in range(last, first, -1):
            path[step - 1] = came_from[step, path[step]]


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
