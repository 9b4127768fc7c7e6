"""Boosting in two steps: each margin alone, then the dependence (Briseño Sanchez, Klein, Groll and Mayr, 2024)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from core.data import Data
from core.likelihoods.copulas.joined import DEPENDENCE
from core.models.copula.outcome import CopulaOutcome
from core.models.kind import ModelSpec
from core.models.regression.estimators.boosting import BoostingEstimator
from core.models.regression.problem import Plan
from core.models.regression.selection.fixed_part import FixedPart
from core.models.regression.selection.result import Report, selection_result
from core.plots.compose import stack
from core.progress import Run
from core.result import Result


def boost_in_two_steps(
    estimator: BoostingEstimator, spec: ModelSpec, plan: Plan, margins: Sequence[Plan], data: Data, run: Run
) -> Result:
    """Each part stops at its own iteration, so that the weak signal of the dependence need not compete."""
    joint = FixedPart.of(plan.problem(data, identify=False))
    outcome = joint.problem.outcome
    if not isinstance(outcome, CopulaOutcome):
        raise TypeError("Two steps need two margins")
    variables = [*plan.outcome.variables, *(node for request in plan.requests.values() for node in request.variables)]
    rows = replace(plan.rows, required=[*plan.rows.required, *variables])
    report, coefficients = Report(warnings=joint.warnings()), np.zeros(0)
    parts = []
    for number, name in enumerate(("1", "2", DEPENDENCE)):
        if name == DEPENDENCE:
            given = joint.problem.design.predictors(
                np.pad(coefficients, (0, joint.problem.design.size - len(coefficients)))
            )
            own = Plan(replace(outcome, given=given[:-1]), {DEPENDENCE: plan.requests[DEPENDENCE]}, rows)
        else:
            own = replace(margins[number], rows=rows)
        share = replace(run, progress=lambda done, stage, number=number: run.progress((number + done) / 3, stage))  # type: ignore[misc]
        found, part = estimator.boost(FixedPart.of(own.problem(data, identify=False)), share)
        coefficients = np.concatenate([coefficients, found])
        report.statistics |= {f"{key}_{name}": value for key, value in part.statistics.items()}
        report.warnings += [each for each in part.warnings if each not in report.warnings]
        parts.append((name, part))
    for table in dict.fromkeys(table for _, part in parts for table in part.tables):
        report.tables[table] = pl.concat(
            _named(part.tables[table], name) for name, part in parts if table in part.tables
        )
    for plot in dict.fromkeys(plot for _, part in parts for plot in part.plots):
        report.plots[plot] = stack([part.plots[plot] for _, part in parts if plot in part.plots])
    return selection_result(spec, joint, coefficients, report, run, unit=estimator.fold_by)


def _named(table: pl.DataFrame, part: str) -> pl.DataFrame:
    if "parameter" in table and part != DEPENDENCE:
        table = table.with_columns(pl.col("parameter") + f"_{part}")
    return table.select(pl.lit(part).alias("part"), pl.all())
