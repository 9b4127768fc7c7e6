"""Event histories: one row for each spell that a subject spends in a state."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import Field

from core.arrays import Indices, Mask, Vector
from core.data import Schema
from core.errors import InputError, blaming, rows_named
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.levels import recode
from core.models.regression.censored.spells import SurvivalReader, competing_causes
from core.models.regression.response_model import LevelName
from core.result import Notice
from core.spec import ColumnName, Spec

MOST_STATES, MOST_TRANSITIONS = 20, 60
_TOUCHING_WITHIN = 1e-10


def named(column: str) -> Name:
    return Name(column, backticked=True)


class HistoryColumns(Spec):
    id: ColumnName = "id"
    """The subject."""
    source: ColumnName = Field(default="from", alias="from")
    """The state in which the spell is spent."""
    to: ColumnName = "to"
    """The state entered at its end, or the level `censored`."""
    start: ColumnName = "start"
    stop: ColumnName = "stop"
    censored: LevelName = "censored"

    @property
    def structure(self) -> dict[str, str]:
        return {"id": self.id, "from": self.source, "to": self.to, "start": self.start, "stop": self.stop}

    def check_columns(self, schema: Schema) -> None:
        for field, name in self.structure.items():
            with blaming(field):
                (schema.use_number if field in ("start", "stop") else schema.use)(name)
        if len(set(self.structure.values())) < len(self.structure):
            raise InputError("'id', 'from', 'to', 'start' and 'stop' must name five different columns.")

    def histories(self, frame: ModelFrame) -> "Histories":
        frame.require_rows()
        spells = SurvivalReader(named(self.stop), None, named(self.start)).read(frame)
        source, left = frame.factor(named(self.source))
        frame.data.require(
            source != [*left, self.censored].index(self.censored),
            f"'{self.source}' must be a state, not '{self.censored}'",
        )
        states = list(dict.fromkeys([*left, *competing_causes(named(self.to), frame, self.censored)]))
        if len(states) > MOST_STATES:
            raise InputError(
                f"'{self.source}' and '{self.to}' hold {len(states):,} states; the limit is {MOST_STATES}."
            )
        target = recode(*frame.factor(named(self.to)), [self.censored, *states]) - 1
        subjects, start = frame.factor(named(self.id))[0], frame.numbers(named(self.start))
        histories = Histories(states, subjects, source, target, start, spells.stop, np.lexsort([start, subjects]))
        self._check_sequences(histories, frame)
        return histories

    def _check_sequences(self, histories: "Histories", frame: ModelFrame) -> None:
        earlier, later = histories.pairs
        overlaps = histories.start[later] < histories.stop[earlier] * (1 - _TOUCHING_WITHIN)
        if overlaps.any():
            rows = rows_named(frame.data.rows[np.union1d(earlier[overlaps], later[overlaps])])
            raise InputError(
                f"Spells of one '{self.id}' overlap in {rows}. Each must start at or after the last one's stop."
            )
        reached = np.where(histories.target < 0, histories.source, histories.target)[earlier]
        if (jumps := histories.touches & (reached != histories.source[later])).any():
            rows = rows_named(frame.data.rows[np.sort(later[jumps])])
            message = f"In {rows}, '{self.source}' is not where the last spell ended. No transition accounts for that."
            frame.warnings.append(Notice("unexplained_move", message))


@dataclass(frozen=True, eq=False)
class Histories:
    states: list[str]
    subjects: Indices
    source: Indices
    target: Indices
    """-1 where censored."""
    start: Vector
    stop: Vector
    order: Indices
    """By subject and then time."""

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """Each spell that has a next one, and that one."""
        is_same = np.diff(self.subjects[self.order]) == 0
        return self.order[:-1][is_same], self.order[1:][is_same]

    @cached_property
    def touches(self) -> Mask:
        """For each pair, whether there is no gap."""
        earlier, later = self.pairs
        return np.asarray(self.start[later] <= self.stop[earlier] * (1 + _TOUCHING_WITHIN))

    @cached_property
    def continues(self) -> Mask:
        """Whether a spell carries on a stay that the last one only interrupted, as when a covariate changes."""
        earlier, later = self.pairs
        continues = np.zeros(len(self.order), bool)
        continues[later] = (self.target[earlier] < 0) & (self.source[earlier] == self.source[later])
        return continues

    @cached_property
    def stays(self) -> Indices:
        """The first spell of each spell's stay."""
        firsts = np.empty_like(self.order)
        firsts[self.order] = self.order[np.maximum.accumulate(np.arange(len(firsts)) * ~self.continues[self.order])]
        return firsts

    @property
    def entry(self) -> Vector:
        return np.asarray(self.start[self.stays])

    @property
    def episode(self) -> Indices:
        """The number of the stay among the subject's stays in that state, from 1."""
        order = self.order[np.argsort(self.source[self.order], kind="stable")]
        counts = np.cumsum(~self.continues[order])
        is_first = np.append(True, (np.diff(self.subjects[order]) != 0) | (np.diff(self.source[order]) != 0))
        episodes = np.empty_like(counts)
        episodes[order] = counts - np.maximum.accumulate(counts * is_first) + 1
        return episodes

    def counts(self, kept: Mask | slice = slice(None)) -> Indices:
        """Of the transitions from each state to each."""
        size, source, target = len(self.states), self.source[kept], self.target[kept]
        return np.bincount((source * size + target)[target >= 0], minlength=size**2).reshape(size, size)

    def transitions(self, kept: Mask | slice = slice(None)) -> dict[str, tuple[int, int]]:
        """Those that occur, by their names."""
        pairs = [(int(source), int(target)) for source, target in np.argwhere(self.counts(kept))]
        found = {f"{self.states[source]}->{self.states[target]}": (source, target) for source, target in pairs}
        if not found:
            raise InputError(
                "Every spell is censored, so there is no transition to model.", field="to", code="no_events"
            )
        if len(pairs) > min(MOST_TRANSITIONS, len(found)):
            raise InputError(f"There may be at most {MOST_TRANSITIONS} transitions, with different names.", field="to")
        return found

    def among(self, states: list[str]) -> "Histories":
        """Numbered by these states, after which come any others."""
        states = list(dict.fromkeys([*states, *self.states]))
        codes = np.array([*map(states.index, self.states), -1])
        return replace(self, states=states, source=codes[self.source], target=codes[self.target])

    def with_stops(self, stops: Vector) -> "Histories":
        """The spells that follow at once start at the new stops."""
        earlier, later = (rows[self.touches] for rows in self.pairs)
        start = self.start.copy()
        start[later] = stops[earlier]
        return replace(self, start=start, stop=stops)
