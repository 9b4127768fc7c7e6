"""A Cox or Fine-Gray model's response."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.data import Schema
from core.errors import InputError, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.likelihoods.links import LOG, Link
from core.likelihoods.survival.concordance import compared_sets, concordance
from core.likelihoods.survival.cox import CoxLikelihood, Hazards, Ties
from core.likelihoods.survival.event_times import Spells
from core.models.regression.censored.measures import survival_measures
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.checks.variables import numeric_nodes
from core.models.regression.cox.baseline import BaselineHazard, survival_interval
from core.models.regression.cox.event_time_rows import CopiedFrame, copied_spells, original
from core.models.regression.cox.fitted import CoxFit, converted
from core.models.regression.cox.influence import influence_check
from core.models.regression.cox.proportional_hazards import proportional_hazards, proportional_hazards_check
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows, through_link
from core.models.regression.problem import Problem
from core.numerics.criteria import aic_and_bic
from core.result import Capability, Notice, PredictionOptions, PredictionType, Result


@dataclass(frozen=True, eq=False)
class CoxOutcome(Outcome):
    absorbed = ("mu",)
    refused_covariances = ("HC1", "HC2", "HC3")

    reader: SurvivalReader
    strata: Strata
    ties: Ties = "efron"
    cause: str | None = None
    """Of a Fine-Gray model."""
    varies_with_time: bool = False
    baseline: BaselineHazard | None = None

    @property
    def links(self) -> dict[str, Link]:
        return {"mu": LOG}

    @property
    def variables(self) -> list[Node]:
        """The start and the strata are in the plan's rows instead, as they may also be terms."""
        return [self.reader.stop, *([self.reader.event] if self.reader.event else [])]

    @property
    def prediction_variables(self) -> list[Node]:
        return list(self.strata.variables)

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "survival")

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["validate"])

    @property
    def notes(self) -> list[str]:
        if self.cause is not None:
            return [f"Effects are on the subdistribution hazard of '{self.cause}'; survival is 1 minus its incidence."]
        return [f"In the terms, '{self.reader.stop.text}' is the current time."] if self.varies_with_time else []

    def check(self, schema: Schema) -> None:
        self.reader.check(schema)
        self.strata.check(schema)

    def learn(self, frame: ModelFrame) -> "CoxOutcome":
        frame = original(frame)
        outcome = replace(self, reader=self.reader.learn(frame, self.cause), strata=self.strata.learn(frame))
        spells = outcome.reader.read(frame)
        self.reader.require_events(spells)
        if self.strata.variables:
            labels = outcome.strata.labels
            events = np.bincount(outcome.strata.codes(frame), spells.cause == 1, len(labels))
            if empty := [labels[at] for at in np.flatnonzero(events == 0).tolist()]:
                message = f"The strata {quoted(empty)} of '{self.strata.name}' have no events, and add nothing."
                frame.warnings.append(Notice("no_events", message))
        return outcome

    def likelihood(self, frame: ModelFrame, weights: Vector) -> CoxLikelihood:
        strata = self.strata.codes(frame) if self.strata.variables else None
        if isinstance(frame, CopiedFrame):
            return CoxLikelihood(copied_spells(frame, self.reader), strata, weights, self.ties, frame.sources)
        return CoxLikelihood(self.reader.read(frame), strata, weights, self.ties)

    def ratio_type(self, parameter: str) -> str:
        return "hazard"

    def cluster_adjustment(self, n_clusters: int, n_rows: int, edf: float) -> float:
        return 1.0

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if options.times is None:
            return prediction_rows(at.frame, [through_link(at, 0, LOG, options.level)])
        strata, times = self.strata.codes(at.frame), np.array(options.times)
        return self.survival_rows(at.frame, *self.fitted_baseline.cumulative(at, strata, times), options)

    def survival_rows(
        self, frame: ModelFrame, total: Matrix, variance: Matrix, options: PredictionOptions
    ) -> pl.DataFrame:
        times = options.times or []
        if len(frame) and max(times) > (last := self.fitted_baseline.follow_up[self.strata.codes(frame)].min()):
            message = f"Follow-up ends at {last:g}. After that, the curve stays at its last value."
            frame.warnings.append(Notice("extrapolation", message))
        parts = [survival_interval(*pair, options.level) for pair in zip(total, variance, strict=True)]
        return prediction_rows(frame, parts, time=times)

    @property
    def fitted_baseline(self) -> BaselineHazard:
        if self.baseline is None:
            raise InputError("This fit has no baseline hazard.", code="not_supported")
        return self.baseline

    def bound(self, at: Evaluated) -> CoxLikelihood:
        return self.likelihood(at.frame, np.ones(len(at.frame)) if at.weights is None else at.weights)

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """Expected counts and martingale residuals. A censored row's quantile is drawn from beyond its time."""
        likelihood = self.bound(at)
        expected: Vector = Hazards(likelihood, at.predictors[0]).expected / likelihood.weights
        events: Vector = likelihood.risk_sets.dies.astype(float)
        if likelihood.subjects is not None:
            count = len(original(at.frame))
            expected, events = (np.bincount(likelihood.subjects, each, count) for each in (expected, events))
        residual = events - expected
        beyond = -expected + np.log1p(-generator.random(len(events)) * (events == 0))
        normal = -special.ndtri_exp(beyond) if self.cause is None else np.full(len(events), np.nan)
        deviance = np.sign(residual) * np.sqrt(np.maximum(-2 * (residual + special.xlogy(events, expected)), 0))
        return {"fitted": expected, "residual": residual, "quantile_residual": normal, "deviance_residual": deviance}

    def validate(self, training: Evaluated, held_out: Evaluated) -> dict[str, float]:
        seen, unseen = self.bound(training), self.bound(held_out)

        def survival(times: Vector) -> Matrix:
            at = replace(held_out, covariance=None)
            return np.exp(-self.fitted_baseline.cumulative(at, self.strata.codes(at.frame), times)[0])

        sets = (seen.spells, seen.weights), (unseen.spells, unseen.weights)
        return survival_measures(*sets, held_out.predictors[0], survival, unseen.strata)

    def finish(self, result: Result, problem: Problem, fit: RegressionFit) -> Result:
        likelihood, frame = cast("CoxLikelihood", problem.likelihood), original(problem.frame)
        objective = likelihood.objective(problem.design)
        here = objective.near(fit.coefficients)
        spells = likelihood.spells if frame is problem.frame else self.reader.read(frame)
        follow_up = _last_times(spells, self.strata.codes(frame), len(self.strata.labels))
        first = np.zeros(1, int)
        as_given = fit.predictors.design(ModelFrame(problem.frame.data.take(first), (), frame.memory))
        centre = (as_given.to_dense() - objective.design.take(first).to_dense())[0]
        baseline = BaselineHazard.of(here.means, centre, fit.coefficients, follow_up)
        fit = replace(fit, outcome=replace(self, baseline=baseline))
        if type(fit) is RegressionFit:
            fit = converted(fit, CoxFit)
        n_events = len(likelihood.risk_sets.deaths)
        statistics = {**result.statistics, "n": len(frame), "events": n_events}
        sets = compared_sets(spells, likelihood.strata, likelihood.weights) if self.cause else likelihood.risk_sets
        statistics["concordance"] = concordance(sets, here.predictor, likelihood.weights)
        if (aic := statistics.get("aic")) and (value := statistics.get("log_likelihood")):
            statistics["bic"] = aic_and_bic(value, aic / 2 + value, n_events)["bic"]
        tables, checks = dict(result.tables), list(result.checks)
        if isinstance(fit, CoxFit) and (inverse := fit.testing_inverse):
            tables["proportional_hazards"] = proportional_hazards(here.means, fit.predictors, fit.coefficients, inverse)
            time = self.reader.stop.text if isinstance(self.reader.stop, Name) and not self.cause else None
            checks.append(proportional_hazards_check(tables["proportional_hazards"], time))
            numbers = [frame.series(node).to_physical().to_numpy() for node in numeric_nodes(fit)]
            edf = statistics.get("edf") or problem.design.size
            checks.append(influence_check(here.means, inverse, edf, frame.data.rows, numbers))
        kind = result.likelihood_type if problem.plan.is_mixed else "partial"
        return replace(result, statistics=statistics, tables=tables, checks=checks, likelihood_type=kind, fitted=fit)


def _last_times(spells: Spells, strata: Indices, n_strata: int) -> Vector:
    if n_strata == 1:
        return np.asarray(spells.stop.max(keepdims=True))
    last = np.zeros(n_strata)
    np.maximum.at(last, strata, spells.stop)
    return last
