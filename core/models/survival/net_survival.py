"""The estimator of Pohar Perme, and its generalisation under a copula (Laverny, Graffeo and Giorgi, 2024).

With u a patient's survival in the population, v the net survival and C(u, v) their joint survival, the excess hazard is

    sum(dN / C_v - Y u C_u dLambda_P / (C C_v)) / sum(Y v / C).

Time is cut into a few hundred cells. Within one, each patient's weights are linear in time and exits keep their own
times, so the cost is the rows times the cells, however many times are distinct.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.models.survival.life_table import Cohort
from core.numerics.compiled import kernel
from core.progress import Progress

Dependence: TypeAlias = Literal["independence", "clayton", "frank", "gumbel"]
_INDEPENDENCE, _CLAYTON, _FRANK, _GUMBEL = range(4)
_CELLS_OF_EACH_KIND = 150
_NUDGE = 1e-5
_NEAR_ONE = 1 - 1e-9


@dataclass(frozen=True)
class SurvivalCopula:
    """An Archimedean copula, phi(C) = phi(u) + phi(v), whose derivatives are ratios of phi'."""

    family: Dependence = "independence"
    theta: float = 0.0

    @property
    def code(self) -> int:
        """Frank's copula with a `theta` of 0 is independence."""
        return get_args(Dependence).index(self.family) if self.theta else _INDEPENDENCE


def excess_hazard(
    cohort: Cohort, exits: Vector, died: Mask, wanted: Vector, copula: SurvivalCopula, progress: Progress
) -> tuple[Vector, Vector]:
    """The excess cumulative hazard and its variance at `wanted`: increasing years, with every exit and none later."""
    order = np.argsort(exits)
    cohort, exits, died, code = cohort.take(order), exits[order], died[order], copula.code
    even, by_count = np.linspace(0, exits[-1], _CELLS_OF_EACH_KIND), np.linspace(0, len(exits) - 1, _CELLS_OF_EACH_KIND)
    ends = np.unique(np.concatenate([even, exits[by_count.astype(int)]]))
    points = np.union1d(wanted, ends)
    rows, dones = (np.searchsorted(each, ends, side="right").tolist() for each in (exits, points))
    curve, population = np.zeros((len(points) + 1, 2)), np.ones(len(exits))
    start, row, done = 0.0, 0, 0
    for end, next_row, next_done in zip(ends.tolist(), rows, dones, strict=True):
        progress(row / len(exits), "net survival")
        hazards = cohort.take(slice(row, None)).hazards(start, np.minimum(exits[row:], end))
        cell = exits[row:], died[row:], population[row:], hazards, points[done:next_done], start
        _cross_cell(code, copula.theta, *cell, curve[done : next_done + 1])
        start, row, done = end, next_row, next_done
    total, variance = curve[1 + np.searchsorted(points, wanted)].T
    return total, variance


@kernel
def _cross_cell(
    family: int,
    theta: float,
    exits: Vector,
    died: Mask,
    population: Vector,
    hazards: Vector,
    points: Vector,
    start: float,
    curve: Matrix,
) -> None:
    """Carry `population` to the cell's last point, and the hazard and variance in `curve[0]` to each of its points.

    Under a copula the weights depend on the curve itself. The cell's derivative in it centres the weights in the
    cell, and carries earlier errors forward.
    """
    first, end = population.copy(), points[-1]
    for row in range(len(exits)):
        hazards[row] *= (end - start) / max(min(exits[row], end) - start, 1e-300)
        population[row] *= np.exp(-hazards[row])
    cell = exits, died, first, population, hazards, points, start
    steps = nudged = _steps(family, theta, np.exp(-curve[0, 0]), *cell)
    if family != _INDEPENDENCE:
        nudged = _steps(family, theta, np.exp(-curve[0, 0] - _NUDGE), *cell)
    passed, growth, noise = 0.0, 0.0, 0.0
    for at in range(len(points)):
        feedback = (nudged[at, 0] - steps[at, 0]) / _NUDGE if curve[at, 0] + steps[at, 0] < 50 else 0.0
        curve[at + 1, 0] = curve[at, 0] + steps[at, 0] + feedback * passed
        passed, growth, noise = passed + steps[at, 0], growth + feedback, noise + steps[at, 1]
        curve[at + 1, 1] = curve[0, 1] * np.exp(2 * growth) + noise


@kernel
def _steps(
    family: int,
    theta: float,
    net: float,
    exits: Vector,
    died: Mask,
    first: Vector,
    last: Vector,
    hazards: Vector,
    points: Vector,
    start: float,
) -> Matrix:
    """The steps of the excess hazard up to each point, and their variances.

    Rows are in order of exit. `first` and `last` are their survival in the population at the cell's two ends, and
    `hazards` their population hazards over its whole length.
    """
    steps, length, row = np.zeros((len(points), 2)), points[-1] - start if points[-1] > start else 1.0, len(exits) - 1
    at_risk, more_at_risk, expected, more_expected = 0.0, 0.0, 0.0, 0.0
    for at in range(len(points) - 1, -1, -1):
        here, width = (points[at] - start) / length, (points[at] - (points[at - 1] if at else start)) / length
        deaths, squares = 0.0, 0.0
        while row >= 0 and exits[row] >= points[at]:
            early, late = _weights(family, theta, first[row], net), _weights(family, theta, last[row], net)
            at_risk, more_at_risk = at_risk + early[0], more_at_risk + late[0] - early[0]
            expected += early[2] * hazards[row]
            more_expected += (late[2] - early[2]) * hazards[row]
            if died[row] and exits[row] == points[at]:
                weight = early[1] + (late[1] - early[1]) * here
                deaths, squares = deaths + weight, squares + weight**2
            row -= 1
        total, middle = at_risk + more_at_risk * here, here - width / 2
        drift = width * (expected + more_expected * middle) / (at_risk + more_at_risk * middle)
        left = 1 - deaths / total
        steps[at, 0], steps[at, 1] = -np.log(left if left > 1e-12 else 1e-300) - drift, squares / total**2
    return steps


@kernel
def _weights(family: int, theta: float, u: float, v: float) -> tuple[float, float, float]:
    """Of a row at risk, of a death, and of the population's hazard."""
    if family == _INDEPENDENCE:
        return 1 / u, 1 / u, 1 / u
    u, v = min(u, _NEAR_ONE), min(v, _NEAR_ONE)
    if family == _CLAYTON:
        both = np.logaddexp(-theta * np.log(u), -theta * np.log(v))
        joint = np.exp(-(both + np.log1p(-np.exp(-both))) / theta)
    elif family == _FRANK:
        joint = -np.log1p(np.expm1(-theta * u) * np.expm1(-theta * v) / np.expm1(-theta)) / theta
    else:
        joint = np.exp(-(((-np.log(u)) ** theta + (-np.log(v)) ** theta) ** (1 / theta)))
    at_u, at_v, at_joint = _log_slope(family, theta, u), _log_slope(family, theta, v), _log_slope(family, theta, joint)
    return v / joint, np.exp(at_joint - at_v), u / joint * np.exp(at_u - at_v)


@kernel
def _log_slope(family: int, theta: float, x: float) -> float:
    """log |phi'(x)|, less a constant."""
    if family == _CLAYTON:
        return float(-(theta + 1) * np.log(x))
    if family == _FRANK:
        return float(-np.log(np.abs(np.expm1(theta * x))))
    return float((theta - 1) * np.log(-np.log(x)) - np.log(x))
