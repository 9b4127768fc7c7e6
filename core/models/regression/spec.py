"""The request for a regression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from pydantic import Field

from core.data import Data, Schema
from core.discovery import collect
from core.errors import InputError, blaming
from core.estimators.sandwich import CovarianceType
from core.formula.tree import Name
from core.models.kind import ModelSpec
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.estimators.nonlinear_smooths import configure_smooths
from core.models.regression.mixed.repeated import check_repeated
from core.models.regression.problem import Plan, RowChoice
from core.models.regression.response_model import ResponseModel
from core.models.regression.selection.departures import SELECTION_DEPARTURES
from core.progress import Run
from core.result import Result
from core.spec import ColumnName, FormulaText, Source, union_of
from core.terms.random.residual import ResidualRequest

if TYPE_CHECKING:
    AnyEstimator: TypeAlias = Estimator
else:
    AnyEstimator = union_of(collect("core.models.regression.estimators", "ESTIMATORS"), "type")


class RegressionSpec(ResponseModel, ModelSpec):
    """Linear, generalised linear, additive, mixed and distributional models, in any combination."""

    title = "Regression"
    sources = (
        Source("J. A. Nelder and R. W. M. Wedderburn", "Generalized linear models", 1972),
        Source("P. H. C. Eilers and B. D. Marx", "Flexible smoothing with B-splines and penalties", 1996),
        Source(
            "S. N. Wood",
            "Fast stable restricted maximum likelihood and marginal likelihood estimation of "
            "semiparametric generalized linear models",
            2011,
        ),
    )
    departures = SELECTION_DEPARTURES

    kind: Literal["regression"]
    weights: ColumnName | None = None
    """Prior weights: precisions for gaussian, gamma and inverse_gaussian, and else frequencies."""
    covariance: CovarianceType = "model"
    cluster: ColumnName | None = None
    """The groups, for the covariance "cluster"."""
    residual_covariance: FormulaText | None = Field(default=None, examples=["us(visit|id)"])
    """Correlated Gaussian errors: us, cs, ar1, or csh and ar1h, whose variance differs by visit."""
    select: bool = False
    """Penalise the straight parts of smooths too, so that a whole smooth can shrink to nothing."""
    estimator: AnyEstimator | None = None
    """REML by default, but ML for a mixed model without smooths that is not Gaussian."""

    def check(self, schema: Schema) -> None:
        if (self.covariance == "cluster") != (self.cluster is not None):
            raise InputError("'cluster' is needed for, and only applies to, the covariance 'cluster'.", field="cluster")
        plan = self.plan(list(schema.columns))
        plan.check(schema)
        if plan.is_mixed and self.covariance != "model":
            raise InputError(
                "A model with random effects or correlated errors has only the covariance 'model'.", field="covariance"
            )
        if self.covariance in plan.outcome.refused_covariances:
            message = f"The family {self.family} has no covariance '{self.covariance}'. Use 'HC0' or 'cluster'."
            raise InputError(message, field="covariance")
        if plan.residuals:
            with blaming("residual_covariance"):
                check_repeated(plan, schema, by_likelihood=isinstance(self._estimator(plan), LikelihoodEstimator))
        if self.cluster is not None:
            with blaming("cluster"):
                schema.use(self.cluster)
        with blaming("estimator"):
            for name in self._estimator(plan).columns:
                schema.use(name)
            self._estimator(plan).check(self, plan)

    def fit(self, data: Data, run: Run) -> Result:
        plan = self.plan(data.frame.columns)
        return self._estimator(plan).fit(self, plan, data, run)

    def plan(self, columns: Sequence[str]) -> Plan:
        plan = super().plan(columns)
        weights = Name(self.weights, backticked=True) if self.weights else None
        required = [Name(name, backticked=True) for name in (self.cluster, *self._estimator(plan).columns) if name]
        with blaming("residual_covariance"):
            residuals = ResidualRequest.parse(self.residual_covariance) if self.residual_covariance else None
        rows = RowChoice(weights, [*plan.rows.required, *required, *(residuals.variables if residuals else ())])
        estimator = self._estimator(plan)
        method = estimator.type if isinstance(estimator, LikelihoodEstimator) and residuals is None else None
        is_sparse = method == "reml" and self.covariance == "model"
        configure_smooths(plan, select=self.select, nonlinear=method is not None, sparse=is_sparse)
        return replace(plan, rows=rows, residuals=residuals)

    def _estimator(self, plan: Plan) -> Estimator:
        is_generalised_mixed = plan.is_mixed and not plan.has_smooths and self.family != "gaussian"
        return self.estimator or LikelihoodEstimator(type="ml" if is_generalised_mixed else "reml")
