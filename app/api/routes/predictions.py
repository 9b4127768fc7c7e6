"""`/v1/fits/{id}/predictions`: small predictions, answered by the API itself from cached fits."""

import threading
from collections import OrderedDict
from dataclasses import asdict
from typing import Self

from fastapi import APIRouter, Response
from pydantic import ConfigDict, model_validator

from app.api.bodies import too_many_rows
from app.api.context import Caller, Context
from app.api.jobs import succeeded
from app.api.schemas import Answer, Cell, ResultWarning
from app.api.tabular import with_rows
from app.inputs import refuse_coded_numbers
from app.intake.formats.records import frame_of
from app.store.artifacts import FITTED
from app.store.jobs import Job
from core import catalogue, stored
from core.data import Data
from core.errors import InputError, blaming
from core.result import Fitted, PredictionOptions

router = APIRouter(prefix="/fits/{fit_id}", tags=["predictions"])
ROUTERS = [router]
_CACHED_BYTES, _CACHED_FITS = 256 * 2**20, 200
_MOST_ANSWER_ROWS_PER_INPUT_ROW = 100


class PredictionRequest(PredictionOptions):
    rows: list[dict[str, Cell]] | None = None
    dataset_id: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.rows is None) == (self.dataset_id is None):
            raise ValueError("Send either 'rows' or 'dataset_id'.")
        return self


class PredictedRow(Answer):
    """Some types add columns, such as `parameter`, `probability`, `category` or `time`."""

    model_config = ConfigDict(extra="allow")

    row: int
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None


class Predictions(Answer):
    rows: list[PredictedRow]
    warnings: list[ResultWarning]


class _FitCache:
    """The fits last used, up to a total size. A result never changes, so an entry cannot go stale."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[Fitted, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, context: Context, job: Job) -> Fitted | None:
        with self._lock:
            if job.id in self._entries:
                self._entries.move_to_end(job.id)
                return self._entries[job.id][0]
        if (content := context.service.artifacts.read(job.id, FITTED)) is None:
            return None
        fitted: Fitted = stored.loads(content)
        with self._lock:
            self._entries[job.id] = fitted, len(content)
            while len(self._entries) > _CACHED_FITS or sum(size for _, size in self._entries.values()) > _CACHED_BYTES:
                self._entries.popitem(last=False)
        return fitted


_cache = _FitCache()


def _require_small(context: Context, sent: PredictionRequest, n_rows: int) -> None:
    limit, each = context.service.settings.max_prediction_rows, len(sent.probabilities or sent.times or [0])
    if n_rows > limit or n_rows * each > limit * _MOST_ANSWER_ROWS_PER_INPUT_ROW:
        raise too_many_rows(limit)


def _new_rows(context: Context, job: Job, sent: PredictionRequest) -> Data:
    if sent.dataset_id is not None:
        dataset = context.service.datasets.get(context.project, sent.dataset_id)
        _require_small(context, sent, dataset.n_rows)
        if main := job.inputs["main"]:
            columns = context.service.datasets.get(context.project, main["id"]).columns
            refuse_coded_numbers(dataset, {columns[at]["name"] for at in main["columns"]})
        return Data(context.service.datasets.scan(dataset.id).collect())
    if not sent.rows:
        raise InputError("Send at least one row.")
    _require_small(context, sent, len(sent.rows))
    # A model with no variables is asked for by rows with no fields, which a frame cannot count.
    return Data(frame_of(sent.rows if any(sent.rows) else [{"": None}] * len(sent.rows)))


@router.post("/predictions", responses={200: {"model": Predictions}})
def predict(context: Caller, fit_id: str, sent: PredictionRequest) -> Response:
    """A row with a missing input gets nulls, in place."""
    job = succeeded(context.service.jobs.get(context.project, "fit", fit_id))
    fitted = catalogue.check_prediction(_cache.get(context, job), sent)
    with blaming("rows" if sent.dataset_id is None else "dataset_id"):
        prediction = fitted.predict(_new_rows(context, job, sent), sent)
    return with_rows(prediction.rows, warnings=[asdict(warning) for warning in prediction.warnings])
