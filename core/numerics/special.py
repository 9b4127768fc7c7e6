"""Stable special functions that take NumPy or JAX arrays and answer in kind."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.special
from jax.scipy import special as jax_special

from core.numerics.autodiff import Array, jax, jnp, with_derivatives

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10
_SERIES_WITHIN = 0.01


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def special(*arrays: Array) -> Any:
    return jax_special if namespace(*arrays) is jnp else scipy.special


@jax.custom_jvp
def _softpluses(x: Array) -> tuple[Array, Array]:
    shared = jnp.log1p(jnp.exp(-jnp.abs(x)))
    return jnp.maximum(x, 0) + shared, jnp.maximum(-x, 0) + shared


@jax.custom_jvp
def _expits(x: Array) -> tuple[Array, Array]:
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x >= 0, 1, small) / (1 + small), jnp.where(x >= 0, small, 1) / (1 + small)


# The stock rule, p * (1 - p), loses all its digits in the upper tail.
_expits.defjvps(lambda tangent, pair, _: (tangent * (pair[0] * pair[1]), -tangent * (pair[0] * pair[1])))
_softpluses.defjvps(lambda tangent, _, x: (tangent * _expits(x)[0], -tangent * _expits(x)[1]))


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return _softpluses(x)[0] if namespace(x) is jnp else np.logaddexp(0, x)


def softplus_both_ways(x: Array) -> tuple[Array, Array]:
    """softplus(x) and softplus(-x), for the price of one."""
    return _softpluses(x) if namespace(x) is jnp else (softplus(x), softplus(-x))


def expit(x: Array) -> Array:
    return _expits(x)[0] if namespace(x) is jnp else scipy.special.expit(x)


def log_one_minus_exp(x: Array) -> Array:
    """log(1 - exp(x)), for x below 0."""
    return _log_one_minus_exp(x) if namespace(x) is np else _log_one_minus_exp_for_jax(x)


def _log_one_minus_exp(x: Array) -> Array:
    xp = namespace(x)
    near = x > -math.log(2)
    return xp.where(near, xp.log(-xp.expm1(xp.where(near, x, -1))), xp.log1p(-xp.exp(xp.where(near, -1, x))))


_minus_odds = jax.custom_jvp(lambda x: jnp.exp(x) / jnp.expm1(x))
_minus_odds.defjvps(lambda tangent, value, _: tangent * (value * (1 - value)))
_log_one_minus_exp_for_jax = with_derivatives(_log_one_minus_exp, _minus_odds)


def x_log_x(x: Array) -> Array:
    xp = namespace(x)
    return x * xp.log(xp.where(x > 0, x, 1))


def stirling_remainder(x: Array) -> Array:
    """log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), for x of 10 or more."""
    inverse = 1 / x
    return polynomial(inverse * inverse, _STIRLING) * inverse


def log_gamma(x: Array) -> Array:
    """log Gamma(x) for x > 0. Its derivatives are far cheaper than JAX's polygamma."""
    return scipy.special.gammaln(x) if namespace(x) is np else _log_gamma_for_jax(x)


def _log_gamma(x: Array) -> Array:
    is_small, small, shifted = _shifted(x)
    stirling = (shifted - 0.5) * jnp.log(shifted) - shifted + HALF_LOG_TWO_PI + stirling_remainder(shifted)
    return stirling - jnp.log(jnp.where(is_small, small * _rising_from_next(small), 1))


def gamma_saturated(shape: Array) -> Array:
    """shape log(shape) - shape - log Gamma(shape), whose terms cancel when the shape is large."""
    return _gamma_saturated(shape) if namespace(shape) is np else _gamma_saturated_for_jax(shape)


def _shifted(x: Array) -> tuple[Array, Array, Array]:
    """Whether x is too small for Stirling's series, x where it is, and the argument that the series then gets."""
    xp, is_small = namespace(x), x < _STIRLING_FROM
    return is_small, xp.where(is_small, x, 1.0), xp.where(is_small, x + _STIRLING_FROM, x)


def _gamma_saturated(shape: Array) -> Array:
    xp, (is_small, small, shifted) = namespace(shape), _shifted(shape)
    rising = xp.where(is_small, small * _rising_from_next(small) / shifted**_STIRLING_FROM, 1)
    recurrence = xp.where(is_small, shape * xp.log(shape / shifted) + _STIRLING_FROM, 0)
    return xp.log(rising * xp.sqrt(shifted)) - HALF_LOG_TWO_PI - stirling_remainder(shifted) + recurrence


def _gamma_saturated_derivative(order: int, shape: Array) -> Array:
    """The first is log(shape) - digamma(shape). The recurrence's ten reciprocals are taken in pairs from the ends."""
    is_small, small, shifted = _shifted(shape)
    inverse, pair, total = 1 / shifted, small * (small + 9), 2 * small + 9
    reciprocals = [1 / (pair + gap) for gap in (0, 8, 14, 18, 20)]
    first, second, third = (sum(each**power for each in reciprocals) for power in (1, 2, 3))
    if order == 1:
        recurrence = jnp.log(shape / shifted) + total * first
    elif order == 2:
        recurrence = 1 / small - inverse - total**2 * second + 2 * first
    else:
        recurrence = inverse**2 - 1 / small**2 + 2 * total * (total**2 * third - 3 * second)
    series = polynomial(inverse**2, [math.perm(2 * at + order, order) * each for at, each in enumerate(_STIRLING)])
    stirling = (math.factorial(order - 1) / 2 + inverse * series) * inverse**order * (-1) ** (order - 1)
    return stirling + jnp.where(is_small, recurrence, 0)


_log_minus_digamma = with_derivatives(*(partial(_gamma_saturated_derivative, order) for order in (1, 2, 3)))
_gamma_saturated_for_jax = with_derivatives(_gamma_saturated, _log_minus_digamma)
_log_gamma_for_jax = with_derivatives(_log_gamma, lambda x: jnp.log(x) - _log_minus_digamma(x))


def _rising_from_next(x: Array) -> Array:
    """(x + 1) ... (x + 9), with the factors paired from the ends."""
    pair = x * (x + 9)
    return (x + 9) * (pair + 8) * (pair + 14) * (pair + 18) * (pair + 20)


def polynomial(x: Array, coefficients: Sequence[Array]) -> Array:
    """The constant comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _over_x(derivatives: Sequence[Callable[[Array], Array]], series: Sequence[float]) -> Callable[[Array], Array]:
    """f(x) / x for an f(0) of 0, with sound derivatives at and near 0. It takes f's, and the ratio's Taylor series."""

    def derivative(order: int, x: Array) -> Array:
        xp = namespace(x)
        near = xp.abs(x) < _SERIES_WITHIN
        far, ratio = xp.where(near, 1.0, x), 0.0
        for at in range(order + 1):
            ratio = (derivatives[at](far) - at * ratio) / far
        coefficients = [math.perm(power, order) * each for power, each in enumerate(series)][order:]
        return xp.where(near, polynomial(xp.where(near, x, 0.0), coefficients), ratio)

    for_jax = with_derivatives(*(partial(derivative, order) for order in range(4)))
    return lambda x: derivative(0, x) if namespace(x) is np else for_jax(x)


log1p_ratio = _over_x(
    [lambda x: namespace(x).log1p(x), lambda x: 1 / (1 + x), lambda x: -1 / (1 + x) ** 2, lambda x: 2 / (1 + x) ** 3],
    [(-1) ** power / (power + 1) for power in range(9)],
)
"""log(1 + x) / x."""
expm1_ratio = _over_x(
    [lambda x: namespace(x).expm1(x), jnp.exp, jnp.exp, jnp.exp], [1 / math.factorial(power + 1) for power in range(8)]
)
"""(exp(x) - 1) / x."""


def log_rising_excess(base: Array, steps: Array) -> Array:
    """log(Gamma(base + steps) / Gamma(base) / base**steps), which tends to 0 as the base grows."""
    share = steps / base
    return steps * ((1 + share) * log1p_ratio(share) - 1) + gamma_saturated(base) - gamma_saturated(base + steps)


def log_scaled_bessel_i0(x: Array) -> Array:
    """log(I0(x)) - x. Far out, derivatives of the library's function cancel, so its asymptotic series takes over."""
    xp, is_large = namespace(x), x > 200
    large = xp.where(is_large, x, 200.0)
    series = polynomial(1 / large, (0, 1 / 8, 1 / 16, 25 / 384, 13 / 128, 1073 / 5120))
    asymptotic = series - xp.log(large) / 2 - HALF_LOG_TWO_PI
    return xp.where(is_large, asymptotic, xp.log(special(x).i0e(xp.where(is_large, 1.0, x))))


def log_add(first: Array, second: Array) -> Array:
    """log(exp(first) + exp(second)), whose derivatives keep their digits when one term is far the larger."""
    is_first = first > second
    xp = namespace(first, second)
    return xp.where(is_first, first, second) + softplus(xp.where(is_first, second - first, first - second))
