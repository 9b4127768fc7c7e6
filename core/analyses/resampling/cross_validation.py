"""Out-of-sample scores from refits that each leave some rows out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from core import levels
from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined, use_as_time
from core.analyses.regressions import observations_of, refuse_fixed_groups
from core.analyses.replicates import Tally, chunked, each_replicate
from core.analyses.resampling.held_out import predictable, row_scores
from core.arrays import Indices
from core.data import Data, Schema
from core.errors import FitError, InputError, blaming
from core.numerics.roc import area_under_roc
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.marks import diagonal, points
from core.plots.of_residuals import calibration_plot, roc_plot
from core.progress import Run
from core.result import Fitted, Notice, Result, VegaLite, tidy
from core.spec import ColumnName, Source

_AVERAGED = ("log_score", "brier", "ranked_probability_score")
_FOLD_STREAM, _USUAL_FOLDS = 2**31, 10


class CrossValidationAnalysis(AnalysisSpec):
    """Refits the whole model, with any tuning, without each fold in turn, and scores its predictions of that fold."""

    title = "Cross-validation"
    sources = (
        Source("M. Stone", "Cross-validatory choice and assessment of statistical predictions", 1974),
        Source("T. Gneiting and A. E. Raftery", "Strictly proper scoring rules, prediction, and estimation", 2007),
    )

    kind: Literal["cross_validation"]
    method: Literal["k_fold", "group", "time"] | None = None
    """By default, that of the column given; else by group if the model has groups; else random folds of rows."""
    folds: int | None = Field(default=None, ge=2, le=10_000)
    """By default 10, or as many as there are groups or later times."""
    group: ColumnName | None = None
    """Each level is held out whole. By default, the model's own groups."""
    time: ColumnName | None = None
    """The times are cut into one more run than `folds`, and each run is predicted from all earlier ones."""

    @model_validator(mode="after")
    def _columns_suit_method(self) -> Self:
        if self.group and (self.time or self.method not in (None, "group")):
            raise ValueError("'group' only applies to the method 'group'.")
        if (self.method == "time" and not self.time) or (self.time and self.method not in (None, "time")):
            raise ValueError("'time' is needed for, and only applies to, the method 'time'.")
        return self

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        can_score = {"log_score", "validate"} & fit.capabilities or "response" in fit.prediction_types
        return "refit" in fit.capabilities and bool(can_score)

    @property
    def n_replicates(self) -> int:
        return self.folds or _USUAL_FOLDS

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        with blaming("group"):
            if self.group:
                schemas[0].use(self.group)
        use_as_time(schemas[0], self.time)
        if not self.time and self.method != "k_fold":
            refuse_fixed_groups(fits[0], schemas[0], self.group, "Use the method 'k_fold'.")

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        data = observations_of(fits[0])
        return chunked(int(self._folds(fits[0], data, run).max()) + 1, len(data))

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        fit, data = fits[0], observations_of(fits[0])
        folds = self._folds(fit, data, run)

        def validate(fold: int) -> pl.DataFrame:
            training = data.filter(folds < fold if self.time else folds != fold)
            inner = replace(run.inner(), seed=int(run.generator(fold).integers(2**53)))
            fitted = fit.fitted.refit(training, inner).fitted or Fitted()
            if not len(held_out := predictable(fitted, data.filter(folds == fold))):
                raise FitError("Every row of the fold has a level that the other folds lack.")
            own = fitted.validate(training, held_out) if "validate" in fitted.capabilities else {}
            measures = tidy(measure=list(own), value=np.array(list(own.values()), float), weight=float(len(held_out)))
            return joined([row_scores(fit, fitted, held_out), measures])

        return each_replicate(chunk, run, validate)

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        tally, data = Tally.of(replicates, "folds"), observations_of(fits[0])
        found = tally.rows.with_columns(fold=pl.col("replicate") + 1)
        rows = found.filter(pl.col("measure").is_null()).select(
            "row", "fold", pl.exclude("row", "fold", "replicate", "measure", "value")
        )
        own = found.filter(pl.col("measure").is_not_null()).select("fold", "measure", "value", "weight").drop_nulls()
        by_fold = [
            (fold, name, value, float(len(part)))
            for (fold,), part in rows.partition_by("fold", as_dict=True).items()
            for name, value in _measures(part).items()
        ]
        folds = joined([pl.DataFrame(by_fold, own.schema, orient="row").fill_nan(None), own]).sort(
            "fold", maintain_order=True
        )
        value, weight = pl.col("value"), pl.col("weight")
        averages = own.group_by("measure", maintain_order=True).agg((value * weight).sum() / weight.sum())
        if not (overall := _measures(rows) | dict(averages.rows())):
            raise InputError("This kind of fit has no measure of its predictions.", code="not_supported")
        errors = dict(folds.group_by("measure").agg(value.std() / value.count().sqrt()).rows())
        tables = {
            "measures": tidy(
                measure=list(overall),
                estimate=np.array(list(overall.values()), float),
                std_error=np.array([errors.get(name) for name in overall], float),
            ),
            "folds": folds.select("fold", pl.col("weight").cast(pl.Int64).alias("n"), "measure", "value"),
            "predictions": rows.sort("row", maintain_order=True),
        }
        warnings, n_wanted = tally.warnings, int((self._folds(fits[0], data, run) >= 0).sum())
        if len(rows) < n_wanted and not tally.statistics["n_failed"]:
            message = (
                f"{n_wanted - len(rows):,} rows were not scored, as they have a level that their training rows lack."
            )
            warnings = [*warnings, Notice("rows_dropped", message)]
        if n_unknown := rows["prediction"].null_count() if "prediction" in rows else 0:
            message = f"{n_unknown:,} rows have no finite predicted mean, so `rmse` and `mae` leave them out."
            warnings = [*warnings, Notice("no_mean", message)]
        statistics = {**overall, "n": len(rows), **tally.statistics}
        return Result(statistics, tables, warnings, [self._described(fits[0])], plots=_plots(rows, run.level))

    def _group(self, fit: FinishedFit) -> str | None:
        group = self.group or fit.fitted.resampling_unit
        if self.method == "group" and group is None:
            raise InputError("The model has no groups of its own. Name them in 'group'.", field="group")
        return None if self.time or self.method == "k_fold" else group

    def _folds(self, fit: FinishedFit, data: Data, run: Run) -> Indices:
        """Each row's fold. The earliest times, which are never held out, have -1."""
        name, units = self.time or self._group(fit), np.arange(len(data))
        if name:
            data.require(data.column(name).is_not_null().to_numpy(), f"Every row needs a value of '{name}'")
            units = (
                np.unique(data.column(name).to_physical().to_numpy(), return_inverse=True)[1]
                if self.time
                else levels.encode(data.column(name))[0]
            )
        n_units = int(units.max()) + 1
        most = n_units - bool(self.time)
        if (count := self.folds or min(_USUAL_FOLDS, most)) > most or count < 2:
            what = f"values of '{name}'" if name else "rows"
            raise InputError(f"There are {n_units:,} {what}, too few for {max(count, 2)} folds.", field="folds")
        if self.time:
            return np.asarray(units * (count + 1) // n_units - 1)
        return np.asarray((run.generator(_FOLD_STREAM).permutation(n_units) % count)[units])

    def _described(self, fit: FinishedFit) -> str:
        if self.time:
            return f"Each run of '{self.time}' is predicted from all earlier ones."
        return (
            f"Whole levels of '{group}' are held out." if (group := self._group(fit)) else "Random rows are held out."
        )


def _measures(rows: pl.DataFrame) -> dict[str, float]:
    """Means over observations. A log score is the mean log density, so higher is better."""

    def mean(values: pl.Series, weights: pl.Series) -> float:
        known = float(weights.filter(values.is_not_null()).sum() if values.has_nulls() else weights.sum())
        return float((values * weights).sum()) / known if known else math.nan

    weight = rows["weight"]
    trials = weight * rows["trials"] if "trials" in rows else weight
    found = {name: mean(rows[name], weight if name == "log_score" else trials) for name in _AVERAGED if name in rows}
    if "trials" in rows:
        found["auc"] = area_under_roc(*_binary(rows))
    elif "prediction" in rows:
        error = rows["observed"] - rows["prediction"]
        found |= {"rmse": mean(error * error, weight) ** 0.5, "mae": mean(error.abs(), weight)}
    return found


def _binary(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    trials = (rows["weight"] * rows["trials"]).to_numpy()
    return (
        rows["prediction"].to_numpy(),
        rows["observed"].to_numpy() * trials,
        (1 - rows["observed"].to_numpy()) * trials,
    )


def _plots(rows: pl.DataFrame, level: float) -> dict[str, VegaLite]:
    if "trials" in rows:
        chances, successes, failures = _binary(rows)
        calibration = calibration_plot(chances, successes, failures, level, "Cross-validated")
        return {"roc": roc_plot(chances, successes, failures, "Cross-validated"), "calibration": calibration}
    if "prediction" not in rows or not len(known := rows["prediction"].drop_nulls().to_numpy()):
        return {}
    cloud = points(
        rows, Axis("prediction", "Held-out prediction"), Axis("observed", "Observed"), title="Cross-validation"
    )
    return {"predictions": layer(cloud, diagonal(known.min(), known.max()))}
