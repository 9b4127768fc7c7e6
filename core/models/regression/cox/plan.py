"""From a Cox model's formula to its problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from core.arrays import Indices, Mask
from core.data import Data
from core.errors import InputError
from core.estimators.likelihood_fit import starting_point
from core.estimators.newton import Prior, maximise
from core.formula.tree import Name, Node
from core.likelihoods.survival.cox import FEWEST_LARGE_ROWS, CoxLikelihood, CoxObjective, Ties, centred
from core.linalg.rank import independent_columns
from core.linalg.symmetric import Entries, Symmetric
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.cox.event_time_rows import EventTimeRows
from core.models.regression.cox.outcome import CoxOutcome
from core.models.regression.problem import Plan, Problem, RowChoice
from core.terms.requests import PredictorRequest
from core.terms.term import require_room

_NO_CONTRAST, _WELL_CONDITIONED = 1e-12, 1e-4
_MOST_PLAIN_COLUMNS, _ONE_ROW_IN = 500, 25
_GOLDEN = (5**0.5 - 1) / 2


def mentions(variables: Sequence[Node], name: Node) -> bool:
    return isinstance(name, Name) and any(name in node.walk() for node in variables)


@dataclass(frozen=True, eq=False)
class CoxPlan(Plan):
    outcome: CoxOutcome

    @classmethod
    def of(cls, reader: SurvivalReader, request: PredictorRequest, ties: Ties, cause: str | None = None) -> "CoxPlan":
        strata, varies = Strata.marked(request.marked), mentions(request.variables, reader.stop)
        if mentions(strata.variables, reader.stop):
            raise InputError(f"Strata cannot depend on '{reader.stop.text}', which is not known until a row ends.")
        if cause is not None and (varies or reader.start):
            raise InputError("A Fine-Gray model takes Surv(time, event), and no effects that change with time.")
        rows = RowChoice(required=[*strata.variables, *([reader.start] if reader.start else [])])
        return cls(CoxOutcome(reader, strata, ties, cause, varies), {"mu": request}, rows)

    def problem(self, data: Data, *, identify: bool = True) -> Problem:
        outcome, rows = self.outcome, self.rows
        if outcome.varies_with_time:
            rows = EventTimeRows(rows.weights, rows.required, reader=outcome.reader, strata=outcome.strata)
        plain = Plan(outcome, self.requests, rows)
        if identify and len(data) >= FEWEST_LARGE_ROWS and (problem := _large_and_plain(plain, data)):
            return problem
        problem = plain.problem(data, identify=identify)
        return identified(problem, "Use strata(...) or a cluster covariance instead.") if identify else problem


def _large_and_plain(plan: Plan, data: Data) -> Problem | None:
    """Well-conditioned fixed effects need no second pass to drop their intercept, and can start from a subsample."""
    request = plan.requests["mu"]
    if request.special or not 0 < len(request.parametric.interactions) <= _MOST_PLAIN_COLUMNS:
        return None
    problem = plan.problem(data, identify=False)
    if (size := problem.design.size) > _MOST_PLAIN_COLUMNS:
        return None
    problem = replace(problem, design=(design := centred(problem.design)))
    sizes = np.sqrt(np.maximum(design.gram.diagonal(), 1e-300))
    if np.linalg.eigvalsh(design.gram.block(np.arange(size)) / np.outer(sizes, sizes))[0] < _WELL_CONDITIONED:
        return None
    rows = np.unique((np.arange(design.n_rows // _ONE_ROW_IN) * _GOLDEN % 1 * design.n_rows).astype(np.intp))
    likelihood = cast("CoxLikelihood", problem.likelihood)
    part = likelihood.take(rows).objective(design.take(rows))
    # A pull worth a few rows holds the levels that the subsample misses or separates.
    ridge = Prior(Entries.diagonal(10 * likelihood.weights.mean() * sizes**2 / design.n_rows))
    found = maximise(part, part.at(np.zeros(size)), ridge, tolerance=0.1)
    problem = replace(problem, likelihood=replace(likelihood, rough=design.predictors(found.coefficients)))
    # What some of the rows can tell apart, all can.
    is_identified = _independent(problem, found.expansion.information, np.arange(size)).all()
    return problem if is_identified else identified(problem, "")


def _independent(problem: Problem, information: Symmetric, columns: Indices) -> Mask:
    block, typical = information.block(columns), problem.design.gram.diagonal()[columns]
    varies = block.diagonal() > _NO_CONTRAST * problem.likelihood.weights.mean() * typical
    return independent_columns(block * np.outer(varies, varies))


def identified(problem: Problem, advice: str) -> Problem:
    """Without the columns that no risk set can tell from earlier ones, such as one that is constant in each stratum.

    `advice` is for a model with too many coefficients, all of which a Cox model's information links.
    """
    problem = replace(problem, design=(design := centred(problem.design)))
    objective = problem.likelihood.objective(design)
    if isinstance(objective, CoxObjective) and not objective.frailties:
        require_room("With these terms, the model", design.size, advice)
    unpenalised = np.flatnonzero(~problem.predictors.penalties.is_penalised)
    start = starting_point(objective, problem.likelihood.start(), design, problem.predictors.penalties)
    dropped = np.zeros(design.size, bool)
    dropped[unpenalised] = ~_independent(problem, start.information, unpenalised)
    if not dropped.any():
        return problem
    terms = [
        term.without(np.flatnonzero(dropped[place]), problem.frame)[0] if dropped[place].any() else term
        for term, place in zip(problem.predictors.terms, problem.predictors.places, strict=True)
    ]
    predictors = replace(problem.predictors, terms=terms)
    return replace(problem, predictors=predictors, design=centred(predictors.design(problem.frame)))
