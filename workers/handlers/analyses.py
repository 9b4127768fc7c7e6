"""Analyses: planned, run in chunks by child jobs, and combined once the last child has ended."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from app import inputs
from app.analysed import summary_of_fit
from app.store.jobs import Job, NewJob
from app.store.storage import parquet_bytes
from core import catalogue
from core.analyses.analysis import AnalysisSpec, FinishedFit, joined
from core.data import Data
from core.errors import FitError
from core.numerics.threads import single_blas_thread
from core.progress import silent
from core.result import Check
from workers.handlers.fits import find_job, finished, load_fitted, run_of
from workers.work import FannedOut, Finished, Work

_REPLICATES = "replicates"
_LONGEST_TRIED_REFIT_SECONDS, _TRIAL_SECONDS = 0.5, 0.1
_FAN_OUT_SECONDS = 0.7
"""Children's bookkeeping, and another worker's loading of the data and of compiled code."""


class _WorthSharingError(BaseException):
    """Not an `Exception`, so that no solver's fallback swallows it."""


def run_analysis(work: Work) -> Finished | FannedOut:
    job, spec = work.job, catalogue.parse_analysis(work.job.request["analysis"])
    fits, run = _load_fits(work, job), run_of(job, work)
    with single_blas_thread():
        if work.children_have_ended:
            result = spec.combine(fits, _gathered(work), replace(run, progress=silent))
            return replace(finished(job, result), drops_children=True)
        chunks = spec.plan(fits, run)
        if (parts := _run_if_quick(work, spec, fits, chunks)) is not None:
            return finished(job, spec.combine(fits, joined(parts), run))
    requests = [{"start": chunk.start, "stop": chunk.stop} for chunk in chunks]
    return FannedOut([NewJob("chunk", job.kind, request, parent_id=job.id) for request in requests])


def _run_if_quick(
    work: Work, spec: AnalysisSpec, fits: Sequence[FinishedFit], chunks: Sequence[range]
) -> list[pl.DataFrame] | None:
    """The chunks' rows, unless the rest of them is worth child jobs, which would give the same rows."""
    if len(chunks) < 2:
        return [spec.run_chunk(fits, chunk, run_of(work.job, work)) for chunk in chunks]
    fit_jobs = [find_job(work, fit.id) for fit in fits]
    if sum((each.finished_at - each.started_at).total_seconds() for each in fit_jobs) > _LONGEST_TRIED_REFIT_SECONDS:
        return None
    began, parts = time.monotonic(), list[pl.DataFrame]()

    def judge(fraction: float, _: str) -> None:
        spent, done = time.monotonic() - began, (len(parts) + fraction) / len(chunks)
        # Children would begin again, so what has been done here counts for going on.
        if spent > _TRIAL_SECONDS and spent * (1 - done) > done * (_FAN_OUT_SECONDS + 2 * spent):
            raise _WorthSharingError

    run = replace(run_of(work.job, work), progress=judge)
    with suppress(_WorthSharingError):
        for chunk in chunks:
            parts.append(spec.run_chunk(fits, chunk, run))
        return parts
    return None


def run_chunk(work: Work) -> Finished:
    analysis = find_job(work, work.job.parent_id)
    spec, chunk = catalogue.parse_analysis(analysis.request["analysis"]), work.job.request
    fits = work.shared("fits", partial(_load_fits, work, analysis))
    with single_blas_thread():
        rows = spec.run_chunk(fits, range(chunk["start"], chunk["stop"]), run_of(analysis, work))
    return Finished({_REPLICATES: parquet_bytes(rows)})


def _gathered(work: Work) -> pl.DataFrame:
    parts = []
    children = [child for child in work.service.jobs.children(work.job.id) if child.type == "chunk"]
    for child in sorted(children, key=lambda child: child.request["start"]):
        if (content := work.service.artifacts.read(child.id, _REPLICATES)) is None:
            error = child.error or {"code": "cancelled", "message": "A part of this analysis was cancelled."}
            raise FitError(error["message"], code=error["code"])
        parts.append(pl.read_parquet(content))
    return joined(parts)


def _load_fits(work: Work, analysis: Job) -> list[FinishedFit]:
    datasets, other = work.service.datasets, analysis.inputs["other"]
    new_rows = other and inputs.load(datasets, other)
    loaded: dict[str, Data] = {}
    fits = []
    for fit_id, wanted in zip(analysis.request["fit_ids"], analysis.inputs["fits"], strict=True):
        fit = find_job(work, fit_id)
        if (key := repr([wanted, fit.request["subset"]])) not in loaded:
            loaded[key] = catalogue.select(inputs.load(datasets, wanted), fit.request["subset"])
        fitted, data, run = load_fitted(work, fit), loaded[key], replace(run_of(fit, work), progress=silent)
        table = partial(_table, work, fit.id, partial(fitted.table, data=data, run=run))
        summary = {**vars(summary_of_fit(fit)), "checks": [Check(**check) for check in fit.diagnostics or ()]}
        fits.append(FinishedFit(**summary, fitted=fitted, data=data, table=table, run=run, new_rows=new_rows))
    return fits


def _table(work: Work, fit_id: str, build: Callable[[str], pl.DataFrame], name: str) -> pl.DataFrame:
    stored = work.service.artifacts.scan_table(fit_id, name)
    return build(name) if stored is None else stored.collect()


HANDLERS = [("analysis", run_analysis), ("chunk", run_chunk)]
