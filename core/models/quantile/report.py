"""From curves that were fitted one by one to a fit, its tables and its plots."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.errors import listed
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.models.kind import ModelSpec
from core.models.quantile.errors import Spread
from core.models.quantile.fitted import SeparateCurves, crossing_warnings
from core.models.quantile.linear import LinearFormula, LinearRows
from core.numerics.wald import wald_columns
from core.progress import Run
from core.result import Notice, tidy

_FEWEST_IN_TAIL = 5


@dataclass(frozen=True, eq=False)
class OneCurve:
    """What a fit keeps of one probability, or of the mean."""

    coefficients: Vector
    covariance: Matrix
    fitted: Vector
    """Of the scaled rows."""
    tables: dict[str, pl.DataFrame]


def run_of_part(run: Run, at: int, count: int) -> Run:
    """For one of several curves, whose progress is a share of the whole."""
    return replace(run, progress=lambda done, stage: run.progress((at + done) / count, stage))


def separate_curves(
    spec: ModelSpec,
    formula: LinearFormula,
    rows: LinearRows,
    probabilities: list[float] | None,
    curves: list[OneCurve],
    bent: Node | None = None,
) -> tuple[SeparateCurves, dict[str, pl.DataFrame], list[Notice]]:
    """The fit, its curves' tables one under another, and the warnings that any such fit may have."""
    n_rows, size = len(rows.y), len(curves[0].coefficients)
    fit = SeparateCurves(
        spec=spec,
        response=formula.response,
        rows=formula.rows,
        memory=rows.frame.memory,
        probabilities=probabilities,
        df=n_rows - size,
        across=_lone_number(rows.part.variables, rows.frame),
        part=rows.part,
        basis=rows.basis,
        coefficients=np.array([each.coefficients for each in curves]),
        covariances=np.array([each.covariance for each in curves]),
        bent=bent,
        dfs=[float(np.nanmedian(each.tables["coefficients"]["df"].to_numpy())) for each in curves],
    )
    tables = {name: pl.concat(each.tables[name] for each in curves) for name in curves[0].tables}
    warnings = [*rows.frame.warnings, *crossing_warnings(np.array([each.fitted for each in curves]))]
    if extreme := [each for each in probabilities or () if min(each, 1 - each) * n_rows < _FEWEST_IN_TAIL * size]:
        message = (
            f"Under {_FEWEST_IN_TAIL} rows a coefficient lie beyond {listed(extreme)}, so its errors may be too small."
        )
        warnings.append(Notice("sparse_tail", message))
    return fit, tables, warnings


def term_rows(rows: LinearRows, parameter: str, coefficients: Vector, spread: Spread, level: float) -> pl.DataFrame:
    """The rows of `coefficients` for the formula's terms, which come first among one curve's."""
    to_user = rows.basis @ np.eye(len(rows.basis), len(coefficients))
    spread = spread.mapped(to_user)
    estimate, error, dfs = map(rows.part.among_names, (to_user @ coefficients, spread.std_errors, spread.dfs))
    return tidy(parameter=parameter, term=rows.part.block.names, **wald_columns(estimate, error, level, dfs))


def _lone_number(variables: list[Node], frame: ModelFrame) -> Node | None:
    return variables[0] if len(set(variables)) == 1 and not frame.is_categorical(variables[0]) else None
