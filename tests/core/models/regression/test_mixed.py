import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from core.data import Data
from core.errors import InputError
from core.progress import Run
from core.terms import layout
from examples.mixed import simulate_tablets
from tests.support.data import column, dataset, predict, regress, warning_codes
from tests.support.reference import check_case, reference_cases

SLEEP = dataset("sleepstudy")
JAWS = dataset("orthodont")
GAPPY_JAWS = JAWS.filter(~pl.int_range(1, len(JAWS) + 1).is_in([3, 10, 20, 41, 66, 67, 100]))


@pytest.mark.parametrize(("folder", "case"), reference_cases("mixed"))
def test_agrees_with_r(folder, case):
    check_case(folder, case)


def test_errors_of_a_binary_model_allow_for_the_variance():
    # glmmTMB(outcome ~ treatment * time + (1|patientID), toenail, family = binomial), and confint()
    result = regress(dataset("mixed/lme4_toenail"), "outcome ~ treatment * time + (1|patientID)", family="binomial")
    assert result.tables["coefficients"]["std_error"].to_list() == pytest.approx(
        [0.78827, 0.68996, 0.04706, 0.06959], rel=3e-3
    )
    assert result.tables["variance_components"].select("lower", "upper").row(0) == pytest.approx(
        (3.3569, 6.2239), rel=2e-3
    )
    assert result.likelihood_type == "marginal"


@pytest.mark.parametrize(
    ("structure", "estimator", "log_likelihood", "interaction"),
    [
        ("us", "reml", -199.79373, 0.32807457),
        ("cs", "reml", -204.52221, 0.29065493),
        ("ar1", "ml", -208.37609, 0.25953370),
        ("ar1h", "reml", -209.29489, 0.27802647),
    ],
)
def test_correlated_errors_agree_with_gls(structure, estimator, log_likelihood, interaction):
    # nlme::gls(distance ~ Sex * age) with corSymm, corCompSymm or corAR1, and varIdent by age for us and ar1h
    shuffled = GAPPY_JAWS.sample(fraction=1, shuffle=True, seed=1)
    fields = {"residual_covariance": f"{structure}(age|Subject)", "estimator": {"type": estimator}}
    result = regress(shuffled, "distance ~ Sex * age", **fields)
    assert result.statistics["log_likelihood"] == pytest.approx(log_likelihood, abs=1e-5)
    assert result.tables["coefficients"]["estimate"][-1] == pytest.approx(interaction, abs=1e-5)


def test_satterthwaite_for_correlated_errors():
    # lmerTest::lmer(distance ~ Sex * age + (1|Subject)), which is the same model
    symmetric = regress(GAPPY_JAWS, "distance ~ Sex * age", residual_covariance="cs(age|Subject)")
    assert symmetric.tables["coefficients"]["df"].to_list() == pytest.approx(
        [96.7019, 96.6522, 72.5292, 72.6196], rel=1e-4
    )
    # With complete data and a mean for each visit, every test is a two-sample t test of 27 children.
    saturated = regress(JAWS, "distance ~ Sex * factor(age)", residual_covariance="us(age|Subject)")
    assert saturated.tables["coefficients"]["df"].to_numpy() == pytest.approx(25, rel=1e-4)


def test_simulated_errors_keep_their_covariance():
    result = regress(JAWS, "distance ~ Sex * age", residual_covariance="us(age|Subject)")
    many = pl.concat([JAWS.with_columns(pl.col("Subject") + f"-{copy}") for copy in range(150)])
    again = result.fitted.refit(result.fitted.simulate(Data(many), np.random.default_rng(0)), Run())
    for table, name in (("variance_components", "sd"), ("correlations", "correlation")):
        assert again.tables[table][name].to_list() == pytest.approx(result.tables[table][name].to_list(), rel=0.06)


def test_latent_ar1_agrees_with_glmmtmb():
    # glmmTMB(y ~ trt + lbase + ar1(factor(period) + 0|subject), epil, family = poisson)
    result = regress(dataset("mixed/MASS_epil").reverse(), "y ~ trt + lbase + ar1(period|subject)", family="poisson")
    assert result.statistics["log_likelihood"] == pytest.approx(-628.67117, abs=1e-4)
    assert result.tables["variance_components"]["sd"][0] == pytest.approx(0.596249, rel=1e-4)
    assert result.tables["correlations"]["correlation"][0] == pytest.approx(0.6949, abs=1e-4)


def test_latent_ou_maximises_the_plain_normal_likelihood():
    result = regress(SLEEP, "Reaction ~ Days + ou(I(Days^1.3)|Subject)", estimator={"type": "ml"})
    days, reactions = np.arange(10), SLEEP["Reaction"].to_numpy().reshape(18, 10)

    def loss(p):
        covariance = p[2] ** 2 * p[3] ** np.abs(np.subtract.outer(days**1.3, days**1.3)) + p[4] ** 2 * np.eye(10)
        return -stats.multivariate_normal(p[0] + p[1] * days, covariance).logpdf(reactions).sum()

    found = [result.tables["variance_components"]["sd"][0], result.tables["correlations"]["correlation"][0]]
    estimates = [*result.tables["coefficients"]["estimate"], *found, result.statistics["sigma"]]
    assert -loss(estimates) == pytest.approx(result.statistics["log_likelihood"], abs=1e-6)
    assert optimize.minimize(loss, estimates, method="Nelder-Mead").fun > loss(estimates) - 1e-6


@pytest.mark.parametrize("random", ["(x|a) + (1|b)", "(1|a/c)", "(1|a) + ar1(c|a)"])
def test_the_back_end_changes_nothing(random, monkeypatch):
    generator = np.random.default_rng(4)
    a, b, c = (generator.integers(0, count, 2500) for count in (110, 105, 4))
    x, cells = generator.normal(size=2500), generator.normal(0, 0.4, (110, 4))
    eta = (
        np.sin(x)
        + generator.normal(0, 0.5, 110)[a]
        + generator.normal(0, 0.3, 105)[b]
        + cells[a, c]
        + cells[a, 0] * x / 2
    )
    data = pl.DataFrame({"y": generator.poisson(np.exp(eta)), "x": x, "a": a, "b": b, "c": c})
    structured = regress(data, f"y ~ s(x, k=6) + {random}", family="poisson")
    monkeypatch.setattr(layout, "_LARGEST_LEFT_DENSE", 10**6)
    dense = regress(data, f"y ~ s(x, k=6) + {random}", family="poisson")
    assert structured.fitted.predictors.n_eliminated > dense.fitted.predictors.n_eliminated
    assert structured.statistics["log_likelihood"] == pytest.approx(dense.statistics["log_likelihood"], abs=1e-5)
    rows = data.head(20).with_columns(pl.col("b").reverse())
    for options in ({}, {"type": "terms"}):
        ours, theirs = (
            predict(each, rows, **options).sort("std_error")["std_error"].to_list() for each in (structured, dense)
        )
        assert ours == pytest.approx(theirs, rel=5e-3)


def test_shifting_and_scaling_a_correlated_slope_changes_nothing():
    plain = regress(SLEEP, "Reaction ~ Days + (Days|Subject)", estimator={"type": "ml"})
    moved = regress(
        SLEEP.with_columns(Days=(pl.col("Days") + 2000) * 1e9),
        "Reaction ~ Days + (Days|Subject)",
        estimator={"type": "ml"},
    )
    assert moved.statistics["log_likelihood"] == pytest.approx(plain.statistics["log_likelihood"], abs=1e-6)
    assert moved.tables["variance_components"]["sd"][1] * 1e9 == pytest.approx(
        plain.tables["variance_components"]["sd"][1], rel=1e-3
    )


def test_a_tag_correlates_effects_across_parameters():
    generator, g = np.random.default_rng(6), np.repeat(np.arange(300), 15)
    effects = generator.multivariate_normal([50, 1], [[100, 2.4], [2.4, 0.16]], 300)[g]
    data = pl.DataFrame({"y": generator.normal(effects[:, 0], np.exp(effects[:, 1])), "g": g})
    result = regress(data, "y ~ 1 + (1|p|g)", parameters={"sigma": "~ 1 + (1|p|g)"})
    (row,) = result.tables["correlations"].to_dicts()
    assert (row["parameter"], row["other_parameter"]) == ("mu", "sigma")
    assert row["lower"] < 0.6 < row["upper"] < row["lower"] + 0.25
    assert "correlations" not in regress(data, "y ~ 1 + (1|g)", parameters={"sigma": "~ 1 + (1|g)"}).tables


def test_a_random_effect_on_the_variance():
    fields = {"parameters": {"sigma": "~ 1 + (1|run)"}, "estimator": {"type": "ml"}}
    result = regress(simulate_tablets(150), "content ~ 1 + (1|run/location)", **fields)
    run, on_sigma, location = result.tables["variance_components"].to_dicts()
    assert run["lower"] < 1.11 < run["upper"]
    assert on_sigma["lower"] < 0.16 < on_sigma["upper"]
    # glmmTMB(content ~ 1 + (1|run/location), dispformula = ~ 1 + (1|run))
    assert (run["sd"], location["sd"]) == pytest.approx((1.171496, 0.252628), rel=1e-4)
    assert result.statistics["log_likelihood"] == pytest.approx(-14317.21, abs=0.01)


def test_marginal_and_new_level_predictions():
    result = regress(dataset("mixed/MASS_epil"), "y ~ lbase + (1|subject)", family="poisson")
    typical = predict(result, {"lbase": [0.5]}, random_effects=False)["estimate"][0]
    sd = column(result, "variance_components", "sd")["(Intercept)"]
    assert predict(result, {"lbase": [0.5]}, random_effects="marginal")["estimate"][0] == pytest.approx(
        typical * np.exp(sd**2 / 2)
    )
    assert predict(result, {"lbase": [0.5], "subject": [999]})["estimate"][0] == pytest.approx(typical)


def test_a_marginal_mean_needs_no_count_beyond_the_familys_reach():
    generator, g = np.random.default_rng(0), np.repeat(np.arange(30), 12)
    counts = pl.DataFrame({"y": generator.poisson(np.exp(1.5 + 0.7 * generator.normal(size=30)[g])), "g": g})
    result = regress(counts, "y ~ (1|g)", family="com_poisson", zeros="hurdle")
    marginal = predict(result, {"g": [0]}, random_effects="marginal")["estimate"][0]
    assert marginal == pytest.approx(counts["y"].mean(), rel=0.15)


def test_a_perfect_correlation_is_reported_as_singular():
    generator, g, x = np.random.default_rng(0), np.repeat(np.arange(20), 6), np.tile(np.arange(6.0), 20)
    noise = np.tile([1.0, -2, 1, -1, 2, -1] - np.polyval(np.polyfit(x[:6], [1, -2, 1, -1, 2, -1], 1), x[:6]), 20)
    result = regress(
        pl.DataFrame({"y": generator.normal(size=20)[g] * (1 + x) + noise, "x": x, "g": g}), "y ~ x + (x|g)"
    )
    assert warning_codes(result) == ["singular_fit"]
    assert result.tables["correlations"]["correlation"][0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("distance ~ age + (1|Subject:age)", {}, "cannot be told from the residuals"),
        ("distance ~ Subject + (1|Subject)", {}, "both a fixed and a random"),
        ("distance ~ (1|Subject) + (age|Subject)", {}, "same random effect twice"),
        ("distance ~ age + 1|Subject", {}, "needs brackets"),
        ("distance ~ ar1(I(age/3)|Subject)", {}, "whole steps"),
        ("distance ~ age", {"residual_covariance": "us(age|Sex)"}, "one row for each 'age'"),
        ("distance ~ age", {"residual_covariance": "un(age|Subject)"}, r"us\(visit\|id\)"),
        ("distance ~ age", {"residual_covariance": "cs(age|Subject)", "family": "gamma"}, "plain Gaussian"),
    ],
)
def test_what_cannot_be_identified_is_refused(formula, fields, words):
    with pytest.raises(InputError, match=words):
        regress(JAWS, formula, **fields)
