"""A shape parameter at the end of its range, where its family becomes a simpler one."""

from dataclasses import replace
from typing import TYPE_CHECKING

from core.likelihoods.family import Family
from core.result import Notice, Result

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit
    from core.models.regression.problem import Problem

_FAR_PREDICTOR = 8.0


def explain_limits(result: Result, family: Family, problem: "Problem", fit: "RegressionFit") -> Result:
    """The estimator sees such a limit as separation. This says what it means, in place of that advice."""
    unexplained, notices = {parameter for parameter, _ in fit.undetermined}, []
    for parameter, predictor in zip(family.parameters, problem.design.predictors(fit.coefficients), strict=False):
        ends = (
            ("lower", parameter.lowest, predictor < -_FAR_PREDICTOR),
            ("upper", parameter.highest, predictor > _FAR_PREDICTOR),
        )
        for end, meaning, rows in ends if parameter.name in unexplained else ():
            if meaning and rows.any():
                where = "" if rows.all() else f" in {rows.sum():,} of {len(rows):,} rows"
                advice = "The simpler model fits as well" if rows.all() else "A simpler formula for it may do"
                message = (
                    f"'{parameter.name}' is at its {end} limit{where}: {meaning}. Its coefficients that have no error "
                    f"have no finite value either. The other estimates are those of the limit. {advice}."
                )
                notices.append(Notice("parameter_at_limit", message))
                unexplained.discard(parameter.name)
    kept = [warning for warning in result.warnings if unexplained or warning.code != "separation"]
    return replace(result, warnings=[*kept, *notices])
