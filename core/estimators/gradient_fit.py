"""Maximum likelihood for a few coefficients of about unit scale, from a log-likelihood and its exact gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import optimize

from core.arrays import Matrix, Vector
from core.errors import NotFiniteError
from core.estimators.newton import Mode, Prior, maximise
from core.linalg.objective import Expansion, Objective
from core.linalg.symmetric import DenseSymmetric, Entries, Inverse, Symmetric
from core.progress import Progress

Slopes: TypeAlias = Callable[[Vector], tuple[float, Vector]]
"""The log-likelihood and its gradient. The value is NaN or minus infinity where the coefficients are not allowed."""

ANCHOR = 1e-6
"""The precision of a pull to zero, which stops a coefficient that runs to infinity once it has nothing left to gain."""
ANCHORED_SHARE = 1e-3
"""A quantity is not bounded by the data when the anchor explains this share of its variance."""
GAIN = 1e-7
_DIFFERENCE, _UNNOTICED_MOVE = 1e-5, 1e-4
_ROUGH = {"maxiter": 300, "maxcor": 30, "ftol": 1e-11, "gtol": 1e-4}


@dataclass(eq=False)
class GradientObjective(Objective):
    """Its information comes from differences of the gradient."""

    slopes: Slopes
    scales: Vector | float = 1.0
    """How much a unit of each coefficient does."""
    reach: float = _UNNOTICED_MOVE
    """The last information still serves while no scaled coefficient has moved this far from where it was taken."""
    _last: tuple[Vector, DenseSymmetric] | None = None

    def information(self, here: Vector) -> DenseSymmetric:
        scales = np.broadcast_to(self.scales, here.shape)
        if self._last is None or not np.abs((here - self._last[0]) * scales).max() < self.reach:
            with np.errstate(all="ignore"):
                rows = [
                    self.slopes(here - step)[1] - self.slopes(here + step)[1] for step in np.diag(_DIFFERENCE / scales)
                ]
            changes = np.array(rows) * scales[:, None]
            self._last = here, DenseSymmetric((changes + changes.T) / (4 * _DIFFERENCE))
        return self._last[1]

    def at(self, coefficients: Vector) -> Expansion:
        return _Differenced(self, coefficients)


class _Differenced(Expansion):
    def __init__(self, objective: GradientObjective, coefficients: Vector) -> None:
        self._objective, self.coefficients = objective, coefficients
        self._scales = np.broadcast_to(objective.scales, coefficients.shape)
        with np.errstate(all="ignore"):
            self.value, self._gradient = objective.slopes(coefficients)

    @property
    def gradient(self) -> Vector:
        return self._gradient

    @cached_property
    def information(self) -> DenseSymmetric:
        return self._objective.information(self.coefficients)

    @cached_property
    def safe_information(self) -> Symmetric:
        if not np.isfinite(self.information.matrix).all():
            return self.information
        scale = np.outer(self._scales, self._scales)
        bends, axes = np.linalg.eigh(self.information.matrix / scale)
        return DenseSymmetric((axes * np.abs(bends)) @ axes.T * scale)

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        """Zero: smoothness is chosen with the information held constant."""
        return np.zeros(len(self.coefficients))


def jacobian(function: Callable[[Matrix], Matrix], at: Vector) -> Matrix:
    """To full precision, by complex steps, with a row for each value. `function` takes a row for each point."""
    return np.asarray(function(at + 1e-100j * np.eye(len(at))).imag.T * 1e100)


@dataclass(frozen=True, eq=False)
class Maximum:
    mode: Mode

    @property
    def coefficients(self) -> Vector:
        return self.mode.coefficients

    @cached_property
    def covariance(self) -> Matrix:
        return self.mode.factor.inverse().block(np.arange(len(self.coefficients)))

    def standard_errors(self, slopes: Matrix) -> Vector:
        """Of quantities with this Jacobian; NaN for one at the edge of its range."""
        moved = slopes @ self.covariance
        variances = np.sum(moved * slopes, axis=1)
        is_bounded = ANCHOR * np.square(moved).sum(axis=1) < ANCHORED_SHARE * variances
        return np.sqrt(np.where(is_bounded, variances, np.nan))


def roughly_maximised(slopes: Slopes, start: Vector, progress: Progress) -> tuple[float, Vector]:
    """By quasi-Newton steps, which need no information."""

    def loss(at: Vector) -> tuple[float, Vector]:
        progress(0.3, "fitting")
        with np.errstate(all="ignore"):
            value, gradient = slopes(at)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e100, np.zeros(len(at))
        return ANCHOR * (at @ at) / 2 - value, ANCHOR * at - gradient

    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=_ROUGH)
    return -float(found.fun), found.x


def best_maximum(slopes: Slopes, starts: Iterable[Vector], progress: Progress) -> Maximum | None:
    """Newton's method finishes the most promising start that converges."""
    objective = GradientObjective(slopes)
    for _, start in sorted((roughly_maximised(slopes, start, progress) for start in starts), key=lambda end: -end[0]):
        here, anchor = objective.at(start), Prior(Entries.diagonal(np.full(len(start), ANCHOR)))
        try:
            if np.isfinite(here.value) and (mode := maximise(objective, here, anchor, progress, GAIN)).converged:
                return Maximum(mode)
        except NotFiniteError:
            continue
    return None
