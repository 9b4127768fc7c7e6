"""Series and quantile searches, over far wider parameters than the battery's."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from core.likelihoods.registry import FAMILIES


def grid(*axes):
    return np.array(list(product(*axes)), float).T


def test_tweedie_density_is_the_whole_sum_over_the_number_of_amounts():
    y, mu, sigma, power = grid([1e-6, 0.7, 30], [0.2, 25], [0.005, 1, 50], [1.01, 1.5, 1.97])
    rate, shape = mu ** (2 - power) / (sigma * (2 - power)), (2 - power) / (power - 1)
    counts = np.arange(1, 12_000)[:, None]
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, counts * shape, scale=mu / (rate * shape))
    found = FAMILIES["tweedie"]().distribution(mu, sigma, power).logpdf(y)
    np.testing.assert_allclose(found, special.logsumexp(terms, axis=0), rtol=1e-9, atol=1e-8)


def test_skellam_probabilities_are_the_whole_convolution():
    y, mu, sigma = grid([-300, -1, 0, 4, 900], [1e-8, 2, 3000], [1e-8, 40, 2500])
    counts = np.arange(5000)[:, None]
    terms = stats.poisson.logpmf(counts + y, mu) + stats.poisson.logpmf(counts, sigma)
    found = FAMILIES["skellam"]().distribution(mu, sigma).logpdf(y)
    np.testing.assert_allclose(found, special.logsumexp(terms, axis=0), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "axes", "peer"),
    [
        ("poisson", [[1e-5, 3, 499, 501, 1e7]], stats.poisson),
        (
            "negative_binomial",
            [[0.01, 7, 480, 1e6], [1e-4, 0.5, 30]],
            lambda mu, s: stats.nbinom(1 / s, 1 / (1 + s * mu)),
        ),
        ("skellam", [[0.1, 300], [0.5, 90]], stats.skellam),
    ],
)
def test_count_quantiles_match_scipy(name, axes, peer):
    probability, *values = grid([1e-7, 0.2, 0.6, 0.99999], *axes)
    assert (FAMILIES[name]().distribution(*values).ppf(probability) == peer(*values).ppf(probability)).all()


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("tweedie", [[0.01, 3, 2000], [0.02, 1, 20], [1.02, 1.5, 1.95]]),
        ("von_mises", [[-3, 0, 1], [0.01, 2, 40, 5000]]),
    ],
)
def test_continuous_quantiles_invert_the_distribution_function(name, axes):
    probability, *values = grid([1e-4, 0.3, 0.5, 0.9999], *axes)
    distribution = FAMILIES[name]().distribution(*values)
    quantiles = distribution.ppf(probability)
    reached, atom = distribution.cdf(quantiles), distribution.pmf(quantiles)
    np.testing.assert_allclose(np.clip(probability, reached - atom, reached), probability, rtol=1e-7)


@pytest.mark.parametrize("name", ["negative_binomial", "skellam", "com_poisson", "tweedie", "von_mises"])
def test_a_row_without_parameters_has_no_quantile(name):
    family = FAMILIES[name]()
    quantiles = family.distribution(np.array([np.nan, 2]), *np.full((len(family.parameters) - 1, 2), 1.5)).ppf(0.7)
    assert np.isnan(quantiles).tolist() == [True, False]
