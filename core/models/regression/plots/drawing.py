"""Which plots a regression has, and what goes into each."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Vector
from core.data import Data
from core.errors import InputError
from core.formula.tree import Name, Node
from core.likelihoods.family import COUNTS
from core.models.regression.checks.evidence import Evidence
from core.models.regression.checks.variables import columns_in, numeric_nodes
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.plots.smooths import smooth_plot
from core.plots import of_residuals
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.marks import lines, points
from core.plots.style import GREY
from core.progress import Run
from core.result import PredictionOptions, VegaLite
from core.terms.smooths.smooth import Smooth

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit

_CENTILES = [0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97]
_LEAST_TAIL = 0.005


def plot_names(fit: "RegressionFit") -> tuple[str, ...]:
    outcome = fit.outcome
    family = outcome.family if isinstance(outcome, FamilyOutcome) else None
    has_distribution = family is None or family.has_likelihood
    has = {
        "smooths": any(fit.predictors.of_type(Smooth)),
        "residuals": True,
        "qq": has_distribution,
        "worm": has_distribution,
        "rootogram": family and has_distribution and family.support is COUNTS,
        "centiles": family
        and "quantile" in outcome.prediction_types
        and not family.support.is_discrete
        and _along(fit),
        "roc": family and family.has_trials,
        "calibration": family and family.has_trials,
    }
    return tuple(name for name, is_there in has.items() if is_there)


def draw(fit: "RegressionFit", name: str, data: Data, run: Run) -> VegaLite:
    at, outcome = fit.on_observed_rows(data), fit.outcome
    if name == "smooths":
        return smooth_plot(fit, at.frame, run.level)
    if name in ("residuals", "qq", "worm") or not isinstance(outcome, FamilyOutcome):
        return _of_residuals(fit, name, at, run)
    if name == "centiles":
        return _centiles(fit, outcome, at)
    if name == "rootogram":
        return _rootogram(outcome.table("expected_frequencies", at))
    chances, successes, failures = binary_outcomes(outcome, at)
    if name == "roc":
        return of_residuals.roc_plot(chances, successes, failures)
    return of_residuals.calibration_plot(chances, successes, failures, run.level)


def binary_outcomes(outcome: FamilyOutcome, at: Evaluated) -> tuple[Vector, Vector, Vector]:
    """Each row's probability of success, and its weighted numbers of successes and failures."""
    response, weights = outcome.reader.read(outcome.family, at.frame, _weights(at))
    trials = weights * response.get("trials", 1)
    return outcome.mean(at, at.predictors), response["y"] * trials, (1 - response["y"]) * trials


def _weights(at: Evaluated) -> Vector:
    return np.ones(len(at.frame)) if at.weights is None else at.weights


def _of_residuals(fit: "RegressionFit", name: str, at: Evaluated, run: Run) -> VegaLite:
    if (
        at.weights is not None
        and (at.weights != 1).any()
        and (evidence := Evidence.of(fit, at)).frequencies is not None
    ):
        at = fit.on_observed_rows(at.frame.data.take(evidence.sampled_positions(run.generator())))
    columns = fit.outcome.observations(at, run.generator())
    normal, fitted = columns["quantile_residual"], columns["fitted"]
    known = np.isfinite(normal)
    if name == "residuals":
        residuals, label = (normal, "Quantile residual") if known.any() else (columns["residual"], "Residual")
        # Some outcomes' fitted values, such as a Cox model's expected events, depend on the response itself.
        is_linear = not isinstance(fit.outcome, FamilyOutcome) and len(fitted) == len(at.frame)
        fitted, axis = (at.predictors[0], "Linear predictor") if is_linear else (fitted, "Fitted value")
        if (known := np.isfinite(residuals) & np.isfinite(fitted)).any():
            return of_residuals.residual_plot(fitted[known], residuals[known], axis, label)
    elif known.any():
        return (of_residuals.qq_plot if name == "qq" else of_residuals.worm_plot)(normal[known], run.level)
    raise InputError(f"This fit has no residuals to draw the plot '{name}' from.", code="not_supported")


def _rootogram(frequencies: pl.DataFrame) -> VegaLite:
    """Without the long, nearly empty tail."""
    left = frequencies.select(pl.max_horizontal(pl.col("observed", "expected").cum_sum(reverse=True))).to_series()
    shown = frequencies.filter(left >= _LEAST_TAIL * left[0])
    labels = [
        f"{first:.0f}" if first == last else f"{first:.0f}+" if last is None else f"{first:.0f} to {last:.0f}"
        for first, last in shown.select("value", "up_to").rows()
    ]
    return of_residuals.rootogram(labels, shown["observed"].to_numpy(), shown["expected"].clip(0).to_numpy())


def _along(fit: "RegressionFit") -> Node | None:
    """The variable that centile curves run along: that of the first smooth, or else the first number."""
    smoothed = [smooth.arguments[0] for _, smooth, _ in fit.predictors.of_type(Smooth) if not smooth.is_random]
    numbers = numeric_nodes(fit)
    return next((node for node in (*smoothed, *numbers) if node in numbers and len(columns_in(node)) == 1), None)


def _centiles(fit: "RegressionFit", outcome: FamilyOutcome, at: Evaluated) -> VegaLite:
    """Other variables are held at their medians or commonest levels, and random effects at zero."""
    (name,), frame = columns_in(_along(fit) or Name("")), at.frame.data.frame
    used = {column for node in fit.predictors.variables() for column in columns_in(node)}
    x = frame[name].sort()
    grid = frame.select(_typical(column) for column in frame)[np.zeros(150, int)]
    is_number = x.dtype.is_numeric()
    steps = (
        pl.Series(np.linspace(x[0], x[-1], 150)) if is_number else x.gather(np.linspace(0, len(x) - 1, 150).astype(int))
    )
    # Where the column is also used as a factor, only its own values can be predicted at.
    if x.n_unique() <= 20:
        steps = x.unique().sort()
    grid = grid.head(len(steps)).with_columns(steps.alias(name))
    options = PredictionOptions(type="quantile", probabilities=_CENTILES, random_effects=False)
    rows = replace(fit, covariance=None).predict(Data(grid, at.frame.data.extra), options).rows
    table = rows.with_columns(x=steps.gather(rows["row"]), centile=(100 * rows["probability"]).round())
    axes = Axis("x", name), Axis("estimate", outcome.reader.node.text)
    title = "Centiles" if used == {name} else "Centiles, with the other variables at typical values"
    curves = lines(table.sort("centile", descending=True), *axes, group=Axis("centile", "Centile"), title=title)
    if len(outcome.variables) > 1:
        return curves
    seen = pl.DataFrame({"x": frame[name], "estimate": outcome.observed(at)[0]})
    return layer(points(seen, *axes, colour="#bbbbbb" if len(seen) > 300 else GREY), curves)


def _typical(column: pl.Series) -> pl.Series:
    known = column.drop_nulls().sort()
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return known.slice(len(known) // 2, 1) if len(known) else column.head(1)
    return known.mode().sort().head(1) if len(known) else column.head(1)
