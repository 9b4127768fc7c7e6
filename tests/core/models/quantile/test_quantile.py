import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from core import catalogue
from core.data import Data
from core.errors import InputError
from core.models.quantile.solver import check_loss
from core.progress import Run
from tests.support.data import dataset, predict, warning_codes
from tests.support.reference import check_case, reference_cases

ENGEL = dataset("quantile/quantreg_engel")
MAMMALS = dataset("mammals")
SPEED = "log(speed) ~ log(weight)"


def fit(data, formula, kind="quantile", **fields):
    return catalogue.fit({"kind": kind, "formula": formula, **fields}, pl.DataFrame(data))


def values(result, name="estimate", table="coefficients"):
    return result.tables[table][name].to_numpy()


def least_loss(columns, y, probability):
    """By HiGHS, on the dual."""
    bounds = (probability - 1, probability)
    return -optimize.linprog(-y, A_eq=columns, b_eq=np.zeros(len(columns)), bounds=bounds, method="highs").fun


@pytest.mark.parametrize(("folder", "case"), reference_cases("quantile"))
def test_agrees_with_r(folder, case):
    check_case(folder, case)


@pytest.mark.parametrize(
    ("fields", "errors"),
    [
        # summary(rq(foodexp ~ income, 0.25, engel), se = "ker"), se = "nid", and that with weights = 1000/income
        ({"covariance": "kernel"}, [24.16391949186, 0.02954882232]),
        ({"covariance": "nid"}, [21.39236975183, 0.02905527348]),
        ({"covariance": "nid", "weights": "w"}, [19.26267002765, 0.02467370924]),
    ],
)
def test_errors_agree_with_r(fields, errors):
    result = fit(ENGEL.with_columns(w=1000 / pl.col("income")), "foodexp ~ income", probabilities=[0.25], **fields)
    assert values(result, "std_error") == pytest.approx(errors, rel=1e-6)


def test_bootstrap_error_of_a_normal_median():
    result = fit({"y": np.random.default_rng(0).normal(size=1001)}, "y ~ 1", covariance="bootstrap", replicates=40)
    assert values(result, "std_error")[0] == pytest.approx(np.sqrt(np.pi / 2 / 1001), rel=0.4)


@pytest.mark.parametrize(("probability", "shape"), [(0.5, "heavy"), (0.01, "heavy"), (0.8, "counts")])
def test_reduced_problem_reaches_the_least_loss(probability, shape):
    generator = np.random.default_rng(1)
    x, rare = generator.lognormal(size=4000), np.arange(4000) < 3
    y = x + generator.standard_cauchy(4000) * x if shape == "heavy" else generator.poisson(1, 4000).astype(float)
    result = fit({"y": y, "x": x, "rare": rare}, "y ~ x + rare", probabilities=[probability])
    assert result.statistics["loss"] == pytest.approx(least_loss([x**0, x, rare], y, probability), rel=1e-9)
    assert ("ties" in warning_codes(result)) == (shape == "counts")


def test_far_outliers_and_origins_change_nothing():
    plain = fit(ENGEL, "foodexp ~ income")
    wild = ENGEL.with_columns(pl.when(pl.col("foodexp") > 1800).then(1e12).otherwise("foodexp").alias("y"))
    above = wild.with_columns(pl.when(pl.col("income") > 4000).then("foodexp").otherwise("y").alias("y"))
    assert values(fit(above, "y ~ I(income + 1e7)"))[1] == pytest.approx(values(plain)[1], rel=1e-7)


def test_an_even_median_is_the_middle():
    result = fit({"y": [1.0, 2, 4, 9]}, "y ~ 1")
    assert 2 < values(result)[0] < 4
    assert "not_unique" in warning_codes(result)


def test_refusals():
    with pytest.raises(InputError, match="ns"):
        fit(ENGEL, "foodexp ~ s(income)")
    with pytest.raises(InputError, match=r"not 0\.9"):
        predict(fit(ENGEL, "foodexp ~ income"), {"income": [1.0]}, type="quantile", probabilities=[0.9])
    with pytest.raises(InputError, match="must be a term"):
        fit(MAMMALS, SPEED, "segmented", segmented="weight")


def test_segmented_mean_is_nonlinear_least_squares():
    x = np.repeat(np.arange(10.0), 3)
    data = pl.DataFrame({"x": x, "y": np.abs(x - 4.5) + np.random.default_rng(4).normal(0, 0.2, 30)})
    result = fit(data, "y ~ x", "segmented")
    curve = fit(data, "y ~ a + b*x + d*pmax(x - k, 0)", "nonlinear", start={"a": 4, "b": -1, "d": 2, "k": 4.4})
    for name in ("estimate", "std_error"):
        assert [*values(result, name), *values(result, name, "breakpoints")] == pytest.approx(
            values(curve, name), rel=1e-5
        )
    rows = {"x": [1.0, 8.0]}
    assert predict(result, rows).to_numpy() == pytest.approx(predict(curve, rows).to_numpy(), rel=1e-5)
    assert result.fitted.plot("curves", Data(data), Run())["layer"]


def test_segmented_quantile_beats_every_breakpoint_of_a_grid():
    x, y = np.log(MAMMALS["weight"].to_numpy()), np.log(MAMMALS["speed"].to_numpy())
    best = min(least_loss([x**0, x, np.maximum(x - place, 0)], y, 0.75) for place in np.linspace(2, 6, 21))
    assert fit(MAMMALS, SPEED, "segmented", probabilities=[0.75]).statistics["loss"] <= best + 1e-9


def test_two_breakpoints_and_none():
    generator = np.random.default_rng(2)
    x, noise = generator.uniform(0, 10, 400), generator.normal(0, 0.3, 400)
    bent = fit(
        {"x": x, "y": x - 2 * np.maximum(x - 2, 0) + np.maximum(x - 7, 0) + noise}, "y ~ x", "segmented", breakpoints=2
    )
    assert values(bent, table="breakpoints") == pytest.approx([2, 7], abs=0.2)
    assert values(bent, table="slopes") == pytest.approx([1, -1, 0], abs=0.15)
    assert warning_codes(fit({"x": x, "y": x + noise}, "y ~ x", "segmented")) == ["no_breakpoint"]


def test_process_of_mammals_never_crosses():
    result = fit(MAMMALS, SPEED, "quantile_process")
    weights = np.geomspace(MAMMALS["weight"].min(), MAMMALS["weight"].max(), 60)
    rows = predict(result, {"weight": weights}, type="quantile", probabilities=np.linspace(0.05, 0.95, 100).tolist())
    assert np.diff(rows["estimate"].to_numpy().reshape(60, 100)).min() > -1e-7
    # The paper puts the breakpoint at about 3.5.
    assert values(result)[3::4].mean() == pytest.approx(3.5, abs=0.5)
    observed = result.fitted.table("observations", Data(MAMMALS), Run())
    loss = check_loss(observed["residual"].to_numpy(), observed["probability"].to_numpy())
    assert result.statistics["loss"] == pytest.approx(loss)


def test_process_finds_a_breakpoint_that_moves():
    x, u = np.random.default_rng(3).random((2, 600))
    y = 0.3 * u + 2 * x - 3 * np.maximum(x - (0.35 + 0.3 * u), 0)
    result = fit({"x": x, "y": y}, "y ~ x", "quantile_process", probabilities=[0.1, 0.5, 0.9], basis_size=2)
    assert values(result)[3::4] == pytest.approx([0.38, 0.5, 0.62], abs=0.05)


@pytest.mark.parametrize("covariance", ["window", "nid"])
def test_a_large_factor_gives_the_fit_of_its_dummies(covariance):
    generator = np.random.default_rng(5)
    firm, (x, w) = generator.integers(40, size=1500), generator.lognormal(size=(2, 1500))
    data = {"y": x + firm % 3 + generator.standard_t(3, 1500), "year": 2000 + x, "w": w, "firm": firm}
    dummies = {f"firm_{level}": 1.0 * (firm == level) for level in range(1, 40)}
    fields = {"probabilities": [0.7], "weights": "w", "covariance": covariance}
    sparse = fit(data, "y ~ year + factor(firm)", **fields)
    dense = fit(data | dummies, f"y ~ year + {' + '.join(dummies)}", **fields)
    for name in ("estimate", "std_error", "df"):
        assert values(sparse, name) == pytest.approx(values(dense, name), rel=1e-5)
    assert "aliased" in warning_codes(fit(data, "y ~ I(firm > 9) + factor(firm)"))


@pytest.mark.parametrize(("probability", "noise"), [(0.5, stats.norm()), (0.1, stats.lognorm(0.8))])
def test_default_errors_are_the_asymptotic_ones(probability, noise):
    y = noise.rvs(size=40_001, random_state=0)
    exact = np.sqrt(probability * (1 - probability) / len(y)) / noise.pdf(noise.ppf(probability))
    result = fit({"y": y}, "y ~ 1", probabilities=[probability])
    # The estimate's own relative error is 1 / sqrt(2 df).
    assert values(result, "std_error")[0] == pytest.approx(exact, rel=3 / np.sqrt(2 * values(result, "df")[0]))
    assert values(result, "df")[0] > 300
