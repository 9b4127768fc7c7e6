"""The commonest paths, which run in compiled code: `Solver` spends a quarter of a millisecond on even a tiny step."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Matrix, Vector
from core.estimators.selection.columns import Columns, rough_intercepts
from core.estimators.selection.compiled import Compiled
from core.estimators.selection.paths import net_kernels as kernels
from core.estimators.selection.paths.solver import MOST_WORKING_COLUMNS, Stretch, loose_precision
from core.estimators.selection.paths.sparsity import Sparsity, jittered
from core.likelihoods.likelihood import Likelihood

_LEVELS_AT_ONCE = 25


class NetSolver:
    """Loose solutions of a lasso, a ridge or both, on a copy of the columns in single precision."""

    def __init__(self, likelihood: Likelihood, compiled: Compiled, columns: Columns, penalty: Sparsity) -> None:
        self._penalty, self._total, self._unit = penalty, compiled.total, 1.0
        rows, offsets, free = compiled.rows, np.array(columns.offsets[0]), np.flatnonzero(penalty.unscreened)
        if rows.family == kernels.GAUSSIAN:
            # Single precision has too short a range for a response in any units.
            self._unit = float(np.ptp(rows.y - offsets) or np.abs(rows.y - offsets).max() or 1)
            rows, offsets = rows._replace(y=rows.y / self._unit), offsets / self._unit
        order, traits = np.arange(len(columns)), np.zeros((kernels.N_TRAITS, len(columns)))
        values = columns.values.astype(np.float32, copy=False)
        for at, column in enumerate(free.tolist()):
            if at != column:
                order[[at, column]], values[[at, column]] = order[[column, at]], values[[column, at]]
        traits[kernels.LASSO], traits[kernels.RIDGE] = penalty.weights[0, order] / self._unit, penalty.weights[1, order]
        traits[kernels.HERE] = rough_intercepts(likelihood, columns)[order] / self._unit
        counters = np.array([(len(free), 0, 1, 0, np.inf, np.inf, np.inf)], kernels.COUNTERS)
        work = np.empty(columns.n_rows, np.float32), np.array([compiled.new_bends()] * 2), counters
        limits = loose_precision(columns.n_rows), likelihood.dispersion.is_estimated, MOST_WORKING_COLUMNS
        self._rows, self._state = rows, kernels.State(values, order, traits, offsets, *work, *limits)
        self._gram: Matrix = np.empty((len(free), len(free)), np.float32)
        kernels.walk(rows, self._state, self._gram, np.zeros(0), 0.0, np.zeros(0), np.zeros((0, 0)))
        self.value = self._total * self._unit**2 * float(counters["first"][0])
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
        now, traits = self._state.counters[0], self._state.traits
        support = np.flatnonzero((traits[kernels.SOLUTION] != 0) | self._penalty.unscreened[self._state.order])
        ridge, information = level / now["scale"] * traits[kernels.RIDGE, support], self._gram[support][:, support]
        factor = jittered(information + np.diag(ridge))
        return float(len(support) - ridge @ factor.inverse().matrix.diagonal()) if factor else np.nan
