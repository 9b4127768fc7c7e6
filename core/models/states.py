"""What kinds with numbered states share: their limit, the formulas of their odds and their tables."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError
from core.formula.parser import parse_formula
from core.numerics.wald import critical_value
from core.result import tidy
from core.terms.requests import PredictorRequest

_UNKNOWN_LOG_ODDS = 30.0


MOST_STATES = 12
StateCount = Annotated[int, Field(ge=1, le=MOST_STATES)]


def logit_request(text: str, dot: Sequence[str]) -> PredictorRequest:
    formula = parse_formula(text)
    if formula.response is not None:
        raise InputError("This formula has no response. Write it like '~ x'.")
    request = PredictorRequest(formula.right, dot)
    if request.offsets:
        raise InputError("An offset has no meaning here, where every log odds has its own coefficients. Remove it.")
    if not (request.parametric.intercept or request.variables):
        raise InputError("This formula has no terms. Write '~ 1' for constant probabilities.")
    return request


def probability_columns(estimate: Matrix, std_error: Matrix, level: float) -> dict[str, Vector]:
    """With intervals on the logit scale. A probability at 0 or 1 has neither an error nor an interval."""
    estimate, std_error = np.clip(estimate.ravel(), 0, 1), std_error.ravel()
    # Unlike `probability_interval`, this keeps the relative width of a tiny probability, which states often have.
    with np.errstate(all="ignore"):
        spread = std_error / (estimate * (1 - estimate))
        is_known = spread < _UNKNOWN_LOG_ODDS
        factor = np.where(is_known, np.exp(critical_value(level) * spread), np.nan)
        lower, upper = (estimate / (estimate + (1 - estimate) * each) for each in (factor, 1 / factor))
    return {"std_error": np.where(is_known, std_error, np.nan), "lower": lower, "upper": upper}


def membership_table(
    rows: Indices, units: Indices, probabilities: Matrix, state: Indices | None = None, **more: Vector
) -> pl.DataFrame:
    """Each row's `state`, by default its most probable one, and that state's probability, in the dataset's order."""
    states = likeliest(probabilities) if state is None else state
    chosen = probabilities[states, np.arange(len(states))]
    table = tidy(state=states + 1, probability=chosen, **more)
    is_each_a_row = len(units) == len(table) and units[-1] == len(units) - 1 and np.diff(units).all()
    table = tidy(row=rows).hstack(table if is_each_a_row else table[units])
    return table if table["row"].is_sorted() else table.sort("row")


def likeliest(probabilities: Matrix) -> Indices:
    """The most probable state of each unit. `argmax` is many times slower across so short an axis."""
    states, top = np.zeros(probabilities.shape[1], np.uint8), probabilities[0]
    for state, own in enumerate(probabilities[1:], 1):
        states, top = np.maximum(states, (own > top) * np.uint8(state)), np.maximum(top, own)
    return states.astype(np.intp)
