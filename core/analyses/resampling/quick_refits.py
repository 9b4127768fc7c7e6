"""Refits of a plain maximum-likelihood regression to resampled rows or new responses, on its own design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.analyses.analysis import FinishedFit
from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import FitError, NotConvergedError
from core.estimators.newton import maximise
from core.estimators.separation import find_separation
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.rank import independent_coefficients
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.spec import RegressionSpec
from core.numerics.threads import CHUNK_ROWS
from core.terms.parametric import Parametric

SEPARATED = "Some estimates are infinite in this replicate, as its response is separated."
LOST_LEVEL = "A level or a combination of levels has no row in this replicate. Try the method 'parametric'."
_TOLERANCE = 1e-6
"""On the squared length of the last step in standard errors. That step is still taken, which squares the error."""
_MOST_STEPS, _MOST_PRODUCTS, _WEAKEST, _DRIFT = 6, 4_000_000, 1000, 0.01


@dataclass(frozen=True, eq=False)
class QuickRefits:
    fit: RegressionFit
    likelihood: RowLikelihood
    at: Evaluated

    @classmethod
    def of(cls, original: FinishedFit, data: Data) -> "QuickRefits | None":
        """None for a model that needs its whole fitting procedure."""
        spec, fit = original.model, original.fitted
        if not (isinstance(spec, RegressionSpec) and isinstance(fit, RegressionFit)):
            return None
        is_maximum = spec.estimator is None or isinstance(spec.estimator, LikelihoodEstimator)
        if not is_maximum or fit.predictors.penalties.n_parameters or spec.residual_covariance:
            return None
        at = fit.on_observed_rows(data)
        if not isinstance(likelihood := fit.outcome.likelihood(at.frame, fit.rows.weights_of(at.frame)), RowLikelihood):
            return None
        quick = cls(fit, likelihood, at)
        table, own = original.table("coefficients")["estimate"].to_numpy(), quick.reported(fit.coefficients)
        return quick if len(table) == len(own) and np.allclose(table, own, equal_nan=True) else None

    @property
    def design(self) -> Design:
        return self.at.design

    @property
    def batch_size(self) -> int:
        """How many replicates `together` takes at once; 1 where a replicate is large enough to go alone."""
        design = self.design
        is_small = design.n_predictors == 1 and 0 < design.n_rows * design.size**2 <= _MOST_PRODUCTS
        return max(CHUNK_ROWS // design.n_rows, 1) if is_small else 1

    def reported(self, coefficients: Vector) -> Vector:
        """As the coefficient table lists them."""
        absorbed = self.fit.outcome.absorbed
        return np.concatenate(
            [
                np.where(term.kept, term.to_user(coefficients[own]), np.nan)[int(parameter in absorbed) :]
                for parameter, term, own in self.fit.predictors.of_type(Parametric)
            ]
        )

    def alone(self, rows: Indices) -> Vector:
        design = self.design.take(rows)
        if not independent_coefficients(design.gram, np.arange(design.size), design.levels).all():
            raise FitError(LOST_LEVEL)
        return self._maximum(self.likelihood.take(rows), design)

    def to_responses(self, drawn: Data) -> Evaluated | None:
        """The refit to simulated responses. None where it fails, and the whole procedure must decide."""
        outcome, design = self.fit.outcome, self.design
        if not isinstance(outcome, FamilyOutcome) or len(drawn) != design.n_rows:
            return None
        frame = self.fit.rows.frame(drawn, outcome.variables, self.fit.memory)
        likelihood = outcome.likelihood(frame, self.fit.rows.weights_of(frame))
        try:
            at = replace(self.at, frame=frame, coefficients=self._maximum(likelihood, design), covariance=None)
        except FitError:
            return None
        if isinstance(likelihood, GlmLikelihood) and likelihood.dispersion.is_estimated:
            return replace(at, phi=likelihood.pearson_dispersion(at.predictors, at.df, fletcher=False))
        return at

    def _maximum(self, likelihood: RowLikelihood, design: Design) -> Vector:
        objective = likelihood.objective(design)
        mode = maximise(objective, objective.at(self.fit.coefficients))
        if not mode.converged:
            raise NotConvergedError("The refit did not converge.")
        if find_separation(mode, design, np.arange(design.size), np.array(self.fit.outcome.can_drift)):
            raise FitError(SEPARATED)
        return mode.coefficients

    def together(self, draws: Sequence[Indices]) -> list[Vector | None]:
        """A few full Newton steps for all at once, as a small model's time goes on calls and not on arithmetic.

        None for a replicate that has not plainly settled, which `alone` must then decide.
        """
        if len(draws) < 2:
            return [None] * len(draws)
        (columns, products, original), n_rows, size = self._dense, self.design.n_rows, self.design.size
        counts = np.array([np.bincount(rows, minlength=n_rows) for rows in draws])
        repeated = self.likelihood.take(np.tile(np.arange(n_rows), len(draws)))
        coefficients = np.tile(self.fit.coefficients, (len(draws), 1))
        offsets = 0 if self.design.offsets is None else self.design.offsets
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                _, slopes, weights = repeated.derivatives((coefficients @ columns.T + offsets).reshape(1, -1))
                gradients = (counts * slopes.reshape(counts.shape)) @ columns
                information = ((counts * weights.reshape(counts.shape)) @ products).reshape(-1, size, size)
                try:
                    inverses = np.linalg.inv(information + 1e-10 * original)
                except np.linalg.LinAlgError:
                    return [None] * len(draws)
                steps = np.matvec(inverses, gradients)
                coefficients += steps
                if (is_settled := np.abs(np.vecdot(gradients, steps)) < _TOLERANCE * self.fit.phi).all():
                    break
            inflations = np.einsum("bii->bi", inverses) / np.linalg.inv(original).diagonal()
            is_settled &= ((inflations > 0) & (inflations < _WEAKEST)).all(axis=1)
            if self.fit.outcome.can_drift[0]:
                is_settled &= np.abs(steps @ columns.T).max(axis=1) < _DRIFT
        return [each if settled else None for each, settled in zip(coefficients, is_settled, strict=True)]

    @cached_property
    def _dense(self) -> tuple[Matrix, Matrix, Matrix]:
        """The columns, each row's products of them, and the original information."""
        columns = self.design.to_dense()
        weights = self.likelihood.derivatives(self.design.predictors(self.fit.coefficients)).weights[0, 0]
        return (
            columns,
            np.einsum("na,nb->nab", columns, columns).reshape(len(columns), -1),
            columns.T * weights @ columns,
        )
