"""Mean bias reduction for a GLM (Firth, 1993), and with a penalty S (Kemp and Kosmidis, 2024).

Firth's adjustment is a = X' (phi h d' / d) / 2, for leverages h and the slope d of the inverse link. With
V = (X'WX + S)^-1, the adjusted equations are

    score - S b + (I - S V)(a + S b) = score + a - S V a - S V S b = 0.

With h and V held fixed, they are the gradient of a penalised likelihood. So the Newton loop solves them, in turns
with an update of h and V.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import NotFiniteError
from core.estimators.laplace import Laplace, Point
from core.estimators.likelihood_fit import LikelihoodFit, starting_point
from core.estimators.newton import Mode, Prior, maximise, shifted
from core.likelihoods.family import ExponentialFamily, Response
from core.likelihoods.glm import GlmLikelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.linalg.symmetric import Entries
from core.numerics.autodiff import Array, RowFunction, jnp
from core.progress import Progress

_MOST_ROUNDS = 500
_TOLERANCE = 1e-13
"""On the squared length of a round's move, in standard errors."""
_FLATTEST = 1e-100


@cache
def _adjusted_function(family: ExponentialFamily) -> RowFunction:
    def adjusted(rows: Response, eta: Array) -> Array:
        slope = jnp.abs(family.model_links[0].slope(eta))
        deviance = family.unit_deviance(rows["y"], *family.natural([eta])) + rows.get("constant", 0)
        return rows["pull"] * jnp.log(jnp.where(slope > _FLATTEST, slope, _FLATTEST)) - deviance / 2

    return RowFunction(adjusted)


@dataclass(frozen=True, eq=False)
class _AdjustedLikelihood(GlmLikelihood):
    """Adds pull * log|d| to each row, whose slope is the row's share of Firth's adjustment."""

    pull: Vector

    @property
    def function(self) -> RowFunction:
        return _adjusted_function(self.family)

    @cached_property
    def rows(self) -> Response:
        multipliers = 1.0 if self.multipliers is None else np.where(self.multipliers > 0, self.multipliers, 1)
        return {**super().rows, "pull": self.pull / multipliers}


def reduce_bias(
    likelihood: GlmLikelihood, design: Design, penalties: Penalties, theta: Vector, progress: Progress
) -> LikelihoodFit:
    """At the smoothing parameters `theta`. The point's prior holds the penalty that remains, S V S."""
    objective, penalty = likelihood.objective(design), penalties.entries(theta)
    coefficients = starting_point(objective, likelihood.start(), design, penalties).coefficients
    for rounds in range(1, _MOST_ROUNDS + 1):
        progress(1 - 0.8**rounds, "reducing bias")
        adjusted, prior = _adjustment(likelihood, design, penalty, coefficients)
        inner = adjusted.objective(design)
        mode = maximise(inner, inner.at(coefficients), prior)
        move, coefficients = mode.coefficients - coefficients, mode.coefficients
        has_scale = likelihood.dispersion.is_estimated
        unit = likelihood.dispersion.unit(likelihood.value(design.predictors(coefficients))) if has_scale else 1.0
        is_settled = move @ (mode.expansion.information @ move) < _TOLERANCE * (unit + 1e-3 * abs(mode.value))
        if is_settled or not mode.converged:
            break
    plain, remaining = objective.at(coefficients), Prior(prior.precision)
    factor = plain.information.factorise(remaining.precision) or mode.factor
    final = Mode(plain, factor, 0 * move, rounds, converged=True) if mode.converged else mode
    criterion = Laplace(objective, penalties, np.flatnonzero(~penalties.is_penalised))
    point = Point(criterion, theta, remaining, final)
    return LikelihoodFit(point, rounds, mode.converged and bool(is_settled))


def _adjustment(
    likelihood: GlmLikelihood, design: Design, penalty: Entries, coefficients: Vector
) -> tuple[_AdjustedLikelihood, Prior]:
    predictors = design.predictors(coefficients)
    weights = likelihood.information_weights(predictors)
    information = design.cross_product(weights)
    factor = information.factorise(penalty) or shifted(information, penalty, 1e-10)
    if factor is None:
        raise NotFiniteError("the information matrix is not finite")
    inverse = factor.inverse()
    leverages = (weights * inverse.row_covariances(design))[0, 0]
    phi = 1.0
    if likelihood.dispersion.is_estimated:
        phi = likelihood.pearson_dispersion(predictors, max(design.n_rows - leverages.sum(), 1), fletcher=False)
    adjusted = _AdjustedLikelihood(likelihood.family, likelihood.response, likelihood.weights, phi * leverages / 2)
    rows, columns, values = penalty
    if not len(rows):
        return adjusted, Prior()
    firth = design.multiply_transposed(adjusted.slopes(predictors)[1] - likelihood.slopes(predictors)[1])
    own = np.unique(rows)
    dense: Matrix = np.zeros((len(own), len(own)))
    np.add.at(dense, (np.searchsorted(own, rows), np.searchsorted(own, columns)), values)
    remaining = Entries(np.repeat(own, len(own)), np.tile(own, len(own)), (dense @ inverse.block(own) @ dense).ravel())
    return adjusted, Prior(remaining, tilt=-penalty.times(factor.solve(firth)))
