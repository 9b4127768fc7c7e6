"""Fitting the segmented quantile process: linear programmes within a search for the breakpoints."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.errors import NotConvergedError
from core.models.quantile.interior_point import interior_point
from core.models.quantile.solver import check_loss
from core.progress import Progress

_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class BentProcess:
    """With x in [0, 1]. The coefficients are those of b0, b1 and d on `basis`, and of logit psi on `bend_basis`."""

    x: Vector
    y: Vector
    weights: Vector
    grid: Vector
    """The probabilities at which the curves are kept in order."""
    fitted: Vector
    """The places in `grid` of those in the loss."""
    basis: Matrix
    bend_basis: Matrix
    ends: tuple[float, float]
    """Of the logit of a breakpoint, so that each segment has data."""
    progress: Progress

    def parameters(self, lines: Vector, bend: Vector) -> Matrix:
        """b0, b1, d and psi at each probability of the grid."""
        return np.vstack([lines.reshape(3, -1) @ self.basis.T, special.expit(self.bend_basis @ bend)])

    def descend(self, bend: Vector) -> tuple[float, Vector, Vector]:
        """Linearise in the breakpoints, and take the best step within a region that shrinks when a step fails."""
        (loss, lines), reach = self.solve(bend), 0.5
        for _ in range(_MOST_STEPS):
            promised, step = self.solve(bend, lines, reach)
            if promised > loss * (1 - 1e-6) or reach < 2e-3:
                return loss, lines, bend
            trial = np.clip(bend + step[len(lines) :], *self.ends)
            reached, trial_lines = self.solve(trial)
            if loss - reached < (loss - promised) / 4:
                reach /= 3
            if reached < loss:
                loss, lines, bend = reached, trial_lines, trial
        raise NotConvergedError("The breakpoints did not settle. Lower `basis_size`, or use one breakpoint for all.")

    def _columns(self, at: Vector, x: Vector, bend: Vector, lines: Vector | None) -> Matrix:
        """The slopes of Q at these pairs of a place in the grid and an x; in the breakpoints too, given `lines`."""
        place, basis = special.expit(self.bend_basis @ bend)[at], self.basis[at].T
        blocks = [basis, basis * x, basis * np.maximum(x - place, 0)]
        if lines is not None:
            blocks.append(
                self.bend_basis[at].T * -(lines.reshape(3, -1)[2] @ basis) * (x > place) * place * (1 - place)
            )
        return np.vstack(blocks)

    def solve(self, bend: Vector, lines: Vector | None = None, reach: float = 0) -> tuple[float, Vector]:
        self.progress(0, "fitting")
        count, at = len(self.fitted), np.repeat(self.fitted, len(self.x))
        weights = np.tile(self.weights, count)
        columns, y = self._columns(at, np.tile(self.x, count), bend, lines) * weights, np.tile(self.y, count) * weights
        # Two bent lines are in order everywhere if they are at both ends and at both breakpoints.
        places, below = special.expit(self.bend_basis @ bend), np.tile(np.arange(len(self.grid) - 1), 4)
        where = np.concatenate([0 * places[1:], 0 * places[1:] + 1, places[1:], places[:-1]])
        rises = self._columns(below + 1, where, bend, lines) - self._columns(below, where, bend, lines)
        rises, floors = rises / np.diff(self.grid)[below], np.zeros(len(below))
        if lines is not None:
            moves = np.eye(len(columns))[:, len(lines) :]
            rises = np.hstack([rises, moves, -moves])
            floors = np.concatenate(
                [floors, np.maximum(self.ends[0] - bend, -reach), np.maximum(bend - self.ends[1], -reach)]
            )
        shares = np.append(self.grid[at], np.ones(len(floors)))
        for stiffness in len(y) * 10.0 ** np.arange(-1, 6, 2):
            found = interior_point(
                np.hstack([columns, stiffness * rises]), np.append(y, stiffness * floors), shares, gap=1e-5
            )
            if (found @ rises >= floors - 1e-7).all():
                return check_loss(y - found @ columns, self.grid[at]), found
        raise NotConvergedError("The curves could not be kept from crossing. Lower `basis_size`.")
