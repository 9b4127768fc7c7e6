"""From a regression's formulas to the numbers that an estimator works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Constant, Name, Node
from core.likelihoods.likelihood import Likelihood
from core.linalg.design import Design
from core.models.regression.outcomes.outcome import Outcome
from core.stored import Storable
from core.terms.predictors import Predictors, learn_predictors
from core.terms.random.residual import ResidualRequest
from core.terms.requests import PredictorRequest


@dataclass(frozen=True, eq=False)
class RowChoice(Storable):
    """The prior weights, and the other columns that a fitted row must have."""

    weights: Name | None = None
    required: Sequence[Node] = ()

    def frame(self, data: Data, variables: Sequence[Node], memory: dict[str, Any] | None = None) -> ModelFrame:
        """Rows with a weight of zero are left out, as in R, and not counted as dropped."""
        if self.weights is None:
            return ModelFrame(data, [*variables, *self.required], memory)
        weights = as_number(data.column(self.weights.name), self.weights).fill_null(1).to_numpy()
        with blaming("weights"):
            data.require(weights >= 0, f"The weights in '{self.weights.text}' must be 0 or more", weights)
        return ModelFrame(data, [*variables, *self.required, self.weights], memory, keep=weights > 0)

    def weights_of(self, frame: ModelFrame) -> Vector:
        return np.ones(len(frame)) if self.weights is None else frame.numbers(self.weights)


@dataclass(frozen=True, eq=False)
class Plan:
    """A regression as its spec asks for it, before any row is read."""

    outcome: Outcome
    requests: Mapping[str, PredictorRequest]
    """By parameter. The first also serves any parameter that the outcome learns from the rows."""
    rows: RowChoice
    residuals: ResidualRequest | None = None

    @property
    def is_mixed(self) -> bool:
        """Whether rows are correlated, by random effects or by their errors."""
        specials = (special for request in self.requests.values() for special in request.special)
        return self.residuals is not None or any(special.is_mixed for special in specials)

    @property
    def has_smooths(self) -> bool:
        return any(not special.is_mixed for request in self.requests.values() for special in request.special)

    def check(self, schema: Schema) -> None:
        with blaming("formula"):
            self.outcome.check(schema)
        for at, (parameter, request) in enumerate(self.requests.items()):
            with blaming(f"parameters/{parameter}" if at else "formula"):
                request.check(schema)
                if repeated := [node for node in self.outcome.variables if (node,) in request.parametric.interactions]:
                    raise InputError(f"'{repeated[0].text}' is the response, so it cannot also be a term.")
        if self.rows.weights:
            with blaming("weights"):
                check_number(self.rows.weights, schema)

    def problem(self, data: Data, *, identify: bool = True) -> "Problem":
        """`identify` is for estimators that need a design of full rank."""
        variables = [node for request in self.requests.values() for node in request.variables]
        frame = self.rows.frame(data, [*self.outcome.variables, *variables])
        frame.require_rows()
        outcome = self.outcome.learn(frame)
        likelihood = outcome.likelihood(frame, self.rows.weights_of(frame))
        first = next(iter(self.requests.values()))
        requests = {parameter: self.requests.get(parameter, first) for parameter in outcome.links}
        requests |= dict.fromkeys(outcome.constant_parameters, PredictorRequest(Constant(1.0, "1")))
        predictors, design = learn_predictors(requests, frame, identify=identify, absorbed=outcome.absorbed)
        return Problem(self, frame, outcome, likelihood, predictors, design)


@dataclass(frozen=True, eq=False)
class Problem:
    plan: Plan
    frame: ModelFrame
    outcome: Outcome
    likelihood: Likelihood
    predictors: Predictors
    design: Design
