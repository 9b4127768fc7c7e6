"""Two responses as one outcome, so that every term and estimator of a regression serves a copula model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.copulas.joined import DEPENDENCE, JoinedFamily, JoinedLikelihood
from core.likelihoods.copulas.rows import copula_function
from core.likelihoods.links import Link
from core.models.regression.censored.outcome import CensoredOutcome
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import by_delta_method, prediction_rows, through_link
from core.models.regression.problem import Problem
from core.numerics.wald import interval
from core.plots.marks import histogram
from core.result import Capability, Notice, PredictionOptions, PredictionType, Result, tidy

MarginOutcome: TypeAlias = FamilyOutcome | CensoredOutcome
_MOST_TIMES = 50
_INDEPENDENT_TAU = 1e-3
_SMALLEST = 1e-300


@dataclass(frozen=True, eq=False)
class _OneMargin(Evaluated):
    own: slice = field(kw_only=True)

    @cached_property
    def predictors(self) -> Matrix:
        return self.design.predictors(self.coefficients)[self.own]

    @cached_property
    def covariances(self) -> Matrix:
        if self.covariance is None:
            return np.full((len(self.predictors), *self.predictors.shape), np.nan)
        return self.covariance.row_covariances(self.design)[self.own, self.own]


@dataclass(frozen=True, eq=False)
class CopulaOutcome(Outcome):
    has_leverages = False

    family: JoinedFamily
    margins: tuple[MarginOutcome, MarginOutcome]
    names: tuple[str, str]
    is_competing: bool
    """Whether each time censors the other, so that only the earlier is seen."""
    given: Matrix | None = None
    """The margins' predictors in the fit's rows, while the dependence is fitted alone."""

    @property
    def links(self) -> dict[str, Link]:
        return {each.name: each.link for each in self.family.parameters[0 if self.given is None else -1 :]}

    @property
    def variables(self) -> list[Node]:
        return [node for margin in self.margins for node in margin.variables]

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        is_continuous = not any(margin.family.has_trials for margin in self.margins)
        return ("response", "parameters", "quantile", "survival") if is_continuous else ("response", "parameters")

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["log_score"])

    @property
    def notes(self) -> list[str]:
        first, second = self.names
        notes = [f"Parameters ending in _1 are those of '{first}', and in _2 those of '{second}'."]
        if self.is_competing:
            notes.append("Only the earlier time is seen, so their dependence rests on the assumed families and copula.")
        return [*notes, *(note for margin in self.margins for note in margin.notes)]

    def check(self, schema: Schema) -> None:
        for at, margin in enumerate(self.margins):
            with blaming(f"responses/{at}/formula"):
                margin.check(schema)

    def learn(self, frame: ModelFrame) -> "CopulaOutcome":
        return replace(self, margins=(self.margins[0].learn(frame), self.margins[1].learn(frame)))

    def likelihood(self, frame: ModelFrame, weights: Vector) -> JoinedLikelihood:
        rows = {} if self.given is None else {f"given_{at}": values for at, values in enumerate(self.given)}
        for number, (margin, name) in enumerate(zip(self.margins, self.names, strict=True), 1):
            if isinstance(margin, CensoredOutcome):
                bounds = margin.reader.read(margin.family, frame)
                lower, upper = bounds.lower, bounds.upper
                frame.data.require(np.isfinite(lower) | np.isfinite(upper), f"'{name}' needs at least one finite bound")
            else:
                response = margin.likelihood(frame, np.ones(len(frame))).response
                if "trials" in response:
                    raise InputError(f"In a copula, the binomial response '{name}' must be 0 or 1, with no trials.")
                lower = upper = response["y"]
            rows |= self.family.margin_rows(number, lower, upper)
        return JoinedLikelihood(self.family, rows, weights)

    def ratio_type(self, parameter: str) -> str | None:
        name, _, number = parameter.rpartition("_")
        return self.margins[int(number) - 1].ratio_type(name) if name else None

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if options.times:
            return self._survival(at, options.times, options.level)
        if options.type == "parameters":
            parts = [through_link(at, row, link, options.level) for row, link in enumerate(self.links.values())]
            measures = self._measures(at.predictors[-1], at.std_error(-1), options.level)
            return prediction_rows(at.frame, [*parts, *measures.values()], parameter=[*self.links, *measures])
        tables = [
            margin.predict(own, options).insert_column(1, pl.lit(name).alias("response"))
            for margin, own, name in zip(self.margins, self._each_margin(at), self.names, strict=True)
        ]
        return pl.concat(tables).sort("row", maintain_order=True)

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """The first response's columns, the second's with the ending _2, and each row's Kendall's tau."""
        first, second = (
            margin.observations(own, generator) for margin, own in zip(self.margins, self._each_margin(at), strict=True)
        )
        if self.is_competing:
            # A margin's own would assume that its censoring says nothing about it.
            first["quantile_residual"] = self._residuals_of_earlier(at, generator)
            del second["quantile_residual"]
        tau = self.family.dependence(at.predictors[-1])["kendall_tau"]
        return first | {f"{name}_2": values for name, values in second.items()} | {"kendall_tau": tau}

    def log_score(self, at: Evaluated) -> Vector:
        return self.likelihood(at.frame, np.ones(len(at.frame))).row_values(at.predictors)

    def finish(self, result: Result, problem: Problem, fit: RegressionFit) -> Result:
        if self.given is not None:
            return result
        eta, weights = problem.design.predictors(fit.coefficients)[-1], problem.likelihood.weights
        measures = {DEPENDENCE: self.family.copula.link.inverse(eta), **self.family.dependence(eta)}
        means = {name: float(np.average(values, weights=weights)) for name, values in measures.items()}
        tau, warnings, plots = measures["kendall_tau"], list(result.warnings), dict(result.plots)
        if self.family.copula.can_rotate and np.abs(tau).max() < _INDEPENDENT_TAU:
            warnings = [each for each in warnings if not (each.code == "separation" and _only_dependence(fit))]
            message = "The dependence is estimated as none, at the edge of this copula's range. Try another rotation."
            warnings.append(Notice("parameter_at_limit", message))
        if np.ptp(tau) > 1e-9:
            plots["kendall_tau"] = histogram(tau, "Kendall's tau", title="The dependence in each row")
        table = tidy(
            measure=list(measures),
            estimate=list(means.values()),
            minimum=[float(values.min()) for values in measures.values()],
            maximum=[float(values.max()) for values in measures.values()],
        )
        statistics = {**result.statistics, **{name: means[name] for name in list(means)[1:]}}
        tables = {**result.tables, "dependence": table}
        return replace(result, statistics=statistics, tables=tables, warnings=warnings, plots=plots)

    def _residuals_of_earlier(self, at: Evaluated, generator: np.random.Generator) -> Vector:
        """Normal scores of the earlier of the two times, drawn from beyond it where neither was seen."""
        first, second = (
            each.reader.read(each.family, at.frame) for each in self.margins if isinstance(each, CensoredOutcome)
        )
        share = np.where(first.is_exact | second.is_exact, 1, 1 - generator.random(len(at.frame)))
        return np.asarray(-special.ndtri_exp(self._log_survival(at.predictors, (first.lower,) * 2) + np.log(share)))

    def _each_margin(self, at: Evaluated) -> list[Evaluated]:
        shared = at.frame, at.design, at.coefficients, at.covariance, at.phi, at.df
        return [_OneMargin(*shared, own=place) for place in self.family.places]

    def _measures(self, eta: Vector, std_error: Vector, level: float) -> dict[str, dict[str, Vector]]:
        """Each is monotone in the predictor, whose interval it inherits."""
        linear, step = interval(eta, std_error, level), 1e-4
        points = eta, linear["lower"], linear["upper"], eta - step, eta + step
        with np.errstate(all="ignore"):
            centre, low, high, behind, ahead = (self.family.dependence(point) for point in points)
        return {
            name: {
                "estimate": centre[name],
                "std_error": np.abs(ahead[name] - behind[name]) / (2 * step) * std_error,
                "lower": np.minimum(low[name], high[name]) + 0 * std_error,
                "upper": np.maximum(low[name], high[name]) + 0 * std_error,
            }
            for name in centre
        }

    def _survival(self, at: Evaluated, times: list[float], level: float) -> pl.DataFrame:
        """P(first > time, second > other_time) for each two times; a null time puts no condition on its response."""
        if len(times) > _MOST_TIMES:
            raise InputError(f"A joint survival function takes at most {_MOST_TIMES} times.", field="times")
        pairs = [pair for pair in product([*times, None], repeat=2) if pair != (None, None)]
        parts = []
        for pair in pairs:
            # On the scale log(-log S) the interval stays between 0 and 1.
            part = by_delta_method(at, lambda eta, pair=pair: np.log(-self._log_survival(eta, pair)), level)  # type: ignore[misc]
            with np.errstate(over="ignore"):
                estimate, upper, lower = (np.exp(-np.exp(part[name])) for name in ("estimate", "lower", "upper"))
            std_error = estimate * np.exp(part["estimate"]) * part["std_error"]
            parts.append({"estimate": estimate, "std_error": std_error, "lower": lower, "upper": upper})
        first, second = (pl.Series(side, dtype=pl.Float64) for side in zip(*pairs, strict=True))
        return prediction_rows(at.frame, parts, time=first.to_list(), other_time=second.to_list())

    def _log_survival(self, predictors: Matrix, times: tuple[float | Vector | None, ...]) -> Vector:
        family, n_rows, rows, log_odds = self.family, predictors.shape[1], dict[str, Vector](), []
        for number, (margin, place, flip) in enumerate(
            zip(family.margins, family.places, family.flips, strict=True), 1
        ):
            distribution, time = margin.distribution(*margin.values(predictors[place])), times[number - 1]
            at = np.full(n_rows, 0.0 if time is None else time)
            tails = np.array([0 * at, 0 * at + 1] if time is None else [distribution.cdf(at), distribution.sf(at)])
            below, above = np.log(np.maximum(tails, _SMALLEST))
            log_odds.append(above - below if flip else below - above)
            rows |= {f"is_exact_{number}": np.zeros(n_rows, bool), f"is_above_{number}": np.full(n_rows, not flip)}
        values = copula_function(family.copula).values(rows, np.array([*log_odds, predictors[-1]]))
        return np.minimum(values, -_SMALLEST)


def _only_dependence(fit: RegressionFit) -> bool:
    return all(parameter == DEPENDENCE for parameter, _ in fit.undetermined)
