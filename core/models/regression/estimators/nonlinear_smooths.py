"""Smooths that one penalised fit does not settle: single indices, and curves with a required shape."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from core.arrays import Vector
from core.errors import InputError, NotConvergedError, quoted
from core.estimators.inequalities import constrained_mode
from core.estimators.likelihood_fit import LikelihoodFit
from core.models.regression.problem import Plan, Problem
from core.progress import Progress
from core.terms.smooths.constraints import SHAPES, constrained
from core.terms.smooths.request import SmoothRequest
from core.terms.smooths.single_index import IndexPilot, SingleIndex
from core.terms.smooths.smooth import Curve, Smooth
from core.terms.smooths.sparse import MOST_ROUNDING, SparseSmooth
from core.terms.term import summed_columns

_MOST_REFITS = 80
_SETTLED_SQUARED_ERRORS = 1e-6
_LONGEST_TURN = 0.3


def configure_smooths(plan: Plan, *, select: bool, nonlinear: bool, sparse: bool) -> None:
    """Tell the smooths what the model asks for, and what its estimator can do."""
    smooths = [
        each for request in plan.requests.values() for each in request.special if isinstance(each, SmoothRequest)
    ]
    if select and not smooths:
        raise InputError("'select' shrinks whole smooths, and the model has none.", field="select")
    for each in smooths:
        each.may_be_nonlinear, each.may_be_sparse = nonlinear, sparse
        each.select |= select and "select" not in each.options


def settled(
    problem: Problem, fit: Callable[[Problem], LikelihoodFit], progress: Progress
) -> tuple[Problem, LikelihoodFit]:
    """`fit` of the problem, repeated until its indices are still, and then held to its shapes."""
    found = fit(problem)
    if any(problem.predictors.of_type(SparseSmooth)) and not (found.converged and found.point.rounding < MOST_ROUNDING):
        # An almost exact fit that is straight along one margin needs the digits that only the eigenbasis keeps.
        configure_smooths(problem.plan, select=False, nonlinear=True, sparse=False)
        found = fit(problem := problem.plan.problem(problem.frame.source))
    indices = [
        _IndexSearch(at, term, problem)
        for at, term in enumerate(problem.predictors.terms)
        if isinstance(term, Smooth) and isinstance(term.basis, IndexPilot)
    ]
    for refits in range(_MOST_REFITS + 1 if indices else 0):
        if not found.converged:
            break
        if not (moving := [each.term.label for each in indices if not each.advance(problem, found)]):
            break
        if refits == _MOST_REFITS:
            advice = "Its variables may have little effect: use fewer, or separate smooths."
            raise NotConvergedError(
                f"The fit did not converge. The weights of {quoted(moving)} did not settle. {advice}"
            )
        revised = {each.at: each.term for each in indices}
        terms = [revised.get(at, term) for at, term in enumerate(problem.predictors.terms)]
        predictors = replace(problem.predictors, terms=terms)
        problem = replace(problem, predictors=predictors, design=predictors.design(problem.frame))
        found = fit(problem)
    return problem, _shaped(problem, found, progress) if found.converged else found


class _IndexSearch:
    def __init__(self, at: int, term: Smooth, problem: Problem) -> None:
        self.at, self.term = at, term
        self._columns = [problem.frame.numbers(node) for node in term.arguments]
        self._turn: Vector | None = None
        self._pace = 1.0
        if term.shape[1] < term.basis.size - 1:
            label = term.label
            raise InputError(f"'{label}' cannot be identified, as another term has one of its variables. Remove one.")

    def advance(self, problem: Problem, found: LikelihoodFit) -> bool:
        """Revises `term`. Returns whether it had already settled."""
        place, basis, point = problem.predictors.places[self.at], self.term.basis, found.point
        raw = self.term.curves[0].vectors @ point.coefficients[place]
        if isinstance(basis, IndexPilot):
            self._rebuild(SingleIndex.along(basis, basis.steepest(raw), self._columns))
        elif isinstance(basis, SingleIndex):
            turn, own = basis.turn(raw), np.arange(place.stop - basis.turns.shape[1], place.stop)
            direction = basis.direction + (self._paced(turn) if len(own) else 0)
            self._rebuild(SingleIndex.along(basis.pilot, direction, self._columns).after(basis, raw))
            if len(own):
                moved, covariance = point.coefficients[own], point.mode.factor.inverse().block(own) * point.phi
                distance = moved @ np.linalg.lstsq(covariance, moved)[0]
                return bool(distance < _SETTLED_SQUARED_ERRORS or np.linalg.norm(turn) < 1e-9)
        return False

    def _paced(self, turn: Vector) -> Vector:
        """Aitken's relaxation, which damps turns that oscillate and lengthens those that creep."""
        if self._turn is not None and (change := self._turn - turn).any():
            self._pace = float(np.clip(abs(self._pace * (self._turn @ change) / (change @ change)), 0.02, 4))
        self._turn = turn
        return np.asarray(turn / max(1 / self._pace, float(np.linalg.norm(turn)) / _LONGEST_TURN))

    def _rebuild(self, basis: SingleIndex) -> None:
        means = summed_columns(basis.strips(self._columns), basis.size) / len(self._columns[0])
        curve = Curve(self.term.label, *constrained(basis.eigenform(), means, select=False))
        self.term = replace(self.term, basis=basis, curves=[curve])


def _shaped(problem: Problem, found: LikelihoodFit, progress: Progress) -> LikelihoodFit:
    shaped = [(term, SHAPES[term.form], own) for _, term, own in problem.predictors.of_type(Smooth) if term.form]
    if not shaped:
        return found
    blocks = [
        sign * np.diff(curve.vectors, order, axis=0) for term, (order, sign), _ in shaped for curve in term.curves
    ]
    own = np.concatenate([own for _, _, own in shaped])
    point = constrained_mode(found.point, own, linalg.block_diag(*blocks), progress)
    if point is None:
        labels = quoted(term.label for term, _, _ in shaped)
        raise NotConvergedError(f"The fit did not converge under the shape of {labels}. Lower k, or drop the shape.")
    return replace(found, point=point)
