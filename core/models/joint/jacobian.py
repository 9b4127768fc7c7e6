"""Derivatives of a batch's predictors in the parameters, of which many are the same at every node."""

from collections.abc import Mapping

import numpy as np

from core.arrays import Indices, Matrix


class Jacobian:
    """Each parameter's part has the shape (units, nodes or 1, rows, ...). Further axes count as more rows."""

    def __init__(self, parts: Mapping[int, Matrix], shape: tuple[int, ...]) -> None:
        steady = [at for at, part in parts.items() if part.shape[1] == 1]
        moving = [at for at, part in parts.items() if part.shape[1] > 1]
        self.indices: Indices = np.array(steady + moving, np.intp)
        self._shape = (*shape[:2], int(np.prod(shape[2:])))
        self._steady = np.reshape([parts[at] for at in steady], (len(steady), shape[0], self._shape[2]))
        self._moving = np.reshape([parts[at] for at in moving], (len(moving), *self._shape))

    def times(self, vectors: Matrix) -> Matrix:
        """Summed over the rows, of shape (parameters, units, nodes)."""
        vectors = np.broadcast_to(vectors, self._shape)
        steady = (self._steady.transpose(1, 0, 2) @ vectors.mT).transpose(1, 0, 2)
        return np.concatenate([steady, np.einsum("cnkr,nkr->cnk", self._moving, vectors)])

    def add_outer(self, weights: Matrix, information: Matrix) -> None:
        weights = weights.reshape(self._shape)
        n_units, _, n_rows = self._shape
        steady = self._steady.reshape(-1, n_units * n_rows)
        weighted = self._moving * weights
        across = np.dot(steady, weighted.sum(axis=2).reshape(-1, n_units * n_rows).T)
        among_steady = np.dot(steady * weights.sum(axis=1).ravel(), steady.T)
        among_moving = np.dot(weighted.reshape(-1, weights.size), self._moving.reshape(-1, weights.size).T)
        information[np.ix_(self.indices, self.indices)] += np.block([[among_steady, across], [across.T, among_moving]])
