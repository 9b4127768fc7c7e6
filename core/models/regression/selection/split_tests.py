"""Tests that stay valid after selection: select on half of the rows, and test on the other half."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import stats

from core.arrays import Indices, Matrix, Vector
from core.estimators.selection.folds import Splitter
from core.estimators.selection.paths.path import Task, unpenalised
from core.models.regression.selection.penalized_fit import Tuner
from core.result import tidy
from core.spec import Spec

_SMALLEST_QUANTILE = 0.05


class SplitTests(Spec):
    """Likelihood-ratio tests of each selected term, on rows that the selection did not see."""

    splits: Annotated[int, Field(ge=1, le=200)] = 1
    """Over many splits, the p-values are aggregated as in Meinshausen, Meier and Bühlmann (2009)."""
    adjust: Literal["bonferroni", "benjamini_hochberg"] = "bonferroni"

    def table(self, tuner: Tuner) -> pl.DataFrame:
        fixed, run = tuner.fixed, tuner.run
        terms, first = np.unique(fixed.term_of[tuner.recipe.factors > 0], return_index=True)
        results = []
        for index in range(self.splits):
            run.progress(index / self.splits, "testing on splits")
            results.append(_one_split(tuner, terms, run.generator(1, index)))
        statistics, df, p_values = np.stack(results, axis=1)
        is_selected = ~np.isnan(p_values)
        single = {"statistic": statistics[0], "df": df[0], "p_value": p_values[0]} if self.splits == 1 else {}
        return tidy(
            parameter=fixed.labels(np.flatnonzero(tuner.recipe.factors > 0)[first])["parameter"],
            term=[fixed.terms[at].label for at in terms],
            selected=is_selected.mean(axis=0),
            **single,
            adjusted_p_value=self.adjusted(p_values),
        )

    def adjusted(self, p_values: Matrix) -> Vector:
        """From p-values of shape (splits, terms), which are NaN where a term was not selected."""
        is_selected = ~np.isnan(p_values)
        corrected = np.where(is_selected, p_values * is_selected.sum(axis=1, keepdims=True), np.inf)
        combined = corrected[0]
        if len(corrected) > 1:
            shares = np.arange(1, len(corrected) + 1) / len(corrected)
            quantiles = (np.sort(corrected, axis=0) / shares[:, None])[shares >= _SMALLEST_QUANTILE]
            combined = (1 - np.log(_SMALLEST_QUANTILE)) * quantiles.min(axis=0)
        if self.adjust == "benjamini_hochberg":
            order = np.argsort(combined)
            stepped = combined[order] / np.arange(1, len(order) + 1)
            combined[order] = np.minimum.accumulate(stepped[::-1])[::-1]
        return np.asarray(np.minimum(combined, 1))


def _one_split(tuner: Tuner, terms: Indices, generator: np.random.Generator) -> Matrix:
    """The statistic, degrees of freedom and p-value of each term."""
    task, units, term_of = tuner.task, tuner.units, tuner.fixed.term_of
    halves = Splitter(task.likelihood, units).folds(2, generator)[0]
    own_units = None if units is None else np.unique(units[halves.train], return_inverse=True)[1]
    first = Tuner(tuner.options, tuner.fixed, task.take(halves.train), own_units, tuner.run.inner())
    sets = first.equal_sets(first.solve(generator))
    owners = np.array([term_of[own[0]] if first.recipe.factors[own[0]] else -1 for own in sets])
    results = np.full((3, len(terms)), np.nan)
    selected = np.flatnonzero(np.isin(terms, owners))
    results[2, selected] = 1
    # With fewer than two rows for each coefficient the tests would not hold their level.
    if 2 * len(sets) <= len(halves.test):
        second = task.take(halves.test)
        for at, result in zip(selected, _tests(second, sets, [owners != terms[at] for at in selected]), strict=True):
            results[:, at] = result
    return results


def _tests(task: Task, sets: list[Indices], nulls: list[Vector]) -> list[tuple[float, float, float]]:
    """Chi-squared tests, or F tests where a scale is estimated."""
    full = unpenalised(task, sets, task.all_rows)[0]
    residual_df, results = task.columns.n_rows - full.df, []
    for kept in nulls:
        null = unpenalised(task, [sets[at] for at in np.flatnonzero(kept)], task.all_rows)[0]
        statistic, df = max(2 * (full.value - null.value), 0), full.df - null.df
        if task.likelihood.dispersion.is_estimated:
            statistic /= max(-2 * full.value / residual_df, 1e-300)
            p_value = stats.f.sf(statistic / max(df, 1), max(df, 1), residual_df)
        else:
            p_value = stats.chi2.sf(statistic, max(df, 1))
        results.append((statistic, df, float(p_value)))
    return results
