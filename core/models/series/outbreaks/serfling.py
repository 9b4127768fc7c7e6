"""The request for Serfling's cyclic regression, which flags the steps that exceed a seasonal baseline."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.arrays import Mask, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.linalg.rank import orthogonalising
from core.models.columns import PlainFormula, numbers_of, spreads_of
from core.models.kind import ModelSpec
from core.models.series.clock import Clock
from core.models.series.outbreaks.episodes import OUTBREAK_DETECTION, episodes, runs
from core.models.series.serial import autocorrelation_check
from core.models.series.timeline import Ordered, Timeline, check_order
from core.numerics.criteria import aic_and_bic
from core.numerics.wald import wald_columns
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY, PALETTE
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source

SERFLING = Source(
    "R. E. Serfling", "Methods for current statistical analysis of excess pneumonia-influenza deaths", 1963
)
_DAYS_A_YEAR, _SECONDS_A_DAY, _MOST_ROUNDS, _MOST_STEPS = 365.25, 86_400, 30, 200_000
_SEARCHED = list(product((1, 2, 3), ([1], [1, 2], [1, 2, 4])))


@dataclass(frozen=True, eq=False)
class _Baseline:
    """Least squares on the steps in `used`."""

    used: Mask
    coefficients: Vector
    errors: Vector
    sigma: float
    fitted: Vector
    spread: Vector
    """Of a new value at each step."""

    @classmethod
    def of(cls, columns: Matrix, y: Vector, used: Mask) -> "_Baseline":
        kept, basis = orthogonalising(columns[used])
        if used.sum() < columns.shape[1] + 5 or not kept.all():
            message = (
                "Too few steps outside epidemics are left to fit the baseline. Use fewer terms, or a longer series."
            )
            raise InputError(message, code="too_few_rows")
        basis = np.eye(columns.shape[1]) if basis is None else basis
        root = basis @ np.linalg.inv(np.linalg.qr(columns[used] @ basis, mode="r"))
        scores, centre = columns @ root, y[used].mean()
        projected = (y[used] - centre) @ scores[used]
        fitted = scores @ projected + centre
        sigma = float(np.sqrt(np.square(y - fitted)[used].sum() / (used.sum() - len(root))))
        coefficients, spread = (
            root @ projected + centre * np.eye(len(root))[0],
            np.sqrt(1 + np.square(scores).sum(axis=1)),
        )
        return cls(used, coefficients, sigma * np.linalg.norm(root, axis=1), sigma, fitted, sigma * spread)

    @property
    def df(self) -> int:
        return int(self.used.sum()) - len(self.coefficients)

    def threshold(self, probability: float) -> Vector:
        return np.asarray(self.fitted + special.stdtrit(self.df, probability) * self.spread)

    def criteria(self) -> dict[str, float]:
        count, size = int(self.used.sum()), len(self.coefficients) + 1
        value = -count * (np.log(2 * np.pi * max(self.sigma**2, 1e-300) * self.df / count) + 1) / 2
        return aic_and_bic(value, size, count)


class SerflingSpec(ModelSpec):
    """Epidemic periods, as the runs of steps that exceed a seasonal baseline."""

    title = "Serfling regression"
    sources = (OUTBREAK_DETECTION, SERFLING)
    departures = (
        "The paper does not say how epidemic weeks are kept out of the baseline. We leave out the highest values at "
        "first, and then the epidemics found, until those stop changing.",
        "Its model MXM11, with ARMA errors, is not offered, though covariates are.",
    )

    kind: Literal["serfling"]
    formula: FormulaText = Field(examples=["rate ~ 1"])
    """The rate, and any fixed terms beside the trend and the waves."""
    time: ColumnName | None = None
    period: Annotated[float, Field(gt=2, le=100_000)] | None = None
    """The steps in a year, such as 52.18. Dates in `time` imply it."""
    trend: Annotated[int, Field(ge=0, le=3)] | None = None
    """The degree of the polynomial in time; 1 by default."""
    harmonics: Annotated[list[Annotated[int, Field(ge=1, le=26)]], Field(min_length=1, max_length=12)] | None = None
    """Each wave's cycles in a year; [1] by default."""
    select: Literal["aic", "bic"] | None = None
    """Choose the trend, of degree 1 to 3, and the harmonics: [1], [1, 2] or [1, 2, 4]."""
    trim: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    """The share of highest values that the first baseline leaves out."""
    threshold: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """The probability that a step outside an epidemic stays under the threshold."""
    shortest_epidemic: Annotated[int, Field(ge=1, le=1000)] = 2
    """How many steps in a row must exceed it."""

    def check(self, schema: Schema) -> None:
        check_order(schema, self.time)
        with blaming("formula"):
            PlainFormula.of(self.formula, has_response=True).check(schema)
        if self.period is None and not (self.time and schema.use(self.time).type in ("date", "datetime")):
            raise InputError("Give the `period`, such as 52.18 for weeks, or dates in `time`.", field="period")
        if self.select and (self.trend is not None or self.harmonics):
            raise InputError("'select' chooses the trend and the harmonics, so leave those out.", field="select")

    def fit(self, data: Data, run: Run) -> Result:
        timeline = Timeline.of(Ordered.of(data, None, self.time))
        if timeline.n_steps > _MOST_STEPS:
            raise InputError(f"The limit is {_MOST_STEPS:,} steps. Use longer ones, such as weeks.", code="too_large")
        formula, period = PlainFormula.of(self.formula, has_response=True), self.period or _steps_a_year(timeline)
        response = cast("Node", formula.response)
        frame = ModelFrame(timeline.data, [response, *formula.request.variables])
        frame.require_rows()
        y, steps = numbers_of(frame.data, response), timeline.steps[frame.kept]
        spreads_of(y[:, None], [response.text])
        terms, covariates, aliased = formula.columns(frame)
        shapes = (
            _SEARCHED
            if self.select
            else [(1 if self.trend is None else self.trend, sorted(set(self.harmonics or [1])))]
        )
        if not (shapes := [shape for shape in shapes if 2 * max(shape[1]) < period]):
            raise InputError(f"With {period:.4g} steps a year, harmonics must be under half that.", field="harmonics")

        def design(shape: tuple[int, list[int]]) -> tuple[list[str], Matrix]:
            seasonal = _seasonal_columns(steps / period, *shape)
            return [*seasonal, *terms], np.column_stack([*seasonal.values(), covariates])

        baseline, flags = self._settled(design(shapes[0])[1], y, steps, timeline.n_steps)
        shape, tables = shapes[0], {}
        if self.select:
            # Criteria compare only on the same steps: those outside the simplest model's epidemics.
            scores = [_Baseline.of(design(each)[1], y, baseline.used).criteria() for each in shapes]
            shape = shapes[int(np.argmin([each[self.select] for each in scores]))]
            labels = tidy(trend=[each[0] for each in shapes], harmonics=[str(each[1]) for each in shapes])
            tables["comparison"] = labels.hstack(pl.DataFrame(scores))
            baseline, flags = self._settled(design(shape)[1], y, steps, timeline.n_steps)
        values, expected = np.full((2, timeline.n_steps), np.nan)
        values[steps], expected[steps] = y, baseline.fitted
        epidemics = episodes(flags, timeline.times, values, values - expected)
        limits = {
            "fitted": baseline.fitted,
            "residual": y - baseline.fitted,
            "threshold": baseline.threshold(self.threshold),
        }
        observations = tidy(row=frame.data.rows, **timeline.labels(steps), observed=y, **limits, epidemic=flags[steps])
        columns = wald_columns(baseline.coefficients, baseline.errors, run.level, baseline.df)
        warnings = [*timeline.ordered.warnings, *frame.warnings, *aliased]
        if timeline.n_steps < 1.9 * period:
            warnings.append(Notice("short_series", "With under two years of data, the waves can absorb an epidemic."))
        advice = "Runs above the threshold then come by chance more often than it implies."
        return Result(
            statistics={
                "n": len(y),
                "n_dropped": len(data) - len(y),
                "n_baseline": int(baseline.used.sum()),
                "epidemics": len(epidemics),
                "sigma": baseline.sigma,
                "period": period,
            },
            tables={
                "epidemics": epidemics,
                "coefficients": tidy(parameter="mu", term=design(shape)[0], **columns),
                **tables,
                "observations": observations,
            },
            warnings=warnings,
            notes=[
                *timeline.notes(),
                f"The trend has the degree {shape[0]}, in years, and the harmonics are {shape[1]}.",
            ],
            checks=[
                autocorrelation_check(np.where(flags, np.nan, values - expected), "The baseline's residuals", advice)
            ],
            plots={"epidemics": self._plot(observations, response.text)},
        )

    def _settled(self, columns: Matrix, y: Vector, steps: Vector, n_steps: int) -> tuple[_Baseline, Mask]:
        """The baseline without its own epidemics, and which steps are in them. A missing step does not end one."""
        used, seen = y <= np.quantile(y, 1 - self.trim), set[bytes]()
        for _ in range(_MOST_ROUNDS):
            baseline, flags = _Baseline.of(columns, y, used), np.zeros(n_steps, bool)
            is_above = y > baseline.threshold(self.threshold) + 1e-12 * np.abs(y).max()
            for start, stop in zip(*runs(is_above), strict=True):
                flags[steps[start] : steps[stop - 1] + 1] = stop - start >= self.shortest_epidemic
            seen.add(used.tobytes())
            if (used := ~flags[steps]).tobytes() in seen:
                break
        return baseline, flags

    def _plot(self, observations: pl.DataFrame, name: str) -> VegaLite:
        time, value = Axis("time", self.time or "Step"), Axis("observed", name)
        return layer(
            marks.lines(observations, time, value, colour=GREY),
            marks.lines(observations, time, replace(value, column="fitted")),
            marks.lines(observations, time, replace(value, column="threshold"), dashed=True),
            marks.points(observations.filter("epidemic"), time, value, colour=PALETTE[1]),
            title="The baseline, the threshold (dashed) and the epidemic steps",
        )


def _steps_a_year(timeline: Timeline) -> float:
    clock, is_date = cast("Clock", timeline.clock), timeline.times.dtype == pl.Date
    return (12 if clock.in_months else _DAYS_A_YEAR * (1 if is_date else _SECONDS_A_DAY)) / clock.step


def _seasonal_columns(years: Vector, degree: int, harmonics: list[int]) -> dict[str, Vector]:
    columns = {("(Intercept)", "trend", "trend^2", "trend^3")[power]: years**power for power in range(degree + 1)}
    for cycles, (name, wave) in product(harmonics, (("cos", np.cos), ("sin", np.sin))):
        columns[f"{name}[{cycles}]"] = wave(2 * np.pi * cycles * years)
    return columns
