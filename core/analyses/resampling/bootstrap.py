"""Standard errors and intervals from refits to resampled or simulated data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary
from core.analyses.linear.estimates import with_ratios
from core.analyses.regressions import observations_of, refuse_fixed_groups
from core.analyses.replicates import Tally, chunked, each_replicate, in_batches
from core.analyses.resampling.quick_refits import LOST_LEVEL, SEPARATED, QuickRefits, Replicate, simulated_replicates
from core.analyses.resampling.resampler import Resampler
from core.arrays import Matrix, Vector
from core.data import Schema
from core.errors import FitError, InputError, blaming
from core.numerics.monte_carlo import central
from core.numerics.wald import interval
from core.plots.compose import stack
from core.plots.marks import histogram
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source

_ESTIMATES = {
    "coefficients": "estimate",
    "variance_components": "sd",
    "correlations": "correlation",
    "derived": "estimate",
}
"""The tables that are bootstrapped where a fit has them, each with its column of estimates."""
_MOST_VALUES, _FEWEST_CLUSTERS, _MOST_HISTOGRAMS = 20_000_000, 20, 12


class BootstrapAnalysis(AnalysisSpec):
    """Refits to resampled rows, resampled clusters, or responses simulated from the fit."""

    title = "Bootstrap"
    sources = (Source("A. C. Davison and D. V. Hinkley", "Bootstrap Methods and Their Application", 1997),)
    needs = frozenset(["refit"])

    kind: Literal["bootstrap"]
    method: Literal["cases", "clusters", "parametric"] | None = None
    """By default, clusters if `cluster` is given or the model has groups, and else cases."""
    cluster: ColumnName | None = None
    """By default, the model's own groups."""
    replicates: int = Field(default=1000, ge=20, le=1_000_000)
    interval: Literal["percentile", "basic", "normal"] = "percentile"

    @model_validator(mode="after")
    def _cluster_suits_method(self) -> Self:
        if self.cluster and self.method not in (None, "clusters"):
            raise ValueError("'cluster' only applies to the method 'clusters'.")
        return self

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return super().applies_to(fit) and any(name in fit.tables for name in _ESTIMATES)

    @property
    def n_replicates(self) -> int:
        return self.replicates

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        if self.method == "parametric" and "simulate" not in fits[0].capabilities:
            raise InputError(
                "This fit cannot simulate. Resample its cases or clusters.", field="method", code="not_supported"
            )
        if self.cluster:
            with blaming("cluster"):
                schemas[0].use(self.cluster)
        if self.method in (None, "clusters"):
            refuse_fixed_groups(fits[0], schemas[0], self.cluster, "Use the method 'parametric'.")

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        fit = fits[0]
        if getattr(fit.fitted, "undetermined", None):
            raise InputError("Some of this fit's estimates are infinite, so its refits' would be too. See its warning.")
        if (count := self.replicates * sum(map(len, _estimated(fit.table, fit.tables).values()))) > _MOST_VALUES:
            raise InputError(
                f"This would keep {count:,} estimates, and the limit is {_MOST_VALUES:,}.", code="too_large"
            )
        data = observations_of(fit, to_simulate=self.method == "parametric")
        return chunked(self.replicates, max(len(data), Resampler(fit, data, self._cluster(fit)).n_units))

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        estimate = self._estimator(fits[0], chunk, run)
        return each_replicate(chunk, run, lambda index: {"value": estimate(index)})

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit, tally = fits[0], Tally.of(replicates)
        originals = _estimated(fit.table, fit.tables)
        draws = tally.rows["value"].to_numpy().reshape(-1, sum(map(len, originals.values())))
        tables, labels = {}, pl.Series(dtype=pl.String)
        for name, original in originals.items():
            own = draws[:, len(labels) :][:, : len(original)]
            summary = self._summary(original[_ESTIMATES[name]].cast(pl.Float64).to_numpy(), own, run.level)
            keys = _keys(original, name)
            tables[name] = with_ratios(keys.hstack(tidy(**summary).rename({"estimate": _ESTIMATES[name]})), original)
            labels.append(keys.select(pl.concat_str(pl.all(), separator=": ", ignore_nulls=True)).to_series())
        which = np.tile(np.arange(len(labels)), len(draws))
        source = pl.Series([name for name, original in originals.items() for _ in range(len(original))])
        tables["replicates"] = tidy(
            replicate=tally.rows["replicate"],
            table=source.gather(which),
            quantity=labels.gather(which),
            estimate=draws.ravel(),
        )
        shown = np.flatnonzero(np.isfinite(draws).any(axis=0))[:_MOST_HISTOGRAMS]
        plots = {"replicates": stack([histogram(draws[:, at], labels[int(at)]) for at in shown], columns=3)}
        notes, warnings = self._remarks(fit)
        return Result(tally.statistics, tables, tally.warnings + warnings, notes, plots=plots if len(shown) else {})

    def _cluster(self, fit: FinishedFit) -> str | None:
        cluster = self.cluster or fit.fitted.resampling_unit
        if self.method == "clusters" and cluster is None:
            raise InputError("The model has no groups of its own. Name them in 'cluster'.", field="cluster")
        return cluster if self.method in (None, "clusters") else None

    def _estimator(self, fit: FinishedFit, chunk: range, run: Run) -> Callable[[int], Vector]:
        data = replace(observations_of(fit), learned=getattr(fit.fitted, "memory", {}))
        resampler, originals = Resampler(fit, data, self._cluster(fit)), _estimated(fit.table, fit.tables)
        quick = QuickRefits.of(fit, data) if list(originals) == ["coefficients"] else None
        if quick and self.method != "parametric":
            return _quickly(quick, resampler, chunk, run)

        def resampled(index: int) -> Replicate:
            return Replicate(resampler.resample(generator := run.generator(index)), int(generator.integers(2**53)))

        draw = simulated_replicates(fit.fitted, data, quick, chunk, run) if self.method == "parametric" else resampled

        def estimate(index: int) -> Vector:
            drawn, seed, refitted = draw(index)
            if quick and refitted:
                return quick.reported(refitted.coefficients)
            result = fit.fitted.refit(drawn, replace(run.inner(), seed=seed))
            codes = {warning.code for warning in result.warnings}
            if "separation" in codes:
                raise FitError(SEPARATED)
            found, values = _estimated(result.tables.__getitem__, list(result.tables)), []
            for name, original in originals.items():
                if name not in found or not _keys(found[name], name).equals(_keys(original, name)):
                    raise FitError(LOST_LEVEL)
                values.append(found[name][_ESTIMATES[name]].cast(pl.Float64).to_numpy())
                if (
                    "aliased" in codes
                    and name == "coefficients"
                    and np.isnan(values[-1]).sum() > original["estimate"].null_count()
                ):
                    raise FitError(LOST_LEVEL)
            return np.concatenate(values)

        return estimate

    def _summary(self, estimate: Vector, draws: Matrix, level: float) -> dict[str, Vector]:
        """A draw may be undefined, as a correlation is when a variance vanishes."""
        usable = np.isfinite(draws).sum(axis=0) > 1
        mean, std_error, lower, upper = np.full((4, len(estimate)), np.nan)
        mean[usable], std_error[usable] = (
            np.nanmean(draws[:, usable], axis=0),
            np.nanstd(draws[:, usable], axis=0, ddof=1),
        )
        if usable.any():
            lower[usable], upper[usable] = central(draws[:, usable], level).values()
        if self.interval == "basic":
            lower, upper = 2 * estimate - upper, 2 * estimate - lower
        elif self.interval == "normal":
            lower, upper = (interval(2 * estimate - mean, std_error, level)[end] for end in ("lower", "upper"))
        return {"estimate": estimate, "bias": mean - estimate, "std_error": std_error, "lower": lower, "upper": upper}

    def _remarks(self, fit: FinishedFit) -> tuple[list[str], list[Notice]]:
        cluster, unit, warnings = self._cluster(fit), fit.fitted.resampling_unit, []
        drawn = "Responses were simulated from the fit" if self.method == "parametric" else "Rows were resampled"
        if cluster:
            count = Resampler(fit, observations_of(fit), cluster).n_units
            drawn = f"The {count:,} levels of '{cluster}' were resampled"
            if count < _FEWEST_CLUSTERS:
                message = f"With {count} clusters, these intervals tend to be too narrow. Try the method 'parametric'."
                warnings.append(Notice("few_clusters", message))
        elif unit and self.method == "cases":
            message = f"Resampling rows ignores their dependence within '{unit}', so the errors are likely too small."
            warnings.append(Notice("dependent_rows", message))
        return [f"{drawn}, and the intervals are {self.interval} ones."], warnings


def _quickly(quick: QuickRefits, resampler: Resampler, chunk: range, run: Run) -> Callable[[int], Vector]:
    def batch(indices: range) -> list[Callable[[], Vector]]:
        return quick.to_rows([resampler.draw(run.generator(index))[0] for index in indices])

    refit = in_batches(batch, chunk, quick.batch_size)
    return lambda index: quick.reported(refit(index)())


def _estimated(table: Callable[[str], pl.DataFrame], names: Sequence[str]) -> Mapping[str, pl.DataFrame]:
    found = {name: table(name) for name in _ESTIMATES if name in names}
    return {name: each for name, each in found.items() if len(each) and _ESTIMATES[name] in each.columns[1:]}


def _keys(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """The columns that say what each row is, which come before its estimate."""
    return table[:, : table.columns.index(_ESTIMATES[name])]
