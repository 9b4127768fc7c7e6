"""What kinds with numbered states share: their limit, the formulas of their odds and their tables."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.formula.parser import parse_formula
from core.numerics.wald import interval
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
    estimate, std_error = estimate.ravel(), std_error.ravel()
    with np.errstate(all="ignore"):
        spread = std_error / (estimate * (1 - estimate))
        is_known = spread < _UNKNOWN_LOG_ODDS
        ends = interval(special.logit(estimate), np.where(is_known, spread, np.nan), level)
    bounds = {name: special.expit(ends[name]) for name in ("lower", "upper")}
    return {"std_error": np.where(is_known, std_error, np.nan), **bounds}


def membership_table(rows: Vector, units: Vector, probabilities: Matrix, **more: Vector) -> pl.DataFrame:
    """Each row's `state`, by default its most probable one, and that state's probability, in the dataset's order."""
    states = more.pop("state") if "state" in more else probabilities.argmax(axis=0)
    chosen = np.take_along_axis(probabilities, states[None], axis=0)[0]
    columns = {"state": states + 1, "probability": chosen, **{name: values + 1 for name, values in more.items()}}
    table = tidy(row=rows, **{name: values[units] for name, values in columns.items()})
    return table if table["row"].is_sorted() else table.sort("row")
