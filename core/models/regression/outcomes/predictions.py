"""Building blocks of a prediction's table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.formula.frame import ModelFrame
from core.likelihoods.links import Link
from core.models.regression.outcomes.outcome import Evaluated
from core.numerics.wald import interval
from core.result import tidy

_STEP_IN_ERRORS = 1e-4


def prediction_rows(frame: ModelFrame, parts: Sequence[dict[str, Vector]], **labels: Sequence[Any]) -> pl.DataFrame:
    """For each input row, one row for each part, named by `labels`. Dropped rows hold nulls, in place."""
    n_rows = len(frame.source)
    names = ("estimate", "std_error", "lower", "upper")
    stacked = {name: np.array([part[name] for part in parts]).reshape(len(parts), len(frame)) for name in names}
    which = np.tile(np.arange(len(parts)), n_rows)
    return tidy(
        row=np.repeat(frame.source.rows, len(parts)),
        **{name: pl.Series(values).gather(which) for name, values in labels.items()},
        **{name: frame.in_place(values).T.ravel() for name, values in stacked.items()},
    )


def through_link(at: Evaluated, predictor: int, link: Link, level: float) -> dict[str, Vector]:
    """A parameter on its own scale. Its interval is that of the predictor, so it stays in range."""
    linear = interval(at.predictors[predictor], at.std_error(predictor), level, at.df)
    with np.errstate(all="ignore"):
        estimate, ends = link.inverse(linear["estimate"]), [link.inverse(linear[end]) for end in ("lower", "upper")]
        std_error = np.abs(link.slope(linear["estimate"])) * linear["std_error"]
    lower, upper = np.minimum(*ends), np.maximum(*ends)
    # An interval that spans a pole of the inverse link has no such ends.
    spans_pole = (estimate < lower) | (estimate > upper)
    lower, upper = np.where(spans_pole, np.nan, [lower, upper])
    return {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}


def by_delta_method(at: Evaluated, quantity: Callable[[Matrix], Vector], level: float) -> dict[str, Vector]:
    """A smooth function of each row's predictors, with a symmetric interval."""
    slopes = np.zeros_like(at.predictors)
    with np.errstate(all="ignore"):
        for predictor in range(len(slopes)):
            step = np.zeros_like(at.predictors)
            # A parameter at its limit has a huge error, and a step in proportion would leave the limit.
            longest = np.maximum(np.abs(at.predictors[predictor]), 1)
            step[predictor] = _STEP_IN_ERRORS * np.minimum(np.nan_to_num(at.std_error(predictor)), longest)
            change = quantity(at.predictors + step) - quantity(at.predictors - step)
            slopes[predictor] = np.where(step[predictor] > 0, change / (2 * step[predictor]), 0)
        variances = np.einsum("an,abn,bn->n", slopes, at.covariances, slopes)
        return interval(quantity(at.predictors), np.sqrt(np.maximum(variances, 0)), level, at.df)


def on_log_scale(columns: dict[str, Vector]) -> dict[str, Vector]:
    """A positive quantity's symmetric interval, as one that is symmetric in its logarithm."""
    with np.errstate(all="ignore"):
        factor = np.exp(columns["upper"] / columns["estimate"] - 1)
        return {**columns, "lower": columns["estimate"] / factor, "upper": columns["estimate"] * factor}


def without_errors(estimate: Vector) -> dict[str, Vector]:
    return interval(estimate, np.full(len(estimate), np.nan), 0.5)
