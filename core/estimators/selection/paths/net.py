"""The commonest paths, which run in compiled code: `Solver` spends a quarter of a millisecond on even a tiny step."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.estimators.selection.columns import Columns, rough_intercepts, row_weights
from core.estimators.selection.paths import net_kernels as kernels
from core.estimators.selection.paths.solver import MOST_WORKING_COLUMNS, Stretch, loose_precision
from core.estimators.selection.paths.sparsity import Sparsity
from core.likelihoods.families.exponential import Binomial, Poisson
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.survival.cox import CoxLikelihood

_LEVELS_AT_ONCE = 25


def compiled_rows(likelihood: Likelihood) -> kernels.Rows | None:
    """None for a likelihood that the kernels do not know."""
    weights = row_weights(likelihood)
    total, none = float(weights.sum()), np.zeros(0, np.intp)
    if isinstance(likelihood, CoxLikelihood):
        if (sets := likelihood.risk_sets).n_cells > 2 * sets.n_slots:
            return None
        last = np.where(sets.end + sets.dies > sets.first, sets.end + sets.dies - 1, sets.n_slots).astype(np.intp)
        shares = likelihood.slot_weights / total
        # The kernels' risks are shares of the total weight.
        shift = float(shares.sum()) * math.log(total)
        return kernels.Rows(
            kernels.COX, 1.0 * sets.dies, weights / total, shift, last, sets.opens, likelihood.tied, shares
        )
    if not (isinstance(likelihood, GlmLikelihood) and likelihood.is_canonical):
        return None
    y = np.array(likelihood.response["y"], float)
    if isinstance(likelihood.family, Binomial):
        family, saturated = kernels.BINOMIAL, special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)
    elif isinstance(likelihood.family, Poisson):
        family, saturated = kernels.POISSON, special.xlogy(y, y) - y
    elif likelihood.is_quadratic:
        family, saturated = kernels.GAUSSIAN, 0 * y
    else:
        return None
    return kernels.Rows(family, y, weights / total, float(saturated @ weights) / total, none, none > 0, none, y[:0])


def values_of(rows: kernels.Rows, predictors: Matrix) -> Vector:
    """The mean log-likelihood at each row of `predictors`."""
    bends = _bends(rows)[0]
    return np.array([kernels.evaluate(rows, eta, bends) for eta in np.array(predictors, order="C")])


def _bends(rows: kernels.Rows) -> Matrix:
    return np.zeros((2, 3 if rows.family == kernels.COX else 1, len(rows.y) + 1))


class NetSolver:
    """Loose solutions of a lasso, a ridge or both, on a copy of the columns in single precision."""

    def __init__(self, likelihood: Likelihood, rows: kernels.Rows, columns: Columns, penalty: Sparsity) -> None:
        self._penalty, self._total, self._unit = penalty, float(row_weights(likelihood).sum()), 1.0
        offsets, free = np.array(columns.offsets[0]), np.flatnonzero(penalty.unscreened)
        if rows.family == kernels.GAUSSIAN:
            # Single precision has too short a range for a response in any units.
            self._unit = float(np.ptp(rows.y - offsets) or np.abs(rows.y - offsets).max() or 1)
            rows, offsets = rows._replace(y=rows.y / self._unit), offsets / self._unit
        order, traits = np.arange(len(columns)), np.zeros((kernels.N_TRAITS, len(columns)))
        values = columns.values.astype(np.float32, copy=False)
        for at, column in enumerate(free):
            if at != column:
                order[[at, column]], values[[at, column]] = order[[column, at]], values[[column, at]]
        traits[kernels.LASSO], traits[kernels.RIDGE] = penalty.weights[0, order] / self._unit, penalty.weights[1, order]
        traits[kernels.HERE] = rough_intercepts(likelihood, columns)[order] / self._unit
        counters = np.array([(len(free), 0, 1, 0, np.inf, np.inf)], kernels.COUNTERS)
        work = np.empty(columns.n_rows, np.float32), _bends(rows), counters
        limits = loose_precision(columns.n_rows), likelihood.dispersion.is_estimated, MOST_WORKING_COLUMNS
        self._rows, self._state = rows, kernels.State(values, order, traits, offsets, *work, *limits)
        self._gram: Matrix = np.empty((len(free), len(free)), np.float32)
        self.value = self._total * self._unit**2 * kernels.start(rows, self._state, self._gram)
        """Of the fit without penalised columns."""

    def along(self, levels: Vector, enough: float, *, with_df: bool) -> Iterator[Stretch]:
        """It ends early if a fit fails."""
        size, is_lasso = self._total * self._unit**2, not self._penalty.weights[1].any()
        count, done = 1 if with_df and not is_lasso else _LEVELS_AT_ONCE, 0
        while done < len(levels) and np.isfinite(self.value):
            own = np.array(levels[done : done + count], float)
            values, solutions = np.full(len(own), np.nan), np.zeros((len(own), len(self._state.order)))
            self._gram = kernels.walk(self._rows, self._state, self._gram, own, enough / size, values, solutions)
            if not (found := int(np.isfinite(values).sum())):
                return
            solutions, df = solutions[:found], np.full(found, np.nan)
            if with_df:
                df[:] = ((solutions != 0) | self._penalty.unscreened).sum(axis=1) if is_lasso else self._df(own[0])
            yield Stretch(solutions * self._unit, values[:found] * size, df)
            if found < len(own) and not values[found - 1] * size > enough:
                return
            done += found

    def _df(self, level: float) -> float:
        size, scale = self._state.counters[["size", "scale"]][0]
        solution, penalty = self._state.traits[kernels.SOLUTION, :size], self._penalty.take(self._state.order[:size])
        return penalty.degrees_of_freedom(self._gram[:size, :size], solution, level / scale)
