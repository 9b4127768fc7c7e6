"""A response with its distribution and formulas, as a plan that is ready to meet the rows."""

from collections.abc import Sequence
from typing import Annotated, get_args

from pydantic import Field

from core.errors import InputError, blaming, suggestion
from core.formula.parser import parse_formula
from core.formula.tree import Name, Node
from core.likelihoods.families.lifetimes import Lifetime
from core.likelihoods.registry import FAMILIES
from core.likelihoods.survival.cox import Ties
from core.models.regression.censored.bounds import SpellBounds, StayBounds, bounds_reader
from core.models.regression.censored.outcome import CensoredOutcome, DaysAliveOutcome
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.cox.plan import CoxPlan, mentions
from core.models.regression.family_choice import FamilyChoice, FamilyName
from core.models.regression.outcomes.outcome import Outcome
from core.models.regression.outcomes.response import SIMULATED
from core.models.regression.problem import Plan, RowChoice
from core.spec import one_of
from core.terms.requests import PredictorRequest

LevelName = Annotated[str, Field(min_length=1, max_length=1000, coerce_numbers_to_str=True)]
PARTIAL_LIKELIHOODS = ("cox", "fine_gray")
_AnyFamilyName = one_of([*get_args(FamilyName), *PARTIAL_LIKELIHOODS])


class ResponseModel(FamilyChoice):
    family: _AnyFamilyName = "gaussian"  # type: ignore[valid-type]
    ties: Ties | None = None
    """For cox, where the default is "efron", and fine_gray, where it is "breslow"."""
    cause: LevelName | None = None
    """For fine_gray: the level of the event whose incidence is modelled."""
    censored: LevelName | None = None
    """For fine_gray: the level of the event that marks censoring."""

    def plan(self, columns: Sequence[str]) -> Plan:
        """`columns` are the data's, which `.` draws on."""
        self._check_fields()
        with blaming("formula"):
            formula = parse_formula(self.formula)
            if formula.response is None:
                raise InputError("The formula needs a response to the left of '~'.")
            taken = {
                *SIMULATED,
                self.exposure,
                *(node.name for node in formula.response.walk() if isinstance(node, Name)),
            }
            dot = [name for name in columns if name not in taken]
            if self.family in PARTIAL_LIKELIHOODS:
                request = PredictorRequest(formula.right, dot, ["strata"])
                ties = self.ties or ("efron" if self.family == "cox" else "breslow")
                return CoxPlan.of(SurvivalReader.of(formula.response, self.censored), request, ties, self.cause)
            first = PredictorRequest(formula.right, dot)
            outcome = self.outcome(formula.response)
        main, *others = outcome.links
        for name in self.parameters or {}:
            if name not in others:
                advice = f"'{main}' has the main formula." if name == main else suggestion(name, others)
                message = f"The family {self.family} has no further parameter '{name}'. {advice}"
                raise InputError(message, field=f"parameters/{name}")
        requests = {main: first} | {name: self._further_request(name, dot) for name in others}
        for name, offset in self.exposure_offsets().items():
            requests[name].offsets.append(offset)
        if not isinstance(outcome, CensoredOutcome):
            return Plan(outcome, requests, RowChoice())
        if isinstance(outcome.reader, SpellBounds):
            time = outcome.reader.spells.stop
            if any(mentions(request.variables, time) for request in requests.values()):
                message = f"'{time.text}' is the response. Effects that change with time need the family cox."
                raise InputError(message, field="formula")
        return Plan(outcome, requests, RowChoice(required=[outcome.reader.entry] if outcome.reader.entry else []))

    def outcome(self, response: Node) -> Outcome:
        reader = bounds_reader(response)
        if reader is None and issubclass(FAMILIES.get(self.family, object), Lifetime):
            reader = SpellBounds(SurvivalReader(response, None))
        if reader is None:
            return super().outcome(response)
        self._refuse_family_fields("a censored response", but=("link", "parameters"))
        if self.family not in FAMILIES:
            raise InputError(f"The family {self.family} cannot be censored.", field="family")
        family = self.chosen_family()
        return DaysAliveOutcome(family, reader) if isinstance(reader, StayBounds) else CensoredOutcome(family, reader)

    def _check_fields(self) -> None:
        for name in ("cause", "censored"):
            if (getattr(self, name) is None) == (self.family == "fine_gray"):
                raise InputError(f"'{name}' is needed for, and only applies to, the family fine_gray.", field=name)
        if self.family in PARTIAL_LIKELIHOODS:
            self._refuse_family_fields(f"the family {self.family}")
        elif self.ties:
            raise InputError("'ties' only applies to the families cox and fine_gray.", field="ties")

    def _refuse_family_fields(self, model: str, but: Sequence[str] = ()) -> None:
        for name, field in FamilyChoice.model_fields.items():
            if name not in ("formula", "family", *but) and getattr(self, name) != field.default:
                raise InputError(f"'{name}' does not apply to {model}.", field=name)

    def _further_request(self, parameter: str, dot: Sequence[str]) -> PredictorRequest:
        with blaming(f"parameters/{parameter}"):
            formula = parse_formula((self.parameters or {}).get(parameter, "~ 1"))
            if formula.response is not None:
                raise InputError(f"The formula for '{parameter}' has no response. Write it like '~ x'.")
            return PredictorRequest(formula.right, dot)
