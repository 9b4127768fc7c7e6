import numpy as np
import pytest

from core.linalg.rank import independent_columns


@pytest.mark.parametrize("seed", range(20))
def test_aliased_columns_are_those_that_do_not_raise_the_rank(seed):
    generator = np.random.default_rng(seed)
    mixing = generator.integers(-1, 2, (6, 14)) * (generator.random((6, 14)) < 0.4)
    columns = generator.normal(size=(50, 6)) @ mixing * 10.0 ** generator.integers(-3, 4, 14)
    ranks = [0, *(np.linalg.matrix_rank(mixing[:, : at + 1]) for at in range(14))]
    assert independent_columns(columns.T @ columns).tolist() == (np.diff(ranks) > 0).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_a_nearly_aliased_column_hides_no_later_one(seed):
    x, z = np.random.default_rng(seed).normal(size=(2, 1000))
    columns = np.c_[x, x + 1e-4 * z, z]
    assert independent_columns(columns.T @ columns).tolist() == [True, True, False]
