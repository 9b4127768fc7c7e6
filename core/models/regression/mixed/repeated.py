"""Repeated measures: a Gaussian regression with correlated errors."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import polars as pl
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, NotConvergedError
from core.estimators.correlated import CorrelatedLaplace, CorrelatedRows, stack_subjects
from core.estimators.likelihood_fit import LikelihoodFit, starting_point
from core.estimators.smoothing import optimise
from core.estimators.uncertainty import Uncertainty
from core.formula.evaluate import check_expression
from core.formula.tree import Node
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.links import IDENTITY
from core.linalg.objective import Quadratic
from core.models.regression.mixed.effects import spread_columns
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.problem import Plan, Problem
from core.progress import Progress
from core.result import Capability, tidy
from core.terms.random.residual import ResidualRequest, ResidualStructure

_MOST_DENSE_ENTRIES = 50_000_000
_MOST_RANDOM_EFFECTS = 2000
_GROUP = "Residual"


@dataclass(frozen=True, eq=False)
class RepeatedOutcome(FamilyOutcome):
    has_leverages = False

    structure: ResidualStructure = field(kw_only=True)
    relative_covariance: Matrix = field(kw_only=True)
    """Of the visits, before the scale phi."""

    @property
    def prediction_variables(self) -> list[Node]:
        return [self.structure.request.visit] if self.structure.is_heterogeneous else []

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["simulate"])

    def values(self, at: Evaluated, predictors: Matrix) -> list[Vector]:
        mu, sigma = super().values(at, predictors)
        if self.structure.is_heterogeneous:
            sigma = sigma * np.sqrt(self.relative_covariance.diagonal())[self._visits(at)]
        return [mu, sigma]

    def simulate(self, at: Evaluated, generator: np.random.Generator) -> Data:
        mu, sigma = super().values(at, at.predictors)
        errors = generator.standard_normal(len(mu))
        for stack in stack_subjects(self.structure.request.subjects(at.frame), self._visits(at)):
            roots = np.linalg.cholesky(stack.blocks(self.relative_covariance))[stack.pattern_of]
            errors[stack.rows] = np.matvec(roots, errors[stack.rows])
        return self.reader.with_simulated(at.frame.data, mu + sigma * errors, None)

    def _visits(self, at: Evaluated) -> Indices:
        return at.frame.codes(self.structure.request.visit, self.structure.visits)


def check_repeated(plan: Plan, schema: Schema, *, by_likelihood: bool) -> None:
    outcome = plan.outcome
    is_plain = isinstance(outcome, FamilyOutcome) and outcome.is_glm and outcome.family.name == "gaussian"
    if not (is_plain and outcome.links["mu"] is IDENTITY and by_likelihood):
        advice = "For other models, add a latent process such as ar1(time|id) to the formula."
        raise InputError(f"Correlated errors need a plain Gaussian model, fitted by reml or ml. {advice}")
    for node in plan.rows.required:
        check_expression(node, schema)


def fit_repeated(
    problem: Problem, request: ResidualRequest, free: Indices, progress: Progress
) -> tuple[Problem, LikelihoodFit]:
    """Answers the problem too, with an outcome that knows the fitted covariance."""
    design, likelihood, outcome, frame = problem.design, problem.likelihood, problem.outcome, problem.frame
    if not (isinstance(likelihood, GlmLikelihood) and isinstance(outcome, FamilyOutcome)):
        raise TypeError("check_repeated allows only a plain Gaussian response")
    if design.n_sparse > _MOST_RANDOM_EFFECTS or design.n_rows * design.size > _MOST_DENSE_ENTRIES:
        advice = "Use fewer terms, or random effects in its place."
        raise InputError(f"The model is too large for a residual covariance. {advice}", code="too_large")
    structure, subjects, visits = request.learn(frame), request.subjects(frame), frame.factor(request.visit)[0]
    penalties, objective = problem.predictors.penalties, likelihood.objective(design)
    start, roots = starting_point(objective, likelihood.start(), design, penalties), np.sqrt(likelihood.weights)
    columns = design.to_dense() * roots[:, None]
    response = (likelihood.response["y"] - (0 if design.offsets is None else design.offsets[0])) * roots
    rough = _pairwise_covariance(response - columns @ start.coefficients, subjects, visits, structure)
    log_weights = float(np.log(likelihood.weights).sum())
    rows = CorrelatedRows(
        columns, response, log_weights, subjects, visits, structure.matrix, structure.start(rough), structure.reach
    )
    optimum = optimise(
        CorrelatedLaplace(Quadratic(start, objective.dispersion), penalties, free, rows=rows), start, progress
    )
    covariance = structure.matrix(optimum.point.parameters[penalties.n_parameters :])
    sd = np.sqrt(covariance.diagonal())
    if not optimum.converged or np.linalg.eigvalsh(covariance / np.outer(sd, sd))[0] < 1e-6:
        raise NotConvergedError(
            "The residual covariance ran towards a singular one. Try a simpler structure, like cs or ar1."
        )
    inherited = {each.name: getattr(outcome, each.name) for each in fields(outcome)}
    repeated = RepeatedOutcome(**inherited, structure=structure, relative_covariance=covariance)
    return replace(problem, outcome=repeated), LikelihoodFit(optimum.point, optimum.iterations, converged=True)


def _pairwise_covariance(residuals: Vector, subjects: Indices, visits: Indices, structure: ResidualStructure) -> Matrix:
    products, counts = (
        (matrix.T @ matrix).toarray()
        for matrix in (sparse.csr_array((values, (subjects, visits))) for values in (residuals, np.ones(len(visits))))
    )
    if structure.request.structure == "us" and not counts.all():
        first, second = (structure.visits[at] for at in np.argwhere(counts == 0)[0])
        message = (
            f"No subject has both the visits '{first}' and '{second}', so their correlation is unknown. Try cs or ar1."
        )
        raise InputError(message, code="not_identified")
    return np.asarray(products / np.maximum(counts, 1) + np.eye(len(counts)) * max(1e-6 * residuals.var(), 1e-300))


def residual_tables(outcome: RepeatedOutcome, uncertainty: Uncertainty, level: float) -> dict[str, pl.DataFrame]:
    structure, count = outcome.structure, len(uncertainty.point.theta)
    names = np.array([f"{structure.request.visit.text}[{visit}]" for visit in structure.visits])
    terms = names.tolist() if structure.is_heterogeneous else [structure.request.visit.text]

    def spread(parameters: Vector) -> tuple[Vector, Vector]:
        covariance = structure.matrix(parameters[count:])
        sd = np.sqrt(covariance.diagonal())
        return sd[: len(terms)], (covariance / np.outer(sd, sd))[structure.pairs]

    (sd, correlation), (first, second) = (
        spread_columns(spread, uncertainty, level),
        (names[at].tolist() for at in structure.pairs),
    )
    return {
        "variance_components": tidy(parameter="mu", group=_GROUP, term=terms, **sd),
        "correlations": tidy(
            parameter="mu", group=_GROUP, term=first, other_parameter="mu", other=second, **correlation
        ),
    }
