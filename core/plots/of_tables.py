"""Plots that any result has if it has the table of that name."""

from collections.abc import Callable

import polars as pl

from core.plots.compose import MOST_PANELS, layer, stack
from core.plots.fields import Axis
from core.plots.marks import MOST_LABELS, intervals, points, reference_line
from core.result import VegaLite

_INTERCEPT, _NORMAL_975 = "(Intercept)", 1.959963984540054


def coefficient_plot(table: pl.DataFrame) -> VegaLite:
    """A panel for each parameter, state and so on: that is, each value of the columns before `term`."""
    keys = [name for name in table.columns[: table.columns.index("estimate")] if name != "term"]
    keys = [name for name in keys if table[name].n_unique() > 1]
    # An intercept is on another scale than the effects, and would squash them.
    effects = table.filter(pl.col("term") != _INTERCEPT)
    table = effects if effects["estimate"].is_not_null().any() else table
    has_ends = "lower" in table and "upper" in table
    panels, parts = [], table.partition_by(keys, maintain_order=True) if keys else [table]
    for part in parts[:MOST_PANELS]:
        title = ", ".join(f"{name} {part[name][0]}" for name in keys) or "Coefficients"
        shown = part.filter(pl.col("estimate") != 0) if len(part) > MOST_LABELS else part
        ends = ("lower", "upper") if has_ends else None
        estimate = Axis("estimate", "Estimate and interval" if has_ends else "Estimate")
        panels.append(intervals(shown, Axis("term", "Term"), estimate, ends=ends, reference=0, title=title))
    return stack(panels, of=len(parts))


def caterpillar_plot(table: pl.DataFrame) -> VegaLite:
    margin = _NORMAL_975 * pl.col("std_error")
    table = table.with_columns(lower=pl.col("estimate") - margin, upper=pl.col("estimate") + margin)
    panels = []
    for part in table.partition_by("parameter", "group", "term", maintain_order=True):
        parameter, group, term = part.select("parameter", "group", "term").row(0)
        title = f"{term} by {group}" + ("" if table["parameter"].n_unique() == 1 else f" in {parameter}")
        effect, part = Axis("estimate", "Effect and 95% interval"), part.sort("estimate", descending=len(part) <= 30)
        if len(part) <= 30:
            panels.append(intervals(part, Axis("level", group), effect, reference=0, title=title))
        else:
            ranked = part.with_row_index("Rank of the level", 1)
            cloud = points(ranked, "Rank of the level", effect, bars=("lower", "upper"), title=title)
            panels.append(layer(reference_line(y=0), cloud))
    return stack(panels)


_PLOTS: dict[str, tuple[set[str], Callable[[pl.DataFrame], VegaLite]]] = {
    "coefficients": ({"term", "estimate"}, coefficient_plot),
    "random_effects": ({"parameter", "group", "level", "term", "estimate", "std_error"}, caterpillar_plot),
}


def can_plot(name: str, table: pl.DataFrame | None) -> bool:
    """`table` is None while it is deferred."""
    return name in _PLOTS and (table is None or (len(table) > 0 and _PLOTS[name][0] <= set(table.columns)))


def table_plot(name: str, table: pl.DataFrame) -> VegaLite:
    return _PLOTS[name][1](table)
