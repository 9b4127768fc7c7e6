"""A fitted regression: predictions, simulation and the tables that are built on request."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.estimators.sandwich import leverages
from core.estimators.uncertainty import Satterthwaite
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.linalg.symmetric import Inverse
from core.models.refittable import Refittable
from core.models.regression.mixed.effects import drawn_effects, mixed_terms, prior_covariances, random_effect_table
from core.models.regression.mixed.marginal import marginal_prediction
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows
from core.models.regression.plots.drawing import draw, plot_names
from core.models.regression.problem import RowChoice
from core.numerics.wald import interval
from core.progress import Run
from core.result import Capability, Prediction, PredictionOptions, PredictionType, VegaLite, tidy
from core.terms.parametric import Parametric
from core.terms.predictors import Predictors
from core.terms.term import Effect, Term

_MOST_COVARIANCE_ROWS = 25_000_000


@dataclass(frozen=True, eq=False)
class RegressionFit(Refittable):
    outcome: Outcome
    predictors: Predictors
    rows: RowChoice
    memory: dict[str, Any]
    """What the formula's functions learned from the fit's rows."""
    coefficients: Vector
    covariance: Inverse | None = None
    """None for an estimator that gives no errors."""
    phi: float = 1.0
    df: float = np.inf
    """Of t tests; infinite for normal ones."""
    theta: Vector = field(default_factory=lambda: np.zeros(0))
    """The parameters of `predictors.penalties`."""
    unscaled_covariance: Inverse | None = None
    """The inverse information, kept where `covariance` is not phi times it."""
    undetermined: Sequence[tuple[str, str]] = ()
    """The parameter and name of each coefficient that separation leaves without an error."""
    unit: str | None = None
    satterthwaite: Satterthwaite | None = None

    @property
    def capabilities(self) -> frozenset[Capability]:
        own: set[Capability] = {"refit", "predict", "contrasts"} if self.covariance else {"refit", "predict"}
        return self.outcome.capabilities | own

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return (*self.outcome.prediction_types, "link", "terms")

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        has = {"random_effects": any(mixed_terms(self.predictors)), "covariance": self.covariance, "observations": True}
        return (*(name for name, is_there in has.items() if is_there), *self.outcome.deferred_tables)

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return plot_names(self)

    @property
    def resampling_unit(self) -> str | None:
        return self.unit

    def degrees_of_freedom(self, contrasts: Matrix) -> Vector:
        """For t tests of each row of `contrasts`, whose columns are the coefficients."""
        return (
            self.satterthwaite.degrees_of_freedom(contrasts) if self.satterthwaite else np.full(len(contrasts), self.df)
        )

    def on_new_rows(self, data: Data, *, random: bool = True, also: Sequence[Node] = ()) -> Evaluated:
        variables = [*self.predictors.variables(random=random), *self.outcome.prediction_variables, *also]
        return self._evaluated(ModelFrame(data, variables, self.memory), None, random=random)

    def on_observed_rows(self, data: Data) -> Evaluated:
        """On the rows that have a response and a weight too."""
        frame = self.rows.frame(data, [*self.outcome.variables, *self.predictors.variables()], self.memory)
        return self._evaluated(frame, self.rows.weights_of(frame), random=True)

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        integrated = [term for term in self.predictors.terms if term.is_random and options.random_effects == "marginal"]
        also = [node for term in integrated for node in term.prior_variables]
        at = self.on_new_rows(data, random=options.random_effects is True, also=also)
        if options.type == "link":
            rows = prediction_rows(at.frame, [interval(at.predictors[0], at.std_error(0), options.level, self.df)])
        elif options.type == "terms":
            rows = self._terms(at.frame, options)
        elif integrated:
            rows = marginal_prediction(self.outcome, at, prior_covariances(self, at.frame), options)
        else:
            rows = self.outcome.predict(at, options)
        return Prediction(rows, list(dict.fromkeys(at.frame.warnings)))

    def simulate(self, data: Data, generator: np.random.Generator) -> Data:
        """Random effects are drawn anew, as lme4 does."""
        return self.outcome.simulate(
            replace(self.on_observed_rows(data), coefficients=drawn_effects(self, generator)), generator
        )

    def log_score(self, data: Data) -> Vector:
        at = self.on_observed_rows(data)
        return at.frame.in_place(self.outcome.log_score(at))

    def validate(self, training: Data, held_out: Data) -> dict[str, float]:
        return self.outcome.validate(self.on_observed_rows(training), self.on_observed_rows(held_out))

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        if name == "covariance":
            return self._covariance_table()
        if name == "random_effects":
            return random_effect_table(self)
        at = self.on_observed_rows(data)
        if name in self.outcome.deferred_tables:
            return self.outcome.table(name, at)
        columns = self.outcome.observations(at, run.generator())
        return tidy(row=at.frame.data.rows, **columns, leverage=self.leverages(at))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        return draw(self, name, data, run)

    def leverages(self, at: Evaluated) -> Vector:
        if self.covariance is None or at.weights is None or not self.outcome.has_leverages:
            return np.full(len(at.frame), np.nan)
        inverse = self.unscaled_covariance or self.covariance.scaled(1 / self.phi)
        return leverages(self.outcome.likelihood(at.frame, at.weights), at.design, at.predictors, inverse)

    def covariance_of(self, coefficients: Vector) -> Matrix:
        if self.covariance is None:
            return np.broadcast_to(np.nan, (len(coefficients), len(coefficients)))
        return self.covariance.block(coefficients)

    def _evaluated(self, frame: ModelFrame, weights: Vector | None, *, random: bool) -> Evaluated:
        design = self.predictors.design(frame, random=random)
        return Evaluated(frame, design, self.coefficients, self.covariance, self.phi, self.df, weights)

    def _terms(self, frame: ModelFrame, options: PredictionOptions) -> pl.DataFrame:
        parameters: list[str] = []
        effects: list[Effect] = []
        for parameter, term, own in self.predictors.of_type(Term):  # type: ignore[type-abstract]
            if term.is_random and options.random_effects is not True:
                continue
            if term.is_sparse:
                strips = [term.strips(frame) if other is term else [] for other in self.predictors.terms]
                design = replace(self.predictors.assemble(strips, frame), offsets=None)
                alone = Evaluated(frame, design, self.coefficients, self.covariance, self.phi, self.df)
                for at in sorted(self.predictors.parameters.index(parameter) + step for step in term.reach):
                    effects.append(Effect(term.label, alone.predictors[at], alone.std_error(at)))
                    parameters.append(self.predictors.parameters[at])
            elif isinstance(term, Parametric) and self.covariance and self.predictors.large_factor:
                effects += term.effects_among(frame, self.coefficients, self.covariance, own)
            else:
                effects += term.effects(frame, self.coefficients[own], self.covariance_of(own))
            parameters += [parameter] * (len(effects) - len(parameters))
        parts = [interval(effect.estimate, effect.std_error, options.level, self.df) for effect in effects]
        return prediction_rows(frame, parts, parameter=parameters, term=[effect.label for effect in effects])

    def _covariance_table(self) -> pl.DataFrame:
        blocks = list(self.predictors.of_type(Parametric))
        labels = [(parameter, name) for parameter, term, _ in blocks for name in term.names]
        if len(labels) ** 2 > _MOST_COVARIANCE_ROWS:
            raise InputError(f"The covariance table would have {len(labels) ** 2:,} rows.", code="too_large")
        covariance = self.covariance_of(np.concatenate([own for _, _, own in blocks]))
        cuts = np.cumsum([len(own) for _, _, own in blocks])[:-1]
        for _ in range(2):
            parts = zip(blocks, np.split(covariance, cuts), strict=True)
            covariance = np.concatenate([term.to_user(part) for (_, term, _), part in parts]).T
        known = np.concatenate([term.kept for _, term, _ in blocks])
        known &= np.array([label not in self.undetermined for label in labels], bool)
        first, second = np.divmod(np.arange(len(labels) ** 2), len(labels))
        shown = [self.outcome.label(*label) for label in labels]
        parameters, names = (pl.Series([label[part] for label in shown], dtype=pl.String) for part in (0, 1))
        return tidy(
            parameter=parameters.gather(first),
            term=names.gather(first),
            other_parameter=parameters.gather(second),
            other=names.gather(second),
            covariance=np.where(np.outer(known, known), covariance, np.nan).ravel(),
        )
