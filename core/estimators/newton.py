"""The one Newton loop: the mode of an objective under a Gaussian prior."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.errors import NotFiniteError
from core.linalg.objective import Expansion, Objective
from core.linalg.symmetric import NO_ENTRIES, Entries, Factor, Symmetric
from core.progress import Progress, silent

_MOST_ITERATIONS = 200
_SHORTEST_STEP, _WILD = 1e-15, 0.1
_TOLERANCE = 1e-10
_ROUNDING = 1e-13
_HARMLESS_SHIFT = 1e-12


@dataclass(frozen=True, eq=False)
class Prior:
    """Adds -(b - centre)' S (b - centre) / 2 + tilt'b to an objective."""

    precision: Entries = NO_ENTRIES
    centre: Vector | float = 0.0
    tilt: Vector | float = 0.0

    def pull(self, coefficients: Vector) -> Vector:
        return self.precision.times(coefficients - self.centre)

    def value(self, coefficients: Vector) -> float:
        pulled = (coefficients - self.centre) @ self.pull(coefficients)
        return float((self.tilt * coefficients).sum() - pulled / 2)


@dataclass(frozen=True, eq=False)
class Mode:
    expansion: Expansion
    factor: Factor
    """Of the information plus the prior's precision."""
    step: Vector
    """The next Newton step, too small to be worth another look at the data."""
    iterations: int
    converged: bool

    @property
    def coefficients(self) -> Vector:
        return np.asarray(self.expansion.coefficients + self.step)

    @property
    def value(self) -> float:
        """Of the objective alone, at `coefficients`."""
        bend = self.step @ (self.expansion.information @ self.step) if self.step.any() else 0.0
        return self.expansion.value + float(self.expansion.gradient @ self.step - bend / 2)


def maximise(
    objective: Objective,
    start: Expansion,
    prior: Prior | None = None,
    progress: Progress = silent,
    tolerance: float = _TOLERANCE,
) -> Mode:
    """Converged means that the step is under about 1e-5 standard errors, and the Hessian is negative definite."""
    prior = prior or Prior()
    here, value = start, start.value + prior.value(start.coefficients)
    (factor, is_exact), gain = _factorise(here, prior.precision), 0.0
    for iteration in range(1, _MOST_ITERATIONS + 1):
        progress(1 - 0.7**iteration, "fitting")
        gradient = here.gradient - prior.pull(here.coefficients) + prior.tilt
        noise, unit = _ROUNDING * abs(value), objective.dispersion.unit(value)
        step, enough = factor.solve(gradient), tolerance * unit + noise
        if here is not start and not (is_exact and _still_serves(float(gradient @ step), gain, enough)):
            factor, is_exact = _factorise(here, prior.precision)
            step = factor.solve(gradient)
        if objective.is_quadratic and is_exact:
            return Mode(objective.at(here.coefficients + step), factor, 0 * step, iteration, converged=True)
        gain = float(gradient @ step)
        if gain < enough or _is_rounding(step, here):
            return Mode(here, factor, step, iteration, is_exact)
        # Near the mode, rounding in the value can hide a gain that the gradient shows.
        floor = value - noise - (1e-7 * unit if gain < 1e-5 * unit else 0)
        if (found := _backtrack(objective, prior, here, step, gain, floor)) is None:
            break
        # A nearly singular Hessian points along one wild direction, which may lead to another hill.
        if found.length < _WILD and is_exact and (safe := shifted(here.safe_information, prior.precision, 1e-8)):
            other = safe.solve(gradient)
            tame = _backtrack(objective, prior, here, other, float(gradient @ other), floor)
            found = tame if tame and tame.value > found.value else found
        here, value, _ = found
    return Mode(here, factor, step, iteration, converged=False)


def _still_serves(gain: float, last_gain: float, enough: float) -> bool:
    """Whether one more step is needed, and gains fall so fast that the last factor will make it the last."""
    return enough < gain and 10 * gain * gain < enough * last_gain


def _is_rounding(step: Vector, here: Expansion) -> bool:
    """As in an exact fit. The second test keeps one runaway coefficient from excusing the others' steps."""

    def holds(scales: Vector | float) -> bool:
        return bool(np.abs(step * scales).max() <= _ROUNDING * np.abs(here.coefficients * scales).max())

    return holds(1.0) and holds(np.sqrt(np.abs(here.information.diagonal())))


class _Reached(NamedTuple):
    expansion: Expansion
    value: float
    length: float


def _backtrack(
    objective: Objective, prior: Prior, here: Expansion, step: Vector, slope: float, floor: float
) -> _Reached | None:
    length = 1.0
    while length > _SHORTEST_STEP:
        trial = objective.at(here.coefficients + length * step)
        value = trial.value + prior.value(trial.coefficients)
        if floor <= value < np.inf and np.isfinite(trial.gradient).all():
            return _Reached(trial, value, length)
        # Halve it, or after a very bad overshoot go towards the top of a parabola.
        length /= min(2 + 2 * (floor - value) / (length * slope), 8) if floor - value > length * slope > 0 else 2
    return None


def _factorise(expansion: Expansion, precision: Entries) -> tuple[Factor, bool]:
    """A factor to step by, and whether it is that of the true Hessian."""
    factor = expansion.information.factorise(precision) or shifted(expansion.information, precision, _HARMLESS_SHIFT)
    if factor:
        return factor, True
    for shift in 10.0 ** np.arange(-8, 9, 2):
        if factor := shifted(expansion.safe_information, precision, shift):
            return factor, False
    raise NotFiniteError("the information matrix is not finite")


def shifted(matrix: Symmetric, precision: Entries, shift: float) -> Factor | None:
    """With the diagonal enlarged by the fraction `shift`."""
    sizes = np.abs(matrix.diagonal())
    return matrix.factorise(precision.plus(Entries.diagonal(shift * np.where(sizes > 0, sizes, 1))))
