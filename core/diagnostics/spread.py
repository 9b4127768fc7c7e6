"""Whether the residuals' spread changes with the fitted value or a predictor."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from core.arrays import Indices, Mask, Matrix, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.numerics.compiled import kernel
from core.result import Check

_SIZES = Sizes(0.08, 0.35)
_FEWEST_IN_A_LEVEL = 5
_LARGEST_COUNTED = 3.5


def heteroscedasticity(
    residuals: Residuals, numbers: Mapping[str, Vector], factors: Mapping[str, Indices], advice: str
) -> Check:
    """Glejser's (1969) regression of the absolute residuals on each candidate, with Bonferroni's correction.

    Its size is the coefficient of variation of the fitted spread, and its statistic the widest over the narrowest.
    """
    known = np.isfinite(residuals.standardised)
    # One outlier is another check's business.
    sizes = np.minimum(np.abs(residuals.standardised[known]), _LARGEST_COUNTED)
    if not known.any():
        return not_checked("heteroscedasticity", "Every row is fitted exactly.")
    values = np.reshape(list(numbers.values()), (len(numbers), len(known)))
    fits = dict(zip(numbers, _trends(sizes, values if known.all() else values[:, known]), strict=True))
    fits |= {name: _level_means(sizes, codes[known]) for name, codes in factors.items()}
    fits = {name: (fitted, df) for name, (fitted, df) in fits.items() if df}
    if not fits or not np.ptp(sizes):
        return not_checked("heteroscedasticity", "The model has no predictor that the spread could change with.")
    noise = sizes.var() / len(sizes)
    explained = dict(zip(fits, np.var([fitted for fitted, _ in fits.values()], axis=1), strict=True))
    p_values = {name: special.chdtrc(df, explained[name] / noise) for name, (_, df) in fits.items()}
    name = min(fits, key=lambda name: (p_values[name], -explained[name]))
    (fitted, df), p_value = fits[name], min(p_values[name] * len(fits), 1)
    size = np.sqrt(max(explained[name] - df * noise, 0)) / sizes.mean()
    ratio = fitted.max() / max(fitted.min(), fitted.max() / 20)
    good = "The residuals' spread is about the same at all fitted values and predictors."
    bad = f"The residuals' spread changes with {name}, by a factor of about {ratio:.2g}. {advice}"
    return judged("heteroscedasticity", ratio, p_value, size, _SIZES, good=good, bad=bad)


def _trends(sizes: Vector, values: Matrix) -> Iterator[tuple[Vector, int]]:
    """A quadratic in each row of `values`, with its tails drawn in, and its degrees of freedom."""
    count = len(sizes)
    low, high = np.sort(values)[:, [count // 20, -1 - count // 20]].T
    line = np.clip(values, low[:, None], high[:, None], order="C")
    dfs = np.zeros(len(values), np.intp)
    _fit_quadratics(line, high - low > 1e-10 * np.maximum(high, -low), sizes, dfs)
    return zip(line, dfs.tolist(), strict=True)


@kernel
def _fit_quadratics(values: Matrix, varies: Mask, sizes: Vector, dfs: Indices) -> None:
    """Replaces each row of `values` by the fitted `sizes`."""
    count = len(sizes)
    for at in range(len(values)):
        x, centre, level = values[at], 0.0, 0.0
        for row in range(count):
            centre, level = centre + x[row] / count, level + sizes[row] / count
        second = third = fourth = by_line = by_square = 0.0
        for row in range(count):
            line, size = x[row] - centre, sizes[row] - level
            second, third, fourth = second + line * line, third + line * line * line, fourth + line * line * line * line
            by_line, by_square = by_line + line * size, by_square + line * line * size
        slope = bend = tilt = 0.0
        if varies[at]:
            slope, tilt, dfs[at] = by_line / second, third / second, 1
            left = fourth - second * second / count - tilt * third
            if left > 1e-9 * second * second / count:
                bend, dfs[at] = (by_square - tilt * by_line) / left, 2
        for row in range(count):
            line = x[row] - centre
            x[row] = level + slope * line + bend * (line * line - second / count - tilt * line)


def _level_means(sizes: Vector, codes: Indices) -> tuple[Vector, int]:
    counts = np.bincount(codes)
    is_large = counts >= _FEWEST_IN_A_LEVEL
    means = np.where(is_large, np.bincount(codes, sizes) / np.maximum(counts, 1), sizes.mean())
    return means[codes], max(int(is_large.sum()) - 1, 0)
