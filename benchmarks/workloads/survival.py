"""Survival, multistate and relational event models."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload, levels
from core.data import Data


def daily_deaths(generator, scale):
    n_rows = int(1_000_000 * scale)
    columns = {
        f"x{at}": generator.standard_normal(n_rows) if at % 3 else generator.gamma(2, 1, n_rows) for at in range(20)
    }
    eta = sum(generator.normal(0, 0.15) * (column - column.mean()) for column in columns.values())
    times, limits = 2000 * generator.weibull(1.3, n_rows) * np.exp(-eta / 1.3), generator.uniform(0, 3650, n_rows)
    return pl.DataFrame({"time": np.ceil(np.minimum(times, limits)), "status": 1 * (times < limits), **columns})


def patients(base, generator, scale):
    """A skewed marker, 40 unequal centres, families of about five, survey weights, late entry and a competing cause."""
    n_rows = int(base * scale)
    age, marker, arm = generator.normal(60, 10, n_rows), generator.lognormal(0, 0.7, n_rows), generator.random(n_rows)
    (codes, centre), (kin, family) = levels(generator, 40, n_rows), levels(generator, n_rows // 5, n_rows)
    eta = 0.03 * (age - 60) + 0.5 * np.log(marker) - 0.4 * (arm < 0.4) + generator.normal(0, 0.3, 40)[codes]
    eta += generator.normal(0, 0.5, n_rows // 5)[kin]
    times, limits = 8 * generator.weibull(1.3, n_rows) * np.exp(-eta / 1.3), generator.uniform(0, 12, n_rows)
    time, status = np.ceil(365 * np.minimum(times, limits)), 1 * (times < limits)
    ends = {
        "entry": np.floor(time * generator.random(n_rows) ** 3),
        "time": time,
        "status": status,
        "outcome": np.where(status, np.where(generator.random(n_rows) < 0.6, "relapse", "death"), "censored"),
    }
    covariates = {"age": age, "marker": marker, "arm": 1 * (arm < 0.4), "centre": centre, "family": family}
    return pl.DataFrame(ends | covariates | {"w": generator.gamma(4, 0.25, n_rows)})


def rare_deaths(generator, scale):
    """No ties, one event in a hundred rows, and a marker that is missing in a tenth."""
    d = patients(200_000, generator, scale)
    jitter, dies, known = generator.random((3, len(d)))
    marker = pl.when(pl.Series(known > 0.1)).then("marker")
    return d.with_columns(marker, time=pl.col("time") + jitter, status=pl.col("status") * (dies < 0.025))


def visits(generator, scale):
    """An event is seen only at the next half-yearly visit."""
    d, after = patients(50_000, generator, scale), pl.col("time") // 182 * 182
    return d.with_columns(lower=after + 1, upper=pl.when(pl.col("status") == 1).then(after + 183))


def registry(generator, scale):
    d = patients(10_000, generator, scale).with_columns(pl.col("age").clip(20, 90))
    d = d.with_columns(year=generator.uniform(1990, 2005, len(d)), sex=generator.integers(1, 3, len(d)))
    age, year, sex = np.mgrid[:110, 1990:2020, 1:3].reshape(3, -1)
    rates = 1e-4 * np.exp(0.08 * age - 0.01 * (year - 1990) - 0.4 * (sex - 1))
    return Data(d, {"rates": pl.DataFrame({"age": age, "year": year, "sex": sex, "rate": rates})})


def illnesses(base, generator, scale):
    """Illness and death, in months. Age is in whole years, so there are about 120 different patients."""
    count = int(base * scale)
    age, arm = np.round(generator.normal(60, 10, count)), generator.integers(2, size=count)
    ill, dead, later = generator.exponential([[60], [120], [30]] * np.exp(0.3 * arm - 0.03 * (age - 60)))
    limit = generator.uniform(0, 150, count)
    first, fell_ill = np.minimum.reduce([ill, dead, limit]), ill < np.minimum(dead, limit)
    own, stop = {"id": np.arange(count), "age": age, "arm": arm}, np.ceil(first)
    to = np.where(fell_ill, "ill", np.where(dead < limit, "dead", "censored"))
    well = pl.DataFrame(own | {"from": "healthy", "to": to, "start": 0.0, "stop": stop})
    to, end = np.where(ill + later < limit, "dead", "censored"), stop + np.ceil(np.minimum(later, limit - ill))
    return pl.concat([well, pl.DataFrame(own | {"from": "ill", "to": to, "start": stop, "stop": end}).filter(fell_ill)])


def spells(generator, scale):
    n_rows = int(10_000 * scale)
    x, z, (codes, g) = generator.random(n_rows), generator.standard_normal(n_rows), levels(generator, 5, n_rows)
    eta = 0.5 * np.sin(2 * np.pi * x) + 0.3 * z + generator.normal(0, 0.3, 5)[codes]
    times, limits = (
        8 * generator.weibull(1.4, n_rows) * np.exp(-eta / 1.4),
        np.minimum(generator.uniform(0, 30, n_rows), 10),
    )
    ends = {"to": np.where(times < limits, "dead", "censored"), "start": 0.0, "stop": np.minimum(times, limits)}
    return pl.DataFrame({"id": np.arange(n_rows), "from": "alive", **ends, "x": x, "z": z, "g": g})


def contacts(base, generator, scale):
    """10,000 unequally active actors. A third of the events repeat or answer an earlier one."""
    n_events = int(base * scale)
    senders = levels(generator, 10_000, n_events)[0]
    actors = np.array([senders, (senders + 1 + levels(generator, 9_999, n_events)[0]) % 10_000])
    earlier, kind = (generator.random(n_events) * np.arange(n_events)).astype(int), generator.integers(6, size=n_events)
    actors = np.select([kind == 0, kind == 1], [actors[:, earlier], actors[::-1, earlier]], actors)
    return pl.DataFrame(
        {"time": np.sort(generator.uniform(0, 1000, n_events)), "sender": actors[0], "receiver": actors[1]}
    )


_COXPH = Peer("survival coxph", "R", "library(survival)", "coxph(Surv(time, status) ~ ., d)", "logLik(fit)")
_SPLIT = (
    "library(survival); library(mgcv); d <- within(survSplit(Surv(start, stop, event) ~ x + z + g, "
    "transform(d, event = to == 'dead'), cut = 1:49 / 5, episode = 'j'), {t <- (j - 0.5) / 5; e <- log(stop - start)})"
)
_BAM = Peer(
    "mgcv bam on the split rows",
    "R",
    _SPLIT,
    "bam(event ~ s(t, bs = 'ps', k = 20) + s(x, bs = 'ps', k = 20) + z + g + offset(e), "
    "poisson, d, discrete = TRUE, nthreads = 2)",
    "logLik(fit) - sum(d$event * d$e)",
)
_PIECEWISE = {"kind": "multistate", "formula": "~ s(x) + z + g", "cuts": [at / 5 for at in range(1, 50)]}
_RELATIONAL = {
    "kind": "relational_event",
    "formula": '~ log1p(inertia) + reciprocity("decay", 100) + log1p(sender_outdegree) '
    "+ log1p(receiver_indegree) + log1p(transitivity)",
    "controls": 1,
}

# conda-forge has no build of relsurv or cmprsk for this R, and Debian's load in it.
_DEBIAN = ".libPaths(c(.libPaths(), '/usr/lib/R/site-library'))"
_TERMS, _YEARS = "age + log(marker) + arm", [365, 730, 1825]
_PLAIN, _YEARS_IN_R = f"Surv(time, status) ~ {_TERMS}", "c(365, 730, 1825)"


def _survival(call, answer="logLik(fit)", setup="", name=None):
    return [Peer(name or call.split("(")[0], "R", f"library(survival); {setup}", call, answer)]


def _regression(formula, family="cox", **fields):
    return {"kind": "regression", "formula": formula, "family": family, **fields}


def _last(table, column):
    return lambda result: result.tables[table][column][-1]


def _mean_estimate(prediction):
    return prediction.rows["estimate"].mean()


_LATE, _INTERVAL = f"Surv(entry, time, status) ~ {_TERMS} + strata(centre)", f"~ {_TERMS} + centre"
_COX = [
    Workload(
        "cox_late_entry",
        partial(patients, 100_000),
        _regression(_LATE, weights="w", covariance="cluster", cluster="family"),
        _survival(f"coxph({_LATE}, d, weights = w, cluster = family)", "sqrt(vcov(fit)[3, 3])"),
        statistic=_last("coefficients", "std_error"),
    ),
    Workload("cox_rare", rare_deaths, _regression(_PLAIN), _survival(f"coxph({_PLAIN}, d)")),
    Workload(
        "cox_frailty",
        partial(patients, 10_000),
        _regression(f"{_PLAIN} + (1|family)"),
        _survival(f"coxme({_PLAIN} + (1|family), d)", "fit$loglik[2]", "library(coxme)"),
        small=0.05,
    ),
    # The peer chooses its smoothness by AIC, so the log-likelihoods differ a little.
    Workload(
        "cox_smooths",
        partial(patients, 20_000),
        _regression("Surv(time, status) ~ s(age) + s(marker) + arm"),
        _survival("coxph(Surv(time, status) ~ pspline(age, df = 0) + pspline(marker, df = 0) + arm, d)"),
    ),
    Workload(
        "cox_time_varying",
        partial(patients, 1200),
        _regression(f"{_PLAIN} + arm:log(time)"),
        _survival(f"coxph({_PLAIN} + tt(arm), d, tt = function(x, t, ...) x * log(t))"),
        small=0.1,
        is_linear=False,
    ),
    Workload(
        "cox_fine_gray",
        partial(patients, 3000),
        _regression(
            f"Surv(time, outcome) ~ {_TERMS}",
            "fine_gray",
            cause="relapse",
            censored="censored",
            ties="breslow",
            covariance="HC0",
        ),
        _survival(
            "crr(d$time, d$outcome, cbind(d$age, log(d$marker), d$arm), failcode = 'relapse', cencode = 'censored')",
            "fit$coef[2]",
            f"{_DEBIAN}; library(cmprsk)",
        ),
        statistic=lambda result: result.tables["coefficients"]["estimate"][1],
        small=0.1,
    ),
    Workload(
        "cox_curves",
        partial(patients, 1500),
        _regression(_PLAIN),
        _survival(
            f"summary(survfit(model, d), times = {_YEARS_IN_R})",
            "mean(fit$surv)",
            f"model <- coxph({_PLAIN}, d)",
            "survfit",
        ),
        statistic=_mean_estimate,
        prediction={"type": "survival", "times": _YEARS},
        small=0.1,
    ),
]
_CENSORED = [
    Workload(
        "censored_intervals",
        visits,
        _regression(f"interval(lower, upper) {_INTERVAL}", "weibull"),
        _survival(f"survreg(Surv(lower, upper, type = 'interval2') {_INTERVAL}, d)"),
    ),
    Workload(
        "censored_gamma",
        partial(patients, 3000),
        _regression(f"Surv(entry, time, status) ~ {_TERMS}", "gamma"),
        _survival(
            f"flexsurvreg(Surv(entry, time, status) ~ {_TERMS}, data = d, dist = 'gamma')", setup="library(flexsurv)"
        ),
        small=0.1,
    ),
    Workload(
        "censored_quantiles",
        partial(patients, 200_000),
        _regression(_PLAIN, "lognormal"),
        _survival(
            "predict(model, d, type = 'quantile', p = c(0.1, 0.5), se.fit = TRUE)",
            "mean(fit$fit)",
            f"model <- survreg({_PLAIN}, d, dist = 'lognormal')",
            "predict.survreg",
        ),
        statistic=_mean_estimate,
        prediction={"type": "quantile", "probabilities": [0.1, 0.5]},
    ),
]
_BY_CENTRE = "Surv(time, status) ~ centre"
_PSEUDO = (
    "d$y <- pseudo(survfit(Surv(time, status) ~ 1, d), 1825, type = 'rmst'); "
    f"model <- lm(y ~ {_TERMS}, d); sandwich::vcovHC(model, 'HC0')"
)
_RATE_TABLE = (
    f"{_DEBIAN}; library(relsurv); "
    "years <- 1990:2019; chance <- function(own) matrix(exp(-subset(rates, sex == own)$rate), 110, "
    "byrow = TRUE); table <- transrate(chance(1), chance(2), range(years)); "
    "d$date <- as.Date('1990-01-01') + round((d$year - 1990) * 365.241)"
)
_NET = {"kind": "net_survival", "formula": "Surv(time, status) ~ arm", "life_table": "rates", "match": ["sex"]}
_CURVES = [
    Workload(
        "survival_curves",
        partial(patients, 200_000),
        {"kind": "survival_curve", "formula": _BY_CENTRE},
        _survival(
            f"summary(survfit({_BY_CENTRE}, d))$table; survdiff({_BY_CENTRE}, d)",
            "fit$chisq",
            name="survfit and survdiff",
        ),
        statistic="logrank_statistic",
    ),
    Workload(
        "survival_incidence",
        partial(patients, 100_000),
        {"kind": "survival_curve", "formula": "Surv(time, outcome) ~ arm", "censored": "censored", "times": _YEARS},
        _survival(
            "cuminc(d$time, d$outcome, d$arm, cencode = 'censored')",
            "timepoints(fit, 1825)$est[4]",
            f"{_DEBIAN}; library(cmprsk)",
        ),
        statistic=_last("curve", "estimate"),
    ),
    Workload(
        "survival_pseudo",
        partial(patients, 20_000),
        {"kind": "pseudo_observation", "formula": _PLAIN, "horizon": 1825},
        _survival(_PSEUDO, "coef(model)[4]", "library(sandwich)", "pseudo and lm"),
        statistic=_last("coefficients", "estimate"),
    ),
    Workload(
        "survival_net",
        registry,
        _NET | {"age": "age", "date": "year", "time_unit": "days", "times": [1825]},
        _survival(
            "rs.surv(Surv(time, status) ~ arm, d, table, rmap = list(age = age * 365.241, year = date))",
            "summary(fit, times = 1825)$surv[2]",
            _RATE_TABLE,
        ),
        statistic=_last("curve", "estimate"),
    ),
]
_ILLNESS = {"kind": "multistate", "formula": "~ age + arm", "baseline": "cox"}
_STATES = "d$to <- factor(d$to, c('censored', 'ill', 'dead')); d$from <- factor(d$from, c('healthy', 'ill'))"
_MULTISTATE_COXPH = (
    "coxph(Surv(start, stop, to) ~ age + arm, d, id = id, istate = from, ties = 'efron', robust = FALSE)"
)
_MULTISTATE = [
    Workload("multistate_smooth", spells, _PIECEWISE, [_BAM], small=0.05),
    Workload("multistate_cox", partial(illnesses, 50_000), _ILLNESS, _survival(_MULTISTATE_COXPH, setup=_STATES)),
    Workload(
        "multistate_transitions",
        partial(illnesses, 1000),
        _ILLNESS,
        _survival(
            "summary(survfit(model, unique(d[c('age', 'arm')])), times = 60)",
            "NA",
            f"{_STATES}; model <- {_MULTISTATE_COXPH}",
            "survfit, without errors",
        ),
        statistic=_mean_estimate,
        prediction={"type": "survival", "times": [60]},
        small=0.1,
    ),
    Workload(
        "multistate_renewal",
        partial(illnesses, 2000),
        _ILLNESS | {"baseline": "smooth", "clock": "reset", "formula": "~ arm"},
        statistic=_mean_estimate,
        prediction={"type": "transition", "times": [24, 60]},
        small=0.1,
    ),
    Workload(
        "multistate_reliability",
        partial(illnesses, 100_000),
        {"kind": "semi_markov", "sojourn": "exponentiated_exponential", "scale": 40, "failed": ["dead"]},
    ),
]

WORKLOADS = [
    Workload("cox", daily_deaths, _regression("Surv(time, status) ~ ."), [_COXPH], 10),
    *_COX,
    *_CENSORED,
    *_CURVES,
    *_MULTISTATE,
    Workload("relational_events", partial(contacts, 200_000), _RELATIONAL),
]
