"""Directions in which a likelihood keeps rising for ever, as under separation."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from core.arrays import Indices, Mask, Matrix, Vector
from core.estimators.newton import Mode, Prior
from core.linalg.design import Design
from core.linalg.rank import beside_levels
from core.linalg.symmetric import Entries, Symmetric, unit_columns

_LEAST_DRIFT = 1e-3
_FLAT_WEIGHT = 1e-5


@dataclass(frozen=True, eq=False)
class Separation:
    directions: Matrix
    """Of shape (coefficients, directions); each moves the predictors by a vector of length 1."""
    gram: Symmetric
    coefficients: Vector

    @property
    def anchor(self) -> Prior:
        """Holds one coefficient where it is for each direction, which pins them and leaves the fit as it is."""
        sizes, centre = self.gram.diagonal(), np.zeros(len(self.coefficients))
        order = linalg.qr((self.directions * np.sqrt(sizes)[:, None]).T, mode="r", pivoting=True)[1]
        held = order[: self.directions.shape[1]].astype(np.intp)
        centre[held] = self.coefficients[held]
        return Prior(Entries(held, held, sizes[held]), centre)


def find_separation(mode: Mode, design: Design, unpenalised: Indices, can_drift: Mask) -> Separation | None:
    """At a finite mode Newton's steps vanish. Under separation they keep their length while gaining nothing.

    `can_drift` marks the predictors whose link has an infinite end; on others a step has the response's units.
    """
    if not can_drift.any() or np.abs(design.multiply(mode.step)[can_drift]).max() < _LEAST_DRIFT:
        return None
    gram, information, step = design.gram, mode.expansion.information, np.zeros(design.size)
    step[unpenalised] = mode.step[unpenalised]
    weight = abs(float(step @ (information @ step))) / max(float(step @ (gram @ step)), 1e-300)
    limit = min(_FLAT_WEIGHT, 1000 * weight)
    # Of a large factor, only the levels that have lost their weight can move on their own.
    held = design.levels[np.abs(information.diagonal()[design.levels]) > _FLAT_WEIGHT * gram.diagonal()[design.levels]]
    free = np.setdiff1d(unpenalised, held)
    if len(held):
        basis = beside_levels(information, free, held)
        pair = basis.T @ (information @ basis), basis.T @ (gram @ basis)
    else:
        basis, pair = unit_columns(design.size, free), (information.block(free), gram.block(free))
    weights, vectors = linalg.eigh(*pair)
    flat = vectors[:, weights < limit + 1e-13 * weights.max(initial=0)]
    return Separation(basis @ flat, gram, mode.coefficients) if flat.size else None
