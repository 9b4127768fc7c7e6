"""Probabilities that sum to one, from log odds."""

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.threads import chunks, in_parallel, lanes


def softmax(logits: Matrix, axis: int = -1) -> Matrix:
    """Complex values pass through."""
    shares = np.exp(logits - logits.real.max(axis=axis, keepdims=True))
    shares /= shares.sum(axis=axis, keepdims=True)
    return np.asarray(shares)


def against_first(log_odds: Matrix, axis: int = -1) -> Matrix:
    """With zeros in front, for the reference."""
    shape = list(log_odds.shape)
    shape[axis] = 1
    return np.concatenate([np.zeros(shape), log_odds], axis)


def shares_of(log_odds: Matrix, axis: int = -1) -> Matrix:
    """From log odds against a further, first share."""
    return softmax(against_first(log_odds, axis), axis)


def multinomial_weights(shares: Matrix) -> Matrix:
    """diag(p) - pp' for each column p: from the shape (..., shares, columns) to (..., shares, shares, columns)."""
    return np.asarray(shares[..., None, :] * (np.eye(shares.shape[-2])[:, :, None] - shares[..., None, :, :]))


def mixed(log_densities: Matrix, log_shares: Matrix) -> tuple[Vector, Matrix]:
    """Each unit's log density under a mixture, and its posterior probabilities, from (..., components, units)."""
    joint, n_units = np.empty(log_densities.shape), log_densities.shape[-1]
    values, log_shares = np.empty((*joint.shape[:-2], n_units)), np.broadcast_to(log_shares, joint.shape)

    @np.errstate(all="ignore")
    def run(lane: slice) -> None:
        for units in chunks(lane):
            own = np.add(log_densities[..., units], log_shares[..., units], out=joint[..., units])
            tops = own.max(axis=-2, keepdims=True)
            totals = np.exp(np.subtract(own, tops, out=own), out=own).sum(axis=-2, keepdims=True)
            own *= 1 / totals
            values[..., units] = (np.log(totals) + tops)[..., 0, :]

    in_parallel(run, lanes(n_units))
    return values, joint
