"""Any continuous family, for a response that is known only to lie between bounds, or to exceed its entry."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.likelihoods.family import Family, Response
from core.likelihoods.rows import RowLikelihood
from core.numerics.autodiff import Array, RowFunction, jnp
from core.numerics.special import log_one_minus_exp, softplus

_EXACT, _ABOVE, _BELOW, _BETWEEN, _ANYWHERE = range(5)


@dataclass(frozen=True, eq=False)
class Bounds:
    """Each value is in (lower, upper], or is exact where they are equal. An open end is infinite."""

    lower: Vector
    upper: Vector
    entry: Vector | None = None
    """A row is in the data only because its value is above this."""

    @property
    def is_exact(self) -> Mask:
        return np.asarray(self.lower == self.upper)

    def as_response(self) -> dict[str, Vector]:
        """`y` is the value or a finite end. Unused entries repeat it, so that every derivative is finite."""
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        kind = np.select(
            [self.is_exact, has_lower & has_upper, has_lower, has_upper], [_EXACT, _BETWEEN, _ABOVE, _BELOW], _ANYWHERE
        )
        y = np.where(has_lower, self.lower, self.upper)
        known = y[kind != _ANYWHERE]
        y[kind == _ANYWHERE] = np.median(known) if len(known) else 0.5
        response = {"y": y, "kind": kind.astype(np.int8)}
        if (kind == _BETWEEN).any():
            response["upper"] = np.where(kind == _BETWEEN, self.upper, y)
        if self.entry is not None and (is_delayed := np.isfinite(self.entry)).any():
            response |= {"entry": np.where(is_delayed, self.entry, y), "is_delayed": is_delayed}
        return response


def censored_log_likelihood(family: Family, rows: Mapping[str, Array], *predictors: Array) -> Array:
    """From `Bounds.as_response`. With `died`, a last predictor gives the log odds of a death, which hides the value."""
    y, kind = rows["y"], rows["kind"]
    natural = family.natural(predictors[: len(family.parameters)])
    if "log_precision" in rows:
        natural[1] -= rows["log_precision"] / 2
    below, above = family.log_tails(y, *natural)
    value = jnp.where(kind == _EXACT, family.log_density(y, *natural), jnp.where(kind == _ABOVE, above, below))
    if "upper" in rows:
        upper_below, upper_above = family.log_tails(rows["upper"], *natural)
        # The difference is taken in the smaller tail, where it keeps its digits.
        is_low = upper_below < above
        outer, inner = jnp.where(is_low, upper_below, above), jnp.where(is_low, below, upper_above)
        between = outer + log_one_minus_exp(jnp.where(kind == _BETWEEN, inner - outer, -1))
        value = jnp.where(kind == _BETWEEN, between, value)
    value = jnp.where(kind == _ANYWHERE, 0, value)
    if "entry" in rows:
        value -= jnp.where(rows["is_delayed"], family.log_sf(rows["entry"], *natural), 0)
    if "died" in rows:
        value += rows["died"] * predictors[-1] - softplus(predictors[-1])
    return value


@cache
def _censored_function(family: Family) -> RowFunction:
    def row_values(rows: Response, *predictors: Array) -> Array:
        return censored_log_likelihood(family, rows, *predictors)

    return RowFunction(row_values)


@dataclass(frozen=True, eq=False)
class CensoredLikelihood(RowLikelihood):
    @property
    def function(self) -> RowFunction:
        return _censored_function(self.family)

    def start(self) -> Matrix:
        y = self.response["y"]
        middles = {"y": (y + self.response.get("upper", y)) / 2}
        start = RowLikelihood(self.family, middles, self.weights).start()
        return np.vstack([start, np.zeros(len(y))]) if "died" in self.response else start
