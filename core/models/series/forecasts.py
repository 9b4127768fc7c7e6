"""Forecast tables from simulated paths, and their picture."""

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.models.series.timeline import Timeline
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY
from core.result import VegaLite, tidy

PATHS = 10_000
_STEPS_SHOWN = 170


def forecast_table(timeline: Timeline, means: Matrix, counts: Matrix, level: float) -> pl.DataFrame:
    """`means` and `counts` have a row for each step ahead. Averaging the means is more exact than the counts."""
    lower, median, upper = np.quantile(counts, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1, method="inverted_cdf")
    labels = tidy(**timeline.labels(timeline.future), ahead=np.arange(1, len(means) + 1))
    return labels.hstack(tidy(estimate=means.mean(axis=1), median=median, lower=lower, upper=upper))


def series_plot(timeline: Timeline, y: Vector, means: Vector, name: str, forecast: pl.DataFrame | None) -> VegaLite:
    """The latest counts with their one-step means, and any forecast with its band."""
    time = Axis("time", timeline.ordered.time or "Step")
    past = tidy(time=timeline.times.head(len(y)), y=y, mean=means).tail(_STEPS_SHOWN)
    layers = [marks.points(past, time, Axis("y", name), colour=GREY), marks.lines(past, time, Axis("mean", name))]
    if forecast is not None:
        axes, ends = (time, Axis("estimate", name)), ("lower", "upper")
        is_one = len(forecast) == 1
        layers.append(
            marks.points(forecast, *axes, bars=ends) if is_one else marks.lines(forecast, *axes, band=ends, dashed=True)
        )
    return layer(*layers, title="Counts and one-step means" + ("" if forecast is None else ", with the forecast"))
