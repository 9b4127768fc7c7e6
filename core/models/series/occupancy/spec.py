"""The request for entries, exits and lengths of stay, from occupancy alone."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, NotConvergedError, blaming
from core.estimators.gradient_fit import ANCHOR, GAIN, GradientObjective, Maximum, jacobian
from core.estimators.likelihood_fit import starting_point
from core.estimators.newton import Prior, maximise
from core.estimators.working_smoothness import choose_smoothness
from core.formula.frame import ModelFrame
from core.likelihoods.rows import RowLikelihood
from core.linalg.penalty import Penalties
from core.linalg.symmetric import DenseInverse, Entries, Inverse
from core.models.kind import ModelSpec
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import Plan, Problem, RowChoice
from core.models.regression.response_model import ResponseModel
from core.models.regression.summary.coefficients import aliasing_warnings, coefficient_table
from core.models.series.occupancy.model import Changes, OccupancyLikelihood
from core.models.series.occupancy.stochastic_em import PoissonPart, stochastic_em
from core.models.series.timeline import Ordered, Timeline, check_order
from core.models.states import logit_request, probability_columns
from core.numerics.mcmc import effective_sample_size, mixing, r_hat
from core.numerics.shares import shares_of
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.progress import Run
from core.result import Check, Notice, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source
from core.terms.predictors import learn_predictors

OCCUPANCY_ALONE = Source(
    "M. Rave and G. Kauermann",
    "Bridging the data gap - Estimate the exit rates, entries, and exits using only data on occupancy",
    2024,
)
_MOST_OCCUPANCY, _MOST_COEFFICIENTS, _MOST_WORK, _MOST_DRAWS = 1e7, 400, 5e9, 2e9
_STEPS_SHOWN, _LEVEL_RATIO = 200, 1.3
_STEPPING_REACH = 0.05


class OccupancySpec(ModelSpec):
    """How many enter and leave at each step, and how long they stay, when only the number present is recorded."""

    title = "Entries, exits and stays from occupancy"
    sources = (OCCUPANCY_ALONE,)
    departures = (
        "The paper takes exits as Poisson given the earlier entries, though each entry leaves exactly once, and its "
        "stochastic EM gives biased exit rates. The default fits the changes' exact means and covariances instead.",
        "In the stochastic EM, multiplicative updates take the place of the paper's quadratic programme.",
    )

    kind: Literal["occupancy"]
    formula: FormulaText = Field(examples=["beds ~ s(day) + weekday"])
    """The number present, and the terms of the log mean of the entries."""
    longest_stay: Annotated[int, Field(ge=1, le=100)]
    """In steps."""
    time: ColumnName | None = None
    sequence: ColumnName | None = None
    """Tells places apart."""
    method: Literal["moments", "stochastic_em"] = "moments"
    exits: FormulaText | None = None
    """For "stochastic_em": the terms of a log factor on the exits."""
    iterations: Annotated[int, Field(ge=20, le=10_000)] | None = None
    """For "stochastic_em": of each of two chains, whose first half is discarded; 200 by default."""

    def _plan(self, columns: list[str]) -> Plan:
        dot = [name for name in columns if name not in (self.time, self.sequence)]
        return ResponseModel(formula=self.formula, family="poisson").plan(dot)

    def check(self, schema: Schema) -> None:
        check_order(schema, self.time, sequence=self.sequence)
        self._plan(list(schema.columns)).check(schema)
        for field in ("exits", "iterations") if self.method == "moments" else ():
            if getattr(self, field):
                raise InputError(f"'{field}' only applies to the method 'stochastic_em'.", field=field)
        with blaming("exits"):
            logit_request(self.exits or "~ 1", ()).check(schema)

    def fit(self, data: Data, run: Run) -> Result:
        timeline = Timeline.of(Ordered.of(data, self.sequence, self.time))
        leaving = logit_request(self.exits or "~ 1", ()).variables
        plan = replace(self._plan(data.frame.columns), rows=RowChoice(required=leaving))
        problem = plan.problem(timeline.data)
        present, steps = cast("RowLikelihood", problem.likelihood).response["y"], timeline.steps[problem.frame.kept]
        problem.frame.data.require(present <= _MOST_OCCUPANCY, f"The occupancy must be at most {_MOST_OCCUPANCY:,.0f}")
        follows = (np.diff(steps, prepend=-2) == 1) & ~np.isin(steps, timeline.bounds)
        rows = np.flatnonzero(follows)
        earlier = rows - np.maximum.accumulate(np.where(follows, 0, np.arange(len(steps))))[rows] - 1
        changes = Changes(present[rows] - present[rows - 1], rows, earlier, self.longest_stay)
        self._require_usable(changes, problem.design.size)
        found = (self._by_moments if self.method == "moments" else self._by_imputing)(problem, changes, run)
        lengths = np.arange(1, self.longest_stay + 1)
        flows = tidy(
            row=problem.frame.data.rows[rows],
            **timeline.labels(steps[rows]),
            occupancy=present[rows],
            entries=found.entries,
            exits=found.entries - changes.values,
            expected_entries=found.rates,
        )
        stays = tidy(
            stay=lengths, probability=found.stays, **probability_columns(found.stays, found.errors[:-1], run.level)
        )
        mean_stay = interval(np.array([lengths @ found.stays]), found.errors[-1:], run.level)
        level = _level_check(float(present[rows].mean()), float(found.rates.mean() * (lengths @ found.stays)))
        notices = [*timeline.ordered.warnings, *problem.frame.warnings, *found.result.warnings]
        return Result(
            statistics={
                "n": len(steps),
                "n_dropped": len(data) - len(steps),
                "mean_entries": found.rates.mean(),
                "mean_stay": mean_stay["estimate"][0],
                **{f"mean_stay_{name}": mean_stay[name][0] for name in ("std_error", "lower", "upper")},
                **found.result.statistics,
            },
            tables={"stays": stays, **found.result.tables, "flows": flows},
            warnings=[*notices, *([] if level.status == "ok" else [Notice("occupancy_mismatch", level.message)])],
            notes=timeline.notes(),
            checks=[level, *found.result.checks],
            plots={"stays": _stay_plot(stays), "flows": self._flow_plot(flows)},
        )

    def _require_usable(self, changes: Changes, n_entering: int) -> None:
        size, count = n_entering + self.longest_stay, len(changes.values)
        if np.count_nonzero(changes.earlier >= self.longest_stay) < 3 * (self.longest_stay + 1):
            message = f"Too few runs of consecutive steps are longer than the longest stay, {self.longest_stay}."
            raise InputError(f"{message} Shorten it, or use longer series.", code="too_few_rows")
        if not changes.values.any():
            raise InputError("The occupancy never changes, so it shows nothing.", field="formula")
        draws = count * (self.iterations or 200) * (10 + self.longest_stay + changes.values.std())
        is_slow = (
            count * size * (self.longest_stay + 5) ** 2 > _MOST_WORK
            if self.method == "moments"
            else draws > _MOST_DRAWS
        )
        if size > _MOST_COEFFICIENTS or is_slow:
            message = f"{size:,} coefficients on {count:,} changes are too many."
            raise InputError(f"{message} Use fewer terms or iterations, or longer steps.", code="too_large")

    def _regression(self, problem: Problem, coefficients: Vector, covariance: Inverse | None) -> RegressionFit:
        return RegressionFit(self, problem.outcome, problem.predictors, RowChoice(), {}, coefficients, covariance)

    def _by_moments(self, problem: Problem, changes: Changes, run: Run) -> "_Flows":
        design, own = problem.design, problem.predictors.penalties
        likelihood, rate = OccupancyLikelihood(changes, design), np.mean(changes.values**2) / 2
        penalties = Penalties(design.size + self.longest_stay - 1, [(each.coefficients, each.penalty) for each in own])
        squares = np.append(design.gram.diagonal() / design.n_rows, np.ones(self.longest_stay - 1))
        rough = starting_point(
            problem.likelihood.objective(design), np.full((1, design.n_rows), np.log(rate)), design, own
        )
        start = np.append(rough.coefficients, -2 * np.arange(1, self.longest_stay) / self.longest_stay)
        anchor = Prior(Entries.diagonal(ANCHOR * squares * ~penalties.is_penalised))
        scales = np.sqrt(np.maximum(squares, 1e-6 * penalties.is_penalised))
        objective = GradientObjective(likelihood.slopes, scales, _STEPPING_REACH)
        theta = penalties.start(squares * len(changes.values) / 2) + 2 * penalties.is_log_precision
        prior = Prior(penalties.entries(theta).plus(anchor.precision))
        mode = maximise(objective, objective.at(start), prior, run.progress, GAIN)
        if len(theta):
            mode, theta = choose_smoothness(objective, penalties, mode, anchor, theta, run.progress, GAIN)
        exact, prior = (
            GradientObjective(likelihood.slopes, scales),
            Prior(penalties.entries(theta).plus(anchor.precision)),
        )
        settled, mode = mode.converged, maximise(exact, exact.at(mode.coefficients), prior, run.progress, GAIN)
        if not (mode.converged and (settled or not len(theta))):
            raise NotConvergedError("The fit did not converge. Simplify the formula, or change the longest stay.")
        best, (rates, stays) = Maximum(mode), likelihood.parts(mode.coefficients)
        slopes = jacobian(lambda at: shares_of(at[:, design.size :]), best.coefficients)
        errors = best.standard_errors(np.vstack([slopes, np.arange(self.longest_stay) @ slopes]))
        fit = self._regression(
            problem, best.coefficients[: design.size], DenseInverse(best.covariance[: design.size, : design.size])
        )
        table = coefficient_table(fit, run.level).with_columns(parameter=pl.lit("entries"))
        result = Result({"iterations": mode.iterations}, {"coefficients": table}, aliasing_warnings(fit))
        return _Flows(stays, errors, likelihood.entries(best.coefficients), rates[changes.rows], result)

    def _by_imputing(self, problem: Problem, changes: Changes, run: Run) -> "_Flows":
        request = logit_request(self.exits or "~ 1", ())
        with blaming("exits"):
            leaving, design = learn_predictors({"mu": request}, ModelFrame(problem.frame.data.take(changes.rows), []))
        entering = PoissonPart(problem.design.take(changes.rows), problem.predictors.penalties)
        parts = entering, PoissonPart(design, leaving.penalties)
        draws, entries, rates = stochastic_em(changes, *parts, self.iterations or 200, run)
        stays, *coefficients = np.split(draws.mean(axis=(0, 1)), np.cumsum([self.longest_stay, problem.design.size]))
        fits = {"entries": (problem, coefficients[0]), "exits": (replace(problem, predictors=leaving), coefficients[1])}
        table = pl.concat(
            coefficient_table(self._regression(*own, None), run.level).with_columns(parameter=pl.lit(name))
            for name, own in fits.items()
        )
        statistics, check, warnings = mixing(r_hat(draws), effective_sample_size(draws))
        message = (
            "The stochastic EM gives biased exit rates, and no standard errors. The default method has neither fault."
        )
        result = Result(
            statistics, {"coefficients": table}, [Notice("biased_method", message), *warnings], checks=[check]
        )
        return _Flows(stays, np.full(self.longest_stay + 1, np.nan), entries, rates, result)

    def _flow_plot(self, flows: pl.DataFrame) -> VegaLite:
        if self.sequence:
            flows = flows.filter(pl.col("sequence") == pl.col("sequence").first())
        shown, time = flows.tail(_STEPS_SHOWN), Axis("time", self.time or "Step")
        both = shown.unpivot(["entries", "exits"], index="time", variable_name="flow", value_name="count")
        expected = marks.lines(shown, time, Axis("expected_entries", "Count"), dashed=True, colour="black")
        estimated = marks.lines(both, time, Axis("count", "Count"), group=Axis("flow", ""))
        panels = [
            marks.lines(shown, time, Axis("occupancy", "Occupancy")),
            layer(estimated, expected, title="Entries and exits, and the mean entries (dashed)"),
        ]
        return stack(
            panels, columns=1, title="Occupancy, and the flows behind it" + " (first sequence)" * bool(self.sequence)
        )


@dataclass(frozen=True, eq=False)
class _Flows:
    stays: Vector
    errors: Matrix
    """Of the stays' probabilities, and then of the mean stay."""
    entries: Vector
    rates: Vector
    result: Result
    """What is particular to the method."""


def _stay_plot(stays: pl.DataFrame) -> VegaLite:
    axes = Axis("stay", "Steps"), Axis("probability", "Probability")
    return marks.points(stays, *axes, bars=("lower", "upper"), title="Length of stay")


def _level_check(observed: float, implied: float) -> Check:
    """By Little's law the mean occupancy is the entries times the mean stay. The fit sees only the changes."""
    message = f"The entries and stays imply a mean occupancy of {implied:,.1f}, and it is {observed:,.1f}."
    if 1 / _LEVEL_RATIO < implied / observed < _LEVEL_RATIO:
        return Check("occupancy_level", "ok", message, implied / observed)
    advice = (
        "Some stay beyond `longest_stay`, or never leave."
        if implied < observed
        else "Entries vary more than the formula allows."
    )
    return Check("occupancy_level", "warning", f"{message} {advice}", implied / observed)
