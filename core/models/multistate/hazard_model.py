"""The regression for the hazards of one transition, or of several that share their effects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from core.arrays import Indices
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Brackets, Chain, Name, Node
from core.likelihoods.survival.cox import Ties
from core.models.multistate.histories import Histories, named
from core.models.multistate.pieces import (
    PIECE,
    STRATUM,
    PieceRows,
    Pieces,
    PiecewiseOutcome,
    default_cuts,
    require_room_for,
)
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.cox.event_time_rows import with_columns
from core.models.regression.cox.plan import CoxPlan, mentions
from core.models.regression.problem import Plan
from core.stored import Storable
from core.terms.requests import PredictorRequest

Baseline: TypeAlias = Literal["smooth", "piecewise", "cox"]
ENTRY, EPISODE, START, EVENT, TRANSITION = "(entry)", "(episode)", "(start)", "(event)", "(transition)"
_BASELINE_SIZE, _FEWEST_SMOOTHED = 20, 4


def with_terms(right: Node, text: str, *, first: bool = False) -> Node:
    parts = (Brackets(right), Brackets(parse_formula(f"~ {text}").right))
    return Chain(parts[::-1] if first else parts, ("+",))


@dataclass(frozen=True, eq=False)
class HazardModel(Storable):
    """What is asked for. Its rows are the spells at risk of each transition, one transition after another."""

    transitions: dict[str, tuple[int, int]]
    right: Node
    dot: list[str]
    time: str
    """The column of stops, which in a term means the current time."""
    aliases: dict[str, str]
    """The names that a formula may use for derived columns, unless the data have them."""
    reset: bool

    @property
    def name(self) -> str:
        return next(iter(self.transitions)) if len(self.transitions) == 1 else "all"

    @property
    def reader(self) -> SurvivalReader:
        return SurvivalReader(named(self.time), named(EVENT), named(START))

    def request(self, right: Node | None = None) -> PredictorRequest:
        request = PredictorRequest(right or self.right, self.dot, ["strata"])
        if len(self.transitions) > 1:
            request.marked += PredictorRequest(
                parse_formula(f"~ strata(`{TRANSITION}`)").right, None, ["strata"]
            ).marked
        return request

    def uses(self, column: str) -> bool:
        names = [column, *(alias for alias, derived in self.aliases.items() if derived == column)]
        request = self.request()
        return any(mentions([*request.variables, *request.marked], named(name)) for name in names)

    def inputs(self, variables: Sequence[Node], supplied: Collection[str]) -> list[Node]:
        """What must be known in a row for these variables, when the derived columns in `supplied` are not yet there."""
        aliases = (alias for alias, name in self.aliases.items() if name in supplied)
        absent = {named(name) for name in (*supplied, *aliases)}
        found: list[Node] = []
        for variable in variables:
            names = [node for node in variable.walk() if isinstance(node, Name)]
            found += (
                [variable]
                if absent.isdisjoint(names)
                else [name for name in names if name not in absent and name != Name("pi")]
            )
        return found

    def derived(self, data: Data, columns: dict[str, object]) -> Data:
        return with_columns(
            data, columns | {alias: columns[name] for alias, name in self.aliases.items() if name in columns}
        )

    def labelled(self, which: Indices) -> pl.Series:
        return pl.Series(list(self.transitions), dtype=pl.Enum(list(self.transitions))).gather(which)

    def rows(self, data: Data, histories: Histories, kept: Indices) -> Data:
        at_risk = [np.flatnonzero(kept & (histories.source == source)) for source, _ in self.transitions.values()]
        rows, which = np.concatenate(at_risk), np.repeat(np.arange(len(at_risk)), list(map(len, at_risk)))
        entry, targets = histories.entry[rows], np.array([target for _, target in self.transitions.values()])
        columns: dict[str, object] = {
            START: histories.start[rows] - self.reset * entry,
            self.time: histories.stop[rows] - self.reset * entry,
            EVENT: histories.target[rows] == targets[which],
            ENTRY: entry,
            TRANSITION: self.labelled(which),
        }
        if self.uses(EPISODE):
            columns[EPISODE] = histories.episode[rows]
        return self.derived(data.take(rows), columns)

    def cox_plan(self, ties: Ties) -> CoxPlan:
        return CoxPlan.of(self.reader, self.request(), ties)

    def cuts(self, rows: Data, *, smooth: bool) -> list[float]:
        return list(default_cuts(self.reader.read(ModelFrame(rows, self.reader.variables)), smooth=smooth))

    def piecewise_plan(self, rows: Data, cuts: Sequence[float], *, smooth: bool) -> Plan:
        strata = Strata.marked(self.request().marked)
        required = [*self.reader.variables, *strata.variables]
        frame = ModelFrame(rows, required)
        pieces = Pieces.learn(self.reader, strata, frame, np.unique(np.array(cuts, float)))
        n_strata, n_pieces = pieces.is_exposed.shape
        size = min(_BASELINE_SIZE, int(pieces.is_exposed.any(axis=0).sum()))
        if smooth and size < _FEWEST_SMOOTHED:
            message = (
                f"A smooth baseline needs {_FEWEST_SMOOTHED} pieces, not {n_pieces}. Add cuts, or use 'piecewise'."
            )
            raise InputError(message, field="cuts")
        require_room_for(len(frame), n_strata * size if smooth else int(pieces.is_exposed.sum()))
        if smooth:
            by = f", by=`{STRATUM}`) + `{STRATUM}`" if n_strata > 1 else ")"
            baseline = f"s(`{self.time}`, k={size}{by}"
        else:
            baseline = f"`{PIECE}`" if pieces.is_exposed.sum() > 1 else "1"
        choice = PieceRows(required=required, pieces=pieces, is_split=self.uses(self.time))
        request = self.request(with_terms(self.right, baseline, first=True))
        request.parametric.intercept = True
        return Plan(PiecewiseOutcome(choice), {"mu": request}, choice)
