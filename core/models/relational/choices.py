"""The likelihood of each event among its risk set."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.likelihoods.families.exponential import Binomial
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood, RowDerivatives
from core.likelihoods.links import LOG, Link
from core.likelihoods.survival.cox import CoxLikelihood
from core.likelihoods.survival.event_times import Spells
from core.linalg.design import Design
from core.linalg.objective import Objective
from core.linalg.strips import Strip
from core.models.regression.cox.plan import identified
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows, through_link
from core.models.regression.problem import Plan, Problem
from core.result import PredictionOptions, PredictionType

EVENT, IS_CASE = "(event)", "(is case)"


@dataclass(frozen=True, eq=False)
class PairedLikelihood(Likelihood):
    """Rows alternate between an event and its one control: a logistic regression on their difference.

    Unlike the general case, its information is as sparse as the random effects are.
    """

    weights: Vector
    _objectives: list[tuple[Design, Objective]] = field(default_factory=list, init=False)

    @property
    def _logistic(self) -> GlmLikelihood:
        return GlmLikelihood(Binomial(), {"y": np.ones(len(self.weights) // 2)}, self.weights[::2].copy())

    def objective(self, design: Design) -> Objective:
        if not self._objectives or self._objectives[0][0] is not design:
            strips = [part for strip in design.raw.strips for part in _difference(strip)]
            offsets = None if design.offsets is None else design.offsets[:, ::2] - design.offsets[:, 1::2]
            raw = replace(design.raw, strips=strips, n_rows=design.n_rows // 2)
            self._objectives[:] = [(design, self._logistic.objective(replace(design, raw=raw, offsets=offsets)))]
        return self._objectives[0][1]

    def start(self) -> Matrix:
        return np.zeros((1, len(self.weights)))

    def take(self, rows: Indices) -> Likelihood:
        raise TypeError("An event cannot be parted from its control")

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        value, gradient, weights = self._logistic.derivatives(predictors[:, ::2] - predictors[:, 1::2])
        return RowDerivatives(value, np.outer(gradient, [1, -1]).reshape(1, -1), np.repeat(weights, 2, axis=2))


def _difference(strip: Strip) -> Iterator[Strip]:
    case, control = strip.take(slice(0, None, 2)), strip.take(slice(1, None, 2))
    if np.array_equal(case.start, control.start):
        yield replace(case, values=case.values - control.values)
    else:
        yield from (case, replace(control, values=-control.values))


@dataclass(frozen=True, eq=False)
class EventOutcome(Outcome):
    absorbed = ("mu",)

    @property
    def links(self) -> dict[str, Link]:
        return {"mu": LOG}

    @property
    def variables(self) -> list[Node]:
        return []

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response",)

    def check(self, schema: Schema) -> None:
        """The events are checked before their risk sets are made."""

    def likelihood(self, frame: ModelFrame, weights: Vector) -> Likelihood:
        frame.source.require(frame.kept, "Every term must have a value for each pair at risk of these events")
        is_case, sets = frame.series(Name(IS_CASE)).to_numpy(), frame.series(Name(EVENT)).to_numpy()
        if 2 * is_case.sum() == len(is_case):
            return PairedLikelihood(weights)
        return CoxLikelihood(Spells(np.zeros(len(sets)), is_case.astype(np.int8)), sets, weights, "breslow")

    def ratio_type(self, parameter: str) -> str:
        return "rate"

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        return prediction_rows(at.frame, [through_link(at, 0, LOG, options.level)])

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """Each row's probability of being its risk set's event, and its martingale residual."""
        residual = self.likelihood(at.frame, np.ones(len(at.frame))).slopes(at.predictors)[1][0]
        return {"fitted": at.frame.numbers(Name(IS_CASE)) - residual, "residual": residual}


@dataclass(frozen=True, eq=False)
class EventPlan(Plan):
    def problem(self, data: Data, *, identify: bool = True) -> Problem:
        return identified(super().problem(data), "Use one control for each event.")
