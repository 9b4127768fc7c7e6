"""Refits of a plain maximum-likelihood regression to resampled rows or new responses, on its own design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from core.analyses.analysis import FinishedFit
from core.analyses.regressions import simulator
from core.analyses.replicates import in_batches
from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import FitError, NotConvergedError
from core.estimators.newton import maximise
from core.estimators.separation import find_separation
from core.formula.frame import ModelFrame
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
from core.progress import Run
from core.result import Fitted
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
        """How many replicates to refit at once; 1 where a replicate is large enough to go alone."""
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

    def to_rows(self, draws: Sequence[Indices]) -> list[Callable[[], Vector]]:
        """For each draw of rows, a call that gives its coefficients or raises a `FitError`."""
        n_rows = self.design.n_rows
        settled: list[Vector | None] = [None] * len(draws)
        if len(draws) > 1:
            counts = np.array([np.bincount(rows, minlength=n_rows) for rows in draws])
            settled = self._together(self.likelihood.take(np.tile(np.arange(n_rows), len(draws))), counts)
        return [partial(self._to_rows, *each) for each in zip(draws, settled, strict=True)]

    def _to_rows(self, rows: Indices, settled: Vector | None) -> Vector:
        if settled is not None:
            return settled
        design = self.design.take(rows)
        if not independent_coefficients(design.gram, np.arange(design.size), design.levels).all():
            raise FitError(LOST_LEVEL)
        return self._maximum(self.likelihood.take(rows), design)

    def to_responses(self, draws: Sequence[Data]) -> list[Evaluated | None]:
        """The refit to each draw of responses. None where it fails, and the whole procedure must decide."""
        outcome, rows = self.fit.outcome, self.fit.rows
        if not isinstance(outcome, FamilyOutcome) or any(len(each) != self.design.n_rows for each in draws):
            return [None] * len(draws)
        frames = [rows.frame(each, outcome.variables, self.fit.memory) for each in draws]
        try:
            parts = [outcome.likelihood(frame, rows.weights_of(frame)) for frame in frames]
        except FitError:
            return [None] * len(draws)
        settled: list[Vector | None] = [None] * len(draws)
        if len(draws) > 1 and all(each.response.keys() == parts[0].response.keys() for each in parts):
            response = {name: np.concatenate([each.response[name] for each in parts]) for name in parts[0].response}
            stacked = replace(parts[0], response=response, weights=np.concatenate([each.weights for each in parts]))
            settled = self._together(stacked, np.ones((len(draws), self.design.n_rows)))
        return list(map(self._to_response, frames, parts, settled))

    def _to_response(self, frame: ModelFrame, likelihood: RowLikelihood, settled: Vector | None) -> Evaluated | None:
        try:
            coefficients = self._maximum(likelihood, self.design) if settled is None else settled
        except FitError:
            return None
        at = replace(self.at, frame=frame, coefficients=coefficients, covariance=None)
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

    def _together(self, stacked: RowLikelihood, counts: Matrix) -> list[Vector | None]:
        """A few full Newton steps for all at once, as a small model's time goes on calls and not on arithmetic.

        `stacked` holds each replicate's rows in turn. None stands for a replicate that has not plainly settled.
        """
        (columns, products, original), size = self._dense, self.design.size
        coefficients = np.tile(self.fit.coefficients, (len(counts), 1))
        offsets = 0 if self.design.offsets is None else self.design.offsets
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                _, slopes, weights = stacked.derivatives((coefficients @ columns.T + offsets).reshape(1, -1))
                gradients = (counts * slopes.reshape(counts.shape)) @ columns
                information = ((counts * weights.reshape(counts.shape)) @ products).reshape(-1, size, size)
                try:
                    inverses = np.linalg.inv(information + 1e-10 * original)
                except np.linalg.LinAlgError:
                    return [None] * len(counts)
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


class Replicate(NamedTuple):
    drawn: Data
    seed: int
    """For whatever the refit draws."""
    refitted: Evaluated | None = None


def simulated_replicates(
    fitted: Fitted, data: Data, quick: QuickRefits | None, chunk: range, run: Run
) -> Callable[[int], Replicate]:
    """Each replicate's responses, by its index, with their refit where a quick one succeeds."""
    simulate = simulator(fitted, data)

    def batch(indices: range) -> list[Replicate]:
        generators = list(map(run.generator, indices))
        draws = list(map(simulate, generators))
        seeds = [int(generator.integers(2**53)) for generator in generators]
        return list(map(Replicate, draws, seeds, quick.to_responses(draws) if quick else [None] * len(draws)))

    return in_batches(batch, chunk, quick.batch_size if quick else 1)
