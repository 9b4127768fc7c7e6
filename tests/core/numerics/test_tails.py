import numpy as np
import pytest
from scipy import special, stats

from core.numerics.autodiff import jax
from core.numerics.quadrature import uniform_rule
from core.numerics.special import expm1_ratio, gamma_saturated, log1p_ratio, log_gamma, log_rising_excess
from core.numerics.tails import gamma_log_tails, normal_log_tails, student_log_tails

PROBABILITIES = np.array([1e-12, 1e-4, 0.2, 0.5, 0.55, 0.9, 1 - 1e-4, 1 - 1e-12])


@pytest.mark.parametrize("shape", [0.05, 0.7, 3.0, 40.0, 1e5])
def test_gamma_tails_match_scipy(shape):
    truth = stats.gamma(shape, scale=1 / shape)
    y = truth.ppf(PROBABILITIES)
    found = jax.jit(gamma_log_tails)(np.log(y), shape)
    np.testing.assert_allclose(found, [truth.logcdf(y), truth.logsf(y)], rtol=1e-7)


@pytest.mark.parametrize("df", [0.3, 1.0, 2.5, 30.0, 1e9])
def test_student_tails_match_scipy(df):
    t = stats.t.ppf(PROBABILITIES, df)
    found = jax.jit(student_log_tails)(t, df)
    np.testing.assert_allclose(found, [stats.t.logcdf(t, df), stats.t.logsf(t, df)], rtol=1e-7)


def test_rising_factorial_is_the_sum_of_its_logarithms():
    for base in (1e-9, 0.3, 9.99, 10.0, 250.0, 1e6):
        for steps in (0, 1, 7, 400):
            exact = np.log1p(np.arange(steps) / base).sum()
            assert log_rising_excess(np.array(base), steps) == pytest.approx(exact, rel=1e-11, abs=1e-13)


def test_saturated_gamma_term_matches_its_definition():
    shape = np.array([1e-8, 0.5, 9.9, 10.1, 300])
    np.testing.assert_allclose(gamma_saturated(shape), shape * np.log(shape) - shape - special.gammaln(shape), 1e-11)


def _derivatives(function, x):
    found = [function]
    for _ in range(3):
        found.append(jax.grad(found[-1]))
    return np.array(jax.jit(jax.vmap(lambda at: [each(at) for each in found]))(x))


def test_written_out_derivatives_are_the_polygamma_functions():
    x = np.array([1e-6, 0.4, 3, 9.99, 10, 80, 1e5])
    truth = [special.gammaln(x), *(special.polygamma(order, x) for order in range(3))]
    np.testing.assert_allclose(_derivatives(log_gamma, x), truth, rtol=1e-10)


def test_ratios_have_their_integrals_derivatives_on_both_sides_of_the_series():
    x, (t, weights) = np.array([-0.5, -0.0101, -0.0099, 0, 1e-9, 0.0099, 0.0101, 2]), uniform_rule(30)
    growth = [np.exp(np.outer(x, t)) * t**order @ weights for order in range(4)]
    decay = [
        special.factorial(order) * (-t) ** order / (1 + np.outer(x, t)) ** (order + 1) @ weights for order in range(4)
    ]
    np.testing.assert_allclose(_derivatives(expm1_ratio, x), growth, rtol=1e-7)
    np.testing.assert_allclose(_derivatives(log1p_ratio, x), decay, rtol=1e-7)


def test_normal_tails_match_scipy_far_out():
    z = np.array([-1e4, -38, -35.01, -34.99, -3, 0, 0.5, 9, 34, 60])
    np.testing.assert_allclose(jax.jit(normal_log_tails)(z), [special.log_ndtr(z), special.log_ndtr(-z)], rtol=1e-12)
