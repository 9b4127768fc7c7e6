"""Each smooth: a curve with its band and rug, a surface as a heat map, or an effect for each level."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy import spatial

from core.arrays import Indices, Vector
from core.formula.frame import ModelFrame
from core.linalg.strips import StripMatrix
from core.models.regression.summary.smooth_details import event_effects
from core.numerics.wald import interval
from core.plots.compose import MOST_PANELS, layer, stack
from core.plots.fields import Axis
from core.plots.marks import MOST_GROUPS, heat_map, intervals, lines, reference_line, rug
from core.plots.thinning import evenly
from core.result import VegaLite, tidy
from core.terms.smooths.diffusion import Diffusion
from core.terms.smooths.single_index import SingleIndex
from core.terms.smooths.smooth import Curve, Smooth
from core.terms.term import Effect

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit

_CURVE_POINTS, _GRID_SIDE, _MOST_FOR_A_BAND = 200, 40, 2500
_TOO_FAR = 0.1
"""A surface is left blank this far from any row, as a share of each axis."""


def smooth_plot(fit: "RegressionFit", frame: ModelFrame, level: float) -> VegaLite:
    return stack(list(islice(_panels(fit, frame, level), MOST_PANELS + 1)))


def _panels(fit: "RegressionFit", frame: ModelFrame, level: float) -> Iterator[VegaLite]:
    for parameter, smooth, own in fit.predictors.of_type(Smooth):
        categories = list(smooth.categories) or [None] * len(smooth.arguments)
        columns = [
            frame.codes(node, known) if known else frame.numbers(node)
            for node, known in zip(smooth.arguments, categories, strict=True)
        ]
        for at, (curve, place) in enumerate(smooth.placed_curves()):
            rows = frame.codes(smooth.by, smooth.levels) == at if smooth.by and smooth.levels else slice(None)
            panel = _Panel(fit, smooth, curve, own[place], [x[rows] for x in columns], categories, level)
            yield panel.draw(parameter)


class _Panel:
    def __init__(
        self,
        fit: "RegressionFit",
        smooth: Smooth,
        curve: Curve,
        own: Indices,
        columns: list[Vector],
        categories: list[list[str] | None],
        level: float,
    ) -> None:
        self.fit, self.smooth, self.curve, self.own, self.level = fit, smooth, curve, own, level
        self.columns, self.categories = columns, categories
        self.names = [node.text for node in smooth.arguments]

    def draw(self, parameter: str) -> VegaLite:
        numbers = [at for at, known in enumerate(self.categories) if not known]
        factor = next((at for at, known in enumerate(self.categories) if known), None)
        effect = Axis("estimate", f"Effect on the predictor of {parameter}")
        title = self.curve.label + (", the rest at medians" if len(self.columns) > 2 else "")
        if isinstance(basis := self.smooth.basis, SingleIndex):
            return self._along_index(basis, effect)
        if isinstance(basis, Diffusion):
            table = tidy(**event_effects(self.fit, basis, self.own, self.level))
            axes = Axis("lag", "Periods later"), Axis("distance", "Distance"), Axis("estimate", "Effect of size 1")
            return heat_map(table, *axes, diverging=True, title=self.curve.label)
        if factor is not None:
            return self._by_level(factor, numbers[0] if numbers else None, effect, title)
        if len(numbers) > 1:
            return self._surface(title)
        grid = self._span(0, _CURVE_POINTS)
        table = self._evaluated({0: grid}).with_columns(x=grid)
        curve = lines(table, Axis("x", self.names[0]), effect, band=("lower", "upper"), title=title)
        return layer(curve, reference_line(y=0), rug(self.columns[0]))

    def _along_index(self, basis: SingleIndex, effect: Axis) -> VegaLite:
        index = basis.index(self.columns)
        grid = np.linspace(index.min(), index.max(), _CURVE_POINTS)
        table = self._evaluated(dict(enumerate(basis.on_index(grid)))).with_columns(x=grid)
        curve = lines(table, Axis("x", "Standardised index"), effect, band=("lower", "upper"), title=self.curve.label)
        return layer(curve, reference_line(y=0), rug(index))

    def _surface(self, title: str) -> VegaLite:
        grid = [each.ravel() for each in np.meshgrid(self._span(0, _GRID_SIDE), self._span(1, _GRID_SIDE))]
        widths = [np.ptp(each) or 1 for each in grid]
        seen = np.column_stack([x[evenly(len(x), 50_000)] for x in self.columns[:2]]) / widths
        is_near = spatial.KDTree(seen).query(np.column_stack(grid) / widths)[0] < _TOO_FAR
        table = self._evaluated(dict(enumerate(grid)), with_errors=False).with_columns(x=grid[0], y=grid[1])
        table = table.with_columns(pl.when(pl.Series(is_near)).then("estimate"))
        axes = Axis("x", self.names[0]), Axis("y", self.names[1]), Axis("estimate", "Effect")
        return heat_map(table, *axes, diverging=True, title=title)

    def _by_level(self, factor: int, number: int | None, effect: Axis, title: str) -> VegaLite:
        levels, label = pl.Series(self.categories[factor]), Axis("level", self.names[factor])
        if number is None:
            table = self._evaluated({factor: np.arange(len(levels))}).with_columns(level=levels)
            table = table.sort("estimate", descending=True)
            return intervals(table[evenly(len(table), 40)], label, effect, reference=0, title=title)
        grid, codes = (each.ravel() for each in np.meshgrid(self._span(number, 60), evenly(len(levels), MOST_GROUPS)))
        table = self._evaluated({number: grid, factor: codes}, with_errors=False)
        table = table.with_columns(x=grid, level=levels.gather(codes))
        return lines(table, Axis("x", self.names[number]), effect, group=label, title=title)

    def _span(self, argument: int, count: int) -> Vector:
        return np.linspace(self.columns[argument].min(), self.columns[argument].max(), count)

    def _evaluated(self, given: dict[int, Vector], *, with_errors: bool = True) -> pl.DataFrame:
        count, vectors = len(next(iter(given.values()))), self.curve.vectors
        rest = [np.full(count, np.sort(x)[len(x) // 2]) for x in self.columns]
        strips = self.smooth.basis.strips([given.get(at, x) for at, x in enumerate(rest)])
        raw = vectors @ self.fit.coefficients[self.own]
        if with_errors and len(raw) <= _MOST_FOR_A_BAND:
            effect = Effect.of("", strips, raw, vectors @ (vectors @ self.fit.covariance_of(self.own)).T)
            return tidy(**interval(effect.estimate, effect.std_error, self.level, self.fit.df))
        estimate = StripMatrix(strips, count, len(raw), 1).multiply(raw)[0]
        return tidy(estimate=estimate, lower=np.nan, upper=np.nan)
