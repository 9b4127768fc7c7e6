"""How well the variance parameters are known, and what that does to the coefficients' errors and tests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.estimators.laplace import Point
from core.linalg.symmetric import unit_columns
from core.stored import Storable

_STEP_IN_ERRORS = 0.01
_FLAT = 1e-5
_FEWEST_FOR_AVERAGE_INFORMATION = 1000
_MOST_TILTS_DIFFERENCED = 60


@dataclass(frozen=True, eq=False)
class Satterthwaite(Storable):
    """Degrees of freedom for a contrast c of some coefficients: 2 (c'Vc)^2 / Var(c'Vc) (Satterthwaite, 1946)."""

    coefficients: Indices
    covariance: Matrix
    changes: Matrix
    """How V changes with each independent standard error of the variance parameters, of shape (m, p, p)."""

    def degrees_of_freedom(self, contrasts: Matrix | sparse.csr_array) -> Vector:
        """For each row, given over all of the model's leading coefficients."""
        own = contrasts[:, self.coefficients]
        variance, *spread = ((own * (own @ matrix)).sum(axis=1) for matrix in (self.covariance, *self.changes))
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(2 * variance**2 / np.square(spread).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    point: Point

    @cached_property
    def hessian(self) -> Matrix:
        """The criterion's negative Hessian, by differences of its exact gradient."""
        point, criterion = self.point, self.point.criterion
        hessian, count = point.curvature.copy(), len(point.parameters) - len(criterion.tilted)
        # With this many effects behind every parameter, the average information is as good.
        counts = [len(each.penalty.penalised) for each in criterion.penalties]
        if criterion.objective.is_quadratic and min(counts, default=0) >= _FEWEST_FOR_AVERAGE_INFORMATION:
            return hessian
        differenced = len(hessian) if len(criterion.tilted) <= _MOST_TILTS_DIFFERENCED else count
        for at in np.flatnonzero(self._is_determined[:differenced]):
            step = np.zeros(len(hessian))
            step[at] = _STEP_IN_ERRORS * min(abs(hessian[at, at]) ** -0.5, self._longest[at])
            ahead = criterion.at(point.parameters + step, point.mode.expansion)
            behind = (
                criterion.at(point.parameters - step, point.mode.expansion)
                if criterion.objective.is_quadratic
                else point
            )
            if ahead.mode.converged:
                hessian[:, at] = (behind.gradient - ahead.gradient) / (ahead.parameters - behind.parameters)[at]
        hessian[:differenced, differenced:] = hessian[differenced:, :differenced].T
        return np.asarray((hessian + hessian.T) / 2)

    @cached_property
    def root(self) -> Matrix:
        """R with RR' the covariance of the parameters. Those at a boundary count as known."""
        kept = self._is_determined & (self.hessian.diagonal() > 0)
        scale = np.sqrt(self.hessian.diagonal()[kept])
        values, vectors = np.linalg.eigh(self.hessian[np.ix_(kept, kept)] / np.outer(scale, scale))
        root = np.zeros((len(kept), np.count_nonzero(values > _FLAT)))
        root[kept] = vectors[:, values > _FLAT] / np.sqrt(values[values > _FLAT]) / scale[:, None]
        return root

    @property
    def log_phi_variance(self) -> float:
        """Given the other parameters."""
        point = self.point
        return -point.phi / point.penalised_value if point.criterion.objective.dispersion.is_estimated else 0.0

    def free_covariance(self) -> Matrix:
        """Of the coefficients that are maximised over, from the whole Hessian, as glmmTMB has it."""
        point, free = self.point, self.point.criterion.tilted
        conditional = point.mode.factor.inverse().block(free)
        moves = np.hstack([-point.mode.factor.solve(point.pulls)[free], conditional]) @ self.root
        covariance = moves @ moves.T
        # A direction that was dropped as flat would otherwise look perfectly known.
        is_sound = self.root.shape[1] == np.count_nonzero(self._is_determined)
        return np.asarray(covariance if is_sound else conditional * point.phi)

    def satterthwaite(self, coefficients: Indices) -> Satterthwaite:
        point = self.point
        columns = point.mode.factor.solve(unit_columns(len(point.coefficients), coefficients))
        covariance = point.phi * columns[coefficients]
        # The scale's own error comes last.
        changes = np.multiply.outer([*self.root.T @ point.log_phi_slopes, np.sqrt(self.log_phi_variance)], covariance)
        changes[:-1] -= np.tensordot(point.phi * self.root.T, point.information_slopes(columns), 1)
        return Satterthwaite(coefficients, covariance, changes)

    @cached_property
    def _longest(self) -> Vector:
        return np.where(np.isfinite(self.point.criterion.reach), 1, np.inf)

    @cached_property
    def _is_determined(self) -> Vector:
        curvature = np.abs(self.point.curvature.diagonal())
        return np.asarray(np.where(np.isfinite(self._longest), curvature > 1e-4, curvature > 0))
