"""The usual outcome: each row's response has a distribution from one family."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.distributions import OwnDistribution, log_density_of, tails_of
from core.likelihoods.families.continuous import wrapped
from core.likelihoods.family import Distribution, ExponentialFamily, Family
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.links import IDENTITY, LOG, LOGIT, Link
from core.likelihoods.rows import RowLikelihood
from core.models.regression.outcomes.frequencies import count_frequencies
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.parameter_limits import explain_limits
from core.models.regression.outcomes.predictions import (
    by_delta_method,
    on_log_scale,
    prediction_rows,
    through_link,
    without_errors,
)
from core.models.regression.outcomes.response import ResponseReader
from core.result import Capability, Notice, PredictionOptions, PredictionType, Result

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit
    from core.models.regression.problem import Problem


@dataclass(frozen=True, eq=False)
class FamilyOutcome(Outcome):
    family: Family
    reader: ResponseReader
    is_glm: bool
    """Whether only `mu` has a predictor, with any scale estimated as R's `glm` does."""

    @property
    def links(self) -> dict[str, Link]:
        pairs = list(zip(self.family.parameters, self.family.model_links, strict=True))
        return {parameter.name: link for parameter, link in (pairs[:1] if self.is_glm else pairs)}

    @property
    def variables(self) -> list[Node]:
        return self.reader.variables

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        has_quantiles = self.family.has_likelihood and not self.family.has_trials
        return ("response", "parameters", "quantile") if has_quantiles else ("response", "parameters")

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(("simulate", "log_score") if self.family.has_likelihood else ())

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return ("expected_frequencies",) if self.family.has_likelihood and self.family.support.is_discrete else ()

    @property
    def notes(self) -> list[str]:
        levels = self.reader.levels
        return [f"'{levels[1]}' counts as success in '{self.reader.node.text}'."] if levels else []

    def check(self, schema: Schema) -> None:
        self.reader.check(self.family, schema)

    def learn(self, frame: ModelFrame) -> "FamilyOutcome":
        return replace(self, reader=self.reader.learn(frame))

    def likelihood(self, frame: ModelFrame, weights: Vector) -> RowLikelihood:
        response, weights = self.reader.read(self.family, frame, weights)
        self.family.check_response(response)
        if self.is_glm and isinstance(self.family, ExponentialFamily):
            return GlmLikelihood(self.family, response, weights)
        return RowLikelihood(self.family, response, weights)

    def ratio_type(self, parameter: str) -> str | None:
        link = self.links[parameter]
        if link is LOGIT and parameter != "sigma":
            return "odds"
        if link is LOG and parameter == "mu":
            return "risk" if self.family.has_trials else "rate"
        return None

    def cluster_adjustment(self, n_clusters: int, n_rows: int, edf: float) -> float:
        is_least_squares = self.is_glm and self.family.name == "gaussian" and self.links["mu"] is IDENTITY
        by_rows = (n_rows - 1) / max(n_rows - edf, 1e-300) if is_least_squares else 1
        return by_rows * super().cluster_adjustment(n_clusters, n_rows, edf)

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if options.type == "parameters":
            parts = [through_link(at, row, link, options.level) for row, link in enumerate(self.links.values())]
            parts += [without_errors(values) for values in self.values(at, at.predictors)[len(parts) :]]
            return prediction_rows(at.frame, parts, parameter=[each.name for each in self.family.parameters])
        if options.probabilities:
            parts = [self._quantile(at, probability, options.level) for probability in options.probabilities]
            return prediction_rows(at.frame, parts, probability=options.probabilities)
        if self.family.mean_is_mu:
            return prediction_rows(at.frame, [through_link(at, 0, self.family.model_links[0], options.level)])
        mean = by_delta_method(at, partial(self.mean, at), options.level)
        if not np.isfinite(mean["estimate"]).all():
            message = "Where the estimate is missing, the fitted tail is too heavy for a mean. Ask for a 'quantile'."
            at.frame.warnings.append(Notice("no_mean", message))
        is_positive = not self.family.support.has_negatives and self.links["mu"] is LOG
        return prediction_rows(at.frame, [on_log_scale(mean) if is_positive else mean])

    def values(self, at: Evaluated, predictors: Matrix) -> list[Vector]:
        """Every parameter of the family, on its own scale."""
        values = self.family.values(predictors)
        if len(values) < len(self.family.parameters):
            values.append(np.full(predictors.shape[1], np.sqrt(at.phi)))
        if at.weights is not None and self.family.weights_are_precisions:
            values[1] = values[1] / np.sqrt(at.weights)
        return values

    def mean(self, at: Evaluated, predictors: Matrix) -> Vector:
        return self.family.mean(*self.values(at, predictors))

    def observed(self, at: Evaluated) -> tuple[Vector, Vector | None, Distribution]:
        """The response (as a count where there are trials), the trials, and the response's distribution."""
        weights = np.ones(len(at.frame)) if at.weights is None else at.weights
        response = dict(self.reader.read(self.family, at.frame, weights)[0])
        y, trials = response.pop("y"), response.get("trials")
        distribution = self.family.distribution(*self.values(at, at.predictors), **response)
        return y if trials is None else np.round(y * trials), trials, distribution

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        y, trials, distribution = self.observed(at)
        fitted = self.mean(at, at.predictors)
        normal = np.full(len(y), np.nan)
        with np.errstate(all="ignore"):
            if self.family.has_likelihood:
                normal = quantile_residuals(distribution, y, generator, discrete=self.family.support.is_discrete)
            residual = (y if trials is None else y / trials) - fitted
        residual = wrapped(residual) if self.family.is_circular else residual
        return {"fitted": fitted, "residual": residual, "quantile_residual": normal}

    def simulate(self, at: Evaluated, generator: np.random.Generator) -> Data:
        _, trials, distribution = self.observed(at)
        return self.reader.with_simulated(at.frame.data, distribution.rvs(len(at.frame), generator), trials)

    def log_score(self, at: Evaluated) -> Vector:
        y, _, distribution = self.observed(at)
        return log_density_of(distribution, y)

    def table(self, name: str, at: Evaluated) -> pl.DataFrame:
        y, _, distribution = self.observed(at)
        return count_frequencies(y, np.ones(len(y)) if at.weights is None else at.weights, distribution)

    def finish(self, result: Result, problem: "Problem", fit: "RegressionFit") -> Result:
        return explain_limits(result, self.family, problem, fit) if fit.undetermined else result

    def _quantile(self, at: Evaluated, probability: float, level: float) -> dict[str, Vector]:
        def quantile(predictors: Matrix) -> Vector:
            return np.asarray(self.family.distribution(*self.values(at, predictors)).ppf(probability))

        if self.family.support.is_discrete or self.is_glm:
            return without_errors(quantile(at.predictors))
        return by_delta_method(at, quantile, level)


def quantile_residuals(
    distribution: Distribution, y: Vector, generator: np.random.Generator, *, discrete: bool
) -> Vector:
    """Normal scores of the response, randomised within a discrete step or an atom (Dunn and Smyth, 1996)."""
    below, above = tails_of(distribution, y)
    if discrete or isinstance(distribution, OwnDistribution):
        share = generator.random(len(y)) * distribution.pmf(y)
        below, above = below - share, above + share
    smallest = np.finfo(float).tiny
    return np.asarray(np.sign(above - below) * special.ndtri(np.maximum(np.minimum(below, above), smallest)))
