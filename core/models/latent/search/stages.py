"""The best maximum of a latent likelihood: many starts are screened on a sample, and the best climb on all rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from core.arrays import Vector
from core.errors import FitError, NotConvergedError
from core.estimators.gradient_fit import ANCHOR
from core.estimators.newton import Mode, Prior, maximise
from core.estimators.working_smoothness import choose_smoothness
from core.linalg.objective import Expansion
from core.linalg.symmetric import DenseSymmetric
from core.models.latent.likelihood.emission import MANY_ROWS
from core.models.latent.likelihood.objective import DegenerateError, LatentExpansion, LatentObjective, RecentInformation
from core.models.latent.search.starts import Baseline, partitions
from core.progress import Progress, Run

_SCREENING_ROWS, _ROWS_A_COEFFICIENT, _FEWEST_UNITS, _GROWTH = 2048, 40, 200, 15
_FEW_ROWS = 250
_STARTS_A_STATE, _STARTS_ON_A_SAMPLE, _FALLBACKS = 8, 3, 3
_SCREENING_ANCHOR = 1e-2
# A climb ends when its next step would gain under half of this in log-likelihood. That step is still taken.
_ROUGH_GAIN, _SCREENING_GAIN, _LARGE_SAMPLE_GAIN = 1.0, 0.2, 0.1
_SAMPLE_GAIN, _MANY_ROWS_GAIN, _FINAL_GAIN = 1e-4, 1e-4, 1e-6
_CONTENDING = 10.0
_SAME_SHARE = 0.01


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
    failures: Counter[str | None] = field(default_factory=Counter)

    def climb(
        self, objective: LatentObjective, here: Expansion, prior: Prior, gain: float, progress: Progress
    ) -> Mode | None:
        try:
            if np.isfinite(here.value) and np.isfinite(here.gradient).all():
                return maximise(objective, here, prior, progress, gain)
        except DegenerateError as error:
            self.failures[error.response] += 1
        except FloatingPointError:
            pass
        return None

    def ranked(
        self, objective: LatentObjective, starts: Iterable[Vector], anchor: float, gain: float, wanted: int, run: Run
    ) -> list[_Candidate]:
        """The maxima from the first `wanted` starts that reach one, best first."""
        prior, found = self.baseline.prior(self.baseline.theta, anchor), []
        for start in starts:
            mode = self.climb(objective, objective.at(start), prior, gain, run.progress)
            if mode is not None and (mode.converged or objective.by_em):
                shares = np.sort(cast("LatentExpansion", mode.expansion).posterior.probabilities.mean(axis=1))
                found.append(_Candidate(mode.value + prior.value(mode.coefficients), mode.coefficients, shares))
                if len(found) == wanted:
                    break
        return _best_first(found)


def search(objective: LatentObjective, n_starts: int | None, run: Run, noun: str) -> Found:
    """`noun` is what messages call a state."""
    baseline, count = Baseline.of(objective), objective.n_states
    objective = replace(objective, pooled_densities=baseline.densities)
    searching, samples = _Search(baseline), list(_samples(objective, run))
    n_starts = 1 if count == 1 else n_starts or count * (_STARTS_ON_A_SAMPLE if samples else _STARTS_A_STATE)
    first, starts = samples[0] if samples else objective, []
    for weights in partitions(first, baseline, n_starts, run):
        run.progress(0.05, "choosing starts")
        starts.append(baseline.start(first, weights))
    gain, screening = _ROUGH_GAIN if samples else _SCREENING_GAIN, during(run, 0.1, "screening starts")
    rough = searching.ranked(replace(first, by_em=True), starts, _SCREENING_ANCHOR, gain, n_starts, screening)
    refining = during(run, 0.3, "refining starts")
    if samples:
        best, maxima = _best_on_samples(searching, samples, rough, refining)
    else:
        best, maxima = _best_on_all(searching, objective, starts, rough, refining)
    if objective.n_rows > MANY_ROWS:
        # An initial distribution's coefficients, which come last, bear on the first few rows alone.
        is_felt = np.arange(objective.size) < objective.logit_place(objective.switching.n_logits).start
        objective = replace(objective, recent=RecentInformation(baseline.row_information * is_felt))
    for candidate in _distinct(best)[:_FALLBACKS]:
        try:
            finished = _finish(searching, objective, samples[-1:], candidate.coefficients, during(run, 0.6, "fitting"))
        except DegenerateError as error:
            searching.failures[error.response] += 1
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
    best = searching.ranked(objective, _varied_first(rough), ANCHOR, _FINAL_GAIN, wanted, run)
    # EM tends to lead crossing lines back to parallel ones, so Newton's method also gets those starts as they are.
    crossing = starts[3::4][: wanted // 2] if any(each.has_terms for each in objective.emissions) else []
    best = _best_first([*best, *searching.ranked(objective, crossing, ANCHOR, _FINAL_GAIN, wanted, run)])
    maxima = [candidate.value for candidate in best]
    if best:
        emitting, rest = np.split(best[0].coefficients, [objective.n_emitting])
        others = [np.concatenate([emitting, each]) for each in objective.switching.alternatives(rest)]
        best += searching.ranked(objective, others, ANCHOR, _FINAL_GAIN, len(others), run)
    return _best_first(best), maxima


def _best_on_samples(
    searching: _Search, samples: list[LatentObjective], rough: list[_Candidate], run: Run
) -> tuple[list[_Candidate], list[float]]:
    """Each larger sample gets the maxima that the last could not tell from its best."""
    wanted = min(max(2, len(rough) // 4), sum(each.value > rough[0].value - 3 * _CONTENDING for each in rough))
    best = searching.ranked(samples[0], _varied_first(rough), ANCHOR, _SAMPLE_GAIN, wanted, run)
    maxima = [candidate.value for candidate in best]
    for sample in samples[1:]:
        best = _distinct(best)
        wanted = max(1, sum(candidate.value > best[0].value - _CONTENDING for candidate in best))
        starts = [candidate.coefficients for candidate in [*best, *rough][: wanted + _FALLBACKS]]
        best = searching.ranked(sample, starts, ANCHOR, _LARGE_SAMPLE_GAIN, wanted, run)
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


def _varied_first(candidates: list[_Candidate]) -> list[Vector]:
    """Those that split the units as a better one does go last."""
    distinct = _distinct(candidates)
    return [each.coefficients for each in [*distinct, *(other for other in candidates if other not in distinct)]]


def _distinct(candidates: list[_Candidate]) -> list[_Candidate]:
    kept: list[_Candidate] = []
    for candidate in candidates:
        if all(np.abs(candidate.shares - other.shares).max() > _SAME_SHARE for other in kept):
            kept.append(candidate)
    return kept


def _finish(
    searching: _Search, whole: LatentObjective, samples: list[LatentObjective], start: Vector, run: Run
) -> tuple[Mode, Vector] | None:
    """The mode on all rows, with its states in order, and the smoothing parameters. A sample gives a start."""
    baseline, gain = searching.baseline, _MANY_ROWS_GAIN if whole.recent else _FINAL_GAIN
    theta, anchor = baseline.theta, baseline.anchor(ANCHOR)
    start = whole.permuted(start, (samples or [whole])[0].state_order(start))
    for sample in samples if len(theta) else ():
        if warm := searching.climb(sample, sample.at(start), baseline.prior(theta, ANCHOR), _SAMPLE_GAIN, run.progress):
            warm, theta = choose_smoothness(sample, whole.penalties, warm, anchor, theta, run.progress, _SAMPLE_GAIN)
            start = warm.coefficients
    here = _nearer(whole, samples[0], start, baseline.prior(theta, ANCHOR)) if samples else whole.at(start)
    # Two states whose means all but tie may swap at each refit, and either order is then right.
    for is_last in (False, True):
        mode = searching.climb(whole, here, baseline.prior(theta, ANCHOR), gain, run.progress)
        if mode is not None and len(theta):
            mode, theta = choose_smoothness(whole, whole.penalties, mode, anchor, theta, run.progress, gain)
        if mode is None or not mode.converged:
            return None
        if is_last or (np.diff(order := whole.state_order(mode.coefficients)) == 1).all():
            break
        here = whole.at(whole.permuted(mode.coefficients, order))
    return None if mode is None else (mode, theta)


def _nearer(whole: LatentObjective, sample: LatentObjective, start: Vector, prior: Prior) -> Expansion:
    """After one step by the sample's information, which is much cheaper than that of all rows."""
    here = whole.at(start)
    information = replace(sample, pooled_densities=()).at(start).information.block(np.arange(len(start)))
    factor = DenseSymmetric(information * whole.n_rows / sample.n_rows).factorise(prior.precision)
    if factor is None or not np.isfinite(here.value):
        return here
    emitting, rest = np.split(start + factor.solve(here.gradient - prior.pull(start)), [whole.n_emitting])
    there = whole.at(np.concatenate([emitting, here.posterior.with_best_beginning(rest)]))
    return there if there.value + prior.value(there.coefficients) > here.value + prior.value(start) else here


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
