"""Whether the residuals still follow a predictor: a curve that a line missed, or one that a basis cannot bend to.

The size of either is the share of the residual variance that the pattern explains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.result import Check

_CURVE_SIZES, _BASIS_SIZES = Sizes(0.005, 0.1), Sizes(0.01, 0.15)
_FEWEST_IN_A_BIN, _MOST_BINS, _NOISY_ROWS = 4, 400, 10


class Straight(NamedTuple):
    """A variable that enters a predictor without a smooth."""

    label: str
    advice: str
    predictor: int
    values: Vector


class Curved(NamedTuple):
    """One curve of a smooth."""

    label: str
    predictor: int
    arguments: list[Vector]
    multipliers: Vector | None
    """Its `by` variable, or which rows are at its level."""
    size: int
    edf: float


def nonlinearity(residuals: Residuals, candidates: Sequence[Straight], *, is_most_rows: bool) -> Check:
    """Score tests for a change of slope at the quartiles, with Bonferroni's correction.

    The tests allow for the estimated coefficients if `is_most_rows`; in a small subsample these hardly matter.
    """
    tests: list[tuple[float, int, Straight]] = []
    for at in sorted({each.predictor for each in candidates}):
        own = [each for each in candidates if each.predictor == at]
        statistics, dfs = _hinge_tests(residuals, np.array([each.values for each in own]), at, is_most_rows)
        tests += zip(statistics.tolist(), dfs.tolist(), own, strict=True)
    if not (tests := [test for test in tests if test[1]]):
        return not_checked("nonlinearity", "No numeric predictor enters as a line that could have missed a curve.")
    p_values = [special.chdtrc(df, statistic) for statistic, df, _ in tests]
    worst = min(range(len(tests)), key=lambda at: (p_values[at], -tests[at][0]))
    (statistic, df, candidate), p_value = tests[worst], min(p_values[worst] * len(tests), 1)
    share = max(statistic - df, 0) / len(residuals)
    good = "The residuals show no curve against any predictor that enters as a line."
    bad = f"The residuals follow a curve in {candidate.label}, which explains {share:.1%} of their variance."
    return judged("nonlinearity", share, p_value, share, _CURVE_SIZES, good=good, bad=f"{bad} {candidate.advice}")


def _hinge_tests(residuals: Residuals, values: Matrix, at: int, is_most_rows: bool) -> tuple[Vector, Indices]:
    """For each row of `values`, a chi-squared statistic and its degrees of freedom, which are 0 if it has no test."""
    scores, weights, count = residuals.scores[at], residuals.weights[at, at], len(residuals)
    hinges = _hinges(values, np.abs(weights) / np.abs(weights).sum())
    plain = (hinges * weights) @ hinges.mT
    left = plain - residuals.absorbed(hinges, at) if is_most_rows else plain
    diagonal = np.einsum("chh->ch", plain)
    is_sound = np.isfinite(left).all(axis=(1, 2)) & (diagonal >= 0).all(axis=1)
    inverse_scale = np.where(is_sound[:, None] & (diagonal > 0), diagonal, np.inf) ** -0.5
    variances, axes = np.linalg.eigh(np.nan_to_num(left) * inverse_scale[:, None] * inverse_scale[:, :, None])
    # Observed weights are noisy, and a variance that they make small is not to be trusted.
    least = 0.0 if residuals.weights_are_expected else min(_NOISY_ROWS / count, 0.5)
    # A direction that the model already holds, as with x and I(x^2), has nothing left to test.
    is_free = variances > 1e-4
    directions = axes.mT * inverse_scale[:, None] / np.sqrt(np.where(is_free, variances.clip(least), np.inf))[..., None]
    directions = directions @ hinges
    along, squares = directions @ scores, np.square(directions, out=directions)
    # Overdispersion and unequal variance are other checks' business, so the scores' own variance is used if larger.
    expected = squares @ (np.abs(weights) * (1 - residuals.leverage * (at == 0)))
    inflation = np.maximum(squares @ np.square(scores) / np.maximum(expected, 1e-300), 1)
    return np.sum(np.square(along) / inflation, axis=1), is_free.sum(axis=1)


def _hinges(values: Matrix, shares: Vector) -> Matrix:
    """At each variable's quartiles, less their weighted lines. Zero where a quartile is an end, or a repeat."""
    ordered = np.sort(values)
    low, knots, high = ordered[:, :1], ordered[:, values.shape[1] * np.arange(1, 4) // 4], ordered[:, -1:]
    is_used = (np.diff(knots, prepend=low) > 0) & (knots < high) & (high - low > 1e-10 * np.maximum(high, -low))
    hinges = values[:, None] - np.where(is_used, knots, high)[..., None]
    np.maximum(hinges, 0, out=hinges)
    line = values - (values @ shares)[:, None]
    line /= np.sqrt(np.maximum(np.square(line) @ shares, 1e-300))[:, None]
    basis = np.stack([np.ones_like(line), line], axis=1)
    hinges -= hinges @ (basis * shares).mT @ basis
    return np.asarray(hinges)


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
