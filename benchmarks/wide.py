"""Time every other workload, small and large, beside its fastest peer. Prints the rows of a Markdown table.

    python -m benchmarks.wide [PATTERN ...] [--seed 1] [--no-peers] [--small-only] [--http] [--growth]

Times are milliseconds in `core`. `--http` adds a client's wait, and `--growth` the factors by which time and memory
grow from a tenth of the large input. The last column names what misses its target.
"""

import argparse
import math
import tempfile
import traceback
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from app.cli.connection import temporary_service
from benchmarks.timing import all_workloads, in_core, median_seconds, peak_bytes, through_http

_ENOUGH_SECONDS, _PEER_LIMIT = 0.5, 20.0
_TINY_SECONDS, _HTTP_SECONDS, _MOST_GROWTH, _AGREEMENT = 0.005, 0.045, 12, 0.01


def milliseconds(seconds):
    return f"{1000 * seconds:,.{int(seconds < 0.01)}f}" if seconds < math.inf else "stopped"


class Row:
    def __init__(self, workload, options, client):
        self.workload, self.options, self.client = workload, options, client
        scales = {"small": workload.small} | ({} if options.small_only else {"large": 1.0})
        self.inputs = {size: workload.inputs(options.seed, scale) for size, scale in scales.items()}
        self.calls = {size: in_core(workload, *each) for size, each in self.inputs.items()}
        self.answers, self.seconds, self.cells, self.misses = {}, {}, {}, []

    def measure(self):
        for size, call in self.calls.items():
            self.answers[size] = self.workload.answer(call())
            self.seconds[size] = median_seconds(call, _ENOUGH_SECONDS)
            self.cells[size] = milliseconds(self.seconds[size])
        if self.client:
            self.time_http()
        if not self.options.no_peers:
            self.time_peers()
        if self.options.growth and not self.options.small_only:
            self.grow()
        order = sorted(self.cells, key=lambda name: ["peer", "small", "large", "growth"].index(name.split(",")[0]))
        cells = {name: self.cells[name] for name in order}
        return {"workload": f"`{self.workload.name}`", **cells, "misses": "; ".join(self.misses)}

    def time_http(self):
        for size, inputs in self.inputs.items():
            call = through_http(self.workload, *inputs, self.client)
            if size == "small":
                call()
            waited = median_seconds(call, _ENOUGH_SECONDS)
            self.cells[f"{size}, HTTP"] = milliseconds(waited)
            if size == "small" and waited > self.seconds[size] + _HTTP_SECONDS:
                self.misses.append("HTTP")

    def time_peers(self):
        self.cells |= dict.fromkeys(["peer", *(f"{size}, peer" for size in self.inputs)], "")
        tables = [data for _, data in self.inputs.values()]
        runs = {peer.name: peer.run(tables, _ENOUGH_SECONDS, _PEER_LIMIT) for peer in self.workload.peers}
        for at, size in enumerate(self.inputs if runs else ()):
            (theirs, answer), self.cells["peer"] = min((each[at], name) for name, each in runs.items())
            self.cells[f"{size}, peer"] = milliseconds(theirs)
            if self.seconds[size] > theirs + _TINY_SECONDS:
                self.misses.append(size)
            if abs(self.answers[size] - answer) > _AGREEMENT * abs(answer):
                self.misses.append(f"{size} answer {self.answers[size]:.6g}, not {answer:.6g}")

    def grow(self):
        tenth = in_core(self.workload, *self.workload.inputs(self.options.seed, 0.1))
        tenth()
        memory = peak_bytes(self.calls["large"]) / peak_bytes(tenth)
        factors = self.seconds["large"] / median_seconds(tenth, _ENOUGH_SECONDS), memory
        self.cells["growth"] = "{:.1f}, {:.1f}".format(*factors)
        if self.workload.is_linear and max(factors) > _MOST_GROWTH:
            self.misses.append("growth")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of workloads, with * for any text")
    parser.add_argument("--seed", type=int, default=1)
    for switch in ("--no-peers", "--small-only", "--http", "--growth"):
        parser.add_argument(switch, action="store_true")
    options, is_first, n_failed = parser.parse_args(), True, 0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        client = stack.enter_context(temporary_service(folder)) if options.http else None
        for name, workload in all_workloads().items():
            if workload.target or not any(fnmatch(name, pattern) for pattern in options.patterns):
                continue
            try:
                cells = Row(workload, options, client).measure()
            except Exception:  # noqa: BLE001  (a missing peer must not end a long run)
                print(f"{name} failed: {traceback.format_exc(limit=-1)}", flush=True)
                n_failed += 1
                continue
            for line in [cells, ["---"] * len(cells)] * is_first + [cells.values()]:
                print("|", " | ".join(line), "|", flush=True)
            is_first = False
    return n_failed


if __name__ == "__main__":
    raise SystemExit(main())
