"""Levenberg-Marquardt with bounds, and the covariance of its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import optimize

from core.arrays import Mask, Matrix, Vector
from core.progress import Progress

Curve: TypeAlias = Callable[[Vector], tuple[Vector, Matrix]]
"""From parameters to weighted residuals (n), and the weighted slopes of the fitted values (p, n)."""

_SINGULAR = 1e-10
_TARGET_OFFSET, _ACCEPTED_OFFSET = 1e-8, 1e-4
_ROUNDING = 1e-14
_MANY_ROWS, _WELL_CONDITIONED = 1000, 1e-7


@dataclass(frozen=True, eq=False)
class Solution:
    point: Vector
    residuals: Vector
    slopes: Matrix
    loss: float
    iterations: int = 0
    converged: bool = False

    def inverse_root(self) -> tuple[Matrix, Mask]:
        """R with R R' the (pseudo-)inverse of J'J, and which parameters the data leave undetermined."""
        sizes = np.sqrt(np.vecdot(self.slopes, self.slopes))
        sizes[sizes < 1e-140] = np.inf
        values, axes, _ = _decomposed(self.slopes / sizes[:, None], self.residuals)
        kept = values > _SINGULAR
        return axes[kept].T / values[kept] / sizes[:, None], np.linalg.norm(axes[~kept], axis=0) > 1e-5


@dataclass(frozen=True, eq=False)
class LeastSquares:
    curve: Curve
    lower: Vector
    upper: Vector
    linear: Mask
    """Parameters that are solved exactly after each step, which straightens the valleys that they lie along."""
    size: float
    """The length of the weighted response, which sets the rounding error of the residuals."""
    progress: Progress
    may_level_off: bool = False
    """Accept a loss that has stopped falling. A curve that tends to a step has a least loss but no minimum."""

    def at(self, point: Vector) -> Solution:
        residuals, slopes = self.curve(point)
        with np.errstate(all="ignore"):
            loss = float(residuals @ residuals)
        is_usable = loss < 1e300 and slopes.min() > -1e140 and slopes.max() < 1e140
        return Solution(point, residuals, slopes, loss if is_usable else np.inf)

    def solve(self, start: Vector, most_iterations: int) -> Solution:
        """Converged means that the Gauss-Newton step is a negligible share of the residuals (Bates and Watts)."""
        here, damping, sizes = self._projected(start), 1e-3, np.full(len(start), 1e-140)
        losses: list[float] = []
        is_level = False
        for iteration in range(most_iterations + 1):
            if here.loss == np.inf:
                return here
            self.progress(1 - 0.95**iteration, "fitting")
            pull, lengths = here.slopes @ here.residuals, np.sqrt(np.vecdot(here.slopes, here.slopes))
            free = ~((here.point <= self.lower) & (pull < 0) | (here.point >= self.upper) & (pull > 0))
            sizes = np.clip(sizes / 2, lengths, 1e4 * lengths) + 1e-140
            values, axes, along = _decomposed(here.slopes[free] / sizes[free, None], here.residuals)
            along = np.where(values > 1e-13, along, 0)
            offset = np.linalg.norm(along) - _ROUNDING * self.size
            losses.append(here.loss)
            is_level = self.may_level_off and iteration >= 10 and losses[-11] - here.loss < 1e-7 * here.loss
            if offset <= _TARGET_OFFSET * np.sqrt(here.loss) or is_level or iteration == most_iterations:
                break
            # Close to the minimum the loss changes by less than its rounding, yet the steps still gain digits.
            slack = _ROUNDING * self.size * np.sqrt(here.loss) / 10 if damping < 1 else 0
            while damping < 1e12:
                point = here.point.copy()
                point[free] += (values * along / (values**2 + damping)) @ axes / sizes[free]
                if (trial := self._projected(np.clip(point, self.lower, self.upper))).loss < here.loss + slack:
                    promised = np.sum(along**2 * (1 - (damping / (values**2 + damping)) ** 2))
                    is_poor = here.loss - trial.loss < promised / 4
                    here, damping = trial, 4 * damping if is_poor else max(damping / 10, 1e-24)
                    break
                damping = max(4 * damping, values.min() ** 2 / 10)
            else:
                is_level = self.may_level_off
                break
        converged = is_level or bool(offset <= _ACCEPTED_OFFSET * np.sqrt(here.loss))
        return Solution(here.point, here.residuals, here.slopes, here.loss, iteration, converged)

    def solve_cautiously(self, start: Vector, most_iterations: int) -> Solution:
        """By way of a trust region, whose short first steps avoid the plateaus that a far start can jump to."""

        def misfits(point: Vector) -> Vector:
            self.progress(0.9, "fitting again")
            found = self.at(point)
            return -found.residuals if found.loss < np.inf else np.full(len(found.residuals), np.inf)

        def slopes(point: Vector) -> Matrix:
            return self.curve(point)[1].T

        bounds, scales = (self.lower, self.upper), np.where(start == 0, 1, np.abs(start))
        with np.errstate(all="ignore"):
            found = optimize.least_squares(misfits, start, slopes, bounds, x_scale=scales, max_nfev=most_iterations)
        return self.solve(found.x, most_iterations)

    def with_linear_found(self, point: Vector) -> "LeastSquares":
        """Marks a set of parameters whose slopes stay the same when they all move."""
        linear, slopes = np.zeros(len(point), bool), self.at(point).slopes
        for at in range(len(point)):
            linear[at] = True
            moved = self.at(np.where(linear, 1.3 * point + 0.1, point))
            linear[at] = np.allclose(moved.slopes[linear], slopes[linear], rtol=1e-10, atol=0)
        return replace(self, linear=linear)

    def _projected(self, point: Vector) -> Solution:
        here = self.at(point)
        if not self.linear.any() or here.loss == np.inf:
            return here
        moved = point.copy()
        moved[self.linear] += np.linalg.lstsq(here.slopes[self.linear].T, here.residuals, rcond=1e-12)[0]
        return min(self.at(np.clip(moved, self.lower, self.upper)), here, key=lambda each: each.loss)


def _decomposed(slopes: Matrix, residuals: Vector) -> tuple[Vector, Matrix, Vector]:
    """The singular values and right vectors of J, and the residuals along its left vectors."""
    if len(residuals) >= _MANY_ROWS and len(slopes):
        squares, axes = np.linalg.eigh(slopes @ slopes.T)
        # Cross-products are several times quicker, and here they lose no digit that matters.
        if squares[0] > _WELL_CONDITIONED * squares[-1]:
            return np.sqrt(squares), axes.T, slopes @ residuals @ axes / np.sqrt(squares)
    left, values, axes = np.linalg.svd(slopes.T, full_matrices=False)
    return values, axes, residuals @ left
