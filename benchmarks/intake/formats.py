"""Each file format and export beside its fastest peer: `python -m benchmarks.intake.formats [FORMAT ...]`.

Cells are CPU milliseconds, ours and then the peer's. Ours finds the dialect, layout and types, which the peer is told.
The line `summary` is what intake adds for any format: the columns' summaries. The xlsx peer needs fastexcel.
"""

import asyncio
import io
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

from app.api.tabular import TableView, table_response
from app.intake.options import ReadOptions
from app.intake.read import read_path
from app.intake.summary import summarise
from app.intake.table import Limits, Table
from benchmarks.intake.tables import FORMATS, SHAPES

_EXPORTS = {
    "csv": lambda table: table.write_csv(io.BytesIO()),
    "parquet": lambda table: table.write_parquet(io.BytesIO(), compression="lz4"),
    "json": lambda table: table.head(10_000).write_json(),
}


def milliseconds(call):
    times = []
    while len(times) < 3 and sum(times) < 0.5:
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return f"{1000 * min(times):,.0f}"


def reading(name, shape, path):
    write, peer, share = FORMATS[name]
    write(table := shape(share), path)
    ours = partial(read_path, path, ReadOptions(), Limits())
    if (read := ours()).frame.shape != table.shape or read.unusable:
        raise RuntimeError(f"{name} was misread: {read}")
    return f"{milliseconds(ours)} / {milliseconds(partial(peer, path))}"


def summarising(shape, _):
    return milliseconds(partial(summarise, Table(as_stored(shape), [])))


def exporting(form, shape, _):
    table, view = as_stored(shape), TableView(limit=10_000, cursor=0, format=form)

    async def send():
        answer = table_response(table.lazy(), view, "table")
        if form == "csv":
            async for _ in answer.body_iterator:
                pass

    return f"{milliseconds(lambda: asyncio.run(send()))} / {milliseconds(partial(_EXPORTS[form], table))}"


def as_stored(shape):
    return shape(1).with_columns(pl.col(pl.String).cast(pl.Categorical))


def main(chosen):
    lines = {name: partial(reading, name) for name in FORMATS} | {"summary": summarising}
    lines |= {f"export as {form}": partial(exporting, form) for form in _EXPORTS}
    print("| format |", " | ".join(SHAPES), "|\n|" + " --- |" * (len(SHAPES) + 1))
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen or lines:
            cells = [lines[name](shape, Path(folder, "table.xlsx")) for shape in SHAPES.values()]
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
