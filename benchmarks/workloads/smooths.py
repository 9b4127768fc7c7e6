"""Surfaces, other bases, and many smooths at once."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels
from benchmarks.workloads.additive import bam
from core.data import Data


def surface(generator, scale):
    n_rows = int(100_000 * scale)
    u, v = generator.random(n_rows), generator.beta(1.5, 2, n_rows)
    peak = np.exp(-80 * ((u - 0.3) ** 2 + (v - 0.6) ** 2))
    mean = np.sin(6 * u + generator.random()) * np.cos(9 * v) + 1.5 * peak + 0.3 * np.sin(25 * u * v)
    return pl.DataFrame({"y": mean + generator.normal(0, 0.5, n_rows), "u": u, "v": v})


def thirty(generator, scale):
    """A third of the covariates bend, a third are straight, and a third do nothing."""
    x = generator.beta(2, 5, (30, int(50_000 * scale)))
    mean = sum(np.sin((3 + at) * x[at]) / 2 for at in range(10)) + x[10:20].sum(axis=0)
    return pl.DataFrame({"y": generator.normal(mean), **{f"x{at}": each for at, each in enumerate(x)}})


def visits(generator, scale):
    """Skewed covariates, a daily cycle, clinics, subjects, and responses of several families."""
    n_rows = int(100_000 * scale)
    x, z, hour = generator.lognormal(0, 0.6, n_rows), generator.beta(1, 3, n_rows), 24 * generator.random(n_rows)
    (clinics, clinic), (subjects, subject) = levels(generator, 8, n_rows), levels(generator, 40, n_rows)
    eta = np.log(x) + 0.5 * np.sin(6 * z + clinics) + 0.3 * np.cos(np.pi * hour / 12) + np.sin(subjects + 2 * z) / 3
    responses = {
        "y": generator.normal(eta),
        "event": generator.binomial(1, expit(eta - 4)),
        "count": generator.negative_binomial(2, 2 / (2 + np.exp(eta))),
    }
    return pl.DataFrame({**responses, "x": x, "z": z, "hour": hour, "clinic": clinic, "subject": subject})


def lattice(generator, scale):
    side = round(30 * scale**0.5)
    cells = np.arange(side**2).reshape(side, side)
    pairs = np.hstack([[cells[1:].ravel(), cells[:-1].ravel()], [cells[:, 1:].ravel(), cells[:, :-1].ravel()]])
    region, names = np.repeat(cells.ravel(), 10), pl.Series([f"R{at:05}" for at in range(side**2)])
    x = generator.standard_normal(len(region))
    y = generator.poisson(np.exp(np.sin(region // side / 4) * np.cos(region % side / 3) + 0.2 * x))
    borders = pl.DataFrame({"region": names.gather(pairs[0]), "neighbour": names.gather(pairs[1])})
    return Data(pl.DataFrame({"y": y, "x": x, "region": names.gather(region)}), {"borders": borders})


def _additive(name, simulate, formula, family="gaussian", r_family=None, **options):
    model = {"kind": "regression", "formula": formula.replace("'", '"'), "family": family}
    return Workload(f"smooth_{name}", simulate, model, [bam(formula, r_family or family, 1)], **options)


def _predicting(name, kind, answer):
    # A discrete fit centres its smooths over the distinct values, so its terms have other errors.
    setup = f"library(mgcv); model <- bam({_PLAIN}, data = d, discrete = {'FALSE' if kind == 'terms' else 'TRUE'})"
    peer = Peer("mgcv predict.bam", "R", setup, f"predict(model, d, '{kind}', se.fit = TRUE)", answer)
    model = {"kind": "regression", "formula": _PLAIN.replace("'", '"')}
    return Workload(name, visits, model, [peer], statistic=mean_error, prediction={"type": kind})


def mean_error(prediction):
    """mgcv does not centre a factor's term, as we and `predict.lm` do."""
    rows = prediction.rows
    return rows.filter(pl.col("term") != "clinic" if "term" in rows else True)["std_error"].mean()


_PLAIN = "y ~ s(x, bs='ps', k=20) + s(z, bs='cr', k=20) + s(hour, bs='cc', k=12) + clinic"
_FIELD = Peer(
    "mgcv bam",
    "R",
    "library(mgcv); to <- lapply(borders, factor, levels(d$region)); "
    "nb <- split(c(as.integer(to[[2]]), as.integer(to[[1]])), c(to[[1]], to[[2]]))",
    "bam(y ~ x + s(region, bs = 'mrf', xt = list(nb = nb)), poisson, d, discrete = TRUE, nthreads = 2)",
    "logLik(fit)",
)
_SPATIAL_PLUS = {
    "kind": "spatial_plus",
    "formula": "y ~ x",
    "family": "poisson",
    "region": "region",
    "neighbours": "borders",
    "covariates": ["x"],
}
_SCAM = Peer(
    "scam", "R", "library(scam)", "scam(y ~ s(x, bs = 'mpi', k = 20) + s(z, bs = 'ps'), data = d)", "logLik(fit)"
)

WORKLOADS = [
    _additive("thirty", thirty, "y ~ " + " + ".join(f"s(x{at}, bs='ps', k=20)" for at in range(30)), small=0.05),
    _additive("cubic_cyclic", visits, _PLAIN),
    _additive("thin_plate", visits, "y ~ s(x, bs='tp', k=20) + s(z, bs='tp', k=20)"),
    _additive("thin_plate_2d", visits, "y ~ s(x, z, bs='tp', k=60)"),
    _additive("by_factor", visits, "y ~ clinic + s(x, bs='ps', k=20) + s(z, by=clinic, bs='ps', k=20)"),
    _additive("random_curves", visits, "y ~ s(x, bs='ps', k=20) + s(z, subject, bs='fs', k=8, xt='cr')"),
    _additive("adaptive", visits, "y ~ s(x, bs='ad', k=40)"),
    _additive("tensor_3d", visits, "y ~ te(x, z, hour, bs='cr', k=6)"),
    _additive("rare_events", visits, _PLAIN.replace("y ~", "event ~"), "binomial", small=0.05),
    _additive("negative_binomial", visits, _PLAIN.replace("y ~", "count ~"), "negative_binomial", "nb()"),
    Workload(
        "smooth_markov_field",
        lattice,
        {"kind": "regression", "formula": 'y ~ x + s(region, bs="mrf", xt="borders")', "family": "poisson"},
        [_FIELD],
        small=0.1,
        is_linear=False,
    ),
    Workload(
        "smooth_monotone",
        visits,
        {"kind": "regression", "formula": 'y ~ s(x, shape="increasing") + s(z, k=10)'},
        [_SCAM],
    ),
    Workload("smooth_spatial_plus", lattice, _SPATIAL_PLUS, small=0.1, is_linear=False),
    Workload("smooth_single_index", visits, {"kind": "regression", "formula": "y ~ si(x, z, hour)"}),
    _predicting("smooth_predict", "response", "mean(fit$se.fit)"),
    _predicting("smooth_predict_terms", "terms", "mean(fit$se.fit[, -1])"),
    Workload(
        "surface",
        surface,
        {"kind": "regression", "formula": "y ~ te(u, v, k=c(40, 40))"},
        # With np = FALSE, which is our penalty, bam 1.9-4 stops with an error at this size.
        [bam("y ~ te(u, v, bs = 'ps', k = c(40, 40))", "gaussian")],
        10,
    ),
]
