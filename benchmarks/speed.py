"""Time the headline workloads through HTTP and in `core`, beside their peers and targets.

    python -m benchmarks.speed [NAME ...] [--seed 1] [--scale 1] [--no-peers] [--core-only]

PEER_RSCRIPT and PEER_PYTHON name the programs that have the peers installed.
"""

import argparse
import tempfile
from pathlib import Path

import psutil

from app.cli.connection import temporary_service
from benchmarks.timing import all_workloads, in_core, median_seconds, through_http


def peak_worker_megabytes():
    """Linux's high-water mark of the largest pool process."""
    pool = [child for child in psutil.Process().children(recursive=True) if "forkserver" in " ".join(child.cmdline())]
    lines = [line for child in pool for line in Path(f"/proc/{child.pid}/status").read_text().splitlines()]
    return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def report(workload, options):
    warming = workload.inputs(options.seed + 1000, options.scale / 2)
    model, data = workload.inputs(options.seed, options.scale)
    in_core(workload, *warming)()
    call = in_core(workload, model, data)
    answer, core = workload.answer(call()), median_seconds(call)
    print(f"{workload.name}: core {core:.3f} s, {answer:.8g}", flush=True)
    if options.core_only:
        return
    with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder)) as client:
        through_http(workload, *warming, client)()
        ours = median_seconds(through_http(workload, model, data, client))
        print(f"  HTTP {ours:.3f} s, worker's peak {peak_worker_megabytes():.0f} MB", flush=True)
    if options.no_peers or not workload.peers:
        return
    runs = {peer.name: peer.run([data], enough=5)[0] for peer in workload.peers}
    for name, (seconds, answer) in runs.items():
        print(f"  {name}: {seconds:.3f} s, {answer:.8g}")
    fastest = min(seconds for seconds, _ in runs.values())
    verdict = "met" if fastest / ours >= workload.target else "MISSED"
    print(f"  ratio {fastest / ours:.2f} (in core {fastest / core:.2f}); target {workload.target:g} {verdict}")


def main():
    known = {name: each for name, each in all_workloads().items() if each.target}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--core-only", action="store_true")
    options = parser.parse_args()
    for name in options.names or known:
        report(known[name], options)


if __name__ == "__main__":
    main()
