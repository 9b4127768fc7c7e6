"""The accuracy of dynamic predictions by cross-validation, and the best mixture of several fits."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveFloat

from core.analyses.analysis import FinishedFit, FitSummary
from core.analyses.joint.base import JointAnalysis, joint_fit
from core.analyses.replicates import Tally, each_replicate
from core.data import Schema
from core.errors import InputError
from core.levels import encode
from core.models.joint.accuracy import accuracy, landmark_predictions, stacking_weights
from core.plots.fields import Axis
from core.plots.marks import lines
from core.progress import Run
from core.result import Notice, Result

_FEWEST_EVENTS = 10


class _Validated(JointAnalysis):
    landmarks: Annotated[list[NonNegativeFloat], Field(min_length=1, max_length=20)]
    """The times at which predictions are made, from the measurements until then."""
    horizon: PositiveFloat
    """How far ahead of each landmark they look."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """Of subjects, for cross-validation."""

    @property
    def n_replicates(self) -> int:
        return self.folds

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        if len({tuple(fit.statistics[name] for name in ("n_subjects", "n_events")) for fit in fits}) > 1:
            raise InputError("The fits must have the same subjects and events.")

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        return [range(at, at + 1) for at in range(len(fits) * self.folds)]

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        def held_out_predictions(index: int) -> pl.DataFrame:
            at, fold = divmod(index, self.folds)
            fit, data = joint_fit(fits[at].fitted), fits[at].data
            codes, labels = encode(data.column(fit.structure.subject))
            is_held_out = (run.generator().permutation(len(labels)) % self.folds == fold)[codes]
            trained = joint_fit(fit.refit(data.filter(~is_held_out), run.inner()).fitted)
            predictions = landmark_predictions(
                trained, data.filter(is_held_out), sorted(set(self.landmarks)), self.horizon
            )
            return predictions.with_columns(fit=at)

        return each_replicate(chunk, run, held_out_predictions)

    def by_landmark(self, fits: Sequence[FinishedFit], tally: Tally) -> list[list[pl.DataFrame]]:
        """For each landmark, each fit's predictions for the subjects that all of them have."""
        shared = tally.rows.filter(pl.len().over("landmark", "subject") == len(fits)).sort("landmark", "fit", "subject")
        if (
            shared.group_by("landmark", "subject").agg(pl.col("end", "is_event").n_unique())[:, 2:].to_numpy() > 1
        ).any():
            raise InputError("The fits do not have the same events.")
        if empty := sorted(set(self.landmarks).difference(shared["landmark"])):
            raise InputError(f"No subject is at risk at the landmark {empty[0]:g}.", field="landmarks")
        return [part.partition_by("fit") for part in shared.partition_by("landmark")]

    def scored(self, name: str, predictions: pl.DataFrame) -> dict[str, object]:
        landmark = predictions["landmark"][0]
        return {"landmark": landmark, "fit": name, **accuracy(predictions, landmark + self.horizon)}


def _few_events(table: pl.DataFrame) -> list[Notice]:
    scarce = table.filter(pl.col("n_events") < _FEWEST_EVENTS)["landmark"].unique().to_list()
    return [
        Notice("few_events", f"Fewer than {_FEWEST_EVENTS} events follow the landmark {each:g}.") for each in scarce
    ]


class DynamicAccuracy(_Validated):
    """Cross-validated time-dependent AUC, Brier score and expected predictive cross-entropy of joint models."""

    title = "Accuracy of dynamic predictions"
    n_fits = (1, 20)

    kind: Literal["dynamic_accuracy"]

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        tally = Tally.of(replicates, "refits")
        rows = [
            self.scored(fit.id, each)
            for parts in self.by_landmark(fits, tally)
            for fit, each in zip(fits, parts, strict=True)
        ]
        table = pl.DataFrame(rows).fill_nan(None)
        return Result(tally.statistics, {"accuracy": table}, [*tally.warnings, *_few_events(table)])


class SuperLearner(_Validated):
    """The mixture of joint models with the least cross-validated cross-entropy, at each landmark."""

    title = "Super learner"
    departures = ("The predictive density is exact, where the paper takes a difference of simulated survival curves.",)
    n_fits = (2, 20)

    kind: Literal["super_learner"]

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        tally, rows = Tally.of(replicates, "refits"), []
        for parts in self.by_landmark(fits, tally):
            weights = stacking_weights(np.array([each["density"] for each in parts]))
            mixed = {name: weights @ np.array([each[name] for each in parts]) for name in ("risk", "density")}
            rows += [
                self.scored(fit.id, each) | {"weight": weight}
                for fit, each, weight in zip(fits, parts, weights, strict=True)
            ]
            rows.append(self.scored("super_learner", parts[0].with_columns(**mixed)) | {"weight": None})
        table = pl.DataFrame(rows).fill_nan(None)
        weights_table = table.select("landmark", "fit", "weight").drop_nulls()
        plot = lines(
            weights_table, "landmark", Axis("weight", domain=(0, 1)), group="fit", title="Weights over follow-up"
        )
        tables = {"weights": weights_table, "accuracy": table.drop("weight")}
        notes = ["The mixture is scored on the folds that chose its weights, which flatters it slightly."]
        return Result(tally.statistics, tables, [*tally.warnings, *_few_events(table)], notes, plots={"weights": plot})
