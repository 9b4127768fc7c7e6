"""The GLM families, in the parametrisations of gamlss.dist."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from core.arrays import Vector
from core.likelihoods.distributions import FromScipy
from core.likelihoods.family import (
    COUNTS,
    NON_NEGATIVES,
    POSITIVES,
    PROPORTIONS,
    REALS,
    Distribution,
    ExponentialFamily,
    Parameter,
    Response,
)
from core.likelihoods.links import IDENTITY, LOG, LOGIT, POSITIVE_LINKS, PROBABILITY_LINKS, REAL_LINKS
from core.likelihoods.mixed_poisson import MixedPoisson
from core.linalg.objective import Dispersion, NormalDispersion
from core.numerics.autodiff import Array, jnp
from core.numerics.special import HALF_LOG_TWO_PI, gamma_saturated, log_gamma, softplus_both_ways, x_log_x
from core.numerics.tails import gamma_log_tails, inverse_gaussian_log_tails, normal_log_tails


def towards_mean(y: Vector, weights: Vector, least: float = 1e-8, most: float = np.inf) -> Vector:
    """Halfway from each response to their mean: a start that is near the data and inside the support."""
    return np.asarray((y + np.clip(y @ weights / weights.sum(), least, most)) / 2)


@dataclass(frozen=True, eq=False)
class KnownDispersion(Dispersion):
    """phi is 1. The constant is only worked out when a log-likelihood is reported."""

    family: "Poisson | Binomial"
    response: Response
    weights: Vector

    @cached_property
    def _constant(self) -> float:
        return float(self.weights @ self.family.saturated(**self.response))

    def saturated(self, phi: float) -> float:
        return self._constant


class Gaussian(ExponentialFamily):
    """Mean mu and standard deviation sigma."""

    name = "gaussian"
    parameters = (Parameter("mu", IDENTITY), Parameter("sigma", LOG))
    support = REALS
    links = REAL_LINKS
    weights_are_precisions = True
    has_log_cdf = True

    def log_density(self, y: Array, mu: Array, log_sigma: Array) -> Array:
        return -(((y - mu) * jnp.exp(-log_sigma)) ** 2) / 2 - log_sigma - HALF_LOG_TWO_PI

    def log_tails(self, y: Array, mu: Array, log_sigma: Array) -> tuple[Array, Array]:
        return normal_log_tails((y - mu) * jnp.exp(-log_sigma))

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.norm, mu, sigma)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return y, float(y.std()) or 1.0

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return (y - mu) ** 2

    def variance(self, mu: Vector) -> Vector:
        return np.ones_like(mu)

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return NormalDispersion(len(weights), float(np.log(weights).sum()) / 2)


@dataclass(frozen=True, eq=False)
class GammaDispersion(Dispersion):
    """Rows have the shape `weights / phi`; `counts` says how many have each weight."""

    weights: Vector
    counts: Vector
    sum_log_y: float
    is_estimated = True

    def unit(self, value: float) -> float:
        return NormalDispersion(int(self.counts.sum())).unit(value)

    def estimate(self, value: float, n_flat: int) -> float:
        def score(phi: float) -> float:
            shape = self.weights / phi
            excess = np.where(shape > 1e6, 0.5 + 1 / (12 * shape), shape * (np.log(shape) - special.digamma(shape)))
            return float(n_flat / 2 - value / phi - self.counts @ excess)

        guess = NormalDispersion(int(self.counts.sum())).estimate(value, n_flat)
        low, high = guess / (2 + 2 * n_flat), 2 * guess
        return float(optimize.brentq(score, low, high, xtol=1e-14 * guess)) if score(low) > 0 > score(high) else guess

    def saturated(self, phi: float) -> float:
        return float(self.counts @ gamma_saturated(self.weights / phi)) - self.sum_log_y


class Gamma(ExponentialFamily):
    """Mean mu and coefficient of variation sigma."""

    name = "gamma"
    parameters = (Parameter("mu", LOG, exposure_power=1), Parameter("sigma", LOG, exposure_power=-0.5))
    support = POSITIVES
    links = POSITIVE_LINKS
    weights_are_precisions = True
    has_log_cdf = True

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array) -> Array:
        shape = jnp.exp(-2 * log_sigma)
        return gamma_saturated(shape) - jnp.log(y) - shape * self.unit_deviance(y, log_mu) / 2

    def log_tails(self, y: Array, log_mu: Array, log_sigma: Array) -> tuple[Array, Array]:
        return gamma_log_tails(jnp.log(y) - log_mu, jnp.exp(-2 * log_sigma))

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.gamma, sigma**-2.0, scale=mu * sigma**2)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return towards_mean(y, weights, least=0), float(y.std() / y.mean()) or 1.0

    def unit_deviance(self, y: Array, log_mu: Array) -> Array:
        log_ratio = jnp.log(y) - log_mu
        return 2 * (jnp.exp(log_ratio) - 1 - log_ratio)

    def variance(self, mu: Vector) -> Vector:
        return mu**2

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return GammaDispersion(*np.unique(weights, return_counts=True), float(np.log(response["y"]).sum()))


class InverseGaussian(ExponentialFamily):
    """Mean mu and variance sigma**2 * mu**3."""

    name = "inverse_gaussian"
    parameters = (Parameter("mu", LOG, exposure_power=1), Parameter("sigma", LOG, exposure_power=-1))
    support = POSITIVES
    links = POSITIVE_LINKS
    weights_are_precisions = True
    has_log_cdf = True

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array) -> Array:
        scaled = self.unit_deviance(y, log_mu) * jnp.exp(-2 * log_sigma)
        return -scaled / 2 - log_sigma - HALF_LOG_TWO_PI - 1.5 * jnp.log(y)

    def log_tails(self, y: Array, log_mu: Array, log_sigma: Array) -> tuple[Array, Array]:
        return inverse_gaussian_log_tails(y * jnp.exp(-log_mu), jnp.exp(-log_mu - 2 * log_sigma))

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return FromScipy(stats.invgauss, mu * sigma**2, scale=sigma**-2.0)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return towards_mean(y, weights, least=0), float(y.std() / y.mean() ** 1.5) or 1.0

    def unit_deviance(self, y: Array, log_mu: Array) -> Array:
        return (y * jnp.exp(-log_mu) - 1) ** 2 / y

    def variance(self, mu: Vector) -> Vector:
        return mu**3

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return NormalDispersion(len(weights), float(np.log(weights).sum() - 3 * np.log(response["y"]).sum()) / 2)


class Poisson(ExponentialFamily):
    """Counts with mean and variance mu."""

    name = "poisson"
    parameters = (Parameter("mu", LOG, exposure_power=1),)
    support = COUNTS
    links = ("log", "identity", "sqrt")

    def log_density(self, y: Array, log_mu: Array) -> Array:
        return y * log_mu - jnp.exp(log_mu) - log_gamma(y + 1)

    def distribution(self, mu: Vector) -> Distribution:
        return MixedPoisson(np.asarray(mu), 0.0)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return (towards_mean(y, weights),)

    def unit_deviance(self, y: Array, log_mu: Array) -> Array:
        return 2 * (jnp.exp(log_mu) - y * log_mu)

    def deviance_constant(self, y: Vector) -> Vector:
        return np.asarray(2 * (x_log_x(y) - y))

    def variance(self, mu: Vector) -> Vector:
        return mu

    def saturated(self, y: Vector) -> Vector:
        # Counts repeat, so a table of them is much quicker than a gamma function for each row.
        tabulate = y.max() < len(y)
        counts = np.arange(y.max() + 1) if tabulate else y
        values: Vector = x_log_x(counts) - counts - log_gamma(counts + 1)
        return values.take(y.astype(np.intp)) if tabulate else values

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return KnownDispersion(self, response, weights)


def log_choose(trials: Array, share: Array) -> Array:
    return log_gamma(trials + 1) - log_gamma(trials * share + 1) - log_gamma(trials * (1 - share) + 1)


class Binomial(ExponentialFamily):
    """Successes in `trials`, each with the probability mu."""

    name = "binomial"
    parameters = (Parameter("mu", LOGIT),)
    support = PROPORTIONS
    links = PROBABILITY_LINKS
    has_trials = True

    def log_density(self, y: Array, log_odds: Array, trials: Array = None) -> Array:
        failure_loss, success_loss = softplus_both_ways(log_odds)
        one_trial = -y * success_loss - (1 - y) * failure_loss
        return one_trial if trials is None else trials * one_trial + log_choose(trials, y)

    def distribution(self, mu: Vector, trials: Vector | int = 1) -> Distribution:
        """Of the number of successes."""
        return FromScipy(stats.binom, np.round(trials).astype(np.int64), mu)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return (towards_mean(y, weights, most=1 - 1e-8),)

    def unit_deviance(self, y: Array, log_odds: Array) -> Array:
        return -2 * self.log_density(y, log_odds)

    def deviance_constant(self, y: Vector) -> Vector | None:
        return 2 * (x_log_x(y) + x_log_x(1 - y)) if ((y > 0) & (y < 1)).any() else None

    def variance(self, mu: Vector) -> Vector:
        return np.asarray(mu * (1 - mu))

    def saturated(self, y: Vector, trials: Vector | None = None) -> Vector:
        if trials is None:
            return np.zeros(len(y))
        return np.asarray(log_choose(trials, y) + trials * (x_log_x(y) + x_log_x(1 - y)))

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return KnownDispersion(self, response, weights)


class QuasiPoisson(Poisson):
    """Mean mu and a variance proportional to it."""

    name = "quasipoisson"
    support = NON_NEGATIVES
    has_likelihood = False

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return NormalDispersion(len(weights))


class QuasiBinomial(Binomial):
    """Mean mu and a variance proportional to mu * (1 - mu)."""

    name = "quasibinomial"
    has_likelihood = False

    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        return NormalDispersion(len(weights))


FAMILIES = [Gaussian, Gamma, InverseGaussian, Binomial, Poisson, QuasiBinomial, QuasiPoisson]
