"""The request for a relational event model."""

from dataclasses import replace
from typing import Literal, cast

from core.data import Column, Data, Schema
from core.errors import InputError, blaming
from core.models.kind import ModelSpec
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import RowChoice
from core.models.regression.spec import RegressionSpec
from core.models.regression.summary.result import fit_by_likelihood
from core.models.relational.choices import IS_CASE, EventOutcome, EventPlan
from core.models.relational.fitted import RelationalFit
from core.models.relational.goodness_of_fit import goodness_of_fit
from core.models.relational.risk_sets import SIDES, EventNetwork
from core.numerics.criteria import aic_and_bic
from core.progress import Run
from core.result import Result
from core.spec import Source

WIT = Source("E. C. Wit", "Advances in modelling dynamic networks", 2024)
BOSCHI = Source(
    "M. Boschi and E. C. Wit", "Relational event additive modeling of alien plant and insect species invasions", 2024
)
JUOZAITIENE = Source("R. Juozaitienė and E. C. Wit", "Misleading effects in relational event models", 2024)
LEMBO = Source(
    "M. Lembo, R. Juozaitienė, V. Vinciotti and E. C. Wit",
    "Context matters: including global covariates in relational event models",
    2024,
)


class RelationalEventSpec(EventNetwork, ModelSpec):
    """The rate at which a sender acts towards a receiver, from the network's past and from covariates."""

    title = "Relational event model"
    sources = (WIT, BOSCHI, JUOZAITIENE, LEMBO)
    departures = (
        "Boschi and Wit compare the residual process with Brownian bridges. We simulate it from the information in "
        "each stretch of events, which stays valid when statistics grow with time.",
        'Where Juozaitienė and Wit set the time since an event that never happened to infinity, the type "elapsed" '
        'is 0, to be multiplied by the type "binary".',
        "Controls are drawn with replacement from the whole risk set, the event's own pair included.",
    )
    predicts_own_rows = False

    kind: Literal["relational_event"]

    def check(self, schema: Schema) -> None:
        for field in ("time", *SIDES):
            with blaming(field):
                (schema.use_number if field == "time" else schema.use)(getattr(self, field))
        if len({self.time, self.sender, self.receiver}) < 3 or not set(self.time).isdisjoint("`\\"):
            raise InputError("'time', 'sender' and 'receiver' must be three columns, and 'time' hold no backtick.")
        for field in ("nodes", "self_events") if self.modes == 2 else ("senders", "receivers"):
            if getattr(self, field):
                raise InputError(f"'{field}' does not apply when 'modes' is {self.modes}.", field=field)
        if self.pair_default is not None and not self.pairs:
            raise InputError("'pair_default' only applies with 'pairs'.", field="pair_default")
        for field, keys in self._keys.items():
            with blaming(field):
                table = schema.table(getattr(self, field))
                for key in keys:
                    table.use(key)
                if self.time in table.columns or field == "globals":
                    table.use_number(self.time)
        covariates = self._covariates({name: list(table.columns) for name, table in schema.extra.items()})
        with blaming("formula"):
            request, statistics, is_shifted = self._terms(covariates)
            for statistic in statistics.values():
                statistic.check(two_mode=self.modes == 2)
            columns = {
                name: schema.table(getattr(self, field)).columns[column]
                for name, (field, _, column) in covariates.items()
            }
            columns |= dict.fromkeys([self.time, *statistics], Column("number"))
            available = Schema(
                columns | dict.fromkeys([self.sender, self.receiver], Column("category")), schema.n_rows, schema.extra
            )
            request.check(available)
            if not request.variables:
                raise InputError("The formula needs a term, such as inertia.")
            for field, _, column in (covariates[name] for name in available.used if name in covariates):
                table = schema.table(getattr(self, field))
                (table.use_number if field == "pairs" and self.pair_default is not None else table.use)(column)
        if self.baseline and not is_shifted:
            raise InputError("'baseline' only applies with a term that all pairs share.", field="baseline")

    def fit(self, data: Data, run: Run) -> Result:
        rows, request, events, notes = self.risk_sets(data, run)
        plan = EventPlan(EventOutcome(), {"mu": request}, RowChoice())
        problem = plan.problem(rows)
        restricted = plan.has_smooths or not plan.is_mixed
        result = fit_by_likelihood(
            RegressionSpec(kind="regression", formula=self.formula),
            problem,
            replace(run, diagnose=False),
            restricted=restricted,
        )
        fit, count = cast("RegressionFit", result.fitted), int(rows.frame[IS_CASE].sum())
        statistics = {**result.statistics, "n": count, "n_dropped": events.n_dropped, "risk_set_rows": len(rows)}
        statistics |= aic_and_bic(statistics["log_likelihood"] or 0, statistics["n_parameters"] or 0, count)
        result = replace(
            result,
            statistics=statistics,
            warnings=[*events.warnings, *result.warnings],
            notes=notes,
            likelihood_type=result.likelihood_type if plan.is_mixed else "partial",
            fitted=RelationalFit(self, fit),
        )
        is_same_problem = fit.predictors is problem.predictors
        if run.diagnose and is_same_problem and (tested := goodness_of_fit(problem, fit, run.generator(2))):
            table, plot, check = tested
            result = replace(
                result,
                tables={**result.tables, "goodness_of_fit": table},
                plots={"goodness_of_fit": plot},
                checks=[check],
            )
        return result
