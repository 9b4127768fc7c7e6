"""Copula regression against vinecopulib, SciPy, finite differences and simulated truth."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import integrate, special, stats

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.likelihoods.copulas.copula import COPULAS
from core.likelihoods.copulas.joined import JoinedFamily, JoinedLikelihood
from core.likelihoods.registry import FAMILIES
from core.numerics.autodiff import jax, jnp
from core.numerics.bivariate_normal import log_bivariate_normal
from core.progress import Run
from tests.support.data import TEST_DATA, predict, warning_codes

PEER = json.loads((TEST_DATA / "selection" / "copulas.json").read_text())
FLIPS = {0: (False, False), 90: (True, False), 180: (True, True), 270: (False, True)}


def joined(copula, rotation, first, second, margin="gaussian"):
    """`first` and `second` are each response's lower and upper bounds."""
    family = JoinedFamily(margins=(FAMILIES[margin](),) * 2, copula_name=copula, flips=FLIPS[rotation])
    rows = family.margin_rows(1, *map(np.array, first)) | family.margin_rows(2, *map(np.array, second))
    return JoinedLikelihood(family, rows, np.ones(len(first[0])))


def bounds(kind, y):
    return {"exact": (y, y), "above": (y, y + np.inf), "below": (y - np.inf, y)}[kind]


@pytest.mark.parametrize("case", PEER["cases"], ids=lambda case: f"{case['copula']}-{case['rotation']}-{case['theta']}")
def test_every_kind_of_censoring_matches_vinecopulib(case):
    u, v = np.array(PEER["u"]), np.array(PEER["v"])
    x, y = special.ndtri(u), special.ndtri(v)
    c, cdf, given_u, given_v = (np.array(case[name]) for name in ("density", "cdf", "given_u", "given_v"))
    f, g = stats.norm.pdf(x), stats.norm.pdf(y)
    expected = {
        ("exact", "exact"): c * f * g,
        ("exact", "below"): given_u * f,
        ("exact", "above"): (1 - given_u) * f,
        ("below", "exact"): given_v * g,
        ("above", "exact"): (1 - given_v) * g,
        ("below", "below"): cdf,
        ("below", "above"): u - cdf,
        ("above", "below"): v - cdf,
        ("above", "above"): 1 - u - v + cdf,
    }
    ends = [np.hstack([bounds(kinds[at], z) for kinds in expected]) for at, z in enumerate((x, y))]
    likelihood, predictors = joined(case["copula"], case["rotation"], *ends), np.zeros((5, 9 * len(u)))
    predictors[4] = COPULAS[case["copula"]].link.forward(np.float64(case["theta"]))
    found = np.exp(likelihood.row_values(predictors))
    np.testing.assert_allclose(found, np.concatenate(list(expected.values())), rtol=1e-7, atol=2e-12)
    measures = likelihood.family.dependence(predictors[4, :1])
    assert measures["kendall_tau"][0] == pytest.approx(case["tau"], abs=1e-7)
    assert (measures["lower_tail"][0], measures["upper_tail"][0]) == pytest.approx((case["lower"], case["upper"]))


def test_franks_tau_is_its_debye_integral():
    for theta in (-12, 0.005, 0.02, 3):
        debye = integrate.quad(lambda t: t / np.expm1(t), 0, theta, epsabs=1e-14)[0] / theta
        tau = COPULAS["frank"].kendall_tau(np.array([theta]))[0]
        assert tau == pytest.approx(1 - 4 / theta * (1 - debye), abs=1e-8)


def test_the_bivariate_normal_keeps_its_digits_far_in_the_tails():
    points = [(-6, -6, -0.7), (-8, -3, 0.9), (-2, 1, -0.95), (-4, -4, 0.3), (2, -1, -0.5), (-1, -1, 0.99)]
    found = jax.jit(log_bivariate_normal)(*jnp.array([(a, b, np.arctanh(rho)) for a, b, rho in points]).T)
    for (a, b, rho), value in zip(points, found, strict=True):

        def relative(x, b=b, rho=rho, value=float(value)):
            return np.exp(stats.norm.logpdf(x) + special.log_ndtr((b - rho * x) / np.sqrt(1 - rho**2)) - value)

        assert integrate.quad(relative, a - 8, a)[0] == pytest.approx(1, abs=1e-6)


def test_an_interval_is_a_difference_of_sides():
    low, high = np.array([-2.0, 0.3, 1.0]), np.array([-1.0, 0.9, 2.5])
    predictors = np.zeros((5, 3))

    def probability(first, second):
        return np.exp(joined("clayton", 90, first, second).row_values(predictors))

    corners = [[probability(bounds("below", x), bounds("below", y[::-1])) for y in (low, high)] for x in (low, high)]
    rectangle = np.diff(np.diff(corners, axis=0), axis=1)[0, 0]
    np.testing.assert_allclose(probability((low, high), (low[::-1], high[::-1])), rectangle, rtol=1e-8)


def test_chained_derivatives_match_finite_differences():
    generator = np.random.default_rng(0)
    x, y = generator.standard_normal((2, 12))
    likelihood = joined("gaussian", 0, (x, x), (y, y))
    at, direction = generator.normal(0, 0.3, (2, 5, 12))
    weights = generator.standard_normal((5, 5, 12))
    weights += weights.transpose(1, 0, 2)
    behind, here, ahead = (likelihood.derivatives(at + step * direction) for step in (-1e-5, 0, 1e-5))
    assert (ahead.value - behind.value) / 2e-5 == pytest.approx(np.sum(here.gradient * direction), rel=1e-6)
    bent = -np.einsum("abn,bn->an", here.weights, direction)
    np.testing.assert_allclose((ahead.gradient - behind.gradient) / 2e-5, bent, atol=1e-6)
    third = np.sum(likelihood.weight_gradient(at, weights) * direction)
    assert np.sum((ahead.weights - behind.weights) * weights) / 2e-5 == pytest.approx(third, rel=1e-6)


def test_gaussian_margins_and_copula_are_the_bivariate_normal():
    y = np.random.default_rng(1).multivariate_normal([1, -2], [[4, -1.2], [-1.2, 1]], 200)
    model = {"kind": "copula", "responses": [{"formula": "a ~ 1"}, {"formula": "b ~ 1"}]}
    result = catalogue.fit(model, pl.DataFrame({"a": y[:, 0], "b": y[:, 1]}))
    normal = stats.multivariate_normal(y.mean(axis=0), np.cov(y.T, bias=True))
    rho = np.corrcoef(y.T)[0, 1]
    assert result.statistics["log_likelihood"] == pytest.approx(normal.logpdf(y).sum())
    assert result.statistics["kendall_tau"] == pytest.approx(2 / np.pi * np.arcsin(rho), abs=1e-6)
    assert result.tables["coefficients"]["std_error"][-1] == pytest.approx(200**-0.5, rel=1e-4)
    joint = predict(result, {"x": [0]}, type="survival", times=[-1.5, 1]).filter(time=1, other_time=-1.5)
    assert joint["estimate"][0] == pytest.approx(normal.cdf([np.inf, np.inf], lower_limit=[1, -1.5]), abs=1e-4)
    assert predict(result, {"x": [0]})["estimate"].to_list() == pytest.approx(y.mean(axis=0))


def clayton_times(generator, n_rows):
    """Weibull times whose survival functions a Clayton copula joins, by a gamma frailty; log theta is 0.7 + 0.4 z."""
    x, z = generator.standard_normal((2, n_rows))
    theta = np.exp(0.7 + 0.4 * z)
    hazards = np.log1p(generator.exponential(size=(2, n_rows)) / generator.gamma(1 / theta)) / theta
    return np.exp([1 + 0.5 * x, 0.5 - 0.5 * x]) * hazards ** np.array([[0.5], [0.8]]), x, z


def paired(share, n_rows=3000, **fields):
    generator = np.random.default_rng(2)
    times, x, z = clayton_times(generator, n_rows)
    ends = generator.exponential(size=n_rows)
    ends = ends * np.quantile(times / ends, 1 - share, axis=1)[:, None]
    seen, events = np.minimum(times, ends), times <= ends
    data = pl.DataFrame({"s": seen[0], "d": events[0], "t": seen[1], "e": events[1], "x": x, "z": z})
    responses = [{"formula": f"{each} ~ x", "family": "weibull"} for each in ("Surv(s, d)", "Surv(t, e)")]
    model = {"kind": "copula", "responses": responses, "copula": "clayton", "dependence": "~ z", **fields}
    return catalogue.fit(model, data)


TRUTH = [1, 0.5, np.log(0.5), 0.5, -0.5, np.log(0.8), 0.7, 0.4]


def assert_recovered(result, truth, largest_error):
    table = result.tables["coefficients"]
    assert ((table["estimate"] - pl.Series(truth, dtype=pl.Float64)).abs() < 3.3 * table["std_error"]).all()
    assert table["std_error"].max() < largest_error


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_paired_times_recover_their_parameters(share):
    assert_recovered(paired(share), TRUTH, 0.2)


@pytest.mark.parametrize(("share", "later"), [(0.2, 2.2), (0.5, 0.9), (0.8, 0.1)])
def test_dependent_censoring_recovers_its_parameters(share, later):
    times, x, z = clayton_times(np.random.default_rng(3), 6000)
    times[1] *= np.exp(later - 0.5)
    data = pl.DataFrame({"t": times.min(axis=0), "e": times[0] < times[1], "x": x, "z": z})
    responses = [{"formula": formula, "family": "weibull"} for formula in ("Surv(t, e) ~ x", "~ x")]
    model = {"kind": "copula", "responses": responses, "copula": "clayton", "joins": "survival", "dependence": "~ z"}
    assert 1 - data["e"].mean() == pytest.approx(share, abs=0.07)
    result = catalogue.fit(model, data)
    assert_recovered(result, [*TRUTH[:3], later, *TRUTH[4:]], 0.4)
    residuals = result.fitted.table("observations", Data(data), Run())["quantile_residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert all(result.fitted.plot(name, Data(data[:300]), Run()) for name in ("qq", "worm"))


def test_boosting_reaches_the_likelihood_fit_jointly_and_nearly_so_in_two_steps():
    exact = paired(0.5, 600).tables["coefficients"]
    estimator = {"type": "boosting", "iterations": 250, "step": 0.5}
    jointly = paired(0.5, 600, estimator=estimator, two_step=False).tables["coefficients"]
    np.testing.assert_allclose(jointly["estimate"], exact["estimate"], atol=2e-3)
    stepwise = paired(0.5, 600, estimator=estimator | {"iterations": 30}).tables["coefficients"]
    assert ((stepwise["estimate"] - exact["estimate"]).abs() < 1.5 * exact["std_error"]).all()


def test_a_copula_of_the_wrong_sign_says_that_it_found_no_dependence():
    result = paired(0.2, 400, rotation=90, dependence="~ 1")
    assert warning_codes(result) == ["parameter_at_limit"]
    assert abs(result.statistics["kendall_tau"]) < 1e-4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rotation": 90}, "no rotations"),
        ({"dependence": "~ a"}, "part of a response"),
        ({"two_step": True}, "only applies to the boosting"),
        ({"responses": [{"formula": "a ~ 1"}, {"formula": "~ 1"}]}, "Surv"),
        ({"responses": [{"formula": "a ~ 1"}, {"formula": "a ~ b"}]}, "must differ"),
    ],
)
def test_refusals(fields, message):
    model = {"kind": "copula", "responses": [{"formula": "a ~ 1"}, {"formula": "b ~ 1"}], **fields}
    with pytest.raises(InputError, match=message):
        catalogue.fit(model, pl.DataFrame({"a": [1.0, 2, 4], "b": [2.0, 1, 3]}))
