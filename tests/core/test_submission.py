"""What cannot combine is refused from the summaries, before a job is queued."""

import pytest

from core import catalogue
from core.data import Data, Schema
from core.errors import InputError
from tests.support.analyses import finished
from tests.support.data import dataset


def test_a_penalty_needs_a_fixed_term():
    model = {"kind": "regression", "formula": "age ~ (1|sex)", "estimator": {"type": "penalized", "penalty": "lasso"}}
    with pytest.raises(InputError, match="No column is left"):
        catalogue.check(catalogue.parse_model(model), Schema.of(Data(dataset("pbc_patients"))))


def test_a_frailty_model_has_no_residuals_to_diagnose():
    fit = finished(dataset("pbc_patients"), "Surv(years, status == 2) ~ age + (1|factor(id %% 20))", family="cox")
    assert "diagnose" not in catalogue.analyses_for(fit)


@pytest.mark.parametrize(("kind", "advice"), [("bootstrap", "parametric"), ("cross_validation", "k_fold")])
def test_the_levels_of_a_fixed_factor_cannot_be_left_out_whole(kind, advice):
    fit = finished(dataset("birthwt"), "bwt ~ age + factor(race)", covariance="cluster", cluster="race")
    with pytest.raises(InputError, match=f"fixed factor.*{advice}"):
        catalogue.check_analysis(catalogue.parse_analysis({"kind": kind}), [fit], [Schema.of(fit.data)])
    assert catalogue.analyse({"kind": kind, "method": advice}, fit).statistics["n_failed"] == 0
