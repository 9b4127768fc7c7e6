"""Time and memory to take in a 200 MB CSV through the service, beside polars: `python -m benchmarks.intake`."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.intake.tables import trial
from tests.support.service import ADMIN_KEY, RunningService

N_ROWS, REPEATS = 2_460_000, 3
_POLARS = (
    "import sys, time, polars; t = time.perf_counter(); polars.read_csv(sys.argv[1]); print(time.perf_counter() - t)"
)


def _memory(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def upload(service: RunningService, path: Path) -> tuple[float, int, float]:
    """Seconds, the most memory beyond the idle service's, and the slowest answer to another request meanwhile."""
    parent = psutil.Process(service.process.pid)
    processes, done, waits = [parent, *parent.children(recursive=True)], threading.Event(), [0.0]
    sizes = [_memory(processes)]

    def watch() -> None:
        while not done.wait(0.03):
            sizes.append(_memory(processes))
            if len(sizes) % 4 == 0:
                waits.append(service.api.get("/readyz").raise_for_status().elapsed.total_seconds())

    (watcher := threading.Thread(target=watch)).start()
    command = ["curl", "-sS", "--fail", "-H", f"Authorization: Bearer {ADMIN_KEY}", "-F", f"file=@{path}"]
    began = time.perf_counter()
    answer = subprocess.run([*command, f"{service.url}/v1/datasets"], capture_output=True, check=True)
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    service.api.delete(f"/v1/datasets/{json.loads(answer.stdout)['id']}")
    return seconds, max(sizes) - sizes[0], max(waits)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, RunningService(Path(folder, "service"), workers=0) as service:
        path = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/table.csv")
        if not sys.argv[1:]:
            trial(N_ROWS).write_csv(path)
        size, runs, peer = path.stat().st_size, [], []
        for _ in range(REPEATS):
            # A small file waits for a reader process to be ready, as one is in a service at rest.
            time.sleep(1)
            service.api.upload(b"x,y\n1,2\n")
            peer.append(float(subprocess.check_output([sys.executable, "-c", _POLARS, path])))
            runs.append(upload(service, path))
    seconds, memory, waits = zip(*runs, strict=True)
    ours, theirs = statistics.median(seconds), statistics.median(peer)
    print(f"{size / 1e6:.0f} MB: {ours:.2f} s, {ours / theirs:.1f} times polars.read_csv's {theirs:.2f} s")
    print(f"memory: {max(memory) / size:.1f} times the file; slowest other request: {max(waits) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
