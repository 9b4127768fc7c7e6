"""A penalty as it is asked for, and its weights on one set of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import sparse

from core.arrays import Indices, Vector
from core.estimators.selection.columns import Columns, Scaling
from core.estimators.selection.paths.fusion import Contrasts, Levels
from core.estimators.selection.paths.sparsity import PathPenalty, Sparsity

Shape: TypeAlias = Literal["net", "group", "exclusive", "contrasts", "fused_group"]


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
class Weighing:
    """It may rotate the `standard` columns, which `scaling` then undoes."""

    recipe: Recipe
    factors: Vector
    standard: Columns
    scaling: Scaling
    row_weights: Vector
    pilot: Vector | None

    def penalty(self, spread: float) -> PathPenalty:
        """`spread` divides the ridge part of an elastic net."""
        recipe, factors, standard, pilot = self.recipe, self.factors, self.standard, self.pilot
        if recipe.contrasts is not None:
            return self._contrasts(recipe.contrasts)
        weights, squared = np.zeros((4, len(factors))), factors**2 / np.maximum(recipe.factors, 1e-300)
        if recipe.shape == "net":
            weights[0] = recipe.alpha * factors / (1 if pilot is None else _floored(pilot * self.scaling.scales))
            weights[1] = (1 - recipe.alpha) * squared / (spread or 1.0)
            for predictor in range(len(standard.offsets)) if recipe.alpha == 0 else ():
                members = np.flatnonzero((factors > 0) & (standard.predictor == predictor))
                if len(members) > standard.n_rows:
                    self.scaling.rotate(standard, members, self.row_weights, whiten=False)
        elif recipe.shape == "exclusive":
            weights[3] = squared
        else:
            weights[2] = factors * self._group_sizes()
        return Sparsity(weights, recipe.groups)

    def _group_sizes(self) -> Vector:
        """The root of each group's size, over its pilot's length. The group lasso makes each group orthonormal."""
        groups, values = self.recipe.groups, self.standard.values
        sizes = np.bincount(groups)[groups].astype(float)
        pilot = np.ones(len(groups)) if self.pilot is None else self.pilot * self.scaling.scales
        lengths = pilot.copy()
        for group in np.unique(groups[(self.factors > 0) & (sizes > 1)]) if self.recipe.shape == "group" else ():
            members = np.flatnonzero(groups == group)
            if self.pilot is not None:
                lengths[members] = np.sqrt(
                    np.average((pilot[members] @ values[members]) ** 2, weights=self.row_weights)
                )
            sizes[members] = max(self.scaling.rotate(self.standard, members, self.row_weights, whiten=True), 1)
        return np.asarray(np.sqrt(sizes) / _floored(lengths))

    def _contrasts(self, contrasts: sparse.csr_array) -> Contrasts:
        """The given contrasts, and a lasso on the penalised columns that none of them has."""
        scales, factors, pilot = np.where(self.scaling.scales > 0, self.scaling.scales, 1), self.factors, self.pilot
        alone = (factors > 0) & (abs(contrasts).sum(axis=0) == 0)
        rows = sparse.vstack([contrasts, sparse.diags_array(scales, format="csr")[alone]], format="csr")
        weights = (abs(rows) @ factors) / abs(rows).sum(axis=1) / (1 if pilot is None else _floored(rows @ pilot))
        return Contrasts(sparse.csr_array(sparse.diags_array(weights) @ rows @ sparse.diags_array(1 / scales)))


def _floored(estimates: Vector) -> Vector:
    return np.maximum(np.abs(estimates), max(1e-8 * np.abs(estimates).max(initial=0), 1e-150))
