from itertools import combinations_with_replacement

import numpy as np
import pytest

from core.numerics.cubature import normal_cubature


@pytest.mark.parametrize("dimension", [2, 4, 5, 6, 9])
def test_moments_are_exact_to_degree_five(dimension):
    nodes, weights = normal_cubature(dimension)
    normal_moments = np.array([1, 0, 1, 0, 3, 0])
    for degree in range(6):
        for chosen in map(list, combinations_with_replacement(range(dimension), degree)):
            expected = normal_moments[np.bincount(np.array(chosen, int))].prod()
            assert weights @ nodes[:, chosen].prod(axis=1) == pytest.approx(expected, abs=1e-12)
