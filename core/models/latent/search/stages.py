"""The best maximum of a latent likelihood: many starts are screened on a sample, and the best climb on all rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import FitError, NotConvergedError, NotFiniteError
from core.estimators.gradient_fit import ANCHOR
from core.estimators.newton import Mode, Prior, maximise
from core.estimators.working_smoothness import choose_smoothness
from core.linalg.objective import Expansion
from core.linalg.symmetric import DenseSymmetric, Factor
from core.models.latent.likelihood.objective import (
    EMPTY,
    SOUND,
    DegenerateError,
    LatentExpansion,
    LatentObjective,
    LatentPoints,
    RecentInformation,
)
from core.models.latent.likelihood.regression_emission import MANY_ROWS
from core.models.latent.search.climb import ON_A_RIDGE, Local, climb
from core.models.latent.search.starts import Baseline, partitions
from core.numerics.threads import chunks
from core.progress import Run

_SCREENING_ROWS, _ROWS_A_COEFFICIENT, _FEWEST_UNITS, _GROWTH = 2048, 40, 200, 15
_FEW_ROWS = 250
_STARTS_A_STATE, _STARTS_ON_A_SAMPLE, _FALLBACKS = 8, 3, 3
_SPLIT_ENTRIES, _MANY_SCORES = 1_000_000, 1_000_000
_SCREENING_ANCHOR = 1e-2
# A climb ends when its next step would gain under half of this in log-likelihood. That step is still taken.
_ROUGH_GAIN, _SCREENING_GAIN, _LARGE_SAMPLE_GAIN = 1.0, 0.2, 0.1
_SAMPLE_GAIN, _FINALIST_GAIN, _MANY_ROWS_GAIN, _FINAL_GAIN = 1e-3, 1e-4, 1e-4, 1e-6
_NEAR_GAIN, _CHEAP_STEPS = 0.3, 5
_CONTENDING, _FAR_BEHIND = 10.0, 30.0
_SAME_SHARE = 0.01
_BEGINNING_INFORMATION = 1e-5


@dataclass(frozen=True, eq=False)
class Found:
    objective: LatentObjective
    mode: Mode
    prior: Prior
    anchor: Prior
    theta: Vector
    n_starts: int
    maxima: list[float]
    """The penalised value that each finalist reached on the screening rows, best first."""
    failures: Counter[str | None]
    """How many starts collapsed on each response; None counts those that lost a state."""

    @property
    def expansion(self) -> LatentExpansion:
        return cast("LatentExpansion", self.mode.expansion)


@dataclass(frozen=True, eq=False)
class _Candidate:
    value: float
    coefficients: Vector
    shares: Vector


@dataclass(eq=False)
class _Search:
    baseline: Baseline
    names: list[str]
    failures: Counter[str | None] = field(default_factory=Counter)

    def count(self, fault: int) -> None:
        self.failures[None if fault == EMPTY else self.names[fault]] += 1

    def ranked(
        self,
        objective: LatentObjective,
        starts: Sequence[Vector],
        gain: float,
        wanted: int,
        run: Run,
        *,
        by_em: bool = False,
    ) -> list[_Candidate]:
        """The maxima from the first `wanted` starts that reach one, best first.

        `by_em` steps by the complete information, which is cheap and safe far from a maximum (Lange, 1995).
        """
        prior = self.baseline.prior(self.baseline.theta, _SCREENING_ANCHOR if by_em else ANCHOR)
        entries = objective.n_states * max(objective.n_rows, objective.switching.n_units) * len(objective.emissions)
        found: list[_Candidate] = []
        while len(found) < wanted and len(starts):
            points, starts = np.array(starts[: wanted - len(found)]), starts[wanted - len(found) :]
            shares = np.zeros((len(points), objective.n_states))
            climbs = climb(partial(_look, objective, shares, by_em=by_em), points, prior, gain, entries, run.progress)
            for fault in climbs.faults[climbs.faults != SOUND]:
                self.count(fault)
            is_kept = climbs.converged | by_em & np.isfinite(climbs.values) & (climbs.faults == SOUND)
            found += map(_Candidate, climbs.values[is_kept], climbs.points[is_kept], np.sort(shares[is_kept]))
        return _best_first(found)

    def finalists(
        self, objective: LatentObjective, rough: list[_Candidate], gain: float, most: int, run: Run
    ) -> list[_Candidate]:
        """The maxima from the most promising of `rough`.

        Those that split the units as a better one does come later, and those far behind serve only if others fail.
        """
        near = [each for each in rough if each.value > rough[0].value - _FAR_BEHIND]
        order = dict.fromkeys([*_distinct(near), *rough])
        return self.ranked(objective, [each.coefficients for each in order], gain, min(most, max(2, len(near))), run)


def _look(objective: LatentObjective, shares: Matrix, points: Matrix, which: Indices, *, by_em: bool) -> Local:
    """Records the states' `shares` of the units."""
    here = LatentPoints(objective, points)
    shares[which], complete = here.posterior.probabilities.mean(axis=-1), partial(here.complete_information, safe=True)
    return Local(here.value, here.gradient, complete, None if by_em else here.information, here.faults)


def search(objective: LatentObjective, n_starts: int | None, run: Run, noun: str) -> Found:
    """`noun` is what messages call a state."""
    baseline, count = Baseline.of(objective), objective.n_states
    objective = replace(objective, pooled_densities=baseline.densities)
    searching, samples = _Search(baseline, [each.name for each in objective.emissions]), list(_samples(objective, run))
    n_starts = 1 if count == 1 else n_starts or count * (_STARTS_ON_A_SAMPLE if samples else _STARTS_A_STATE)
    first, starts = samples[0] if samples else objective, list[Vector]()
    for group in chunks(slice(0, n_starts), max(1, _SPLIT_ENTRIES // (count * first.switching.n_units))):
        run.progress(0.05, "choosing starts")
        starts += list(baseline.starts(first, partitions(first, baseline, range(group.start, group.stop), run)))
    gain, screening = _ROUGH_GAIN if samples else _SCREENING_GAIN, during(run, 0.1, "screening starts")
    rough = searching.ranked(first, starts, gain, n_starts, screening, by_em=True)
    refining = during(run, 0.3, "refining starts")
    if samples:
        best, maxima = _best_on_samples(searching, [*samples, objective], rough, refining)
    else:
        best, maxima = _best_on_all(searching, objective, starts, rough, refining)
    if objective.n_rows > MANY_ROWS or objective.n_rows * objective.size > _MANY_SCORES:
        # An initial distribution's coefficients, which come last, bear on few rows and matter only when they move far.
        felt = baseline.row_information.copy()
        felt[objective.logit_place(objective.switching.n_logits).start :] = _BEGINNING_INFORMATION
        objective = replace(objective, recent=RecentInformation(felt))
    for candidate in _distinct(best)[:_FALLBACKS]:
        try:
            finished = _finish(baseline, objective, samples[-1:], candidate.coefficients, during(run, 0.6, "fitting"))
        except DegenerateError as error:
            searching.count(error.fault)
            continue
        if finished:
            mode, theta = finished
            prior, anchor = baseline.prior(theta, ANCHOR), baseline.anchor(ANCHOR)
            return Found(objective, mode, prior, anchor, theta, n_starts, maxima, searching.failures)
    raise _failure(searching.failures, count, noun)


def _best_on_all(
    searching: _Search, objective: LatentObjective, starts: list[Vector], rough: list[_Candidate], run: Run
) -> tuple[list[_Candidate], list[float]]:
    """The maxima, and the values that the finalists reached."""
    wanted = max(2, len(starts) // (2 if objective.n_rows < _FEW_ROWS else 4))
    best = searching.finalists(objective, rough, _FINALIST_GAIN, wanted, run)
    # EM tends to lead crossing lines back to parallel ones, so Newton's method also gets those starts as they are.
    crossing = starts[3::4][: wanted // 2] if any(each.has_terms for each in objective.emissions) else []
    best = _best_first([*best, *searching.ranked(objective, crossing, _FINALIST_GAIN, wanted, run)])
    maxima = [candidate.value for candidate in best]
    if best:
        emitting, rest = np.split(best[0].coefficients, [objective.n_emitting])
        others = [np.concatenate([emitting, each]) for each in objective.switching.alternatives(rest)]
        best += searching.ranked(objective, others, _FINALIST_GAIN, len(others), run)
    return _best_first(best), maxima


def _best_on_samples(
    searching: _Search, samples: list[LatentObjective], rough: list[_Candidate], run: Run
) -> tuple[list[_Candidate], list[float]]:
    """Each larger sample, and at last all rows, gets the maxima that the one before could not tell from its best."""
    n_close = sum(each.value > rough[0].value - _CONTENDING for each in _distinct(rough))
    best = searching.finalists(samples[0], rough, _SAMPLE_GAIN, max(2, len(rough) // 4, n_close), run)
    maxima = [candidate.value for candidate in best]
    for sample in samples[1:]:
        best = _distinct(best)
        wanted = max(1, sum(candidate.value > best[0].value - _CONTENDING for candidate in best))
        if wanted > 1 or sample is not samples[-1]:
            starts = [candidate.coefficients for candidate in [*best, *rough][: wanted + _FALLBACKS]]
            best = searching.ranked(sample, starts, _LARGE_SAMPLE_GAIN, wanted, run)
    # A state that is too rare for the samples may still be there in all the rows.
    return [*best, *rough], maxima


def during(run: Run, fraction: float, stage: str) -> Run:
    """A run whose every report is this one."""
    return replace(run, progress=lambda *_: run.progress(fraction, stage))


def _samples(objective: LatentObjective, run: Run) -> Iterator[LatentObjective]:
    """Ever larger samples, each much smaller than the data."""
    rows, n_units = max(_SCREENING_ROWS, _ROWS_A_COEFFICIENT * objective.size), objective.switching.n_units
    units = max(_FEWEST_UNITS, rows * n_units // max(objective.n_rows, n_units))
    rows *= 1 if objective.n_rows <= n_units else 4
    for stage in range(2):
        if max(objective.n_rows, n_units) > 2 * rows:
            yield objective.sample(units, rows, run.generator(0, stage))
        rows, units = rows * _GROWTH, units * _GROWTH


def _best_first(candidates: list[_Candidate]) -> list[_Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.value)


def _distinct(candidates: list[_Candidate]) -> list[_Candidate]:
    kept: list[_Candidate] = []
    for candidate in candidates:
        if all(np.abs(candidate.shares - other.shares).max() > _SAME_SHARE for other in kept):
            kept.append(candidate)
    return kept


def _finish(
    baseline: Baseline, whole: LatentObjective, samples: list[LatentObjective], start: Vector, run: Run
) -> tuple[Mode, Vector] | None:
    """The mode on all rows, with its states in order, and the smoothing parameters. A sample gives a start."""
    gain, theta, anchor = _MANY_ROWS_GAIN if whole.recent else _FINAL_GAIN, baseline.theta, baseline.anchor(ANCHOR)

    def smoothed(objective: LatentObjective, here: Expansion, theta: Vector, gain: float) -> tuple[Mode, Vector] | None:
        if not (np.isfinite(here.value) and np.isfinite(here.gradient).all()):
            return None
        try:
            mode = maximise(objective, here, prior := baseline.prior(theta, ANCHOR), run.progress, gain)
            if not mode.converged:
                mode = maximise(objective, mode.expansion, prior, run.progress, gain * ON_A_RIDGE)
            if len(theta):
                return choose_smoothness(objective, whole.penalties, mode, anchor, theta, run.progress, gain)
        except NotFiniteError:
            return None
        return mode, theta

    start = whole.permuted(start, (samples or [whole])[0].state_order(start))
    for sample in samples if len(theta) else ():
        with suppress(DegenerateError):
            if warm := smoothed(sample, sample.at(start), theta, _SAMPLE_GAIN):
                start, theta = warm[0].coefficients, warm[1]
    here = _nearer(whole, samples[0], start, baseline.prior(theta, ANCHOR)) if samples else whole.at(start)
    # Two states whose means all but tie may swap at each refit, and either order is then right.
    for is_last in (False, True):
        if not (finished := smoothed(whole, here, theta, gain)) or not finished[0].converged:
            return None
        mode, theta = finished
        if is_last or (np.diff(order := whole.state_order(mode.coefficients)) == 1).all():
            break
        here = whole.at(whole.permuted(mode.coefficients, order))
    return finished


def _nearer(whole: LatentObjective, sample: LatentObjective, start: Vector, prior: Prior) -> Expansion:
    """After some steps by the sample's information, which is much cheaper than that of all rows."""
    here, information = whole.at(start), LatentPoints(sample, start).information()
    factor = DenseSymmetric(information * whole.n_rows / sample.n_rows).factorise(prior.precision)
    for taken in range(_CHEAP_STEPS if factor and np.isfinite(here.value) else 0):
        gradient = here.gradient - prior.pull(here.coefficients)
        step = cast("Factor", factor).solve(gradient)
        if taken and step @ gradient < _NEAR_GAIN:
            break
        for length in (1, 0.5, 0.25):
            emitting, rest = np.split(here.coefficients + length * step, [whole.n_emitting])
            there = whole.at(np.concatenate([emitting, here.posterior.with_best_beginning(rest)]))
            if there.value + prior.value(there.coefficients) > here.value + prior.value(here.coefficients):
                break
        else:
            break
        here = there
    return here


def _failure(failures: Counter[str | None], count: int, noun: str) -> FitError:
    if not failures:
        return NotConvergedError(f"The fit did not converge from any start. Try fewer {noun}s or simpler formulas.")
    response = failures.most_common(1)[0][0]
    if response is None:
        message = f"The data do not support {count} {noun}s: the search kept ending with an empty one. Try fewer."
        return FitError(message, code="empty_state")
    message = (
        f"The search kept ending with a {noun} that has closed in on a few values of '{response}', where the "
        f"likelihood has no maximum. Try fewer {noun}s, or look for tied values and outliers in '{response}'."
    )
    return FitError(message, code="collapsed_variance")
