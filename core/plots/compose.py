"""Putting charts together, and keeping the whole under a megabyte."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from pydantic_core import to_json

from core.plots.fields import positions, shortened
from core.plots.style import CONFIG, HEIGHT, PANEL_HEIGHT, PANEL_WIDTH, SCHEMA, WIDTH
from core.plots.thinning import evenly, with_extremes
from core.result import VegaLite

MOST_BYTES = 900_000
MOST_PANELS = 36
_FEWEST_ROWS = 150
_SVG_BYTES_OF_AXES, _SVG_BYTES_A_ROW = 4000, {"line": 35, "area": 70, "rect": 180}


def chart(layers: list[dict[str, Any]], title: str | None, notes: Sequence[str] = (), height: int = HEIGHT) -> VegaLite:
    """A whole specification from marks that each have their data. `notes` go under the title."""
    body = {"width": WIDTH, "height": height, "layer": layers}
    return _within_budget({"$schema": SCHEMA, "config": CONFIG, **_titled(title, notes), **body})


def layer(*charts: VegaLite, title: str | None = None) -> VegaLite:
    """Charts drawn over each other on shared axes, the first at the bottom."""
    title = title or next((each["title"]["text"] for each in charts if each.get("title", {}).get("text")), None)
    notes = dict.fromkeys(note for each in charts for note in each.get("title", {}).get("subtitle", ()))
    height = next((each["height"] for each in charts if each["height"] != HEIGHT), HEIGHT)
    return chart([mark for each in charts for mark in each["layer"]], title, list(notes), height)


def stack(charts: Sequence[VegaLite], *, columns: int = 2, title: str | None = None, of: int = 0) -> VegaLite:
    """Charts as panels of a grid, each with its own axes and legend. They may be the first `of` more."""
    if len(charts) == 1 and not title:
        return charts[0]
    panels = [{key: part for key, part in each.items() if key not in ("$schema", "config")} for each in charts]
    for panel in panels:
        if "layer" in panel and columns > 1:
            panel |= {"width": PANEL_WIDTH, "height": PANEL_HEIGHT if panel["height"] == HEIGHT else panel["height"]}
    resolve = {"scale": {"color": "independent", "strokeDash": "independent"}}
    shown, total = min(len(panels), MOST_PANELS), max(len(panels), of)
    while True:
        notes = [f"The first {shown} of {total:,} panels."] if shown < total else []
        body = {"concat": panels[:shown], "columns": columns, "resolve": resolve}
        whole = _within_budget({"$schema": SCHEMA, "config": CONFIG, **_titled(title, notes), **body})
        if shown <= 1 or _size(whole) <= MOST_BYTES:
            return whole
        shown = shown * 3 // 4


def _titled(title: str | None, notes: Sequence[str]) -> dict[str, Any]:
    if not (title or notes):
        return {}
    return {"title": {"text": shortened(title or ""), **({"subtitle": list(notes)} if notes else {})}}


def _size(spec: VegaLite) -> int:
    """In bytes: of the JSON, or a generous estimate for the SVG if that is larger."""
    drawn = sum(
        _SVG_BYTES_OF_AXES + len(mark["data"]["values"]) * _SVG_BYTES_A_ROW.get(mark["mark"]["type"], 220)
        for mark in _marks(spec)
    )
    return max(len(to_json(spec)), drawn)


def _marks(spec: VegaLite) -> Iterator[dict[str, Any]]:
    for part in [*spec.get("layer", ()), *spec.get("concat", ())]:
        yield from [part] if "mark" in part else _marks(part)


def _within_budget(spec: VegaLite) -> VegaLite:
    """Thins the longest lines and clouds further. Cells and bars are never left out."""
    most = max((len(mark["data"]["values"]) for mark in _marks(spec) if _can_thin(mark)), default=0)
    thinned = spec
    while most > _FEWEST_ROWS and _size(thinned) > MOST_BYTES:
        most = most * 2 // 3
        thinned = _thinned(spec, most)
    return thinned


def _can_thin(mark: dict[str, Any]) -> bool:
    return mark["mark"]["type"] in ("line", "area", "circle", "tick")


def _thinned(part: VegaLite, most: int) -> VegaLite:
    if "mark" not in part:
        return part | {key: [_thinned(each, most) for each in part[key]] for key in ("layer", "concat") if key in part}
    if not _can_thin(part) or len(rows := part["data"]["values"]) <= most:
        return part
    kept = evenly(len(rows), most)
    if part["mark"]["type"] == "circle":
        x, y = (positions(pl.Series([row[side] for row in rows])) for side in "xy")
        kept = with_extremes(x, y, most)
    return part | {"data": {"values": [rows[at] for at in kept]}}
