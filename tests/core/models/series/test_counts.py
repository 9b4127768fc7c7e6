from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

from core.errors import InputError
from core.linalg.design import Design
from core.linalg.strips import Strip, StripMatrix
from core.linalg.transform import BlockTransform
from core.models.series.inar.model import Inar
from core.models.series.ingarch.model import Ingarch
from core.models.series.occupancy.model import Changes, OccupancyLikelihood
from core.models.series.occupancy.stochastic_em import _smaller_count
from examples.hidden_states import markov_path
from examples.time_series import environment_counts, occupied
from tests.support.data import dataset, warning_codes
from tests.support.recovery import assert_recovers, drawn_plots, fit

STAYS = [0.5, 0.2, 0.2, 0.1]


def assert_exact_gradient(slopes, size):
    generator = np.random.default_rng(0)
    here, step = generator.normal(0, 0.3, size), generator.normal(0, 1e-6, size)
    assert (slopes(here + step)[0] - slopes(here - step)[0]) / 2 == pytest.approx(slopes(here)[1] @ step, rel=1e-5)


def linear_log_likelihoods(y, intercept, feedback, reaction):
    total, mean, last = 0, y.mean(), y.mean()
    for count in y:
        mean, last = intercept + feedback * mean + reaction * last, count
        total = total + count * np.log(mean) - mean - special.gammaln(count + 1)
    return total


def test_polio_matches_a_plain_search():
    data = dataset("polio")
    result, y = fit("ingarch", data, formula="cases ~ 1", horizon=40), data["cases"].to_numpy()
    found = optimize.minimize(lambda at: -linear_log_likelihoods(y, *at), [0.6, 0.2, 0.3], method="Nelder-Mead")
    intercept, feedback, reaction = result.tables["coefficients"]["estimate"]
    assert [intercept, feedback, reaction] == pytest.approx(found.x, abs=1e-3)
    assert result.statistics["log_likelihood"] == pytest.approx(-found.fun)
    forecast, first = (
        result.tables["forecast"],
        intercept + feedback * result.tables["observations"]["fitted"][-1] + reaction * y[-1],
    )
    assert forecast.row(0)[2:] == pytest.approx((first, *stats.poisson.ppf([0.5, 0.025, 0.975], first)))
    assert forecast["estimate"][-1] == pytest.approx(intercept / (1 - feedback - reaction), abs=0.03)
    assert {check.name: check.status for check in result.checks}["dispersion"] == "warning"
    assert drawn_plots(result, data) == {"forecast"}


@pytest.mark.parametrize(("is_log", "is_dispersed"), list(product([False, True], repeat=2)))
def test_ingarch_gradient_with_missing_counts(is_log, is_dispersed):
    generator = np.random.default_rng(1)
    y = np.where(generator.random(80) < 0.15, np.nan, generator.poisson(4, 80))
    model = Ingarch(y, generator.normal(size=(80, 2 * is_log)), is_log, 2, 3, is_dispersed, not is_log)
    assert_exact_gradient(model.slopes, model.size)


def log_linear(n_steps, seed, sigma=0.2):
    generator, state, counts = np.random.default_rng(seed), 1.0, [3]
    x = generator.normal(5, 1, n_steps)
    for value in x:
        state = -0.8 - 0.3 * state + 0.6 * np.log1p(counts[-1]) + 0.4 * value
        counts.append(generator.poisson(np.exp(state) * generator.gamma(1 / sigma, sigma)))
    return pl.DataFrame({"y": counts[1:], "x": x})


def test_log_linear_recovers_negative_feedback_and_a_covariate():
    result = fit("ingarch", log_linear(3000, 2), formula="y ~ x", link="log", family="negative_binomial")
    assert_recovers(result.tables["coefficients"], [-0.8, -0.3, 0.6, 0.4, np.log(0.2)])


def test_marginal_likelihood_matches_quadrature():
    data = dataset("polio")
    result, y = fit("ingarch", data, formula="cases ~ 1", method="bayesian", horizon=1), data["cases"].to_numpy()
    level, reaction = np.meshgrid(np.linspace(-1, 1, 101), np.linspace(0.0025, 0.9975, 200))
    joint = linear_log_likelihoods(y, y.mean() * np.exp(level) * (1 - reaction), 0, reaction) + stats.norm.logpdf(level)
    models = result.tables["models"]
    evidence = models.filter(model="linear(0,1)")["log_marginal_likelihood"][0]
    assert evidence == pytest.approx(special.logsumexp(joint) + np.log(0.02 * 0.005), abs=0.02)
    mean = result.tables["coefficients"].filter(model="linear(0,1)", term="past_count[1]")["estimate"][0]
    assert mean == pytest.approx((special.softmax(joint) * reaction).sum(), abs=0.005)
    # The best of the ten in Table 1 of Tsamtsakiri and Karlis (2019).
    assert models["model"][0] == "linear(1,1)"
    assert models["visits"].to_numpy() == pytest.approx(models["probability"].to_numpy(), abs=0.02)
    assert result.statistics["r_hat"] < 1.02


def test_order_selection_finds_the_truth():
    generator, counts = np.random.default_rng(3), [3, 3]
    for _ in range(600):
        counts.append(generator.poisson(0.5 + 0.1 * counts[-1] + 0.7 * counts[-2]))
    candidates = [{"link": link, "past_means": 0, "past_counts": q} for link in ("identity", "log") for q in (1, 2)]
    result = fit(
        "ingarch", pl.DataFrame({"y": counts}), formula="y ~ 1", method="bayesian", candidates=candidates, draws=400
    )
    assert result.tables["models"].row(0)[:2] == ("linear(0,2)", pytest.approx(1, abs=0.1))
    assert_recovers(result.tables["coefficients"].filter(model="linear(0,2)"), [0.5, 0.1, 0.7])


@pytest.mark.parametrize("is_gradual", [True, False])
def test_inar_likelihood_matches_enumeration(is_gradual):
    x = np.array([2.0, 0, 5, 7, 1, 3])
    model = Inar(x, np.array([0, 6]), np.array([-1, -1, -1, -1, 1, -1]), [2, 3], is_gradual, False, True)
    free = np.random.default_rng(4).normal(size=model.size)
    means, thinning, _, lags, moves = model.natural(free)

    def chance(before, count, origin, target):
        alpha, mu, survivors = thinning[target], means[target], np.arange(count + 1)
        thinned = stats.nbinom.pmf(survivors, before, 1 / (1 + alpha)) if before else survivors == 0
        share, (small, large) = (
            alpha * means[origin] / (mu - alpha),
            stats.nbinom.pmf(count - survivors, 1, 1 / (1 + np.array([[alpha], [mu]]))),
        )
        return thinned @ (share * small + (1 - share) * large)

    total = 0
    for path in (path for path in product(range(2), repeat=6) if path[4] == 1):
        joint, run = stats.nbinom.pmf(x[0], 1, 1 / (1 + means[path[0]])) / 2, 1
        for step in range(1, 6):
            origin, target = path[step - 1], path[step]
            most = model.orders[target]
            order = min(run, most) if is_gradual or run >= most else 1
            weights = lags[target, order - 1, :order]
            joint *= moves[origin, target] * sum(
                w * chance(x[step - 1 - k], x[step], origin, target) for k, w in enumerate(weights)
            )
            run = run + 1 if origin == target else 1
        total += joint
    assert model.slopes(free)[0] == pytest.approx(np.log(total))
    assert_exact_gradient(model.slopes, model.size)


def test_inar_recovers_seen_and_hidden_environments():
    generator, moves = np.random.default_rng(5), np.array([[0.96, 0.04], [0.05, 0.95]])
    states = markov_path(generator, moves, 3000)
    data = pl.DataFrame({"z": states, "y": environment_counts(generator, states, [2, 12], [0.07, 0.6], second_lag=0.4)})
    for fields in ({"environment": "z"}, {"states": 2}):
        result = fit("inar", data, response="y", order=2, horizon=150, **fields)
        table = result.tables["coefficients"].filter((pl.col("state") == 2) | (pl.col("parameter") != "phi"))
        assert_recovers(table, [2, 0.07, 12, 0.6, 0.6, 0.4])
        assert_recovers(result.tables["transitions"], moves, "probability")
        assert result.tables["forecast"]["estimate"][-1] == pytest.approx(data["y"].mean(), rel=0.08)
    assert (result.tables["states"]["state"] == states + 1).mean() > 0.85
    assert drawn_plots(result, data) == {"states", "forecast"}
    clustered = fit("inar", data, response="y", states=2, clustered=True, thinning="shared")
    assert clustered.tables["coefficients"].filter(parameter="mu")["estimate"][1] > 15
    assert "clustered_environment" in warning_codes(clustered)


def test_occupancy_likelihood_is_that_of_the_exact_moments():
    generator = np.random.default_rng(6)
    columns = np.column_stack([np.ones(12), generator.normal(size=12)])
    design = Design(StripMatrix([Strip.dense(columns)], 12, 2, 1), BlockTransform([2]))
    changes = Changes(generator.normal(size=11), np.arange(1, 12), np.arange(11), 3)
    likelihood, coefficients = OccupancyLikelihood(changes, design), generator.normal(size=4)
    rates, stays = likelihood.parts(coefficients)
    cohorts = list(product(range(-2, 12), range(1, 4)))
    signs = np.array(
        [[int(step == entry) - (step == entry + stay) for entry, stay in cohorts] for step in range(1, 12)]
    )
    sizes = np.array([rates[max(entry, 0)] * stays[stay - 1] for entry, stay in cohorts])
    expected = stats.multivariate_normal.logpdf(changes.values, signs @ sizes, signs * sizes @ signs.T)
    assert likelihood.slopes(coefficients)[0] == pytest.approx(expected + 5.5 * np.log(2 * np.pi))
    assert_exact_gradient(likelihood.slopes, 4)


def occupancy(data, formula="present ~ 1", **fields):
    return fit("occupancy", data, formula=formula, **({"longest_stay": 4, "time": "day", "sequence": "place"} | fields))


def test_occupancy_recovers_stays_and_entries_despite_gaps():
    generator, rates = np.random.default_rng(7), 8 + 5 * np.sin(np.arange(200) / 20)
    data = occupied(generator, np.tile(rates, (30, 1)), STAYS).filter(pl.col("day") != 90)
    result = occupancy(data, "present ~ s(day, k=12)")
    assert_recovers(result.tables["stays"], STAYS, "probability")
    flows = result.tables["flows"]
    assert flows["expected_entries"].to_numpy() == pytest.approx(rates[flows["time"].to_numpy() - 1], rel=0.12)
    truth = data["entries"].gather(flows["row"])
    assert (flows["entries"] - truth).std() < 0.75 * (flows["expected_entries"] - truth).std()
    assert not warning_codes(result)
    assert drawn_plots(result, data) == {"stays", "flows"}
    assert "occupancy_mismatch" in warning_codes(occupancy(data.with_columns(pl.col("present") + 100)))


def test_stochastic_em_is_flagged_and_draws_from_the_skellam():
    draws = [_smaller_count(6.0 * 9, 2.0, uniform) for uniform in (np.arange(2000) + 0.5) / 2000]
    exact = stats.poisson.pmf(np.arange(40), 6) * stats.poisson.pmf(np.arange(40) + 2, 9) / stats.skellam.pmf(2, 9, 6)
    assert np.bincount(np.array(draws, int), minlength=40) / 2000 == pytest.approx(exact, abs=1e-3)
    result = occupancy(
        occupied(np.random.default_rng(8), np.full((10, 200), 10), STAYS), method="stochastic_em", iterations=60
    )
    assert result.tables["stays"]["probability"].arg_max() == 0
    assert result.statistics["mean_entries"] == pytest.approx(10, rel=0.25)
    assert "biased_method" in warning_codes(result)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("ingarch", {"formula": "x ~ 1"}, "'x' must be a whole number"),
        ("ingarch", {"formula": "y ~ x"}, "need the link 'log'"),
        ("ingarch", {"formula": "y ~ x", "link": "log", "horizon": 2}, "'x' must be known at every step"),
        ("ingarch", {"formula": "y ~ s(x)", "link": "log"}, "fixed terms only"),
        ("ingarch", {"formula": "y ~ 1", "draws": 500}, "only applies to the method 'bayesian'"),
        ("ingarch", {"formula": "y ~ 1", "past_counts": 30}, "too few for 32 parameters"),
        ("ingarch", {"formula": "I(0*y) ~ 1"}, "no two different counts"),
        ("inar", {"response": "y"}, "Give either"),
        ("inar", {"response": "y", "states": 2, "order": [1, 2, 3]}, "one for each of the 2"),
        ("inar", {"response": "y", "environment": "x"}, "has 50 values"),
        ("occupancy", {"formula": "y ~ 1", "longest_stay": 30}, "Too few runs"),
        ("occupancy", {"formula": "y ~ 1", "longest_stay": 2, "exits": "~ x"}, "only applies"),
    ],
)
def test_bad_input_is_named(kind, fields, message):
    with pytest.raises(InputError, match=message):
        fit(kind, log_linear(50, 9), **fields)
