"""The lasso and its relatives."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from core.data import Data
from core.errors import InputError
from core.estimators.laplace import Point
from core.estimators.selection.integrated import Integrated
from core.estimators.selection.paths.path import Solution, Task
from core.estimators.selection.paths.projection import ProjectedTask, Weighting, draw
from core.estimators.selection.paths.recipe import Recipe
from core.estimators.selection.paths.solver import not_converged
from core.estimators.uncertainty import Uncertainty
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.penalty import Penalties
from core.models.regression.cox.outcome import CoxOutcome
from core.models.regression.estimators.estimator import Estimator
from core.models.regression.mixed.effects import require_identified, variance_tables
from core.models.regression.problem import Plan
from core.models.regression.selection.fixed_part import FixedPart, check_selectable
from core.models.regression.selection.penalized_fit import Tuner
from core.models.regression.selection.penalty_choice import PenaltyChoice, nothing_to_penalise, only_for
from core.models.regression.selection.result import criteria, log_likelihood, selection_result
from core.models.regression.selection.split_tests import SplitTests
from core.progress import Run
from core.result import Result, tidy
from core.spec import ColumnName, Spec

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec

_Level = Annotated[float, Field(ge=1e-30, le=1e30)]


class RandomProjection(Spec):
    """The penalty acts on a few random sums of the standardised columns."""

    dimension: Annotated[int, Field(ge=1, le=1000)] | None = None
    """A quarter of the rows by default."""
    weights: Weighting = "ridge"
    """Of a column in its sum: its ridge estimate, or a random sign. With "gaussian", each is in every sum."""

    def task(self, likelihood: Likelihood, fixed: FixedPart, recipe: Recipe, run: Run) -> ProjectedTask:
        owners = fixed.columns.predictor[recipe.factors > 0]
        dimension = self.dimension or min(max(fixed.columns.n_rows // 4, 1), len(owners), 1000)
        if np.ptp(owners):
            raise InputError("A projection needs all penalised terms in one parameter.", field="estimator/projection")
        if dimension > len(owners):
            message = f"The dimension cannot exceed the {len(owners):,} penalised columns."
            raise InputError(message, field="estimator/projection/dimension")
        projection = draw(self.weights, dimension, len(owners), run.generator(2))
        return ProjectedTask(likelihood, fixed.columns, projection, self.weights == "ridge")


class PenalizedEstimator(PenaltyChoice, Estimator):
    """Minimises -log-likelihood / n + lambda * penalty on standardised columns, with glmnet's scaling."""

    has_errors = False

    type: Literal["penalized"]
    lambda_: _Level | Annotated[dict[str, _Level], Field(min_length=1, max_length=100)] | None = Field(
        default=None, alias="lambda"
    )
    """A number, or one for each parameter. Without it, `select` chooses."""
    fusion_lambda: Annotated[float, Field(ge=0, le=1e30)] | None = None
    """For the fused group lasso, the price of each two levels that differ."""
    select: Literal["cv", "cv_1se", "aic", "bic", "gic"] | None = None
    """By default "cv". "gic" screens by the lasso, then chooses among nested unpenalised models."""
    gic_penalty: _Level | None = None
    """The price of a column, in log-likelihood. By default log(n) / 2 + log(p), as in the extended BIC."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """10 by default."""
    fold_by: ColumnName | None = None
    """Groups of rows that stay in one fold."""
    separate: bool | None = None
    """Whether the further parameters get a lambda of their own, tuned with the first one's."""
    path_length: Annotated[int, Field(ge=2, le=500)] | None = None
    lambda_min_ratio: Annotated[float, Field(ge=1e-12, lt=1)] | None = None
    """The path's last lambda, as a share of its first."""
    refit: bool | None = None
    """Whether to fit the selected columns again without the penalty."""
    tests: SplitTests | None = None
    projection: RandomProjection | None = None

    @model_validator(mode="after")
    def _fields_suit_tuning(self) -> Self:
        is_tuned, is_fused = self.lambda_ is None, self.penalty == "fused_group_lasso"
        is_validated = is_tuned and self.select not in ("aic", "bic")
        selects = self.lasso_share > 0 and self.penalty != "generalized_lasso"
        only_for(self, "select", is_tuned or self.select == "gic", "without 'lambda', unless it is \"gic\"")
        only_for(self, "gic_penalty", self.select == "gic", 'to the choice "gic"')
        only_for(self, "folds", is_validated, "to cross-validation")
        only_for(self, "fold_by", is_validated or self.tests is not None, "to cross-validation and 'tests'")
        only_for(self, "fusion_lambda", is_fused, "to the fused group lasso")
        only_for(self, "separate", not is_fused, "to a convex penalty")
        for name in ("separate", "path_length", "lambda_min_ratio"):
            only_for(self, name, is_tuned, "without 'lambda'")
        for name in ("refit", "tests"):
            only_for(self, name, selects, "to a penalty that selects columns: not ridge or the generalised lasso")
        is_plain = not (self.refit or self.tests or self.select in ("aic", "bic", "gic"))
        only_for(self, "projection", self.penalty in ("lasso", "elastic_net", "ridge"), "to an elastic net or its ends")
        only_for(self, "projection", is_plain, "with 'lambda' or cross-validation, and without 'refit' or 'tests'")
        if self.select == "gic" and not (selects and self.penalty in ("lasso", "elastic_net", "adaptive_lasso")):
            raise ValueError('The choice "gic" screens by a lasso, an adaptive lasso or an elastic net.')
        if is_fused and not is_tuned and self.fusion_lambda is None:
            raise ValueError("With 'lambda', the fused group lasso needs 'fusion_lambda' too.")
        return self

    @property
    def columns(self) -> list[str]:
        return [self.fold_by] if self.fold_by else []

    def check(self, spec: "RegressionSpec", plan: Plan) -> None:
        check_selectable(spec, plan, "penalized")
        if not any(request.parametric.interactions for request in plan.requests.values()):
            raise nothing_to_penalise()
        if isinstance(plan.outcome, CoxOutcome) and (plan.has_smooths or plan.is_mixed):
            raise _no_integration()
        if self.select in ("aic", "bic", "gic") and getattr(spec, "family", "").startswith("quasi"):
            raise InputError("A quasi family has no likelihood for a criterion. Use cross-validation.")

    def fit(self, spec: "RegressionSpec", plan: Plan, data: Data, run: Run) -> Result:
        fixed = FixedPart.of(plan.problem(data, identify=False))
        require_identified(fixed.problem)
        warnings = fixed.warnings()
        if self.penalty in ("lasso", "adaptive_lasso") and not self.unpenalized:
            fixed = fixed.without_copies()
        task = Task(_likelihood(fixed), fixed.columns)
        if self.projection:
            task = self.projection.task(task.likelihood, fixed, self.recipe(fixed), run)
        tuner = Tuner(self, fixed, task, fixed.units(self.fold_by), run)
        solution, report = tuner.solve(run.generator(0)), tuner.report
        report.warnings[:0] = warnings
        if self.refit:
            chosen = np.flatnonzero(solution.coefficients)
            report.tables["penalized_coefficients"] = tidy(
                **fixed.labels(chosen), estimate=solution.coefficients[chosen]
            )
            solution = tuner.refitted(solution)
        if self.tests:
            report.tables["tests"] = self.tests.table(tuner)
        return self._result(spec, tuner, solution)

    def _result(self, spec: "RegressionSpec", tuner: Tuner, solution: Solution) -> Result:
        fixed, likelihood, statistics = tuner.fixed, tuner.task.likelihood, tuner.report.statistics
        modes, theta, df = None, np.zeros(0), solution.df
        if isinstance(likelihood, Integrated):
            point = likelihood.point(fixed.columns.predictors(solution.coefficients))
            if point is None:
                raise not_converged()
            modes, theta = point.coefficients, point.theta
            _report_variances(tuner, point)
            df += len(theta) + likelihood.inner.dispersion.is_estimated
            statistics |= {"dispersion": point.phi} if likelihood.inner.dispersion.is_estimated else {}
        fitted = log_likelihood(likelihood, solution.value)
        statistics |= {"log_likelihood": fitted, "edf": df, **criteria(likelihood, fitted, df)}
        coefficients = fixed.whole(solution.coefficients, modes)
        return selection_result(spec, fixed, coefficients, tuner.report, tuner.run, theta=theta, unit=self.fold_by)


def _report_variances(tuner: Tuner, point: Point) -> None:
    predictors, own = tuner.fixed.problem.predictors, tuner.fixed.penalised_terms
    integrated = replace(
        predictors, terms=[predictors.terms[at] for at in own], owners=[predictors.owners[at] for at in own]
    )
    tables, warnings = variance_tables(integrated, Uncertainty(point), tuner.run.level)
    # Their intervals would ignore the selection.
    tuner.report.tables |= {name: table.drop("lower", "upper") for name, table in tables.items()}
    tuner.report.warnings += warnings


def _no_integration() -> InputError:
    return InputError("With this family, a penalty cannot be combined with smooths or random effects. Use boosting.")


def _likelihood(fixed: FixedPart) -> Likelihood:
    """Smooths and random effects keep their own penalties, and are integrated out."""
    likelihood, terms = fixed.problem.likelihood, [fixed.problem.predictors.terms[at] for at in fixed.penalised_terms]
    if not terms:
        return likelihood
    if not isinstance(likelihood, RowLikelihood):
        raise _no_integration()
    ends = np.cumsum([0, *(term.shape[1] for term in terms)]).tolist()
    placed = [(slice(ends[at], ends[at + 1]), term.penalty) for at, term in enumerate(terms) if term.penalty]
    return Integrated(likelihood, fixed.penalised_design, Penalties(ends[-1], placed))


ESTIMATORS = [PenalizedEstimator]
