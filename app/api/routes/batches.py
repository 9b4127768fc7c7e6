"""`/v1/fits/batch`: many fits as one job, which then lives at `/v1/fits/{id}` like any fit."""

from functools import partial
from typing import Annotated, Self

from fastapi import APIRouter, Response
from pydantic import Field, model_validator

from app.api.bodies import too_many_fits
from app.api.context import Caller, Context
from app.api.jobs import IdempotencyKey, or_still_running, submit_and_wait
from app.api.routes.fits import Fit, FitInputs, FitOptions, as_sent
from app.api.schemas import Title, Wait
from app.store.jobs import NewJob
from core import catalogue
from core.errors import FitError, blaming
from core.models.kind import ModelSpec
from core.spec import ColumnName

router = APIRouter(prefix="/fits", tags=["fits"])
ROUTERS = [router]


class BatchRequest(FitOptions):
    model: catalogue.AnyModel | None = None
    """Fitted to each group of `by`."""
    by: ColumnName | None = None
    models: (
        Annotated[list[catalogue.AnyModel], Field(min_length=1)]
        | Annotated[dict[Title, catalogue.AnyModel], Field(min_length=1)]
        | None
    ) = None
    """Each is fitted to all rows. Its `group` is its key, or its position from 0."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if not (self.models is None) == (self.model is not None) == (self.by is not None):
            raise ValueError("Send either 'model' with 'by', or 'models'.")
        return self


def _by_group(inputs: FitInputs, model: ModelSpec, by: str, most: int | None) -> NewJob:
    schema = inputs.check(model)
    with blaming("by"):
        column = schema.use(by)
    if most is not None and (column.n_levels or 0) > most:
        raise too_many_fits(most, "by")
    return inputs.job({"kind": "batch", "by": by, "model": as_sent(model), "models": None}, inputs.to_load(schema))


def _each_model(inputs: FitInputs, models: dict[str, ModelSpec]) -> NewJob:
    to_load = {}
    for group, model in models.items():
        try:
            to_load[group] = inputs.to_load(inputs.check(model))
        except FitError as error:
            if error.field and error.field.partition("/")[0] == "model":
                escaped = group.replace("~", "~0").replace("/", "~1")
                error.field = f"models/{escaped}{error.field.removeprefix('model')}"
            raise
    sent = {group: as_sent(model) for group, model in models.items()}
    return inputs.job({"kind": "batch", "by": None, "model": None, "models": sent}, {"members": to_load})


def prepare_batch(context: Context, sent: BatchRequest) -> NewJob:
    inputs, most = FitInputs(context, sent), context.service.settings.max_batch_fits
    if sent.model is not None and sent.by is not None:
        # A subset may leave fewer groups, which only the rows can show.
        return _by_group(inputs, sent.model, sent.by, None if sent.subset else most)
    models = sent.models or {}
    if len(models) > most:
        raise too_many_fits(most, "models")
    return _each_model(inputs, models if isinstance(models, dict) else {str(at): m for at, m in enumerate(models)})


@router.post("/batch", status_code=201, responses=or_still_running(Fit))
async def create_batch(
    context: Caller, sent: BatchRequest, response: Response, wait: Wait = 0, key: IdempotencyKey = None
) -> Fit:
    """Queue many fits. Each is an ordinary fit that fails alone; the table `fits` lists them."""
    return Fit.of(await submit_and_wait(context, partial(prepare_batch, context, sent), sent, key, wait, response))
