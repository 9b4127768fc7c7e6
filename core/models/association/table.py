"""A two-way table, read from rows of cases or of counts."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.kind import ModelSpec
from core.models.regression.problem import RowChoice
from core.plots import marks
from core.plots.fields import Axis
from core.result import VegaLite, tidy
from core.spec import ColumnName

MOST_LEVELS = 100
Levels = Annotated[list[str], Field(min_length=2, max_length=MOST_LEVELS)]
Scores = Annotated[list[Annotated[float, Field(gt=-1e9, lt=1e9)]], Field(min_length=2, max_length=MOST_LEVELS)]


@dataclass(frozen=True, eq=False)
class TwoWayTable:
    counts: Matrix
    row_levels: list[str]
    column_levels: list[str]
    frame: ModelFrame

    def cells(self, fitted: Matrix) -> pl.DataFrame:
        residuals = np.divide(self.counts - fitted, np.sqrt(fitted), out=np.zeros(fitted.shape), where=fitted > 0)
        return tidy(
            row_level=[level for level in self.row_levels for _ in self.column_levels],
            column_level=self.column_levels * len(self.row_levels),
            count=self.counts.ravel(),
            fitted=fitted.ravel(),
            pearson_residual=residuals.ravel(),
        )


class TwoWaySpec(ModelSpec):
    """The fields that name a table."""

    row: ColumnName
    """The column whose levels are the table's rows."""
    column: ColumnName
    counts: ColumnName | None = None
    """Without it, each row of the data is one case."""

    def check(self, schema: Schema) -> None:
        if len({self.row, self.column, self.counts}) < 3:
            raise InputError("`row`, `column` and `counts` must be different columns.", field="column")
        for field in ("row", "column"):
            with blaming(field):
                if (schema.use(name := getattr(self, field)).n_levels or 0) > MOST_LEVELS:
                    raise _too_many(name)
        if self.counts:
            with blaming("counts"):
                schema.use_number(self.counts)

    def _require_order(self, schema: Schema, name: str, levels: list[str] | None, field: str) -> None:
        column = schema.use(name)
        if column.type == "category" and not (levels or column.order or column.n_levels == 2):
            raise InputError(f"This model needs the levels of '{name}' in order. List them in `{field}`.", field=field)

    def _read(self, data: Data, *orders: list[str] | None) -> TwoWayTable:
        """Levels without a case are left out, unless they are in `orders`."""
        nodes = [Name(name, backticked=True) for name in (self.row, self.column)]
        rows = RowChoice(Name(self.counts, backticked=True) if self.counts else None)
        with blaming("counts"):
            frame = rows.frame(data, nodes)
        frame.require_rows()
        weights = rows.weights_of(frame)
        frame.data.require((weights % 1 == 0) & (weights < 1e12), "Counts must be whole numbers under 1e12", weights)
        levels, codes = [], []
        for node, order in zip(nodes, orders, strict=True):
            found = frame.factor(node)[1]
            if len(found) > MOST_LEVELS:
                raise _too_many(node.text)
            if order and len(set(order)) < len(order):
                raise InputError(f"A level of '{node.text}' is listed twice.")
            if order and (unlisted := [level for level in found if level not in order]):
                raise InputError(f"'{node.text}' also has the levels {quoted(unlisted)}. List them too.")
            levels.append(order or found)
            codes.append(frame.codes(node, levels[-1]))
        counts = np.zeros((len(levels[0]), len(levels[1])))
        np.add.at(counts, (codes[0], codes[1]), weights)
        return TwoWayTable(counts, levels[0], levels[1], frame)

    def _residual_plot(self, cells: pl.DataFrame) -> VegaLite:
        # On a scale of their own, the small residuals of a good fit would look alarming.
        reach = float(np.abs(cells["pearson_residual"].to_numpy()).max(initial=3))
        residual = Axis("pearson_residual", "Residual", domain=(-reach, reach))
        return marks.heat_map(
            cells,
            Axis("column_level", self.column),
            Axis("row_level", self.row),
            residual,
            diverging=True,
            title="Pearson residuals",
        )


def scores_for(given: list[float] | None, levels: list[str], field: str) -> Vector:
    if given and (len(given) != len(levels) or len(set(given)) < 2):
        raise InputError(f"Give one score for each of {quoted(levels)}, not all equal.", field=field)
    return np.array(given, float) if given else np.arange(1.0, len(levels) + 1)


def _too_many(name: str) -> InputError:
    return InputError(f"'{name}' has more than {MOST_LEVELS} levels. Merge some.", code="too_large")
