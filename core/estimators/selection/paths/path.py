"""A penalty's solutions along a sequence of lambdas, from nothing but the rows that it is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import InputError, NotConvergedError
from core.estimators.selection.columns import Columns, row_weights
from core.estimators.selection.compiled import Compiled
from core.estimators.selection.integrated import Integrated
from core.estimators.selection.paths.fusion import Contrasts, Levels, merge_chain, sets_of
from core.estimators.selection.paths.net import NetSolver
from core.estimators.selection.paths.solver import MOST_WORKING_COLUMNS, Solver, Stretch
from core.estimators.selection.paths.sparsity import PathPenalty, Sparsity, jittered
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood

Shape: TypeAlias = Literal["net", "group", "exclusive", "contrasts", "fused_group"]
_SATURATED, _STALLED = 1e-3, 1e-5
_FUSES_ALL = 1e30
_FEWEST_SINGLE_PRECISION_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Recipe:
    """A penalty as it is asked for. Its weights are worked out anew on each set of rows."""

    shape: Shape
    factors: Vector
    """What lambda is multiplied by in each column; 0 where there is no penalty."""
    groups: Indices
    alpha: float = 1.0
    adaptive: bool = False
    balanced: bool = True
    """Whether lambda is rescaled in each further parameter, by its information beside the first one's."""
    levels: Sequence[Levels] = ()
    """The factors whose levels may be fused."""
    contrasts: sparse.csr_array | None = None
    fusions: Sequence[float] = ()
    """The prices of an unequal pair of levels."""
    is_tuned: bool = False
    """Whether lambda only indexes the path, so that it may follow a free scale."""

    @classmethod
    def none(cls, size: int) -> Self:
        return cls("net", np.zeros(size), np.arange(size))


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
            self._unordered = replace(self._standard, values=self._standard.values.copy())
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
            return self._fused(level, tight=tight)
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
        recipe, factors, standard = self.recipe, self.factors, self._standard
        pilot = self._pilot() if recipe.adaptive else None
        if recipe.contrasts is not None:
            return self._contrasts(recipe.contrasts, factors, pilot)
        weights = np.zeros((4, len(factors)))
        if recipe.shape == "net":
            weights[0] = recipe.alpha * factors / (1 if pilot is None else _floored(pilot * self.scaling.scales))
            # glmnet standardises a Gaussian response too, which only the ridge part notices.
            is_quadratic = isinstance(self.likelihood, GlmLikelihood) and self.likelihood.is_quadratic
            spread = (
                np.sqrt(max(-2 * self._null_fit.value / self._total, 0)) if is_quadratic and recipe.alpha < 1 else 1.0
            )
            weights[1] = (1 - recipe.alpha) * factors**2 / np.maximum(recipe.factors, 1e-300) / (spread or 1.0)
            for predictor in range(len(standard.offsets)) if recipe.alpha == 0 else ():
                members = np.flatnonzero((factors > 0) & (standard.predictor == predictor))
                if len(members) > standard.n_rows:
                    self.scaling.rotate(standard, members, self._weights, whiten=False)
        elif recipe.shape == "exclusive":
            weights[3] = factors**2 / np.maximum(recipe.factors, 1e-300)
        else:
            weights[2] = factors * self._group_sizes(factors > 0, pilot)
        return Sparsity(weights, recipe.groups)

    def _group_sizes(self, penalised: Mask, pilot: Vector | None) -> Vector:
        """The root of each group's size, over its pilot's length. The group lasso makes each group orthonormal."""
        groups, values = self.recipe.groups, self._standard.values
        sizes = np.bincount(groups)[groups].astype(float)
        standard_pilot = np.ones(len(groups)) if pilot is None else pilot * self.scaling.scales
        lengths = standard_pilot.copy()
        for group in np.unique(groups[penalised & (sizes > 1)]) if self.recipe.shape == "group" else ():
            members = np.flatnonzero(groups == group)
            if pilot is not None:
                lengths[members] = np.sqrt(
                    self._weights @ (standard_pilot[members] @ values[members]) ** 2 / self._total
                )
            sizes[members] = max(self.scaling.rotate(self._standard, members, self._weights, whiten=True), 1)
        return np.asarray(np.sqrt(sizes) / _floored(lengths))

    def _contrasts(self, contrasts: sparse.csr_array, factors: Vector, pilot: Vector | None) -> Contrasts:
        """The given contrasts, and a lasso on the penalised columns that none of them has."""
        scales = np.where(self.scaling.scales > 0, self.scaling.scales, 1)
        alone = (factors > 0) & (abs(contrasts).sum(axis=0) == 0)
        rows = sparse.vstack([contrasts, sparse.diags_array(scales, format="csr")[alone]], format="csr")
        weights = (abs(rows) @ factors) / abs(rows).sum(axis=1) / (1 if pilot is None else _floored(rows @ pilot))
        return Contrasts(sparse.csr_array(sparse.diags_array(weights) @ rows @ sparse.diags_array(1 / scales)))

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

    def _fused(self, level: float, *, tight: bool) -> list[Solution]:
        """For each price, the best partition in a greedy chain of merges, fitted exactly."""
        solver, penalty, factors = self.solver, self.solver.penalty, list(self.recipe.levels)
        if not isinstance(penalty, Sparsity):
            raise TypeError("Levels are fused under a group lasso")
        coefficients = solver.coefficients
        support = penalty.support(coefficients)
        places = np.argsort(solver.working)[np.searchsorted(np.sort(solver.working), support)]
        curvature = solver.information(fresh=True)[np.ix_(places, places)]
        curvature = curvature + level * penalty.derivatives(coefficients, support)[1]
        factor, covariance = jittered(curvature), np.zeros((len(coefficients), len(coefficients)))
        covariance[np.ix_(support, support)] = factor.inverse().matrix if factor else np.eye(len(support))
        chain = merge_chain(coefficients, covariance, factors)
        losses, pairs = np.array([self._merge_costs(labels, coefficients, curvature, support) for labels in chain]).T
        chosen = [int(np.argmin(losses + price * pairs)) for price in self.recipe.fusions]
        fits = {at: self._under_partition(chain[at], penalty, level, tight=tight) for at in set(chosen)}
        return [fits[at] for at in chosen]

    def _merge_costs(self, labels: Indices, at: Vector, curvature: Matrix, support: Indices) -> tuple[float, float]:
        members = (labels[support] == np.unique(labels[labels >= 0])[:, None]).astype(float)
        pulled = curvature @ at[support]
        factor = jittered(members @ curvature @ members.T)
        kept = (members @ pulled) @ factor.solve(members @ pulled) if factor else 0.0
        return float(at[support] @ pulled - kept) / 2, sum(each.n_unequal(labels) for each in self.recipe.levels)

    def _under_partition(self, labels: Indices, penalty: Sparsity, level: float, *, tight: bool) -> Solution:
        sets = sets_of(np.where(penalty.unscreened, np.arange(len(labels)), labels))
        merged, roots = self._unordered.combined(sets), np.sqrt([len(members) for members in sets])
        # With each merged column divided by the root of its size, the penalty is again a group lasso.
        merged.values[:] /= roots[:, None]
        first = np.array([members[0] for members in sets], np.intp)
        solver = Solver(self.likelihood, merged, penalty.take(first), self._total)
        if not (solver.solve(np.inf) and solver.solve(level, tight=tight)):
            raise not_converged()
        coefficients = np.zeros(len(labels))
        for members, value in zip(sets, solver.coefficients / roots, strict=True):
            coefficients[members] = value
        df = int(np.count_nonzero(solver.coefficients))
        return Solution(self.scaling.to_user(coefficients), solver.value, df)


def _has_free_scale(likelihood: Likelihood) -> bool:
    inner = likelihood.inner if isinstance(likelihood, Integrated) else likelihood
    if isinstance(inner, GlmLikelihood):
        return inner is not likelihood and inner.dispersion.is_estimated
    return isinstance(inner, RowLikelihood) and not inner.family.support.is_discrete


def _floored(estimates: Vector) -> Vector:
    return np.maximum(np.abs(estimates), max(1e-8 * np.abs(estimates).max(initial=0), 1e-150))


def not_converged() -> NotConvergedError:
    return NotConvergedError("The penalised fit did not converge. Raise lambda, or simplify the model.")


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
