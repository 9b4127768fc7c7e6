"""What a finished job left for later: large tables, plots, their pictures, and its report."""

from functools import cached_property

import vl_convert

from app.report.names import REPORT, picture_name
from app.report.page import report_html
from app.store.artifacts import plot_name, table_name
from app.store.jobs import Job
from app.store.storage import parquet_bytes
from core.data import Data
from core.errors import FitError
from core.numerics.threads import single_blas_thread
from core.plots.of_tables import table_plot
from core.result import Fitted
from workers.handlers.fits import find_job, load_fitted, load_rows, plot_bytes, run_of
from workers.work import Finished, Work

_MOST_BYTES = 1_000_000
_PNG_SCALES = (2.0, 1.0, 0.5, 0.25)


class _Builder:
    def __init__(self, work: Work, job: Job) -> None:
        self._work, self._job = work, job

    def build(self, artifact: str) -> bytes:
        group, _, name = artifact.partition("/")
        if artifact == REPORT:
            return self._report()
        if artifact == table_name(name):
            return parquet_bytes(self._fitted.table(name, self._data, run_of(self._job, self._work)))
        if artifact == plot_name(name):
            return self._plot(name)
        return self._svg(name) if group == "svg" else self._png(name)

    @cached_property
    def _fitted(self) -> Fitted:
        return load_fitted(self._work, self._job)

    @cached_property
    def _data(self) -> Data:
        return load_rows(self._work, self._job)

    def _plot(self, name: str) -> bytes:
        artifacts, run = self._work.service.artifacts, run_of(self._job, self._work)
        if stored := artifacts.read(self._job.id, plot_name(name)):
            return stored
        if name in self._fitted.deferred_plots:
            return plot_bytes(self._fitted.plot(name, self._data, run))
        table = artifacts.scan_table(self._job.id, name)
        return plot_bytes(
            table_plot(name, self._fitted.table(name, self._data, run) if table is None else table.collect())
        )

    def _svg(self, name: str) -> bytes:
        stored = self._work.service.artifacts.read(self._job.id, picture_name(name, "svg"))
        return stored or vl_convert.vegalite_to_svg(self._plot(name).decode(), allowed_base_urls=[]).encode()

    def _png(self, name: str) -> bytes:
        """At the finest scale that stays under a megabyte."""
        svg = self._svg(name).decode()
        for scale in _PNG_SCALES:
            if len(png := vl_convert.svg_to_png(svg, scale=scale)) < _MOST_BYTES:
                break
        return png

    def _report(self) -> bytes:
        job, service = self._job, self._work.service
        pictures, undrawn = {}, {}
        for done, name in enumerate(job.result["plots"]):
            self._work.progress(done / len(job.result["plots"]), "drawing")
            try:
                pictures[name] = self._svg(name)
            except FitError as error:
                undrawn[name] = error.message
        # Deferred tables are left out even once built, so that a report does not depend on what was asked before.
        deferred = self._fitted.deferred_tables
        stored = {
            name: service.artifacts.scan_table(job.id, name) for name in job.result["tables"] if name not in deferred
        }
        tables = {name: table for name, table in stored.items() if table is not None}
        dataset = service.datasets.get(job.project, job.dataset_id) if job.dataset_id else None
        return report_html(job, dataset, tables, pictures, undrawn).encode()


def build_artifact(work: Work) -> Finished:
    job, artifact = find_job(work, work.job.parent_id), work.job.request["artifact"]
    with single_blas_thread():
        return Finished({artifact: _Builder(work, job).build(artifact)}, owner=job.id)


HANDLERS = [("artifact", build_artifact)]
