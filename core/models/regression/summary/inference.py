"""From a maximised likelihood to covariances, effective degrees of freedom and the scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.estimators.laplace import Point
from core.estimators.newton import shifted
from core.estimators.sandwich import CovarianceType, row_inflation, sandwich
from core.estimators.uncertainty import Satterthwaite, Uncertainty
from core.formula.tree import Name
from core.likelihoods.glm import GlmLikelihood
from core.linalg.symmetric import Inverse, Symmetric
from core.models.regression.problem import Problem


@dataclass(frozen=True, eq=False)
class Inference:
    problem: Problem
    point: Point

    @property
    def glm(self) -> GlmLikelihood | None:
        likelihood = self.problem.likelihood
        return likelihood if isinstance(likelihood, GlmLikelihood) else None

    @cached_property
    def predictors(self) -> Matrix:
        return self.problem.design.predictors(self.point.coefficients)

    @cached_property
    def information(self) -> Symmetric:
        """Expected for a GLM or GAM, as in R's `glm` and mgcv; else observed."""
        if self.glm is None or self.glm.is_canonical or self.problem.plan.is_mixed:
            return self.point.mode.expansion.information
        return self.problem.design.cross_product(self.glm.information_weights(self.predictors))

    @cached_property
    def unscaled_covariance(self) -> Inverse:
        if self.information is self.point.mode.expansion.information:
            return self.point.mode.factor.inverse()
        precision = self.point.prior.precision
        factor = self.information.factorise(precision) or shifted(self.information, precision, 1e-12)
        return (factor or self.point.mode.factor).inverse()

    @cached_property
    def edf(self) -> Vector:
        """The diagonal of F = (H + S)^-1 H = I - VS."""
        rows, columns, values = self.problem.predictors.penalties.entries(self.point.theta)
        shrinkage = values * self.unscaled_covariance.entries(rows, columns)
        return 1.0 - np.bincount(rows, shrinkage, self.problem.design.size)

    @cached_property
    def test_edf(self) -> Vector:
        """The diagonal of 2F - FF = I - VSVS, over the dense coefficients, for diagonal penalties."""
        dense, test_edf = self.unscaled_covariance.dense, np.ones(self.problem.design.size)
        rows, columns, values = self.problem.predictors.penalties.entries(self.point.theta)
        diagonal = np.bincount(rows, values * (rows == columns), len(test_edf))[dense]
        test_edf[dense] -= diagonal * (np.square(self.unscaled_covariance.block(dense)) @ diagonal)
        return test_edf

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.point)

    def satterthwaite(self) -> Satterthwaite | None:
        if not (self.problem.plan.is_mixed and self.point.criterion.objective.is_quadratic):
            return None
        return self.uncertainty.satterthwaite(np.flatnonzero(~self.problem.predictors.penalties.is_penalised))

    @property
    def test_df(self) -> float:
        """Mixed models have normal tests, unless they have Satterthwaite's."""
        has_scale = self.problem.likelihood.dispersion.is_estimated
        return self.residual_df if has_scale and not self.problem.plan.is_mixed else np.inf

    @property
    def residual_df(self) -> float:
        return len(self.problem.frame) - float(self.edf.sum())

    @cached_property
    def deviance(self) -> float:
        return max(-2 * self.point.mode.value, 0.0)

    @cached_property
    def phi(self) -> float:
        if self.glm is None or not self.glm.dispersion.is_estimated:
            return 1.0
        if self.problem.plan.is_mixed:
            return self.point.phi
        if self.residual_df < 1e-8:
            return np.nan
        if self.glm.is_quadratic:
            return self.deviance / self.residual_df
        return self.glm.pearson_dispersion(self.predictors, self.residual_df, fletcher=self.problem.plan.has_smooths)

    def covariance(self, kind: CovarianceType, cluster: str | None) -> Inverse:
        if kind == "model" and self.problem.plan.is_mixed and len(free := self.point.criterion.tilted):
            return self.unscaled_covariance.scaled(self.phi).given(free, self.uncertainty.free_covariance())
        if kind == "model":
            return self.unscaled_covariance.scaled(self.phi)
        problem, edf = self.problem, float(self.edf.sum())
        fit = problem.likelihood, problem.design, self.predictors, self.unscaled_covariance
        penalty = problem.predictors.penalties.entries(self.point.theta)
        penalty = penalty._replace(values=self.phi * penalty.values)
        if cluster is None:
            return sandwich(*fit, None, row_inflation(kind, *fit, edf), penalty)
        codes, levels = problem.frame.factor(Name(cluster))
        if len(levels) < 2:
            raise InputError(f"'{cluster}' has one cluster, and at least two are needed.", field="cluster")
        return sandwich(*fit, codes, problem.outcome.cluster_adjustment(len(levels), len(problem.frame), edf), penalty)
