"""A penalised fit on a random projection of the columns (Parzer, Filzmoser and Vana-Gür, 2024)."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.estimators.selection.columns import row_weights
from core.estimators.selection.paths.path import Path, Solution, Task
from core.estimators.selection.paths.recipe import Recipe
from core.estimators.selection.paths.solver import Stretch

Weighting: TypeAlias = Literal["ridge", "signs", "gaussian"]
_RIDGE_SHARE = 0.01
"""Of the ridge path's first lambda: its last one in glmnet, for wide data."""


def draw(weighting: Weighting, dimension: int, n_columns: int, generator: np.random.Generator) -> Matrix:
    """Of shape (dimension, columns). A sparse one sends each column to one sum, and leaves no sum empty."""
    if weighting == "gaussian":
        return generator.standard_normal((dimension, n_columns))
    sums = generator.permutation(
        np.append(np.arange(dimension), generator.integers(dimension, size=n_columns - dimension))
    )
    signs = generator.choice([-1.0, 1.0], n_columns) if weighting == "signs" else np.ones(n_columns)
    matrix: Matrix = sparse.csr_array((signs, (sums, np.arange(n_columns))))
    return matrix


@dataclass(frozen=True, eq=False)
class ProjectedTask(Task):
    projection: Matrix
    """Of the penalised columns."""
    is_weighted: bool

    def path(self, recipe: Recipe, rows: Indices, *, is_loose: bool = False) -> Path:
        return _ProjectedPath(self, recipe, rows, is_loose=is_loose)


class _ProjectedPath(Path):
    """The ridge weights read the response, so they too come from these rows alone."""

    def __init__(self, task: ProjectedTask, recipe: Recipe, rows: Indices, *, is_loose: bool) -> None:
        self._projected, self._kept = np.flatnonzero(recipe.factors), np.flatnonzero(recipe.factors == 0)
        self._projection, self._multipliers = task.projection, _multipliers(task, recipe, rows)[self._projected]
        sums = task.projection @ (task.columns.values[self._projected] * self._multipliers[:, None])
        like = np.append(self._kept, np.full(len(sums), self._projected[0]))
        columns = replace(task.columns.select(like), values=np.vstack([task.columns.values[self._kept], sums]))
        reduced = replace(recipe, factors=recipe.factors[like], groups=np.arange(len(like)))
        super().__init__(Task(task.likelihood, columns), reduced, rows, is_loose=is_loose)

    def _start(self, approach: Vector, near: Solution | None) -> Vector | None:
        """A solution is in the original columns, so it is of no use here."""
        return super()._start(approach, None)

    def _in_user_units(self, stretch: Stretch) -> list[Solution]:
        kept, projected = np.split(self.scaling.to_user(stretch.coefficients), [len(self._kept)], axis=1)
        coefficients = np.zeros((len(kept), len(self._kept) + len(self._projected)))
        coefficients[:, self._kept] = kept
        coefficients[:, self._projected] = (projected @ self._projection) * self._multipliers
        # The weights were fitted too, so a count of the sums would understate the degrees of freedom.
        return [Solution(each, value, np.nan) for each, value in zip(coefficients, stretch.values, strict=True)]


def _multipliers(task: ProjectedTask, recipe: Recipe, rows: Indices) -> Vector:
    if task.is_weighted:
        ridge = Path(task, replace(recipe, alpha=0.0), rows)
        return ridge.at(_RIDGE_SHARE * ridge.largest_level(), lambda: None)[0].coefficients
    scales = task.columns.standardised(rows, row_weights(task.likelihood)[rows])[1].scales
    return np.asarray(np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0))
