"""A copula's part of a row's log-likelihood: its density, a conditional probability, or that of a rectangle."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from core.likelihoods.copulas.copula import Copula, Tails, complement
from core.likelihoods.family import Response
from core.numerics.autodiff import Array, RowFunction, jnp


class _Argument(NamedTuple):
    """What a response says of the copula's argument: that it is at `tails`, on one side of it, or up to `far`."""

    tails: Tails
    is_exact: Array | None
    """None where every row is."""
    is_above: Array
    far: Tails | None = None
    is_between: Array = False

    @classmethod
    def of(cls, number: int, rows: Response, log_odds: Iterator[Array]) -> "_Argument":
        tails, is_exact, is_above = (
            Tails.of(next(log_odds)),
            rows.get(f"is_exact_{number}"),
            rows.get(f"is_above_{number}"),
        )
        if (is_between := rows.get(f"is_between_{number}")) is None:
            return cls(tails, is_exact, is_above)
        far = Tails.of(next(log_odds))
        # An interval is a difference in its smaller tail, where it keeps its digits.
        is_low = is_between & (far.below < tails.above)
        return cls(far.where(is_low, tails), is_exact, is_above & ~is_low, tails.where(is_low, far), is_between)

    def over_range(self, on_side: Callable[[Tails], Array]) -> Array:
        near = on_side(self.tails)
        if self.far is None:
            return near
        return jnp.where(
            self.is_between, near + complement(jnp.where(self.is_between, on_side(self.far) - near, -1)), near
        )


@cache
def copula_function(copula: Copula) -> RowFunction:
    """Its predictors are the log odds of the first argument and any far end, those of the second, and its own."""

    def log_likelihood(rows: Response, *predictors: Array) -> Array:
        log_odds, eta = iter(predictors), predictors[-1]
        first, second = _Argument.of(1, rows, log_odds), _Argument.of(2, rows, log_odds)

        def given(exact: _Argument, other: _Argument) -> Array:
            return other.over_range(lambda v: copula.log_conditional(exact.tails, v, eta, other.is_above))

        def across_second(u: Tails) -> Array:
            return second.over_range(lambda v: copula.log_quadrant(u, v, eta, first.is_above, second.is_above))

        value = copula.log_density(first.tails, second.tails, eta)
        if second.is_exact is not None:
            value = jnp.where(second.is_exact, value, given(first, second))
        if first.is_exact is not None:
            inexact = given(second, first)
            if second.is_exact is not None:
                inexact = jnp.where(second.is_exact, inexact, first.over_range(across_second))
            value = jnp.where(first.is_exact, value, inexact)
        return value

    return RowFunction(log_likelihood)
