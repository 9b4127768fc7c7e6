"""A finished job's tables, plots, diagnostics, summary and report."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, PlainTextResponse

from app.api.context import Caller, Context
from app.api.jobs import COLLECTIONS, succeeded
from app.api.routes.life_cycle import job_in_path, path_of
from app.api.schemas import Answer
from app.api.tabular import TABLE_RESPONSES, TableView, View, table_response
from app.errors import InternalError, NotFoundError, UnavailableError
from app.report.names import REPORT, REPORT_POLICY, PlotFormat, picture_name
from app.store.artifacts import table_name
from app.store.jobs import Job, NewJob
from app.summary import SUMMARISED_ROWS, summary_text
from core.errors import InputError, suggestion

_DEFERRED_WAIT_SECONDS = 120
_PLOT_TYPES: dict[PlotFormat, str] = {"vega": "application/json", "svg": "image/svg+xml", "png": "image/png"}
_OUR_FAULTS = {"internal_error": InternalError, "interrupted": UnavailableError}
_INERT = {"Content-Security-Policy": REPORT_POLICY, "X-Content-Type-Options": "nosniff"}


class Diagnostic(Answer):
    name: str
    status: Literal["ok", "warning", "problem", "not_checked"]
    statistic: float | None
    p_value: float | None
    message: str
    """What was found, and what to try."""


class Diagnostics(Answer):
    checks: list[Diagnostic]


async def build_deferred(context: Context, job: Job, artifact: str) -> None:
    """Have a worker build what the job left for later. Clients that ask at once share one job."""
    jobs = context.service.jobs
    wanted = NewJob(
        "artifact", job.kind, {"artifact": artifact}, parent_id=job.id, idempotency_key=f"\n{job.id}/{artifact}"
    )
    child = await run_in_threadpool(context.service.submit, context.project, wanted)
    child = await context.watcher.wait(child, _DEFERRED_WAIT_SECONDS)
    if child.status == "failed":
        await run_in_threadpool(jobs.delete, child)
        code, message = child.error["code"], child.error["message"]
        raise _OUR_FAULTS[code](message, code=code) if code in _OUR_FAULTS else InputError(message, code=code)
    if child.status != "succeeded":
        raise UnavailableError("A worker has yet to build this. Ask again shortly.", code="not_ready")


def require_listed(job: Job, group: str, name: str) -> None:
    """`group` is "tables" or "plots"."""
    if name not in job.result[group]:
        raise NotFoundError(f"'{name}' is not among this {job.type}'s {group}. {suggestion(name, job.result[group])}")


async def table_of(context: Context, job: Job, name: str, view: TableView) -> Response:
    require_listed(job, "tables", name)

    def respond() -> Response | None:
        table = context.service.artifacts.scan_table(job.id, name)
        return None if table is None else table_response(table, view, name)

    if (response := await run_in_threadpool(respond)) is None:
        await build_deferred(context, job, table_name(name))
        response = await run_in_threadpool(respond)
    if response is None:
        raise NotFoundError(f"'{job.id}' has been deleted.")
    return response


def summary_of(context: Context, job: Job) -> str:
    stored = {name: context.service.artifacts.scan_table(job.id, name) for name in job.result["summarised"]}
    tables = {name: table.head(SUMMARISED_ROWS + 1).collect() for name, table in stored.items() if table is not None}
    return summary_text(job.request, job.result, tables, job.diagnostics or [])


async def artifact_of(context: Context, job: Job, artifact: str, media_type: str) -> Response:
    read = partial(run_in_threadpool, context.service.artifacts.read, job.id, artifact)
    if (content := await read()) is None:
        await build_deferred(context, job, artifact)
        content = await read()
    if content is None:
        raise NotFoundError(f"'{job.id}' has been deleted.")
    return Response(content, media_type=media_type, headers=_INERT)


def result_routes(job_type: str) -> APIRouter:
    """The same routes for each type of job that has a result."""
    router = APIRouter(prefix=path_of(job_type), tags=["results"])

    in_path = job_in_path(job_type)

    async def find(job: Annotated[Job, in_path]) -> Job:
        return succeeded(job)

    found = Depends(find)

    @router.get("/tables/{name}", name=f"get_{job_type}_table", responses=TABLE_RESPONSES)
    async def table(context: Caller, job: Annotated[Job, found], name: str, view: View) -> Response:
        """JSON comes in pages; CSV and Parquet give the whole table."""
        return await table_of(context, job, name, view)

    pictures: dict[str, object] = {media_type: {} for media_type in _PLOT_TYPES.values()}

    @router.get("/plots/{name}", name=f"get_{job_type}_plot", responses={200: {"content": pictures}})
    async def plot(
        context: Caller,
        job: Annotated[Job, found],
        name: str,
        form: Annotated[PlotFormat, Query(alias="format")] = "vega",
    ) -> Response:
        """A Vega-Lite specification with its data, or its picture."""
        require_listed(job, "plots", name)
        return await artifact_of(context, job, picture_name(name, form), _PLOT_TYPES[form])

    @router.get("/diagnostics", name=f"get_{job_type}_diagnostics")
    async def diagnostics(job: Annotated[Job, found]) -> Diagnostics:
        return Diagnostics(checks=job.diagnostics)

    @router.get("/summary", name=f"get_{job_type}_summary", response_class=PlainTextResponse)
    def summary(context: Caller, job: Annotated[Job, found]) -> str:
        return summary_of(context, job)

    @router.get("/report", name=f"get_{job_type}_report", response_class=HTMLResponse)
    async def report(context: Caller, job: Annotated[Job, found]) -> Response:
        """One self-contained file with the request, tables, diagnostics, plots and provenance."""
        return await artifact_of(context, job, REPORT, "text/html")

    return router


ROUTERS = [result_routes(job_type) for job_type in COLLECTIONS]
