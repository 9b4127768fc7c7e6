"""Probabilities that sum to one, from log odds."""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.threads import in_parallel, lanes

_TILE, _LEAST_LOG = 1024, -700.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(16, -1, -1))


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


def relative(log_densities: Matrix) -> tuple[Vector, Matrix]:
    """Each unit's largest log density, and its densities over that one, from the shape (..., states, units)."""
    return _rescaled(log_densities, np.zeros((1, 1)), is_normalised=False)


def mixed(log_densities: Matrix, log_shares: Matrix) -> tuple[Vector, Matrix]:
    """Each unit's log density under a mixture, and its posterior probabilities. One column of shares may serve all."""
    return _rescaled(log_densities, log_shares, is_normalised=True)


def _rescaled(logs: Matrix, added: Matrix, *, is_normalised: bool) -> tuple[Vector, Matrix]:
    *leading, count, n_units = logs.shape
    flat, added = (
        np.ascontiguousarray(each).reshape(-1, count, each.shape[-1])
        for each in (logs, np.broadcast_to(added, (*leading, count, added.shape[-1])).copy())
    )
    out, (tops, totals) = np.empty(flat.shape), np.empty((2, len(flat), n_units))

    @np.errstate(all="ignore")
    def run(lane: slice) -> None:
        _exponentiate(flat, added, lane.start, lane.stop, is_normalised, tops, totals, out)
        if is_normalised:
            tops[:, lane] += np.log(totals[:, lane])

    in_parallel(run, lanes(n_units))
    return tops.reshape(*leading, n_units), out.reshape(logs.shape)


@kernel
def _exponentiate(
    logs: Matrix, added: Matrix, first: int, last: int, is_normalised: bool, tops: Matrix, totals: Matrix, out: Matrix
) -> None:
    for point in range(len(logs)):
        for start in range(first, last, _TILE):
            units = slice(start, min(start + _TILE, last))
            top, total = tops[point, units], totals[point, units]
            for at in range(len(top)):
                top[at], total[at] = -np.inf, 0.0
            for state in range(logs.shape[1]):
                given, own, extra = logs[point, state, units], out[point, state, units], added[point, state, units]
                constant, varies = added[point, state, 0], added.shape[2] > 1
                for at in range(len(top)):
                    own[at] = value = given[at] + (extra[at] if varies else constant)
                    top[at] = value if value > top[at] else top[at]
            for state in range(logs.shape[1]):
                own = out[point, state, units]
                for at in range(len(top)):
                    own[at] = value = _exp(own[at] - top[at])
                    total[at] += value
            for state in range(logs.shape[1] if is_normalised else 0):
                own = out[point, state, units]
                for at in range(len(top)):
                    own[at] /= total[at]


@kernel
def _exp(x: float) -> float:
    """For x up to 0, to 12 digits, as exp(x / 1024)**1024. Unlike the system's, it is vectorised within a loop."""
    small, value = (_LEAST_LOG if x < _LEAST_LOG else x) / 1024, 0.0
    for coefficient in _TAYLOR:
        value = value * small + coefficient
    for _ in range(10):
        value *= value
    return 0.0 if x < _LEAST_LOG else value
