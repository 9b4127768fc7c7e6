"""`/v1/fits`: submitting and listing fits."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fastapi import APIRouter, Response
from pydantic import AwareDatetime, Field

from app.api.context import Caller, Context
from app.api.filters import Filter, LabelFilter, parsed_labels
from app.api.jobs import IdempotencyKey, JobAnswer, JobRequest, or_still_running, submit_and_wait
from app.api.routes.life_cycle import life_cycle_routes
from app.api.schemas import Answer, Cursor, Limit, Title, Wait, next_cursor
from app.inputs import schema_of, used_inputs
from app.store.jobs import NewJob
from app.store.tables import Status, now
from core import catalogue
from core.data import Schema
from core.errors import InputError
from core.models.kind import ModelSpec
from core.spec import FormulaText, union_of

router = APIRouter(prefix="/fits", tags=["fits"])
_LATEST_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC)


class FitOptions(JobRequest):
    dataset_id: str | None = None
    """Left out for a kind that needs no data."""
    subset: FormulaText | None = None
    """An expression that picks the rows, like `age >= 18`."""
    extra_datasets: dict[Title, str] = Field(default_factory=dict, max_length=20)
    """Further tables that the model refers to by name."""
    expires_at: AwareDatetime | None = None
    """When the fit and its files are removed."""


class FitRequest(FitOptions):
    model: catalogue.AnyModel


class BatchModel(Answer):
    """What a batch fitted: `model` to each group of `by`, or else each of `models`."""

    kind: Literal["batch"]
    by: str | None
    model: catalogue.AnyModel | None
    models: dict[str, catalogue.AnyModel] | None


if TYPE_CHECKING:
    FittedModel: TypeAlias = ModelSpec | BatchModel
else:
    FittedModel = union_of([*catalogue.MODEL_KINDS, BatchModel], "kind")


class Fit(JobAnswer):
    dataset_id: str | None
    model: FittedModel
    subset: str | None
    extra_datasets: dict[str, str]
    expires_at: datetime | None
    batch_id: str | None
    group: str | None = None
    """Which member of its batch this is."""


class FitList(Answer):
    items: list[Fit]
    next: str | None


class FitInputs:
    """A request's datasets. Refuses what their summaries can show to be wrong."""

    def __init__(self, context: Context, sent: FitOptions) -> None:
        if sent.expires_at and not now() < sent.expires_at < _LATEST_EXPIRY:
            raise InputError("expires_at must be in the future, and before the year 9999.", field="expires_at")
        find = partial(context.service.datasets.get, context.project)
        self._sent, self._dataset = sent, None if sent.dataset_id is None else find(sent.dataset_id)
        self._extra = {name: find(dataset_id) for name, dataset_id in sent.extra_datasets.items()}
        self._schema = schema_of(self._dataset, self._extra)
        self._unused = set(self._extra)

    def check(self, model: ModelSpec) -> Schema:
        """The schema, with the columns that this model uses."""
        if model.needs_data != (self._dataset is not None):
            advice = "needs a dataset_id" if model.needs_data else "takes no dataset"
            raise InputError(f"This model {advice}.", field="dataset_id")
        extra = {name: replace(table, used={}) for name, table in self._schema.extra.items()}
        schema = replace(self._schema, extra=extra, used={})
        catalogue.check(model, schema, self._sent.subset)
        self._unused -= {name for name, table in extra.items() if table.used}
        return schema

    def to_load(self, schema: Schema) -> dict[str, Any]:
        return used_inputs(schema, self._dataset, self._extra)

    def job(self, model: Mapping[str, Any], inputs: Mapping[str, Any]) -> NewJob:
        sent = self._sent
        if self._unused:
            raise InputError(f"The model does not use the dataset '{min(self._unused)}'.", field="extra_datasets")
        request = sent.model_dump(mode="json", include={"subset", "level", "seed", "extra_datasets"})
        return NewJob(
            type="fit",
            kind=model["kind"],
            request={**request, "model": model},
            inputs=inputs,
            provenance={"dataset_sha256": self._dataset and self._dataset.sha256, "seed": sent.seed},
            dataset_ids=[each.id for each in (self._dataset, *self._extra.values()) if each],
            name=sent.name,
            labels=sent.labels,
            expires_at=sent.expires_at,
        )


def as_sent(model: ModelSpec) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


def prepare_fit(context: Context, sent: FitRequest) -> NewJob:
    inputs = FitInputs(context, sent)
    return inputs.job(as_sent(sent.model), inputs.to_load(inputs.check(sent.model)))


@router.post("", status_code=201, responses=or_still_running(Fit))
async def create_fit(
    context: Caller, sent: FitRequest, response: Response, wait: Wait = 0, key: IdempotencyKey = None
) -> Fit:
    """Queue a fit. The answer is 201 if it ended within `wait`, and else 202."""
    return Fit.of(await submit_and_wait(context, partial(prepare_fit, context, sent), sent, key, wait, response))


@router.get("")
def list_fits(
    context: Caller,
    dataset_id: Filter = None,
    kind: Filter = None,
    status: Status | None = None,
    batch_id: Filter = None,
    label: LabelFilter = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> FitList:
    """Newest first."""
    filters = {"dataset_id": dataset_id, "kind": kind, "status": status, "parent_id": batch_id}
    found = context.service.jobs.page(context.project, "fit", cursor, limit + 1, parsed_labels(label), **filters)
    return FitList(items=[Fit.of(job) for job in found[:limit]], next=next_cursor(found, limit))


ROUTERS = [router, life_cycle_routes("fit", Fit)]
