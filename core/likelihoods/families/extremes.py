"""Block maxima and excesses over a threshold. A positive shape nu is a heavy tail, as in Coles (2001)."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from core.arrays import Vector
from core.likelihoods.distributions import FromScipy
from core.likelihoods.families.continuous import robust_spread, without_outliers
from core.likelihoods.family import POSITIVES, REALS, Distribution, Family, Parameter
from core.likelihoods.links import IDENTITY, LOG, REAL_LINKS
from core.numerics.autodiff import Array, jnp
from core.numerics.special import log1p_ratio

_FURTHEST = 1e100
"""Far beyond it the ratio underflows, and the density would look high."""


def _reduced(z: Array, shape: Array) -> tuple[Array, Array]:
    """log(1 + shape z) / shape, and whether it is allowed. Below a shape of -1 the likelihood has no maximum."""
    is_allowed = (shape * z > -1) & (shape > -1) & (jnp.abs(z) * (1 + jnp.abs(shape)) < _FURTHEST)
    return z * log1p_ratio(jnp.where(is_allowed, shape * z, 0.0)), is_allowed


class GeneralisedExtremeValue(Family):
    """Location mu, scale sigma and shape nu."""

    name = "gev"
    parameters = (Parameter("mu", IDENTITY), Parameter("sigma", LOG), Parameter("nu", IDENTITY))
    support = REALS
    links = REAL_LINKS
    mean_is_mu = False

    def log_density(self, y: Array, mu: Array, log_sigma: Array, nu: Array) -> Array:
        reduced, is_allowed = _reduced((y - mu) * jnp.exp(-log_sigma), nu)
        return jnp.where(is_allowed, -log_sigma - (1 + nu) * reduced - jnp.exp(-reduced), -jnp.inf)

    def distribution(self, mu: Vector, sigma: Vector, nu: Vector) -> Distribution:
        return FromScipy(stats.genextreme, -nu, mu, sigma)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        """Gumbel, whose support is unbounded, and wide enough that the lowest value has a usable density."""
        return without_outliers(y), max(robust_spread(y), float(np.median(y) - y.min()) / 4), 0.0


class GeneralisedPareto(Family):
    """Excesses over a threshold, with scale mu and shape nu."""

    name = "gpd"
    parameters = (Parameter("mu", LOG), Parameter("nu", IDENTITY))
    support = POSITIVES
    links = ("log", "identity")
    mean_is_mu = False

    def log_density(self, y: Array, log_mu: Array, nu: Array) -> Array:
        reduced, is_allowed = _reduced(y * jnp.exp(-log_mu), nu)
        return jnp.where(is_allowed, -log_mu - (1 + nu) * reduced, -jnp.inf)

    def distribution(self, mu: Vector, nu: Vector) -> Distribution:
        return FromScipy(stats.genpareto, nu, scale=mu)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return (y + np.median(y)) / 2, 0.1


FAMILIES = [GeneralisedExtremeValue, GeneralisedPareto]
