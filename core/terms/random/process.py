"""`ar1(time|g)` and `ou(time|g)`: a stationary Gaussian Markov process in each group, as in glmmTMB."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import linalg

from core.arrays import Indices, Mask, Matrix, Vector
from core.data import Schema
from core.errors import InputError
from core.formula.arguments import Arguments
from core.formula.evaluate import check_expression
from core.formula.expand import expand, is_bar
from core.formula.frame import ModelFrame
from core.formula.tree import Call, Chain, Node
from core.levels import label
from core.linalg.penalty import Penalty
from core.linalg.strips import Strip
from core.result import Notice, tidy
from core.terms.random.grouping import Grouping, groupings_of
from core.terms.random.term import Component, MixedTerm
from core.terms.term import TermRequest


@dataclass(frozen=True, eq=False)
class MarkovPenalty(Penalty):
    """The parameters are the log precision, and atanh(rho) for AR(1) or the log rate per median gap for OU."""

    gaps: Vector
    """From each state to the next; infinite between groups."""
    is_discrete: bool

    @property
    def is_log_precision(self) -> Mask:
        return np.array([True, False])

    @property
    def reach(self) -> Vector:
        return np.array([25.0, 7.0 if self.is_discrete else 12.0])

    @cached_property
    def penalised(self) -> Indices:
        return np.arange(len(self.gaps) + 1)

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        links = np.flatnonzero(self._linked)
        return np.concatenate([self.penalised, links, links + 1]), np.concatenate([self.penalised, links + 1, links])

    def start(self, information: Vector) -> Vector:
        return np.array(
            [np.log(information.mean() or 1), np.arctanh(0.5 ** (1 / self._unit)) if self.is_discrete else -0.4]
        )

    def unit_correlation(self, theta: Vector) -> float:
        """Between states one unit of time apart."""
        return float(np.tanh(theta[1]) if self.is_discrete else np.exp(-np.exp(theta[1]) / self._unit))

    def values(self, theta: Vector) -> Vector:
        r = self._correlations(theta)[0]
        return np.asarray(np.exp(theta[0]) * self._laid_out(1, r * r / (1 - r * r), -r / (1 - r * r)))

    def derivatives(self, theta: Vector) -> Matrix:
        r, slope = self._correlations(theta)
        common = np.exp(theta[0]) * slope / (1 - r * r) ** 2
        return np.array([self.values(theta), self._laid_out(0, 2 * r * common, -(1 + r * r) * common)])

    def log_determinant(self, theta: Vector) -> tuple[float, Vector]:
        (r, slope), count = self._correlations(theta), len(self.penalised)
        return float(count * theta[0] - np.log1p(-r * r).sum()), np.array([count, np.sum(2 * r * slope / (1 - r * r))])

    def solve(self, theta: Vector, right: Matrix) -> Matrix:
        return np.asarray(linalg.solveh_banded(self.bands(theta), right, lower=True))

    def bands(self, theta: Vector) -> Matrix:
        """The diagonal, and the entries below it."""
        values, count = self.values(theta), len(self.penalised)
        bands = np.array([values[:count], np.zeros(count)])
        bands[1, np.flatnonzero(self._linked)] = values[count : count + np.count_nonzero(self._linked)]
        return bands

    @cached_property
    def _linked(self) -> Mask:
        return np.asarray(np.isfinite(self.gaps))

    @cached_property
    def _unit(self) -> float:
        return float(np.median(self.gaps[self._linked]))

    def _correlations(self, theta: Vector) -> tuple[Vector, Vector]:
        """Of each linked pair of states, with their derivatives."""
        gaps, which = self._distinct_gaps
        if self.is_discrete:
            rho = np.tanh(theta[1])
            return (rho**gaps)[which], (gaps * rho ** (gaps - 1) * (1 - rho**2))[which]
        decay = np.exp(theta[1]) * gaps / self._unit
        return np.exp(-decay)[which], (-decay * np.exp(-decay))[which]

    @cached_property
    def _distinct_gaps(self) -> tuple[Vector, Indices]:
        return np.unique(self.gaps[self._linked], return_inverse=True)

    def _laid_out(self, own: float, shared: Vector, between: Vector) -> Vector:
        diagonal, links = np.full(len(self.penalised), float(own)), np.flatnonzero(self._linked)
        diagonal[links] += shared
        diagonal[links + 1] += shared
        return np.concatenate([diagonal, between, between])


def read_times(frame: ModelFrame, node: Node, levels: list[str] | None) -> Vector:
    """A category counts 0, 1, 2, ... in the order of its levels."""
    return frame.numbers(node) if levels is None else frame.codes(node, levels).astype(float)


@dataclass(frozen=True, eq=False)
class LatentProcess(MixedTerm):
    """One state for each group and time that occurs, in that order."""

    function: str
    grouping: Grouping
    time: Node
    time_levels: list[str] | None
    times: Vector
    """The distinct times, in order."""
    keys: Indices
    """Of each state: its group times `len(times)`, plus its place in `times`."""

    @property
    def label(self) -> str:
        return f"{self.function}({self.time.text}|{self.grouping.label})"

    @property
    def variables(self) -> list[Node]:
        return [*self.grouping.nodes, self.time]

    @property
    def prior_variables(self) -> list[Node]:
        return []

    @property
    def transform(self) -> int:
        return len(self.keys)

    @cached_property
    def penalty(self) -> MarkovPenalty:
        groups, places = np.divmod(self.keys, len(self.times))
        return MarkovPenalty(
            np.where(np.diff(groups) == 0, np.diff(self.times[places]), np.inf), self.function == "ar1"
        )

    @property
    def components(self) -> list[Component]:
        return [Component(0, f"{self.function}({self.time.text})")]

    @property
    def correlated(self) -> list[tuple[Component, Component]]:
        return [(self.components[0], Component(0, "lag 1"))]

    def strips(self, frame: ModelFrame) -> list[Strip]:
        (groups, seen), times = self.grouping.codes(frame), read_times(frame, self.time, self.time_levels)
        places = np.minimum(np.searchsorted(self.times, times), len(self.times) - 1)
        keys = groups.astype(np.int64) * len(self.times) + places
        states = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        found = (self.times[places] == times) & (self.keys[states] == keys)
        if (seen & ~found).any():
            frame.warnings.append(Notice("new_level", f"{self.label} has new times, at which its effect is zero."))
        return [Strip(states, (seen & found)[:, None])]

    def prior_covariances(self, frame: ModelFrame, theta: Vector, n_predictors: int) -> Matrix:
        covariances = np.zeros((n_predictors, n_predictors, len(frame)))
        covariances[0, 0] = np.exp(-theta[0])
        return covariances

    def spread(self, theta: Vector, vanished: Mask) -> tuple[Vector, Vector]:
        if vanished[0]:
            return np.zeros(1), np.full(1, np.nan)
        return np.exp(-theta[:1] / 2), np.array([self.penalty.unit_correlation(theta)])

    def draw(self, theta: Vector, generator: np.random.Generator) -> Vector:
        root = linalg.cholesky_banded(self.penalty.bands(theta), lower=True)
        upper = np.array([np.roll(root[1], 1), root[0]])
        return np.asarray(linalg.solve_banded((0, 1), upper, generator.standard_normal(len(self.keys))))

    def level_effects(self, coefficients: Vector, covariances: Matrix) -> pl.DataFrame:
        groups, places = np.divmod(self.keys, len(self.times))
        times = pl.Series(self.time_levels or [label(float(time)) for time in self.times]).gather(places)
        levels, std_error = self.grouping.names.gather(groups) + ":" + times, np.sqrt(covariances.ravel())
        return tidy(component=0 * groups, level=levels, estimate=coefficients, std_error=std_error)


class ProcessRequest(TermRequest):
    is_mixed = True

    def __init__(self, call: Call) -> None:
        self.function, self.label = call.function, call.text
        self.time, self.grouping = time_within_group(call)

    @property
    def variables(self) -> list[Node]:
        return [*self.grouping, self.time]

    def check(self, schema: Schema) -> None:
        for node in self.variables:
            check_expression(node, schema)

    def learn(self, frame: ModelFrame) -> tuple[LatentProcess, list[Strip]]:
        grouping, groups = Grouping.learn(self.grouping, frame)
        levels = frame.factor(self.time)[1] if frame.is_categorical(self.time) else None
        values = read_times(frame, self.time, levels)
        if self.function == "ar1":
            frame.data.require(
                values % 1 == 0, f"For ar1, '{self.time.text}' must be whole steps (else use ou)", values
            )
        times, places = np.unique(values, return_inverse=True)
        keys, states = np.unique(groups.astype(np.int64) * len(times) + places, return_inverse=True)
        if len(keys) == len(grouping):
            raise InputError(f"In {self.label}, no group has two different times.", code="not_identified")
        term = LatentProcess(self.function, grouping, self.time, levels, times, keys)
        return term, [Strip(states, np.ones((len(frame), 1)))]


def time_within_group(call: Call) -> tuple[Node, tuple[Node, ...]]:
    """The two sides of the bar in `f(time|g)`. glmmTMB's `time + 0` is accepted too."""
    arguments = Arguments(call, ["time"])
    bar = arguments["time"]
    if isinstance(bar, Chain) and is_bar(bar) and bar.operators == ("|",):
        times, groupings = expand(bar.operands[0]).terms, groupings_of(bar.operands[1])
        if len(times) == len(groupings) == 1 and len(times[0]) == 1:
            return times[0][0], groupings[0]
    raise arguments.error(f"write one time and one grouping, like {call.function}(time|id).")
