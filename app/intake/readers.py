"""The API's reader processes. A native reader that crashes, hangs or swells takes only its own process with it."""

import logging
import os
import selectors
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from app.intake.reader import UNREADABLE, Outcome, Task
from core.errors import InputError

_LONGEST_SECONDS, _LOOK_SECONDS = 900, 0.1
_BASE_BYTES, _BYTES_PER_UPLOADED_BYTE = 2**31, 8
# A process that has grown past this is replaced, which gives its memory back.
_RETIRING_BYTES = 400 * 2**20
# Huge pages spare polars most of its page faults, and a reader multiplies no matrices.
_TUNING = {"POLARS_THP": "1", "OPENBLAS_NUM_THREADS": "1"}
_log = logging.getLogger(__name__)


class _Reader:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "app.intake.reader"]
        self.process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_TUNING | os.environ)

    def ask(self, task: Task) -> Outcome:
        most_bytes = _BASE_BYTES + _BYTES_PER_UPLOADED_BYTE * task.limits.max_bytes
        deadline = time.monotonic() + _LONGEST_SECONDS
        with suppress(BrokenPipeError), selectors.DefaultSelector() as answers:
            answers.register(self.process.stdout, selectors.EVENT_READ)
            self.process.stdin.write(task.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()
            while not answers.select(_LOOK_SECONDS):
                if self.size() > most_bytes or time.monotonic() > deadline:
                    message = "Reading this table takes more memory or time than is allowed. Send a part of it."
                    raise InputError(message, field="file", code="too_large")
            if (line := self.process.stdout.readline()).endswith(b"\n"):
                return Outcome.model_validate_json(line)
        _log.warning("A reader ended with the status %s.", self.process.wait())
        raise InputError(UNREADABLE, field="file", code="unreadable_file")

    def size(self) -> int:
        with suppress(psutil.Error):
            return int(self.process.memory_info().rss)
        return 0

    def stop(self) -> None:
        with suppress(psutil.Error):
            self.process.kill()
        with suppress(BrokenPipeError):
            self.process.communicate()


class Readers:
    def __init__(self) -> None:
        self._idle: list[_Reader] = []
        self._lock = threading.Lock()

    def warm(self) -> None:
        """Have a process ready for the next file."""
        with self._lock:
            if not self._idle:
                self._idle.append(_Reader())

    def run(self, task: Task) -> Outcome:
        reader = self._take()
        try:
            outcome = reader.ask(task)
        except BaseException:
            reader.stop()
            raise
        if reader.size() > _RETIRING_BYTES:
            threading.Thread(target=self._replace, args=[reader], daemon=True).start()
        else:
            with self._lock:
                self._idle.append(reader)
        if outcome.write_error:
            raise OSError(outcome.write_error, os.strerror(outcome.write_error))
        if refusal := outcome.refusal:
            raise InputError(refusal.message, field=refusal.field, code=refusal.code)
        return outcome

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()

    def _replace(self, reader: _Reader) -> None:
        reader.stop()
        self.warm()

    def _take(self) -> _Reader:
        with self._lock:
            while self._idle:
                if (reader := self._idle.pop()).process.poll() is None:
                    return reader
                reader.stop()
        return _Reader()
