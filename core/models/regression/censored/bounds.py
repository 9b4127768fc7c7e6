"""Reading a censored response as bounds: `Surv(...)`, `interval(lower, upper)` or `days_alive(stay, died)`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Vector
from core.data import Schema
from core.errors import InputError
from core.formula.arguments import Arguments
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Call, Name, Node
from core.likelihoods.family import Family
from core.likelihoods.survival.censored import Bounds
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.outcomes.response import SIMULATED
from core.stored import Storable

_NUDGE = 1e-9


class BoundsReader(Storable, ABC):
    @property
    @abstractmethod
    def variables(self) -> list[Node]:
        """A row in which one of these is missing cannot be used."""

    @property
    def entry(self) -> Node | None:
        """It is needed too, but may also be a term."""
        return None

    @abstractmethod
    def check(self, schema: Schema) -> None: ...

    def learn(self, frame: ModelFrame) -> "BoundsReader":
        return self

    @abstractmethod
    def read(self, family: Family, frame: ModelFrame) -> Bounds:
        """Refuses bounds that the family cannot have. An end at the edge of its support is open."""


def bounds_reader(response: Node) -> BoundsReader | None:
    """None for a response that is not censored."""
    match response:
        case Call("Surv"):
            return SpellBounds(SurvivalReader.of(response))
        case Call("interval"):
            given = Arguments(response, ["lower", "upper"], ["entry"], required=2).given
            return IntervalBounds(given["lower"], given["upper"], given.get("entry"))
        case Call("days_alive"):
            arguments = Arguments(response, ["stay", "died", "days"], required=3)
            return StayBounds(arguments["stay"], arguments["died"], arguments.integer("days", 0, 1, 100_000))
    return None


@dataclass(frozen=True, eq=False)
class SpellBounds(BoundsReader):
    spells: SurvivalReader

    @property
    def variables(self) -> list[Node]:
        return [node for node in (self.spells.stop, self.spells.event) if node]

    @property
    def entry(self) -> Node | None:
        return self.spells.start

    def check(self, schema: Schema) -> None:
        self.spells.check(schema)

    def learn(self, frame: ModelFrame) -> "SpellBounds":
        self.spells.require_events(self.spells.read(frame, signed=True))
        return replace(self, spells=self.spells.learn(frame))

    def read(self, family: Family, frame: ModelFrame) -> Bounds:
        spells = self.spells.read(frame, signed=_allows(family, -_NUDGE))
        stop, event = spells.stop, spells.event
        if SIMULATED[0] in frame.data.frame:
            stop, censored = (frame.numbers(Name(name, backticked=True)) for name in SIMULATED)
            event = censored == 0
        bounds = Bounds(stop, np.where(event, stop, np.inf), spells.start)
        return _within_support(bounds, family, frame, self.spells.stop, self.spells.stop)


@dataclass(frozen=True)
class KnownUnless(Call):
    """An `ifelse` that is missing only where a row is of no use, under the name that messages should give."""

    label: str

    @classmethod
    def of(cls, condition: Node, then: Node, otherwise: Node, label: str) -> "KnownUnless":
        return cls("ifelse", (condition, then, otherwise), (None, None, None), label)

    def _written(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False)
class IntervalBounds(BoundsReader):
    lower: Node
    upper: Node
    entered: Node | None = None

    @property
    def variables(self) -> list[Node]:
        is_open = Call("is.na", (self.lower,), (None,))
        return [KnownUnless.of(is_open, self.upper, self.lower, f"interval({self.lower.text},{self.upper.text})")]

    @property
    def entry(self) -> Node | None:
        return self.entered

    def check(self, schema: Schema) -> None:
        for node in (self.lower, self.upper, self.entered):
            if node:
                check_number(node, schema)

    def read(self, family: Family, frame: ModelFrame) -> Bounds:
        lower, upper = _with_gaps(frame, self.lower, -np.inf), _with_gaps(frame, self.upper, np.inf)
        is_ordered = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        frame.data.require(is_ordered, f"'{self.upper.text}' must not be below '{self.lower.text}'")
        if self.entered is None:
            return _within_support(Bounds(lower, upper), family, frame, self.lower, self.upper)
        entry = frame.numbers(self.entered)
        is_later = (upper > entry) & ((lower >= entry) | np.isinf(lower))
        frame.data.require(is_later, f"The interval must lie after the entry '{self.entered.text}'")
        return _within_support(Bounds(np.maximum(lower, entry), upper, entry), family, frame, self.lower, self.upper)


@dataclass(frozen=True, eq=False)
class StayBounds(BoundsReader):
    """A survivor's stay in hospital, censored at `days`. Nothing is known of it after a death."""

    stay: Node
    died: Node
    days: int

    @property
    def variables(self) -> list[Node]:
        is_absent = Call("is.na", (self.stay,), (None,))
        unless_died = Call("ifelse", (self.died, Call("abs", (self.died,), (None,)), self.stay), (None,) * 3)
        return [self.died, KnownUnless.of(is_absent, unless_died, self.stay, self.stay.text)]

    def check(self, schema: Schema) -> None:
        SurvivalReader(self.stay, self.died).check(schema)

    def deaths(self, frame: ModelFrame) -> Mask:
        return SurvivalReader(self.stay, self.died).read_causes(frame) > 0

    def read(self, family: Family, frame: ModelFrame) -> Bounds:
        if _allows(family, -_NUDGE):
            raise InputError("days_alive() needs a family of positive values, such as lognormal.", field="family")
        died, stay = self.deaths(frame), _with_gaps(frame, self.stay, 0.0)
        frame.data.require(died | (stay >= 0), f"The stays in '{self.stay.text}' must be 0 or more", stay)
        lower = np.where(died, 0, np.minimum(stay, self.days))
        upper = np.where(died | (stay >= self.days), np.inf, stay)
        # A discharge on the day of admission is a stay of under one day.
        return _within_support(Bounds(lower, np.where(upper > 0, upper, 1)), family, frame, self.stay, self.stay)


def _with_gaps(frame: ModelFrame, node: Node, missing: float) -> Vector:
    values = as_number(frame.series(node), node).fill_null(missing).to_numpy()
    frame.data.require(~np.isnan(values), f"'{node.text}' must be a number")
    return values


def _allows(family: Family, value: float) -> bool:
    return bool(family.support.contains(np.array([value]))[0])


def _within_support(bounds: Bounds, family: Family, frame: ModelFrame, lower_node: Node, upper_node: Node) -> Bounds:
    lower, upper, entry, is_range = bounds.lower, bounds.upper, bounds.entry, ~bounds.is_exact
    if not _allows(family, -_NUDGE):
        lower = np.where(is_range & (lower == 0), -np.inf, lower)
        entry = None if entry is None else np.where(entry <= 0, -np.inf, entry)
    if not _allows(family, 1 + _NUDGE):
        upper = np.where(is_range & (upper == 1), np.inf, upper)
    for node, ends in ((lower_node, lower), (upper_node, upper)):
        requirement = f"For the family {family.name}, '{node.text}' must be {family.support.description}"
        frame.data.require(np.isinf(ends) | family.support.contains(ends), requirement, ends)
    return Bounds(lower, upper, entry)
