"""A likelihood with its random effects and smooths integrated out, as a likelihood of the fixed predictors."""

from dataclasses import dataclass, field, replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import NotFiniteError
from core.estimators.laplace import Laplace, Point
from core.estimators.selection.columns import row_weights
from core.estimators.smoothing import optimise
from core.likelihoods.likelihood import Likelihood, RowDerivatives
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.objective import Objective
from core.linalg.penalty import Penalties
from core.progress import silent


@dataclass(eq=False)
class Integrated(Likelihood):
    """Laplace's approximation, at the variance parameters that maximise it. It remembers where it last was."""

    inner: RowLikelihood
    design: Design
    penalties: Penalties
    _last: tuple[Matrix, Point] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.weights = row_weights(self.inner)

    def objective(self, design: Design) -> Objective:
        raise TypeError("An integrated likelihood has no objective of its own")

    def start(self) -> Matrix:
        return self.inner.start()

    def take(self, rows: Indices) -> "Integrated":
        return Integrated(self.inner.take(rows), self.design.take(rows), self.penalties)

    def point(self, predictors: Matrix) -> Point | None:
        """The modes and variance parameters, or None where they cannot be found."""
        if self._last and np.array_equal(self._last[0], predictors):
            return self._last[1]
        criterion, last = self._criterion(predictors), self._last and self._last[1]
        start = criterion.objective.at(last.coefficients if last else np.zeros(self.design.size))
        if not np.isfinite(start.value):
            return None
        try:
            optimum = optimise(criterion, start, silent, last.theta if last else None)
        except NotFiniteError:
            return None
        if not optimum.converged:
            return None
        self._last = predictors.copy(), optimum.point
        return optimum.point

    def value_under(self, other: Point, predictors: Matrix) -> float:
        """At the variance parameters and scale that other rows gave."""
        criterion = self._criterion(predictors)
        point = criterion.at(other.parameters, criterion.objective.at(other.coefficients))

        def fit(phi: float) -> float:
            saturated = self.inner.dispersion.saturated(phi)
            return float(point.penalised_value / phi + saturated + criterion.n_flat * np.log(phi) / 2)

        return point.value - fit(point.phi) + fit(other.phi)

    def slopes(self, predictors: Matrix) -> tuple[float, Matrix]:
        return self.derivatives(predictors)[:2]

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        """The weights hold the random effects fixed; `absorbed` gives what those take away."""
        point = self.point(predictors)
        if point is None:
            unknown = np.full(predictors.shape, np.nan)
            return RowDerivatives(np.nan, unknown, unknown * unknown[:, None])
        whole = predictors + self.design.multiply(point.coefficients)
        _, slopes, weights = self.inner.derivatives(whole)
        slopes = slopes / point.phi
        if not self.inner.is_quadratic:
            # The log-determinant changes with the weights: directly, and as the modes move.
            direct = self.inner.weight_gradient(whole, point.inverse.row_covariances(self.design))
            moved = self.design.multiply(point.mode.factor.solve(self.design.multiply_transposed(direct)))
            slopes -= (direct - np.einsum("abn,bn->an", weights, moved)) / 2
        return RowDerivatives(point.value, slopes, weights / point.phi)

    def absorbed(self, predictors: Matrix, columns: Matrix, owners: Indices) -> Matrix:
        """X'WZ (Z'WZ + S)^-1 Z'WX: the information about these columns that the random effects take."""
        point = self.point(predictors)
        if point is None or not len(columns):
            return np.zeros((len(columns), len(columns)))
        weights = self.inner.derivatives(predictors + self.design.multiply(point.coefficients)).weights
        pairs = zip(columns, owners, strict=True)
        shared: Vector = np.array([self.design.multiply_transposed(weights[owner] * x) for x, owner in pairs])
        return np.asarray(shared @ point.mode.factor.solve(shared.T) / point.phi)

    def _criterion(self, predictors: Matrix) -> Laplace:
        return Laplace(self.inner.objective(replace(self.design, offsets=predictors)), self.penalties)
