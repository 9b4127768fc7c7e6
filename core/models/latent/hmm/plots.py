"""Pictures of a hidden Markov model."""

from typing import cast

import numpy as np
import polars as pl

from core.arrays import Indices
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.results.plots import MOST_RESPONSES, category_labels, response_label, response_values
from core.models.latent.results.reading import Reading
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.style import GREY
from core.result import VegaLite, tidy

_STEPS_SHOWN, _HISTORY = 500, 60
_FEWEST_DURATIONS = 6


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
        values = category_labels(reading.fit, response, table["y"].to_numpy())
        table = table.with_columns(g=path[table["unit"].to_numpy()] + 1, y=values)
        axes = _time_axis(reading), Axis("y", response_label(reading.fit, response))
        line = [marks.lines(table, *axes, colour="#d8d8d8")] if table["y"].dtype.is_numeric() else []
        dots = marks.points(table.sort("g", "y"), *axes, group=Axis("g", "State"))
        is_all = len(table) == len(reading.observed[response].frame)
        panels.append(
            layer(*line, dots, title="Decoded states" + ("" if is_all else f" of the first {len(table):,} rows"))
        )
    return stack(panels, columns=1)


def forecast(reading: Reading, tables: dict[str, pl.DataFrame]) -> VegaLite:
    """Of each response that has a mean, and then of the states."""
    table, states, panels = tables["forecast"], tables["state_forecast"], []
    for response, name in enumerate(reading.fit.names[:MOST_RESPONSES]):
        own = table.filter(pl.col("response") == name)
        if own["estimate"].is_null().all():
            continue
        label, ahead = response_label(reading.fit, response), own.head(own["ahead"].to_numpy().max())
        past = marks.lines(
            _first_sequence(reading, response).tail(_HISTORY), _time_axis(reading), Axis("y", label), colour=GREY
        )
        axes = _time_axis(reading, "time"), Axis("estimate", label)
        future = (
            marks.lines(ahead, *axes, band=("lower", "upper"))
            if len(ahead) > 1
            else marks.points(ahead, *axes, bars=("lower", "upper"))
        )
        panels.append(
            layer(past, future, title="Forecast" + (" of the first sequence" if len(ahead) < len(own) else ""))
        )
    first = states.head(states["ahead"].to_numpy().max() * len(reading.fit.states))
    axes = _time_axis(reading, "time"), Axis("probability", "Probability", domain=(0, 1))
    drawn = (mark(first, *axes, group=Axis("state", "State")) for mark in (marks.lines, marks.points))
    return stack([*panels, layer(*drawn, title="Forecast of the states")], columns=1)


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
        is_shown = (pl.col("probability").cum_sum().shift(fill_value=0) < 0.995) | (
            pl.col("duration") <= _FEWEST_DURATIONS
        )
        own = own.filter(is_shown).with_columns(zero=0.0)
        spikes = marks.points(own, duration, Axis("probability", "Probability"), bars=("zero", "probability"))
        geometric = marks.lines(own, duration, Axis("geometric", "Probability"), dashed=True, colour=GREY)
        panels.append(layer(spikes, geometric, title=f"State {state}, and the geometric (dashed)"))
    return stack(panels, title="Dwell times")
