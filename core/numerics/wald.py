"""Tests and intervals from an estimate and its standard error."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Vector

RATIO_SOURCES = {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}


def critical_value(level: float, df: float | Vector = np.inf) -> Vector:
    """The two-sided quantile of Student's t; of the normal when `df` is infinite."""
    return np.asarray(special.stdtrit(df, (1 + level) / 2))


def interval(estimate: Vector, std_error: Vector, level: float, df: float | Vector = np.inf) -> dict[str, Vector]:
    """The columns `estimate`, `std_error`, `lower` and `upper`."""
    margin = critical_value(level, df) * std_error
    return {"estimate": estimate, "std_error": std_error, "lower": estimate - margin, "upper": estimate + margin}


def wald_columns(estimate: Vector, std_error: Vector, level: float, df: float | Vector = np.inf) -> dict[str, Vector]:
    """The numeric columns of a `coefficients` table, in their order."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "df": np.broadcast_to(np.asarray(df, float), estimate.shape),
        "p_value": 2 * special.stdtr(df, -np.abs(statistic)),
        **interval(estimate, std_error, level, df),
    }


def probability_interval(estimate: Vector, std_error: Vector, level: float) -> dict[str, Vector]:
    """On the logit scale."""
    estimate = np.clip(estimate, 0, 1)
    with np.errstate(all="ignore"):
        odds = np.exp(np.minimum(critical_value(level) * std_error / np.maximum(estimate * (1 - estimate), 1e-9), 50))
    lower, upper = (estimate * each / (1 - estimate + estimate * each) for each in (1 / odds, odds))
    return {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}


def ratio_columns(columns: Mapping[str, Vector], ratio_type: str | Sequence[str | None] | None) -> dict[str, object]:
    """The exponentiated estimate and interval where they mean something, by one type or by one for each row."""
    kinds = [ratio_type] * len(columns["estimate"]) if ratio_type is None or isinstance(ratio_type, str) else ratio_type
    if not (ratio_type if isinstance(ratio_type, str) else any(kinds)):
        return {}
    has_ratio = np.array([kind is not None for kind in kinds], bool)
    with np.errstate(over="ignore"):
        ratios = {name: np.where(has_ratio, np.exp(columns[source]), np.nan) for name, source in RATIO_SOURCES.items()}
    return {**ratios, "ratio_type": pl.Series(kinds, dtype=pl.String)}
