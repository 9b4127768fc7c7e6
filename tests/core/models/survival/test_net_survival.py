import numpy as np
import polars as pl
import pytest

from benchmarks.survival_coverage import FLAT_RATES, NET_MODEL, dependent_deaths
from core import catalogue
from core.data import Data
from core.errors import InputError
from core.models.survival.net_survival import SurvivalCopula, _weights
from examples.survival import EXAMPLES
from tests.support.data import dataset

MODEL = next(example.model for example in EXAMPLES if example.id == "net_survival")


def slovenia(table=None, **fields):
    patients = dataset("slovenia_patients").with_columns(pl.col("diagnosed").str.to_date())
    rates = dataset("slovenia_life_table")
    return catalogue.fit(MODEL | fields, Data(patients, {"rates": table(rates) if table else rates})).tables["curve"]


def test_pohar_perme_agrees_with_relsurv():
    # relsurv 2.2-9: rs.surv(Surv(time, cens) ~ sex, rdata, slopop, rmap = list(age = age * 365.241)).
    # It steps from one exit to the next, where we integrate.
    curve = slovenia()
    estimates = [0.8795189873, 0.6864484836, 0.5442669105, 0.9433107327, 0.8815877555, 0.8243064472]
    errors = [0.02233719968, 0.03941639502, 0.06029627394, 0.01076414340, 0.02079376988, 0.03524280198]
    assert curve["estimate"].to_list() == pytest.approx(estimates, rel=1e-3)
    assert curve["std_error"].to_list() == pytest.approx(errors, rel=1e-3)


def test_probabilities_and_a_copula_near_independence_give_the_same_curve():
    def as_probabilities(rates):
        return rates.with_columns(death_probability=1 - (-pl.col("rate")).exp()).drop("rate")

    other = slovenia(as_probabilities, copula="frank", theta=1e-5)
    assert other[:, 1:].to_numpy() == pytest.approx(slovenia()[:, 1:].to_numpy(), rel=1e-4)


@pytest.mark.parametrize(("family", "theta"), [("clayton", 2), ("frank", -4), ("gumbel", 1.7)])
def test_weights_are_the_copulas_derivatives(family, theta):
    def joint(u, v):
        return v / _weights(SurvivalCopula(family, theta).code, float(theta), u, v)[0]

    by_u, by_v = (joint(0.7 + 1e-7, 0.4) - joint(0.7, 0.4)) / 1e-7, (joint(0.7, 0.4 + 1e-7) - joint(0.7, 0.4)) / 1e-7
    _, of_death, of_hazard = _weights(SurvivalCopula(family, theta).code, float(theta), 0.7, 0.4)
    assert (of_death, of_hazard) == pytest.approx((1 / by_v, 0.7 * by_u / (joint(0.7, 0.4) * by_v)), rel=1e-5)
    assert joint(1, 0.4) == pytest.approx(0.4)


def test_the_true_copula_recovers_the_curve_that_independence_misses():
    data = Data(dependent_deaths(np.random.default_rng(1), 20_000), {"rates": FLAT_RATES})
    right, wrong = (
        catalogue.fit(NET_MODEL | fields, data).tables["curve"].row(0, named=True)
        for fields in ({"copula": "clayton", "theta": 2}, {})
    )
    assert right["lower"] < np.exp(-1) < right["upper"] < wrong["lower"]


@pytest.mark.parametrize(
    ("table", "fields", "mention"),
    [
        (
            lambda rates: rates.filter(pl.col("age") != 70),
            {},
            r"misses 'age' 70 in the year 1984 for 'female'.*rows 0,",
        ),
        (lambda rates: rates.filter(pl.col("age") < 90), {}, "misses 'age' 90"),
        (lambda rates: rates.filter(sex="male"), {}, "life table has no 'female' of 'sex'"),
        (lambda rates: rates.filter(pl.col("year") > 1984), {}, "'diagnosed' must be a date or year from 1985"),
        (lambda rates: rates.drop("rate"), {}, "either 'rate' or 'death_probability'"),
        (None, {"match": []}, "one row for each age, year and group"),
        (None, {"time_unit": "years"}, "'time_unit'"),
    ],
)
def test_refusals(table, fields, mention):
    with pytest.raises(InputError, match=mention):
        slovenia(table, **fields)
