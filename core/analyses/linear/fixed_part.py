"""One predictor's unpenalised coefficients, as the user named them, and estimates of their linear functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import NotFiniteError
from core.estimators.newton import shifted
from core.formula.frame import ModelFrame
from core.linalg.strips import StripMatrix
from core.linalg.symmetric import NO_ENTRIES, DenseSymmetric
from core.models.regression.fitted import RegressionFit
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric

_TOLERANCE = 1e-7
_Rows = TypeVar("_Rows", Matrix, sparse.csr_array)


@dataclass(frozen=True, eq=False)
class FixedBlock:
    """A "row" has an entry for each of `term.names`, aliased ones included."""

    fit: RegressionFit
    parameter: str
    term: Parametric
    own: Indices
    frame: ModelFrame

    @classmethod
    def all_of(cls, fit: RegressionFit, frame: ModelFrame) -> list["FixedBlock"]:
        return [cls(fit, *each, frame) for each in fit.predictors.of_type(Parametric)]

    @cached_property
    def is_aliased(self) -> Mask:
        is_absorbed = self.parameter in self.fit.outcome.absorbed
        is_intercept = np.array([name == INTERCEPT for name in self.term.names], bool)
        return np.asarray(~self.term.kept & ~(is_absorbed & is_intercept))

    @cached_property
    def aliases(self) -> Matrix:
        """Each aliased column as a combination of the others, of shape (names, aliased)."""
        aliased, combinations = self.is_aliased, np.zeros((len(self.is_aliased), self.is_aliased.sum()))
        if aliased.any():
            gram = self._gram()
            scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            gram = gram / np.outer(scale, scale)
            solved = semidefinite_solver(gram[np.ix_(~aliased, ~aliased)])(gram[np.ix_(~aliased, aliased)])
            # A column that the others do not span was absorbed by something else, such as strata.
            solved *= np.sum(solved * gram[np.ix_(~aliased, aliased)], axis=0) > 1 - _TOLERANCE
            combinations[~aliased] = (
                np.where(np.abs(solved) > _TOLERANCE, solved, 0) * scale[aliased] / scale[~aliased, None]
            )
        return combinations

    def is_estimable(self, rows: Matrix) -> Mask:
        """Whether a row's value is the same whichever columns were dropped as aliased."""
        gaps = np.abs(rows[:, self.is_aliased] - rows @ self.aliases)
        sizes = np.abs(rows[:, self.is_aliased]) + np.abs(rows) @ np.abs(self.aliases)
        return np.asarray((gaps <= 1e-6 * sizes + 1e-12).all(axis=1))

    def is_determined(self, rows: Matrix | sparse.csr_array) -> Mask:
        """Whether a row avoids, or cancels, the coefficients that separation leaves without a value."""
        undetermined = set(self.fit.undetermined)
        runaway = np.array([(self.parameter, name) in undetermined for name in self.term.names], bool)
        is_determined = np.ones(rows.shape[0], bool)
        if runaway.any() and self.fit.covariance:
            rows = sparse.csr_array(rows)
            touched = np.flatnonzero(abs(rows) @ runaway > 1e-12)
            uncancelled = rows[touched] ** 2 @ (runaway * self.term.variances(self.fit.covariance, self.own))
            errors = std_errors(self.fit, self.placed(rows[touched], fixed_width(self.fit)).toarray())
            is_determined[touched] = errors**2 < 1e-5 * uncancelled
        return is_determined

    def placed(self, rows: _Rows, width: int) -> _Rows:
        """As rows over the model's first `width` coefficients."""
        placed: _Rows = rows @ self.term.placed(self.own, width)
        return placed

    def _gram(self) -> Matrix:
        firsts = np.cumsum([0, *(term.strip_size for term in self.term.terms)])
        placed = list(zip(self.term.terms, firsts.tolist(), strict=False))
        raw = StripMatrix(
            [term.strip(self.frame, first) for term, first in placed], len(self.frame), int(firsts[-1]), 1
        )
        positions = np.concatenate([first + term.strip_positions for term, first in placed])
        return np.asarray(raw.cross_product(np.ones((1, 1, len(self.frame))))[np.ix_(positions, positions)])


def fixed_width(fit: RegressionFit) -> int:
    """The number of leading coefficients that hold all but the trailing random effects."""
    pairs = zip(fit.predictors.terms, fit.predictors.places, strict=True)
    return max(int(place.stop) for term, place in pairs if not term.is_random)


def times_covariance(fit: RegressionFit, rows: Matrix) -> Matrix:
    """L V, for rows L over the leading coefficients."""
    width = rows.shape[1]
    if fit.covariance is None or width <= fit.covariance.n_dense:
        return np.asarray(rows @ fit.covariance_of(np.arange(width)))
    padded = np.zeros((len(fit.coefficients), len(rows)))
    padded[:width] = rows.T
    return np.asarray((fit.covariance @ padded)[:width].T)


def std_errors(fit: RegressionFit, rows: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.maximum(np.sum(times_covariance(fit, rows) * rows, axis=1), 0)))


def semidefinite_solver(gram: Matrix) -> Callable[[Matrix], Matrix]:
    """For normal equations that may be singular, or nearly so: by the least ridge that will do, refined once."""
    factors = (shifted(DenseSymmetric(gram), NO_ENTRIES, shift) for shift in (1e-14, 1e-12, 1e-10, 1e-6))
    if (factor := next(filter(None, factors), None)) is None:
        raise NotFiniteError("the cross-products are not finite")
    return lambda right: (first := factor.solve(right)) + factor.solve(right - gram @ first)
