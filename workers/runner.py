"""Running one claimed job, and recording how it ended."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from app import logs
from app.errors import RefusalError, StorageFullError, UnavailableError
from app.service import Service
from app.store.jobs import Job
from app.store.leases import Lease
from app.store.storage import is_disk_full
from core.discovery import collect
from core.errors import FitError
from workers.work import FannedOut, Finished, Work

HANDLERS: dict[str, Callable[[Work], Finished | FannedOut]] = dict(collect("workers.handlers", "HANDLERS"))
_REPORT_SECONDS = 0.25
_OUTAGE_PAUSE_SECONDS = 1.0
_MOST_SAVES = 3
_log = logging.getLogger(__name__)


class _LeaseLostError(BaseException):
    """Not an `Exception`, so that no solver's fallback swallows it."""


class _Reporter:
    def __init__(self, service: Service, job: Job) -> None:
        self._service, self._lease = service, Lease.of(job)
        self._due, self._fraction = time.monotonic() + _REPORT_SECONDS, float(job.progress)

    def __call__(self, fraction: float, stage: str) -> None:
        self._fraction = min(max(self._fraction, float(fraction)), 0.99)
        if time.monotonic() < self._due:
            return
        try:
            # PostgreSQL's text cannot hold a NUL, which a column's name may.
            if not self._service.leases.renew(self._lease, progress=self._fraction, stage=stage.replace("\0", " ")):
                raise _LeaseLostError
            self._due = time.monotonic() + _REPORT_SECONDS
        except UnavailableError:
            self._due = time.monotonic() + 5 * _OUTAGE_PAUSE_SECONDS


def run(service: Service, job: Job) -> None:
    with logs.about(job_id=job.id, project=job.project):
        began = time.monotonic()
        _log.info("job started", extra={"kind": job.kind})
        outcome = _attempt(service, job, Lease.of(job))
        _log.info("job ended", extra={"outcome": outcome, "seconds": round(time.monotonic() - began, 4)})


def _attempt(service: Service, job: Job, lease: Lease) -> str:
    try:
        handler = HANDLERS.get(f"{job.type}/{job.kind}") or HANDLERS[job.type]
        return _save_patiently(service, lease, handler(Work(job, service, _Reporter(service, job))))
    except _LeaseLostError:
        return "lease_lost"
    except FitError as error:
        code, message = error.code, error.message
    except RefusalError as error:
        if _is_outage(error):
            _wait_for_stores(service)
            _insist(partial(service.leases.record_interruption, lease))
            return "interrupted"
        code, message = error.code, error.detail
    except MemoryError:
        code, message = "memory_limit", "The job needs more memory than there is. Try a smaller model."
    except BaseException as error:  # noqa: BLE001  (a panic in polars is not an `Exception`)
        _log.exception("The job failed unexpectedly")
        code, message = "internal_error", "The job failed unexpectedly. The worker's log has the details."
        if is_disk_full(error):
            code, message = StorageFullError.code, "The worker's disk is full. Free some space and try again."
    _insist(partial(service.leases.fail, lease, code, message))
    return code


def _save_patiently(service: Service, lease: Lease, outcome: Finished | FannedOut) -> str:
    """The work is done, so an outage is sat out. A repeat of a save that did commit finds the lease gone."""
    for _ in range(_MOST_SAVES - 1):
        try:
            return _save(service, lease, outcome)
        except UnavailableError as error:
            if not _is_outage(error):
                raise
            _wait_for_stores(service)
    return _save(service, lease, outcome)


def _save(service: Service, lease: Lease, outcome: Finished | FannedOut) -> str:
    if isinstance(outcome, FannedOut):
        service.leases.fan_out(lease, outcome.children)
        service.broker.wake(len(outcome.children))
        return "fanned_out"
    owner = outcome.owner or lease.job
    with service.artifacts.staged(owner, outcome.artifacts, is_deferred=owner != lease.job) as rows:
        is_held = service.leases.succeed(lease, rows, drops_children=outcome.drops_children, **outcome.columns)
        return "succeeded" if is_held else "lease_lost"


def _is_outage(error: RefusalError) -> bool:
    return isinstance(error, UnavailableError) and not isinstance(error, StorageFullError)


def _wait_for_stores(service: Service) -> None:
    time.sleep(_OUTAGE_PAUSE_SECONDS)
    _insist(service.database.check)
    _insist(service.storage.check)


def _insist(action: Callable[[], None]) -> None:
    while True:
        with suppress(UnavailableError):
            return action()
        time.sleep(_OUTAGE_PAUSE_SECONDS)
