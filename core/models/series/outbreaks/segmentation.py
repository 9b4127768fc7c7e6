"""Cutting a series where its mean shifts. A cut at c lies before the value at position c.

Both methods maximise the sum over segments of their length times their squared mean, for a centred series.
"""

from itertools import pairwise

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError
from core.numerics.compiled import kernel
from core.numerics.threads import chunks, in_parallel
from core.progress import Run

_ENTRIES_AT_ONCE, _MOST_FURTHER_ENTRIES = 500_000, 10_000_000
_MOST_COMPARISONS = 20_000_000_000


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


def recursive_cuts(series: Matrix, most: int, shortest: int) -> tuple[Matrix, Indices]:
    """For each row, the statistic after each greedy cut, and that cut; 0 once no segment is long enough to cut."""
    totals, cuts = np.zeros((len(series), most)), np.zeros((len(series), most), np.int64)
    lengths = np.arange(series.shape[1] + 1.0)
    inverses, gains = 1 / np.maximum(lengths, 1), np.empty(len(lengths))
    tables = np.array([lengths, inverses, inverses[::-1]])
    _cut_greedily(series, shortest, tables, gains, gains.view(np.int64), totals, cuts)
    return totals, cuts


@kernel
def _cut_greedily(
    series: Matrix, shortest: int, tables: Matrix, scratch: Vector, bits: Indices, totals: Matrix, cuts: Indices
) -> None:
    length, most = series.shape[1], totals.shape[1]
    sums, gains, parts = np.zeros(length + 1), np.zeros(most + 1), np.zeros((most + 1, 3), np.int64)
    for row in range(len(series)):
        total = 0.0
        for at in range(length):
            total += series[row, at]
            sums[at + 1] = total
        parts[0, 0], parts[0, 2], total, chosen = 0, length, 0.0, 0
        for stage in range(most):
            # Each part is (first, best split, last). The last cut changed two of them.
            for part in (chosen, stage):
                if stage == 0 or cuts[row, stage - 1]:
                    first, last = parts[part, 0], parts[part, 2]
                    gains[part], parts[part, 1] = _best_split(sums, tables, scratch, bits, first, last, shortest)
            for part in range(stage + 1):
                if part == 0 or gains[part] > gains[chosen]:
                    chosen = part
            gains[stage + 1] = -1.0
            if gains[chosen] >= 0:
                total, cuts[row, stage] = total + gains[chosen], parts[chosen, 1]
                parts[stage + 1, 0], parts[stage + 1, 2] = parts[chosen, 1], parts[chosen, 2]
                parts[chosen, 2] = parts[chosen, 1]
            totals[row, stage] = total


@kernel
def _best_split(
    sums: Vector, tables: Matrix, gains: Vector, bits: Indices, first: int, last: int, shortest: int
) -> tuple[float, int]:
    """`bits` views `gains` as integers, which are in the same order and whose maximum can be vectorised."""
    count = last - first - 2 * shortest + 1
    if count <= 0:
        return -1.0, 0
    own, lengths, left = sums[first + shortest :], tables[0, shortest:], tables[1, shortest:]
    right, base, top = tables[2, len(sums) - count - shortest :], sums[first], 0
    mean = (sums[last] - base) / (last - first)
    for at in range(count):
        gains[at] = (own[at] - base - lengths[at] * mean) ** 2 * (left[at] + right[at])
    for at in range(count):
        top = max(top, bits[at])
    where = 0
    while bits[where] < top:
        where += 1
    return gains[where], first + shortest + where


def best_cuts(x: Vector, most: int, shortest: int, run: Run) -> list[Indices]:
    """The best cuts of each number from 0 to `most`, by segment neighbourhoods (Auger and Lawrence, 1989)."""
    sums, lengths = np.append(0, np.cumsum(x)), np.arange(len(x) + 1)
    best, origins = np.where(lengths >= shortest, sums**2 / np.maximum(lengths, 1), -np.inf), []
    found, budget = [np.zeros(0, np.intp)], _MOST_COMPARISONS
    owners, edges = np.empty((2, 3 * len(sums) + 4), np.int64), np.empty((2, 3 * len(sums) + 4))
    for count in range(most):
        run.progress(count / most, "segmenting")
        before, best, origin = best, np.full(len(sums), -np.inf), np.zeros(len(sums), np.int32)
        edges[:, 0], edges[0, 1] = x.min(), x.max()
        budget = _one_more_cut(sums, before, (count + 1) * shortest, shortest, budget, owners, edges, best, origin)
        if budget < 0:
            message = "The series is too long and smooth for an exact search. Remove its trend, or use 'recursive'."
            raise InputError(message, field="method", code="too_large")
        origins.append(origin)
        cuts = [len(x)]
        for each in reversed(origins):
            cuts.append(int(each[cuts[-1]]))
        found.append(np.array(cuts[:0:-1]))
    return found


@kernel
def _one_more_cut(
    sums: Vector,
    before: Vector,
    earliest: int,
    shortest: int,
    budget: int,
    owners: Indices,
    edges: Matrix,
    best: Vector,
    origin: Indices,
) -> int:
    """Fills in each end's `best` score and the `origin` of its last segment, and returns the comparisons left.

    For a given mean of the last segment, later values add the same to every candidate cut. So the means are parted
    into intervals, each owned by its best cut, and a cut that owns none is dropped for good. Noise leaves few.
    """
    now, n_pieces, owners[0, 0] = 0, 1, earliest
    for end in range(earliest + shortest, len(sums)):
        latest, kept, then = end - shortest, 0, 1 - now
        budget -= n_pieces
        if budget < 0:
            break
        top, where = before[latest] + (sums[end] - sums[latest]) ** 2 / shortest, latest
        for piece in range(n_pieces):
            cut, low, high = owners[now, piece], edges[now, piece], edges[now, piece + 1]
            score = before[cut] + (sums[end] - sums[cut]) ** 2 / (end - cut)
            if score > top or (score == top and cut < where):
                top, where = score, cut
            # The older cut leads by a parabola in the mean, and keeps the means between its roots.
            gap, total, lead = max(latest - cut, 1), sums[latest] - sums[cut], before[cut] - before[latest]
            first, last = low, high
            if min(low * (2 * total - low * gap), high * (2 * total - high * gap)) <= -lead:
                radius = np.sqrt(max(total * total + lead * gap, 0.0))
                first, last = max(low, (total - radius) / gap), min(high, (total + radius) / gap)
            if (first > low or first >= last) and (kept == 0 or owners[then, kept - 1] != latest):
                owners[then, kept], edges[then, kept], kept = latest, low, kept + 1
            if first < last:
                owners[then, kept], edges[then, kept], kept = cut, first, kept + 1
                if last < high:
                    owners[then, kept], edges[then, kept], kept = latest, last, kept + 1
            if kept > len(owners[then]) - 4:
                return -1
        edges[then, kept] = edges[now, n_pieces]
        now, n_pieces, best[end], origin[end] = then, kept, top, where
    return budget
