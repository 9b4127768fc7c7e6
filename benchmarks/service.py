"""The service's own budgets. Run `python -m benchmarks.service [compiling] [start] [load] [cancel]`."""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np

from app.cli.connection import temporary_service
from benchmarks.timing import finished, upload
from benchmarks.workloads.additive import counts

_GLM = {"kind": "regression", "formula": "y ~ x0 + x1 + x2 + x3 + g", "family": "poisson"}
_GAM = {**_GLM, "formula": "y ~ s(x0) + s(x1) + s(x2) + s(x3) + g"}
_ROW = {"rows": [{"x0": 0.5, "x1": 0.3, "x2": 0.2, "x3": 0.9, "g": "L000001"}]}
_CLIENTS = 16


def timed_fit(client, dataset_id, model):
    began = time.perf_counter()
    fit = finished(client, "fits", {"dataset_id": dataset_id, "model": model})
    return time.perf_counter() - began, fit


def seconds_to_first_fit():
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with temporary_service(Path(folder), n_workers=2) as client:
            assert client.post("/v1/examples/ozone/run?wait=300").json()["status"] == "succeeded"
            return time.perf_counter() - began


def prediction_milliseconds(client, fit_id, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        client.post(f"/v1/fits/{fit_id}/predictions", json=_ROW).raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return times


def measure(client):
    generator = np.random.default_rng(1)
    small, large = upload(client, counts(1000, generator, 1)), upload(client, counts(300_000, generator, 1))
    times = [timed_fit(client, small, _GLM)[0] for _ in range(250)][50:]
    print(f"1,000-row GLM: median {1000 * np.median(times):.1f} ms (budget 45)")
    with ThreadPoolExecutor(_CLIENTS) as pool:
        began = time.perf_counter()
        done = list(pool.map(lambda _: timed_fit(client, small, _GLM), range(600)))
        print(f"{_CLIENTS} clients: {len(done) / (time.perf_counter() - began):.1f} fits a second (budget 50)")
        fit_id = timed_fit(client, small, _GAM)[1]["id"]
        print(f"one prediction: median {np.median(prediction_milliseconds(client, fit_id, 300)):.1f} ms (budget 10)")
        finished = threading.Event()

        def keep_fitting():
            while not finished.is_set():
                timed_fit(client, large, _GAM)

        busy = [pool.submit(keep_fitting) for _ in range(2)]
        slow = np.percentile(prediction_milliseconds(client, fit_id, 500), 99)
        finished.set()
        for each in busy:
            each.result()
        print(f"one prediction while fits run: 99th percentile {slow:.1f} ms (budget 50)")


def time_cancel(client):
    """The cancelled job is stuck in compiled code, on a pipe in its dataset's place."""
    generator = np.random.default_rng(1)
    stuck, small = (upload(client, counts(1000, generator, 1)) for _ in range(2))
    timed_fit(client, small, _GLM)
    path = client.folder / "files" / "datasets" / f"{stuck}.parquet"
    path.unlink()
    os.mkfifo(path)
    job = client.post("/v1/fits?wait=1", json={"dataset_id": stuck, "model": _GLM}).json()
    client.post(f"/v1/fits/{job['id']}/cancel").raise_for_status()
    waited = timed_fit(client, small, _GLM)[1]["timings"]["queued_seconds"]
    print(f"cancel to the next job's start: {waited:.1f} s (budget 3)")


def main(parts):
    if "compiling" in parts:
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
            print(f"serve to a first fit, compiling: {seconds_to_first_fit():.1f} s (budget 40)")
    if "start" in parts:
        print(f"serve to a first fit: {seconds_to_first_fit():.1f} s (budget 8)")
    for part, n_workers, run in (("load", 2, measure), ("cancel", 1, time_cancel)):
        if part in parts:
            with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder), n_workers) as client:
                client.folder = Path(folder)
                run(client)


if __name__ == "__main__":
    main(sys.argv[1:] or ["compiling", "start", "load", "cancel"])
