"""Tweedie's compound Poisson sum of gamma amounts, by the series of Dunn and Smyth (2005)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.likelihoods import bell_series
from core.likelihoods.distributions import OwnDistribution
from core.likelihoods.families.exponential import towards_mean
from core.likelihoods.family import NON_NEGATIVES, Distribution, Family, Parameter, Response
from core.likelihoods.links import LOG, LOGIT, Link
from core.numerics import taylor
from core.numerics.autodiff import Array, jnp
from core.numerics.special import namespace

_MARGIN = 0.001
"""The series needs ever more terms towards a power of 2, and towards 1 the likelihood of counts has no maximum."""


class _PowerLink(Link):
    name = "scaled_logit"

    def forward(self, value: Array) -> Array:
        return LOGIT.forward((value - 1 - _MARGIN) / (1 - 2 * _MARGIN))

    def inverse(self, eta: Array) -> Array:
        return 1 + _MARGIN + (1 - 2 * _MARGIN) * LOGIT.inverse(eta)

    def slope(self, eta: Array) -> Array:
        return (1 - 2 * _MARGIN) * LOGIT.slope(eta)


_POWER = _PowerLink()


def _log_rate(log_mu: Array, log_sigma: Array, power: Array) -> Array:
    """Of the Poisson number of amounts."""
    return (2 - power) * log_mu - log_sigma - namespace(power).log(2 - power)


def _series(y: Vector, log_rate: Vector, log_shape: Vector) -> Matrix:
    expansion = np.zeros((len(taylor.POWERS), len(y)))
    logarithms, shares = bell_series.tweedie(log_rate[y > 0], log_shape[y > 0])
    expansion[:, y > 0] = np.vstack([logarithms, taylor.logarithm(shares)[1:]])
    return expansion


def _log_density(y: Array, log_mu: Array, log_sigma: Array, power: Array) -> Array:
    """The density at mu = y, less half the scaled deviance."""
    xp = namespace(y, log_mu, power)
    log_y, shape = xp.log(xp.where(y > 0, y, 1.0)), (2 - power) / (power - 1)
    arguments = y, _log_rate(log_y, log_sigma, power), xp.log(shape)
    series = _series(*arguments)[0] if xp is np else taylor.differentiable(_series, *arguments)
    gap = xp.where(y > 0, log_mu - log_y, 0)
    half_deviance = xp.exp(arguments[1]) * (xp.expm1((2 - power) * gap) + shape * xp.expm1((1 - power) * gap))
    return xp.where(y > 0, series - log_y - half_deviance, -xp.exp(_log_rate(log_mu, log_sigma, power)))


@dataclass(frozen=True, eq=False)
class _CompoundPoisson(OwnDistribution):
    mu: Vector
    sigma: Vector
    power: Vector

    @cached_property
    def _parts(self) -> tuple[Vector, Vector, Vector]:
        """The Poisson rate, and the shape and scale of each amount."""
        rate = np.exp(_log_rate(np.log(self.mu), np.log(self.sigma), self.power))
        shape = (2 - self.power) / (self.power - 1)
        return rate, shape, self.mu / (rate * shape)

    def logpdf(self, y: Vector) -> Vector:
        arguments = np.array(np.broadcast_arrays(y, np.log(self.mu), np.log(self.sigma), self.power))
        return np.where(y < 0, -np.inf, _log_density(*arguments))

    def pmf(self, y: Vector) -> Vector:
        return np.where(y == 0, np.exp(-self._parts[0]), 0)

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        """Sums over the number of amounts, in strides where both its chance and the gamma tail change slowly."""
        rate, shape, scale = self._parts
        stride, reach = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1), 9 * np.sqrt(rate) + 12
        first, scaled = np.maximum(np.floor(rate - reach), 1), np.maximum(y, 0) / scale
        is_upper, outer = y > self.mu, np.zeros(np.shape(scaled))
        for step in range(int(np.nanmax((rate + reach - first) / stride, initial=0)) + 1):
            count = first + step * stride
            total_shape, tail = np.broadcast_to(count * shape, scaled.shape), np.empty(scaled.shape)
            tail[is_upper] = special.gammaincc(total_shape[is_upper], scaled[is_upper])
            tail[~is_upper] = special.gammainc(total_shape[~is_upper], scaled[~is_upper])
            outer += stride * np.exp(count * np.log(rate) - rate - special.gammaln(count + 1)) * tail
        outer += np.where(is_upper | (y < 0), 0, np.exp(-rate))
        return np.where(is_upper, 1 - outer, outer), np.where(is_upper, outer, 1 - outer)

    def mean(self) -> Vector:
        return self.mu

    def ppf(self, probability: Vector | float) -> Vector:
        rate, shape, scale = self._parts
        beyond = (probability - np.exp(-rate)) / -np.expm1(-rate)
        # The search starts from the gamma distribution that has the mean and variance of the positive part.
        mean = self.mu / -np.expm1(-rate)
        spread = scale * (1 + shape) - mean * np.exp(-rate)
        guess = spread * special.gammaincinv(mean / spread, np.where(beyond > 0, beyond, np.nan))
        return np.where(beyond <= 0, 0, self.solve(probability, guess, 0.0, np.inf))

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        rate, shape, scale = self._parts
        return np.asarray(random_state.gamma(random_state.poisson(rate, size) * shape, scale))


class Tweedie(Family):
    """Amounts with exact zeros, with mean mu and variance sigma * mu**nu, for a power nu between 1 and 2."""

    name = "tweedie"
    parameters = (
        Parameter("mu", LOG, exposure_power=1),
        Parameter("sigma", LOG),
        Parameter("nu", _POWER, "the response is like counts, as in poisson", "it varies as a gamma does, or more"),
    )
    support = NON_NEGATIVES
    links = ("log", "identity", "sqrt", "inverse")

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array, nu: Array) -> Array:
        return _log_density(y, log_mu, log_sigma, _POWER.inverse(nu))

    def log_zero_probability(self, *predictors: Array) -> Array:
        log_mu, log_sigma, nu = predictors
        return -jnp.exp(_log_rate(log_mu, log_sigma, _POWER.inverse(nu)))

    def distribution(self, mu: Vector, sigma: Vector, nu: Vector) -> Distribution:
        return _CompoundPoisson(mu, sigma, nu)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        """With many zeros their share gives the dispersion; the variance would be inflated by the covariates."""
        mean, zeros = float(y.mean()), float(np.mean(y == 0))
        sigma = 2 * np.sqrt(mean) / -np.log(zeros) if zeros > 0.05 else y.var() / mean**1.5
        return towards_mean(y, weights, least=0), float(sigma) or 1.0, 1.5

    def check_response(self, response: Response) -> None:
        if not response["y"].any():
            raise InputError("Every response is zero, so there are no amounts to model.")


FAMILIES = [Tweedie]
