"""Pictures of how a model's predictions meet the response."""

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Indices, Vector
from core.numerics.roc import area_under_roc, roc_curve
from core.numerics.wald import critical_value
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.marks import bars, diagonal, lines, points, reference_line
from core.plots.style import GREY, VERMILION
from core.plots.thinning import evenly
from core.result import VegaLite

_IN_EACH_TAIL, _IN_THE_MIDDLE, _WORM_REACH = 200, 1200, 4.0
_UNIT = (0.0, 1.0)


def with_tails(count: int) -> Indices:
    """Positions in a sorted sample: an even selection, and all of both ends."""
    ends = np.arange(min(_IN_EACH_TAIL, count))
    return np.unique(np.concatenate([ends, evenly(count, _IN_THE_MIDDLE), count - 1 - ends]))


def equal_bins(x: Vector, weights: Vector, count: int) -> Indices:
    """Bins of about equal weight, numbered without gaps. Equal values share one."""
    order = np.argsort(x)
    cumulative = np.cumsum(weights[order])
    edges = x[order][np.searchsorted(cumulative, cumulative[-1] * np.arange(1, count) / count)]
    bins = np.searchsorted(edges, x)
    numbers: Indices = np.cumsum(np.bincount(bins) > 0) - 1
    return numbers[bins]


def residual_plot(fitted: Vector, residuals: Vector, across: str, label: str) -> VegaLite:
    x, y = Axis("x", across), Axis("y", label)
    bins = equal_bins(fitted, np.ones(len(fitted)), int(np.clip(np.sqrt(len(fitted)) / 2, 2, 20)))
    means = {name: np.bincount(bins, each) / np.bincount(bins) for name, each in (("x", fitted), ("y", residuals))}
    cloud = points(pl.DataFrame({"x": fitted, "y": residuals}), x, y, title="Residuals against fitted values")
    return layer(cloud, reference_line(y=0), lines(pl.DataFrame(means), x, y, colour=VERMILION))


def _against_normal(residuals: Vector, level: float) -> pl.DataFrame:
    """Order statistics, with the pointwise band of those of a normal sample."""
    ranks, count = with_tails(len(residuals)) + 1, len(residuals)
    lower, upper = (
        special.ndtri(special.betaincinv(ranks, count + 1 - ranks, (1 + side * level) / 2)) for side in (-1, 1)
    )
    expected = special.ndtri((ranks - 0.375) / (count + 0.25))
    return pl.DataFrame({"x": expected, "y": np.sort(residuals)[ranks - 1], "lower": lower, "upper": upper})


def qq_plot(residuals: Vector, level: float) -> VegaLite:
    table, x, y = _against_normal(residuals, level), Axis("x", "Normal quantile"), Axis("y", "Quantile residual")
    band = lines(table.with_columns(y="x"), x, y, band=("lower", "upper"), colour=GREY, dashed=True)
    return layer(band, points(table, x, y), title="Normal QQ plot")


def worm_plot(residuals: Vector, level: float) -> VegaLite:
    """A QQ plot less its diagonal (van Buuren and Fredriks, 2001)."""
    table = _against_normal(residuals, level).with_columns(pl.col("y", "lower", "upper") - pl.col("x"))
    table = table.filter(pl.col("x").abs() <= _WORM_REACH)
    x, y = Axis("x", "Normal quantile"), Axis("y", "Residual less its expected value")
    band = lines(table.with_columns(y=0.0), x, y, band=("lower", "upper"), colour=GREY, dashed=True)
    return layer(band, points(table, x, y), title="Worm plot")


def rootogram(labels: list[str], observed: Vector, expected: Vector) -> VegaLite:
    """Bars hang from the expected frequencies, so that a good fit ends on the axis (Kleiber and Zeileis, 2016)."""
    table = pl.DataFrame({"x": labels, "y": np.sqrt(expected), "foot": np.sqrt(expected) - np.sqrt(observed)})
    x, y = Axis("x", "Count"), Axis("y", "Square root of frequency")
    curve = [lines(table, x, y, colour=VERMILION), points(table, x, y, colour=VERMILION)]
    return layer(bars(table, x, y, base="foot"), reference_line(y=0), *curve, title="Hanging rootogram")


def roc_plot(chances: Vector, successes: Vector, failures: Vector, which: str = "In-sample") -> VegaLite:
    false, true = roc_curve(chances, successes, failures)
    axes = Axis("x", "False positive rate", domain=_UNIT), Axis("y", "True positive rate", domain=_UNIT)
    title = f"{which} ROC curve (area {area_under_roc(chances, successes, failures):.3f})"
    return layer(diagonal(0, 1), lines(pl.DataFrame({"x": false, "y": true}), *axes), title=title)


def calibration_plot(
    chances: Vector, successes: Vector, failures: Vector, level: float, which: str = "In-sample"
) -> VegaLite:
    """Observed shares with Wilson's intervals, in bins of the predicted probability."""
    trials = successes + failures
    bins = equal_bins(chances, trials, int(np.clip(trials.sum() // 20, 3, 10)))
    totals = np.maximum(np.bincount(bins, trials), 1e-300)
    predicted, share = np.bincount(bins, chances * trials) / totals, np.bincount(bins, successes) / totals
    pull = critical_value(level) ** 2 / totals
    centre, margin = (share + pull / 2) / (1 + pull), np.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    table = pl.DataFrame({"x": predicted, "y": share, "lower": centre - margin, "upper": centre + margin})
    cloud = points(table, Axis("x", "Predicted probability"), Axis("y", "Observed share"), bars=("lower", "upper"))
    return layer(
        diagonal(0, min(max(predicted.max(), (centre + margin).max()), 1)), cloud, title=f"{which} calibration"
    )
