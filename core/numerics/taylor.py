"""Cubic Taylor polynomials in two variables: arithmetic on them, and a way to hand them to JAX.

A polynomial is an array of shape (10, n), whose rows multiply the monomials in `POWERS`.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from core.arrays import Indices, Matrix, Vector
from core.numerics.autodiff import Array, jax, jnp

POWERS = [(first, second) for first in range(4) for second in range(4 - first)]
_FACTORIALS = np.array([[math.factorial(first) * math.factorial(second)] for first, second in POWERS])
_PRODUCTS = [
    (left, right, POWERS.index((a + c, b + d)))
    for left, (a, b) in enumerate(POWERS)
    for right, (c, d) in enumerate(POWERS)
    if a + b + c + d <= 3
]


def in_one_variable(coefficients: Matrix, variable: int) -> Matrix:
    """From the four coefficients of a cubic in the first (0) or second (1) variable."""
    whole = np.zeros((len(POWERS), coefficients.shape[1]))
    whole[[POWERS.index((0, power) if variable else (power, 0)) for power in range(4)]] = coefficients
    return whole


def product(left: Matrix, right: Matrix) -> Matrix:
    whole = np.zeros_like(left)
    for first, second, target in _PRODUCTS:
        whole[target] += left[first] * right[second]
    return whole


def composed(coefficients: Sequence[Matrix], argument: Matrix) -> Matrix:
    """The sum of coefficients[i] * argument**i."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = product(total, argument) + coefficient
    return total


def logarithm(polynomial: Matrix) -> Matrix:
    """Of a polynomial whose constant is 1."""
    rest = polynomial.copy()
    rest[0] = 0
    square = product(rest, rest)
    return rest - square / 2 + product(square, rest) / 3


def by_differences(function: Callable[[Vector, Vector], Vector], first: Vector, second: Vector, step: float) -> Matrix:
    """The expansion of a smooth function, from the polynomial through a five-by-five grid."""
    moves = step * np.arange(-2, 3)
    grid = function(first + moves[:, None, None], second + moves[:, None])
    weights = np.linalg.inv(np.vander(np.arange(-2, 3), increasing=True)) / step ** np.arange(5)[:, None]
    coefficients = np.einsum("ai,bj,ijn->abn", weights, weights, grid - grid[2, 2], optimize=True)
    coefficients[0, 0] = grid[2, 2]
    return np.array([coefficients[power] for power in POWERS])


def runs(rows: Matrix) -> tuple[Matrix, Indices]:
    """The first of each run of equal columns, as padding and constant parameters give, and each column's run."""
    is_new = np.ones(rows.shape[1], bool)
    is_new[1:] = (rows[:, 1:] != rows[:, :-1]).any(axis=0)
    return np.ascontiguousarray(rows[:, is_new]), np.cumsum(is_new) - 1


def differentiable(expand: Callable[[Vector, Vector, Vector], Matrix], y: Array, first: Array, second: Array) -> Array:
    """A function that JAX can differentiate three times, from NumPy code that gives its expansion at each row."""
    centre = jax.lax.stop_gradient(jnp.broadcast_arrays(y, first, second))

    def on_host(_: object, out: Array, *arrays: Array) -> None:
        arguments = np.array(list(map(np.asarray, arrays)), float).tobytes()
        np.asarray(out)[...] = _derivatives(expand, arguments).reshape(out.shape)

    # `pure_callback` has XLA's threads copy large arguments, and deadlocks when all of those are in callbacks.
    shape = jax.ShapeDtypeStruct((len(POWERS), *centre[0].shape), float)  # type: ignore[no-untyped-call]
    derivatives = list(buffer_callback(on_host, shape, vmap_method="sequential")(*centre))
    return _looked_up((0, 0), derivatives, first, second)


@lru_cache(maxsize=4)
def _derivatives(expand: Callable[[Vector, Vector, Vector], Matrix], arguments: bytes) -> Matrix:
    """Each order of derivative is a call of its own, at the same point."""
    distinct, places = runs(np.frombuffer(arguments).reshape(3, -1))
    with np.errstate(all="ignore"):
        return np.asarray((expand(*distinct) * _FACTORIALS).take(places, axis=1))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _looked_up(orders: tuple[int, int], derivatives: list[Array], _first: Array, _second: Array) -> Array:
    return derivatives[POWERS.index(orders)]


@_looked_up.defjvp
def _looked_up_slopes(orders: tuple[int, int], primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Array:
    a, b = orders
    change = _looked_up((a + 1, b), *primals) * tangents[1] + _looked_up((a, b + 1), *primals) * tangents[2]
    return _looked_up(orders, *primals), change
