"""Starting values: the fit with one state, and ways to split the units by their residuals from it."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError
from core.estimators.newton import Prior
from core.linalg.penalty import Penalties
from core.linalg.symmetric import Entries
from core.models.latent.likelihood.emission import Emission
from core.models.latent.likelihood.objective import COLLAPSED_LOG_DENSITY, LatentObjective
from core.models.latent.search.climb import Climbs, Local, climb
from core.progress import Run

_POOLED_ROWS = 4096
_LEAK = 0.003
_STIFFER = 2.0
_LOOSE_GAIN = 0.02


def _fit_states(emission: Emission, weights: Matrix, start: Vector, prior: Prior, gains: Vector | float) -> Climbs:
    """Each state's coefficients, when the units' probabilities of it are known."""

    def look(points: Matrix, which: Indices) -> Local:
        terms, own = emission.at(points), weights[which]
        return Local(
            np.vecdot(own, terms.log_density), lambda: terms.gradient(own), lambda: terms.information(own, safe=True)
        )

    entries = len(emission.units) * emission.entries_a_row
    return climb(look, np.tile(start, (len(weights), 1)), prior, gains, entries)


@dataclass(frozen=True, eq=False)
class Baseline:
    """What the fit with one state says of each coefficient's place and scale."""

    penalties: Penalties
    centre: Vector
    row_information: Vector
    """About what one row contributes to each coefficient's information."""
    theta: Vector
    """Stiff smoothing parameters, for screening."""
    densities: list[float]
    """Each response's mean log density."""
    priors: list[Prior]
    """For each response's coefficients in a start."""

    @classmethod
    def of(cls, objective: LatentObjective) -> "Baseline":
        centres, sizes, totals, densities, priors = zip(*map(_pooled, objective.emissions), strict=True)
        switching, count = objective.switching, objective.n_states
        odds = np.ones(switching.size)
        odds[: switching.n_logits * switching.logits.width] = np.tile(switching.logits.mean_squares, switching.n_logits)
        information = np.concatenate(
            [*(total / count for total in totals * count), odds * switching.n_units / count / 10]
        )
        return cls(
            objective.penalties,
            np.concatenate([*centres * count, np.zeros(switching.size)]),
            np.concatenate([*sizes * count, odds]),
            _stiff(objective.penalties, information * min(1, _POOLED_ROWS / objective.n_rows)),
            list(densities),
            list(priors),
        )

    def anchor(self, rows: float) -> Prior:
        """A pull on the unpenalised coefficients that is worth a tiny fraction of a row.

        It stops a probability or a rate whose estimate is 0 just short of that, so the Hessian stays regular.
        """
        is_free = ~self.penalties.is_penalised
        return Prior(Entries.diagonal(rows * self.row_information * is_free), self.centre * is_free)

    def prior(self, theta: Vector, rows: float) -> Prior:
        anchor = self.anchor(rows)
        return Prior(self.penalties.entries(theta).plus(anchor.precision), anchor.centre)

    def starts(self, objective: LatentObjective, splits: Matrix) -> Matrix:
        """The coefficients that suit these probabilities, of shape (starts, states, units)."""
        weights, blocks = splits.reshape(-1, splits.shape[2]), []
        for at, (emission, prior) in enumerate(zip(objective.emissions, self.priors, strict=True)):
            gains = _LOOSE_GAIN * (weights @ emission.counts) + 1e-12
            blocks.append(_fit_states(emission, weights, self.centre[objective.place(0, at)], prior, gains).visited)
        switching = np.array([objective.switching.start(each) for each in splits])
        return np.hstack([np.hstack(blocks).reshape(len(splits), -1), switching])


def _stiff(penalties: Penalties, information: Vector) -> Vector:
    return np.asarray(penalties.start(information) + _STIFFER * penalties.is_log_precision)


def _pooled(whole: Emission) -> tuple[Vector, Vector, Vector, float, Prior]:
    """The coefficients, the information of a row and of all rows, the mean log density, and a prior for starts."""
    emission = whole.pooled(max(_POOLED_ROWS, 20 * whole.size))
    start, weights, n_rows = emission.start(), np.ones((1, 1)), len(emission.units)
    is_free = ~whole.penalties.is_penalised

    @np.errstate(all="ignore")
    def measured(coefficients: Vector) -> tuple[float, Vector]:
        terms = emission.at(coefficients[None])
        return float(terms.log_density[0, 0]), terms.information(weights, safe=True)[0].diagonal()

    first, information = measured(start)
    sizes = np.where(information > 0, information, information.max()) / n_rows
    smoothing = whole.penalties.entries(_stiff(whole.penalties, information))

    def prior(centre: Vector) -> Prior:
        return Prior(smoothing.plus(Entries.diagonal(0.01 * sizes * is_free)), centre * is_free)

    found = _fit_states(emission, weights, start, prior(start), 1e-2)
    value, information = measured(centre := found.visited[0])
    # With no residuals left, the likelihood has either risen far or promises to.
    if whole.can_collapse and not (value - first + found.gains[0]) / n_rows < COLLAPSED_LOG_DENSITY:
        message = f"'{whole.name}' has no spread left once its formula is fitted, so it cannot tell states apart."
        raise InputError(message, code="collapsed_variance")
    sizes = np.where(information > 0, information / n_rows, sizes)
    return centre, sizes, sizes * len(whole.units), value / n_rows, prior(centre)


@np.errstate(all="ignore")
def partitions(objective: LatentObjective, baseline: Baseline, indices: range, run: Run) -> Matrix:
    """Rough probabilities of the states, of shape (starts, states, units), from several kinds of split in turn.

    Every fourth parts regression lines that cross, or else stretches of time.
    """
    n_states, n_units = objective.n_states, objective.switching.n_units
    parts = [
        each.at(baseline.centre[None, objective.place(0, at)]).features() for at, each in enumerate(objective.emissions)
    ]
    residuals, features = (
        _standardised(np.vstack(each))
        for each in (
            [part[: emission.n_values] for part, emission in zip(parts, objective.emissions, strict=True)],
            parts,
        )
    )
    has_terms = any(each.has_terms for each in objective.emissions)
    even, splits = np.arange(1, n_states) / n_states, []
    for index in indices:
        generator, turn = run.generator(1, index), index % 8
        if index == 0:
            labels = _by_rank(residuals[0], even, generator)
        elif turn in (1, 0):
            labels = _by_nearest(residuals, n_states, generator)
        elif turn == 2:
            labels = _by_rank(features[(index // 8 + 1) % len(features)], generator.random(n_states - 1), generator)
        elif index % 4 == 3 and objective.switching.is_serial and not has_terms:
            averaged = _averaged(features, int(generator.integers(5, 40)))
            labels = _by_nearest(averaged, n_states, generator)
        elif index % 4 == 3:
            labels = _by_rank(_crossing(objective, baseline, generator), even, generator)
        elif turn == 4:
            scores = special.ndtri(stats.rankdata(features, axis=1) / (n_units + 1))
            labels = _by_nearest(scores * generator.random((len(scores), 1)), n_states, generator)
        elif turn == 5:
            averaged = _averaged(features, int(generator.integers(3, 12)))[generator.integers(len(features))]
            labels = _by_rank(averaged, generator.uniform(0.1, 0.9, n_states - 1), generator)
        else:
            splits.append(_handfuls(objective, generator))
            continue
        splits.append(np.where(labels == np.arange(n_states)[:, None], 1 - _LEAK * (n_states - 1), _LEAK))
    return np.array(splits)


def _averaged(features: Matrix, window: int) -> Matrix:
    """Neighbours in time tend to share a state, so their average is a sharper guide where the states overlap."""
    return np.array([np.convolve(each, np.ones(min(len(each), window)), "same") for each in features])


def _handfuls(objective: LatentObjective, generator: np.random.Generator) -> Matrix:
    """Each state starts from a few units at random, so that the states differ in ways that no split foresees."""
    n_units = objective.switching.n_units
    needed = max(int(np.sum(~each.penalties.is_penalised)) for each in objective.emissions)
    count = min(n_units, 1 + 2 * needed * n_units // objective.n_rows)
    weights = np.full((objective.n_states, n_units), 0.3 / n_units)
    for own in weights:
        own[generator.choice(n_units, count, replace=False)] = 1
    return weights


def _standardised(features: Matrix) -> Matrix:
    finite = np.nan_to_num(features, posinf=0, neginf=0)
    return np.asarray((finite - finite.mean(axis=1, keepdims=True)) / (finite.std(axis=1, keepdims=True) + 1e-300))


def _by_rank(values: Vector, cuts: Vector, generator: np.random.Generator) -> Vector:
    """Ties are broken at random, so that no state is empty when the values are few."""
    shuffled, ranks = generator.permutation(len(values)), np.empty(len(values))
    ranks[shuffled[np.argsort(values[shuffled], kind="stable")]] = np.arange(len(values))
    return np.searchsorted(np.sort(0.04 + 0.92 * cuts), ranks / len(values))


def _by_nearest(features: Matrix, count: int, generator: np.random.Generator) -> Vector:
    """Each unit goes to the nearest of `count` units, drawn far apart as in k-means++."""
    distances = np.empty((count, features.shape[1]))
    chances = np.ones(features.shape[1])
    for at in range(count):
        seed = generator.choice(len(chances), p=chances / chances.sum())
        distances[at] = np.square(features - features[:, seed, None]).sum(axis=0)
        chances = distances[: at + 1].min(axis=0) + 1e-12
    return np.asarray((distances + 1e-9 * generator.random(distances.shape)).argmin(axis=0))


def _crossing(objective: LatentObjective, baseline: Baseline, generator: np.random.Generator) -> Vector:
    """Each unit's gain from a random move of the coefficients, which tells apart regression lines that cross."""
    at = int(generator.integers(len(objective.emissions)))
    emission, place = objective.emissions[at], objective.place(0, at)
    centre = baseline.centre[None, place]
    information = emission.at(centre).information(np.ones((1, emission.n_units)), safe=True)[0]
    free, move = np.flatnonzero(~emission.penalties.is_penalised), np.zeros(emission.size)
    root = np.linalg.cholesky(information[np.ix_(free, free)] + np.diag(0.01 * baseline.row_information[place][free]))
    # The first axis of this root moves the level alone, which the other splits already try.
    move[free] = np.linalg.solve(root.T, generator.standard_normal(len(free)) * np.where(np.arange(len(free)), 1, 0.2))
    ahead, behind = emission.at(centre + np.outer([1, -1], move)).log_density
    return np.asarray(np.nan_to_num(ahead - behind))
