"""Fitting, and the stored form of a result."""

import json
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version

from app import inputs
from app.store.artifacts import FITTED, plot_name, table_name
from app.store.jobs import Job
from app.store.storage import parquet_bytes
from core import catalogue, stored
from core.data import Data
from core.errors import FitError
from core.plots.of_tables import can_plot
from core.progress import Run
from core.result import Fitted, Result, VegaLite, finite_or_none
from workers.work import Finished, Work

_LONGEST_SUMMARISED = 30
_ALWAYS_SUMMARISED = ("coefficients", "smooths")


def run_fit(work: Work) -> Finished:
    job = work.job
    data = work.shared(job.inputs, partial(inputs.load, work.service.datasets, job.inputs))
    return finished(job, catalogue.fit(job.request["model"], data, subset=job.request["subset"], run=run_of(job, work)))


def run_of(job: Job, work: Work) -> Run:
    return Run(job.request["seed"], job.request["level"], work.progress)


def find_job(work: Work, job_id: str) -> Job:
    if (job := work.service.jobs.find(job_id)) is None:
        raise FitError(f"'{job_id}' has been deleted.", code="fit_deleted")
    return job


def load_fitted(work: Work, fit: Job) -> Fitted:
    """A plain `Fitted` for a kind that keeps none."""
    content = work.service.artifacts.read(fit.id, FITTED)
    return Fitted() if content is None else stored.loads(content)


def load_rows(work: Work, fit: Job) -> Data:
    return catalogue.select(inputs.load(work.service.datasets, fit.inputs), fit.request["subset"])


def finished(job: Job, result: Result) -> Finished:
    fitted = result.fitted or Fitted()
    artifacts = {table_name(name): parquet_bytes(table) for name, table in result.tables.items()}
    artifacts |= {plot_name(name): plot_bytes(plot) for name, plot in result.plots.items()}
    if result.fitted:
        artifacts[FITTED] = stored.dumps(result.fitted)
    tables = [*result.tables, *fitted.deferred_tables]
    of_tables = [name for name in tables if can_plot(name, result.tables.get(name))]
    document = {
        "statistics": {name: finite_or_none(value) for name, value in result.statistics.items()},
        "warnings": [asdict(warning) for warning in result.warnings],
        "notes": list(result.notes),
        "likelihood_type": result.likelihood_type,
        "tables": tables,
        "plots": list(dict.fromkeys([*of_tables, *result.plots, *fitted.deferred_plots])),
        "prediction_types": list(fitted.prediction_types),
        "capabilities": sorted(fitted.capabilities),
        "summarised": [
            name
            for name, table in result.tables.items()
            if name in _ALWAYS_SUMMARISED or len(table) <= _LONGEST_SUMMARISED
        ],
    }
    checks = [
        {**asdict(check), "statistic": finite_or_none(check.statistic), "p_value": finite_or_none(check.p_value)}
        for check in result.checks
    ]
    provenance = {**job.provenance, "versions": _versions(), "format_version": stored.FORMAT_VERSION}
    return Finished(artifacts, {"result": document, "diagnostics": checks, "provenance": provenance})


def plot_bytes(plot: VegaLite) -> bytes:
    return json.dumps(plot, allow_nan=False, separators=(",", ":")).encode()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("fitwright", "numpy", "scipy", "numba", "jax", "polars")}


HANDLERS = [("fit", run_fit)]
