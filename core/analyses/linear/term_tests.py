"""Wald and likelihood-ratio tests that a term is absent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from core.analyses.linear.fixed_part import semidefinite_solver
from core.analyses.linear.hypotheses import Hypothesis
from core.arrays import Indices, Matrix, Vector
from core.errors import NotConvergedError
from core.estimators.likelihood_fit import starting_point
from core.estimators.newton import maximise
from core.likelihoods.likelihood import Likelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.linalg.symmetric import DenseFactor
from core.linalg.transform import BlockTransform
from core.models.regression.fitted import RegressionFit

_SINGULAR = 1e-13


class Test(NamedTuple):
    test: str
    df: float
    denominator_df: float
    statistic: float
    p_value: float


def wald_test(fit: RegressionFit, hypothesis: Hypothesis) -> Test:
    """An F test where the fit has degrees of freedom, and else a chi-squared one."""
    (df, width), has_df = hypothesis.tested.shape, fit.satterthwaite is not None or np.isfinite(fit.df)
    untested = Test("F" if has_df else "chi_squared", df, np.nan, np.nan, np.nan)
    if not (df and fit.phi > 0 and hypothesis.is_determined()):
        return untested
    used = np.union1d(hypothesis.tested.indices, hypothesis.assumed.indices)
    rows, among_used = hypothesis.tested[:, used], fit.covariance_of(used)
    if hypothesis.assumed.shape[0]:
        assumed = np.linalg.qr(hypothesis.assumed[:, used].toarray().T)[0].T
        shared = assumed @ among_used
        rows = rows.toarray() - semidefinite_solver(shared @ assumed.T)((rows @ shared.T).T).T @ assumed
    covariance = rows @ (rows @ among_used).T
    if np.isnan(statistic := _squared_length(rows @ fit.coefficients[used], covariance)):
        return untested
    if not has_df:
        return untested._replace(statistic=statistic, p_value=float(special.chdtrc(df, statistic)))
    denominator = fit.df
    if fit.satterthwaite:
        independent = np.zeros((df, width))
        independent[:, used] = np.linalg.eigh(covariance)[1].T @ rows
        denominator = _denominator_df(fit, independent)
    return f_test(statistic, df, denominator)


def f_test(chi_squared: float, df: int, denominator: float) -> Test:
    ratio = chi_squared / df
    return Test("F", df, denominator, ratio, float(special.fdtrc(df, min(denominator, 1e10), ratio)))


def _squared_length(estimates: Vector, covariance: Matrix) -> float:
    """NaN if the covariance is singular, as a cluster-robust one from fewer clusters than estimates is."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    correlation = np.divide(covariance, scale, order="C")
    correlation /= scale[:, None]
    size, factor = linalg.norm(correlation.T, 1, check_finite=False), DenseFactor.of(correlation)
    if factor is None or linalg.lapack.dpocon(factor.lower, size, uplo="L")[0] < _SINGULAR:
        return np.nan
    return float(estimates / scale @ factor.solve(estimates / scale))


def _denominator_df(fit: RegressionFit, independent: Matrix) -> float:
    """Fai and Cornelius (1996): match the mean of the sum of independent squared t statistics."""
    each = fit.degrees_of_freedom(independent)
    if np.ptp(each) < 1e-8 or len(each) == 1:
        return float(each[0])
    if (each <= 2).any():
        return 2.0
    mean = float(np.sum(each / (each - 2)))
    return 2 * mean / (mean - len(each))


@dataclass(frozen=True, eq=False)
class LikelihoodRatios:
    """Refits of a model without penalties, under linear constraints."""

    fit: RegressionFit
    likelihood: Likelihood
    design: Design

    def test(self, hypothesis: Hypothesis) -> Test:
        """As R's car package does, an estimated scale divides the change in deviance."""
        if not (df := hypothesis.tested.shape[0]):
            return Test("likelihood_ratio", df, np.nan, np.nan, np.nan)
        larger = self._maximum(hypothesis.assumed) if hypothesis.assumed.shape[0] else self._unconstrained
        both = sparse.vstack([hypothesis.assumed, hypothesis.tested]) if hypothesis.assumed.nnz else hypothesis.tested
        smaller = self._maximum(sparse.csr_array(both))
        statistic = max(2 * (larger - smaller) / self.fit.phi, 0)
        return Test("likelihood_ratio", df, np.nan, statistic, float(special.chdtrc(df, statistic)))

    @cached_property
    def _unconstrained(self) -> float:
        return self.likelihood.objective(self.design).at(self.fit.coefficients).value

    @cached_property
    def _lengths(self) -> Vector:
        return np.sqrt(self.design.gram.diagonal())

    @cached_property
    def _to_raw(self) -> Matrix | sparse.csc_array:
        transform = self.design.transform
        return transform.to_sparse().tocsc() if transform.merged is None else transform.merged

    @cached_property
    def _rough(self) -> Matrix:
        """Where refits start. A separated fit's predictors are too far out to serve."""
        return self.likelihood.start() if self.fit.undetermined else self.design.predictors(self.fit.coefficients)

    def _constrained(self, constraints: sparse.csr_array) -> Design:
        """Coefficients that no constraint reads stay as they are, so that a large factor is still eliminated."""
        is_single = np.diff(constraints.indptr) == 1
        zeroed = constraints.indices[constraints.indptr[:-1][is_single]]
        mixed = np.setdiff1d(constraints.indices, zeroed)
        plain: Indices = np.delete(np.arange(self.design.size), np.append(zeroed, mixed))
        block = self._to_raw[:, plain]
        if len(mixed):
            scaled = constraints[~is_single][:, mixed].toarray() / self._lengths[mixed]
            free = linalg.qr((scaled / np.linalg.norm(scaled, axis=1, keepdims=True)).T)[0][:, len(scaled) :]
            moved = self._to_raw[:, mixed] @ (free / self._lengths[mixed, None])
            block = sparse.hstack([sparse.csc_array(block), sparse.csc_array(moved)])
        factor = None if np.isin(self.design.levels, mixed).any() else self.design.large_factor
        factor = factor and factor._replace(coefficients=np.flatnonzero(np.isin(plain, factor.coefficients)))
        block = block if isinstance(block, np.ndarray) else sparse.csr_array(block)
        return replace(self.design, transform=BlockTransform([block]), large_factor=factor)

    def _maximum(self, constraints: sparse.csr_array) -> float:
        design = self._constrained(constraints)
        objective = self.likelihood.objective(design)
        if not design.size:
            return objective.at(np.zeros(0)).value
        mode = maximise(objective, starting_point(objective, self._rough, design, Penalties(design.size, [])))
        if not mode.converged:
            raise NotConvergedError("A model without one of the terms did not converge. Use the test 'wald'.")
        return mode.value
