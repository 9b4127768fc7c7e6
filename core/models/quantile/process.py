"""The segmented quantile process: Q(p|x) = b0(p) + b1(p) x + d(p) (x - psi(p))+, with curves that never cross."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import interpolate, special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.models.kind import ModelSpec
from core.models.quantile.breakpoints import BentLine
from core.models.quantile.columns import dense
from core.models.quantile.errors import reweighted
from core.models.quantile.fitted import QuantileCurves, process_plots
from core.models.quantile.linear import LinearFormula, Probabilities
from core.models.quantile.process_search import BentProcess
from core.numerics.wald import interval
from core.progress import Run, silent
from core.result import Notice, Result, tidy
from core.spec import FormulaText, Source

MUGGEO_SOTTILE = Source(
    "V. M. R. Muggeo and G. Sottile", "Segmented quantile regression process with τ-varying breakpoints", 2024
)
_GUARDED, _MOST_CELLS = 51, 1_000_000


@dataclass(frozen=True, eq=False)
class BentProcessFit(QuantileCurves):
    bent: Node
    span: tuple[float, float]
    grid: Vector
    draws: Matrix
    """Of shape (1 + replicates, 4, grid): the estimate and its replicates, with x measured from the start of `span`."""

    @property
    def variables(self) -> list[Node]:
        return [self.bent]

    def curve(self, frame: ModelFrame, probability: float | None) -> tuple[Vector, Vector]:
        """Between points of the grid it is a mixture of the two curves, which keeps the order."""
        if probability is None or not self.grid[0] - 1e-9 <= probability <= self.grid[-1] + 1e-9:
            message = f"The fit covers the probabilities from {self.grid[0]:g} to {self.grid[-1]:g}."
            raise InputError(message, field="probabilities")
        x = frame.numbers(self.bent) - self.span[0]
        if count := np.sum((x < 0) | (x > self.span[1] - self.span[0])):
            frame.warnings.append(Notice("extrapolation", f"{count:,} rows lie outside the range of the fit's data."))
        at = int(np.clip(np.searchsorted(self.grid, probability) - 1, 0, len(self.grid) - 2))
        share = (probability - self.grid[at]) / (self.grid[at + 1] - self.grid[at])

        def value(draw: Matrix) -> Vector:
            start, slope, change, place = draw[:, at : at + 2, None]
            return np.asarray(np.array([1 - share, share]) @ (start + slope * x + change * np.maximum(x - place, 0)))

        estimate = value(self.draws[0])
        squares = sum((np.square(value(draw) - estimate) for draw in self.draws[1:]), np.zeros(len(x)))
        return estimate, np.sqrt(squares / (len(self.draws) - 1 or np.nan))


class QuantileProcessSpec(ModelSpec):
    """Bent quantile curves that never cross, whose slopes and breakpoint change smoothly with the probability."""

    title = "Segmented quantile process"
    sources = (MUGGEO_SOTTILE,)
    departures = (
        "The paper gives neither its basis nor its constraints. We use B-splines of degree up to 3, and keep 51 "
        "evenly spaced curves and the fitted ones in order over the range of x.",
        "The paper has no standard errors. Ours come from a weighted bootstrap.",
    )

    kind: Literal["quantile_process"]
    formula: FormulaText = Field(examples=["log(speed) ~ log(weight)"])
    """The response and one numeric term."""
    probabilities: Probabilities = Field(default=[round(0.05 + 0.09 * at, 2) for at in range(11)])
    """Those whose losses are summed. Predictions can have any probability between them."""
    basis_size: Annotated[int, Field(ge=2, le=10)] = 4
    """The B-splines in the probability, for each of the four parameters."""
    breakpoint: Literal["varying", "constant"] = "varying"
    replicates: Annotated[int, Field(ge=20, le=1000)] | None = None
    """Of a bootstrap, without which there are no standard errors."""

    @property
    def has_errors(self) -> bool:
        return False

    def check(self, schema: Schema) -> None:
        formula = LinearFormula.of(self.formula, None, list(schema.columns))
        formula.check(schema)
        terms = formula.request.parametric
        with blaming("formula"):
            if [len(each) for each in terms.interactions] != [1] or formula.request.offsets or not terms.intercept:
                raise InputError("Write this formula like 'y ~ x'. For more terms, use the kind 'segmented'.")
            check_number(terms.interactions[0][0], schema)
        if len(self.probabilities) < self.basis_size:
            raise InputError(f"A basis of {self.basis_size} needs as many probabilities.", field="probabilities")

    def fit(self, data: Data, run: Run) -> Result:
        formula = LinearFormula.of(self.formula, None, data.frame.columns)
        rows, bent = formula.read(data, spare=18), formula.request.variables[0]
        frame, x = rows.frame, rows.frame.numbers(bent)
        if len(x) * len(self.probabilities) > _MOST_CELLS:
            raise InputError(f"The limit on rows times probabilities is {_MOST_CELLS:,}.", code="too_large")
        median = BentLine(dense(rows.columns), rows.y, x, rows.scales, 0.5, run.generator(), run.progress)
        first, low, span = median.search(1)[0], float(x.min()), float(np.ptp(x))
        centre, spread = np.median(rows.y), rows.y.std() or 1.0
        process = self._process((x - low) / span, (rows.y - centre) / spread, run)
        starts = np.clip(
            [special.logit((first - low) / span), *special.logit(np.quantile(process.x, [0.3, 0.7]))], *process.ends
        )
        level = replace(process, bend_basis=np.ones((len(process.grid), 1)))
        start = min((np.array([each]) for each in starts), key=lambda each: level.solve(each)[0])
        loss, lines, bend = process.descend(np.repeat(start, process.bend_basis.shape[1]))

        def refit(weights: Vector, _: np.random.Generator) -> Matrix:
            return process.parameters(*replace(process, weights=weights, progress=silent).descend(bend)[1:])

        draws = [process.parameters(lines, bend), *reweighted(refit, self.replicates or 0, len(x), run)]
        natural = np.array(draws) * np.array([spread, spread / span, spread / span, span])[:, None]
        natural[:, 0] += centre
        ends = (low, float(x.max()))
        fit = BentProcessFit(
            self,
            formula.response,
            formula.rows,
            frame.memory,
            self.probabilities,
            np.inf,
            bent,
            bent,
            ends,
            process.grid,
            natural,
        )
        table, warnings = (
            self._coefficients(natural[:, :, process.fitted], low, bent.text, run.level),
            list(frame.warnings),
        )
        if not median.davies_p_value() < 0.05:
            warnings.append(Notice("no_breakpoint", "At the median a straight line fits about as well."))
        statistics = {"n": len(x), "n_dropped": frame.n_dropped, "loss": loss * spread}
        notes = [] if self.replicates else ["Standard errors need `replicates`."]
        return Result(statistics, {"coefficients": table}, warnings, notes, plots=process_plots(table), fitted=fit)

    def _process(self, x: Vector, y: Vector, run: Run) -> BentProcess:
        wanted, degree = np.array(self.probabilities), min(3, self.basis_size - 1)
        even = np.linspace(wanted[0], wanted[-1], _GUARDED)
        grid = np.union1d(wanted, even[np.abs(even[:, None] - wanted).min(axis=1) > 1e-6])
        knots = np.pad(np.quantile(wanted, np.linspace(0, 1, self.basis_size - degree + 1)), degree, "edge")
        basis = interpolate.BSpline.design_matrix(grid, knots, degree).toarray()
        bend_basis = basis if self.breakpoint == "varying" else np.ones((len(grid), 1))
        low, high = special.logit(np.quantile(np.unique(x)[1:-1], [0.02, 0.98]))
        return BentProcess(
            x, y, np.ones(len(x)), grid, np.searchsorted(grid, wanted), basis, bend_basis, (low, high), run.progress
        )

    def _coefficients(self, draws: Matrix, low: float, name: str, level: float) -> pl.DataFrame:
        start, slope, change, place = draws.transpose(1, 0, 2)
        values = np.stack([start - slope * low, slope, change, place + low], axis=-1).reshape(len(draws), -1)
        error = np.sqrt(np.square(values - values[0]).sum(axis=0) / (len(values) - 1 or np.nan))
        return tidy(
            parameter=[str(each) for each in self.probabilities for _ in range(4)],
            term=["(Intercept)", name, f"{name}:change", "breakpoint"] * len(self.probabilities),
            **interval(values[0], error, level),
        )
