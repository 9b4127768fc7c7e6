"""The request for survival curves."""

from dataclasses import replace
from itertools import product
from typing import Annotated, Literal, TypeAlias

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.likelihoods.survival.event_times import Spells, at_or_before, running_sums
from core.models.regression.problem import RowChoice
from core.models.regression.response_model import LevelName
from core.models.survival.curves import Counts, log_interval, log_rank
from core.models.survival.grouped import (
    CurvesFit,
    CurvesSpec,
    GroupedResponse,
    Times,
    count_at_risk,
    curves_over_risk_table,
    stacked,
)
from core.numerics.wald import interval, wald_columns
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source

_Curve: TypeAlias = dict[str, Vector]
EVENT_FREE = "event_free"
_MOST_CURVE_ROWS = 10_000_000


class SurvivalCurveSpec(CurvesSpec):
    """Kaplan-Meier, Nelson-Aalen and Aalen-Johansen curves, with medians, restricted means and log-rank tests."""

    title = "Survival curves"
    sources = (
        Source("E. L. Kaplan and P. Meier", "Nonparametric estimation from incomplete observations", 1958),
        Source(
            "O. O. Aalen and S. Johansen",
            "An empirical transition matrix for non-homogeneous Markov chains based on censored observations",
            1978,
        ),
    )

    kind: Literal["survival_curve"]
    formula: FormulaText = Field(examples=["Surv(time, status) ~ arm + strata(centre)"])
    """The groups are on the right. `strata(...)` stratifies the log-rank test."""
    times: Times | None = None
    """Where to report the curves; by default, wherever a row ends."""
    horizon: Annotated[float, Field(gt=0)] | None = None
    """Of restricted means; by default, the end of the shortest follow-up among the groups."""
    censored: LevelName | None = None
    """For competing risks: the level of the event that marks censoring."""
    weights: ColumnName | None = None
    """Frequencies."""

    def check(self, schema: Schema) -> None:
        response = GroupedResponse.parse(self.formula, self.censored)
        response.check(schema)
        if response.strata.variables and not response.groups.variables:
            raise InputError(
                "strata(...) stratifies a test, which needs groups, like '~ arm + strata(g)'.", field="formula"
            )
        if self.weights:
            with blaming("weights"):
                schema.use_number(self.weights)

    def fit(self, data: Data, run: Run) -> Result:
        response, frame, spells, weights, groups = self._read(data)
        counts = {label: Counts(*group) for label, group in groups.items()}
        horizon = self.horizon or min(float(each.times[-1]) for each in counts.values())
        curves = _curves(counts, response.reader.causes or [], run.level)
        if self.times:
            times = np.unique(self.times)
            at_risk = {label: count_at_risk(*group, times) for label, group in groups.items()}
            curves = {
                key: _at_times(curve, key[1], times) | {"n_risk": at_risk[key[0]]} for key, curve in curves.items()
            }
        table = stacked(list(curves.values()), group=[key[0] for key in curves], state=[key[1] for key in curves])
        tables = {"curve": table, "groups": _group_table(counts, groups, horizon, run.level)}
        statistics: dict[str, float | None] = {"n": len(frame), "n_dropped": frame.n_dropped, "horizon": horizon}
        statistics["events"] = int(spells.event.sum())
        if len(groups) > 1:
            tables["tests"], expected = _tests(response, frame, spells, weights)
            tables["groups"] = tables["groups"].with_columns(expected=pl.Series(expected))
            tables["rmst_differences"] = _differences(tables["groups"], run.level)
            _, statistics["logrank_statistic"], statistics["df"], statistics["p_value"] = tables["tests"].row(0)
        warnings = [*frame.warnings, *_past_follow_up(counts, max([horizon, *(self.times or [])]))]
        return Result(statistics, tables, warnings, fitted=CurvesFit(self, ("curve", "cumulative_hazard")))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        response, *_, groups = self._read(data)
        causes, legend = response.reader.causes or [], response.groups.name
        curves = _curves({label: Counts(*group) for label, group in groups.items()}, causes, run.level)
        shown = [(group, state) for group, state in curves if (state != EVENT_FREE) == bool(causes)]
        labels = [(f"{group}: " * (len(groups) > 1) + state) if causes else group for group, state in shown]
        table = stacked([_from_the_start(curves[key], key[1]) for key in shown], label=labels)
        x, y = Axis("time", response.reader.stop.text), Axis("cumulative_hazard", "Cumulative hazard")
        if name == "curve":
            y = Axis("estimate", "Cumulative incidence" if causes else "Survival", domain=(0, 1))
        return curves_over_risk_table(table, groups, x, y, legend, bands=name == "curve" and len(shown) <= 4)

    def _read(self, data: Data) -> tuple[GroupedResponse, ModelFrame, Spells, Vector, dict[str, tuple[Spells, Vector]]]:
        response = GroupedResponse.parse(self.formula, self.censored)
        rows = RowChoice(Name(self.weights, backticked=True) if self.weights else None)
        frame = rows.frame(data, response.variables)
        response = response.learn(frame)
        spells, weights, causes = response.reader.read(frame), rows.weights_of(frame), response.reader.causes or []
        if EVENT_FREE in causes:
            raise InputError(f"An event cannot be called '{EVENT_FREE}', unless 'censored' names it.", field="censored")
        if len(frame) * (len(causes) + 1) > _MOST_CURVE_ROWS and len(causes) > 1:
            message = f"{len(causes)} causes are too many for {len(frame):,} rows. Merge some."
            raise InputError(message, code="too_large")
        groups = {label: (spells.take(own), weights[own]) for label, own in response.members(frame, spells).items()}
        return response, frame, spells, weights, groups


def _curves(groups: dict[str, Counts], causes: list[str], level: float) -> dict[tuple[str, str], _Curve]:
    """By group and state: being free of any event, and then the incidence of each cause."""
    curves = {}
    for (group, counts), (cause, state) in product(groups.items(), [(None, EVENT_FREE), *enumerate(causes, 1)]):
        estimate, error = (counts.survival, counts.survival_error()) if cause is None else counts.incidence(cause)
        total, total_error = counts.cumulative_hazard(cause)
        numbers = {"n_risk": counts.at_risk, "n_events": counts.events(cause), "n_censored": counts.censored}
        hazard = {"cumulative_hazard": total, "cumulative_hazard_std_error": total_error}
        curves[group, state] = {"time": counts.times, **log_interval(estimate, error, level), **numbers, **hazard}
    return curves


def _from_the_start(curve: _Curve, state: str) -> _Curve:
    ones = ("estimate", "lower", "upper") if state == EVENT_FREE else ()
    return {name: np.append(float(name in ones), values) for name, values in curve.items()}


def _at_times(curve: _Curve, state: str, times: Vector) -> _Curve:
    """Events and censorings are counted since the previous of `times`."""
    passed = at_or_before(curve["time"], times)
    since = {name: np.diff(running_sums(curve[name])[passed], prepend=0) for name in ("n_events", "n_censored")}
    return {name: values[passed] for name, values in _from_the_start(curve, state).items()} | {"time": times, **since}


def _group_table(
    counts: dict[str, Counts], groups: dict[str, tuple[Spells, Vector]], horizon: float, level: float
) -> pl.DataFrame:
    rows = []
    for label, each in counts.items():
        band = log_interval(each.survival, each.survival_error(), level)
        medians = [each.median(band[name]) for name in ("estimate", "lower", "upper")]
        rows.append([groups[label][1].sum(), each.all_events.sum(), *medians, *each.restricted_mean(horizon)])
    n, events, median, median_lower, median_upper, rmst, error = np.array(rows).T
    means = {f"rmst_{name}": values for name, values in interval(rmst, error, level).items() if name != "estimate"}
    sizes = {
        name: values.astype(int) if (values % 1 == 0).all() else values
        for name, values in (("n", n), ("events", events))
    }
    return tidy(
        group=list(counts),
        **sizes,
        median=median,
        median_lower=median_lower,
        median_upper=median_upper,
        rmst=rmst,
        **means,
    )


def _tests(
    response: GroupedResponse, frame: ModelFrame, spells: Spells, weights: Vector
) -> tuple[pl.DataFrame, Vector]:
    """Of any event, and then of each cause's own hazard; and the groups' expected counts of any event."""
    groups = response.groups.codes(frame)
    strata = response.strata.codes(frame) if response.strata.variables else None
    causes = response.reader.causes or []
    events = [spells.event, *(spells.cause == cause for cause in range(1, len(causes) + 1))]
    tests = [log_rank(replace(spells, cause=event.astype(np.int8)), groups, strata, weights) for event in events]
    statistic, df, p_value, expected = map(np.array, zip(*tests, strict=True))
    return tidy(event=["any", *causes], statistic=statistic, df=df, p_value=p_value), expected[0]


def _differences(groups: pl.DataFrame, level: float) -> pl.DataFrame:
    rmst, error = groups["rmst"].to_numpy(), groups["rmst_std_error"].to_numpy()
    columns = wald_columns(rmst[1:] - rmst[0], np.hypot(error[1:], error[0]), level)
    return tidy(group=groups["group"][1:], reference=groups["group"][0], **columns).drop("df")


def _past_follow_up(counts: dict[str, Counts], last: float) -> list[Notice]:
    short = [label for label, each in counts.items() if each.times[-1] < last and each.survival[-1] > 0]
    message = f"Follow-up of {quoted(short)} ends before {last:g}. The last value of the curve is carried forward."
    return [Notice("extrapolation", message)] if short else []
