"""Bootstrap, cross-validation, envelopes, simulation and prediction intervals."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from core import catalogue
from core.analyses.resampling.quick_refits import QuickRefits
from core.analyses.resampling.resampler import Resampler
from core.errors import InputError
from core.progress import Run
from tests.support.analyses import analyse, finished
from tests.support.data import dataset, predict, regress, warning_codes

BIRTHS, SLEEP = dataset("birthwt"), dataset("sleepstudy")


def test_each_replicate_is_the_fit_to_its_rows():
    fit = finished(BIRTHS, "low ~ age + factor(race)", family="binomial")
    table = analyse("bootstrap", fit, replicates=20, seed=3).tables["replicates"]
    for index in (0, 19):
        rows = Resampler(fit, fit.data, None).draw(Run(3).generator(index))[0]
        refit = regress(BIRTHS[rows], "low ~ age + factor(race)", family="binomial").tables["coefficients"]
        assert table.filter(replicate=index)["estimate"].to_list() == pytest.approx(
            refit["estimate"].to_list(), abs=1e-4
        )


def test_bootstrap_errors_are_near_the_sandwichs_and_the_models():
    fit = finished(BIRTHS, "bwt ~ poly(lwt, 2) + smoke")
    robust = regress(BIRTHS, "bwt ~ poly(lwt, 2) + smoke", covariance="HC3").tables["coefficients"]
    for method, expected in (("cases", robust), ("parametric", fit.table("coefficients"))):
        found = analyse("bootstrap", fit, method=method, replicates=200).tables["coefficients"]
        assert found["std_error"].to_list() == pytest.approx(expected["std_error"].to_list(), rel=0.2)


def test_a_mixed_model_resamples_whole_groups_and_keeps_its_scalings():
    fit = finished(
        SLEEP.with_columns(x=pl.col("Days") + pl.col("Subject") % 7 * 10), "Reaction ~ Days + scale(x) + (1|Subject)"
    )
    assert Resampler(fit, fit.data, "Subject").resample(np.random.default_rng(0)).frame["Subject"].n_unique() == 18
    result = analyse("bootstrap", fit, replicates=20)
    assert "'Subject' were resampled" in result.notes[0]
    first = Resampler(fit, fit.data, "Subject").resample(Run().generator(0)).frame
    refit = regress(first, "Reaction ~ Days + x + (1|Subject)").tables
    expected = refit["coefficients"]["estimate"][2] * fit.data.frame["x"].std(), refit["variance_components"]["sd"][0]
    assert result.tables["replicates"]["estimate"][2:4].to_list() == pytest.approx(expected, rel=1e-3)


def test_counted_rows_are_resampled_as_observations():
    fit = finished(dataset("glm/datasets_Titanic"), "Survived ~ Sex", family="binomial", weights="Freq")
    found = analyse("bootstrap", fit, replicates=200).tables["coefficients"]["std_error"]
    assert found.to_list() == pytest.approx(fit.table("coefficients")["std_error"].to_list(), rel=0.2)


def test_failed_replicates_are_counted_and_left_out():
    data = BIRTHS.with_columns(rare=pl.int_range(189) < 2)
    result = analyse("bootstrap", finished(data, "bwt ~ rare"), replicates=100)
    lost = sum(not (Resampler(None, data, None).draw(Run().generator(index))[0] < 2).any() for index in range(100))
    assert 0 < result.statistics["n_failed"] == lost
    assert warning_codes(result) == ["replicates_failed"]
    separated = analyse("bootstrap", finished(BIRTHS, "low ~ ht", family="binomial", subset="age < 25"), replicates=100)
    assert separated.statistics["n_failed"] > 0
    assert separated.tables["replicates"]["estimate"].abs().max() < 5


def test_leaving_one_out_gives_the_press_residuals():
    fit = finished(dataset("glm/datasets_trees"), "Volume ~ Girth")
    rows = fit.table("observations")
    errors = (rows["residual"] / (1 - rows["leverage"])).to_numpy()
    found = analyse("cross_validation", fit, folds=31).statistics
    assert (found["rmse"], found["mae"]) == pytest.approx((np.sqrt(np.mean(errors**2)), np.abs(errors).mean()))


def test_scores_of_a_binary_response():
    result = analyse("cross_validation", finished(BIRTHS, "low ~ lwt + smoke", family="binomial"), folds=5)
    rows, found = result.tables["predictions"], result.statistics
    chance, low = rows["prediction"].to_numpy(), BIRTHS["low"].to_numpy() == 1
    held_out = (rows["fold"] == 2).to_numpy()
    refit = regress(BIRTHS.filter(~held_out), "low ~ lwt + smoke", family="binomial")
    assert chance[held_out] == pytest.approx(predict(refit, BIRTHS.filter(held_out))["estimate"].to_numpy())
    assert found["auc"] == pytest.approx(
        stats.mannwhitneyu(chance[low], chance[~low]).statistic / low.sum() / (~low).sum()
    )
    assert (found["brier"], found["log_score"]) == pytest.approx(
        (np.mean((chance - low) ** 2), np.log(np.abs(~low - chance)).mean())
    )


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_the_ranked_probability_score_of_counts(family):
    rows = analyse("cross_validation", finished(BIRTHS, "ftv ~ age", family=family), folds=2).tables["predictions"]
    counts, first = np.arange(60)[:, None], rows.filter(fold=1)
    mu, y = first["prediction"].to_numpy(), first["observed"].to_numpy()
    below = stats.poisson.cdf(counts, mu)
    if family != "poisson":
        refit = regress(BIRTHS.filter(rows["fold"] == 2), "ftv ~ age", family=family)
        sigma = predict(refit, {"age": [20]}, type="parameters")["estimate"][1]
        below = stats.nbinom.cdf(counts, 1 / sigma, 1 / (1 + sigma * mu))
    expected = np.square(below - (counts >= y)).sum(axis=0)
    assert first["ranked_probability_score"].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_a_held_out_group_is_scored_with_its_effect_integrated_out():
    rows = analyse("cross_validation", finished(SLEEP, "Reaction ~ Days + (1|Subject)"), folds=3).tables["predictions"]
    assert SLEEP.with_columns(rows["fold"]).n_unique(["Subject", "fold"]) == 18
    held_out = rows.filter(fold=1)
    refit = regress(SLEEP.filter(rows["fold"] != 1), "Reaction ~ Days + (1|Subject)")
    sd = np.hypot(refit.statistics["sigma"], refit.tables["variance_components"]["sd"][0])
    assert held_out["log_score"].to_numpy() == pytest.approx(
        stats.norm.logpdf(held_out["observed"], held_out["prediction"], sd), abs=1e-4
    )


def test_folds_in_time_are_predicted_from_the_past_alone():
    data = pl.DataFrame({"t": np.arange(40)[::-1] // 2, "y": np.arange(40.0)[::-1]})
    rows = analyse("cross_validation", finished(data, "y ~ 1"), time="t", folds=3).tables["predictions"]
    assert rows["prediction"].to_list() == pytest.approx(np.repeat([14.5, 9.5, 4.5], 10))


def test_a_row_with_a_level_of_its_own_is_left_unscored():
    data = BIRTHS.with_columns(pl.when(pl.int_range(189) == 0).then(9).otherwise("race").alias("race"))
    result = analyse("cross_validation", finished(data, "bwt ~ factor(race)"), folds=3)
    assert (result.statistics["n"], warning_codes(result)) == (188, ["rows_dropped"])


def test_other_responses_have_their_own_measures():
    cox = finished(dataset("analyses/survival_veteran"), "Surv(time, status) ~ karno", family="cox")
    assert 0.65 < analyse("cross_validation", cox, folds=3).statistics["concordance"] < 0.75
    fields = {"family": "ordinal", "levels": ["Low", "Medium", "High"], "weights": "Freq"}
    found = analyse(
        "cross_validation", finished(dataset("analyses/MASS_housing"), "Sat ~ 1", **fields), folds=3
    ).statistics
    below = np.array([567, 567 + 446]) / 1681
    assert found["ranked_probability_score"] == pytest.approx(below @ (1 - below), rel=0.01)


def test_the_envelope_ranks_the_right_model_first():
    quine = dataset("glm/MASS_quine")
    fits = [finished(quine, "Days ~ Eth + Age", family=family) for family in ("poisson", "negative_binomial")]
    best, worst = analyse("envelope", *fits, replicates=19).tables["distances"].to_dicts()
    assert worst["distance"] > 10 * best["distance"]
    assert (worst["share_outside"] > 0.9 > best["share_outside"], worst["p_value"]) == (True, 0.05)


def test_simulated_responses_have_the_fitted_moments():
    fit = finished(dataset("airquality"), "log(Ozone) ~ Temp")
    table = analyse("simulate", fit, replicates=50).tables["simulations"].join(fit.table("observations"), on="row")
    errors = table["value"] - table["fitted"]
    assert (len(table), errors.mean(), errors.std()) == pytest.approx((50 * 116, 0, fit.statistics["sigma"]), abs=0.03)
    with pytest.raises(InputError, match="Those it can have: 'anova'"):
        analyse("simulate", finished(BIRTHS, "ftv ~ age", family="quasipoisson"))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_prediction_interval_mixes_over_the_estimates_error(family):
    fit = finished(dataset("glm/datasets_trees").head(8), "Height ~ Girth", family=family)
    row = analyse("predict", fit).tables["predictions"].row(0, named=True)
    link, random = predict(fit, {"Girth": [8.3]}, type="link").row(0, named=True), np.random.default_rng(0)
    mu, phi = np.exp(random.normal(link["estimate"], link["std_error"], 400_000)), fit.statistics.get("dispersion")
    drawn = random.poisson(mu) if family == "poisson" else random.gamma(1 / phi, mu * phi)
    assert [row["prediction_lower"], row["prediction_upper"]] == pytest.approx(
        np.quantile(drawn, [0.025, 0.975]), rel=0.002
    )


def test_a_new_groups_prediction_interval_includes_its_effect():
    fit = finished(SLEEP, "Reaction ~ Days + (1|Subject)")
    row = analyse("predict", fit, random_effects=False).tables["predictions"].row(0, named=True)
    sd = np.linalg.norm([fit.statistics["sigma"], fit.table("variance_components")["sd"][0], row["std_error"]])
    assert row["prediction_upper"] - row["estimate"] == pytest.approx(1.959964 * sd)


def test_a_scaled_binary_fits_counted_rows_are_resampled_as_observations():
    data = pl.DataFrame({"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [60, 40, 30, 70]})
    fit = catalogue.finished_fit({"kind": "scaled_binary", "formula": "y ~ x", "weights": "n", "power": 0}, data)
    result = analyse("bootstrap", fit, replicates=60)
    assert result.statistics["n_failed"] == 0
    assert result.tables["coefficients"]["std_error"][1] == pytest.approx(np.sqrt((1 / data["n"]).sum()), rel=0.3)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_parametric_replicate_is_the_whole_fit_to_its_responses(family, count):
    fit = finished(BIRTHS, "lwt ~ age + factor(race)", family=family)
    draws = [fit.fitted.simulate(fit.data, np.random.default_rng(seed)) for seed in range(count)]
    quick, whole = QuickRefits.of(fit, fit.data).to_responses(draws)[-1], fit.fitted.refit(draws[-1], Run()).fitted
    assert [*quick.coefficients, quick.phi] == pytest.approx([*whole.coefficients, whole.phi], rel=1e-5, abs=1e-7)


def test_a_held_out_count_is_scored_however_sharp_its_peak():
    generator, group = np.random.default_rng(0), np.arange(120) // 4
    data = pl.DataFrame({"g": group, "y": generator.poisson(np.exp(generator.normal(9, 2, 30))[group])})
    rows = analyse("cross_validation", finished(data, "y ~ (1|g)", family="poisson"), folds=2).tables["predictions"]
    refit = regress(data.filter(rows["fold"] == 2), "y ~ (1|g)", family="poisson").tables
    effect = stats.norm(refit["coefficients"]["estimate"][0], refit["variance_components"]["sd"][0])
    y = rows.filter(fold=1)["observed"].to_numpy()
    logs = np.log(y) + np.linspace(-12, 12, 401)[:, None] / np.sqrt(y)
    exact = np.trapezoid(stats.poisson.pmf(y, np.exp(logs)) * effect.pdf(logs), logs, axis=0)
    assert rows.filter(fold=1)["log_score"].to_numpy() == pytest.approx(np.log(exact), abs=1e-4)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_new_groups_interval_is_that_of_simulated_responses(family):
    generator, group = np.random.default_rng(0), np.arange(90) // 3
    data = pl.DataFrame({"g": group, "y": 1 + generator.poisson(np.exp(generator.normal(3, 0.5, 30))[group])})
    fit = finished(data, "y ~ (1|g)", family=family)
    row = analyse("predict", fit, random_effects=False).tables["predictions"].row(0, named=True)
    estimate, error = fit.table("coefficients").select("estimate", "std_error").row(0)
    spread, phi = np.hypot(error, fit.table("variance_components")["sd"][0]), fit.fitted.phi
    mu = np.exp(generator.normal(estimate, spread, 400_000))
    drawn = generator.poisson(mu) if family == "poisson" else generator.gamma(1 / phi, mu * phi)
    assert [row["prediction_lower"], row["prediction_upper"]] == pytest.approx(
        np.quantile(drawn, [0.025, 0.975]), rel=0.02
    )


def test_folds_without_a_finite_mean_say_so():
    y = stats.genpareto.rvs(1.6, size=400, random_state=np.random.default_rng(1))
    result = analyse("cross_validation", finished(pl.DataFrame({"y": y}), "y ~ 1", family="gpd"), folds=2)
    assert [warning.code for warning in result.warnings] == ["no_mean"]
    assert np.isnan(result.statistics["rmse"])
