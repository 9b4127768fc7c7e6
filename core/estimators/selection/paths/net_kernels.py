"""The elastic net's whole path in compiled code, for the canonical GLMs and Cox's model without delayed entry.

Each lambda starts from a line through the last two solutions, so that one pass over the rows mostly confirms it.
Columns and their information are in single precision; sums over the rows and the coefficients are in double.
"""

from typing import Any, NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel

GAUSSIAN, BINOMIAL, POISSON, COX = range(4)
LASSO, RIDGE, SLOPE, HERE, SOLUTION, _EARLIER, _LAST_READ = range(N_TRAITS := 7)
_COUNTED = ("value", "scale", "wasted", "level", "earlier", "first")
COUNTERS = np.dtype([("size", int), *((name, float) for name in _COUNTED)])
_MOST_STEPS, _MOST_HALVINGS, _MOST_SWEEPS, _BLOCK = 200, 30, 1000, 64
_SWEEPS_A_ROUND, _MOST_CONJUGATE_STEPS = 4, 30
_ROUNDING, _SLACK, _UNMET = 1e-6, 1e-4, 2e-3


class Rows(NamedTuple):
    family: int
    y: Vector
    shares: Vector
    saturated: float
    """The mean log-likelihood that counts as 0."""
    last: Indices
    """For Cox's model, the last slot at which each row is at risk; one past the end if there is none."""
    opens: Mask
    tied: Indices
    slot_shares: Vector


class State(NamedTuple):
    values: Matrix
    """Of shape (p, n), with the working columns first. `order` and `traits` are swapped with them."""
    order: Indices
    traits: Matrix
    offsets: Vector
    residuals: Vector
    bends: Matrix
    """What `evaluate` gave last, and what it gave when the information was formed."""
    counters: Any
    precision: float
    """A squared step under this counts as none; if `is_scaled`, in units of the mean deviance."""
    is_scaled: bool
    most_columns: int


@kernel
def evaluate(rows: Rows, eta: Vector, bends: Matrix) -> float:
    """The mean log-likelihood. `eta` becomes its gradient, and `bends[0]` each row's curvature."""
    if rows.family == COX:
        return _evaluate_cox(rows, eta, bends)
    total = 0.0
    for row in range(len(eta)):
        at, y = eta[row], rows.y[row]
        if rows.family == GAUSSIAN:
            mean, variance, value = at, 1.0, -((y - at) ** 2) / 2
        elif rows.family == POISSON:
            mean = variance = np.exp(at)
            value = y * at - mean
        else:
            odds = np.exp(-abs(at))
            likelier = 1 / (1 + odds)
            mean, variance = likelier if at > 0 else odds * likelier, odds * likelier**2
            value = y * at - max(at, 0.0) + np.log(likelier)
        total += rows.shares[row] * value
        eta[row], bends[0, row] = rows.shares[row] * (y - mean), rows.shares[row] * variance
    return total - rows.saturated


@kernel
def _evaluate_cox(rows: Rows, eta: Vector, bends: Matrix) -> float:
    """`bends[1]` becomes each row's risk, and `bends[2]` each slot's hazard over its total risk."""
    count, highest, total = len(rows.opens), -np.inf, 0.0
    at_risk, dying, hazards = np.zeros(count + 1), np.zeros(count + 1), np.zeros(count + 1)
    for row in range(len(eta)):
        highest = max(highest, eta[row])
    for row in range(len(eta)):
        bends[1, row] = risk = rows.shares[row] * np.exp(eta[row] - highest)
        total += rows.shares[row] * rows.y[row] * (eta[row] - highest)
        at_risk[rows.last[row]] += risk
        dying[rows.last[row]] += risk * rows.y[row]
    _sum_later(at_risk, rows.opens)
    for slot in range(count):
        share, spared = rows.slot_shares[slot] / rows.tied[slot], 0.0
        for order in range(rows.tied[slot]):
            left = at_risk[slot] - order / rows.tied[slot] * dying[slot]
            hazards[slot] += share / left
            spared += share / left * order / rows.tied[slot]
            total -= share * np.log(left)
        dying[slot], bends[2, slot] = spared, hazards[slot] / at_risk[slot]
    _sum_earlier(hazards, rows.opens)
    for row in range(len(eta)):
        bends[0, row] = bends[1, row] * hazards[rows.last[row]]
        eta[row] = rows.y[row] * (rows.shares[row] + bends[1, row] * dying[rows.last[row]]) - bends[0, row]
    return total - rows.saturated


@kernel
def _sum_later(of_slots: Vector, opens: Mask) -> None:
    total = 0.0
    for slot in range(len(opens) - 1, -1, -1):
        of_slots[slot] = total = total + of_slots[slot]
        total = 0.0 if opens[slot] else total


@kernel
def _sum_earlier(of_slots: Vector, opens: Mask) -> None:
    total = 0.0
    for slot in range(len(opens)):
        of_slots[slot] = total = of_slots[slot] + (0.0 if opens[slot] else total)


@kernel
def _bend(rows: Rows, bends: Matrix, column: Vector, out: Vector) -> None:
    """The rows' information times a column."""
    if rows.family != COX:
        for row in range(len(column)):
            out[row] = bends[0, row] * column[row]
        return
    means = np.zeros(len(rows.opens) + 1)
    for row in range(len(column)):
        means[rows.last[row]] += bends[1, row] * column[row]
    _sum_later(means, rows.opens)
    for slot in range(len(means)):
        means[slot] *= bends[2, slot]
    _sum_earlier(means, rows.opens)
    for row in range(len(column)):
        out[row] = bends[0, row] * column[row] - bends[1, row] * means[rows.last[row]]


@kernel
def _inform(rows: Rows, state: State, gram: Matrix, first: Any) -> None:
    """Fill in the information of the working columns from `first` on. With 0, at the current point."""
    now, values, bends = state.counters[0], state.values, state.bends
    if first == 0:
        now["scale"], now["wasted"] = 1.0, 0.0
        for part in range(bends.shape[1]):
            for row in range(bends.shape[2]):
                bends[1, part, row] = bends[0, part, row]
    for low in range(first, now["size"], _BLOCK):
        high = min(low + _BLOCK, now["size"])
        bent = np.empty((high - low, values.shape[1]), np.float32)
        for column in range(low, high):
            _bend(rows, bends[1], values[column], bent[column - low])
        products = np.dot(bent, values[:high].T)
        for column in range(low, high):
            for other in range(column):
                gram[column, other] = gram[other, column] = products[column - low, other]
            # Rounding must not make the matrix indefinite.
            gram[column, column] = products[column - low, column] * (1 + _ROUNDING)


@kernel
def _dot(left: Vector, right: Vector) -> Any:
    total = np.float32(0)
    for row in range(len(left)):
        total += left[row] * right[row]
    return total


@kernel
def _tolerance(state: State) -> float:
    return float(state.precision * (max(-2 * state.counters[0]["value"], 1e-12) if state.is_scaled else 1.0))


@kernel
def _move(rows: Rows, state: State, gram: Matrix, target: Vector) -> None:
    """Least squares on all columns needs no rows, until the rounding of its information could show."""
    now, traits, size = state.counters[0], state.traits, len(target)
    steps, distance = np.empty(size, np.float32), 0.0
    for column in range(size):
        steps[column], traits[HERE, column] = target[column] - traits[HERE, column], target[column]
        distance += (target[column] - traits[_LAST_READ, column]) ** 2
    if rows.family == GAUSSIAN and size == len(state.values) and _ROUNDING * distance < _tolerance(state):
        for column in range(size):
            fall = _dot(steps, gram[column])
            now["value"] += steps[column] * (traits[SLOPE, column] - fall / 2)
            traits[SLOPE, column] -= fall
        return
    eta, used, count = state.offsets.copy(), np.zeros(size + 4, np.intp), 0
    amounts, values = np.zeros(size + 4), state.values
    for column in range(size):
        traits[_LAST_READ, column] = amounts[count] = target[column]
        used[count], count = column, count + (target[column] != 0)
    # Four columns at a time read memory twice as fast as one.
    for at in range(0, count, 4):
        first, second, third, fourth = (
            values[used[at]],
            values[used[at + 1]],
            values[used[at + 2]],
            values[used[at + 3]],
        )
        a, b, c, d = amounts[at], amounts[at + 1], amounts[at + 2], amounts[at + 3]
        for row in range(len(eta)):
            eta[row] += a * first[row] + b * second[row] + c * third[row] + d * fourth[row]
    now["value"] = evaluate(rows, eta, state.bends[0])
    for row in range(len(eta)):
        state.residuals[row] = eta[row]
    _renew_slopes(state.values[:size], state.residuals, traits[SLOPE, :size])


@kernel
def _renew_slopes(values: Matrix, residuals: Vector, slopes: Vector) -> None:
    products = np.dot(values, residuals)
    for column in range(len(slopes)):
        slopes[column] = products[column]


@kernel
def _penalty(traits: Matrix, coefficients: Vector) -> float:
    total = 0.0
    for column in range(len(coefficients)):
        total += abs(coefficients[column]) * (
            traits[LASSO, column] + traits[RIDGE, column] * abs(coefficients[column]) / 2
        )
    return total


@kernel
def _descend(
    gram: Matrix, traits: Matrix, scale: float, level: float, tolerance: float, trial: Vector
) -> tuple[float, int]:
    """Coordinate descent on the quadratic model, in place. Returns the step's curvature and the count of updates.

    Among correlated columns a sweep moves little even far from the minimum, so the pulls that are left must also be
    small beside the penalty's.
    """
    size, updates, bend = len(trial), 0, 0.0
    falls = np.zeros(size, np.float32)
    for sweep in range(1, _MOST_SWEEPS):
        moved, unmet, resistance = 0.0, 0.0, 0.0
        for column in range(size):
            own = scale * gram[column, column]
            pull = traits[SLOPE, column] - scale * falls[column] + own * trial[column]
            left = max(abs(pull) - level * traits[LASSO, column], 0.0)
            if own > 0 and (left or trial[column]):
                updated = (left if pull > 0 else -left) / (own + level * traits[RIDGE, column])
                change, shared = np.float32(updated - trial[column]), gram[column]
                trial[column], moved, updates = updated, moved + own * change**2, updates + 1
                unmet += own * abs(change)
                resistance += level * (traits[LASSO, column] + traits[RIDGE, column] * abs(updated))
                for other in range(size):
                    falls[other] += change * shared[other]
        if not moved > tolerance * (_ROUNDING if unmet > _UNMET * resistance else 1.0):
            break
        if sweep % _SWEEPS_A_ROUND == 0:
            updates += _conjugate_steps(gram, traits, scale, level, trial, falls)
    for column in range(size):
        bend += (trial[column] - traits[HERE, column]) * falls[column]
    return bend, updates


@kernel
def _conjugate_steps(gram: Matrix, traits: Matrix, scale: float, level: float, trial: Vector, falls: Vector) -> int:
    """Conjugate gradients among the columns that are not 0, until one would change its sign."""
    size, updates, before, first = len(trial), 0, np.inf, 0.0
    pulls, direction, bent = np.zeros(size), np.zeros(size), np.zeros(size, np.float32)
    for _ in range(_MOST_CONJUGATE_STEPS):
        squares, bend, room, blocked = 0.0, 0.0, np.inf, 0
        for column in range(size):
            at, bent[column] = trial[column], 0
            resistance = (traits[LASSO, column] if at > 0 else -traits[LASSO, column]) + traits[RIDGE, column] * at
            pulls[column] = traits[SLOPE, column] - scale * falls[column] - level * resistance if at else 0.0
            squares += pulls[column] ** 2
        if not squares > 1e-4 * (first := first or squares):
            break
        for column in range(size):
            direction[column] = pulls[column] + squares / before * direction[column]
            change, shared = np.float32(direction[column]), gram[column]
            for other in range(size if change else 0):
                bent[other] += change * shared[other]
            if traits[LASSO, column] and trial[column] * change < 0 and -trial[column] / change < room:
                room, blocked = -trial[column] / change, column
        for column in range(size):
            bend += direction[column] * (scale * bent[column] + level * traits[RIDGE, column] * direction[column])
        if not bend > 0:
            break
        length, before, updates = min(squares / bend, room), squares, updates + size
        for column in range(size):
            trial[column] += length * direction[column]
            falls[column] += length * bent[column]
        if length == room:
            trial[blocked] = 0
            break
    return updates


@kernel
def _converge(rows: Rows, state: State, gram: Matrix, level: float, tightness: float) -> float:
    """Proximal Newton steps, to the working columns' `SOLUTION`. Returns its value, or NaN if they fail."""
    now, traits, (size, n_rows) = state.counters[0], state.traits, (state.counters[0]["size"], len(state.offsets))
    for _ in range(_MOST_STEPS):
        # Costs are rough nanoseconds.
        if now["wasted"] > size * n_rows * (1 + size / 100) and rows.family != GAUSSIAN:
            _inform(rows, state, gram, np.int64(0))
        start, slope, trial = traits[HERE, :size].copy(), traits[SLOPE, :size].copy(), traits[HERE, :size].copy()
        tolerance, scale, rise = tightness * _tolerance(state) + 1e-11 * abs(now["value"]), now["scale"], 0.0
        bend, updates = _descend(gram, traits, scale, level, tolerance / 10, trial)
        if bend * scale * max(scale, 1.0) <= tolerance:
            for column in range(size):
                rise += slope[column] * (trial[column] - start[column])
                traits[SOLUTION, column] = trial[column]
            return float(now["value"] + rise - scale * bend / 2)
        floor = now["value"] - level * _penalty(traits, start) - _tolerance(state) / 10 - 1e-13 * abs(rows.saturated)
        now["wasted"] += n_rows * (20 + 0.3 * size) + updates * (10 + 0.05 * size)
        for halvings in range(_MOST_HALVINGS + 1):
            _move(rows, state, gram, trial)
            if now["value"] - level * _penalty(traits, trial) >= floor:
                break
            if halvings == _MOST_HALVINGS:
                return np.nan
            now["wasted"] = np.inf
            for column in range(size):
                trial[column] = (trial[column] + start[column]) / 2
        for column in range(size):
            rise += (slope[column] - traits[SLOPE, column]) * (trial[column] - start[column])
        now["scale"] = 1.0 if rows.family == GAUSSIAN else min(max(rise / bend, scale / 4, 0.05), 2 * scale)
    return np.nan


@kernel
def _n_pulling(state: State, level: float, renewed: float) -> int:
    """How many other columns would move at this lambda. Slopes that were last above `renewed` are found anew."""
    traits, size, count = state.traits, state.counters[0]["size"], 0
    if renewed == 0:
        _renew_slopes(state.values[size:], state.residuals, traits[SLOPE, size:])
    for column in range(size, len(state.values)):
        if renewed > 0 and abs(traits[SLOPE, column]) >= renewed * traits[LASSO, column]:
            traits[SLOPE, column] = _dot(state.values[column], state.residuals)
        count += abs(traits[SLOPE, column]) > level * traits[LASSO, column]
    return count


@kernel
def _admit(rows: Rows, state: State, gram: Matrix, level: float) -> Matrix:
    """The information with the columns that would move, unless they are too many."""
    now, traits, values, order = state.counters[0], state.traits, state.values, state.order
    old = size = now["size"]
    is_tall = values.shape[1] > 4 * len(values)
    # With many rows, extending the information costs a pass over them however few columns join.
    threshold = level * (0.5 if is_tall else 0.99)
    # After a long jump most columns seem to enter, and few stay.
    while _n_pulling(state, 1.02 * threshold, np.inf) > max(size, 50) + _n_pulling(state, 1e300, np.inf):
        threshold *= 1.02
    takes_all = is_tall and rows.family == GAUSSIAN and len(values) <= 1000
    for column in range(old, len(values)):
        if takes_all or abs(traits[SLOPE, column]) > threshold * traits[LASSO, column]:
            order[column], order[size] = order[size], order[column]
            for trait in range(len(traits)):
                traits[trait, column], traits[trait, size] = traits[trait, size], traits[trait, column]
            for row in range(values.shape[1]):
                values[column, row], values[size, row] = values[size, row], values[column, row]
            size += 1
    now["size"] = size
    if size > state.most_columns:
        return gram
    if size > len(gram):
        smaller, gram = gram, np.empty((min(2 * size, len(values)), min(2 * size, len(values))), np.float32)
        for column in range(old):
            for other in range(old):
                gram[column, other] = smaller[column, other]
    _inform(rows, state, gram, old)
    return gram


@kernel
def walk(
    rows: Rows, state: State, gram: Matrix, levels: Vector, enough: float, values: Vector, solutions: Matrix
) -> Matrix:
    """Fill in each lambda's value and solution, until one fails or its value passes `enough`. Returns `gram`.

    The first call begins by fitting the columns that have no penalty, which are the working ones.
    """
    now, traits = state.counters[0], state.traits
    if now["first"] == np.inf:
        _move(rows, state, gram, traits[HERE, : now["size"]].copy())
        _inform(rows, state, gram, np.int64(0))
        now["first"] = _converge(rows, state, gram, 0.0, 1e-5)
    for at, level in enumerate(levels):
        onwards = min((level - now["level"]) / (now["level"] - now["earlier"]), 1.0) if now["earlier"] < np.inf else 0.0
        last, guess = traits[SOLUTION, : now["size"]].copy(), np.zeros(now["size"])
        for column in range(len(last)):
            ahead = last[column] + onwards * (last[column] - traits[_EARLIER, column])
            guess[column] = ahead if ahead * last[column] > 0 or not traits[LASSO, column] else 0.0
            traits[_EARLIER, column] = last[column]
        floor = now["value"] - level * _penalty(traits, traits[HERE, : len(last)]) - _tolerance(state)
        _move(rows, state, gram, guess)
        if not now["value"] - level * _penalty(traits, guess) >= floor:
            _move(rows, state, gram, last)
        # The sequential strong rule of Tibshirani and others (2012) says which columns to look at first.
        strong, limit = max(2 * level - now["level"], 0.8 * level), level * (1 + _SLACK)
        now["earlier"], now["level"], value = now["level"], level, 0.0
        is_solved = False
        while True:
            if _n_pulling(state, limit, strong) > 0 or (is_solved and _n_pulling(state, limit, 0.0) > 0):
                gram = _admit(rows, state, gram, level)
            elif is_solved:
                break
            if now["size"] > state.most_columns:
                return gram
            value, is_solved = _converge(rows, state, gram, level, 1.0), True
            if np.isnan(value):
                return gram
        values[at] = value
        for column in range(now["size"]):
            solutions[at, state.order[column]] = traits[SOLUTION, column]
        if value > enough:
            break
    return gram
