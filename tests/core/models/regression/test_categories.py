import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

from core.data import Data
from core.errors import InputError
from core.likelihoods.categories import MultinomialLikelihood, UnorderedCategories
from core.likelihoods.rows import RowLikelihood
from core.progress import Run
from tests.support.data import column, dataset, predict, regress, warning_codes

WINE = dataset("distributional/ordinal_wine")
CARS = dataset("distributional/MASS_Cars93")


def test_random_judges_agree_with_clmm():
    # ordinal::clmm(factor(rating) ~ temp + contact + (1|judge), data = wine)
    result = regress(WINE, "rating ~ temp + contact + (1|judge)", family="ordinal")
    assert result.statistics["log_likelihood"] == pytest.approx(-81.5654, abs=1e-3)
    assert column(result, "coefficients", "estimate")["temp[warm]"] == pytest.approx(3.0630, abs=1e-3)
    assert column(result, "coefficients", "std_error")["temp[warm]"] == pytest.approx(0.5954, abs=2e-3)


def test_location_shift_with_many_categories_maximises_the_written_likelihood():
    generator, rows = np.random.default_rng(1), np.arange(600)
    x, z = generator.normal(size=600), generator.random(600)

    def chances(values):
        cuts = values[2:] - values[0] * x[:, None] + (np.arange(1, 11) - 5.5) * values[1] * z[:, None]
        return np.diff(special.expit(cuts), prepend=0, append=1)

    truth = np.array([0.8, 0.2, *np.linspace(-2.5, 2.5, 10)])
    y = generator.multinomial(1, chances(truth)).argmax(axis=1)
    data = pl.DataFrame({"y": y, "x": x, "z": z})
    result = regress(data, "y ~ x", family="ordinal", parameters={"sigma": "~ z"})
    best = optimize.minimize(lambda values: -np.log(chances(values)[rows, y].clip(1e-300)).sum(), truth)
    estimates = result.tables["coefficients"]["estimate"].to_numpy()
    assert estimates == pytest.approx(best.x, abs=1e-4)
    assert predict(result, data, type="probabilities")["estimate"].to_numpy() == pytest.approx(
        chances(estimates).ravel()
    )
    assert predict(result, data)["estimate"].to_numpy() == pytest.approx(chances(estimates) @ np.arange(11))
    assert predict(result, {"x": [0.0], "z": [-50.0]}, type="probabilities")["estimate"].is_null().all()


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
@pytest.mark.parametrize("covariance", ["model", "HC0"])
def test_two_categories_are_logistic_regression(family, covariance):
    formula = "rating > 2 ~ temp + judge"
    result, logistic = (regress(WINE, formula, family=name, covariance=covariance) for name in (family, "binomial"))
    ours = predict(result, WINE, type="probabilities").filter(pl.col("category") == "true").drop("category")
    assert ours.to_numpy() == pytest.approx(predict(logistic, WINE).to_numpy(), rel=1e-4)


def test_multinomial_closed_forms_are_the_derivatives_of_its_density():
    generator = np.random.default_rng(1)
    arguments = UnorderedCategories(n_categories=3), {"y": generator.integers(0, 3, 9) * 1.0}, generator.random(9)
    closed, automatic = MultinomialLikelihood(*arguments), RowLikelihood(*arguments)
    at, covariances = 3 * generator.normal(size=(2, 9)), generator.random((2, 2, 9))
    covariances += covariances.transpose(1, 0, 2)
    for ours, theirs in zip(closed.derivatives(at), automatic.derivatives(at), strict=True):
        assert ours == pytest.approx(theirs)
    assert closed.weight_gradient(at, covariances) == pytest.approx(automatic.weight_gradient(at, covariances))


@pytest.mark.parametrize(
    ("data", "formula", "family"),
    [(WINE, "rating ~ temp + s(judge, k=5)", "ordinal"), (CARS, "DriveTrain ~ s(EngineSize, k=5)", "multinomial")],
)
def test_smooths_simulation_and_tables(data, formula, family):
    result = regress(data, formula, family=family)
    fitted = result.fitted
    assert fitted.log_score(Data(data)).sum() == pytest.approx(result.statistics["log_likelihood"])
    frequencies = fitted.table("expected_frequencies", Data(data), Run())
    assert frequencies["expected"].to_numpy() == pytest.approx(frequencies["observed"].to_numpy(), abs=1.5)
    assert fitted.table("observations", Data(data), Run())["leverage"].sum() == pytest.approx(result.statistics["edf"])
    again = fitted.refit(fitted.simulate(Data(data), np.random.default_rng(1)), Run())
    assert again.statistics["log_likelihood"] != result.statistics["log_likelihood"]


def test_a_level_that_a_group_never_has_is_separation():
    result = regress(WINE, "rating ~ temp", family="multinomial", levels=[3, 1, 2, 4, 5])
    assert warning_codes(result) == ["separation"]
    assert result.tables["coefficients"].filter(pl.col("parameter") == "2")["std_error"].is_not_null().all()


@pytest.mark.parametrize(
    ("formula", "fields", "words"),
    [
        ("temp ~ judge", {}, "no order"),
        ("rating ~ judge", {"levels": [1, 2, 3]}, "'4', '5'"),
        ("rating ~ judge", {"levels": [1, 1]}, "more than once"),
        ("rating > 2 ~ judge", {"parameters": {"sigma": "~ temp"}}, "no dispersion"),
        ("rating ~ judge", {"link": "log"}, "no link"),
    ],
)
def test_refusals(formula, fields, words):
    with pytest.raises(InputError, match=words):
        regress(WINE, formula, family="ordinal", **fields)
