"""A pool process's Celery worker. Its one task claims and runs jobs until none is queued."""

import json
import logging
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue

import psutil

from app import logs
from app.errors import UnavailableError
from app.queue import WORK_TASK
from app.service import Service
from app.settings import Settings
from app.store.leases import Lease
from core.warm_up import warm_fitting
from workers.runner import run
from workers.work import kept_for_siblings

_POLL_SECONDS = 0.5
_IDLE_BEFORE_WARMING_SECONDS = 3
_MOST_RETAINED_BYTES = 2 * 2**30
_log = logging.getLogger(__name__)


class _Worker:
    """Celery's solo pool runs the task in place, so a busy process leaves messages to idle ones."""

    def __init__(self, service: Service, supervisor: Connection) -> None:
        self._service, self._supervisor, self._process = service, supervisor, psutil.Process()
        self._one_job, self._is_closing = threading.Lock(), False
        # Unlike an event, this may be used in a signal handler.
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._warm_at: float | None = time.monotonic() + _IDLE_BEFORE_WARMING_SECONDS
        self._most_bytes = self._process.memory_info().rss + _MOST_RETAINED_BYTES

    def run(self) -> None:
        def run_jobs() -> None:
            self._drain()

        celery = self._service.broker.celery
        celery.task(name=WORK_TASK)(run_jobs)
        options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        worker = celery.WorkController(pool="solo", concurrency=1, **options)
        signal.signal(signal.SIGTERM, self._close)
        poll = threading.Thread(target=self._poll, name="poll")
        poll.start()
        try:
            worker.start()
        finally:
            # Python must not begin to shut down under a job that the other thread is running.
            self._close()
            poll.join()

    def _close(self, *_: object) -> None:
        self._is_closing = True
        self._alarm.put(None)

    def _poll(self) -> None:
        """For jobs whose message was lost, or could not be sent."""
        try:
            while not self._is_closing:
                self._drain()
                self._warm_if_unused()
                with suppress(Empty):
                    self._alarm.get(timeout=_POLL_SECONDS)
        except Exception:  # noqa: BLE001
            _log.exception("A pool process failed")
        self._close()
        with self._one_job:
            # Celery cannot be stopped while it reconnects, and holds nothing that needs saving.
            os._exit(0)

    def _warm_if_unused(self) -> None:
        """Not at the very start, when the API or a waiting job has more need of the cores."""
        if self._warm_at and time.monotonic() > self._warm_at:
            self._warm_at = None
            # Warming only saves time later, so a full disk under the compilers' cache must not end the process.
            with self._one_job, suppress(OSError):
                warm_fitting()

    def _drain(self) -> None:
        with self._one_job, suppress(UnavailableError):
            resident = self._process.memory_info().rss
            while not self._is_closing and (job := self._service.leases.claim()):
                self._warm_at = None
                self._report({"lease": Lease.of(job), "resident_bytes": resident})
                try:
                    run(self._service, job)
                finally:
                    self._report(None)
                # Libraries keep compiled code and freed memory. Past a point, a fresh process is better.
                if (resident := self._process.memory_info().rss) > self._most_bytes:
                    self._close()
            kept_for_siblings.clear()

    def _report(self, running: object) -> None:
        self._supervisor.send_bytes(json.dumps(running).encode())


def work(settings: Settings, supervisor: Connection) -> None:
    logs.configure(settings)
    service = Service(settings)
    _log.info("pool process ready")
    _Worker(service, supervisor).run()
