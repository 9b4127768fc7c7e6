"""The geometric integer autoregression in a random environment (Laketa, 2019).

In the environment j, coming from i, X_n = alpha_j * X_(n-k) + e(i, j), where the lag k has the probability phi_k.
`alpha * x` sums x geometric counts of mean alpha. The innovation e is geometric, of mean alpha_j with the probability
w = alpha_j mu_i / (mu_j - alpha_j) and else of mean mu_j, which makes X_n geometric with the mean mu_j.

The lags that may be used depend on how long the last environment has lasted. The environment and that length together
are a Markov chain, so the forward algorithm gives the exact likelihood whether or not the environment is seen.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.gradient_fit import jacobian
from core.numerics import markov
from core.numerics.compiled import kernel
from core.numerics.shares import shares_of


class InarParameters(NamedTuple):
    means: Vector
    thinning: Vector
    switching: Matrix
    """w, by the environments (from, to)."""
    lags: Matrix
    """phi, by the environment, the length of the last run less 1, and the lag less 1."""
    moves: Matrix

    def flat(self) -> Vector:
        return np.concatenate([part.reshape(*self.means.shape[:-1], -1) for part in self], axis=-1)


@dataclass(frozen=True, eq=False)
class Inar:
    x: Vector
    bounds: Indices
    """Of the stretches of consecutive counts."""
    environment: Indices
    """Of each count; -1 where hidden."""
    orders: list[int]
    is_gradual: bool
    is_shared: bool
    is_ordered: bool
    """Whether the means rise with the environment's number."""

    @property
    def count(self) -> int:
        return len(self.orders)

    @property
    def longest(self) -> int:
        return max(self.orders)

    @cached_property
    def mixings(self) -> list[tuple[int, int]]:
        """Each environment and order above 1 that has its own lag probabilities."""
        pairs = [(state, order) for state, most in enumerate(self.orders) for order in range(2, most + 1)]
        return [(state, order) for state, order in pairs if self.is_gradual or order == self.orders[state]]

    @cached_property
    def _sizes(self) -> list[int]:
        lags = [order - 1 for _, order in self.mixings]
        return [self.count, 1 if self.is_shared else self.count, self.count * (self.count - 1), *lags]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def thinning_places(self) -> Indices:
        """Each environment's thinning among the free parameters."""
        return self.count + np.arange(self.count) * (not self.is_shared)

    def natural(self, free: Matrix) -> InarParameters:
        """Leading axes hold several points, which differ in their imaginary parts alone."""
        leading, count = free.shape[:-1], self.count
        levels, odds, moving, *mixing = (free[..., a:b] for a, b in pairwise(accumulate(self._sizes, initial=0)))
        means = self.x.mean() * (np.cumsum(np.exp(levels), axis=-1) if self.is_ordered else np.exp(levels))
        ranked = means.real.reshape(-1, count)[0].argsort()
        # Above this limit the innovation after the largest mean would need a probability above 1.
        limits = means / (1 + means[..., ranked[-1:]])
        thinning = (limits[..., [ranked[0]] * count] if self.is_shared else limits) / (1 + np.exp(-odds))
        lags = np.zeros((*leading, count, self.longest, self.longest), free.dtype)
        lags[..., 0] = 1
        for (state, order), own in zip(self.mixings, mixing, strict=True):
            lags[..., state, order - 1 :, :order] = shares_of(own)[..., None, :]
        origin, target = np.indices((count, count))
        moves = shares_of(moving.reshape(*leading, count, count - 1))[..., origin, (target - origin) % count]
        switching = means[..., :, None] * (thinning / (means - thinning))[..., None, :]
        return InarParameters(means, thinning, switching, lags, moves)

    def start(self, means: Vector, staying: float) -> Vector:
        steps = np.diff(means, prepend=0) if self.is_ordered else means
        free = np.zeros(self.size)
        free[: self.count] = np.log(np.maximum(steps / self.x.mean(), 0.02))
        first = sum(self._sizes[:2])
        free[first : first + self._sizes[2]] = math.log((1 - staying) / staying / max(self.count - 1, 1))
        return free

    def slopes(self, free: Vector) -> tuple[float, Vector]:
        likelihood = InarLikelihood(self, self.natural(free))
        return likelihood.value, likelihood.gradient().flat() @ jacobian(lambda at: self.natural(at).flat(), free)

    @cached_property
    def is_first(self) -> Mask:
        return np.isin(np.arange(len(self.x) + 1), self.bounds)

    @cached_property
    def lagged(self) -> Matrix:
        """For each lag and step t, the count that step t + 1 would thin."""
        return np.array([np.roll(self.x, lag) for lag in range(self.longest)])

    @cached_property
    def pairs(self) -> tuple[Matrix, Indices]:
        """The distinct (thinned count, next count), and which of them each lag and step has."""
        base = self.x.max() + 1
        distinct, which = np.unique(self.lagged * base + np.roll(self.x, -1), return_inverse=True)
        return np.column_stack(np.divmod(distinct, base)), which.reshape(self.lagged.shape)

    @cached_property
    def successors(self) -> Indices:
        """The chain's next state, by the environment, the length of its run less 1, and the next environment."""
        origin, run, target = np.indices((self.count, self.longest, self.count))
        return np.asarray(target * self.longest + np.where(origin == target, np.minimum(run + 1, self.longest - 1), 0))

    def simulate(
        self, parameters: InarParameters, last: Vector, shape: tuple[int, int], generator: np.random.Generator
    ) -> tuple[Matrix, Matrix]:
        """Means and counts of the shape (steps ahead, paths), from the probabilities `last` of the chain's states."""
        states, recent = generator.choice(len(last), shape[1], p=last), np.tile(self.lagged[:, -1], (shape[1], 1))
        means, counts, paths = np.empty(shape), np.empty(shape), np.arange(shape[1])
        for ahead in range(shape[0]):
            origin, run = np.divmod(states, self.longest)
            target = _drawn(parameters.moves[origin], generator)
            thinned = recent[paths, _drawn(parameters.lags[target, run], generator)]
            alpha, mean = parameters.thinning[target], parameters.means[target]
            innovation = np.where(generator.random(shape[1]) < parameters.switching[origin, target], alpha, mean)
            means[ahead] = mean + alpha * (thinned - parameters.means[origin])
            counts[ahead] = generator.poisson(generator.gamma(thinned, alpha) + generator.exponential(innovation))
            recent, states = np.column_stack([counts[ahead], recent[:, :-1]]), self.successors[origin, run, target]
        return means, counts


def _drawn(probabilities: Matrix, generator: np.random.Generator) -> Indices:
    return np.asarray((generator.random((len(probabilities), 1)) >= probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1))


class InarLikelihood:
    """Axes are i (the environment), r (its run), j (the next environment), k (the lag) and t (the step)."""

    def __init__(self, model: Inar, parameters: InarParameters) -> None:
        self.model, self.parameters = model, parameters
        distinct, which = model.pairs
        pieces = _thinned(distinct, parameters.means, parameters.thinning)
        # Each pair is scaled by its largest density, and then each step by that of its lags' pairs.
        is_last, firsts, pair_tops = model.is_first[1:], model.bounds[:-1], pieces[:2].max(axis=(0, 1))
        tops = pair_tops[which].max(axis=0)
        scaled = np.exp(pieces[:2] - pair_tops).take(which, axis=2) * np.exp(pair_tops[which] - tops)
        scaled[..., is_last], tops[is_last] = 1, 0
        (self._own, self._thin), self._survivors = scaled, pieces[2].take(which, axis=1)
        switching = parameters.switching[:, :, None, None]
        self._by_lag = (1 - switching) * self._own + switching * self._thin
        self._densities = (parameters.lags @ self._by_lag).swapaxes(1, 2) + 1e-300
        size, allowed = (
            model.count * model.longest,
            (model.environment < 0) | (model.environment == np.arange(model.count)[:, None]),
        )
        self.moves = np.zeros((size, size, len(model.x)))
        self._places = np.arange(size).reshape(model.count, model.longest, 1), model.successors
        self.moves[self._places] = self._densities * parameters.moves[:, None, :, None]
        marginal = model.x[firsts, None] * np.log(parameters.means) - (model.x[firsts, None] + 1) * np.log1p(
            parameters.means
        )
        self.initial = np.zeros((len(firsts), size))
        self.initial[:, :: model.longest] = np.exp(marginal - marginal.max(axis=1, keepdims=True)) / model.count
        self._allowed = np.repeat(allowed, model.longest, axis=0).astype(float)
        self.filtered = self._allowed.copy()
        value = markov.forward(self.filtered, self.moves, model.bounds, self.initial)
        self.value = float(value + tops.sum() + marginal.max(axis=1).sum())

    @cached_property
    def _smoothed(self) -> tuple[Matrix, Matrix]:
        return markov.backward(self.filtered, self.moves, self.model.is_first)

    @property
    def probabilities(self) -> Matrix:
        """Of the environments, given all counts."""
        return np.asarray(self._smoothed[0].reshape(self.model.count, self.model.longest, -1).sum(axis=1))

    def viterbi(self) -> Indices:
        with np.errstate(divide="ignore"):
            path = markov.viterbi(np.log(self._allowed), self.moves, self.model.bounds, self.initial)
        return np.asarray(path // self.model.longest)

    def one_step_means(self) -> Vector:
        """Given the earlier counts and environments. The first of a stretch has none."""
        means, thinning, _, lags, moves = self.parameters
        thinned = np.einsum("jrk,kt->rjt", lags, self.model.lagged) - means[:, None, None, None]
        given = means[:, None] + thinning[:, None] * thinned
        expected = np.einsum("irt,ij,irjt->t", self.filtered.reshape(*given.shape[:2], -1), moves, given)
        return np.where(self.model.is_first[:-1], np.nan, np.roll(expected, 1))

    def gradient(self) -> InarParameters:
        """In each natural parameter, by Fisher's identity."""
        model, (means, thinning, switching, lags, moves) = self.model, self.parameters
        flows = self._smoothed[1][self._places]
        pulls = flows / self._densities
        by_lag = lags.mT @ pulls.swapaxes(1, 2)
        own = np.einsum("ijkt,ij->jkt", by_lag, 1 - switching) * self._own
        thin = np.einsum("ijkt,ij->jkt", by_lag, switching) * self._thin
        following, alpha, mu = np.roll(model.x, -1), thinning[:, None, None], means[:, None, None]
        by_alpha = own * (self._survivors - alpha * model.lagged) + thin * (following - alpha * (model.lagged + 1))
        firsts = model.bounds[:-1]
        by_mean = (own * (following - self._survivors - mu)).sum(axis=(1, 2))
        by_mean += np.sum(self.probabilities[:, firsts] * (model.x[firsts] - means[:, None]), axis=1)
        return InarParameters(
            by_mean / (means * (1 + means)),
            by_alpha.sum(axis=(1, 2)) / (thinning * (1 + thinning)),
            np.einsum("ijkt,jkt->ij", by_lag, self._thin - self._own),
            (pulls.swapaxes(1, 2) @ self._by_lag.mT).sum(axis=0),
            flows.sum(axis=(1, 3)) / moves,
        )


@kernel
def _thinned(pairs: Matrix, means: Vector, thinning: Vector) -> Matrix:
    """For each environment and pair (y, x): log P(alpha * y + e = x) when e has the mean mu, the same when it has the
    mean alpha, and the mean of alpha * y given the first."""
    out = np.zeros((3, len(means), len(pairs)))
    for state in range(len(means)):
        mu, alpha = means[state], thinning[state]
        ratio = alpha / (1 + alpha) * (1 + mu) / mu
        for at in range(len(pairs)):
            y, x = pairs[at, 0], pairs[at, 1]
            term, total, moment, scale = 1.0, 1.0, 0.0, 0.0
            for survivors in range(1, int(x) + 1):
                term *= ratio * (y + survivors - 1) / survivors
                total, moment = total + term, moment + survivors * term
                if total > 1e100:
                    term, total, moment, scale = term / total, 1.0, moment / total, scale + math.log(total)
                if term < 1e-18 * total:
                    break
            geometric = x * math.log(mu) - (x + 1) * math.log1p(mu)
            out[0, state, at] = scale + math.log(total) + geometric - y * math.log1p(alpha)
            choose = math.lgamma(x + y + 1) - math.lgamma(x + 1) - math.lgamma(y + 1)
            out[1, state, at] = choose + x * math.log(alpha) - (x + y + 1) * math.log1p(alpha)
            out[2, state, at] = moment / total
    return out
