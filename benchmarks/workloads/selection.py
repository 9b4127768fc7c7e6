"""Penalty paths, boosting, graphs and rankings."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels


def sparse_signal(generator, n_rows, n_columns):
    """Neighbouring columns are correlated, every seventh is skewed, and up to 25 matter."""
    x, count = generator.standard_normal((n_columns, n_rows)), min(25, n_columns // 2)
    for column in range(1, n_columns):
        x[column] = 0.5 * x[column - 1] + np.sqrt(0.75) * x[column]
    x[::7] = np.exp(x[::7] / 2)
    eta = generator.normal(0, 0.5, count) @ x[generator.choice(n_columns, count, replace=False)]
    return eta - eta.mean(), {f"x{at}": column for at, column in enumerate(x)}


def response(generator, family, eta):
    if family == "cox":
        times, limits = generator.exponential(1000 * np.exp(-eta / 2)), generator.uniform(0, 2000, len(eta))
        return {"time": np.ceil(np.minimum(times, limits)), "status": 1 * (times < limits)}
    if family == "poisson":
        return {"y": generator.poisson(np.exp(eta / 3 - 2))}
    return {"y": generator.binomial(1, expit(eta - 0.5)) if family == "binomial" else generator.normal(eta, 2)}


def tall(family, n_rows, n_columns, generator, scale):
    eta, columns = sparse_signal(generator, int(n_rows * scale), n_columns)
    return pl.DataFrame(response(generator, family, eta) | columns)


def wide(family, n_rows, n_columns, generator, scale):
    return tall(family, n_rows, int(n_columns * scale), generator, 1)


def factors(generator, scale):
    """Twenty factors of eight levels, of which four matter."""
    n_rows = int(20_000 * scale)
    drawn = [levels(generator, 8, n_rows) for _ in range(20)]
    eta = sum(generator.normal(0, 0.6, 8)[codes] for codes, _ in drawn[:4])
    return pl.DataFrame(response(generator, "binomial", eta) | {f"g{at}": each for at, (_, each) in enumerate(drawn)})


def curves(generator, scale):
    n_rows = int(50_000 * scale)
    x = [generator.random(n_rows) if at % 3 else generator.beta(2, 4, n_rows) for at in range(20)]
    mean = np.sin(2 * np.pi * x[0]) + 4 * (x[1] - 0.5) ** 2 + np.exp(-30 * (x[2] - 0.4) ** 2) + x[3] + np.sqrt(x[4])
    return pl.DataFrame({"y": generator.normal(mean), **{f"x{at}": column for at, column in enumerate(x)}})


def matches(generator, scale):
    n_rows, names = int(4000 * scale), pl.Series([f"T{at:02}" for at in range(30)])
    home, abilities = generator.integers(30, size=n_rows), generator.integers(4, size=30) / 2
    away = (home + generator.integers(1, 30, n_rows)) % 30
    won = generator.binomial(1, expit(0.3 + abilities[home] - abilities[away]))
    return pl.DataFrame({"home": names.gather(home), "away": names.gather(away), "won": won})


def few_factors(generator, scale):
    """The levels of each have three distinct effects."""
    n_rows = int(10_000 * scale)
    drawn = [levels(generator, count, n_rows) for count in (4, 6, 10)]
    y = generator.normal(sum(0.4 * (codes % 3) for codes, _ in drawn))
    return pl.DataFrame({"y": y, **{f"f{at}": labels for at, (_, labels) in enumerate(drawn)}})


def grouped(generator, scale):
    frame = tall("gaussian", 10_000, 20, generator, scale)
    codes, labels = levels(generator, len(frame) // 20, len(frame))
    return frame.with_columns(y=frame["y"] + generator.normal(size=codes.max() + 1)[codes], g=labels)


def _model(family, kind="penalized", **options):
    formula = "Surv(time, status) ~ ." if family == "cox" else "y ~ ."
    return {"kind": "regression", "formula": formula, "family": family, "estimator": {"type": kind, **options}}


def _gain(result):
    """The log-likelihood gained by the path's 25th lambda, which does not depend on the folds."""
    values = result.tables["path"]["log_likelihood"]
    return values[24] - values[0]


def _path(name, shape, family, n_rows, n_columns, *, validated=True, alpha=1, small=0.02):
    """Beside glmnet, whose matrix is made before the clock starts."""
    made = "x <- as.matrix(d[grep('^x', names(d))]); y <- "
    made += "survival::Surv(d$time, d$status)" if family == "cox" else "d$y"
    call, ties = "cv.glmnet" if validated else "glmnet", ", cox.ties = 'efron'" * (family == "cox")
    gain = "-nobs / 2 * log(1 - dev.ratio[25])" if family == "gaussian" else "nulldev * dev.ratio[25] / 2"
    peer = Peer(
        call,
        "R",
        f"library(glmnet); {made}",
        f"{call}(x, y, family = '{family}', alpha = {alpha}{ties})",
        f"with(fit{'$glmnet.fit' * validated}, {gain})",
    )
    options = {"penalty": "elastic_net", "alpha": alpha} if alpha < 1 else {}
    model = _model(family, select="cv" if validated else "bic", **options)
    return Workload(name, partial(shape, family, n_rows, n_columns), model, [peer], statistic=_gain, small=small)


def _other_path(penalty, simulate, *peers, **options):
    return Workload(f"path_{penalty}", simulate, _model("gaussian", penalty=penalty, **options), peers, small=0.05)


def _training_deviance(result):
    return result.tables["path"]["deviance"][-1]


_GLMNET = Peer(
    "cv.glmnet", "R", "library(glmnet)", "cv.glmnet(as.matrix(d[-1]), d$y, family = 'binomial')", "min(fit$cvm)"
)
_GRPREG = Peer(
    "grpreg",
    "R",
    "library(grpreg); x <- model.matrix(y ~ ., d)",
    "grpreg(x[, -1], d$y, attr(x, 'assign')[-1], family = 'binomial')",
    "(fit$deviance[1] - fit$deviance[25]) / 2",
)
_SMURF = Peer(
    "smurf",
    "R",
    "library(smurf)",
    "glmsmurf(y ~ "
    + " + ".join(f"p(f{at}, pen = 'gflasso')" for at in range(3))
    + ", gaussian(), d, lambda = 'cv.dev', "
    "control = list(k = 10, ncores = 1))",
    "-nrow(d) / 2 * (log(2 * pi * deviance(fit) / nrow(d)) + 1)",
)
_BOOSTING = {
    "kind": "regression",
    "formula": "y ~ " + " + ".join(f"s(x{at})" for at in range(20)),
    "estimator": {"type": "boosting", "iterations": 1000},
}
_MBOOST = Peer(
    "mboost",
    "R",
    "library(mboost)",
    "mboost(y ~ " + " + ".join(f"bbs(x{at}, knots = 16)" for at in range(20)) + ", d, control = boost_control(1000))",
    "sqrt(mean(resid(fit)^2))",
)
_GLMBOOST = Peer(
    "glmboost",
    "R",
    "library(mboost); x <- cbind(1, as.matrix(d[-1]))",
    "glmboost(x, d$y, family = Poisson(), control = boost_control(500))",
    "mean(poisson()$dev.resids(d$y, exp(fitted(fit)), 1))",
)
_VALIDATED_GLMBOOST = Peer(
    "glmboost and cvrisk",
    "R",
    "library(mboost); x <- cbind(1, as.matrix(d[-1]))",
    "model <- glmboost(x, d$y, control = boost_control(300)); "
    "cvrisk(model, cv(model.weights(model), 'kfold'), mc.cores = 2)",
    "mean(resid(model[50])^2)",
)
_CORRELATIONS = Peer(
    "cor and p.adjust",
    "R",
    "x <- as.matrix(d)",
    "r <- cov2cor(crossprod(scale(x))); r <- r[upper.tri(r)]; "
    "sum(p.adjust(pbeta(r^2, 0.5, nrow(x) / 2 - 1, lower.tail = FALSE), 'BH') <= 0.05)",
    "fit",
)
_PAIRS = [[f"x{at}", f"x{at + 25}"] for at in range(25)]
_RANKING = {"kind": "ranking", "first": "home", "second": "away", "formula": "won ~ 1", "select": "bic"}

WORKLOADS = [
    Workload("lasso", partial(tall, "binomial", 20_000, 500), _model("binomial"), [_GLMNET], 3, "cv_deviance"),
    Workload("boosting", curves, _BOOSTING, [_MBOOST], 20, "sigma"),
    _path("path_gaussian", tall, "gaussian", 20_000, 50),
    _path("path_rare_counts", tall, "poisson", 10_000, 30, alpha=0.5),
    _path("path_wide", wide, "binomial", 500, 10_000, validated=False),
    _path("path_wide_folds", wide, "binomial", 200, 4000, small=0.1),
    _path("path_wide_cox", wide, "cox", 300, 2000, validated=False, small=0.2),
    Workload(
        "path_groups",
        factors,
        _model("binomial", penalty="group_lasso", select="bic"),
        [_GRPREG],
        None,
        _gain,
        small=0.05,
    ),
    Workload(
        "path_ridge",
        partial(tall, "binomial", 10_000, 50),
        _model("binomial", penalty="ridge"),
        [replace(_GLMNET, call=_GLMNET.call.replace("family", "alpha = 0, family"))],
        statistic="cv_deviance",
        small=0.1,
    ),
    _other_path("adaptive_lasso", partial(tall, "gaussian", 20_000, 50)),
    _other_path("exclusive_lasso", partial(tall, "gaussian", 20_000, 50), groups=_PAIRS),
    _other_path("generalized_lasso", few_factors, _SMURF),
    _other_path("fused_group_lasso", few_factors),
    Workload("path_mixed", grouped, _model("gaussian", select="bic") | {"formula": "y ~ . - g + (1|g)"}, small=0.05),
    Workload(
        "boost_counts",
        partial(tall, "poisson", 10_000, 50),
        _model("poisson", "boosting", iterations=500),
        [_GLMBOOST],
        statistic=_training_deviance,
    ),
    Workload(
        "boost_folds",
        partial(tall, "gaussian", 3000, 50),
        _model("gaussian", "boosting", iterations=300, stop="cv"),
        [_VALIDATED_GLMBOOST],
        statistic=lambda result: result.tables["path"]["deviance"][49],
        small=0.1,
    ),
    Workload(
        "sparse_graph",
        lambda generator, scale: pl.DataFrame(sparse_signal(generator, int(5000 * scale), 300)[1]),
        {"kind": "graph_selection"},
        [_CORRELATIONS],
        statistic="n_edges",
    ),
    Workload("sparse_ranking", matches, _RANKING, small=0.1),
]
