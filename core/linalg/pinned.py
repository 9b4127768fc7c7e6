"""Large centred smooths, factorised in their own sparse coefficients.

Such a smooth is a free part plus a body that is pinned to zero at a few coefficients, which makes its penalty
positive definite. Centring the body would fill the matrix in, so it is applied to the factor as a low-rank update.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.stored import Storable


@dataclass(frozen=True, eq=False)
class PinnedBlock(Storable):
    """A block of a transform: raw = free @ a + (u in the body, 0 at the pins) - means'u, for coefficients (a, u)."""

    free: Matrix
    is_body: Mask
    means: Vector
    is_banded: bool
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        n_raw, size = len(self.free), self.free.shape[1] + len(self.means)
        return (size, n_raw) if self.transposed else (n_raw, size)

    @property
    def T(self) -> "PinnedBlock":  # noqa: N802
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, other: Matrix) -> Matrix:
        if self.transposed:
            body = other[self.is_body] - np.multiply.outer(self.means, other.sum(axis=0))
            return np.concatenate([self.free.T @ other, body])
        free, body = np.split(other, [self.free.shape[1]])
        raw = self.free @ free - self.means @ body
        raw[self.is_body] += body
        return np.asarray(raw)
