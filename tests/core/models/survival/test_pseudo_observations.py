import numpy as np
import polars as pl
import pytest

from benchmarks.survival_coverage import true_gain
from core import catalogue
from core.errors import InputError
from core.likelihoods.survival.event_times import Spells
from core.models.survival.jackknife import Jackknife
from core.progress import Run
from examples.survival import trial
from tests.support.data import column, predict


def pseudo(data, formula, seed=0, **fields):
    return catalogue.fit({"kind": "pseudo_observation", "formula": formula, **fields}, data, run=Run(seed))


def estimate(times, causes, estimand, horizon):
    alive, incidence, area, now = 1.0, 0.0, 0.0, 0.0
    for time in np.unique(times[times <= horizon]):
        at_risk, area, now = (times >= time).sum(), area + alive * (time - now), time
        incidence += alive * ((times == time) & (causes == 1)).sum() / at_risk
        alive *= 1 - ((times == time) & (causes > 0)).sum() / at_risk
    return {"rmst": area + alive * (horizon - now), "survival": alive, "incidence": incidence}[estimand]


@pytest.mark.parametrize("estimand", ["rmst", "survival", "incidence"])
def test_the_jackknife_is_exact(estimand):
    generator = np.random.default_rng(1)
    for count in (2, 3, 5, 8, 30) * 8:
        times, causes = generator.integers(0, 7, count) * 1.0, generator.integers(0, 3, count)
        horizon = generator.choice([3, 3.5, times.max(), 9])
        without = [estimate(np.delete(times, at), np.delete(causes, at), estimand, horizon) for at in range(count)]
        expected = count * estimate(times, causes, estimand, horizon) - (count - 1) * np.array(without)
        assert Jackknife(Spells(times, causes), estimand, horizon).pseudo_observations() == pytest.approx(
            expected, abs=1e-10
        )


def test_the_corrected_variance_is_right_where_the_sandwich_is_too_large():
    generator, arm, fits = np.random.default_rng(2), np.arange(400) % 2, []
    for _ in range(300):
        times, limits = np.where(arm, 0.3, 3.0) * generator.weibull(2, 400), generator.exponential(0.7, 400)
        data = pl.DataFrame({"t": np.minimum(times, limits), "e": times < limits, "arm": arm})
        fits.append(pseudo(data, "Surv(t, e) ~ arm", horizon=1).tables["coefficients"].row(1)[2:4])
    estimates, errors = np.array(fits).T
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.1)
    assert (
        pseudo(data, "Surv(t, e) ~ arm", horizon=1, variance="sandwich").tables["coefficients"]["std_error"][1]
        > 1.5 * errors[-1]
    )


def test_the_posterior_recovers_the_gain_with_nominal_coverage():
    generator, rows = np.random.default_rng(3), []
    for seed in range(40):
        fields = {"horizon": 5, "variance": "bayesian", "prior_sd": 10**0.5, "draws": 150}
        table = pseudo(trial(generator, 200), "Surv(years, died) ~ treated + z", seed, **fields).tables["coefficients"]
        rows.append(table.select("estimate", "std_error", "lower", "upper").row(1))
    estimates, errors, lower, upper = np.array(rows).T
    assert abs(estimates.mean() - true_gain()) < 2.5 * errors.mean() / 40**0.5
    assert np.sum((lower < true_gain()) & (true_gain() < upper)) >= 35
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.25)


def test_smooths_random_effects_and_links_combine():
    generator = np.random.default_rng(4)
    data = trial(generator, 2000).with_columns(centre=generator.integers(0, 150, 2000))
    fields = {"estimand": "survival", "horizon": 3, "link": "logit"}
    plain = pseudo(data, "Surv(years, died) ~ treated + z", **fields)
    result = pseudo(data, "Surv(years, died) ~ treated + s(z) + (1|centre)", **fields)
    for name in ("estimate", "std_error"):
        assert column(result, "coefficients", name)["treated"] == pytest.approx(
            column(plain, "coefficients", name)["treated"], rel=0.05
        )
    row = predict(result, {"treated": [0], "z": [1.0]}, random_effects=False).row(0, named=True)
    assert row["lower"] < np.exp(-1) < row["upper"]


@pytest.mark.parametrize(
    ("fields", "mention"),
    [
        ({"horizon": 9}, "after the last time in 'years'"),
        ({"horizon": 1e-9}, "the same"),
        ({"horizon": 5, "draws": 200}, "'draws'"),
    ],
)
def test_refusals(fields, mention):
    with pytest.raises(InputError, match=mention):
        pseudo(trial(np.random.default_rng(5)), "Surv(years, died) ~ z", **fields)
