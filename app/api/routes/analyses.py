"""`/v1/analyses`: follow-up jobs on finished fits."""

from functools import partial

from fastapi import APIRouter, Response
from pydantic import Field

from app.analysed import analysis_inputs, summary_of_fit
from app.api.context import Caller, Context
from app.api.filters import Filter, LabelFilter, parsed_labels
from app.api.jobs import IdempotencyKey, JobAnswer, JobRequest, or_still_running, submit_and_wait, succeeded
from app.api.routes.life_cycle import life_cycle_routes
from app.api.schemas import Answer, Cursor, Limit, Title, Wait, next_cursor
from app.inputs import schema_of
from app.store.jobs import NewJob
from app.store.tables import Status
from core import catalogue
from core.errors import InputError

router = APIRouter(tags=["analyses"])


class AnalysisRequest(JobRequest):
    fit_ids: list[Title] = Field(min_length=1, max_length=200)
    analysis: catalogue.AnyAnalysis


class Analysis(JobAnswer):
    fit_ids: list[str]
    dataset_id: str | None
    """Of the first fit."""
    analysis: catalogue.AnyAnalysis


class AnalysisList(Answer):
    items: list[Analysis]
    next: str | None


class AnalysisKinds(Answer):
    kinds: list[str]


def prepare_analysis(context: Context, sent: AnalysisRequest) -> NewJob:
    """Refuses what the fits' and datasets' summaries can show to be wrong."""
    service, spec = context.service, sent.analysis
    if repeated := [each for at, each in enumerate(sent.fit_ids) if each in sent.fit_ids[:at]]:
        raise InputError(f"'{repeated[0]}' is listed twice.", field="fit_ids")
    fits = [succeeded(service.jobs.get(context.project, "fit", fit_id)) for fit_id in sent.fit_ids]
    find = partial(service.datasets.get, context.project)
    datasets = {dataset_id: find(dataset_id) for dataset_id in {fit.dataset_id for fit in fits} if dataset_id}
    schemas = [schema_of(datasets.get(fit.dataset_id)) for fit in fits]
    catalogue.check_analysis(spec, [summary_of_fit(fit) for fit in fits], schemas)
    if (asked := spec.n_replicates * len(fits)) > (limit := service.settings.max_replicates):
        message = f"This asks for {asked:,} replicates, and the limit is {limit:,}."
        raise InputError(message, field="analysis", code="too_large")
    other = None if spec.other_dataset is None else find(spec.other_dataset)
    extra_ids = [each for fit in fits for each in fit.request["extra_datasets"].values()]
    request = sent.model_dump(mode="json", include={"fit_ids", "level", "seed"})
    return NewJob(
        type="analysis",
        kind=spec.kind,
        request={**request, "analysis": spec.model_dump(mode="json", by_alias=True, exclude_unset=True)},
        inputs=analysis_inputs(fits, schemas, other, find),
        provenance={"dataset_sha256": fits[0].provenance["dataset_sha256"], "seed": sent.seed},
        dataset_ids=[*(fit.dataset_id for fit in fits if fit.dataset_id), *extra_ids, *([other.id] if other else [])],
        name=sent.name,
        labels=sent.labels,
    )


@router.post("/analyses", status_code=201, responses=or_still_running(Analysis))
async def create_analysis(
    context: Caller, sent: AnalysisRequest, response: Response, wait: Wait = 0, key: IdempotencyKey = None
) -> Analysis:
    """Queue an analysis. The answer is 201 if it ended within `wait`, and else 202."""
    prepare = partial(prepare_analysis, context, sent)
    return Analysis.of(await submit_and_wait(context, prepare, sent, key, wait, response))


@router.get("/analyses")
def list_analyses(
    context: Caller,
    fit_id: Filter = None,
    dataset_id: Filter = None,
    kind: Filter = None,
    status: Status | None = None,
    label: LabelFilter = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> AnalysisList:
    """Newest first."""
    filters = {"fit_id": fit_id, "dataset_id": dataset_id, "kind": kind, "status": status}
    found = context.service.jobs.page(context.project, "analysis", cursor, limit + 1, parsed_labels(label), **filters)
    return AnalysisList(items=[Analysis.of(job) for job in found[:limit]], next=next_cursor(found, limit))


@router.get("/fits/{fit_id}/analysis_kinds")
def list_analysis_kinds(context: Caller, fit_id: str) -> AnalysisKinds:
    """The analyses that this fit can have."""
    fit = succeeded(context.service.jobs.get(context.project, "fit", fit_id))
    return AnalysisKinds(kinds=[] if fit.kind == "batch" else catalogue.analyses_for(summary_of_fit(fit)))


ROUTERS = [router, life_cycle_routes("analysis", Analysis)]
