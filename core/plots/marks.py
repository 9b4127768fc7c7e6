"""Charts of one table. Each is a whole specification, which `compose.layer` and `compose.stack` also accept.

Columns are given by name, or as an `Axis`. Rows without a finite position are left out, and a long table is thinned.
"""

from typing import Any, TypeAlias

import numpy as np
import polars as pl

from core.arrays import Vector
from core.plots.compose import chart
from core.plots.fields import Axis, as_labels, drawable, positions, values
from core.plots.style import BLUE, DIVERGING, GREY, PALETTE, SEQUENTIAL
from core.plots.thinning import along_curve, evenly, with_extremes
from core.result import VegaLite

Field: TypeAlias = str | Axis
MOST_POINTS, MOST_GROUPS, MOST_LABELS, MOST_BARS, MOST_CELLS_A_SIDE = 2000, 24, 80, 400, 50
_ROW_HEIGHT = 18


def lines(
    table: pl.DataFrame,
    x: Field,
    y: Field,
    *,
    band: tuple[str, str] | None = None,
    group: Field | None = None,
    step: bool = False,
    dashed: bool = False,
    colour: str = BLUE,
    title: str | None = None,
) -> VegaLite:
    """A curve for each group. `band` names the lower and upper columns; a `step` holds until the next x."""
    lower, upper = _ends(band, y)
    frame, notes = _first_groups(drawable(table, ["x", "y"], x=x, y=y, lo=lower, hi=upper, g=group))
    curves = frame.partition_by("g", maintain_order=True) if group and len(frame) else [frame]
    if frame["x"].dtype.is_numeric() or frame["x"].dtype.is_temporal():
        curves = [curve if curve["x"].is_sorted() else curve.sort("x", maintain_order=True) for curve in curves]
    most = MOST_POINTS // len(curves)
    frame = pl.concat(curve[along_curve(positions(curve["x"]), positions(curve["y"]), most)] for curve in curves)
    encoding = _encodings(frame, x=x, y=y) | _colours(frame, group)
    shape = {"interpolate": "step-after" if step else "linear", "color": colour, "clip": True}
    line = {"type": "line", **shape, **({"strokeDash": [5, 4], "strokeWidth": 1.5} if dashed else {})}
    layers = [_mark(frame.drop("lo", "hi", strict=False), line, encoding)]
    if band:
        ends = {"y": encoding["y"] | {"field": "lo", "stack": None}, "y2": {"field": "hi"}}
        area = {"type": "area", "opacity": 0.2, **shape}
        layers.insert(0, _mark(frame.drop("y").drop_nulls(["lo", "hi"]), area, encoding | ends))
    return chart(layers, title, notes)


def points(
    table: pl.DataFrame,
    x: Field,
    y: Field,
    *,
    bars: tuple[str, str] | None = None,
    group: Field | None = None,
    colour: str = BLUE,
    title: str | None = None,
) -> VegaLite:
    """A scatter plot. `bars` names the lower and upper columns of vertical error bars."""
    lower, upper = _ends(bars, y)
    frame, notes = _first_groups(drawable(table, ["x", "y"], x=x, y=y, lo=lower, hi=upper, g=group))
    if len(frame) > MOST_POINTS:
        notes.append(f"A sample of the {len(frame):,} points, with the most extreme.")
        frame = frame[with_extremes(positions(frame["x"]), positions(frame["y"]), MOST_POINTS)]
    encoding = _encodings(frame, x=x, y=y) | _colours(frame, group)
    look = {"size": 14, "opacity": 0.45} if len(frame) > 300 else {"size": 32, "opacity": 0.8}
    dot = {"type": "circle", "color": colour, "clip": any(Axis.of(each).domain for each in (x, y)), **look}
    layers = [_mark(frame.drop("lo", "hi", strict=False), dot, encoding)]
    if bars:
        ends = {"y": encoding["y"] | {"field": "lo"}, "y2": {"field": "hi"}}
        rule = {"type": "rule", "color": colour, "opacity": look["opacity"]}
        layers.insert(0, _mark(frame.drop("y").drop_nulls(["lo", "hi"]), rule, encoding | ends))
    return chart(layers, title, notes)


def intervals(
    table: pl.DataFrame,
    label: Field,
    estimate: Field = "estimate",
    *,
    ends: tuple[str, str] | None = ("lower", "upper"),
    group: Field | None = None,
    reference: float | None = None,
    title: str | None = None,
) -> VegaLite:
    """A forest plot: a row for each label, in the table's order, and a line at `reference`."""
    lower, upper = _ends(ends, estimate)
    frame, notes = _first_groups(drawable(table, ["x"], y=label, x=estimate, lo=lower, hi=upper, g=group))
    if len(frame) > MOST_LABELS:
        notes.append(f"The first {MOST_LABELS} of {len(frame):,} rows.")
    frame = frame.head(MOST_LABELS)
    frame = frame.with_columns(as_labels(frame["y"]))
    encoding = _encodings(frame, x=estimate, y=label) | _colours(frame, group)
    encoding["y"]["scale"] = {"domain": frame["y"].unique(maintain_order=True).to_list()}
    if group and frame["y"].is_duplicated().any():
        encoding["yOffset"] = {"field": "g", "type": "nominal", "sort": None}
    layers = [] if reference is None else reference_line(x=reference)["layer"]
    if ends:
        span = {"x": encoding["x"] | {"field": "lo"}, "x2": {"field": "hi"}}
        layers.append(
            _mark(frame.drop_nulls(["lo", "hi"]), {"type": "rule", "color": BLUE, "strokeWidth": 2}, encoding | span)
        )
    layers.append(_mark(frame, {"type": "point", "filled": True, "size": 55, "opacity": 1, "tooltip": True}, encoding))
    return chart(layers, title, notes, height=_ROW_HEIGHT * max(len(frame), 3) + 1)


def bars(
    table: pl.DataFrame,
    x: Field,
    y: Field,
    *,
    base: str | None = None,
    group: Field | None = None,
    horizontal: bool = False,
    title: str | None = None,
) -> VegaLite:
    """A bar for each `x`, from 0 or the column `base` to `y`. Groups stand side by side."""
    frame, notes = _first_groups(drawable(table, ["x", "y"], x=x, y=y, lo=base, g=group))
    most = MOST_LABELS if horizontal else MOST_BARS
    if len(frame) > most:
        notes.append(f"The first {most} of {len(frame):,} bars.")
    frame = frame.head(most)
    frame = frame.with_columns(as_labels(frame["x"]))
    across, along = ("y", "x") if horizontal else ("x", "y")
    found = _encodings(frame, x=x, y=y)
    found["y"]["scale"]["zero"] = not Axis.of(y).log
    is_short = (frame["x"].str.len_chars() <= 6).all()
    found["x"]["axis"] = {"labelOverlap": True, "labelAngle": 0 if is_short or horizontal else -40}
    encoding = {across: found["x"], along: found["y"] | {"stack": None}} | _colours(frame, group)
    if base:
        encoding[f"{along}2"] = {"field": "lo"}
    if group and frame["x"].is_duplicated().any():
        encoding[f"{across}Offset"] = {"field": "g", "type": "nominal", "sort": None}
    layers = [_mark(frame, {"type": "bar", "opacity": 0.75}, encoding)]
    return (
        chart(layers, title, notes, _ROW_HEIGHT * max(len(frame), 3) + 1) if horizontal else chart(layers, title, notes)
    )


def histogram(
    sample: Vector, label: str, *, bins: int = 30, density: bool = False, title: str | None = None
) -> VegaLite:
    heights, edges = np.histogram(sample[np.isfinite(sample)], min(bins, MOST_BARS), density=density)
    frame = pl.DataFrame({"x": edges[:-1], "hi": edges[1:], "y": np.nan_to_num(heights.astype(float)), "lo": 0.0})
    encoding = _encodings(frame, x=Axis("x", label), y=Axis("y", "Density" if density else "Count"))
    encoding |= {"x2": {"field": "hi"}, "y2": {"field": "lo"}}
    return chart(
        [_mark(frame, {"type": "rect", "opacity": 0.7, "stroke": "white", "strokeWidth": 0.5}, encoding)], title
    )


def heat_map(
    table: pl.DataFrame, x: Field, y: Field, value: Field, *, diverging: bool = False, title: str | None = None
) -> VegaLite:
    """A cell for each point of a grid, whose sides are numbers or labels. `diverging` centres the colours on 0."""
    frame = drawable(table, ["x", "y"], x=x, y=y, v=value)
    encoding, notes = _encodings(frame, x=x, y=y), []
    for side in ("x", "y"):
        is_number = frame[side].dtype.is_numeric()
        grid = frame[side].unique().sort() if is_number else frame[side].unique(maintain_order=True)
        if len(grid) > MOST_CELLS_A_SIDE:
            grid = grid[evenly(len(grid), MOST_CELLS_A_SIDE)] if is_number else grid.head(MOST_CELLS_A_SIDE)
            frame = frame.filter(frame[side].is_in(grid.implode()))
            notes += [] if is_number else [f"The first {MOST_CELLS_A_SIDE} labels."]
        if is_number and len(frame):
            centres = grid.to_numpy()
            halves = np.diff(centres) / 2 if len(centres) > 1 else np.array([0.5])
            edges = np.concatenate([[centres[0] - halves[0]], centres + np.append(halves, halves[-1])[: len(centres)]])
            at = np.searchsorted(centres, frame[side].to_numpy())
            frame = frame.with_columns(pl.Series(side, edges[at]), pl.Series(f"{side}2", edges[at + 1]))
            encoding[side] |= {"scale": encoding[side]["scale"] | {"nice": False}, "axis": {"grid": False}}
            encoding[f"{side}2"] = {"field": f"{side}2"}
    fill = Axis.of(value).encoding("v", pl.Float64())
    fill["scale"] |= {"scheme": DIVERGING, "domainMid": 0} if diverging else {"scheme": SEQUENTIAL}
    frame = frame.drop_nulls("v").unique(["x", "y"], keep="first", maintain_order=True)
    # An outline in the cell's own colour hides the seams between cells.
    encoding |= {"color": fill, "stroke": fill}
    return chart([_mark(frame, {"type": "rect", "strokeWidth": 0.6, "aria": False}, encoding)], title, notes)


def rug(sample: Vector, most: int = 300) -> VegaLite:
    """Ticks along the bottom, at evenly spaced ranks of `sample`."""
    known = np.sort(sample[np.isfinite(sample)])
    frame = pl.DataFrame({"x": np.unique(known[evenly(len(known), most)]).astype(float)})
    tick = {"type": "tick", "color": GREY, "opacity": 0.5, "size": 8, "thickness": 1, "orient": "vertical"}
    encoding = {"x": {"field": "x", "type": "quantitative"}, "y": {"value": "height"}}
    return chart([_mark(frame, tick | {"yOffset": -4}, encoding)], None)


def reference_line(*, x: float | None = None, y: float | None = None) -> VegaLite:
    """A dashed line across the chart, at one `x` or one `y`."""
    side, at = ("y", y) if x is None else ("x", x)
    rule = {"type": "rule", "color": GREY, "strokeDash": [5, 4]}
    frame = pl.DataFrame({side: [at]}, {side: pl.Float64})
    return chart([_mark(frame, rule, {side: {"field": side, "type": "quantitative"}})], None)


def diagonal(low: float, high: float) -> VegaLite:
    """The dashed line y = x."""
    frame = pl.DataFrame({"x": [float(low), float(high)]})
    line = {"type": "line", "color": GREY, "strokeDash": [5, 4], "strokeWidth": 1}
    return chart([_mark(frame, line, {side: {"field": "x", "type": "quantitative"} for side in "xy"})], None)


def _mark(frame: pl.DataFrame, mark: dict[str, Any], encoding: dict[str, Any]) -> dict[str, Any]:
    # A description of every point would make the SVG several times larger.
    return {"data": values(frame), "mark": mark | {"aria": False}, "encoding": encoding}


def _ends(ends: tuple[str, str] | None, like: Field) -> tuple[Axis | None, Axis | None]:
    log = Axis.of(like).log
    return (Axis(ends[0], log=log), Axis(ends[1], log=log)) if ends else (None, None)


def _encodings(frame: pl.DataFrame, **axes: Field) -> dict[str, Any]:
    encodings = {name: Axis.of(axis).encoding(name, frame[name].dtype) for name, axis in axes.items()}
    for name, encoding in encodings.items():
        column = frame[name]
        if column.dtype.is_temporal():
            # With more ticks some labels are hidden, and those may be all the years.
            encoding["axis"] = {"tickCount": 5}
        elif column.dtype.is_numeric() and column.n_unique() > 2 and (column == column.round()).all():
            encoding["axis"] = {"tickMinStep": 1}
    return encodings


def _colours(frame: pl.DataFrame, group: Field | None) -> dict[str, Any]:
    if group is None:
        return {}
    encoding = Axis.of(group).encoding("g", pl.String())
    many = {"scale": {"scheme": SEQUENTIAL}} if frame["g"].n_unique() > len(PALETTE) else {}
    return {"color": encoding | many}


def _first_groups(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    if "g" not in frame:
        return frame, []
    frame = frame.with_columns(as_labels(frame["g"]))
    groups = frame["g"].unique(maintain_order=True)
    if len(groups) <= MOST_GROUPS:
        return frame, []
    shown = frame.filter(frame["g"].is_in(groups.head(MOST_GROUPS).implode()))
    return shown, [f"The first {MOST_GROUPS} of {len(groups):,} groups."]
