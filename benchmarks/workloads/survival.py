"""Cox, piecewise exponential and relational event models."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload, levels


def daily_deaths(generator, scale):
    n_rows = int(1_000_000 * scale)
    columns = {
        f"x{at}": generator.standard_normal(n_rows) if at % 3 else generator.gamma(2, 1, n_rows) for at in range(20)
    }
    eta = sum(generator.normal(0, 0.15) * (column - column.mean()) for column in columns.values())
    times, limits = 2000 * generator.weibull(1.3, n_rows) * np.exp(-eta / 1.3), generator.uniform(0, 3650, n_rows)
    return pl.DataFrame({"time": np.ceil(np.minimum(times, limits)), "status": 1 * (times < limits), **columns})


def spells(generator, scale):
    n_rows = int(100_000 * scale)
    x, z, (codes, g) = generator.random(n_rows), generator.standard_normal(n_rows), levels(generator, 5, n_rows)
    eta = 0.5 * np.sin(2 * np.pi * x) + 0.3 * z + generator.normal(0, 0.3, 5)[codes]
    times, limits = (
        8 * generator.weibull(1.4, n_rows) * np.exp(-eta / 1.4),
        np.minimum(generator.uniform(0, 30, n_rows), 10),
    )
    ends = {"to": np.where(times < limits, "dead", "censored"), "start": 0.0, "stop": np.minimum(times, limits)}
    return pl.DataFrame({"id": np.arange(n_rows), "from": "alive", **ends, "x": x, "z": z, "g": g})


def contacts(base, generator, scale):
    """10,000 unequally active actors. A third of the events repeat or answer an earlier one."""
    n_events = int(base * scale)
    senders = levels(generator, 10_000, n_events)[0]
    actors = np.array([senders, (senders + 1 + levels(generator, 9_999, n_events)[0]) % 10_000])
    earlier, kind = (generator.random(n_events) * np.arange(n_events)).astype(int), generator.integers(6, size=n_events)
    actors = np.select([kind == 0, kind == 1], [actors[:, earlier], actors[::-1, earlier]], actors)
    return pl.DataFrame(
        {"time": np.sort(generator.uniform(0, 1000, n_events)), "sender": actors[0], "receiver": actors[1]}
    )


_COXPH = Peer("survival coxph", "R", "library(survival)", "coxph(Surv(time, status) ~ ., d)", "logLik(fit)")
# The rows are split as they are read, which is not timed.
_SPLIT = (
    "library(survival); library(mgcv); fread <- function(...) within(survSplit("
    "Surv(start, stop, event) ~ x + z + g, transform(data.table::fread(...), event = to == 'dead'), "
    "cut = 1:49 / 5, episode = 'j'), {t <- (j - 0.5) / 5; e <- log(stop - start)})"
)
_BAM = Peer(
    "mgcv bam on the split rows",
    "R",
    _SPLIT,
    "bam(event ~ s(t, bs = 'ps', k = 20) + s(x, bs = 'ps', k = 20) + z + g + offset(e), "
    "poisson, d, discrete = TRUE, nthreads = 2)",
    "logLik(fit) - sum(d$event * d$e)",
)
_PIECEWISE = {"kind": "multistate", "formula": "~ s(x) + z + g", "cuts": [at / 5 for at in range(1, 50)]}
_RELATIONAL = {
    "kind": "relational_event",
    "formula": '~ log1p(inertia) + reciprocity("decay", 100) + log1p(sender_outdegree) '
    "+ log1p(receiver_indegree) + log1p(transitivity)",
    "controls": 1,
}

WORKLOADS = [
    Workload(
        "cox", daily_deaths, {"kind": "regression", "formula": "Surv(time, status) ~ .", "family": "cox"}, [_COXPH], 10
    ),
    Workload("piecewise", spells, _PIECEWISE, [_BAM], 10),
    Workload("events_small", partial(contacts, 100_000), _RELATIONAL),
    Workload("events_large", partial(contacts, 1_000_000), _RELATIONAL),
]
