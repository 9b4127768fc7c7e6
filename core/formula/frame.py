"""A model's variables, evaluated once and cut to the rows in which all are known."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from core import levels
from core.arrays import Indices, Mask, Vector
from core.data import Data
from core.errors import InputError, quoted, rows_named, suggestion
from core.formula.evaluate import Evaluator
from core.formula.operators import as_number
from core.formula.tree import Node
from core.result import Notice


class ModelFrame:
    """The one row mask of a fit or a prediction.

    A row is kept when every one of `variables` is known and `keep` allows it. Other expressions may be read
    too, and may hold nulls. Pass the fit's `memory` when the rows are new.
    """

    def __init__(
        self, data: Data, variables: Iterable[Node], memory: dict[str, Any] | None = None, keep: Mask | None = None
    ) -> None:
        self.source = data
        self.evaluator = Evaluator(data, memory)
        self.warnings: list[Notice] = []
        self._whole = {node: self.evaluator.column(node) for node in dict.fromkeys(variables)}
        self._incomplete = {node: column for node, column in self._whole.items() if column.has_nulls()}
        complete = np.ones(len(data), bool)
        for column in self._incomplete.values():
            complete &= column.is_not_null().to_numpy()
        self.n_dropped = len(data) - int(np.count_nonzero(complete))
        self.kept: Mask = complete if keep is None else complete & keep
        self._positions = None if self.kept.all() else np.flatnonzero(self.kept)
        self.data = data if self._positions is None else data.filter(self.kept)
        self._masked: dict[Node, pl.Series] = {}
        self._encoded: dict[Node, tuple[Indices, list[str]]] = {}

    def __len__(self) -> int:
        return len(self.data)

    @property
    def memory(self) -> dict[str, Any]:
        return self.evaluator.memory

    def require_rows(self) -> None:
        """Refuse a frame with nothing to fit, and warn of dropped rows."""
        missing = quoted(node.text for node in self._incomplete)
        if not len(self):
            cause = f"every row misses a value in {missing}" if self.n_dropped else "none was selected"
            raise InputError(f"There are no complete rows to fit: {cause}.", code="no_rows")
        if self.n_dropped:
            message = f"{self.n_dropped:,} of {len(self.source):,} rows were dropped for missing values in {missing}."
            self.warnings.append(Notice("rows_dropped", message))

    def unmasked(self, node: Node) -> pl.Series:
        return self._whole[node] if node in self._whole else self.evaluator.column(node)

    def series(self, node: Node) -> pl.Series:
        if self._positions is None:
            return self.unmasked(node)
        if node not in self._masked:
            self._masked[node] = self.unmasked(node).filter(self._kept_series)
        return self._masked[node]

    @cached_property
    def _kept_series(self) -> pl.Series:
        return pl.Series(self.kept)

    def is_categorical(self, node: Node) -> bool:
        return isinstance(dtype := self.unmasked(node).dtype, pl.Boolean) or levels.is_text(dtype)

    def numbers(self, node: Node) -> Vector:
        """Finite numbers, in an array that must not be written to."""
        values = as_number(self.series(node), node).to_numpy()
        if not np.isfinite(values).all():
            rows = rows_named(self.data.rows[~np.isfinite(values)])
            message = f"'{node.text}' is not a finite number in {rows}. Change it, or leave them out with a subset."
            raise InputError(message, code="not_finite")
        return values

    def factor(self, node: Node) -> tuple[Indices, list[str]]:
        """Each row's code, and the ordered levels that occur."""
        if node not in self._encoded:
            self._encoded[node] = levels.encode(self.series(node))
        return self._encoded[node]

    def codes(self, node: Node, known: list[str]) -> Indices:
        """Each row's position among `known`. Any other level is an error."""
        codes, labels = self.factor(node)
        if labels != known and (unseen := set(labels).difference(known)):
            name = min(unseen)
            message = f"'{node.text}' has the level '{name}', which the fit never saw. {suggestion(name, known)}"
            raise InputError(message, code="unknown_level")
        return levels.recode(codes, labels, known)

    def in_place(self, values: Vector) -> Vector:
        """Values of the kept rows (the last axis) put back among all rows, with NaN for the rest."""
        if self._positions is None:
            return values
        whole = np.full((*values.shape[:-1], len(self.source)), np.nan)
        whole[..., self._positions] = values
        return whole
