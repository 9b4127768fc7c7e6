"""Matching the table of measurements with the tables of events."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Indices, Mask
from core.data import Data
from core.errors import InputError, quoted, rows_named
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Name, Node
from core.levels import encode, recode
from core.models.joint.cohort import Histories
from core.models.joint.hazards import AtRisk
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.checks.variables import columns_in
from core.result import Notice
from core.stored import Storable
from core.terms.requests import PredictorRequest


def event_formula(text: str, censored: str | None = None) -> tuple[SurvivalReader, PredictorRequest]:
    formula = parse_formula(text)
    request = PredictorRequest(formula.right)
    if request.special:
        raise InputError(
            f"A joint model's hazard cannot have {request.special[0].label}. For a curve use ns() or bs()."
        )
    return SurvivalReader.of(formula.response, censored), request


@dataclass(frozen=True, eq=False)
class Matched:
    """The subjects that are in both tables, numbered in the order of `names`."""

    names: list[str]
    histories: Histories
    events: ModelFrame
    spells: AtRisk
    warnings: list[Notice]


@dataclass(frozen=True, eq=False)
class CohortReader(Storable):
    subject: str
    time: str
    covariates: list[Node]
    """Of every marker."""
    table: str
    survival: SurvivalReader
    event_variables: list[Node]

    def match(self, data: Data, memory: dict[str, Any] | None = None) -> tuple["CohortReader", Matched]:
        """With a reader that knows the causes."""
        subject, time = Name(self.subject), Name(self.time)
        visits = ModelFrame(data, [subject, time, *self.covariates])
        variables, table = [subject, *self.survival.variables, *self.event_variables], Data(data.extra[self.table])
        every = ModelFrame(table, variables, memory)
        visits.require_rows()
        every.require_rows()
        (codes, labels), measured = every.factor(subject), set(visits.factor(subject)[1])
        every.data.require(
            np.bincount(codes)[codes] == 1, f"In '{self.table}', each '{self.subject}' must have one row"
        )
        names = [name for name in labels if name in measured]
        if len(names) < 2:
            raise InputError(f"Fewer than two values of '{self.subject}' are in both tables.", code="no_rows")
        keep = every.kept.copy()
        keep[keep] = recode(codes, labels, names) < len(names)
        events = ModelFrame(table, variables, memory, keep)
        survival = self.survival if self.survival.causes else self.survival.learn(events)
        spells = read_spells(survival, events, recode(*events.factor(subject), names))
        spells = spells.take(np.argsort(spells.unit))
        subjects, times = recode(*visits.factor(subject), names), visits.numbers(time)
        visits.data.require(times >= 0, f"The times in '{self.time}' must be 0 or more", times)
        late = times > np.append(spells.stop, np.inf)[subjects]
        used = ~late & (subjects < len(names))
        if (empty := np.bincount(subjects[used], minlength=len(names)) == 0).any():
            raise InputError(
                f"Every measurement of {quoted(np.array(names)[empty])} is after the end of follow-up. "
                f"Check the units of '{self.time}'."
            )
        warnings = [*visits.warnings, *every.warnings, *events.warnings, *self._unmatched(measured, set(labels))]
        warnings += self._late(visits, late)
        histories = Histories.of(visits.data.filter(used), subjects[used], times[used])
        return replace(self, survival=survival), Matched(names, histories, events, spells, warnings)

    def with_event_covariates(self, data: Data) -> Data:
        """Visits that come with the table of events take from it, by subject, the covariates that they lack."""
        read = {name for node in self.event_variables for name in columns_in(node)}
        table = data.extra.get(self.table, pl.DataFrame())
        lacking = [name for name in table.columns if name in read and name not in data.frame]
        if not lacking or self.subject not in data.frame:
            return data
        (own, names), (codes, labels) = (encode(each.get_column(self.subject)) for each in (table, data.frame))
        # The last place serves both a subject that is not in the table, and a missing one.
        rows = np.full(len(names) + 1, np.nan)
        rows[own[own >= 0]] = np.flatnonzero(own >= 0)
        found = pl.Series(rows[recode(codes, labels, names)], nan_to_null=True).cast(pl.UInt32)
        return replace(data, frame=data.frame.hstack([table.get_column(name).gather(found) for name in lacking]))

    def _unmatched(self, measured: set[str], followed: set[str]) -> list[Notice]:
        sides = ((measured - followed, f"no complete row in '{self.table}'"), (followed - measured, "no measurement"))
        return [
            Notice(
                "subjects_dropped", f"{len(names):,} subjects were dropped for having {lack}: {quoted(sorted(names))}."
            )
            for names, lack in sides
            if names
        ]

    def _late(self, visits: ModelFrame, late: Mask) -> list[Notice]:
        if late.mean() > 0.5:
            raise InputError(
                f"Most measurements are after the end of follow-up. Is '{self.time}' in the events' units?"
            )
        message = f"Measurements after the end of follow-up were dropped: {rows_named(visits.data.rows[late])}."
        return [Notice("measured_after_event", message)] if late.any() else []


def read_spells(reader: SurvivalReader, frame: ModelFrame, units: Indices) -> AtRisk:
    read = reader.read(frame)
    frame.data.require(read.stop > 0, f"The times in '{reader.stop.text}' must be above 0", read.stop)
    start = np.zeros(len(frame)) if read.start is None else read.start
    return AtRisk(units, np.arange(len(frame)), start, read.stop, np.zeros(len(frame)), read.cause.astype(np.intp))


def recurrent_spells(
    reader: SurvivalReader, request: PredictorRequest, table: Data, subject: str, matched: Matched, *, is_gap: bool
) -> tuple[ModelFrame, AtRisk]:
    frame = ModelFrame(table, [Name(subject), *reader.variables, *request.variables])
    frame.require_rows()
    spells = read_spells(reader, frame, recode(*frame.factor(Name(subject)), matched.names))
    within = spells.stop <= np.append(matched.spells.stop, np.inf)[spells.unit]
    frame.data.require(within, "A period at risk of a recurrent event must end by the end of follow-up")
    spells = spells.take(np.lexsort((spells.start, spells.unit))[: np.count_nonzero(spells.unit < len(matched.names))])
    is_first = np.diff(spells.unit, prepend=-1) != 0
    apart = is_first | (spells.start >= np.roll(spells.stop, 1))
    frame.data.take(spells.row).require(apart, "A subject's periods at risk must not overlap")
    if absent := sorted(set(matched.names).difference(frame.factor(Name(subject))[1])):
        frame.warnings.append(
            Notice("never_at_risk", f"These have no period at risk of a recurrent event: {quoted(absent)}.")
        )
    restarts = np.maximum.accumulate(np.where(is_first | (np.roll(spells.cause, 1) > 0), np.arange(len(is_first)), 0))
    return frame, spells._replace(origin=spells.start[restarts]) if is_gap else spells
