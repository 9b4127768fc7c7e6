"""Least squares on pseudo-observations, and the covariance that allows for their dependence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Schema
from core.errors import InputError
from core.estimators.sandwich import CovarianceType
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.families.exponential import Gaussian
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.links import LINKS, Link
from core.linalg.symmetric import Inverse
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows, through_link
from core.models.regression.summary.inference import Inference
from core.models.survival.jackknife import Estimand, Jackknife
from core.result import Capability, PredictionOptions, PredictionType

_MOST_INFLUENCES = 40_000_000


@dataclass(frozen=True, eq=False)
class PseudoLikelihood(GlmLikelihood):
    def start(self) -> Matrix:
        """From the mean, as single pseudo-observations lie outside the range of most links."""
        y = self.response["y"]
        return np.full((1, len(y)), self.family.model_links[0].forward(y.mean()))


@dataclass(frozen=True, eq=False)
class PseudoOutcome(Outcome):
    reader: SurvivalReader
    estimand: Estimand
    horizon: float
    cause: str | None
    link: str

    @property
    def links(self) -> dict[str, Link]:
        return {"mu": LINKS[self.link]}

    @property
    def variables(self) -> list[Node]:
        return self.reader.variables

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response",)

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["validate"])

    def check(self, schema: Schema) -> None:
        if self.reader.start:
            raise InputError("Pseudo-observations are biased under delayed entry. Use Surv(time, event).")
        self.reader.check(schema)

    def learn(self, frame: ModelFrame) -> "PseudoOutcome":
        outcome = replace(self, reader=self.reader.learn(frame, self.cause))
        spells, time = outcome.reader.read(frame), self.reader.stop.text
        self.reader.require_events(spells)
        if self.horizon > (last := spells.stop.max()) and not spells.event[spells.stop == last].all():
            raise InputError(f"The horizon is after the last time in '{time}', {last:g}. Lower it.", field="horizon")
        jackknife = outcome.jackknife(frame)
        if np.ptp(jackknife.outcomes[jackknife.is_complete]) == 0:
            message = f"At {self.horizon:g} in '{time}', every known outcome is the same. Choose another horizon."
            raise InputError(message, field="horizon", code="no_events")
        return outcome

    def jackknife(self, frame: ModelFrame) -> Jackknife:
        return Jackknife(self.reader.read(frame), self.estimand, self.horizon)

    def likelihood(self, frame: ModelFrame, weights: Vector) -> PseudoLikelihood:
        return PseudoLikelihood(Gaussian(self.link), {"y": self.jackknife(frame).pseudo_observations()}, weights)

    def ratio_type(self, parameter: str) -> str | None:
        if self.link == "log":
            return "time" if self.estimand == "rmst" else "risk"
        return {"logit": "odds", "cloglog": "hazard" if self.estimand == "incidence" else None}.get(self.link)

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        return prediction_rows(at.frame, [through_link(at, 0, LINKS[self.link], options.level)])

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        y, fitted = self.jackknife(at.frame).pseudo_observations(), LINKS[self.link].inverse(at.predictors[0])
        unknown = np.full(len(y), np.nan)
        return {"fitted": fitted, "residual": y - fitted, "quantile_residual": unknown, "pseudo_observation": y}

    def validate(self, training: Evaluated, held_out: Evaluated) -> dict[str, float]:
        residuals = self.observations(held_out, np.random.default_rng(0))["residual"]
        return {"pseudo_squared_error": float(np.mean(residuals**2))}


@dataclass(frozen=True, eq=False)
class PseudoFit(RegressionFit):
    @property
    def deferred_plots(self) -> tuple[str, ...]:
        """Pseudo-observations have no distribution to compare with."""
        return tuple(name for name in super().deferred_plots if name not in ("qq", "worm"))


@dataclass(frozen=True, eq=False, kw_only=True)
class PseudoInference(Inference):
    corrected: bool

    @property
    def test_df(self) -> float:
        return np.inf

    @cached_property
    def jackknife(self) -> Jackknife:
        return cast("PseudoOutcome", self.problem.outcome).jackknife(self.problem.frame)

    def satterthwaite(self) -> None:
        return None

    def covariance(self, kind: CovarianceType, cluster: str | None) -> Inverse:
        """The sandwich, of the coefficients that are not random effects. Penalties add their allowance for bias."""
        problem, bread = self.problem, self.unscaled_covariance
        design = problem.design
        dense = np.arange(design.size if design.large_factor else bread.n_dense)
        if design.n_rows * len(dense) > _MOST_INFLUENCES:
            message = f"Rows times coefficients may be at most {_MOST_INFLUENCES:,}. Use fewer terms or a lower k."
            raise InputError(message, code="too_large")
        link, jackknife, eta = problem.outcome.links["mu"], self.jackknife, self.predictors[0]
        columns = bread @ np.eye(design.size, len(dense))
        multipliers = design.raw.to_sparse(0) @ design.transform.to_raw(columns) * link.slope(eta)[:, None]
        influence = multipliers * (jackknife.pseudo_observations() - link.inverse(eta))[:, None]
        if self.corrected:
            influence += jackknife.through_censoring(multipliers)
        pulled = np.array([self.point.prior.precision.times(column) for column in columns.T])
        return bread.scaled(self.phi).given(dense, influence.T @ influence + self.phi * pulled @ columns)
