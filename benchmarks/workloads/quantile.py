"""Quantile and segmented regression. quantreg's times are without standard errors, and ours are with them."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload, levels


def skewed_outcome(generator, scale):
    n_rows = int(100_000 * scale)
    x = generator.standard_normal((n_rows, 10)) + generator.standard_normal((n_rows, 1))
    y = x @ generator.normal(0, 0.5, 10) + np.exp(0.2 * x[:, 0]) * generator.gamma(2, size=n_rows)
    return pl.DataFrame({"y": y, **{f"x{at}": column for at, column in enumerate(x.T)}})


def by_firm(generator, scale):
    n_rows = int(30_000 * scale)
    (firm, firms), x = levels(generator, n_firms := min(200, n_rows // 30), n_rows), generator.lognormal(size=n_rows)
    y = generator.standard_normal(n_firms)[firm] + 0.3 * x + generator.standard_t(3, n_rows)
    return pl.DataFrame({"y": y, "x": x, "firm": firms})


def bent(n_rows, generator, scale):
    n_rows = max(int(n_rows * scale), 100)
    x, z = generator.gamma(3, 1, n_rows), generator.standard_normal(n_rows)
    y = x - 1.5 * np.maximum(x - 2, 0) + np.maximum(x - 5, 0) + 0.2 * z + generator.normal(0, 0.4, n_rows)
    return pl.DataFrame({"y": y, "x": x, "z": z})


def against_rq(name, simulate, probabilities, methods, **fields):
    """One call for each probability, as `rq` takes no list of them with the method "pfn"."""
    taus = f"c({', '.join(map(str, probabilities))})"
    answer = "sum(sapply(fit, function(q) {r <- d$y - model.matrix(y ~ ., d) %*% coef(q); r * (q$tau - (r < 0))}))"
    peers = [
        Peer(
            f"rq {each}",
            "R",
            "library(quantreg)",
            f"lapply({taus}, \\(tau) rq(y ~ ., tau, d, method = '{each}'))",
            answer,
        )
        for each in methods
    ]
    model = {"kind": "quantile", "formula": "y ~ .", "probabilities": probabilities}
    return Workload(f"quantile_{name}", simulate, model, peers, statistic="loss", **fields)


WORKLOADS = [
    against_rq("median", skewed_outcome, [0.5], ["fn", "pfn"]),
    against_rq("five", skewed_outcome, [0.1, 0.25, 0.5, 0.75, 0.9], ["pfn"]),
    against_rq("big_factor", by_firm, [0.75], ["sfn"], is_linear=False),
    # The peer's restarts are random, and it sometimes stops at breakpoints with a larger loss than ours.
    Workload(
        "quantile_segmented_mean",
        partial(bent, 30_000),
        {"kind": "segmented", "formula": "y ~ x + z", "breakpoints": 2},
        [Peer("segmented", "R", "library(segmented)", "segmented(lm(y ~ x + z, d), ~x, npsi = 2)", "deviance(fit)")],
        statistic="loss",
    ),
    Workload(
        "quantile_segmented_median",
        partial(bent, 2000),
        {"kind": "segmented", "formula": "y ~ x + z", "probabilities": [0.5]},
        [
            Peer(
                "segmented",
                "R",
                "library(segmented); library(quantreg)",
                "line <- rq(y ~ x + z, data = d, method = 'fn')\n"
                "segmented.default(line, ~x, control = seg.control(fn.obj = 'x$rho'))",
                "fit$rho",
            )
        ],
        statistic="loss",
    ),
    Workload(
        "quantile_process", partial(bent, 300), {"kind": "quantile_process", "formula": "y ~ x"}, statistic="loss"
    ),
]
