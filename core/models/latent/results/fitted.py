"""A fitted `hmm` or `mixture`."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.tree import Name
from core.models.latent.layout import Layout, dense_logits
from core.models.latent.likelihood.regression_emission import StateOutcome
from core.models.latent.likelihood.switching import Logits, Switching
from core.models.latent.results.blend import has_quantiles, observed_in
from core.models.latent.results.reading import Part, Reading
from core.models.latent.spec import RegressionStatesSpec
from core.models.refittable import Refittable
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.predictions import without_errors
from core.progress import Run
from core.result import Notice, Prediction, PredictionOptions, PredictionType, tidy


@dataclass(frozen=True, eq=False)
class LatentFit(Refittable):
    spec: RegressionStatesSpec
    states: list[list[RegressionFit]]
    """For each state, the regression of each response."""
    logits: list[tuple[int, str, RegressionFit]]
    """Each with its state and its name."""
    odds: RegressionFit
    """What every logit is a copy of."""
    coefficients: Vector
    covariance: Matrix

    @abstractmethod
    def layout(self, data: Data, *, random: bool = True) -> Layout: ...

    @abstractmethod
    def switching(self, layout: Layout, *, random: bool = True) -> Switching: ...

    @property
    def names(self) -> list[str]:
        return [response.node.text for response in self.spec.responses]

    @property
    def outcomes(self) -> list[StateOutcome]:
        return [cast("StateOutcome", fit.outcome) for fit in self.states[0]]

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        has_terms = any(fit.predictors.variables() for fit in [*self.states[0], *(fit for _, _, fit in self.logits)])
        has: dict[PredictionType, bool] = {"terms": has_terms, "quantile": any(map(has_quantiles, self.outcomes))}
        return ("response", "probabilities", "parameters", *(name for name, is_there in has.items() if is_there))

    @property
    def can_simulate(self) -> bool:
        """Drawn responses are written back to their columns, so each must be a plain numeric one."""
        pairs = zip(self.spec.responses, self.outcomes, strict=True)
        return all(
            isinstance(own.node, Name)
            and isinstance(each, FamilyOutcome)
            and each.reader.node == own.node
            and not each.reader.levels
            for own, each in pairs
        )

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return ("observations", "state_probabilities")

    def logit_design(self, layout: Layout, *, random: bool) -> Logits:
        variables = self.odds.predictors.variables(random=random)
        at = self.odds.on_new_rows(layout.logit_data(variables), random=random)
        at.frame.source.require(at.frame.kept, f"Every term of `{self.spec.logit_field}` must be known")
        layout.warnings.extend(at.frame.warnings)
        return dense_logits(at.design, self.odds.predictors.penalties)

    def reading(self, data: Data, *, random: bool = True) -> Reading:
        layout = self.layout(data, random=random)
        return Reading(self, layout, self.switching(layout, random=random), random)

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        reading = self.reading(data)
        if name == "observations":
            return pl.concat(reading.observations(run.generator())).sort("row", maintain_order=True)
        layout, count = reading.layout, len(self.states)
        return tidy(
            row=np.repeat(layout.data.rows, count),
            state=np.tile(np.arange(1, count + 1), len(layout.data)),
            probability=reading.posterior.probabilities[:, layout.units].T.ravel(),
        ).sort("row", maintain_order=True)

    def log_score(self, data: Data) -> Vector:
        """A unit's log density given the earlier ones, shared equally among its rows that have a response."""
        reading = self.reading(replace(data, selected=None))
        layout, is_seen = reading.layout, np.any([at.frame.kept for at in reading.observed], axis=0)
        by_unit = reading.unit_scores()
        units, scores = layout.units[is_seen], np.full(len(data), np.nan)
        scores[layout.data.rows[is_seen]] = by_unit[units] / np.bincount(units)[units]
        return scores

    def simulate(self, data: Data, generator: np.random.Generator) -> Data:
        reading = self.reading(replace(data, selected=None))
        path, columns = reading.switching.draw(reading.switching_coefficients, generator), []
        for at, (name, outcome) in enumerate(zip(self.names, self.outcomes, strict=True)):
            frame = reading.observed[at].frame
            draws = [observed_in(outcome, each)[2].rvs(len(frame), generator) for each in reading.by_state(at)]
            drawn = np.choose(path[reading.layout.units_of(frame)], draws).astype(float)
            column = np.full(len(data), np.nan)
            column[frame.data.rows] = drawn
            columns.append(pl.Series(name, column, nan_to_null=True))
        return replace(data, frame=data.frame.with_columns(columns))

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        if options.random_effects == "marginal":
            message = "This fit cannot integrate over random effects. Use true or false."
            raise InputError(message, field="random_effects", code="not_supported")
        if options.type in ("parameters", "terms"):
            return self._by_block(data, options)
        try:
            reading = self.reading(self.with_responses(replace(data, selected=None)), random=options.random_effects)
        except InputError as error:
            if error.code != "no_rows":
                raise
            return Prediction(tidy(row=data.rows, **without_errors(np.full(len(data), np.nan))))
        parts = list(
            reading.memberships(options.level) if options.type == "probabilities" else reading.expectations(options)
        )
        notices = [notice for notice in reading.warnings if notice.code != "rows_dropped"]
        return Prediction(_interleaved(data.rows, parts), list(dict.fromkeys(notices)))

    @property
    def response_columns(self) -> list[str]:
        nodes = [node for response in self.spec.responses for node in response.node.walk()]
        return [node.name for node in nodes if isinstance(node, Name)]

    def with_responses(self, data: Data) -> Data:
        """New rows need not have the responses."""
        absent = [name for name in dict.fromkeys(self.response_columns) if name not in data.frame]
        return replace(
            data, frame=data.frame.with_columns(pl.Series(name, [None] * len(data), pl.Float64) for name in absent)
        )

    def _by_block(self, data: Data, options: PredictionOptions) -> Prediction:
        blocks = [
            (state + 1, name, None, fit)
            for state, fits in enumerate(self.states)
            for name, fit in zip(self.names, fits, strict=True)
        ]
        logits = [(state, None, name, fit) for state, name, fit in self.logits] if options.type == "terms" else []
        tables, notices = [], list[Notice]()
        for state, response, parameter, fit in [*blocks, *logits]:
            if options.type == "parameters" or fit.predictors.variables():
                prediction = fit.predict(data, options)
                labels = {"state": pl.lit(state, pl.Int64), "response": pl.lit(response, pl.String)}
                tables.append(
                    prediction.rows.with_columns(**labels, **({"parameter": pl.lit(parameter)} if parameter else {}))
                )
                notices += prediction.warnings
        return Prediction(
            pl.concat(tables, how="vertical_relaxed").sort("row", maintain_order=True), list(dict.fromkeys(notices))
        )


def _interleaved(rows: Indices, parts: list[Part]) -> pl.DataFrame:
    """For each input row, one row for each part. Those that a part lacks hold nulls."""
    columns = {name: np.full((len(rows), len(parts)), np.nan) for name in parts[0].columns}
    for at, part in enumerate(parts):
        positions = slice(None) if np.array_equal(part.positions, np.arange(len(rows))) else part.positions
        for name, values in part.columns.items():
            columns[name][positions, at] = values
    labels = pl.DataFrame([part.labels for part in parts])[np.tile(np.arange(len(parts)), len(rows))]
    return tidy(
        row=rows.repeat(len(parts)), **labels.to_dict(), **{name: each.ravel() for name, each in columns.items()}
    )
