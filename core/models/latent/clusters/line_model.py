"""The latent line of Zhang and Einbeck: x = alpha + beta z + Gamma v + error, where z takes one of a few values.

Responses are standardised and covariates whitened before they come here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.k_means import k_means
from core.numerics.shares import mixed, shares_of
from core.numerics.special import HALF_LOG_TWO_PI

VarianceForm: TypeAlias = Literal["diagonal", "diagonal_by_component", "full", "full_by_component"]
StartMethod: TypeAlias = Literal["random", "short_run", "principal_component", "k_means"]
_SHORT_RUN = 5
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Line:
    coefficients: Matrix
    """The rows beta, alpha and then Gamma's, with a column for each response."""
    points: Vector
    weights: Vector
    roots: Matrix
    """For each component, the lower Cholesky factor of its precision."""

    @property
    def contrasts(self) -> Matrix:
        """For each component, the map from a row of (1, v, x) to its residuals."""
        count, width = len(self.points), self.coefficients.shape[1]
        maps = np.tile(np.vstack([-self.coefficients[1:], np.eye(width)]), (count, 1, 1))
        maps[:, 0] -= np.outer(self.points, self.coefficients[0])
        return maps

    @property
    def precisions(self) -> Matrix:
        return np.asarray(self.roots @ self.roots.transpose(0, 2, 1))

    def standardised(self, weights: Vector) -> "Line":
        """The same model, with points of mean 0 and variance 1 under `weights`, and a first beta that is positive."""
        centre = weights @ self.points
        scale = np.sqrt(weights @ (self.points - centre) ** 2) * (1 if self.coefficients[0, 0].real >= 0 else -1)
        beta, alpha, rest = self.coefficients[0], self.coefficients[1], self.coefficients[2:]
        coefficients = np.vstack([beta * scale, alpha + beta * centre, rest])
        return replace(self, coefficients=coefficients, points=(self.points - centre) / scale)


@dataclass(frozen=True, eq=False)
class LineModel:
    rows: Matrix
    """(1, v, x)."""
    units: Indices
    n_responses: int
    n_components: int
    variance: VarianceForm

    @property
    def n_given(self) -> int:
        return int(self.rows.shape[1]) - self.n_responses

    @property
    def n_units(self) -> int:
        return int(self.units[-1]) + 1

    @property
    def n_variances(self) -> int:
        return self.n_components if self.variance.endswith("by_component") else 1

    @cached_property
    def free(self) -> Mask:
        """The entries of a root that are estimated."""
        return (np.tri if self.variance.startswith("full") else np.eye)(self.n_responses, dtype=bool)

    @property
    def size(self) -> int:
        """Two more than the degrees of freedom, as the points' origin and unit are arbitrary."""
        return (
            (self.n_given + 1) * self.n_responses + 2 * self.n_components - 1 + self.n_variances * int(self.free.sum())
        )

    def sample(self, n_units: int, generator: np.random.Generator) -> "LineModel":
        keep = np.isin(self.units, generator.permutation(self.n_units)[:n_units])
        return replace(self, rows=self.rows[keep], units=np.unique(self.units[keep], return_inverse=True)[1])

    def posterior(self, line: Line) -> tuple[float, Matrix]:
        constants = np.log(np.einsum("kii->ki", line.roots)).sum(axis=1) - self.n_responses * HALF_LOG_TWO_PI
        densities = np.empty((self.n_components, self.n_units))
        for own, whitening, constant in zip(densities, line.contrasts @ line.roots, constants, strict=True):
            residuals = self.rows @ whitening
            own[:] = np.bincount(self.units, constant - np.einsum("nm,nm->n", residuals, residuals) / 2)
        values, probabilities = mixed(densities, np.log(line.weights)[:, None])
        return float(values.sum()), probabilities

    def moments(self, probabilities: Matrix) -> Matrix:
        return np.array([(self.rows.T * own[self.units]) @ self.rows for own in probabilities])

    def improved(self, line: Line, iterations: int) -> Line:
        """By EM, with the line, the points and the variances maximised in turn."""
        given, width = self.n_given, self.n_responses
        for _ in range(iterations):
            probabilities = self.posterior(line)[1]
            moments, precisions = self.moments(probabilities + 1e-12), line.precisions
            lifts = np.tile(np.eye(given + 1, given, -1), (self.n_components, 1, 1))
            lifts[:, 0, 0] = line.points
            grams = lifts @ moments[:, :given, :given] @ lifts.transpose(0, 2, 1)
            left = np.einsum("kab,kij->aibj", grams, precisions).reshape((given + 1) * width, -1)
            right = (lifts @ moments[:, :given, given:] @ precisions).sum(axis=0)
            line = replace(line, coefficients=np.linalg.solve(left, right.ravel()).reshape(given + 1, width))
            pulls, counts = precisions @ line.coefficients[0], moments[:, 0, 0]
            residuals = (moments[:, :1] @ line.contrasts)[:, 0] / counts[:, None]
            line = replace(
                line, points=line.points + np.sum(residuals * pulls, axis=1) / (pulls @ line.coefficients[0])
            )
            scatters = line.contrasts.transpose(0, 2, 1) @ moments @ line.contrasts
            variances = (
                scatters / counts[:, None, None] if self.n_variances > 1 else scatters.sum(axis=0) / counts.sum()
            )
            roots = np.linalg.cholesky(np.linalg.inv(variances * (self.free | self.free.T)))
            weights = probabilities.mean(axis=1) + 1e-12
            line = replace(line, weights=weights, roots=np.broadcast_to(roots, precisions.shape)).standardised(weights)
        return line

    def start(self, method: StartMethod, generator: np.random.Generator) -> Line:
        """The four ways of Zhang and Einbeck (2024)."""
        if method == "short_run":
            return replace(self, variance="diagonal").improved(self.start("random", generator), _SHORT_RUN)
        given, x, count = self.rows[:, : self.n_given], self.rows[:, self.n_given :], self.n_components
        fixed = np.linalg.lstsq(given, x)[0]
        residuals = x - given @ fixed
        axis = np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        beta = axis if method == "principal_component" else residuals[generator.integers(len(x))]
        points, weights = generator.standard_normal(count), np.full(count, 1 / count)
        if method == "k_means":
            scores = np.bincount(self.units, residuals @ axis) / np.bincount(self.units)
            centres, labels = k_means(scores[:, None], count, generator)
            if len(centres) == count:
                beta, points, weights = axis, centres[:, 0], np.bincount(labels) / len(labels)
        return Line(np.vstack([beta, fixed]), points, weights, np.tile(count * np.eye(self.n_responses), (count, 1, 1)))

    def is_degenerate(self, line: Line, probabilities: Matrix) -> bool:
        """Whether a variance has vanished, or rests on too few rows."""
        needed = 1.5 * (self.n_responses + 1 if self.variance.startswith("full") else 2)
        is_small = self.n_variances > 1 and (probabilities @ np.bincount(self.units)).min() < needed
        return bool(is_small or np.linalg.eigvalsh(line.precisions).max() > 1 / _LEAST_VARIANCE)

    def packed(self, line: Line) -> Vector:
        line = line.standardised(np.full(self.n_components, 1 / self.n_components))
        roots, diagonal = line.roots[: self.n_variances].copy(), np.eye(self.n_responses, dtype=bool)
        roots[:, diagonal] = np.log(roots[:, diagonal])
        odds = np.log(line.weights[1:] / line.weights[0])
        return np.concatenate([line.coefficients.ravel(), line.points, odds, roots[:, self.free].ravel()])

    def unpacked(self, packed: Vector) -> Line:
        count, width = self.n_components, self.n_responses
        coefficients, points, odds, entries = np.split(
            packed, np.cumsum([(self.n_given + 1) * width, count, count - 1])
        )
        roots, diagonal = np.zeros((count, width, width), packed.dtype), np.eye(width, dtype=bool)
        roots[:, self.free] = entries.reshape(self.n_variances, -1)
        roots[:, diagonal] = np.exp(roots[:, diagonal])
        return Line(coefficients.reshape(-1, width), points, shares_of(odds), roots)

    def slopes(self, packed: Vector) -> tuple[float, Vector]:
        """A penalty, which is zero at the maximum, gives the points a plain mean of 0 and a mean square of 1."""
        line, diagonal = self.unpacked(packed), np.eye(self.n_responses, dtype=bool)
        value, probabilities = self.posterior(line)
        moments = self.moments(probabilities)
        crossed = moments @ line.contrasts
        pulls = crossed[:, : self.n_given] @ line.precisions
        roots = -line.contrasts.transpose(0, 2, 1) @ crossed @ line.roots
        roots[:, diagonal] = roots[:, diagonal] * line.roots[:, diagonal] + moments[:, 0, :1]
        shift, stretch = line.points.mean(), np.square(line.points).mean() - 1
        gauge = self.n_units * (shift + 2 * stretch * line.points) / self.n_components
        parts = [
            line.points @ pulls[:, 0],
            pulls.sum(axis=0).ravel(),
            pulls[:, 0] @ line.coefficients[0] - gauge,
            (probabilities.sum(axis=1) - self.n_units * line.weights)[1:],
            (roots if self.n_variances > 1 else roots.sum(axis=0, keepdims=True))[:, self.free].ravel(),
        ]
        return value - self.n_units * (shift**2 + stretch**2) / 2, np.concatenate(parts)
