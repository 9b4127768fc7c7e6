"""Rows that a Cox model cannot explain, or that move it alone."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Indices, Vector
from core.diagnostics.verdict import SIGNIFICANT
from core.errors import rows_named
from core.likelihoods.survival.risk_means import RiskMeans
from core.linalg.symmetric import Inverse
from core.numerics.threads import in_parallel
from core.result import Check

_LARGE_COOK, _SUSPECTS = 1.0, 20
_MOST_ENTRIES = 200_000


def influence_check(means: RiskMeans, inverse: Inverse, edf: float, rows: Indices, numbers: Sequence[Vector]) -> Check:
    """Cook's distance from the score residuals, and Bonferroni's test of the longest survival.

    In a large fit it looks at the largest expected counts, the least of the deaths, and the ends of `numbers`.
    A row with a frequency counts as one observation.
    """
    likelihood, sets = means.hazards.likelihood, means.sets
    expected = means.hazards.expected / likelihood.weights
    suspects = np.arange(len(rows))
    if len(rows) * means.design.size > _MOST_ENTRIES:
        ends = in_parallel(lambda values: [values.argmin(), values.argmax()], numbers)
        earliest = sets.deaths[_largest(-expected[sets.deaths])]
        suspects = np.unique(np.concatenate([_largest(expected), earliest, *ends]))
    copies, (scores, deviations) = np.maximum(likelihood.weights[suspects], 1), means.of_rows(suspects)
    moves, spreads = (np.einsum("np,pn->n", each, inverse @ each.T) for each in (scores, deviations))
    leverages = spreads * means.hazards.expected[suspects] / copies
    cook = moves / np.square(copies * np.maximum(1 - leverages, 1e-9)) / max(edf, 1)
    # A row's expected count is its cumulative hazard, a censored unit exponential. Lingering rows have no such law.
    p_values = np.minimum(len(rows) * np.exp(-expected[suspects]), 1) if not sets.has_lingering else 1 + 0 * cook
    figures = float(cook.max()), None if sets.has_lingering else float(p_values.min())
    found = []
    for mask, by, lead, what in (
        (p_values < SIGNIFICANT, expected[suspects], "Survival is far too long in", "expected count of events"),
        (cook > _LARGE_COOK, cook, "The estimates depend heavily on", "Cook's distance"),
    ):
        if mask.any():
            named = rows_named(rows[suspects[mask][np.argsort(-by[mask], kind="stable")]])
            found.append(f"{lead} {named}: the largest {what} is {by[mask].max():.3g}.")
    if not found:
        return Check(
            "influence", "ok", f"No row stands out: the largest Cook's distance is {cook.max():.2g}.", *figures
        )
    advice = "Check for errors in the data, and compare a fit without them."
    return Check("influence", "warning", " ".join([*found, advice]), *figures)


def _largest(values: Vector) -> Indices:
    """About `_SUSPECTS` or more of the largest, found without sorting all."""
    some = values[:: 1 + len(values) // 10_000]
    kept = np.flatnonzero(values >= np.sort(some)[-min(_SUSPECTS, len(some))])
    return kept[np.argsort(values[kept])[-_SUSPECTS:]]
