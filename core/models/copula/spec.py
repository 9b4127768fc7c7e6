"""The request for a copula regression."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, cast

from pydantic import Field

from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.parser import parse_formula
from core.formula.tree import Brackets, Call, Name, Node, Prefix
from core.likelihoods.copulas.copula import COPULAS
from core.likelihoods.copulas.joined import DEPENDENCE, JoinedFamily
from core.likelihoods.registry import FAMILIES
from core.models.copula.outcome import CopulaOutcome, MarginOutcome
from core.models.copula.two_step import boost_in_two_steps
from core.models.kind import ModelSpec
from core.models.regression.censored.bounds import SpellBounds
from core.models.regression.censored.outcome import CensoredOutcome, DaysAliveOutcome
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.estimators.boosting import BoostingEstimator
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.estimators.penalized import PenalizedEstimator
from core.models.regression.family_choice import LinkName
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.problem import Plan, RowChoice
from core.models.regression.response_model import ResponseModel
from core.models.regression.spec import RegressionSpec
from core.progress import Run
from core.result import Result
from core.spec import ColumnName, FormulaText, Source, Spec, one_of, union_of
from core.terms.requests import PredictorRequest

if TYPE_CHECKING:
    _Estimator: TypeAlias = LikelihoodEstimator | BoostingEstimator | PenalizedEstimator
else:
    _Estimator = union_of([LikelihoodEstimator, BoostingEstimator, PenalizedEstimator], "type")

_MarginFamily = one_of(name for name, family in FAMILIES.items() if family.has_log_cdf or name == "binomial")
_CopulaName = one_of(COPULAS)
_FLIPS = {0: (False, False), 90: (True, False), 180: (True, True), 270: (False, True)}


class CopulaMargin(Spec):
    formula: FormulaText = Field(examples=["Surv(time, event) ~ x"])
    """A second formula with no response, like "~ x", is that of the first response's censoring time."""
    family: _MarginFamily = "gaussian"  # type: ignore[valid-type]
    link: LinkName | None = None
    parameters: Annotated[dict[str, FormulaText], Field(max_length=10)] | None = None
    """Formulas for the family's other parameters."""

    def plan(self, columns: Sequence[str], response: Node | None) -> Plan:
        """`response` stands in where the formula has none."""
        constants = {each.name: "~ 1" for each in FAMILIES[self.family]().parameters[1:]}
        model = ResponseModel(
            formula=self.formula if response is None else f"`(censoring)` {self.formula}",
            family=self.family,
            link=self.link,
            parameters=constants | (self.parameters or {}) or None,
        )
        plan = model.plan(columns)
        return plan if response is None else replace(plan, outcome=model.outcome(response))


class CopulaSpec(ModelSpec):
    """Two responses, each with its own family and formulas, and a copula whose strength has a formula too."""

    title = "Copula regression"
    sources = (
        Source("R. B. Nelsen", "An Introduction to Copulas", 2006),
        Source(
            "G. Briseño Sanchez, N. Klein, A. Groll and A. Mayr",
            "Boosting distributional copula regression for bivariate time-to-event data",
            2024,
        ),
        Source(
            "A. Strömer, N. Klein and A. Mayr", "A model-based boosting approach to deal with dependent censoring", 2024
        ),
    )
    departures = (
        "Tail dependence is that of the responses. Briseño Sanchez and others give that of the survival probabilities, "
        "so their lower tail is our upper one.",
        "Boosting divides each gradient by its curvature, so the dependence is shrunken less for the same iterations.",
        "In two-step boosting, as in the paper, the folds that stop the dependence share margins fitted to all rows.",
    )

    kind: Literal["copula"]
    responses: Annotated[list[CopulaMargin], Field(min_length=2, max_length=2)]
    copula: _CopulaName = "gaussian"  # type: ignore[valid-type]
    rotation: Literal[0, 90, 180, 270] = 0
    """Of a Clayton, Gumbel or Joe copula: 90 reverses the first response, 270 the second, and 180 both."""
    joins: Literal["distribution", "survival"] | None = None
    """The functions that the copula joins: by default survival for two separate Surv() times, else distribution."""
    dependence: FormulaText = "~ 1"
    """The formula of the copula's parameter."""
    weights: ColumnName | None = None
    """Frequencies."""
    estimator: _Estimator | None = None
    """Maximum likelihood by default, with smooths by REML."""
    two_step: bool | None = None
    """Whether boosting fits each margin first. It does by default, except under dependent censoring."""

    # What the regression estimators read of their spec.
    @property
    def covariance(self) -> str:
        return "model"

    @property
    def cluster(self) -> None:
        return None

    def check(self, schema: Schema) -> None:
        if self.rotation and not COPULAS[self.copula].can_rotate:
            message = f"The {self.copula} copula is symmetric and takes either sign, so it has no rotations."
            raise InputError(message, field="rotation")
        plan, margins = self._plans(list(schema.columns))
        for at, margin in enumerate(margins):
            with _within(at):
                margin.check(schema)
        with blaming("dependence"):
            plan.requests[DEPENDENCE].check(schema)
        for parameter, request in plan.requests.items():
            if used := [node.text for node in plan.outcome.variables if node in request.variables]:
                raise InputError(f"{quoted(used[:1])} is part of a response, so it cannot be a term of '{parameter}'.")
        plan.check(schema)
        if self.two_step is not None and not isinstance(self.estimator, BoostingEstimator):
            raise InputError("'two_step' only applies to the boosting estimator.", field="two_step")
        if self.two_step and cast("CopulaOutcome", plan.outcome).is_competing:
            message = "Under dependent censoring a margin fitted alone is biased, so it cannot be boosted first."
            raise InputError(message, field="two_step")
        with blaming("estimator"):
            if isinstance(self.estimator, BoostingEstimator) and (
                self.estimator.anchors or self.estimator.spatial_plus
            ):
                raise InputError("'anchors' and 'spatial_plus' do not apply to a copula model.")
            for name in self._estimator(plan).columns:
                schema.use(name)
            self._estimator(plan).check(cast("RegressionSpec", self), plan)

    def fit(self, data: Data, run: Run) -> Result:
        plan, margins = self._plans(data.frame.columns)
        estimator, is_competing = self._estimator(plan), cast("CopulaOutcome", plan.outcome).is_competing
        if isinstance(estimator, BoostingEstimator) and self.two_step is not False and not is_competing:
            return boost_in_two_steps(estimator, self, plan, margins, data, run)
        return estimator.fit(cast("RegressionSpec", self), plan, data, run)

    def _estimator(self, plan: Plan) -> _Estimator:
        return self.estimator or LikelihoodEstimator(type="reml" if plan.has_smooths else "ml")

    def _plans(self, columns: Sequence[str]) -> tuple[Plan, list[Plan]]:
        """The joint plan, and each margin's own."""
        with blaming("responses"):
            first, second = (parse_formula(margin.formula).response for margin in self.responses)
        if first is None:
            raise InputError("The first formula needs a response to the left of '~'.", field="responses/0/formula")
        if first == second:
            raise InputError("The two responses must differ.", field="responses/1/formula")
        taken = {node.name for each in (first, second or first) for node in each.walk() if isinstance(node, Name)}
        dot = [name for name in columns if name not in taken]
        margins = []
        for at, stand_in in enumerate((None, None if second else _censoring_of(first))):
            with _within(at):
                margins.append(self.responses[at].plan(dot, stand_in))
        outcome = self._outcome(_as_margin(margins[0], 0), _as_margin(margins[1], 1))
        with blaming("dependence"):
            formula = parse_formula(self.dependence)
            if formula.response is not None:
                raise InputError("The formula of the dependence has no response. Write it like '~ x'.")
            last = PredictorRequest(formula.right, dot)
        requests = [*(request for margin in margins for request in margin.requests.values()), last]
        further = [Name(name, backticked=True) for name in (self.estimator.columns if self.estimator else ())]
        rows = RowChoice(Name(self.weights, backticked=True) if self.weights else None, further)
        return Plan(outcome, dict(zip(outcome.links, requests, strict=True)), rows), margins

    def _outcome(self, first: MarginOutcome, second: MarginOutcome) -> CopulaOutcome:
        times = [_time_of(margin) for margin in (first, second)]
        is_competing = times[0] is not None and times[0] == times[1]
        is_survival = self.joins == "survival" or (self.joins is None and all(times) and not is_competing)
        flip_first, flip_second = (flip != is_survival for flip in _FLIPS[self.rotation])
        family = JoinedFamily(
            margins=(first.family, second.family), copula_name=self.copula, flips=(flip_first, flip_second)
        )
        names = first.variables[0].text, "censoring" if is_competing else second.variables[0].text
        return CopulaOutcome(family, (first, second), names, is_competing)


def _censoring_of(response: Node) -> Node:
    spells = SurvivalReader.of(response) if isinstance(response, Call) and response.function == "Surv" else None
    if spells is None or spells.event is None:
        message = "A second formula without a response models censoring, so the first must be Surv(time, event)."
        raise InputError(message, field="responses/1/formula")
    return Call("Surv", (spells.stop, Prefix("!", Brackets(spells.event))), (None, None))


def _time_of(margin: MarginOutcome) -> Node | None:
    is_time = isinstance(margin, CensoredOutcome) and isinstance(margin.reader, SpellBounds)
    return margin.variables[0] if is_time else None


def _as_margin(plan: Plan, at: int) -> MarginOutcome:
    outcome = plan.outcome
    if isinstance(outcome, FamilyOutcome) and len(outcome.variables) == 1:
        return outcome
    if isinstance(outcome, CensoredOutcome) and not (outcome.reader.entry or isinstance(outcome, DaysAliveOutcome)):
        return outcome
    message = (
        "A copula's response is a number, 0 or 1, Surv(time, event) or interval(lower, upper), with no late entry."
    )
    raise InputError(message, field=f"responses/{at}/formula")


@contextmanager
def _within(at: int) -> Iterator[None]:
    """Place the errors of one response's own fields."""
    try:
        yield
    except InputError as error:
        error.field = f"responses/{at}/{error.field or 'formula'}"
        raise
