"""What curves by group share: the formula `Surv(...) ~ groups`, and the plot with numbers at risk."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Node
from core.likelihoods.survival.event_times import Spells, at_or_before
from core.models.kind import ModelSpec
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.plots import marks
from core.plots.compose import chart, stack
from core.plots.fields import Axis, as_labels, values
from core.progress import Run
from core.result import Fitted, Notice, VegaLite, tidy
from core.terms.requests import PredictorRequest

Times = Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1, max_length=1000)]
MOST_GROUPS = 500
_ROW_HEIGHT = 16


@dataclass(frozen=True, eq=False)
class GroupedResponse:
    reader: SurvivalReader
    groups: Strata
    strata: Strata

    @classmethod
    def parse(cls, text: str, censored: str | None = None) -> "GroupedResponse":
        with blaming("formula"):
            formula = parse_formula(text)
            request = PredictorRequest(formula.right, None, ["strata"])
            if request.special or request.offsets:
                raise InputError("The right of '~' takes only 1, grouping variables and strata(...).")
            groups = Strata(list(dict.fromkeys(node for term in request.parametric.interactions for node in term)))
            return cls(SurvivalReader.of(formula.response, censored), groups, Strata.marked(request.marked))

    @property
    def variables(self) -> list[Node]:
        return [*self.reader.variables, *self.groups.variables, *self.strata.variables]

    def check(self, schema: Schema) -> None:
        with blaming("formula"):
            for part in (self.reader, self.groups, self.strata):
                part.check(schema)

    def learn(self, frame: ModelFrame) -> "GroupedResponse":
        frame.require_rows()
        groups = self.groups.learn(frame)
        if len(groups.labels) > MOST_GROUPS:
            message = f"'{groups.name}' makes {len(groups.labels):,} groups; the limit is {MOST_GROUPS}. Try cut(...)."
            raise InputError(message, field="formula", code="too_large")
        return replace(self, reader=self.reader.learn(frame), groups=groups, strata=self.strata.learn(frame))

    def members(self, frame: ModelFrame, spells: Spells) -> dict[str, Indices]:
        """Each group's rows. Warns of groups without events."""
        codes = self.groups.codes(frame)
        parts = np.split(np.argsort(codes.astype(np.int16), kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        members = dict(zip(self.groups.labels, parts, strict=True))
        if empty := [label for label, rows in members.items() if not spells.event[rows].any()]:
            where = f" for {quoted(empty)} of '{self.groups.name}'" if self.groups.variables else ""
            name = (self.reader.event or self.reader.stop).text
            frame.warnings.append(Notice("no_events", f"'{name}' marks no event{where}, so the curve never falls."))
        return members


class CurvesSpec(ModelSpec):
    @abstractmethod
    def plot(self, name: str, data: Data, run: Run) -> VegaLite: ...


@dataclass(frozen=True, eq=False)
class CurvesFit(Fitted):
    """Drawing costs more than estimating, so it waits until someone asks."""

    spec: CurvesSpec
    plots: tuple[str, ...]

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return self.plots

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        return self.spec.plot(name, data, run)


def stacked(parts: list[dict[str, Vector]], **labels: list[str]) -> pl.DataFrame:
    """One table of many curves, each with its own labels."""
    which = np.repeat(np.arange(len(parts)), [len(part["time"]) for part in parts])
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return tidy(**{name: pl.Series(own, dtype=pl.String).gather(which) for name, own in labels.items()}, **columns)


def count_at_risk(spells: Spells, weights: Vector, times: Vector) -> Vector:
    """The rows with start < time <= stop, at increasing times."""

    def from_time(ends: Vector) -> Vector:
        reached = np.bincount(at_or_before(times, ends), weights, len(times) + 1)
        return np.cumsum(reached[:0:-1])[::-1]

    return np.maximum(from_time(spells.stop) - (0 if spells.start is None else from_time(spells.start)), 0)


def round_times(last: float) -> Vector:
    """About six round numbers from 0."""
    if last <= 0:
        return np.zeros(1)
    power = 10.0 ** np.floor(np.log10(last / 7))
    step = next(power * factor for factor in (1, 2, 5, 10) if last / (power * factor) <= 7)
    return np.asarray(step * np.arange(int(last / step) + 1))


def curves_over_risk_table(
    curves: pl.DataFrame, groups: dict[str, tuple[Spells, Vector]], x: Axis, y: Axis, legend: str, *, bands: bool
) -> VegaLite:
    """`curves` has `label`, `time`, `lower`, `upper` and the column of `y`."""
    last = max(float(spells.stop.max()) for spells, _ in groups.values())
    ticks, x = round_times(last), replace(x, domain=(0, last or 1))
    group = Axis("label", legend) if curves["label"].n_unique() > 1 else None
    top = marks.lines(curves, x, y, band=("lower", "upper") if bands else None, group=group, step=True)
    shown = list(groups.items())[: marks.MOST_GROUPS]
    counts = pl.concat(tidy(x=ticks, y=label, v=count_at_risk(*rows, ticks).round(1)) for label, rows in shown)
    encoding = {
        "x": x.encoding("x", pl.Float64()) | {"axis": None},
        "y": Axis("y", "At risk").encoding("y", pl.String())
        | {"axis": {"ticks": False, "domain": False, "labelPadding": 22}},
        "text": {"field": "v", "type": "quantitative", "format": ",.10~r"},
    }
    numbers = {
        "data": values(counts.with_columns(as_labels(counts["y"]))),
        "mark": {"type": "text"},
        "encoding": encoding,
    }
    for mark in top["layer"]:
        mark["encoding"]["x"] = mark["encoding"]["x"] | {"axis": {"values": ticks.tolist()}}
    return stack([top, chart([numbers], None, height=_ROW_HEIGHT * len(shown) + 1)], columns=1)
