"""Loops for a block-diagonal A with a sparse border.

The border is stored by block: block g meets the leading columns `columns[starts[g] : starts[g + 1]]`, in
ascending order, and `border[at]` holds its entries in one such column.
"""

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import kernel


@kernel
def border_pattern(
    groups: Indices, n_groups: int, strip_starts: Matrix, widths: Indices, n_columns: int
) -> tuple[Indices, Indices, Matrix]:
    """`starts`, `columns`, and where each row of each leading strip begins in the border."""
    n_strips, n_rows = strip_starts.shape
    ends = np.zeros(n_groups + 1, np.int64)
    for group in groups:
        ends[group + 1] += 1
    ends = np.cumsum(ends)
    filled, order = ends[:-1].copy(), np.empty(n_rows, np.int32)
    for row in range(n_rows):
        order[filled[groups[row]]] = row
        filled[groups[row]] += 1
    starts, positions = np.zeros(n_groups + 1, np.int64), np.empty((n_strips, n_rows), np.int32)
    columns = np.empty(min(n_groups * n_columns, n_rows * widths.sum()), np.int32)
    seen_in, position, count = np.full(n_columns, -1, np.int32), np.zeros(n_columns, np.int32), 0
    for group in range(n_groups):
        for row in order[ends[group] : ends[group + 1]]:
            for strip in range(n_strips):
                for column in range(strip_starts[strip, row], strip_starts[strip, row] + widths[strip]):
                    if seen_in[column] != group:
                        seen_in[column], columns[count] = group, column
                        count += 1
        _sort(columns, starts[group], count)
        for at in range(starts[group], count):
            position[columns[at]] = at
        for row in order[ends[group] : ends[group + 1]]:
            for strip in range(n_strips):
                positions[strip, row] = position[strip_starts[strip, row]]
        starts[group + 1] = count
    return starts, columns[:count].copy(), positions


@kernel
def _sort(values: Indices, start: int, stop: int) -> None:
    """Shell's sort: most runs are a few values, on which NumPy's costs far more to call and to compile."""
    gap = (stop - start) // 3 + 1
    while True:
        for at in range(start + gap, stop):
            value, to = values[at], at
            while to - gap >= start and values[to - gap] > value:
                values[to], to = values[to - gap], to - gap
            values[to] = value
        if gap == 1:
            return
        gap = gap // 3 + 1 if gap > 3 else 1


@kernel
def add_outer_products(positions: Indices, x: Matrix, z: Matrix, within: Indices, weights: Vector, out: Matrix) -> None:
    """out[positions[i] + a, within[i] + b] += weights[i] * x[i, a] * z[i, b]."""
    for row in range(len(positions)):
        for a in range(x.shape[1]):
            at, weighted = np.uint64(positions[row] + a), weights[row] * x[row, a]
            for b in range(z.shape[1]):
                out[at, np.uint64(within[row] + b)] += weighted * z[row, b]


@kernel
def invert_blocks(blocks: Matrix) -> float:
    """In place, by Gauss-Jordan. Answers the log-determinant, or NaN if a block is not positive definite."""
    size, total = blocks.shape[1], 0.0
    for g in range(len(blocks)):
        for k in range(size):
            pivot = blocks[g, k, k]
            if not pivot > 0:
                return np.nan
            total += np.log(pivot)
            blocks[g, k, k] = 1.0
            for j in range(size):
                blocks[g, k, j] /= pivot
            for i in range(size):
                if i != k:
                    multiple, blocks[g, i, k] = blocks[g, i, k], 0.0
                    for j in range(size):
                        blocks[g, i, j] -= multiple * blocks[g, k, j]
    return total


@kernel
def eliminate(starts: Indices, columns: Indices, border: Matrix, inverses: Matrix, explained: Matrix) -> Matrix:
    """Answers K, stored like the border, and adds the upper triangle of B'K to `explained`."""
    size = border.shape[1]
    solved = np.zeros_like(border)
    for g in range(len(inverses)):
        low, high = np.uint64(starts[g]), np.uint64(starts[g + 1])
        for at in range(low, high):
            column = np.uint64(columns[at])
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += inverses[g, i, j] * border[at, j]
                solved[at, i] = total
                for other in range(at, high):
                    explained[column, np.uint64(columns[other])] += total * border[other, i]
    return solved


@kernel
def reduce(starts: Indices, columns: Indices, solved: Matrix, right: Matrix, out: Matrix) -> None:
    """out += K' R."""
    size = solved.shape[1]
    for g in range(len(starts) - 1):
        for at in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            column = np.uint64(columns[at])
            for i in range(size):
                factor, row = solved[at, i], np.uint64(g * size + i)
                if right.shape[1] == 1:
                    out[column, 0] += factor * right[row, 0]
                else:
                    for k in range(right.shape[1]):
                        out[column, k] += factor * right[row, k]


@kernel
def finish(
    starts: Indices, columns: Indices, solved: Matrix, inverses: Matrix, right: Matrix, leading: Matrix
) -> Matrix:
    """A^-1 R - K Y."""
    size = solved.shape[1]
    out = np.empty_like(right)
    for g in range(len(inverses)):
        for k in range(right.shape[1]):
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += inverses[g, i, j] * right[g * size + j, k]
                for at in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
                    total -= solved[at, i] * leading[np.uint64(columns[at]), k]
                out[g * size + i, k] = total
    return out


@kernel
def select(
    starts: Indices, columns: Indices, solved: Matrix, inverses: Matrix, corner: Matrix
) -> tuple[Matrix, Matrix]:
    """The inverse on the border's pattern, -K C, and its diagonal blocks, A^-1 + K C K'."""
    size = solved.shape[1]
    across, blocks = np.empty_like(solved), inverses.copy()
    for g in range(len(inverses)):
        low, high = np.uint64(starts[g]), np.uint64(starts[g + 1])
        for at in range(low, high):
            column = np.uint64(columns[at])
            for i in range(size):
                total = 0.0
                for other in range(low, high):
                    total += corner[column, np.uint64(columns[other])] * solved[other, i]
                across[at, i] = -total
                for j in range(size):
                    blocks[g, i, j] += total * solved[at, j]
    return across, blocks


@kernel
def add_border_forms(
    pattern: tuple[Indices, Indices, Matrix, Matrix, Matrix],
    first_columns: Indices,
    x: Matrix,
    groups: Indices,
    z: Matrix,
    within: Indices,
    out: Vector,
) -> None:
    """out[i] += x_i' V z_i. A new row may pair a block with a column that the pattern lacks."""
    starts, columns, solved, across, corner = pattern
    for row in range(len(groups)):
        low, high = starts[groups[row]], starts[groups[row] + 1]
        at, count = low, high - low
        while count > 1:
            step = count >> 1
            at += step if columns[at + step] <= first_columns[row] else 0
            count -= step
        total = 0.0
        for a in range(x.shape[1]):
            column = first_columns[row] + a
            for b in range(z.shape[1]):
                if at + a < high and columns[at + a] == column:
                    entry = across[at + a, within[row] + b]
                else:
                    entry = 0.0
                    for other in range(low, high):
                        entry -= corner[column, columns[other]] * solved[other, within[row] + b]
                total += x[row, a] * entry * z[row, b]
        out[row] += total


@kernel
def add_block_forms(positions: Indices, x: Matrix, z: Matrix, within: Indices, blocks: Matrix, out: Vector) -> None:
    """out[i] += x_i' V z_i / 2, reading `blocks` where `add_outer_products` writes."""
    for row in range(len(positions)):
        total = 0.0
        for a in range(x.shape[1]):
            for b in range(z.shape[1]):
                total += x[row, a] * blocks[np.uint64(positions[row] + a), np.uint64(within[row] + b)] * z[row, b]
        out[row] += total / 2
