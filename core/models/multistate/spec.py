"""The request for a multistate model."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from core.arrays import Mask
from core.data import Column, Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Node
from core.likelihoods.survival.cox import Ties
from core.models.kind import ModelSpec
from core.models.multistate.fitting import Fitting
from core.models.multistate.hazard_model import (
    ENTRY,
    EPISODE,
    EVENT,
    START,
    TRANSITION,
    Baseline,
    HazardModel,
)
from core.models.multistate.histories import MOST_TRANSITIONS, Histories, HistoryColumns, named
from core.models.regression.censored.strata import Strata
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.problem import Plan
from core.models.regression.spec import AnyEstimator, RegressionSpec
from core.progress import Run
from core.result import Result
from core.spec import ColumnName, FormulaText, Source

PILLER = Source(
    "J. Piller, H. Küchenhoff and A. Bender", "Flexible additive models for multi-event survival analysis", 2024
)
PIULACHS = Source(
    "X. Piulachs, K. Langohr and G. Gómez", "Semi-Markov multistate model with interval-censored transition times", 2024
)
_ALIASES = {"entry": ENTRY, "episode": EPISODE, "transition": TRANSITION}
_DERIVED = {
    ENTRY: Column("number"),
    EPISODE: Column("integer"),
    TRANSITION: Column("category"),
    START: Column("number"),
    EVENT: Column("boolean"),
}


class MultistateSpec(HistoryColumns, ModelSpec):
    """Hazards of the transitions between states, and the probabilities that follow from them."""

    title = "Multistate model"
    sources = (PILLER, PIULACHS)
    departures = (
        "A piece's hazard is that of its middle, where Piller and others take its end; and transition probabilities "
        "multiply matrix exponentials, which are exact for such hazards, in place of their factors I + dH.",
        "Of Piulachs and others we had only the abstract. Unknown times are imputed uniformly within their intervals, "
        "and the Markov test is the Wald test of a linear effect of the time of entry.",
    )

    kind: Literal["multistate"]
    formula: FormulaText = Field(default="~ 1", examples=["~ s(age) + sex + (1|centre)"])
    """The terms of each transition's log hazard. They may use `entry`, `episode`, `transition` and `stop`."""
    formulas: Annotated[dict[str, FormulaText], Field(max_length=MOST_TRANSITIONS)] | None = None
    """In place of `formula`, for transitions named like "healthy->ill"."""
    effects: Literal["separate", "shared"] = "separate"
    """With "shared", one regression serves all transitions, each with its own baseline."""
    baseline: Baseline = "smooth"
    cuts: Annotated[list[Annotated[float, Field(gt=0)]], Field(max_length=500)] | None = None
    """The interior ends of the pieces; by default, quantiles of each transition's times."""
    ties: Ties | None = None
    """For the baseline "cox"; "efron" by default."""
    clock: Literal["forward", "reset"] = "forward"
    """With "reset", hazards are functions of the time since entering the state."""
    origin: Annotated[float, Field(ge=0)] | None = None
    """The time from which transition probabilities run; by default, the earliest start."""
    covariance: Literal["model", "cluster"] = "model"
    """With "cluster", errors are robust to dependence among a subject's spells."""
    estimator: AnyEstimator | None = None
    markov: Literal["test", "adapt", "assume"] = "test"
    """Whether to test for an effect of the time of entry. "adapt" keeps that term where its p-value is under 0.05."""
    stop_lower: ColumnName | None = None
    """For a transition known only to lie in (`stop_lower`, `stop`]; missing where `stop` is exact."""
    imputations: Annotated[int, Field(ge=2, le=200)] | None = None
    """With `stop_lower`; 20 by default."""

    def check(self, schema: Schema) -> None:
        self.check_columns(schema)
        is_cox, by_likelihood = self.baseline == "cox", isinstance(self.estimator, LikelihoodEstimator | None)
        rules = [
            ("cuts", self.cuts is not None and is_cox, "does not apply to the baseline 'cox'"),
            ("ties", self.ties and not is_cox, "only applies to the baseline 'cox'"),
            ("estimator", not (by_likelihood or is_cox), "can select terms only with the baseline 'cox'"),
            ("formulas", self.formulas and self.effects == "shared", "only applies to separate effects"),
            ("imputations", self.imputations and not self.stop_lower, "only applies with 'stop_lower'"),
            ("stop_lower", self.stop_lower and not by_likelihood, "needs an estimator with standard errors"),
            ("markov", self.markov == "adapt" and not by_likelihood, "needs an estimator with standard errors"),
        ]
        for field, is_broken, complaint in rules:
            if is_broken:
                raise InputError(f"'{field}' {complaint}.", field=field)
        if self.stop_lower:
            with blaming("stop_lower"):
                schema.use_number(self.stop_lower)
        derived = _DERIVED | {alias: _DERIVED[name] for alias, name in _ALIASES.items()}
        widened = Schema({**derived, **schema.columns}, schema.n_rows, schema.extra)
        for name in (None, *(self.formulas or {})):
            with blaming(f"formulas/{name}" if name else "formula"):
                self._check_model(self.hazard_model({}, list(schema.columns), name), widened)
        for column in widened.used:
            if column in schema.columns:
                schema.mention(column)

    def fit(self, data: Data, run: Run) -> Result:
        return Fitting(self, *self.read(data)).result(run)

    def read(self, data: Data) -> tuple[ModelFrame, Histories, Mask]:
        """The spells, their histories, and which have every covariate. Incomplete spells still date the others."""
        frame = ModelFrame(data, map(named, self.structure.values()))
        histories = self.histories(frame)
        needed: list[Node] = [*map(named, self.estimator_columns)]
        for name in (None, *(self.formulas or {})):
            model = self.hazard_model({}, data.frame.columns, name)
            variables = [*model.request().variables, *Strata.marked(model.request().marked).variables]
            needed += model.inputs(variables, [self.stop, ENTRY, EPISODE, TRANSITION])
        complete = ModelFrame(frame.data, needed)
        complete.require_rows()
        frame.n_dropped, frame.warnings = frame.n_dropped + complete.n_dropped, frame.warnings + complete.warnings
        return frame, histories, complete.kept

    @property
    def estimator_columns(self) -> list[str]:
        return self.estimator.columns if self.estimator else []

    def hazard_model(
        self, transitions: dict[str, tuple[int, int]], columns: Sequence[str], name: str | None
    ) -> HazardModel:
        formula = parse_formula((self.formulas or {}).get(name or "", self.formula))
        if formula.response is not None:
            raise InputError("The formula has no response. Write it like '~ x'.")
        taken = {*self.structure.values(), self.stop_lower}
        aliases = {alias: derived for alias, derived in _ALIASES.items() if alias not in columns}
        return HazardModel(
            transitions,
            formula.right,
            [each for each in columns if each not in taken],
            self.stop,
            aliases,
            self.clock == "reset",
        )

    def _check_model(self, model: HazardModel, schema: Schema) -> None:
        for outcome in (self.to, self.stop_lower):
            if outcome and model.uses(outcome):
                raise InputError(f"'{outcome}' is part of the outcome, so it cannot be in a term.")
        if "`" in self.stop or "\\" in self.stop:
            raise InputError("The name of the column of stops cannot hold a backtick or a backslash.", field="stop")
        plan = model.cox_plan("efron")
        try:
            plan.check(schema)
        except InputError as error:
            error.field = None
            raise
        if plan.is_mixed and self.covariance != "model":
            raise InputError("A model with random effects has only the covariance 'model'.", field="covariance")
        with blaming("estimator"):
            for column in self.estimator_columns:
                schema.use(column)
            self.chosen_estimator(plan).check(self.regression(), plan)

    def regression(self) -> RegressionSpec:
        """What an estimator reads besides the plan."""
        robust = {"covariance": "cluster", "cluster": self.id} if self.covariance == "cluster" else {}
        return RegressionSpec.model_validate({"kind": "regression", "formula": self.formula, "family": "cox", **robust})

    def chosen_estimator(self, plan: Plan) -> Estimator:
        if self.estimator is None:
            return LikelihoodEstimator(type="ml" if plan.is_mixed and not plan.has_smooths else "reml")
        # Folds that part a subject's spells would leak.
        is_by_row = getattr(self.estimator, "fold_by", "") is None
        return self.estimator.model_copy(update={"fold_by": self.id}) if is_by_row else self.estimator
