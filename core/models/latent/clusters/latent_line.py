"""The request for the latent-line model, its search and its tables."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, get_args

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import FitError, InputError, blaming
from core.estimators.gradient_fit import Maximum, best_maximum, jacobian
from core.formula.frame import ModelFrame
from core.models.columns import ColumnList, PlainFormula, Whitening, check_numbers, matrix_of, named, spreads_of
from core.models.kind import ModelSpec
from core.models.latent.clusters.line_model import Line, LineModel, StartMethod, VarianceForm
from core.models.latent.layout import GroupLayout
from core.models.latent.results.summaries import entropy
from core.models.latent.search.stages import during
from core.models.series.timeline import check_order
from core.models.states import MOST_STATES, likeliest, membership_table, probability_columns
from core.numerics.criteria import information_criteria
from core.numerics.wald import wald_columns
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source

LATENT_LINES = Source(
    "Y. Zhang and J. Einbeck",
    "R package mult.latent.reg for multivariate response scenarios with latent structures",
    2024,
)
_ITERATIONS, _SCREENING_ROWS, _FEWEST_UNITS, _FINALISTS = 25, 4000, 200, 4
_MOST_COEFFICIENTS, _MOST_WORK = 500, 1e11


class LatentLineSpec(ModelSpec):
    """Several correlated responses whose clusters lie along one straight line, with covariates and groups."""

    title = "Latent line"
    sources = (LATENT_LINES,)
    departures = (
        "EM screens the starts and Newton's method finishes the best, which gives standard errors.",
        "The k-means start takes beta from the principal component too, as its points are scores on that component.",
        "Every variance form is also available with two levels.",
    )

    kind: Literal["latent_line"]
    responses: ColumnList
    components: Annotated[int, Field(ge=2, le=MOST_STATES)]
    covariates: FormulaText = "~ 1"
    group: ColumnName | None = None
    """The upper level: a group's rows share one point on the line."""
    variance: VarianceForm = "diagonal"
    start: StartMethod | None = None
    """By default the starts take the four methods in turn."""
    starts: Annotated[int, Field(ge=1, le=500)] = 16

    def _formula(self) -> PlainFormula:
        with blaming("covariates"):
            return PlainFormula.of(self.covariates, has_response=False)

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "responses", self.responses)
        check_order(schema, None, group=self.group)
        with blaming("covariates"):
            self._formula().check(schema)

    def fit(self, data: Data, run: Run) -> Result:
        formula = self._formula()
        layout = GroupLayout.of(data, self.group, [*named(self.responses), *formula.request.variables], None)
        frame = ModelFrame(layout.data, [])
        x, (terms, covariates, aliased) = matrix_of(frame, self.responses), formula.columns(frame)
        units = _Units(x.mean(axis=0), spreads_of(x, self.responses), Whitening.of(covariates))
        rows = np.column_stack([np.ones(len(x)), units.whitening(covariates), (x - units.centres) / units.scales])
        model = LineModel(rows, layout.units, len(self.responses), self.components, self.variance)
        _require_room(model)
        best, starts = self._search(model, run)
        line = model.unpacked(best.coefficients)
        line, (value, probabilities, _) = line.standardised(line.weights), model.expectation(line)
        order, shift = np.argsort(line.points), len(x) * float(np.log(units.scales).sum())
        tables = {
            **self._estimates(model, best, units, terms, order, run.level),
            "variances": self._variances(line, units.scales, order[: model.n_variances]),
            "starts": starts.with_columns(pl.col("log_likelihood") - shift),
        }
        states = membership_table(
            layout.data.rows, layout.units, probabilities[order], score=line.points @ probabilities
        )
        counts = {"n": len(x), "n_dropped": len(data) - len(x), **({"groups": layout.n_units} if self.group else {})}
        criteria = information_criteria(value - shift, model.size - 2, len(x))
        return Result(
            statistics={**counts, **criteria, "entropy": entropy(probabilities), "iterations": best.mode.iterations},
            tables={**tables, "states": states},
            warnings=[*layout.warnings, *aliased, *_redundancy(tables["components"], layout.n_units)],
            likelihood_type="full",
            plots=self._plots(model, line, units, likeliest(probabilities[order])),
        )

    def _search(self, model: LineModel, run: Run) -> tuple[Maximum, pl.DataFrame]:
        """The best proper maximum, and what each start reached by EM."""
        n_units = max(_FEWEST_UNITS, _SCREENING_ROWS * model.n_units // len(model.rows))
        sample, methods = model.sample(n_units, run.generator(0)), [self.start] if self.start else get_args(StartMethod)
        chosen, values, lines = (
            [methods[at % len(methods)] for at in range(self.starts)],
            np.full(self.starts, np.nan),
            {},
        )
        for at, method in enumerate(chosen):
            run.progress(0.5 * at / self.starts, "screening starts")
            try:
                with np.errstate(all="ignore"):
                    line = sample.improved(sample.start(method, run.generator(1, at)), _ITERATIONS)
                    found = model.expectation(line)
                    if np.isfinite(found.log_likelihood) and not model.is_degenerate(line, found):
                        values[at], lines[at] = found.log_likelihood, line
            except np.linalg.LinAlgError:
                continue
        for at in sorted(lines, key=lambda at: -values[at])[:_FINALISTS]:
            best = best_maximum(model.slopes, [model.packed(lines[at])], during(run, 0.7, "fitting").progress)
            if best and not model.is_degenerate(line := model.unpacked(best.coefficients), model.expectation(line)):
                return best, tidy(start=np.arange(1, self.starts + 1), method=chosen, log_likelihood=values)
        message = (
            "Every start ended with a variance that vanishes or rests on too few rows. Use fewer components or a "
            "shared variance, and remove any response that the others determine."
        )
        raise FitError(message, code="collapsed_variance")

    def _estimates(
        self, model: LineModel, best: Maximum, units: "_Units", terms: list[str], order: Vector, level: float
    ) -> dict[str, pl.DataFrame]:
        def reported(packed: Vector) -> Vector:
            line = model.unpacked(packed)
            line = line.standardised(line.weights)
            return np.concatenate(
                [units.restored(line.coefficients).T.ravel(), line.points[order], line.weights[order]]
            )

        cuts = [-2 * self.components, -self.components]
        estimates = np.split(reported(best.coefficients), cuts)
        errors = np.split(
            best.standard_errors(jacobian(partial(np.apply_along_axis, reported, 1), best.coefficients)), cuts
        )
        names = ["(Intercept)", "(latent)", *terms]
        labels = {"response": np.repeat(self.responses, len(names)).tolist(), "term": names * len(self.responses)}
        return {
            "coefficients": tidy(parameter="mu", **labels, **wald_columns(estimates[0], errors[0], level)),
            "components": tidy(
                state=np.arange(1, self.components + 1),
                weight=estimates[2],
                **probability_columns(estimates[2], errors[2], level),
                point=estimates[1],
                point_std_error=errors[1],
            ),
        }

    def _variances(self, line: Line, scales: Vector, components: Vector) -> pl.DataFrame:
        """`state` is null for a shared one."""
        covariances = np.linalg.inv(line.precisions[components]) * np.outer(scales, scales)
        is_full = self.variance.startswith("full")
        state, first, second = np.nonzero(
            np.broadcast_to(np.tri(len(scales)).T if is_full else np.eye(len(scales)), covariances.shape)
        )
        return tidy(
            state=pl.Series(state + 1 if len(components) > 1 else [None] * len(state), dtype=pl.Int64),
            response=pl.Series(self.responses).gather(first),
            other=pl.Series(self.responses).gather(second),
            covariance=covariances[state, first, second],
        )

    def _plots(self, model: LineModel, line: Line, units: "_Units", states: Vector) -> dict[str, VegaLite]:
        if len(self.responses) < 2:
            return {}
        adjusted = model.rows[:, model.n_given :] - model.rows[:, 1 : model.n_given] @ line.coefficients[2:]
        centres = line.coefficients[1] + np.outer(line.points, line.coefficients[0])
        dots, ends = ((each * units.scales + units.centres)[:, :2].T for each in (adjusted, centres))
        axes, table = (Axis("x", self.responses[0]), Axis("y", self.responses[1])), tidy(x=ends[0], y=ends[1])
        cloud = marks.points(
            tidy(x=dots[0], y=dots[1], g=states[model.units] + 1).sort("g"), *axes, group=Axis("g", "Component")
        )
        drawn = cloud, marks.lines(table, *axes, colour=GREY), marks.points(table, *axes, colour="black")
        return {"line": layer(*drawn, title="The latent line and its mass points, at average covariates")}


@dataclass(frozen=True, eq=False)
class _Units:
    centres: Vector
    scales: Vector
    whitening: Whitening

    def restored(self, coefficients: Matrix) -> Matrix:
        """The rows alpha, beta and Gamma's, in the user's units."""
        slopes = self.whitening.basis @ coefficients[2:] * self.scales
        alpha = coefficients[1] * self.scales + self.centres - self.whitening.centre @ slopes
        return np.vstack([alpha, coefficients[0] * self.scales, slopes])


def _require_room(model: LineModel) -> None:
    if (
        model.size > _MOST_COEFFICIENTS
        or model.size * model.n_components * model.rows.size * model.rows.shape[1] > _MOST_WORK
    ):
        message = f"{model.size:,} coefficients on {len(model.rows):,} rows are too many."
        raise InputError(f"{message} Use a simpler variance form, or fewer responses or components.", code="too_large")
    if model.size >= len(model.rows) * model.n_responses or model.n_units < model.n_components:
        raise InputError(f"There are too few rows or groups for {model.size:,} coefficients.", code="too_few_rows")


def _redundancy(components: pl.DataFrame, n_units: int) -> list[Notice]:
    weights, points = components["weight"].to_numpy(), components["point"].to_numpy()
    if weights.min() * n_units > 0.5 and np.diff(points).min() > 1e-3:
        return []
    return [Notice("small_state", "A component is empty, or has the same point as another. Use fewer components.")]
