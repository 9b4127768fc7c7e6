"""Whether fits describe the same observations, so that their figures may be set side by side."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from core.analyses.analysis import FinishedFit, FitSummary
from core.analyses.regressions import complete_frame
from core.errors import InputError, rows_named
from core.formula.parser import parse_formula
from core.formula.tree import unbracketed
from core.models.regression.fitted import RegressionFit

_SAME_ROWS = "Fit both to the same complete rows, with a subset such as !is.na(x)."


def refusal(first: FitSummary, other: FitSummary, difference: str, advice: str) -> InputError:
    return InputError(f"'{first.id}' and '{other.id}' have {difference}. {advice}", code="not_comparable")


def require_same_summaries(fits: Sequence[FitSummary]) -> None:
    first = fits[0]
    for other in fits[1:]:
        if (ours := _responses(first)) != (theirs := _responses(other)):
            advice = "Model one response, and change its family or link instead: lognormal for log(y), say."
            raise refusal(first, other, f"different responses, {', '.join(ours)} and {', '.join(theirs)}", advice)
        if (ours_n := first.statistics.get("n")) != (theirs_n := other.statistics.get("n")):
            raise refusal(first, other, f"different rows, {ours_n} and {theirs_n} of them", _SAME_ROWS)
        if getattr(first.model, "weights", None) != getattr(other.model, "weights", None):
            raise refusal(first, other, "different weights", "Give both the same.")


def require_same_observations(fits: Sequence[FinishedFit]) -> None:
    first, (rows, columns) = fits[0], _observations(fits[0])
    for other in fits[1:]:
        its_rows, its_columns = _observations(other)
        if not np.array_equal(rows, its_rows):
            raise refusal(
                first, other, f"different rows, such as {rows_named(np.setxor1d(rows, its_rows)[:3])}", _SAME_ROWS
            )
        for name in columns.keys() & its_columns.keys():
            if not columns[name].equals(its_columns[name]):
                raise refusal(first, other, f"different values of '{name}'", "Fit both to one dataset.")


def _responses(fit: FitSummary) -> list[str]:
    """As the formulas write them. A kind with several lists them in `responses`."""
    formulas = [getattr(each, "formula", None) for each in getattr(fit.model, "responses", None) or [fit.model]]
    responses = [parse_formula(text).response for text in formulas if isinstance(text, str)]
    return sorted(unbracketed(node).text for node in responses if node is not None)


def _observations(fit: FinishedFit) -> tuple[np.ndarray, dict[str, pl.Series]]:
    """The rows' numbers, and columns that another fit must agree on if it has them."""
    if not isinstance(fitted := fit.fitted, RegressionFit):
        return fit.data.rows, {column.name: column for column in fit.data.frame}
    frame = complete_frame(fitted, fit.data)
    nodes = [*fitted.outcome.variables, *filter(None, [fitted.rows.weights])]
    return frame.data.rows, {node.text: frame.series(node) for node in nodes}
