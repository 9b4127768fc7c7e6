"""Smoothing and variance parameters of a latent model, by REML on its quadratic expansion at the mode.

The exact Laplace criterion grows without bound where two states merge and the information turns singular. Holding the
information constant within each round avoids that, and needs no third derivatives.
"""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.estimators.laplace import Laplace, Point
from core.estimators.newton import Mode, Prior, maximise
from core.estimators.smoothing import optimise
from core.linalg.objective import Dispersion, Expansion, Objective, Quadratic
from core.linalg.penalty import Penalties
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.progress import Progress, silent

_MOST_ROUNDS = 60
_LONGEST_STEP = 4.0
_SETTLED_GAIN = 1e-3


class _Working(Expansion):
    def __init__(self, coefficients: Vector, gradient: Vector, information: Symmetric) -> None:
        self.coefficients, self.value, self._gradient, self._information = coefficients, 0.0, gradient, information

    @property
    def gradient(self) -> Vector:
        return self._gradient

    @property
    def information(self) -> Symmetric:
        return self._information

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        return np.zeros(len(self.coefficients))


def choose_smoothness(
    objective: Objective,
    penalties: Penalties,
    mode: Mode,
    anchor: Prior,
    theta: Vector,
    progress: Progress,
    tolerance: float,
) -> tuple[Mode, Vector]:
    """Alternates between the smoothing parameters and the mode, which comes back unconverged if they do not settle."""
    reach, previous = np.full(len(theta), _LONGEST_STEP), np.zeros(len(theta))
    for _ in range(_MOST_ROUNDS):
        here = mode.expansion
        # No smoothing parameter can make the safe information indefinite.
        working = _Working(here.coefficients, here.gradient, here.safe_information)
        criterion = Laplace(Quadratic(working, Dispersion()), penalties, anchor=anchor)
        best = optimise(criterion, working, silent, theta).point.theta
        # A parameter that turns back has overshot, so its steps shorten until it settles.
        reach = np.where((best - theta) * previous < 0, np.minimum(reach, np.abs(previous)) / 2, reach * 1.2)
        previous = np.clip(best - theta, -np.minimum(reach, _LONGEST_STEP), np.minimum(reach, _LONGEST_STEP))
        gain = criterion.at(theta + previous, working).value - criterion.at(theta, working).value
        if not abs(gain) > _SETTLED_GAIN and mode.converged:
            return mode, theta
        theta = theta + previous
        prior = Prior(penalties.entries(theta).plus(anchor.precision), anchor.centre)
        mode = maximise(objective, mode.expansion, prior, progress, tolerance)
    return replace(mode, converged=False), theta


def block_point(penalties: Penalties, theta: Vector, coefficients: Vector, covariance: Matrix) -> Point:
    """The criterion for one block's parameters, with the other blocks' coefficients integrated out."""
    precision, information = penalties.entries(theta), np.linalg.inv(covariance)
    np.subtract.at(information, (precision.rows, precision.columns), precision.values)
    working = _Working(coefficients, precision.times(coefficients), DenseSymmetric(information))
    return Laplace(Quadratic(working, Dispersion()), penalties).at(theta, working)
