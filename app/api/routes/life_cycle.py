"""Reading, watching, cancelling and deleting a job: the same routes for fits and analyses."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Path
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from app.api.context import Caller, Context
from app.api.jobs import COLLECTIONS, JobAnswer
from app.api.schemas import Wait
from app.errors import NotFoundError
from app.store.jobs import Job
from app.store.tables import ENDED

_EVENT_PAUSE, _KEEP_ALIVE_PAUSES = 0.2, 50


def path_of(job_type: str) -> str:
    return f"/{COLLECTIONS[job_type]}/{{{job_type}_id}}"


def job_in_path(job_type: str) -> object:
    """A dependency that gives the job whose id is the path's `fit_id` or `analysis_id`."""

    async def find(context: Caller, job_id: Annotated[str, Path(alias=f"{job_type}_id")]) -> Job:
        return await run_in_threadpool(context.service.jobs.get, context.project, job_type, job_id)

    return Depends(find)


def life_cycle_routes(job_type: str, answer: type[JobAnswer]) -> APIRouter:
    router, found = APIRouter(prefix=path_of(job_type), tags=[COLLECTIONS[job_type]]), job_in_path(job_type)

    @router.get("", name=f"get_{job_type}", response_model=answer)
    async def get(context: Caller, job: Annotated[Job, found], wait: Wait = 0) -> JobAnswer:
        return answer.of(await context.watcher.wait(job, wait))

    @router.delete("", name=f"delete_{job_type}", status_code=204)
    def delete(context: Caller, job: Annotated[Job, found]) -> None:
        context.service.jobs.delete(job)

    @router.post("/cancel", name=f"cancel_{job_type}", response_model=answer)
    def cancel(context: Caller, job: Annotated[Job, found]) -> JobAnswer:
        """A job that has already ended stays as it is."""
        context.service.jobs.cancel(job)
        return answer.of(context.service.jobs.get(context.project, job_type, job.id))

    @router.get(
        "/events",
        name=f"watch_{job_type}",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}},
    )
    async def watch(context: Caller, job: Annotated[Job, found]) -> StreamingResponse:
        """Server-sent events: the job as JSON at each change, until it ends."""
        events = _events(context, job, answer.of)
        return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-store"})

    return router


async def _events(context: Context, job: Job, answer: Callable[[Job], JobAnswer]) -> AsyncIterator[str]:
    shown, pauses = None, 0
    while True:
        if (state := (job.status, job.progress, job.stage)) != shown:
            shown, pauses = state, 0
            yield f"data: {answer(job).model_dump_json(by_alias=True)}\n\n"
        elif (pauses := pauses + 1) % _KEEP_ALIVE_PAUSES == 0:
            yield ": waiting\n\n"
        if job.status in ENDED:
            return
        try:
            job = await context.watcher.wait(job, _EVENT_PAUSE)
        except NotFoundError:
            return
