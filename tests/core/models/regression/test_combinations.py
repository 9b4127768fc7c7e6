from benchmarks.combinations import tables
from benchmarks.combinations.cells import RESPONSES, TERMS, Cell
from benchmarks.combinations.checks import ANALYSES, Trial
from core import catalogue
from core.terms.requests import SPECIAL_TERMS


def test_the_table_of_combinations_is_current():
    assert tables.PAGE.read_text() == tables.current_page(), "Run python -m benchmarks.combinations.tables"


def test_the_sweep_has_every_term_and_analysis():
    assert [name for name in SPECIAL_TERMS if not any(f"{name}(" in term.text for term in TERMS)] == []
    gaussian = next(each for each in RESPONSES if each.name == "gaussian")
    assert set(catalogue.analyses_for(Trial(Cell(gaussian, TERMS[0], "ml")).fit)) == set(ANALYSES)
