"""A likelihood and a design fitted from nothing: the start, the mode, and the smoothing parameters."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import InputError
from core.estimators.laplace import Laplace, Point
from core.estimators.newton import Prior, maximise, shifted
from core.estimators.separation import Separation, find_separation
from core.estimators.smoothing import optimise
from core.estimators.subsample import improved_start
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowExpansion
from core.linalg.design import Design
from core.linalg.objective import Expansion, Objective, Quadratic
from core.linalg.penalty import Penalties
from core.linalg.symmetric import Entries, Factor
from core.progress import Progress

_EVEN_WEIGHTS = 0.2
_STIFFNESS = 4


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    point: Point
    iterations: int
    converged: bool
    separation: Separation | None = None


def fit_likelihood(
    likelihood: Likelihood,
    design: Design,
    penalties: Penalties,
    free: Indices,
    can_drift: Mask,
    progress: Progress,
    tethered: Indices | None = None,
) -> LikelihoodFit:
    """`free` lists the coefficients that are maximised over rather than integrated out: none for REML.

    Those among them that are `tethered` are moved by the smoothing loop alone, which is slower and safer.
    """
    objective = likelihood.objective(design)
    start = starting_point(objective, likelihood.start(), design, penalties)
    start = improved_start(objective, start, likelihood, design, penalties)
    if objective.is_quadratic:
        objective = Quadratic(start, objective.dispersion)
    unpenalised = np.flatnonzero(~penalties.is_penalised)
    if not penalties.n_parameters:
        mode = maximise(objective, start, progress=progress)
        point = Point(Laplace(objective, penalties, unpenalised), np.zeros(0), Prior(), mode)
        return LikelihoodFit(
            point, mode.iterations, mode.converged, find_separation(mode, design, unpenalised, can_drift)
        )
    if tethered is not None:
        stiffness = Entries(tethered, tethered, _STIFFNESS * np.abs(start.safe_information.diagonal()[tethered]))
        optimum = optimise(
            Laplace(objective, penalties, free, tether=Prior(stiffness, start.coefficients)), start, progress
        )
        return LikelihoodFit(optimum.point, optimum.iterations, optimum.converged)
    optimum = optimise(Laplace(objective, penalties, free), start, progress)
    separation = find_separation(optimum.point.mode, design, unpenalised, can_drift)
    if separation:
        anchored = Laplace(objective, penalties, free, separation.anchor)
        optimum = optimise(anchored, optimum.point.mode.expansion, progress)
    return LikelihoodFit(optimum.point, optimum.iterations, optimum.converged, separation)


def starting_point(objective: Objective, rough: Matrix, design: Design, penalties: Penalties) -> Expansion:
    """The rough predictors projected on the design, or failing that their averages."""
    precision = penalties.entries(penalties.start(design.gram.diagonal()))
    factor = design.gram.factorise(precision) or shifted(design.gram, precision, 1e-10)
    usable = np.isfinite(rough)
    averages: Vector = np.sum(rough, axis=1, where=usable) / np.maximum(usable.sum(axis=1), 1)
    for target in (np.where(usable, rough, averages[:, None]), np.broadcast_to(averages[:, None], rough.shape)):
        if factor:
            without_offsets = target if design.offsets is None else target - design.offsets
            start = objective.at(factor.solve(design.multiply_transposed(without_offsets)))
            if np.isfinite(start.value) and np.isfinite(start.gradient).all():
                return _stepped_by_gram(objective, start, factor)
    message = "No starting values keep the mean in its range with this link. Add an intercept, or use the default link."
    raise InputError(message, code="no_valid_start")


def _stepped_by_gram(objective: Objective, start: Expansion, factor: Factor) -> Expansion:
    """While the weights are nearly equal, X'X serves for the information, which saves a pass over many rows."""
    if objective.is_quadratic or not (
        objective.is_costly and isinstance(start, RowExpansion) and len(start.weights) == 1
    ):
        return start
    some = start.weights[0, 0, :: max(1, start.weights.shape[2] // 1000)]
    if not some.std() < _EVEN_WEIGHTS * some.mean():
        return start
    stepped = objective.at(start.coefficients + factor.solve(start.gradient) / start.weights.mean())
    return stepped if start.value < stepped.value < np.inf and np.isfinite(stepped.gradient).all() else start
