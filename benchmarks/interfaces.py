"""Take every example through `core`, HTTP and the command line, and print the worst cases of each part.

    python -m benchmarks.interfaces [PART ...] [--examples 'PATTERN'] [--worst 4]

fits       each example's warm fit, in `core` and through HTTP
outputs    for each kind: its predictions, and its tables, plots and report in each format, when first asked for
analyses   every kind of analysis
large      the outputs and some analyses of an additive model of 300,000 rows
command    `fitwright fit`, with a service running and without one
first      the first fit of each kind in a new process, in CPU seconds
compiling  the same with an empty cache of compiled code. It takes several minutes, so it runs only if named.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from app.cli.connection import temporary_service
from benchmarks.example_data import PREDICTION_NEEDS, data_of, rows_to_predict
from benchmarks.timing import finished, seconds_of, upload
from benchmarks.workloads.additive import counts
from core import catalogue
from core.data import Data
from core.plots.of_tables import table_plot
from core.result import PredictionOptions
from examples.registry import all_examples
from workers.__main__ import PRELOADED

_PARTS = ("fits", "outputs", "analyses", "large", "command", "first")
_HISTORY = [{"year": 0, "bili": 1.1, "sex": "f", "age": 50}]
_FOLDS = {"landmarks": [2], "horizon": 3, "folds": 2}
_ANALYSES = {
    "anova": ("low_birth_weight", {}),
    "bootstrap": ("low_birth_weight", {"replicates": 100}),
    "compare": ("low_birth_weight", {}),
    "cross_validation": ("low_birth_weight", {}),
    "diagnose": ("low_birth_weight", {"time": "age"}),
    "dynamic_accuracy": ("liver_bilirubin", _FOLDS),
    "dynamic_prediction": ("liver_bilirubin", {"history": _HISTORY}),
    "envelope": ("low_birth_weight", {"replicates": 19}),
    "marginal_effects": ("low_birth_weight", {}),
    "marginal_means": ("low_birth_weight", {"terms": ["race"]}),
    "pool": ("low_birth_weight", {}),
    "predict": ("low_birth_weight", {}),
    "simulate": ("low_birth_weight", {"replicates": 10}),
    "subgroups": ("low_birth_weight", {"treatment": "smoke", "by": ["race"]}),
    "super_learner": ("liver_bilirubin", _FOLDS),
}


def least_seconds(call):
    """After one call to warm up. The least, since two such times are subtracted."""
    call()
    times = [seconds_of(call)]
    while len(times) < 7 and sum(times) < 0.25:
        times.append(seconds_of(call))
    return min(times)


class Case:
    """A model and its data, fitted on both sides. Its methods give rows of (group, name, seconds, those in `core`)."""

    def __init__(self, client, name, model, data, subset=None):
        self.client, self.name = client, name
        request = {
            "model": model,
            "subset": subset,
            "dataset_id": upload(client, data.frame) if data.frame.width else None,
            "extra_datasets": {name: upload(client, frame) for name, frame in data.extra.items()},
        }
        self.post = partial(finished, client, "fits", request)
        self.call = partial(catalogue.finished_fit, model, data, subset=subset)
        self.fit, self.job, self.twin = self.call(), self.post(), None

    @classmethod
    def of(cls, client, example):
        return cls(client, example.id, example.model, data_of(example), example.subset)

    def fits(self):
        yield "fit", self.name, least_seconds(self.post), least_seconds(self.call)

    def analysis(self, kind, **fields):
        asked = {"kind": kind, **fields}
        n_fits = catalogue.parse_analysis(asked).n_fits[0]
        request = {"fit_ids": [self.post()["id"] for _ in range(n_fits)], "analysis": asked}
        waited = least_seconds(partial(finished, self.client, "analyses", request))
        yield "analysis", kind, waited, least_seconds(partial(catalogue.analyse, asked, *[self.fit] * n_fits))

    def outputs(self):
        yield from self._predictions()
        fitted, result = self.fit.fitted, self.job["result"]
        for name in result["tables"]:
            if name in fitted.deferred_tables:
                yield self._built("deferred table", f"tables/{name}", partial(self.fit.table, name))
            for form in ("json", "csv", "parquet"):
                yield f"table as {form}", f"{self.name}/{name}", self._get(self.job, f"tables/{name}?format={form}"), 0
        for name in result["plots"]:
            yield self._built("plot as vega", f"plots/{name}", partial(self._plot, name))
            for form in ("svg", "png"):
                yield f"plot as {form}", f"{self.name}/{name}", self._get(self.job, f"plots/{name}?format={form}"), 0
        yield "summary", self.name, self._get(self.job, "summary"), 0
        yield "report", self.name, self._get(self.post(), "report"), 0

    def _predictions(self):
        rows = rows_to_predict(self.fit).frame.head(10)
        for kind in self.fit.prediction_types:
            options = {"type": kind, **PREDICTION_NEEDS.get(kind, {})}
            body = {"rows": json.loads(rows.write_json()), **options}
            post = partial(self.client.post, f"/v1/fits/{self.job['id']}/predictions", json=body)
            call = partial(catalogue.predict, self.fit.fitted, rows, PredictionOptions(**options))
            yield "prediction, first", f"{self.name}/{kind}", seconds_of(post), 0
            waited = least_seconds(lambda post=post: post().raise_for_status())
            yield f"prediction of {kind}", self.name, waited, least_seconds(call)

    def _plot(self, name):
        fit = self.fit
        if name in fit.fitted.deferred_plots:
            return fit.fitted.plot(name, fit.data, fit.run)
        return table_plot(name, fit.table(name)) if name in ("coefficients", "random_effects") else None

    def _built(self, group, path, call):
        """A fit keeps what is built for it, so a second fit gives a second try."""
        self.twin = self.twin or self.post()
        waited = min(self._get(job, path) for job in (self.twin, self.job))
        return group, f"{self.name}/{path.partition('/')[2]}", waited, min(seconds_of(call), seconds_of(call))

    def _get(self, job, path):
        return seconds_of(lambda: self.client.get(f"/v1/fits/{job['id']}/{path}").raise_for_status())


def through_the_service(client, parts, examples):
    with_outputs = one_of_each_kind(examples) if "outputs" in parts else []
    for example in examples if "fits" in parts else with_outputs:
        case = Case.of(client, example)
        yield from case.fits() if "fits" in parts else ()
        yield from case.outputs() if example in with_outputs else ()
    if "analyses" in parts:
        cases = {name: Case.of(client, all_examples()[name]) for name in {name for name, _ in _ANALYSES.values()}}
        for kind in map(catalogue.kind_name, catalogue.ANALYSIS_KINDS):
            name, fields = _ANALYSES[kind]
            yield from cases[name].analysis(kind, **fields)
    if "large" in parts:
        model = {"kind": "regression", "formula": "y ~ s(x0) + s(x1) + s(x2) + x3 + g", "family": "poisson"}
        case = Case(client, "gam", model, Data(counts(300_000, np.random.default_rng(1), 1)))
        rows = [*case.fits(), *case.outputs(), *case.analysis("predict"), *case.analysis("cross_validation", folds=4)]
        yield from ((f"large: {group}", *rest) for group, *rest in rows)


def at_the_command_line(service_folder, examples):
    """The command has no way to send further tables."""
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "table"), Path(folder, "model.json")

        def seconds(example, data_dir):
            table.write_bytes(example.data.content())
            model.write_text(json.dumps(example.model))
            command = [sys.executable, "-m", "app", "fit", table, "--model", model]
            command += ["--subset", example.subset] if example.subset else []
            environment = {**os.environ, "FITWRIGHT_DATA_DIR": str(data_dir)}
            return seconds_of(partial(subprocess.run, command, env=environment, check=True, stdout=subprocess.DEVNULL))

        for example in one_of_each_kind(each for each in examples if each.data and not each.extra):
            yield "command", example.id, min(seconds(example, service_folder) for _ in range(2)), 0
        yield "command with no service", "ozone", seconds(all_examples()["ozone"], folder), 0


def one_of_each_kind(examples):
    """A Cox model counts as a kind, having predictions of its own."""
    chosen = {}
    for example in examples:
        chosen.setdefault((example.model["kind"], example.model.get("family") == "cox"), example)
    return list(chosen.values())


def first_and_second_call(example_id):
    example = all_examples()[example_id]
    data = data_of(example)
    times = [time.process_time()]
    for _ in range(2):
        catalogue.fit(example.model, data, subset=example.subset)
        times.append(time.process_time())
    return np.diff(times)


def in_new_processes(group, examples):
    # Only a process that is started afresh sees another cache folder.
    processes = multiprocessing.get_context("spawn" if group == "compiling" else "forkserver")
    processes.set_forkserver_preload(PRELOADED)
    for example in one_of_each_kind(examples):
        with tempfile.TemporaryDirectory() as cache:
            empty = {"XDG_CACHE_HOME": cache} if group == "compiling" else {}
            with patch.dict(os.environ, empty), processes.Pool(1) as process:
                yield group, example.id, *process.apply(first_and_second_call, [example.id])


def summarise(rows, n_worst):
    groups = defaultdict(list)
    for group, name, seconds, in_core in rows:
        groups[group].append((1000 * (seconds - in_core), 1000 * in_core, name))
    print("Milliseconds beyond a warm call in core, whose own time follows a plus sign where there is such a call.")
    print("| what | cases | median | worst |\n| --- | --- | --- | --- |")
    for group, cases in sorted(groups.items()):
        worst = [
            f"{name} {added:,.0f}" + (f" + {own:,.0f}" if own else "")
            for added, own, name in sorted(cases, reverse=True)[:n_worst]
        ]
        print(f"| {group} | {len(cases)} | {statistics.median(case[0] for case in cases):,.0f} | {'; '.join(worst)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=_PARTS)
    parser.add_argument("--examples", nargs="+", default=["*"], help="ids, with * for any text")
    parser.add_argument("--worst", type=int, default=4, help="how many cases to name")
    options = parser.parse_args()
    parts, rows = set(options.parts), []
    if unknown := parts - {*_PARTS, "compiling"}:
        parser.error(f"there is no part {min(unknown)}")
    examples = [each for name, each in all_examples().items() if any(map(partial(fnmatch, name), options.examples))]
    if parts - {"first", "compiling"}:
        with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder)) as client:
            rows += through_the_service(client, parts, examples)
            rows += at_the_command_line(folder, examples) if "command" in parts else []
    for group in sorted(parts & {"first", "compiling"}):
        rows += in_new_processes(group, examples)
    summarise(rows, options.worst)


if __name__ == "__main__":
    main()
