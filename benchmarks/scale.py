"""The service as it fills. Run `python -m benchmarks.scale lists` or `python -m benchmarks.scale memory`."""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import polars as pl
import sqlalchemy as sa

from app.settings import Settings
from app.store.database import Database
from app.store.tables import job_datasets, job_labels, jobs, new_id
from tests.support.faults import family
from tests.support.servers import Postgres
from tests.support.service import RunningService

_PAGE = 100


def table(n_rows):
    return pl.DataFrame(np.random.default_rng(n_rows).normal(size=(n_rows, 2)), ["x", "y"])


def copy_fit(database, fit_id, count, **changes):
    """Rows as a real fit leaves them, without the time to fit so many."""
    numbers = sa.select(sa.literal(10**8).label("n")).cte(recursive=True, nesting=True)
    numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < 10**8 + count - 1))
    ids = sa.select((new_id("fit") + sa.cast(numbers.c.n, sa.Text)).label("id")).subquery()
    with database.transaction() as connection:
        for key in (jobs.c.id, job_datasets.c.job_id, job_labels.c.job_id):
            given = {key.name: ids.c.id, **{name: sa.literal(value) for name, value in changes.items()}}
            copies = sa.select(*(given.get(column.name, column) for column in key.table.c))
            copies = copies.select_from(key.table.join(ids, sa.true())).where(key == fit_id)
            connection.execute(key.table.insert().from_select(key.table.c.keys(), copies))


def milliseconds(call):
    def once():
        began = time.perf_counter()
        call().raise_for_status()
        return 1000 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(15))


def time_lists(n_fits, **settings):
    """The filters pick the oldest fits, which an index that does not suit would reach last."""
    with tempfile.TemporaryDirectory() as folder, RunningService(folder, 1, **settings) as service:
        api, database = service.api, Database(Settings(data_dir=folder, **settings))
        rare, common = (api.fit(api.upload(table(50)), "y ~ x", labels={"a": name}) for name in ("rare", "common"))
        copy_fit(database, rare["id"], _PAGE, status="cancelled", kind="rare", parent_id=rare["id"])
        copy_fit(database, common["id"], _PAGE)
        queries = {
            "newest": {},
            "last page": {"cursor": api.get("/v1/fits").json()["next"]},
            "status": {"status": "cancelled"},
            "kind": {"kind": "rare"},
            "dataset": {"dataset_id": rare["dataset_id"]},
            "batch": {"batch_id": rare["id"]},
            "rare label": {"label": "a=rare"},
            "common label": {"label": "a=common"},
        }
        calls = {name: lambda query=query: api.get("/v1/fits", params=query) for name, query in queries.items()}
        calls["a new fit"] = lambda: api.submit({"id": common["dataset_id"]}, "y ~ x")
        few = {name: milliseconds(call) for name, call in calls.items()}
        copy_fit(database, common["id"], n_fits)
        if not database.is_sqlite:
            # As autovacuum would have done while the table grew.
            with database.transaction() as connection:
                connection.exec_driver_sql("ANALYZE")
        for name, call in calls.items():
            print(f"  {name}: {few[name]:.1f} ms with {2 * _PAGE} fits, {milliseconds(call):.1f} ms with {n_fits:,}")


def watch_memory(n_fits):
    """No two fits have the same formula, so that a cache without a bound would show."""
    with tempfile.TemporaryDirectory() as folder, RunningService(folder) as service, ThreadPoolExecutor(4) as clients:
        datasets = [service.api.upload(table(n_rows)) for n_rows in range(100, 120)]

        def fit_and_use(number):
            fit = service.api.fit(datasets[number % len(datasets)], f"y ~ I(x + {number % 7}.{number})")
            if number % 5 == 0:
                service.api.predict(fit, [{"x": 1}]).raise_for_status()

        for start, stop in pairwise(range(0, n_fits + 1, n_fits // 10)):
            list(clients.map(fit_and_use, range(start, stop)))
            sizes = {process.pid: process.memory_info().rss >> 20 for process in family(service.process)}
            print(f"after {stop:,} fits, MiB by process, the API first: {sizes}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["lists", "memory"])
    parser.add_argument("--fits", type=int)
    parser.add_argument("--postgres", action="store_true", help="time the lists on PostgreSQL, not SQLite")
    options = parser.parse_args()
    if options.what == "memory":
        return watch_memory(options.fits or 10_000)
    if not options.postgres:
        return time_lists(options.fits or 100_000)
    with Postgres() as postgres:
        return time_lists(options.fits or 100_000, database_url=postgres.new_database())


if __name__ == "__main__":
    main()
