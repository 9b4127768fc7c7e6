"""A regression's predictions averaged over rows, with their gradients in the coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from core.analyses.linear.fixed_part import fixed_width
from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import mixed_terms
from core.models.regression.outcomes.categories import CategoryOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.result import Notice

_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Average:
    """One value for each group, and within that for each category of the response."""

    values: Vector
    gradients: Matrix

    def __sub__(self, other: "Average") -> "Average":
        return Average(self.values - other.values, self.gradients - other.gradients)


@dataclass(frozen=True, eq=False)
class Averager:
    fit: RegressionFit
    data: Data
    groups: Indices
    weights: Vector
    on_link_scale: bool
    with_random_effects: bool
    warnings: dict[str, Notice]

    @property
    def categories(self) -> list[str] | None:
        outcome = self.fit.outcome
        return outcome.levels if isinstance(outcome, CategoryOutcome) and not self.on_link_scale else None

    def average(self, changed: Mapping[str, pl.Series], scale: Vector | float = 1.0) -> Average:
        """With some columns replaced, by one value or by one for each row. `scale` multiplies each row's prediction."""
        columns = [each.new_from_index(0, len(self.data)) if len(each) == 1 else each for each in changed.values()]
        data = replace(self.data, frame=self.data.frame.with_columns(map(pl.Series.alias, columns, changed)))
        at = self.fit.on_new_rows(data, random=self.with_random_effects)
        if len(at.frame) < len(data):
            raise InputError("A term of the model is undefined at some of the values asked for.")
        for warning in at.frame.warnings:
            self.warnings.setdefault(warning.code, warning)
        shares, width = self._shares * scale, fixed_width(self.fit)
        with np.errstate(all="ignore"):
            values, slopes = self._with_slopes(at)
        if self._n_groups == 1:
            gradients = np.array([[at.design.multiply_transposed(each * shares)[:width] for each in slopes]])
        else:
            gradients = np.stack([at.design.grouped_sums(each * shares, self.groups)[:, :width] for each in slopes], 1)
        # As in R's marginaleffects, the errors take the random effects as known.
        for _, _, placed in mixed_terms(self.fit.predictors):
            gradients[..., placed.coefficients] = 0
        sums = np.array([np.bincount(self.groups, each * shares, self._n_groups) for each in values]).T
        return Average(sums.ravel(), gradients.reshape(-1, width))

    @cached_property
    def _n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def _shares(self) -> Vector:
        return np.asarray(self.weights / np.bincount(self.groups, self.weights)[self.groups])

    def _with_slopes(self, at: Evaluated) -> tuple[Matrix, Matrix]:
        """Predictions of shape (categories, n), and their slopes in the predictors, of shape (categories, K, n)."""
        outcome, predictors = self.fit.outcome, at.predictors
        link = next(iter(outcome.links.values()))
        is_direct = (
            outcome.family.mean_is_mu if isinstance(outcome, FamilyOutcome) else self._mean(at, predictors) is None
        )
        if self.on_link_scale or is_direct:
            slopes = np.zeros((1, *predictors.shape))
            slopes[0, 0] = 1 if self.on_link_scale else link.slope(predictors[0])
            return (predictors[:1] if self.on_link_scale else link.inverse(predictors[:1])), slopes
        steps = _STEP * np.eye(len(predictors))[:, :, None] * (1 + np.abs(predictors))
        ends = np.array([[self._mean(at, predictors + side * step) for step in steps] for side in (1, -1)])
        return np.asarray(self._mean(at, predictors)), (ends[0] - ends[1]).swapaxes(0, 1) / (2 * steps.sum(axis=0))

    def _mean(self, at: Evaluated, predictors: Matrix) -> Matrix | None:
        """None where the prediction is only the inverse link, as a Cox model's relative risk is."""
        outcome = self.fit.outcome
        if isinstance(outcome, CategoryOutcome):
            return outcome.family.distribution(*predictors).probabilities
        mean = getattr(outcome, "mean", None)
        return mean and np.asarray(mean(at, predictors))[None, :]
