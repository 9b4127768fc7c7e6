"""Simulation inside one fit: replicates in batches, their p-values, and the check of a calculation against them."""

from collections.abc import Callable

import numpy as np
from scipy import special, stats

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.progress import Run
from core.result import Check

_VALUES_A_BATCH = 200_000
_SURPRISING = 1e-4


def replicated(
    draw: Callable[[np.random.Generator, int], Matrix], count: int, size: int, run: Run, most: float = 5e8
) -> Matrix:
    """`draw` gives a row for each replicate that it is asked for. One handles `size` values, and all at `most`."""
    if count * size > most:
        message = f"{count:,} replicates of this size are too many: the limit is {int(most // size):,}."
        raise InputError(f"{message} Lower `replicates`, or use a subset.", field="replicates", code="too_large")
    batch, parts = max(1, _VALUES_A_BATCH // size), []
    for first in range(0, count, batch):
        run.progress(first / count, "simulating")
        parts.append(draw(run.generator(first), min(batch, count - first)))
    return np.concatenate(parts)


def upper_p_value(observed: float, null: Vector) -> float:
    """The observed value counts as a replicate, which keeps the level at any number of them."""
    return float((1 + np.count_nonzero(null >= observed)) / (1 + len(null)))


def two_sided_p_value(observed: float, null: Vector) -> float:
    return min(1.0, 2 * upper_p_value(observed, null), 2 * upper_p_value(-observed, -null))


def central(draws: Matrix, level: float) -> dict[str, Vector]:
    """The columns `lower` and `upper`, from a row for each replicate, less any NaN.

    The k-th of B replicates stands at k / (B + 1), so that a new one falls inside with the chance `level` at any B.
    """
    quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
    lower, upper = quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return {"lower": lower, "upper": upper}


def against_simulation(
    exact: Vector, hits: Vector, trials: Vector | int, level: float
) -> tuple[dict[str, Vector], Check]:
    """Simulated shares with Clopper-Pearson intervals, and whether the probabilities `exact` agree with them."""
    total, tail = np.broadcast_to(trials, hits.shape), (1 - level) / 2
    is_seen = total > 0
    lower = np.where(hits > 0, special.betaincinv(np.maximum(hits, 1), total - hits + 1, tail), 0)
    upper = np.where(hits < total, special.betaincinv(hits + 1, np.maximum(total - hits, 1), 1 - tail), 1)
    shares = {"simulated": hits / np.maximum(total, 1), "lower": lower, "upper": upper}
    chance = np.clip(exact, 1e-12, 1 - 1e-12)
    tails = np.fmin(stats.binom.cdf(hits, total, chance), stats.binom.sf(hits - 1, total, chance))
    p_value = min(1.0, 2 * len(hits) * float(np.fmin.reduce(tails[is_seen], initial=1)))
    if p_value > _SURPRISING:
        check = Check("simulation", "ok", "The calculated probabilities agree with the simulation.", p_value=p_value)
    else:
        message = "The calculated probabilities differ from the simulation by more than chance. Trust the simulation."
        check = Check("simulation", "problem", message, p_value=p_value)
    return {name: np.where(is_seen, values, np.nan) for name, values in shares.items()}, check
