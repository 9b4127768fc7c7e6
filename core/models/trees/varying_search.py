"""Growing a tree for each coefficient of a generalised linear model, one split at a time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from core.arrays import Indices, Mask, Matrix, Vector
from core.numerics.compiled import kernel
from core.progress import Progress, silent

TreeFamily: TypeAlias = Literal["gaussian", "binomial", "poisson"]
LARGEST_PREDICTOR = 30
_SHORTLIST, _MOST_ITERATIONS = 5, 30


class Split(NamedTuple):
    """The rows of `leaf` above the cut go to a new leaf. Leaves are numbered as they arise, the roots first."""

    covariate: int
    leaf: int
    modifier: int
    cut: int


class Solution(NamedTuple):
    coefficients: Vector
    predictor: Vector
    deviance: float


@kernel
def _score_splits(
    x: Matrix, leaves: Indices, bins: Indices, allowed: Mask, basis: Matrix, smallest: int, gains: Matrix
) -> None:
    """The fall in the sum of squares for each leaf, modifier and cut.

    `basis` has orthonormal columns that span the design, and then the residuals.
    """
    n, width = basis.shape
    sums = np.empty((gains.shape[0], gains.shape[2] + 1, width + 2))
    for covariate in range(len(x)):
        for modifier in range(len(bins)):
            if not allowed[covariate, modifier]:
                continue
            sums.fill(0.0)
            for row in range(n):
                leaf, at, value = leaves[covariate, row], bins[modifier, row], x[covariate, row]
                for column in range(width):
                    sums[leaf, at, column] += value * basis[row, column]
                sums[leaf, at, width] += value * value
                sums[leaf, at, width + 1] += value != 0
            for leaf in range(len(sums)):
                for at in range(1, sums.shape[1]):
                    for column in range(width + 2):
                        sums[leaf, at, column] += sums[leaf, at - 1, column]
                for at in range(gains.shape[2]):
                    if smallest <= sums[leaf, at, width + 1] <= sums[leaf, -1, width + 1] - smallest:
                        free = sums[leaf, at, width]
                        for column in range(width - 1):
                            free -= sums[leaf, at, column] ** 2
                        if free > 1e-9 * sums[leaf, at, width]:
                            gains[leaf, modifier, at] = sums[leaf, at, width - 1] ** 2 / free


@dataclass(frozen=True, eq=False)
class Forest:
    """`x` has a row for each covariate, `bins` one for each modifier, and `allowed` says which may be paired."""

    x: Matrix
    bins: Indices
    allowed: Mask
    family: TreeFamily
    most_splits: int
    smallest_leaf: int

    def leaves(self, splits: list[Split]) -> tuple[Indices, list[int]]:
        """Each row's leaf in each covariate's tree, and each leaf's covariate."""
        owners = list(range(len(self.x)))
        leaves = np.repeat(np.arange(len(owners))[:, None], self.x.shape[1], axis=1)
        for split in splits:
            leaves[split.covariate, self._above(leaves, split)] = len(owners)
            owners.append(split.covariate)
        return leaves, owners

    def design(self, splits: list[Split]) -> Matrix:
        """The intercept, and then a column for each leaf."""
        leaves, owners = self.leaves(splits)
        columns = self.x[owners] * (leaves[owners] == np.arange(len(owners))[:, None])
        return np.vstack([np.ones(self.x.shape[1]), columns]).T

    def moments(self, predictor: Vector) -> tuple[Vector, Vector]:
        """The mean, and the variance for a scale of 1."""
        if self.family == "gaussian":
            return predictor, np.ones(len(predictor))
        bounded = np.clip(predictor, -LARGEST_PREDICTOR, LARGEST_PREDICTOR)
        mean = special.expit(bounded) if self.family == "binomial" else np.exp(bounded)
        return mean, mean * (1 - mean) if self.family == "binomial" else mean

    def solve(self, design: Matrix, y: Vector, start: Vector | None = None) -> Solution:
        """Not by the engine's loop, which needs full rank and a finite maximum: a trial split may have neither."""
        if self.family == "gaussian":
            coefficients = _least_squares(design, y)
            predictor = design @ coefficients
            return Solution(coefficients, predictor, float((y - predictor) @ (y - predictor)))
        guess = special.logit((y + 0.5) / 2) if self.family == "binomial" else np.log(y + 0.5)
        predictor, best = guess if start is None else start, Solution(np.zeros(0), guess, np.inf)
        for _ in range(_MOST_ITERATIONS):
            mean, variance = self.moments(predictor)
            root = np.sqrt(variance)
            coefficients = _least_squares(design * root[:, None], root * predictor + (y - mean) / root)
            for _ in range(_MOST_ITERATIONS):
                predictor = design @ coefficients
                if (deviance := self._deviance(y, predictor)) <= best.deviance + 1e-7:
                    break
                coefficients = (coefficients + best.coefficients) / 2
            fall, best = best.deviance - deviance, Solution(coefficients, predictor, deviance)
            if fall < 1e-7:
                break
        return best

    def grow(self, y: Vector, progress: Progress = silent) -> tuple[list[Split], Vector]:
        """The splits in order, and the BIC, less a constant, of each number of them from none."""
        splits: list[Split] = []
        (leaves, owners), design = self.leaves(splits), self.design(splits)
        n, is_gaussian, n_cuts = len(y), self.family == "gaussian", max(int(self.bins.max()), 1)
        fit = self.solve(design, y)
        deviances, x = [fit.deviance], self.x
        basis = np.column_stack([np.linalg.qr(design)[0], y - fit.predictor])
        while len(splits) < self.most_splits and deviances[-1] > 1e-12 * deviances[0]:
            progress(len(splits) / self.most_splits, "splitting")
            if not is_gaussian:
                mean, variance = self.moments(fit.predictor)
                root = np.sqrt(variance)
                x, basis = self.x * root, np.column_stack([np.linalg.qr(design * root[:, None])[0], (y - mean) / root])
            gains = np.zeros((len(owners), len(self.bins), n_cuts))
            _score_splits(x, leaves, self.bins, self.allowed, np.ascontiguousarray(basis), self.smallest_leaf, gains)
            ranked = [gains.argmax()] if is_gaussian else np.argsort(-gains, axis=None, kind="stable")[:_SHORTLIST]
            places = [map(int, np.unravel_index(at, gains.shape)) for at in ranked if gains.flat[at] > 0]
            if not (options := [Split(owners[leaf], leaf, modifier, cut) for leaf, modifier, cut in places]):
                break
            columns = [self.x[each.covariate] * self._above(leaves, each) for each in options]
            if is_gaussian:
                split, spanned, residuals = options[0], basis[:, :-1], basis[:, -1]
                new = columns[0] - spanned @ (columns[0] @ spanned)
                new /= np.sqrt(new @ new)
                residuals = residuals - new * (new @ residuals)
                basis = np.column_stack([spanned, new, residuals])
                deviances.append(float(residuals @ residuals))
            else:
                fits = [self.solve(np.column_stack([design, column]), y, fit.predictor) for column in columns]
                best = int(np.argmin([each.deviance for each in fits]))
                split, fit, design = options[best], fits[best], np.column_stack([design, columns[best]])
                deviances.append(fit.deviance)
            leaves[split.covariate, self._above(leaves, split)] = len(owners)
            owners.append(split.covariate)
            splits.append(split)
        misfit = n * np.log(np.maximum(deviances, 1e-300) / n) if is_gaussian else np.array(deviances)
        return splits, misfit + np.log(n) * np.arange(len(deviances))

    def resampled_effects(self, splits: list[Split], y: Vector) -> Vector:
        """The coefficients of trees grown anew on `y`, averaged over the rows of each leaf of `splits`."""
        grown, criteria = self.grow(y)
        chosen, original = grown[: criteria.argmin()], self.leaves(splits)[0].ravel()
        coefficients = self.solve(self.design(chosen), y).coefficients
        by_row = coefficients[1:][self.leaves(chosen)[0].ravel()]
        return np.append(coefficients[0], np.bincount(original, by_row) / np.bincount(original))

    def _above(self, leaves: Indices, split: Split) -> Mask:
        return np.asarray((leaves[split.covariate] == split.leaf) & (self.bins[split.modifier] > split.cut))

    def _deviance(self, y: Vector, predictor: Vector) -> float:
        if self.family == "binomial":
            return float(2 * (np.logaddexp(0, predictor) - y * predictor).sum())
        return float(2 * special.kl_div(y, np.exp(np.clip(predictor, -300, 300))).sum())


def _least_squares(design: Matrix, y: Vector) -> Vector:
    """Columns are scaled first, so that a small unit is not taken for a lack of rank."""
    lengths = np.sqrt(np.einsum("ij,ij->j", design, design))
    return np.asarray(np.linalg.lstsq(design / lengths, y)[0] / lengths)
