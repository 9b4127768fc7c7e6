"""A table as an answer: a page of JSON, or all of it as CSV or Parquet."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from app.api.schemas import Answer, Cell
from app.store.storage import parquet_bytes
from core.levels import is_text

_STARTS_A_FORMULA = list("=+-@\t\r")
_CELLS_AT_ONCE = 2**20
_PARQUET = "application/vnd.apache.parquet"


class TablePage(Answer):
    columns: list[str]
    rows: list[dict[str, Cell]]
    total: int
    next: str | None


class TableView(BaseModel):
    limit: int = Field(ge=1, le=10_000)
    cursor: int
    format: Literal["json", "csv", "parquet"]


async def _view(
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{0,9}$", description="The `next` of the page before.")] = None,
    form: Annotated[Literal["json", "csv", "parquet"], Query(alias="format")] = "json",
) -> TableView:
    return TableView(limit=limit, cursor=int(cursor or 0), format=form)


View = Annotated[TableView, Depends(_view)]
TABLE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": TablePage, "content": {"text/csv": {}, _PARQUET: {}}}
}


def with_rows(frame: pl.DataFrame, **fields: object) -> Response:
    """JSON with the frame as `rows`. polars writes NaN and infinities as null."""
    return Response(f'{{"rows":{frame.write_json()},{json.dumps(fields)[1:]}', media_type="application/json")


def table_response(table: pl.LazyFrame, view: TableView, filename: str) -> Response:
    if view.format == "json":
        total, page = table.select(pl.len()).collect().item(), table.slice(view.cursor, view.limit).collect()
        end = view.cursor + view.limit
        return with_rows(page, columns=page.columns, total=total, next=str(end) if end < total else None)
    headers = {"Content-Disposition": f'attachment; filename="{filename}.{view.format}"'}
    if view.format == "parquet":
        return Response(parquet_bytes(table.collect()), headers=headers, media_type=_PARQUET)
    return StreamingResponse(_csv(table.collect()), headers=headers, media_type="text/csv")


def _csv(frame: pl.DataFrame) -> Iterator[bytes]:
    """In pieces, as the text of a table is several times its size."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\r\n").writerow(_inert(pl.Series(frame.columns, dtype=pl.String)))
    yield f"{header.getvalue()[:-2]}\n".encode()
    texts = [at for at, dtype in enumerate(frame.dtypes) if is_text(dtype)]
    for rows in frame.iter_slices(_CELLS_AT_ONCE // max(frame.width, 1) + 1):
        for at in texts:
            rows.replace_column(at, _inert(rows.to_series(at)))
        rows.write_csv(piece := io.BytesIO(), include_header=False)
        yield piece.getvalue()


def _inert(text: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = text.cast(pl.String)
    is_formula = text.str.head(1).is_in(_STARTS_A_FORMULA)
    return ("'" + text).zip_with(is_formula, text).alias(text.name) if is_formula.any() else text
