"""Bias reduction for GLMs and GAMs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError, NotConvergedError
from core.estimators.bias_reduction import reduce_bias
from core.estimators.likelihood_fit import fit_likelihood
from core.likelihoods.glm import GlmLikelihood
from core.linalg.symmetric import unit_columns
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.problem import Plan, Problem
from core.models.regression.summary.inference import Inference
from core.models.regression.summary.result import likelihood_result
from core.models.regression.summary.runaway import allows_bias_reduction, not_converged
from core.progress import Run
from core.result import Result

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec

_MOST_PENALISED = 2000
_ONLY_GLMS = (
    "Bias reduction is for gaussian, gamma, inverse_gaussian, binomial, poisson and the quasi families, without "
    "further formulas, zeros, censoring or random effects. Use the default estimator for this model."
)


class BiasReducedEstimator(Estimator):
    """Removes the first-order bias of the coefficients (Firth). Estimates stay finite under separation."""

    type: Literal["bias_reduced"]

    def check(self, spec: "RegressionSpec", plan: Plan) -> None:
        if not allows_bias_reduction(plan):
            raise InputError(_ONLY_GLMS)

    def fit(self, spec: "RegressionSpec", plan: Plan, data: Data, run: Run) -> Result:
        problem = plan.problem(data)
        if not isinstance(problem.likelihood, GlmLikelihood):
            raise InputError(_ONLY_GLMS, field="estimator")
        theta = _smoothing_parameters(problem, run)
        found = reduce_bias(problem.likelihood, problem.design, problem.predictors.penalties, theta, run.progress)
        if not found.converged:
            raise NotConvergedError("Bias reduction did not converge. Simplify the model, or use the default link.")
        result = likelihood_result(spec, problem, found, run, _AdjustedInference(problem, found.point))
        note = "The log-likelihood and deviance are those at the bias-reduced estimates, not at their optimum."
        return replace(result, notes=[*result.notes, note])


def _smoothing_parameters(problem: Problem, run: Run) -> Vector:
    """Those of the ordinary REML fit, as in the paper."""
    penalties = problem.predictors.penalties
    if not penalties.n_parameters:
        return np.zeros(0)
    if (count := np.count_nonzero(penalties.is_penalised)) > _MOST_PENALISED or problem.design.n_sparse:
        message = f"Bias reduction needs a dense covariance, and the smooths' {count:,} coefficients are too many."
        raise InputError(f"{message} Use smaller bases.", field="estimator", code="too_large")
    can_drift = np.array(problem.outcome.can_drift)
    found = fit_likelihood(problem.likelihood, problem.design, penalties, np.zeros(0, np.intp), can_drift, run.progress)
    if not found.converged:
        raise not_converged(problem, found)
    return found.point.theta


@dataclass(frozen=True, eq=False)
class _AdjustedInference(Inference):
    """The adjustment undoes part of the penalty, so the degrees of freedom come from the part that remains."""

    @cached_property
    def _shrinkage(self) -> tuple[Indices, Matrix]:
        """The penalised coefficients, and their block of I - F = VS. The other columns are zero."""
        own = np.flatnonzero(self.problem.predictors.penalties.is_penalised)
        columns = unit_columns(self.problem.design.size, own)
        return own, np.eye(len(own)) - (self.unscaled_covariance @ (self.information @ columns))[own]

    @cached_property
    def edf(self) -> Vector:
        (own, shrinkage), edf = self._shrinkage, np.ones(self.problem.design.size)
        edf[own] -= shrinkage.diagonal()
        return edf

    @cached_property
    def test_edf(self) -> Vector:
        (own, shrinkage), test_edf = self._shrinkage, np.ones(self.problem.design.size)
        test_edf[own] -= np.einsum("ij,ji->i", shrinkage, shrinkage)
        return test_edf


ESTIMATORS = [BiasReducedEstimator]
