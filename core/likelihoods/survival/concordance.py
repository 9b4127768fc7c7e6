"""Harrell's concordance, in O(n log n)."""

from collections.abc import Callable

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.likelihoods.survival.event_times import Spells
from core.likelihoods.survival.risk_sets import RiskSets
from core.numerics.compiled import kernel
from core.numerics.threads import in_parallel

_TIED_WITHIN = 1e-12


def compared_sets(spells: Spells, strata: Indices | None, weights: Vector) -> RiskSets:
    """A row that ends in a competing cause outlives every event of cause 1 (Wolbers and others, 2009)."""
    is_competing = spells.cause > 1
    stop = np.where(is_competing, spells.stop.max(initial=0), spells.stop)
    return RiskSets(Spells(stop, spells.cause * ~is_competing, spells.start), strata, weights)


def concordance(sets: RiskSets, risks: Vector, weights: Vector) -> float:
    """Among pairs of a death and a survivor of its time and stratum, the share in which the death has more risk.

    Equal risks count a half. NaN when there are no such pairs.
    """
    tasks: list[Callable[[], Matrix]] = [
        lambda: np.argsort(risks),
        lambda: _packed(risks, weights, sets.first, sets.end, sets.dies),
    ]
    order, rows = in_parallel(lambda task: task(), tasks)
    tolerance = _TIED_WITHIN * max(abs(risks[order[0]]), abs(risks[order[-1]])) if len(risks) else 0.0
    concordant, pairs = _count_pairs(rows.take(order, axis=0), sets.n_slots, tolerance)
    return concordant / pairs if pairs > 0 else np.nan


@kernel
def _packed(risks: Vector, weights: Vector, first: Indices, end: Indices, dies: Mask) -> Matrix:
    """One array, so that putting the rows in order costs one cache miss for each. A death's end is made negative."""
    rows = np.empty((len(risks), 4))
    for row in range(len(risks)):
        rows[row, 0], rows[row, 1], rows[row, 2] = risks[row], weights[row], first[row]
        rows[row, 3] = end[row] - dies[row] * (2 * end[row] + 1)
    return rows


@kernel
def _add_from(tree: Vector, slot: int, weight: float) -> None:
    slot += 1
    while slot < len(tree):
        tree[slot] += weight
        slot += slot & -slot


@kernel
def _below_deaths(rows: Matrix, low: int, high: int, tree: Vector) -> float:
    total = 0.0
    for row in range(low, high):
        slot = -int(rows[row, 3])
        while slot > 0:
            total += rows[row, 1] * tree[slot]
            slot &= slot - 1
    return total


@kernel
def _count_pairs(rows: Matrix, n_slots: int, tolerance: float) -> tuple[float, float]:
    """Rows enter a Fenwick tree over the slots in order of risk, so it holds the weight at risk below each death."""
    tree, changes, deaths = np.zeros(n_slots + 1), np.zeros(n_slots + 1), np.zeros(n_slots + 1)
    concordant, from_first, low = 0.0, 0.0, 0
    while low < len(rows):
        high = low + 1
        while high < len(rows) and rows[high, 0] - rows[low, 0] <= tolerance:
            high += 1
        below, dying, entered = _below_deaths(rows, low, high, tree), 0.0, from_first
        for row in range(low, high):
            weight, first, end = rows[row, 1], int(rows[row, 2]), int(rows[row, 3])
            if end < 0:
                end, dying = -1 - end, dying + weight
                deaths[end] += weight
            changes[first] += weight
            changes[end] -= weight
            if first:
                _add_from(tree, first, weight)
            else:
                from_first += weight
            _add_from(tree, end, -weight)
        below += dying * entered
        concordant += (
            below if high == low + 1 else (below + dying * from_first + _below_deaths(rows, low, high, tree)) / 2
        )
        low = high
    return concordant, (deaths * np.cumsum(changes)).sum()
