"""Analyses of finished fits. A peer's own fit is made in its setup, and is not timed."""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels
from core.numerics.threads import CORES


def survey(n_rows, n_sites, generator, scale):
    """Skewed covariates, missing values, unequal sites, and a response of each type."""
    n_rows = max(int(n_rows * scale), 300)
    age, income, dose = generator.gamma(9, 5, n_rows), generator.lognormal(0, 0.7, n_rows), generator.random(n_rows)
    (arm, arms), (region, regions) = levels(generator, 3, n_rows), levels(generator, 8, n_rows)
    site, sites = levels(generator, n_sites := min(n_sites, n_rows // 60), n_rows, 0.3)
    eta = 0.02 * (age - 45) + 0.3 * np.log(income) + 0.2 * arm + 0.05 * region + 0.3 * np.sin(6 * dose)
    eta += generator.normal(0, 0.3, n_sites)[site]
    return pl.DataFrame(
        {
            "score": eta + generator.standard_normal(n_rows),
            "event": generator.binomial(1, expit(eta - 1)),
            "visits": generator.poisson(np.exp(eta + 0.5)),
            "age": age,
            "income": pl.Series(income).scatter(np.arange(0, n_rows, 50), None),
            "dose": dose,
            "arm": arms,
            "region": regions,
            "site": sites,
            "day": generator.permutation(n_rows),
        }
    )


def regression(formula, family="gaussian"):
    return {"kind": "regression", "formula": formula, "family": family}


def cell(table, column, row=0):
    return lambda result: result.tables[table][column][row]


def timed(name, size, fit, analysis, statistic, peer=None, **fields):
    """`size` is the rows and sites, `fit` our model and R's call for it, and `peer` a package, a call and an answer."""
    model, call = fit
    peers = []
    if peer:
        package, timed_call, answer = peer
        setup = f"library({package}); d <- na.omit(d); m <- {call}"
        peers = [Peer(package, "R", setup, timed_call, answer)]
    simulate = partial(survey, *size)
    return Workload(f"analysis_{name}", simulate, model, peers, statistic=statistic, analysis=analysis, **fields)


def glm(formula, family):
    return regression(formula, family), f"glm({formula}, {family}, d)"


def lm(formula):
    return regression(formula), f"lm({formula}, d)"


def lmer(formula):
    return regression(formula), f"lmerTest::lmer({formula}, d)"


TERMS = "age + log(income) + dose + arm * region"
LOGISTIC, POISSON = glm(f"event ~ {TERMS}", "binomial"), glm("visits ~ age + log(income) + dose + arm", "poisson")
BY_SITE = "age + log(income) + arm + site"
MIXED = lmer(f"score ~ {TERMS} + (1 | site)")
SMALLER = lmer("score ~ age + log(income) + (1 | site)")
SMOOTHS = "visits ~ s(age, bs='ps') + s(income, bs='ps') + s(dose, bs='ps') + arm"
ADDITIVE = regression(SMOOTHS, "poisson"), f"mgcv::bam({SMOOTHS}, poisson, d, discrete = TRUE)"
REFIT = "function(d, rows) coef(glm(formula(m), poisson, d[rows, ]))"
ENVELOPE = """sapply(simulate(m, 99), function(y) {
  mu <- glm.fit(model.matrix(m), y, family = poisson())$fitted.values
  sort(abs(qnorm(ppois(y, mu) - runif(length(y)) * dpois(y, mu))))
})"""

WORKLOADS = [
    timed(
        "anova_glm",
        (40_000, 5),
        LOGISTIC,
        {"kind": "anova"},
        cell("anova", "statistic"),
        ("car", "Anova(m)", "fit[1, 1]"),
    ),
    timed(
        "anova_big_factor",
        (8_000, 100),
        glm(f"visits ~ {BY_SITE}", "poisson"),
        {"kind": "anova"},
        cell("anova", "statistic", 3),
        ("car", "Anova(m)", "fit[4, 1]"),
    ),
    timed(
        "anova_type_3",
        (40_000, 600),
        lm(f"score ~ {BY_SITE}"),
        {"kind": "anova", "type": 3},
        cell("anova", "statistic", 3),
        ("car", "Anova(m, type = 3)", "fit[5, 3]"),
    ),
    timed(
        "anova_mixed",
        (50_000, 800),
        MIXED,
        {"kind": "anova"},
        cell("anova", "statistic", 3),
        ("lmerTest", "anova(m, type = 2)", "fit[4, 5]"),
    ),
    timed(
        "means",
        (20_000, 60),
        lm(f"score ~ {BY_SITE} + region"),
        {"kind": "marginal_means", "terms": ["site"]},
        cell("contrasts", "upper"),
        ("emmeans", "summary(pairs(emmeans(m, 'site')), infer = TRUE)", "fit$upper.CL[1]"),
    ),
    timed(
        "means_mixed",
        (50_000, 800),
        MIXED,
        {"kind": "marginal_means", "terms": ["arm"], "by": ["region"], "contrasts": "control", "adjust": "mvt"},
        cell("contrasts", "std_error"),
        (
            "emmeans",
            "e <- emmeans(m, ~ arm | region, lmer.df = 'satterthwaite', lmerTest.limit = Inf)\n"
            "summary(contrast(e, 'trt.vs.ctrl', adjust = 'mvt'), infer = TRUE)",
            "fit$SE[1]",
        ),
    ),
    timed(
        "effects",
        (2_500, 5),
        LOGISTIC,
        {"kind": "marginal_effects"},
        cell("effects", "std_error"),
        ("marginaleffects", "avg_slopes(m)", "fit$std.error[fit$term == 'age']"),
        small=0.25,
    ),
    timed(
        "effects_smooths",
        (3_000, 5),
        ADDITIVE,
        {"kind": "marginal_effects", "by": ["region"]},
        cell("predictions", "estimate"),
        ("marginaleffects", "avg_slopes(m, by = 'region')", "mean(fitted(m)[d$region == 'L000000'])"),
    ),
    timed(
        "effects_big_factor",
        (30_000, 100),
        glm(f"visits ~ {BY_SITE}", "poisson"),
        {"kind": "marginal_effects"},
        cell("effects", "estimate"),
        is_linear=False,
    ),
    timed(
        "subgroups",
        (40_000, 5),
        glm("event ~ age + log(income) + arm", "binomial"),
        {"kind": "subgroups", "treatment": "arm", "by": ["region", "dose > 0.5"]},
        cell("interactions", "statistic"),
        (
            "stats",
            "lapply(c('region', 'I(dose > 0.5)'), function(g) "
            "anova(update(m, paste('~ . +', g)), update(m, paste('~ . + arm *', g))))",
            "fit[[1]]$Deviance[2]",
        ),
    ),
    timed(
        "compare",
        (50_000, 800),
        (MIXED[0], f"{MIXED[1]}; small <- {SMALLER[1]}"),
        {"kind": "compare"},
        cell("comparison", "statistic"),
        ("lmerTest", "anova(m, small)", "fit$Chisq[2]"),
        beside=[SMALLER[0]],
    ),
    timed(
        "pool",
        (5_000, 80),
        lm(f"score ~ {BY_SITE}"),
        {"kind": "pool"},
        cell("coefficients", "std_error", 1),
        ("mice", "summary(pool(rep(list(m), 10)))", "fit$std.error[2]"),
        beside=[regression(f"score ~ {BY_SITE}")] * 9,
    ),
    timed(
        "cross_validation",
        (50_000, 5),
        POISSON,
        {"kind": "cross_validation"},
        "rmse",
        ("boot", "cv.glm(d, m, K = 10)", "sqrt(fit$delta[1])"),
    ),
    timed("cross_validation_mixed", (20_000, 300), MIXED, {"kind": "cross_validation"}, "rmse"),
    timed(
        "bootstrap",
        (1_000, 5),
        POISSON,
        {"kind": "bootstrap"},
        cell("coefficients", "estimate"),
        (
            "boot",
            f"boot(d, {REFIT}, R = 1000, parallel = 'multicore', ncpus = {CORES})",
            "fit$t0[1]",
        ),
    ),
    timed(
        "bootstrap_mixed",
        (5_000, 80),
        lmer("score ~ age + log(income) + arm + (1 | site)"),
        {"kind": "bootstrap", "method": "parametric", "replicates": 50},
        cell("coefficients", "estimate", 1),
        ("lme4", "bootMer(m, fixef, 50)", "fit$t0[2]"),
    ),
    timed(
        "envelope",
        (5_000, 5),
        POISSON,
        {"kind": "envelope"},
        cell("envelope", "median", 150),
        ("stats", ENVELOPE, "NA"),  # Its random draws are not ours, so no figure can agree.
    ),
    timed(
        "diagnose",
        (500_000, 5),
        lm("score ~ age + log(income) + arm"),
        {"kind": "diagnose", "time": "day"},
        "n",
        ("lmtest", "dwtest(m, order.by = d$day)", "nobs(m)"),
    ),
    timed(
        "simulate",
        (20_000, 5),
        POISSON,
        {"kind": "simulate", "replicates": 200},
        lambda result: result.tables["simulations"]["value"].mean(),
        ("stats", "simulate(m, 200)", "mean(as.matrix(fit))"),
    ),
    timed(
        "predict",
        (300_000, 5),
        lm(f"score ~ {TERMS}"),
        {"kind": "predict"},
        cell("predictions", "prediction_upper", 1),
        ("stats", "predict(m, d, interval = 'prediction')", "fit[1, 3]"),
    ),
    timed("predict_counts", (40_000, 5), ADDITIVE, {"kind": "predict"}, cell("predictions", "prediction_upper", 1)),
]
