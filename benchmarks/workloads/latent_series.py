"""Count series, change points, outbreaks and processes."""

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload
from examples.hidden_states import markov_path
from examples.processes import CASCADE, METASTASIS
from examples.time_series import environment_counts, occupied, production


def counts(n_steps):
    def simulate(generator, scale):
        x, state, y = generator.exponential(size=int(n_steps * scale)), 1.0, [2]
        for value, noise in zip(x, generator.gamma(8, 1 / 8, len(x)), strict=True):
            state = 0.1 + 0.35 * state + 0.4 * np.log1p(y[-1]) + 0.1 * value
            y.append(generator.poisson(np.exp(state) * noise))
        return pl.DataFrame({"y": y[1:], "x": x})

    return simulate


def environments(generator, scale):
    states = markov_path(generator, np.array([[0.97, 0.03], [0.05, 0.95]]), int(5000 * scale))
    return pl.DataFrame({"y": environment_counts(generator, states, [2, 12], [0.07, 0.6], second_lag=0.4)})


def wards(generator, scale):
    rates = 8 + 5 * np.sin(np.arange(150) / 20)
    return occupied(generator, np.tile(rates, (int(20 * scale), 1)), [0.4, 0.2, 0.2, 0.1, 0.1])


def shifts(n_steps):
    def simulate(generator, scale):
        lengths = generator.multinomial(int(n_steps * scale), generator.dirichlet([4] * 7))
        means = np.repeat(np.cumsum(generator.choice([-1, 1], 7) * generator.uniform(1, 2, 7)), lengths)
        return pl.DataFrame({"y": means + generator.standard_t(8, len(means))})

    return simulate


def daily_rates(generator, scale):
    days = np.arange(int(40_000 * scale))
    is_epidemic = (days % 365 < 40) & (generator.random(len(days) // 365 + 1) < 0.7)[days // 365]
    return pl.DataFrame({"y": 20 + 5 * np.cos(days / 58.13) + 15 * is_epidemic + generator.normal(0, 2, len(days))})


def no_data(generator, scale):
    return None


def sum_of_cuts(result):
    return result.tables["changes"]["row"].sum()


_LOG = {"kind": "ingarch", "formula": "y ~ x", "link": "log"}
_LAGGED = "l <- log1p(d$y); n <- nrow(d); d$l1 <- c(mean(l), l[-n]); d$l2 <- c(mean(l), d$l1[-n])"
_GLM = Peer("glm", "R", _LAGGED, "summary(glm(y ~ l1 + l2 + x, poisson, d))", "4 - fit$aic / 2")
_OPTIM = Peer(
    "optim and filter",
    "R",
    f"{_LAGGED}; loss <- function(b) -sum(dnbinom(d$y, exp(-b[5]), log = TRUE, mu = exp(as.numeric("
    "stats::filter(b[1] + b[3] * d$l1 + b[4] * d$x, b[2], 'recursive', init = log(mean(d$y)))))))",
    "optim(c(0.3, 0.3, 0.3, 0, -1), loss, method = 'L-BFGS-B', lower = c(-2, -0.5, -1, -1, -9), "
    "upper = c(2, 0.7, 1, 1, 2), hessian = TRUE)",
    "-fit$value",
)
_RUPTURES = Peer(
    "ruptures",
    "Python",
    "import ruptures; y = d.to_numpy()",
    "ruptures.KernelCPD(min_size=5).fit(y).predict(n_bkps=6)",
    "sum(fit[:-1])",
)
_PELT = Peer(
    "changepoint's PELT",
    "R",
    "library(changepoint)",
    "cpt.mean(d$y / (mad(diff(d$y)) / sqrt(2)), 'Manual', 3 * log(nrow(d)), 'PELT', minseglen = 5)",
    "sum(cpts(fit))",
)
_CHANGES = {"kind": "change_points", "response": "y"}
_WARDS = {"kind": "occupancy", "formula": "present ~ s(day)", "longest_stay": 5, "time": "day", "sequence": "place"}

WORKLOADS = [
    Workload("series_ingarch_lags", counts(200_000), {**_LOG, "past_means": 0, "past_counts": 2}, [_GLM]),
    Workload("series_ingarch_feedback", counts(25_000), {**_LOG, "family": "negative_binomial"}, [_OPTIM]),
    Workload(
        "series_ingarch_orders",
        counts(200),
        {"kind": "ingarch", "formula": "y ~ 1", "method": "bayesian", "horizon": 12, "draws": 500},
        statistic="ess",
        small=0.5,
    ),
    Workload("series_inar", environments, {"kind": "inar", "response": "y", "states": 2, "order": 2, "horizon": 12}),
    Workload(
        "series_adaptive",
        lambda generator, scale: production(int(100_000 * scale), int(generator.integers(2**32))),
        {
            "kind": "adaptive_forecast",
            "responses": ["stops", "slowness"],
            "states": 3,
            "covariates": "~ large",
            "lags": 3,
        },
        statistic="n",
    ),
    Workload("series_occupancy", wards, _WARDS, statistic="mean_stay", small=0.05),
    Workload(
        "series_occupancy_imputed",
        wards,
        {**_WARDS, "method": "stochastic_em", "iterations": 20},
        statistic="mean_stay",
        small=0.05,
    ),
    Workload("series_changes_recursive", shifts(5000), {**_CHANGES, "permutations": 1000}, statistic=sum_of_cuts),
    Workload(
        "series_changes_given",
        shifts(15_000),
        {**_CHANGES, "method": "neighbourhood", "changes": 6},
        [_RUPTURES],
        statistic=sum_of_cuts,
    ),
    Workload(
        "series_changes_penalised",
        shifts(30_000),
        {**_CHANGES, "method": "neighbourhood"},
        [_PELT],
        statistic=sum_of_cuts,
    ),
    Workload(
        "series_serfling",
        daily_rates,
        {"kind": "serfling", "formula": "y ~ 1", "period": 365, "select": "bic"},
        statistic="epidemics",
    ),
    Workload(
        "process_cascade",
        no_data,
        lambda scale: {**CASCADE, "replicates": int(50_000 * scale)},
        statistic="ultimate_extinction",
    ),
    Workload(
        "process_bellman_harris",
        no_data,
        lambda scale: {**METASTASIS, "replicates": int(30_000 * scale)},
        statistic="mutant_extinction",
    ),
    Workload(
        "process_partial_sums",
        no_data,
        lambda scale: {"kind": "partial_sums", "parent": [1] * (n := int(100 * scale)), "weights": [*range(1, n + 1)]},
        statistic="period",
        small=0.1,
        is_linear=False,
    ),
    Workload(
        "process_vasicek",
        no_data,
        lambda scale: {"kind": "vasicek_paths", "alpha": 2, "beta": 0.5, "hurst": 0.7, "steps": int(300_000 * scale)},
        statistic="stationary_sd",
    ),
]
