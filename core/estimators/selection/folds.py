"""Splitting rows for tuning, and scoring the rows that were held out."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError
from core.estimators.selection.columns import row_weights
from core.estimators.selection.compiled import Compiled
from core.estimators.selection.integrated import Integrated
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.progress import Progress

_MOST_STRATA = 20


@dataclass(frozen=True, eq=False)
class Split:
    """A row may be in `train` more than once."""

    train: Indices
    test: Indices


def _response(likelihood: Likelihood) -> Vector | None:
    inner = likelihood.inner if isinstance(likelihood, Integrated) else likelihood
    return inner.response.get("y") if isinstance(inner, RowLikelihood) else None


class Splitter:
    """Units stay whole. Single rows are stratified by a response with few values, so every part sees each class."""

    def __init__(self, likelihood: Likelihood, units: Indices | None) -> None:
        self._y = _response(likelihood)
        self._units = np.arange(len(likelihood.weights)) if units is None else units
        self.n_units = int(self._units.max()) + 1
        self._strata = np.zeros(self.n_units, np.intp)
        if units is None and self._y is not None:
            classes, codes = np.unique(self._y, return_inverse=True)
            self._strata = codes if len(classes) <= _MOST_STRATA else self._strata

    def folds(self, count: int, generator: np.random.Generator) -> list[Split]:
        if self.n_units < 3:
            raise InputError(
                f"Tuning needs at least 3 rows or groups, and there are {self.n_units}.", code="too_few_rows"
            )
        order = np.lexsort([generator.random(self.n_units), self._strata])
        fold = np.empty(self.n_units, np.intp)
        fold[order] = np.arange(self.n_units) % count
        return [self._split(1 * (fold != each)) for each in range(min(count, self.n_units))]

    def bootstrap(self, generator: np.random.Generator) -> Split:
        """Its test rows are those out of the bag."""
        for _ in range(100):
            strata = [np.flatnonzero(self._strata == each) for each in np.unique(self._strata)]
            counts = np.bincount(
                np.concatenate([generator.choice(own, len(own)) for own in strata]), None, self.n_units
            )
            if not counts.all():
                return self._split(counts)
        raise InputError("There are too few rows to leave any out of a bootstrap sample.", code="too_few_rows")

    def _split(self, counts: Indices) -> Split:
        counts = counts[self._units]
        split = Split(np.repeat(np.arange(len(counts)), counts), np.flatnonzero(counts == 0))
        if self._y is not None and not np.ptp(self._y[split.train]):
            raise InputError(
                f"The response is {self._y[split.train[0]]:g} in every row that one fold is fitted to, so nothing can "
                "be tuned. It needs other values in at least two rows or groups; else fix lambda or the iterations.",
                code="one_class",
            )
        return split


class HeldOut:
    """The likelihood's value in the test rows, given the training rows.

    Where rows are not independent, it is the value of both less that of the training rows, as in Verweij and van
    Houwelingen (1993), so that a test row meets its whole risk set or cluster.
    """

    def __init__(self, whole: Likelihood, trained: Likelihood, split: Split) -> None:
        self._is_joint = not isinstance(whole, RowLikelihood)
        self.rows = np.concatenate([split.train, split.test]) if self._is_joint else split.test
        """Those whose predictors `values` takes."""
        self._scored, self._trained = whole.take(self.rows), trained
        self.weight = float(row_weights(whole)[split.test].sum())
        compiled = [Compiled.of(each) for each in (self._scored, trained)[: 1 + self._is_joint]]
        self._compiled = list(filter(None, compiled)) if all(compiled) else []

    def values(self, predictors: Matrix) -> Vector:
        """For a stack of predictors."""
        if not self._compiled:
            return np.array([self._value(each) for each in predictors])
        scored, *trained = (each.values(predictors) for each in self._compiled)
        return scored - trained[0] if trained else scored

    def _value(self, predictors: Matrix) -> float:
        if not self._is_joint:
            return self._scored.value(predictors)
        own = np.ascontiguousarray(predictors[:, : len(self._trained.weights)])
        if isinstance(self._trained, Integrated) and isinstance(self._scored, Integrated):
            point = self._trained.point(own)
            return self._scored.value_under(point, predictors) - point.value if point else np.nan
        return self._scored.value(predictors) - self._trained.value(own)


def mean_and_error(values: Matrix, weights: Vector) -> tuple[Vector, Vector]:
    """The deviance for each unit of weight, from the folds' held-out values of shape (folds, candidates)."""
    with np.errstate(all="ignore"):
        deviances = -2 * values / weights[:, None]
        mean = np.average(deviances, axis=0, weights=weights)
        spread = np.average((deviances - mean) ** 2, axis=0, weights=weights)
        return np.where(np.isfinite(mean), mean, np.inf), np.sqrt(spread / (len(weights) - 1))


def stepper(progress: Progress, n_steps: int, stage: str) -> Callable[[], None]:
    """A function that any thread calls for each step of the work."""
    lock, done = threading.Lock(), 0

    def step() -> None:
        nonlocal done
        with lock:
            done += 1
            progress(min(done / n_steps, 1), stage)

    return step
