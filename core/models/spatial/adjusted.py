"""A regression on covariates whose spatial trends are removed, and its restricted coefficients."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.data import Data
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Name
from core.linalg.symmetric import DenseInverse
from core.models.refittable import Refittable
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import Problem
from core.progress import Run
from core.result import Capability, Prediction, PredictionOptions, PredictionType, VegaLite
from core.stored import Storable
from core.terms.parametric import Parametric


@dataclass(frozen=True, eq=False)
class SpatialTrends(Storable):
    region: Name
    regions: list[str]
    values: dict[str, Vector]
    """By covariate, its trend in each region."""

    def removed(self, data: Data) -> Data:
        frame, columns = ModelFrame(data, [self.region]), []
        codes = frame.codes(self.region, self.regions)
        for name, trend in self.values.items():
            known = as_number(data.column(name), Name(name)).to_numpy()
            columns.append(pl.Series(name, known - frame.in_place(trend[codes]), nan_to_null=True))
        return replace(data, frame=data.frame.with_columns(columns))


@dataclass(frozen=True, eq=False)
class SpatialPlusFit(Refittable):
    trends: SpatialTrends
    regression: RegressionFit
    covariances: pl.DataFrame
    """Of the coefficients as they are reported."""

    @property
    def capabilities(self) -> frozenset[Capability]:
        return self.regression.capabilities & {"refit", "predict", "simulate", "log_score"}

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return self.regression.prediction_types

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return self.regression.deferred_tables

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        return self.covariances if name == "covariance" else self.regression.table(name, self.trends.removed(data), run)

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return self.regression.deferred_plots

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        return self.regression.plot(name, self.trends.removed(data), run)

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        return self.regression.predict(self.trends.removed(data), options)

    def simulate(self, data: Data, generator: np.random.Generator) -> Data:
        simulated = self.regression.simulate(self.trends.removed(data), generator)
        observed = data.frame.select(list(self.trends.values))[_positions(simulated.rows, data.rows)]
        return replace(simulated, frame=simulated.frame.with_columns(observed))

    def log_score(self, data: Data) -> Vector:
        return self.regression.log_score(self.trends.removed(data))


def _positions(rows: Indices, among: Indices) -> Indices:
    order = np.argsort(among)
    return order[np.searchsorted(among, rows, sorter=order)]


def restricted(fit: RegressionFit, problem: Problem, field: Indices) -> RegressionFit:
    """A fit that is good only for its unpenalised coefficients, once the field is orthogonal to those of `mu`.

    They have flat priors, so restricting the field just moves its weighted projection into them.
    """
    design, blocks = fit.predictors.design(problem.frame), [own for _, _, own in fit.predictors.of_type(Parametric)]
    information = design.cross_product(problem.likelihood.information_weights(design.predictors(fit.coefficients)))
    size, main = int(np.concatenate(blocks).max()) + 1, blocks[0]
    loadings = np.eye(design.size, size)
    across = np.array([information @ loadings[:, at] for at in main])
    loadings[np.ix_(field, main)] = np.linalg.solve(across[:, main], across[:, field]).T
    covariance = fit.covariance and DenseInverse(loadings.T @ (fit.covariance @ loadings))
    return replace(fit, coefficients=fit.coefficients @ loadings, covariance=covariance, satterthwaite=None)
