"""A workload as a call to time, in `core` or through HTTP."""

import gc
import statistics
import time
import tracemalloc
from functools import partial

from app.store.storage import parquet_bytes
from core import catalogue
from core.discovery import collect
from core.result import PredictionOptions


def all_workloads():
    workloads = collect("benchmarks.workloads", "WORKLOADS")
    # As in a worker, so that no timing includes a sweep of the imported modules.
    gc.freeze()
    return {each.name: each for each in workloads}


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def median_seconds(call, enough=20.0):
    """Of three runs, or of more when they are quick, or of fewer when they take `enough` seconds."""
    times = [seconds_of(call)]
    while sum(times) < enough and (len(times) < 3 or (sum(times) < min(1, enough / 5) and len(times) < 25)):
        times.append(seconds_of(call))
    return statistics.median(times)


def peak_bytes(call):
    """What NumPy, Numba and Python allocate during the call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_core(workload, model, data):
    if workload.analysis:
        fits = [catalogue.finished_fit(each, data) for each in (model, *workload.beside)]
        return partial(catalogue.analyse, workload.analysis, *fits)
    if workload.prediction is not None:
        options = PredictionOptions(**workload.prediction)
        return partial(catalogue.predict, catalogue.fit(model, data).fitted, data, options)
    return partial(catalogue.fit, model, data)


def upload(client, frame):
    answer = client.post("/v1/datasets", files={"file": ("data.parquet", parquet_bytes(frame))})
    return answer.raise_for_status().json()["id"]


def finished(client, route, body):
    job = client.post(f"/v1/{route}?wait=3600", json=body).json()
    if job.get("status") != "succeeded":
        raise RuntimeError(job.get("error") or job)
    return job


def through_http(workload, model, data, client):
    dataset_id = upload(client, data.frame) if data.frame.width else None
    extra = {name: upload(client, frame) for name, frame in data.extra.items()}
    body = {"dataset_id": dataset_id, "extra_datasets": extra}
    if not workload.analysis and workload.prediction is None:
        return partial(finished, client, "fits", body | {"model": model})
    fit_ids = [finished(client, "fits", body | {"model": each})["id"] for each in (model, *workload.beside)]
    analysis = workload.analysis or {"kind": "predict", "dataset_id": dataset_id, **workload.prediction}
    return partial(finished, client, "analyses", {"fit_ids": fit_ids, "analysis": analysis})
