"""Scaled odds ratios of a table, and maximum likelihood under a model for them (Aitchison and Silvey, 1958)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, TypeAlias

import numpy as np
from scipy import linalg

from core.arrays import Matrix, Vector
from core.errors import NotConvergedError
from core.linalg.symmetric import DenseFactor
from core.models.association.scale import deviance_of, scaled
from core.progress import Progress

OddsRatioType: TypeAlias = Literal["local", "global", "cumulative"]
_MOST_ITERATIONS, _MOST_LOG_LINEAR_STEPS = 500, 15


@dataclass(frozen=True, eq=False)
class ScaledOdds:
    """For sets A of rows and B of columns on each side of a cut, the contrast of F(P(A, B) / P(A) P(B))."""

    shape: tuple[int, ...]
    type: OddsRatioType
    power: float

    @cached_property
    def _sets(self) -> list[tuple[float, Matrix, Matrix]]:
        rows, columns = (
            _sides(self.shape[0], pooled=self.type == "global"),
            _sides(self.shape[1], pooled=self.type != "local"),
        )
        return [((-1.0) ** (a + b), rows[a], columns[b]) for a, b in product((0, 1), (0, 1))]

    def __call__(self, table: Matrix) -> Matrix:
        return np.asarray(
            sum(sign * scaled(_log_ratio(table, rows, columns), self.power) for sign, rows, columns in self._sets)
        )

    def slopes(self, table: Matrix) -> Matrix:
        """In the logs of the cells, of shape (odds ratios, cells)."""
        joint, by_row, by_column = [], np.zeros((*self._cuts, self.shape[0])), np.zeros((*self._cuts, self.shape[1]))
        constant = np.zeros(self._cuts)
        for sign, rows, columns in self._sets:
            outer = sign * np.exp(self.power * _log_ratio(table, rows, columns))
            joint.append(((outer / (rows @ table @ columns.T))[:, :, None] * rows[:, None], columns))
            by_row += outer[:, :, None] * (rows / (rows @ table.sum(axis=1))[:, None])[:, None]
            by_column += outer[:, :, None] * (columns / (columns @ table.sum(axis=0))[:, None])
            constant += outer / table.sum()
        # For each odds ratio, the slopes are a sum of six products of a row's part and a column's.
        parts = [*joint, (constant[:, :, None] - by_row, np.ones(self.shape[1])), (np.ones(by_row.shape), -by_column)]
        left = np.stack([each for each, _ in parts], axis=-1)
        right = np.stack([np.broadcast_to(each, by_column.shape) for _, each in parts], axis=-2)
        return np.asarray((left @ right * table).reshape(-1, table.size))

    @property
    def _cuts(self) -> tuple[int, int]:
        return self.shape[0] - 1, self.shape[1] - 1


def _sides(count: int, *, pooled: bool) -> tuple[Matrix, Matrix]:
    if pooled:
        return np.tri(count - 1, count), 1 - np.tri(count - 1, count)
    return np.eye(count - 1, count), np.eye(count - 1, count, 1)


def _log_ratio(table: Matrix, rows: Matrix, columns: Matrix) -> Matrix:
    expected = np.outer(rows @ table.sum(axis=1), columns @ table.sum(axis=0)) / table.sum()
    return np.asarray(np.log(rows @ table @ columns.T / expected))


@dataclass(frozen=True, eq=False)
class Structure:
    """Odds ratios of the form A B', of some rank. A factor that is given holds the steps between known scores."""

    rank: int
    row_steps: Vector | None = None
    column_steps: Vector | None = None

    def tangent(self, odds: Matrix, margins: tuple[Vector, Vector]) -> Matrix:
        """An orthonormal basis for the odds ratios that the model can reach from the nearest ones to `odds`."""
        rows, columns = (np.eye(count) for count in odds.shape)
        if self.row_steps is not None or self.column_steps is not None or not self.rank:
            left = rows if self.row_steps is None else self.row_steps[:, None] / np.linalg.norm(self.row_steps)
            right = (
                columns if self.column_steps is None else self.column_steps[:, None] / np.linalg.norm(self.column_steps)
            )
            return np.kron(left, right) if self.rank else np.zeros((odds.size, 0))
        _, row_scores, column_scores = self.scores(odds, margins)
        left, right = (np.linalg.qr(np.diff(each, axis=0), mode="complete")[0] for each in (row_scores, column_scores))
        return np.hstack([np.kron(left[:, : self.rank], right), np.kron(left[:, self.rank :], right[:, : self.rank])])

    def scores(self, odds: Matrix, margins: tuple[Vector, Vector]) -> tuple[Vector, Matrix, Matrix]:
        """Each dimension's strength, and scores of mean 0 and variance 1 under the margins."""
        interaction = np.pad(odds.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
        interaction -= margins[0] @ interaction
        interaction -= (interaction @ margins[1])[:, None]
        row_root, column_root = np.sqrt(margins[0])[:, None], np.sqrt(margins[1])[:, None]
        left, values, right = np.linalg.svd(row_root * interaction * column_root.T, full_matrices=False)
        return values[: self.rank], left[:, : self.rank] / row_root, right[: self.rank].T / column_root


def margins_of(table: Matrix) -> tuple[Vector, Vector]:
    return table.sum(axis=1) / table.sum(), table.sum(axis=0) / table.sum()


@dataclass(frozen=True, eq=False)
class TableFit:
    fitted: Matrix
    deviance: float
    df: int
    root: Matrix
    """R R' is the covariance of the logs of the fitted cells, under Poisson sampling."""


def fit_table(counts: Matrix, odds: ScaledOdds, structure: Structure, progress: Progress) -> TableFit:
    """A rank has local maxima, so it is fitted from near the counts and from near independence."""
    independent = np.outer(*margins_of(counts)) * counts.sum()
    is_bilinear = structure.rank and structure.row_steps is None and structure.column_steps is None
    if odds.type == "local" and not odds.power and not is_bilinear and (found := _log_linear(counts, structure)):
        return found
    fits = []
    for share in (0.02, 0.9):
        if found := _ascend(counts, (1 - share) * counts + share * independent, odds, structure, progress):
            fits.append(found)
            if not is_bilinear:
                break
    if not fits:
        raise NotConvergedError(
            "The model did not converge. Merge sparse levels, or try a simpler model or a power of 0."
        )
    return min(fits, key=lambda each: each.deviance)


def _log_linear(counts: Matrix, structure: Structure) -> TableFit | None:
    """A Poisson regression, with far fewer parameters than the model has constraints. None for a boundary fit.

    A table is so small that setting up the engine's design and likelihood would cost more than these steps.
    """
    (n_rows, n_columns), margins = counts.shape, margins_of(counts)
    tangent = structure.tangent(np.zeros((n_rows - 1, n_columns - 1)), margins)
    sums = np.kron(np.tri(n_rows, n_rows - 1, -1), np.tri(n_columns, n_columns - 1, -1)) @ tangent
    sides = np.kron(np.eye(n_rows), np.ones((n_columns, 1))), np.kron(np.ones((n_rows, 1)), np.eye(n_columns)[:, 1:])
    x, y = np.hstack([*sides, sums]), counts.ravel()
    logs = np.log(0.98 * y + 0.02 * counts.sum() * np.outer(*margins).ravel())
    for _ in range(_MOST_LOG_LINEAR_STEPS):
        cells = np.exp(logs)
        if (factor := DenseFactor.of(x.T * cells @ x)) is None:
            break
        before, logs = logs, x @ factor.solve((cells * logs + y - cells) @ x)
        if np.abs(logs - before).max() < 1e-8:
            fitted, root = np.exp(logs).reshape(counts.shape), linalg.solve_triangular(factor.lower, x.T, lower=True).T
            return TableFit(fitted, deviance_of(counts, fitted), len(x) - x.shape[1], root)
    return None


def _ascend(
    counts: Matrix, table: Matrix, odds: ScaledOdds, structure: Structure, progress: Progress
) -> TableFit | None:
    """Scoring steps under the linearised constraints, cut until the deviance plus a price on their breach falls."""
    # A trace of a count keeps an empty cell's estimate off zero, where its log could not follow.
    padded, price = np.maximum(counts, 1e-9), 0.0

    def breach(table: Matrix) -> tuple[Vector, Matrix]:
        values = odds(table)
        tangent = structure.tangent(values, margins_of(table))
        return values.ravel() - tangent @ (values.ravel() @ tangent), tangent

    off, tangent = breach(table)
    for _ in range(_MOST_ITERATIONS):
        progress(0, "fitting")
        cells, normal = table.ravel(), np.linalg.qr(tangent, mode="complete")[0][:, tangent.shape[1] :]
        # Where the constraints hold a cell far under its count, the count is the better curvature.
        root = np.sqrt(np.maximum(cells, 0.5 * padded.ravel()))
        score, slopes = (padded.ravel() - cells) / root, normal.T @ odds.slopes(table)
        across, upper = np.linalg.qr((slopes / root).T)
        if not (np.isfinite(upper).all() and upper.diagonal().all()):
            return None
        pull = score @ across + linalg.solve_triangular(upper, off @ normal, trans="T")
        step = score - across @ pull
        if step @ step < 1e-13 * max(1, counts.sum() / 1e6) and np.abs(off).max() < 1e-6 * (
            1 + np.abs(odds(table)).max()
        ):
            break
        price = max(price / 2, 4 * float(np.linalg.norm(linalg.solve_triangular(upper, pull))))
        merit, move = deviance_of(padded, table) + price * np.linalg.norm(off), (step / root).reshape(table.shape)
        for length in min(1, 2 / np.abs(move).max()) / 2.0 ** np.arange(25):
            trial_off, trial_tangent = breach(trial := table * np.exp(length * move))
            reached = deviance_of(padded, trial) + price * np.linalg.norm(trial_off)
            if reached < merit + 1e-14 * counts.sum() + 1e-13 * price:
                table, off, tangent = trial, trial_off, trial_tangent
                break
        else:
            if step @ step > 1e-8:
                return None
            break
    else:
        if step @ step > 1e-7 or np.abs(off).max() > 1e-5 * (1 + np.abs(odds(table)).max()):
            return None
    root = np.sqrt(table.ravel())
    along = np.linalg.qr((slopes / root).T, mode="complete")[0][:, len(slopes) :]
    return TableFit(table, deviance_of(counts, table), len(slopes), along / root[:, None])
