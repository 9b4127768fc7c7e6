import numpy as np
import pytest
from scipy import special

from core.numerics.shares import mixed, relative


@pytest.mark.parametrize("n_columns", [1, 2500])
def test_mixtures_match_scipy_over_the_whole_range(n_columns):
    generator = np.random.default_rng(1)
    logs, log_shares = -generator.exponential(200, (2, 3, 2500)), generator.normal(size=(3, n_columns))
    logs[0, 1, ::7] = -np.inf
    values, probabilities = mixed(logs, log_shares)
    np.testing.assert_allclose(values, special.logsumexp(logs + log_shares, axis=1), rtol=1e-14, atol=1e-12)
    np.testing.assert_allclose(probabilities, special.softmax(logs + log_shares, axis=1), rtol=2e-12, atol=1e-303)
    tops, ratios = relative(logs)
    np.testing.assert_allclose(ratios, np.exp(logs - tops[:, None]), rtol=2e-12, atol=1e-303)


@pytest.mark.parametrize("column", [[np.nan, 0], [0, np.nan], [np.inf, 0], [-np.inf, -np.inf]])
def test_a_unit_without_a_density_has_no_value(column):
    assert np.isnan(mixed(np.array(column)[:, None], np.zeros((2, 1)))[0]).all()
