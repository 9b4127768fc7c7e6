"""Responses drawn from a fit."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from pydantic import Field

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, beside, joined
from core.analyses.regressions import has_random_terms, observations_of, simulator
from core.arrays import Indices
from core.data import Data, Schema
from core.errors import InputError
from core.models.regression.censored.outcome import CensoredOutcome
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.response import SIMULATED
from core.numerics.threads import in_parallel
from core.progress import Run
from core.result import Result, tidy
from core.spec import Source

_MOST_VALUES = 20_000_000
_VALUES_IN_A_CHUNK, _AT_ONCE, _FEWEST_THREADED = 2_000_000, 16, 5000
_Drawn: TypeAlias = tuple[Indices, pl.DataFrame]
"""The rows' numbers, and their responses."""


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
        size = max(_VALUES_IN_A_CHUNK // max(n_rows, 1000), 1)
        return [range(self.replicates)[first : first + size] for first in range(0, self.replicates, size)]

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        data = observations_of(fits[0], to_simulate=True)
        responses = _drawer(fits[0], data)

        def draw(index: int) -> _Drawn:
            return responses(run.generator(index))

        parts: list[_Drawn] = []
        for first in range(0, len(chunk), _AT_ONCE):
            run.progress(first / len(chunk), "simulating")
            some = chunk[first : first + _AT_ONCE]
            parts += in_parallel(draw, some) if len(data) >= _FEWEST_THREADED else map(draw, some)
        rows, columns = zip(*parts, strict=True)
        keys = tidy(replicate=np.arange(chunk.start, chunk.stop).repeat(list(map(len, rows))), row=np.concatenate(rows))
        return beside(joined(columns).get_columns(), keys).select("replicate", "row", pl.exclude("replicate", "row"))

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        return Result({"n_replicates": self.replicates, "n_failed": 0}, {"simulations": replicates})

    def _require_room(self, n_rows: int) -> None:
        if n_rows * self.replicates > _MOST_VALUES:
            message = f"This would draw {n_rows * self.replicates:,} values, and the limit is {_MOST_VALUES:,}."
            raise InputError(message, field="replicates", code="too_large")


def _drawer(fit: FinishedFit, data: Data) -> Callable[[np.random.Generator], _Drawn]:
    fitted = fit.fitted
    if isinstance(fitted, RegressionFit) and type(fitted.outcome) is FamilyOutcome and not has_random_terms(fitted):
        # One distribution serves every replicate, and building it costs more than drawing from it.
        _, trials, distribution = fitted.outcome.observed(fitted.on_observed_rows(data))
        if trials is None:
            return lambda generator: (
                data.rows,
                pl.Series("value", distribution.rvs(len(data), generator) * 1.0).to_frame(),
            )
    simulate, is_censored = simulator(fitted, data), isinstance(getattr(fitted, "outcome", None), CensoredOutcome)
    names = dict(zip(SIMULATED, ("value", "censored" if is_censored else "failures"), strict=True))

    def draw(generator: np.random.Generator) -> _Drawn:
        """The responses are the columns that the simulation added or changed."""
        drawn = simulate(generator)
        before = data.frame if len(data) == len(drawn) else data.frame[np.searchsorted(data.rows, drawn.rows)]
        changed = [each for each in drawn.frame if each.name not in before or not each.equals(before[each.name])]
        return drawn.rows, pl.DataFrame([each.alias(names.get(each.name, each.name)) for each in changed])

    return draw
