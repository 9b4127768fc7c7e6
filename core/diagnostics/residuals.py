"""What the checks know of each row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.design import Design
from core.linalg.symmetric import Inverse


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of some of a fit's rows, each counted once."""

    rows: Indices
    """Their numbers in the dataset."""
    design: Design
    predictors: Matrix
    scores: Matrix
    """The gradient in each predictor over the root of the scale, of shape (K, m). Its variance is `weights`."""
    weights: Matrix
    """Of shape (K, K, m)."""
    normal: Vector
    """Randomised quantile residuals; NaN for a family with no distribution."""
    inverse: Inverse | None
    """The coefficients' covariance for a scale of 1."""
    covariances: Matrix
    """That of each row's predictors, of shape (K, K, m)."""
    weights_are_expected: bool

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Indices) -> "Residuals":
        arrays = ("rows", "predictors", "scores", "weights", "normal", "covariances")
        taken = {name: getattr(self, name)[..., positions] for name in arrays}
        return replace(self, design=self.design.take(positions), **taken)

    @cached_property
    def leverage(self) -> Vector:
        """Of the first predictor."""
        return np.asarray(np.clip(self.weights[0, 0] * self.covariances[0, 0], 0, 1))

    @cached_property
    def pearson(self) -> Vector:
        return np.asarray(self.scores[0] / np.sqrt(np.maximum(np.abs(self.weights[0, 0]), 1e-300)))

    @property
    def has_normal(self) -> bool:
        return bool(np.isfinite(self.normal).all())

    @cached_property
    def standardised(self) -> Vector:
        """With the variance that fitting took from each row restored. NaN where a row fits itself."""
        room = 1 - self.leverage
        plain = self.normal if self.has_normal else self.pearson
        return np.asarray(plain / np.sqrt(np.where(room > 1e-9, room, np.nan)))

    def absorbed(self, columns: Matrix, predictor: int) -> Matrix:
        """How much estimating the coefficients takes from the covariance of `columns @ scores[predictor]`.

        `columns` has the shape (sets, columns, m), and the answer a matrix for each set.
        """
        n_sets, count, _ = columns.shape
        if self.inverse is None:
            return np.zeros((n_sets, count, count))
        raw, flat, weights = self.design.raw, columns.reshape(-1, len(self)), self.weights[:, predictor]
        shared = self.design.transform.from_raw(np.array([raw.multiply_transposed(weights * each) for each in flat]).T)
        left, right = (each.T.reshape(n_sets, count, -1) for each in (shared, self.inverse @ shared))
        return np.asarray(left @ right.mT)
