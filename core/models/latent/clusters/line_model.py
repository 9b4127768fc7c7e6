"""The latent line of Zhang and Einbeck: x = alpha + beta z + Gamma v + error, where z takes one of a few values.

Responses are standardised and covariates whitened before they come here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.group_sums import sums_by
from core.numerics.k_means import k_means
from core.numerics.shares import mixed, shares_of
from core.numerics.special import HALF_LOG_TWO_PI
from core.numerics.threads import in_parallel

VarianceForm: TypeAlias = Literal["diagonal", "diagonal_by_component", "full", "full_by_component"]
StartMethod: TypeAlias = Literal["random", "short_run", "principal_component", "k_means"]
_SHORT_RUN = 5
_SETTLED_GAIN = 1e-3
_LEAST_VARIANCE = 1e-10
_ENTRIES_IN_A_BLOCK, _MOST_KEPT = 200_000, 30_000_000


class Expectation(NamedTuple):
    log_likelihood: float
    probabilities: Matrix
    moments: Matrix
    """For each component, the rows' cross product, weighted by their probabilities of it."""


@dataclass(frozen=True, eq=False)
class Line:
    coefficients: Matrix
    """The rows beta, alpha and then Gamma's, with a column for each response."""
    points: Vector
    weights: Vector
    roots: Matrix
    """For each component, the lower Cholesky factor of its precision."""

    @cached_property
    def contrasts(self) -> Matrix:
        """For each component, the map from a row of (1, v, x) to its residuals."""
        count, width = len(self.points), self.coefficients.shape[1]
        maps = np.empty((count, len(self.coefficients) - 1 + width, width))
        maps[:, :-width], maps[:, -width:] = -self.coefficients[1:], np.eye(width)
        maps[:, 0] -= np.outer(self.points, self.coefficients[0])
        return maps

    @cached_property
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
        if n_units >= self.n_units:
            return self
        keep = np.isin(self.units, generator.permutation(self.n_units)[:n_units])
        return replace(self, rows=self.rows[keep], units=np.unique(self.units[keep], return_inverse=True)[1])

    @cached_property
    def _pairs(self) -> tuple[Indices, ...]:
        return np.triu_indices(self.rows.shape[1])

    def _products_of(self, rows: slice) -> Matrix:
        """A unit's log density is linear in the sums of its rows' products. The first of them counts its rows."""
        columns, units = self.rows[rows].T.copy(), self.units[rows] - self.units[rows.start]
        products = columns[self._pairs[0]] * columns[self._pairs[1]]
        return products if units[-1] + 1 == len(units) else sums_by(products, units, units[-1] + 1)

    @cached_property
    def _blocks(self) -> list[Callable[[], Matrix]]:
        """The products of runs of whole units, which are kept if there is room."""
        count = len(self._pairs[0])
        edges = np.searchsorted(self.units, self.units[:: max(1, _ENTRIES_IN_A_BLOCK // count)])
        blocks = [partial(self._products_of, slice(*ends)) for ends in pairwise([*np.unique(edges), len(self.units)])]
        return list(map(cache, blocks)) if self.n_units * count <= _MOST_KEPT else list(blocks)

    def expectation(self, line: Line) -> Expectation:
        (first, second), whitenings = self._pairs, line.contrasts @ line.roots
        terms = (whitenings @ whitenings.mT)[:, first, second] * np.where(first == second, -0.5, -1)
        terms[:, 0] += np.log(np.einsum("kii->ki", line.roots)).sum(axis=1) - self.n_responses * HALF_LOG_TWO_PI
        log_weights = np.log(line.weights)[:, None]

        def of_block(block: Callable[[], Matrix]) -> tuple[float, Matrix, Matrix]:
            values, probabilities = mixed(terms @ (products := block()), log_weights)
            return values.sum(), probabilities, probabilities @ products.T

        values, probabilities, sums = zip(*in_parallel(of_block, self._blocks), strict=True)
        moments = np.empty((self.n_components, self.rows.shape[1], self.rows.shape[1]))
        moments[:, first, second] = moments[:, second, first] = sum(sums)
        return Expectation(float(sum(values)), np.hstack(probabilities), moments)

    @cached_property
    def _gram(self) -> Matrix:
        return np.asarray(self.rows.T @ self.rows)

    def improved(self, line: Line, most_iterations: int) -> Line:
        """By EM, with the line, the points and the variances maximised in turn."""
        given, width, reached = self.n_given, self.n_responses, -np.inf
        for _ in range(most_iterations):
            value, probabilities, moments = self.expectation(line)
            if value < reached + _SETTLED_GAIN:
                break
            # No component may be wholly empty.
            moments, precisions, reached = moments + 1e-12 * self._gram, line.precisions, value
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

    def is_degenerate(self, line: Line, found: Expectation) -> bool:
        """Whether a variance has vanished, or rests on too few rows."""
        needed = 1.5 * (self.n_responses + 1 if self.variance.startswith("full") else 2)
        is_small = self.n_variances > 1 and found.moments[:, 0, 0].min() < needed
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
        value, probabilities, moments = self.expectation(line)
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
