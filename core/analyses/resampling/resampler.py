"""Drawing rows or clusters with replacement."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from core import levels
from core.analyses.analysis import FinishedFit
from core.arrays import Indices
from core.data import Data
from core.errors import InputError
from core.models.regression.checks.variables import columns_in
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import mixed_terms


@dataclass(frozen=True, eq=False)
class Resampler:
    fit: FinishedFit
    data: Data
    cluster: str | None

    def draw(self, generator: np.random.Generator) -> tuple[Indices, Indices]:
        """The positions of the rows, and for each the number of the draw that brought it."""
        if self.cluster is None:
            return np.sort(generator.integers(len(self.data), size=len(self.data))), np.zeros(0, np.intp)
        order, starts, sizes = self._clusters
        chosen = np.sort(generator.integers(len(sizes), size=len(sizes)))
        draws = np.repeat(np.arange(len(chosen)), sizes[chosen])
        within = np.arange(len(draws)) - (np.cumsum(sizes[chosen]) - sizes[chosen])[draws]
        return order[starts[chosen][draws] + within], draws

    def resample(self, generator: np.random.Generator) -> Data:
        """A cluster that is drawn twice becomes two, and so does each group within it."""
        positions, draws = self.draw(generator)
        data = self.data.take(positions)
        renamed = [
            pl.Series(name, np.unique(draws * (int(codes.max()) + 1) + codes[positions], return_inverse=True)[1]).cast(
                pl.String
            )
            for name, codes in self._nested.items()
        ]
        return replace(data, frame=data.frame.with_columns(renamed))

    @cached_property
    def n_units(self) -> int:
        return len(self.data) if self.cluster is None else len(self._clusters[2])

    @cached_property
    def _codes(self) -> Indices:
        codes = levels.encode(self.data.column(self.cluster or ""))[0]
        self.data.require(codes >= 0, f"Every row needs a value of '{self.cluster}'")
        if codes.max() < 1:
            raise InputError(f"'{self.cluster}' has one level, so there is nothing to resample.", field="cluster")
        return codes

    @cached_property
    def _clusters(self) -> tuple[Indices, Indices, Indices]:
        sizes = np.bincount(self._codes)
        return np.argsort(self._codes, kind="stable"), np.cumsum(sizes) - sizes, sizes

    @cached_property
    def _nested(self) -> dict[str, Indices]:
        """The grouping columns whose levels each lie in one cluster, unless the model also reads their values."""
        if self.cluster is None:
            return {}
        fitted, names = self.fit.fitted, {self.cluster, self.fit.fitted.resampling_unit or self.cluster}
        if isinstance(fitted, RegressionFit):
            groupings = [node for term, _, _ in mixed_terms(fitted.predictors) for node in term.grouping.nodes]
            names |= {name for node in groupings for name in columns_in(node)}
            names -= {name for node in fitted.predictors.variables(random=False) for name in columns_in(node)}
        found = {name: levels.encode(self.data.column(name))[0] for name in sorted(names)}
        return {
            name: codes
            for name, codes in found.items()
            if len(np.unique(codes.astype(np.int64) * self.n_units + self._codes)) == len(np.unique(codes))
        }
