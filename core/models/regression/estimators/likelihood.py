"""REML and ML."""

from typing import TYPE_CHECKING, Literal

from core.data import Data
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.problem import Plan
from core.models.regression.summary.result import fit_by_likelihood
from core.progress import Run
from core.result import Result

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec


class LikelihoodEstimator(Estimator):
    """Maximum likelihood. With smooths or random effects, their parameters maximise the marginal likelihood."""

    type: Literal["reml", "ml"]

    def fit(self, spec: "RegressionSpec", plan: Plan, data: Data, run: Run) -> Result:
        return fit_by_likelihood(spec, plan.problem(data), run, restricted=self.type == "reml")


ESTIMATORS = [LikelihoodEstimator]
