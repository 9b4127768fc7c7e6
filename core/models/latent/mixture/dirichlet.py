"""The Dirichlet distribution as a component of a mixture, and divergences between such mixtures."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.models.latent.likelihood.emission import Emission, StateTerms
from core.numerics.group_sums import sums_by


def log_normaliser(concentrations: Matrix) -> Vector:
    return np.asarray(special.gammaln(concentrations.sum(axis=-1)) - special.gammaln(concentrations).sum(axis=-1))


def mean_logs(concentrations: Matrix) -> Matrix:
    return np.asarray(special.digamma(concentrations) - special.digamma(concentrations.sum(axis=-1, keepdims=True)))


@dataclass(frozen=True, eq=False)
class DirichletEmission(Emission):
    """Its coefficients are the logarithms of the concentrations."""

    logs: Matrix
    """Of the shares, of shape (parts, rows)."""

    @property
    def transform(self) -> Matrix:
        return np.eye(self.size)

    @property
    def can_collapse(self) -> bool:
        return True

    @property
    def entries_a_row(self) -> int:
        return self.size

    @property
    def n_values(self) -> int:
        return self.size - 1

    def at(self, coefficients: Matrix) -> StateTerms:
        return _DirichletTerms(self, np.exp(coefficients))

    def start(self) -> Vector:
        """By moments."""
        shares = np.exp(self.logs.T)
        means = shares.mean(axis=0)
        precision = (means @ (1 - means)) / max(shares.var(axis=0).sum(), 1e-12) - 1
        return np.asarray(np.log(means * max(precision, 0.01)))

    def level(self, coefficients: Vector) -> float:
        return float(special.softmax(coefficients)[0])

    def with_rows(self, rows: Indices) -> Self:
        return replace(self, logs=self.logs.take(rows, axis=1))


class _DirichletTerms(StateTerms):
    def __init__(self, emission: DirichletEmission, concentrations: Matrix) -> None:
        self._emission, self._concentrations, self._expected = emission, concentrations, mean_logs(concentrations)
        values = (concentrations - 1) @ emission.logs
        values += log_normaliser(concentrations)[:, None]
        self.log_density = emission.by_unit(values)

    def gradient(self, weights: Matrix) -> Matrix:
        by_row = self._emission.by_row(weights)
        observed = by_row @ self._emission.logs.T
        return np.asarray(self._concentrations * (observed - by_row.sum(axis=1, keepdims=True) * self._expected))

    def information(self, weights: Matrix, *, safe: bool = False) -> Matrix:
        alpha, identity = self._concentrations[:, :, None], np.eye(self._emission.size)
        expected = identity * special.zeta(2, alpha) - special.zeta(2, alpha.sum(axis=1, keepdims=True))
        expected *= alpha * alpha.mT * (weights @ self._emission.counts)[:, None, None]
        return np.asarray(expected if safe else expected - identity * self.gradient(weights)[:, None])

    def add_scores(self, units: slice, out: Matrix, column: int) -> None:
        emission, rows = self._emission, self._emission.rows_of(units)
        totals = sums_by(emission.logs[:, rows], emission.units[rows] - units.start, out.shape[2])
        residuals = totals - self._expected[:, :, None] * emission.counts[units]
        out[:, column : column + emission.size] += self._concentrations[:, :, None] * residuals

    def features(self) -> Matrix:
        emission = self._emission
        return np.asarray(emission.by_unit(np.exp(emission.logs / 2)) / np.maximum(emission.counts, 1))


@dataclass(frozen=True, eq=False)
class DirichletMixture:
    weights: Vector
    concentrations: Matrix
    """Of shape (components, parts)."""

    def log_density(self, logs: Matrix) -> Vector:
        by_component = logs @ (self.concentrations - 1).T + log_normaliser(self.concentrations)
        return np.asarray(special.logsumexp(by_component, axis=1, b=self.weights))

    def draw_logs(self, count: int, generator: np.random.Generator) -> Matrix:
        """The logarithms of the shares, as a share with a small concentration can underflow."""
        alpha = self.concentrations[generator.choice(len(self.weights), count, p=self.weights)]
        return np.asarray(special.log_softmax(np.log(generator.gamma(alpha + 1)) - generator.exponential(1 / alpha), 1))

    def component_divergences(self, other: "DirichletMixture") -> Matrix:
        """KL(own component a || the other's component b), exactly."""
        own, theirs = self.concentrations, other.concentrations
        gaps = np.einsum("abd,ad->ab", own[:, None] - theirs, mean_logs(own))
        return np.asarray(np.maximum(log_normaliser(own)[:, None] - log_normaliser(theirs) + gaps, 0))

    def divergence(self, other: "DirichletMixture") -> float:
        """KL(self || other), by the variational approximation of Hershey and Olsen (2007)."""
        near = special.logsumexp(-self.component_divergences(self), axis=1, b=self.weights)
        far = special.logsumexp(-self.component_divergences(other), axis=1, b=other.weights)
        return float(self.weights @ (near - far))

    def simulated_divergence(self, other: "DirichletMixture", count: int, generator: np.random.Generator) -> Vector:
        """The estimate and its standard error."""
        logs = self.draw_logs(count, generator)
        ratios = self.log_density(logs) - other.log_density(logs)
        return np.array([ratios.mean(), ratios.std() / np.sqrt(count)])
