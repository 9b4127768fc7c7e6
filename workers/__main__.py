"""A worker: a pool of processes and their supervisor. `fitwright worker` and `fitwright serve` both run this."""

import multiprocessing
import os
import sys
from multiprocessing import forkserver

# Pool processes are forked from a server that has imported these, so that a killed one is replaced within a second.
# Nothing here starts threads of its own when imported. polars does, and so may `core`.
PRELOADED = [
    "celery.app.base",
    "celery.worker.consumer",
    "jax.numpy",
    "jax.scipy.special",
    "lark",
    "numba",
    "pydantic_settings",
    "scipy.interpolate",
    "scipy.stats",
    "sqlalchemy",
]


def main(n_processes: int, parent_pid: int | None = None) -> None:
    """The worker stops when the process `parent_pid` is gone."""
    os.environ["OMP_WAIT_POLICY"] = "passive"
    multiprocessing.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()
    from workers.supervisor import supervise  # noqa: PLC0415  (so that both load their libraries at once)

    supervise(n_processes, parent_pid)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
