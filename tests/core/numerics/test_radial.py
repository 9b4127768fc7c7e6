import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from core.numerics.radial import LineSums, radial_matrix


@pytest.mark.parametrize("spread", [1e-6, 1, 1e6])
def test_the_matrix_has_the_plain_formula(spread):
    points = np.random.default_rng(1).normal(0, spread, (40, 3))
    plane, space = cdist(points[:, :2], points[:, :2], "sqeuclidean"), cdist(points, points)
    np.testing.assert_allclose(radial_matrix(points[:, :2], points[:, :2], 2), xlogy(plane, plane), 1e-12, 1e-200)
    np.testing.assert_allclose(radial_matrix(points, points, 3), space**3, 1e-13, 1e-200)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_sums_on_a_line_are_the_plain_ones(order):
    generator = np.random.default_rng(order)
    knots, weights, x = np.sort(generator.normal(size=30)), generator.normal(size=(30, 2)), np.linspace(-4, 4, 50)
    plain = np.abs(x[:, None] - knots) ** (2 * order - 1) @ weights
    np.testing.assert_allclose(LineSums(knots, order, weights).at(x), plain, 1e-10)
