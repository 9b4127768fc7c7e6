"""One subject's markers and survival, drawn together."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field, PositiveFloat

from core.analyses.analysis import FinishedFit
from core.analyses.joint.base import JointAnalysis, joint_fit
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.marks import lines, points, reference_line
from core.progress import Run
from core.result import PredictionOptions, Result, tidy

_POINTS = 40


class DynamicPrediction(JointAnalysis):
    """One subject's markers so far and to come, beside the chance of staying free of events."""

    title = "Dynamic prediction"

    kind: Literal["dynamic_prediction"]
    history: Annotated[list[dict[str, bool | float | str | None]], Field(min_length=1, max_length=1000)]
    """The subject's measurements, each with its time and the covariates of markers and hazards."""
    until: PositiveFloat | None = None
    """By default, the end of the fit's follow-up."""

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit = joint_fit(fits[0].fitted)
        time, markers = fit.structure.time, fit.structure.markers
        try:
            history = pl.DataFrame(self.history, infer_schema_length=None).drop(fit.structure.subject, strict=False)
        except (pl.exceptions.PolarsError, TypeError):
            raise InputError("Each field of 'history' must hold one type of value.", field="history") from None
        frame = ModelFrame(Data(history), [Name(time)])
        frame.require_rows()
        history, until = (
            frame.data.frame[np.argsort(times := frame.numbers(Name(time)))],
            self.until or fit.structure.span,
        )
        if until <= (landmark := float(times.max())):
            raise InputError(f"'until' must be after the last measurement, at {landmark:g}.", field="until")
        asked = PredictionOptions(
            type="survival", times=np.linspace(landmark, until, _POINTS).tolist(), level=run.level
        )
        outlook, grid = fit.predict(Data(history), asked), np.linspace(0, until, _POINTS)
        responses = {
            each.name
            for marker in markers
            for node in marker.reader.variables
            for each in node.walk()
            if isinstance(each, Name)
        }
        carried = history[np.maximum(np.searchsorted(np.sort(times), grid, "right") - 1, 0)].drop(
            responses, strict=False
        )
        both = pl.concat([history, carried.with_columns(pl.Series(time, grid))], how="diagonal_relaxed")
        curves = fit.predict(Data(both), PredictionOptions(level=run.level)).rows.filter(pl.col("row") >= len(history))
        curves = curves.drop("row").insert_column(1, pl.Series("time", np.repeat(grid, len(markers))))
        x, band, panels = Axis("time", time, domain=(0, until)), ("lower", "upper"), []
        for marker in markers:
            (measured, response), y = marker.measured(Data(history)), Axis("estimate", marker.name)
            seen = [points(tidy(time=np.sort(times)[measured], estimate=response["y"]), x, y)] if measured.any() else []
            curve = lines(curves.filter(pl.col("response") == marker.name), x, y, band=band)
            panels.append(layer(curve, *seen, reference_line(x=landmark)))
        survival = outlook.rows.drop("row")
        curve = lines(survival, x, Axis("estimate", "Chance of no event", domain=(0, 1)), band=band)
        plot = stack([*panels, layer(curve, reference_line(x=landmark))], columns=1, title="Dynamic prediction")
        return Result(
            {"landmark": landmark},
            {"survival": survival, "markers": curves},
            outlook.warnings,
            plots={"dynamic_prediction": plot},
        )
