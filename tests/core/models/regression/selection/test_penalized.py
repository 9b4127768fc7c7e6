"""Penalties against glmnet, their optimality conditions, and a general solver."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy import optimize, special, stats

from core.errors import InputError
from core.estimators.selection.compiled import Compiled
from core.models.regression.selection.split_tests import SplitTests
from tests.support.data import column, predict, regress, warning_codes
from tests.support.reference import check_case, reference_cases


@pytest.mark.parametrize(("folder", "case"), reference_cases("selection"))
def test_glmnet_and_mboost(folder, case):
    check_case(folder, case)


def simulated(n_rows, n_columns, seed=0):
    """Correlated columns on unequal scales, of which the first three matter."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal((n_rows, n_columns)) + 0.7 * generator.standard_normal((n_rows, 1))
    eta = z[:, :3] @ [1.5, -1.2, 0.8]
    x = z * generator.uniform(0.5, 20, n_columns) + generator.normal(0, 10, n_columns)
    return x, eta, generator


def frame(x, **columns):
    return pl.DataFrame({**columns, **{f"x{at}": values for at, values in enumerate(x.T)}})


def logistic(n_rows, n_columns, seed=0):
    x, eta, generator = simulated(n_rows, n_columns, seed)
    return x, generator.binomial(1, special.expit(eta))


def penalized(data, formula="y ~ .", family="binomial", model=None, **fields):
    fields = {name.removesuffix("_"): value for name, value in fields.items()}
    return regress(data, formula, family=family, estimator={"type": "penalized", **fields}, **(model or {}))


def estimates(result):
    return result.tables["coefficients"]["estimate"].to_numpy()


def standardised_slopes(result, x, y):
    """The standardised coefficients, and the mean log-likelihood's gradient in them."""
    b = estimates(result)
    residuals = y - special.expit(b[0] + x @ b[1:])
    assert abs(residuals.mean()) < 1e-8
    return b[1:] * x.std(axis=0), residuals @ x / x.std(axis=0) / len(y)


def assert_subgradient(b, slope, limits):
    assert 0 < np.count_nonzero(b) < len(b)
    np.testing.assert_allclose(slope[b != 0], (limits * np.sign(b))[b != 0], atol=1e-7)
    assert (np.abs(slope) <= limits + 1e-7).all()


@pytest.mark.parametrize("shape", [(200, 12), (40, 300)])
@pytest.mark.parametrize("alpha", [1, 0.4])
def test_the_elastic_net_is_optimal(shape, alpha):
    x, y = logistic(*shape)
    b, slope = standardised_slopes(penalized(frame(x, y=y), penalty="elastic_net", alpha=alpha, lambda_=0.03), x, y)
    assert_subgradient(b, slope - 0.03 * (1 - alpha) * b, np.full(len(b), 0.03 * alpha))


@pytest.mark.parametrize("shape", [(200, 12), (40, 300)])
def test_ridge_is_optimal(shape):
    x, y = logistic(*shape)
    b, slope = standardised_slopes(penalized(frame(x, y=y), penalty="ridge", lambda_=0.2), x, y)
    np.testing.assert_allclose(slope, 0.2 * b, atol=1e-7)


def test_the_adaptive_lasso_is_optimal_under_its_ridge_weights():
    x, y = logistic(200, 12)
    data, pilot_lambda = frame(x, y=y), y.var() * 12 / 200
    pilot = standardised_slopes(penalized(data, penalty="ridge", lambda_=pilot_lambda), x, y)[0]
    b, slope = standardised_slopes(penalized(data, penalty="adaptive_lasso", lambda_=0.01), x, y)
    assert_subgradient(b, slope, 0.01 / np.abs(pilot))


GROUPS = [[0, 5, 7], [1, 2, 9], [3, 4], [6, 8, 10, 11]]
GROUP_NAMES = [[f"x{at}" for at in group] for group in GROUPS]


def test_the_exclusive_lasso_is_optimal_and_keeps_one_of_each_group():
    x, y = logistic(200, 12)
    result = penalized(frame(x, y=y), penalty="exclusive_lasso", groups=GROUP_NAMES, lambda_=0.3)
    b, slope = standardised_slopes(result, x, y)
    limits = np.zeros(12)
    for group in GROUPS:
        limits[group] = 0.3 * np.abs(b[group]).sum()
    assert limits.all()
    assert_subgradient(b, slope, limits)


def test_the_group_lasso_is_optimal():
    x, y = logistic(200, 12)
    b, slope = standardised_slopes(
        penalized(frame(x, y=y), penalty="group_lasso", groups=GROUP_NAMES, lambda_=0.03), x, y
    )
    assert [b[group].all() for group in GROUPS] == [b[group].any() for group in GROUPS] == [True, True, False, True]
    for group in GROUPS:
        gram, limit = np.corrcoef(x[:, group].T), 0.03 * np.sqrt(len(group))
        if b[group].any():
            expected = limit * gram @ b[group] / np.sqrt(b[group] @ gram @ b[group])
            np.testing.assert_allclose(slope[group], expected, atol=1e-7)
        else:
            assert slope[group] @ np.linalg.solve(gram, slope[group]) <= limit**2


def factors(n_rows=300, seed=1):
    generator = np.random.default_rng(seed)
    codes = generator.integers(4, size=(2, n_rows))
    y = generator.binomial(1, special.expit(np.array([-0.8, -0.8, 0.7, 0.7])[codes[0]]))
    dummies = np.hstack([np.ones((n_rows, 1)), *(np.eye(4)[each][:, 1:] for each in codes)])
    return pl.DataFrame({"y": y, "f": np.array(list("abcd"))[codes[0]], "g": np.array(list("abcd"))[codes[1]]}), dummies


def logistic_loss(design, y):
    return lambda b: np.mean(np.logaddexp(0, design @ b) - y * (design @ b))


@pytest.mark.parametrize("differences", ["pairs", "adjacent"])
def test_the_generalised_lasso_agrees_with_a_general_solver(differences):
    data, design = factors()
    pairs = list(combinations(range(4), 2)) if differences == "pairs" else [(0, 1), (1, 2), (2, 3)]
    within = np.array([np.eye(4)[second] - np.eye(4)[first] for first, second in pairs])[:, 1:]
    contrasts = np.pad(np.kron(np.eye(2), within), ((0, 0), (1, 0)))
    loss, slack = logistic_loss(design, data["y"].to_numpy()), np.eye(len(contrasts))
    bounded = optimize.LinearConstraint(np.block([[contrasts, slack], [-contrasts, slack]]), 0)
    best = optimize.minimize(
        lambda v: loss(v[:7]) + 0.008 * v[7:].sum(), np.zeros(7 + len(slack)), constraints=bounded, tol=1e-14
    )
    found = estimates(penalized(data, penalty="generalized_lasso", differences=differences, lambda_=0.008))
    np.testing.assert_allclose(found, best.x[:7], atol=2e-5)
    assert len(set(found.round(12))) < 7


def test_the_fused_group_lasso_finds_the_best_of_all_partitions():
    data, design = factors()
    data, design, y = data.drop("g"), design[:, :4], data["y"].to_numpy()

    def objective(b):
        unequal = sum(first != second for first, second in combinations([0, *b[1:]], 2))
        return logistic_loss(design, y)(b) + 0.01 * np.sqrt(3) * np.linalg.norm(b[1:]) + 0.003 * unequal

    def best_under(labels):
        expand = [1, *labels]
        return optimize.minimize(lambda v: objective(np.append(0, v)[expand]), [0.1, 0.2, 0.3, 0.4]).fun

    found = estimates(penalized(data, penalty="fused_group_lasso", lambda_=0.01, fusion_lambda=0.003))
    assert found[1] == 0 != found[2] == found[3]
    assert objective(found) == pytest.approx(min(map(best_under, product([0, 2], [0, 2, 3], [0, 2, 3, 4]))), abs=1e-8)


def test_each_parameter_has_its_own_lambda():
    x, eta, generator = simulated(300, 5)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    y = generator.normal(eta, np.exp(0.5 * z[:, 3]))
    model = {"parameters": {"sigma": "~ ."}}
    found = estimates(penalized(frame(z, y=y), family="gaussian", model=model, lambda_={"mu": 0.1, "sigma": 0.15}))
    mu, sigma = found[0] + z @ found[1:6], np.exp(found[6] + z @ found[7:])
    assert_subgradient(found[1:6], (y - mu) / sigma**2 @ z / 300, np.full(5, 0.1))
    assert_subgradient(found[7:], (((y - mu) / sigma) ** 2 - 1) @ z / 300, np.full(5, 0.15))
    tuned = [
        penalized(frame(z, y=unit * y), family="gaussian", model=model, select="bic", separate=True, path_length=8)
        for unit in (1, 1000)
    ]
    np.testing.assert_allclose(estimates(tuned[1])[1:6], 1000 * estimates(tuned[0])[1:6], rtol=1e-5)


def test_a_free_scale_does_not_make_a_wide_path_jump_past_the_sparse_fits():
    x, eta, generator = simulated(80, 150)
    data = frame(x, y=generator.normal(eta, 0.7))
    result = penalized(data, family="gaussian", model={"parameters": {"sigma": "~ 1"}}, folds=3, path_length=15)
    level = result.statistics["lambda_mu"] * result.statistics["sigma"] ** 2
    np.testing.assert_allclose(
        estimates(result)[:-1], estimates(penalized(data, family="gaussian", lambda_=level)), atol=1e-5
    )
    assert estimates(result)[1:4].all()
    assert result.statistics["n_selected"] < 20


@pytest.mark.parametrize("family", ["gaussian", "ordinal"])
def test_a_mixed_model_with_almost_no_penalty_is_the_likelihood_fit(family):
    x, eta, generator = simulated(240, 3)
    groups = np.repeat(np.arange(20), 12)
    y = eta + generator.standard_normal(20)[groups] + generator.logistic(size=240)
    data = frame(x, y=y if family == "gaussian" else np.digitize(y, [-1, 1]), g=groups)
    formula = "y ~ x0 + x1 + x2 + (1|g)"
    exact = regress(data, formula, family=family, estimator={"type": "ml"})
    found = penalized(data, formula, family, lambda_=1e-7)
    np.testing.assert_allclose(estimates(found), estimates(exact), rtol=1e-3)
    assert found.statistics["log_likelihood"] == pytest.approx(exact.statistics["log_likelihood"], abs=1e-5)
    assert found.statistics["aic"] == pytest.approx(exact.statistics["aic"], abs=1e-4)
    sd = exact.tables["variance_components"]["sd"][0]
    assert found.tables["variance_components"]["sd"][0] == pytest.approx(sd, rel=1e-3)


def test_cross_validation_is_what_separate_fits_to_each_fold_give():
    x, y = logistic(90, 120)
    data = frame(x, y=y, fold=np.arange(90) % 3)
    options = {"formula": "y ~ . - fold", "penalty": "adaptive_lasso"}
    result = penalized(data, **options, fold_by="fold", path_length=12)
    level, deviance = result.tables["path"].filter("chosen").select("lambda", "cv_deviance").row(0)
    scores = []
    for fold in range(3):
        held_out = data.filter(pl.col("fold") == fold)
        fit = penalized(data.filter(pl.col("fold") != fold), **options, lambda_=level)
        scores.append(stats.bernoulli.logpmf(held_out["y"], predict(fit, held_out)["estimate"]))
    assert deviance == pytest.approx(-2 * np.mean(scores), rel=2e-3)
    assert result.statistics["lambda"] == result.statistics["lambda_min"] <= result.statistics["lambda_1se"]
    assert result.tables["coefficients"]["p_value"].is_null().all()


@pytest.mark.parametrize("fields", [{"penalty": "adaptive_lasso"}, {"penalty": "elastic_net", "projection": {}}])
def test_noise_is_not_predicted_by_weights_learned_from_the_response(fields):
    x = simulated(60, 400)[0]
    result = penalized(frame(x, y=np.arange(60) % 2), **fields, folds=5, path_length=15)
    assert result.statistics["cv_deviance"] > 0.9 * 2 * np.log(2)


def test_gic_finds_the_true_columns_and_refits_them():
    x, y = logistic(300, 200)
    data = frame(x, y=y)
    result = penalized(data, select="gic", lambda_=0.03)
    exact = regress(data, "y ~ x0 + x1 + x2", family="binomial")
    np.testing.assert_allclose(estimates(result), np.pad(estimates(exact), (0, 197)), rtol=1e-6)
    assert result.statistics["gic"] == pytest.approx(
        3 * np.log(200 * np.sqrt(300)) - exact.statistics["log_likelihood"]
    )


def test_a_refit_is_maximum_likelihood_on_the_selected_columns():
    x, y = logistic(200, 12)
    result = penalized(frame(x, y=y), select="bic", refit=True, unpenalized=["x11"])
    kept = [term for term, estimate in column(result, "coefficients", "estimate").items() if estimate][1:]
    exact = regress(frame(x, y=y), f"y ~ {' + '.join(kept)}", family="binomial")
    assert {"x0", "x1", "x11"} <= set(kept)
    assert result.statistics["bic"] == pytest.approx(exact.statistics["bic"])


def test_split_tests_hold_their_level_and_find_a_real_effect():
    data = factors(400)[0]
    table = penalized(data, penalty="group_lasso", lambda_=0.005, tests={"splits": 10}).tables["tests"]
    assert table["adjusted_p_value"][0] < 1e-3 < 0.05 < table["adjusted_p_value"][1]
    generator, p_values = np.random.default_rng(0), []
    for _ in range(40):
        noise = frame(generator.standard_normal((60, 10)), y=generator.standard_normal(60))
        table = penalized(noise, family="gaussian", lambda_=0.15, tests={}).tables["tests"]
        p_values.extend(table["p_value"].drop_nulls())
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_one_splits_adjustments_are_the_usual_ones():
    p_values = np.array([[0.01, np.nan, 0.04, 0.03]])
    assert SplitTests().adjusted(p_values) == pytest.approx([0.03, 1, 0.12, 0.09])
    assert SplitTests(adjust="benjamini_hochberg").adjusted(p_values) == pytest.approx([0.03, 1, 0.04, 0.04])


def test_weights_are_repeated_rows():
    x, y = logistic(80, 6)
    data = frame(x, y=y, w=np.arange(80) % 3 + 1)
    weighted = penalized(data, "y ~ . - w", model={"weights": "w"}, lambda_=0.03)
    repeated = penalized(data[np.repeat(np.arange(80), data["w"])], "y ~ . - w", lambda_=0.03)
    np.testing.assert_allclose(estimates(weighted), estimates(repeated), atol=1e-7)


def test_constant_and_repeated_columns_are_named_and_change_nothing():
    x, y = logistic(100, 4)
    plain = penalized(frame(x, y=y), path_length=10)
    result = penalized(frame(x, y=y).with_columns(flat=3.0, copy=2 - 5 * pl.col("x0")), path_length=10)
    assert warning_codes(result) == ["constant_columns", "duplicate_columns"]
    assert "'copy' as 'x0'" in result.warnings[1].message
    np.testing.assert_allclose(estimates(result), [*estimates(plain), 0, 0], atol=1e-8)


def test_every_fold_trains_on_a_rare_class_or_the_fit_says_why_not():
    x = simulated(40, 3)[0]
    assert np.isfinite(penalized(frame(x, y=np.arange(40) < 2), path_length=5).statistics["cv_deviance"])
    with pytest.raises(InputError, match="in every row that one fold is fitted to"):
        penalized(frame(x, y=np.arange(40) < 1))


@pytest.mark.parametrize(
    "fields",
    [
        {"alpha": 0.5},
        {"lambda_": 0.1, "select": "cv"},
        {"select": "bic", "folds": 5},
        {"penalty": "ridge", "refit": True},
        {"penalty": "exclusive_lasso"},
        {"penalty": "fused_group_lasso", "lambda_": 0.1},
    ],
)
def test_a_field_that_would_be_ignored_or_is_missing_is_refused(fields):
    with pytest.raises(ValidationError):
        penalized(factors()[0], **fields)


def _responses(family, eta, generator):
    times = np.ceil(20 * generator.exponential(np.exp(-eta / 2)))
    return {
        "gaussian": {"y": 1e40 * (1e3 + generator.normal(eta))},
        "binomial": {"y": generator.binomial(1, special.expit(eta))},
        "poisson": {"y": generator.poisson(np.exp(eta / 2 + 3))},
        "cox": {"time": times, "dead": generator.random(len(eta)) < 0.7},
    }[family]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
@pytest.mark.parametrize(("shape", "alpha"), [((300, 8), 1), ((60, 90), 0.5)])
def test_the_compiled_path_is_that_of_the_general_solver(family, shape, alpha, monkeypatch):
    x, eta, generator = simulated(*shape)
    extra = {"w": generator.uniform(0.5, 2, len(x)), "o": generator.normal(0, 0.2, len(x)), "g": np.arange(len(x)) % 3}
    data, terms = (
        frame(x, **_responses(family, eta, generator), **extra),
        " + ".join(f"x{at}" for at in range(shape[1])),
    )
    formula = f"Surv(time, dead) ~ strata(g) + {terms}" if family == "cox" else f"y ~ {terms}"
    fields = {"penalty": "elastic_net", "alpha": alpha, "unpenalized": ["x4"], "path_length": 12, "folds": 3}

    def fit():
        return penalized(data, f"{formula} + offset(o)", family, {"weights": "w"}, lambda_min_ratio=0.03, **fields)

    compiled = fit()
    monkeypatch.setattr(Compiled, "of", lambda likelihood: None)
    general = fit()
    for name, tolerance in (("log_likelihood", 3e-3), ("cv_deviance", 1e-2)):
        np.testing.assert_allclose(*(each.tables["path"][name] for each in (compiled, general)), rtol=tolerance)
    assert compiled.tables["path"]["n_selected"][0] == 0
    np.testing.assert_allclose(estimates(compiled), estimates(general), rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "penalty"), [("gaussian", "lasso"), ("poisson", "lasso"), ("gaussian", "group_lasso")]
)
def test_the_path_is_near_the_exact_fit_with_nearly_equal_columns_or_huge_counts(family, penalty):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((300, 1)) + 0.01 * generator.standard_normal((300, 30))
    eta = 100 * (x[:, 0] - x[:, 1]) + x[:, 2]
    y = (
        generator.normal(eta)
        if family == "gaussian"
        else generator.poisson(np.exp(12 + eta + generator.normal(size=300)))
    )
    result = penalized(frame(x, y=y), family=family, penalty=penalty, select="bic")
    on_path = result.tables["path"].filter("chosen")["log_likelihood"].item()
    assert on_path == pytest.approx(result.statistics["log_likelihood"], rel=1e-3)
