"""The distribution of a new response, mixed over what is unknown about its predictors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special, stats

from core.arrays import Matrix, Vector
from core.likelihoods.links import IDENTITY
from core.linalg.strips import StripMatrix
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.numerics.wald import critical_value

_REACH, _FINEST, _SOBOL_POINTS = 6.0, 0.05, 128
_NEGLIGIBLE, _BISECTIONS = 0.03, 22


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
    """Each row's predictors are normal around `at.predictors`."""

    at: Evaluated
    covariances: Matrix
    sharpness: float = 10.0
    """How many standard deviations of the response one of the predictor moves it, at most. It spaces the nodes."""

    def nodes(self) -> Iterator[tuple[float, Matrix]]:
        """Weights and predictors: a trapezoid rule in one dimension, and a fixed Sobol sequence in more."""
        varying, centre = np.flatnonzero(np.einsum("kkn->k", self.covariances) > 0), self.at.predictors
        if not len(varying):
            yield 1.0, centre
            return
        if len(varying) == 1:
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
    def _roots(self) -> Matrix:
        varying = np.flatnonzero(np.einsum("kkn->k", self.covariances) > 0)
        values, vectors = np.linalg.eigh(self.covariances[np.ix_(varying, varying)].transpose(2, 0, 1))
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[:, None, :])


def prediction_interval(outcome: FamilyOutcome, at: Evaluated, covariances: Matrix, level: float) -> list[Vector]:
    """The ends of the central interval for a new response. For least squares, that of R's `predict.lm`."""
    family, values = outcome.family, outcome.values(at, at.predictors)
    if outcome.is_glm and family.name == "gaussian" and family.model_links[0] is IDENTITY:
        margin = critical_value(level, at.df) * np.sqrt(np.square(values[1]) + covariances[0, 0])
        return [values[0] - margin, values[0] + margin]
    tails = [(1 - level) / 2, (1 + level) / 2]

    def ends(predictors: Matrix) -> Matrix:
        distribution = family.distribution(*outcome.values(at, predictors))
        return np.array([distribution.ppf(tail) for tail in tails])

    plain = ends(at.predictors)
    spreads = np.sqrt(np.einsum("kkn->kn", covariances))
    width = np.maximum(plain[1] - plain[0], family.support.is_discrete) / 4
    # The bracket covers moves of all predictors together, and of the first against the others.
    signs = np.where(np.arange(len(spreads)) == 0, 1, -1)[:, None]
    moved = np.array([ends(at.predictors + 4 * side * turn * spreads) for side in (-1, 1) for turn in (1, signs)])
    sharpness = float(np.nanmax(np.abs(moved - plain) / (4 * width), initial=0))
    if sharpness < _NEGLIGIBLE:
        return list(plain)
    nodes = list(Mixture(at, covariances, min(sharpness, 4)).nodes())
    weights = np.array([weight for weight, _ in nodes])
    columns = zip(*(outcome.values(at, predictors) for _, predictors in nodes), strict=True)
    distribution = family.distribution(*(np.concatenate(column) for column in columns))
    found = []
    for tail, low, high in zip(tails, moved.min(axis=0), moved.max(axis=0), strict=True):
        low = low - family.support.is_discrete
        for _ in range(
            _BISECTIONS if not family.support.is_discrete else int(np.log2(np.nanmax(high - low, initial=1))) + 1
        ):
            # A wide bracket on a positive response is halved on the log scale.
            middle = np.where(low > 0, np.sqrt(np.abs(low * high)), (low + high) / 2)
            middle = np.floor((low + high) / 2) if family.support.is_discrete else middle
            is_below = weights @ distribution.cdf(np.tile(middle, len(nodes))).reshape(len(nodes), -1) < tail
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        found.append(high)
    return found
