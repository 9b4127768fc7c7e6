"""Awkward fixed parts: huge factors, interactions, weights and missing values."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels


def survey(generator, scale):
    """Skewed covariates, some of them missing, with weights."""
    n_rows = int(1_000_000 * scale)
    x = generator.lognormal(0, 1, (8, n_rows))
    (first, region), (second, job) = levels(generator, 12, n_rows, 1), levels(generator, 6, n_rows)
    y = np.log(x).sum(axis=0) + 0.1 * first * x[0] + np.sin(first * second) + generator.normal(0, 2, n_rows)
    x[generator.random(x.shape) < 0.01] = np.nan
    columns = {"y": y, "region": region, "job": job, "w": generator.gamma(2, 1, n_rows)}
    return pl.DataFrame({**columns, **{f"x{at}": each for at, each in enumerate(x)}}, nan_to_null=True)


def shops(generator, scale):
    """100 rows for each of up to 5,000 shops."""
    n_rows = int(500_000 * scale)
    (codes, shop), (weeks, week) = levels(generator, n_rows // 100, n_rows, 0.3), levels(generator, 52, n_rows)
    price, stock = generator.gamma(3, 0.3, n_rows), generator.exponential(1, n_rows)
    eta = generator.normal(0, 0.4, n_rows // 100)[codes] + 0.2 * np.sin(weeks / 8) - 0.4 * price + 0.1 * stock
    responses = {"y": generator.normal(eta), "sold": generator.poisson(np.exp(eta + 1))}
    return pl.DataFrame({**responses, "price": price, "stock": stock, "shop": shop, "week": week})


def employees(generator, scale):
    """Two large factors that cross."""
    n_rows = int(100_000 * scale)
    (people, person), (firms, firm) = (levels(generator, n_rows // each, n_rows) for each in (20, 100))
    tenure = generator.exponential(1, n_rows)
    y = generator.normal(np.sin(people) + np.cos(firms) + 0.1 * tenure)
    return pl.DataFrame({"y": y, "tenure": tenure, "person": person, "firm": firm})


def rare(generator, scale):
    n_rows = int(500_000 * scale)
    x, (codes, g) = generator.standard_t(4, (12, n_rows)), levels(generator, 8, n_rows)
    y = generator.binomial(1, expit(0.3 * x[:4].sum(axis=0) + 0.1 * codes - 5.5))
    return pl.DataFrame({"y": y, "g": g, **{f"x{at}": each for at, each in enumerate(x)}})


def wide(generator, scale):
    n_rows = int(50_000 * scale)
    x = generator.standard_normal((300, n_rows)) + generator.standard_normal(n_rows)
    return pl.DataFrame({"y": generator.normal(x[:20].sum(axis=0)), **{f"x{at}": each for at, each in enumerate(x)}})


def _regression(formula, **fields):
    return {"kind": "regression", "formula": formula, **fields}


def _fixest(function, formula, errors="'iid'"):
    call = f"{function}({formula}, d, vcov = {errors}, notes = FALSE)"
    return Peer(f"fixest {function}", "R", "library(fixest); setFixest_nthreads(0)", call, "logLik(fit)")


_SURVEY = "y ~ region * x0 + region * job + " + " + ".join(f"log(x{at})" for at in range(8))
_LM = Peer("lm", "R", "", f"summary(model <- lm({_SURVEY}, d, weights = w))", "logLik(model)")
_FASTGLM = Peer(
    "fastglm",
    "R",
    "library(fastglm)",
    "fastglm(model.matrix(y ~ ., d), d$y, family = binomial(), method = 2)",
    "-fit$deviance / 2",
)
_WIDE = "y ~ " + " + ".join(f"x{at}" for at in range(300))

WORKLOADS = [
    Workload("design_weights_missing", survey, _regression(_SURVEY, weights="w"), [_LM], small=0.005),
    Workload(
        "design_5000_levels",
        shops,
        _regression("y ~ price + stock + week + shop"),
        [_fixest("feols", "y ~ price + stock | week + shop")],
    ),
    Workload(
        "design_5000_levels_poisson",
        shops,
        _regression("sold ~ price + stock + week + shop", family="poisson"),
        [_fixest("fepois", "sold ~ price + stock | week + shop")],
    ),
    Workload(
        "design_5000_clusters",
        shops,
        _regression("y ~ price + stock + week + shop", covariance="cluster", cluster="shop"),
        [_fixest("feols", "y ~ price + stock | week + shop", "~shop")],
    ),
    Workload(
        "design_two_large_factors",
        employees,
        _regression("y ~ tenure + person + firm"),
        [_fixest("feols", "y ~ tenure | person + firm", "'iid', fixef.rm = 'none'")],
        is_linear=False,
    ),
    Workload("design_5000_levels_smooth", shops, _regression("sold ~ s(price) + week + shop", family="poisson")),
    Workload("design_rare_events", rare, _regression("y ~ .", family="binomial"), [_FASTGLM]),
    Workload("design_300_columns", wide, _regression(_WIDE), [_fixest("feols", _WIDE)]),
]
