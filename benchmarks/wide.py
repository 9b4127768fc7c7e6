"""Time every other workload, small and large, beside its fastest peer. Prints the rows of a Markdown table.

    python -m benchmarks.wide [PATTERN ...] [--seed 1] [--no-peers] [--small-only] [--http] [--growth]

Times are milliseconds in `core`. `--http` adds a client's wait, and `--growth` the factors by which time and memory
grow from a tenth of the large input. The last column names what misses its target.
"""

import argparse
import math
import subprocess
import tempfile
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from app.cli.connection import temporary_service
from benchmarks.timing import all_workloads, in_core, median_seconds, peak_bytes, through_http

_ENOUGH_SECONDS, _PEER_LIMIT = 3.0, 30.0
_TINY_SECONDS, _HTTP_SECONDS, _MOST_GROWTH, _AGREEMENT = 0.005, 0.045, 12, 0.01


def milliseconds(seconds):
    return f"{1000 * seconds:,.{int(seconds < 0.01)}f}"


def fastest_peer(workload, data):
    """Its time, answer and name. One that is stopped has an infinite time."""
    runs = []
    for peer in workload.peers:
        try:
            runs.append((*peer.run(data, _PEER_LIMIT), peer.name))
        except subprocess.TimeoutExpired:
            runs.append((math.inf, math.nan, peer.name))
    return min(runs)


class Row:
    def __init__(self, workload, options, client):
        self.workload, self.options, self.client = workload, options, client
        self.cells, self.misses = {"workload": f"`{workload.name}`", "peer": ""}, []

    def time(self, size, scale):
        inputs = self.workload.inputs(self.options.seed, scale)
        call = in_core(self.workload, *inputs)
        answer, ours = self.workload.answer(call()), median_seconds(call, _ENOUGH_SECONDS)
        self.cells[size] = milliseconds(ours)
        if self.client:
            self.time_http(size, inputs, ours)
        if not self.options.no_peers:
            self.time_peers(size, inputs[1], ours, answer)
        return call, ours

    def time_http(self, size, inputs, ours):
        call = through_http(self.workload, *inputs, self.client)
        call()
        waited = median_seconds(call, _ENOUGH_SECONDS)
        self.cells[f"{size}, HTTP"] = milliseconds(waited)
        if size == "small" and waited > 1.1 * ours + _HTTP_SECONDS:
            self.misses.append("HTTP")

    def time_peers(self, size, data, ours, answer):
        self.cells[f"{size}, peer"] = ""
        if not self.workload.peers:
            return
        theirs, their_answer, self.cells["peer"] = fastest_peer(self.workload, data)
        self.cells[f"{size}, peer"] = milliseconds(theirs) if theirs < math.inf else "stopped"
        if ours > theirs + _TINY_SECONDS:
            self.misses.append(size)
        if abs(answer - their_answer) > _AGREEMENT * abs(their_answer):
            self.misses.append(f"{size} answer {answer:.6g}, not {their_answer:.6g}")

    def grow(self, call, seconds):
        tenth = in_core(self.workload, *self.workload.inputs(self.options.seed, 0.1))
        tenth()
        factors = seconds / median_seconds(tenth, _ENOUGH_SECONDS), peak_bytes(call) / peak_bytes(tenth)
        self.cells["time, memory at 10 times"] = "{:.1f}, {:.1f}".format(*factors)
        if self.workload.is_linear and max(factors) > _MOST_GROWTH:
            self.misses.append("growth")

    def measure(self):
        self.time("small", self.workload.small)
        if not self.options.small_only:
            large = self.time("large", 1.0)
            if self.options.growth:
                self.grow(*large)
        return {**self.cells, "misses": "; ".join(self.misses)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of workloads, with * for any text")
    parser.add_argument("--seed", type=int, default=1)
    for switch in ("--no-peers", "--small-only", "--http", "--growth"):
        parser.add_argument(switch, action="store_true")
    options = parser.parse_args()
    chosen = [
        workload
        for name, workload in all_workloads().items()
        if not workload.target and any(fnmatch(name, pattern) for pattern in options.patterns)
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        client = stack.enter_context(temporary_service(folder)) if options.http else None
        for at, workload in enumerate(chosen):
            cells = Row(workload, options, client).measure()
            for line in [cells, ["---"] * len(cells), cells.values()][2 * bool(at) :]:
                print("|", " | ".join(line), "|", flush=True)


if __name__ == "__main__":
    main()
