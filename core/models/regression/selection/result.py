"""The result of an estimator that selects: estimates and fit statistics, with no errors or tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from core.arrays import Vector
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.models.kind import ModelSpec
from core.models.regression.checks.diagnosis import diagnosed
from core.models.regression.fitted import RegressionFit
from core.models.regression.selection.fixed_part import FixedPart
from core.models.regression.summary.coefficients import coefficient_table
from core.models.regression.summary.statistics import constant_parameters
from core.numerics.criteria import aic_and_bic
from core.progress import Run
from core.result import Notice, Result, VegaLite

_NO_TESTS = "The estimates are shrunken or selected, so the usual errors and p-values would mislead and are left out."


@dataclass(eq=False)
class Report:
    """What an estimator adds to the common result."""

    statistics: dict[str, float | None] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    plots: dict[str, VegaLite] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


def log_likelihood(likelihood: Likelihood, value: float) -> float:
    """As R's `logLik` gives it, from the value that the solvers maximise."""
    return likelihood.reported_log_likelihood(max(-2 * value, 0)) if isinstance(likelihood, GlmLikelihood) else value


def criteria(likelihood: Likelihood, fitted: float, df: float) -> dict[str, float]:
    return aic_and_bic(fitted, df + likelihood.dispersion.is_estimated, len(likelihood.weights))


def selection_result(
    spec: ModelSpec,
    fixed: FixedPart,
    coefficients: Vector,
    report: Report,
    run: Run,
    *,
    theta: Sequence[float] | Vector = (),
    unit: str | None = None,
) -> Result:
    problem = fixed.problem
    likelihood, predictors = problem.likelihood, problem.design.predictors(coefficients)
    value, n_rows, phi = likelihood.value(predictors), len(problem.frame), 1.0
    statistics: dict[str, float | None] = {
        "n": n_rows,
        "n_dropped": problem.frame.n_dropped,
        "n_selected": int(np.count_nonzero(coefficients[fixed.positions][~fixed.columns.is_intercept])),
        "log_likelihood": log_likelihood(likelihood, value),
    }
    if isinstance(likelihood, GlmLikelihood):
        statistics["deviance"] = max(-2 * value, 0)
        if likelihood.dispersion.is_estimated:
            residual_df = max(n_rows - np.nan_to_num(report.statistics.get("edf") or 0), 1)
            phi = report.statistics.get("dispersion") or likelihood.pearson_dispersion(
                predictors, residual_df, fletcher=False
            )
            statistics |= {"sigma": math.sqrt(phi), "dispersion": phi}
    fit = RegressionFit(
        spec,
        problem.outcome,
        problem.predictors,
        problem.plan.rows,
        problem.frame.memory,
        coefficients,
        phi=phi,
        theta=np.array(theta, float),
        unit=unit,
    )
    is_marginal = len(theta) > 0
    result = Result(
        statistics=statistics | constant_parameters(fit) | report.statistics,
        tables={"coefficients": coefficient_table(fit, run.level), **report.tables},
        warnings=[*problem.frame.warnings, *report.warnings],
        notes=[*problem.outcome.notes, _NO_TESTS],
        likelihood_type="marginal" if is_marginal else "conditional" if fixed.penalised_terms else "full",
        plots=report.plots,
        fitted=fit,
    )
    is_used = coefficients != 0
    edf = is_used * (np.nan_to_num(report.statistics.get("edf") or 0) or is_used.sum()) / max(is_used.sum(), 1)
    return diagnosed(problem.outcome.finish(result, problem, fit), problem, run, edf, None)
