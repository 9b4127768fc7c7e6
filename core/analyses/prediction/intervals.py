"""The interval that holds a new response, allowing for what is unknown about its predictors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from core.analyses.prediction.predictive import MILD, Mixture
from core.arrays import Indices, Matrix, Vector
from core.likelihoods.family import Distribution
from core.likelihoods.links import IDENTITY
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.numerics.wald import critical_value

_NEGLIGIBLE, _SHARPEST, _MOST_STEPS = 0.03, 4.0, 120


def prediction_interval(outcome: FamilyOutcome, at: Evaluated, covariances: Matrix, level: float) -> Matrix:
    """The two ends of the central interval. For least squares, that of R's `predict.lm`."""
    family, centre = outcome.family, at.predictors
    if outcome.is_glm and family.name == "gaussian" and family.model_links[0] is IDENTITY:
        mean, sigma = outcome.values(at, centre)
        return np.asarray(
            mean + np.outer([-1, 1], critical_value(level, at.df) * np.sqrt(sigma**2 + covariances[0, 0]))
        )
    responses, tails = _Responses(outcome, at, covariances), [(1 - level) / 2, (1 + level) / 2]
    plain = responses.distribution(centre, np.arange(centre.shape[1]))
    ends = np.array([plain.ppf(tail) for tail in tails])
    sharpness = responses.sharpness(ends)
    for least, most in ((_NEGLIGIBLE, MILD), (MILD, np.inf)):
        if len(rows := np.flatnonzero((sharpness > least) & (sharpness <= most))):
            mixture = Mixture(centre[:, rows], covariances[..., rows], min(sharpness[rows].max(), _SHARPEST))
            weights, nodes = map(np.array, zip(*mixture.nodes(), strict=True))
            mixed = _Mixed(responses, rows, weights, nodes.transpose(1, 0, 2))
            for tail, end in zip(tails, ends, strict=True):
                end[rows] = mixed.least_count(tail, end[rows]) if family.support.is_discrete else mixed.root(tail)
    return ends


@dataclass(frozen=True, eq=False)
class _Responses:
    outcome: FamilyOutcome
    at: Evaluated
    covariances: Matrix

    def distribution(self, predictors: Matrix, rows: Indices) -> Distribution:
        own = self.at if self.at.weights is None else replace(self.at, weights=self.at.weights[rows])
        return self.outcome.family.distribution(*self.outcome.values(own, predictors))

    @property
    def spreads(self) -> Matrix:
        return np.asarray(np.sqrt(np.maximum(np.einsum("kkn->kn", self.covariances), 0)))

    def sharpness(self, ends: Matrix) -> Vector:
        """How far a standard deviation of each predictor moves the normal score of an end, in all."""
        rows, total = np.arange(ends.shape[1]), np.zeros(ends.shape)
        for move in np.eye(len(self.covariances))[:, :, None] * self.spreads:
            sides = [self.distribution(self.at.predictors + side * move, rows) for side in (-1, 1)]
            down, up = (_normal_scores(np.array([each.cdf(end) for end in ends])) for each in sides)
            total += np.abs(up - down) / 2
        return np.asarray(np.fmax(*total))


@dataclass(frozen=True, eq=False)
class _Mixed:
    """The responses of `rows`, mixed over `nodes` of shape (K, nodes, rows)."""

    responses: _Responses
    rows: Indices
    weights: Vector
    nodes: Matrix

    def cdf(self, y: Vector, chosen: Indices) -> Vector:
        count, predictors = len(self.weights), self.nodes[:, :, chosen].reshape(len(self.nodes), -1)
        distribution = self.responses.distribution(predictors, np.tile(self.rows[chosen], count))
        return np.asarray(self.weights @ distribution.cdf(np.tile(y, count)).reshape(count, -1))

    def least_count(self, tail: float, guess: Vector) -> Vector:
        """By steps from `guess` that double until they pass the answer, and then halve."""
        low, high = np.full(len(guess), -1.0), np.full(len(guess), np.inf)
        trial, unsettled = guess.copy(), np.arange(len(guess))
        for step in 2.0 ** np.arange(_MOST_STEPS):
            is_reached = self.cdf(trial[unsettled], unsettled) >= tail
            high[unsettled[is_reached]], low[unsettled[~is_reached]] = (
                trial[unsettled[is_reached]],
                trial[unsettled[~is_reached]],
            )
            if not len(unsettled := np.flatnonzero((high - low > 1) & (low < 2**52))):
                break
            middle = np.floor((low + high) / 2)
            trial = np.where(np.isinf(high), low + step, np.where(low < 0, np.maximum(high - step, middle), middle))
        return high

    def root(self, tail: float) -> Vector:
        """Between the ends at distant predictors: all moved together, and the first against the others."""
        responses, rows = self.responses, self.rows
        reach = 4 * responses.spreads[:, rows]
        moves = [reach, np.vstack([reach[:1], -reach[1:]])][: len(reach)]
        centre = responses.at.predictors[:, rows]
        far = [responses.distribution(centre + side * move, rows).ppf(tail) for move in moves for side in (-1, 1)]
        low, high = np.min(far, axis=0), np.max(far, axis=0)
        # A positive response may span many orders of magnitude.
        is_logged = low > 0

        def natural(x: Vector, chosen: Indices) -> Vector:
            return np.where(is_logged[chosen], np.exp(x), x)

        def excess(x: Vector, chosen: Indices) -> Vector:
            return np.asarray(_normal_scores(self.cdf(natural(x, chosen), chosen)) - special.ndtri(tail))

        every, bracket = np.arange(len(rows)), np.where(is_logged, np.log([low, high]), [low, high])
        found = elementwise.find_root(excess, tuple(bracket), args=(every,), tolerances={"fatol": 1e-6, "xrtol": 1e-10})
        return np.where(found.success, natural(found.x, every), np.where(found.f_bracket[0] >= 0, low, high))


def _normal_scores(probabilities: Matrix) -> Matrix:
    return np.asarray(special.ndtri(np.clip(probabilities, 1e-15, 1 - 1e-15)))
