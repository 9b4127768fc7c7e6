"""Binomial regression through the link F(p / c) - F((1 - p) / (1 - c)) + logit c: the logit, at a power of 0."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from core.arrays import Matrix, Vector
from core.errors import NotConvergedError
from core.models.association.scale import deviance_of
from core.numerics.compiled import kernel
from core.progress import Progress
from core.stored import Storable

_MOST_ITERATIONS = 200


@kernel
def _link_at(logits: Vector, power: float, centre: float, out: Matrix) -> None:
    log_centre, log_rest = math.log(centre), math.log1p(-centre)
    for row in range(len(logits)):
        logit = logits[row]
        odds = math.exp(-abs(logit))
        p, q = (1 / (1 + odds), odds / (1 + odds)) if logit > 0 else (odds / (1 + odds), 1 / (1 + odds))
        log_larger = -math.log1p(odds)
        up, down = log_larger + min(logit, 0) - log_centre, log_larger - max(logit, 0) - log_rest
        rising, falling = math.exp(power * up), math.exp(power * down)
        # Near a power of 0 the difference of the two would cancel.
        gap = logit - log_centre + log_rest
        if abs(power * gap) > 0.1:
            gap = (rising - falling) / power
        elif power:
            gap = falling * math.expm1(power * gap) / power
        out[0, row], out[1, row] = gap + log_centre - log_rest, rising * q + falling * p
        out[2, row] = rising * q * (power * q - p) + falling * p * (q - power * p)


@dataclass(frozen=True, eq=False)
class DivergenceLink(Storable):
    power: float
    centre: float

    def at(self, logits: Vector) -> tuple[Vector, Vector, Vector]:
        """The predictor, and its two derivatives in the logit."""
        value, slope, bend = out = np.empty((3, len(logits)))
        _link_at(np.array(logits, float), float(self.power), self.centre, out)
        return value, slope, bend

    @cached_property
    def _table(self) -> tuple[Vector, Vector]:
        reach = 30 / min(max(self.power, 0.05), 1) if self.power >= 0 else 200 / max(-self.power, 0.33)
        logits = np.sinh(np.linspace(-1, 1, 2001) * np.arcsinh(reach))
        return logits, np.maximum.accumulate(self.at(logits)[0])

    def holds(self, predictors: Vector) -> bool:
        """A positive power has only a bounded range of predictors."""
        return bool(self._table[1][0] < predictors.min() and predictors.max() < self._table[1][-1])

    def logits(self, predictors: Vector) -> Vector:
        """Outside the range, those of a probability that is 0 or 1 but for rounding."""
        grid, values = self._table
        logits = np.interp(predictors, values, grid)
        for _ in range(2):
            value, slope, _ = self.at(logits)
            logits = np.clip(logits + np.clip((predictors - value) / slope, -0.1, 0.1), grid[0], grid[-1])
        return np.asarray(logits)


@dataclass(frozen=True, eq=False)
class BinomialFit:
    coefficients: Vector
    covariance: Matrix
    """NaN on a boundary."""
    logits: Vector
    deviance: float
    on_boundary: bool


def fit_binomial(
    columns: Matrix, outcomes: Matrix, link: DivergenceLink, start: Vector, progress: Progress
) -> BinomialFit:
    """`columns` is (p, n), and `outcomes` has a row of successes and one of failures.

    The maximum may have probabilities of 0 or 1. Ever smaller pseudo-counts act as a barrier on the way to it,
    and a logit that follows them shows the boundary.
    """
    coefficients, trials, logits = start, outcomes.sum(axis=0), link.logits(start @ columns)
    for trace in (1e-2, 1e-4, 1e-6, 1e-8) if link.power > 0 else (1e-6, 1e-8):
        before = logits
        with np.errstate(all="ignore"):
            coefficients, logits = _newton(columns, outcomes + trace * trials, link, coefficients, trace, progress)
    probabilities = special.expit([logits, -logits])
    on_boundary = bool(np.any((np.abs(logits - before) > 1) & (np.abs(logits) > 10)))
    information = (columns * (trials * probabilities.prod(axis=0) / link.at(logits)[1] ** 2)) @ columns.T
    covariance = information * np.nan if on_boundary else np.linalg.pinv(information, hermitian=True)
    return BinomialFit(coefficients, covariance, logits, deviance_of(outcomes, trials * probabilities), on_boundary)


def _newton(
    columns: Matrix, outcomes: Matrix, link: DivergenceLink, coefficients: Vector, trace: float, progress: Progress
) -> tuple[Vector, Vector]:
    """Not the engine's loop: beside a boundary the tolerance must follow `trace`, and a stalled climb is an answer."""
    trials = outcomes.sum(axis=0)

    def log_likelihood(logits: Vector) -> float:
        misses = outcomes[0] @ np.maximum(-logits, 0) + outcomes[1] @ np.maximum(logits, 0)
        return float(-misses - trials @ np.log1p(np.exp(-np.abs(logits))))

    value = log_likelihood(logits := link.logits(coefficients @ columns))
    for _ in range(_MOST_ITERATIONS):
        progress(0, "fitting")
        (p, q), (_, slope, bend) = special.expit([logits, -logits]), link.at(logits)
        score, expected = outcomes[0] * q - outcomes[1] * p, trials * p * q
        gradient, observed = columns @ (score / slope), expected + score * bend / slope
        for weights in (observed, np.maximum(observed, 0) + 1e-3 * np.minimum(expected, np.abs(score))):
            factor, failure = linalg.lapack.dpotrf((columns * (weights / slope**2)) @ columns.T)
            if not failure:
                break
        else:
            break
        step = linalg.lapack.dpotrs(factor, gradient)[0]
        if (gain := gradient @ step) < 1e-3 * trace + 1e-15 * abs(value):
            return coefficients, logits
        for length in 0.5 ** np.arange(60):
            if link.holds(predictors := (coefficients + length * step) @ columns):
                reached = log_likelihood(trial := link.logits(predictors))
                if reached > value + 1e-4 * length * gain - 1e-14 * abs(value):
                    break
        else:
            break
        is_stuck = reached - value < 1e-13 * abs(value) and gain < 1e-6
        coefficients, logits, value = coefficients + length * step, trial, reached
        if is_stuck:
            return coefficients, logits
    raise NotConvergedError(
        f"The model did not converge at the power {link.power:g}. Try one nearer 0, or fewer terms."
    )
