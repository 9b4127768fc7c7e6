"""The checks of a response's distribution, with advice that suits its family."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.diagnostics import distribution
from core.diagnostics.spread import heteroscedasticity
from core.diagnostics.verdict import not_checked
from core.formula.tree import Node
from core.likelihoods.family import COUNTS, Family
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.rows import RowLikelihood
from core.models.regression.checks.evidence import Sample
from core.models.regression.checks.variables import population_predictor, small_factors
from core.models.regression.fitted import RegressionFit
from core.result import Check

_MORE_VARIANCE = {
    "poisson": "Try the family negative_binomial or quasipoisson.",
    "binomial": "Try the family beta_binomial or quasibinomial.",
}
_LESS_VARIANCE = {"poisson": "Try the family com_poisson or quasipoisson.", "binomial": "Try the family quasibinomial."}
_OTHER_SHAPE = {
    "gaussian": "Try student_t for heavy tails, or gamma, lognormal or box_cox_t for a skewed positive response.",
    **_MORE_VARIANCE,
}


def family_checks(fit: RegressionFit, sample: Sample, numbers: Mapping[Node, Vector]) -> Iterator[Check]:
    likelihood, residuals = sample.likelihood, sample.residuals
    if not isinstance(likelihood, RowLikelihood):
        return
    family = likelihood.family
    yield distribution.residual_distribution(residuals, _OTHER_SHAPE.get(family.name, "Try another family."))
    trials = likelihood.response.get("trials", np.ones(len(residuals))) if family.has_trials else None
    if not family.has_likelihood:
        yield Check("dispersion", "ok", f"The dispersion is estimated as {fit.phi:.3g}, and allowed for.", fit.phi)
    elif trials is not None and trials.max() <= 1:
        yield not_checked("dispersion", "A response of 0s and 1s has no variance apart from its mean.")
    elif residuals.has_normal and (trials is not None or family.support is COUNTS):
        yield _dispersion(sample, likelihood, trials)
        yield _zeros(fit, sample, likelihood)
    if _has_spread(family) and not (trials is not None and trials.max() <= 1):
        named = {f"'{node.text}'": values for node, values in numbers.items()}
        factors = small_factors(fit, sample)
        if len(named) + len(factors) > 1:
            named["the fitted values"] = population_predictor(fit, sample)
        yield heteroscedasticity(residuals, named, factors, _spread_advice(fit, family))


def _spread_advice(fit: RegressionFit, family: Family) -> str:
    if not fit.outcome.has_leverages:
        return "Try the residual covariance us(), or transform the response."
    by_formula = 'Give sigma a formula, as in parameters: {"sigma": "~ x"}'
    if any(term.is_random for term in fit.predictors.terms):
        return f"{by_formula}." if family.has_likelihood else "Try another family."
    return f"{by_formula}, or use a robust covariance." if family.has_likelihood else "Use the covariance HC3."


def _has_spread(family: Family) -> bool:
    return not family.has_likelihood or any(parameter.name == "sigma" for parameter in family.parameters)


def _dispersion(sample: Sample, likelihood: RowLikelihood, trials: Vector | None) -> Check:
    family = likelihood.family
    other = "Try another family, or look for a missing predictor."
    advice = _MORE_VARIANCE.get(family.name, other), _LESS_VARIANCE.get(family.name, other)
    if not isinstance(likelihood, GlmLikelihood):
        return distribution.quantile_dispersion(sample.residuals, advice)
    mu = likelihood.family.values(sample.residuals.predictors)[0]
    variances = np.maximum(likelihood.family.variance(mu) * (1 if trials is None else trials), 1e-300)
    # A link that falls as the mean rises turns the score, and so the skewness, around.
    direction = np.sign(family.model_links[0].slope(sample.residuals.predictors[0]))
    skews = direction * (1 if trials is None else 1 - 2 * mu) / np.sqrt(variances)
    return distribution.pearson_dispersion(sample.residuals, skews, np.inf if trials is None else trials, advice)


def _zeros(fit: RegressionFit, sample: Sample, likelihood: RowLikelihood) -> Check:
    y = likelihood.response["y"]
    # At y = 0 a GLM's saturated log-likelihood is 0, so minus half the deviance is the log-probability.
    at_zero = replace(likelihood, response={**likelihood.response, "y": np.zeros(len(y))}, weights=np.ones(len(y)))
    log_chances, slopes, _ = map(
        at_zero.weighted, at_zero.function.derivatives(at_zero.rows, sample.residuals.predictors)
    )
    chances = np.exp(np.minimum(log_chances, 0))
    # Shrinking many random effects shifts the expected count a little, which the sharper test would take for a fault.
    is_mixed = any(term.is_random for term in fit.predictors.terms)
    return distribution.zero_inflation(
        sample.residuals, y == 0, chances, None if is_mixed else np.nan_to_num(chances * slopes)
    )
