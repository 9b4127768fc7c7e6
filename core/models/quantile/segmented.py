"""The request for segmented regression of the mean or of quantiles."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, listed
from core.formula.evaluate import check_expression, check_number
from core.formula.parser import parse_expression
from core.formula.tree import Name, Node
from core.models.kind import ModelSpec
from core.models.quantile.breakpoints import BentLine
from core.models.quantile.columns import dense
from core.models.quantile.errors import Spread
from core.models.quantile.linear import LinearFormula, LinearRows, Probabilities
from core.models.quantile.report import OneCurve, run_of_part, separate_curves, term_rows
from core.numerics.criteria import information_criteria
from core.numerics.wald import interval, wald_columns
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, FormulaText, Source

MUGGEO_2003 = Source("V. M. R. Muggeo", "Estimating regression models with unknown break-points", 2003)


class SegmentedSpec(ModelSpec):
    """A line that bends at estimated breakpoints, for the mean or for quantiles."""

    title = "Segmented regression"
    sources = (MUGGEO_2003,)

    kind: Literal["segmented"]
    formula: FormulaText = Field(examples=["log(speed) ~ log(weight)"])
    segmented: FormulaText | None = None
    """The numeric term whose slope changes; the first term by default."""
    breakpoints: Annotated[int, Field(ge=1, le=5)] = 1
    """How many."""
    probabilities: Probabilities | None = None
    """Fit these quantiles, each with its own breakpoints, and not the mean."""
    weights: ColumnName | None = None

    def check(self, schema: Schema) -> None:
        formula = LinearFormula.of(self.formula, self.weights, list(schema.columns))
        formula.check(schema)
        with blaming("segmented" if self.segmented else "formula"):
            check_number(bent := self._bent(formula), schema)
            if check_expression(bent, schema) == pl.Boolean:
                raise InputError(f"'{bent.text}' is true or false, so it cannot bend. Name a number in `segmented`.")

    def fit(self, data: Data, run: Run) -> Result:
        formula, count = LinearFormula.of(self.formula, self.weights, data.frame.columns), self.breakpoints
        rows, bent = formula.read(data, squares=not self.probabilities, spare=2 * count + 2), self._bent(formula)
        wanted: list[float | None] = [*self.probabilities] if self.probabilities else [None]
        curves = [
            _bent_curve(rows, bent, count, each, run_of_part(run, at, len(wanted))) for at, each in enumerate(wanted)
        ]
        fit, tables, warnings = separate_curves(self, formula, rows, self.probabilities, curves, bent)
        n_rows, edf, loss = len(rows.y), len(curves[0].coefficients), float(tables["tests"]["loss"].sum())
        statistics = {"n": n_rows, "n_dropped": rows.frame.n_dropped, "edf": edf, "loss": loss}
        if doubtful := tables["tests"].filter(pl.col("p_value").fill_null(1) >= 0.05)["parameter"].to_list():
            message = f"For {listed(doubtful)} a straight line fits about as well, so the breakpoint means little."
            warnings.append(Notice("no_breakpoint", message))
        if self.probabilities or not loss:
            return Result(statistics, tables, warnings, fitted=fit)
        value = np.log(rows.scales).sum() - n_rows * (np.log(2 * np.pi * loss / n_rows) + 1) / 2
        statistics |= {**information_criteria(value, edf + 1, n_rows), "sigma": np.sqrt(loss / fit.df)}
        return Result(statistics, tables, warnings, likelihood_type="full", fitted=fit)

    def _bent(self, formula: LinearFormula) -> Node:
        alone = [each[0] for each in formula.request.parametric.interactions if len(each) == 1]
        if self.segmented is None and alone:
            return alone[0]
        if self.segmented and (Name(self.segmented) in alone or parse_expression(self.segmented) in alone):
            return (
                Name(self.segmented, backticked=True)
                if Name(self.segmented) in alone
                else parse_expression(self.segmented)
            )
        raise InputError("The variable that bends must be a term of the formula, as in 'y ~ x'.")


def _bent_curve(rows: LinearRows, bent: Node, count: int, probability: float | None, run: Run) -> OneCurve:
    x, label = rows.frame.numbers(bent), str(probability or "mu")
    line = BentLine(dense(rows.columns), rows.y, x, rows.scales, probability, run.generator(), run.progress)
    places = line.search(count)
    found, residuals, loss = line.fit(line.hinges(places))
    changes = found[-count:]
    # The linearised model's last coefficients are the moves of the breakpoints, times the changes of slope.
    scales = np.concatenate([np.ones(len(found)), 1 / np.where(changes, changes, np.inf)])
    spread = line.spread(line.linearised(places), residuals).mapped(np.diag(scales))
    if not changes.all():
        spread = Spread(spread.covariance * np.nan, spread.most_df)
    coefficients = np.concatenate([found, places])
    tables = _tables(rows, label, bent.text, coefficients, spread, run.level)
    tables["tests"] = tidy(parameter=label, loss=loss, p_value=line.davies_p_value())
    return OneCurve(coefficients, spread.covariance, rows.y - residuals, tables)


def _tables(
    rows: LinearRows, label: str, name: str, coefficients: Vector, spread: Spread, level: float
) -> dict[str, pl.DataFrame]:
    def estimates(contrasts: Matrix) -> tuple[Vector, Vector, float, Vector]:
        own = spread.mapped(contrasts)
        return contrasts @ coefficients, own.std_errors, level, own.dfs

    size, block = len(rows.basis), rows.part.block
    changes, places = np.split(np.eye(len(coefficients))[size:], 2)
    numbers, slopes = np.arange(1, len(changes) + 1), np.tri(len(changes) + 1, len(changes), -1) @ changes
    slopes[:, :size] = (np.array(block.names)[block.kept] == name) @ rows.basis
    # Without a bend there is no breakpoint, so the usual test of the change does not hold.
    untested = wald_columns(*estimates(changes)) | {"p_value": np.full(len(changes), np.nan)}
    bends = tidy(parameter=label, term=[f"{name}:change[{number}]" for number in numbers], **untested)
    return {
        "coefficients": pl.concat([term_rows(rows, label, coefficients, spread, level), bends]),
        "breakpoints": tidy(parameter=label, breakpoint=numbers, **interval(*estimates(places))),
        "slopes": tidy(parameter=label, segment=np.arange(len(slopes)) + 1, **interval(*estimates(slopes))),
    }
