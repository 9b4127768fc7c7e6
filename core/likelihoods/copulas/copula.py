"""Bivariate copulas on the log scale, for JAX (Nelsen, 2006).

Each takes both tails of each margin, so that nothing is lost to 1 - u, and the predictor of its parameter.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from core.arrays import Vector
from core.likelihoods.links import IDENTITY, LOG, Link
from core.numerics.autodiff import Array, jnp
from core.numerics.bivariate_normal import log_bivariate_normal, normal_quantile, standardised_given
from core.numerics.special import (
    expm1_ratio,
    log1p_ratio,
    log_add,
    log_one_minus_exp,
    namespace,
    softplus,
    softplus_both_ways,
)
from core.numerics.tails import log_normal_cdf

_NEAREST_ZERO = -1e-80
"""Third derivatives of a logarithm still fit in a double here."""
_LOWEST = math.log(-_NEAREST_ZERO)


class Tails(NamedTuple):
    """log u and log(1 - u)."""

    below: Array
    above: Array

    @classmethod
    def of(cls, log_odds: Array) -> "Tails":
        above, below = softplus_both_ways(jnp.clip(log_odds, _LOWEST, -_LOWEST))
        return cls(-below, -above)

    def where(self, holds: Array, otherwise: "Tails") -> "Tails":
        return Tails(jnp.where(holds, self.below, otherwise.below), jnp.where(holds, self.above, otherwise.above))

    def flipped(self, flip: Array) -> "Tails":
        return Tails(self.above, self.below).where(flip, self)


def complement(log_probability: Array) -> Array:
    return log_one_minus_exp(jnp.minimum(log_probability, _NEAREST_ZERO))


class _FisherZ(Link):
    name = "atanh"

    def forward(self, value: Array) -> Array:
        return namespace(value).arctanh(value)

    def inverse(self, eta: Array) -> Array:
        return namespace(eta).tanh(eta)

    def slope(self, eta: Array) -> Array:
        return 1 - self.inverse(eta) ** 2


class _LogAboveOne(Link):
    name = "log(theta - 1)"

    def forward(self, value: Array) -> Array:
        return namespace(value).log(value - 1)

    def inverse(self, eta: Array) -> Array:
        return 1 + self.slope(eta)

    def slope(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)


class Copula(ABC):
    """Every one here is exchangeable."""

    name: str
    link: Link
    start: float = 0.0
    """Of the predictor."""
    can_rotate = True

    @abstractmethod
    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array: ...

    @abstractmethod
    def log_conditional(self, u: Tails, v: Tails, eta: Array, above: Array) -> Array:
        """log P(V <= v | U = u), or of its complement where `above`."""

    @abstractmethod
    def log_quadrant(self, u: Tails, v: Tails, eta: Array, u_above: Array, v_above: Array) -> Array:
        """log P(U <= u, V <= v), with each inequality reversed where asked."""

    @abstractmethod
    def kendall_tau(self, eta: Vector) -> Vector: ...

    def tail_dependence(self, eta: Vector) -> tuple[Vector, Vector]:
        """Lower and upper."""
        return np.zeros_like(eta), np.zeros_like(eta)


class _OneSided(Copula):
    @abstractmethod
    def log_given_equal(self, u: Tails, v: Tails, eta: Array) -> Array:
        """log P(V <= v | U = u)."""

    @abstractmethod
    def log_halves(self, u: Tails, v: Tails, eta: Array) -> tuple[Array, Array]:
        """log P(U <= u, V <= v) and log P(U <= u, V > v)."""

    def log_conditional(self, u: Tails, v: Tails, eta: Array, above: Array) -> Array:
        below = self.log_given_equal(u, v, eta)
        return jnp.where(above, complement(below), below)

    def log_quadrant(self, u: Tails, v: Tails, eta: Array, u_above: Array, v_above: Array) -> Array:
        # With both above, the difference is taken from the smaller upper tail, where it keeps most digits.
        swap = u_above & (~v_above | (u.above < v.above))
        first, second = v.where(swap, u), u.where(swap, v)
        lower, mixed = self.log_halves(first, second, eta)
        upper = second.above + complement(mixed - second.above)
        return jnp.where(u_above & v_above, upper, jnp.where(u_above | v_above, mixed, lower))


def _score(u: Tails) -> Array:
    is_high = u.above < u.below
    return jnp.where(is_high, -1, 1) * normal_quantile(jnp.where(is_high, u.above, u.below))


class _Gaussian(Copula):
    name, link, can_rotate = "gaussian", _FisherZ(), False

    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array:
        return jnp.log(jnp.cosh(eta)) + (_score(v) ** 2 - standardised_given(_score(u), _score(v), eta) ** 2) / 2

    def log_conditional(self, u: Tails, v: Tails, eta: Array, above: Array) -> Array:
        return log_normal_cdf(jnp.where(above, -1, 1) * standardised_given(_score(u), _score(v), eta))

    def log_quadrant(self, u: Tails, v: Tails, eta: Array, u_above: Array, v_above: Array) -> Array:
        first, second = jnp.where(u_above, -1, 1), jnp.where(v_above, -1, 1)
        return log_bivariate_normal(first * _score(u), second * _score(v), first * second * eta)

    def kendall_tau(self, eta: Vector) -> Vector:
        return np.asarray(2 / np.pi * np.arcsin(np.tanh(eta)))


def _log_mean_decay(x: Array) -> Array:
    """log((1 - exp(-x)) / x), which is smooth through 0."""
    return jnp.log(expm1_ratio(-x))


class _Frank(Copula):
    name, link, can_rotate = "frank", IDENTITY, False

    def _parts(self, u: Tails, v: Tails, theta: Array) -> tuple[Array, Array]:
        """Positive for either sign of theta, and in the ratio P(V <= v | u) : P(V > v | u)."""
        below, above = jnp.exp(v.below), jnp.exp(v.above)
        first = v.below + _log_mean_decay(theta * below) - theta * jnp.exp(u.below)
        return first, v.above + _log_mean_decay(theta * above) - theta * below

    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array:
        total = log_add(*self._parts(u, v, eta))
        return _log_mean_decay(eta) - eta * (jnp.exp(u.below) + jnp.exp(v.below)) - 2 * total

    def log_conditional(self, u: Tails, v: Tails, eta: Array, above: Array) -> Array:
        first, second = self._parts(u, v, eta)
        return -softplus(jnp.where(above, first - second, second - first))

    def log_quadrant(self, u: Tails, v: Tails, eta: Array, u_above: Array, v_above: Array) -> Array:
        # Reversing one margin changes the parameter's sign.
        u, v, theta = u.flipped(u_above), v.flipped(v_above), jnp.where(u_above == v_above, eta, -eta)
        whole = _log_mean_decay(theta)
        log_product = sum(tail.below + _log_mean_decay(theta * jnp.exp(tail.below)) for tail in (u, v)) - whole
        is_near_one = (share := theta * jnp.exp(log_product)) > 0.5
        safe = jnp.where(
            is_near_one, (whole - log_add(*self._parts(u, v, theta))) / jnp.where(is_near_one, theta, 1), 1
        )
        return jnp.where(
            is_near_one, jnp.log(safe), log_product + jnp.log(log1p_ratio(-jnp.where(is_near_one, 0, share)))
        )

    def kendall_tau(self, eta: Vector) -> Vector:
        size = np.maximum(np.abs(eta), 0.01)
        debye = np.pi**2 / 6 + size * np.log(-np.expm1(-size)) - special.spence(-np.expm1(-size))
        return np.where(np.abs(eta) < 0.01, eta / 9, np.sign(eta) * (1 - 4 / size + 4 * debye / size**2))


class _Clayton(_OneSided):
    name, link, start = "clayton", LOG, -0.7

    def _excess(self, u: Tails, v: Tails, eta: Array) -> Array:
        """log(u / C)."""
        theta = jnp.exp(eta)
        return softplus(theta * (u.below - v.below) + log_one_minus_exp(theta * v.below)) / theta

    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array:
        theta = jnp.exp(eta)
        return softplus(eta) + theta * u.below - (1 + theta) * v.below - (1 + 2 * theta) * self._excess(u, v, eta)

    def log_given_equal(self, u: Tails, v: Tails, eta: Array) -> Array:
        return -(1 + jnp.exp(eta)) * self._excess(u, v, eta)

    def log_halves(self, u: Tails, v: Tails, eta: Array) -> tuple[Array, Array]:
        excess = self._excess(u, v, eta)
        return u.below - excess, u.below + complement(-excess)

    def kendall_tau(self, eta: Vector) -> Vector:
        return np.asarray(special.expit(eta - math.log(2)))

    def tail_dependence(self, eta: Vector) -> tuple[Vector, Vector]:
        return 2 ** -np.exp(-eta), np.zeros_like(eta)


class _UpperTailed(_OneSided):
    link, start = _LogAboveOne(), -1.0

    def tail_dependence(self, eta: Vector) -> tuple[Vector, Vector]:
        return np.zeros_like(eta), 2 - 2 ** special.expit(-eta)


class _Gumbel(_UpperTailed):
    name = "gumbel"

    def _growth(self, u: Tails, v: Tails, eta: Array) -> Array:
        """log(log C / log u)."""
        theta = 1 + jnp.exp(eta)
        return softplus(theta * (jnp.log(-v.below) - jnp.log(-u.below))) / theta

    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array:
        growth, beyond = self._growth(u, v, eta), jnp.exp(eta)
        powers = beyond * (jnp.log(-v.below) - jnp.log(-u.below) - 2 * growth)
        return u.below * jnp.expm1(growth) - v.below + powers + softplus(eta - jnp.log(-u.below) - growth)

    def log_given_equal(self, u: Tails, v: Tails, eta: Array) -> Array:
        growth = self._growth(u, v, eta)
        return u.below * jnp.expm1(growth) - jnp.exp(eta) * growth

    def log_halves(self, u: Tails, v: Tails, eta: Array) -> tuple[Array, Array]:
        log_ratio = u.below * jnp.expm1(self._growth(u, v, eta))
        return u.below + log_ratio, u.below + complement(log_ratio)

    def kendall_tau(self, eta: Vector) -> Vector:
        return np.asarray(special.expit(eta))


class _Joe(_UpperTailed):
    name = "joe"

    def _growth(self, u: Tails, v: Tails, eta: Array) -> Array:
        """log((1 - C) / (1 - u))."""
        theta = 1 + jnp.exp(eta)
        return softplus(theta * (v.above - u.above) + log_one_minus_exp(theta * u.above)) / theta

    def log_density(self, u: Tails, v: Tails, eta: Array) -> Array:
        beyond, log_rest = jnp.exp(eta), u.above + self._growth(u, v, eta)
        return beyond * (u.above + v.above - 2 * log_rest) - log_rest + log_add(eta, (1 + beyond) * log_rest)

    def log_given_equal(self, u: Tails, v: Tails, eta: Array) -> Array:
        return log_one_minus_exp((1 + jnp.exp(eta)) * v.above) - jnp.exp(eta) * self._growth(u, v, eta)

    def log_halves(self, u: Tails, v: Tails, eta: Array) -> tuple[Array, Array]:
        theta, growth = 1 + jnp.exp(eta), self._growth(u, v, eta)
        both = log_one_minus_exp(theta * u.above) + log_one_minus_exp(theta * v.above)
        log_rest = jnp.where(both < -1, complement(both) / theta, u.above + growth)
        return complement(log_rest), u.above + growth + complement(-growth)

    def kendall_tau(self, eta: Vector) -> Vector:
        # 1 - x (digamma(1 + x) - digamma(2)) / (x - 1) at x = 2 / theta, with the limit of the quotient near x = 1.
        x = 2 * special.expit(-eta)
        is_near = np.abs(x - 1) < 1e-4
        quotient = (special.digamma(1 + x) - special.digamma(2)) / np.where(is_near, 1, x - 1)
        return np.asarray(1 - x * np.where(is_near, special.polygamma(1, (3 + x) / 2), quotient))


COPULAS: dict[str, Copula] = {each.name: each for each in (_Gaussian(), _Frank(), _Clayton(), _Gumbel(), _Joe())}
