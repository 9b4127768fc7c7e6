"""Continuous families beyond the GLM's, in the parametrisations of gamlss.dist where it has them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from core.arrays import Vector
from core.likelihoods.distributions import FromScipy, OwnDistribution
from core.likelihoods.families.exponential import towards_mean
from core.likelihoods.family import FRACTIONS, POSITIVES, REALS, Distribution, Family, Parameter, Support
from core.likelihoods.links import IDENTITY, LOG, LOGIT, REAL_LINKS
from core.numerics.autodiff import Array, jnp
from core.numerics.special import HALF_LOG_TWO_PI, gamma_saturated, log_scaled_bessel_i0, softplus_both_ways
from core.numerics.tails import normal_log_tails, student_log_constant, student_log_tails

ANGLES = Support("an angle in radians, from -2 pi to 2 pi", lambda y: np.abs(y) <= 2 * np.pi + 0.01)


def robust_spread(y: Vector) -> float:
    """The standard deviation that the quartiles suggest."""
    lower, upper = np.quantile(y, [0.25, 0.75])
    return float(upper - lower) / 1.349 or float(y.std()) or 1.0


def without_outliers(y: Vector) -> Vector:
    """Pulled in towards the median, so that a least-squares start is not carried off by a few rows."""
    centre, reach = np.median(y), 4 * robust_spread(y)
    return np.asarray(np.clip(y, centre - reach, centre + reach))


def student_log_density(t: Array, df: Array) -> Array:
    return student_log_constant(df) - (df + 1) / 2 * jnp.log1p(t * t / df)


class LogNormal(Family):
    """log(y) is normal, with mean mu and standard deviation sigma."""

    name = "lognormal"
    parameters = (Parameter("mu", IDENTITY), Parameter("sigma", LOG))
    support = POSITIVES
    mean_is_mu = False
    has_log_cdf = True

    def log_density(self, y: Array, mu: Array, log_sigma: Array) -> Array:
        log_y = jnp.log(y)
        return -(((log_y - mu) * jnp.exp(-log_sigma)) ** 2) / 2 - log_sigma - HALF_LOG_TWO_PI - log_y

    def log_tails(self, y: Array, mu: Array, log_sigma: Array) -> tuple[Array, Array]:
        return normal_log_tails((jnp.log(y) - mu) * jnp.exp(-log_sigma))

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.lognorm, sigma, scale=np.exp(mu))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return np.log(y), float(np.log(y).std()) or 1.0


class StudentT(Family):
    """Centre mu, scale sigma and nu degrees of freedom."""

    name = "student_t"
    parameters = (
        Parameter("mu", IDENTITY),
        Parameter("sigma", LOG),
        Parameter("nu", LOG, highest="the tails are no heavier than those of the family gaussian"),
    )
    support = REALS
    links = REAL_LINKS
    has_log_cdf = True

    def log_density(self, y: Array, mu: Array, log_sigma: Array, log_nu: Array) -> Array:
        return student_log_density((y - mu) * jnp.exp(-log_sigma), jnp.exp(log_nu)) - log_sigma

    def log_tails(self, y: Array, mu: Array, log_sigma: Array, log_nu: Array) -> tuple[Array, Array]:
        return student_log_tails((y - mu) * jnp.exp(-log_sigma), jnp.exp(log_nu))

    def distribution(self, mu: Vector, sigma: Vector, nu: Vector) -> Distribution:
        return FromScipy(stats.t, nu, mu, sigma)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return without_outliers(y), robust_spread(y), 5.0


class Beta(Family):
    """Fractions with mean mu and variance sigma**2 * mu * (1 - mu)."""

    name = "beta"
    parameters = (Parameter("mu", LOGIT), Parameter("sigma", LOGIT))
    support = FRACTIONS
    links = ("logit", "probit", "cloglog", "cauchit", "log")

    def log_density(self, y: Array, log_odds: Array, sigma_log_odds: Array) -> Array:
        """Written around the mode, so that nothing cancels when the precision is high."""
        odds_against = jnp.exp(-sigma_log_odds)
        precision = odds_against * (2 + odds_against)
        minus_log_rest, minus_log_mu = softplus_both_ways(log_odds)
        first, second = precision * jnp.exp(-minus_log_mu), precision * jnp.exp(-minus_log_rest)
        log_y, log_rest = jnp.log(y), jnp.log1p(-y)
        constant = gamma_saturated(first) + gamma_saturated(second) - gamma_saturated(precision)
        return first * (log_y + minus_log_mu) + second * (log_rest + minus_log_rest) + constant - log_y - log_rest

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        precision = sigma**-2.0 - 1
        return FromScipy(stats.beta, mu * precision, (1 - mu) * precision)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        spread = y.std() / np.sqrt(y.mean() * (1 - y.mean()))
        return towards_mean(y, weights, least=0), float(np.clip(spread, 1e-4, 0.9))


def wrapped(angle: Vector) -> Vector:
    """Into [-pi, pi)."""
    return np.asarray((angle + np.pi) % (2 * np.pi) - np.pi)


@dataclass(frozen=True, eq=False)
class _AroundDirection(OwnDistribution):
    """The circle is cut opposite the mean direction."""

    direction: Vector
    deviation: Distribution

    def logpdf(self, y: Vector) -> Vector:
        return np.asarray(self.deviation.logpdf(y - self.direction))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        turn = wrapped(y - self.direction)
        return self.deviation.cdf(turn), self.deviation.cdf(-turn)

    def mean(self) -> Vector:
        return self.direction

    def ppf(self, probability: Vector | float) -> Vector:
        return self.solve(probability, self.direction, self.direction - np.pi, self.direction + np.pi)

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        return wrapped(self.direction + self.deviation.rvs(size, random_state))


class VonMises(Family):
    """Angles in radians, with mean direction mu and concentration sigma, usually called kappa."""

    name = "von_mises"
    parameters = (Parameter("mu", IDENTITY), Parameter("sigma", LOG, lowest="the angles are uniform on the circle"))
    support = ANGLES
    is_circular = True

    def log_density(self, y: Array, mu: Array, log_sigma: Array) -> Array:
        concentration = jnp.exp(log_sigma)
        kernel = -2 * concentration * jnp.sin((y - mu) / 2) ** 2
        return kernel - log_scaled_bessel_i0(concentration) - 2 * HALF_LOG_TWO_PI

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return _AroundDirection(mu, FromScipy(stats.vonmises, sigma))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        resultant = np.exp(1j * y) @ weights / weights.sum()
        direction, length = float(np.angle(resultant)), float(np.clip(abs(resultant), 0.1, 1 - 1e-9))
        return direction + wrapped(y - direction), length * (2 - length**2) / (1 - length**2)


FAMILIES = [LogNormal, StudentT, Beta, VonMises]
