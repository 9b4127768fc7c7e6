import numpy as np
import pytest

from core.numerics.wald import probability_interval


def test_rounding_near_one_does_not_widen_an_interval():
    found = probability_interval(np.array([1, 1 - 3e-16, 0.5]), np.array([2e-11, 2e-11, 0.1]), 0.95)
    assert found["lower"] == pytest.approx([1, 1, 1 / (1 + np.exp(1.959964 * 0.4))])
