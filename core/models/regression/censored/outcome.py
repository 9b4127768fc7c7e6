"""A family's response that is censored or enters late, and days alive and out of hospital."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.families.continuous import LogNormal
from core.likelihoods.families.lifetimes import Lifetime
from core.likelihoods.family import Distribution, Family
from core.likelihoods.links import LOG, LOGIT, Link
from core.likelihoods.survival.censored import Bounds, CensoredLikelihood
from core.likelihoods.survival.event_times import Spells, censoring_curve
from core.models.regression.censored.bounds import BoundsReader, SpellBounds, StayBounds
from core.models.regression.censored.measures import survival_measures
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import by_delta_method, on_log_scale, prediction_rows, through_link
from core.models.regression.outcomes.response import SIMULATED
from core.models.regression.problem import Problem
from core.numerics.quadrature import uniform_rule
from core.result import Capability, Notice, PredictionOptions, PredictionType, Result
from core.terms.parametric import Parametric

_SMALLEST = np.finfo(float).tiny
_NODES_OVER_DAYS = 64


@dataclass(frozen=True, eq=False)
class CensoredOutcome(Outcome):
    family: Family
    reader: BoundsReader

    @property
    def links(self) -> dict[str, Link]:
        return {each.name: link for each, link in zip(self.family.parameters, self.family.model_links, strict=True)}

    @property
    def variables(self) -> list[Node]:
        return self.reader.variables

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "parameters", "quantile", "survival")

    @property
    def capabilities(self) -> frozenset[Capability]:
        if not isinstance(self.reader, SpellBounds):
            return frozenset(["log_score"])
        return frozenset(["log_score", "validate"] if self.reader.entry else ["log_score", "validate", "simulate"])

    @property
    def acts_on_log_time(self) -> bool:
        return isinstance(self.family, Lifetime | LogNormal) or self.links["mu"] is LOG

    @property
    def can_drift(self) -> list[bool]:
        return [self.acts_on_log_time, *super().can_drift[1:]]

    def check(self, schema: Schema) -> None:
        if self.family.support.is_discrete or not self.family.has_log_cdf:
            advice = "Choose a continuous one, such as weibull, lognormal, gamma or gaussian."
            raise InputError(f"The family {self.family.name} cannot be censored. {advice}", field="family")
        self.reader.check(schema)

    def learn(self, frame: ModelFrame) -> "CensoredOutcome":
        reader = self.reader.learn(frame)
        bounds = reader.read(self.family, frame)
        if np.isinf(bounds.lower).all() or np.isinf(bounds.upper).all():
            message = f"Every row of '{self.variables[-1].text}' is censored on the same side, so no estimate exists."
            raise InputError(message, code="no_events")
        return replace(self, reader=reader)

    def likelihood(self, frame: ModelFrame, weights: Vector) -> CensoredLikelihood:
        return CensoredLikelihood(self.family, self.reader.read(self.family, frame).as_response(), weights)

    def ratio_type(self, parameter: str) -> str | None:
        return "time" if parameter == "mu" and self.acts_on_log_time else None

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if options.type == "parameters":
            parts = [through_link(at, row, link, options.level) for row, link in enumerate(self.links.values())]
            return prediction_rows(at.frame, parts, parameter=list(self.links))
        if options.probabilities:
            parts = [self._quantile(at, probability, options.level) for probability in options.probabilities]
            return prediction_rows(at.frame, parts, probability=options.probabilities)
        if options.times:
            parts = [self._survival(at, time, options.level) for time in options.times]
            return prediction_rows(at.frame, parts, time=options.times)
        return prediction_rows(at.frame, [self._mean(at, options.level)])

    def mean(self, at: Evaluated, predictors: Matrix) -> Vector:
        return self.family.mean(*self._values(at, predictors))

    def distribution(self, at: Evaluated, predictors: Matrix) -> Distribution:
        return self.family.distribution(*self._values(at, predictors))

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """A censored row has no residual, and its quantile is drawn from between its bounds."""
        bounds, distribution = self.reader.read(self.family, at.frame), self.distribution(at, at.predictors)
        share, fitted = generator.random(len(at.frame)), self.mean(at, at.predictors)
        with np.errstate(all="ignore"):
            below, above = _tails(distribution, bounds.lower) * share + _tails(distribution, bounds.upper) * (1 - share)
            if bounds.entry is not None:
                missed, entered = _tails(distribution, bounds.entry)
                below, above = np.where(missed < 0.5, below - missed, entered - above) / entered, above / entered
            normal = np.sign(above - below) * special.ndtri(np.maximum(np.minimum(below, above), _SMALLEST))
        residual = np.where(bounds.is_exact, bounds.lower - fitted, np.nan)
        return {"fitted": fitted, "residual": residual, "quantile_residual": normal}

    def log_score(self, at: Evaluated) -> Vector:
        likelihood = self.likelihood(at.frame, self._weights(at))
        return likelihood.function.values(likelihood.rows, at.predictors)

    def simulate(self, at: Evaluated, generator: np.random.Generator) -> Data:
        """Censoring times are kept where they were seen, and else drawn from their Kaplan-Meier curve."""
        spells = self._spells(at)
        curve, count = censoring_curve(spells), len(spells)
        reached = np.append(1, curve)[spells.ranks.stop] * generator.random(count)
        drawn = np.append(spells.ranks.grid, np.inf)[np.searchsorted(-curve, -reached)]
        limits = np.where(spells.event, drawn, spells.stop)
        times = self.distribution(at, at.predictors).rvs(count, generator)
        columns = np.minimum(times, limits), (times > limits).astype(float)
        series = [pl.Series(name, values) for name, values in zip(SIMULATED, columns, strict=True)]
        return replace(at.frame.data, frame=at.frame.data.frame.with_columns(series))

    def validate(self, training: Evaluated, held_out: Evaluated) -> dict[str, float]:
        distribution = self.distribution(held_out, held_out.predictors)

        def survival(times: Vector) -> Matrix:
            return np.array([distribution.sf(np.full(len(held_out.frame), time)) for time in times])

        seen, unseen = ((self._spells(at), self._weights(at)) for at in (training, held_out))
        return survival_measures(seen, unseen, -distribution.ppf(0.5), survival)

    def finish(self, result: Result, problem: Problem, fit: RegressionFit) -> Result:
        bounds = self.reader.read(self.family, problem.frame)
        statistics = {**result.statistics, "events": int((np.isfinite(bounds.lower) & np.isfinite(bounds.upper)).sum())}
        return replace(result, statistics=statistics, warnings=[*result.warnings, *_one_sided_groups(bounds, problem)])

    def _weights(self, at: Evaluated) -> Vector:
        return np.ones(len(at.frame)) if at.weights is None else at.weights

    def _spells(self, at: Evaluated) -> Spells:
        bounds = self.reader.read(self.family, at.frame)
        entry = None if bounds.entry is None else np.where(np.isinf(bounds.entry), 0, bounds.entry)
        return Spells(np.where(np.isinf(bounds.lower), 0, bounds.lower), bounds.is_exact.astype(np.int8), entry)

    def _values(self, at: Evaluated, predictors: Matrix) -> list[Vector]:
        values = self.family.values(predictors)
        if at.weights is not None and self.family.weights_are_precisions:
            values[1] = values[1] / np.sqrt(at.weights)
        return values

    def _mean(self, at: Evaluated, level: float) -> dict[str, Vector]:
        if self.family.mean_is_mu:
            return through_link(at, 0, self.family.model_links[0], level)
        return self._kept_positive(by_delta_method(at, partial(self.mean, at), level))

    def _quantile(self, at: Evaluated, probability: float, level: float) -> dict[str, Vector]:
        if not isinstance(self.family, Lifetime | LogNormal):
            return self._kept_positive(
                by_delta_method(at, lambda eta: self.distribution(at, eta).ppf(probability), level)
            )
        # With a location and a scale in log time, one standard quantile serves every row.
        standard = np.log(self.family.distribution(np.zeros(1), np.ones(1)).ppf(probability))

        def quantile(predictors: Matrix) -> Vector:
            location, scale = self._values(at, predictors)
            return np.asarray(np.exp(location + scale * standard))

        return on_log_scale(by_delta_method(at, quantile, level))

    def _kept_positive(self, part: dict[str, Vector]) -> dict[str, Vector]:
        return on_log_scale(part) if self.acts_on_log_time else part

    def _survival(self, at: Evaluated, time: float, level: float) -> dict[str, Vector]:
        """With the interval of log(-log S), which stays between 0 and 1."""

        def log_cumulative_hazard(predictors: Matrix) -> Vector:
            below, above = _tails(self.distribution(at, predictors), np.full(predictors.shape[1], time))
            total = np.where(below < 0.5, -np.log1p(-below), -np.log(above + _SMALLEST))
            return np.asarray(np.log(np.maximum(total, _SMALLEST)))

        part = by_delta_method(at, log_cumulative_hazard, level)
        with np.errstate(over="ignore"):
            estimate, upper, lower = (np.exp(-np.exp(part[name])) for name in ("estimate", "lower", "upper"))
        std_error = estimate * np.exp(part["estimate"]) * part["std_error"]
        return {"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper}


def _tails(distribution: Distribution, y: Vector) -> Matrix:
    """P(Y <= y) and P(Y > y), also at infinite y."""
    finite = np.where(np.isinf(y), 0.5, y)
    return np.where(np.isinf(y), [y > 0, y < 0], [distribution.cdf(finite), distribution.sf(finite)])


def _one_sided_groups(bounds: Bounds, problem: Problem) -> list[Notice]:
    notices = []
    for term in next(problem.predictors.of_type(Parametric))[1].terms:
        if len(term.variables) == 1 and (levels := (factor := term.variables[0]).levels):
            codes = problem.frame.codes(factor.node, levels)
            closed = [np.bincount(codes, np.isfinite(ends), len(levels)) for ends in (bounds.lower, bounds.upper)]
            if empty := [levels[at] for at in np.flatnonzero(np.minimum(*closed) == 0)]:
                message = f"Every row with {quoted(empty)} in '{factor.label}' is censored, on one side, "
                message += "so the effect of that level has no finite estimate."
                notices.append(Notice("no_events", message))
    return notices


@dataclass(frozen=True, eq=False)
class DaysAliveOutcome(CensoredOutcome):
    """Days alive and out of hospital: 0 after a death, and else `days` less the stay (Heller and others, 2024)."""

    reader: StayBounds

    @property
    def links(self) -> dict[str, Link]:
        return super().links | {"death": LOGIT}

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "parameters")

    @property
    def notes(self) -> list[str]:
        return [f"A response prediction is the mean number of days alive and out of hospital, of {self.reader.days}."]

    def likelihood(self, frame: ModelFrame, weights: Vector) -> CensoredLikelihood:
        stays = super().likelihood(frame, weights)
        return replace(stays, response={**stays.response, "died": self.reader.deaths(frame).astype(float)})

    def ratio_type(self, parameter: str) -> str | None:
        return "odds" if parameter == "death" else super().ratio_type(parameter)

    def mean(self, at: Evaluated, predictors: Matrix) -> Vector:
        """P(alive) times the integral of the stay's distribution function, with nodes that crowd towards 0."""
        stay, days, count = self.distribution(at, predictors), self.reader.days, predictors.shape[1]
        nodes = zip(*uniform_rule(_NODES_OVER_DAYS), strict=True)
        home = sum(3 * weight * node**2 * stay.cdf(np.full(count, days * node**3)) for node, weight in nodes)
        return np.asarray(special.expit(-predictors[-1]) * days * home)

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """The quantile residual is that of a survivor's stay."""
        columns, bounds = super().observations(at, generator), self.reader.read(self.family, at.frame)
        home = np.where(np.isinf(bounds.upper), 0, self.reader.days - np.maximum(bounds.lower, 0))
        normal = np.where(self.reader.deaths(at.frame), np.nan, columns["quantile_residual"])
        return columns | {"residual": home - columns["fitted"], "quantile_residual": normal}

    def _mean(self, at: Evaluated, level: float) -> dict[str, Vector]:
        part = by_delta_method(at, partial(self.mean, at), level)
        return part | {end: np.clip(part[end], 0, self.reader.days) for end in ("lower", "upper")}
