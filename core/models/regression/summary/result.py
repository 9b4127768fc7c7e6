"""A regression by maximum likelihood or REML, from its problem to its result."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices
from core.errors import NotFiniteError
from core.estimators.likelihood_fit import LikelihoodFit, fit_likelihood
from core.formula.tree import Name
from core.likelihoods.rows import RowExpansion, RowLikelihood
from core.models.regression.checks.diagnosis import diagnosed
from core.models.regression.estimators.nonlinear_smooths import settled
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import mixed_terms, require_identified, variance_tables
from core.models.regression.mixed.repeated import RepeatedOutcome, fit_repeated, residual_tables
from core.models.regression.problem import Problem
from core.models.regression.summary.coefficients import aliasing_warnings, coefficient_table
from core.models.regression.summary.inference import Inference
from core.models.regression.summary.runaway import not_converged, separation_warnings, undetermined
from core.models.regression.summary.smooth_details import smooth_details
from core.models.regression.summary.smooth_table import smooth_table
from core.models.regression.summary.statistics import fit_statistics, likelihood_type
from core.progress import Progress, Run
from core.result import Result
from core.terms.parametric import Parametric
from core.terms.smooths.smooth import Smooth

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec

_CLEARLY_HIGHER = 0.01
_RUN_AWAY = 1e12
"""A tilt can push a shape so far that rounding passes for convergence."""


def fit_by_likelihood(spec: "RegressionSpec", problem: Problem, run: Run, *, restricted: bool) -> Result:
    require_identified(problem)
    if problem.plan.residuals:
        free = _free_coefficients(problem, restricted=restricted)
        return likelihood_result(spec, *fit_repeated(problem, problem.plan.residuals, free, run.progress), run)

    problem, found = settled(problem, partial(_maximised, restricted=restricted, progress=run.progress), run.progress)
    if not found.converged:
        raise not_converged(problem, found)
    return likelihood_result(spec, problem, found, run)


def likelihood_result(
    spec: "RegressionSpec", problem: Problem, found: LikelihoodFit, run: Run, inference: Inference | None = None
) -> Result:
    inference = inference or Inference(problem, found.point)
    is_scaled = spec.covariance == "model" and inference.phi > 0 and not len(found.point.criterion.tilted)
    fit = RegressionFit(
        spec,
        problem.outcome,
        problem.predictors,
        problem.plan.rows,
        problem.frame.memory,
        found.point.coefficients,
        inference.covariance(spec.covariance, spec.cluster),
        inference.phi,
        inference.test_df,
        found.point.theta,
        None if is_scaled else inference.unscaled_covariance,
        undetermined(problem, found.separation),
        spec.cluster or _resampling_unit(problem),
        inference.satterthwaite(),
    )
    tables = {"coefficients": coefficient_table(fit, run.level)}
    if any(problem.predictors.of_type(Smooth)):
        tables["smooths"] = smooth_table(fit, inference.information, inference.edf, inference.test_edf)
        tables |= smooth_details(fit, run.level)
    warnings = [*problem.frame.warnings, *aliasing_warnings(fit), *separation_warnings(problem, fit, found)]
    if problem.plan.is_mixed:
        variances, singular = variance_tables(problem.predictors, inference.uncertainty, run.level)
        tables, warnings = tables | variances, warnings + singular
    statistics = {**fit_statistics(inference, fit), "iterations": found.iterations}
    if isinstance(problem.outcome, RepeatedOutcome):
        for name, table in residual_tables(problem.outcome, inference.uncertainty, run.level).items():
            tables[name] = pl.concat([tables[name], table]) if name in tables else table
        if problem.outcome.structure.is_heterogeneous:
            del statistics["sigma"], statistics["dispersion"]
    result = Result(
        statistics=statistics,
        tables=tables,
        warnings=warnings,
        notes=[*problem.outcome.notes, *_weight_notes(problem)],
        likelihood_type=likelihood_type(inference),
        fitted=fit,
    )
    result = problem.outcome.finish(result, problem, fit)
    last = found.point.mode.expansion
    known = (last.slopes, last.weights) if isinstance(last, RowExpansion) else None
    return diagnosed(result, problem, run, inference.edf, inference.unscaled_covariance, known)


def _maximised(problem: Problem, *, restricted: bool, progress: Progress) -> LikelihoodFit:
    """Many random effects can fit every row. The joint mode then takes a scale or shape to the edge of its range,
    far from the marginal likelihood's best, so a fit that ends there is tried again with those on a tether."""
    free, can_drift = _free_coefficients(problem, restricted=restricted), np.array(problem.outcome.can_drift)
    fit = partial(
        fit_likelihood, problem.likelihood, problem.design, problem.predictors.penalties, free, can_drift, progress
    )
    further = _free_coefficients(problem, restricted=True)
    if not (problem.plan.is_mixed and len(further)):
        return fit()
    try:
        found = fit()
    except NotFiniteError:
        return fit(tethered=further)
    if np.abs(found.point.coefficients[further]).max() > _RUN_AWAY:
        return fit(tethered=further)
    first = problem.predictors.parameters[0]
    if found.converged and all(parameter == first for parameter, _ in undetermined(problem, found.separation)):
        return found
    try:
        again = fit(tethered=further)
    except NotFiniteError:
        return found
    return again if not found.converged or again.point.value > found.point.value + _CLEARLY_HIGHER else found


def _free_coefficients(problem: Problem, *, restricted: bool) -> Indices:
    """The coefficients that are maximised over.

    REML leaves the further parameters' own, if they have no penalty or the model is mixed: among many random
    effects, the joint mode of a dispersion is far too small.
    """
    predictors = problem.predictors
    if not restricted:
        return np.flatnonzero(~predictors.penalties.is_penalised)
    further = list(predictors.of_type(Parametric))[1:]
    free = [own for parameter, _, own in further if problem.plan.is_mixed or len(predictors.terms_in(parameter)) == 1]
    return np.concatenate([np.zeros(0, np.intp), *free])


def _resampling_unit(problem: Problem) -> str | None:
    """The grouping column with the fewest levels, within which the others are most often nested."""
    groupings = sorted((term.grouping for term, _, _ in mixed_terms(problem.predictors)), key=len)
    outermost = [
        *(each.nodes[0] for each in groupings),
        *(problem.plan.residuals.subject if problem.plan.residuals else ()),
        *(
            node
            for _, smooth, _ in problem.predictors.of_type(Smooth)
            for node, levels in zip(smooth.arguments, smooth.categories, strict=False)
            if smooth.is_random and levels
        ),
    ]
    return next((node.name for outer in outermost for node in outer.walk() if isinstance(node, Name)), None)


def _weight_notes(problem: Problem) -> list[str]:
    if problem.plan.rows.weights is None:
        return []
    likelihood = problem.likelihood
    precisions = isinstance(likelihood, RowLikelihood) and likelihood.family.weights_are_precisions
    return [f"The weights in '{problem.plan.rows.weights.text}' are {'precisions' if precisions else 'frequencies'}."]
