"""Adaptive quadrature over each unit's effects: nodes around its mode, scaled by the curvature there."""

from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.models.joint.cohort import Batch
from core.models.joint.structure import JointStructure
from core.models.joint.terms import Terms, terms_of
from core.numerics.threads import in_parallel

_MOST_STEPS = 60
_SETTLED = 1e-4


class Nodes(NamedTuple):
    u: Matrix
    log_weights: Matrix


class Posterior(NamedTuple):
    log_likelihood: Vector
    shares: Matrix
    terms: Terms


class Centres(NamedTuple):
    """Each unit's mode, and the map from standard nodes to its own."""

    modes: Matrix
    roots: Matrix

    def nodes(self, structure: JointStructure, units: Indices) -> Nodes:
        (points, weights), roots = structure.rule, self.roots[units]
        log_volumes = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        log_weights = np.log(weights) + np.square(points).sum(axis=1) / 2 + log_volumes
        return Nodes(self.modes[units, None] + points @ roots, log_weights)


def centres(
    structure: JointStructure, parameters: Vector, batches: list[Batch], start: Matrix | None = None
) -> Centres:
    """Of all units."""
    shape = sum(len(batch.units) for batch in batches), structure.dimension
    modes = np.zeros(shape) if start is None else start.copy()
    roots, order = np.empty((*shape, shape[1])), np.roll(np.arange(shape[1]), structure.frailty_leads)

    def find(batch: Batch) -> None:
        with np.errstate(all="ignore"):
            modes[batch.units], curvature = _modes(structure, parameters, batch, modes[batch.units])
        roots[np.ix_(batch.units, order, order)] = np.linalg.inv(np.linalg.cholesky(curvature[:, order][..., order]))

    in_parallel(find, batches)
    return Centres(modes, roots)


def posterior(structure: JointStructure, parameters: Vector, batch: Batch, nodes: Nodes) -> Posterior:
    log_density, terms = terms_of(structure, parameters, batch, nodes.u)
    peak = (weighted := log_density + nodes.log_weights).max(axis=1, keepdims=True)
    total = (shares := np.exp(weighted - peak)).sum(axis=1, keepdims=True)
    return Posterior((peak + np.log(total))[:, 0], shares / total, terms)


def _modes(structure: JointStructure, parameters: Vector, batch: Batch, modes: Matrix) -> tuple[Matrix, Matrix]:
    """Gauss-Newton steps for all units at once, each halving its own step when it gets worse."""
    best, step = np.full(len(modes), -np.inf), np.zeros_like(modes)
    curvature = np.tile(np.eye(structure.dimension), (len(modes), 1, 1))
    for _ in range(_MOST_STEPS):
        trial = modes + step
        value, terms = terms_of(structure, parameters, batch, trial[:, None])
        gradient, hessian = -trial, np.eye(structure.dimension) + np.zeros_like(curvature)
        for loadings, slopes, weights in (term.in_effects() for term in terms):
            gradient += np.vecmat(slopes, loadings)
            hessian += loadings.mT @ (loadings * weights[..., None])
        better = (value[:, 0] >= best - 1e-9) & (np.abs(hessian).sum(axis=(1, 2)) < 1e13)
        best, modes = np.where(better, value[:, 0], best), np.where(better[:, None], trial, modes)
        curvature[better] = hessian[better]
        step /= 2
        step[better] = np.linalg.solve(hessian[better], gradient[better, :, None])[..., 0]
        if not (np.vecdot(step, np.matvec(curvature, step)) > _SETTLED).any():
            break
    return modes + step, curvature
