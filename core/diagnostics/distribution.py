"""Whether the response has the family's shape, spread and share of zeros."""

import math

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.numerics.ranks import normal_scores
from core.result import Check

_SHAPE_SIZES, _DISPERSION_SIZES, _ZERO_SIZES = Sizes(0.004, 0.05), Sizes(1.15, 2), Sizes(0.01, 0.1)


def non_normality(sample: Vector) -> tuple[float, float]:
    """One minus the Shapiro-Francia statistic, and its p-value by the approximation of Royston (1993)."""
    ordered, expected = np.sort(sample) - sample.mean(), normal_scores(np.arange(len(sample)) + 1, len(sample))
    gap = max(1 - (ordered @ expected) ** 2 / (ordered @ ordered * (expected @ expected)), 1e-300)
    u, v = math.log(len(sample)), math.log(math.log(len(sample)))
    return gap, float(special.ndtr((1.0521 * (v - u) - 1.2725 - math.log(gap)) / (1.0308 - 0.26758 * (v + 2 / u))))


def shape_in_words(sample: Vector) -> str:
    z = (sample - sample.mean()) / sample.std()
    skewness, kurtosis = float(np.mean(z * z * z)), float(np.mean(np.square(z * z)) - 3)
    # Each is weighed against its standard error in a normal sample.
    if skewness**2 / 6 > kurtosis**2 / 24 or abs(skewness) > 1:
        return f"are skewed to the {'right' if skewness > 0 else 'left'} (skewness {skewness:.2g})"
    return f"have {'heavier' if kurtosis > 0 else 'lighter'} tails than they should (excess kurtosis {kurtosis:.2g})"


def residual_distribution(residuals: Residuals, advice: str) -> Check:
    name = "residual_distribution"
    if not residuals.has_normal:
        return not_checked(name, "This family gives no quantile residuals to compare with a normal distribution.")
    sample = residuals.standardised[np.isfinite(residuals.standardised)]
    if len(sample) < 5 or not np.ptp(sample):
        return not_checked(name, "Too few residuals vary to judge their distribution.")
    gap, p_value = non_normality(sample)
    good = "The quantile residuals look normal, as they should if the family suits the response."
    bad = f"The quantile residuals {shape_in_words(sample)}. See the plots 'qq' and 'worm'. {advice}"
    return judged(name, 1 - gap, p_value, gap, _SHAPE_SIZES, good=good, bad=bad)


def pearson_dispersion(residuals: Residuals, skews: Vector, trials: Vector | float, advice: tuple[str, str]) -> Check:
    """Dean's (1992) score test for a Poisson or binomial model. `skews` are the Pearson residuals' skewnesses.

    Removing the part of a squared residual that is linear in it leaves a variance of 2 (1 - 1 / trials).
    """
    pearson, room = residuals.pearson, 1 - residuals.leverage
    # A count that is expected to be 0 says little about the variance, and has a very long tail.
    weights = (1 - 1 / np.maximum(trials, 1)) / np.maximum(np.square(skews), 1)
    excess = weights @ (np.square(pearson) - skews * pearson - room)
    variance = 2 * np.sum(np.square(weights) * (1 - 1 / np.maximum(trials, 1)) * room)
    return _dispersion(excess, weights @ (room * (1 - 1 / np.maximum(trials, 1))), variance, advice)


def quantile_dispersion(residuals: Residuals, advice: tuple[str, str]) -> Check:
    room = float(np.sum(1 - residuals.leverage))
    return _dispersion(residuals.normal @ residuals.normal - room, room, 2 * room, advice)


def _dispersion(excess: float, expected: float, variance: float, advice: tuple[str, str]) -> Check:
    if not expected > 1:
        return not_checked("dispersion", "The counts are too small, or too few, to show their variance.")
    ratio, df = max(1 + excess / expected, 1e-3), 2 * expected**2 / variance
    statistic = max(df + excess * math.sqrt(2 * df / variance), 0)
    p_value = min(2 * special.chdtr(df, statistic), 2 * special.chdtrc(df, statistic), 1)
    found = f"The response varies {ratio:.3g} times as much as the family allows"
    harm = "too small" if ratio > 1 else "larger than they need be"
    bad = f"{found}, so standard errors are {harm}. {advice[int(ratio < 1)]}"
    size = ratio if ratio > 1 else ratio**-0.5
    return judged(
        "dispersion", ratio, p_value, size, _DISPERSION_SIZES, good=f"{found}, which is close enough.", bad=bad
    )


def zero_inflation(residuals: Residuals, is_zero: Vector, chances: Vector, slopes: Matrix | None) -> Check:
    """The score test of van den Broek (1995), unweighted. `slopes` are those of `chances` in the predictors."""
    observed, expected = float(is_zero.sum()), float(chances.sum())
    variance = plain = float(chances @ (1 - chances))
    if slopes is not None and residuals.inverse is not None:
        gradient = residuals.design.multiply_transposed(slopes)
        variance = max(plain - float(gradient @ (residuals.inverse @ gradient)), plain / 50)
    gap = max(abs(observed - expected) - 0.5, 0)
    # The count is near Poisson where zeros are rare, and a normal tail would overstate a few of them.
    spread = math.sqrt(max(variance, 1e-12) * max(1, (observed + expected) / (2 * max(expected, 1e-12))))
    found = (
        f"{observed / len(chances):.1%} of the responses are 0, where the model expects {expected / len(chances):.1%}"
    )
    if observed > expected:
        advice = 'Try zeros: "inflated" or "hurdle", or a family that allows more variance.'
    else:
        advice = 'Try zeros: "hurdle", and check whether zeros were left out of the data.'
    ratio = observed / expected if expected > 1e-12 else math.nan
    p_value, size = 2 * special.ndtr(-gap / spread), abs(observed - expected) / len(chances)
    return judged("zero_inflation", ratio, p_value, size, _ZERO_SIZES, good=f"{found}.", bad=f"{found}. {advice}")
