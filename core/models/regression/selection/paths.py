"""The table and plot of coefficients along a penalty's path or boosting's iterations."""

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.models.regression.selection.fixed_part import FixedPart
from core.plots.fields import Axis
from core.plots.marks import lines
from core.plots.style import PALETTE
from core.plots.thinning import evenly
from core.result import VegaLite, tidy

_MOST_PATH_ROWS, _MOST_DRAWN, _MOST_STEPS_DRAWN = 200_000, len(PALETTE), 50


def path_table(fixed: FixedPart, estimates: Matrix, name: str, steps: Vector) -> pl.DataFrame:
    """The estimates, of shape (steps, columns), of the columns that are ever selected, the earliest first."""
    ever = np.flatnonzero(estimates.any(axis=0) & ~fixed.columns.is_intercept)
    sizes = np.abs(estimates[:, ever]).sum(axis=0) * fixed.spreads[ever]
    ever = ever[np.lexsort([-sizes, (estimates[:, ever] != 0).argmax(axis=0)])][: _MOST_PATH_ROWS // len(steps)]
    return tidy(
        **fixed.labels(np.repeat(ever, len(steps))),
        **{name: np.tile(steps, len(ever))},
        estimate=estimates[:, ever].T.ravel(),
        standardized=(estimates[:, ever] * fixed.spreads[ever]).T.ravel(),
    )


def path_plot(table: pl.DataFrame, across: Axis) -> VegaLite:
    """Of the columns that enter first, as many as colours can tell apart."""
    n_steps, title = max(table[across.column].n_unique(), 1), "Coefficient paths"
    if (count := len(table) // n_steps) > _MOST_DRAWN:
        title += f" of the first {_MOST_DRAWN} columns to enter, of {count:,}"
    shown = n_steps * np.arange(min(count, _MOST_DRAWN))[:, None] + evenly(n_steps, _MOST_STEPS_DRAWN)
    estimate = Axis("standardized", "Estimate for one standard deviation")
    return lines(with_parameters(table[shown.ravel()]), across, estimate, group=Axis("term", "Term"), title=title)


def with_parameters(table: pl.DataFrame) -> pl.DataFrame:
    """With each term named by its parameter too, where there are several."""
    if table["parameter"].n_unique() < 2:
        return table
    return table.with_columns(term=pl.concat_str("parameter", "term", separator=": "))
