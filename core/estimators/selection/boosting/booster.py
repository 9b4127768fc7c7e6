"""Component-wise gradient boosting (Bühlmann and Hothorn, 2007), with non-cyclic updates of several predictors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import NotConvergedError
from core.estimators.selection.boosting.learners import BlockRequest, Learners, detrend
from core.estimators.selection.columns import Columns, of_terms, row_weights
from core.estimators.selection.compiled import Compiled
from core.estimators.selection.folds import HeldOut, Split
from core.estimators.selection.paths.solver import Solver
from core.estimators.selection.paths.sparsity import Sparsity, jittered
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalty
from core.linalg.strips import Strip, StripMatrix
from core.linalg.transform import BlockTransform

_LENGTHS = [0.5**halvings for halvings in range(40)]
_LARGEST_GRAM = 1500
_FEWEST_VECTORISED_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Confounder:
    """The spatial smooth of spatial+, and the columns that lose their trend in it."""

    term: int
    penalty: Penalty
    columns: Indices


@dataclass(frozen=True, eq=False)
class BoostingTask:
    likelihood: Likelihood
    columns: Columns
    design: Design
    """Of the penalised terms."""
    blocks: Sequence[BlockRequest]
    step: float
    confounder: Confounder | None = None

    def start(self, split: Split | None = None) -> "Booster":
        """On the training rows of `split`, or on all."""
        is_least_squares = isinstance(self.likelihood, GlmLikelihood) and self.likelihood.is_quadratic
        is_narrow = len(self.columns) + self.design.raw.n_columns <= _LARGEST_GRAM
        return (_GramBooster if is_least_squares and is_narrow else _RowBooster)(self, split)


class Booster(ABC):
    """It starts from the maximum likelihood of the intercepts. Centring and the learners see training rows only."""

    value: float

    def __init__(self, task: BoostingTask, split: Split | None) -> None:
        self.task, self.split = task, split
        self.likelihood = task.likelihood.take(split.train) if split else task.likelihood
        rows = np.concatenate([split.train, split.test]) if split else np.arange(task.columns.n_rows)
        self._n_train = len(self.likelihood.weights)
        weights = np.pad(row_weights(self.likelihood), (0, len(rows) - self._n_train))
        standard, self._scaling = task.columns.standardised(rows, weights)
        design = task.design.take(rows) if split else task.design
        if spatial := task.confounder:
            self._trends = detrend(
                standard, spatial.columns, of_terms(design, [spatial.term]), spatial.penalty, weights
            )
        self.learners = Learners(standard, design, weights, task.blocks)
        self._coefficients = np.zeros(self.learners.size)
        intercepts = np.flatnonzero(standard.is_intercept)
        null = standard.select(intercepts).take(np.arange(self._n_train))
        solver = Solver(self.likelihood, null, Sparsity.none(len(intercepts)), float(weights.sum()))
        if not solver.solve(np.inf, tight=True):
            raise NotConvergedError("The model with intercepts alone, where boosting starts, did not converge.")
        self._coefficients[intercepts] = solver.coefficients
        self._predictors = standard.predictors(self._coefficients[: len(standard)])
        self._scorer = HeldOut(task.likelihood, self.likelihood, split) if split and len(split.test) else None
        self._begin()

    @property
    def test_weight(self) -> float:
        return self._scorer.weight if self._scorer else 0.0

    def coefficients(self) -> tuple[Vector, Vector]:
        """Of the columns, in the user's units, and of the penalised design."""
        linear, penalised = np.split(self._coefficients.copy(), [len(self.task.columns)])
        if spatial := self.task.confounder:
            start = of_terms(self.task.design, range(spatial.term)).size
            penalised[start : start + self._trends.shape[1]] -= linear[spatial.columns] @ self._trends
        return self._scaling.to_user(linear), penalised

    def held_out(self) -> float:
        if self._scorer is None:
            return np.nan
        return float(self._scorer.values(self._predictors[None, :, -len(self._scorer.rows) :])[0])

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def advance(self) -> int:
        """One iteration. Returns the learner that it chose."""


class _GramBooster(Booster):
    """Least squares, where X'WX updates the gradient and no iteration reads a row."""

    def _begin(self) -> None:
        learners, count = self.learners, len(self.task.columns)
        raw = learners.design.raw
        strips = [replace(strip, first=strip.first + count) for strip in raw.strips]
        strips += [Strip.dense(learners.columns.values.T)] if count else []
        transform = BlockTransform([count, *learners.design.transform.blocks])
        design = Design(StripMatrix(strips, raw.n_rows, raw.n_columns + count, 1), transform)
        parts = [(self.likelihood, np.arange(self._n_train))]
        if self.split and self._scorer:
            parts.append((self.task.likelihood.take(self.split.test), np.arange(self._n_train, raw.n_rows)))
        self._values, self._gradients, self._grams = [], [], []
        for likelihood, rows in parts:
            own = design.take(rows) if len(parts) > 1 else design
            value, slopes = likelihood.slopes(self._predictors[:, rows])
            self._values.append(value)
            self._gradients.append(own.multiply_transposed(slopes))
            self._grams.append(own.cross_product(likelihood.weights[None, None]).block(np.arange(design.size)))
        self.value = self._values[0]

    def held_out(self) -> float:
        return self._values[-1]

    def advance(self) -> int:
        learner = int(self.learners.gains(self._gradients[0]).argmax())
        own, changes = self.learners.fit(learner, self._gradients[0])
        changes = self.task.step * changes
        self._coefficients[own] += changes
        for at, (gradient, gram) in enumerate(zip(self._gradients, self._grams, strict=True)):
            fall = changes @ gram[own]
            self._values[at] += float(changes @ (gradient[own] - fall[own] / 2))
            gradient -= fall
        self.value = self._values[0]
        return learner


class _RowBooster(Booster):
    """A canonical GLM and a partial likelihood step along the gradient itself, as in mboost.

    Any other gradient has the units of its parameter, so it is divided by the curvature along the learner's fit.
    Predictors that are only an intercept take a Newton step in every iteration.
    """

    def _begin(self) -> None:
        likelihood, learners = self.likelihood, self.learners
        is_canonical = isinstance(likelihood, GlmLikelihood) and likelihood.is_canonical
        self._is_scaled = len(self._predictors) > 1 or (isinstance(likelihood, RowLikelihood) and not is_canonical)
        is_intercept = np.pad(learners.columns.is_intercept, (0, len(learners.blocks)))
        modelled = np.unique(learners.predictor[~is_intercept])
        self._members = [np.flatnonzero(learners.predictor == each) for each in modelled]
        self._constants = np.flatnonzero(is_intercept & ~np.isin(learners.predictor, modelled))
        self._quickest = (self._n_train < _FEWEST_VECTORISED_ROWS and Compiled.of(likelihood)) or likelihood
        self.value, self._slopes, self._weights = self._evaluate(self._predictors)

    def advance(self) -> int:
        learners = self.learners
        gradient = learners.gradient(self._slopes)
        gains = learners.gains(gradient)
        offers = [self._offer(int(own[gains[own].argmax()]), gains, gradient) for own in self._members]
        _, learner, own, changes, effect = max(offers, key=lambda offer: offer[0])
        move, shifts = np.zeros(self._predictors.shape), self._newton_step()
        move[learners.predictor[learner]] = effect
        move[learners.predictor[self._constants]] = shifts[:, None]
        # A step that would lower the likelihood, as the gradient of large counts does, is halved.
        for length in _LENGTHS:
            predictors = self._predictors + length * move
            value, slopes, weights = self._evaluate(predictors)
            if value >= self.value - 1e-13 * abs(self.value) and np.isfinite(slopes).all():
                self._predictors, self.value, self._slopes, self._weights = predictors, value, slopes, weights
                self._coefficients[own] += length * changes
                self._coefficients[self._constants] += length * shifts
                return learner
        raise NotConvergedError(
            "Boosting reached the edge of a parameter's range. Use fewer iterations or another link."
        )

    def _evaluate(self, predictors: Matrix) -> tuple[float, Matrix, Matrix]:
        own = predictors[:, : self._n_train]
        with np.errstate(all="ignore"):
            return self.likelihood.derivatives(own) if self._is_scaled else (*self._quickest.slopes(own), own[:0])

    def _offer(self, learner: int, gains: Vector, gradient: Vector) -> tuple[float, int, Indices, Vector, Vector]:
        own, changes = self.learners.fit(learner, gradient)
        effect, length = self.learners.effect(learner, own, changes), self.task.step
        if self._is_scaled:
            predictor, squares = self.learners.predictor[learner], effect[: self._n_train] ** 2
            bend = float(np.abs(self._weights[predictor, predictor]) @ squares)
            length *= float(self.learners.weights[: self._n_train] @ squares) / bend if bend > 0 else 0.0
        return length * gains[learner], learner, own, length * changes, length * effect

    def _newton_step(self) -> Vector:
        owners = self.learners.predictor[self._constants]
        if not len(owners):
            return np.zeros(0)
        information, slope = self._weights.sum(axis=2)[np.ix_(owners, owners)], self._slopes[owners].sum(axis=1)
        factor = jittered(information)
        step = factor.solve(slope) if factor else slope / np.maximum(np.abs(information.diagonal()), 1e-300)
        return np.asarray(step / max(1, np.abs(step).max()))
