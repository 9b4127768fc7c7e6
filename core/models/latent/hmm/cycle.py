"""A chain whose transition probabilities repeat (Koslik, Feldmann, Mews, Michels and Langrock, 2024).

`moves[..., i, j, t]` is the probability of going from i at position t of the cycle to j. A constant chain has a cycle
of length 1. Leading axes hold several chains.
"""

import numpy as np

from core.arrays import Matrix
from core.numerics.shares import softmax


def transition_probabilities(coefficients: Matrix, covariates: Matrix, n_states: int) -> Matrix:
    """From the log odds of each move against staying, listed by origin and then by target. More may follow."""
    leading, n_logits, width = coefficients.shape[:-1], n_states * (n_states - 1), covariates.shape[1]
    logits = np.zeros((*leading, n_states, n_states, len(covariates)))
    by_move = coefficients[..., : n_logits * width].reshape(*leading, n_logits, width)
    logits[..., ~np.eye(n_states, dtype=bool), :] = by_move @ covariates.T
    return softmax(logits, axis=-2)


def stationary(moves: Matrix) -> Matrix:
    """The periodically stationary distribution, of shape (..., positions, states)."""
    steps = np.moveaxis(moves, -1, 0)
    rows = [_equilibrium(_whole_cycle(steps))[..., None, :]]
    for step in steps[:-1]:
        rows.append(rows[-1] @ step)
    return np.concatenate(rows, axis=-2)


def stationary_slopes(moves: Matrix, covariates: Matrix) -> tuple[Matrix, Matrix]:
    """`stationary`, and its derivatives in the coefficients, of shape (..., positions, coefficients, states)."""
    steps, count = np.moveaxis(moves, -1, 0), moves.shape[-2]
    shares, others = stationary(moves), ~np.eye(count, dtype=bool)
    pushes = []
    for at, step in enumerate(steps):
        # The logit of i -> l moves share_i * p_il from the whole of row i towards l.
        push = (shares[..., at, :, None] * step)[..., None] * (np.eye(count) - step[..., :, None, :])
        push = push[..., others, :][..., None, :] * covariates[at][:, None]
        pushes.append(push.reshape(*moves.shape[:-3], count * (count - 1) * covariates.shape[1], count))
    around = np.zeros_like(pushes[0])
    for step, push in zip(steps, pushes, strict=True):
        around = around @ step + push
    slopes = [around @ np.linalg.pinv(np.nan_to_num(np.eye(count) - _whole_cycle(steps) + shares[..., :1, :]))]
    for step, push in zip(steps[:-1], pushes, strict=False):
        slopes.append(slopes[-1] @ step + push)
    return shares, np.stack(slopes, axis=-3)


def instantaneous(moves: Matrix) -> Matrix:
    """Where the chain would settle if each position's probabilities held for ever: the biased approximation."""
    return _equilibrium(np.moveaxis(moves, -1, -3))


def dwell_times(moves: Matrix, longest: int) -> Matrix:
    """The overall probabilities that a stay lasts 1 to `longest` steps, of shape (states, longest)."""
    staying, stays = np.einsum("iit->it", moves), _entries(moves)
    probabilities = np.empty((len(staying), longest))
    for length in range(longest):
        probabilities[:, length] = (stays * (1 - staying)).sum(axis=1)
        stays = np.roll(stays * staying, 1, axis=1)
    return np.asarray(probabilities / _entries(moves).sum(axis=1, keepdims=True))


def mean_dwell_times(moves: Matrix) -> Matrix:
    """The time in each state over a cycle, divided by the number of entries to it."""
    return np.asarray(stationary(moves).sum(axis=0) / _entries(moves).sum(axis=1))


def _entries(moves: Matrix) -> Matrix:
    """The probability that a stay in each state begins at each position, of shape (states, positions)."""
    switches = moves * ~np.eye(len(moves), dtype=bool)[:, :, None]
    return np.asarray(np.roll(np.einsum("ti,ijt->jt", stationary(moves), switches), 1, axis=1))


def _whole_cycle(steps: Matrix) -> Matrix:
    product = steps[0]
    for step in steps[1:]:
        product = product @ step
    return np.asarray(product)


def _equilibrium(matrix: Matrix) -> Matrix:
    """By the elimination of Grassmann, Taksar and Heyman (1985), which never subtracts and so keeps tiny shares."""
    reduced, count = matrix + 1e-300, matrix.shape[-1]
    for last in range(count - 1, 0, -1):
        reduced[..., :last, last] /= reduced[..., last, :last].sum(axis=-1, keepdims=True)
        reduced[..., :last, :last] += reduced[..., :last, last, None] * reduced[..., last, None, :last]
    shares = np.ones(matrix.shape[:-1])
    for state in range(1, count):
        shares[..., state] = (shares[..., :state] * reduced[..., :state, state]).sum(axis=-1)
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))
