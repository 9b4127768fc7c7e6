"""What analyses need of a regression beyond `Fitted`, and the rows that any fit was made on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from core.analyses.analysis import FinishedFit, FitSummary
from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, suggestion
from core.formula.frame import ModelFrame
from core.formula.tree import Call, Name
from core.models.refittable import Refittable
from core.models.regression.checks.evidence import Evidence
from core.models.regression.checks.variables import columns_in
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import drawn_effects
from core.models.regression.spec import RegressionSpec
from core.result import Fitted

_MOST_EXPANDED_ROWS = 2_000_000


def is_regression(fit: FitSummary) -> bool:
    return isinstance(fit.model, RegressionSpec)


def regression_of(fit: FinishedFit) -> RegressionFit:
    if not isinstance(fit.fitted, RegressionFit):
        raise InputError(f"The fit '{fit.id}' is not a regression.", code="not_supported")
    return fit.fitted


def spec_of(fit: FitSummary) -> RegressionSpec:
    if not isinstance(fit.model, RegressionSpec):
        raise InputError(f"The fit '{fit.id}' is not a regression.", code="not_supported")
    return fit.model


def require_predictors(fit: FitSummary, schema: Schema, names: list[str], field: str) -> None:
    """At submission: each name must be a column that the model's terms read."""
    requests = spec_of(fit).plan(list(schema.columns)).requests.values()
    known = [column for request in requests for node in request.variables for column in sorted(columns_in(node))]
    for at, name in enumerate(names):
        if name not in known:
            raise InputError(f"'{name}' is not a predictor of this model. {suggestion(name, known)}", field=field)
        if name in names[:at]:
            raise InputError(f"'{name}' is named twice.", field=field)


def refuse_fixed_groups(fit: FitSummary, schema: Schema, column: str | None, advice: str) -> None:
    """At submission: a refit without some levels of a fixed factor has no estimates for them."""
    if not (isinstance(fit.model, RegressionSpec) and (column := column or fit.model.cluster)):
        return
    for request in fit.model.plan(list(schema.columns)).requests.values():
        for node in request.parametric.variables:
            is_plain = isinstance(node, Name) and node.name == column and schema.mention(column).type == "category"
            if is_plain or (isinstance(node, Call) and node.function == "factor" and node.arguments[0].text == column):
                message = f"'{column}' is a fixed factor of the model, so its levels cannot be left out whole."
                raise InputError(f"{message} {advice}", field="method")


def has_random_terms(fit: RegressionFit) -> bool:
    return any(term.is_random for term in fit.predictors.terms)


def complete_frame(fit: RegressionFit, data: Data) -> ModelFrame:
    """The rows that have everything that the fit needs."""
    return fit.rows.frame(data, [*fit.outcome.variables, *fit.predictors.variables()], fit.memory)


def frequencies_of(fit: RegressionFit, data: Data) -> Vector | None:
    """How many observations each complete row stands for, unless that is one each."""
    if fit.rows.weights is None:
        return None
    at = fit.on_observed_rows(data)
    return None if Evidence.of(fit, at).frequencies is None else fit.rows.weights_of(complete_frame(fit, data))


def observations_of(fit: FinishedFit, *, to_simulate: bool = False) -> Data:
    """The rows to resample or simulate. One that counts several observations is repeated, with a weight of 1.

    Fractional weights, and any under a robust covariance, are a survey's, and stay with their rows.
    """
    fitted, data = fit.fitted, fit.data
    if isinstance(fitted, RegressionFit):
        data = complete_frame(fitted, data).data
        counts, name = frequencies_of(fitted, data), fitted.rows.weights.name if fitted.rows.weights else None
    elif name := fitted.frequency_column if isinstance(fitted, Refittable) else None:
        counts = data.column(name).cast(pl.Float64).fill_null(0).to_numpy()
    if name is None or counts is None:
        return data
    if (counts % 1).any() or getattr(fit.model, "covariance", "model") != "model":
        if to_simulate:
            message = f"The weights in '{name}' do not count observations, so the model does not say how to draw them."
            raise InputError(message, code="not_supported")
        return data
    if counts.sum() > _MOST_EXPANDED_ROWS:
        message = f"The weights in '{name}' count over {_MOST_EXPANDED_ROWS:,} observations, too many to resample."
        raise InputError(f"{message} If they are a survey's, fit with the covariance HC0.", code="too_large")
    repeated = data.take(np.repeat(np.arange(len(data)), counts.astype(int)))
    return replace(repeated, frame=repeated.frame.with_columns(pl.lit(1.0).alias(name)))


def simulator(fitted: Fitted, data: Data) -> Callable[[np.random.Generator], Data]:
    """`fitted.simulate` on these rows, with a regression's design built only once."""
    if not isinstance(fitted, RegressionFit):
        return partial(fitted.simulate, data)
    at = fitted.on_observed_rows(data)
    if not has_random_terms(fitted):
        return partial(fitted.outcome.simulate, at)
    return lambda generator: fitted.outcome.simulate(
        replace(at, coefficients=drawn_effects(fitted, generator)), generator
    )
