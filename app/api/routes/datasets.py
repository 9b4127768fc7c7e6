"""`/v1/datasets`."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError
from pydantic_core import from_json

from app.api.context import Caller, Context
from app.api.envelope import REQUEST_ID
from app.api.schemas import Answer, Cell, Cursor, Limit, Title, next_cursor
from app.api.tabular import TABLE_RESPONSES, View, table_response
from app.api.uploads import Upload, scratch_folder
from app.intake.derive import Derivation
from app.intake.options import ReadOptions
from app.intake.read import read_rows
from app.intake.reader import RESULT, SOURCE, Task
from app.intake.readers import Readers
from app.intake.summary import ColumnSummary, summarise
from app.intake.table import Limits, Table
from app.store import datasets
from core.errors import InputError
from core.spec import Spec

_MOST_READS_AT_ONCE = 4
_readers, _turns = Readers(), asyncio.Semaphore(_MOST_READS_AT_ONCE)
_Parsed = TypeVar("_Parsed", bound=Spec)


@asynccontextmanager
async def _with_readers(_: FastAPI) -> AsyncIterator[None]:
    _readers.warm()
    yield
    _readers.close()


router = APIRouter(prefix="/datasets", tags=["datasets"], lifespan=_with_readers)
ROUTERS = [router]


class DeriveRequest(Derivation):
    name: Title | None = None


class DatasetRows(Spec):
    name: Title = "rows"
    rows: list[dict[str, Cell]] = Field(min_length=1)
    options: ReadOptions = ReadOptions()


class Dataset(Answer):
    id: str
    name: str
    n_rows: int
    sha256: str
    """Of the bytes that were uploaded. A derived dataset's is of its source's hash and the derivation."""
    columns: list[ColumnSummary]
    notes: list[str]
    """Each decision that was made in reading it."""
    created_at: datetime


class DatasetList(Answer):
    items: list[Dataset]
    next: str | None


_UPLOAD_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"$ref": "#/components/schemas/DatasetFile"}},
        "application/json": {"schema": {"$ref": "#/components/schemas/DatasetRows"}},
    },
}
# Every route takes it. Without some optional parameter, openapi-python-client's code for two bodies lacks an import.
_REQUEST_ID = {
    "name": REQUEST_ID,
    "in": "header",
    "schema": {"type": "string"},
    "description": "Names the call in logs.",
}
FILE_FORM: dict[str, Any] = {
    "title": "DatasetFile",
    "type": "object",
    "required": ["file"],
    "additionalProperties": False,
    "properties": {
        "file": {"type": "string", "format": "binary", "description": "The table."},
        "name": {"type": "string", "description": "By default, the file's name."},
        "options": {"type": "string", "description": "ReadOptions, as JSON.", "examples": ['{"missing": ["-99"]}']},
        "catalog": {
            "type": "string",
            "format": "binary",
            "description": "A SAS file's sas7bcat of value labels.",
        },
    },
}


def store_table(context: Context, name: str, table: Table, sha256: str) -> datasets.Dataset:
    return context.service.datasets.add(context.project, name, table.frame, sha256, summarise(table), table.notes)


def _answer(dataset: datasets.Dataset) -> Dataset:
    return Dataset.model_validate(dataset._asdict())


def _limits(context: Context) -> Limits:
    return Limits(context.service.settings.max_upload_bytes, context.service.settings.max_columns)


def _parsed(model: type[_Parsed], content: bytes, field: str | None = None) -> _Parsed:
    try:
        given = from_json(content)
        return model.model_validate(given)
    except ValidationError as error:
        location = ("body", field) if field else ("body",)
        errors = [{**each, "loc": (*location, *each["loc"])} for each in error.errors()]
        raise RequestValidationError(errors, body={field: given} if field else given) from None
    except ValueError as error:
        advice = "" if field else " Send a file as a multipart form, in the field 'file'."
        raise InputError(f"This is not valid JSON: {error}.{advice}", field=field, code="invalid_request") from None


def _from_rows(context: Context, body: bytes) -> Dataset:
    sent = _parsed(DatasetRows, body)
    table = read_rows(sent.rows, sent.options, _limits(context))
    return _answer(store_table(context, sent.name, table, hashlib.sha256(body).hexdigest()))


async def _from_task(context: Context, name: str, sha256: Callable[[], str], task: Task) -> Dataset:
    def read_and_store() -> Dataset:
        with ThreadPoolExecutor(1) as meanwhile:
            digest, outcome = meanwhile.submit(sha256), _readers.run(task)
        title, table = re.sub(r"[\x00-\x1f]", " ", name)[:300], task.folder / RESULT
        return _answer(
            context.service.datasets.add(context.project, title, table, digest.result(), outcome.columns, outcome.notes)
        )

    async with _turns:
        return await run_in_threadpool(read_and_store)


@router.post("", status_code=201, openapi_extra={"requestBody": _UPLOAD_BODY, "parameters": [_REQUEST_ID]})
async def create_dataset(context: Caller, request: Request) -> Dataset:
    """Upload a file, or send rows as JSON. A dataset never changes."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await run_in_threadpool(_from_rows, context, await request.body())
    async with scratch_folder(context.service.settings) as folder:
        upload = Upload(folder)
        await upload.receive(request)
        options = _parsed(ReadOptions, upload.text("options") or b"{}", "options")
        name = upload.text("name").decode(errors="replace") or upload.filename
        task = Task(folder=folder, limits=_limits(context), options=options)
        return await _from_task(context, name, upload.sha256, task)


@router.post("/{dataset_id}/derive", status_code=201)
async def derive_dataset(context: Caller, dataset_id: str, sent: DeriveRequest) -> Dataset:
    """A new dataset from some of this one's rows, with computed columns. Expressions are those of formulas."""
    source = await run_in_threadpool(context.service.datasets.get, context.project, dataset_id)
    derivation = Derivation(subset=sent.subset, columns=sent.columns)
    if derivation == Derivation():
        raise InputError("Send a 'subset', or 'columns' to compute, or both.")
    unusable = {column["name"]: column["unusable"] for column in source.columns if column["unusable"]}
    notes = [f"Derived from '{source.name}' ({source.id})."]
    sha256 = hashlib.sha256(f"{source.sha256}{derivation.model_dump_json()}".encode()).hexdigest
    async with scratch_folder(context.service.settings) as folder:
        content = await run_in_threadpool(context.service.storage.get, datasets.storage_key(source.id))
        await run_in_threadpool((folder / SOURCE).write_bytes, content)
        task = Task(folder=folder, limits=_limits(context), derivation=derivation, notes=notes, unusable=unusable)
        return await _from_task(context, sent.name or f"{source.name} (derived)", sha256, task)


@router.get("")
def list_datasets(context: Caller, limit: Limit = 100, cursor: Cursor = None) -> DatasetList:
    """Newest first."""
    found = context.service.datasets.page(context.project, cursor, limit + 1)
    return DatasetList(items=[_answer(dataset) for dataset in found[:limit]], next=next_cursor(found, limit))


@router.get("/{dataset_id}")
def get_dataset(context: Caller, dataset_id: str) -> Dataset:
    return _answer(context.service.datasets.get(context.project, dataset_id))


@router.get("/{dataset_id}/rows", responses=TABLE_RESPONSES)
def get_dataset_rows(context: Caller, dataset_id: str, view: View) -> Response:
    dataset = context.service.datasets.get(context.project, dataset_id)
    return table_response(context.service.datasets.scan(dataset.id), view, dataset.id)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(context: Caller, dataset_id: str, cascade: bool = False) -> None:
    """A dataset that has fits is refused, unless `cascade` deletes them too."""
    context.service.datasets.delete(context.project, dataset_id, cascade=cascade)
