"""The likelihood of a model with hidden states, whose exact Hessian comes from the identity of Louis (1982):

information = E[complete information] - Var[complete gradient], given the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.objective import Expansion, Objective
from core.linalg.penalty import Penalties
from core.linalg.symmetric import DenseSymmetric, Inverse, Symmetric
from core.models.latent.likelihood.emission import Emission
from core.models.latent.likelihood.switching import Switching, repeated_penalties

_LEAST_OCCUPANCY = 0.3
COLLAPSED_LOG_DENSITY = 14.0
_SHARPER_LOG_DENSITY = 2.0
_LEAST_BEND = 0.05
_UNNOTICED_MOVE = 0.01


class DegenerateError(Exception):
    """A search has reached a state that is empty, or that has closed in on a few values of `response`."""

    def __init__(self, response: str | None = None) -> None:
        self.response = response


@dataclass(eq=False)
class RecentInformation:
    """On many rows, the last Newton steps are too short to change the information, which is costly."""

    row_information: Vector
    coefficients: Vector | None = None
    information: Symmetric | None = None

    def at(self, coefficients: Vector, exact: Callable[[], Symmetric]) -> Symmetric:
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
    by_em: bool = False
    """Step by the complete information, which is cheap and safe far from a maximum (Lange, 1995)."""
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

    def at(self, coefficients: Vector) -> "LatentExpansion":
        return LatentExpansion(self, coefficients)


class LatentExpansion(Expansion):
    def __init__(self, objective: LatentObjective, coefficients: Vector) -> None:
        self.objective, self.coefficients = objective, coefficients
        self.log_densities = np.zeros((objective.n_states, objective.switching.n_units))
        with np.errstate(all="ignore"):
            self.terms = [
                [
                    emission.at(coefficients[objective.place(state, at)])
                    for at, emission in enumerate(objective.emissions)
                ]
                for state in range(objective.n_states)
            ]
            for total, own in zip(self.log_densities, self.terms, strict=True):
                for terms in own:
                    total += terms.log_density
            self.posterior = objective.switching.posterior(self.log_densities, coefficients[objective.n_emitting :])
        self.value = self.posterior.value

    @cached_property
    def gradient(self) -> Vector:
        with np.errstate(all="ignore"):
            pairs = zip(self.terms, self.posterior.probabilities, strict=True)
            emitting = [terms.gradient(weights) for own, weights in pairs for terms in own]
            return np.concatenate([*emitting, self.posterior.gradient])

    @cached_property
    def information(self) -> Symmetric:
        objective = self.objective
        self._refuse_degenerate()
        if objective.by_em:
            return DenseSymmetric(self._complete(safe=True))
        return objective.recent.at(self.coefficients, self._exact) if objective.recent else self._exact()

    def _exact(self) -> Symmetric:
        objective = self.objective
        transforms = [emission.transform for emission in objective.emissions]
        columns = np.cumsum([0, *(len(transform) for transform in transforms)]).tolist()

        def scores(units: slice) -> Matrix:
            out = np.zeros((units.stop - units.start, objective.n_states * columns[-1]))
            for state, own in enumerate(self.terms):
                for terms, column in zip(own, columns, strict=False):
                    terms.add_scores(units, out, state * columns[-1] + column)
            return out.reshape(len(out), objective.n_states, columns[-1])

        to_raw = block_diagonal([*transforms * objective.n_states, np.eye(objective.switching.size)])
        with np.errstate(all="ignore"):
            missing = to_raw.T @ self.posterior.score_covariance(scores, columns[-1]) @ to_raw
            return DenseSymmetric(self._complete(safe=False) - missing)

    @cached_property
    def safe_information(self) -> Symmetric:
        """The information with its negative curvatures turned over, measured against the complete information."""
        everything = np.arange(len(self.coefficients))
        information, metric = self.information.block(everything), self._complete(safe=True)
        if self.objective.by_em or not (np.isfinite(information).all() and np.isfinite(metric).all()):
            return DenseSymmetric(metric)
        # Far in a tail the complete information vanishes faster than rounding in the other allows.
        sizes = np.sqrt(np.maximum(np.maximum(metric.diagonal(), np.abs(information.diagonal())), 1e-100))
        scale = np.outer(sizes, sizes)
        lengths, frame = np.linalg.eigh(metric / scale)
        roots = np.sqrt(np.maximum(lengths, 1e-8))
        bends, axes = np.linalg.eigh((frame / roots).T @ (information / scale) @ (frame / roots))
        turned, lifted = np.where(bends < -1e-9, np.maximum(-bends, _LEAST_BEND), np.abs(bends)), frame * roots @ axes
        return DenseSymmetric((lifted * turned) @ lifted.T * scale)

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        """Zero: smoothness is chosen with the information held constant."""
        return np.zeros(len(self.coefficients))

    def _complete(self, *, safe: bool) -> Matrix:
        with np.errstate(all="ignore"):
            pairs = zip(self.terms, self.posterior.probabilities, strict=True)
            blocks = [terms.information(weights, safe=safe) for own, weights in pairs for terms in own]
            return block_diagonal([*blocks, self.posterior.information(safe=safe)])

    def _refuse_degenerate(self) -> None:
        """The likelihood is unbounded where a variance vanishes, and has spurious peaks on a handful of rows."""
        objective, weights = self.objective, self.posterior.probabilities
        if not objective.pooled_densities or objective.n_states == 1:
            return
        if weights.sum(axis=1).min() < _LEAST_OCCUPANCY:
            raise DegenerateError
        for at, (emission, pooled) in enumerate(zip(objective.emissions, objective.pooled_densities, strict=True)):
            if not emission.can_collapse:
                continue
            rows = weights @ emission.counts
            totals = [np.dot(weight, own[at].log_density) for weight, own in zip(weights, self.terms, strict=True)]
            densities = totals / np.maximum(rows, 1e-300) / emission.n_values
            is_sharp = densities > densities[rows.argmax()] + _SHARPER_LOG_DENSITY
            is_small = rows * emission.n_values < 3 * np.count_nonzero(~emission.penalties.is_penalised)
            if (
                (rows > _LEAST_OCCUPANCY)
                & ((densities > pooled / emission.n_values + COLLAPSED_LOG_DENSITY) | is_sharp & is_small)
            ).any():
                raise DegenerateError(emission.name)


def block_diagonal(blocks: Sequence[Matrix]) -> Matrix:
    """As SciPy's, which takes longer to check its arguments than a small model takes to evaluate."""
    out, row, column = np.zeros(np.sum([block.shape for block in blocks], axis=0)), 0, 0
    for block in blocks:
        out[row : (row := row + block.shape[0]), column : (column := column + block.shape[1])] = block
    return out
