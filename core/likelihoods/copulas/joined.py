"""Two responses joined by a copula. Each may be exact, censored or binary.

The copula's part of the likelihood is a function of its own predictor and of the margins' log odds, log F / (1 - F).
JAX differentiates it and each margin apart, and the chain rule joins them. Each piece then compiles once, and quickly,
whatever it is combined with.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.likelihoods.copulas.copula import COPULAS, Copula
from core.likelihoods.copulas.rows import copula_function
from core.likelihoods.family import REALS, Distribution, Family, Parameter, Response
from core.likelihoods.rows import RowLikelihood, log_density_function
from core.numerics.autodiff import Array, RowFunction

DEPENDENCE = "theta"


@cache
def _log_odds_function(family: Family) -> RowFunction:
    def log_odds(rows: Response, *predictors: Array) -> Array:
        y, natural = rows["y"], family.natural(predictors)
        if family.has_trials:
            return family.log_density(0 * y, *natural) - family.log_density(0 * y + 1, *natural)
        below, above = family.log_tails(y, *natural)
        return below - above

    return RowFunction(log_odds)


class _Piece(NamedTuple):
    """A function of one margin's predictors, times `factor`."""

    function: RowFunction
    rows: Response
    place: slice
    factor: Vector | float

    def derivatives(self, predictors: Matrix, order: int) -> list[Matrix]:
        """Up to this order, in all the predictors."""
        own = _up_to(self.function, self.rows, predictors[self.place], order)
        whole = [np.zeros((len(predictors),) * rank + predictors.shape[1:]) for rank in range(order + 1)]
        for rank, values in enumerate(own):
            whole[rank][(self.place,) * rank] = np.where(self.factor == 0, 0, values * self.factor)
        return whole

    def third(self, predictors: Matrix, weights: Matrix) -> Matrix:
        whole, own = np.zeros_like(predictors), weights[self.place, self.place]
        third = self.function.third_derivatives(self.rows, predictors[self.place], own)
        whole[self.place] = np.where(self.factor == 0, 0, third * self.factor)
        return whole


def _up_to(function: RowFunction, rows: Response, predictors: Matrix, order: int) -> list[Matrix]:
    if not order:
        return [function.values(rows, predictors)]
    return function.slopes(rows, predictors) if order == 1 else function.derivatives(rows, predictors)


class _Chained(RowFunction):
    """With `given_k` among the rows, the margins' predictors are fixed at those, and only the copula's is passed."""

    def __init__(self, family: "JoinedFamily") -> None:
        self._family, self._outer = family, copula_function(family.copula)

    def values(self, data: Response, predictors: Matrix) -> Vector:
        return self._chain(data, predictors, 0)[0]

    def slopes(self, data: Response, predictors: Matrix) -> list[Matrix]:
        return self._chain(data, predictors, 1)

    def derivatives(self, data: Response, predictors: Matrix) -> list[Matrix]:
        return self._chain(data, predictors, 2)

    def third_derivatives(self, data: Response, predictors: Matrix, weights: Matrix) -> Matrix:
        densities, ends, flags = self._pieces(data)
        inner, slopes, bends = self._inner(ends, predictors, 2)
        _, first, second = self._outer.derivatives(flags, inner)
        pushed = np.einsum("abn,jbn->jan", weights, slopes)
        outer = self._outer.third_derivatives(flags, inner, np.einsum("ian,jan->ijn", slopes, pushed))
        outer += np.einsum("ijn,iabn,abn->jn", second, bends, weights)
        total = np.einsum("jn,jcn->cn", outer, slopes) + 2 * np.einsum("ijn,ican,jan->cn", second, bends, pushed)
        total += sum(factor * end.third(predictors, weights) for factor, end in zip(first, ends, strict=False))
        return np.asarray(total + sum(density.third(predictors, weights) for density in densities))

    def _chain(self, data: Response, predictors: Matrix, order: int) -> list[Matrix]:
        densities, ends, flags = self._pieces(data)
        if "given_0" in data:
            whole = np.vstack([*(data[f"given_{at}"] for at in range(len(self._family.parameters) - 1)), predictors])
            value, *rest = _up_to(self._outer, flags, self._inner(ends, whole, 0)[0], order)
            value += sum(density.derivatives(whole, 0)[0] for density in densities)
            return [value, *(values[(slice(-1, None),) * rank] for rank, values in enumerate(rest, 1))]
        with np.errstate(all="ignore"):
            inner = self._inner(ends, predictors, order)
            outer = _up_to(self._outer, flags, inner[0], order)
            total = outer[:1]
            if order > 0:
                total.append(np.einsum("in,ian->an", outer[1], inner[1]))
            if order > 1:
                through = np.einsum("ian,ibn->abn", inner[1], np.einsum("ijn,jbn->ibn", outer[2], inner[1]))
                total.append(through + np.einsum("in,iabn->abn", outer[1], inner[2]))
            for density in densities:
                total = [one + other for one, other in zip(total, density.derivatives(predictors, order), strict=True)]
        return total

    def _inner(self, ends: list[_Piece], predictors: Matrix, order: int) -> list[Matrix]:
        """The copula function's predictors, with their derivatives."""
        own = [predictors[-1], np.zeros_like(predictors), np.zeros((len(predictors), *predictors.shape))]
        own[1][-1] = 1
        return [
            np.array(parts) for parts in zip(*(end.derivatives(predictors, order) for end in ends), own, strict=False)
        ]

    def _pieces(self, data: Response) -> tuple[list[_Piece], list[_Piece], Response]:
        """The margins' log densities, their log odds at each end, and what the copula function reads."""
        family, densities, ends = self._family, [], []
        for number, (margin, place, flip) in enumerate(
            zip(family.margins, family.places, family.flips, strict=True), 1
        ):
            rows = {"y": data[f"y_{number}"]}
            densities.append(_Piece(log_density_function(margin), rows, place, data.get(f"is_exact_{number}", 1.0)))
            points = [data[name] for name in (f"y_{number}", f"far_{number}") if name in data]
            ends += [_Piece(_log_odds_function(margin), {"y": y}, place, -1.0 if flip else 1.0) for y in points]
        return densities, ends, {name: values for name, values in data.items() if name.startswith("is_")}


@dataclass(frozen=True, kw_only=True)
class JoinedFamily(Family):
    """The predictors are those of the first margin, of the second, and of the copula."""

    name = "copula"
    support = REALS

    margins: tuple[Family, Family]
    copula_name: str
    flips: tuple[bool, bool]
    """For each margin, whether the copula takes its upper tail in place of its distribution function."""

    @property
    def copula(self) -> Copula:
        return COPULAS[self.copula_name]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        own = [
            Parameter(f"{parameter.name}_{number}", link)
            for number, margin in enumerate(self.margins, 1)
            for parameter, link in zip(margin.parameters, margin.model_links, strict=True)
        ]
        return (*own, Parameter(DEPENDENCE, self.copula.link))

    @property
    def places(self) -> tuple[slice, slice]:
        """Each margin's predictors."""
        return slice(0, len(self.margins[0].parameters)), slice(len(self.margins[0].parameters), -1)

    def margin_rows(self, number: int, lower: Vector, upper: Vector) -> dict[str, Vector]:
        """A margin's part of the response, from its bounds. What no row needs is left out, and so never compiled."""
        flip, is_exact = self.flips[number - 1], lower == upper
        if self.margins[number - 1].has_trials:
            rows = {"y": lower, "is_exact": ~is_exact, "is_above": (lower > 0) != flip}
        else:
            near, far = (upper, lower) if flip else (lower, upper)
            rows = {"y": np.where(np.isfinite(near), near, far)}
            if not is_exact.all():
                rows |= {"is_exact": is_exact, "is_above": np.isfinite(near)}
            if (is_between := ~is_exact & np.isfinite(upper - lower)).any():
                rows |= {"is_between": is_between, "far": np.where(is_between, far, rows["y"])}
        return {f"{name}_{number}": values for name, values in rows.items()}

    def dependence(self, eta: Vector) -> dict[str, Vector]:
        """Of the responses themselves: the lower tail is where both are small."""
        tau, (lower, upper) = self.copula.kendall_tau(eta), self.copula.tail_dependence(eta)
        if self.flips[0] != self.flips[1]:
            none = np.zeros_like(tau)
            return {"kendall_tau": -tau, "lower_tail": none, "upper_tail": none, "opposite_tails": lower + upper}
        lower, upper = (upper, lower) if self.flips[0] else (lower, upper)
        return {"kendall_tau": tau, "lower_tail": lower, "upper_tail": upper}

    def log_density(self, y: Array, *predictors: Any, **observed: Any) -> Array:
        raise TypeError("The joint density is chained from the margins' and the copula's")

    def distribution(self, *values: Any, **observed: Any) -> Distribution:
        raise TypeError("Two responses have no one distribution")

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        raise TypeError("Each margin starts from its own response")


@dataclass(frozen=True, eq=False)
class JoinedLikelihood(RowLikelihood):
    family: JoinedFamily

    @property
    def function(self) -> RowFunction:
        return _Chained(self.family)

    def start(self) -> Matrix:
        starts = []
        for number, margin in enumerate(() if "given_0" in self.response else self.family.margins, 1):
            y = self.response[f"y_{number}"]
            middles = (y + self.response.get(f"far_{number}", y)) / 2
            starts.append(RowLikelihood(margin, {"y": middles}, self.weights).start())
        return np.vstack([*starts, np.full(len(self.weights), self.family.copula.start)])
