"""Mixed models."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels


def slopes(generator, scale):
    n_rows, n_groups = int(500_000 * scale), int(50_000 * scale)
    (codes, g), x = levels(generator, n_groups, n_rows, skew=0.3), generator.normal(1, 1, n_rows)
    effects = generator.multivariate_normal([2, 0.5], [[1.2, 0.15], [0.15, 0.2]], n_groups)[codes]
    return pl.DataFrame({"y": effects[:, 0] + effects[:, 1] * x + generator.normal(0, 0.9, n_rows), "x": x, "g": g})


def _crossed(generator, scale, n_second):
    n_rows = int(100_000 * scale)
    columns = {"x": generator.standard_normal(n_rows), "z": generator.random(n_rows)}
    eta = 0.5 * columns["x"] - 0.7 * columns["z"]
    for name, count, sd in (("a", 4000, 0.8), ("b", n_second, 0.4)):
        codes, columns[name] = levels(generator, count, n_rows)
        eta += generator.normal(0, sd, count)[codes]
    return columns, eta


def crossed(generator, scale):
    columns, eta = _crossed(generator, scale, 1250)
    return pl.DataFrame({"y": generator.normal(eta, 1.1), **columns})


def crossed_binary(generator, scale):
    columns, eta = _crossed(generator, scale, 100)
    return pl.DataFrame({"y": generator.binomial(1, expit(eta)), **columns})


def schools(generator, scale):
    """Ten visits of each pupil, in classes in schools, with responses of several families."""
    n_rows = 10 * int(5000 * scale)
    pupil, visit = np.divmod(np.arange(n_rows), 10)
    x, z, own = generator.gamma(2, 0.5, n_rows), generator.random(n_rows), generator.normal(0, 0.4, (3, n_rows // 10))
    drift = generator.standard_normal((10, n_rows // 10))
    for at in range(1, 10):
        drift[at] = 0.7 * drift[at - 1] + 0.7 * drift[at]
    eta = 0.3 * x - 0.4 * z + own[0, pupil] + own[1, pupil] * (x - 1) / 2 + own[2, pupil] * z
    eta += generator.normal(0, 0.3, n_rows)[pupil // 5] + generator.normal(0, 0.3, n_rows)[pupil // 20]
    responses = {
        "y": generator.normal(eta + 0.6 * drift[visit, pupil], 0.7),
        "passed": generator.binomial(1, expit(eta - 2.5)),
        "count": generator.negative_binomial(3, 3 / (3 + np.exp(eta + 1))),
    }
    groups = {"pupil": pupil, "room": pupil // 5, "school": pupil // 20, "visit": visit}
    return pl.DataFrame({**responses, "x": x, "z": z, **groups}).filter(generator.random(n_rows) < 0.9)


def _mixed(name, formula, peers, family="gaussian", **fields):
    model = {"kind": "regression", "formula": formula, "family": family, **fields}
    return Workload(f"mixed_{name}", schools, model, peers)


def _lmer(formula):
    control = "lmerControl(calc.derivs = FALSE)"
    return Peer("lme4 lmer", "R", "library(lme4)", f"lmer({formula}, d, control = {control})", "logLik(fit)")


def _tmb(formula, options):
    setup = "library(glmmTMB); d$visit <- factor(d$visit)"
    return Peer("glmmTMB", "R", setup, f"glmmTMB({formula}, d, {options})", "logLik(fit)")


def _mmrm(structure):
    setup = "library(mmrm); d$visit <- factor(d$visit); d$pupil <- factor(d$pupil)"
    return Peer("mmrm", "R", setup, f"mmrm(y ~ x + z + {structure}(visit | pupil), d)", "logLik(fit)")


def _gpboost(likelihood):
    setup = """
import gpboost
groups, X = np.c_[d.a.cat.codes, d.b.cat.codes], np.c_[np.ones(len(d)), d.x, d.z]
def run():
    model = gpboost.GPModel(group_data=groups, likelihood="%s")
    model.fit(y=d.y.to_numpy(), X=X)
    return model
"""
    return Peer("GPBoost", "Python", setup % likelihood, "run()", "-fit.get_current_neg_log_likelihood()")


_SLOPES, _CROSSED = "y ~ x + (1 + x|g)", "y ~ x + z + (1|a) + (1|b)"
_MIXEDLM = Peer(
    "mixedlm-rs",
    "Python",
    "import mixedlm_rs",
    "mixedlm_rs.mixedlm('y ~ x', d, groups=d.g, re_formula='~x').fit()",
    "fit.llf",
)

_ONE, _NESTED, _THREE = (f"y ~ x + z + ({bar})" for bar in ("1|pupil", "1|school/room/pupil", "x + z|pupil"))
_PASSED, _COUNT, _POISSON = "passed ~ x + z + (1|room)", "count ~ x + z + (1|pupil)", "count ~ x + z + (x|pupil)"
_PREDICT = Peer(
    "lme4 predict", "R", f"library(lme4); model <- lmer({_NESTED}, d)", "predict(model, d)", "mean(abs(fit))"
)

WORKLOADS = [
    _mixed("intercepts", _ONE, [_lmer(_ONE)]),
    _mixed("nested", _NESTED, [_lmer(_NESTED)]),
    _mixed("three_effects", _THREE, [_lmer(_THREE)]),
    _mixed("rare_events", _PASSED, [_tmb(_PASSED, "binomial")], "binomial"),
    _mixed("poisson_slopes", _POISSON, [_tmb(_POISSON, "poisson")], "poisson"),
    _mixed("negative_binomial", _COUNT, [_tmb(_COUNT, "nbinom2")], "negative_binomial"),
    _mixed("process", "y ~ x + z + ar1(visit|pupil)", [_tmb("y ~ x + z + ar1(0 + visit|pupil)", "REML = TRUE")]),
    _mixed("unstructured", "y ~ x + z", [_mmrm("us")], residual_covariance="us(visit|pupil)"),
    _mixed("ar1_errors", "y ~ x + z", [_mmrm("ar1")], residual_covariance="ar1(visit|pupil)"),
    Workload(
        "mixed_predict",
        schools,
        {"kind": "regression", "formula": _NESTED},
        [_PREDICT],
        statistic=lambda prediction: prediction.rows["estimate"].abs().mean(),
        prediction={},
    ),
    Workload("lmm_slopes", slopes, {"kind": "regression", "formula": _SLOPES}, [_MIXEDLM], 2),
    Workload(
        "lmm_crossed",
        crossed,
        {"kind": "regression", "formula": _CROSSED, "estimator": {"type": "ml"}},
        [_gpboost("gaussian")],
        2,
    ),
    Workload(
        "glmm",
        crossed_binary,
        {"kind": "regression", "formula": _CROSSED, "family": "binomial"},
        [_gpboost("bernoulli_logit")],
        4,
    ),
]
