"""The recursions of the adaptive input-output forecaster (Miguelez, Doncel and Ugarte, 2024)."""

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel

_PRIOR_COUNT = 0.5
_MOST_GAIN = 1e4


@kernel
def state_forecasts(states: Indices, symbols: Indices, n_states: int, n_symbols: int) -> tuple[Matrix, Matrix]:
    """Each step's probabilities of the states, from the Dirichlet counts of earlier moves; and the final counts.

    A negative state or symbol is missing. The last origin stands for a beginning, or a missing state.
    """
    counts = np.full((n_symbols, n_states + 1, n_states), _PRIOR_COUNT)
    forecasts, origin = np.full((len(states), n_states), np.nan), n_states
    for step in range(len(states)):
        if symbols[step] >= 0:
            row, total = counts[symbols[step], origin], 0.0
            for state in range(n_states):
                total += row[state]
            for state in range(n_states):
                forecasts[step, state] = row[state] / total
            if states[step] >= 0:
                row[states[step]] += 1
        origin = states[step] if states[step] >= 0 else n_states
    return forecasts, counts


def recursive_regression(inputs: Matrix, y: Matrix, lags: int, forgetting: float) -> tuple[Matrix, Matrix, Matrix]:
    """Each step's forecast and its variances, from the steps before it; and the final coefficients.

    The last `lags` responses follow `inputs` as regressors. The forecast stands in for one that is missing.
    """
    size, (forecasts, variances) = inputs.shape[1] + lags * y.shape[1], np.full((2, *y.shape), np.nan)
    coefficients, is_complete = np.zeros((y.shape[1], size)), ~np.isnan(y.sum(axis=1))
    _regress(inputs, y, is_complete, forgetting, np.eye(size), coefficients, forecasts, variances)
    return forecasts, variances, coefficients.T


@kernel
def _regress(
    inputs: Matrix,
    y: Matrix,
    is_complete: Mask,
    forgetting: float,
    gains: Matrix,
    coefficients: Matrix,
    forecasts: Matrix,
    variances: Matrix,
) -> None:
    (n_steps, given), (width, size), weight = inputs.shape, coefficients.shape, 0.0
    row, pull, latest, variance = np.zeros(size), np.zeros(size), np.zeros(width), np.zeros(width)
    for step in range(n_steps):
        for at in range(given):
            row[at] = inputs[step, at]
        if not np.isnan(_dot(row, row)):
            for column in range(width):
                forecasts[step, column] = latest[column] = _dot(row, coefficients[column])
                variances[step, column] = variance[column]
            if is_complete[step]:
                total, trace, weight = forgetting, 0.0, 1 + forgetting * weight
                for at in range(size):
                    pull[at] = _dot(gains[at], row)
                    total, trace = total + pull[at] * row[at], trace + gains[at, at]
                # Where a regressor stops varying, forgetting alone would blow its gain up.
                growth, share = 1 / forgetting if trace < _MOST_GAIN * size else 1.0, 1 / total
                for at in range(size):
                    for other in range(at + 1):
                        gains[at, other] = gains[other, at] = (
                            gains[at, other] - pull[at] * pull[other] * share
                        ) * growth
                for column in range(width):
                    error = y[step, column] - forecasts[step, column]
                    variance[column] += (forgetting * error * error * share - variance[column]) / weight
                    for at in range(size):
                        coefficients[column, at] += pull[at] * error * share
        for at in range(size - 1, given + width - 1, -1):
            row[at] = row[at - width]
        for column in range(width if size > given else 0):
            row[given + column] = latest[column] if np.isnan(y[step, column]) else y[step, column]


@kernel
def _dot(first: Vector, second: Vector) -> float:
    total = 0.0
    for at in range(len(first)):
        total += first[at] * second[at]
    return total


@kernel
def recent_mean_square(errors: Vector, forgetting: float) -> Vector:
    """Of the errors before each step, with older ones weighted down."""
    out, total, weight = np.empty(len(errors)), 0.0, 0.0
    for step in range(len(errors)):
        out[step] = total / weight if weight else np.nan
        if not np.isnan(errors[step]):
            total, weight = forgetting * total + errors[step] ** 2, forgetting * weight + 1
    return out
