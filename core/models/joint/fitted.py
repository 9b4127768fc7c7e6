"""A fitted joint model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.joint.cohort import Histories
from core.models.joint.dynamic import Landmarked
from core.models.joint.reading import CohortReader
from core.models.joint.structure import JointStructure
from core.models.refittable import Refittable
from core.models.regression.outcomes.predictions import prediction_rows
from core.numerics.wald import interval, probability_interval
from core.result import Capability, Notice, Prediction, PredictionOptions, PredictionType, tidy

_STEP_IN_ERRORS = 1e-5
_MOST_PREDICTED = 5000


@dataclass(frozen=True, eq=False)
class JointFit(Refittable):
    reader: CohortReader
    structure: JointStructure
    parameters: Vector
    covariance: Matrix

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["predict"])

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "survival", "transition")

    @property
    def resampling_unit(self) -> str:
        return self.structure.subject

    def linearised(self, quantity: Callable[[Vector], Matrix]) -> tuple[Matrix, Matrix]:
        """Its estimate, and how it changes with each independent standard error of the parameters."""
        estimate = quantity(self.parameters)
        return estimate, np.array(
            [quantity(self.parameters + step) - estimate for step in self._steps]
        ) / _STEP_IN_ERRORS

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        """The rows are visits, with the covariates of both tables. Without an id they are one subject's."""
        if options.random_effects is not True:
            raise InputError("A joint model predicts from each subject's own history.", field="random_effects")
        data = self.reader.with_event_covariates(data)
        subject, time = (
            [Name(self.structure.subject)] * (self.structure.subject in data.frame),
            Name(self.structure.time),
        )
        variables = [node for marker in self.structure.markers for node in marker.variables]
        hazard = self.structure.hazards[0]
        frame = ModelFrame(
            data, [*subject, time, *variables, *hazard.covariates.variables()], hazard.memory | self._memory
        )
        if not len(frame):
            raise InputError("No row has a time and all the covariates.", code="no_rows")
        times = frame.numbers(time)
        frame.data.require(times >= 0, f"The times in '{time.text}' must be 0 or more", times)
        histories = Histories.of(
            frame.data, frame.factor(subject[0])[0] if subject else np.zeros(len(frame), int), times
        )
        # A row without any marker asks for a prediction, and does not show that the subject lived until then.
        is_visit = np.any([marker.measured(histories.data)[0] for marker in self.structure.markers], axis=0)
        landmarks = np.maximum.reduceat(np.where(is_visit, histories.times, 0), histories.firsts)
        covariates = hazard.covariate_columns(ModelFrame(histories.data.take(histories.firsts), [], hazard.memory))
        landmarked = Landmarked(self.structure, self.parameters, histories, covariates, landmarks)
        beyond = max(float(times.max()), *(options.times or [0])) > self.structure.span
        warnings = [Notice("extrapolation", f"The fit's follow-up ends at {self.structure.span:g}.")] * beyond
        with np.errstate(all="ignore"):
            rows = (
                self._outlook(landmarked, options) if options.times else self._markers(landmarked, frame, options.level)
            )
        return Prediction(rows, warnings)

    @cached_property
    def _steps(self) -> Matrix:
        return np.asarray(_STEP_IN_ERRORS * np.linalg.cholesky(self.covariance).T)

    @property
    def _memory(self) -> dict[str, object]:
        return {key: value for marker in self.structure.markers for key, value in marker.memory.items()}

    def _markers(self, landmarked: Landmarked, frame: ModelFrame, level: float) -> pl.DataFrame:
        """Each marker's true value, with the uncertainty of the subject's effects and of the parameters."""
        histories, parts = landmarked.histories, []
        order = np.argsort(histories.data.rows, kind="stable")
        for at, marker in enumerate(self.structure.markers):
            (mean, variance), slopes = self.linearised(landmarked.trajectory(at, histories.subjects[order], order))
            linear, link = (
                interval(mean, np.sqrt(variance + np.square(slopes[:, 0]).sum(axis=0)), level),
                marker.family.model_links[0],
            )
            ends = np.sort([link.inverse(linear["lower"]), link.inverse(linear["upper"])], axis=0)
            std_error = np.abs(link.slope(mean)) * linear["std_error"]
            parts.append({"estimate": link.inverse(mean), "std_error": std_error, "lower": ends[0], "upper": ends[1]})
        return prediction_rows(frame, parts, response=[marker.name for marker in self.structure.markers])

    def _outlook(self, landmarked: Landmarked, options: PredictionOptions) -> pl.DataFrame:
        """`row` is each subject's last. Intervals are for the parameters' uncertainty, on the logit scale."""
        histories, (times, back) = landmarked.histories, np.unique(options.times or [], return_inverse=True)
        if len(histories.lasts) * len(times) > _MOST_PREDICTED:
            raise InputError(
                f"Ask for up to {_MOST_PREDICTED:,} pairs of a subject and a time at once.", code="too_large"
            )
        outlook = landmarked.outlook(np.tile(times, (len(histories.lasts), 1)))

        def chances(parameters: Vector) -> Matrix:
            found = outlook(parameters)
            return np.moveaxis(
                np.array([found.survival, *(found.incidence if options.type == "transition" else ())])[..., back], 0, -1
            )

        estimate, slopes = self.linearised(chances)
        std_error = np.sqrt(np.square(slopes).sum(axis=0))
        subject, time, state = np.indices(slopes.shape[1:]).reshape(3, -1)
        states = pl.Series(["event-free", *(each.name for each in self.structure.hazards)])
        return tidy(
            row=histories.data.rows[histories.lasts][subject],
            **({"from": "event-free", "to": states.gather(state)} if options.type == "transition" else {}),
            time=times[back][time],
            **probability_interval(estimate.ravel(), std_error.ravel(), options.level),
        )
