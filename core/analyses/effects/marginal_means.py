"""Estimated marginal means and their contrasts."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator
from scipy import sparse

from core import levels
from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, beside
from core.analyses.linear.contrasts import USUAL_ADJUSTMENT, ContrastName, contrast_weights, count_contrasts
from core.analyses.linear.estimates import DegreesOfFreedom, Estimates
from core.analyses.linear.fixed_part import FixedBlock, times_covariance
from core.analyses.linear.reference_grid import MeanRows, ReferenceGrid, Value, Weighting
from core.analyses.regressions import complete_frame, frequencies_of, is_regression, regression_of, require_predictors
from core.arrays import Vector
from core.data import Schema
from core.errors import InputError, quoted, suggestion
from core.formula.tree import Call
from core.likelihoods.links import IDENTITY, LOG, Link
from core.numerics.multiplicity import Adjustment, adjusted
from core.numerics.wald import ratio_columns
from core.plots.fields import Axis
from core.plots.marks import intervals
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, Source

Values = Annotated[list[Value], Field(min_length=1, max_length=1000)]
_Weights = Annotated[list[float], Field(min_length=1, max_length=2000)]
_MOST_CONTRASTS, _MOST_IN_A_FAMILY, _MOST_SAMPLED = 5000, 2000, 200


class MarginalMeansAnalysis(AnalysisSpec):
    """Means at each level of some predictors, averaged over the other factors and at the covariates' means."""

    title = "Marginal means"
    sources = (
        Source(
            "S. R. Searle, F. M. Speed and G. A. Milliken",
            "Population marginal means in the linear model: an alternative to least squares means",
            1980,
        ),
    )
    departures = ("Dunnett's adjustment integrates the multivariate t distribution, where emmeans approximates it.",)
    needs = frozenset(["contrasts"])

    kind: Literal["marginal_means"]
    terms: list[ColumnName] = Field(default_factory=list, max_length=6)
    """The columns whose combinations get a mean. With none, there is one overall mean."""
    by: list[ColumnName] = Field(default_factory=list, max_length=6)
    """Means are contrasted within each combination of these."""
    at: dict[ColumnName, Values | Value] = Field(default_factory=dict, max_length=100)
    """Values of a covariate in place of its mean, or some of a factor's levels."""
    weights: Weighting = "equal"
    """How the other factors' levels are averaged: equally, or by their joint, separate or within-cell frequencies."""
    contrasts: ContrastName | Annotated[dict[str, _Weights], Field(min_length=1, max_length=200)] = "pairwise"
    """A family, or named lists with a weight for each mean of a `by` group."""
    control: Value | None = None
    """For the contrasts "control". By default, the first level."""
    adjust: Adjustment | None = None
    """Within each `by` group. By default, the one that suits the family, and none for named lists."""
    df: DegreesOfFreedom = "model"
    """The model's are the residual ones, or Satterthwaite's for a Gaussian mixed or repeated-measures model."""
    parameter: str | None = None
    """Whose predictor to average; by default, the first."""

    @model_validator(mode="after")
    def _fields_suit_contrasts(self) -> Self:
        if self.control is not None and self.contrasts != "control":
            raise ValueError("'control' only applies to the contrasts 'control'.")
        if self.adjust == "tukey" and self.contrasts not in ("pairwise", "reverse_pairwise"):
            raise ValueError("Tukey's adjustment is for all pairs. Use 'mvt' for other contrasts.")
        if self.adjust is not None and self.contrasts == "none":
            raise ValueError("'adjust' only applies to contrasts.")
        return self

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return is_regression(fit) and super().applies_to(fit)

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        require_predictors(fits[0], schemas[0], self.terms, "terms")
        require_predictors(fits[0], schemas[0], [*self.terms, *self.by], "by")
        require_predictors(fits[0], schemas[0], list(self.at), "at")

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit, targets = regression_of(fits[0]), [*self.terms, *self.by]
        blocks = {block.parameter: block for block in FixedBlock.all_of(fit, complete_frame(fit, fits[0].data))}
        if (block := blocks.get(parameter := self.parameter or next(iter(blocks)))) is None:
            raise InputError(f"The model has no parameter '{parameter}'. {suggestion(parameter, blocks)}")
        at = {name: values if isinstance(values, list) else [values] for name, values in self.at.items()}
        grid = ReferenceGrid(block, targets, at, self.weights, frequencies_of(fit, fits[0].data))
        means = grid.means()
        columns = Estimates.of(block, means, self.df).columns(run.level)
        del columns["statistic"], columns["p_value"]
        link = _back_transform(block)
        labels = [grid.labels(name) for name in targets]
        tables = {"means": beside(labels, tidy(**columns, **_response_columns(columns, link)))}
        plots = {"means": self._plot(grid, tidy(**columns, **_response_columns(columns, link)), link is not None)}
        notes, warnings = _notes(grid, link), list(dict.fromkeys(grid.warnings))
        if n_unknown := int(np.isnan(columns["estimate"]).sum()):
            message = f"{n_unknown:,} means cannot be estimated, as a combination of levels that they need has no rows."
            warnings.append(Notice("not_estimable", message))
        if (contrasts := self._contrasts(grid, means, link, run, notes)) is not None:
            tables["contrasts"], plots["contrasts"] = contrasts
        return Result({"n_means": grid.n_cells}, tables, warnings, notes, plots=plots)

    def _contrasts(
        self, grid: ReferenceGrid, means: MeanRows, link: Link | None, run: Run, notes: list[str]
    ) -> tuple[pl.DataFrame, VegaLite] | None:
        n_means = int(np.prod([len(grid.margins[name]) for name in self.terms]))
        n_groups, count = grid.n_cells // n_means, count_contrasts(self.contrasts, n_means)
        method = self.adjust or (
            USUAL_ADJUSTMENT.get(self.contrasts, "none") if isinstance(self.contrasts, str) else "none"
        )
        most = _MOST_SAMPLED if method in ("dunnett", "mvt") else _MOST_IN_A_FAMILY
        if count > most or count * n_groups > _MOST_CONTRASTS:
            message = f"{count * n_groups:,} contrasts are too many. Choose levels with 'at', or other contrasts."
            if {"contrasts", "adjust"} & self.model_fields_set:
                raise InputError(message, code="too_large")
            notes.append(message)
            return None
        if not count:
            return None
        cells = _joined_labels([grid.labels(name) for name in self.terms], grid.n_cells)[:n_means].to_list()
        names, weights = contrast_weights(
            self.contrasts, cells, None if self.control is None else levels.label(self.control)
        )
        rows = means.combined(sparse.csr_array(sparse.kron(sparse.eye_array(n_groups), sparse.csr_array(weights))))
        columns = Estimates.of(grid.block, rows, self.df).columns(run.level)
        for group in range(n_groups):
            run.progress(group / n_groups, "adjusting")
            own = group * count + np.flatnonzero(columns["std_error"][group * count :][:count] > 0)
            _adjust(method, columns, own, grid, rows, n_means, run)
        if count > 1 and method != "none":
            notes.append(f"P-values and intervals have the adjustment '{method}', for families of {count} contrasts.")
        groups = [grid.labels(name).gather(np.repeat(n_means * np.arange(n_groups), count)) for name in self.by]
        ratio_type = grid.fit.outcome.ratio_type(grid.block.parameter) or ("mean" if link is LOG else None)
        is_difference = bool(np.allclose(weights.sum(axis=1), 0))
        table = tidy(
            contrast=names * n_groups, **columns, **ratio_columns(columns, ratio_type if is_difference else None)
        )
        shown = table.with_columns(_joined_labels([*groups, table["contrast"]], len(table)).alias("label"))
        plot = intervals(shown, Axis("label", "Contrast"), Axis("estimate", "Estimate"), reference=0, title="Contrasts")
        return beside(groups, table), plot

    def _plot(self, grid: ReferenceGrid, table: pl.DataFrame, is_transformed: bool) -> VegaLite:
        names = [*self.by, *self.terms]
        table = table.with_columns(_joined_labels([grid.labels(name) for name in names], len(table)).alias("label"))
        estimate, ends = (
            ("response", ("response_lower", "response_upper")) if is_transformed else ("estimate", ("lower", "upper"))
        )
        label = Axis("label", ", ".join(names) or "All")
        return intervals(table, label, Axis(estimate, "Marginal mean"), ends=ends, title="Marginal means")


def _adjust(
    method: Adjustment,
    columns: dict[str, Vector],
    own: Vector,
    grid: ReferenceGrid,
    rows: MeanRows,
    n_means: int,
    run: Run,
) -> None:
    """Changes the p-values and intervals of the contrasts `own`, which are one family."""
    errors, correlation = columns["std_error"][own], np.zeros((0, 0))
    if method in ("dunnett", "mvt", "scheffe"):
        correlation = times_covariance(grid.fit, rows.rows[own]) @ rows.rows[own].T / np.outer(errors, errors)
    # Means that cannot be estimated are in no pair.
    n_known = min(n_means, round((1 + np.sqrt(1 + 8 * len(own))) / 2))
    tests = columns["statistic"][own], columns["df"][own]
    columns["p_value"][own], critical = adjusted(method, *tests, run.level, correlation, n_known, run.generator())
    columns["lower"][own], columns["upper"][own] = columns["estimate"][own] + np.outer([-1, 1], critical * errors)


def _joined_labels(columns: list[pl.Series], count: int) -> pl.Series:
    if not columns:
        return pl.Series(["all"] * count)
    return pl.select(pl.concat_str([pl.lit(each) for each in columns], separator=", ")).to_series()


def _back_transform(block: FixedBlock) -> Link | None:
    outcome = block.fit.outcome
    if block.parameter in outcome.absorbed or not outcome.constants_are_statistics:
        return None
    if (link := outcome.links[block.parameter]) is not IDENTITY:
        return link
    response = outcome.variables[0]
    is_logged = isinstance(response, Call) and response.function == "log" and len(response.arguments) == 1
    return LOG if is_logged and block.parameter == "mu" else None


def _response_columns(columns: dict[str, Vector], link: Link | None) -> dict[str, Vector]:
    if link is None:
        return {}
    with np.errstate(all="ignore"):
        ends = link.inverse(columns["lower"]), link.inverse(columns["upper"])
        value, std_error = (
            link.inverse(columns["estimate"]),
            np.abs(link.slope(columns["estimate"])) * columns["std_error"],
        )
    lower, upper = np.where(
        (value < np.minimum(*ends)) | (value > np.maximum(*ends)), np.nan, [np.minimum(*ends), np.maximum(*ends)]
    )
    return {"response": value, "response_std_error": std_error, "response_lower": lower, "response_upper": upper}


def _notes(grid: ReferenceGrid, link: Link | None) -> list[str]:
    others = {name: margin for name, margin in grid.margins.items() if name not in grid.targets}
    notes = []
    if averaged := [name for name, margin in others.items() if len(margin) > 1]:
        notes.append(f"The means are averaged over {quoted(averaged)}, with the weights '{grid.weighting}'.")
    if held := [f"{name} = {margin.labels[0]}" for name, margin in others.items() if len(margin) == 1]:
        notes.append(f"They are taken at {', '.join(held[:30])}.")
    if link is not None:
        notes.append(f"Estimates are averaged on the {link.name} scale; 'response' is that average transformed back.")
    if grid.block.parameter in grid.fit.outcome.absorbed:
        notes.append("This model has no intercept, so only differences between its means have a meaning.")
    return notes
