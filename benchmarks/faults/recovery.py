"""The wait from losing a job to its running again, with default leases. The promise is 30 s.

python -m benchmarks.faults.recovery [embedded] [scaled]
"""

import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from app.settings import Settings
from benchmarks.faults.arrangements import Embedded, ScaledOut
from benchmarks.workloads.additive import counts

_FAULTS = ("kill_pool_process", "kill_worker", "kill_everything", "freeze_worker")
# It lasts long enough to be struck.
_MODEL = {"kind": "regression", "formula": "y ~ s(x0) + s(x1) + s(x2) + s(x3)", "family": "poisson"}


def seconds_to_run_again(arrangement, dataset, fault):
    job = arrangement.api.submit(dataset, _MODEL, wait=0).json()
    victim, struck = arrangement.log.start_of(job), time.time()
    fault(victim)
    assert arrangement.api.get(f"/v1/fits/{job['id']}?wait=300").json()["status"] == "succeeded"
    _, again = arrangement.log.find("job started", job_id=job["id"])
    return datetime.fromisoformat(again["time"]).timestamp() - struck


def main(names):
    for kind in (each for each in (Embedded, ScaledOut) if each.name in names or not names):
        with tempfile.TemporaryDirectory() as folder, kind(Path(folder), Settings().lease_seconds) as arrangement:
            dataset = arrangement.api.upload(counts(500_000, np.random.default_rng(1), 1))
            for fault in (getattr(arrangement, name) for name in _FAULTS if hasattr(arrangement, name)):
                print(f"{kind.name}, {fault.__name__}: {seconds_to_run_again(arrangement, dataset, fault):.1f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
