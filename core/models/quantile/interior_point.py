"""The least sum of check losses, by a primal-dual interior-point method. `columns` has shape (p, n)."""

import numpy as np
from scipy.linalg import lapack

from core.arrays import Matrix, Vector
from core.errors import NotConvergedError, NotFiniteError
from core.models.quantile.columns import Columns, cross_product
from core.numerics.compiled import kernel
from core.progress import Progress, silent

_MOST_ITERATIONS = 500
_GAP = 1e-8
_SHORT_OF_BOUNDARY = 0.9995


def interior_point(
    columns: Columns, y: Vector, probability: float | Vector, progress: Progress = silent, gap: float = _GAP
) -> Vector:
    """Mehrotra's predictor-corrector steps on the dual: the most y'a with Xa = X(1 - probability) and a in [0, 1].

    `gap` is the tolerance on the loss, in median absolute residuals. A row with a probability of 0 or 1 costs
    on one side only, which makes it an inequality if it is scaled up enough.
    """
    share, n_rows, by_row = np.broadcast_to(1 - np.asarray(probability), y.shape), len(y), columns.T
    target, weights = columns @ share, np.ones(n_rows)
    coefficients = _solved(_factor(cross_product(columns, weights)), columns @ y)
    residuals, rounding = y - by_row @ coefficients, 1e-14 * np.abs(y).mean()
    spread = np.abs(residuals).mean()
    if spread <= rounding:
        return coefficients
    # The rows of `primal` are a and 1 - a; those of `slack` are the negative and positive parts of the residuals.
    primal = np.array([share, 1 - share]).clip(0.02, 0.98)
    slack = np.maximum([-residuals, residuals], 0) + spread / 4
    (aim, slid), (moved, pull), forward, across = np.zeros((2, 2, n_rows)), np.zeros((2, n_rows)), 0.0, 0.0
    for iteration in range(_MOST_ITERATIONS):
        progress(1 - 0.85**iteration, "fitting")
        duality = _advance(primal, slack, moved, slid, forward, across, weights, aim, pull)
        lack = target - columns @ primal[0]
        if duality < max(gap, 1e-3) * spread and np.abs(lack).max() < 1e-6 * n_rows:
            sizes = np.abs(slack[1] - slack[0])
            if duality <= max(gap * np.partition(sizes, n_rows // 2)[n_rows // 2], 1e-14 * sizes.mean(), rounding):
                return coefficients
        factor = _factor(cross_product(columns, weights))
        for is_corrector in (False, True):
            step = _solved(factor, columns @ pull - lack)
            forward, across, reached = _direction(primal, slack, weights, aim, pull, by_row @ step, moved, slid)
            if not is_corrector:
                centre = ((duality + reached) / duality) ** 3 * duality / (2 * n_rows)
                _correct(primal, slack, moved, slid, centre, min(1.0, 4 * forward * across), weights, aim, pull)
        coefficients = coefficients + across * step
    raise NotConvergedError("The quantile regression did not converge. Rescale extreme values.")


@kernel
def _advance(
    primal: Matrix,
    slack: Matrix,
    moved: Vector,
    slid: Matrix,
    forward: float,
    across: float,
    weights: Vector,
    aim: Matrix,
    pull: Vector,
) -> float:
    """Takes the step, sets the next predictor's `weights`, `aim` and weighted `pull`, and returns the duality gap."""
    duality = 0.0
    for row in range(len(moved)):
        a, b = primal[0, row] + forward * moved[row], primal[1, row] - forward * moved[row]
        below, above = slack[0, row] + across * slid[0, row], slack[1, row] + across * slid[1, row]
        primal[0, row], primal[1, row], slack[0, row], slack[1, row] = a, b, below, above
        aim[0, row], aim[1, row], weights[row] = -below, -above, a * b / (below * b + above * a)
        pull[row] = weights[row] * (above - below)
        duality += a * below + b * above
    return duality


@kernel
def _direction(
    primal: Matrix,
    slack: Matrix,
    weights: Vector,
    aim: Matrix,
    pull: Vector,
    fitted: Vector,
    moved: Vector,
    slid: Matrix,
) -> tuple[float, float, float]:
    """Sets `moved` and `slid`. Returns the shares of them that keep all positive, and the change in the gap there."""
    primal_fall = slack_fall = _SHORT_OF_BOUNDARY
    by_primal = by_slack = by_both = 0.0
    for row in range(len(moved)):
        move = pull[row] - weights[row] * fitted[row]
        rise, fall = move / primal[0, row], move / primal[1, row]
        below, above = aim[0, row] - slack[0, row] * rise, aim[1, row] + slack[1, row] * fall
        moved[row], slid[0, row], slid[1, row] = move, below, above
        primal_fall = max(primal_fall, max(-rise, fall))
        slack_fall = max(slack_fall, max(-below / slack[0, row], -above / slack[1, row]))
        by_primal += move * (slack[0, row] - slack[1, row])
        by_slack += primal[0, row] * below + primal[1, row] * above
        by_both += move * (below - above)
    forward, across = _SHORT_OF_BOUNDARY / primal_fall, _SHORT_OF_BOUNDARY / slack_fall
    return forward, across, forward * by_primal + across * by_slack + forward * across * by_both


@kernel
def _correct(
    primal: Matrix,
    slack: Matrix,
    moved: Vector,
    slid: Matrix,
    centre: float,
    trust: float,
    weights: Vector,
    aim: Matrix,
    pull: Vector,
) -> None:
    """Sets the corrector's `aim` and `pull`: towards the central path, less the predictor's second-order term."""
    for row in range(len(moved)):
        below = (centre - trust * moved[row] * slid[0, row]) / primal[0, row] - slack[0, row]
        above = (centre + trust * moved[row] * slid[1, row]) / primal[1, row] - slack[1, row]
        aim[0, row], aim[1, row], pull[row] = below, above, weights[row] * (below - above)


def _factor(gram: Matrix) -> Matrix:
    """Of the matrix with the least ridge that makes it definite, since a subsample may lack a level."""
    diagonal = gram.diagonal().copy()
    for ridge in (1e-15, 1e-12, 1e-8):
        np.fill_diagonal(gram, diagonal * (1 + ridge) + ridge * (1e-10 * diagonal.max() + 1e-300))
        factor, failure = lapack.dpotrf(gram)
        if not failure:
            return np.asarray(factor)
    raise NotFiniteError("the cross-products are not finite")


def _solved(factor: Matrix, right: Vector) -> Vector:
    return np.asarray(lapack.dpotrs(factor, right)[0])
