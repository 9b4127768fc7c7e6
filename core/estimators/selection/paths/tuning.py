"""Choosing among a penalty's solutions: cross-validation, information criteria, and screening followed by GIC."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.selection.folds import HeldOut, Split, mean_and_error, stepper
from core.estimators.selection.paths.path import Path, Solution, Task, unpenalised
from core.estimators.selection.paths.recipe import Recipe
from core.estimators.selection.paths.solver import not_converged
from core.numerics.threads import in_parallel
from core.progress import Progress

_PREDICTORS_AT_ONCE = 4_000_000
_MOST_NESTED_MODELS = 100


@dataclass(frozen=True, eq=False)
class Candidates:
    """The solutions on all rows, for each lambda and then each recipe and price of fusion."""

    levels: Vector
    variants: Indices
    solutions: list[Solution]
    deviances: Vector
    """Cross-validated; NaN without folds."""
    errors: Vector
    is_cut_short: bool

    def one_error_above(self, best: int) -> int:
        """The largest lambda whose deviance is within a standard error of this one's."""
        near = self.deviances <= self.deviances[best] + self.errors[best]
        return int(np.argmax(near & (self.variants == self.variants[best])))


def lambdas(path: Path, length: int, smallest: float) -> Vector:
    return np.asarray(path.largest_level() * np.geomspace(1, smallest, length))


def candidates(
    task: Task, recipes: Sequence[Recipe], levels: Vector, splits: Sequence[Split], progress: Progress
) -> Candidates:
    """Each fold starts from the raw columns, so its scaling, adaptive weights and screening see no test row."""
    step = stepper(progress, len(levels) * len(recipes) * (len(splits) + 1), "fitting paths")

    def run(job: tuple[Recipe, Split | None]) -> tuple[list[list[Solution]], Matrix, float]:
        recipe, split = job
        path = task.path(recipe, split.train if split else task.all_rows, is_loose=True)
        solutions = list(path.walk(levels, step, with_df=split is None))
        if split is None:
            return solutions, np.zeros(0), float(path.converged)
        scorer = HeldOut(task.likelihood, path.likelihood, split)
        values = np.full((len(levels), max(len(recipe.fusions), 1)), np.nan)
        values[: len(solutions)] = _held_out(task, scorer, solutions).reshape(-1, values.shape[1])
        if path.converged:
            values[len(solutions) :] = values[len(solutions) - 1]
        return [], values, scorer.weight

    done = in_parallel(run, [(recipe, split) for recipe in recipes for split in (None, *splits)])
    entries, is_cut_short = [], False
    for index in range(len(recipes)):
        (whole, _, converged), *folds = done[index * (len(splits) + 1) : (index + 1) * (len(splits) + 1)]
        scores = np.full((2, len(levels), max(len(recipes[index].fusions), 1)), np.nan)
        if folds:
            values, weights = np.array([each[1].ravel() for each in folds]), np.array([each[2] for each in folds])
            scores = np.reshape(mean_and_error(values, weights), scores.shape)
        is_cut_short |= not converged or bool(np.isinf(scores[0, : len(whole)]).any())
        for at, solutions in enumerate(whole):
            entries += [(at, index + price, each, *scores[:, at, price]) for price, each in enumerate(solutions)]
    if not entries:
        raise not_converged()
    at_levels, variants, kept, deviances, errors = zip(*sorted(entries, key=lambda entry: entry[:2]), strict=True)
    arrays = np.array(deviances), np.array(errors)
    return Candidates(levels[list(at_levels)], np.array(variants), list(kept), *arrays, is_cut_short)


def _held_out(task: Task, scorer: HeldOut, solutions: list[list[Solution]]) -> Vector:
    flat = [each.coefficients for own in solutions for each in own]
    size = max(1, _PREDICTORS_AT_ONCE // task.columns.offsets[:, scorer.rows].size)
    batches = (np.array(flat[start : start + size]) for start in range(0, len(flat), size))
    found = [scorer.values(task.columns.predictors(batch, scorer.rows)) for batch in batches]
    return np.concatenate([np.zeros(0), *found])


def nested_models(
    task: Task, always: Indices, ranked: Indices, step: Callable[[], None]
) -> list[tuple[Solution, bool]]:
    """Maximum likelihood on none of `ranked`, on its first, its first two, and so on, as far as half the rows."""
    most = min(len(ranked), _MOST_NESTED_MODELS, task.columns.n_rows // 2)
    fits = []
    for count in range(most + 1):
        step()
        columns = np.sort(np.concatenate([always, ranked[:count]]))
        fits.append(unpenalised(task, list(columns[:, None]), task.all_rows))
        # Once the classes are separated, no larger model fits better.
        if fits[-1][1]:
            break
    return fits
