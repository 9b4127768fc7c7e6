"""The table of coefficients."""

import numpy as np
import polars as pl

from core.arrays import Vector
from core.errors import quoted
from core.models.regression.fitted import RegressionFit
from core.numerics.wald import ratio_columns, wald_columns
from core.result import Notice, tidy
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric

_MOST_DENSE_CONTRASTS = 200


def _is_absorbed(fit: RegressionFit, parameter: str, name: str) -> bool:
    return name == INTERCEPT and parameter in fit.outcome.absorbed


def _coefficient_df(fit: RegressionFit) -> Vector | float:
    if fit.satterthwaite is None:
        return fit.df
    width = int(fit.satterthwaite.coefficients.max(initial=0)) + 1
    blocks = [(term, own) for _, term, own in fit.predictors.of_type(Parametric)]
    if width > _MOST_DENSE_CONTRASTS:
        return np.concatenate([fit.satterthwaite.degrees_of_freedom(term.placed(own, width)) for term, own in blocks])
    return fit.degrees_of_freedom(np.concatenate([term.to_user(np.eye(width)[own]) for term, own in blocks]))


def coefficient_table(fit: RegressionFit, level: float) -> pl.DataFrame:
    labels, estimates, variances = [], [], []
    for parameter, term, own in fit.predictors.of_type(Parametric):
        labels += [(parameter, name) for name in term.names]
        estimates.append(np.where(term.kept, term.to_user(fit.coefficients[own]), np.nan))
        variance = term.variances(fit.covariance, own) if fit.covariance else np.nan
        variances.append(np.where(term.kept, variance, np.nan))
    std_error = np.sqrt(np.maximum(np.concatenate(variances), 0))
    if undetermined := set(fit.undetermined):
        std_error[[label in undetermined for label in labels]] = np.nan
    columns = wald_columns(np.concatenate(estimates), std_error, level, _coefficient_df(fit))
    ratio_types = {parameter: fit.outcome.ratio_type(parameter) for parameter in fit.predictors.parameters}
    ratios = ratio_columns(columns, [ratio_types[parameter] for parameter, _ in labels])
    shown = [fit.outcome.label(*label) for label in labels]
    table = tidy(parameter=[each for each, _ in shown], term=[name for _, name in shown], **columns, **ratios)
    return table.filter([not _is_absorbed(fit, *label) for label in labels]) if fit.outcome.absorbed else table


def aliasing_warnings(fit: RegressionFit) -> list[Notice]:
    names = [
        name
        for parameter, term, _ in fit.predictors.of_type(Parametric)
        for name, kept in zip(term.names, term.kept, strict=True)
        if not (kept or _is_absorbed(fit, parameter, name))
    ]
    message = f"No estimate exists for {quoted(names)}: earlier columns of the model already determine them."
    return [Notice("aliased", message)] if names else []
