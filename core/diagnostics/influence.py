"""Rows that the model cannot explain, or that move it alone."""

import numpy as np
from scipy import special

from core.arrays import Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import CERTAIN, SIGNIFICANT, not_checked
from core.errors import rows_named
from core.result import Check

_LARGE_COOK, _NOTABLE_RESIDUAL = 1.0, 2.5


def influence(suspects: Residuals, n_rows: int, edf: float, scale_df: float, *, is_discrete: bool) -> Check:
    """Bonferroni's outlier test and Cook's distance. `suspects` include the extremes among all `n_rows` rows.

    `scale_df` is finite where the scale was estimated from the residuals, which an outlier then inflates.
    """
    sizes = np.abs(suspects.standardised)
    if is_discrete:
        # A randomised residual can be large by its randomisation alone.
        sizes = np.minimum(sizes, np.abs(suspects.pearson) / np.sqrt(1 - suspects.leverage))
    if not (known := np.isfinite(sizes)).any():
        return not_checked("influence", "Every row is fitted exactly, so none can stand out.")
    sizes = np.where(known, _without_itself(sizes, scale_df), 0)
    p_values = np.ones(len(sizes))
    if suspects.has_normal:
        # Student's tail is slow to compute, and short of this the corrected p-value is 1.
        far = sizes > -special.ndtri(0.5 / n_rows)
        p_values[far] = np.minimum(2 * n_rows * special.stdtr(scale_df - 1, -sizes[far]), 1)
    moves = np.einsum("an,abn,bn->n", suspects.scores, suspects.covariances, suspects.scores)
    cook = np.where(known, moves / np.square(np.maximum(1 - suspects.leverage, 1e-9)) / max(edf, 1), 0)
    is_outlier, is_influential = p_values < SIGNIFICANT, (cook > _LARGE_COOK) & (sizes > _NOTABLE_RESIDUAL)
    figures = float(sizes.max()), float(p_values.min()) if suspects.has_normal else None
    if not (is_outlier | is_influential).any():
        message = f"No row stands out: the largest standardised residual is {sizes.max():.2g}, among {n_rows:,} rows."
        return Check("influence", "ok", message, *figures)
    found = []
    for mask, by, what in ((is_outlier, sizes, "standardised residual"), (is_influential, cook, "Cook's distance")):
        if mask.any():
            rows = suspects.rows[mask][np.argsort(-by[mask], kind="stable")]
            lead = "The model cannot explain" if by is sizes else "The estimates depend heavily on"
            named = rows_named(np.array(list(dict.fromkeys(rows.tolist()))))
            found.append(f"{lead} {named}: the largest {what} is {by[mask].max():.3g}.")
    advice = "Check for errors in the data, and compare a fit without them or with a heavier-tailed family."
    is_severe = ((p_values < CERTAIN) & is_influential).any()
    return Check("influence", "problem" if is_severe else "warning", " ".join([*found, advice]), *figures)


def _without_itself(sizes: Vector, df: float) -> Vector:
    """Studentised by the scale of the other rows."""
    return sizes if np.isinf(df) else sizes * np.sqrt((df - 1) / np.maximum(df - np.square(sizes), 1e-6))
