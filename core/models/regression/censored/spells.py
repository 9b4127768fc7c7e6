"""Reading `Surv(time, event)` and `Surv(start, stop, event)`."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from core.arrays import Indices
from core.data import Schema
from core.errors import InputError, quoted, suggestion
from core.formula.arguments import Arguments
from core.formula.evaluate import check_expression, check_number
from core.formula.frame import ModelFrame
from core.formula.tree import Call, Name, Node, unbracketed
from core.levels import is_text
from core.likelihoods.survival.event_times import Spells
from core.result import Notice
from core.stored import Storable

MOST_CAUSES = 50
_NAMES_CENSORING = re.compile(r"cnsr|censor|(?<![a-z])cens(?![a-z])", re.IGNORECASE)


def is_surv(node: Node | None) -> bool:
    return isinstance(node, Call) and node.function == "Surv"


@dataclass(frozen=True, eq=False)
class SurvivalReader(Storable):
    stop: Node
    event: Node | None
    """None when every row ends in an event."""
    start: Node | None = None
    censored: str | None = None
    """The event's level for censoring, where its other levels are competing causes."""
    causes: list[str] | None = None

    @classmethod
    def of(cls, node: Node | None, censored: str | None = None) -> "SurvivalReader":
        if not (isinstance(node, Call) and is_surv(node)):
            raise InputError("The response must be Surv(time, event) or Surv(start, stop, event).")
        names = ["time", "time2", "event"] if len(node.arguments) > 2 else ["time", "event"]
        given = Arguments(node, names).given
        if "time2" in given:
            return cls(given["time2"], given["event"], given["time"], censored)
        return cls(given["time"], given.get("event"), None, censored)

    @property
    def variables(self) -> list[Node]:
        return [node for node in (self.start, self.stop, self.event) if node]

    def check(self, schema: Schema) -> None:
        for node in (self.start, self.stop):
            if node:
                check_number(node, schema)
        if self.event is None:
            if self.censored is not None:
                raise InputError("'censored' needs an event column, as in Surv(time, outcome).", field="censored")
            return
        if is_text(check_expression(self.event, schema)) and self.censored is None:
            name = self.event.text
            raise InputError(
                f"The event '{name}' holds categories. Compare it, like {name} == \"dead\"; or, in a model of "
                "competing risks, name its censoring level in 'censored'."
            )

    def learn(self, frame: ModelFrame, first: str | None = None) -> "SurvivalReader":
        """With the causes that occur. `first` names the one of interest, which becomes cause 1."""
        if self.event and self.censored is not None:
            causes = competing_causes(self.event, frame, self.censored, first)
            return replace(self, causes=causes)
        if self.event and isinstance(name := unbracketed(self.event), Name) and _NAMES_CENSORING.search(name.name):
            message = (
                f"1 in '{name.text}' was read as an event, but the name suggests that it marks censoring. "
                f"If it is reversed, write {name.text} == 0; if not, {name.text} == 1 ends this warning."
            )
            frame.warnings.append(Notice("event_may_be_reversed", message))
        return self

    def read(self, frame: ModelFrame, *, signed: bool = False) -> Spells:
        """`signed` allows values below 0, for a censored measurement that is not a time."""
        start, stop = frame.numbers(self.start) if self.start else None, frame.numbers(self.stop)
        for node, times in ((self.start, start), (self.stop, stop)):
            if node and times is not None and not signed:
                frame.data.require(times >= 0, f"The times in '{node.text}' must be 0 or more", times)
        if self.start and start is not None:
            frame.data.require(stop > start, f"The stop '{self.stop.text}' must be after the start '{self.start.text}'")
        return Spells(stop, self.read_causes(frame), start)

    def require_events(self, spells: Spells) -> None:
        if self.event and not spells.event.any():
            raise InputError(f"'{self.event.text}' marks no event in any row. Check its coding.", code="no_events")

    def read_causes(self, frame: ModelFrame) -> Indices:
        if self.event is None:
            return np.ones(len(frame), np.int8)
        if self.censored is not None:
            return frame.codes(self.event, [self.censored, *(self.causes or [])])
        if frame.unmasked(self.event).dtype == pl.Boolean:
            return frame.series(self.event).to_numpy().astype(np.int8)
        values, name = frame.numbers(self.event), self.event.text
        requirement = f"The event '{name}' must be 0 or 1 (for other codes write a comparison, like {name} == 2)"
        frame.data.require((values == 0) | (values == 1), requirement, values)
        return values.astype(np.int8)


def competing_causes(event: Node, frame: ModelFrame, censored: str, first: str | None = None) -> list[str]:
    """The levels besides `censored`, with `first` in front."""
    levels = frame.factor(event)[1]
    causes = [level for level in levels if level != censored]
    if len(causes) > MOST_CAUSES:
        raise InputError(f"'{event.text}' has {len(causes):,} kinds of event; the limit is {MOST_CAUSES}.")
    if censored not in levels:
        if near := [level for level in levels if level.casefold()[:4] == censored.casefold()[:4]]:
            message = f"'{event.text}' has no level '{censored}'. {suggestion(censored, near)}"
            raise InputError(message, field="censored")
        message = f"No row of '{event.text}' is '{censored}', so none is censored and {quoted(causes)} are all events."
        frame.warnings.append(Notice("no_censoring", message))
    if first is None:
        return causes
    if first not in causes:
        raise InputError(f"'{event.text}' has no event '{first}'. {suggestion(first, causes)}", field="cause")
    return [first, *(cause for cause in causes if cause != first)]
