"""The response's side of a regression: how it is read, its likelihood, and what can be predicted of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.links import IDENTITY, Link
from core.linalg.design import Design
from core.linalg.symmetric import Inverse
from core.result import Capability, PredictionOptions, PredictionType, Result
from core.stored import Storable

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit
    from core.models.regression.problem import Problem


@dataclass(frozen=True, eq=False)
class Evaluated:
    """A fit on some rows: those of the fit, or new ones."""

    frame: ModelFrame
    design: Design
    coefficients: Vector
    covariance: Inverse | None
    phi: float
    """The scale of a GLM, else 1."""
    df: float
    """Of t intervals; infinite for normal ones."""
    weights: Vector | None = field(default=None)

    @cached_property
    def predictors(self) -> Matrix:
        return self.design.predictors(self.coefficients)

    @cached_property
    def covariances(self) -> Matrix:
        """Of each row's predictors, of shape (K, K, n); NaN for an estimator that has none."""
        if self.covariance is None:
            return np.full((self.design.n_predictors, *self.predictors.shape), np.nan)
        return self.covariance.row_covariances(self.design)

    def std_error(self, predictor: int) -> Vector:
        return np.asarray(np.sqrt(np.maximum(self.covariances[predictor, predictor], 0)))


class Outcome(Storable, ABC):
    """Subclasses are frozen dataclasses. One is made from the spec, and `learn` adds what the rows show."""

    absorbed: ClassVar[tuple[str, ...]] = ()
    """The parameters whose intercept something else replaces."""
    refused_covariances: ClassVar[tuple[str, ...]] = ()
    has_leverages: ClassVar[bool] = True
    constants_are_statistics: ClassVar[bool] = True
    """Whether a further parameter with only an intercept is reported among the statistics."""

    @property
    @abstractmethod
    def links(self) -> dict[str, Link]:
        """The parameters that have a predictor, in order, with their links."""

    @property
    @abstractmethod
    def variables(self) -> list[Node]:
        """A row in which one of these is missing cannot be fitted."""

    @property
    @abstractmethod
    def prediction_types(self) -> tuple[PredictionType, ...]:
        """Besides "link" and "terms", which every regression has."""

    @property
    def prediction_variables(self) -> list[Node]:
        """What a prediction needs besides the predictors' variables, such as strata."""
        return []

    @property
    def can_drift(self) -> list[bool]:
        """For each predictor, whether it is free of the response's units, so that separation can be looked for."""
        return [link is not IDENTITY for link in self.links.values()]

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Which of `simulate`, `log_score` and `validate` it has."""
        return frozenset()

    @property
    def constant_parameters(self) -> tuple[str, ...]:
        """Those learned from the rows that have only an intercept, such as thresholds."""
        return ()

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        """Those that `table` builds from the fit's rows."""
        return ()

    @property
    def notes(self) -> list[str]:
        return []

    @abstractmethod
    def check(self, schema: Schema) -> None: ...

    def learn(self, frame: ModelFrame) -> "Outcome":
        return self

    @abstractmethod
    def likelihood(self, frame: ModelFrame, weights: Vector) -> Likelihood:
        """Refuses a response that the distribution cannot have."""

    @abstractmethod
    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame: ...

    @abstractmethod
    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """The columns `fitted`, `residual` and `quantile_residual`."""

    def simulate(self, at: Evaluated, generator: np.random.Generator) -> Data:
        raise TypeError(f"{type(self).__name__} cannot simulate")

    def log_score(self, at: Evaluated) -> Vector:
        raise TypeError(f"{type(self).__name__} has no density for a row")

    def validate(self, training: Evaluated, held_out: Evaluated) -> dict[str, float]:
        """Its own measures for one fold of a cross-validation, such as a concordance."""
        raise TypeError(f"{type(self).__name__} has no measures of its own")

    def table(self, name: str, at: Evaluated) -> pl.DataFrame:
        raise TypeError(f"{type(self).__name__} has no tables of its own")

    def label(self, parameter: str, term: str) -> tuple[str, str]:
        """A coefficient's parameter and term, as tables show them."""
        return parameter, term

    def ratio_type(self, parameter: str) -> str | None:
        """What an exponentiated coefficient is a ratio of, if that means something."""
        return None

    def cluster_adjustment(self, n_clusters: int, n_rows: int, edf: float) -> float:
        return n_clusters / (n_clusters - 1)

    def finish(self, result: Result, problem: "Problem", fit: "RegressionFit") -> Result:
        """Add what is particular to this outcome, such as a baseline hazard, to the common result."""
        return result
