"""1,000 bootstrap refits of a 1,000-row GLM, against R's boot on every core. Run `python -m benchmarks.bootstrap`."""

import tempfile
import time
from pathlib import Path

import numpy as np

from app.cli.connection import temporary_service
from benchmarks.timing import upload
from benchmarks.workload import Peer
from benchmarks.workloads.additive import counts
from core.data import Data
from core.numerics.threads import CORES

_MODEL = {"kind": "regression", "formula": "y ~ x0 + x1 + x2 + x3 + g", "family": "poisson"}
_BOOT = Peer(
    "boot with glm",
    "R",
    f"library(boot); refit <- function(d, rows) coef(glm({_MODEL['formula']}, poisson, d[rows, ]))",
    f"boot(d, refit, R = 1000, parallel = 'multicore', ncpus = {CORES})",
    "sd(fit$t[, 2])",
)


def timed_bootstrap(client, data):
    """The seconds that a client waits, and the first slope's standard error."""
    fit = client.post("/v1/fits?wait=300", json={"dataset_id": upload(client, data), "model": _MODEL}).json()
    began = time.perf_counter()
    job = client.post("/v1/analyses?wait=300", json={"fit_ids": [fit["id"]], "analysis": {"kind": "bootstrap"}}).json()
    seconds = time.perf_counter() - began
    assert job["result"]["statistics"] == {"n_replicates": 1000, "n_failed": 0}, job
    return seconds, client.get(f"/v1/analyses/{job['id']}/tables/coefficients").json()["rows"][1]["std_error"]


def main():
    generator = np.random.default_rng(1)
    other, data = counts(1000, generator, 1), counts(1000, generator, 1)
    with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder), n_workers=CORES) as client:
        timed_bootstrap(client, other)
        ours, our_error = min(timed_bootstrap(client, data) for _ in range(3))
    theirs, their_error = _BOOT.run(Data(data))
    print(f"Fitwright: {ours:.2f} s, standard error {our_error:.4f}")
    print(f"{_BOOT.name}: {theirs:.2f} s, standard error {their_error:.4f}")
    print(f"ratio {theirs / ours:.1f} (target 2)")


if __name__ == "__main__":
    main()
