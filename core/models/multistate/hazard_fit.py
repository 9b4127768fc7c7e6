"""A fitted regression of hazards: its cumulative hazards for new rows, and its scores on held-out spells."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.likelihoods.survival.concordance import concordance
from core.likelihoods.survival.event_times import at_or_before, running_sums
from core.models.multistate.hazard_model import ENTRY, TRANSITION, HazardModel
from core.models.multistate.pieces import (
    PIECE,
    STRATUM,
    PiecewiseOutcome,
)
from core.models.multistate.probabilities import CumulativeHazards
from core.models.regression.censored.strata import Strata
from core.models.regression.cox.event_time_rows import repeated, with_columns
from core.models.regression.cox.outcome import CoxOutcome
from core.models.regression.fitted import RegressionFit
from core.numerics.threads import chunks
from core.result import Notice
from core.stored import Storable

_MOST_SLOPES, _COPIES_AT_ONCE = 20_000_000, 20_000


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
        self, rows: Data, entries: Vector, grid: Vector, warnings: list[Notice], *, random: bool
    ) -> Iterator[CumulativeHazards]:
        """For each row of covariates, from the grid's first time. The transitions are numbered within this model."""
        entries, outcome = entries if self.model.uses(ENTRY) else entries[:1], self.fit.outcome
        is_stepped = not isinstance(outcome, CoxOutcome) or outcome.varies_with_time
        copies = len(self.model.transitions) * len(entries) * (len(self.breaks) if is_stepped else 10)
        # Rows that are taken together share their directions, and each level of a random effect adds one.
        has_levels = random and any(term.is_random for term in self.fit.predictors.terms)
        for some in chunks(slice(0, len(rows)), 1 if has_levels else max(1, _COPIES_AT_ONCE // copies)):
            yield from self._together(rows, np.arange(some.start, some.stop), entries, grid, warnings, random=random)

    def scores(self, spells: Data) -> tuple[float, int, float]:
        """The concordance within each baseline, the number of events, and the full log-likelihood if there is one."""
        at, outcome = self.fit.on_observed_rows(spells), self.fit.outcome
        if isinstance(outcome, CoxOutcome):
            sets, risks, value = outcome.bound(at).risk_sets, at.predictors[0], np.nan
        else:
            sets, risks = cast("PiecewiseOutcome", outcome).compared(at)
            value = outcome.likelihood(at.frame, np.ones(len(at.frame))).value(at.predictors)
        return concordance(sets, risks, np.ones(len(risks))), len(sets.deaths), value

    def _together(
        self, rows: Data, some: Indices, entries: Vector, grid: Vector, warnings: list[Notice], *, random: bool
    ) -> Iterator[CumulativeHazards]:
        count = len(self.model.transitions)
        row, which, entry = np.indices((len(some), count, len(entries))).reshape(3, -1)
        derived = {ENTRY: entries[entry], TRANSITION: self.model.labelled(which)}
        stepped = _CoxSteps if isinstance(self.fit.outcome, CoxOutcome) else _PieceSteps
        steps = stepped(self.fit, self.model.derived(rows.take(some[row]), derived), grid)
        at = self.fit.on_new_rows(steps.copies, random=random)
        # Times of entry outside those seen are the grid's doing, not the user's.
        warnings += [each for each in at.frame.warnings if each.code != "extrapolation" or "entry" not in each.message]
        columns = sparse.csr_array(at.design.raw.to_sparse(0) @ at.design.transform.to_sparse())
        slopes, of_means = self._per_error(columns, steps.means, count * len(entries) * len(grid))
        ends = np.append(0, np.cumsum(steps.counts))
        for first in range(0, len(row), count * len(entries)):
            places = [(case, slice(ends[case], ends[case + 1])) for case in range(first, first + count * len(entries))]
            parts = [steps.summed(case, at.predictors[0, own], slopes[own], of_means) for case, own in places]
            shaped = (np.array(part).reshape(count, len(entries), *part[0].shape) for part in zip(*parts, strict=True))
            yield CumulativeHazards(np.arange(count), *shaped)

    def _per_error(self, columns: Any, means: Matrix, n_values: int) -> tuple[Matrix, Matrix]:
        """How these functions of the coefficients change with a standard error in each independent direction."""
        n_rows, covariance = columns.shape[0], self.fit.covariance
        used = np.arange(columns.shape[1]) if len(means) else np.unique(columns.indices)
        if covariance is None:
            return np.zeros((n_rows, 0)), means[:, :0]
        if (n_values + n_rows) * min(len(used), n_rows + len(means)) > _MOST_SLOPES:
            raise InputError("The model is too large for transition probabilities with intervals.", code="too_large")
        if len(used) <= n_rows + len(means):
            root = _root(self.fit.covariance_of(used))
            return columns[:, used] @ root, means[:, used] @ root
        stacked = sparse.vstack([columns, sparse.csr_array(means)], "csr")
        root = _root(stacked @ (covariance @ stacked.T.toarray()))
        return root[:n_rows], root[n_rows:]


def _root(covariance: Matrix) -> Matrix:
    sizes = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    return np.asarray(sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-13])


class _PieceSteps:
    """Each case in every piece. The first and last hazards hold beyond their pieces."""

    def __init__(self, fit: RegressionFit, cases: Data, grid: Vector) -> None:
        pieces = cast("PiecewiseOutcome", fit.outcome).rows.pieces
        strata = pieces.strata.codes(ModelFrame(cases, pieces.strata.variables, fit.memory))
        self.counts, self.means = np.full(len(cases), len(pieces.edges) - 1), np.zeros((0, len(fit.coefficients)))
        copies, rows, numbers = repeated(cases, self.counts, "Use fewer cuts.")
        self.copies = pieces.placed(copies, pieces.cells[strata[rows], numbers])
        low, high = np.append(-np.inf, pieces.edges[1:-1]), np.append(pieces.edges[1:-1], np.inf)
        reached = np.clip(grid[:, None], low, high)
        self._exposure = reached - reached[0]

    def summed(self, case: int, eta: Vector, slopes: Matrix, of_means: Matrix) -> tuple[Vector, Matrix, Vector]:
        rates = np.exp(eta)
        return self._exposure @ rates, self._exposure @ (rates[:, None] * slopes), np.zeros(len(self._exposure))


class _CoxSteps:
    """Each case once, or at each event time if effects change with time."""

    def __init__(self, fit: RegressionFit, cases: Data, grid: Vector) -> None:
        outcome = cast("CoxOutcome", fit.outcome)
        self._baseline, self._grid, self.copies = outcome.fitted_baseline, grid, cases
        self.means = self._baseline.means
        strata = outcome.strata.codes(ModelFrame(cases, outcome.strata.variables, fit.memory))
        self._slots, self.counts = [self._baseline.slots(stratum) for stratum in strata], np.ones(len(cases), int)
        if outcome.varies_with_time:
            self.counts = np.array([slots.stop - slots.start for slots in self._slots])
            times = np.concatenate([self._baseline.times[slots] for slots in self._slots])
            self.copies = with_columns(
                repeated(cases, self.counts, "Round the times.")[0], {outcome.reader.stop.text: times}
            )

    def summed(self, case: int, eta: Vector, slopes: Matrix, of_means: Matrix) -> tuple[Vector, Matrix, Vector]:
        baseline, slots = self._baseline, self._slots[case]
        risks, passed = np.exp(eta - baseline.shifts[slots]), at_or_before(baseline.times[slots], self._grid)
        steps, centred = risks * baseline.hazards[slots], slopes - of_means[baseline.mean_rows[slots]]
        each = steps, steps[:, None] * centred, risks**2 * baseline.variances[slots]
        total, moved, noise = ((sums := running_sums(part))[passed] - sums[passed[0]] for part in each)
        return total, moved, noise
