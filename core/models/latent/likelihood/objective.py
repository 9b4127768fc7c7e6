"""The likelihood of a model with hidden states, whose exact Hessian comes from the identity of Louis (1982):

information = E[complete information] - Var[complete gradient], given the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.objective import Expansion, Objective
from core.linalg.penalty import Penalties
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.models.latent.likelihood.emission import Emission
from core.models.latent.likelihood.switching import Posterior, Switching, block_diagonal, repeated_penalties

SOUND, EMPTY = -1, -2
_LEAST_OCCUPANCY = 0.3
COLLAPSED_LOG_DENSITY = 14.0
_SHARPER_LOG_DENSITY = 2.0
_LEAST_BEND = 0.05
_UNNOTICED_MOVE = 0.01


class DegenerateError(Exception):
    """A search has reached one of the `LatentPoints.faults`."""

    def __init__(self, fault: int) -> None:
        self.fault = fault


@dataclass(eq=False)
class RecentInformation:
    """On many rows, the last Newton steps are too short to change the information, which is costly."""

    row_information: Vector
    coefficients: Vector | None = None
    information: Matrix | None = None

    def at(self, coefficients: Vector, exact: Callable[[], Matrix]) -> Matrix:
        if self.coefficients is not None and self.information is not None:
            move = coefficients - self.coefficients
            is_short = (move**2 * self.row_information).max() < _UNNOTICED_MOVE**2
            if is_short and abs(move @ (self.information @ move)) < 1:
                return self.information
        self.coefficients, self.information = coefficients, exact()
        return self.information


@dataclass(frozen=True, eq=False)
class LatentObjective(Objective):
    """The coefficients are each state's, response by response, and then those of the switching."""

    emissions: Sequence[Emission]
    switching: Switching
    pooled_densities: Sequence[float] = ()
    """Each response's mean log density under one state. Given these, a degenerate point ends a search."""
    recent: RecentInformation | None = None

    @property
    def n_states(self) -> int:
        return self.switching.n_states

    @cached_property
    def offsets(self) -> list[int]:
        """Where each response's coefficients begin among a state's; the last is their number."""
        return [0, *np.cumsum([emission.size for emission in self.emissions]).tolist()]

    @property
    def n_emitting(self) -> int:
        return self.n_states * self.offsets[-1]

    @property
    def size(self) -> int:
        return self.n_emitting + self.switching.size

    @property
    def n_rows(self) -> int:
        return max(len(emission.units) for emission in self.emissions)

    def place(self, state: int, response: int) -> slice:
        first = state * self.offsets[-1]
        return slice(first + self.offsets[response], first + self.offsets[response + 1])

    def logit_place(self, logit: int) -> slice:
        width = self.switching.logits.width
        return slice(self.n_emitting + logit * width, self.n_emitting + (logit + 1) * width)

    @cached_property
    def penalties(self) -> Penalties:
        """Every state and every logit has its own smoothing and variance parameters."""
        placed = [
            each
            for state in range(self.n_states)
            for at, emission in enumerate(self.emissions)
            for each in repeated_penalties(emission.penalties, [self.place(state, at).start])
        ]
        starts = [self.logit_place(logit).start for logit in range(self.switching.n_logits)]
        return Penalties(self.size, placed + repeated_penalties(self.switching.logits.penalties, starts))

    def sample(self, n_units: int, most_rows: int, generator: np.random.Generator) -> "LatentObjective":
        units, switching = self.switching.sample(n_units, generator)
        return replace(self, emissions=[each.take(units, most_rows) for each in self.emissions], switching=switching)

    def state_order(self, coefficients: Vector) -> Indices:
        levels = [self.emissions[0].level(coefficients[self.place(state, 0)]) for state in range(self.n_states)]
        return np.argsort(levels, kind="stable")

    def permuted(self, coefficients: Vector, order: Indices) -> Vector:
        emitting, rest = np.split(coefficients, [self.n_emitting])
        return np.concatenate(
            [emitting.reshape(self.n_states, -1)[order].ravel(), self.switching.permuted(rest, order)]
        )

    @cached_property
    def to_raw(self) -> Matrix:
        """From the coefficients to the columns of the units' scores."""
        transforms = [emission.transform for emission in self.emissions]
        return block_diagonal([*transforms * self.n_states, np.eye(self.switching.size)])

    def at(self, coefficients: Vector) -> "LatentExpansion":
        return LatentExpansion(LatentPoints(self, coefficients))


class LatentPoints:
    """The likelihood at one point, or at several along a leading axis.

    On few rows nearly all the cost is that of the calls, which several points then share.
    """

    @np.errstate(all="ignore")
    def __init__(self, objective: LatentObjective, coefficients: Matrix) -> None:
        self.objective, self.coefficients = objective, coefficients
        self._states = (*coefficients.shape[:-1], objective.n_states)
        by_state = coefficients[..., : objective.n_emitting].reshape(-1, objective.offsets[-1])
        self._terms = [each.at(by_state[:, objective.place(0, at)]) for at, each in enumerate(objective.emissions)]
        densities = sum((terms.log_density for terms in self._terms[1:]), self._terms[0].log_density)
        switching = coefficients[..., objective.n_emitting :]
        self.posterior = objective.switching.posterior(densities.reshape(*self._states, -1), switching)
        self.value = self.posterior.value

    @property
    def _weights(self) -> Matrix:
        return self.posterior.probabilities.reshape(-1, self.objective.switching.n_units)

    @np.errstate(all="ignore")
    def gradient(self) -> Matrix:
        emitting = np.hstack([terms.gradient(self._weights) for terms in self._terms])
        return np.concatenate([emitting.reshape(*self._states[:-1], -1), self.posterior.gradient], axis=-1)

    @np.errstate(all="ignore")
    def complete_information(self, *, safe: bool) -> Matrix:
        own = block_diagonal([terms.information(self._weights, safe=safe) for terms in self._terms])
        own = own.reshape(*self._states, *own.shape[1:])
        blocks = [own[..., state, :, :] for state in range(self.objective.n_states)]
        return block_diagonal([*blocks, self.posterior.information(safe=safe)])

    @np.errstate(all="ignore")
    def information(self) -> Matrix:
        objective = self.objective
        columns = list(accumulate((len(emission.transform) for emission in objective.emissions), initial=0))

        def scores(units: slice) -> Matrix:
            out = np.zeros((len(self._weights), columns[-1], units.stop - units.start))
            for terms, column in zip(self._terms, columns, strict=False):
                terms.add_scores(units, out, column)
            return out.reshape(*self._states, *out.shape[1:])

        missing = objective.to_raw.T @ self.posterior.score_covariance(scores, columns[-1]) @ objective.to_raw
        return np.asarray(self.complete_information(safe=False) - missing)

    @np.errstate(all="ignore")
    def faults(self) -> Indices:
        """For each point `SOUND`, `EMPTY`, or the response on a few of whose values a state has closed in.

        The likelihood is unbounded where a variance vanishes, and has spurious peaks on a handful of rows.
        """
        objective, weights, faults = self.objective, self._weights, np.full(self._states[:-1], SOUND)
        if not objective.pooled_densities or objective.n_states == 1:
            return faults
        for at, (emission, pooled) in enumerate(zip(objective.emissions, objective.pooled_densities, strict=True)):
            if emission.can_collapse:
                rows = (weights @ emission.counts).reshape(self._states)
                totals = np.vecdot(weights, self._terms[at].log_density).reshape(self._states)
                densities = totals / np.maximum(rows, 1e-300) / emission.n_values
                usual = np.take_along_axis(densities, rows.argmax(axis=-1, keepdims=True), axis=-1)
                is_small = rows * emission.n_values < 3 * np.count_nonzero(~emission.penalties.is_penalised)
                is_spurious = is_small & (densities > usual + _SHARPER_LOG_DENSITY)
                is_collapsed = densities > pooled / emission.n_values + COLLAPSED_LOG_DENSITY
                faults[((rows > _LEAST_OCCUPANCY) & (is_collapsed | is_spurious)).any(axis=-1) & (faults == SOUND)] = at
        faults[weights.sum(axis=1).reshape(self._states).min(axis=-1) < _LEAST_OCCUPANCY] = EMPTY
        return faults


class LatentExpansion(Expansion):
    def __init__(self, point: LatentPoints) -> None:
        self._point, self.coefficients, self.value = point, point.coefficients, float(point.value)

    @property
    def posterior(self) -> Posterior:
        return self._point.posterior

    @cached_property
    def gradient(self) -> Vector:
        return self._point.gradient()

    @cached_property
    def information(self) -> Symmetric:
        point, recent = self._point, self._point.objective.recent
        if (fault := int(point.faults())) != SOUND:
            raise DegenerateError(fault)
        return DenseSymmetric(recent.at(self.coefficients, point.information) if recent else point.information())

    @cached_property
    def safe_information(self) -> Symmetric:
        information = self.information.block(np.arange(len(self.coefficients)))
        return DenseSymmetric(turned_over(information, self._point.complete_information(safe=True)))

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        """Zero: smoothness is chosen with the information held constant."""
        return np.zeros(len(self.coefficients))


def turned_over(information: Matrix, complete: Matrix) -> Matrix:
    """The information with its negative curvatures made positive, measured against the safe complete information."""
    if not (np.isfinite(information).all() and np.isfinite(complete).all()):
        return complete
    # Far in a tail the complete information vanishes faster than rounding in the other allows.
    sizes = np.sqrt(np.maximum(np.maximum(complete.diagonal(), np.abs(information.diagonal())), 1e-100))
    scale = np.outer(sizes, sizes)
    lengths, frame = np.linalg.eigh(complete / scale)
    roots = np.sqrt(np.maximum(lengths, 1e-8))
    bends, axes = np.linalg.eigh((frame / roots).T @ (information / scale) @ (frame / roots))
    turned, lifted = np.where(bends < -1e-9, np.maximum(-bends, _LEAST_BEND), np.abs(bends)), frame * roots @ axes
    return np.asarray((lifted * turned) @ lifted.T * scale)
