"""The regression for the hazards of one transition, or of several that share their effects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast

import numpy as np
import polars as pl
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Brackets, Chain, Name, Node
from core.likelihoods.survival.cox import Ties
from core.likelihoods.survival.event_times import at_or_before, running_sums
from core.models.multistate.histories import Histories, named
from core.models.multistate.pieces import (
    PIECE,
    STRATUM,
    PieceRows,
    Pieces,
    PiecewiseOutcome,
    default_cuts,
    require_room_for,
)
from core.models.multistate.probabilities import CumulativeHazards
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.cox.event_time_rows import repeated, with_columns
from core.models.regression.cox.outcome import CoxOutcome
from core.models.regression.cox.plan import CoxPlan, mentions
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import Plan
from core.result import Notice
from core.stored import Storable
from core.terms.requests import PredictorRequest

Baseline: TypeAlias = Literal["smooth", "piecewise", "cox"]
ENTRY, EPISODE, START, EVENT, TRANSITION = "(entry)", "(episode)", "(start)", "(event)", "(transition)"
_BASELINE_SIZE, _FEWEST_SMOOTHED = 20, 4
_MOST_SLOPES = 20_000_000


def with_terms(right: Node, text: str, *, first: bool = False) -> Node:
    parts = (Brackets(right), Brackets(parse_formula(f"~ {text}").right))
    return Chain(parts[::-1] if first else parts, ("+",))


@dataclass(frozen=True, eq=False)
class HazardModel(Storable):
    """What is asked for. Its rows are the spells at risk of each transition, one transition after another."""

    transitions: dict[str, tuple[int, int]]
    right: Node
    dot: list[str]
    time: str
    """The column of stops, which in a term means the current time."""
    aliases: dict[str, str]
    """The names that a formula may use for derived columns, unless the data have them."""
    reset: bool

    @property
    def name(self) -> str:
        return next(iter(self.transitions)) if len(self.transitions) == 1 else "all"

    @property
    def reader(self) -> SurvivalReader:
        return SurvivalReader(named(self.time), named(EVENT), named(START))

    def request(self, right: Node | None = None) -> PredictorRequest:
        request = PredictorRequest(right or self.right, self.dot, ["strata"])
        if len(self.transitions) > 1:
            request.marked += PredictorRequest(
                parse_formula(f"~ strata(`{TRANSITION}`)").right, None, ["strata"]
            ).marked
        return request

    def uses(self, column: str) -> bool:
        names = [column, *(alias for alias, derived in self.aliases.items() if derived == column)]
        request = self.request()
        return any(mentions([*request.variables, *request.marked], named(name)) for name in names)

    def inputs(self, variables: Sequence[Node], supplied: Collection[str]) -> list[Node]:
        """What must be known in a row for these variables, when the derived columns in `supplied` are not yet there."""
        aliases = (alias for alias, name in self.aliases.items() if name in supplied)
        absent = {named(name) for name in (*supplied, *aliases)}
        found: list[Node] = []
        for variable in variables:
            names = [node for node in variable.walk() if isinstance(node, Name)]
            found += (
                [variable]
                if absent.isdisjoint(names)
                else [name for name in names if name not in absent and name != Name("pi")]
            )
        return found

    def derived(self, data: Data, columns: dict[str, object]) -> Data:
        return with_columns(
            data, columns | {alias: columns[name] for alias, name in self.aliases.items() if name in columns}
        )

    def labelled(self, which: Indices) -> pl.Series:
        return pl.Series(list(self.transitions), dtype=pl.Enum(list(self.transitions))).gather(which)

    def rows(self, data: Data, histories: Histories, kept: Indices) -> Data:
        at_risk = [np.flatnonzero(kept & (histories.source == source)) for source, _ in self.transitions.values()]
        rows, which = np.concatenate(at_risk), np.repeat(np.arange(len(at_risk)), list(map(len, at_risk)))
        entry, targets = histories.entry[rows], np.array([target for _, target in self.transitions.values()])
        columns: dict[str, object] = {
            START: histories.start[rows] - self.reset * entry,
            self.time: histories.stop[rows] - self.reset * entry,
            EVENT: histories.target[rows] == targets[which],
            ENTRY: entry,
            TRANSITION: self.labelled(which),
        }
        if self.uses(EPISODE):
            columns[EPISODE] = histories.episode[rows]
        return self.derived(data.take(rows), columns)

    def cox_plan(self, ties: Ties) -> CoxPlan:
        return CoxPlan.of(self.reader, self.request(), ties)

    def cuts(self, rows: Data, *, smooth: bool) -> list[float]:
        return list(default_cuts(self.reader.read(ModelFrame(rows, self.reader.variables)), smooth=smooth))

    def piecewise_plan(self, rows: Data, cuts: Sequence[float], *, smooth: bool) -> Plan:
        strata = Strata.marked(self.request().marked)
        required = [*self.reader.variables, *strata.variables]
        frame = ModelFrame(rows, required)
        pieces = Pieces.learn(self.reader, strata, frame, np.unique(np.array(cuts, float)))
        n_strata, n_pieces = pieces.is_exposed.shape
        size = min(_BASELINE_SIZE, int(pieces.is_exposed.any(axis=0).sum()))
        if smooth and size < _FEWEST_SMOOTHED:
            message = (
                f"A smooth baseline needs {_FEWEST_SMOOTHED} pieces, not {n_pieces}. Add cuts, or use 'piecewise'."
            )
            raise InputError(message, field="cuts")
        require_room_for(len(frame), n_strata * size if smooth else int(pieces.is_exposed.sum()))
        if smooth:
            by = f", by=`{STRATUM}`) + `{STRATUM}`" if n_strata > 1 else ")"
            baseline = f"s(`{self.time}`, k={size}{by}"
        else:
            baseline = f"`{PIECE}`" if pieces.is_exposed.sum() > 1 else "1"
        choice = PieceRows(required=required, pieces=pieces, is_split=self.uses(self.time))
        request = self.request(with_terms(self.right, baseline, first=True))
        request.parametric.intercept = True
        return Plan(PiecewiseOutcome(choice), {"mu": request}, choice)


@dataclass(frozen=True, eq=False)
class HazardFit(Storable):
    model: HazardModel
    fit: RegressionFit

    @property
    def breaks(self) -> Vector:
        """The times between which every hazard is constant."""
        outcome = self.fit.outcome
        if isinstance(outcome, CoxOutcome):
            return outcome.fitted_baseline.times
        return cast("PiecewiseOutcome", outcome).rows.pieces.edges

    def variables(self, *, random: bool) -> list[Node]:
        request = self.model.request()
        terms = [term for term in self.fit.predictors.terms if random or not term.is_random]
        used = [node for term in terms for node in term.variables if node.text not in (PIECE, STRATUM)]
        return [*used, *request.offsets, *Strata.marked(request.marked).variables]

    def cumulative(
        self, row: Data, entries: Vector, grid: Vector, *, random: bool
    ) -> tuple[CumulativeHazards, list[Notice]]:
        """For one row of covariates, from the grid's first time. The transitions are numbered within this model."""
        count, entries = len(self.model.transitions), entries if self.model.uses(ENTRY) else entries[:1]
        cases = row.take(np.zeros(count * len(entries), int))
        which = np.repeat(np.arange(count), len(entries))
        cases = self.model.derived(cases, {ENTRY: np.tile(entries, count), TRANSITION: self.model.labelled(which)})
        stepped = _CoxSteps if isinstance(self.fit.outcome, CoxOutcome) else _PieceSteps
        steps = stepped(self.fit, cases, grid)
        at = self.fit.on_new_rows(steps.copies, random=random)
        columns = sparse.csr_array(at.design.raw.to_sparse(0) @ at.design.transform.to_sparse())
        used = np.arange(at.design.size) if stepped is _CoxSteps else np.unique(columns.indices)
        if len(cases) * len(grid) * len(used) + columns.shape[0] * len(used) > _MOST_SLOPES:
            raise InputError("The model is too large for transition probabilities with intervals.", code="too_large")
        covariance = np.zeros((len(used), len(used))) if at.covariance is None else self.fit.covariance_of(used)
        sizes = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
        root = sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-14]
        parts = steps.summed(at.predictors[0], columns[:, used] @ root, root)
        shaped = (np.array(part).reshape(count, len(entries), *part[0].shape) for part in zip(*parts, strict=True))
        # Times of entry outside those seen are the grid's doing, not the user's.
        warnings = [each for each in at.frame.warnings if each.code != "extrapolation" or "entry" not in each.message]
        return CumulativeHazards(np.arange(count), *shaped), warnings


class _PieceSteps:
    """Each case in every piece. The first and last hazards hold beyond their pieces."""

    def __init__(self, fit: RegressionFit, cases: Data, grid: Vector) -> None:
        pieces = cast("PiecewiseOutcome", fit.outcome).rows.pieces
        strata = pieces.strata.codes(ModelFrame(cases, pieces.strata.variables, fit.memory))
        copies, rows, numbers = repeated(cases, np.full(len(cases), len(pieces.edges) - 1), "Use fewer cuts.")
        self.copies, self._count = pieces.placed(copies, pieces.cells[strata[rows], numbers]), len(cases)
        low, high = np.append(-np.inf, pieces.edges[1:-1]), np.append(pieces.edges[1:-1], np.inf)
        reached = np.clip(grid[:, None], low, high)
        self._exposure = reached - reached[0]

    def summed(self, eta: Vector, slopes: Matrix, root: Matrix) -> list[tuple[Vector, Matrix, Vector]]:
        cases = zip(np.split(np.exp(eta), self._count), np.split(slopes, self._count), strict=True)
        quiet = np.zeros(len(self._exposure))
        return [(self._exposure @ rates, self._exposure @ (rates[:, None] * own), quiet) for rates, own in cases]


class _CoxSteps:
    """Each case once, or at each event time if effects change with time."""

    def __init__(self, fit: RegressionFit, cases: Data, grid: Vector) -> None:
        outcome = cast("CoxOutcome", fit.outcome)
        self._baseline, self._grid, self.copies = outcome.fitted_baseline, grid, cases
        strata = outcome.strata.codes(ModelFrame(cases, outcome.strata.variables, fit.memory))
        self._slots, self._counts = [self._baseline.slots(stratum) for stratum in strata], np.ones(len(cases), int)
        if outcome.varies_with_time:
            self._counts = np.array([slots.stop - slots.start for slots in self._slots])
            times = np.concatenate([self._baseline.times[slots] for slots in self._slots])
            self.copies = with_columns(
                repeated(cases, self._counts, "Round the times.")[0], {outcome.reader.stop.text: times}
            )

    def summed(self, eta: Vector, slopes: Matrix, root: Matrix) -> list[tuple[Vector, Matrix, Vector]]:
        baseline, cuts, parts = self._baseline, np.cumsum(self._counts)[:-1], []
        means = baseline.means @ root
        for slots, own, turned in zip(self._slots, np.split(eta, cuts), np.split(slopes, cuts), strict=True):
            risks, passed = np.exp(own - baseline.shifts[slots]), at_or_before(baseline.times[slots], self._grid)
            steps = risks * baseline.hazards[slots]
            each = (
                steps,
                steps[:, None] * (turned - means[baseline.mean_rows[slots]]),
                risks**2 * baseline.variances[slots],
            )
            total, moved, noise = ((sums := running_sums(part))[passed] - sums[passed[0]] for part in each)
            parts.append((total, moved, noise))
        return parts


def renumbered(hazards: CumulativeHazards, first: int) -> CumulativeHazards:
    return replace(hazards, transitions=hazards.transitions + first)
