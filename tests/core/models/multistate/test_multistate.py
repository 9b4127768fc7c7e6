import numpy as np
import polars as pl
import pytest
from scipy import linalg

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.progress import Run
from examples.survival import EXPONENTS, admissions, machines
from tests.support.data import column, dataset, predict, regress


def multistate(data, formula="~ 1", **fields):
    return catalogue.fit({"kind": "multistate", "formula": formula, **fields}, data)


def from_state(result, state, times, row=None, name="estimate"):
    """Of shape (times, states), with the states in alphabetical order."""
    rows = predict(result, row or {"any": [0]}, type="transition", times=times).filter(pl.col("from") == state)
    return rows.sort("time", "to")[name].to_numpy().reshape(len(times), -1)


@pytest.fixture(scope="module")
def mgus():
    return dataset("mgus2")


@pytest.mark.parametrize(("baseline", "tolerance"), [("cox", 0.002), ("smooth", 0.01), ("piecewise", 0.015)])
def test_agrees_with_aalen_johansen(mgus, baseline, tolerance):
    # survival 3.8: summary(survfit(Surv(start, stop, to) ~ 1, id = id), times = c(60, 120, 240))
    expected = [
        [0.33846369, 0.64552928, 0.01600704],
        [0.58348820, 0.40446013, 0.01205167],
        [0.81234352, 0.17615831, 0.01149817],
    ]
    errors = [
        [0.01274409, 0.01288514, 0.00338625],
        [0.01393663, 0.01390227, 0.00318215],
        [0.01479813, 0.01454049, 0.00507147],
    ]
    result = multistate(mgus, baseline=baseline)
    assert from_state(result, "mgus", [60, 120, 240]) == pytest.approx(np.array(expected), abs=tolerance)
    found = from_state(result, "mgus", [60, 120, 240], name="std_error")
    assert found[:, :2] == pytest.approx(np.array(errors)[:, :2], rel=0.02 if baseline == "cox" else 0.15)
    survival = predict(result, {"any": [0]}, type="survival", times=[120])
    assert survival.row(0)[2:4] == pytest.approx((1 - from_state(result, "mgus", [120])[0, 0], found[1, 0]), rel=1e-3)


def test_the_haemoglobin_model_of_piller_agrees_with_mgcv(mgus):
    # mgcv 1.9, for each transition, on survSplit(cut = seq(6, 420, 6)) with t the middle of each piece:
    # gam(event ~ s(t, bs = "ps", k = 20) + s(hgb, bs = "ps", k = 20) + age + offset(log(stop - start)),
    #     poisson, method = "REML")
    result = multistate(mgus, "~ s(hgb) + age", cuts=list(range(6, 421, 6)))
    edf = [1.001300, 3.375127, 8.876088, 3.675676, 1.000307, 1.000253]
    assert result.tables["smooths"]["edf"].to_list() == pytest.approx(edf, abs=0.005)
    ages = result.tables["coefficients"].filter(term="age").select("estimate", "std_error").to_numpy()
    expected = [[0.009810639, 0.008257141], [0.056691500, 0.003584481], [0.047331641, 0.013327006]]
    assert ages == pytest.approx(np.array(expected), rel=2e-4)
    assert result.statistics["log_likelihood"] == pytest.approx(-903.8374 - 4898.6402 - 443.2025, abs=0.005)


def test_splitting_for_an_effect_that_changes_with_time_is_a_poisson_model(mgus):
    data, edges = mgus.filter(pl.col("from") == "mgus"), np.array([0, 30, 100, 424])
    split = data.join(pl.DataFrame({"low": edges[:-1], "high": edges[1:]}), how="cross").filter(
        pl.col("stop") > pl.col("low")
    )
    formula = 'to == "death" & stop <= high ~ factor(low) + age + age:I((low + high) / 2)'
    formula += " + offset(log(ifelse(stop < high, stop, high) - low))"
    expected = regress(split, formula, family="poisson").tables["coefficients"]
    result = multistate(data, "~ age + age:stop", baseline="piecewise", cuts=[30, 100])
    found = result.tables["coefficients"].filter(parameter="mgus->death")
    assert found[:, 2:4].to_numpy() == pytest.approx(expected[:, 2:4].to_numpy(), rel=1e-4)
    residuals = result.fitted.table("observations", Data(data), Run())["residual"]
    assert (len(residuals), residuals.sum()) == pytest.approx((2 * 1384, 0), abs=1e-4)


def cycle(generator, n_subjects, rates, shape=1.0, spread=0.0):
    """Well and ill by turns, until death or time 4. Stays are Weibull, and x doubles every hazard."""
    ids, names, parts = np.arange(n_subjects), np.array(["a_well", "b_ill", "c_dead", "censored"]), []
    risk = 2.0 ** (ids % 2) * np.exp(generator.normal(0, spread, n_subjects))
    state, now = np.zeros(n_subjects, int), np.zeros(n_subjects)
    while len(ids):
        times = (generator.exponential(size=(len(ids), 3)) / (rates[state] * risk[ids, None] + 1e-300)) ** (1 / shape)
        stop = now + times.min(axis=1)
        target = np.where(stop < 4, times.argmin(axis=1), 3)
        parts.append(
            pl.DataFrame(
                {
                    "id": ids,
                    "x": ids % 2,
                    "from": names[state],
                    "to": names[target],
                    "start": now,
                    "stop": np.minimum(stop, 4),
                }
            )
        )
        ids, state, now = ids[target < 2], target[target < 2], stop[target < 2]
    return pl.concat(parts)


RATES = np.array([[0, 0.6, 0.05], [0.9, 0, 0.2], [0, 0, 0]])


def test_with_constant_hazards_every_clock_gives_the_matrix_exponential():
    data, fields = cycle(np.random.default_rng(1), 400, RATES), {"baseline": "piecewise", "cuts": []}
    forward, reset = (multistate(data, clock=clock, **fields) for clock in ("forward", "reset"))
    rates = np.zeros((3, 3))
    rates[RATES > 0] = forward.tables["transitions"]["rate"]
    exact = [linalg.expm((rates - np.diag(rates.sum(axis=1))) * time)[1] for time in (0.05, 1, 3)]
    assert from_state(forward, "b_ill", [0.05, 1, 3]) == pytest.approx(np.array(exact), abs=1e-8)
    assert from_state(reset, "b_ill", [0.05, 1, 3]) == pytest.approx(np.array(exact), abs=1e-4)
    errors = [from_state(each, "b_ill", [0.05, 1, 3], name="std_error") for each in (forward, reset)]
    assert errors[1] == pytest.approx(errors[0], rel=0.005)


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
def test_a_reset_clock_follows_a_semi_markov_process_that_fails_the_markov_test(baseline):
    data = cycle(np.random.default_rng(2), 2000, RATES, shape=2)
    assert multistate(data, "~ x", baseline=baseline).checks[-1].status == "warning"
    result = multistate(data, "~ x", baseline=baseline, clock="reset", effects="shared")
    assert result.checks[-1].status == "ok"
    assert column(result, "coefficients", "ratio")["x"] == pytest.approx(2, rel=0.05)
    many = cycle(np.random.default_rng(3), 100_000, RATES, shape=2).filter(x=1)
    shares = [
        many.filter(pl.col("start") <= 2, pl.col("stop") > 2, pl.col("from") == state).height / 50_000
        for state in ("a_well", "b_ill")
    ]
    found, errors = (from_state(result, "a_well", [2], {"x": [1]}, name)[0, :2] for name in ("estimate", "std_error"))
    assert (np.abs(found - shares) < 3 * errors).all()
    assert (errors < 0.02).all()


def test_a_frailty_shared_by_recurrent_transitions_is_recovered():
    data = cycle(np.random.default_rng(4), 600, RATES, spread=0.7)
    result = multistate(data, "~ x + (1|id)", effects="shared", markov="assume")
    lower, upper = result.tables["variance_components"].select("lower", "upper").row(0)
    assert 0.5 < lower < 0.7 < upper < 0.9
    errors = [
        column(multistate(data, "~ x", effects="shared", covariance=kind), "coefficients", "std_error")["x"]
        for kind in ("model", "cluster")
    ]
    assert errors[1] > 1.3 * errors[0]


def test_imputed_times_and_the_time_of_entry_recover_the_truth():
    data = admissions(np.random.default_rng(5), 1500)
    result = multistate(
        data, "~ x", baseline="piecewise", cuts=[5], stop_lower="last_check", imputations=4, markov="adapt"
    )
    rows = {(row["parameter"], row["term"]): row for row in result.tables["coefficients"].to_dicts()}
    assert rows["ward->intensive", "x"]["between_variance"] > 0
    assert rows["intensive->left", "(entry)"]["lower"] < -0.1 < rows["intensive->left", "(entry)"]["upper"]
    assert from_state(result, "ward", [3, 20], {"x": [0.0]}).sum(axis=1) == pytest.approx(1)
    exact = multistate(
        data.with_columns(last_check="stop"), "~ x", baseline="cox", stop_lower="last_check", imputations=2
    )
    assert exact.tables["coefficients"][:, :4].equals(
        multistate(data, "~ x", baseline="cox").tables["coefficients"][:, :4]
    )


def test_splitting_a_stay_and_shuffling_the_rows_change_nothing(mgus):
    middle = (pl.col("start") + pl.col("stop")) / 2
    halves = [mgus.with_columns(stop=middle, to=pl.lit("censored")), mgus.with_columns(start=middle)]
    data = pl.concat(halves, how="vertical_relaxed").sample(fraction=1, shuffle=True, seed=1)
    fields = {"clock": "reset", "formulas": {"pcm->death": "~ entry + episode"}}
    whole, parted = (
        multistate(each, "~ age", **fields).tables["coefficients"].filter(pl.col("term") != "(Intercept)")
        for each in (mgus, data)
    )
    assert parted[:, 2:4].to_numpy() == pytest.approx(whole[:, 2:4].to_numpy(), rel=1e-3, nan_ok=True)


def test_boosting_selects_among_the_transitions_terms(mgus):
    estimator = {"type": "boosting", "iterations": 300}
    result = multistate(
        mgus, "~ age:transition + sex:transition", baseline="cox", effects="shared", estimator=estimator
    )
    assert column(result, "coefficients", "estimate")["age:transition[mgus->death]"] > 0.02
    assert from_state(result, "mgus", [100], {"age": [70], "sex": ["F"]}).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "fields", "mention"),
    [
        ({"start": pl.col("start") / 2}, {}, r"Spells of one 'id' overlap in rows 55, 56"),
        ({"start": pl.col("start") - 1}, {}, "'start' must be 0 or more"),
        ({"start": pl.col("stop")}, {}, "'stop' must be after the start 'start'"),
        ({}, {"censored": "Censored"}, "Did you mean 'censored'"),
        ({}, {"formulas": {"pcm->dead": "~ age"}}, "Did you mean 'pcm->death'"),
        ({}, {"formula": "~ to"}, "part of the outcome"),
        ({}, {"cuts": [10]}, "needs 4 pieces"),
        ({}, {"baseline": "cox", "cuts": [10]}, "'cuts' does not apply"),
    ],
)
def test_refusals(mgus, change, fields, mention):
    with pytest.raises(InputError, match=mention):
        multistate(mgus.with_columns(**change), **fields)


def test_the_reliability_model_recovers_its_exponents_and_its_functions_match_the_paths():
    paths = machines(np.random.default_rng(6), 1500, 150.0)
    result = catalogue.fit({"kind": "semi_markov", "scale": 100, "times": [25, 140], "failed": ["3"]}, paths)
    estimates, errors = result.tables["coefficients"].select("estimate", "std_error").to_numpy().T
    assert (np.abs(estimates - EXPONENTS[EXPONENTS > 0]) < 3 * errors).all()
    own = paths.filter(pl.col("from").first().over("id") == "1", pl.col("start") <= 140)
    count, now = own["id"].n_unique(), own.filter(pl.col("stop") > 140)

    def function(name):
        return result.tables[name].filter(pl.col("from") == "1", time=140)["estimate"].to_numpy()

    assert function("transition_function") == pytest.approx([now["from"].eq(state).mean() for state in "123"], abs=0.05)
    assert function("renewal_function") == pytest.approx(
        [own["from"].eq(state).sum() / count for state in "123"], abs=0.06
    )
    assert function("reliability")[0] == pytest.approx(
        1 - own.filter(pl.col("from") == "3")["id"].n_unique() / count, abs=0.04
    )
    assert result.tables["transition_function"]["estimate"][0] == pytest.approx(
        1 - 0.25 ** estimates[:2].sum(), abs=0.002
    )


@pytest.mark.parametrize(
    ("baseline", "formula"), [("cox", "~ age"), ("piecewise", "~ age"), ("piecewise", "~ age:stop")]
)
def test_validation_scores_spells_that_lack_a_state(mgus, baseline, formula):
    """The held-out spells are of one transition, whose concordance is then that of a Cox model."""
    result, later = multistate(mgus, formula, baseline=baseline, markov="assume"), mgus.filter(pl.col("from") == "pcm")
    found = result.fitted.validate(Data(mgus), Data(later))
    plain = regress(later, "Surv(start, stop, to == 'death') ~ age", family="cox")
    assert found["concordance"] == pytest.approx(plain.statistics["concordance"])
    if baseline != "cox":
        whole = result.fitted.validate(Data(mgus), Data(mgus))["log_score"] * len(mgus)
        assert whole == pytest.approx(result.statistics["log_likelihood"])


def test_cross_validation_holds_out_whole_subjects(mgus):
    fit = catalogue.finished_fit({"kind": "multistate", "formula": "~ age", "baseline": "piecewise"}, mgus)
    result = catalogue.analyse({"kind": "cross_validation", "folds": 3}, fit)
    assert result.notes == ["Whole levels of 'id' are held out."]
    assert 0.6 < result.statistics["concordance"] < 0.7


@pytest.mark.parametrize("fields", [{"baseline": "cox"}, {"baseline": "piecewise", "clock": "reset"}])
def test_rows_are_predicted_together_as_they_are_alone(mgus, fields):
    result, options = multistate(mgus, "~ age + sex", **fields), {"type": "survival", "times": [10, 100]}
    rows = mgus.select("age", "sex")[:4].with_columns(age=pl.Series([50, None, 80, 65]))
    alone = pl.concat(predict(result, rows[at], **options) for at in range(4))
    together = predict(result, rows, **options)
    np.testing.assert_allclose(*(each.drop("row").to_numpy() for each in (together, alone)), rtol=1e-4)
