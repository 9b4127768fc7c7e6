from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.models.joint import fitting
from core.models.joint.accuracy import accuracy
from examples.joint import LIVER_MODEL, LUNG_MODEL, SCORE_MODEL, Scores, event_times, simulate_lungs
from tests.support.data import dataset, predict, regress, warning_codes

VISITS, PATIENTS = dataset("pbc_visits"), dataset("pbc_patients")
WEIBULL = {**LIVER_MODEL, "baseline": "weibull"}
LINE = "log(bili) ~ year + sex + (year|id)"


def joint(model=WEIBULL, visits=VISITS, events=PATIENTS, **fields):
    return catalogue.fit({**model, **fields}, Data(visits, {"events": events}))


@cache
def liver():
    return joint()


def estimates(result, name="estimate"):
    return {
        row[:3]: row[3] for row in result.tables["coefficients"].select("response", "parameter", "term", name).rows()
    }


def plain_pieces(p, visits, patient, until):
    """A subject's density of its markers and of surviving `until`, and its hazard then, on a fixed grid of effects."""
    b0, b1, male, log_sigma, hazard_male, age, alpha, constant, power, sd0, sd1, rho = p
    years, y, is_male = visits["year"].to_numpy(), np.log(visits["bili"].to_numpy()), patient["sex"] == "m"
    z, prior = np.c_[np.ones(len(y)), years], np.array([[sd0**2, rho * sd0 * sd1], [rho * sd0 * sd1, sd1**2]])
    residuals = y - b0 - male * is_male - b1 * years
    marginal = stats.multivariate_normal(cov=z @ prior @ z.T + np.exp(2 * log_sigma) * np.eye(len(y))).pdf(residuals)
    covariance = np.linalg.inv(np.linalg.inv(prior) + z.T @ z * np.exp(-2 * log_sigma))
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) @ np.linalg.cholesky(covariance).T
    effects = covariance @ z.T @ residuals * np.exp(-2 * log_sigma) + grid
    level = constant + hazard_male * is_male + age * patient["age"] + alpha * (b0 + male * is_male + effects[:, 0])
    rate = alpha * (b1 + effects[:, 1]) * until
    cumulative = np.exp(level) * until ** (power + 1) / (power + 1) * special.hyp1f1(power + 1, power + 2, rate)
    return marginal * np.outer(weights, weights).ravel() / (2 * np.pi) * np.exp(-cumulative), np.exp(
        level + rate
    ) * until**power


def plain_parameters(result):
    tables = result.tables
    return np.array(
        [
            *tables["coefficients"]["estimate"],
            *tables["variance_components"]["sd"],
            *tables["correlations"]["correlation"],
        ]
    )


def test_pbcseq_maximises_a_plain_quadrature_likelihood():
    subjects = list(zip(VISITS.partition_by("id"), PATIENTS.to_dicts(), strict=True))

    def subject_values(p):
        pieces = ((plain_pieces(p, visits, each, each["years"]), each["status"] == 2) for visits, each in subjects)
        return np.log([density @ hazard**died for (density, hazard), died in pieces])

    found = plain_parameters(liver())
    values = subject_values(found)
    assert values.sum() == pytest.approx(liver().statistics["log_likelihood"], abs=0.02)
    scores = np.array([subject_values(found + step) - values for step in 1e-6 * np.eye(len(found))]) / 1e-6
    covariance = np.linalg.inv(scores @ scores.T)
    assert np.abs(covariance @ scores.sum(axis=1) / np.sqrt(covariance.diagonal())).max() < 0.05
    assert liver().tables["coefficients"]["std_error"][6] == pytest.approx(np.sqrt(covariance[6, 6]), rel=0.2)


def test_without_association_it_is_the_two_separate_fits():
    together = joint(markers=[{"formula": LINE, "associations": []}])
    mixed = regress(VISITS, LINE, estimator={"type": "ml"})
    survival = regress(PATIENTS, "Surv(years, status == 2) ~ sex + age", family="weibull")
    separate = mixed.statistics["log_likelihood"] + survival.statistics["log_likelihood"]
    assert together.statistics["log_likelihood"] == pytest.approx(separate, abs=1e-3)
    found = together.tables["coefficients"]["estimate"].to_list()
    assert found[:3] == pytest.approx(mixed.tables["coefficients"]["estimate"].to_list(), abs=1e-4)
    assert found[4:6] == pytest.approx(
        (-survival.tables["coefficients"]["estimate"][1:3] / survival.statistics["sigma"]).to_list(), rel=1e-3
    )


def test_dynamic_predictions_agree_with_plain_quadrature():
    patient, p = PATIENTS.row(1, named=True), plain_parameters(liver())
    history = VISITS.filter(pl.col("id") == 2).head(4).with_columns(age=patient["age"])
    alive = [plain_pieces(p, history, patient, until)[0].sum() for until in (history["year"].max(), 5, 9)]
    rows = predict(liver(), history.reverse(), type="survival", times=[9, 0.1, 5])
    assert rows["estimate"].to_list() == pytest.approx([alive[2] / alive[0], 1, alive[1] / alive[0]], rel=5e-3)
    assert rows["lower"][0] < rows["estimate"][0] < rows["upper"][0]


def test_effects_add_up():
    found, effects = estimates(liver()), dict(liver().tables["effects"].select("effect", "estimate").rows())
    indirect = found["event", "association", "value(log(bili))"] * found["log(bili)", "mu", "sex[m]"]
    direct = found["event", "hazard", "sex[m]"]
    assert effects == pytest.approx({"direct": direct, "indirect": indirect, "total": direct + indirect})


def assert_recovered(result, truth):
    found, errors = estimates(result), estimates(result, "std_error")
    assert {key: value for key, value in truth.items() if abs(found[key] - value) > 3 * errors[key]} == {}


def test_markers_causes_and_recurrent_events_are_recovered():
    tables = simulate_lungs(np.random.default_rng(3), 150)
    result = catalogue.fit(LUNG_MODEL, Data(tables.pop("visits"), tables))
    truth = {
        ("recurrent", "association", "value(lung,response)"): -1.5,
        ("recurrent", "association", "mean(weight)"): -0.2,
    }
    truth |= {("death", "association", "value(lung,response)"): -2.5, ("death", "association", "frailty"): 1.0}
    assert_recovered(result, truth | {("lung", "mu", "year"): -0.15, ("recurrent", "baseline", "log(time)"): 0.0})
    assert result.tables["variance_components"]["sd"].to_list() == pytest.approx([0.7, 0.1, 1, 0.6], rel=0.2)
    chances = predict(result, {"year": [0, 1], "lung": [0.5, 0.4], "weight": [0.0, None]}, type="transition", times=[4])
    assert chances["to"].to_list() == ["event-free", "death", "transplant"]
    assert chances["estimate"].sum() == pytest.approx(1)


def test_with_a_frailty_the_derivatives_are_those_of_the_value(monkeypatch):
    class StoppedError(Exception):
        pass

    def stop(objective, start, _):
        raise StoppedError(objective, start)

    monkeypatch.setattr(fitting, "maximise_joint", stop)
    tables = simulate_lungs(np.random.default_rng(5), 25)
    with pytest.raises(StoppedError) as stopped:
        catalogue.fit({**LUNG_MODEL, "nodes": 5}, Data(tables.pop("visits"), tables))
    (objective, start), generator = stopped.value.args, np.random.default_rng(1)
    point, step = start + generator.normal(0, 0.1, len(start)), generator.normal(0, 1e-3, len(start))
    here, ahead, behind = (objective.at(point + side * step) for side in (0, 1, -1))
    assert (ahead.value - behind.value) / 2 == pytest.approx(here.gradient @ step, rel=0.01)
    np.testing.assert_allclose((behind.gradient - ahead.gradient) / 2, here.information @ step, rtol=0.03, atol=5e-4)


@pytest.mark.parametrize("run", [310, 388])
def test_a_slope_that_hardly_varies_is_fitted(run):
    """In these samples the likelihood is flat, or has a saddle, at a variance of zero."""
    design = Scores(fixed=(0.4, -0.15), spread=(1.5, 0.3), most=8, association=-0.1)
    result = joint(SCORE_MODEL, *design.simulate(np.random.default_rng([7, run]), 200))
    assert_recovered(result, {("event", "association", "value(score,response)"): -0.8})
    assert result.tables["variance_components"]["sd"][1] < 0.1


def test_a_variance_grows_back_from_nearly_zero():
    result = joint(SCORE_MODEL, *Scores().simulate(np.random.default_rng([7, 236]), 200))
    assert_recovered(result, {("event", "association", "value(score,response)"): 1.2})


def test_delayed_entry_and_slopes_are_recovered():
    generator, grid = np.random.default_rng(2), np.linspace(0, 6, 300)
    b = generator.normal([0, 0.2], [1, 0.3], (2500, 2))
    death = event_times(
        0.15 * np.exp(0.8 * (b[:, :1] + b[:, 1:] * (grid[1:] + grid[:-1]) / 2) - b[:, 1:]), grid, generator
    )
    entry, end = np.maximum(generator.uniform(-1, 3, 2500), 0), np.minimum(death, 6)
    events = pl.DataFrame({"id": np.arange(2500), "entry": entry, "end": end, "died": death < 6}).filter(entry < end)
    subject, visit = np.nonzero(entry[:, None] + np.arange(8) / 2 < end[:, None])
    year = entry[subject] + visit / 2
    visits = pl.DataFrame(
        {"id": subject, "year": year, "y": generator.normal(b[subject, 0] + b[subject, 1] * year, 0.3)}
    )
    marker = {"formula": "y ~ year + (year|id)", "associations": [{"form": "value"}, {"form": "slope"}]}
    model = {**WEIBULL, "markers": [marker], "events": {"dataset": "events", "formula": "Surv(entry, end, died) ~ 1"}}
    truth = {
        ("y", "mu", "(Intercept)"): 0.0,
        ("event", "association", "value(y)"): 0.8,
        ("event", "association", "slope(y)"): -1,
    }
    assert_recovered(joint(model, visits, events), truth)


def test_the_rule_for_many_effects_agrees_with_a_product_rule():
    markers = [{"formula": f"log({name}) ~ year + (year|id)"} for name in ("bili", "protime")] + [
        {"formula": "albumin ~ year + (1|id)"}
    ]
    some = VISITS.filter(pl.col("id") <= 60)
    sparse, product = joint(visits=some, markers=markers), joint(visits=some, markers=markers, nodes=3)
    difference = sparse.tables["coefficients"]["estimate"] - product.tables["coefficients"]["estimate"]
    assert (difference / product.tables["coefficients"]["std_error"]).abs().max() < 0.1


def test_unmatched_subjects_and_late_measurements_are_named():
    late = VISITS.head(1).with_columns(year=9.0)
    result = joint(
        visits=pl.concat([VISITS.filter(pl.col("id") != 7), late]), events=PATIENTS.filter(pl.col("id") != 9)
    )
    assert warning_codes(result) == ["subjects_dropped", "subjects_dropped", "measured_after_event"]
    assert ["'9'" in result.warnings[0].message, "'7'" in result.warnings[1].message] == [True, True]


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        ({"formula": "log(bili) ~ year"}, "needs random effects"),
        ({"formula": "log(bili) ~ s(year) + (1|id)"}, "use ns"),
        ({"formula": "I(albumin / 8.01) ~ year + (1|id)", "family": "beta"}, "albumin/8.01.*rows? "),
        ({"formula": LINE, "associations": [{"form": "acceleration"}]}, "same for every subject"),
        ({"formula": LINE, "associations": [{"form": "slope"}, {"form": "random_effects"}]}, "adds nothing"),
    ],
)
def test_unsuitable_markers_are_refused(marker, words):
    with pytest.raises(InputError, match=words):
        joint(markers=[marker])


def test_accuracy_without_censoring_is_the_plain_one():
    predictions = pl.DataFrame(
        {"end": [1.0, 2, 5, 6], "is_event": True, "risk": [0.9, 0.3, 0.4, 0.1], "density": np.exp(-2)}
    )
    expected = {
        "n_at_risk": 4,
        "n_events": 2,
        "auc": 0.75,
        "brier": (0.01 + 0.49 + 0.16 + 0.01) / 4,
        "cross_entropy": 2,
    }
    assert accuracy(predictions, 3) == pytest.approx(expected)


def test_the_super_learner_prefers_the_model_that_uses_the_marker():
    data = Data(VISITS, {"events": PATIENTS})
    models = {"linked": WEIBULL, "apart": {**WEIBULL, "markers": [{"formula": LINE, "associations": []}]}}
    fits = [catalogue.finished_fit(model, data, name=name) for name, model in models.items()]
    result = catalogue.analyse({"kind": "super_learner", "landmarks": [2], "horizon": 3, "folds": 2}, *fits)
    linked, apart, mixture = result.tables["accuracy"].to_dicts()
    assert result.tables["weights"]["weight"][0] > 0.7
    assert linked["auc"] > 0.8 > apart["auc"]
    assert mixture["cross_entropy"] <= linked["cross_entropy"] + 1e-6 < apart["cross_entropy"]
