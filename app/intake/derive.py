"""A new table from a dataset, by a row filter and computed columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import polars as pl
from pydantic import Field

from app.intake.formats.layout import clean_name
from app.intake.table import Limits, Table
from core.data import Data, Schema
from core.errors import InputError, blaming, rows_named
from core.formula.evaluate import Evaluator, check_condition, check_expression, select_rows
from core.formula.parser import parse_expression
from core.spec import FormulaText, Spec


class Derivation(Spec):
    subset: FormulaText | None = None
    """An expression that picks the rows, like `age >= 18`. It is applied first."""
    columns: dict[Annotated[str, Field(min_length=1, max_length=300)], FormulaText] = Field(
        default_factory=dict, max_length=200
    )
    """An expression for each new column, by name. Each may use those before it, and replaces a column of its name."""


def derive(source: Table, derivation: Derivation, limits: Limits) -> Table:
    data, unusable, notes = Data(source.frame), dict(source.unusable), list(source.notes)
    limits.check_width(len({*data.frame.columns, *derivation.columns}))
    if derivation.subset is not None:
        with blaming("subset"):
            condition = parse_expression(derivation.subset)
            check_condition(condition, _schema(data, unusable))
            if not len(data := select_rows(data, condition)):
                raise InputError("No row meets the condition.", code="no_rows")
        notes.append(f"{len(data):,} of {len(source.frame):,} rows were kept, by {derivation.subset}")
    for name, text in derivation.columns.items():
        with blaming("columns/" + name.replace("~", "~0").replace("/", "~1")):
            if name != clean_name(name):
                raise InputError(f"The name '{name}' has stray spaces or control characters. Remove them.")
            node = parse_expression(text)
            check_expression(node, _schema(data, unusable))
            column = _storable(Evaluator(data).column(node).alias(name), data)
        data = replace(data, frame=data.frame.with_columns(column))
        unusable.pop(name, None)
        notes.append(f"'{name}' was computed as {text}")
    return Table(data.frame, notes, unusable)


def _schema(data: Data, unusable: Mapping[str, str]) -> Schema:
    schema = Schema.of(data)
    forbidden = {name: replace(schema.columns[name], unusable=why) for name, why in unusable.items()}
    return replace(schema, columns={**schema.columns, **forbidden})


def _storable(column: pl.Series, data: Data) -> pl.Series:
    if column.dtype.is_float() and len(broken := (~column.is_finite()).arg_true()):
        message = f"'{column.name}' is not a finite number in {rows_named(data.rows[broken.to_numpy()])}."
        raise InputError(f"{message} Leave them out with a subset, or use ifelse(…, NA, …).", code="not_finite")
    if column.dtype == pl.Null:
        return column.cast(pl.Float64)
    return column.cast(pl.Categorical) if column.dtype == pl.String else column
