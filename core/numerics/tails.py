"""Both log tail probabilities of a distribution, for JAX, with derivatives in every argument.

JAX has no higher derivatives of the incomplete gamma function in its shape. So its outer tail is
integrated by a Gauss rule, on a scale where the density is log-concave, and the inner one is its complement.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr, stdtr

from core.arrays import Matrix, Vector
from core.numerics import taylor
from core.numerics.autodiff import Array, jax, jnp
from core.numerics.quadrature import uniform_rule
from core.numerics.special import (
    HALF_LOG_TWO_PI,
    gamma_saturated,
    log_one_minus_exp,
    log_rising_excess,
    namespace,
    polynomial,
)

_NODES = 40
_NORMAL_SERIES_FROM = 35.0
_NEGLIGIBLE_FALL = 36.0
_LONGEST = 22.0
"""Past this distance the log-density is a straight line, whose integral is known."""


@jax.custom_jvp
def normal_log_tails(z: Array) -> tuple[Array, Array]:
    """Both from one error function, or where that would underflow, from its asymptotic series."""
    size = jnp.abs(z)
    is_far, tail = size > _NORMAL_SERIES_FROM, jax.lax.erfc(size * 0.5**0.5) / 2
    inverse = 1 / jnp.maximum(size, _NORMAL_SERIES_FROM)
    series = inverse * polynomial(inverse**2, (1, -1, 3, -15, 105, -945, 10395))
    outer = jnp.log(jnp.where(is_far, series, tail)) - jnp.where(is_far, z * z / 2 + HALF_LOG_TWO_PI, 0)
    inner = jnp.log1p(-tail)
    return jnp.where(z < 0, outer, inner), jnp.where(z < 0, inner, outer)


@normal_log_tails.defjvp
def _normal_log_tails_slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (below, above), log_density = normal_log_tails(*primals), -(primals[0] ** 2) / 2 - HALF_LOG_TWO_PI
    return (below, above), (jnp.exp(log_density - below) * tangents[0], -jnp.exp(log_density - above) * tangents[0])


def log_normal_cdf(z: Array) -> Array:
    return log_ndtr(z) if namespace(z) is np else normal_log_tails(z)[0]


def gamma_log_tails(log_ratio: Array, shape: Array) -> tuple[Array, Array]:
    """At the value whose ratio to the mean has this logarithm."""
    log_ratio, shape = jnp.broadcast_arrays(log_ratio, shape)
    is_lower = log_ratio < 0
    outwards, bend = jnp.where(is_lower, -1.0, 1.0), shape * jnp.exp(log_ratio)
    reach = _NEGLIGIBLE_FALL / bend + jnp.sqrt(2 * _NEGLIGIBLE_FALL / bend)
    length = jnp.minimum(_NEGLIGIBLE_FALL / jnp.abs(bend - shape), jnp.where(is_lower, reach, jnp.log1p(reach)))

    def fall(distance: Array) -> Array:
        move = outwards[..., None] * distance
        return bend[..., None] * jnp.expm1(move) - shape[..., None] * move

    at_start = gamma_saturated(shape) - shape * (jnp.expm1(log_ratio) - log_ratio)
    return _with_complement(at_start + _log_integral(fall, length, shape), is_lower)


def student_log_constant(df: Array) -> Array:
    """The log-density of Student's t at 0."""
    return log_rising_excess(df / 2, 0.5) - HALF_LOG_TWO_PI


def student_log_tails(t: Array, df: Array) -> tuple[Array, Array]:
    """Up to third derivatives. They come from differences, as those of a quadrature take minutes to compile."""
    is_lower = t < 0
    outer = taylor.differentiable(_student_expansion, 0.0, jnp.arcsinh(jnp.where(is_lower, -t, t)), jnp.log(df))
    return _with_complement(outer, is_lower)


def _student_expansion(_: Vector, arcsinh_t: Vector, log_df: Vector) -> Matrix:
    def log_tail(first: Vector, second: Vector) -> Vector:
        t, df = np.sinh(first), np.exp(second)
        tail, log_growth = stdtr(df, -t), np.log1p(t * t / df)
        # Where the tail underflows, it is the density over its rate of decay.
        far = student_log_constant(df) - (df - 1) / 2 * log_growth - np.log(t)
        return np.asarray(np.where(tail[2, 2] > 1e-250, np.log(tail), far))

    return taylor.by_differences(log_tail, arcsinh_t, log_df, 0.004)


def inverse_gaussian_log_tails(ratio: Array, shape: Array) -> tuple[Array, Array]:
    """For the mean 1 and the variance 1 / shape."""
    root = jnp.sqrt(shape / ratio)
    below, above = normal_log_tails(root * (ratio - 1))
    reflected = 2 * shape + log_normal_cdf(-root * (ratio + 1))
    return jnp.logaddexp(below, reflected), above + log_one_minus_exp(reflected - above)


def _log_integral(fall: Callable[[Array], Array], length: Array, final_slope: Array) -> Array:
    """Of exp(-fall(u)) over u > 0. By `length` the integrand is negligible."""
    nodes, weights = uniform_rule(_NODES)
    length = jax.lax.stop_gradient(jnp.minimum(length, _LONGEST))[..., None]
    within = jnp.sum(jnp.exp(-fall(length * nodes)) * (length * weights), axis=-1)
    return jnp.log(within + jnp.exp(-fall(length)[..., 0]) / final_slope)


def _with_complement(outer: Array, is_lower: Array) -> tuple[Array, Array]:
    inner = jnp.log1p(-jnp.exp(outer))
    return jnp.where(is_lower, outer, inner), jnp.where(is_lower, inner, outer)
