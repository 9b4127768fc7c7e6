"""The loss of anchor regression (Rothenhäusler, Meinshausen, Bühlmann and Peters, 2021)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix
from core.likelihoods.glm import GlmLikelihood


@dataclass(frozen=True, eq=False)
class AnchorLikelihood(GlmLikelihood):
    """-(|(I - P)r|^2 + gamma |Pr|^2) / 2, where P projects on the centred anchors. In the limit, -|Pr|^2 / 2."""

    anchors: Matrix
    """Of shape (n, anchors)."""
    gamma: float

    @property
    def is_quadratic(self) -> bool:
        """Its information is not X'WX."""
        return False

    @property
    def is_canonical(self) -> bool:
        return True

    def take(self, rows: Indices) -> Self:
        return replace(super().take(rows), anchors=self.anchors[rows])

    def value(self, predictors: Matrix) -> float:
        return self.slopes(predictors)[0]

    def slopes(self, predictors: Matrix) -> tuple[float, Matrix]:
        roots = np.sqrt(self.weights)
        residuals = roots * (self.response["y"] - predictors[0])
        projected = self._axes @ (residuals @ self._axes)
        pull = projected if self.gamma == np.inf else residuals + (self.gamma - 1) * projected
        return -float(residuals @ pull) / 2, (roots * pull)[None]

    @cached_property
    def _axes(self) -> Matrix:
        centred = np.sqrt(self.weights)[:, None] * (self.anchors - np.average(self.anchors, 0, self.weights))
        varies = np.ptp(self.anchors, axis=0) > 0
        axes, sizes, _ = np.linalg.svd(centred[:, varies] / np.linalg.norm(centred[:, varies], axis=0), False)
        return np.asarray(axes[:, sizes > 1e-8])
