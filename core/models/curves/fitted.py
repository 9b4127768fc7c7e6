"""A fitted curve: predictions, derived quantities and plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.models.curves.expression import CurveExpression, names_in
from core.models.refittable import Refittable
from core.models.regression.outcomes.predictions import prediction_rows
from core.models.regression.problem import RowChoice
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY
from core.progress import Run
from core.result import (
    Capability,
    Notice,
    Prediction,
    PredictionOptions,
    PredictionType,
    VegaLite,
    tidy,
)


@dataclass(frozen=True, eq=False)
class NonlinearFit(Refittable):
    response: Node
    curve: CurveExpression
    rows: RowChoice
    memory: dict[str, Any]
    values: dict[str, float]
    """Of every parameter, the fixed ones too."""
    free: list[str]
    root: Matrix
    """R R' is the covariance of the free parameters."""
    unsure: list[str]
    """Parameters on a bound or not determined, which have no error."""
    sigma: float
    df: int
    predictor: Node | None
    """What the curve is a function of, when that is one numeric thing."""
    ranges: list[tuple[float, float]]
    """Of each of the curve's inputs."""
    is_dose: bool

    @property
    def capabilities(self) -> frozenset[Capability]:
        own: frozenset[Capability] = frozenset({"refit", "predict", "log_score"})
        return own | {"simulate"} if isinstance(self.response, Name) else own

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "quantile")

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return ("observations", "covariance")

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return ("curve", "residuals") if self.predictor else ("residuals",)

    def evaluate(self, inputs: Sequence[Vector]) -> tuple[Vector, Vector]:
        """The curve and its standard error."""
        value, slopes = self.curve(self.values, inputs, self.free)
        with np.errstate(all="ignore"):
            return value, np.linalg.norm(self.root.T @ slopes, axis=0)

    def along(self, x: Vector) -> tuple[Vector, Vector]:
        """As `evaluate`, at values of `predictor`."""
        if self.curve.inputs == [self.predictor] or self.predictor is None:
            return self.evaluate([x])
        frame = ModelFrame(Data(pl.DataFrame({names_in(self.predictor)[0]: x})), [], self.memory)
        return self.evaluate([frame.series(node).cast(pl.Float64).to_numpy() for node in self.curve.inputs])

    def derived(self, quantity: CurveExpression, **constants: float) -> tuple[float, float]:
        """A function of the parameters, and its error by the delta method."""
        value, slopes = quantity({"pi": np.pi} | self.values | constants, [], self.free)
        if any(slope for name, slope in zip(self.free, slopes, strict=True) if name in self.unsure):
            return float(value), np.nan
        return float(value), float(np.linalg.norm(slopes @ self.root))

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        frame = ModelFrame(data, self.curve.inputs, self.memory)
        inputs = inputs_of(self.curve, frame, is_dose=self.is_dose)
        value, error = self.evaluate(inputs)
        frame.data.require(np.isfinite(value), "The curve must have a finite value")
        outside = np.any([(x < low) | (x > high) for x, (low, high) in zip(inputs, self.ranges, strict=True)], axis=0)
        message = f"{outside.sum():,} rows lie outside the range of the fit's data."
        warnings = [Notice("extrapolation", message)] if outside.any() else []
        if options.probabilities is None:
            return Prediction(prediction_rows(frame, [interval(value, error, options.level, self.df)]), warnings)
        parts = [
            interval(
                value + z * self.sigma, np.hypot(error, z * self.sigma / np.sqrt(2 * self.df)), options.level, self.df
            )
            for z in special.ndtri(options.probabilities)
        ]
        return Prediction(prediction_rows(frame, parts, probability=options.probabilities), warnings)

    def simulate(self, data: Data, generator: np.random.Generator) -> Data:
        frame, value, _, spread = self._observed(data)
        drawn = pl.Series(self.response.text, frame.in_place(generator.normal(value, spread)), nan_to_null=True)
        return replace(data, frame=data.frame.with_columns(drawn))

    def log_score(self, data: Data) -> Vector:
        frame, value, _, spread = self._observed(data)
        squares = np.square((frame.numbers(self.response) - value) / spread)
        return frame.in_place(-squares / 2 - np.log(spread * np.sqrt(2 * np.pi)))

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        if name == "covariance":
            root = np.where(np.isin(self.free, self.unsure)[:, None], np.nan, self.root)
            terms, others = [each for each in self.free for _ in self.free], self.free * len(self.free)
            covariance = (root @ root.T).ravel()
            return tidy(parameter="mu", term=terms, other_parameter="mu", other=others, covariance=covariance)
        frame, value, error, spread = self._observed(data)
        residual = frame.numbers(self.response) - value
        with np.errstate(all="ignore"):
            scaled = {"quantile_residual": residual / spread, "leverage": np.square(error / spread)}
        return tidy(row=frame.data.rows, fitted=value, residual=residual, **scaled)

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        if name == "residuals" or self.predictor is None:
            axes = Axis("fitted", "Fitted value"), Axis("quantile_residual", "Standardised residual")
            cloud = marks.points(self.table("observations", data, run), *axes, title="Residuals")
            return layer(marks.reference_line(y=0), cloud)
        frame = self._observed(data)[0]
        x = frame.numbers(self.predictor)
        shown, title = x, self.predictor.text
        if self.is_dose and (x == 0).any():
            shown = np.where(x == 0, x[x > 0].min() / 10, x)
            title += f" (zero is drawn at {shown.min():.3g})"
        grid = (np.geomspace if self.is_dose else np.linspace)(shown.min(), shown.max(), 200)
        curve = tidy(x=grid, **interval(*self.along(grid), run.level, self.df))
        axes = Axis("x", title, log=self.is_dose), Axis("estimate", self.response.text)
        return layer(
            marks.points(tidy(x=shown, estimate=frame.numbers(self.response)), *axes, colour=GREY),
            marks.lines(curve, *axes, band=("lower", "upper")),
            title="The fitted curve and its confidence band",
        )

    def _observed(self, data: Data) -> tuple[ModelFrame, Vector, Vector, Vector]:
        frame = self.rows.frame(data, [self.response, *self.curve.inputs], self.memory)
        value, error = self.evaluate(inputs_of(self.curve, frame, is_dose=self.is_dose))
        return frame, value, error, self.sigma / np.sqrt(self.rows.weights_of(frame))


def inputs_of(curve: CurveExpression, frame: ModelFrame, *, is_dose: bool) -> list[Vector]:
    """They may be infinite, as the log of a zero dose is, so long as the curve is not."""
    if is_dose:
        dose = frame.numbers(node := curve.inputs[0])
        frame.data.require(dose >= 0, f"The dose '{node.text}' must be 0 or more (give the dose, not its log)", dose)
        return [dose]
    return [numbers_or_infinite(frame, node) for node in curve.inputs]


def numbers_or_infinite(frame: ModelFrame, node: Node) -> Vector:
    column = frame.series(node)
    return column.to_numpy() if column.dtype == pl.Float64 else frame.numbers(node)


def described(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
