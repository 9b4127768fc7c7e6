"""Sums over the risk sets of a partial likelihood, without sorting the rows and without subtracting.

A *slot* is one event time of one stratum. Each row adds to a few *cells* of a table, and `spread` turns the cells into
each slot's sums over the rows that die there (the table's first D rows) and that survive it (the next D).
With delayed entry the cells are the nodes of a segment tree: taking away the rows that have not yet entered would
lose every digit when risks differ widely. `collect` and `gather` are the transposes of `spread` and `scatter`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.likelihoods.survival.event_times import Spells, censoring_curve, just_before
from core.linalg.strips import Strip
from core.numerics.compiled import kernel
from core.numerics.threads import in_parallel, lanes

_ENTRIES_PER_LANE = 500_000


class RiskSets:
    """Events of cause 1 count. Rows that end in another cause linger, as in Fine and Gray (1999)."""

    def __init__(self, spells: Spells, strata: Indices | None, weights: Vector) -> None:
        grid, start, stop = spells.ranks
        offsets = np.zeros(1, np.int64) if strata is None else strata.astype(np.int64) * len(grid)
        self.dies: Mask = spells.cause == 1
        self.deaths = np.flatnonzero(self.dies)
        keys = stop if strata is None else stop + offsets
        slot_keys = _distinct(keys[self.deaths])
        self.n_slots = len(slot_keys)
        self.strata, self.ranks = np.divmod(slot_keys, len(grid))
        self.times = grid[self.ranks]
        self.opens: Mask = np.diff(self.strata, prepend=-1) > 0
        opening = np.zeros(len(keys), np.int32) if strata is None else _count_up_to(slot_keys, offsets - 1)
        self.first = opening if start is None else _count_up_to(slot_keys, start + offsets)
        self.end = _count_up_to(slot_keys, keys) - self.dies
        """A row survives the slots from `first` up to this one, in which it may die."""
        self.is_delayed = bool((self.first > opening).any())
        self.n_cells = (3 if self.is_delayed else 2) * self.n_slots
        self._pointers, self._cells = (_tree_cells if self.is_delayed else _suffix_cells)(
            self.first, self.end, self.dies, self.n_slots
        )
        self._shares = np.ones(len(self._cells))
        self._uncensored = np.zeros(0)
        self.has_lingering = bool((spells.cause > 1).any())
        if self.has_lingering:
            self._add_lingering(spells, np.zeros(len(keys), int) if strata is None else strata, weights)

    @cached_property
    def last(self) -> Indices:
        """The last slot at which each row is at risk; `n_slots` if there is none."""
        return np.where(self.end + self.dies > self.first, self.end + self.dies - 1, self.n_slots).astype(np.intp)

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """Of shape (rows, cells)."""
        return sparse.csr_array((self._shares, self._cells, self._pointers), shape=(len(self.dies), self.n_cells))

    def scatter(self, strips: Sequence[Strip], n_columns: int, multipliers: Vector) -> Matrix:
        """The cells' sums of the rows times `multipliers`."""

        def run(rows: slice) -> Matrix:
            table, pointers = np.zeros((self.n_cells, n_columns)), self._pointers[rows.start : rows.stop + 1]
            for strip in strips:
                own = strip.start[rows], strip.values[rows], strip.first
                _scatter(pointers, self._cells, self._shares, *own, multipliers[rows], table)
            return table

        total, *others = in_parallel(
            run, lanes(len(self.dies), 2 if self.n_cells * n_columns < _ENTRIES_PER_LANE else 1)
        )
        return total + others[0] if others else total

    def gather(self, strips: Sequence[Strip], table: Matrix, first_column: int) -> Vector:
        """Each row's inner product with the sum of its cells, over the columns that `table` holds."""
        out = np.zeros(len(self.dies))
        for strip in strips:
            own = strip.start, strip.values, strip.first - first_column
            _gather(self._pointers, self._cells, self._shares, *own, table, out)
        return out

    def spread(self, table: Matrix) -> tuple[Matrix, Matrix]:
        """Overwrites the cells. Gives the sums over each slot's deaths and survivors."""
        if self.is_delayed:
            _push_down(table, self.n_slots)
        else:
            _spread(table, self.opens, self._uncensored)
        return table[: self.n_slots], table[self.n_slots : 2 * self.n_slots]

    def collect(self, of_deaths: Matrix, of_survivors: Matrix) -> Matrix:
        """Cells whose sum over a row's own is the sum of these values over the slots where it is at risk."""
        table = np.zeros((self.n_cells, of_deaths.shape[1]))
        table[: self.n_slots], table[self.n_slots : 2 * self.n_slots] = of_deaths, of_survivors
        if self.is_delayed:
            _pull_up(table, self.n_slots)
        else:
            _collect(table, self.opens, self._uncensored)
        return table

    def slot_sums(self, values: Vector) -> tuple[Vector, Vector]:
        """Over each slot's deaths and survivors."""
        deaths, survivors = self.spread((self.incidence.T @ values)[:, None])
        return deaths[:, 0], survivors[:, 0]

    def row_sums(self, of_deaths: Vector, of_survivors: Vector) -> Vector:
        """Over each row's time at risk."""
        return np.asarray(self.incidence @ self.collect(of_deaths[:, None], of_survivors[:, None])[:, 0])

    def _add_lingering(self, spells: Spells, strata: Indices, weights: Vector) -> None:
        """After a competing event at T, a row has the weight G(t-) / G(T-), with G its stratum's censoring curve."""
        self._uncensored, own = np.ones(self.n_slots), np.ones(len(spells))
        for rows in np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1]):
            within = spells.take(rows)
            own[rows] = just_before(censoring_curve(within, weights[rows]))[within.ranks.stop]
        self._uncensored[self.end[self.deaths]] = own[self.deaths]
        rows = np.flatnonzero((spells.cause > 1) & (self.end < self.n_slots))
        rows = rows[self.strata[self.end[rows]] == strata[rows]]
        self.n_cells = 3 * self.n_slots
        self._cells = np.insert(self._cells, self._pointers[rows], 2 * self.n_slots + self.end[rows])
        self._shares = np.insert(self._shares, self._pointers[rows], 1 / own[rows])
        self._pointers[1:] += np.cumsum(np.bincount(rows, minlength=len(spells)))


def _distinct(keys: Indices) -> Indices:
    return np.flatnonzero(np.bincount(keys)) if keys.max(initial=0) < 8 * len(keys) else np.unique(keys)


def _count_up_to(sorted_keys: Indices, keys: Indices) -> Indices:
    """How many of `sorted_keys` are at most each key, which is -1 or more."""
    if (size := int(keys.max(initial=0)) + 1) < 8 * len(keys):
        return np.append(np.cumsum(np.bincount(sorted_keys, minlength=size)), 0).astype(np.int32).take(keys)
    return np.searchsorted(sorted_keys, keys, side="right").astype(np.int32)


@kernel
def _suffix_cells(first: Indices, end: Indices, dies: Mask, n_slots: int) -> tuple[Indices, Indices]:
    pointers, cells, count = np.zeros(len(end) + 1, np.int32), np.empty(len(end), np.int32), 0
    for row in range(len(end)):
        cells[count] = end[row] + (n_slots - 1) * (1 - dies[row])
        count += dies[row] | (end[row] > first[row])
        pointers[row + 1] = count
    return pointers, cells[:count]


@kernel
def _node(node: int, n_slots: int) -> int:
    """A tree node's cell. The leaves, numbered from `n_slots`, are the survivors' own cells."""
    return node if node >= n_slots else 2 * n_slots + node


@kernel
def _tree_cells(first: Indices, end: Indices, dies: Mask, n_slots: int) -> tuple[Indices, Indices]:
    pointers, cells = np.zeros(len(end) + 1, np.int32), np.empty(len(end) + 130, np.int32)
    for row in range(len(end)):
        count = pointers[row]
        if count + 130 > len(cells):
            cells = np.concatenate((cells, np.empty(len(cells), np.int32)))
        cells[count] = end[row]
        count += dies[row]
        low, high = first[row] + n_slots, end[row] + n_slots
        while low < high:
            cells[count] = _node(low, n_slots)
            count += low & 1
            cells[count] = _node(high - 1, n_slots)
            count += high & 1
            low, high = (low + 1) >> 1, high >> 1
        pointers[row + 1] = count
    return pointers, cells[: pointers[-1]].copy()


@kernel
def _scatter(
    pointers: Indices,
    cells: Indices,
    shares: Vector,
    start: Indices,
    values: Matrix,
    first: int,
    multipliers: Vector,
    table: Matrix,
) -> None:
    flat, stride = table.reshape(-1), table.shape[1]
    for row in range(len(start)):
        for entry in range(pointers[row], pointers[row + 1]):
            at, weight = np.uint64(cells[entry] * stride + first + start[row]), multipliers[row] * shares[entry]
            for column in range(values.shape[1]):
                flat[at + np.uint64(column)] += weight * values[row, column]


@kernel
def _gather(
    pointers: Indices,
    cells: Indices,
    shares: Vector,
    start: Indices,
    values: Matrix,
    first: int,
    table: Matrix,
    out: Vector,
) -> None:
    for row in range(len(start)):
        shift = first + start[row]
        for entry in range(pointers[row], pointers[row + 1]):
            total, own = 0.0, table[cells[entry]]
            for column in range(max(0, -shift), min(values.shape[1], table.shape[1] - shift)):
                total += values[row, np.uint64(column)] * own[np.uint64(shift + column)]
            out[row] += shares[entry] * total


@kernel
def _add(table: Matrix, target: int, source: int, factor: float) -> None:
    for column in range(table.shape[1]):
        table[target, column] += factor * table[source, column]


@kernel
def _spread(table: Matrix, opens: Mask, uncensored: Vector) -> None:
    count = len(opens)
    for slot in range(count - 1, 0, -1):
        if not opens[slot]:
            _add(table, count + slot - 1, count + slot, 1.0)
            _add(table, count + slot - 1, slot, 1.0)
    for slot in range(len(uncensored)):
        if not opens[slot]:
            _add(table, 2 * count + slot, 2 * count + slot - 1, 1.0)
        _add(table, count + slot, 2 * count + slot, uncensored[slot])


@kernel
def _collect(table: Matrix, opens: Mask, uncensored: Vector) -> None:
    count = len(opens)
    for slot in range(len(uncensored) - 1, -1, -1):
        _add(table, 2 * count + slot, count + slot, uncensored[slot])
        if not opens[slot]:
            _add(table, 2 * count + slot - 1, 2 * count + slot, 1.0)
    for slot in range(1, count):
        if not opens[slot]:
            _add(table, slot, count + slot - 1, 1.0)
            _add(table, count + slot, count + slot - 1, 1.0)


@kernel
def _push_down(table: Matrix, n_slots: int) -> None:
    for child in range(2, 2 * n_slots):
        _add(table, _node(child, n_slots), _node(child >> 1, n_slots), 1.0)


@kernel
def _pull_up(table: Matrix, n_slots: int) -> None:
    for child in range(2 * n_slots - 1, 1, -1):
        _add(table, _node(child >> 1, n_slots), _node(child, n_slots), 1.0)
