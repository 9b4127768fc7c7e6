"""A fitted hidden Markov model: its forecasts and its plots."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from core.arrays import Matrix
from core.data import Data
from core.errors import InputError, quoted
from core.models.columns import columns_in
from core.models.latent.hmm import plots
from core.models.latent.hmm.chain import Chain, ChainPosterior
from core.models.latent.hmm.cycle import transition_probabilities
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.hmm.tables import cycle_table, dwell_table
from core.models.latent.layout import Layout
from core.models.latent.results.blend import has_quantiles
from core.models.latent.results.fitted import LatentFit
from core.models.latent.results.plots import shared, shared_names
from core.models.latent.results.reading import Reading
from core.models.series.clock import Clock
from core.progress import Run
from core.result import Capability, VegaLite, tidy

if TYPE_CHECKING:
    from core.models.latent.hmm.spec import HmmSpec


@dataclass(frozen=True, eq=False)
class HmmFit(LatentFit):
    """New rows are sequences of their own, which begin in the initial distribution."""

    spec: "HmmSpec"
    clock: Clock | None
    cycle: Matrix | None
    """The logits' design over one period, if the transition probabilities repeat or are constant."""

    @property
    def capabilities(self) -> frozenset[Capability]:
        # The rows of one series cannot be resampled or held out as if they were independent.
        resampled: set[Capability] = {"refit"} if self.spec.sequence else set()
        drawn: set[Capability] = {"simulate"} if self.can_simulate and not self.spec.track else set()
        return frozenset(("predict", "log_score", *resampled, *drawn))

    @property
    def resampling_unit(self) -> str | None:
        return self.spec.sequence

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        has_dwell = self.cycle is not None and len(self.states) > 1
        has = {"cycle": has_dwell and self.spec.period, "dwell_times": has_dwell, "forecast": self.spec.horizon}
        return ("states", *shared_names(self), *(name for name, is_there in has.items() if is_there))

    @property
    def response_columns(self) -> list[str]:
        own, track = super().response_columns, self.spec.track
        return [*(name for name in own if name not in ("step", "turn")), track.x, track.y] if track else own

    def layout(self, data: Data, *, random: bool = True, horizon: int = 0) -> ChainLayout:
        return ChainLayout.of(self.spec, data, horizon=horizon, clock=self.clock)

    def switching(self, layout: Layout, *, random: bool = True) -> Chain:
        return cast("ChainLayout", layout).switching(
            len(self.states), self.logit_design(layout, random=random), self.cycle
        )

    def forecast(self, data: Data, level: float) -> dict[str, pl.DataFrame]:
        """The bands hold the response itself with the probability `level`, at the estimated parameters."""
        layout = self.layout(data, horizon=self.spec.horizon or 0)
        timeline, count = layout.timeline, len(self.states)
        variables = [node for fit in (*self.states[0], self.odds) for node in fit.predictors.variables()]
        names = columns_in(variables, layout.data)
        covariates, held = timeline.covariates(
            [name for name in names if name in timeline.data.frame], self.spec.period
        )
        if unknown := [name for name in names if name in held or name not in covariates.frame]:
            message = (
                f"A forecast needs the future values of {quoted(unknown)}. Leave out `horizon`, and ask for "
                "predictions on the last rows followed by rows that have the covariates and no response."
            )
            raise InputError(message, field="horizon")
        reading, future = Reading(self, layout, self.switching(layout)), timeline.future
        shares, rows = reading.posterior.predicted()[:, future], covariates.take(future)
        labels = tidy(**timeline.labels(future), ahead=np.arange(len(future)) % timeline.horizon + 1)
        tables = []
        for response, (name, fit) in enumerate(zip(self.names, self.states[0], strict=True)):
            at, ends = fit.on_new_rows(rows), np.full((2, len(future)), np.nan)
            if self.spec.responses[response].increments and self.clock and not self.clock.in_months:
                at = replace(at, weights=np.full(len(at.frame), self.clock.step))
            if has_quantiles(self.outcomes[response]):
                blend = reading.blend(response, at, shares[:, at.frame.kept])
                ends = at.frame.in_place(np.array([blend.ppf((1 + side * level) / 2) for side in (-1, 1)]))
            mean = at.frame.in_place(reading.mean(response, at, shares[:, at.frame.kept]))
            tables.append(labels.hstack(tidy(response=name, estimate=mean, lower=ends[0], upper=ends[1])))
        by_state = tidy(state=np.tile(np.arange(1, count + 1), len(future)), probability=shares.T.ravel())
        return {
            "forecast": pl.concat(tables),
            "state_forecast": labels[np.repeat(np.arange(len(future)), count)].hstack(by_state),
        }

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        if self.cycle is not None and name in ("cycle", "dwell_times"):
            count = len(self.states)
            first = count * sum(len(fit.coefficients) for fit in self.states[0])
            coefficients, covariance = self.coefficients[first:], self.covariance[first:, first:]
            if name == "cycle":
                return plots.cycle(cycle_table(coefficients, covariance, self.cycle, count, run.level))
            return plots.dwell_times(dwell_table(transition_probabilities(coefficients, self.cycle, count)))
        reading = self.reading(data)
        if name == "states":
            return plots.decoded(reading, cast("ChainPosterior", reading.posterior).viterbi())
        if name == "forecast":
            return plots.forecast(reading, self.forecast(data, run.level))
        return shared(name, reading, run)
