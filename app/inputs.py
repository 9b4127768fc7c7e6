"""A job's datasets: checked against its model at submission, and loaded by its worker."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from app.store.datasets import Dataset, Datasets
from core.data import Column, Data, Schema
from core.errors import InputError


def schema_of(dataset: Dataset | None, extra: Mapping[str, Dataset] | None = None) -> Schema:
    columns = {
        column["name"]: Column(
            column["type"],
            column["n_missing"],
            column["n_levels"],
            column["levels"] if column["ordered"] else None,
            column["unusable"],
        )
        for column in (dataset.columns if dataset else [])
    }
    tables = {name: schema_of(table) for name, table in (extra or {}).items()}
    return Schema(columns, dataset.n_rows if dataset else 0, tables)


def used_inputs(schema: Schema, dataset: Dataset | None, extra: Mapping[str, Dataset]) -> dict[str, Any]:
    """What `load` reads: each dataset's id, and the positions of the columns that the check used."""

    def used(table: Schema, source: Dataset) -> dict[str, Any]:
        # One column at least, to carry the number of rows.
        return {"id": source.id, "columns": [at for at, name in enumerate(table.columns) if name in table.used] or [0]}

    tables = {name: used(schema.extra[name], source) for name, source in extra.items()}
    return {"main": used(schema, dataset) if dataset else None, "extra": tables}


def refuse_coded_numbers(new_rows: Dataset, used: Collection[str]) -> None:
    """In rows to predict for, a code such as 99 for "refused" would pass for a value."""
    for column in new_rows.columns:
        if column["unusable"] and column["type"] != "category" and column["name"] in used:
            raise InputError(column["unusable"], code="unusable_column")


def load(datasets: Datasets, inputs: Mapping[str, Any]) -> Data:
    extra = {name: datasets.load(table["id"], table["columns"]) for name, table in inputs["extra"].items()}
    main = inputs["main"]
    return Data(datasets.load(main["id"], main["columns"]) if main else pl.DataFrame(), extra)
