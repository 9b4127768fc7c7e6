"""Whether the residuals follow a curve that a line missed. Its size is its share of their variance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.numerics.compiled import kernel
from core.result import Check

_CURVE_SIZES, _NOISY_ROWS = Sizes(0.005, 0.1), 10


class Straight(NamedTuple):
    """A variable that enters a predictor without a smooth."""

    label: str
    advice: str
    predictor: int
    values: Vector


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
    hinges, plain = np.empty((len(values), 3, count)), np.zeros((len(values), 3, 3))
    _fill_hinges(values, _knots(values), np.array(weights), hinges, plain)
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
    expected = np.abs(weights) * (1 - residuals.leverage * (at == 0))
    statistics = np.zeros(len(values))
    _add_squared_scores(hinges, np.ascontiguousarray(directions), np.array(scores), expected, statistics)
    return statistics, is_free.sum(axis=1)


def _knots(values: Matrix) -> Matrix:
    """Each variable's quartiles. One that is an end, or a repeat, moves to the top, where its hinge is zero."""
    ordered = np.sort(values)
    low, knots, high = ordered[:, :1], ordered[:, values.shape[1] * np.arange(1, 4) // 4], ordered[:, -1:]
    is_used = (np.diff(knots, prepend=low) > 0) & (high - low > 1e-10 * np.maximum(high, -low))
    return np.ascontiguousarray(np.where(is_used, knots, high))


@kernel
def _fill_hinges(values: Matrix, knots: Matrix, weights: Vector, hinges: Matrix, products: Matrix) -> None:
    """The hinges less their weighted lines, and their weighted cross-products."""
    for at in range(len(values)):
        x, total, centre = values[at], 0.0, 0.0
        for row in range(len(x)):
            total += abs(weights[row])
            centre += abs(weights[row]) * x[row]
        centre /= total
        for knot in range(3):
            hinge, place, level, along, length = hinges[at, knot], knots[at, knot], 0.0, 0.0, 1e-300
            for row in range(len(x)):
                size, line, height = abs(weights[row]), x[row] - centre, max(x[row] - place, 0.0)
                level, along, length = level + size * height, along + size * line * height, length + size * line * line
            level, slope = level / total, along / length
            for row in range(len(x)):
                hinge[row] = max(x[row] - place, 0.0) - level - slope * (x[row] - centre)
            for other in range(knot + 1):
                earlier, product = hinges[at, other], 0.0
                for row in range(len(x)):
                    product += weights[row] * hinge[row] * earlier[row]
                products[at, knot, other] = products[at, other, knot] = product


@kernel
def _add_squared_scores(hinges: Matrix, directions: Matrix, scores: Vector, expected: Vector, totals: Vector) -> None:
    """Overdispersion and unequal variance are other checks' business, so the scores' own variance is used if larger."""
    for at in range(len(hinges)):
        first, second, third = hinges[at, 0], hinges[at, 1], hinges[at, 2]
        for which in range(3):
            a, b, c = directions[at, which, 0], directions[at, which, 1], directions[at, which, 2]
            along, seen, usual = 0.0, 0.0, 1e-300
            for row in range(len(scores)):
                value = a * first[row] + b * second[row] + c * third[row]
                along += value * scores[row]
                seen += value * value * scores[row] * scores[row]
                usual += value * value * expected[row]
            totals[at] += along * along / max(seen / usual, 1.0)
