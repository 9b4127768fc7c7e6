"""Cutting a series where its mean shifts. A cut at c lies before the value at position c.

Both methods maximise the sum over segments of their length times their squared mean, for a centred series.
"""

from itertools import pairwise

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.threads import chunks, in_parallel
from core.progress import Run

_ENTRIES_AT_ONCE, _MOST_FURTHER_ENTRIES = 500_000, 10_000_000


def permutation_test(
    x: Vector, most: int, shortest: int, count: int, run: Run
) -> tuple[Indices, Vector, Vector, float]:
    """Recursive segmentation and permutation (Capizzi and Masarotto, 2013).

    Returns the cuts in the order found, each stage's statistic, the same standardised, and the p-value of the largest.
    """
    found, cuts = recursive_cuts(x[None], most, shortest)

    def permuted(piece: slice) -> Matrix:
        series = run.generator(piece.start).permuted(np.tile(x, (piece.stop - piece.start, 1)), axis=1)
        return recursive_cuts(series, most, shortest)[0]

    pieces, parts = list(chunks(slice(0, count), max(1, min(_ENTRIES_AT_ONCE // len(x), 2500)))), []
    for group in chunks(slice(0, len(pieces)), 4):
        run.progress(group.start / len(pieces), "permuting")
        parts += in_parallel(permuted, pieces[group])
    null, tiny = np.vstack(parts), 1e-12 * (x @ x)
    # The series is standardised along with its permutations, which makes the test exact.
    both = np.vstack([found, null])
    largest = ((both - both.mean(axis=0)) / (both.std(axis=0) + tiny)).max(axis=1)
    scores = (found[0] - null.mean(axis=0)) / (null.std(axis=0) + tiny)
    reached = cuts[0] > 0
    return cuts[0, reached], found[0, reached], scores[reached], float(np.mean(largest >= largest[0] - 1e-9))


def with_masked_cuts(x: Vector, cuts: Indices, most: int, shortest: int, alarm: float, run: Run) -> Indices:
    """Further cuts, from the same test within each segment. The segments share the chance of a false alarm."""
    found, waiting = cuts.tolist(), list(pairwise([0, *cuts, len(x)]))
    while waiting and len(found) < most:
        first, last = waiting.pop()
        part, level = x[first:last] - x[first:last].mean(), alarm / (len(found) + 1)
        room = min(len(part) // shortest - 1, most - len(found))
        if room > 0 and np.ptp(part) > 0:
            count = int(np.clip(10 / level, 999, max(999, _MOST_FURTHER_ENTRIES // len(x))))
            more, _, scores, p_value = permutation_test(part, room, shortest, count, run)
            if p_value <= level:
                new = np.sort(more[: scores.argmax() + 1]) + first
                found, waiting = [*found, *new], [*waiting, *pairwise([first, *new, last])]
    return np.sort(found)


@kernel
def recursive_cuts(series: Matrix, most: int, shortest: int) -> tuple[Matrix, Indices]:
    """For each row, the statistic after each greedy cut, and that cut; 0 once no segment is long enough to cut."""
    totals, cuts = np.zeros((len(series), most)), np.zeros((len(series), most), np.int64)
    length = series.shape[1]
    sums, inverses = np.zeros(length + 1), 1 / np.maximum(np.arange(length + 1), 1)
    ends, splits, gains = np.empty((most + 1, 2), np.int64), np.empty(most + 1, np.int64), np.empty(most + 1)
    for row in range(len(series)):
        for at in range(length):
            sums[at + 1] = sums[at] + series[row, at]
        ends[0, 0], ends[0, 1], total = 0, length, 0.0
        gains[0], splits[0] = _best_split(sums, inverses, 0, length, shortest)
        for stage in range(most):
            chosen = int(np.argmax(gains[: stage + 1]))
            gains[stage + 1] = -1.0
            if gains[chosen] >= 0:
                total, cuts[row, stage] = total + gains[chosen], splits[chosen]
                ends[stage + 1, 0], ends[stage + 1, 1], ends[chosen, 1] = (
                    splits[chosen],
                    ends[chosen, 1],
                    splits[chosen],
                )
                for part in (chosen, stage + 1):
                    gains[part], splits[part] = _best_split(sums, inverses, ends[part, 0], ends[part, 1], shortest)
            totals[row, stage] = total
    return totals, cuts


@kernel
def _best_split(sums: Vector, inverses: Vector, first: int, last: int, shortest: int) -> tuple[float, int]:
    best, where, mean = -1.0, 0, (sums[last] - sums[first]) * inverses[last - first]
    for cut in range(first + shortest, last - shortest + 1):
        excess = sums[cut] - sums[first] - (cut - first) * mean
        gain = excess * excess * (inverses[cut - first] + inverses[last - cut])
        if gain > best:
            best, where = gain, cut
    return best, where


def best_cuts(x: Vector, most: int, shortest: int, run: Run) -> list[Indices]:
    """The best cuts of each number from 0 to `most`, by segment neighbourhoods (Auger and Lawrence, 1989)."""
    sums, lengths = np.append(0, np.cumsum(x)), np.arange(len(x) + 1)
    best, origins = np.where(lengths >= shortest, sums**2 / np.maximum(lengths, 1), -np.inf), []
    found = [np.zeros(0, np.intp)]
    for count in range(most):
        run.progress(count / most, "segmenting")
        best, origin = _one_more_cut(sums, best, (count + 1) * shortest, shortest)
        origins.append(origin)
        cuts = [len(x)]
        for each in reversed(origins):
            cuts.append(each[cuts[-1]])
        found.append(np.array(cuts[:0:-1]))
    return found


@kernel
def _one_more_cut(sums: Vector, before: Vector, earliest: int, shortest: int) -> tuple[Vector, Indices]:
    best, origin = np.full(len(sums), -np.inf), np.zeros(len(sums), np.int64)
    inverses = 1 / np.maximum(np.arange(len(sums)), 1)
    for end in range(earliest + shortest, len(sums)):
        top, where = -np.inf, 0
        for cut in range(earliest, end - shortest + 1):
            score = before[cut] + (sums[end] - sums[cut]) ** 2 * inverses[end - cut]
            if score > top:
                top, where = score, cut
        best[end], origin[end] = top, where
    return best, origin
