"""The Poisson and negative binomial distributions, as one."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from core.arrays import Vector
from core.likelihoods.distributions import OwnCounts
from core.numerics.compiled import kernel
from core.numerics.special import log_gamma, log_rising_excess

_LEAST_SIGMA = 1e-9
"""Below it the incomplete beta function's arguments round badly, and the distribution is Poisson's in effect."""
_LONGEST_WALK = 1000


@dataclass(frozen=True, eq=False)
class MixedPoisson(OwnCounts):
    """Counts with mean mu and variance mu + sigma * mu**2.

    SciPy's negative binomial takes the probability 1 / (1 + sigma * mu), which rounds to 1 near the Poisson limit.
    """

    mu: Vector
    sigma: Vector | float

    @cached_property
    def _is_mixed(self) -> bool:
        return bool(np.any(self.sigma))

    def logpdf(self, y: Vector) -> Vector:
        count, rest = np.maximum(y, 0), -self.mu
        if self._is_mixed:
            size = 1 / self.sigma
            rest = log_rising_excess(size, count) - (count + size) * np.log1p(self.mu * self.sigma)
        return np.where(y < 0, -np.inf, special.xlogy(count, self.mu) - log_gamma(count + 1) + rest)

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        """The upper tail's functions are far the quicker, so the lower one has its own only where it is small."""
        count, mu, sigma = np.broadcast_arrays(np.atleast_1d(np.maximum(np.floor(y), 0)), self.mu, self.sigma)
        of_above, of_below, arguments = special.pdtrc, special.pdtr, [count, mu]
        if self._is_mixed:
            sigma = np.maximum(sigma, _LEAST_SIGMA / np.maximum(mu, 1))
            of_above, of_below, arguments = (
                special.betainc,
                special.betaincc,
                [count + 1, 1 / sigma, mu * sigma / (1 + mu * sigma)],
            )
        above = of_above(*arguments)
        below, is_small = 1 - above, above > 0.999
        below[is_small] = of_below(*(each[is_small] for each in arguments))
        return np.where(y < 0, 0, below), np.where(y < 0, 1, above)

    def mean(self) -> Vector:
        return self.mu

    def ppf(self, probability: Vector | float) -> Vector:
        rows = np.array(np.broadcast_arrays(np.atleast_1d(probability), self.mu, self.sigma), float)
        quantiles = _walked_quantiles(*rows)
        if len(far := np.flatnonzero(np.isnan(quantiles))):
            quantiles[far] = OwnCounts.ppf(MixedPoisson(*rows[1:, far]), rows[0, far])
        return quantiles

    def rvs(self, size: int, random_state: np.random.Generator) -> Vector:
        rates = random_state.gamma(1 / self.sigma, self.mu * self.sigma, size) if self._is_mixed else self.mu
        return random_state.poisson(rates, size).astype(float)


@kernel
def _walked_quantiles(probability: Vector, mu: Vector, sigma: Vector) -> Vector:
    """Adding up probabilities from 0 is many times quicker than a search. NaN where that is too far, or rounds."""
    quantiles = np.full(len(mu), np.nan)
    for row in range(len(mu)):
        excess = mu[row] * sigma[row]
        if mu[row] < _LONGEST_WALK / 2 and probability[row] < 1 - 1e-9:
            total = term = math.exp(-math.log1p(excess) / sigma[row] if excess else -mu[row])
            for count in range(_LONGEST_WALK):
                if total >= probability[row]:
                    quantiles[row] = count
                    break
                term *= (mu[row] + excess * count) / ((count + 1) * (1 + excess))
                total += term
    return quantiles
