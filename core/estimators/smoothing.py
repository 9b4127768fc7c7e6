"""The one smoothing loop: Newton steps on the Laplace criterion, with what its curvature omits learned by secants."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.errors import NotFiniteError
from core.estimators.laplace import Laplace, Point
from core.estimators.newton import Prior
from core.linalg.objective import Expansion, Quadratic
from core.linalg.symmetric import DenseFactor
from core.progress import Progress

_MOST_ITERATIONS = 200
_MOST_HALVINGS = 12
_MOST_LOST_MODES = 12
_MOST_CREEPING = 8
_MOST_WORKING_MODELS = 12
_LONGEST_STEP = 5.0
_TOLERANCE = 1e-8
_STALLED_TOLERANCE = 1e-4
_NEGLIGIBLE_SLOPE = 1e-9
_LEAST_EIGENVALUE = 1e-6
_SLACK = 10
_SECANTS_KEPT = 6
_MOST_FOR_SECOND_START = 1000


@dataclass(frozen=True, eq=False)
class Optimum:
    point: Point
    iterations: int
    converged: bool


def optimise(criterion: Laplace, start: Expansion, progress: Progress, theta: Vector | None = None) -> Optimum:
    """The smoothing and variance parameters that maximise the criterion, from `theta` if given."""
    origin, count = criterion.origin(start), criterion.penalties.n_parameters
    bounds = origin - criterion.reach, origin + criterion.reach
    own_bounds = bounds[0][:count], bounds[1][:count]
    theta = np.clip(criterion.guess(origin, start) if theta is None else theta, *own_bounds)
    if criterion.objective.is_costly and not criterion.objective.is_quadratic:
        theta, start = _from_working_models(criterion, theta, start, own_bounds, progress)
    point = criterion.at(np.concatenate([theta, origin[count:]]), start)
    optimum = _climb(point, bounds, progress, _TOLERANCE)
    if criterion.penalties.size > _MOST_FOR_SECOND_START:
        return optimum
    wide = origin.copy()
    for each in criterion.penalties:
        wide[each.parameters] -= _LONGEST_STEP * each.penalty.has_several_modes * each.penalty.is_log_precision
    if (wide == origin).all():
        return optimum
    second = _climb(criterion.at(wide, optimum.point.mode.expansion), bounds, progress, _TOLERANCE)
    return max(optimum, second, key=lambda each: each.point.value - (not each.converged) * _STALLED_TOLERANCE)


def _from_working_models(
    criterion: Laplace, theta: Vector, here: Expansion, bounds: tuple[Vector, Vector], progress: Progress
) -> tuple[Vector, Expansion]:
    """A start for the exact loop that reads the data once a step: each step is that of the local quadratic model."""
    objective, previous_gain = criterion.objective, np.inf
    for _ in range(_MOST_WORKING_MODELS):
        working = replace(criterion, objective=Quadratic(here, objective.dispersion))
        point = plain = working.at(theta, here)
        gain = (point.penalised_value - here.value - point.prior.value(here.coefficients)) / point.phi
        # Far from the mode the quadratic model says little about smoothness.
        if gain < 0.05 * abs(here.value) / point.phi:
            point = _climb(point, bounds, progress, max(1e-6, min(gain, 1e3) * 1e-3)).point
        following = objective.at(point.coefficients)
        # Where few rows hold a curve, the model can also be far too hopeful about less smoothing.
        if point is not plain and not following.value > min(here.value, point.mode.value) - _SLACK * point.phi:
            point, following = plain, objective.at(plain.coefficients)
        if not (point.mode.converged and _penalised(following, point.prior) > _penalised(here, point.prior)):
            break
        theta, here = point.theta, following
        # Gains fall quadratically, so after one this small the exact loop has little left to do.
        if gain < 10 or gain > previous_gain:
            break
        previous_gain = gain
    return theta, here


def _penalised(expansion: Expansion, prior: Prior) -> float:
    return expansion.value + prior.value(expansion.coefficients)


def _climb(point: Point, bounds: tuple[Vector, Vector], progress: Progress, tolerance: float) -> Optimum:
    low, high = bounds
    is_log_precision = np.pad(point.criterion.penalties.is_log_precision, (0, len(low) - len(point.theta)))
    # Beyond this a variance is a fiftieth of its start.
    small = np.full(len(low), np.inf)
    small[is_log_precision] = (low[is_log_precision] + high[is_log_precision]) / 2 + 4
    secants: list[tuple[Vector, Vector]] = []
    patience, n_creeping = _MOST_LOST_MODES, 0
    for iteration in range(1, _MOST_ITERATIONS + 1):
        progress(1 - 0.85**iteration, "smoothing")
        if not np.isfinite(point.value):
            break
        if reflected := _reflected(point, point.parameters > small):
            point, secants = reflected, []
        gradient = point.gradient
        stuck = np.where(gradient > 0, point.parameters >= high, point.parameters <= low)
        moving = ~(stuck | (is_log_precision & (np.abs(gradient) < _NEGLIGIBLE_SLOPE)))
        step = _newton_step(point, secants, moving)
        gain, noise = float(gradient @ step), tolerance + 1e-11 * abs(point.value) + point.rounding
        # On a flat ridge whose curvature is overrated, tiny steps would gain next to nothing for ever.
        n_creeping = (n_creeping + 1) * (gain < 100 * noise and np.abs(step).max(initial=0) < 0.05)
        is_settled = gain < noise or n_creeping > _MOST_CREEPING
        # Zero variance is always stationary, so a slope that leads away from it counts however slight it is.
        if is_settled and not (is_log_precision & (step < -0.5) & (gradient < 0)).any():
            return Optimum(point, iteration, converged=True)
        step = _lengthened_in_tails(step, gradient, is_log_precision)
        step /= max(1, np.abs(step[np.isfinite(low)]).max(initial=0) / _LONGEST_STEP)
        following, n_lost = _halve(point, step, low, high, noise / 10)
        # A climb along the edge of where a mode exists can creep on for hours.
        if (patience := patience - n_lost) < 0 and following is not None:
            return Optimum(following, iteration, converged=False)
        if following is None and not secants:
            return Optimum(point, iteration, gain < _STALLED_TOLERANCE + noise)
        if following is None:
            secants.clear()
            continue
        secants = _remembered(secants, point, following)
        point = following
    return Optimum(point, iteration, converged=False)


def _reflected(point: Point, is_small: Mask) -> Point | None:
    vanishing, parameters = is_small & (point.gradient > 0), point.parameters.copy()
    for each in point.criterion.penalties:
        if (other := each.penalty.reflected(parameters[each.parameters], vanishing[each.parameters])) is not None:
            parameters[each.parameters] = other
    if (parameters == point.parameters).all():
        return None
    trial = point.criterion.at(parameters, point.mode.expansion)
    return trial if trial.value > point.value + _TOLERANCE else None


def _newton_step(point: Point, secants: list[tuple[Vector, Vector]], moving: Mask) -> Vector:
    step = np.zeros(len(moving))
    if not moving.any():
        return step
    least = np.isfinite(point.criterion.reach) * np.abs(point.gradient) / _LONGEST_STEP
    base, scale = _positive_definite(point.curvature[np.ix_(moving, moving)], least[moving])
    curvature = base
    for whole_move, whole_excess in secants:
        move = whole_move[moving] * scale
        pushed, change = curvature @ move, base @ move + whole_excess[moving] / scale
        if 0.02 * (move @ pushed) < move @ change < 50 * (move @ pushed):
            curvature = (
                curvature - np.outer(pushed, pushed / (move @ pushed)) + np.outer(change, change / (move @ change))
            )
    step[moving] = np.linalg.solve(curvature, point.gradient[moving] / scale) / scale
    return step


def _positive_definite(curvature: Matrix, least_diagonal: Vector) -> tuple[Matrix, Vector]:
    """The matrix scaled to a unit diagonal, with the sizes of its eigenvalues; and the scale."""
    diagonal = curvature.diagonal()
    sizes = np.maximum(np.maximum(np.abs(diagonal), least_diagonal), 1e-300)
    scale = np.sqrt(sizes)
    scaled = curvature / scale / scale[:, None]
    np.fill_diagonal(scaled, np.where(diagonal < -least_diagonal, -1, 1))
    if DenseFactor.of(scaled - _LEAST_EIGENVALUE * np.eye(len(scaled))):
        return scaled, scale
    values, vectors = np.linalg.eigh(scaled)
    return (vectors * np.maximum(np.abs(values), _LEAST_EIGENVALUE)) @ vectors.T, scale


def _lengthened_in_tails(step: Vector, gradient: Vector, is_log_precision: Mask) -> Vector:
    """Towards zero variance the criterion flattens like exp(-theta), where Newton would creep by 1 a step."""
    slight = np.where(gradient > 0, gradient < 0.05, gradient > -1e-3)
    in_tail = is_log_precision & slight & (step * gradient > 0) & (np.abs(np.abs(step) - 1) < 0.15)
    return np.where(in_tail, 4 * step, step)


def _halve(point: Point, step: Vector, low: Vector, high: Vector, noise: float) -> tuple[Point | None, int]:
    """With the number of trials whose mode was not found."""
    n_lost = 0
    for halvings in range(_MOST_HALVINGS):
        with suppress(NotFiniteError):
            trial = point.criterion.at(np.clip(point.parameters + step / 2**halvings, low, high), point.mode.expansion)
            if trial.value > point.value - (0 if halvings else noise):
                return trial, n_lost
            n_lost += not trial.mode.converged
    return None, n_lost


def _remembered(secants: list[tuple[Vector, Vector]], before: Point, after: Point) -> list[tuple[Vector, Vector]]:
    """Each move, with the change in the gradient that the curvature did not foresee. Long moves teach nothing."""
    move = after.parameters - before.parameters
    mean_curvature = (before.curvature + after.curvature) / 2
    is_long = np.isfinite(before.criterion.reach) & (np.abs(move) > 0.7)
    shares = np.abs(mean_curvature.diagonal()) * move**2
    if shares[is_long].sum() > 0.5 * shares.sum():
        return []
    excess = before.gradient - after.gradient - mean_curvature @ move
    return [*secants, (np.where(is_long, 0, move), np.where(is_long, 0, excess))][-_SECANTS_KEPT:]
