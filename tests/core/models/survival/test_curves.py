"""Figures from R are those of survival 3.8."""

import numpy as np
import polars as pl
import pytest

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.progress import Run
from tests.support.data import dataset, warning_codes


def curves(data, formula, **fields):
    return catalogue.fit({"kind": "survival_curve", "formula": formula, **fields}, data)


def test_stratified_test_and_medians():
    # survdiff(Surv(time, status) ~ celltype + strata(trt), veteran); survfit(Surv(time, status) ~ celltype, veteran)
    result = curves(dataset("survival/survival_veteran"), "Surv(time, status) ~ celltype + strata(trt)")
    assert (result.statistics["logrank_statistic"], result.statistics["df"]) == pytest.approx((22.78211994, 3))
    medians = result.tables["groups"].select("median", "median_lower", "median_upper").rows()
    assert medians == [(51, 35, 92), (156, 105, 231), (51, 25, 63), (118, 82, 314)]
    rmst, error = (result.tables["groups"][name] for name in ("rmst", "rmst_std_error"))
    difference = result.tables["rmst_differences"].row(0)
    assert difference[:4] == pytest.approx(("large", "adeno", rmst[1] - rmst[0], np.hypot(error[0], error[1])))


def test_nelson_aalen_and_numbers_at_risk():
    # summary(survfit(Surv(time, status) ~ 1, veteran), times = c(100, 300))
    result = curves(dataset("survival/survival_veteran"), "Surv(time, status) ~ 1", times=[0, 100, 300])
    found = result.tables["curve"].select("cumulative_hazard", "cumulative_hazard_std_error", "n_risk", "n_events")
    expected = [[0, 0, 137, 0], [0.8633161224, 0.1005432028, 55, 79], [2.1080333818, 0.2460495910, 13, 36]]
    assert found.to_numpy() == pytest.approx(np.array(expected))
    plot = result.fitted.plot("curve", Data(dataset("survival/survival_veteran")), Run())
    assert plot["concat"][1]["layer"][0]["data"]["values"][0] == {"x": 0, "y": "all", "v": 137}


def test_delayed_entry():
    # summary(survfit(Surv(start, stop, event) ~ 1, heart), times = c(30, 300))
    result = curves(dataset("survival/survival_heart"), "Surv(start, stop, event) ~ 1", times=[30, 300])
    expected = [[0.77560815970, 0.04122155647, 80], [0.36596593130, 0.04884813079, 33]]
    assert result.tables["curve"].select("estimate", "std_error", "n_risk").to_numpy() == pytest.approx(
        np.array(expected)
    )


def test_weights_are_frequencies_and_states_sum_to_one():
    generator = np.random.default_rng(1)
    columns = {"t": generator.integers(0, 9, 80), "e": generator.choice(list("abc"), 80), "g": np.arange(80) % 3}
    data = pl.DataFrame({**columns, "w": generator.integers(0, 4, 80)})
    weighted = curves(data, "Surv(t, e) ~ g", censored="c", weights="w")
    repeated = curves(data[np.repeat(np.arange(80), data["w"])], "Surv(t, e) ~ g", censored="c")
    for name, table in weighted.tables.items():
        assert table.rows() == [pytest.approx(row) for row in repeated.tables[name].rows()]
    totals = weighted.tables["curve"].group_by("group", "time").agg(pl.col("estimate").sum())
    assert totals["estimate"].to_numpy() == pytest.approx(1)


def test_a_group_without_events_is_named_and_rounding_does_not_break_ties():
    data = pl.DataFrame({"t": [0.1 + 0.2, 0.3, 1, 2], "e": [1, 1, 0, 0], "arm": ["a", "a", "b", "b"]})
    result = curves(data, "Surv(t, e) ~ arm")
    assert warning_codes(result) == ["no_events"]
    assert "'b' of 'arm'" in result.warnings[0].message
    assert result.tables["groups"]["median"].to_list() == [0.3, None]
    assert result.tables["curve"]["n_events"].to_list() == [2, 0, 0]
    with pytest.raises(InputError, match="takes only 1, grouping variables"):
        curves(data, "Surv(t, e) ~ s(t)")
