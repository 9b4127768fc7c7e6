"""Models with a predictor for more than the mean."""

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload
from benchmarks.workloads.additive import bam, curves
from examples import parking


def location_and_scale(generator, scale):
    columns, mean = curves(generator, int(100_000 * scale))
    log_sigma = 0.4 * np.cos(2 * np.pi * columns["x0"]) + 1.5 * (columns["x3"] - 0.4) ** 2 - 0.7
    return pl.DataFrame({"y": generator.normal(mean, np.exp(log_sigma)), **columns})


def _smooths(template, columns):
    return " + ".join(template.format(f"x{at}") for at in columns)


_MU, _SIGMA = range(4), (0, 3)
_MGCV, _GAMLSS = "s({}, bs = 'ps', k = 20)", "pb({}, inter = 17)"
_LOCATION_SCALE = {
    "kind": "regression",
    "formula": f"y ~ {_smooths('s({})', _MU)}",
    "parameters": {"sigma": f"~ {_smooths('s({})', _SIGMA)}"},
}
_LOCATION_SCALE_PEERS = [
    Peer(
        "mgcv gaulss, efs",
        "R",
        "library(mgcv)",
        f"gam(list(y ~ {_smooths(_MGCV, _MU)}, ~ {_smooths(_MGCV, _SIGMA)}), gaulss(b = 0), d, optimizer = 'efs')",
        "logLik(fit)",
    ),
    Peer(
        "gamlss",
        "R",
        "library(gamlss)",
        f"gamlss(y ~ {_smooths(_GAMLSS, _MU)}, ~ {_smooths(_GAMLSS, _SIGMA)}, data = d, trace = FALSE)",
        "logLik(fit)",
    ),
]
_R_PARKING = (
    "occupied ~ s(hour, bs = 'cr', k = 16) + s(day, bs = 'ps', k = 16) + ti(day, hour, bs = 'ps', k = 8, np = FALSE)"
)

WORKLOADS = [
    Workload("location_scale", location_and_scale, _LOCATION_SCALE, _LOCATION_SCALE_PEERS, 10),
    Workload(
        "seifert",
        lambda generator, scale: parking.car_parks(int(10_431 * scale), generator),
        parking.MODEL,
        [bam(_R_PARKING, "betar()")],
        small=0.05,
    ),
]
