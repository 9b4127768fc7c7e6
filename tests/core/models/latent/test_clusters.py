"""Mixtures of regressions and of compositions, latent lines, partitions and the adaptive forecaster."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from core.data import Data
from core.errors import FitError, InputError
from core.models.latent.clusters import line_model, partition_search
from core.models.latent.clusters.line_model import LineModel
from core.models.latent.mixture.dirichlet import DirichletMixture
from core.models.series.adaptive.recursions import recursive_regression
from examples.clusters import PROFILE_CONCENTRATIONS, PROFILE_WEIGHTS, gene_profiles, trade, uniform_sample
from examples.hidden_states import jobs
from examples.registry import all_examples
from examples.time_series import production
from tests.support.data import predict, regress, warning_codes
from tests.support.recovery import assert_recovers, drawn_plots, fit


def test_poisson_regressions_with_membership_covariates():
    data = jobs(12_000, seed=2)
    result = fit("mixture", data, **all_examples()["job_counts"].model)
    assert_recovers(result.tables["coefficients"], [0.9, -0.03, 1.2, 0.06, -1, -0.6])
    b = result.tables["coefficients"]["estimate"].to_numpy()
    share, means = special.expit(b[4] + b[5]), np.exp([b[0] + 10 * b[1], b[2] + 10 * b[3]])
    rows = {"school": [10, None], "female": [1, 1]}
    assert predict(result, rows)["estimate"].to_list() == [pytest.approx(means @ [1 - share, share]), None]
    joint = np.array([1 - share, share]) * stats.poisson.pmf(5, means)
    posterior = predict(result, {**rows, "jobs": [5, 5]}, type="probabilities")["estimate"][:2]
    assert posterior.to_numpy() == pytest.approx(joint / joint.sum())
    below = stats.poisson.cdf(np.arange(30)[:, None], means) @ [1 - share, share]
    assert predict(result, rows, type="quantile", probabilities=[0.9])["estimate"][0] == np.argmax(below >= 0.9)
    assert result.fitted.log_score(Data(data)).sum() == pytest.approx(result.statistics["log_likelihood"])
    assert drawn_plots(result, data) == {"densities", "residuals"}


def test_one_component_is_a_regression():
    data = jobs(300)
    ours = fit("mixture", data, components=1, responses=[{"formula": "jobs ~ school", "family": "poisson"}])
    plain = regress(data, "jobs ~ school", family="poisson")
    for name in ("estimate", "std_error"):
        assert ours.tables["coefficients"][name].to_numpy() == pytest.approx(
            plain.tables["coefficients"][name].to_numpy(), rel=1e-4
        )


def test_crossing_lines_far_from_the_origin():
    generator = np.random.default_rng(1)
    x, sign = generator.uniform(-1, 1, 400), generator.choice([-1, 1], 400)
    data = pl.DataFrame({"x": x + 2000, "y": 1e6 + 1e3 * (sign * x + generator.normal(0, 0.2, 400))})
    slopes = (
        fit("mixture", data, components=2, responses=[{"formula": "y ~ x"}]).tables["coefficients"].filter(term="x")
    )
    assert_recovers(slopes.sort("estimate"), [-1000, 1000])


def test_an_outlier_does_not_become_a_component():
    y = np.append(np.random.default_rng(2).normal(np.repeat([0, 5.0], 100)), 14)
    result = fit("mixture", pl.DataFrame({"y": y}), components=2, responses=[{"formula": "y ~ 1"}], starts=40)
    assert result.tables["components"]["weight"].min() > 0.4


def test_membership_covariates_belong_to_the_group():
    data = jobs(100).with_columns(family=np.arange(100) // 4)
    with pytest.raises(InputError, match="must be the same throughout each 'family'"):
        fit("mixture", data, **all_examples()["job_counts"].model, group="family")


def test_dirichlet_mixture_recovers_its_components():
    data = gene_profiles(1500, seed=2)
    result = fit("dirichlet_mixture", data, **{**all_examples()["gene_profiles"].model, "starts": 6})
    assert_recovers(result.tables["coefficients"].filter(parameter="alpha"), np.log(PROFILE_CONCENTRATIONS))
    assert_recovers(result.tables["components"], PROFILE_WEIGHTS, "weight")
    shares = data.to_numpy() / data.to_numpy().sum(axis=1, keepdims=True)
    concentrations = result.tables["shares"]["concentration"].to_numpy().reshape(3, 4)
    densities = [stats.dirichlet.pdf(shares.T, each) for each in concentrations]
    assert result.statistics["log_likelihood"] == pytest.approx(
        np.log(result.tables["components"]["weight"].to_numpy() @ densities).sum()
    )
    assert result.tables["comparison"]["divergence"].to_list() == [pytest.approx(0.3, abs=0.15), 0]
    with pytest.raises(InputError, match="'root' must be above 0"):
        fit("dirichlet_mixture", data.with_columns(root=0.0), parts=["root", "leaf"], components=2)


@pytest.mark.parametrize(("weights", "within"), [([1.0], 0.02), ([0.3, 0.7], 0.1)])
def test_closed_form_divergence_agrees_with_simulation(weights, within):
    own = DirichletMixture(np.array(weights), np.array([[9, 2, 0.5], [2, 20, 8]])[: len(weights)])
    other = DirichletMixture(np.array(weights[::-1]), np.array([[6, 3, 1.0], [3, 14, 9]])[: len(weights)])
    assert own.divergence(own) == 0
    assert own.divergence(other) == pytest.approx(
        own.simulated_divergence(other, 100_000, np.random.default_rng(3))[0], rel=within
    )


@pytest.mark.parametrize("variance", ["diagonal", "diagonal_by_component", "full", "full_by_component"])
def test_latent_line_gradient_and_em(variance, monkeypatch):
    monkeypatch.setattr(line_model, "_ENTRIES_IN_A_BLOCK", 500)
    generator = np.random.default_rng(4)
    rows = np.column_stack([np.ones(90), generator.normal(size=(90, 4))])
    model = LineModel(rows, np.arange(90) // 2, 3, 3, variance)
    lines = [model.start("k_means", generator)]
    lines += [model.improved(lines[0], count) for count in (1, 2, 6)]
    assert (np.diff([model.expectation(line)[0] for line in lines]) > 0).all()
    assert model.slopes(model.packed(lines[-1]))[0] == pytest.approx(model.expectation(lines[-1])[0])
    here, step = generator.normal(0, 0.5, model.size), generator.normal(0, 1e-6, model.size)
    assert (model.slopes(here + step)[0] - model.slopes(here - step)[0]) / 2 == pytest.approx(
        model.slopes(here)[1] @ step, rel=1e-5
    )


@pytest.mark.parametrize("start", ["random", "short_run", "principal_component", "k_means"])
def test_two_level_line_from_each_start(start):
    result = fit("latent_line", trade(120, seed=2), **all_examples()["trade_openness"].model, start=start, starts=8)
    spread = np.sqrt(1.25)
    assert_recovers(
        result.tables["coefficients"].filter(pl.col("term") != "(Intercept)"), [0.45 * spread, 0.02, 0.5 * spread, 0.03]
    )
    assert_recovers(result.tables["components"], [0.25] * 4, "weight")
    assert result.tables["variances"]["covariance"].to_numpy() == pytest.approx(0.15**2, rel=0.2)


def test_one_level_line_with_full_variances_has_the_likelihood_of_its_tables():
    generator = np.random.default_rng(5)
    is_high = generator.random(3000) < 0.3
    noise = generator.multivariate_normal([0, 0], [[1, 0.5], [0.5, 2]], 3000) * np.where(is_high, 0.5, 1)[:, None]
    x = noise + np.outer(is_high, [6, -4])
    data = pl.DataFrame(x, ["a", "b"], orient="row")
    result = fit("latent_line", data, responses=["a", "b"], components=2, variance="full_by_component")
    alpha, beta = result.tables["coefficients"]["estimate"].to_numpy().reshape(2, 2).T
    variances = result.tables["variances"]["covariance"].to_numpy().reshape(2, 3)
    assert variances == pytest.approx(np.outer([1, 0.25], [1, 0.5, 2]), rel=0.35)
    weights, points = result.tables["components"].select("weight", "point").to_numpy().T
    densities = [
        stats.multivariate_normal.pdf(x, alpha + beta * z, own[[[0, 1], [1, 2]]])
        for z, own in zip(points, variances, strict=True)
    ]
    assert result.statistics["log_likelihood"] == pytest.approx(np.log(weights @ densities).sum())
    assert result.statistics["edf"] == 11
    assert drawn_plots(result, data) == {"line"}
    with pytest.raises(FitError, match="variance that vanishes"):
        fit("latent_line", data.with_columns(b=2 * pl.col("a")), responses=["a", "b"], components=2, variance="full")


@pytest.mark.parametrize("count", [2, 5, 8])
def test_a_uniform_sample_splits_into_equal_clusters(count):
    """Rajkowski (2019), Example 1: about 1 / sqrt(3 Sigma) of them."""
    within = 1 / (3 * count**2)
    result = fit("map_partition", uniform_sample(200_000), columns=["x"], within=within)
    assert result.statistics["clusters"] == count
    assert result.tables["components"]["weight"].to_numpy() == pytest.approx(1 / count, rel=0.15)
    assert result.tables["centres"]["variance"].mean() == pytest.approx(within, rel=0.05)


def _partitions(count):
    if count == 0:
        return [[]]
    return [[*labels, new] for labels in _partitions(count - 1) for new in range(max(labels, default=-1) + 2)]


@pytest.mark.parametrize("width", [1, 2])
def test_the_partition_is_the_best_of_all(width):
    x = np.random.default_rng(width).normal(0, 2, (6, width))
    within, between = 0.4 * np.eye(width) + 0.1, 5 * np.eye(width) - 1

    def log_joint(labels):
        total = -np.log(0.7 + np.arange(6)).sum()
        for own in (x[np.array(labels) == label] for label in set(labels)):
            covariance = np.kron(np.eye(len(own)), within) + np.kron(np.ones((len(own), len(own))), between)
            total += (
                np.log(0.7)
                + special.gammaln(len(own))
                + stats.multivariate_normal.logpdf(own.ravel() - 1, cov=covariance)
            )
        return total

    data, prior = (
        pl.DataFrame(x, orient="row"),
        {"mean": [1.0] * width, "between": between.tolist(), "concentration": 0.7},
    )
    result = fit("map_partition", data, columns=data.columns, within=within.tolist(), **prior)
    assert result.statistics["log_joint"] == pytest.approx(max(map(log_joint, _partitions(6))))


def test_cutting_on_a_grid_first_finds_the_exact_partition(monkeypatch):
    data = uniform_sample(9000)
    exact = fit("map_partition", data, columns=["x"], within=0.01)
    monkeypatch.setattr(partition_search, "MOST_EXACT", 100)
    assert fit("map_partition", data, columns=["x"], within=0.01).tables["states"].equals(exact.tables["states"])


def test_separate_clusters_in_three_columns():
    generator = np.random.default_rng(6)
    truth = generator.integers(5, size=1000)
    data = pl.DataFrame(generator.normal(np.column_stack([truth * 6, truth % 2 * 8, truth * 0])), orient="row")
    result = fit("map_partition", data, columns=data.columns, within=1.0)
    assert (result.tables["states"]["state"].to_numpy() == truth + 1).all()


def test_the_recursion_is_weighted_ridge_regression_on_the_past():
    generator = np.random.default_rng(7)
    inputs, y = np.column_stack([np.ones(80), generator.normal(size=80)]), generator.normal(size=(80, 2))
    forecasts = recursive_regression(inputs, y, 2, 0.95)[0]
    design = np.column_stack([inputs, *(np.vstack([np.zeros((lag, 2)), y[:-lag]]) for lag in (1, 2))])
    weighted = design[:79].T * 0.95 ** np.arange(78, -1, -1)
    coefficients = np.linalg.solve(weighted @ design[:79] + 0.95**79 * np.eye(6), weighted @ y[:79])
    assert forecasts[79] == pytest.approx(design[79] @ coefficients)


def test_adaptive_forecasts_beat_persistence_and_never_look_ahead():
    data, model = production(3000, seed=2), all_examples()["production_losses"].model
    result = fit("adaptive_forecast", data, **model)
    combined, naive = (result.tables["accuracy"].filter(method=name) for name in ("combined", "persistence"))
    assert (combined["rmse"] < 0.9 * naive["rmse"]).all()
    assert combined["coverage"].to_numpy() == pytest.approx(0.93, abs=0.035)
    leaving = result.tables["transitions"].filter(**{"from": 1}, to=2)["probability"]
    assert leaving.to_numpy() == pytest.approx([0.05, 0.2], abs=0.04)
    hidden = data.with_columns(pl.when(pl.int_range(pl.len()) < 2999).then(pl.col("stops", "slowness")))
    again = fit("adaptive_forecast", hidden, **model)
    assert (
        again.tables["forecasts"]
        .select("estimate", "upper")
        .equals(result.tables["forecasts"].select("estimate", "upper"))
    )
    assert not warning_codes(again)
    assert drawn_plots(result, data) == {"forecast"}
