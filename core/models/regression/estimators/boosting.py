"""Component-wise boosting."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from core.arrays import Vector
from core.data import Data
from core.errors import InputError
from core.estimators.selection.boosting.booster import BoostingTask
from core.estimators.selection.folds import Splitter
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.problem import Plan
from core.models.regression.selection.base_learners import anchored, block_requests, confounder
from core.models.regression.selection.boosted_fit import BoostingRun, StabilitySelection
from core.models.regression.selection.fixed_part import FixedPart, check_selectable
from core.models.regression.selection.penalty_choice import only_for
from core.models.regression.selection.result import Report, selection_result
from core.progress import Run
from core.result import Result
from core.spec import ColumnName

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec

_ITERATIONS = 1000
_FOLDS = {"cv": 10, "oob": 25}


class BoostingEstimator(Estimator):
    """Each iteration fits every learner to the gradient of the log-likelihood, and steps along the best."""

    has_errors = False

    type: Literal["boosting"]
    iterations: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """With `stop`, the most. Without either, cross-validation stops within 1,000."""
    step: Annotated[float, Field(gt=0, le=1)] = 0.1
    stop: Literal["cv", "oob"] | None = None
    """By cross-validation, or by the out-of-bag risk of bootstrap samples."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """10 folds, or 25 bootstrap samples, by default."""
    fold_by: ColumnName | None = None
    """Groups of rows that are resampled whole."""
    df: Annotated[float, Field(ge=0.5, le=1000)] | None = None
    """Of every smooth and random-effect learner: 4 by default, or 1 with `split`."""
    split: bool = False
    """Whether each smooth is a line and a deviation from it, which are selected apart."""
    stability: StabilitySelection | None = None
    anchors: Annotated[list[ColumnName], Field(min_length=1, max_length=500)] | None = None
    """Columns whose shifts the predictions should withstand."""
    gamma: Annotated[float, Field(ge=0, le=1e6)] | Literal["infinity"] | None = None
    """The weight of the residuals along the anchors: 1 is least squares, and "infinity" ignores all others."""
    spatial_plus: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A spatial smooth of the formula, like "s(x,y)", whose trend is first taken out of the linear columns."""

    @model_validator(mode="after")
    def _fields_apply(self) -> Self:
        only_for(self, "folds", self._stopping is not None, "with 'stop'")
        only_for(self, "fold_by", bool(self._stopping or self.stability), "with 'stop' or 'stability'")
        if (self.anchors is None) != (self.gamma is None):
            raise ValueError("'anchors' and 'gamma' go together.")
        return self

    @property
    def columns(self) -> list[str]:
        return [*([self.fold_by] if self.fold_by else []), *(self.anchors or ())]

    @property
    def _stopping(self) -> str | None:
        return self.stop or ("cv" if self.iterations is None else None)

    def check(self, spec: "RegressionSpec", plan: Plan) -> None:
        check_selectable(spec, plan, "boosting")
        if (self.df or self.split or self.spatial_plus) and not (plan.has_smooths or plan.is_mixed):
            raise InputError("'df', 'split' and 'spatial_plus' need a smooth or a random effect in the model.")

    def fit(self, spec: "RegressionSpec", plan: Plan, data: Data, run: Run) -> Result:
        fixed = FixedPart.of(plan.problem(data, identify=False))
        return selection_result(spec, fixed, *self.boost(fixed, run), run, unit=self.fold_by)

    def boost(self, fixed: FixedPart, run: Run) -> tuple[Vector, Report]:
        """The model's coefficients."""
        warnings, likelihood = fixed.warnings(), fixed.problem.likelihood
        fixed = fixed.without_copies()
        if self.anchors:
            likelihood = anchored(fixed, self.anchors, np.inf if self.gamma == "infinity" else self.gamma or 0.0)
        blocks = list(block_requests(fixed, self.df or (1 if self.split else 4), split=self.split))
        spatial = confounder(fixed, self.spatial_plus) if self.spatial_plus else None
        task = BoostingTask(likelihood, fixed.columns, fixed.penalised_design, blocks, self.step, spatial)
        boosting, splitter = BoostingRun(task, fixed, run), Splitter(likelihood, fixed.units(self.fold_by))
        boosting.report.warnings += warnings
        iterations = most = _ITERATIONS if self.iterations is None else self.iterations
        if fixed.columns.is_intercept.all() and not blocks:
            return fixed.whole(*task.start().coefficients()), Report()
        if self._stopping:
            count, generator = self.folds or _FOLDS[self._stopping], run.generator(0)
            if self._stopping == "cv":
                iterations = boosting.stop(splitter.folds(count, generator), most)
            else:
                iterations = boosting.stop([splitter.bootstrap(generator) for _ in range(count)], most)
        if self.stability:
            boosting.stability(self.stability, splitter, max(most, _ITERATIONS))
        return boosting.fit(iterations), boosting.report


ESTIMATORS = [BoostingEstimator]
