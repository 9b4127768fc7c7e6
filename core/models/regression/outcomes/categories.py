"""Outcomes whose response is a category: ordinal and multinomial."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, quoted, rows_named
from core.formula.evaluate import check_expression
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.levels import is_text
from core.likelihoods.categories import (
    CategoryChances,
    CumulativeCategories,
    MultinomialLikelihood,
    OrdinalLikelihood,
    UnorderedCategories,
)
from core.likelihoods.links import IDENTITY, LINKS, LOGIT, Link
from core.models.regression.outcomes.family import quantile_residuals
from core.models.regression.outcomes.frequencies import frequency_table
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows, through_link, without_errors
from core.models.regression.outcomes.response import SIMULATED
from core.numerics.threads import chunks
from core.numerics.wald import interval
from core.result import Capability, Notice, PredictionOptions, PredictionType, Result

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit
    from core.models.regression.problem import Problem

MOST_CATEGORIES = 100
_MOST_WEIGHTS = 200_000_000
"""Rows times the square of the categories, which is the size of a multinomial's working weights."""
_ENTRIES_AT_ONCE = 2_000_000
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class CategoryOutcome(Outcome):
    constants_are_statistics: ClassVar[bool] = False

    node: Node
    order: list[str] | None
    """As the request gave it."""
    levels: list[str]
    """Those that occur, in order; empty until learned."""

    @property
    @abstractmethod
    def family(self) -> CumulativeCategories | UnorderedCategories: ...

    @property
    def variables(self) -> list[Node]:
        return [self.node]

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(("simulate", "log_score"))

    @property
    def deferred_tables(self) -> tuple[str, ...]:
        return ("expected_frequencies",)

    @property
    def notes(self) -> list[str]:
        unused = [level for level in self.order or () if level not in self.levels]
        return [f"No row of '{self.node.text}' has {quoted(unused)}, so the model has no such level."] if unused else []

    def check(self, schema: Schema) -> None:
        check_expression(self.node, schema)
        if isinstance(self.node, Name) and (count := schema.use(self.node.name).n_levels) == 1:
            raise self._wrong_count(count)

    def learn(self, frame: ModelFrame) -> Self:
        found = frame.factor(self._source(frame))[1]
        if not 2 <= len(found) <= MOST_CATEGORIES:
            raise self._wrong_count(len(found))
        if self.order and (unlisted := [level for level in found if level not in self.order]):
            raise InputError(f"'{self.node.text}' has {quoted(unlisted)}, which 'levels' must list.", field="levels")
        return replace(self, levels=[level for level in self.order or found if level in found])

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        codes, chances = self._codes(at.frame), self._chances(at)
        fitted, observed = self._fitted_and_observed(chances, codes)
        normal = quantile_residuals(chances, codes, generator, discrete=True)
        return {"fitted": fitted, "residual": observed - fitted, "quantile_residual": normal}

    def simulate(self, at: Evaluated, generator: np.random.Generator) -> Data:
        codes = pl.Series(self._chances(at).rvs(len(at.frame), generator), nan_to_null=True).cast(pl.UInt32)
        drawn = pl.Series(SIMULATED[0], self.levels, pl.Enum(self.levels)).gather(codes)
        return replace(at.frame.data, frame=at.frame.data.frame.with_columns(drawn))

    def log_score(self, at: Evaluated) -> Vector:
        return self._chances(at).logpmf(self._codes(at.frame))

    def table(self, name: str, at: Evaluated) -> pl.DataFrame:
        weights = np.ones(len(at.frame)) if at.weights is None else at.weights
        observed = np.bincount(self._codes(at.frame), weights, len(self.levels))
        return frequency_table(observed, self._chances(at).probabilities @ weights, category=self.levels)

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if options.type == "parameters":
            names = list(self.links)[: self.family.n_shared]
            parts = [through_link(at, row, IDENTITY, options.level) for row in range(len(names))]
            return prediction_rows(at.frame, parts, parameter=names)
        estimates, errors = self._combinations(at, np.eye(len(self.levels)))
        parts = [_within_unit(*pair, options.level) for pair in zip(estimates, errors, strict=True)]
        return prediction_rows(at.frame, parts, category=self.levels)

    def _fitted_and_observed(self, chances: CategoryChances, codes: Indices) -> tuple[Vector, Vector | float]:
        return chances.pmf(codes), 1.0

    def _chances(self, at: Evaluated) -> CategoryChances:
        return self.family.distribution(*at.predictors)

    def _combinations(self, at: Evaluated, weights: Matrix) -> tuple[Matrix, Matrix]:
        """Weighted sums of each row's probabilities, and their errors. In pieces, as a row's covariance is K by K."""
        count, variances = len(at.predictors), np.full((len(weights), len(at.frame)), np.nan)
        pieces = chunks(slice(0, len(at.frame)), _ENTRIES_AT_ONCE // count**2)
        for rows in pieces if at.covariance else ():
            piece = replace(at, design=at.design.take(np.arange(rows.start, rows.stop)))
            here = at.predictors[:, rows]
            ends = [
                [self.family.distribution(*(here + move[:, None])).probabilities for move in step * np.eye(count)]
                for step in (_STEP, -_STEP)
            ]
            slopes = (weights @ np.subtract(ends[0], ends[1])).transpose(2, 1, 0) / (2 * _STEP)
            variances[:, rows] = np.sum(slopes @ piece.covariances.T * slopes, axis=2).T
        return weights @ self._chances(at).probabilities, np.sqrt(np.maximum(variances, 0))

    def _source(self, frame: ModelFrame) -> Node:
        return Name(SIMULATED[0], backticked=True) if SIMULATED[0] in frame.data.frame else self.node

    def _codes(self, frame: ModelFrame) -> Indices:
        return frame.codes(self._source(frame), self.levels)

    def _wrong_count(self, count: int) -> InputError:
        advice = "It has nothing to explain." if count < 2 else "Merge some, or use a family for numbers."
        message = f"A response of categories needs 2 to {MOST_CATEGORIES} levels, but '{self.node.text}' has {count:,}."
        return InputError(f"{message} {advice}", field="formula")


def _within_unit(probability: Vector, std_error: Vector, level: float) -> dict[str, Vector]:
    """The interval is that of the log odds, so it stays between 0 and 1."""
    inner = np.clip(probability, 1e-300, 1 - 1e-16)
    odds = interval(LOGIT.forward(inner), std_error / (inner * (1 - inner)), level)
    ends = {end: LOGIT.inverse(odds[end]) for end in ("lower", "upper")}
    return {"estimate": probability, "std_error": std_error, **ends}


@dataclass(frozen=True, eq=False)
class OrdinalOutcome(CategoryOutcome):
    absorbed: ClassVar[tuple[str, ...]] = ("mu", "sigma")

    link: str
    has_shift: bool
    is_numeric: bool = False

    @cached_property
    def family(self) -> CumulativeCategories:
        return CumulativeCategories(n_categories=len(self.levels), cumulative_link=self.link, has_shift=self.has_shift)

    @property
    def links(self) -> dict[str, Link]:
        shared = {"mu": LINKS[self.link], **({"sigma": LINKS[self.link]} if self.has_shift else {})}
        return shared | dict.fromkeys(self.constant_parameters, IDENTITY)

    @cached_property
    def constant_parameters(self) -> tuple[str, ...]:
        return tuple(f"{lower}|{upper}" for lower, upper in pairwise(self.levels))

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "probabilities", "parameters", "quantile")

    @property
    def notes(self) -> list[str]:
        ranks = "" if self.is_numeric else f" A mean or quantile counts them as 1 to {len(self.levels)}."
        return [f"The levels of '{self.node.text}' rise in the order {quoted(self.levels)}.{ranks}", *super().notes]

    @property
    def scores(self) -> Vector:
        return np.array(self.levels, float) if self.is_numeric else np.arange(1.0, len(self.levels) + 1)

    def label(self, parameter: str, term: str) -> tuple[str, str]:
        return ("threshold", parameter) if parameter in self.constant_parameters else (parameter, term)

    def ratio_type(self, parameter: str) -> str | None:
        return "odds" if self.link == "logit" and parameter == "mu" else None

    def check(self, schema: Schema) -> None:
        super().check(schema)
        column = schema.use(self.node.name) if isinstance(self.node, Name) else None
        if column and column.type == "category" and not (self.order or column.order):
            raise self._unordered()

    def learn(self, frame: ModelFrame) -> Self:
        dtype = frame.unmasked(self.node).dtype
        if is_text(dtype) and not (self.order or isinstance(dtype, pl.Enum)):
            raise self._unordered()
        learned = replace(super().learn(frame), is_numeric=dtype.is_numeric() and not self.order)
        if self.has_shift and len(learned.levels) == 2:
            raise InputError("Two levels have no dispersion. Remove the formula for 'sigma'.", field="parameters/sigma")
        return learned

    def likelihood(self, frame: ModelFrame, weights: Vector) -> OrdinalLikelihood:
        return OrdinalLikelihood(self.family, {"y": self._codes(frame).astype(float)}, weights)

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        if len(crossed := self._crossed(at.frame, at.predictors)):
            message = f"The formula for 'sigma' makes the thresholds cross in {rows_named(crossed)}, which get null."
            at.frame.warnings.append(Notice("extrapolation", message))
        if options.type == "response":
            estimate, std_error = self._combinations(at, self.scores[None])
            return prediction_rows(at.frame, [interval(estimate[0], std_error[0], options.level)])
        if options.probabilities:
            chances, scores = self._chances(at), np.append(self.scores, np.nan)
            codes = [np.nan_to_num(chances.ppf(each), nan=-1).astype(np.intp) for each in options.probabilities]
            parts = [without_errors(scores[each]) for each in codes]
            return prediction_rows(at.frame, parts, probability=options.probabilities)
        return super().predict(at, options)

    def finish(self, result: Result, problem: "Problem", fit: "RegressionFit") -> Result:
        if self.has_shift and len(rows := self._crossed(problem.frame, problem.design.predictors(fit.coefficients))):
            message = (
                f"The formula for 'sigma' makes the thresholds cross in {rows_named(rows)}, so some probabilities "
                "would be negative. Simplify it, or merge a rare level with its neighbour."
            )
            raise InputError(message, field="parameters/sigma")
        return result

    def _crossed(self, frame: ModelFrame, predictors: Matrix) -> Indices:
        if not self.has_shift:
            return np.zeros(0, np.intp)
        return np.asarray(frame.data.rows[np.diff(predictors[2:], axis=0).min(axis=0) + predictors[1] < 0])

    def _fitted_and_observed(self, chances: CategoryChances, codes: Indices) -> tuple[Vector, Vector | float]:
        return self.scores @ chances.probabilities, self.scores[codes]

    def _unordered(self) -> InputError:
        message = f"The levels of '{self.node.text}' have no order. List them from lowest to highest in 'levels'."
        return InputError(message, field="levels")


@dataclass(frozen=True, eq=False)
class MultinomialOutcome(CategoryOutcome):
    @cached_property
    def family(self) -> UnorderedCategories:
        return UnorderedCategories(n_categories=len(self.levels))

    @property
    def links(self) -> dict[str, Link]:
        return dict.fromkeys(self.levels[1:] or ["mu"], LOGIT)

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("probabilities", "parameters")

    @property
    def notes(self) -> list[str]:
        return [f"'{self.levels[0]}' is the reference level of '{self.node.text}'.", *super().notes]

    def ratio_type(self, parameter: str) -> str | None:
        return "odds"

    def likelihood(self, frame: ModelFrame, weights: Vector) -> MultinomialLikelihood:
        if len(frame) * len(self.levels) ** 2 > _MOST_WEIGHTS:
            message = f"{len(frame):,} rows with {len(self.levels)} levels of '{self.node.text}' need too much memory."
            raise InputError(f"{message} Merge levels, or count equal rows in 'weights'.", code="too_large")
        return MultinomialLikelihood(self.family, {"y": self._codes(frame).astype(float)}, weights)
