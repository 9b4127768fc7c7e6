"""Estimates with no finite value: naming them under separation, and when a fit does not converge."""

import numpy as np

from core.errors import NotConvergedError, quoted
from core.estimators.likelihood_fit import LikelihoodFit
from core.estimators.newton import shifted
from core.estimators.separation import Separation
from core.linalg.symmetric import holding
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.problem import Plan, Problem
from core.result import Notice
from core.terms.parametric import Parametric


def undetermined(problem: Problem, separation: Separation | None) -> list[tuple[str, str]]:
    if separation is None:
        return []
    labels, gram = [], problem.design.gram
    held = holding(gram, problem.predictors.penalties.is_penalised)
    if (factor := gram.factorise(held) or shifted(gram, held, 1e-10)) is None:
        return []
    for parameter, term, own in problem.predictors.of_type(Parametric):
        # The share of a coefficient's least-squares variance that lies along the flat directions.
        flat = np.square(term.to_user(separation.directions[own])).sum(axis=1)
        affected = flat > 1e-9 * term.variances(factor.inverse(), own)
        labels += [(parameter, name) for name, is_affected in zip(term.names, affected, strict=True) if is_affected]
    return labels


def _named(labels: list[tuple[str, str]]) -> str:
    return quoted(name if parameter == "mu" else f"{parameter}: {name}" for parameter, name in labels)


def allows_bias_reduction(plan: Plan) -> bool:
    return not plan.is_mixed and type(plan.outcome) is FamilyOutcome and plan.outcome.is_glm


def separation_warnings(problem: Problem, fit: RegressionFit, found: LikelihoodFit) -> list[Notice]:
    if found.separation is None:
        return []
    can_reduce = fit.spec.kind == "regression" and allows_bias_reduction(problem.plan)
    remedy = ", remove the terms, or use the bias_reduced estimator" if can_reduce else " or remove the terms"
    message = (
        f"The likelihood keeps rising as the estimates of {_named(list(fit.undetermined)) or 'a smooth'} grow, so they "
        f"have no finite value, error or test. Merge sparse levels{remedy}."
    )
    return [Notice("separation", message)]


def not_converged(problem: Problem, found: LikelihoodFit) -> NotConvergedError:
    mode, predictors = found.point.mode, problem.predictors
    if mode.converged:
        cause = "The smoothing or variance parameters did not settle."
    else:
        movement = np.nan_to_num(np.abs(mode.step) * np.sqrt(np.abs(problem.design.gram.diagonal())))
        at = next(at for at, place in enumerate(predictors.places) if movement.argmax() < place.stop)
        parameter = predictors.parameters[predictors.owners[at]]
        cause = f"The parameter '{parameter}' ran away, or to the edge of its range."
    return NotConvergedError(f"The fit did not converge. {cause} Simplify the model, or try another family or link.")
