"""Which rows share a state, and the covariates of the probabilities that choose it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from core.arrays import Indices
from core.data import Column, Data, Schema
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.models.columns import columns_in
from core.models.latent.likelihood.switching import Logits, Switching
from core.models.latent.mixture.membership import Membership
from core.result import Notice

_MOST_LOGIT_ENTRIES = 50_000_000


@dataclass(frozen=True, eq=False)
class Layout(ABC):
    data: Data
    """The usable rows, in the order of their units."""
    units: Indices
    """Of each row."""
    n_units: int
    warnings: list[Notice]

    @abstractmethod
    def covariates(self, names: list[str]) -> Data:
        """These columns, with a row for each unit."""

    @abstractmethod
    def switching(self, n_states: int, logits: Logits) -> Switching: ...

    @property
    def notes(self) -> list[str]:
        return []

    def logit_data(self, variables: Iterable[Node]) -> Data:
        """One row stands for all when the logits read no column."""
        names = columns_in(variables, self.data)
        return self.covariates(names) if names else Data(pl.DataFrame(height=1))

    def units_of(self, frame: ModelFrame) -> Indices:
        return self.units if len(frame) == len(self.data) else self.units[frame.kept]


@dataclass(frozen=True, eq=False)
class GroupLayout(Layout):
    """A mixture's: each row, or each level of `group`, is a unit."""

    group: str | None

    @classmethod
    def of(
        cls, data: Data, group: str | None, required: Sequence[Node], memory: dict[str, object] | None
    ) -> "GroupLayout":
        frame = ModelFrame(data, [*required, *([Name(group, backticked=True)] if group else [])], memory)
        frame.require_rows()
        if group is None:
            return cls(frame.data, np.arange(len(frame)), len(frame), frame.warnings, None)
        codes, labels = frame.factor(Name(group))
        order = np.argsort(codes, kind="stable")
        return cls(frame.data.take(order), codes[order].astype(np.intp), len(labels), frame.warnings, group)

    def covariates(self, names: list[str]) -> Data:
        if self.group is None:
            return self.data
        firsts = np.searchsorted(self.units, np.arange(self.n_units))
        for name in names:
            column = self.data.column(name)
            same = column.eq_missing(column.gather(firsts[self.units])).to_numpy()
            self.data.require(
                same, f"'{name}' is in `membership`, so it must be the same throughout each '{self.group}'"
            )
        return self.data.take(firsts)

    def switching(self, n_states: int, logits: Logits) -> Membership:
        return Membership(n_states, self.n_units, logits)


def dense_logits(design: Design, penalties: Penalties) -> Logits:
    if design.n_rows * design.size > _MOST_LOGIT_ENTRIES:
        message = (
            f"The formula for the states' probabilities has {design.size:,} columns on {design.n_rows:,} rows, and "
            f"the limit is {_MOST_LOGIT_ENTRIES:,} entries. Use fewer terms or smaller bases."
        )
        raise InputError(message, code="too_large")
    return Logits(np.ascontiguousarray(design.to_dense()), penalties)


def extended(schema: Schema, derived: Iterable[str]) -> Schema:
    """With further numeric columns, and its own record of what is used."""
    return Schema({**schema.columns, **dict.fromkeys(derived, Column("number"))}, schema.n_rows, schema.extra)
