"""The request for linear quantile regression."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, listed
from core.models.kind import ModelSpec
from core.models.quantile.errors import ErrorMethod, spread_of
from core.models.quantile.linear import LinearFormula, LinearRows, Probabilities
from core.models.quantile.report import OneCurve, run_of_part, separate_curves, term_rows
from core.models.quantile.solver import check_loss, solve
from core.numerics.threads import in_parallel
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, FormulaText, Source

KOENKER_BASSETT = Source("R. Koenker and G. Bassett", "Regression quantiles", 1978)
_SMALLEST_THREADED = 20_000


class QuantileSpec(ModelSpec):
    """Linear models for the median and other quantiles of a response."""

    title = "Quantile regression"
    sources = (
        KOENKER_BASSETT,
        Source(
            "S. Portnoy and R. Koenker",
            "The Gaussian hare and the Laplacian tortoise: computability of squared-error versus absolute-error "
            "estimators",
            1997,
        ),
    )
    departures = (
        "The default covariance is ours: Powell's sandwich with a bandwidth from the residuals' own quantiles, and "
        "Satterthwaite's degrees of freedom for the error of its densities.",
    )

    kind: Literal["quantile"]
    formula: FormulaText = Field(examples=["foodexp ~ income"])
    probabilities: Probabilities = Field(default=[0.5])
    weights: ColumnName | None = None
    """They multiply each row's loss. They are not frequencies."""
    covariance: ErrorMethod = "window"
    """Powell's sandwich with our bandwidth ("window") or quantreg's ("kernel"), Hendricks and Koenker's ("nid"),
    a weighted bootstrap, or no errors."""
    replicates: Annotated[int, Field(ge=20, le=5000)] | None = None
    """Of the bootstrap; 200 by default."""

    def check(self, schema: Schema) -> None:
        LinearFormula.of(self.formula, self.weights, list(schema.columns)).check(schema)
        if self.replicates and self.covariance != "bootstrap":
            raise InputError("This applies only to the covariance 'bootstrap'.", field="replicates")

    def fit(self, data: Data, run: Run) -> Result:
        formula = LinearFormula.of(self.formula, self.weights, data.frame.columns)
        rows = formula.read(data, may_be_sparse=True)
        (size, n_rows), places = rows.columns.shape, range(len(self.probabilities))
        is_threaded = n_rows >= _SMALLEST_THREADED and len(places) > 1 and self.covariance != "bootstrap"

        def curve(at: int) -> OneCurve:
            own = run.inner() if is_threaded else run_of_part(run, at, len(places))
            return self._curve(rows, self.probabilities[at], own)

        curves: list[OneCurve] = []
        for first in places[::8]:
            run.progress(first / len(places), "fitting")
            some = places[first : first + 8]
            curves += in_parallel(curve, some) if is_threaded else map(curve, some)
        fit, tables, warnings = separate_curves(self, formula, rows, self.probabilities, curves)
        losses = np.array([check_loss(rows.y - curves[at].fitted, self.probabilities[at]) for at in places])
        summary = tidy(probability=self.probabilities, loss=losses, pseudo_r_squared=self._explained(rows, losses))
        return Result(
            statistics={"n": n_rows, "n_dropped": rows.frame.n_dropped, "edf": size, "loss": float(losses.sum())},
            tables=tables | {"quantiles": summary},
            warnings=[*warnings, *self._solution_warnings(rows.y, curves)],
            fitted=replace(fit, process=tables["coefficients"]) if len(places) > 2 else fit,
        )

    def _curve(self, rows: LinearRows, probability: float, run: Run) -> OneCurve:
        found = solve(rows.columns, rows.y, probability, run.generator(), None, run.progress)
        fitted = found @ rows.columns
        spread = spread_of(rows.columns, rows.y - fitted, probability, self.covariance, self.replicates or 200, run)
        table = term_rows(rows, str(probability), found, spread, run.level)
        return OneCurve(found, spread.covariance, fitted, {"coefficients": table})

    def _explained(self, rows: LinearRows, losses: Vector) -> Vector:
        """Koenker and Machado's R1: the share of a constant quantile's loss that the terms remove."""
        y, weights = rows.y / rows.scales, rows.scales if self.weights else None
        constants = np.quantile(y, self.probabilities, method="inverted_cdf", weights=weights)
        pairs = zip(constants, self.probabilities, strict=True)
        null = np.array([check_loss(rows.y - constant * rows.scales, each) for constant, each in pairs])
        return np.asarray(1 - losses / np.where(null > 0, null, np.nan))

    def _solution_warnings(self, y: Vector, curves: list[OneCurve]) -> list[Notice]:
        size, found = len(curves[0].coefficients), dict[str, list[float]]()
        for probability, curve in zip(self.probabilities, curves, strict=True):
            distances = np.abs(y - curve.fitted)
            count = np.sum(distances <= 1e-7 * min(distances.mean(), y.std()) + 1e-14 * np.abs(y))
            flags = {
                "not_unique": count < size,
                "ties": count > 2 * size + 0.02 * len(y) and self.covariance != "none",
                "no_errors": np.isnan(curve.covariance).any() and self.covariance != "none",
            }
            for code in filter(flags.__getitem__, flags):
                found.setdefault(code, []).append(probability)
        messages = {
            "not_unique": "a range of coefficients fits equally well, and the estimate is from the middle of it.",
            "ties": "many rows lie exactly on the fit. The errors assume a continuous response, so do not trust them.",
            "no_errors": "the density could not be estimated, so there are no errors. Try the covariance 'bootstrap'.",
        }
        return [Notice(code, f"At {listed(where)}, {messages[code]}") for code, where in found.items()]
