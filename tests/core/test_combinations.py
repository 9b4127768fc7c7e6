import pytest

from benchmarks.combinations import tables
from benchmarks.combinations.cells import RESPONSES, TERMS, Cell, every_cell
from benchmarks.combinations.checks import ANALYSES, Trial
from benchmarks.combinations.other_kinds import ExampleTrial
from core import catalogue
from core.terms.requests import SPECIAL_TERMS
from examples.registry import all_examples


def test_the_table_of_combinations_is_current():
    assert tables.PAGE.read_text() == tables.current_page(), "Run python -m benchmarks.combinations.tables"


def test_the_sweep_has_every_term_and_analysis():
    assert [name for name in SPECIAL_TERMS if not any(f"{name}(" in term.text for term in TERMS)] == []
    gaussian = next(each for each in RESPONSES if each.name == "gaussian")
    assert set(catalogue.analyses_for(Trial(Cell(gaussian, TERMS[0], "ml")).fit)) == set(ANALYSES)


@pytest.mark.parametrize(
    ("example", "step", "argument"),
    [
        ("animal_track", "prediction", "probabilities"),
        ("liver_bilirubin", "analysis", "predict"),
        ("paired_eyes", "analysis", "cross_validation"),
        ("invasions", "analysis", "pool"),
    ],
)
def test_other_kinds_combine(example, step, argument):
    trial = ExampleTrial(all_examples()[example])
    assert trial.accepts(argument) if step == "analysis" else argument in trial.fit.prediction_types
    getattr(trial, f"check_{step}")(argument)


def hard_cell(name, seed=2):
    return next(cell for cell in every_cell(seed) if cell.name == name)


@pytest.mark.parametrize("name", ["box_cox_t ou(t|g) ml", "lognormal (z|g) penalized"])
def test_a_trial_step_may_overflow(name):
    Trial(hard_cell(name)).check_fit()


def test_smoothing_parameters_settle_on_a_flat_ridge():
    cell = hard_cell('multinomial s(z,bs="ad",k=12,m=3) reml')
    result = catalogue.fit({**cell.model, "formula": f"y ~ {cell.term.text}"}, cell.data)
    assert result.statistics["iterations"] < 50


def test_a_penalised_fit_ends_when_a_shape_creeps_to_its_limit():
    Trial(hard_cell("box_cox_t (1|g/t) penalized", 3)).check_fit()


def test_a_wild_first_step_does_not_lead_to_another_hill():
    trial = Trial(hard_cell("box_cox_t+sigma offset(effect) reml", 3))
    trial.check_analysis("cross_validation")
