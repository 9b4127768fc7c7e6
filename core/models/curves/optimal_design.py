"""The request for the design of an experiment on a nonlinear curve."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.parser import parse_expression
from core.models.curves.design import DesignSpace, Support
from core.models.curves.expression import CurveExpression, names_in
from core.models.curves.library import CURVES, POSITIVE, CurveName
from core.models.curves.nonlinear import ParameterName, ParameterValues
from core.models.kind import ModelSpec
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import Source, Spec

ALCOHOL_DESIGNS = Source(
    "J. M. Rodríguez-Díaz, M. T. Santos-Martín and I. Mariñas-Collado",
    "Design optimality for a general alcohol model for the human body",
    2024,
)
_MOST_PARAMETERS = 12
_Number = Annotated[float, Field(gt=-1e100, lt=1e100)]


class DesignSweep(Spec):
    """Other values of one parameter or constant, such as the time of a second intake."""

    name: ParameterName
    values: Annotated[list[_Number], Field(min_length=2, max_length=50)]


class OptimalDesignSpec(ModelSpec):
    """Where to observe a curve so that its parameters are best determined, and what simpler designs lose."""

    title = "Optimal design"
    sources = (ALCOHOL_DESIGNS,)
    departures = (
        "The paper does not give its smoothed curve for two intakes, so the example uses its piecewise one. It prints "
        "no parameter values and no designs.",
        "The paper does not say how the quasi-optimal designs come from the two extreme ones. We interpolate linearly.",
    )

    kind: Literal["optimal_design"]
    expression: Annotated[str, Field(min_length=1, examples=["s * t^a * exp(-b * t)"])] | None = None
    """The curve, in the parameters and one variable. Or else choose a `curve`."""
    curve: CurveName | None = None
    values: Annotated[ParameterValues, Field(min_length=1)]
    """A guess at each parameter that the experiment will estimate."""
    fixed: ParameterValues = Field(default_factory=dict)
    """Known constants."""
    range: Annotated[list[_Number], Field(min_length=2, max_length=2)]
    """The least and the greatest value of the variable."""
    runs: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Round the design to this many observations."""
    equally_spaced: Annotated[list[Annotated[int, Field(ge=2, le=1000)]], Field(max_length=20)] = Field(default=[])
    """The numbers of points of equally spaced designs."""
    compare: Annotated[
        dict[ParameterName, Annotated[list[_Number], Field(min_length=1, max_length=10_000)]], Field(max_length=20)
    ] = Field(default_factory=dict)
    """Designs of your own, by name: a value for each observation."""
    sweep: DesignSweep | None = None

    @property
    def needs_data(self) -> bool:
        return False

    def check(self, schema: Schema) -> None:
        low, high = self.range
        if high - low <= 1e-9 * max(abs(low), abs(high)):
            raise InputError("The range must go from a lower value to a higher one.", field="range")
        if len(self.values) > _MOST_PARAMETERS:
            raise InputError(f"The limit is {_MOST_PARAMETERS} parameters.", field="values", code="too_large")
        if both := set(self.values) & set(self.fixed):
            raise InputError(f"{quoted(sorted(both))} cannot be both estimated and fixed.", field="fixed")
        self._curve()
        if self.curve and CURVES[self.curve].is_dose:
            if low < 0:
                raise InputError("A dose cannot be negative.", field="range")
            if names := [name for name in POSITIVE if (self.values | self.fixed).get(name, 1) <= 0]:
                raise InputError(f"{quoted(names)} must be positive.", field="values")
        for name, points in self.compare.items():
            if min(points) < low or max(points) > high:
                raise InputError(f"The design '{name}' has points outside the range.", field="compare")
            if name in ("optimal", "rounded") or name.startswith(("best_spaced_", "whole_range_")):
                raise InputError(f"'{name}' is the name of one of our designs. Choose another.", field="compare")
        if self.sweep and self.sweep.name not in self.values | self.fixed:
            raise InputError(f"'{self.sweep.name}' is not in `values` or `fixed`.", field="sweep/name")

    def fit(self, data: Data, run: Run) -> Result:
        space = self._space({}, run)
        best, bound = space.optimal()
        designs = {"optimal": best}
        if self.runs:
            if self.runs < len(best.points):
                raise InputError(
                    f"The optimal design has {len(best.points)} points, so it needs as many runs.", field="runs"
                )
            designs["rounded"] = Support(best.points, best.counts(self.runs) / self.runs)
        sizes = {"rounded": self.runs or 0, **{name: len(points) for name, points in self.compare.items()}}
        for count in self.equally_spaced:
            spaced = {
                f"best_spaced_{count}": space.best_equally_spaced(count),
                f"whole_range_{count}": Support.even(np.linspace(space.low, space.high, count)),
            }
            designs, sizes = designs | spaced, sizes | dict.fromkeys(spaced, count)
        designs |= {name: Support.even(np.array(points)) for name, points in self.compare.items()}
        efficiencies = np.array([space.criterion(each) for each in designs.values()]) / space.criterion(best)
        tables = {
            "designs": pl.concat(
                tidy(design=name, x=each.points, share=each.shares, runs=np.rint(each.shares * sizes.get(name, np.nan)))
                for name, each in designs.items()
            ).cast({"runs": pl.Int64}),
            "efficiencies": tidy(
                design=list(designs), points=[len(each.points) for each in designs.values()], efficiency=efficiencies
            ),
        }
        if self.sweep:
            tables |= self._swept(self.sweep, best, run)
        warnings = []
        if singular := [name for name, value in zip(designs, efficiencies, strict=True) if value == 0]:
            warnings.append(Notice("singular_design", f"{quoted(singular)} cannot determine every parameter."))
        statistics = {"parameters": len(self.values), "points": len(best.points), "efficiency_bound": bound}
        return Result(statistics, tables, warnings, plots=self._plots(space, best))

    def _curve(self) -> CurveExpression:
        if (self.curve is None) == (self.expression is None):
            raise InputError("Give either an `expression` or a `curve`.", field="expression")
        given = list(self.values | self.fixed)
        with blaming("expression"):
            node = CURVES[self.curve].expression.node if self.curve else parse_expression(self.expression or "")
            if unused := [name for name in given if name not in names_in(node) or (self.curve and name == "x")]:
                raise InputError(f"The curve has no parameter {quoted(unused)}.", field="values")
            variables = [name for name in names_in(node) if name not in (*given, "pi")]
            if len(variables) != 1:
                message = f"Every name but the variable needs a value. Those without: {quoted(variables) or 'none'}."
                raise InputError(message, field="values")
            curve = CurveExpression(node, [*given, "pi", *variables])
            if curve.inputs:
                raise InputError(f"{curve.inputs[0].text} cannot be used here.")
            curve.check()
        return curve

    def _space(self, changes: Mapping[str, float], run: Run) -> DesignSpace:
        curve, values = self._curve(), {"pi": np.pi, **self.values, **self.fixed, **changes}

        def gradient(points: Vector) -> Matrix:
            return curve(values | {curve.parameters[-1]: points}, [], list(self.values))[1]

        return DesignSpace(gradient, self.range[0], self.range[1], run.progress)

    def _swept(self, sweep: DesignSweep, nominal: Support, run: Run) -> dict[str, pl.DataFrame]:
        values = np.unique(sweep.values)
        spaces = [self._space({sweep.name: value}, run) for value in values]
        optima, parts, efficiencies = [space.optimal()[0] for space in spaces], [], []
        for value, space, best in zip(values, spaces, optima, strict=True):
            between = optima[0].towards(optima[-1], (value - values[0]) / (np.ptp(values) or 1))
            efficiencies.append([space.criterion(each) / space.criterion(best) for each in (between, nominal)])
            for name, each in (("optimal", best), ("interpolated", between)):
                parts.append(tidy(value=value, design=name, x=each.points, share=each.shares))
        interpolated, unchanged = np.array(efficiencies).T
        summary = tidy(value=values, interpolated_efficiency=interpolated, unchanged_efficiency=unchanged)
        return {"sweep": summary, "sweep_designs": pl.concat(parts)}

    def _plots(self, space: DesignSpace, best: Support) -> dict[str, VegaLite]:
        curve, is_dose = self._curve(), bool(self.curve and CURVES[self.curve].is_dose)
        shown, name = np.linspace(space.low, space.high, 300), curve.parameters[-1]
        floor = space.low or float(np.min(best.points[best.points > 1e-9 * space.high], initial=space.high)) / 100
        shown = np.union1d(np.geomspace(floor, space.high, 300) if is_dose else shown, best.points)

        def drawn(heights: Vector, label: str) -> VegaLite:
            table, axes = (
                tidy(x=np.maximum(shown, floor) if is_dose else shown, y=heights),
                (Axis("x", name, log=is_dose), Axis("y", label)),
            )
            dots = marks.points(table.filter(np.isin(shown, best.points)), *axes)
            return layer(marks.lines(table, *axes), dots, title=f"{label}, and the optimal points")

        heights = curve({"pi": np.pi, **self.values, **self.fixed, name: shown}, [], [])[0]
        return {
            "design": drawn(heights, "The curve"),
            "sensitivity": layer(drawn(space.sensitivity(best, shown), "Sensitivity"), marks.reference_line(y=1)),
        }
