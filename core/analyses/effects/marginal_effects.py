"""Average predictions, slopes and contrasts, and partial dependence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core import levels
from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, beside, joined
from core.analyses.effects.averaging import Average, Averager
from core.analyses.linear.estimates import DegreesOfFreedom, degrees_of_freedom
from core.analyses.linear.fixed_part import std_errors
from core.analyses.linear.reference_grid import Margin, Value, factor_of, given_values
from core.analyses.regressions import complete_frame, frequencies_of, is_regression, regression_of, require_predictors
from core.arrays import Indices
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Name
from core.models.regression.checks.variables import columns_in
from core.models.regression.fitted import RegressionFit
from core.numerics.grouping import distinct_rows
from core.numerics.wald import wald_columns
from core.plots.compose import MOST_PANELS, stack
from core.plots.fields import Axis
from core.plots.marks import intervals, lines
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, Source

_MOST_GROUPS, _MOST_SCENARIOS, _MOST_EVALUATED, _MOST_IN_DEPENDENCE = 200, 5000, 100_000_000, 10_000
_RELATIVE_STEP = 1e-4


class MarginalEffectsAnalysis(AnalysisSpec):
    """The average prediction, and how it changes when one predictor changes in every row, with delta-method errors."""

    title = "Marginal effects"
    sources = (
        Source(
            "V. Arel-Bundock, N. Greifer and A. Heiss",
            "How to interpret statistical models using marginaleffects for R and Python",
            2024,
        ),
        Source("J. H. Friedman", "Greedy function approximation: a gradient boosting machine", 2001),
    )

    kind: Literal["marginal_effects"]
    variables: list[ColumnName] | None = Field(default=None, max_length=200)
    """By default, every predictor. A number gets its slope; a factor's levels are contrasted with its first."""
    changes: dict[ColumnName, Annotated[list[Value], Field(min_length=2, max_length=2)]] = Field(
        default_factory=dict, max_length=200
    )
    """For some variables, the two values to contrast instead: from the first to the second."""
    by: list[ColumnName] = Field(default_factory=list, max_length=4)
    """Averages are taken within each combination of these columns."""
    at: dict[ColumnName, Value] = Field(default_factory=dict, max_length=100)
    """Values that every row is given first."""
    scale: Literal["response", "link"] = "response"
    random_effects: bool = True
    """False sets them to zero."""
    grid: int = Field(default=20, ge=0, le=200)
    """The points of each partial-dependence curve; 0 for none."""
    df: DegreesOfFreedom = "asymptotic"

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return is_regression(fit)

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        for field in ("variables", "changes", "at"):
            require_predictors(fits[0], schemas[0], list(getattr(self, field) or ()), field)
        with blaming("by"):
            for name in self.by:
                schemas[0].use(name)
            if len(set(self.by)) < len(self.by):
                raise InputError("A column is named twice.")

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit = regression_of(fits[0])
        if getattr(fit.outcome, "varies_with_time", False):
            raise InputError("Effects that change with time have no single average.", code="not_supported")
        frame = complete_frame(fit, fits[0].data)
        factors = {name: factor_of(fit, frame, name) for name in self._variables(fit, frame)}
        n_scenarios = sum(len(each) if each else 2 + self.grid for each in factors.values())
        if n_scenarios > _MOST_SCENARIOS:
            raise InputError(
                "The model has too many levels and predictors. Name some in 'variables'.", code="too_large"
            )
        averager, labels = self._averager(fit, frame)
        n_passes = sum(len(each) if each else 2 for each in factors.values())
        whole, few = (
            _thinned(averager, most, run) for most in (_MOST_EVALUATED // max(n_passes, 1), _MOST_IN_DEPENDENCE)
        )
        effects, dependence = [], []
        for done, (name, factor) in enumerate(factors.items()):
            run.progress(done / len(factors), "averaging")
            at_levels = (
                [whole.average({name: factor.values[at : at + 1]}) for at in range(len(factor))] if factor else []
            )
            found = self._effects(whole, frame.data.column(name), factor, at_levels)
            effects += [self._table(whole, each, labels, run, term=name, contrast=contrast) for contrast, each in found]
            if self.grid and factor:
                dependence += [
                    self._table(whole, each, labels, run, term=name, level=label, value=np.nan)
                    for label, each in zip(factor.labels, at_levels, strict=True)
                ]
            elif self.grid:
                dependence += self._curve(few, frame.data.column(name), labels, run)
        tables = {"predictions": self._table(averager, averager.average({}), labels, run).drop("statistic", "p_value")}
        tables |= {"effects": joined(effects)} if effects else {}
        tables |= {"partial_dependence": joined(dependence).drop("statistic", "p_value")} if dependence else {}
        notes = [
            f"{what} averaged over a seeded sample of {len(each.data):,} rows."
            for what, each in (
                ("Effects are", whole),
                ("Partial-dependence curves are", few if self.grid else averager),
            )
            if each is not averager
        ]
        warnings = list(averager.warnings.values())
        if fit.undetermined:
            warnings.append(Notice("separation", "The fit is separated, so its averages have no standard errors."))
        return Result({"n": len(frame)}, tables, warnings, notes, plots=_plots(tables, len(labels)))

    def _variables(self, fit: RegressionFit, frame: ModelFrame) -> list[str]:
        used = [
            name
            for term in fit.predictors.terms
            if not term.is_random
            for node in term.variables
            for name in sorted(columns_in(node))
        ]
        asked = [name for name in used if name in frame.data.frame] if self.variables is None else self.variables
        return list(dict.fromkeys([*asked, *self.changes]))

    def _averager(self, fit: RegressionFit, frame: ModelFrame) -> tuple[Averager, list[pl.Series]]:
        groups, labels = _grouped(frame.data, self.by)
        held = [
            given_values(frame.data.column(name), factor_of(fit, frame, name), [value]).values.new_from_index(
                0, len(frame)
            )
            for name, value in self.at.items()
        ]
        data, frequencies = (
            replace(frame.data, frame=frame.data.frame.with_columns(held)),
            frequencies_of(fit, frame.data),
        )
        weights = np.ones(len(data)) if frequencies is None else frequencies
        return Averager(fit, data, groups, weights, self.scale == "link", self.random_effects, {}), labels

    def _effects(
        self, averager: Averager, column: pl.Series, factor: Margin | None, at_levels: list[Average]
    ) -> Iterator[tuple[str, Average]]:
        name = column.name
        if name in self.changes:
            ends = given_values(column, factor, self.changes[name])
            before, after = (averager.average({name: ends.values[at : at + 1]}) for at in (0, 1))
            yield f"{ends.labels[1]} - {ends.labels[0]}", after - before
        elif factor:
            for label, average in zip(factor.labels[1:], at_levels[1:], strict=True):
                yield f"{label} - {factor.labels[0]}", average - at_levels[0]
        elif column.dtype.is_temporal():
            day = averager.data.column(name).dt.offset_by("1d")
            yield "+1 day", replace(averager, warnings={}).average({name: day}) - averager.average({})
        else:
            x, seen = (each.cast(pl.Float64).to_numpy() for each in (averager.data.column(name), column))
            # Steps stay inside the observed range, and shrink near zero, where a logarithm bends sharply.
            step = _RELATIVE_STEP * np.minimum(seen.std() or 1, np.abs(x) if seen.min() > 0 else np.inf)
            low, high = np.maximum(x - step, np.minimum(seen.min(), x)), np.minimum(x + step, np.maximum(seen.max(), x))
            high = np.where(high > low, high, x + step)
            below, above = (averager.average({name: pl.Series(end)}, 1 / (high - low)) for end in (low, high))
            yield "slope", above - below

    def _curve(self, averager: Averager, column: pl.Series, labels: list[pl.Series], run: Run) -> list[pl.DataFrame]:
        """Dates are given as days since 1970, as the model reads them."""
        physical = column.to_physical().to_numpy()
        grid = pl.Series(np.linspace(physical.min(), physical.max(), self.grid))
        if column.dtype.is_temporal():
            grid = grid.cast(column.to_physical().dtype).cast(column.dtype)
        numbers, parts = as_number(grid, Name(column.name)), []
        for at in range(len(grid)):
            run.progress(0, "averaging")
            keys = {"term": column.name, "level": pl.Series([None], dtype=pl.String), "value": numbers[at]}
            parts.append(self._table(averager, averager.average({column.name: grid[at : at + 1]}), labels, run, **keys))
        return parts

    def _table(
        self, averager: Averager, average: Average, labels: list[pl.Series], run: Run, **keys: object
    ) -> pl.DataFrame:
        fit, categories, count = averager.fit, averager.categories, len(average.values)
        errors = np.full(count, np.nan) if fit.undetermined else std_errors(fit, average.gradients)
        columns = wald_columns(average.values, errors, run.level, degrees_of_freedom(fit, average.gradients, self.df))
        keys = {name: key.new_from_index(0, count) if isinstance(key, pl.Series) else key for name, key in keys.items()}
        keys |= {"category": categories * (count // len(categories))} if categories else {}
        return beside(
            [each.gather(np.arange(count) // len(categories or [0])) for each in labels], tidy(**keys, **columns)
        )


def _grouped(data: Data, by: list[str]) -> tuple[Indices, list[pl.Series]]:
    """Each row's group, and each column's label for each group."""
    if not by:
        return np.zeros(len(data), np.intp), []
    encoded = [levels.encode(data.column(name)) for name in by]
    for name, (codes, _) in zip(by, encoded, strict=True):
        data.require(codes >= 0, f"Every row needs a value of '{name}'")
    distinct, groups = distinct_rows(codes for codes, _ in encoded)
    if len(distinct) > _MOST_GROUPS:
        raise InputError(f"'by' makes {len(distinct):,} groups, and the limit is {_MOST_GROUPS}.", code="too_large")
    return groups, [pl.Series(by[at], names).gather(codes[distinct]) for at, (codes, names) in enumerate(encoded)]


def _thinned(averager: Averager, most: int, run: Run) -> Averager:
    """With a random sample of each group's rows, if there are more than `most` in all."""
    if (count := len(averager.data)) <= most:
        return averager
    sizes = np.bincount(averager.groups)
    shares = np.maximum(most / count, np.minimum(most / len(sizes), 200) / sizes)
    keep = run.generator().random(count) < shares[averager.groups]
    return replace(
        averager, data=averager.data.filter(keep), groups=averager.groups[keep], weights=averager.weights[keep]
    )


def _plots(tables: dict[str, pl.DataFrame], n_by: int) -> dict[str, VegaLite]:
    def labelled(table: pl.DataFrame) -> tuple[pl.DataFrame, Axis | None]:
        names = [*table.columns[:n_by], *(["category"] if "category" in table.columns[n_by:] else [])]
        if not names:
            return table, None
        return table.with_columns(pl.concat_str(names, separator=", ").alias(" group")), Axis(
            " group", ", ".join(names)
        )

    plots, mean = {}, Axis("estimate", "Average prediction")
    if "effects" in tables:
        table, group = labelled(tables["effects"])
        table = table.with_columns(pl.format("{}: {}", "term", "contrast").alias(" label"))
        effect = Axis("estimate", "Average effect")
        plots["effects"] = intervals(
            table, Axis(" label", "Predictor"), effect, group=group, reference=0, title="Marginal effects"
        )
    if "partial_dependence" in tables:
        table, group = labelled(tables["partial_dependence"])
        plots["partial_dependence"] = stack(
            [
                lines(part, Axis("value", part["term"][0]), mean, band=("lower", "upper"), group=group)
                if part["level"].is_null().all()
                else intervals(part, Axis("level", part["term"][0]), mean, group=group)
                for part in table.partition_by("term")[: MOST_PANELS + 1]
            ],
            title="Partial dependence",
        )
    return plots
