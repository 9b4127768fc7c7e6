"""A problem as the selecting estimators see it: dense fixed columns with their names, and the penalised terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices, Mask, Vector
from core.errors import InputError, quoted, suggestion
from core.estimators.selection.columns import Columns, dense_columns, duplicates, of_terms, with_shifts
from core.formula.tree import Name
from core.likelihoods.rows import RowLikelihood
from core.likelihoods.survival.cox import CoxLikelihood
from core.likelihoods.zeros import WithZeros
from core.linalg.design import Design
from core.models.regression.problem import Plan, Problem
from core.result import Notice
from core.terms.fixed import FixedTerm
from core.terms.parametric import Parametric

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec

MOST_ENTRIES = 50_000_000


def check_selectable(spec: "RegressionSpec", plan: Plan, estimator: str) -> None:
    if spec.covariance != "model":
        message = f"The {estimator} estimator gives no standard errors, so 'covariance' does not apply."
        raise InputError(message, field="covariance")
    if not any(request.parametric.interactions or request.special for request in plan.requests.values()):
        raise InputError(f"The model has no term for the {estimator} estimator to select. Add some to the formula.")
    family = getattr(plan.outcome, "family", None)
    if isinstance(family, WithZeros) and (family.name, family.form) == ("tweedie", "hurdle"):
        message = (
            f"The {estimator} estimator starts from no terms, where a tweedie without its zeros cannot tell mu from "
            "sigma. Use the family gamma with the hurdle, or tweedie without it."
        )
        raise InputError(message, field="zeros")


def _require_varying_response(problem: Problem) -> None:
    y = problem.likelihood.response.get("y") if isinstance(problem.likelihood, RowLikelihood) else None
    if y is not None and problem.design.offsets is None and not np.ptp(y) and len(problem.outcome.variables) == 1:
        message = f"'{problem.outcome.variables[0].text}' is the same in every row, so there is nothing to explain."
        raise InputError(message, code="one_class")


@dataclass(frozen=True, eq=False)
class FixedPart:
    problem: Problem
    columns: Columns
    positions: Indices
    """Of the columns among the model's coefficients."""
    names: list[str]
    terms: list[FixedTerm]
    term_of: Indices

    @classmethod
    def of(cls, problem: Problem) -> "FixedPart":
        predictors, n_rows = problem.predictors, len(problem.frame)
        _require_varying_response(problem)
        fixed = [at for at, term in enumerate(predictors.terms) if isinstance(term, Parametric)]
        names: list[str] = []
        terms: list[FixedTerm] = []
        term_of, positions, owners = [], [], []
        for parameter, block, own in predictors.of_type(Parametric):
            names += [name for name, kept in zip(block.names, block.kept, strict=True) if kept]
            numbers = len(terms) + np.arange(len(block.terms))
            term_of.append(np.repeat(numbers, [place.stop - place.start for place in block.columns_of])[block.kept])
            terms += block.terms
            positions.append(own)
            owners.append(np.full(len(own), predictors.parameters.index(parameter)))
        if len(names) * n_rows > MOST_ENTRIES:
            message = f"{n_rows:,} rows by {len(names):,} columns is past this estimator's {MOST_ENTRIES:,} entries."
            raise InputError(f"{message} Use a subset, or fewer columns or levels.", code="too_large")
        is_intercept = np.array([not term.variables for term in terms], bool)[np.concatenate(term_of)]
        shape = len(predictors.parameters), n_rows
        offsets = np.zeros(shape) if problem.design.offsets is None else problem.design.offsets
        values = dense_columns(of_terms(problem.design, fixed))
        columns = Columns(values, np.concatenate(owners), is_intercept, offsets, np.zeros((shape[0], len(names))))
        strata = problem.likelihood.strata if isinstance(problem.likelihood, CoxLikelihood) else None
        columns = with_shifts(replace(columns, strata=strata), problem.likelihood)
        return cls(problem, columns, np.concatenate(positions), names, terms, np.concatenate(term_of))

    @cached_property
    def penalised_terms(self) -> list[int]:
        return [at for at, term in enumerate(self.problem.predictors.terms) if not isinstance(term, Parametric)]

    @cached_property
    def penalised_design(self) -> Design:
        return of_terms(self.problem.design, self.penalised_terms)

    def whole(self, linear: Vector, penalised: Vector | None = None) -> Vector:
        """The model's coefficients."""
        whole = np.zeros(self.problem.design.size)
        whole[self.positions] = linear
        if penalised is not None:
            whole[np.setdiff1d(np.arange(len(whole)), self.positions)] = penalised
        return whole

    def labels(self, columns: Indices) -> dict[str, pl.Series]:
        """The table columns `parameter` and `term`."""
        parameters = pl.Series(self.problem.predictors.parameters).gather(self.columns.predictor[columns])
        return {"parameter": parameters, "term": pl.Series(self.names, dtype=pl.String).gather(columns)}

    def named(self, name: str, field: str) -> Indices:
        """The columns of a term, or one column, in every parameter; or only in one, as in "sigma:x"."""
        if name not in self._by_name:
            raise InputError(f"The model has no fixed term '{name}'. {suggestion(name, self._by_name)}", field=field)
        return np.array(list(self._by_name[name]))

    def units(self, column: str | None) -> Indices | None:
        """Each row's group, where groups must stay whole in a split."""
        return None if column is None else self.problem.frame.factor(Name(column, backticked=True))[0]

    def without_copies(self) -> "FixedPart":
        """With each repeated column set to 0, for a penalty that cannot tell which of them to choose."""
        is_copy = self.is_copy
        if not is_copy.any():
            return self
        return replace(self, columns=replace(self.columns, values=self.columns.values * ~is_copy[:, None]))

    @property
    def spreads(self) -> Vector:
        return self._screened[1]

    @property
    def is_copy(self) -> Mask:
        first, is_constant = self._screened[0], self.spreads == 0
        return np.asarray((first != np.arange(len(first))) & ~is_constant & ~self.columns.is_intercept)

    def warnings(self) -> list[Notice]:
        first, is_constant, notices = self._screened[0], self.spreads == 0, []
        if is_constant.any():
            names = quoted(self.names[at] for at in np.flatnonzero(is_constant))
            notices.append(Notice("constant_columns", f"These columns do not vary, so their estimates are 0: {names}."))
        if self.is_copy.any():
            pairs = quoted(f"{self.names[at]}' as '{self.names[first[at]]}" for at in np.flatnonzero(self.is_copy))
            message = (
                f"Some columns are the same as others but for their scale, and no data can tell them apart: {pairs}."
            )
            notices.append(Notice("duplicate_columns", message))
        return notices

    @cached_property
    def _screened(self) -> tuple[Indices, Vector]:
        rows = np.arange(self.columns.n_rows)
        standard, scaling = self.columns.standardised(rows, np.ones(len(rows)))
        return duplicates(standard), scaling.scales

    @cached_property
    def _by_name(self) -> dict[str, dict[int, None]]:
        found: dict[str, dict[int, None]] = {}
        for at, (name, term) in enumerate(zip(self.names, self.term_of, strict=True)):
            parameter, label = self.problem.predictors.parameters[self.columns.predictor[at]], self.terms[term].label
            for key in (f"{parameter}:{name}", f"{parameter}:{label}", name, label):
                found.setdefault(key, {})[at] = None
        return found
