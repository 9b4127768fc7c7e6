"""Families of times: log(y) = mu + sigma * e, as in R's `survreg`."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from core.arrays import Vector
from core.likelihoods.distributions import FromScipy
from core.likelihoods.family import POSITIVES, Distribution, Family, Parameter
from core.likelihoods.links import IDENTITY, LOG
from core.numerics.autodiff import Array, jnp
from core.numerics.special import log_one_minus_exp, softplus_both_ways

_TINY_LOG_HAZARD = -30.0


class Lifetime(Family):
    parameters = (Parameter("mu", IDENTITY), Parameter("sigma", LOG))
    support = POSITIVES
    mean_is_mu = False
    has_log_cdf = True

    @abstractmethod
    def error_log_density(self, z: Array) -> Array: ...

    @abstractmethod
    def error_log_tails(self, z: Array) -> tuple[Array, Array]: ...

    def log_density(self, y: Array, mu: Array, log_sigma: Array) -> Array:
        log_y = jnp.log(y)
        return self.error_log_density((log_y - mu) * jnp.exp(-log_sigma)) - log_sigma - log_y

    def log_tails(self, y: Array, mu: Array, log_sigma: Array) -> tuple[Array, Array]:
        return self.error_log_tails((jnp.log(y) - mu) * jnp.exp(-log_sigma))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return np.log(y), float(np.log(y).std()) or 1.0


class Weibull(Lifetime):
    """Shape 1 / sigma and scale exp(mu)."""

    name = "weibull"

    def error_log_density(self, z: Array) -> Array:
        return z - jnp.exp(z)

    def error_log_tails(self, z: Array) -> tuple[Array, Array]:
        is_tiny = z < _TINY_LOG_HAZARD
        return jnp.where(is_tiny, z, log_one_minus_exp(-jnp.exp(jnp.where(is_tiny, 0, z)))), -jnp.exp(z)

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.weibull_min, 1 / sigma, scale=np.exp(mu))

    def mean(self, mu: Vector, sigma: Vector) -> Vector:
        return np.asarray(np.exp(mu + special.gammaln(1 + sigma)))


class LogLogistic(Lifetime):
    """Shape 1 / sigma and median exp(mu). The mean exists only for sigma below 1."""

    name = "loglogistic"

    def error_log_density(self, z: Array) -> Array:
        return sum(self.error_log_tails(z))

    def error_log_tails(self, z: Array) -> tuple[Array, Array]:
        rising, falling = softplus_both_ways(z)
        return -falling, -rising

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.fisk, 1 / sigma, scale=np.exp(mu))

    def mean(self, mu: Vector, sigma: Vector) -> Vector:
        return np.where(sigma < 1, np.exp(mu) / np.sinc(sigma), np.nan)


FAMILIES = [Weibull, LogLogistic]
