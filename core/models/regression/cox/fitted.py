"""A fitted Cox model: its survival curves, baseline, leverages and plots."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.likelihoods.survival.event_times import at_or_before, before, running_sums
from core.linalg.symmetric import Inverse
from core.models.regression.cox.event_time_rows import original, repeated, with_columns
from core.models.regression.cox.proportional_hazards import proportional_hazards_plot, term_directions
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.outcome import Evaluated
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Prediction, PredictionOptions, VegaLite, tidy

if TYPE_CHECKING:
    from core.models.regression.cox.outcome import CoxOutcome

_Fit = TypeVar("_Fit", bound=RegressionFit)


def converted(fit: RegressionFit, kind: type[_Fit]) -> _Fit:
    return kind(**{field.name: getattr(fit, field.name) for field in fields(fit)})


@dataclass(frozen=True, eq=False)
class CoxFit(RegressionFit):
    @property
    def cox(self) -> "CoxOutcome":
        return cast("CoxOutcome", self.outcome)

    @property
    def testing_inverse(self) -> Inverse | None:
        """The inverse information, if there are constant effects to test with it."""
        if self.covariance is None or self.cox.varies_with_time or self.undetermined:
            return None
        has_effects = any(term_directions(self.predictors, self.coefficients))
        return (self.unscaled_covariance or self.covariance) if has_effects else None

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return (*super().deferred_tables, "baseline_hazard")

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        tests = ["proportional_hazards"] if self.testing_inverse else []
        absent = ("residuals", "qq", "worm") if self.cox.varies_with_time else ("qq", "worm") if self.cox.cause else ()
        return (*(name for name in super().deferred_plots if name not in absent), "baseline_hazard", *tests)

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        if options.times is None or not self.cox.varies_with_time:
            return super().predict(data, options)
        if options.random_effects == "marginal":
            message = "With effects that change with time, curves cannot be integrated over the random effects."
            raise InputError(message, field="random_effects")
        random = options.random_effects
        # Any fitted time will do to find the complete rows.
        data = with_columns(data, {self._time: np.full(len(data), self.cox.fitted_baseline.times[-1])})
        frame = self.on_new_rows(data, random=random).frame
        rows = self.cox.survival_rows(frame, *self._along_time(frame, np.array(options.times), random=random), options)
        return Prediction(rows, list(dict.fromkeys(frame.warnings)))

    def table(self, name: str, data: Data, run: Run) -> pl.DataFrame:
        if name == "baseline_hazard":
            return self.cox.fitted_baseline.table(self.cox.strata)
        if name != "observations":
            return super().table(name, data, run)
        at = self.on_observed_rows(data)
        columns = self.cox.observations(at, run.generator())
        return tidy(row=original(at.frame).data.rows, **columns, leverage=self.leverages(at))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        if name == "baseline_hazard":
            total = Axis("cumulative_hazard", "Cumulative hazard")
            group = Axis("stratum", self.cox.strata.name) if self.cox.strata.variables else None
            return marks.lines(self.table(name, data, run), "time", total, group=group, step=True, title="Baseline")
        if name != "proportional_hazards" or not (inverse := self.testing_inverse):
            return super().plot(name, data, run)
        at = self.on_observed_rows(data)
        means = self.cox.bound(at).objective(at.design).at(self.coefficients).means
        return proportional_hazards_plot(means, self.predictors, self.coefficients, inverse, run.level)

    def leverages(self, at: Evaluated) -> Vector:
        count, likelihood = len(original(at.frame)), self.cox.bound(at)
        if not (inverse := self.unscaled_covariance or self.covariance):
            return np.full(count, np.nan)
        shares = likelihood.objective(at.design).at(self.coefficients).means.leverages(inverse)[0]
        return shares if likelihood.subjects is None else np.bincount(likelihood.subjects, shares, count)

    @property
    def _time(self) -> str:
        return self.cox.reader.stop.text

    def _at_event_times(self, frame: ModelFrame, horizon: float, *, random: bool) -> tuple[Evaluated, Indices, Indices]:
        """The rows at their strata's event times up to `horizon`; and each copy's row and slot in the baseline."""
        baseline, strata = self.cox.fitted_baseline, self.cox.strata.codes(frame)
        is_early = before(np.array([horizon]), baseline.times) == 0
        counts = np.bincount(baseline.strata[is_early], minlength=len(baseline.follow_up))
        copies, rows, numbers = repeated(frame.data, counts[strata], "Predict fewer rows at once.")
        slots = np.searchsorted(baseline.strata, strata)[rows] + numbers
        return self.on_new_rows(with_columns(copies, {self._time: baseline.times[slots]}), random=random), rows, slots

    def _along_time(self, frame: ModelFrame, times: Vector, *, random: bool) -> tuple[Matrix, Matrix]:
        """The cumulative hazard and its variance, of shape (times, rows), with effects that change with time."""
        baseline = self.cox.fitted_baseline
        at, rows, slots = self._at_event_times(frame, times.max(), random=random)
        risks = np.exp(at.predictors[0] - baseline.shifts[slots])
        total, variance = np.zeros((2, len(times), len(frame)))
        for row, own in enumerate(np.split(np.arange(len(rows)), np.cumsum(np.bincount(rows, None, len(frame))))[:-1]):
            passed, steps = at_or_before(baseline.times[slots[own]], times), risks[own] * baseline.hazards[slots[own]]
            centred = at.design.take(own).to_dense() - baseline.means[baseline.mean_rows[slots[own]]]
            slopes = running_sums(steps[:, None] * centred)[passed].T
            spread = np.nan if self.covariance is None else np.einsum("pt,pt->t", slopes, self.covariance @ slopes)
            total[:, row] = running_sums(steps)[passed]
            variance[:, row] = running_sums(risks[own] ** 2 * baseline.variances[slots[own]])[passed] + spread
        return total, variance
