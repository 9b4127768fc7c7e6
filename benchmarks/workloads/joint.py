"""Joint models. Their one peer, rstanarm, takes minutes: see `benchmarks.joint`."""

import numpy as np
import polars as pl

from benchmarks.workload import Workload
from core.data import Data
from examples.joint import LIVER_MODEL, LUNG_MODEL, event_times, simulate_lungs

LINES = {
    **LIVER_MODEL,
    "markers": [{"formula": "y ~ year + (year|id)"}],
    "events": {"dataset": "events", "formula": "Surv(years, died) ~ x"},
}


def lines(generator, n_subjects, hazard=0.06):
    """Ten visits for a subject who lasts, and an association of 0.6."""
    b, x = generator.normal([0, 0.2], [1, 0.2], (n_subjects, 2)), generator.binomial(1, 0.5, n_subjects)
    grid = np.linspace(0, 5, 200)
    level = b[:, :1] + b[:, 1:] * (grid[1:] + grid[:-1]) / 2
    death = event_times(hazard * np.exp(0.6 * level + 0.4 * x[:, None]), grid, generator)
    subject, visit = np.nonzero(np.arange(10) / 2 < death[:, None])
    y = generator.normal(b[subject, 0] + b[subject, 1] * visit / 2, 0.5)
    events = pl.DataFrame({"id": np.arange(n_subjects), "years": np.minimum(death, 5), "died": death < 5, "x": x})
    return Data(pl.DataFrame({"id": subject, "year": visit / 2, "y": y, "x": x[subject]}), {"events": events})


def lungs(generator, scale):
    tables = simulate_lungs(generator, int(600 * scale))
    return Data(tables.pop("visits"), tables)


def cohort(size):
    return lambda generator, scale: lines(generator, int(size * scale))


def mean_estimate(prediction):
    return prediction.rows["estimate"].mean()


WORKLOADS = [
    Workload("joint_lines", cohort(5000), LINES, small=0.04),
    Workload("joint_frailty", lungs, LUNG_MODEL, small=0.15),
    Workload("joint_markers", cohort(1000), LINES, statistic=mean_estimate, prediction={}, small=0.1),
    Workload(
        "joint_survival",
        cohort(1000),
        LINES,
        statistic=mean_estimate,
        prediction={"type": "survival", "times": [4.8, 5]},
        small=0.1,
    ),
    Workload(
        "joint_accuracy",
        cohort(2000),
        LINES,
        statistic=lambda result: result.tables["accuracy"]["auc"][0],
        analysis={"kind": "dynamic_accuracy", "landmarks": [1, 2], "horizon": 2, "folds": 3},
        small=0.1,
    ),
    Workload(
        "joint_super_learner",
        cohort(2000),
        LINES,
        statistic=lambda result: result.tables["weights"]["weight"][0],
        analysis={"kind": "super_learner", "landmarks": [1, 2], "horizon": 2, "folds": 3},
        beside=[{**LINES, "baseline": "weibull"}],
        small=0.1,
    ),
]
