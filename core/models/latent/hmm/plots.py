"""Pictures of a hidden Markov model."""

from typing import cast

import numpy as np
import polars as pl

from core.arrays import Indices
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.results.plots import MOST_RESPONSES, response_label, response_values
from core.models.latent.results.reading import Reading
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.style import GREY
from core.result import VegaLite, tidy

_STEPS_SHOWN, _HISTORY = 1500, 100


def _first_sequence(reading: Reading, response: int) -> pl.DataFrame:
    """Its rows' times, values and units."""
    layout, frame = cast("ChainLayout", reading.layout), reading.observed[response].frame
    units = layout.units_of(frame)
    times = frame.data.column(layout.spec.time) if layout.spec.time else np.flatnonzero(frame.kept) + 1
    table = tidy(x=times, y=response_values(reading, response), unit=units)
    return table.filter(units < layout.timeline.bounds[1])


def _time_axis(reading: Reading, column: str = "x") -> Axis:
    return Axis(column, cast("ChainLayout", reading.layout).spec.time or "Step")


def decoded(reading: Reading, path: Indices) -> VegaLite:
    panels = []
    for response in range(min(len(reading.observed), MOST_RESPONSES)):
        table = _first_sequence(reading, response).head(_STEPS_SHOWN)
        table = table.with_columns(g=path[table["unit"].to_numpy()] + 1)
        axes = _time_axis(reading), Axis("y", response_label(reading.fit, response))
        line, dots = (
            marks.lines(table, *axes, colour="#d0d0d0"),
            marks.points(table.sort("g"), *axes, group=Axis("g", "State")),
        )
        is_all = len(table) == len(reading.observed[response].frame)
        panels.append(
            layer(line, dots, title="Decoded states" + ("" if is_all else f" of the first {len(table):,} rows"))
        )
    return stack(panels, columns=1)


def forecast(reading: Reading, table: pl.DataFrame) -> VegaLite:
    panels = []
    for response, name in enumerate(reading.fit.names[:MOST_RESPONSES]):
        own = table.filter(pl.col("response") == name)
        label, ahead = response_label(reading.fit, response), own.head(own["ahead"].to_numpy().max())
        past = marks.lines(
            _first_sequence(reading, response).tail(_HISTORY), _time_axis(reading), Axis("y", label), colour=GREY
        )
        future = marks.lines(ahead, _time_axis(reading, "time"), Axis("estimate", label), band=("lower", "upper"))
        panels.append(
            layer(past, future, title="Forecast" + (" of the first sequence" if len(ahead) < len(own) else ""))
        )
    return stack(panels, columns=1)


def cycle(table: pl.DataFrame) -> VegaLite:
    position, state = Axis("position", "Position in the cycle"), Axis("state", "State")
    exact = marks.lines(
        table, position, Axis("probability", "Probability", domain=(0, 1)), band=("lower", "upper"), group=state
    )
    rough = marks.lines(table, position, Axis("instantaneous", "Probability", domain=(0, 1)), group=state, dashed=True)
    return layer(exact, rough, title="Stationary probabilities, and the instantaneous approximation (dashed)")


def dwell_times(table: pl.DataFrame) -> VegaLite:
    duration, panels = Axis("duration", "Steps"), []
    for (state,), own in table.group_by("state", maintain_order=True):
        own = own.filter(pl.col("probability").cum_sum().shift(fill_value=0) < 0.995).with_columns(zero=0.0)
        spikes = marks.points(own, duration, Axis("probability", "Probability"), bars=("zero", "probability"))
        geometric = marks.lines(own, duration, Axis("geometric", "Probability"), dashed=True, colour=GREY)
        panels.append(layer(spikes, geometric, title=f"State {state}, and the geometric (dashed)"))
    return stack(panels, title="Dwell times")
