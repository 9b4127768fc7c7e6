"""Whether a smooth's basis is too small to bend to the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from core.arrays import Indices, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.result import Check

_BASIS_SIZES = Sizes(0.01, 0.15)
_FEWEST_IN_A_BIN, _MOST_BINS = 4, 400


class Curved(NamedTuple):
    """One curve of a smooth."""

    label: str
    predictor: int
    arguments: list[Vector]
    multipliers: Vector | None
    """Its `by` variable, or which rows are at its level."""
    size: int
    edf: float


def basis_size(residuals: Residuals, curves: Sequence[Curved], share_of_rows: float) -> Check:
    """Whether residuals that are neighbours in a smooth's variables agree, in bins finer than its basis."""
    tests = [(*_binned_test(residuals, curve, share_of_rows), curve) for curve in curves]
    if not (tests := [test for test in tests if test[1] >= 1]):
        return not_checked("basis_size", "The smooths' variables have too few distinct values to need a larger basis.")
    p_values = [special.chdtrc(df, statistic) for statistic, df, *_ in tests]
    worst = min(range(len(tests)), key=lambda at: (p_values[at], -tests[at][0]))
    (statistic, df, n_rows, curve), p_value = tests[worst], min(p_values[worst] * len(tests), 1)
    share = max(statistic - df, 0) / n_rows
    good = "The residuals show no pattern that a larger basis would catch."
    bad = (
        f"{curve.label} leaves a pattern that explains {share:.1%} of the residual variance. It uses {curve.edf:.3g} "
        f"of its {curve.size} degrees of freedom. Double k, and see whether the curve changes."
    )
    return judged("basis_size", share, p_value, share, _BASIS_SIZES, good=good, bad=bad)


def _binned_test(residuals: Residuals, curve: Curved, share_of_rows: float) -> tuple[float, float, int]:
    scores, weights = residuals.scores[curve.predictor], np.abs(residuals.weights[curve.predictor, curve.predictor])
    arguments = curve.arguments
    if curve.multipliers is not None:
        used = curve.multipliers != 0
        factor = curve.multipliers[used]
        scores, weights, arguments = scores[used] * factor, weights[used] * factor**2, [x[used] for x in arguments]
    wanted = min(max(2 * curve.size, 24), len(scores) // _FEWEST_IN_A_BIN, _MOST_BINS)
    if wanted < 2 or not weights.sum() > 0:
        return 0.0, 0.0, 0
    bins = _bins(arguments, max(round(wanted ** (1 / len(arguments))), 2))
    sums, squares, expected = (np.bincount(bins, each) for each in (scores, np.square(scores), weights))
    variances = np.maximum(expected * (squares.sum() / expected.sum()), squares)
    filled = variances > 0
    statistic = float(np.sum(np.square(sums[filled]) / variances[filled]))
    return statistic, np.count_nonzero(filled) - share_of_rows * (curve.edf + 1), len(scores)


def _bins(arguments: Sequence[Vector], count: int) -> Indices:
    """A grid of about equal counts along each argument. Equal values share a bin."""
    bins = np.zeros(len(arguments[0]), np.intp)
    for x in arguments:
        bins = bins * count + np.searchsorted(np.sort(x)[len(x) * np.arange(1, count) // count], x)
    return bins
