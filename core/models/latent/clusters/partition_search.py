"""The search for the most probable partition under a normal Dirichlet process mixture.

Points come in coordinates where clusters have unit variances, and their means have the variances `spreads` around 0.
A cluster of n points with the sum S adds log(alpha) + log (n - 1)! + sum(t S**2 / (1 + n t) - log(1 + n t)) / 2 to the
log posterior, where t are the spreads.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.cluster import vq

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.k_means import k_means
from core.progress import Run

MOST_EXACT, MOST_CLUSTERS = 20_000, 200
_COARSE_CUTS, _SWEEPS, _SAMPLED, _PATIENCE = 4000, 30, 5000, 3


@dataclass(frozen=True, eq=False)
class PartitionSearch:
    points: Matrix
    spreads: Vector
    log_concentration: float

    def size_terms(self, sizes: Vector) -> Vector:
        shrinkage = np.log1p(np.multiply.outer(sizes, self.spreads)).sum(axis=-1)
        return np.asarray(self.log_concentration + special.gammaln(np.maximum(sizes, 1)) - shrinkage / 2)

    def cluster_scores(self, sizes: Vector, sums: Matrix) -> Vector:
        fit = (np.square(sums) * self.spreads / (1 + np.multiply.outer(sizes, self.spreads))).sum(axis=-1)
        return np.asarray(self.size_terms(sizes) + fit / 2)

    def totals(self, labels: Indices) -> tuple[Vector, Matrix]:
        return np.bincount(labels), np.column_stack([np.bincount(labels, column) for column in self.points.T])

    def score(self, labels: Indices) -> float:
        return float(self.cluster_scores(*self.totals(labels)).sum())

    def on_a_line(self, run: Run) -> Indices:
        """The clusters are intervals (Rajkowski, 2019, Proposition 1), so dynamic programming finds the best.

        Beyond `MOST_EXACT` points it cuts on a grid first, and then anywhere near the cuts found, until they stay.
        """
        order, count = np.argsort(self.points[:, 0], kind="stable"), len(self.points)
        values = self.points[order, 0]
        sums, terms = np.append(0, np.cumsum(values)), self.size_terms(np.arange(count + 1.0))
        stride = 1 if count <= MOST_EXACT else count // _COARSE_CUTS
        widest = np.argsort(np.diff(values))[-_COARSE_CUTS // 4 :] + 1
        grid = np.unique(np.concatenate([np.arange(0, count, stride), widest, [count]]))
        cuts, previous = _best_cuts(grid, sums, terms, self.spreads[0]), grid[:0]
        while stride > 1 and not np.array_equal(cuts, previous):
            run.progress(0.8, "refining cuts")
            reach = max(1, min(2 * stride, _COARSE_CUTS // len(cuts)))
            near = (
                np.clip(np.add.outer(cuts, np.arange(-reach, reach + 1)), 0, count)
                if len(cuts) < _COARSE_CUTS
                else cuts
            )
            cuts, previous = _best_cuts(np.unique(near), sums, terms, self.spreads[0]), cuts
        labels = np.empty(count, np.intp)
        labels[order] = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
        return labels

    def in_space(self, n_starts: int, run: Run) -> Indices:
        """From k-means with ever more clusters, each polished by moving single points and merging clusters."""
        best, count, failures = self.polished(np.zeros(len(self.points), np.intp)), 1, 0
        sample = self.points[run.generator(0).permutation(len(self.points))[:_SAMPLED]]
        while failures < _PATIENCE and count < min(MOST_CLUSTERS, len(sample)):
            count, failures = min(max(count + 1, count * 5 // 4), MOST_CLUSTERS), failures + 1
            for start in range(n_starts):
                run.progress(1 - 0.9**count, "searching partitions")
                centres = k_means(sample, count, run.generator(1, count, start))[0]
                labels = self.polished(vq.vq(self.points, centres)[0])
                if self.score(labels) > self.score(best) + 1e-9:
                    best, failures = labels, 0
        return best

    def polished(self, labels: Indices) -> Indices:
        while True:
            labels = np.unique(labels, return_inverse=True)[1]
            _move_points(self.points, labels, self.spreads, self.log_concentration)
            labels = np.unique(labels, return_inverse=True)[1]
            sizes, sums = self.totals(labels)
            own = self.cluster_scores(sizes, sums)
            gains = np.triu(self.cluster_scores(sizes[:, None] + sizes, sums[:, None] + sums) - own[:, None] - own, 1)
            if gains.max() <= 0:
                return labels
            while gains.max() > 0:
                pair = list(np.unravel_index(gains.argmax(), gains.shape))
                labels[labels == pair[1]], gains[pair], gains[:, pair] = pair[0], 0, 0


@kernel
def _best_cuts(candidates: Indices, sums: Vector, size_terms: Vector, spread: float) -> Indices:
    best, before = np.zeros(len(candidates)), np.zeros(len(candidates), np.int64)
    for last in range(1, len(candidates)):
        best[last] = -np.inf
        for first in range(last):
            size, total = candidates[last] - candidates[first], sums[candidates[last]] - sums[candidates[first]]
            score = best[first] + size_terms[size] + spread * total * total / (2 + 2 * size * spread)
            if score > best[last]:
                best[last], before[last] = score, first
    is_cut, at = np.zeros(len(candidates), np.bool_), len(candidates) - 1
    while at > 0:
        is_cut[at], at = True, before[at]
    is_cut[0] = True
    return candidates[is_cut]


@kernel
def _move_points(points: Matrix, labels: Indices, spreads: Vector, log_concentration: float) -> None:
    """Each point goes to the cluster, or the new one, that raises the posterior most."""
    width, used = points.shape[1], labels.max() + 1
    sizes, sums = np.zeros(MOST_CLUSTERS + 1), np.zeros((MOST_CLUSTERS + 1, width))
    means, precisions, constants = np.zeros_like(sums), np.zeros_like(sums), np.zeros_like(sizes)

    def refresh(cluster: int) -> None:
        """Its predictive density, times the chance of joining it."""
        product = 1.0
        constants[cluster] = math.log(sizes[cluster]) if sizes[cluster] else log_concentration
        for axis in range(width):
            variance = spreads[axis] / (1 + sizes[cluster] * spreads[axis])
            means[cluster, axis], precisions[cluster, axis] = variance * sums[cluster, axis], 1 / (1 + variance)
            product *= 1 + variance
            if product > 1e100 or axis == width - 1:
                constants[cluster], product = constants[cluster] - math.log(product) / 2, 1.0

    def add(row: int, sign: float) -> None:
        sizes[labels[row]] += sign
        for axis in range(width):
            sums[labels[row], axis] += sign * points[row, axis]
        refresh(labels[row])

    for row in range(len(points)):
        add(row, 1.0)
    refresh(used)
    for _ in range(_SWEEPS):
        moved = 0
        for row in range(len(points)):
            add(row, -1.0)
            top, choice = -np.inf, labels[row]
            for cluster in range(min(used + 1, MOST_CLUSTERS)):
                score = constants[cluster] + (1e-10 if cluster == labels[row] else 0.0)
                for axis in range(width):
                    score -= (points[row, axis] - means[cluster, axis]) ** 2 * precisions[cluster, axis] / 2
                if score > top:
                    top, choice = score, cluster
            moved += choice != labels[row]
            labels[row] = choice
            add(row, 1.0)
            if choice == used:
                used += 1
                refresh(used)
        if not moved:
            break
