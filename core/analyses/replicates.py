"""Running replicates in chunks, and accounting for those that fail."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np
import polars as pl

from core.analyses.analysis import joined
from core.arrays import Vector
from core.errors import FitError
from core.progress import Run
from core.result import Notice

_Found = TypeVar("_Found")
_MOST_CHUNKS = 64
_ROWS_IN_A_CHUNK = 100_000
_LARGEST_FAILED_SHARE = 0.5


def chunked(n_replicates: int, n_rows: int) -> list[range]:
    """Chunks that are worth a job each. Even the smallest refit counts as a thousand rows."""
    size = max(_ROWS_IN_A_CHUNK // max(n_rows, 1000), -(-n_replicates // _MOST_CHUNKS), 1)
    size = min(size, max(n_replicates // 8, 1))
    return [range(start, min(start + size, n_replicates)) for start in range(0, n_replicates, size)]


def in_batches(batch: Callable[[range], Sequence[_Found]], chunk: range, size: int) -> Callable[[int], _Found]:
    """A replicate's entry by its index, from a function that works on `size` of them at once."""
    latest = lru_cache(maxsize=1)(batch)

    def entry(index: int) -> _Found:
        before, at = divmod(index - chunk.start, size)
        return latest(chunk[before * size :][:size])[at]

    return entry


def each_replicate(
    chunk: range, run: Run, replicate: Callable[[int], pl.DataFrame | Mapping[str, Vector]]
) -> pl.DataFrame:
    """The rows of each replicate, with its index in `replicate`. A failed one has a single row, with an `error`."""
    parts, indices, errors = [], [], []
    for done, index in enumerate(chunk):
        run.progress(done / len(chunk), "replicates")
        try:
            parts.append(replicate(index))
            indices.append(index)
        except (FitError, np.linalg.LinAlgError) as error:
            errors.append((index, str(error)))
    failed = pl.DataFrame(errors, {"replicate": pl.Int64, "error": pl.String}, orient="row")
    if not parts:
        return failed
    if isinstance(first := parts[0], pl.DataFrame):
        rows, lengths = joined([pl.DataFrame(part) for part in parts]), [len(part) for part in parts]
    else:
        rows = pl.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in first})
        lengths = [len(part[rows.columns[0]]) for part in parts]
    return joined([rows.with_columns(pl.Series("replicate", np.repeat(indices, lengths), pl.Int64)), failed])


@dataclass(frozen=True)
class Tally:
    """The rows of the replicates that succeeded, and what to report of the rest."""

    rows: pl.DataFrame
    statistics: dict[str, float]
    warnings: list[Notice]

    @classmethod
    def of(cls, replicates: pl.DataFrame, noun: str = "replicates") -> "Tally":
        """From the rows of `each_replicate`. Refuses when most failed, as the rest are then no fair sample."""
        errors = replicates["error"].drop_nulls()
        total = replicates["replicate"].n_unique()
        statistics: dict[str, float] = {f"n_{noun}": total, "n_failed": len(errors)}
        rows = replicates.filter(pl.col("error").is_null()).drop("error")
        if not len(errors):
            return cls(rows, statistics, [])
        message = f"{len(errors):,} of {total:,} {noun} failed. The first said: {errors[0]}"
        if len(errors) > _LARGEST_FAILED_SHARE * total:
            raise FitError(message, code="replicates_failed")
        return cls(rows, statistics, [Notice("replicates_failed", f"{message} The results leave them out.")])
