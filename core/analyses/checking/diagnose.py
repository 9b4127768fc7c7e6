"""A fit's checks, with the autocorrelation of its residuals in a time, a grouping or a space."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, use_as_time
from core.analyses.regressions import complete_frame, is_regression, regression_of
from core.data import Schema
from core.diagnostics import dependence
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.regression.checks.diagnosis import dependence_values
from core.models.regression.checks.evidence import Evidence
from core.models.regression.response_model import PARTIAL_LIKELIHOODS
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source

_SEVERITY = ("not_checked", "ok", "warning", "problem")


class DiagnoseAnalysis(AnalysisSpec):
    """Tests whether residuals are alike at successive times, within groups, or at nearby places, on all rows."""

    title = "Autocorrelation of residuals"
    sources = (Source("P. A. P. Moran", "Notes on continuous stochastic phenomena", 1950),)

    kind: Literal["diagnose"]
    time: ColumnName | None = None
    """Numbers, dates or ordered levels."""
    group: ColumnName | None = None
    """With `time`, each group is one series. Alone, it asks for the correlation within groups."""
    coordinates: list[ColumnName] | None = Field(default=None, min_length=2, max_length=3)
    """In one unit, as distances are Euclidean."""

    @model_validator(mode="after")
    def _has_something_to_check(self) -> Self:
        if not (self.time or self.group or self.coordinates):
            raise ValueError("Give a 'time', a 'group' or 'coordinates'.")
        return self

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        """Correlated errors have their own check, and a partial likelihood has no independent rows."""
        is_partial = fit.likelihood_type == "partial" or getattr(fit.model, "family", None) in PARTIAL_LIKELIHOODS
        return is_regression(fit) and not (is_partial or getattr(fit.model, "residual_covariance", None))

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        use_as_time(schemas[0], self.time)
        with blaming("group"):
            if self.group:
                schemas[0].use(self.group)
        with blaming("coordinates"):
            for name in self.coordinates or ():
                schemas[0].use_number(name)

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit = regression_of(fits[0])
        names = [name for name in (self.time, self.group, *(self.coordinates or ())) if name]
        frame = ModelFrame(complete_frame(fit, fits[0].data).data, [Name(name, backticked=True) for name in names])
        frame.require_rows()
        evidence = Evidence.of(fit, fit.on_observed_rows(frame.data))
        if not evidence.has_independent_rows:
            raise InputError("This model's rows have no residuals of their own to compare.", code="not_supported")
        with np.errstate(all="ignore"):
            sample = evidence.sample(None, run.generator())
            found = {
                name: dependence.autocorrelation(sample.residuals, dependence_values(sample), each, run.generator(1))
                for name, each in self._neighbours(frame).items()
            }
        worst = max(found.values(), key=lambda check: _SEVERITY.index(check.status))
        worst = replace(worst, message=" ".join(check.message for check in found.values()))
        checks = list({**{check.name: check for check in fits[0].checks}, worst.name: worst}.values())
        figures = {
            name: np.array([getattr(each, name) for each in found.values()], float) for name in ("statistic", "p_value")
        }
        table = tidy(neighbours=list(found), status=[check.status for check in found.values()], **figures)
        warnings: list[Notice] = frame.warnings
        statistics = {"n": len(frame), "autocorrelation": worst.statistic, "p_value": worst.p_value}
        return Result(statistics, {"autocorrelation": table}, warnings, checks=checks)

    def _neighbours(self, frame: ModelFrame) -> dict[str, dependence.Neighbours]:
        found, groups = {}, frame.factor(Name(self.group, backticked=True))[0] if self.group else None
        if self.time:
            time = frame.series(Name(self.time, backticked=True)).to_physical().to_numpy()
            found["time"] = dependence.in_time(time, groups, self.time)
        elif groups is not None:
            found["group"] = dependence.in_groups(groups, self.group or "")
        if self.coordinates:
            places = np.column_stack([frame.numbers(Name(name, backticked=True)) for name in self.coordinates])
            found["space"] = dependence.in_space(places, self.coordinates)
        return found
