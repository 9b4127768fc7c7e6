"""Half-normal plots with simulated envelopes, and a distance that ranks models."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined
from core.analyses.comparison.comparability import require_same_observations, require_same_summaries
from core.analyses.regressions import observations_of, regression_of
from core.analyses.replicates import Tally, chunked, each_replicate
from core.analyses.resampling.quick_refits import QuickRefits, simulated_replicates
from core.arrays import Vector
from core.data import Data, Schema
from core.errors import FitError, InputError
from core.numerics.monte_carlo import central, upper_p_value
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.marks import lines, points
from core.plots.of_residuals import with_tails
from core.plots.style import GREY
from core.progress import Run
from core.result import Fitted, Result, VegaLite, tidy
from core.spec import Source


class EnvelopeAnalysis(AnalysisSpec):
    """Sorted absolute residuals, against those of refits to simulated responses. Give several fits to rank them."""

    title = "Half-normal envelope"
    sources = (
        Source("A. C. Atkinson", "Plots, Transformations, and Regression", 1985),
        Source(
            "D. Jayakumari, J. Einbeck, J. Hinde and R. A. Moral",
            "A distance-based statistic for goodness-of-fit assessment",
            2024,
        ),
    )
    departures = (
        "Only the abstract of Jayakumari and others was available. The distance is ours: the sum of the residuals' "
        "absolute or squared gaps from the envelope's median, on randomised quantile residuals.",
    )
    needs = frozenset(["refit", "simulate"])
    n_fits = (1, 10)

    kind: Literal["envelope"]
    replicates: int = Field(default=99, ge=19, le=2000)
    power: Literal[1, 2] = 1
    """Of each gap in the distance."""

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return super().applies_to(fit) and "observations" in fit.tables

    @property
    def n_replicates(self) -> int:
        return self.replicates

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        require_same_summaries(fits)

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        require_same_observations(fits)
        rows = [observations_of(fit, to_simulate=True) for fit in fits]
        for fit, data in zip(fits, rows, strict=True):
            _sorted_sizes(fit.fitted, data, run)
        return chunked(self.replicates, sum(map(len, rows)))

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        return joined([self._simulated(fit, chunk, run).with_columns(model=at) for at, fit in enumerate(fits)])

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        envelopes, distances, panels, warnings = [], [], [], []
        for at, fit in enumerate(fits):
            tally = Tally.of(replicates.filter(pl.col("model") == at))
            sizes = _sorted_sizes(fit.fitted, observations_of(fit), run)
            table, figures = self._against(sizes, tally.rows["size"].to_numpy(), run.level)
            envelopes.append(tidy(fit_id=fit.id, **table))
            distances.append(tidy(fit_id=fit.id, model=fit.label, **figures, n_failed=tally.statistics["n_failed"]))
            panels.append(_plot(envelopes[-1], f"{fit.label}: distance {figures['distance']:.3g}"))
            warnings += tally.warnings
        ranked = joined(distances).with_columns(rank=pl.col("distance").rank("min")).sort("rank", maintain_order=True)
        statistics = {"n_replicates": self.replicates, "n_failed": int(ranked["n_failed"].sum())}
        only = ranked.select("distance", "share_outside", "p_value").row(0, named=True) if len(fits) == 1 else {}
        tables = {"distances": ranked, "envelope": joined(envelopes)}
        return Result(statistics | only, tables, warnings, plots={"envelope": stack(panels)})

    def _simulated(self, fit: FinishedFit, chunk: range, run: Run) -> pl.DataFrame:
        data = observations_of(fit, to_simulate=True)
        simulate = simulated_replicates(fit.fitted, data, QuickRefits.of(fit, data), chunk, run)

        def replicate(index: int) -> dict[str, Vector]:
            drawn, seed, at = simulate(index)
            inner = Run(seed, diagnose=False)
            if at:
                sizes = _sorted(regression_of(fit).outcome.observations(at, inner.generator())["quantile_residual"])
            else:
                sizes = _sorted_sizes(fit.fitted.refit(drawn, inner).fitted or Fitted(), drawn, inner)
            if len(sizes) != len(drawn):
                raise FitError("Some of the refit's residuals are undefined.")
            return {"size": sizes[with_tails(len(sizes))]}

        return each_replicate(chunk, run, replicate)

    def _against(self, sizes: Vector, simulated: Vector, level: float) -> tuple[dict[str, Vector], dict[str, float]]:
        """Of many rows only some ranks are kept, each standing for those nearest to it."""
        count, ranks = len(sizes), with_tails(len(sizes))
        observed, simulated = sizes[ranks], simulated.reshape(-1, len(ranks))
        (lower, upper), median = central(simulated, level).values(), np.median(simulated, axis=0)
        stands_for = np.diff([-0.5, *((ranks[1:] + ranks[:-1]) / 2), count - 0.5])
        # The observed curve joins the simulated ones in the median, which makes them exchangeable for the test.
        curves = np.vstack([observed, simulated])
        gaps = np.abs(curves - np.median(curves, axis=0)) ** self.power @ stands_for
        figures = {
            "distance": float(np.abs(observed - median) ** self.power @ stands_for),
            "share_outside": float(((observed < lower) | (observed > upper)) @ stands_for / count),
            "p_value": upper_p_value(gaps[0], gaps[1:]),
        }
        scores = special.ndtri((ranks + count + 0.875) / (2 * count + 0.5))
        return {"quantile": scores, "residual": observed, "lower": lower, "median": median, "upper": upper}, figures


def _sorted_sizes(fitted: Fitted, data: Data, run: Run) -> Vector:
    table = fitted.table("observations", data, run)
    if "quantile_residual" not in table or table["quantile_residual"].is_null().all():
        raise InputError("This fit has no quantile residuals.", code="not_supported")
    return _sorted(table["quantile_residual"].to_numpy())


def _sorted(residuals: Vector) -> Vector:
    return np.sort(np.abs(residuals[np.isfinite(residuals)]))


def _plot(table: pl.DataFrame, title: str) -> VegaLite:
    x, label = Axis("quantile", "Half-normal quantile"), "Absolute quantile residual"
    band = lines(table, x, Axis("median", label), band=("lower", "upper"), colour=GREY, dashed=True)
    return layer(band, points(table, x, Axis("residual", label)), title=title)
