"""Checks on the residuals of a curve."""

import numpy as np
from scipy import special

from core.arrays import Vector
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.numerics.grouping import distinct_rows
from core.result import Check


def curve_checks(fitted: Vector, residuals: Vector, weights: Vector, inputs: list[Vector], size: int) -> list[Check]:
    """`size` is the number of free parameters."""
    scaled = residuals * np.sqrt(weights)
    if scaled @ scaled <= 1e-24 * (weights @ np.square(fitted)):
        return [not_checked("lack_of_fit", "The curve passes through every point.")]
    return [_lack_of_fit(residuals, weights, inputs, size), _spread(fitted, scaled), _outliers(scaled, size)]


def _lack_of_fit(residuals: Vector, weights: Vector, inputs: list[Vector], size: int) -> Check:
    groups = distinct_rows(inputs)[1]
    totals = np.bincount(groups, weights)
    means = np.bincount(groups, weights * residuals) / totals
    between, within = totals @ means**2, weights @ np.square(residuals - means[groups])
    df, pure_df = len(totals) - size, len(residuals) - len(totals)
    if df < 1 or pure_df < 2 or within <= 1e-12 * between:
        return not_checked("lack_of_fit", "This needs replicates, at more settings than the curve has parameters.")
    statistic = between / df / (within / pure_df)
    return judged(
        "lack_of_fit",
        statistic,
        special.fdtrc(df, pure_df, statistic),
        between / within,
        Sizes(0.02, 0.25),
        good="The curve is as close to the replicates' means as their scatter implies.",
        bad="The curve misses the replicates' means by more than their scatter explains. Try another curve.",
    )


def _spread(fitted: Vector, scaled: Vector) -> Check:
    if len(fitted) < 10 or fitted.std() <= 1e-12 * np.abs(fitted).max() or np.ptp(np.abs(scaled)) == 0:
        return not_checked("constant_variance", "This needs ten rows, and fitted values that differ.")
    correlation = np.corrcoef(fitted, np.abs(scaled))[0, 1]
    statistic = len(fitted) * correlation**2
    return judged(
        "constant_variance",
        statistic,
        special.chdtrc(1, statistic),
        abs(correlation),
        Sizes(0.1, 0.3),
        good="The scatter does not change with the fitted value.",
        bad="The scatter changes with the fitted value, so the errors are unreliable. Give `weights`.",
    )


def _outliers(scaled: Vector, size: int) -> Check:
    worst, df = float(np.square(scaled).max()), len(scaled) - size - 1
    if df < 2:
        return not_checked("outliers", "There are too few rows.")
    statistic = np.sqrt(worst / max(scaled @ scaled - worst, 1e-16 * worst) * df)
    return judged(
        "outliers",
        statistic,
        min(1, 2 * len(scaled) * special.stdtr(df, -statistic)),
        statistic,
        Sizes(3, 6),
        good="No point is far from the curve.",
        bad="A point is far from the curve. Find it in the table `observations`, and refit without it.",
    )
