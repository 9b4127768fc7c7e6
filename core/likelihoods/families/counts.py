"""Overdispersed counts, and differences of counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.likelihoods import bell_series
from core.likelihoods.distributions import OwnCounts
from core.likelihoods.families.exponential import log_choose, towards_mean
from core.likelihoods.family import COUNTS, INTEGERS, PROPORTIONS, Distribution, Family, Parameter, Response
from core.likelihoods.links import LOG, LOGIT, PROBABILITY_LINKS
from core.likelihoods.mixed_poisson import MixedPoisson
from core.numerics import taylor
from core.numerics.autodiff import Array, jnp
from core.numerics.compiled import kernel
from core.numerics.special import log1p_ratio, log_gamma, log_rising_excess, softplus_both_ways

NO_OVERDISPERSION = "the counts vary no more than under the family {}"
_LEAST_SIGMA = 1e-9
"""Below it SciPy's parameters round badly, and the distribution is its limit to any precision that matters."""


class NegativeBinomial(Family):
    """Counts with mean mu and variance mu + sigma * mu**2."""

    name = "negative_binomial"
    parameters = (
        Parameter("mu", LOG, exposure_power=1),
        Parameter("sigma", LOG, lowest=NO_OVERDISPERSION.format("poisson"), exposure_power=-1),
    )
    support = COUNTS
    links = ("log", "identity", "sqrt")

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array) -> Array:
        size = jnp.exp(-log_sigma)
        minus_log_stop, minus_log_go = softplus_both_ways(log_mu + log_sigma)
        # The rising factorial starts from the larger of the two, so that its large parts cancel on paper.
        is_huge = y > size + 100
        base, other = jnp.where(is_huge, y + 1, size), jnp.where(is_huge, size, y + 1)
        rest = jnp.where(is_huge, (size - 1) * jnp.log1p(y) - y * minus_log_go, y * (log_mu - minus_log_stop))
        return log_rising_excess(base, other - 1) - log_gamma(other) + rest - size * minus_log_stop

    def log_zero_probability(self, *predictors: Array) -> Array:
        log_mu, log_sigma = predictors
        return -jnp.exp(log_mu) * log1p_ratio(jnp.exp(log_mu + log_sigma))

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return MixedPoisson(*np.broadcast_arrays(mu, sigma))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        mean = max(float(y.mean()), 1e-8)
        return towards_mean(y, weights), float(np.clip((y.var() - mean) / mean**2 / 2, min(0.1, 1 / mean), 2))


class BetaBinomial(Family):
    """Successes in n trials, with mean n mu and the binomial's variance times 1 + (n - 1) sigma / (1 + sigma)."""

    name = "beta_binomial"
    parameters = (
        Parameter("mu", LOGIT),
        Parameter(
            "sigma", LOG, lowest=NO_OVERDISPERSION.format("binomial"), highest="a row's trials all have one outcome"
        ),
    )
    support = PROPORTIONS
    links = PROBABILITY_LINKS
    has_trials = True

    def log_density(self, y: Array, log_odds: Array, log_sigma: Array, trials: Array = 1.0) -> Array:
        minus_logs, successes = softplus_both_ways(log_odds), jnp.round(y * trials)
        total = log_choose(trials, y) - log_rising_excess(jnp.exp(-log_sigma), trials)
        for count, minus_log in zip((trials - successes, successes), minus_logs, strict=True):
            total += log_rising_excess(jnp.exp(-minus_log - log_sigma), count) - count * minus_log
        return total

    def distribution(self, mu: Vector, sigma: Vector, trials: Vector | int = 1) -> Distribution:
        """Of the number of successes."""
        return _BetaBinomialCounts(*np.broadcast_arrays(trials, mu, np.maximum(sigma, _LEAST_SIGMA)))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return towards_mean(y, weights, most=1 - 1e-8), 0.1

    def check_response(self, response: Response) -> None:
        if np.max(response.get("trials", 1)) < 2:
            raise InputError("beta_binomial needs rows with two or more trials. Use cbind(successes, failures).")


@dataclass(frozen=True, eq=False)
class _BetaBinomialCounts(OwnCounts):
    """SciPy sums the distribution function in Python, one row at a time."""

    trials: Vector
    mu: Vector
    sigma: Vector

    def logpdf(self, y: Vector) -> Vector:
        return np.asarray(stats.betabinom.logpmf(y, self.trials, self.mu / self.sigma, (1 - self.mu) / self.sigma))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        known = np.isfinite(y * self.trials * self.mu * self.sigma)
        y, *values = (np.broadcast_to(each, known.shape)[known] for each in (y, self.trials, self.mu, self.sigma))
        tails = np.full((2, *known.shape), np.nan)
        tails[:, known] = _beta_binomial_tails(*(each.astype(float) for each in (y, *values)))
        return tails[0], tails[1]

    def mean(self) -> Vector:
        return np.asarray(self.trials * self.mu)

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        chances = random_state.beta(self.mu / self.sigma, (1 - self.mu) / self.sigma, size)
        return random_state.binomial(self.trials.astype(np.int64), chances).astype(float)


@kernel
def _beta_binomial_tails(y: Vector, trials: Vector, mu: Vector, sigma: Vector) -> Matrix:
    sums = np.zeros((2, len(y)))
    for row in range(len(y)):
        n, first, second = trials[row], max(mu[row], 1e-100) / sigma[row], max(1 - mu[row], 1e-100) / sigma[row]
        term = 1.0
        for count in range(int(n) + 1):
            sums[int(count > y[row]), row] += term
            term *= (n - count) * (first + count) / ((count + 1) * (second + max(n - count - 1, 0)))
            if term > 1e100:
                sums[:, row] /= term
                term = 1.0
        sums[:, row] /= sums[0, row] + sums[1, row]
    return sums


def _skellam_series(gap: Vector, log_product: Vector, _: Vector) -> Matrix:
    return taylor.in_one_variable(bell_series.skellam(gap, log_product), 0)


@dataclass(frozen=True, eq=False)
class _Differences(OwnCounts):
    """SciPy searches for quantiles in Python, one row at a time."""

    added: Vector
    subtracted: Vector

    def logpdf(self, y: Vector) -> Vector:
        y, log_added, log_subtracted = np.array(np.broadcast_arrays(y, np.log(self.added), np.log(self.subtracted)))
        leading = np.abs(y) * np.where(y > 0, log_added, log_subtracted) - self.added - self.subtracted
        return np.asarray(leading + bell_series.skellam(np.abs(y), log_added + log_subtracted)[0])

    def cdf(self, y: Vector) -> Vector:
        return np.asarray(stats.skellam.cdf(y, self.added, self.subtracted))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        return self.cdf(y), stats.skellam.cdf(-np.floor(y) - 1, self.subtracted, self.added)

    def mean(self) -> Vector:
        return self.added - self.subtracted

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        return np.subtract(
            random_state.poisson(self.added, size), random_state.poisson(self.subtracted, size), dtype=float
        )


class Skellam(Family):
    """A Poisson count with mean mu, less an independent one with mean sigma."""

    name = "skellam"
    parameters = (
        Parameter("mu", LOG, exposure_power=1),
        Parameter("sigma", LOG, lowest="nothing is subtracted, as in the family poisson", exposure_power=1),
    )
    support = INTEGERS
    rates = ("mu", "sigma")
    mean_is_mu = False

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array) -> Array:
        """Sums over the smaller of the two counts."""
        leading = jnp.abs(y) * jnp.where(y > 0, log_mu, log_sigma) - jnp.exp(log_mu) - jnp.exp(log_sigma)
        return leading + taylor.differentiable(_skellam_series, jnp.abs(y), log_mu + log_sigma, 0.0)

    def distribution(self, mu: Vector, sigma: Vector) -> Distribution:
        return _Differences(*np.broadcast_arrays(mu, sigma))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        mean = float(y.mean())
        shared = max(float(y.var()) - abs(mean), abs(mean) / 5, 0.01) / 2
        return (np.maximum(y, 0) + max(mean, 0)) / 2 + shared, (np.maximum(-y, 0) + max(-mean, 0)) / 2 + shared


FAMILIES = [NegativeBinomial, BetaBinomial, Skellam]
