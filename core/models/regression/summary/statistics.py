"""The single figures of a regression fitted by its likelihood."""

import math

import numpy as np

from core.likelihoods.glm import GlmLikelihood
from core.models.regression.fitted import RegressionFit
from core.models.regression.summary.inference import Inference
from core.numerics.criteria import aic_and_bic
from core.result import LikelihoodType
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric


def likelihood_type(inference: Inference) -> LikelihoodType:
    if inference.problem.plan.is_mixed:
        return "restricted" if inference.point.criterion.n_flat else "marginal"
    return "conditional" if inference.problem.plan.has_smooths else "full"


def fit_statistics(inference: Inference, fit: RegressionFit) -> dict[str, float | None]:
    problem, glm = inference.problem, inference.glm
    n_rows, edf = len(problem.frame), float(inference.edf.sum())
    if problem.plan.is_mixed:
        log_likelihood, n_parameters = _marginal_log_likelihood(inference)
    else:
        log_likelihood = glm.reported_log_likelihood(inference.deviance) if glm else inference.point.mode.value
        n_parameters = edf
    n_parameters += problem.likelihood.dispersion.is_estimated
    return {
        "n": n_rows,
        "n_dropped": problem.frame.n_dropped,
        "log_likelihood": log_likelihood,
        "edf": edf,
        "n_parameters": n_parameters,
        **aic_and_bic(log_likelihood, n_parameters, n_rows),
        **constant_parameters(fit),
        **(_deviance_statistics(inference, glm) if glm else {}),
    }


def constant_parameters(fit: RegressionFit) -> dict[str, float]:
    """Each further parameter that has only an intercept, on its own scale."""
    predictors = fit.predictors
    return {
        parameter: float(fit.outcome.links[parameter].inverse(term.to_user(fit.coefficients[own])[0]))
        for parameter, term, own in list(predictors.of_type(Parametric))[1:]
        if fit.outcome.constants_are_statistics
        and term.names == [INTERCEPT]
        and len(predictors.terms_in(parameter)) == 1
        and not predictors.offsets[predictors.parameters.index(parameter)]
    }


def _marginal_log_likelihood(inference: Inference) -> tuple[float, float]:
    """With the number of parameters. A restricted likelihood depends on the units of what it integrates out."""
    point, predictors = inference.point, inference.problem.predictors
    integrated = [
        term for _, term, own in predictors.of_type(Parametric) if not np.isin(own, point.criterion.free).any()
    ]
    value = point.value + sum(term.log_scale for term in integrated)
    has_likelihood = inference.glm is None or inference.glm.family.has_likelihood
    n_variances = len(point.parameters) - len(point.criterion.tilted)
    return value if has_likelihood else math.nan, float(
        np.count_nonzero(~predictors.penalties.is_penalised) + n_variances
    )


def _deviance_statistics(inference: Inference, glm: GlmLikelihood) -> dict[str, float]:
    problem = inference.problem
    statistics = {"deviance": inference.deviance, "residual_df": inference.residual_df}
    if glm.dispersion.is_estimated:
        statistics |= {"sigma": math.sqrt(inference.phi), "dispersion": inference.phi}
    has_intercept = next(problem.predictors.of_type(Parametric))[1].names[:1] == [INTERCEPT]
    if problem.plan.is_mixed or not has_intercept or problem.design.offsets is not None:
        return statistics
    if (null_deviance := glm.null_deviance()) > 0:
        statistics["null_deviance"] = null_deviance
        statistics["r_squared" if glm.is_quadratic else "deviance_explained"] = 1 - inference.deviance / null_deviance
        if glm.is_quadratic:
            statistics["adjusted_r_squared"] = 1 - inference.phi * (len(problem.frame) - 1) / null_deviance
    return statistics
