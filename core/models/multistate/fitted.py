"""A fitted multistate model: transition probabilities, and the tables and plots that are built on request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.likelihoods.survival.event_times import at_or_before
from core.models.multistate.hazard_fit import HazardFit
from core.models.multistate.hazard_model import ENTRY, TRANSITION
from core.models.multistate.probabilities import CumulativeHazards, StateSpace, by_magnitude
from core.models.refittable import Refittable
from core.models.regression.cox.event_time_rows import original
from core.models.regression.outcomes.predictions import prediction_rows
from core.models.regression.plots.smooths import smooth_plot
from core.models.survival.curves import log_interval
from core.numerics.rubin import rubins_rules
from core.numerics.wald import probability_interval
from core.plots import marks
from core.plots.compose import stack
from core.plots.fields import Axis
from core.plots.thinning import evenly
from core.progress import Run
from core.result import (
    Capability,
    Notice,
    Prediction,
    PredictionOptions,
    PredictionType,
    VegaLite,
    tidy,
)

if TYPE_CHECKING:
    from core.models.multistate.spec import MultistateSpec

_MOST_STEPS, _CELLS = 1000, 160
_MOST_MARKOV_CASES, _MOST_RENEWAL_CASES, _MOST_VALUES = 5000, 400, 5_000_000
_PLOTTED_TIMES = 60


@dataclass(frozen=True, eq=False)
class MultistateFit(Refittable):
    spec: "MultistateSpec"
    states: list[str]
    initial: int
    """The state in which most subjects start."""
    origin: float
    follow_up: float
    """The latest stop."""
    imputations: list[list[HazardFit]]
    typical: pl.DataFrame
    """One row of median and most common covariates."""

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["refit", "predict"] if self.spec.stop_lower else ["refit", "predict", "validate"])

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("transition", "survival") if len(set(self._space.sources)) < len(self.states) else ("transition",)

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        if len(self.imputations) > 1:
            return ("cumulative_hazards",)
        has_random = any("random_effects" in part.fit.deferred_tables for part in self._parts)
        return ("cumulative_hazards", "observations", *["random_effects"] * has_random)

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        has_smooths = len(self.imputations) == 1 and any("smooths" in part.fit.deferred_plots for part in self._parts)
        return ("cumulative_hazards", "state_probabilities", *["smooths"] * has_smooths)

    @property
    def resampling_unit(self) -> str:
        return self.spec.id

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        """From each state at the origin, with the row's covariates held fixed."""
        if options.random_effects == "marginal":
            raise InputError(
                "Transition probabilities cannot be integrated over the random effects.", field="random_effects"
            )
        times, random = np.array(options.times), options.random_effects
        if times.min() < self.origin:
            raise InputError(
                f"The times must be {self.origin:g} or later, where the model's 'origin' is.", field="times"
            )
        frame, columns = self._covariates(data, random=random)
        sources, size = np.unique(self._space.sources), len(self.states)
        keys = frame.data.frame.select(columns).rows() if columns else [()] * len(frame)
        cases = {key: row for row, key in enumerate(keys)}
        most = (_MOST_MARKOV_CASES if self._is_markov else _MOST_RENEWAL_CASES) // len(self.imputations)
        if len(cases) > most or len(data) * len(times) * len(sources) * size > _MOST_VALUES:
            raise InputError(
                f"Predict at most {most:,} different rows at once, and {_MOST_VALUES:,} values.", code="too_large"
            )
        if options.type == "survival":
            sources, readings = np.array([self.initial]), np.isin(np.arange(size), sources)[:, None] * 1.0
        else:
            readings = np.eye(size)
        distinct = frame.data.take(np.array(list(cases.values()), int))
        found = dict(zip(cases, self._read(distinct, times, readings, frame.warnings, random=random), strict=True))
        values = np.array([found[key] for key in keys]).reshape(len(keys), 2, len(times), size, len(readings.T))
        values = values[:, :, :, sources]
        estimates, errors = values.transpose(1, 3, 4, 2, 0).reshape(
            2, len(sources) * len(readings.T) * len(times), len(keys)
        )
        parts = [probability_interval(*pair, options.level) for pair in zip(estimates, errors, strict=True)]
        labels = {"time": np.tile(times, len(parts) // len(times)).tolist()}
        if options.type == "transition":
            pairs = [(self.states[source], target) for source in sources for target in self.states for _ in times]
            labels = {"from": [each for each, _ in pairs], "to": [each for _, each in pairs], **labels}
        if times.max() > self.follow_up:
            frame.warnings.append(
                Notice("extrapolation", f"Follow-up ends at {self.follow_up:g}, before some of the times.")
            )
        return Prediction(prediction_rows(frame, parts, **labels), list(dict.fromkeys(frame.warnings)))

    def validate(self, training: Data, held_out: Data) -> dict[str, float]:
        """The transitions' concordances, weighted by their events; and the mean log-likelihood of a spell."""
        frame, histories, kept = self.spec.read(held_out)
        rows = [(part, part.model.rows(frame.data, histories.among(self.states), kept)) for part in self._parts]
        shares, events, values = np.array([part.scores(own) for part, own in rows if len(own)]).reshape(-1, 3).T
        weights = events * np.isfinite(shares)
        measures = {"concordance": float(np.nansum(shares * weights) / weights.sum()) if weights.any() else np.nan}
        return measures if self.spec.baseline == "cox" else measures | {"log_score": float(values.sum() / kept.sum())}

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        if name == "cumulative_hazards":
            return self._cumulative_hazards(run.level)
        if name == "random_effects":
            parts = [part for part in self._parts if name in part.fit.deferred_tables]
            return pl.concat(
                part.fit.table(name, data, run).with_columns(parameter=pl.lit(part.model.name)) for part in parts
            )
        tables, (frame, histories, kept) = [], self.spec.read(data)
        for part in self._parts:
            at = part.fit.on_observed_rows(part.model.rows(frame.data, histories, kept))
            columns, rows = part.fit.outcome.observations(at, run.generator()), original(at.frame).data
            labels = rows.frame.get_column(TRANSITION).cast(pl.String)
            tables.append(tidy(row=rows.rows, parameter=labels, fitted=columns["fitted"], residual=columns["residual"]))
        return pl.concat(tables)

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        time, band = Axis("time", "Time"), ("lower", "upper")
        if name == "smooths":
            panels, (frame, histories, kept) = [], self.spec.read(data)
            for part in (part for part in self._parts if name in part.fit.deferred_plots):
                fit = replace(part.fit, predictors=replace(part.fit.predictors, parameters=[part.model.name]))
                plot = smooth_plot(
                    fit, part.fit.on_observed_rows(part.model.rows(frame.data, histories, kept)).frame, run.level
                )
                panels += plot.get("concat", [plot])
            return stack(panels)
        if name == "cumulative_hazards":
            table, y = self._cumulative_hazards(run.level), Axis("estimate", "Cumulative hazard")
            time = Axis("time", "Time in the state") if self.spec.clock == "reset" else time
            parts = table.partition_by("parameter", as_dict=True).items()
            return stack(
                [marks.lines(own, time, y, band=band, title=str(key)) for (key,), own in parts],
                title="At typical covariates",
            )
        times = np.linspace(self.origin, self.follow_up, _PLOTTED_TIMES).tolist()
        options = PredictionOptions(type="transition", times=times, level=run.level, random_effects=False)
        table = self.predict(Data(self.typical, data.extra), options).rows.filter(
            pl.col("from") == self.states[self.initial]
        )
        y, title = (
            Axis("estimate", "Probability", domain=(0, 1)),
            f"From {self.states[self.initial]}, at typical covariates",
        )
        return marks.lines(table, time, y, band=band, group=Axis("to", "State"), title=title)

    @property
    def _parts(self) -> list[HazardFit]:
        return self.imputations[0]

    @cached_property
    def _space(self) -> StateSpace:
        sources, targets = np.array([pair for part in self._parts for pair in part.model.transitions.values()]).T
        return StateSpace(len(self.states), np.ascontiguousarray(sources), np.ascontiguousarray(targets))

    @cached_property
    def _is_markov(self) -> bool:
        return not any(part.model.reset or part.model.uses(ENTRY) for part in self._parts)

    def _covariates(self, data: Data, *, random: bool) -> tuple[ModelFrame, list[str]]:
        """The complete rows, and the columns that matter."""
        model, variables = (
            self._parts[0].model,
            [node for part in self._parts for node in part.variables(random=random)],
        )
        inputs = model.inputs(variables, [model.time, ENTRY, TRANSITION])
        memory = {key: value for part in self._parts for key, value in part.fit.memory.items()}
        names = {node.name for each in inputs for node in each.walk() if isinstance(node, Name)}
        return ModelFrame(data, inputs, memory), [name for name in data.frame.columns if name in names]

    def _read(
        self, rows: Data, times: Vector, readings: Matrix, warnings: list[Notice], *, random: bool
    ) -> Iterator[Matrix]:
        """Each row's estimates and errors of sums of probabilities, of shape (2, times, starting states, readings)."""
        distinct, which = np.unique(times, return_inverse=True)
        found = [self._probabilities(parts, rows, distinct, warnings, random=random) for parts in self.imputations]
        for pairs in zip(*found, strict=True):
            estimates = np.array([probabilities @ readings for probabilities, _ in pairs])
            variances = np.array([(spread @ readings * readings).sum(axis=2) for _, spread in pairs])
            errors = np.sqrt(np.maximum(variances, 0)) if self._parts[0].fit.covariance else variances * np.nan
            yield _pooled(estimates, errors)[:, which]

    def _probabilities(
        self, parts: Sequence[HazardFit], rows: Data, times: Vector, warnings: list[Notice], *, random: bool
    ) -> Iterator[tuple[Matrix, Matrix]]:
        firsts = np.cumsum([0, *(len(part.model.transitions) for part in parts[:-1])])

        def hazards(entries: Vector, grid: Vector) -> Iterator[list[CumulativeHazards]]:
            for own in zip(
                *(part.cumulative(rows, entries, grid, warnings, random=random) for part in parts), strict=True
            ):
                yield [replace(each, transitions=each.transitions + at) for each, at in zip(own, firsts, strict=True)]

        def renewed(span: float, positions: Vector) -> Iterator[tuple[Matrix, Matrix]]:
            halves, reset = np.linspace(0, span, 2 * _CELLS + 1), parts[0].model.reset
            for found in hazards(self.origin + np.append(0, halves[1::2]), halves + (0 if reset else self.origin)):
                yield self._space.semi_markov(found, positions, reset=reset)

        if self._is_markov:
            breaks = np.unique(np.concatenate([part.breaks for part in parts]))
            breaks = breaks[(breaks > self.origin) & (breaks < times[-1])]
            grid = np.unique(np.concatenate([[self.origin], breaks[evenly(len(breaks), _MOST_STEPS)], times]))
            yield from (self._space.markov(found, at_or_before(grid, times) - 1) for found in hazards(grid[:1], grid))
            return
        for runs in zip(*(renewed(*run) for run in by_magnitude(times - self.origin)), strict=True):
            yield np.concatenate([each for each, _ in runs]), np.concatenate([each for _, each in runs])

    def _cumulative_hazards(self, level: float) -> pl.DataFrame:
        tables = []
        for fits in zip(*self.imputations, strict=True):
            model = fits[0].model
            grid = np.linspace(0 if model.reset else self.origin, fits[0].breaks.max(), 101)
            typical, entry = Data(self.typical), self.typical[ENTRY].to_numpy()
            found = [next(fit.cumulative(typical, entry, grid, [], random=False)) for fit in fits]
            errors = np.sqrt([each.noise + np.square(each.slopes).sum(axis=3) for each in found])
            estimate, error = _pooled(np.array([each.values for each in found]), errors).reshape(2, -1)
            band = log_interval(estimate, error if fits[0].fit.covariance else error * np.nan, level, np.inf)
            labels = {
                "parameter": np.repeat(list(model.transitions), len(grid)),
                "time": np.tile(grid, len(model.transitions)),
            }
            tables.append(tidy(**labels, **band))
        return pl.concat(tables)


def _pooled(estimates: Matrix, errors: Matrix) -> Matrix:
    if len(estimates) == 1:
        return np.array([estimates[0], errors[0]])
    columns = rubins_rules(estimates, errors, 0.5)
    return np.array([columns["estimate"], columns["std_error"]])
