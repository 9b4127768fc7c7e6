"""Predictions for a whole dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary
from core.analyses.prediction.intervals import prediction_interval
from core.analyses.prediction.predictive import unseen_covariances
from core.data import Data, Schema
from core.errors import InputError, quoted
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.numerics.threads import chunks
from core.progress import Run
from core.result import Notice, PredictionOptions, Result, tidy
from core.spec import Source

_MOST_ANSWERS, _ANSWERS_AT_ONCE, _INTERVALS_AT_ONCE = 20_000_000, 1_000_000, 20_000


class PredictAnalysis(PredictionOptions, AnalysisSpec):
    """Predictions for every row of a dataset. Those of a response also get an interval for a new observation."""

    title = "Predictions for a dataset"
    sources = (Source("S. Geisser", "Predictive Inference: An Introduction", 1993),)

    kind: Literal["predict"]
    dataset_id: str | None = Field(default=None, json_schema_extra={"x-role": "dataset"})
    """By default, the rows that the fit was given."""

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return bool(fit.prediction_types)

    @property
    def other_dataset(self) -> str | None:
        return self.dataset_id

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        if self.type not in (known := fits[0].prediction_types):
            message = f"This fit has no predictions of type '{self.type}'. It has {quoted(known)}."
            raise InputError(message, field="type", code="not_supported")
        if self.dataset_id is None and not fits[0].model.predicts_own_rows:
            message = "This kind predicts rows of another shape than its data. Name a dataset of them."
            raise InputError(message, field="dataset_id")

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit, fitted = fits[0], fits[0].fitted
        data = fit.data if fit.new_rows is None else replace(fit.new_rows, extra=fit.data.extra)
        asked = self.model_dump(include=set(PredictionOptions.model_fields), exclude_unset=True)
        options = PredictionOptions(**{"level": run.level, **asked})
        each = len(self.probabilities or self.times or [0])
        self._require_room(len(data) * each)
        # Only a regression's rows are known to be predicted apart from each other.
        size = max(_ANSWERS_AT_ONCE // (10 * each), 1) if isinstance(fitted, RegressionFit) else max(len(data), 1)
        parts: list[pl.DataFrame] = []
        warnings: dict[str, list[Notice]] = {}
        for rows in chunks(slice(0, len(data)), size):
            run.progress(rows.start / len(data), "predicting")
            some = data.take(np.arange(rows.start, rows.stop))
            prediction = fitted.predict(some, options)
            self._require_room(len(prediction.rows) * len(data) // len(some))
            parts.append(_with_intervals(fitted, some, prediction.rows, options, run))
            for code in {warning.code for warning in prediction.warnings}:
                warnings.setdefault(code, _within(prediction.warnings, code, some if len(some) < len(data) else None))
        if not parts:
            raise InputError("There are no rows to predict.", code="no_rows")
        table, notes = pl.concat(parts), []
        if self.type == "response" and "prediction_lower" not in table:
            notes.append("This model gives intervals for the mean only, and none for a new observation.")
        return Result(
            {"n": len(data)}, {"predictions": table}, [one for own in warnings.values() for one in own], notes
        )

    def _require_room(self, n_answers: int) -> None:
        if n_answers > _MOST_ANSWERS:
            message = f"The table would have {n_answers:,} rows, and the limit is {_MOST_ANSWERS:,}. Ask for fewer."
            raise InputError(message, code="too_large")


def _within(warnings: Sequence[Notice], code: str, part: Data | None) -> list[Notice]:
    """A large dataset is predicted in parts, and the first part with a warning speaks for the rest."""
    where = "" if part is None else f" This counts rows {part.rows[0]:,} to {part.rows[-1]:,} only."
    return [Notice(code, each.message + where) for each in warnings if each.code == code]


def _with_intervals(fit: object, data: Data, rows: pl.DataFrame, options: PredictionOptions, run: Run) -> pl.DataFrame:
    if not (options.type == "response" and isinstance(fit, RegressionFit) and isinstance(fit.outcome, FamilyOutcome)):
        return rows
    if "quantile" not in fit.prediction_types or fit.outcome.family.is_circular:
        return rows
    is_known, ends = options.random_effects is True, []
    also = [node for term in fit.predictors.terms if term.is_random for node in term.prior_variables]
    weights = fit.rows.weights if fit.outcome.family.weights_are_precisions else None
    weights = weights if weights and weights.name in data.frame else None
    for part in chunks(slice(0, len(data)), _INTERVALS_AT_ONCE):
        run.progress(0, "predicting")
        at = fit.on_new_rows(data.take(np.arange(part.start, part.stop)), random=is_known, also=also)
        if weights:
            given = at.frame.series(weights).cast(pl.Float64).fill_null(1).to_numpy()
            at = replace(at, weights=np.where(given > 0, given, np.nan))
        covariances = np.nan_to_num(at.covariances) + unseen_covariances(fit, at, all_unseen=not is_known)
        with np.errstate(all="ignore"):
            ends.append(at.frame.in_place(prediction_interval(fit.outcome, at, covariances, options.level)))
    lower, upper = np.hstack(ends)
    return rows.hstack(tidy(prediction_lower=lower, prediction_upper=upper))
