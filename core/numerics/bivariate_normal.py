"""The standard bivariate normal distribution for JAX, with analytic derivatives. The correlation is tanh(eta)."""

import numpy as np
from jax.scipy import special as jax_special

from core.numerics.autodiff import Array, jax, jnp
from core.numerics.quadrature import uniform_rule
from core.numerics.special import HALF_LOG_TWO_PI, log_one_minus_exp
from core.numerics.tails import log_normal_cdf


@jax.custom_jvp
def normal_quantile(log_probability: Array) -> Array:
    """Accurate for probabilities up to a half."""
    return jax_special.ndtri(jnp.exp(log_probability))


@normal_quantile.defjvp
def _normal_quantile_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    z = normal_quantile(*primals)
    return z, jnp.exp(primals[0] + z**2 / 2 + HALF_LOG_TWO_PI) * tangents[0]


def standardised_given(a: Array, b: Array, eta: Array) -> Array:
    """(b - rho a) / sqrt(1 - rho^2)."""
    return b * jnp.cosh(eta) - a * jnp.sinh(eta)


@jax.custom_jvp
def log_bivariate_normal(a: Array, b: Array, eta: Array) -> Array:
    """log P(X <= a, Y <= b).

    It integrates the density over the correlation (Plackett, 1954): from 0, or where that cancels, from -1.
    """
    nodes, weights = uniform_rule(48)
    angle, product = jnp.arctan(jnp.sinh(eta)), log_normal_cdf(a) + log_normal_cdf(b)

    def log_integral(start: float) -> Array:
        angles = start + (angle - start)[..., None] * nodes
        x, y = a[..., None], b[..., None]
        exponents = -(((y - x * jnp.sin(angles)) / jnp.cos(angles)) ** 2 + x**2) / 2
        return jax_special.logsumexp(exponents, axis=-1, b=weights) + jnp.log(jnp.abs(angle - start) / (2 * np.pi))

    change = log_integral(0)
    from_zero = jnp.where(
        eta >= 0, jnp.logaddexp(product, change), product + log_one_minus_exp(jnp.minimum(change - product, -1e-300))
    )
    return jnp.where((eta < 0) & (from_zero < product - 9) & (a + b < 0), log_integral(-np.pi / 2), from_zero)


@log_bivariate_normal.defjvp
def _log_bivariate_normal_slopes(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    a, b, eta = primals
    value = log_bivariate_normal(a, b, eta)
    along_a, along_b = (
        jnp.exp(log_normal_cdf(standardised_given(x, y, eta)) - x**2 / 2 - HALF_LOG_TWO_PI - value)
        for x, y in ((a, b), (b, a))
    )
    along_eta = jnp.exp(-(a**2 + standardised_given(a, b, eta) ** 2) / 2 - 2 * HALF_LOG_TWO_PI - value) / jnp.cosh(eta)
    return value, along_a * tangents[0] + along_b * tangents[1] + along_eta * tangents[2]
