import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import signal, special, stats

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.likelihoods.registry import FAMILIES
from core.likelihoods.rows import log_density_function
from core.progress import Run
from examples import parking
from tests.support.data import dataset, predict, regress, warning_codes
from tests.support.reference import check_case, reference_cases


@pytest.mark.parametrize(("folder", "case"), reference_cases("distributional"))
def test_agrees_with_r(folder, case):
    check_case(folder, case)


def table(result, name, data):
    return result.fitted.table(name, Data(data), Run())


@pytest.fixture
def tame():
    """Lighter tails, less dispersion and fewer zeros than the simple families have."""
    generator = np.random.default_rng(3)
    x = generator.uniform(-1, 1, 400)
    return pl.DataFrame({"x": x, "count": generator.binomial(6, special.expit(x / 2)), "y": x + generator.random(400)})


@pytest.mark.parametrize("terms", ["x", "s(x, k=6)"])
@pytest.mark.parametrize(
    ("response", "fields", "simple", "parameter"),
    [
        ("count", {"family": "negative_binomial"}, {"family": "poisson"}, "sigma"),
        ("count", {"family": "negative_binomial", "zeros": "inflated"}, {"family": "poisson"}, "zi"),
        ("y", {"family": "student_t"}, {"parameters": {"sigma": "~ 1"}}, "nu"),
    ],
)
def test_a_parameter_at_its_limit_gives_the_simpler_model(tame, terms, response, fields, simple, parameter):
    result, limit = regress(tame, f"{response} ~ {terms}", **fields), regress(tame, f"{response} ~ {terms}", **simple)
    assert set(warning_codes(result)) == {"parameter_at_limit"}
    assert any(f"'{parameter}'" in warning.message for warning in result.warnings)
    assert result.statistics["log_likelihood"] == pytest.approx(limit.statistics["log_likelihood"], abs=1e-2)
    ours, theirs = (predict(each, {"x": [-0.5, 0.9]}) for each in (result, limit))
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), rel=5e-3)


def test_exposure_scales_dispersion_and_zeros_as_in_a_sum_of_units():
    data = dataset("distributional/glmmTMB_Owls")
    fields = {"family": "negative_binomial", "zeros": "inflated", "exposure_scales": ["sigma", "zi"]}
    result = regress(data, "SiblingNegotiation ~ 1", exposure="BroodSize", **fields)
    one, three = predict(result, {"BroodSize": [1, 3]}, type="parameters")["estimate"].to_numpy().reshape(2, 3)
    assert three == pytest.approx([3 * one[0], one[1] / 3, one[2] ** 3])
    y, t = data["SiblingNegotiation"].to_numpy(), data["BroodSize"].to_numpy()
    chances = one[2] ** t * (y == 0) + (1 - one[2] ** t) * stats.nbinom.pmf(y, t / one[1], 1 / (1 + one[0] * one[1]))
    assert result.statistics["log_likelihood"] == pytest.approx(np.log(chances).sum())


def test_hyper_poisson_and_its_expected_frequencies_match_a_direct_sum():
    data = dataset("distributional/datasets_InsectSprays").filter(pl.col("spray") == "C")
    result, counts = regress(data, "count ~ 1", family="hyper_poisson"), np.arange(300)
    (mu, gamma), y = predict(result, data[:1], type="parameters")["estimate"], data["count"].to_numpy()
    rates = np.linspace(0.1, 60, 20_001)[:, None]
    means = special.softmax(counts * np.log(rates) - special.gammaln(counts + gamma), axis=1) @ counts
    chances = special.softmax(counts * np.log(np.interp(mu, means, rates[:, 0])) - special.gammaln(counts + gamma))
    assert result.statistics["log_likelihood"] == pytest.approx(np.log(chances[y]).sum())
    frequencies = table(result, "expected_frequencies", data)
    assert frequencies["observed"].to_list() == np.bincount(y).tolist()
    expected = len(y) * np.append(chances[: y.max()], chances[y.max() :].sum())
    assert frequencies["expected"].to_numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("estimator", ["ml", "reml"])
def test_a_scale_beside_an_effect_for_every_row_is_that_of_the_exact_gaussian_model(estimator):
    """The joint mode of the effects and sigma does not exist, as the effects can fit every row."""
    generator = np.random.default_rng(2)
    process = signal.lfilter([0.6], [1, -0.8], generator.standard_normal((30, 20)))[:, 10:].ravel()
    (g, t), x = np.divmod(np.arange(300), 10), generator.standard_normal(300)
    log_y = x + process + generator.normal(0, 0.5, 300)
    data, fields = pl.DataFrame({"x": x, "g": g, "t": t, "y": np.exp(log_y)}), {"estimator": {"type": estimator}}
    found, exact = (
        regress(data, "y ~ x + ar1(t|g)", family="lognormal", **fields),
        regress(data, "log(y) ~ x + ar1(t|g)", **fields),
    )
    assert found.statistics["log_likelihood"] + log_y.sum() == pytest.approx(exact.statistics["log_likelihood"])
    assert found.statistics["sigma"] == pytest.approx(exact.statistics["sigma"], rel=1e-3)
    errors = [each.tables["coefficients"]["std_error"][:2].to_list() for each in (found, exact)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)
    assert not found.warnings


@pytest.mark.parametrize("name", ["gev", "gpd"])
def test_an_extreme_value_density_does_not_look_high_where_it_overflows(name):
    family = FAMILIES[name]()
    predictors = {"gev": [-1, -700, 1e28], "gpd": [-700, 1e28]}[name]
    values = log_density_function(family).derivatives({"y": np.ones(1)}, np.array(predictors, float)[:, None])[0]
    assert not values[0] > 0


@pytest.mark.parametrize(("family", "is_advised"), [("poisson", True), ("negative_binomial", False)])
def test_bias_reduction_is_advised_only_where_it_is_accepted(family, is_advised):
    data = pl.DataFrame({"y": [0, 0, 0, 1, 9, 0, 20], "f": list("aaabbbb")})
    (warning,) = regress(data, "y ~ f", family=family).warnings
    assert ("bias_reduced" in warning.message) == is_advised


def test_centiles_hold_their_share_of_the_rows():
    data = dataset("distributional/gamlss.data_abdom")
    result = regress(data, "y ~ s(x)", family="box_cox_t", parameters={"sigma": "~ s(x, k=8)"})
    centiles = predict(result, data, type="quantile", probabilities=[0.1, 0.5, 0.9])["estimate"].to_numpy()
    shares = (data["y"].to_numpy()[:, None] < centiles.reshape(-1, 3)).mean(axis=0)
    assert shares == pytest.approx([0.1, 0.5, 0.9], abs=0.025)


def test_the_car_park_surface_is_recovered():
    result = regress(parking.car_parks(300, np.random.default_rng(1)), parking.MODEL["formula"], family="beta")
    day, hour = (grid.ravel() for grid in np.meshgrid(np.linspace(5, 115, 12), np.linspace(7, 21, 15)))
    error = predict(result, {"day": day, "hour": hour})["estimate"].to_numpy() - parking.true_occupancy(day, hour)
    assert np.abs(error).max() < 0.025
    assert result.statistics["sigma"] == pytest.approx(parking.SIGMA, rel=0.02)


def test_a_hurdle_for_amounts_is_a_logistic_model_and_one_of_the_positives():
    data, formula = dataset("distributional/glmmTMB_Owls"), "NegPerChick ~ FoodTreatment"
    whole = regress(data, formula, family="gamma", zeros="hurdle")
    zeros = regress(data, "NegPerChick == 0 ~ 1", family="binomial")
    positives = regress(data, formula, "NegPerChick > 0", family="gamma", parameters={"sigma": "~ 1"})
    parts = zeros.statistics["log_likelihood"] + positives.statistics["log_likelihood"]
    assert whole.statistics["log_likelihood"] == pytest.approx(parts)
    assert table(whole, "observations", data)["quantile_residual"].n_unique() > (data["NegPerChick"] == 0).sum()


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("y ~ x", {"zeros": "hurdle"}, "continuous around zero"),
        ("count ~ x", {"family": "quasipoisson", "zeros": "inflated"}, "no likelihood"),
        ("count ~ x", {"family": "tweedie", "zeros": "hurdle", "estimator": {"type": "boosting"}}, "mu from sigma"),
        ("count > 2 ~ x", {"family": "beta_binomial"}, "two or more trials"),
        ("y ~ x", {"family": "beta"}, "above 0 and below 1"),
        ("y ~ x", {"exposure": "count"}, "log link"),
        ("count ~ x", {"family": "poisson", "exposure": "count"}, "log\\(count\\)"),
        ("count ~ x", {"family": "com_poisson", "exposure": "y", "exposure_scales": ["sigma"]}, "no rule"),
        ("count ~ x", {"family": "poisson", "exposure_scales": ["zi"]}, "needs a column"),
        ("count ~ x", {"family": "poisson", "levels": [1, 2]}, "only applies"),
    ],
)
def test_refusals(tame, formula, fields, words):
    with pytest.raises(InputError, match=words):
        regress(tame, formula, **fields)


def test_a_tail_too_heavy_for_a_mean_is_named():
    y = stats.genpareto.rvs(1.6, size=400, random_state=np.random.default_rng(1))
    prediction = catalogue.predict(
        regress(pl.DataFrame({"y": y}), "y ~ 1", family="gpd").fitted, pl.DataFrame({"y": [1]})
    )
    assert prediction.rows["estimate"].to_list() == [None]
    assert [warning.code for warning in prediction.warnings] == ["no_mean"]


def test_a_series_family_is_fitted_on_several_threads():
    """In a process of its own, as the fault would be a deadlock."""
    code = """
import numpy as np, polars as pl
from core import catalogue
generator = np.random.default_rng(0)
x = generator.normal(size=70_000)
data = pl.DataFrame({"x": x, "y": generator.gamma(2 * generator.poisson(np.exp(0.5 * x)))})
result = catalogue.fit({"kind": "regression", "formula": "y ~ x", "family": "tweedie"}, data)
print(result.tables["coefficients"]["estimate"][1])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], timeout=120)
    assert float(printed) == pytest.approx(0.5, abs=0.02)
