"""Fitted quantile curves, straight or bent: their predictions and plots."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Data
from core.errors import InputError, listed
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.models.quantile.linear import LinearPart
from core.models.quantile.solver import check_loss
from core.models.refittable import Refittable
from core.models.regression.outcomes.predictions import prediction_rows
from core.models.regression.problem import RowChoice
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import MOST_PANELS, layer, stack
from core.plots.fields import Axis
from core.plots.style import GREY
from core.plots.thinning import evenly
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
class QuantileCurves(Refittable):
    response: Node
    rows: RowChoice
    memory: dict[str, Any]
    probabilities: list[float] | None
    """None for one curve of the mean."""
    df: float
    across: Node | None
    """The one numeric variable, if the model has no other."""

    @property
    @abstractmethod
    def variables(self) -> list[Node]: ...

    @abstractmethod
    def curve(self, frame: ModelFrame, probability: float | None) -> tuple[Vector, Vector]:
        """Each row's value and standard error."""

    def df_of(self, probability: float | None) -> float:
        """Of that curve's intervals."""
        return self.df

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset({"refit", "predict", "validate"})

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("quantile",) if self.probabilities else ("response",)

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return ("observations",)

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return ("curves",) if self.across else ()

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        frame = ModelFrame(data, self.variables, self.memory)
        wanted: list[Any] = options.probabilities or [None]
        parts = [interval(*self.curve(frame, each), options.level, self.df_of(each)) for each in wanted]
        if options.probabilities is None:
            return Prediction(prediction_rows(frame, parts), frame.warnings)
        ordered = np.array([part["estimate"] for part in parts])[np.argsort(wanted)]
        warnings = [*dict.fromkeys(frame.warnings), *crossing_warnings(ordered)]
        return Prediction(prediction_rows(frame, parts, probability=wanted), warnings)

    def validate(self, training: Data, held_out: Data) -> dict[str, float]:
        frame = self._observed(held_out)
        weights, y = self.rows.weights_of(frame), frame.numbers(self.response)
        if not self.probabilities:
            return {"rmse": float(np.sqrt(np.average(np.square(y - self.curve(frame, None)[0]), weights=weights)))}
        losses = [check_loss(weights * (y - self.curve(frame, each)[0]), each) for each in self.probabilities]
        return {"check_loss": float(np.mean(losses) / weights.sum())}

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        frame, parts = self._observed(data), []
        for probability, labels in self._each_curve():
            fitted = self.curve(frame, probability)[0]
            parts.append(
                tidy(row=frame.data.rows, **labels, fitted=fitted, residual=frame.numbers(self.response) - fitted)
            )
        return pl.concat(parts)

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        if self.across is None:
            raise self._cannot("draw its curves")
        frame = self._observed(data)
        x, axes = frame.numbers(self.across), (Axis("x", self.across.text), Axis("estimate", self.response.text))
        some = ModelFrame(frame.data.take(np.argsort(x)[evenly(len(x), 400)]), self.variables, self.memory)
        curves = pl.concat(
            tidy(
                x=some.numbers(self.across), **labels, **interval(*self.curve(some, each), run.level, self.df_of(each))
            )
            for each, labels in self._each_curve()
        )
        is_one = len(self._each_curve()) == 1
        return layer(
            marks.points(tidy(x=x, estimate=frame.numbers(self.response)), *axes, colour=GREY),
            marks.lines(
                curves, *axes, band=("lower", "upper") if is_one else None, group=None if is_one else "probability"
            ),
            title="Fitted quantiles" if self.probabilities else "The fitted mean",
        )

    def _each_curve(self) -> list[tuple[float | None, dict[str, float]]]:
        return [(each, {"probability": each}) for each in self.probabilities] if self.probabilities else [(None, {})]

    def _observed(self, data: Data) -> ModelFrame:
        return self.rows.frame(data, [self.response, *self.variables], self.memory)


@dataclass(frozen=True, eq=False)
class SeparateCurves(QuantileCurves):
    """A fit of its own for each probability. Coefficients are those of the terms, the hinges and the breakpoints."""

    part: LinearPart
    basis: Matrix
    """From the coefficients of the conditioned terms, which the next two fields hold, to the user's."""
    coefficients: Matrix
    covariances: Matrix
    bent: Node | None = None
    dfs: list[float] | None = None
    """For each curve, the median of its coefficients' degrees of freedom; None for `df`."""
    process: pl.DataFrame | None = None
    """The table of coefficients, where they are plotted against the probability."""

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return (*super().deferred_plots, *["process"] * (self.process is not None))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        if name == "process" and self.process is not None:
            return process_plots(self.process)[name]
        return super().plot(name, data, run)

    @property
    def variables(self) -> list[Node]:
        return self.part.variables

    def curve(self, frame: ModelFrame, probability: float | None) -> tuple[Vector, Vector]:
        at, slopes = (
            self._place(probability),
            self.basis.T @ self.part.columns(frame).reshape(len(self.basis), len(frame)),
        )
        own, bends = np.split(self.coefficients[at], [len(self.basis)])
        value = own @ slopes + self.part.offset(frame)
        if self.bent is not None:
            changes, breakpoints = np.split(bends, 2)
            hinges = np.maximum(frame.numbers(self.bent) - breakpoints[:, None], 0)
            value, slopes = value + changes @ hinges, np.vstack([slopes, hinges, -changes[:, None] * (hinges > 0)])
        return value, np.sqrt(np.maximum(np.sum(self.covariances[at] @ slopes * slopes, axis=0), 0))

    def df_of(self, probability: float | None) -> float:
        return self.df if self.dfs is None else self.dfs[self._place(probability)]

    def _place(self, probability: float | None) -> int:
        if not self.probabilities or probability is None:
            return 0
        if not (matches := np.abs(np.array(self.probabilities) - probability) < 1e-9).any():
            message = f"The fit has the probabilities {listed(self.probabilities)}, and not {probability:g}."
            raise InputError(f"{message} Fit that one too.", field="probabilities")
        return int(matches.argmax())


def crossing_warnings(quantiles: Matrix) -> list[Notice]:
    """`quantiles` has a row for each probability, in ascending order."""
    if len(quantiles) < 2 or not quantiles.size:
        return []
    count = np.sum((np.diff(quantiles, axis=0) < -1e-7 * np.ptp(quantiles) - 1e-12 * np.abs(quantiles[0])).any(axis=0))
    message = f"The quantiles are out of order in {count:,} rows, where their curves have crossed."
    return [Notice("quantiles_cross", message)] if count else []


def process_plots(coefficients: pl.DataFrame) -> dict[str, VegaLite]:
    if coefficients["parameter"].n_unique() < 3:
        return {}
    table = coefficients.with_columns(probability=pl.col("parameter").cast(pl.Float64)).drop_nulls("estimate")
    axes, parts = (Axis("probability", "Probability"), Axis("estimate", "Estimate")), table.partition_by("term")
    panels = [marks.lines(part, *axes, band=("lower", "upper"), title=part["term"][0]) for part in parts[:MOST_PANELS]]
    return {"process": stack(panels)}
