"""A penalty's solutions along a sequence of lambdas, from nothing but the rows that it is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from core.arrays import Indices, Vector
from core.errors import InputError, NotConvergedError
from core.estimators.selection.columns import Columns, row_weights
from core.estimators.selection.compiled import Compiled
from core.estimators.selection.integrated import Integrated
from core.estimators.selection.paths.net import NetSolver
from core.estimators.selection.paths.partitions import Partitions
from core.estimators.selection.paths.recipe import Recipe, Weighing
from core.estimators.selection.paths.solver import MOST_WORKING_COLUMNS, Solver, Stretch, not_converged
from core.estimators.selection.paths.sparsity import PathPenalty, Sparsity
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood

_SATURATED, _STALLED = 1e-3, 1e-5
_FUSES_ALL = 1e30
_FEWEST_SINGLE_PRECISION_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Solution:
    """Coefficients are in the user's units."""

    coefficients: Vector
    value: float
    df: float


_Found: TypeAlias = tuple[list[Solution], float, Vector]
"""One lambda's solutions, and the value and standardised coefficients of its convex fit."""


@dataclass(frozen=True, eq=False)
class Task:
    """A likelihood and its columns, on all rows."""

    likelihood: Likelihood
    columns: Columns

    @property
    def all_rows(self) -> Indices:
        return np.arange(self.columns.n_rows)

    def take(self, rows: Indices) -> Self:
        return replace(self, likelihood=self.likelihood.take(rows), columns=self.columns.take(rows))

    def path(self, recipe: Recipe, rows: Indices, *, is_loose: bool = False) -> "Path":
        return Path(self, recipe, rows, is_loose=is_loose)


class Path:
    """A loose path serves to `walk` once; any other, to find the solution `at` one lambda."""

    def __init__(self, task: Task, recipe: Recipe, rows: Indices, *, is_loose: bool = False) -> None:
        self.task, self.recipe, self.rows = task, recipe, rows
        self.likelihood = task.likelihood if len(rows) == task.columns.n_rows else task.likelihood.take(rows)
        self._weights = row_weights(self.likelihood)
        self._total = float(self._weights.sum())
        scaled = np.ones(len(task.columns), bool)
        for factor in recipe.levels if recipe.shape == "fused_group" else ():
            scaled[factor.columns] = False
        self._compiled = Compiled.of(self.likelihood) if recipe.shape == "net" and recipe.factors.any() else None
        # Single precision halves the memory that a step reads, and is ample for a path that only ranks lambdas.
        is_single = is_loose and (self._compiled or task.columns.values.size >= _FEWEST_SINGLE_PRECISION_ENTRIES)
        dtype = np.float32 if is_single else np.float64
        self._standard, self.scaling = task.columns.standardised(rows, self._weights, scaled, dtype)
        intercepts = self._standard.select(np.flatnonzero(self._standard.is_intercept))
        self._intercepts = replace(intercepts, values=intercepts.values.astype(float))
        self.penalty = self._penalty()
        if recipe.shape == "fused_group":
            unordered = replace(self._standard, values=self._standard.values.copy())
            self._partitions = Partitions(unordered, recipe.levels, recipe.fusions)
        if np.count_nonzero(self.penalty.unscreened) > MOST_WORKING_COLUMNS:
            raise InputError(f"At most {MOST_WORKING_COLUMNS:,} columns can be without a penalty.", code="too_large")
        self._follows = recipe.is_tuned and not recipe.fusions and _has_free_scale(self.likelihood)
        self.converged = True

    @cached_property
    def solver(self) -> Solver:
        """At first, at the fit without penalised columns."""
        solver = Solver(self.likelihood, self._standard, self.penalty, self._total)
        self.converged = solver.solve(_FUSES_ALL if self.recipe.shape == "contrasts" else np.inf, tight=True)
        if self._follows and isinstance(self.penalty, Sparsity):
            solver.follow(self.penalty)
        return solver

    @cached_property
    def null(self) -> Vector:
        """A row's information about each predictor, under the intercepts alone."""
        return self._null_fit.curvatures

    def largest_level(self) -> float:
        """Where the path starts: the lambda at which the first column enters, if there is one."""
        solver, recipe = self.solver, self.recipe
        if recipe.shape == "exclusive":
            return 100 * float(self.null[0])
        penalty = solver.penalty
        if isinstance(penalty, Sparsity) and recipe.alpha < 1e-3:
            penalty = replace(penalty, weights=np.outer([1e-3, 0, 0, 0], self.factors))
        entry = penalty.entry(solver.slope, solver.coefficients)
        return float(entry[np.isfinite(entry)].max(initial=0)) * (1 + 1e-6) or 1.0

    def walk(self, levels: Vector, step: Callable[[], None], *, with_df: bool) -> Iterator[list[Solution]]:
        """The solutions at each lambda, one for each of `fusions`, until the fit fails or has nothing left to gain."""
        net, gained = self._net(self._standard), 0.0
        first = (net or self.solver).value
        enough = _SATURATED * first if isinstance(self.likelihood, GlmLikelihood) else np.inf
        found = self._by_net(net, levels, enough, with_df=with_df) if net else self._by_solver(levels, with_df=with_df)
        for at in range(len(levels)):
            step()
            if not (point := next(found, None)):
                self.converged = False
                return
            solutions, value, standard = point
            yield solutions
            before, gained = gained, value - first
            # With a free scale, such a fit is far too sure of itself to predict well, and slow to find.
            is_saturated = value > enough or (self._follows and 2 * np.count_nonzero(standard) > len(self.rows))
            has_stalled = 0 < gained - before < _STALLED * gained and not self.recipe.adaptive
            if at >= 4 and (is_saturated or (has_stalled and np.mean(standard != 0) > 0.8)):
                return

    def _net(self, columns: Columns) -> NetSolver | None:
        if self._compiled is None or not isinstance(self.penalty, Sparsity):
            return None
        return NetSolver(self.likelihood, self._compiled, columns, self.penalty)

    def _by_net(self, net: NetSolver, levels: Vector, enough: float, *, with_df: bool) -> Iterator[_Found]:
        for stretch in net.along(levels, enough, with_df=with_df):
            for solution, standard in zip(self._in_user_units(stretch), stretch.coefficients, strict=True):
                yield [solution], solution.value, standard

    def _by_solver(self, levels: Vector, *, with_df: bool) -> Iterator[_Found]:
        solver = self.solver
        for level in levels:
            if not (self.converged and solver.solve(level)):
                return
            yield self._solutions(level, with_df=with_df, tight=False), solver.value, solver.coefficients

    def at(self, level: float, step: Callable[[], None], near: Solution | None = None) -> list[Solution]:
        """The exact solutions at one lambda, which is approached from above unless a solution is `near`."""
        top = self.largest_level()
        approach = np.geomspace(top, level, int(np.ceil(np.log(top / level) / 0.25)) + 1) if top > level else [level]
        if self._compiled and top > level and (start := self._start(np.array(approach), near)) is not None:
            self.solver.restart(start)
            approach = []
        for each in approach:
            step()
            self.converged = self.converged and self.solver.solve(each)
        if self.converged and self.solver.solve(level, tight=True):
            return self._solutions(level, with_df=True, tight=True)
        if self.solver.is_full:
            message = f"More than {MOST_WORKING_COLUMNS:,} columns enter at this lambda. Raise lambda or alpha."
            raise InputError(message, code="too_large")
        raise not_converged()

    def _start(self, approach: Vector, near: Solution | None) -> Vector | None:
        if near and not self.scaling.rotations:
            return self.scaling.to_standard(near.coefficients)
        # The solver has put the columns in its own order.
        values = self._standard.values.astype(np.float32)[np.argsort(self.solver.order)]
        net = self._net(replace(self._standard, values=values))
        stretches = list(net.along(approach, np.inf, with_df=False)) if net else []
        return stretches[-1].coefficients[-1] if stretches else None

    def _solutions(self, level: float, *, with_df: bool, tight: bool) -> list[Solution]:
        if self.recipe.shape == "fused_group":
            fits = self._partitions.fits(self.solver, level, tight=tight)
            return [Solution(self.scaling.to_user(each), value, df) for each, value, df in fits]
        df = self.solver.degrees_of_freedom() if with_df else np.nan
        return self._in_user_units(
            Stretch(self.solver.coefficients[None], np.array([self.solver.value]), np.array([df]))
        )

    def _in_user_units(self, stretch: Stretch) -> list[Solution]:
        return list(
            map(Solution, self.scaling.to_user(stretch.coefficients), stretch.values.tolist(), stretch.df.tolist())
        )

    @cached_property
    def _null_fit(self) -> Solver:
        solver = Solver(self.likelihood, self._intercepts, Sparsity.none(len(self._intercepts)), self._total)
        if not solver.solve(np.inf):
            raise not_converged()
        return solver

    @property
    def factors(self) -> Vector:
        """What lambda is multiplied by in each column."""
        if not self.recipe.balanced or len(self._standard.offsets) == 1:
            return self.recipe.factors
        balance = np.sqrt(self.null / max(self.null[0], 1e-300))
        return np.asarray(self.recipe.factors * balance[self._standard.predictor])

    def _penalty(self) -> PathPenalty:
        # glmnet standardises a Gaussian response too, which only the ridge part notices.
        notices = isinstance(self.likelihood, GlmLikelihood) and self.likelihood.is_quadratic and self.recipe.alpha < 1
        spread = np.sqrt(max(-2 * self._null_fit.value / self._total, 0)) if notices else 1.0
        pilot = self._pilot() if self.recipe.adaptive else None
        return Weighing(self.recipe, self.factors, self._standard, self.scaling, self._weights, pilot).penalty(spread)

    def _pilot(self) -> Vector:
        """Ridge estimates, under a prior by which all columns together explain as much as the noise does."""
        penalised = self.recipe.factors > 0
        ridge = Path(self.task, Recipe("net", 1.0 * penalised, np.arange(len(penalised)), alpha=0.0), self.rows)
        return ridge.ridge(np.count_nonzero(penalised) / len(self.rows))

    def ridge(self, share: float) -> Vector:
        """Of a ridge path: the coefficients under a penalty that is this share of a row's information."""
        penalty = self.solver.penalty
        if isinstance(penalty, Sparsity):
            weights = np.outer([0, 1, 0, 0], (self.recipe.factors > 0) * self.null[self._standard.predictor])
            self.solver.use(replace(penalty, weights=weights))
        if not (self.converged and self.solver.solve(share, tight=True)):
            raise not_converged()
        return self.scaling.to_user(self.solver.coefficients)


def _has_free_scale(likelihood: Likelihood) -> bool:
    inner = likelihood.inner if isinstance(likelihood, Integrated) else likelihood
    if isinstance(inner, GlmLikelihood):
        return inner is not likelihood and inner.dispersion.is_estimated
    return isinstance(inner, RowLikelihood) and not inner.family.support.is_discrete


def unpenalised(task: Task, sets: Sequence[Indices], rows: Indices) -> tuple[Solution, bool]:
    """Maximum likelihood with one coefficient for each set of columns, and whether it has no single maximum."""
    reduced = replace(task, columns=task.columns.combined(sets))
    path = Path(reduced, Recipe.none(len(sets)), rows)
    solver = path.solver
    if not path.converged:
        raise NotConvergedError("The fit without a penalty did not converge. Select fewer columns.")
    coefficients = np.zeros(len(task.columns))
    for members, value in zip(sets, path.scaling.to_user(solver.coefficients), strict=True):
        coefficients[members] = value
    df = int(np.count_nonzero(path.scaling.scales))
    return Solution(coefficients, solver.value, df), solver.is_flat(path.null)
