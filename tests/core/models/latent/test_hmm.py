from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from core.data import Data
from core.errors import FitError, InputError
from core.models.latent.hmm.responses import Track
from core.numerics.markov import forward
from core.result import PredictionOptions
from examples.hidden_states import animal_track, dives, markov_path, two_state_path
from examples.registry import all_examples
from tests.support.data import predict, warning_codes
from tests.support.recovery import assert_recovers, deferred, drawn_plots, fit

MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])


def hmm(data, formula="y ~ 1", family="gaussian", **fields):
    defaults = {"states": 2, "starts": 3, "responses": [{"formula": formula, "family": family}]}
    return fit("hmm", data, **(defaults | fields))


def series(n_rows=300, seed=1):
    generator = np.random.default_rng(seed)
    states = markov_path(generator, MOVES, n_rows)
    return pl.DataFrame({"t": np.arange(n_rows), "y": generator.normal(3.0 * states, 1), "truth": states + 1})


def value(result):
    return result.statistics["log_likelihood"]


def test_a_long_series_is_screened_on_samples_and_decoded():
    data = series(70_000)
    result = hmm(data)
    assert_recovers(result.tables["parameters"], [0, 1, 3, 1])
    assert_recovers(result.tables["transitions"], MOVES, "probability")
    states = result.tables["states"]
    assert (states["state"] == data["truth"]).mean() == pytest.approx(states["probability"].mean(), abs=0.005)
    assert (states["posterior_state"] == data["truth"]).mean() > 0.96
    assert np.nansum(result.fitted.log_score(Data(data))) == pytest.approx(value(result), abs=1e-3)
    assert {check.status for check in result.checks if check.name != "starts"} == {"ok"}


def test_a_periodic_track_recovers_its_steps_turns_and_daily_rhythm():
    data = animal_track(2000, seed=2)
    result = fit("hmm", data, **{**all_examples()["animal_track"].model, "starts": 3, "horizon": 12})
    truth = [0.2, 1.5**-0.5, 0.1, 0, 0.5, 1.5, 0.5, 0.01, 0, 3]
    assert_recovers(
        result.tables["parameters"].drop_nulls(),
        np.array(truth)[result.tables["parameters"]["std_error"].is_not_null()],
    )
    assert_recovers(result.tables["coefficients"].filter(pl.col("response").is_null()), [-1.8, -1.5, 0, -1.5, 1.2, 0])
    cycle = result.tables["cycle"].filter(state=1)
    assert cycle["time"].to_list() == list(range(0, 24, 2))
    decoded = (result.tables["states"]["state"].to_numpy()[:1992] == 1).reshape(-1, 12).mean(axis=0)
    assert cycle["probability"].to_numpy() == pytest.approx(decoded, abs=0.08)
    last = result.tables["state_forecast"].filter(ahead=12, state=1)
    assert last["probability"][0] == pytest.approx(cycle["probability"][last["time"][0] % 24 // 2], abs=0.02)
    residuals = deferred(result, "observations", data)
    for _, own in residuals.group_by("response"):
        assert stats.kstest(own["quantile_residual"], "norm").pvalue > 0.01
    assert drawn_plots(result, data) == {"states", "densities", "residuals", "cycle", "dwell_times", "forecast"}


def test_steps_and_turns_of_known_tracks():
    square = Data(pl.DataFrame({"x": [0.0, 1, 1, 1, 0, 0], "y": [0.0, 0, 2, 2, 2, 9]}))
    steps, turns = Track(x="x", y="y").movements(square, np.array([0, 1, 1, 1, 1, 0], bool))
    assert steps.to_list() == [1, 2, 0, 1, None, None]
    assert turns.to_list() == [None, pytest.approx(np.pi / 2), None, None, None, None]
    globe = Data(pl.DataFrame({"x": [179.5, -179.5, -179.5], "y": [0.0, 0, -1]}))
    steps, turns = Track(x="x", y="y", geographic=True).movements(globe, np.ones(3, bool))
    assert [*steps[:2], turns[1]] == pytest.approx([111.195, 111.195, -np.pi / 2], abs=1e-3)


def test_segments_recover_smooth_drift_and_diffusion():
    data = dives(400, 24_000, seed=3)
    result = fit("hmm", data, **all_examples()["dive_types"].model)
    grid = np.linspace(0.1, 0.9, 9)
    curves = predict(result, {"share": grid}, type="parameters")
    deep = result.tables["parameters"].filter(parameter="sigma")["estimate"].arg_max() + 1
    assert curves.filter(state=deep, parameter="mu")["estimate"].to_numpy() == pytest.approx(
        1.6 * np.cos(np.pi * grid), abs=0.06
    )
    wiggle = 0.3 + 0.5 * np.sin(np.pi * grid) ** 2
    assert curves.filter(state=deep, parameter="sigma")["estimate"].to_numpy() == pytest.approx(wiggle, rel=0.08)
    assert curves.filter(state=3 - deep, parameter="sigma")["estimate"].to_numpy() == pytest.approx(0.25, rel=0.03)
    assert_recovers(result.tables["coefficients"].filter(pl.col("response").is_null(), state=deep), [0, 17])
    assert "smooths" in drawn_plots(result, data)


def test_increments_at_uneven_times_have_the_likelihood_of_brownian_motion():
    generator = np.random.default_rng(4)
    gaps = generator.uniform(0.2, 3, 200)
    changes = generator.normal(0.5 * gaps, 2 * np.sqrt(gaps))
    data = pl.DataFrame({"t": gaps.cumsum(), "y": changes.cumsum(), "dive": np.arange(200) // 50})
    result = hmm(data, states=1, time="t", segment="dive", responses=[{"formula": "y ~ 1", "increments": True}])
    within, (drift, diffusion) = np.arange(200) % 50 > 0, result.tables["parameters"]["estimate"]
    assert drift == pytest.approx(changes[within].sum() / gaps[within].sum())
    assert value(result) == pytest.approx(stats.norm.logpdf(changes, drift * gaps, diffusion * gaps**0.5)[within].sum())


def test_smooth_transitions_and_random_effects_are_recovered():
    generator, n_rows = np.random.default_rng(5), 3000
    x, animal = generator.random(n_rows), np.arange(n_rows) // 150
    states = two_state_path(generator, np.array([-1.5 + 1.5 * np.sin(2 * np.pi * x), np.full(n_rows, -1.0)]))
    effects = generator.normal(0, 0.5, (2, 20))
    data = pl.DataFrame({"x": x, "id": animal, "y": generator.normal(5.0 * states + effects[states, animal], 1)})
    result = hmm(data, "y ~ (1|id)", transitions="~ s(x, k=8)", sequence="id")
    assert result.likelihood_type == "marginal"
    assert result.tables["variance_components"]["sd"].to_numpy() == pytest.approx(effects.std(axis=1), abs=0.1)
    curve = predict(result, {"x": [0.25, 0.5, 0.75]}, type="terms", random_effects=False).filter(parameter="1->2")
    assert_recovers(curve, [1.5, 0, -1.5])
    edf = result.tables["smooths"]["edf"]
    assert edf[0] > 3 > edf[1]


def test_categories_as_a_response():
    generator = np.random.default_rng(6)
    states, chances = markov_path(generator, MOVES, 1500), np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])
    data = pl.DataFrame({"y": np.array(["a", "b", "c"])[generator.multinomial(1, chances[states]).argmax(axis=1)]})
    result = hmm(data, family="multinomial")
    assert_recovers(result.tables["parameters"], chances)
    assert "densities" in drawn_plots(result, data)


@pytest.mark.parametrize("seed", range(3))
def test_states_that_overlap_are_told_apart_by_their_persistence(seed):
    """The fit must be at least as likely as the truth, which splits by value alone do not lead to."""
    generator, moves = np.random.default_rng(seed), 0.92 * np.eye(3) + 0.08 / 3
    states, chances = markov_path(generator, moves, 6000), generator.dirichlet([2] * 5, 3)
    codes = generator.multinomial(1, chances[states]).argmax(axis=1)
    truth = forward(chances.take(codes, axis=1), moves[:, :, None], np.array([0, 6000]), np.full((1, 3), 1 / 3))
    result = hmm(pl.DataFrame({"y": np.array(list("abcde"))[codes]}), family="multinomial", states=3, starts=None)
    assert value(result) > truth


def test_order_gaps_and_missing_responses_are_one_model():
    data = series()
    kept = np.random.default_rng(7).random(300) > 0.2
    kept[[0, -1]] = True
    blanked = hmm(data.with_columns(y=pl.when(pl.Series(kept)).then("y")))
    skipped = data.filter(kept).sample(fraction=1, shuffle=True, seed=1)
    clocks = [
        pl.col("t") * 0.1,
        pl.lit(datetime(2020, 1, 1)) + pl.duration(hours=2 * pl.col("t")),
        pl.date(2000 + pl.col("t") // 12, pl.col("t") % 12 + 1, 1).dt.month_end(),
    ]
    for clock in clocks:
        result = hmm(skipped.with_columns(when=clock), time="when", horizon=2)
        assert value(result) == pytest.approx(value(blanked), abs=1e-4)
    assert result.tables["forecast"]["time"].to_list() == [date(2025, 1, 31), date(2025, 2, 28)]
    assert (result.tables["states"]["state"] == blanked.tables["states"]["state"].gather(skipped["t"])).all()
    assert value(hmm(data.filter(kept))) != pytest.approx(value(blanked), abs=0.5)


def test_forecasts_and_predictions_follow_the_chain():
    data = series()
    result = hmm(data, horizon=3, compare=[1, 3])
    moves = result.tables["transitions"]["probability"].to_numpy().reshape(2, 2)
    means, spreads = result.tables["parameters"]["estimate"].to_numpy().reshape(2, 2).T
    now = deferred(result, "state_probabilities", data)["probability"].to_numpy()[-2:]
    shares = np.array([now @ np.linalg.matrix_power(moves, ahead) for ahead in (1, 2, 3)])
    forecast = result.tables["forecast"]
    assert forecast["estimate"].to_numpy() == pytest.approx(shares @ means)
    assert (shares * stats.norm.cdf(forecast["upper"].to_numpy()[:, None], means, spreads)).sum(
        axis=1
    ) == pytest.approx(0.975)
    rows = {"y": [*data["y"], None, None, None]}
    assert predict(result, rows)["estimate"][-3:].to_numpy() == pytest.approx(shares @ means)
    assert predict(result, rows, type="quantile", probabilities=[0.025])["estimate"][-1] == pytest.approx(
        forecast["lower"][-1]
    )
    assert predict(result, rows, type="probabilities")["estimate"][-2:].to_numpy() == pytest.approx(shares[-1])
    comparison = result.tables["comparison"]
    assert comparison["states"][comparison["bic"].arg_min()] == 2
    assert comparison["log_likelihood"][0] == pytest.approx(
        stats.norm.logpdf(data["y"], *stats.norm.fit(data["y"])).sum()
    )


def test_errors_of_predictions_match_differences_of_refitted_predictions():
    data = series(200).with_columns(x=np.random.default_rng(3).random(200))
    fitted = hmm(data, "y ~ x", transitions="~ x", initial="estimated").fitted
    rows = Data(data.slice(50, 12).with_columns(pl.when(pl.col("t") != 55).then("y")))

    def at(coefficients, options):
        states = [
            [replace(own[0], coefficients=coefficients[3 * k : 3 * k + 3])] for k, own in enumerate(fitted.states)
        ]
        return replace(fitted, coefficients=coefficients, states=states).predict(rows, options).rows

    for options in (PredictionOptions(), PredictionOptions(type="probabilities")):
        here, steps = at(fitted.coefficients, options), 1e-6 * np.eye(len(fitted.coefficients))
        slopes = np.array([at(fitted.coefficients + each, options)["estimate"] - here["estimate"] for each in steps])
        errors = np.sqrt(np.sum(slopes * (fitted.covariance @ slopes), axis=0)) / 1e-6
        known = here["std_error"].is_not_null().to_numpy()
        assert known.sum() > 6
        assert here["std_error"].to_numpy()[known] == pytest.approx(errors[known], rel=0.02, abs=1e-8)


def test_a_response_too_rare_for_the_screening_sample():
    data = series(30_000)
    generator, is_seen = np.random.default_rng(2), np.arange(30_000) // 40 == 300
    data = data.with_columns(count=pl.when(pl.Series(is_seen)).then(generator.poisson(3, 30_000)))
    result = hmm(data, responses=[{"formula": "y ~ 1"}, {"formula": "count ~ 1", "family": "poisson"}])
    assert_recovers(result.tables["parameters"], [0, 1, 3, 3, 1, 3])


def test_intervals_cover_the_truth():
    hits = []
    for seed in range(25):
        result = hmm(series(400, seed), starts=1, initial="stationary")
        table = pl.concat(result.tables[name].select("lower", "upper") for name in ("parameters", "transitions"))
        truth = np.array([0, 1, 3, 1, *MOVES.ravel()])
        hits.append((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
    assert 0.89 < np.mean(hits) < 0.995


def test_a_move_that_never_happens_has_no_error():
    y = np.random.default_rng(8).normal(np.repeat([0, 8.0], 100))
    result = hmm(pl.DataFrame({"y": y}))
    back = result.tables["transitions"].row(2, named=True)
    assert back["probability"] < 1e-5
    assert back["std_error"] is None
    assert "boundary" in warning_codes(result)
    assert result.tables["parameters"]["std_error"].null_count() == 0


def test_a_collapsing_variance_is_never_the_answer():
    y = np.random.default_rng(9).normal(5, 1, 200)
    y[50:110] = 0
    with pytest.raises(FitError, match="closed in on a few values of 'y'") as caught:
        hmm(pl.DataFrame({"y": y}))
    assert caught.value.code == "collapsed_variance"


def test_simulation_follows_the_fit():
    data = series(1500).with_columns(x=np.random.default_rng(10).random(1500))
    result = hmm(data, transitions="~ x")
    again = hmm(result.fitted.simulate(Data(data), np.random.default_rng(11)).frame, transitions="~ x")
    assert_recovers(again.tables["coefficients"], result.tables["coefficients"]["estimate"].to_numpy())
    assert expit(result.tables["coefficients"]["estimate"][4]) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"time": "repeated"}, r"'repeated' repeats in rows 0, 1"),
        ({"time": "uneven"}, "not evenly spaced"),
        ({"time": "far"}, "the limit is 200,000"),
        ({"time": "label"}, "must hold numbers or dates"),
        ({"transitions": "~ x", "initial": "stationary"}, "only if it has a `period`"),
        ({"transitions": "~ x", "period": 4}, "do not repeat every 4 steps"),
        ({"period": 4}, "needs terms that repeat"),
        ({"transitions": "~ x", "horizon": 2}, "future values of 'x'"),
        ({"transitions": "y ~ x"}, "has no response"),
        ({"segment": "label"}, "resumes after another"),
        ({"segment": "label", "horizon": 2}, "does not apply to segments"),
        ({"family": "quasipoisson"}, "cannot have this quasipoisson response"),
        ({"formula": "flat ~ 1"}, "'flat' has no spread"),
        ({"states": 12}, "too few observations"),
        ({"responses": [{"formula": "y ~ 1"}] * 2}, "a response twice"),
    ],
)
def test_bad_input_is_named(fields, message):
    t = np.arange(60)
    columns = {"repeated": t // 2, "uneven": t + t % 2 * 0.3, "far": t + (t > 50) * 10**7, "label": ["a", "b"] * 30}
    with pytest.raises(InputError, match=message):
        hmm(
            series(60).with_columns(**{name: pl.Series(each) for name, each in columns.items()}, x=np.sin(t), flat=2.5),
            **fields,
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_state_that_reverses_its_heading(seed):
    generator = np.random.default_rng(seed)
    states = markov_path(generator, MOVES[::-1, ::-1], 800)
    steps, turns = generator.gamma(3, 0.1 + 0.5 * states), generator.vonmises(np.pi * (1 - states), 0.7 + 2 * states)
    responses = [{"formula": "step ~ 1", "family": "gamma"}, {"formula": "turn ~ 1", "family": "von_mises"}]
    table = hmm(pl.DataFrame({"step": steps, "turn": turns}), responses=responses, starts=1).tables["parameters"]
    assert_recovers(table.filter(response="turn").with_columns(pl.col("estimate").abs()), [np.pi, 0.7, 0, 2.7])
