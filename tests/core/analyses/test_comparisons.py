"""Comparison, pooling and subgroups."""

import numpy as np
import polars as pl
import pytest

from core.errors import InputError
from tests.support.analyses import analyse, finished
from tests.support.data import dataset

BIRTHS = dataset("birthwt")


def test_reml_fits_are_refitted_and_tested_as_in_lme4():
    # anova(lmer(Reaction ~ Days + (1|Subject), sleepstudy), lmer(Reaction ~ Days + (Days|Subject), sleepstudy))
    fits = [finished(dataset("sleepstudy"), f"Reaction ~ Days + ({each}|Subject)") for each in ("Days", "1")]
    result = analyse("compare", *fits)
    larger, smaller = result.tables["comparison"].to_dicts()
    assert (smaller["aic"], larger["aic"], larger["bic"]) == pytest.approx((1802.079, 1763.939, 1783.097), abs=2e-3)
    assert (larger["statistic"], larger["df"], larger["p_value"]) == pytest.approx((42.139, 2, 7.072e-10), rel=1e-3)
    assert (larger["against"], smaller["against"]) == (fits[1].id, None)


@pytest.mark.parametrize(
    ("small", "large", "fields", "is_nested"),
    [
        ("age", "poly(age, 2)", {}, True),
        ("I(race == 1)", "factor(race)", {}, True),
        ("offset(lwt)", "lwt + age", {}, True),
        ("age", "age", {"parameters": {"sigma": "~ age"}}, True),
        ("age", "lwt + smoke", {}, False),
        ("log(lwt)", "lwt + age", {}, False),
        ("age + offset(lwt)", "age + smoke", {}, False),
        ("age", "age + smoke", {"family": "gamma"}, False),
    ],
)
def test_only_nested_models_get_a_test(small, large, fields, is_nested):
    table = analyse("compare", finished(BIRTHS, f"bwt ~ {small}"), finished(BIRTHS, f"bwt ~ {large}", **fields)).tables[
        "comparison"
    ]
    assert table["p_value"].is_not_null().to_list() == [False, is_nested]


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("log(bwt) ~ age", {}, "different responses"),
        ("bwt ~ age", {"subset": "lwt != 250"}, "different rows"),
        ("bwt ~ age", {"subset": "lwt != 241", "weights": "lwt"}, "different weights"),
        ("bwt ~ age", {"subset": "lwt > 90"}, "different rows"),
        ("bwt ~ age", {"subset": "lwt != 241", "family": "poisson"}, "densities"),
        ("bwt ~ age + (1|race)", {"subset": "lwt != 241"}, "likelihood"),
    ],
)
def test_fits_that_are_not_comparable_are_refused(formula, fields, words):
    with pytest.raises(InputError, match=words):
        analyse("compare", finished(BIRTHS, "bwt ~ s(age, k=5)", "lwt != 241"), finished(BIRTHS, formula, **fields))


def test_pooling_follows_rubins_rules():
    # imputed <- lapply(1:3, function(m) transform(birthwt, age = replace(age, 1:30, 15 + 5 * m)))
    # summary(mice::pool(lapply(imputed, function(d) lm(bwt ~ age, d))))
    imputed = [
        BIRTHS.with_columns(age=pl.when(pl.int_range(189) < 30).then(15 + 5 * m).otherwise("age")) for m in (1, 2, 3)
    ]
    slope = (
        analyse("pool", *(finished(each, "bwt ~ age") for each in imputed)).tables["coefficients"].row(1, named=True)
    )
    assert [slope[name] for name in ("estimate", "std_error", "df", "p_value")] == pytest.approx(
        [11.479046, 13.1444633, 13.7513802, 0.397494123], rel=1e-5
    )
    with pytest.raises(InputError, match="one model"):
        analyse("pool", finished(BIRTHS, "bwt ~ age"), finished(BIRTHS, "bwt ~ lwt"))


def test_subgroup_odds_ratios_are_those_of_their_own_tables():
    data = BIRTHS.rename({"race": "a `race`"})
    result = analyse(
        "subgroups", finished(data, "low ~ smoke", family="binomial"), treatment="smoke", by=["a `race`", "age >= 25"]
    )
    parts = [
        data,
        *(data.filter(pl.col("a `race`") == level) for level in (1, 2, 3)),
        *(data.filter((pl.col("age") >= 25) == old) for old in (False, True)),
    ]
    for part, row in zip(parts, result.tables["subgroups"].to_dicts(), strict=True):
        cells = np.bincount(2 * part["smoke"] + part["low"])
        expected = len(part), part["low"].sum(), cells[0] * cells[3] / (cells[1] * cells[2]), np.sqrt(np.sum(1 / cells))
        assert (row["n"], row["events"], row["ratio"], row["std_error"]) == pytest.approx(expected, rel=1e-4)
    additive, interacting = (finished(BIRTHS, f"low ~ smoke {sign} factor(race)", family="binomial") for sign in "+*")
    change = additive.statistics["deviance"] - interacting.statistics["deviance"]
    assert result.tables["interactions"].select("df", "statistic").row(0) == pytest.approx((2, change))


def test_a_subgroup_without_events_spoils_only_its_own_effect():
    data = BIRTHS.with_columns(low=pl.when(race=1, smoke=0).then(0).otherwise("low"))
    table = analyse(
        "subgroups", finished(data, "low ~ smoke", family="binomial"), treatment="smoke", by=["race"]
    ).tables["subgroups"]
    assert table["std_error"].is_null().to_list() == [False, True, False, False]


def test_subgroups_of_a_cox_model_count_deaths():
    data = dataset("analyses/survival_veteran")
    fit = finished(data, "Surv(time, status) ~ factor(trt, ref=2) + celltype", family="cox")
    table = analyse("subgroups", fit, treatment="trt", by=["celltype"]).tables["subgroups"]
    assert table["events"].to_list() == [128, *data.group_by("celltype").sum().sort("celltype")["status"]]
    assert table["ratio"][0] == pytest.approx(fit.table("coefficients")["ratio"][0])


def test_a_cox_models_strata_can_be_its_subgroups():
    data = dataset("analyses/survival_veteran")
    fit = finished(data, "Surv(time, status) ~ trt + strata(prior)", family="cox")
    found = analyse("subgroups", fit, treatment="trt", by=["prior"]).tables["subgroups"]["estimate"][1:]
    apart = [finished(data, "Surv(time, status) ~ trt", f"prior == {level}", family="cox") for level in (0, 10)]
    assert found.to_list() == pytest.approx([each.table("coefficients")["estimate"][0] for each in apart], abs=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_terms_beside_an_eliminated_factor_are_tested_as_by_refits(family):
    generator, site = np.random.default_rng(0), np.arange(1600) % 320
    year, arm = generator.uniform(2000, 2010, 1600), generator.choice(list("abcd"), 1600)
    data = pl.DataFrame({"y": generator.poisson(9 + site % 2), "year": year, "arm": arm, "site": site.astype(str)})

    def deviance(terms):
        return finished(data, f"y ~ {terms}", family=family).statistics["deviance"]

    fit = finished(data, "y ~ year * arm + site", family=family)
    table, whole, additive = (
        analyse("anova", fit).tables["anova"],
        fit.statistics["deviance"],
        deviance("year+arm+site"),
    )
    expected = {
        "year": deviance("arm + site") - additive,
        "arm": deviance("year + site") - additive,
        "site": deviance("year * arm") - whole,
        "year:arm": additive - whole,
    }
    column = "sum_of_squares" if family == "gaussian" else "statistic"
    assert dict(table.select("term", column).rows()) == pytest.approx(expected, rel=1e-5)
    assert analyse("anova", fit, type=3).tables["anova"][column][2] == pytest.approx(expected["site"], rel=1e-5)
