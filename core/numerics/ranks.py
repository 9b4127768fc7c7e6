"""Normal scores of ranks."""

import numpy as np
from scipy import special

from core.arrays import Vector


def normal_scores(ranks: Vector, count: int) -> Vector:
    """Blom's approximation to the expected order statistics of a normal sample. Ranks count from 1."""
    return np.asarray(special.ndtri((ranks - 0.375) / (count + 0.25)))
