"""Joint models.

python -m benchmarks.joint coverage [DESIGN ...]    500 simulations of each design
python -m benchmarks.joint scaling                  3,000 and 30,000 subjects, through HTTP
python -m benchmarks.joint peer [CHAINS ITERATIONS] pbcseq through HTTP, and by rstanarm in PEER_RSCRIPT
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from app.cli.connection import temporary_service
from benchmarks.speed import peak_worker_megabytes
from benchmarks.timing import median_seconds, through_http
from benchmarks.workload import Workload
from benchmarks.workloads.joint import LINES, lines
from core import catalogue
from core.data import Data
from core.errors import FitError
from examples.example import DATA_FOLDER
from examples.joint import LIVER_MODEL, LUNG_MODEL, SCORE_MODEL, Scores, simulate_lungs

_STAN = """
suppressMessages(library(rstanarm))
v <- read.csv("{folder}/pbc_visits.csv"); p <- read.csv("{folder}/pbc_patients.csv")
v$y <- log(v$bili); p$died <- +(p$status == 2)
time <- system.time(fit <- stan_jm(y ~ year + sex + (year | id), v, survival::Surv(years, died) ~ sex + age, p,
  time_var = "year", chains = {chains}, iter = {iterations}, refresh = 0, seed = 1))
print(summary(fit, pars = c("long", "event", "assoc"))[, c("mean", "sd", "n_eff")]); print(time)
"""


def _scores(**fields):
    design = Scores(**fields)

    def simulate(generator):
        visits, events = design.simulate(generator, 200)
        return Data(visits, {"events": events})

    return simulate, SCORE_MODEL, [design.association * design.most]


def _lungs(generator):
    tables = simulate_lungs(generator, 100)
    return Data(tables.pop("visits"), tables)


_second = partial(_scores, fixed=(0.4, -0.15), spread=(1.5, 0.3), most=8)
# The data, the model, and its true associations in the order of its table.
_DESIGNS = {
    "gaussian": (lambda generator: lines(generator, 200), LINES, [0.6]),
    "first_weak": _scores(association=0.01),
    "first_moderate": _scores(association=0.05),
    "first_strong": _scores(association=0.1),
    "second_weak": _second(association=-0.05),
    "second_moderate": _second(association=-0.1),
    "second_strong": _second(association=-0.15),
    "recurrent": (_lungs, LUNG_MODEL, [-2.5, -0.3, 1, -2, 0, 0.8, -1.5, -0.2]),
}


def coverage(*names, n_runs=500):
    for name in names or _DESIGNS:
        (simulate, model, truth), tables = _DESIGNS[name], []
        for run in range(n_runs):
            try:
                table = catalogue.fit(model, simulate(np.random.default_rng([7, run]))).tables["coefficients"]
            except FitError as failure:
                print(f"{name}, run {run}: {failure.message}", flush=True)
                continue
            tables.append(table.filter(parameter="association").with_columns(truth=pl.Series(truth, strict=False)))
        error = pl.col("estimate") - pl.col("truth")
        summary = pl.concat(tables).group_by("response", "term", "truth", maintain_order=True)
        for row in summary.agg(
            bias=error.mean(),
            error=error.std() / len(tables) ** 0.5,
            covered=pl.col("truth").is_between("lower", "upper").mean(),
        ).rows():
            print(name, "{} {}: truth {:g}, bias {:+.3f} ± {:.3f}, coverage {:.1%}".format(*row))
        print(f"{name}: {n_runs - len(tables)} failed", flush=True)


def _waited(client, model, data):
    call = through_http(Workload("joint", None, model), model, data, client)
    return call()["id"], median_seconds(call)


def scaling():
    with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder)) as client:
        for n_subjects in (3000, 30_000):
            data = lines(np.random.default_rng(n_subjects), n_subjects, hazard=0.005)
            seconds = _waited(client, LINES, data)[1]
            print(f"{n_subjects:,} subjects, {len(data):,} visits: {seconds:.2f} s, {peak_worker_megabytes():.0f} MB")


def peer(chains=4, iterations=2000):
    visits, events = (
        pl.read_csv(DATA_FOLDER / f"pbc_{name}.csv", null_values="NA", infer_schema_length=None)
        for name in ("visits", "patients")
    )
    with tempfile.TemporaryDirectory() as folder, temporary_service(Path(folder)) as client:
        fit_id, seconds = _waited(client, LIVER_MODEL, Data(visits, {"events": events}))
        rows = client.get(f"/v1/fits/{fit_id}/tables/coefficients").json()["rows"]
    print(pl.DataFrame(rows).select("term", "estimate", "std_error"), f"{seconds:.2f} seconds", flush=True)
    script = _STAN.format(folder=DATA_FOLDER, chains=chains, iterations=iterations)
    subprocess.run([os.environ.get("PEER_RSCRIPT", "Rscript"), "-"], input=script, text=True, check=True)


if __name__ == "__main__":
    {"coverage": coverage, "scaling": scaling, "peer": peer}[sys.argv[1]](*sys.argv[2:])
