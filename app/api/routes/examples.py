"""`/v1/examples`."""

import hashlib
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from app.api.context import Caller, Context
from app.api.jobs import or_still_running, submit_and_wait
from app.api.routes.datasets import store_table
from app.api.routes.fits import Fit, FitRequest, prepare_fit
from app.api.schemas import Answer, Wait
from app.errors import NotFoundError
from app.intake.options import ReadOptions
from app.intake.read import read_file
from app.store.jobs import NewJob
from core.errors import suggestion
from core.spec import Source
from examples.example import Example, ExampleData
from examples.registry import all_examples

router = APIRouter(prefix="/examples", tags=["catalogue"])
ROUTERS = [router]


class ExampleSummary(Answer):
    id: str
    title: str
    kind: str
    model: dict[str, Any]
    sources: list[Source]
    data_credit: str | None


class ExampleList(Answer):
    items: list[ExampleSummary]


@router.get("")
def list_examples(_: Caller) -> ExampleList:
    items = [
        ExampleSummary(
            id=example.id,
            title=example.title,
            kind=example.model["kind"],
            model=example.model,
            sources=list(example.sources),
            data_credit=example.data.credit if example.data else None,
        )
        for example in all_examples().values()
    ]
    return ExampleList(items=items)


def _dataset_id(context: Context, data: ExampleData) -> str:
    content = data.content()
    sha256 = hashlib.sha256(content).hexdigest()
    earlier = context.service.datasets.with_content(context.project, data.name, sha256)
    return str((earlier or store_table(context, data.name, read_file(content, ReadOptions()), sha256)).id)


def _prepare(context: Context, example: Example) -> NewJob:
    request = {
        "name": example.title,
        "labels": {"example": example.id},
        "model": example.model,
        "subset": example.subset,
        "dataset_id": example.data and _dataset_id(context, example.data),
        "extra_datasets": {name: _dataset_id(context, data) for name, data in example.extra.items()},
    }
    return prepare_fit(context, FitRequest.model_validate(request))


@router.post("/{example_id}/run", status_code=201, responses=or_still_running(Fit))
async def run_example(context: Caller, example_id: str, response: Response, wait: Wait = 0) -> Fit:
    """Load the example's data, and fit its model."""
    if example_id not in all_examples():
        raise NotFoundError(f"There is no example '{example_id}'. {suggestion(example_id, all_examples())}")
    prepare = partial(_prepare, context, all_examples()[example_id])
    return Fit.of(await submit_and_wait(context, prepare, None, None, wait, response))
