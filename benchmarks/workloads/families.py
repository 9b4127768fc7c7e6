"""Every family, zeros, categories, robust errors, bias reduction and copulas, on one untidy table."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload, levels

_TERMS = "age + income + score + region"


def table(n_rows, draw, generator, scale):
    """A skewed and an uncentred number, one with missing values, and a factor with uneven levels."""
    n_rows = int(n_rows * scale)
    (codes, region), (_, site) = levels(generator, 12, n_rows), levels(generator, max(n_rows // 40, 20), n_rows)
    columns = {"age": generator.uniform(18, 90, n_rows), "income": generator.gamma(1.5, 20, n_rows)}
    score = generator.standard_normal(n_rows)
    eta = 0.01 * (columns["age"] - 50) - 0.005 * columns["income"] + 0.3 * score + generator.normal(0, 0.25, 12)[codes]
    columns |= {
        "region": region,
        "site": site,
        "w": generator.integers(1, 4, n_rows),
        "years": generator.uniform(0.2, 3, n_rows),
    }
    columns["score"] = pl.Series(np.where(generator.random(n_rows) < 0.02, np.nan, score), nan_to_null=True)
    drawn = draw(generator, eta, columns)
    return pl.DataFrame(columns | (drawn if isinstance(drawn, dict) else {"y": drawn}))


def _normal(generator, eta, _):
    return eta + np.exp(eta / 3) * generator.standard_t(6, len(eta))


def _amounts(generator, eta, _):
    return generator.gamma(2, 50 * np.exp(eta))


def _counts(generator, eta, columns):
    return generator.poisson(generator.gamma(1.5, np.exp(eta) * columns["years"]))


def _underdispersed(generator, eta, _):
    return generator.binomial(10, 0.2 * np.exp(np.minimum(eta, 1.5)))


def _with_zeros(generator, eta, columns):
    return _counts(generator, eta + 1, columns) * (generator.random(len(eta)) > expit(columns["age"] / 40 - 2))


def _rare(generator, eta, _):
    return generator.binomial(1, expit(eta - 3))


def _shares(generator, eta, _):
    return generator.beta(6 * expit(eta), 6 * expit(-eta))


def _successes(generator, eta, columns):
    trials = generator.integers(2, 40, len(eta))
    return {"y": (y := generator.binomial(trials, _shares(generator, eta, columns))), "failures": trials - y}


def _claims(generator, eta, _):
    return generator.gamma(1.2 * generator.poisson(0.5 * np.exp(eta / 2)), np.exp(eta / 2))


def _grades(generator, eta, _):
    return np.digitize(2 * eta + generator.logistic(size=len(eta)), [-2.5, -1, 0, 0.5, 2, 3])


def _pairs(generator, eta, _):
    first, second = generator.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], len(eta)).T
    return {"y": eta + first, "z": second - eta, "u": 1 * (eta + first > 0.5), "v": 1 * (second > eta)}


def _paired_times(generator, eta, _):
    """A shared gamma frailty gives a Clayton copula of the survival functions."""
    hazards = np.log1p(generator.exponential(size=(2, len(eta))) / generator.exponential(size=len(eta)))
    times, limit = hazards**0.7 * np.exp(eta), generator.exponential(3, len(eta))
    return dict(zip("yzuv", [*np.minimum(times, limit), *(times < limit)], strict=True))


def _r(package, call, answer="logLik(fit)", setup=""):
    """`f` is the formula, and `m` the rows that have no missing value."""
    prepared = f"library({package}); f <- y ~ {_TERMS}; m <- na.omit(d); {setup}"
    return Peer(" ".join(dict.fromkeys([package, call.split("(")[0]])), "R", prepared, call, answer)


def _fastglm(arguments, answer, function="fastglm"):
    return _r("fastglm", f"{function}(model.matrix(f, m), m$y, method = 2, {arguments})", answer)


def _gamlss(family):
    """From its own start for sigma, it stops far below the maximum on widely spread data."""
    return _r("gamlss", f"gamlss(f, family = {family}, data = m, sigma.start = sd(log(m$y)), trace = FALSE)")


def _of_score(column):
    """In the first predictor."""
    return lambda result: result.tables["coefficients"].filter(term="score")[column][0]


def _regression(name, n_rows, draw, peers, left="y", statistic="log_likelihood", **fields):
    model = {"kind": "regression", "formula": f"{left} ~ {_TERMS}", **fields}
    return Workload(
        name, partial(table, n_rows, draw), model, peers, statistic=statistic, small=min(1000 / n_rows, 0.3)
    )


def _family(family, n_rows, draw, *peers, **fields):
    return _regression(f"family_{family}", n_rows, draw, peers, family=family, **fields)


def _copula(name, n_rows, draw, peers, lefts, margin, **fields):
    responses = [{"formula": f"{left} ~ {_TERMS}", **margin} for left in lefts]
    model = {"kind": "copula", "responses": responses, **fields}
    return Workload(f"copula_{name}", partial(table, n_rows, draw), model, peers, small=min(1000 / n_rows, 0.3))


def _prediction(name, fit, n_rows, peer, **options):
    """The answer is the mean of one column."""
    column = "estimate" if options["type"] == "quantile" else "std_error"
    simulate = partial(table, n_rows, fit.simulate.args[1])
    return replace(
        fit,
        name=f"predict_{name}",
        simulate=simulate,
        peers=[peer] if peer else [],
        statistic=lambda prediction: prediction.rows[column].mean(),
        prediction=options,
        small=min(1000 / n_rows, 0.3),
    )


_ESTIMATE, _ERROR = _of_score("estimate"), _of_score("std_error")
_COUNTED = f"cbind(y, failures) ~ {_TERMS}"
_ZEROS = {"family": "negative_binomial", "parameters": {"zi": "~ age"}}
_WITH_ZEROS = f"(y ~ {_TERMS} | age, m, dist = 'negbin')"
_BOTH = f"cbind({{}}) ~ {_TERMS}"

_FITS = [
    _regression(
        "glm_weights_hc1",
        500_000,
        _normal,
        [_r("fixest", "feols(f, d, 'hetero', weights = ~w)", "se(fit)['score']")],
        statistic=_ERROR,
        weights="w",
        covariance="HC1",
    ),
    _regression(
        "glm_offset_cluster",
        500_000,
        _counts,
        [_r("fixest", "fepois(f, d, ~site, offset = ~log(years))", "se(fit)['score']")],
        statistic=_ERROR,
        family="poisson",
        exposure="years",
        covariance="cluster",
        cluster="site",
    ),
    _regression(
        "glm_rare_probit",
        500_000,
        _rare,
        [_fastglm("family = binomial('probit')", "fit$deviance")],
        statistic="deviance",
        family="binomial",
        link="probit",
    ),
    _regression(
        "glm_bias_reduced",
        200_000,
        _rare,
        [_fastglm("family = binomial(), firth = TRUE", "coef(fit)[4]")],
        statistic=_ESTIMATE,
        family="binomial",
        estimator={"type": "bias_reduced"},
    ),
    _family("gamma", 500_000, _amounts, _fastglm("family = Gamma('log')", "fit$deviance"), statistic="deviance"),
    _family(
        "inverse_gaussian",
        500_000,
        _amounts,
        _fastglm("family = inverse.gaussian('log')", "fit$deviance"),
        statistic="deviance",
    ),
    _family("negative_binomial", 200_000, _counts, _fastglm("", "coef(fit)[4]", "fastglm_nb"), statistic=_ESTIMATE),
    _family(
        "lognormal",
        500_000,
        _amounts,
        _r("fixest", f"feols(log(y) ~ {_TERMS}, d)", "coef(fit)['score']"),
        statistic=_ESTIMATE,
    ),
    _family("student_t", 30_000, _normal, _r("mgcv", "bam(f, scat(), m, discrete = TRUE)")),
    _family("beta", 10_000, _shares, _r("mgcv", "bam(f, betar(), m, discrete = TRUE)")),
    _family(
        "beta_binomial",
        4000,
        _successes,
        _r("glmmTMB", f"glmmTMB({_COUNTED}, m, betabinomial)"),
        left="cbind(y, failures)",
    ),
    _family("tweedie", 100_000, _claims, _r("mgcv", "bam(f, tw(), m, discrete = TRUE)")),
    _family("com_poisson", 300, _underdispersed, _r("glmmTMB", "glmmTMB(f, m, compois)")),
    _family("hyper_poisson", 5000, _underdispersed),
    _family(
        "skellam",
        3000,
        lambda generator, eta, _: generator.poisson(3 * np.exp(eta)) - generator.poisson(2, len(eta)),
        _r("VGAM", "vglm(f, skellam(zero = 2), m)"),
    ),
    _family("box_cox_normal", 10_000, _amounts, _gamlss("BCCGo")),
    _family(
        "box_cox_t",
        10_000,
        lambda generator, eta, _: np.exp(eta + 0.3 * generator.standard_t(6, len(eta))),
        _gamlss("BCTo"),
    ),
    _family(
        "gev",
        20_000,
        lambda generator, eta, _: eta + generator.gumbel(size=len(eta)),
        _r("mgcv", "gam(list(f, ~1, ~1), gevlss(), m)"),
    ),
    _family(
        "gpd",
        20_000,
        lambda generator, eta, _: np.exp(eta) * generator.pareto(5, len(eta)),
        _r("VGAM", "vglm(f, gpd(lshape = 'identitylink'), m)"),
    ),
    _family(
        "von_mises",
        20_000,
        lambda generator, eta, _: generator.vonmises(eta + 3, 3) % (2 * np.pi),
        _r("VGAM", "vglm(f, vonmises(zero = 2, llocation = 'identitylink'), m)", "logLik(fit) - nrow(m) * log(2 * pi)"),
    ),
    _family("ordinal", 50_000, _grades, _r("ordinal", "clm(f, data = m)", setup="m$y <- ordered(m$y)")),
    _family("multinomial", 5000, _grades, _r("nnet", "multinom(f, m, Hess = TRUE, trace = FALSE)")),
    _regression(
        "zeros_inflated", 30_000, _with_zeros, [_r("fastglm", f"fastglm_zi{_WITH_ZEROS}")], zeros="inflated", **_ZEROS
    ),
    _regression(
        "zeros_hurdle", 100_000, _with_zeros, [_r("fastglm", f"fastglm_hurdle{_WITH_ZEROS}")], zeros="hurdle", **_ZEROS
    ),
    _copula(
        "gaussian",
        10_000,
        _pairs,
        [_r("VGAM", f"vglm({_BOTH.format('y, z')}, binormal(), m)")],
        "yz",
        {"family": "gaussian"},
    ),
    _copula(
        "binary",
        10_000,
        _pairs,
        [_r("VGAM", f"vglm({_BOTH.format('u, v')}, binom2.rho(), m)")],
        "uv",
        {"family": "binomial", "link": "probit"},
    ),
    _copula(
        "censored", 30_000, _paired_times, [], ["Surv(y, u)", "Surv(z, v)"], {"family": "weibull"}, copula="clayton"
    ),
]
_NAMED = {each.name: each for each in _FITS}


def _glm_prediction(type_):
    call, setup = f"predict(model, d, type = '{type_}', se.fit = TRUE)", "model <- glm(f, Gamma('log'), m)"
    return _prediction(
        type_, _NAMED["family_gamma"], 200_000, _r("stats", call, "mean(fit$se.fit, na.rm = TRUE)", setup), type=type_
    )


WORKLOADS = [
    *_FITS,
    *map(_glm_prediction, ["response", "link", "terms"]),
    _prediction("parameters", _NAMED["family_box_cox_normal"], 200_000, None, type="parameters"),
    _prediction(
        "quantile",
        _NAMED["family_negative_binomial"],
        100_000,
        _r(
            "MASS",
            "sapply(c(0.1, 0.5, 0.9), qnbinom, size = model$theta, mu = predict(model, m, 'response'))",
            "mean(fit)",
            "model <- glm.nb(f, m)",
        ),
        type="quantile",
        probabilities=[0.1, 0.5, 0.9],
    ),
    _prediction("centiles", _NAMED["family_box_cox_t"], 20_000, None, type="quantile", probabilities=[0.03, 0.5, 0.97]),
    _prediction(
        "probabilities",
        _NAMED["family_ordinal"],
        500,
        _r(
            "ordinal",
            "predict(model, m[names(m) != 'y'], se.fit = TRUE)",
            "mean(fit$se.fit)",
            "m$y <- ordered(m$y); model <- clm(f, data = m)",
        ),
        type="probabilities",
    ),
]
