"""JAX, set up once (float64, CPU, a persistent cache), and derivatives of row-wise functions.

Import `jax` and `jnp` from here, so that the settings are in force.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import CACHE
from core.numerics.threads import CHUNK_ROWS, CORES, chunks, in_parallel

__all__ = ["Array", "RowFunction", "jax", "jnp", "with_derivatives"]

for _setting, _value in {
    "jax_enable_x64": True,
    "jax_platforms": "cpu",
    "jax_cpu_enable_async_dispatch": False,
    "jax_compilation_cache_dir": str(CACHE / "jax"),
    "jax_persistent_cache_min_compile_time_secs": 0,
}.items():
    jax.config.update(_setting, _value)  # type: ignore[no-untyped-call]

Array: TypeAlias = Any
"""A JAX array, or a NumPy one in code that takes either."""
_Rows: TypeAlias = Mapping[str, Vector]
_SMALL_CHUNK_ROWS = 1024
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
"""Chunks are already shared among the cores."""


def with_derivatives(function: Callable[[Array], Array], *derivatives: Callable[[Array], Array]) -> Any:
    """A function of one array with its successive derivatives written out, which keeps JAX's programs short."""
    if not derivatives:
        return jax.jit(function)
    slope, whole = with_derivatives(*derivatives), jax.custom_jvp(jax.jit(function))
    whole.defjvps(lambda tangent, _, x: tangent * slope(x))
    return whole


def _pairs(count: int) -> list[tuple[int, int]]:
    """The distinct entries of a symmetric matrix."""
    return [(first, second) for second in range(count) for first in range(second + 1)]


class RowFunction:
    """f(data, predictor_1, ..., predictor_K), row by row, with its derivatives in the predictors.

    Rows go through in chunks of two fixed sizes, so each method compiles at most twice. Keep the object.
    """

    def __init__(self, function: Callable[..., Array]) -> None:
        def values(predictors: Array, data: _Rows) -> list[Array]:
            return [function(data, *predictors)]

        @jax.jit
        def slopes(predictors: list[Array], data: _Rows) -> list[Array]:
            value, pull_back = jax.vjp(lambda at: function(data, *at), predictors)
            return [value, *pull_back(jnp.ones_like(value))[0]]

        def bends(predictors: list[Array], data: _Rows) -> list[Array]:
            # One predictor moves at a time, so that JAX leaves out whatever does not depend on it.
            second = []
            for at, own in enumerate(predictors):
                moved = lambda own, at=at: slopes([*predictors[:at], own, *predictors[at + 1 :]], data)  # noqa: E731
                lower, changes = jax.jvp(moved, (own,), (jnp.ones_like(own),))
                second += changes[1 : at + 2]
            return [*lower, *second]

        def third_order(predictors: Array, data: _Rows, weights: Array) -> list[Array]:
            pairs = _pairs(len(predictors))
            pull_back = jax.vjp(lambda at: bends(at, data)[-len(pairs) :], list(predictors))[1]
            return list(pull_back([weights[a, a] if a == b else weights[a, b] + weights[b, a] for a, b in pairs])[0])

        orders = values, lambda at, data: slopes(list(at), data), lambda at, data: bends(list(at), data), third_order
        self._orders = [jax.jit(order, compiler_options=_ONE_THREAD) for order in orders]

    def values(self, data: _Rows, predictors: Matrix) -> Vector:
        """Shape (n,), from predictors of shape (K, n)."""
        values = np.empty(predictors.shape[1])
        self._run(0, [values], data, predictors)
        return values

    def slopes(self, data: _Rows, predictors: Matrix) -> list[Matrix]:
        """The values (n,) and first derivatives (K, n)."""
        values, first = np.empty(predictors.shape[1]), np.empty(predictors.shape)
        self._run(1, [values, *first], data, predictors)
        return [values, first]

    def derivatives(self, data: _Rows, predictors: Matrix) -> list[Matrix]:
        """The values (n,), first derivatives (K, n) and second derivatives (K, K, n)."""
        count, n_rows = predictors.shape
        values, first, second = np.empty(n_rows), np.empty((count, n_rows)), np.empty((count, count, n_rows))
        self._run(2, [values, *first, *(second[pair] for pair in _pairs(count))], data, predictors)
        for row in range(1, count):
            second[row, :row] = second[:row, row]
        return [values, first, second]

    def third_derivatives(self, data: _Rows, predictors: Matrix, weights: Matrix) -> Matrix:
        """The sum over a and b of weights[a, b] * f_abk, of shape (K, n)."""
        third = np.empty(predictors.shape)
        self._run(3, list(third), data, predictors, weights)
        return third

    def _run(self, order: int, outputs: list[Vector], data: _Rows, predictors: Matrix, *more: Matrix) -> None:
        n_rows = predictors.shape[-1]

        def run_chunk(rows: slice) -> None:
            chunk = {name: _padded(values[rows]) for name, values in data.items()}
            further = [_padded(array[..., rows]) for array in more]
            results = self._orders[order](_padded(predictors[:, rows]), chunk, *further)
            for output, result in zip(outputs, results, strict=True):
                output[rows] = np.asarray(result)[: rows.stop - rows.start]

        # A few rows left over are not worth a large chunk.
        left_over = n_rows % CHUNK_ROWS
        cut = n_rows - left_over if n_rows < CHUNK_ROWS or left_over < CHUNK_ROWS // 4 else n_rows
        pieces = [*chunks(slice(0, cut)), *chunks(slice(cut, n_rows), _SMALL_CHUNK_ROWS)]
        shares = [pieces[share::CORES] for share in range(CORES)] if cut else [pieces]
        in_parallel(lambda share: list(map(run_chunk, share)), shares)


def _padded(rows: Matrix) -> Matrix:
    """To a chunk's size, with copies of the last row, which is known to be valid."""
    length = rows.shape[-1]
    size = CHUNK_ROWS if length > _SMALL_CHUNK_ROWS else _SMALL_CHUNK_ROWS
    if length == size:
        return rows
    padded = np.empty((*rows.shape[:-1], size), rows.dtype)
    padded[..., :length], padded[..., length:] = rows, rows[..., -1:]
    return padded
