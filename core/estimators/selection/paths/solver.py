"""Proximal Newton steps on a working set of columns, for any likelihood.

It minimises -log-likelihood / total weight + lambda * penalty. The information matrix is kept from one lambda
to the next until the steps that it wastes have cost as much as a new one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import InputError, NotConvergedError
from core.estimators.selection.columns import Columns, rough_intercepts
from core.estimators.selection.integrated import Integrated
from core.estimators.selection.paths.information import positive_information
from core.estimators.selection.paths.sparsity import PathPenalty, Sparsity
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.survival.cox import CoxLikelihood, Hazards
from core.likelihoods.survival.risk_means import RiskMeans

MOST_WORKING_COLUMNS = 4000
_MOST_STEPS = 300
_CREEPING_STEPS, _CREEPING_GAIN = 50, 1e-3
_TIGHT = 1e-15
_FLAT = 1e-9


def loose_precision(n_rows: int) -> float:
    """A squared step after which a path moves on: a twentieth of a standard error, or less in a small sample."""
    return min(3e-3 / n_rows, 1e-5)


class Stretch(NamedTuple):
    """The standardised solutions at some lambdas in a row."""

    coefficients: Matrix
    values: Vector
    df: Vector


@dataclass(frozen=True, eq=False)
class _Point:
    coefficients: Vector
    predictors: Matrix
    value: float
    """The mean log-likelihood, which `row_slopes` and `slope` differentiate."""
    row_slopes: Matrix
    slope: Vector


class Solver:
    """It reorders `columns.values` in place, so that the working set is their first rows."""

    def __init__(self, likelihood: Likelihood, columns: Columns, penalty: PathPenalty, total: float) -> None:
        self.likelihood, self.penalty, self.total = likelihood, penalty, total
        self._values, self._offsets, self._predictor = columns.values, columns.offsets, columns.predictor
        self.order, self._size = np.arange(len(columns)), 0
        self._gram: Matrix | None = None
        self._weights, self._scale, self._wasted, self._is_fresh = np.zeros((0, 0, 0)), 1.0, 0, False
        self._followed: tuple[Sparsity, Vector] | None = None
        self._gram_boosts = np.ones(len(self._offsets))
        self._is_quadratic = bool(getattr(likelihood, "is_quadratic", False))
        # Predictors are measured from the start, so that a large mean costs single precision no digits.
        self._origin = rough_intercepts(likelihood, columns)
        self._offsets = columns.predictors(self._origin)
        self._bring_forward(np.flatnonzero(penalty.unscreened))
        self._here = self._evaluate(self._origin[self.working])
        if not np.isfinite(self._here.value):
            message = "No starting values keep the mean in its range. Add an intercept, or use the default link."
            raise InputError(message, code="no_valid_start")
        self._least_unit = 1e-12 * abs(self._here.value)
        self._solution, self._level = self._here.coefficients, np.inf
        self.value = self._here.value * total
        """The likelihood's value at the last solution."""
        self.slope = np.zeros(len(columns))
        self.is_full = False
        self.boosts = np.ones(len(self._offsets))
        """What each predictor's penalty is multiplied by; see `follow`."""

    @property
    def working(self) -> Indices:
        return self.order[: self._size]

    @property
    def coefficients(self) -> Vector:
        whole = np.zeros(len(self.order))
        whole[self.working] = self._solution
        return whole

    @property
    def curvatures(self) -> Vector:
        """The mean information of a row about each predictor."""
        return np.asarray(np.abs(np.einsum("kkn->kn", self._row_information())).sum(axis=1))

    def use(self, penalty: PathPenalty) -> None:
        """Go on under another penalty."""
        self.penalty, self._own = penalty, penalty.take(self.working)

    def restart(self, coefficients: Vector) -> None:
        """Go on from a point near the next solution."""
        self._admit(np.setdiff1d(np.flatnonzero(coefficients), self.working))
        self._here, self._gram = self._evaluate(coefficients[self.working]), None
        self._update_slope()

    def follow(self, penalty: Sparsity) -> None:
        """From now on, let each predictor's penalty grow with its information.

        With a free scale, a better fit shrinks the scale, which weakens a fixed penalty, and so on: the path would
        jump past the sparse solutions, or to a perfect fit. Least squares has no such feedback, and neither has this.
        """
        self._followed, self._gram = (penalty, self.curvatures), None

    def _keep_up(self) -> None:
        if self._followed:
            penalty, first = self._followed
            self.boosts = np.maximum(self.curvatures / np.maximum(first, 1e-300), 1)
            self.use(replace(penalty, weights=penalty.weights * self.boosts[self._predictor]))
            if np.abs(np.log(self.boosts / self._gram_boosts)).max() > 0.1:
                self._gram, self._gram_boosts = None, self.boosts

    def solve(self, level: float, *, tight: bool = False) -> bool:
        """Whether it converged. An infinite level fits the unscreened columns alone."""
        previous, self._level = self._level, level
        if level == np.inf:
            converged = self._converge(0.0, tight)
            self._update_slope()
            return converged
        # The sequential strong rule of Tibshirani and others (2012); the loop makes good what it misses.
        threshold = max(2 * level - previous, 0.8 * level) if level < previous < np.inf else level
        entering = self._entering(threshold)
        while True:
            self.is_full = self._size + len(entering) > MOST_WORKING_COLUMNS
            if self.is_full:
                return False
            self._admit(entering)
            if not self._converge(level, tight):
                return False
            self._update_slope()
            if not len(entering := self._entering(level)):
                return True

    def information(self, *, fresh: bool = False) -> Matrix:
        """Of the working columns, for each unit of weight."""
        if self._gram is None or (fresh and not self._is_fresh):
            self._weights, self._wasted, self._is_fresh = self._row_information(), 0, True
            # However fresh, an integrated likelihood's information lacks the bend of its log-determinant.
            self._scale = min(max(self._scale, 1), 2) if isinstance(self.likelihood, Integrated) else 1.0
            self._gram = self._new_gram()
        return self._gram

    def degrees_of_freedom(self) -> float:
        return self._own.degrees_of_freedom(self.information(), self._solution, self._level / self._scale)

    def is_flat(self, curvatures: Vector) -> bool:
        """Whether working columns are aliased, or separate the response. `curvatures` are those of the null fit."""
        scales = np.sqrt(np.maximum(curvatures, 1e-300))[self._predictor[self.working]]
        return bool(np.linalg.eigvalsh(self.information(fresh=True) / scales / scales[:, None]).min(initial=1) < _FLAT)

    def _converge(self, level: float, tight: bool) -> bool:
        gains: list[float] = []
        for iteration in range(_MOST_STEPS):
            here, unit = self._here, self._unit()
            tolerance = unit * (self._tightest() if tight else loose_precision(self._offsets.shape[1]))
            gram = self.information(fresh=self._is_worth_renewing())
            scale = self._scale
            trial = self._own.minimise(gram, here.slope / scale, here.coefficients, level / scale, tolerance / 10)
            step = trial - here.coefficients
            bend = float(step @ np.dot(gram, step))
            # A shape whose best value is its limit creeps there for ever, with nothing left to gain.
            recent = (sum(gains[-_CREEPING_STEPS:]) + bend) * self.total if len(gains) >= _CREEPING_STEPS else np.inf
            if bend * scale * max(scale, 1) <= tolerance or recent < _CREEPING_GAIN * unit:
                self._solution = trial
                self.value = self.total * (here.value + float(here.slope @ step) - scale * bend / 2)
                return True
            there = self._evaluate(trial)
            self._wasted += iteration > 0
            gain = there.value - here.value - level * (self._own.value(trial) - self._own.value(here.coefficients))
            secant = float(step @ (here.slope - there.slope)) / bend
            if gain >= -1e3 * self._tightest() * (unit + abs(here.value)) and np.isfinite(secant + gain):
                self._here, self._is_fresh = there, self._is_quadratic
                gains.append(gain)
                self._scale = min(max(secant, scale / 4, 0.05), 2 * scale)
                self._keep_up()
            elif self._is_fresh:
                self._scale *= 4
            else:
                self.information(fresh=True)
        return False

    def _tightest(self) -> float:
        if isinstance(self.likelihood, Integrated):
            return 1e-10
        return _TIGHT if self._values.dtype == np.float64 else 1e-11

    def _unit(self) -> float:
        """The scale of a row's log-likelihood."""
        if self.likelihood.dispersion.is_estimated:
            return max(2 * abs(self._here.value), self._least_unit, 1e-290)
        return 1.0

    def _is_worth_renewing(self) -> bool:
        """By rough costs in nanoseconds."""
        size, n_rows = self._size, self._offsets.shape[1]
        step = 100_000 + size * (0.4 * n_rows + 5 * np.count_nonzero(self._here.coefficients))
        return bool(self._wasted * step > size * n_rows * (1 + size / 60))

    def _evaluate(self, coefficients: Vector) -> _Point:
        values = self._values[: self._size]
        with np.errstate(all="ignore"):
            moves = coefficients - self._origin[self.working]
            placed = moves * self._owners(self.working) if len(self._offsets) > 1 else moves
            predictors = self._offsets + np.dot(placed.astype(values.dtype, copy=False), values)
            value, row_slopes = self.likelihood.slopes(predictors)
            row_slopes = (row_slopes / self.total).astype(values.dtype, copy=False)
            slope = self._correlate(slice(0, self._size), row_slopes)
        return _Point(coefficients, predictors, value / self.total, row_slopes, slope)

    def _owners(self, columns: Indices) -> Mask:
        return np.asarray(self._predictor[columns] == np.arange(len(self._offsets))[:, None])

    def _correlate(self, places: slice, row_slopes: Matrix) -> Vector:
        if len(row_slopes) == 1:
            return np.asarray(np.dot(self._values[places], row_slopes[0]), float)
        products = np.dot(self._values[places], row_slopes.T)
        return np.asarray(products[np.arange(len(products)), self._predictor[self.order[places]]], float)

    def _update_slope(self) -> None:
        self.slope[self.working] = self._here.slope
        self.slope[self.order[self._size :]] = self._correlate(slice(self._size, None), self._here.row_slopes)

    def _entering(self, level: float) -> Indices:
        if self._size == len(self.order):
            return self.order[:0]
        entry = self.penalty.entry(self.slope, self.coefficients)
        entry[self.working] = 0
        entering = np.flatnonzero(entry > level * (1 + 1e-12))
        # After a long jump most columns seem to enter, and few stay: take the strongest first.
        most = max(self._size, 50)
        if len(entering) > most:
            entering = entering[entry[entering] >= np.partition(entry[entering], -most)[-most]]
        # With many rows, extending the information costs a pass over them however few columns join.
        fewest = min(16 + self._size // 3, int(np.count_nonzero(entry)))
        if 0 < len(entering) < fewest and self._offsets.shape[1] > 4 * len(entry):
            entering = np.flatnonzero(entry >= np.partition(entry, -fewest)[-fewest])
        if isinstance(self.penalty, Sparsity) and self.penalty.weights[2].any():
            entering = entering[np.argsort(self.penalty.groups[entering], kind="stable")]
        if len(entering) > most and np.isinf(entry[entering]).all():
            return self._first_rivals(entering)
        return entering

    def _first_rivals(self, entering: Indices) -> Indices:
        """Nothing resists the first column of an exclusive group, so only its strongest is needed at first."""
        if not (isinstance(self.penalty, Sparsity) and self.penalty.weights[3].any()):
            return entering
        by_pull = entering[np.argsort(-np.abs(self.slope[entering]), kind="stable")]
        return np.sort(by_pull[np.unique(self.penalty.groups[by_pull], return_index=True)[1]])

    def _bring_forward(self, columns: Indices) -> None:
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        for column in columns:
            source, target = places[column], self._size
            if source != target:
                self._values[[source, target]] = self._values[[target, source]]
                places[self.order[target]] = source
                self.order[source], self.order[target] = self.order[target], column
            self._size += 1
        self._own = self.penalty.take(self.working)

    def _admit(self, columns: Indices) -> None:
        if not len(columns):
            return
        old, here = self._size, self._here
        self._bring_forward(columns)
        self._solution = np.concatenate([self._solution, np.zeros(len(columns))])
        coefficients = np.concatenate([here.coefficients, np.zeros(len(columns))])
        self._here = replace(here, coefficients=coefficients, slope=np.concatenate([here.slope, self.slope[columns]]))
        if self._gram is None or len(self._offsets) > 1 or isinstance(self.likelihood, Integrated) or self._links_rows:
            self._gram = None
            return
        values, gram = self._values[: self._size], np.empty((self._size, self._size))
        gram[:old, :old] = self._gram
        gram[old:] = np.dot(values[old:] * np.abs(self._weights[0, 0]).astype(values.dtype), values.T)
        gram[:old, old:] = gram[old:, :old].T
        self._gram = gram

    @property
    def _links_rows(self) -> bool:
        """Whether a Cox model has so few events for each column that its rows' own curvatures give poor steps."""
        return isinstance(self.likelihood, CoxLikelihood) and 20 * self._size > len(self.likelihood.risk_sets.deaths)

    def _row_information(self) -> Matrix:
        return np.asarray(self.likelihood.derivatives(self._here.predictors).weights / self.total)

    def _new_gram(self) -> Matrix:
        values, weights, predictors = self._values[: self._size], self._weights, self._here.predictors
        if isinstance(self.likelihood, CoxLikelihood) and self._links_rows:
            return RiskMeans.of_columns(values.T, Hazards(self.likelihood, predictors[0])).information() / self.total
        if self._followed:
            # The step of a penalised predictor must not count on the scale moving with it.
            is_apart = np.bincount(self._predictor, ~self.penalty.unscreened, len(weights)) > 0
            weights = weights * (np.eye(len(weights), dtype=bool) | ~(is_apart | is_apart[:, None]))[:, :, None]
        owners, absorbed = self._predictor[self.working], None
        if isinstance(self.likelihood, Integrated):
            absorbed = self.likelihood.absorbed(predictors, values, owners) / self.total
        return positive_information(values, owners, weights, absorbed)


def not_converged() -> NotConvergedError:
    return NotConvergedError("The penalised fit did not converge. Raise lambda, or simplify the model.")
