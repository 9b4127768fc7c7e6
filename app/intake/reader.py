"""The process that reads files, apart from the API: it answers each line of JSON with one.

A task's folder holds its input as `SOURCE`, and gets the table as `RESULT`.
"""

import errno
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from app.intake.derive import Derivation, derive
from app.intake.options import ReadOptions
from app.intake.read import read_path
from app.intake.summary import summarise
from app.intake.table import Limits, Table
from core.errors import FitError

SOURCE, CATALOG, RESULT = "source", "catalog", "table.parquet"
UNREADABLE = "The file could not be read, and is probably damaged. Save it again, as CSV if you can."


class Task(BaseModel):
    folder: Path
    limits: Limits
    options: ReadOptions = ReadOptions()
    derivation: Derivation | None = None
    notes: list[str] = []
    unusable: dict[str, str] = {}
    """With `notes`, of the dataset that is derived from."""


class Refusal(BaseModel):
    message: str
    field: str | None = "file"
    code: str = "unreadable_file"


class Outcome(BaseModel):
    columns: list[dict[str, Any]] = []
    notes: list[str] = []
    refusal: Refusal | None = None
    write_error: int | None = None
    """The `errno` of a failure of the disk."""


def _table(task: Task) -> Table:
    source, catalog = task.folder / SOURCE, task.folder / CATALOG
    if task.derivation is None:
        return read_path(source, task.options, task.limits, catalog if catalog.exists() else None)
    return derive(Table(pl.read_parquet(source, glob=False), task.notes, task.unusable), task.derivation, task.limits)


def _write(frame: pl.DataFrame, path: Path) -> None:
    # Dictionaries already shrink what repeats: LZ4 saves a tenth more, for nearly twice the time.
    frame.write_parquet(path, compression="uncompressed", statistics=False, row_group_size=2**20)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _outcome(task: Task) -> Outcome:
    try:
        table = _table(task)
        _write(table.frame, task.folder / RESULT)
        # Storing it must wait for the disk, which can work while the columns are summarised.
        with ThreadPoolExecutor(1) as thread:
            flushed = thread.submit(_flush, task.folder / RESULT)
            outcome = Outcome(columns=summarise(table), notes=table.notes)
            flushed.result()
        return outcome
    except OSError as error:
        # polars gives the number only in its message.
        number = re.search(r"os error (\d+)", str(error))
        return Outcome(write_error=error.errno or (int(number[1]) if number else errno.EIO))
    except FitError as error:
        return Outcome(refusal=Refusal(message=error.message, field=error.field, code=error.code))


def main() -> None:
    # It ends when the API closes its input, and no library's printing may mix with the answers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        answers.write(_outcome(Task.model_validate_json(line)).model_dump_json().encode() + b"\n")
        answers.flush()


if __name__ == "__main__":
    main()
