"""What fits and analyses share: their requests, their answers and submission."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any, Self

from fastapi import Header, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from app.api.context import Context
from app.api.schemas import PLAIN_TEXT, Answer, ResultWarning, Title
from app.errors import ConflictError
from app.store.jobs import Job, NewJob
from app.store.tables import ENDED, Status
from core.result import LikelihoodType
from core.spec import Probability, Spec

IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=200, pattern=PLAIN_TEXT, description="A repeat answers the first job."),
]
LabelKey = Annotated[str, Field(pattern=r"^[\w.\-/ ]{1,64}$")]
COLLECTIONS = {"fit": "fits", "analysis": "analyses"}


class JobRequest(Spec):
    level: Probability = 0.95
    """Of confidence intervals."""
    name: Title | None = None
    labels: dict[LabelKey, Title] = Field(default_factory=dict, max_length=50)
    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    """Every random choice comes from it."""


class JobError(Answer):
    code: str
    message: str


class JobResult(Answer):
    statistics: dict[str, int | float | None]
    warnings: list[ResultWarning]
    notes: list[str]
    """How the request was read, such as which level counts as success."""
    likelihood_type: LikelihoodType | None
    tables: list[str]
    plots: list[str]
    prediction_types: list[str]
    capabilities: list[str]


class Timings(Answer):
    queued_seconds: float | None
    run_seconds: float | None


class Provenance(Answer):
    dataset_sha256: str | None = None
    seed: int
    versions: dict[str, str] = Field(default_factory=dict)
    """Of the software that ran the job."""
    format_version: int | None = None


class JobAnswer(Answer):
    id: str
    name: str | None
    labels: dict[str, str]
    created_at: datetime
    status: Status
    progress: float
    """From 0 to 1."""
    stage: str | None
    level: float
    error: JobError | None
    result: JobResult | None
    timings: Timings
    provenance: Provenance

    @classmethod
    def of(cls, job: Job) -> Self:
        queued = job.started_at and (job.started_at - job.created_at).total_seconds()
        ran = job.started_at and job.finished_at and (job.finished_at - job.started_at).total_seconds()
        # To a client, a job that waits to combine its children's results is still running.
        status = "running" if job.status == "queued" and job.n_children is not None else job.status
        derived = {
            "status": status,
            "batch_id": job.parent_id,
            "timings": {"queued_seconds": queued, "run_seconds": ran},
        }
        return cls.model_validate({**job.request, **job._asdict(), **derived})


def or_still_running(answer: type[JobAnswer]) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI, a submission's other answer."""
    return {202: {"model": answer, "description": "Still queued or running"}}


async def submit_and_wait(
    context: Context, prepare: Callable[[], NewJob], sent: Spec | None, key: str | None, wait: float, response: Response
) -> Job:
    """Answers 201 if the job ends within `wait`, and else 202. `prepare` runs off the event loop."""

    def submit() -> Job:
        digest = hashlib.sha256(sent.model_dump_json().encode()).hexdigest() if key and sent else None
        job = replace(prepare(), idempotency_key=key or None, request_hash=digest, submitter=context.access.key_id)
        return context.service.submit(context.project, job)

    job = await context.watcher.wait(await run_in_threadpool(submit), wait)
    response.status_code = HTTPStatus.CREATED if job.status in ENDED else HTTPStatus.ACCEPTED
    response.headers["Location"] = f"/v1/{COLLECTIONS[job.type]}/{job.id}"
    return job


def succeeded(job: Job) -> Job:
    if job.status != "succeeded":
        raise ConflictError(f"This {job.type} has no result: its status is '{job.status}'.", code="no_result")
    return job
