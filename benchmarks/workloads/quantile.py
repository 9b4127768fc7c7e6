"""Quantile regression. The peer's time is without standard errors, and ours is with them."""

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload


def skewed_outcome(generator, scale):
    n_rows = int(100_000 * scale)
    x = generator.standard_normal((n_rows, 10)) + generator.standard_normal((n_rows, 1))
    y = x @ generator.normal(0, 0.5, 10) + np.exp(0.2 * x[:, 0]) * generator.gamma(2, size=n_rows)
    return pl.DataFrame({"y": y, **{f"x{at}": column for at, column in enumerate(x.T)}})


def workload(name, probabilities):
    call = f"rq(y ~ ., tau = c({', '.join(map(str, probabilities))}), data = d, method = 'fn')"
    model = {"kind": "quantile", "formula": "y ~ .", "probabilities": probabilities}
    return Workload(
        name, skewed_outcome, model, [Peer("rq fn", "R", "library(quantreg)", call, "sum(fit$rho)")], statistic="loss"
    )


WORKLOADS = [workload("median", [0.5]), workload("quantiles", [0.1, 0.25, 0.5, 0.75, 0.9])]
