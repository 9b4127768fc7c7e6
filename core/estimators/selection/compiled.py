"""The commonest likelihoods in a kernel, for estimators that evaluate them thousands of times on few rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.estimators.selection.columns import row_weights
from core.estimators.selection.paths import net_kernels as kernels
from core.likelihoods.families.exponential import Binomial, Poisson
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.survival.cox import CoxLikelihood


@dataclass(frozen=True, eq=False)
class Compiled:
    rows: kernels.Rows
    total: float
    """Of the weights."""

    @classmethod
    def of(cls, likelihood: Likelihood) -> "Compiled | None":
        """None for a likelihood that the kernel does not know."""
        weights = row_weights(likelihood)
        total = float(weights.sum())
        if isinstance(likelihood, CoxLikelihood):
            rows = _cox_rows(likelihood, total)
        else:
            rows = _glm_rows(likelihood, weights / total) if type(likelihood) is GlmLikelihood else None
        return rows and cls(rows, total)

    def new_bends(self) -> Matrix:
        """Room for the curvatures."""
        return np.zeros((3 if self.rows.family == kernels.COX else 1, len(self.rows.y) + 1))

    def slopes(self, predictors: Matrix) -> tuple[float, Matrix]:
        slopes = np.array(predictors, order="C")
        value = kernels.evaluate(self.rows, slopes[0], self.new_bends())
        return self.total * value, self.total * slopes

    def values(self, predictors: Matrix) -> Vector:
        """For a stack of predictors, of which only the first rows may be this likelihood's."""
        bends, etas = self.new_bends(), np.array(predictors[:, 0, : len(self.rows.y)], order="C")
        return np.array([self.total * kernels.evaluate(self.rows, eta, bends) for eta in etas])


def _cox_rows(likelihood: CoxLikelihood, total: float) -> kernels.Rows | None:
    sets, shares = likelihood.risk_sets, likelihood.slot_weights / total
    if sets.is_delayed or sets.has_lingering:
        return None
    # The kernel's risks are shares of the total weight.
    shift, slots = float(shares.sum()) * math.log(total), (sets.last, sets.opens, likelihood.tied, shares)
    return kernels.Rows(kernels.COX, 1.0 * sets.dies, likelihood.weights / total, shift, *slots)


def _glm_rows(likelihood: GlmLikelihood, shares: Vector) -> kernels.Rows | None:
    y, none = np.array(likelihood.response["y"], float), np.zeros(0, np.intp)
    if likelihood.is_quadratic:
        family, saturated = kernels.GAUSSIAN, 0 * y
    elif likelihood.is_canonical and isinstance(likelihood.family, Binomial):
        family, saturated = kernels.BINOMIAL, special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)
    elif likelihood.is_canonical and isinstance(likelihood.family, Poisson):
        family, saturated = kernels.POISSON, special.xlogy(y, y) - y
    else:
        return None
    return kernels.Rows(family, y, shares, float(saturated @ shares), none, none > 0, none, y[:0])
