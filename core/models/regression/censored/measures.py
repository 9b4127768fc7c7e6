"""Measures of survival predictions on held-out rows."""

from collections.abc import Callable

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.survival.concordance import compared_sets, concordance
from core.likelihoods.survival.event_times import Spells, at_or_before, before, censoring_curve

_N_TIMES = 50
_LAST_QUANTILE = 0.9


def survival_measures(
    training: tuple[Spells, Vector],
    held_out: tuple[Spells, Vector],
    risks: Vector,
    survival: Callable[[Vector], Matrix],
    strata: Indices | None = None,
) -> dict[str, float]:
    """Each set is its spells and weights. `survival` gives the held-out rows' curves, of shape (times, rows)."""
    spells, weights = held_out
    measures = {"concordance": concordance(compared_sets(spells, strata, weights), risks, weights)}
    if spells.start is None:
        horizon = float(np.quantile(training[0].stop, _LAST_QUANTILE, method="lower"))
        times = (np.arange(_N_TIMES) + 0.5) * horizon / _N_TIMES
        measures["brier"] = float(brier_scores(training, held_out, times, survival(times)).mean())
    return measures


def brier_scores(
    training: tuple[Spells, Vector], held_out: tuple[Spells, Vector], times: Vector, survival: Matrix
) -> Vector:
    """At each time, with the inverse of the training rows' censoring curve as weights (Graf and others, 1999)."""
    (spells, weights), grid = held_out, training[0].ranks.grid
    uncensored = np.append(1, censoring_curve(*training))
    has_ended = spells.stop <= times[:, None]
    chances = np.where(has_ended, uncensored[before(grid, spells.stop)], uncensored[at_or_before(grid, times), None])
    errors = np.square(survival - ~(has_ended & (spells.cause == 1))) * (spells.event | ~has_ended)
    return np.asarray(errors / chances @ weights / weights.sum())
