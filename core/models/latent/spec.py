"""What `hmm` and `mixture` share: from responses with formulas to a maximised likelihood."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, cast

import numpy as np
from pydantic import Field

from core.data import Data, Schema
from core.errors import FitError, InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.likelihoods.families.exponential import Binomial
from core.likelihoods.rows import RowLikelihood
from core.models.kind import ModelSpec
from core.models.latent.layout import Layout, dense_logits
from core.models.latent.likelihood.problem import LatentProblem
from core.models.latent.likelihood.regression_emission import RegressionEmission, StateOutcome
from core.models.latent.likelihood.switching import Logits
from core.models.latent.responses import StateResponse
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import require_identified
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.response import ResponseReader
from core.models.regression.problem import Plan, RowChoice
from core.models.states import MOST_STATES, StateCount, logit_request
from core.result import Notice
from core.terms.predictors import learn_predictors
from core.terms.requests import PredictorRequest


class SwitchingSpec(ModelSpec):
    noun: ClassVar[str]
    """What a state is called."""
    logit_field: ClassVar[str]

    starts: Annotated[int, Field(ge=1, le=500)] | None = None
    """How many starts to screen. By default 8 for each state, or 3 on data so large that they screen a sample."""
    compare: Annotated[list[StateCount], Field(min_length=1, max_length=MOST_STATES)] | None = None
    """Other numbers of states to fit, for the table `comparison`."""

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    def logit_request(self, dot: Sequence[str]) -> PredictorRequest:
        with blaming(self.logit_field):
            return logit_request(getattr(self, self.logit_field), dot)

    def learn_logits(self, layout: Layout, dot: Sequence[str]) -> tuple[Logits, RegressionFit]:
        request = self.logit_request(dot)
        with blaming(self.logit_field):
            frame = ModelFrame(layout.logit_data(request.variables), request.variables)
            frame.source.require(frame.kept, f"Every term of `{self.logit_field}` must be known")
            predictors, design = learn_predictors({"mu": request}, frame)
            logits = dense_logits(design, predictors.penalties)
        # Between two of the states, a logit is that of a binomial model.
        outcome = FamilyOutcome(Binomial(), ResponseReader(Name(self.logit_field)), is_glm=False)
        return logits, RegressionFit(self, outcome, predictors, RowChoice(), frame.memory, np.zeros(design.size))


class RegressionStatesSpec(SwitchingSpec):
    """States whose distributions are the engine's families."""

    if TYPE_CHECKING:

        @property
        def responses(self) -> Sequence[StateResponse]: ...

    @property
    @abstractmethod
    def structure(self) -> list[str | None]:
        """The columns that arrange the rows, which `.` leaves out."""

    def dot(self, columns: Sequence[str]) -> list[str]:
        taken = set(self.structure)
        for at, response in enumerate(self.responses):
            with within_response(at):
                taken |= {node.name for node in response.node.walk() if isinstance(node, Name)}
        return [name for name in columns if name not in taken]

    def plans(self, columns: Sequence[str]) -> list[Plan]:
        plans, dot = [], self.dot(columns)
        for at, response in enumerate(self.responses):
            with within_response(at):
                plans.append(response.plan(dot))
        return plans

    def check_formulas(self, schema: Schema, columns: Sequence[str]) -> None:
        for at, plan in enumerate(self.plans(columns)):
            with within_response(at):
                plan.check(schema)
                if self.responses[at].node in [response.node for response in self.responses[:at]]:
                    raise InputError(f"'{self.responses[at].node.text}' is a response twice. Keep one.")
        with blaming(self.logit_field):
            self.logit_request(self.dot(columns)).check(schema)

    def problem(self, data: Data, layout: Layout) -> LatentProblem:
        """A row that misses a response, or one of its covariates, still counts for the other responses."""
        emissions, templates, warnings = [], [], []
        is_used, constant = np.zeros(len(layout.data), bool), 0.0
        for at, (response, plan) in enumerate(zip(self.responses, self.plans(data.frame.columns), strict=True)):
            with within_response(at):
                problem = plan.problem(layout.data)
                require_identified(problem)
            frame, name = problem.frame, response.node.text
            outcome, likelihood = cast("StateOutcome", problem.outcome), cast("RowLikelihood", problem.likelihood)
            # Hidden states tie every coefficient to every other, so none can be eliminated.
            units, predictors, design = layout.units_of(frame), problem.predictors, replace(problem.design, n_sparse=0)
            emissions.append(
                RegressionEmission(name, units, layout.n_units, predictors.penalties, outcome, likelihood, design)
            )
            templates.append(RegressionFit(self, outcome, predictors, plan.rows, frame.memory, np.zeros(design.size)))
            is_used |= frame.kept
            if plan.rows.weights:
                # The density of an increment is that of its rate, divided by the time that it took.
                constant -= float(np.log(likelihood.weights).sum())
            if (
                lost := len(ModelFrame(layout.data, outcome.variables, frame.memory)) - len(frame)
                if frame.n_dropped
                else 0
            ):
                message = f"'{name}' counts as missing in {lost:,} rows that miss one of its covariates."
                warnings.append(Notice("rows_dropped", message))
        logits, odds = self.learn_logits(layout, self.dot(data.frame.columns))
        notices = [*layout.warnings, *warnings]
        return LatentProblem(layout, emissions, templates, logits, odds, notices, int(is_used.sum()), constant)


@contextmanager
def within_response(at: int) -> Iterator[None]:
    try:
        yield
    except FitError as error:
        error.field = f"responses/{at}" + (f"/{error.field}" if error.field else "")
        raise
