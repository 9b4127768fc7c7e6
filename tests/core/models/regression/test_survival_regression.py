"""Cox, Fine-Gray and censored regression. Figures from R are those of survival 3.8 and mgcv 1.9."""

import numpy as np
import polars as pl
import pytest
from scipy import integrate, special, stats

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.likelihoods.survival import frailties
from core.models.regression.cox import plan
from core.progress import Run
from examples.survival import surgery
from tests.support.data import column, dataset, predict, regress, warning_codes
from tests.support.reference import check_case, reference_cases

LUNG = "Surv(time, status == 2) ~ age + sex"


@pytest.mark.parametrize(("folder", "case"), reference_cases("survival"))
def test_agrees_with_r(folder, case):
    check_case(folder, case)


def cox(data, formula, **fields):
    return regress(data, formula, family="cox", **fields)


def values(result, name):
    return result.tables["coefficients"][name].to_list()


@pytest.fixture
def veteran():
    return dataset("survival/survival_veteran")


def test_efron_with_weights_strata_and_clusters():
    # coxph(Surv(tstart, tstop, status) ~ treat + age + strata(hos.cat), cgd, weights = 1 + id %% 3 / 2, cluster = id)
    data = dataset("survival/survival_cgd").with_columns(w=1 + pl.col("id") % 3 / 2)
    formula = "Surv(tstart, tstop, status) ~ treat + age + strata(hos.cat)"
    result = cox(data, formula, weights="w", covariance="cluster", cluster="id")
    assert values(result, "estimate") == pytest.approx([-1.16727696184, -0.03335624084], rel=1e-6)
    assert values(result, "std_error") == pytest.approx([0.29587228869, 0.01752557775], rel=1e-5)
    assert result.statistics["concordance"] == pytest.approx(0.6924845744)
    assert result.tables["proportional_hazards"]["statistic"].to_list() == pytest.approx(
        [1.097942, 0.276779, 1.459972], rel=1e-4
    )
    observations = result.fitted.table("observations", Data(data), Run())
    assert observations["residual"][:3].to_list() == pytest.approx([0.8116098239, 0.4874932339, 0], abs=1e-6)
    assert observations["leverage"].sum() == pytest.approx(2, rel=1e-4)


def test_survival_interval():
    # summary(survfit(coxph(Surv(time, status) ~ age + sex, lung), data.frame(age = 60, sex = 2)), times = 365)
    rows = predict(cox(dataset("lung"), LUNG), {"age": [60, None], "sex": [2, 1]}, type="survival", times=[365])
    assert rows.row(0)[2:] == pytest.approx([0.5382048379, 0.0506232378, 0.4475938073, 0.6471591938], rel=1e-5)
    assert rows["estimate"][1] is None


def test_an_effect_that_changes_with_time(veteran):
    # coxph(Surv(time, status) ~ karno + age + tt(karno), veteran, tt = function(x, t, ...) x * log(t)); the robust
    # errors and the curve are from the same model on survSplit(...) at the event times.
    formula = "Surv(time, status) ~ karno + age + karno:log(time)"
    result = cox(veteran, formula)
    assert values(result, "estimate") == pytest.approx([-0.084670663788, -0.003587195789, 0.013547988037], rel=1e-5)
    assert (result.statistics["n"], result.statistics["log_likelihood"]) == pytest.approx((137, -478.8770987))
    robust = values(cox(veteran, formula, covariance="HC0"), "std_error")
    assert robust == pytest.approx([0.016892122034, 0.008862760030, 0.004268902189], rel=1e-5)
    rows = predict(result, {"karno": [60], "age": [55]}, type="survival", times=[50, 200])
    assert rows["estimate"].to_list() == pytest.approx([0.6838506396, 0.1918272503], rel=1e-5)
    assert rows["std_error"].to_list() == pytest.approx([0.04510153508, 0.03920237956], rel=1e-4)
    smooth = cox(veteran, "Surv(time, status) ~ s(log(time), by=karno, k=8) + age")
    assert smooth.statistics["log_likelihood"] > result.statistics["log_likelihood"] - 0.01
    assert smooth.fitted.table("observations", Data(veteran), Run())["residual"].sum() == pytest.approx(0, abs=1e-8)


def test_frailty(veteran):
    # gam(time ~ age + s(factor(karno), bs = "re"), cox.ph, veteran, weights = status, method = "REML")
    result = cox(veteran, "Surv(time, status) ~ age + (1|karno)", ties="breslow", estimator={"type": "reml"})
    assert result.tables["variance_components"]["sd"][0] == pytest.approx(0.868652986, rel=1e-3)
    assert values(result, "estimate") + values(result, "std_error") == pytest.approx(
        [0.002691707, 0.009653874], rel=1e-3
    )


def test_fine_gray():
    # coxph(Surv(fgstart, fgstop, fgstatus) ~ age + sex, finegray(..., etype = "pcm"), weights = fgwt, ties = "breslow")
    fields = {"family": "fine_gray", "cause": "pcm", "censored": "censored", "subset": 'from == "mgus"'}
    result = regress(dataset("mgus2"), "Surv(stop, to) ~ age + sex", **fields)
    assert values(result, "estimate") == pytest.approx([-0.01730006766, -0.25971514768], rel=1e-6)
    assert values(result, "std_error") == pytest.approx([0.007022401093, 0.187049141227], rel=1e-5)
    rows = predict(result, {"age": [60], "sex": ["F"]}, type="survival", times=[120, 240])
    assert rows["estimate"].to_list() == pytest.approx([0.9158025109, 0.8690289050], rel=1e-6)
    robust = regress(dataset("mgus2"), "Surv(stop, to) ~ age + sex", covariance="HC0", **fields)
    assert values(robust, "std_error") == pytest.approx([0.005701358274, 0.185597837122], rel=1e-5)


def test_a_column_that_the_strata_determine_is_aliased_and_a_far_one_keeps_its_digits(veteran):
    plain = cox(veteran, "Surv(time, status) ~ karno + strata(trt)")
    result = cox(veteran, "Surv(time, status) ~ trt + I(karno + 1e8) + strata(trt)")
    assert warning_codes(result) == ["aliased"]
    for name in ("estimate", "std_error"):
        assert values(result, name) == [None, pytest.approx(values(plain, name)[0], rel=1e-6)]


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_a_group_without_events_is_named_and_has_no_error(veteran, family):
    result = regress(veteran, 'Surv(time, status & celltype != "large") ~ celltype + karno', family=family)
    assert any("celltype[large]" in warning.message for warning in result.warnings)
    assert [term for term, error in column(result, "coefficients", "std_error").items() if error is None] == [
        "celltype[large]"
    ]


def test_an_event_named_like_censoring_is_warned_of(veteran):
    data = veteran.rename({"status": "CNSR"})
    assert warning_codes(cox(data, "Surv(time, CNSR) ~ 1")) == ["event_may_be_reversed"]
    assert not warning_codes(cox(data, "Surv(time, CNSR == 1) ~ 1"))


@pytest.mark.parametrize(
    ("formula", "fields", "mention"),
    [
        ("Surv(time - 5, status) ~ age", {}, r"'time-5' must be 0 or more.*rows 17, 52"),
        ("Surv(karno, time, status) ~ age", {}, "'time' must be after the start 'karno'.*rows 5"),
        ("Surv(time, trt) ~ age", {}, "'trt' must be 0 or 1.*trt == 2"),
        ("Surv(time, celltype) ~ age", {}, "'celltype' holds categories"),
        ("Surv(time, status > 1) ~ age", {}, "marks no event"),
        ("time ~ age", {}, r"must be Surv\(time, event\)"),
        ("Surv(time, status) ~ age", {"link": "log"}, "'link' does not apply"),
        ("Surv(time, status) ~ age", {"covariance": "HC3"}, "no covariance 'HC3'"),
        ("Surv(time, status) ~ age", {"family": "weibull", "ties": "efron"}, "'ties' only applies"),
        ("Surv(time, status) ~ age", {"family": "poisson"}, "cannot be censored"),
        ("Surv(time - 1, status) ~ age", {"family": "weibull"}, "'time-1' must be above 0"),
        ("Surv(time, status) ~ age:time", {"family": "weibull"}, "need the family cox"),
        ("interval(karno, time) ~ age", {"family": "gamma"}, "'time' must not be below 'karno'"),
    ],
)
def test_refusals(veteran, formula, fields, mention):
    with pytest.raises(InputError, match=mention):
        regress(veteran, formula, **{"family": "cox", **fields})


def test_every_kind_of_censoring_with_delayed_entry_has_its_probability():
    generator = np.random.default_rng(1)
    x, entry, kind = generator.normal(size=400), generator.random(400) * (np.arange(400) % 2), np.arange(400) // 100
    y = entry + generator.gamma(3, np.exp(0.3 * x))
    lower = np.select([kind == 0, kind == 2], [y, np.nan], (entry + y) / 2)
    upper = np.select([kind == 0, kind == 1], [y, np.nan], 1.3 * y)
    data = pl.DataFrame({"lower": lower, "upper": upper, "entry": entry, "x": x})
    result = regress(data, "interval(lower, upper, entry=entry) ~ x", family="gamma")
    intercept, slope, log_sigma = values(result, "estimate")
    law = stats.gamma(np.exp(-2 * log_sigma), scale=np.exp(intercept + slope * x + 2 * log_sigma))
    between = law.cdf(np.nan_to_num(upper, nan=np.inf)) - law.cdf(np.fmax(lower, entry))
    expected = np.log(np.where(kind == 0, law.pdf(y), between) / law.sf(entry))
    assert result.fitted.log_score(Data(data)) == pytest.approx(expected, abs=1e-5)


def test_weibull_with_a_smooth_and_a_frailty_recovers_them_and_has_normal_residuals():
    generator = np.random.default_rng(2)
    x, g = generator.random(1000), generator.integers(0, 50, 1000)
    times = np.exp(np.sin(6 * x) + generator.normal(0, 0.5, 50)[g]) * generator.weibull(2, 1000)
    limits = generator.exponential(3, 1000)
    data = pl.DataFrame({"t": np.minimum(times, limits), "e": times < limits, "x": x, "g": g})
    result = regress(data, "Surv(t, e) ~ s(x) + (1|g)", family="weibull")
    assert result.statistics["sigma"] == pytest.approx(0.5, abs=0.04)
    assert result.tables["variance_components"]["sd"][0] == pytest.approx(0.5, abs=0.12)
    residuals = result.fitted.table("observations", Data(data), Run())["quantile_residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    again = result.fitted.refit(result.fitted.simulate(Data(data), generator), Run())
    assert again.statistics["sigma"] == pytest.approx(0.5, abs=0.05)
    assert again.statistics["log_likelihood"] != result.statistics["log_likelihood"]


def test_days_alive_joins_a_logistic_and_a_censored_model():
    data = surgery(np.random.default_rng(3))
    result = regress(data, "days_alive(stay, died, 20) ~ drug", family="lognormal", parameters={"death": "~ age"})
    stays = regress(data, "Surv(ifelse(stay > 20, 20, stay), stay < 20) ~ drug", family="lognormal")
    both = values(stays, "estimate") + values(regress(data, "died ~ age", family="binomial"), "estimate")
    assert (result.statistics["n"], values(result, "estimate")) == (600, pytest.approx(both, rel=1e-6))
    stay = stats.lognorm(np.exp(both[2]), scale=np.exp(both[0] + both[1]))
    mean = special.expit(-both[3] - 70 * both[4]) * integrate.quad(lambda y: (20 - y) * stay.pdf(y), 0, 20)[0]
    assert predict(result, {"drug": [1], "age": [70]})["estimate"][0] == pytest.approx(mean, rel=1e-6)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_held_out_measures_are_those_without_censoring(family):
    generator = np.random.default_rng(4)
    x = generator.normal(size=12_000)
    times, limits = generator.exponential(np.exp(-x)), generator.exponential(2, 12_000)
    data = pl.DataFrame({"t": np.minimum(times, limits), "e": times < limits, "x": x})
    fitted = catalogue.fit({"kind": "regression", "formula": "Surv(t, e) ~ x", "family": family}, data[:1000]).fitted
    measures = fitted.validate(Data(data[:1000]), Data(data[1000:]))
    truth = np.exp(-np.outer((np.arange(50) + 0.5) / 50 * np.quantile(data["t"][:1000], 0.9), np.exp(x)))
    assert measures["brier"] == pytest.approx(np.mean(truth * (1 - truth)), abs=0.006)
    assert measures["concordance"] == pytest.approx(0.73, abs=0.015)


def test_the_shortcuts_of_a_large_fit_change_nothing(monkeypatch):
    data, formula = (
        dataset("survival/survival_gbsg"),
        "Surv(rfstime, status) ~ I(age + 1e6) + meno + factor(grade) + strata(meno)",
    )
    expected = cox(data, formula).tables
    monkeypatch.setattr(plan, "FEWEST_LARGE_ROWS", 1)
    for name, table in cox(data, formula).tables.items():
        assert table["statistic"].to_numpy() == pytest.approx(
            expected[name]["statistic"].to_numpy(), rel=1e-4, nan_ok=True
        )


def _families(n_families, seed=0):
    generator, family = np.random.default_rng(seed), np.repeat(np.arange(n_families), 3)
    x, count = generator.standard_normal(len(family)), len(family)
    times = generator.exponential(np.exp(-0.5 * x - generator.normal(0, 0.7, n_families)[family]))
    time = np.ceil(100 * np.minimum(times, limits := generator.uniform(0, 3, count)))
    ends = {"entry": np.floor(time * generator.random(count) ** 3), "time": time, "dead": times < limits}
    return pl.DataFrame(ends | {"x": x, "family": family, "half": generator.random(count) < 0.5})


@pytest.mark.parametrize("model", ["Surv(time, dead) ~ x", "Surv(entry, time, dead) ~ x + strata(half)"])
def test_many_frailties_are_fitted_as_with_the_dense_information(model, monkeypatch):
    data = _families(250)

    def figures():
        result = cox(data, f"{model} + (1|family)")
        curve = predict(result, data[:2], type="survival", times=[50]).select("estimate", "std_error").to_numpy()
        leverages = result.fitted.table("observations", Data(data), Run())["leverage"][:5]
        own = *values(result, "estimate"), *values(result, "std_error")
        return result, [*own, result.tables["variance_components"].row(0)[3], *curve.ravel(), *leverages]

    pooled, found = figures()
    monkeypatch.setattr(frailties, "_FEWEST_EFFECTS", np.inf)
    dense, expected = figures()
    assert pooled.fitted.covariance.n_dense == 1 < dense.fitted.covariance.n_dense
    assert found == pytest.approx(expected, rel=2e-3)
    assert pooled.checks[-2].p_value == pytest.approx(dense.checks[-2].p_value, abs=1e-3)
    assert pooled.checks[-1].statistic == pytest.approx(dense.checks[-1].statistic, rel=2e-3)
    assert pooled.statistics["log_likelihood"] == pytest.approx(dense.statistics["log_likelihood"], abs=0.02)


def test_frailties_may_outnumber_the_limit_of_a_dense_model():
    result = cox(_families(8100), "Surv(time, dead) ~ x + (1|family)")
    assert values(result, "estimate") == pytest.approx([0.5], abs=0.04)
    assert result.tables["variance_components"].row(0)[3] == pytest.approx(0.7, abs=0.1)


def _influence(data, formula):
    return next(each for each in cox(data, formula).checks if each.name == "influence")


def test_cooks_distance_lies_between_that_of_dfbeta_and_that_of_a_refit(veteran):
    # With fit <- coxph(Surv(time, status) ~ karno + age, veteran), the largest mahalanobis(change, 0, vcov(fit)) / 2,
    # where the change is resid(fit, "dfbeta"), and where it is that of leaving each row out.
    assert 0.2388 < _influence(veteran, "Surv(time, status) ~ karno + age").statistic < 0.3523


@pytest.mark.parametrize("n_families", [100, 40_000])
def test_a_misplaced_decimal_point_is_named(n_families):
    data, formula = _families(n_families), "Surv(time, dead) ~ x + half"
    assert _influence(data, formula).status == "ok"
    row = int(np.flatnonzero((data["time"] > 100).to_numpy())[0])
    data[row, "x"] = 100.0
    found = _influence(data, formula)
    assert found.status == "warning"
    assert f"depend heavily on row {row} " in found.message
