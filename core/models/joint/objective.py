"""The joint log-likelihood. Its gradient is the posterior mean score, and its information is Louis's (1982)."""

from functools import cached_property
from itertools import count

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import NotConvergedError
from core.estimators.laplace import Laplace, Point
from core.estimators.newton import Prior, maximise
from core.estimators.smoothing import optimise
from core.linalg.objective import Expansion, Objective, Quadratic
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.models.joint.cohort import Batch, Cohort
from core.models.joint.posterior import centres, posterior
from core.models.joint.structure import JointStructure
from core.numerics.threads import in_parallel
from core.progress import Progress, silent

_MOST_ROUNDS = 40
_MOST_PASSES = 100
_SETTLED = 1e-5
_UNCHECKED = 0.05
_FLAT = 1e-3


class JointObjective(Objective):
    """`signs` is -1 for a unit that is a subject's chance of surviving to its entry, which divides."""

    def __init__(self, structure: JointStructure, cohort: Cohort, signs: Vector) -> None:
        self.structure, self.cohort, self.signs = structure, cohort, signs
        self.modes = np.zeros((len(signs), structure.dimension))
        self._passes = count()

    def at(self, coefficients: Vector) -> "JointExpansion":
        if next(self._passes) >= _MOST_PASSES:
            raise _not_converged()
        return JointExpansion(self, coefficients)


class JointExpansion(Expansion):
    def __init__(self, objective: JointObjective, coefficients: Vector) -> None:
        self.coefficients, self._objective = coefficients, objective
        self._centres = centres(objective.structure, coefficients, objective.cohort.for_modes, objective.modes)
        values, scores, complete, missing = zip(*in_parallel(self._of_batch, objective.cohort.for_nodes), strict=True)
        self.value, self._scores, self._complete = float(sum(values)), np.hstack(scores), np.sum(complete, axis=0)
        self._information = self._complete - np.sum(missing, axis=0)
        if np.isfinite(self.value):
            objective.modes = self._centres.modes

    def _of_batch(self, batch: Batch) -> tuple[float, Matrix, Matrix, Matrix]:
        structure, signs = self._objective.structure, self._objective.signs[batch.units]
        with np.errstate(all="ignore"):
            nodes = self._centres.nodes(structure, batch.units)
            log_likelihood, shares, terms = posterior(structure, self.coefficients, batch, nodes)
            signed, scores = shares * signs[:, None], np.zeros((structure.size, *shares.shape))
            information = np.zeros((structure.size, structure.size))
            by_run = (len(shares), structure.n_runs, -1)
            for term in terms:
                term.add_derivatives(signed.reshape(by_run), scores.reshape(structure.size, *by_run), information)
            means = np.einsum("cnk,nk->cn", scores, shares)
            spread = (scores - means[..., None]).reshape(structure.size, -1)
            return float(signs @ log_likelihood), means * signs, information, np.dot(spread * signed.ravel(), spread.T)

    @cached_property
    def gradient(self) -> Vector:
        return np.asarray(self._scores.sum(axis=1))

    @cached_property
    def information(self) -> Symmetric:
        """Near a variance of zero the quadrature's error can bend a flat likelihood upwards. That is turned back."""
        own, information = np.ix_(*[self._objective.structure.places[2]] * 2), self._information.copy()
        scale = np.sqrt(np.abs(self._complete[own].diagonal())) + 1e-150
        if np.isfinite(information).all():
            values, vectors = np.linalg.eigh(information[own] / np.outer(scale, scale))
            lifts = np.where((values > -_FLAT) & (values <= 0), _FLAT - values, 0)
            information[own] += (vectors * lifts) @ vectors.T * np.outer(scale, scale)
        return DenseSymmetric(information)

    @cached_property
    def safe_information(self) -> Symmetric:
        """The mean of two guesses that each overshoot somewhere: the scores' outer product, and the Hessian's size."""
        outer = self._scores @ self._scores.T
        scale = np.sqrt(np.abs(self._information.diagonal()) + outer.diagonal()) + 1e-150
        values, vectors = np.linalg.eigh(self._information / np.outer(scale, scale))
        return DenseSymmetric(((vectors * np.abs(values)) @ vectors.T * np.outer(scale, scale) + outer) / 2)

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        """The baseline is smoothed on the quadratic model at each step, which has none."""
        return np.zeros(len(self.coefficients))


def maximise_joint(objective: JointObjective, start: Vector, progress: Progress) -> tuple[Point, int]:
    """Nodes move with the parameters, so near the top the value is rougher than its gradient: steps go unchecked."""
    penalties, here = objective.structure.penalties, objective.at(start)
    if not np.isfinite(here.value):
        raise NotConvergedError("The joint likelihood is not finite at the separate fits. Rescale extreme values.")
    theta = penalties.start(here.information.diagonal())
    rough = maximise(objective, here, Prior(penalties.entries(theta)), progress, tolerance=1.0)
    expansion = rough.expansion
    last: tuple[Vector, Vector, Vector] | None = None
    for rounds in range(1, _MOST_ROUNDS + 1):
        progress(1 - 0.2 * 0.7**rounds, "fitting")
        criterion = Laplace(Quadratic(expansion, objective.dispersion), penalties)
        point = optimise(criterion, expansion, silent, theta).point if len(theta) else criterion.at(theta, expansion)
        theta, step = point.theta, point.coefficients - expansion.coefficients
        slope = expansion.gradient - point.prior.pull(expansion.coefficients)
        gain = step @ slope
        if point.mode.converged and gain < _SETTLED:
            return point, rough.iterations + rounds
        if point.mode.converged and gain < 1:
            target = point.coefficients
            # The quadrature's error can make plain steps swing. Anderson's mixing of the last two ends that.
            if last and (change := (step - last[1]) @ (slope - last[2])) > 0:
                target = target - np.clip((step - last[1]) @ slope / change, -1, 1) * (target - last[0])
            expansion, last = objective.at(target), (point.coefficients, step, slope)
        elif (away := _off_saddle(expansion, point.prior, slope)) is not None:
            expansion, last = objective.at(expansion.coefficients + away), None
        else:
            last = None
            expansion = maximise(objective, expansion, point.prior, progress, tolerance=_UNCHECKED / 2).expansion
        if not np.isfinite(expansion.value):
            break
    raise _not_converged()


def _off_saddle(expansion: Expansion, prior: Prior, slope: Vector) -> Vector | None:
    """A step that gains too little to check, as when a variance has yet to grow from nearly zero."""
    factor = expansion.safe_information.factorise(prior.precision)
    return step if factor and (step := factor.solve(slope)) @ slope < _UNCHECKED else None


def _not_converged() -> NotConvergedError:
    return NotConvergedError(
        "The joint model did not converge. An association or a cause with few events may have no finite estimate: "
        "use fewer associations or random effects, the Weibull baseline, or more 'nodes'."
    )
