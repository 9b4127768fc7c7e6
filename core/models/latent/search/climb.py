"""Many starts that climb side by side, so that they share each evaluation's calls."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.newton import Prior
from core.models.latent.likelihood.objective import SOUND, turned_over
from core.progress import Progress, silent

_MOST_STEPS, _MOST_HALVINGS = 200, 50
_ENTRIES_AT_ONCE = 400_000
_ROUNDING, _SHIFT = 1e-13, 1e-10
ON_A_RIDGE = 1e-5
"""A factor on the tolerance. Where two states are alike, the Hessian is definite only very near the maximum."""


class Local(NamedTuple):
    """A function at several points. Its derivatives are asked for only if some point is an improvement."""

    values: Vector
    gradients: Callable[[], Matrix]
    safe_information: Callable[[], Matrix]
    information: Callable[[], Matrix] | None = None
    """Without it, steps follow the safe one."""
    faults: Callable[[], Indices] | None = None


class Climbs(NamedTuple):
    visited: Matrix
    """The best point that each start has seen."""
    values: Vector
    """There, with the prior."""
    steps: Matrix
    gains: Vector
    """Twice what the next full step promises."""
    converged: Mask
    faults: Indices

    @property
    def points(self) -> Matrix:
        """With the last step, if that was too small to be worth another look at the data."""
        return np.asarray(self.visited + np.where(self.converged[:, None], self.steps, 0))


@np.errstate(all="ignore")
def climb(
    look: Callable[[Matrix, Indices], Local],
    starts: Matrix,
    prior: Prior,
    tolerance: Vector | float,
    entries: int,
    progress: Progress = silent,
) -> Climbs:
    """Newton's method with step halving. `look` takes points and their numbers, and holds `entries` for each."""
    (count, size), (rows, columns, weights) = starts.shape, prior.precision
    precision = np.bincount(rows * size + columns, weights, size * size).reshape(size, size)
    visited, values, steps, gains = starts.copy(), np.full(count, -np.inf), np.zeros_like(starts), np.zeros(count)
    converged, faults, tolerances = np.zeros(count, bool), np.full(count, SOUND), np.broadcast_to(tolerance, count)
    steps_left, halvings_left = np.full(count, _MOST_STEPS), np.ones(count, int)
    at_once = max(1, _ENTRIES_AT_ONCE // (entries + size * size))
    while len(which := np.flatnonzero(steps_left * halvings_left)[:at_once]):
        progress(float(np.mean(steps_left * halvings_left == 0)), "fitting")
        trials = visited[which] + steps[which]
        local, pulls = look(trials, which), (trials - prior.centre) @ precision
        reached = local.values - np.vecdot(pulls, trials - prior.centre) / 2
        is_better = np.isfinite(reached) & (reached >= values[which] - _ROUNDING * np.abs(reached))
        if is_better.any():
            gradients = local.gradients() - pulls
            is_better &= np.isfinite(gradients).all(axis=1)
        steps[which] /= 2
        halvings_left[which] -= 1
        if not is_better.any():
            continue
        moved = which[is_better]
        visited[moved], values[moved], halvings_left[moved] = trials[is_better], reached[is_better], _MOST_HALVINGS
        faults[moved] = local.faults()[is_better] if local.faults else SOUND
        steps[moved], is_exact = _steps(local, is_better, gradients[is_better], precision)
        gains[moved] = np.vecdot(steps[moved], gradients[is_better])
        is_near = gains[moved] < tolerances[moved] * np.where(is_exact, 1, ON_A_RIDGE) + _ROUNDING * np.abs(
            values[moved]
        )
        is_sound = (faults[moved] == SOUND) & np.isfinite(gains[moved])
        converged[moved] = is_sound & is_near & is_exact
        steps_left[moved] = (steps_left[moved] - 1) * (is_sound & ~is_near)
    return Climbs(visited, values + np.where(converged, gains / 2, 0), steps, gains, converged, faults)


def _steps(local: Local, chosen: Mask, gradients: Matrix, precision: Matrix) -> tuple[Matrix, Mask]:
    """And whether each is by a Hessian that is negative definite, or by the safe information if there is no other."""
    information, is_exact = (local.information or local.safe_information)()[chosen], np.ones(len(gradients), bool)
    if local.information:
        is_exact[:] = [not lapack.dpotrf(each)[1] for each in _with_prior(information, precision)]
        if not is_exact.all():
            pairs = information[~is_exact], local.safe_information()[chosen][~is_exact]
            information[~is_exact] = list(map(turned_over, *pairs))
    return np.linalg.solve(_with_prior(information, precision), gradients[:, :, None])[:, :, 0], is_exact


def _with_prior(information: Matrix, precision: Matrix) -> Matrix:
    """With the diagonal a little larger, so that no safe information is singular."""
    total = information + precision
    diagonals = np.einsum("pii->pi", total)
    diagonals += _SHIFT * np.abs(diagonals) + 1e-300
    return np.asarray(total)
