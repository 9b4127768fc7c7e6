"""The request for net survival."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.likelihoods.survival.event_times import Spells
from core.models.survival.curves import log_interval
from core.models.survival.grouped import (
    CurvesFit,
    CurvesSpec,
    GroupedResponse,
    Times,
    count_at_risk,
    curves_over_risk_table,
    stacked,
)
from core.models.survival.life_table import DAYS_A_YEAR, Cohort, LifeTable, check_life_table
from core.models.survival.net_survival import Dependence, SurvivalCopula, excess_hazard
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, DatasetName, FormulaText, Source

POHAR_PERME = Source("M. Pohar Perme, J. Stare and J. Estève", "On estimation in relative survival", 2012)
LAVERNY = Source(
    "O. Laverny, N. Grafféo and R. Giorgi",
    "Non-parametric estimation of net survival under dependence between death causes",
    2024,
)
_UNITS_A_YEAR = {"days": DAYS_A_YEAR, "months": 12.0, "years": 1.0}
_THETAS = {"clayton": (1e-4, 20.0), "frank": (-20.0, 20.0), "gumbel": (1.0, 10.0)}


class NetSurvivalSpec(CurvesSpec):
    """Survival if the disease were the only cause of death, from all deaths and a population's life table."""

    title = "Net survival"
    sources = (POHAR_PERME, LAVERNY)
    departures = (
        "The curve is a product limit, as in relsurv, where Laverny and others exponentiate the cumulative hazard.",
        "Their paper has no variance. Ours is the martingale variance, with the curve's feedback on its own weights.",
    )

    kind: Literal["net_survival"]
    formula: FormulaText = Field(examples=["Surv(time, status) ~ stage"])
    life_table: DatasetName
    """With the columns `age`, `year`, those in `match`, and `rate` (deaths a year) or `death_probability`."""
    age: ColumnName
    """At time 0, in years."""
    date: ColumnName
    """Of time 0: a date, or a year such as 1995.5."""
    time_unit: Literal["days", "months", "years"]
    match: Annotated[list[ColumnName], Field(max_length=10)] = Field(default_factory=list)
    """Columns, such as sex, that both tables have."""
    times: Times | None = None
    """Where to report the curves; by default, wherever a row ends."""
    copula: Dependence = "independence"
    """Joins the survival from the disease to that from other causes. The data cannot tell which holds."""
    theta: float | None = None
    """The copula's parameter."""

    def check(self, schema: Schema) -> None:
        response = GroupedResponse.parse(self.formula)
        response.check(schema)
        if response.reader.start or response.strata.variables:
            raise InputError("Net survival takes Surv(time, event) ~ groups, with no start or strata.", field="formula")
        if (self.theta is None) != (self.copula == "independence"):
            raise InputError("'theta' is needed for, and only applies to, a copula with dependence.", field="theta")
        if self.theta is not None and not (low := _THETAS[self.copula][0]) <= self.theta <= _THETAS[self.copula][1]:
            message = f"For the copula {self.copula}, 'theta' runs from {low:g} to {_THETAS[self.copula][1]:g}."
            raise InputError(message, field="theta")
        for field in ("age", "date"):
            with blaming(field):
                schema.use_number(getattr(self, field))
        with blaming("match"):
            for name in self.match:
                schema.use(name)
        check_life_table(schema, self.life_table, self.match)

    def fit(self, data: Data, run: Run) -> Result:
        response, frame, spells, cohort = self._read(data)
        curve, groups = self._curves(response, frame, spells, cohort, run)
        if self.times:
            asked = np.unique(self.times)
            every = tidy(group=np.repeat(list(groups), len(asked)), time=np.tile(asked, len(groups)))
            curve = every.join(curve, ["group", "time"], "left", maintain_order="left")
            curve = curve.with_columns(pl.col("n_risk").fill_null(0))
            if short := [label for label, (own, _) in groups.items() if own.stop.max() < asked[-1]]:
                message = f"Follow-up of {quoted(short)} ends before {asked[-1]:g}, so there is no estimate."
                frame.warnings.append(Notice("extrapolation", message))
        expected, members = cohort.hazards(0.0, spells.stop / self._unit), response.groups.codes(frame)
        counts = {"n": np.bincount(members), "events": np.bincount(members[spells.event], minlength=len(groups))}
        tables = {"curve": curve, "groups": tidy(group=list(groups), **counts, expected=np.bincount(members, expected))}
        statistics = {"n": len(frame), "n_dropped": frame.n_dropped, "events": int(spells.event.sum())}
        return Result(statistics, tables, frame.warnings, fitted=CurvesFit(self, ("curve",)))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        response, frame, spells, cohort = self._read(data)
        curve, groups = self._curves(response, frame, spells, cohort, run)
        x, y = Axis("time", response.reader.stop.text), Axis("estimate", "Net survival", domain=(0, 1.1))
        labelled = curve.rename({"group": "label"})
        return curves_over_risk_table(labelled, groups, x, y, response.groups.name, bands=len(groups) <= 4)

    @property
    def _unit(self) -> float:
        return _UNITS_A_YEAR[self.time_unit]

    def _read(self, data: Data) -> tuple[GroupedResponse, ModelFrame, Spells, Cohort]:
        with blaming("life_table"):
            table = LifeTable.read(data.extra[self.life_table], self.match)
        response = GroupedResponse.parse(self.formula)
        age, date = Name(self.age, backticked=True), Name(self.date, backticked=True)
        frame = ModelFrame(data, [*response.variables, age, date, *table.groups.variables])
        response = response.learn(frame)
        spells = response.reader.read(frame)
        return response, frame, spells, Cohort.of(table, frame, age, date, spells.stop / self._unit)

    def _curves(
        self, response: GroupedResponse, frame: ModelFrame, spells: Spells, cohort: Cohort, run: Run
    ) -> tuple[pl.DataFrame, dict[str, tuple[Spells, Vector]]]:
        """At every exit and each of `times`; and the groups' spells."""
        copula, asked, unit = SurvivalCopula(self.copula, self.theta or 0.0), np.unique(self.times or []), self._unit
        groups, curves = {}, []
        for label, rows in response.members(frame, spells).items():
            groups[label] = (own := spells.take(rows)), np.ones(len(rows))
            times = np.unique(np.concatenate([[0], own.stop, asked[asked <= own.stop.max()]]))
            total, variance = excess_hazard(
                cohort.take(rows), own.stop / unit, own.event, times / unit, copula, run.progress
            )
            with np.errstate(all="ignore"):
                estimate = np.where(total < 50, np.exp(-total), np.where(np.isnan(total), np.nan, 0))
                error = np.where(estimate > 0, estimate * np.sqrt(variance), np.nan)
            band = log_interval(estimate, error, run.level, np.inf)
            curves.append({"time": times, **band, "n_risk": count_at_risk(*groups[label], times)})
        return stacked(curves, group=list(groups)), groups
