"""The families of centile curves: z = ((y / mu)**nu - 1) / (nu sigma) is normal or t, cut off where y reaches 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from core.arrays import Matrix, Vector
from core.likelihoods.distributions import FromScipy, OwnDistribution
from core.likelihoods.families.continuous import robust_spread, student_log_density, without_outliers
from core.likelihoods.family import POSITIVES, Distribution, Family, Parameter
from core.likelihoods.links import IDENTITY, LOG
from core.numerics import taylor
from core.numerics.autodiff import Array, jnp
from core.numerics.quadrature import uniform_rule
from core.numerics.special import HALF_LOG_TWO_PI, expm1_ratio, log1p_ratio, namespace
from core.numerics.tails import normal_log_tails

_NEAREST_TO_LOG = 1e-12
_TRIMMED_AT = 5.0
"""In normal scores. For a negative nu the far tail has no mean, however little probability it holds."""
_MOST_TAIL_SHARE = 1e-3


def _standardised(y: Array, log_mu: Array, log_sigma: Array, nu: Array) -> tuple[Array, Array, Array]:
    """z, log(dz / dy), and how far z can go on its bounded side."""
    xp = namespace(y, log_mu, nu)
    log_y, sigma = xp.log(y), xp.exp(log_sigma)
    log_ratio = log_y - log_mu
    bound = 1 / xp.maximum(sigma * xp.abs(nu), _NEAREST_TO_LOG)
    return log_ratio * expm1_ratio(nu * log_ratio) / sigma, nu * log_ratio - log_y - log_sigma, bound


def _log_kept(_: Vector, log_bound: Vector, log_df: Vector) -> Matrix:
    """The expansion of log P(t < bound). Its third derivatives through a quadrature take minutes to compile."""
    matters = special.stdtr(np.exp(log_df), -np.exp(log_bound)) > 1e-18
    expansion = np.zeros((len(taylor.POWERS), len(log_bound)))
    expansion[:, matters] = taylor.by_differences(
        lambda u, v: np.log1p(-special.stdtr(np.exp(v), -np.exp(u))), log_bound[matters], log_df[matters], 0.004
    )
    return expansion


@dataclass(frozen=True, eq=False)
class _BoxCoxDistribution(OwnDistribution):
    mu: Vector
    sigma: Vector
    nu: Vector
    tau: Vector | None = None

    @cached_property
    def standard(self) -> Distribution:
        return FromScipy(stats.norm) if self.tau is None else FromScipy(stats.t, self.tau)

    @cached_property
    def _cut(self) -> tuple[Vector, Vector, Vector]:
        """The standard distribution's probability that is cut off below, cut off above, and kept."""
        lost = self.standard.sf(1 / np.maximum(self.sigma * np.abs(self.nu), _NEAREST_TO_LOG))
        return lost * (self.nu > 0), lost * (self.nu <= 0), 1 - lost

    def _scores(self, y: Vector) -> tuple[Vector, Vector]:
        return _standardised(np.where(y <= 0, self.mu, y), np.log(self.mu), np.log(self.sigma), self.nu)[:2]

    def logpdf(self, y: Vector) -> Vector:
        z, log_slope = self._scores(y)
        return np.where(y <= 0, -np.inf, self.standard.logpdf(z) + log_slope - np.log(self._cut[2]))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        z, (low, high, kept) = self._scores(y)[0], self._cut
        below, above = np.maximum(self.standard.cdf(z) - low, 0), np.maximum(self.standard.sf(z) - high, 0)
        return np.where(y <= 0, 0, below / kept), np.where(y <= 0, 1, above / kept)

    def ppf(self, probability: Vector | float) -> Vector:
        reached = self._cut[0] + probability * self._cut[2]
        scaled = self.sigma * (special.ndtri(reached) if self.tau is None else special.stdtrit(self.tau, reached))
        with np.errstate(all="ignore"):
            return np.asarray(self.mu * np.exp(scaled * log1p_ratio(self.nu * scaled)))

    def mean(self) -> Vector:
        """Without the outermost 3e-7 of each tail; NaN where that much would matter."""
        mu, *shapes = np.broadcast_arrays(
            np.atleast_1d(self.mu), self.sigma, self.nu, *([] if self.tau is None else [self.tau])
        )
        distinct, places = taylor.runs(np.array(shapes))
        return np.asarray(mu * _BoxCoxDistribution(np.ones(1), *distinct)._trimmed_mean()[places])

    def _trimmed_mean(self) -> Vector:
        nodes, weights = uniform_rule(28)
        scores = _TRIMMED_AT * (2 * nodes - 1)
        weights = weights * np.exp(-scores * scores / 2)
        pairs = zip(special.ndtr(scores), weights / weights.sum(), strict=True)
        mean = sum(weight * self.ppf(probability) for probability, weight in pairs)
        outside = special.ndtr(-_TRIMMED_AT)
        return np.where(outside * self.ppf(1 - outside) < _MOST_TAIL_SHARE * mean, mean, np.nan)


class BoxCoxNormal(Family):
    """Cole and Green's LMS: near the median mu, coefficient of variation sigma, and the power nu for skewness."""

    name = "box_cox_normal"
    parameters = (Parameter("mu", LOG), Parameter("sigma", LOG), Parameter("nu", IDENTITY))
    support = POSITIVES
    links = ("log", "identity")
    mean_is_mu = False

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array, nu: Array) -> Array:
        z, log_slope, bound = _standardised(y, log_mu, log_sigma, nu)
        return log_slope - z * z / 2 - HALF_LOG_TWO_PI - normal_log_tails(jnp.minimum(bound, 15.0))[0]

    def distribution(self, mu: Vector, sigma: Vector, nu: Vector) -> Distribution:
        return _BoxCoxDistribution(mu, sigma, nu)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return y, float(np.log(y).std()) or 1.0, 0.1


class BoxCoxT(Family):
    """As box_cox_normal, with a t distribution on tau degrees of freedom for heavy tails."""

    name = "box_cox_t"
    parameters = (
        *BoxCoxNormal.parameters,
        Parameter("tau", LOG, highest="the tails are no heavier than those of the family box_cox_normal"),
    )
    support = POSITIVES
    links = ("log", "identity")
    mean_is_mu = False

    def log_density(self, y: Array, log_mu: Array, log_sigma: Array, nu: Array, log_tau: Array) -> Array:
        z, log_slope, bound = _standardised(y, log_mu, log_sigma, nu)
        log_kept = taylor.differentiable(_log_kept, 0.0, jnp.log(bound), log_tau)
        return log_slope + student_log_density(z, jnp.exp(log_tau)) - log_kept

    def distribution(self, mu: Vector, sigma: Vector, nu: Vector, tau: Vector) -> Distribution:
        return _BoxCoxDistribution(mu, sigma, nu, tau)

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        return np.exp(without_outliers(np.log(y))), robust_spread(np.log(y)), 0.1, 8.0


FAMILIES = [BoxCoxNormal, BoxCoxT]
