"""Effects that change with time: a copy of each row for every event time at which it is at risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.survival.event_times import Spells, runs
from core.likelihoods.survival.risk_sets import RiskSets
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.problem import RowChoice

_PREVIOUS, _DIES = "(previous time)", "(dies)"
_MOST_CELLS = 80_000_000
_CELLS_BESIDE_COLUMNS = 14


def repeated(data: Data, counts: Indices, advice: str) -> tuple[Data, Indices, Indices]:
    """The rows, each `counts` times; and for each copy its row's position and its number."""
    most = _MOST_CELLS // (data.frame.width + _CELLS_BESIDE_COLUMNS)
    if (total := int(counts.sum())) > most:
        message = f"This needs the rows split over time into {total:,}, and the limit is {most:,}. {advice}"
        raise InputError(message, code="too_large")
    rows, numbers = runs(counts)
    return data.take(rows), rows, numbers


def with_columns(data: Data, columns: dict[str, Any]) -> Data:
    return replace(data, frame=data.frame.with_columns(pl.Series(name, values) for name, values in columns.items()))


class CopiedFrame(ModelFrame):
    """Copies of the rows of `whole`, which keeps the count of dropped rows and what functions have learned."""

    def __init__(self, copies: Data, variables: Sequence[Node], whole: ModelFrame, sources: Indices) -> None:
        super().__init__(copies, variables, whole.memory)
        self.whole, self.n_dropped, self.warnings = whole, whole.n_dropped, whole.warnings
        self.sources: Vector = sources[self.kept]

    def require_rows(self) -> None:
        self.whole.require_rows()


def original(frame: ModelFrame) -> ModelFrame:
    """The frame before any copying."""
    return frame.whole if isinstance(frame, CopiedFrame) else frame


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTimeRows(RowChoice):
    """In the copies, the column of stop times holds the event time."""

    reader: SurvivalReader
    strata: Strata

    def frame(self, data: Data, variables: Sequence[Node], memory: dict[str, Any] | None = None) -> ModelFrame:
        whole = super().frame(data, variables, memory)
        if not len(whole):
            return whole
        spells = self.reader.read(whole)
        if memory is None:
            self.reader.require_events(spells)
        sets = RiskSets(spells, self.strata.learn(whole).codes(whole), np.ones(len(whole)))
        advice = "Round the times, or use the kind 'multistate' with a smooth baseline."
        copies, rows, numbers = repeated(whole.data, sets.end + sets.dies - sets.first, advice)
        slots = sets.first[rows] + numbers
        columns = {
            self.reader.stop.text: sets.times[slots],
            _PREVIOUS: np.where(sets.opens, -1.0, np.roll(sets.times, 1))[slots],
            _DIES: (slots == sets.end[rows]).astype(np.int8),
        }
        return CopiedFrame(with_columns(copies, columns), [*variables, *self.required], whole, rows)


def copied_spells(frame: CopiedFrame, reader: SurvivalReader) -> Spells:
    column = frame.data.frame.get_column
    return Spells(frame.numbers(reader.stop), column(_DIES).to_numpy(), column(_PREVIOUS).to_numpy())
