"""The table of smooths, with the test that suits each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse, special
from scipy.sparse.linalg import LinearOperator, cg

from core.arrays import Indices, Mask, Vector
from core.estimators.smooth_test import smooth_test
from core.linalg.symmetric import DenseFactor, Inverse, Symmetric
from core.models.regression.fitted import RegressionFit
from core.numerics.quadratic_forms import weighted_chi_squared_tail
from core.result import tidy
from core.terms.smooths.smooth import Smooth

_LARGEST_DECOMPOSED = 500
_Test = tuple[float, float, float]


def smooth_table(fit: RegressionFit, information: Symmetric, edf: Vector, test_edf: Vector) -> pl.DataFrame:
    """`edf` is each coefficient's diagonal entry of F = (H + S)^-1 H, and `test_edf` that of 2F - FF."""
    tests, rows = _Tests(fit, information, edf, test_edf), []
    for parameter, term, coefficients in fit.predictors.of_type(Smooth):
        for curve, place in term.placed_curves():
            own = coefficients[place]
            rows.append((parameter, curve.label, float(edf[own].sum()), *tests.of(own)))
    names = ("parameter", "term", "edf", "df", "statistic", "p_value")
    return tidy(**dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


@dataclass(frozen=True, eq=False)
class _Tests:
    """Each gives the degrees of freedom, an F or chi-squared statistic, and a p-value."""

    fit: RegressionFit
    information: Symmetric
    edf: Vector
    test_edf: Vector

    def of(self, own: Indices) -> _Test:
        fit = self.fit
        if fit.covariance is None or not fit.phi > 0 or not len(own):
            return np.nan, np.nan, np.nan
        is_random = fit.predictors.penalties.is_penalised[own].all()
        if len(own) > _LARGEST_DECOMPOSED or not (is_random or own[-1] in fit.covariance.dense):
            return self._by_moments(own, fit.covariance)
        if is_random:
            return self._as_random_effect(own, fit.unscaled_covariance or fit.covariance.scaled(1 / fit.phi))
        rank = float(self.test_edf[own].sum())
        return rank, *smooth_test(
            fit.coefficients[own], fit.covariance_of(own), self.information.block(own), rank, fit.df
        )

    @cached_property
    def _precision(self) -> sparse.csr_array:
        rows, columns, values = self.fit.predictors.penalties.entries(self.fit.theta)
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.edf),) * 2)

    @cached_property
    def _is_fixed(self) -> Mask:
        predictors = self.fit.predictors
        return np.repeat(
            [not term.is_random for term in predictors.terms], [term.shape[1] for term in predictors.terms]
        )

    def _as_random_effect(self, own: Indices, inverse: Inverse) -> _Test:
        """Wood (2013), "A simple test for random effects in regression models".

        Under the null hypothesis other random terms vary, and other smooths are fixed.
        """
        fit, count = self.fit, len(own)
        fixed = np.concatenate([own, np.setdiff1d(inverse.dense[self._is_fixed[inverse.dense]], own)])
        roots = np.sqrt(self._precision.diagonal()[own])
        # In units of the prior's deviation, where the posterior covariance is between 0 and I.
        shared = roots[:, None] * inverse.block(fixed)[:count]
        sampling = roots[:, None] * fit.covariance_of(own) * roots / fit.phi
        sampling -= shared @ (self._precision[fixed][:, fixed] @ shared.T)
        variances, axes = np.linalg.eigh(shared[:, :count] * roots)
        root = (axes / np.sqrt(np.maximum(variances, 1e-15))).T
        weights = np.linalg.eigvalsh(root @ sampling @ root.T)
        weights = weights[weights > max(1e-12 * weights[-1], 1e-14)]
        if not len(weights):
            return np.nan, np.nan, np.nan
        statistic = float(np.square(root @ (roots * fit.coefficients[own])).sum() / fit.phi)
        p_value = weighted_chi_squared_tail(statistic, weights, fit.df)
        return len(weights), statistic / len(weights) if np.isfinite(fit.df) else statistic, p_value

    def _by_moments(self, own: Indices, covariance: Inverse) -> _Test:
        """The same statistic, b'V^-1 b, whose weights are about the eigenvalues of F. Two moments are matched.

        Where tr(FF) is not at hand, its bound tr(F) makes the test conservative.
        """
        estimate, mean = self.fit.coefficients[own], float(self.edf[own].sum())
        if own[-1] in covariance.dense:
            factor = DenseFactor.of(np.array(covariance.block(own), order="C"))
            statistic = float(estimate @ factor.solve(estimate)) if factor else np.nan
            squares = 2 * mean - float(self.test_edf[own].sum())
        else:
            statistic, squares = self._wald_statistic(own, covariance), mean
        if not squares > 0:
            return np.nan, np.nan, np.nan
        df, statistic = mean**2 / squares, statistic * mean / squares
        if np.isinf(self.fit.df):
            return df, statistic, float(special.chdtrc(df, statistic))
        return df, statistic / df, float(special.fdtrc(df, self.fit.df, statistic / df))

    def _wald_statistic(self, own: Indices, covariance: Inverse) -> float:
        """b'V^-1 b by conjugate gradients, which need only products with V."""
        size, estimate = len(self.edf), self.fit.coefficients[own]

        def restricted(multiply: Callable[[Vector], Vector]) -> LinearOperator:
            return LinearOperator(
                (len(own),) * 2, lambda v: multiply(np.bincount(own, v.ravel(), size))[own], dtype=float
            )

        precision = restricted(lambda vector: (self.information @ vector + self._precision @ vector) / self.fit.phi)
        solution = cg(restricted(covariance.__matmul__), estimate, rtol=1e-8, maxiter=200, M=precision)[0]
        return float(estimate @ solution)
