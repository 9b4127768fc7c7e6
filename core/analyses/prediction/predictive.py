"""The distribution of a new response, mixed over what is unknown about its predictors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special, stats

from core.arrays import Indices, Matrix, Vector
from core.linalg.strips import StripMatrix
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.outcome import Evaluated
from core.numerics.quadrature import normal_rule

_REACH, _FINEST, _SOBOL_POINTS = 6.0, 0.05, 128
MILD, _FEW_NODES = 0.4, 5
"""Up to this sharpness, a few nodes are enough."""
_MOST_STEPS, _ADAPTED_POINTS = 60, np.linspace(-10, 10, 41)


def unseen_covariances(fit: RegressionFit, at: Evaluated, *, all_unseen: bool = False) -> Matrix:
    """What the random effects add to each row's predictors where its level is new, of shape (K, K, n)."""
    predictors, count, frame = fit.predictors, len(fit.predictors.parameters), at.frame
    total = np.zeros((count, count, len(frame)))
    placed = {each.coefficients.start: each.parameters for each in predictors.penalties}
    for term, owner, place in zip(predictors.terms, predictors.owners, predictors.places, strict=True):
        if term.is_random and len(fit.theta):
            is_new = np.ones(len(frame), bool)
            for strip in () if all_unseen else term.strips(frame):
                is_new &= ~strip.values.any(axis=1)
            if is_new.any():
                total[owner:, owner:] += is_new * term.prior_covariances(
                    frame, fit.theta[placed[place.start]], count - owner
                )
    return fit.phi * total


def with_predictors(at: Evaluated, predictors: Matrix) -> Evaluated:
    """The same rows with other values of the predictors, known exactly."""
    raw = StripMatrix([], at.design.n_rows, at.design.raw.n_columns, at.design.n_predictors)
    return replace(at, design=replace(at.design, raw=raw, offsets=predictors), covariance=None)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each row's predictors are normal around `centre`."""

    centre: Matrix
    covariances: Matrix
    sharpness: float = 10.0
    """How many standard deviations of the response one of the predictor moves it, at most. It spaces the nodes."""

    def nodes(self) -> Iterator[tuple[float, Matrix]]:
        """Weights and predictors: Gauss's or the trapezoid rule in one dimension, and a Sobol sequence in more."""
        varying, centre = self.varying, self.centre
        if not len(varying):
            yield 1.0, centre
            return
        if len(varying) == 1 and self.sharpness <= MILD:
            points, weights = normal_rule(_FEW_NODES)
            points = points[:, None]
        elif len(varying) == 1:
            spacing = float(np.clip(0.7 / max(self.sharpness, 1e-9), _FINEST, 1.1))
            points = spacing * np.arange(-(_REACH // spacing), _REACH // spacing + 1)[:, None]
            weights = special.softmax(-np.square(points[:, 0]) / 2)
        else:
            half = special.ndtri(stats.qmc.Sobol(len(varying), rng=0).random(_SOBOL_POINTS // 2))
            # Mirrored and rescaled, so that the mean and the covariance are exact.
            half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
            points, weights = np.vstack([half, -half]), np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS)
        for weight, point in zip(weights, points, strict=True):
            predictors = centre.copy()
            predictors[varying] += (self._roots @ point).T
            yield float(weight), predictors

    @cached_property
    def varying(self) -> Indices:
        return np.flatnonzero(np.einsum("kkn->k", self.covariances) > 0)

    def log_mean(self, log_density: Callable[[Matrix], Vector], *, is_concave: bool) -> Vector:
        """The log of each row's density, averaged over its predictors."""
        if is_concave and len(self.varying) == 1:
            return self._around_modes(log_density)
        total = np.full(self.centre.shape[1], -np.inf)
        for weight, predictors in self.nodes():
            total = np.logaddexp(total, np.log(weight) + log_density(predictors))
        return total

    def _around_modes(self, log_density: Callable[[Matrix], Vector]) -> Vector:
        """With each row's nodes around its own peak, which may be far narrower than the predictor's spread."""
        spreads = np.sqrt(np.einsum("kkn->kn", self.covariances))

        def joint(u: Vector) -> Vector:
            return np.asarray(log_density(self.centre + spreads * u) - u * u / 2)

        mode, scale, low, high = np.array([0, 1, -np.inf, np.inf])[:, None] * np.ones(self.centre.shape[1])
        for iteration in range(_MOST_STEPS):
            below, here, above = (joint(mode + side * scale / 20) for side in (-1, 0, 1))
            slope = np.nan_to_num((above - below) * 10 / scale)
            scale = np.fmax(np.nan_to_num((2 * here - below - above) * 400 / scale**2, posinf=1), 1) ** -0.5
            low, high = np.where(slope > 0, mode, low), np.where(slope < 0, mode, high)
            if iteration and (np.abs(slope) * scale < 0.2).all():
                break
            moved = mode + np.clip(slope * scale**2, -(2.0**iteration), 2.0**iteration)
            # Newton's steps only creep down an exponential, so a row that is far off halves its bracket.
            is_halved = np.isfinite(high - low) & ((moved <= low) | (moved >= high) | (np.abs(slope) * scale > 3))
            mode = np.where(is_halved & (iteration > 1), (low + high) / 2, moved)
        total = special.logsumexp([joint(mode + scale * point) for point in _ADAPTED_POINTS], axis=0)
        return np.asarray(total + np.log(scale * np.diff(_ADAPTED_POINTS)[0] / np.sqrt(2 * np.pi)))

    @cached_property
    def _roots(self) -> Matrix:
        chosen = self.covariances[np.ix_(self.varying, self.varying)].transpose(2, 0, 1)
        if len(self.varying) == 1:
            return np.asarray(np.sqrt(np.maximum(chosen, 0)))
        values, vectors = np.linalg.eigh(chosen)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[:, None, :])
