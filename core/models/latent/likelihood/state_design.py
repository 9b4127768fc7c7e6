"""One design's products for many states at once. Arrays have the axes (predictors, states, rows)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix
from core.linalg.design import Design

_MOST_DENSE_PRODUCTS, _MOST_DENSE_ROWS = 2_000_000, 20_000


@dataclass(frozen=True, eq=False)
class StateDesign(ABC):
    design: Design

    @staticmethod
    def of(design: Design) -> "StateDesign":
        """On few rows a sparse product for each state costs mostly its call, and one dense product serves them all."""
        if is_constant(design):
            return _Dense.of_rows(design, design.take(np.zeros(1, np.intp)))
        is_small = 0 < design.n_rows <= _MOST_DENSE_ROWS and design.n_rows * design.size**2 <= _MOST_DENSE_PRODUCTS
        return _Dense.of_rows(design, design) if is_small else _Sparse(design)

    @abstractmethod
    def multiply(self, coefficients: Matrix) -> Matrix:
        """The predictors without their offsets. One row stands for all in a constant design."""

    @abstractmethod
    def gradient(self, slopes: Matrix, weights: Matrix) -> Matrix:
        """Of each state's weighted sum, from the rows' gradients in the predictors."""

    @abstractmethod
    def cross_product(self, bends: Matrix, weights: Matrix) -> Matrix:
        """X'WX for each state. `bends` has two axes of predictors, or one if it is diagonal."""

    @abstractmethod
    def mean_rows(self) -> Matrix:
        """Each predictor's average row."""

    def predictors(self, coefficients: Matrix) -> Matrix:
        linear, offsets = self.multiply(coefficients), self.design.offsets
        return linear if offsets is None else linear + offsets[:, None]


def is_constant(design: Design) -> bool:
    """Whether it has intercepts alone."""
    if design.offsets is not None or not design.n_rows or design.size > design.n_predictors:
        return False
    return not any(np.ptp(strip.values) or np.ptp(strip.start) for strip in design.raw.strips)


class _Sparse(StateDesign):
    def multiply(self, coefficients: Matrix) -> Matrix:
        return np.stack([self.design.multiply(each) for each in coefficients], axis=1)

    def mean_rows(self) -> Matrix:
        count, n_rows = self.design.n_predictors, self.design.n_rows
        return self.gradient(np.eye(count)[:, :, None], np.broadcast_to(1 / n_rows, (count, n_rows)))

    def gradient(self, slopes: Matrix, weights: Matrix) -> Matrix:
        return np.array([self.design.multiply_transposed(slopes[:, at] * own) for at, own in enumerate(weights)])

    def cross_product(self, bends: Matrix, weights: Matrix) -> Matrix:
        everything, products = np.arange(self.design.size), []
        for state, own in enumerate(weights):
            weighted = bends[..., state, :] * own
            full = weighted if weighted.ndim == 3 else weighted * np.eye(len(weighted))[:, :, None]
            products.append(self.design.cross_product(full).block(everything))
        return np.array(products)


@dataclass(frozen=True, eq=False)
class _Dense(StateDesign):
    blocks: list[tuple[slice, Matrix]]
    """Each predictor's coefficients, and its columns as rows."""

    @classmethod
    def of_rows(cls, design: Design, rows: Design) -> "_Dense":
        whole, blocks = np.stack([rows.multiply(unit) for unit in np.eye(design.size)], axis=1), []
        for columns in whole:
            used = np.flatnonzero(columns.any(axis=1))
            place = slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)
            blocks.append((place, columns[place].copy()))
        return cls(design, blocks)

    def multiply(self, coefficients: Matrix) -> Matrix:
        out = np.empty((len(self.blocks), len(coefficients), self.blocks[0][1].shape[1]))
        for own, (place, columns) in zip(out, self.blocks, strict=True):
            np.matmul(coefficients[:, place], columns, out=own)
        return out

    def mean_rows(self) -> Matrix:
        return np.asarray(self.multiply(np.eye(self.design.size)).mean(axis=2))

    def _weighted(self, values: Matrix, weights: Matrix) -> Matrix:
        return np.asarray(
            np.vecdot(values, weights)[..., None] if self.blocks[0][1].shape[1] == 1 else values * weights
        )

    def gradient(self, slopes: Matrix, weights: Matrix) -> Matrix:
        out = np.zeros((len(weights), self.design.size))
        for own, (place, columns) in zip(self._weighted(slopes, weights), self.blocks, strict=True):
            out[:, place] += own @ columns.T
        return out

    def cross_product(self, bends: Matrix, weights: Matrix) -> Matrix:
        out, is_diagonal = np.zeros((len(weights), self.design.size, self.design.size)), bends.ndim == 3
        for first, (place, columns) in enumerate(self.blocks):
            for second in range(first if is_diagonal else 0, first + 1):
                other, others = self.blocks[second]
                weighted = self._weighted(bends[first] if is_diagonal else bends[first, second], weights)
                block = (weighted[:, None] * columns) @ others.T
                out[:, place, other] += block
                if second < first:
                    out[:, other, place] += block.mT
        return out
