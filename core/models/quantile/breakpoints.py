"""Finding where a line bends: a search over a grid, then Muggeo's (2003) steps on the linearised model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.errors import InputError
from core.models.quantile.columns import cross_product
from core.models.quantile.errors import Spread, kernel_densities, window_spread
from core.models.quantile.solver import check_loss, solve
from core.progress import Progress

_GRID, _MOST_SEARCHED_ROWS, _MOST_STEPS, _TEST_POINTS = 40, 2000, 50, 10


@dataclass(frozen=True, eq=False)
class BentLine:
    """Least squares, or the quantile at `probability`. Rows are multiplied by `scales`, except in `x`."""

    columns: Matrix
    y: Vector
    x: Vector
    scales: Vector
    probability: float | None
    generator: np.random.Generator
    progress: Progress

    def hinges(self, breakpoints: Vector) -> Matrix:
        return np.asarray(np.maximum(self.x - breakpoints[:, None], 0) * self.scales)

    def fit(self, extra: Matrix) -> tuple[Vector, Vector, float]:
        """With further columns: the coefficients, the residuals and the loss."""
        self.progress(0, "placing breakpoints")
        columns, basis = self._whitened(extra)
        if self.probability is None:
            residuals = self.y - (found := columns @ self.y / len(self.y)) @ columns
            return basis @ found, residuals, float(residuals @ residuals)
        residuals = self.y - (found := solve(columns, self.y, self.probability, self.generator)) @ columns
        return basis @ found, residuals, check_loss(residuals, self.probability)

    def spread(self, extra: Matrix, residuals: Vector) -> Spread:
        columns, basis = self._whitened(extra)
        size, n_rows = columns.shape
        if size < len(basis):
            return Spread(np.full((len(basis), len(basis)), np.nan), n_rows - size)
        if self.probability is None:
            return Spread(basis @ basis.T * (residuals @ residuals) / (n_rows - size) / n_rows, n_rows - size)
        return window_spread(columns, residuals, self.probability).mapped(basis)

    def linearised(self, breakpoints: Vector) -> Matrix:
        """The hinges, and their slopes in the breakpoints."""
        return np.vstack([self.hinges(breakpoints), (self.x > breakpoints[:, None]) * -self.scales])

    def search(self, count: int) -> Vector:
        """Each breakpoint in turn is tried all along `x`, until none moves."""
        distinct = np.unique(self.x)
        if len(distinct) < 3 * count + 2:
            message = f"{count} breakpoint(s) need {3 * count + 2} different values, and there are {len(distinct)}."
            raise InputError(message, field="segmented", code="too_few_rows")
        few, grid = self._subsample(), self._candidates(distinct, _GRID)
        found = np.quantile(distinct, np.arange(1, count + 1) / (count + 1))
        loss = few._loss(found, distinct)
        for _ in range(1 if count == 1 else 5):
            before = loss
            for at in range(count):
                trials = np.sort([[*np.delete(found, at), place] for place in grid])
                losses = np.array([few._loss(trial, distinct) for trial in trials])
                padded = np.pad(losses, 1, constant_values=np.inf)
                dips = np.flatnonzero((losses <= padded[2:]) & (losses <= padded[:-2]) & (losses < np.inf))
                best = dips[np.argsort(losses[dips])[: 3 if count == 1 else 1]]
                moves = [few._descend(trials[dip], distinct) for dip in best]
                loss, found = min([(loss, found), *moves], key=lambda pair: pair[0])
            if loss >= before * (1 - 1e-6):
                break
        if few is self:
            return np.asarray(found)
        starts = [found, *(place for _, place in moves if np.abs(place - found).max() > 0)]
        return min((self._descend(start, distinct) for start in starts), key=lambda pair: pair[0])[1]

    def davies_p_value(self) -> float:
        """Davies's (1987) bound for the largest statistic of one bend, against a straight line."""
        columns, residuals = self._whitened(self.columns[:0])[0], self.fit(self.columns[:0])[1]
        hinges = self.hinges(self._candidates(np.unique(self.x), _TEST_POINTS + 2)[1:-1])
        if self.probability is None:
            z = _least_squares_scores(columns, hinges, residuals)
        else:
            z = _rank_scores(columns, hinges, residuals, self.probability)
        if not len(z := np.clip(z[~np.isnan(z)], -37, 37)):
            return np.nan
        largest, variation = np.abs(z).max(), np.abs(np.diff(z)).sum()
        return float(min(1, 2 * (special.ndtr(-largest) + variation * np.exp(-(largest**2) / 2) / np.sqrt(8 * np.pi))))

    def _candidates(self, distinct: Vector, count: int) -> Vector:
        places = np.quantile(distinct[1:-1], np.linspace(0, 1, count))
        return np.unique(places)

    def _subsample(self) -> "BentLine":
        if self.probability is None or len(self.y) <= (most := max(_MOST_SEARCHED_ROWS, 20 * len(self.columns))):
            return self
        some = self.generator.choice(len(self.y), most, replace=False)
        return replace(self, columns=self.columns[:, some], y=self.y[some], x=self.x[some], scales=self.scales[some])

    def _loss(self, breakpoints: Vector, distinct: Vector) -> float:
        """Infinite unless each segment has two values of `x`, counting those at its ends."""
        ends = np.concatenate([[-np.inf], breakpoints, [np.inf]])
        counts = np.searchsorted(distinct, ends[1:], "right") - np.searchsorted(distinct, ends[:-1], "left")
        return self.fit(self.hinges(breakpoints))[2] if counts.min() >= 2 else np.inf

    def _descend(self, breakpoints: Vector, distinct: Vector) -> tuple[float, Vector]:
        loss, count, span = self._loss(breakpoints, distinct), len(breakpoints), distinct[-1] - distinct[0]
        for _ in range(_MOST_STEPS):
            changes, gaps = np.split(self.fit(self.linearised(breakpoints))[0][-2 * count :], 2)
            step = np.divide(gaps, changes, out=np.zeros(count), where=np.abs(gaps) < 1e6 * span * np.abs(changes))
            if np.abs(step).max() < 1e-9 * span:
                break
            # The loss has a corner at each value of x, and its minimum may be at the next one.
            corners = distinct[np.clip(np.searchsorted(distinct, breakpoints) - (step < 0), 0, len(distinct) - 1)]
            trials = [breakpoints + step / 2**halvings for halvings in range(6)]
            for trial in (*trials, *np.where(np.eye(count, dtype=bool), corners, breakpoints)):
                if (reached := self._loss(trial, distinct)) < loss * (1 - 1e-11):
                    loss, breakpoints = reached, trial
                    break
            else:
                break
        return loss, breakpoints

    def _whitened(self, extra: Matrix) -> tuple[Matrix, Matrix]:
        columns = np.vstack([self.columns, extra])
        gram = columns @ columns.T / len(self.y)
        sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, axes = np.linalg.eigh(gram / np.outer(sizes, sizes))
        basis = axes[:, values > 1e-12] / np.sqrt(values[values > 1e-12]) / sizes[:, None]
        return basis.T @ columns, basis


def _unexplained(hinges: Matrix, columns: Matrix, weights: Vector) -> Matrix:
    """NaN for a hinge that the columns span."""
    left = hinges - np.linalg.lstsq(cross_product(columns, weights), columns @ (hinges * weights).T)[0].T @ columns
    return np.where((np.vecdot(left, left) > 1e-12 * np.vecdot(hinges, hinges))[:, None], left, np.nan)


def _least_squares_scores(columns: Matrix, hinges: Matrix, residuals: Vector) -> Vector:
    """Each hinge's t statistic, as a normal score."""
    left, df = _unexplained(hinges, columns, np.ones(len(residuals))), len(residuals) - len(columns) - 1
    along = left @ residuals / np.linalg.norm(left, axis=1)
    t = along / np.sqrt(np.maximum(residuals @ residuals - along**2, 1e-200) / df)
    return np.asarray(-np.sign(t) * special.ndtri(special.stdtr(df, -np.abs(t))))


def _rank_scores(columns: Matrix, hinges: Matrix, residuals: Vector, probability: float) -> Vector:
    """Each hinge's score statistic. It needs the rows' densities only relative to each other."""
    on = np.abs(residuals) <= 1e-9 * np.abs(residuals).mean()
    signs = np.where(on, 0, probability - (residuals < 0))
    # The rows on the line take the scores that balance the others'.
    signs[on] = np.linalg.lstsq(columns[:, on], -columns @ signs)[0]
    left = _unexplained(hinges, columns, kernel_densities(residuals, probability))
    return np.asarray(left @ signs / np.sqrt(probability * (1 - probability) * np.vecdot(left, left)))
