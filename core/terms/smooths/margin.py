"""One basis as a formula asks for it: the whole of `s(...)`, or one margin of a tensor product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Vector
from core.data import Schema
from core.errors import InputError, quoted
from core.formula.arguments import Arguments
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.limits import LIMITS
from core.terms.fixed import check_variable
from core.terms.smooths.basis import Basis
from core.terms.smooths.cubic import CubicSpline
from core.terms.smooths.markov_field import MarkovField, check_neighbours, read_neighbours
from core.terms.smooths.pspline import AdaptiveSpline, CyclicPSpline, PSpline
from core.terms.smooths.thin_plate import MOST_KNOTS, ThinPlate, distinct_points, n_polynomials

MARGIN_BASES = ("ps", "cr", "tp", "cp", "cc", "mrf")
CYCLIC_BASES = ("cp", "cc")
_MOST_ADAPTIVE_FUNCTIONS = 300
_MOST_DENSE_ENTRIES = 400_000_000
_MOST_DIMENSIONS = 5


@dataclass
class Margin:
    """`size` and `orders` are `k` and `m` where the formula gives them."""

    options: Arguments
    kind: str
    nodes: list[Node]
    default_size: int
    size: int | None = None
    orders: Sequence[int] = ()
    range: Sequence[float] = ()
    neighbours: str = ""

    def __post_init__(self) -> None:
        error, most = self.options.error, _MOST_DIMENSIONS if self.kind == "tp" else 1
        if len(self.nodes) > most:
            raise error(f"the basis '{self.kind}' takes {most} variable{'s at most' * (most > 1)}. Use te().")
        if self.range and self.kind in ("tp", "mrf"):
            raise error(f"'range' does not apply to the basis '{self.kind}'.")
        if self.range and (len(self.range) != 2 or self.range[0] >= self.range[1]):
            raise error("'range' takes a lower and a higher number, like c(0, 24).")
        least = self._least_size()
        most = _MOST_ADAPTIVE_FUNCTIONS if self.kind == "ad" else LIMITS.basis_functions
        self.default_size = max(self.default_size, least)
        if not least <= (self.size or self.default_size) <= most:
            raise error(f"'k' must be a whole number from {least} to {most:,}.")

    def _least_size(self) -> int:
        """Also checks the orders, and fills in their defaults."""
        error, dimension = self.options.error, len(self.nodes)
        if self.kind in ("ps", "cp"):
            self.orders = self.orders or [2]
            if len(self.orders) > 2 or not self.orders[-1] or max(self.orders) > 6:
                raise error("'m' is one order up to 6, or c(basis, penalty) with a penalty of at least 1.")
            return max(self.orders[0] + 1, self.orders[-1]) + 1
        if self.kind == "tp":
            self.orders = self.orders or [(dimension + 1) // 2 + 1]
            if len(self.orders) > 1 or not dimension / 2 < self.orders[0] <= 4:
                raise error(f"'m' must be one order from {dimension // 2 + 1} to 4.")
            return n_polynomials(dimension, self.orders[0]) + 1
        if self.kind == "ad":
            self.orders = self.orders or [5]
            if len(self.orders) > 1 or self.orders[0] < 2:
                raise error("'m' is the number of smoothing parameters, 2 or more.")
            return self.orders[0] + 3
        if self.orders:
            raise error(f"'m' does not apply to the basis '{self.kind}'.")
        return 4 if self.kind == "cc" else 3

    def check(self, schema: Schema) -> None:
        if self.kind == "mrf":
            check_variable(self.nodes[0], schema)
            check_neighbours(self.neighbours, schema)
        else:
            for node in self.nodes:
                check_number(node, schema)

    def learn(self, frame: ModelFrame) -> tuple[Basis, list[Vector], list[str] | None]:
        """The basis, its columns, and the regions if it is a field."""
        if self.kind == "mrf":
            return self._field(frame)
        columns = [frame.numbers(node) for node in self.nodes]
        return self._thin_plate(columns) if self.kind == "tp" else self._spline(columns[0]), columns, None

    def _spline(self, x: Vector) -> Basis:
        low, high, name = float(x.min()), float(x.max()), self.nodes[0].text
        if not ((x > low) & (x < high)).any():
            raise self.options.error(f"'{name}' has fewer than 3 distinct values. Use it as a plain term.")
        if self.range and (low < self.range[0] or high > self.range[1]):
            raise self.options.error(f"'range' must cover the values of '{name}', which run from {low:g} to {high:g}.")
        if self.kind in ("cr", "cc"):
            distinct = np.unique(np.concatenate([x, self.range]))
            return CubicSpline.at_quantiles(distinct, self._size_within(len(distinct)), cyclic=self.kind == "cc")
        low, high = self.range or (low, high)
        size = self.size or self.default_size
        if self.kind == "ad":
            return AdaptiveSpline(PSpline.spanning(low, high, size), self.orders[0])
        spanning = CyclicPSpline.spanning if self.kind == "cp" else PSpline.spanning
        return spanning(low, high, size, self.orders[0] + 1, self.orders[-1])

    def _thin_plate(self, columns: list[Vector]) -> Basis:
        distinct = distinct_points(columns)[0] if columns[1:] else np.unique(columns[0])[:, None]
        size = self._size_within(min(len(distinct), MOST_KNOTS))
        if size * len(columns[0]) > _MOST_DENSE_ENTRIES:
            message = f"{self.options.call.text} is too large for {len(columns[0]):,} rows. Lower k, or use te()."
            raise InputError(message, code="too_large")
        if (basis := ThinPlate.through(distinct, size, self.orders[0])) is None:
            raise self.options.error("one variable is constant, or a simple function of the others. Remove it.")
        return basis

    def _field(self, frame: ModelFrame) -> tuple[Basis, list[Vector], list[str]]:
        regions, adjacency = read_neighbours(self.neighbours, frame.source)
        if unlisted := sorted(set(frame.factor(self.nodes[0])[1]).difference(regions)):
            raise self.options.error(f"'{self.neighbours}' lacks {quoted(unlisted)}. List an island with no neighbour.")
        if (self.size or 0) > len(regions):
            raise self.options.error(f"'k' cannot exceed the {len(regions):,} regions.")
        codes = frame.codes(self.nodes[0], regions)
        counts = np.bincount(codes, minlength=len(regions)).astype(float)
        return MarkovField(adjacency, self.size or len(regions), counts), [codes], regions

    def _size_within(self, n_distinct: int) -> int:
        """A default shrinks to what the data allow; a size that was asked for does not."""
        size, least = self.size or min(self.default_size, n_distinct), self._least_size()
        if not least <= size <= n_distinct:
            advice = f"Lower k to {n_distinct}." if n_distinct >= least else "Use plain terms."
            names = quoted(node.text for node in self.nodes)
            raise self.options.error(f"{names} has only {n_distinct} distinct values. {advice}")
        return size
