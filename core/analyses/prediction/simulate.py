"""Responses drawn from a fit."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, beside, joined
from core.analyses.regressions import observations_of
from core.analyses.replicates import chunked
from core.data import Data, Schema
from core.errors import InputError
from core.models.regression.censored.outcome import CensoredOutcome
from core.models.regression.outcomes.response import SIMULATED
from core.progress import Run
from core.result import Result, tidy
from core.spec import Source

_MOST_VALUES = 20_000_000


class SimulateAnalysis(AnalysisSpec):
    """New responses for the fit's rows, at the estimated parameters. Random effects are drawn anew each time."""

    title = "Simulation"
    sources = (
        Source("A. Gelman and J. Hill", "Data Analysis Using Regression and Multilevel/Hierarchical Models", 2007),
    )
    needs = frozenset(["simulate"])

    kind: Literal["simulate"]
    replicates: int = Field(default=1, ge=1, le=10_000)

    @property
    def n_replicates(self) -> int:
        return self.replicates

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        self._require_room(int(fits[0].statistics.get("n") or 0))

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        self._require_room(n_rows := len(observations_of(fits[0], to_simulate=True)))
        return chunked(self.replicates, n_rows)

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        fit = fits[0]
        parts: list[pl.DataFrame] = []
        data = observations_of(fit, to_simulate=True)
        for index in chunk:
            run.progress(len(parts) / len(chunk), "simulating")
            drawn = fit.fitted.simulate(data, run.generator(index))
            table = beside(_responses(fit, data, drawn), tidy(replicate=index, row=drawn.rows))
            parts.append(table.select("replicate", "row", pl.exclude("replicate", "row")))
        return joined(parts)

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        return Result({"n_replicates": self.replicates, "n_failed": 0}, {"simulations": replicates})

    def _require_room(self, n_rows: int) -> None:
        if n_rows * self.replicates > _MOST_VALUES:
            message = f"This would draw {n_rows * self.replicates:,} values, and the limit is {_MOST_VALUES:,}."
            raise InputError(message, field="replicates", code="too_large")


def _responses(fit: FinishedFit, data: Data, drawn: Data) -> list[pl.Series]:
    """The columns that the simulation added or changed."""
    is_censored = isinstance(getattr(fit.fitted, "outcome", None), CensoredOutcome)
    names = dict(zip(SIMULATED, ("value", "censored" if is_censored else "failures"), strict=True))
    before = data.frame if len(data) == len(drawn) else data.frame[np.searchsorted(data.rows, drawn.rows)]
    return [
        column.alias(names.get(column.name, column.name))
        for column in drawn.frame
        if column.name not in before or not column.equals(before[column.name])
    ]
