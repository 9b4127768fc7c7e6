"""Probabilities that sum to one, from log odds."""

import numpy as np

from core.arrays import Matrix, Vector


def softmax(logits: Matrix, axis: int = 0) -> Matrix:
    shares = np.exp(logits - logits.max(axis=axis, keepdims=True))
    shares /= shares.sum(axis=axis, keepdims=True)
    return np.asarray(shares)


def against_first(logits: Matrix) -> Matrix:
    """With a row of zeros on top, for the reference."""
    return np.concatenate([np.zeros((1, *logits.shape[1:])), logits])


def multinomial_weights(shares: Matrix) -> Matrix:
    """diag(p) - pp' for each column p."""
    return np.asarray(shares[:, None] * (np.eye(len(shares))[:, :, None] - shares))


def shares_of(log_odds: Vector) -> Vector:
    """Probabilities along the last axis, from log odds against a further, first one. Complex values pass through."""
    padded = np.concatenate([np.zeros((*log_odds.shape[:-1], 1)), log_odds], axis=-1)
    odds = np.exp(padded - padded.real.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def mixed(log_densities: Matrix, shares: Matrix) -> tuple[Vector, Matrix]:
    """Each unit's log density under the mixture, and its components' posterior probabilities."""
    tops = log_densities.max(axis=0)
    joint = np.exp(log_densities - tops) * shares
    totals = joint.sum(axis=0)
    joint /= totals
    return np.log(totals) + tops, joint
