"""A response of a latent model."""

from collections.abc import Sequence
from dataclasses import replace

from core.errors import InputError, blaming
from core.formula.parser import parse_formula
from core.formula.tree import Node
from core.models.latent.likelihood.regression_emission import StateOutcome
from core.models.regression.outcomes.categories import MultinomialOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.problem import Plan
from core.models.regression.response_model import ResponseModel


class StateResponse(ResponseModel):
    """A response's distribution. Each state has its own coefficients for every parameter."""

    @property
    def node(self) -> Node:
        with blaming("formula"):
            if (response := parse_formula(self.formula).response) is None:
                raise InputError("The formula needs a response to the left of '~'.")
        return response

    def outcome(self, response: Node) -> StateOutcome:
        outcome = super().outcome(response)
        if isinstance(outcome, MultinomialOutcome):
            return outcome
        if not (type(outcome) is FamilyOutcome and outcome.family.has_likelihood):
            advice = (
                "Use multinomial." if self.family == "ordinal" else "Choose one with a likelihood, and no censoring."
            )
            raise InputError(f"A hidden state cannot have this {self.family} response. {advice}", field="family")
        return replace(outcome, is_glm=False)

    def plan(self, columns: Sequence[str]) -> Plan:
        plan = super().plan(columns)
        if not isinstance(plan.outcome, FamilyOutcome | MultinomialOutcome):
            raise InputError(f"The family {self.family} has no density for each row. Choose another.", field="family")
        return plan
