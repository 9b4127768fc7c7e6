"""The fused group lasso's search among the partitions of factors' levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.selection.columns import Columns
from core.estimators.selection.paths.fusion import Levels
from core.estimators.selection.paths.solver import Solver, not_converged
from core.estimators.selection.paths.sparsity import Sparsity, jittered


@dataclass(frozen=True, eq=False)
class Partitions:
    columns: Columns
    """Standardised, and in their own order."""
    factors: Sequence[Levels]
    prices: Sequence[float]

    def fits(self, solver: Solver, level: float, *, tight: bool) -> list[tuple[Vector, float, int]]:
        """For each price, the best partition in a greedy chain of merges: its exact fit, value and count."""
        coefficients, penalty = solver.coefficients, solver.penalty
        if not isinstance(penalty, Sparsity):
            raise TypeError("Levels are fused under a group lasso")
        support = penalty.support(coefficients)
        places = np.argsort(solver.working)[np.searchsorted(np.sort(solver.working), support)]
        curvature = solver.information(fresh=True)[np.ix_(places, places)]
        curvature = curvature + level * penalty.derivatives(coefficients, support)[1]
        factor, covariance = jittered(curvature), np.zeros((len(coefficients), len(coefficients)))
        covariance[np.ix_(support, support)] = factor.inverse().matrix if factor else np.eye(len(support))
        chain = merge_chain(coefficients, covariance, list(self.factors))
        losses, pairs = np.array([self._costs(labels, coefficients, curvature, support) for labels in chain]).T
        chosen = [int(np.argmin(losses + price * pairs)) for price in self.prices]
        fits = {at: self._fit(chain[at], solver, penalty, level, tight=tight) for at in set(chosen)}
        return [fits[at] for at in chosen]

    def _costs(self, labels: Indices, at: Vector, curvature: Matrix, support: Indices) -> tuple[float, float]:
        members = (labels[support] == np.unique(labels[labels >= 0])[:, None]).astype(float)
        pulled = curvature @ at[support]
        factor = jittered(members @ curvature @ members.T)
        kept = (members @ pulled) @ factor.solve(members @ pulled) if factor else 0.0
        return float(at[support] @ pulled - kept) / 2, sum(each.n_unequal(labels) for each in self.factors)

    def _fit(
        self, labels: Indices, like: Solver, penalty: Sparsity, level: float, *, tight: bool
    ) -> tuple[Vector, float, int]:
        labels = np.where(penalty.unscreened, np.arange(len(labels)), labels)
        sets = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
        merged, roots = self.columns.combined(sets), np.sqrt([len(members) for members in sets])
        # With each merged column divided by the root of its size, the penalty is again a group lasso.
        merged.values[:] /= roots[:, None]
        first = np.array([members[0] for members in sets], np.intp)
        solver = Solver(like.likelihood, merged, penalty.take(first), like.total)
        if not (solver.solve(np.inf) and solver.solve(level, tight=tight)):
            raise not_converged()
        coefficients = np.zeros(len(labels))
        for members, value in zip(sets, solver.coefficients / roots, strict=True):
            coefficients[members] = value
        return coefficients, solver.value, int(np.count_nonzero(solver.coefficients))


def merge_chain(coefficients: Vector, covariance: Matrix, factors: list[Levels]) -> list[Indices]:
    """Ever coarser sets of equal columns, as labels; -1 marks the columns that are 0.

    Each step makes the merge that loses least, by a quadratic approximation, for each difference that it removes.
    `covariance` is the inverse curvature of the objective, and 0 for the columns that are 0.
    """
    labels = np.where(coefficients != 0, np.arange(len(coefficients)), -1)
    # A last coefficient, fixed at 0, stands for every reference level.
    coefficients, covariance = np.append(coefficients, 0.0), np.pad(covariance, (0, 1))
    chain = [labels]
    while True:
        options = [_cheapest_merge(coefficients, covariance, factor, labels) for factor in factors]
        price, kept, merged = min(options, default=(np.inf, 0, 0))
        if price == np.inf:
            return chain
        shared = covariance[kept] - covariance[merged]
        gain = shared / max(shared[kept] - shared[merged], 1e-300)
        coefficients = coefficients - gain * (coefficients[kept] - coefficients[merged])
        covariance = covariance - np.outer(gain, shared)
        chain.append(labels := np.where(labels == merged, kept, labels))


def _cheapest_merge(
    coefficients: Vector, covariance: Matrix, factor: Levels, labels: Indices
) -> tuple[float, int, int]:
    own = np.append(-1, labels[factor.columns])
    sets = np.unique(own)
    members = own == sets[:, None]
    removed = np.triu(members @ factor.pairs @ members.T, 1)
    block = covariance[np.ix_(sets, sets)]
    variances = np.maximum(block.diagonal() + block.diagonal()[:, None] - 2 * block, 1e-300)
    losses = (coefficients[sets] - coefficients[sets, None]) ** 2 / variances
    prices = np.divide(losses, removed, out=np.full(losses.shape, np.inf), where=removed > 0)
    first, second = np.unravel_index(prices.argmin(), prices.shape)
    return float(prices[first, second]), int(sets[first]), int(sets[second])
