"""The Laplace-approximate marginal likelihood, with its exact gradient (Wood, 2011).

    L = (l(b) - b'Sb / 2) / phi + saturated(phi) + (log|S| - log|H + S| + flat * log(2 pi phi)) / 2

at the mode b, where `flat` counts the unpenalised coefficients that are integrated out and phi is profiled.

REML integrates out every coefficient. ML leaves some `free`: they are maximised over, and H covers the rest.
Rather than hold them fixed, we move them by a linear tilt of the objective, whose slopes join the parameters.
The one Newton loop and factorisation then serve both criteria.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.estimators.newton import Mode, Prior, maximise
from core.linalg.objective import Expansion, Objective
from core.linalg.penalty import DiagonalPenalty, Penalties
from core.linalg.symmetric import IMMOVABLE, Entries, Factor, Inverse

_MOST_CONDITIONED_ON = 300


@dataclass(frozen=True, eq=False)
class Laplace:
    """Its parameters are those of the penalties, then the tilts."""

    objective: Objective
    penalties: Penalties
    free: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    anchor: Prior = field(default_factory=Prior)
    """A fixed prior on unpenalised coefficients."""
    tether: Prior = field(default_factory=Prior)
    """Keeps free coefficients from a joint mode that does not exist. Its pull counts as tilt, so L is unchanged."""

    @property
    def tilted(self) -> Indices:
        """With a constant Hessian the free coefficients are already best at the joint mode."""
        return self.free[:0] if self.objective.is_quadratic else self.free

    @property
    def n_flat(self) -> int:
        return int(self.penalties.size - np.count_nonzero(self.penalties.is_penalised) - len(self.free))

    @property
    def reach(self) -> Vector:
        """How far each parameter may go from its start; infinite for one that has units."""
        return np.concatenate([self.penalties.reach, np.full(len(self.tilted), np.inf)])

    def origin(self, start: Expansion) -> Vector:
        """The parameters to start from."""
        return np.concatenate([self.penalties.start(start.information.diagonal()), np.zeros(len(self.tilted))])

    def guess(self, origin: Vector, start: Expansion) -> Vector:
        """The penalties' parameters, by moments where a least-squares `start` shows them, which saves steps."""
        theta = origin[: self.penalties.n_parameters].copy()
        if not (self.objective.is_quadratic and start.value < -1e-100):
            return theta
        information = np.maximum(start.information.diagonal(), 1e-100)
        rows, columns, values = self.penalties.entries(theta)
        shrinking = np.bincount(rows, values * (rows == columns), len(information))
        phi = self.objective.dispersion.estimate(start.value, int(np.sum(information / (information + shrinking))))
        effects = (start.coefficients + start.gradient / information) / math.sqrt(phi)
        for each in self.penalties:
            if (guess := each.penalty.guess(effects[each.coefficients], information[each.coefficients])) is not None:
                theta[each.parameters] = guess
        return theta

    def at(self, parameters: Vector, start: Expansion) -> "Point":
        theta, tilt = parameters[: self.penalties.n_parameters], np.zeros(self.penalties.size)
        tilt[self.tilted] = parameters[len(theta) :]
        precision, centre = self.penalties.entries(theta).plus(self.anchor.precision), self.anchor.centre
        tethered = Prior(precision.plus(self.tether.precision), centre, tilt - self.tether.pull(0 * tilt))
        mode = maximise(self.objective, start, tethered)
        return Point(self, parameters, Prior(precision, centre, tilt - self.tether.pull(mode.coefficients)), mode)


@dataclass(frozen=True, eq=False)
class Point:
    criterion: Laplace
    parameters: Vector
    prior: Prior
    mode: Mode

    @property
    def theta(self) -> Vector:
        return self.parameters[: self.criterion.penalties.n_parameters]

    @cached_property
    def coefficients(self) -> Vector:
        return self.mode.coefficients

    @cached_property
    def penalised_value(self) -> float:
        return self.mode.value + Prior(self.prior.precision, self.prior.centre).value(self.coefficients)

    @cached_property
    def phi(self) -> float:
        return self.criterion.objective.dispersion.estimate(self.penalised_value, self.criterion.n_flat)

    @cached_property
    def value(self) -> float:
        if not self.mode.converged:
            return -math.inf
        if self._held:
            log_determinant = self._held.log_determinant - np.log(self._holding.values).sum()
        else:
            log_determinant = self.mode.factor.log_determinant + np.linalg.slogdet(self._free_covariance)[1]
        if not self.criterion.objective.is_quadratic:
            # The factor dates from before the mode's last step.
            log_determinant += self._log_determinant_gradient @ self.mode.step
        log_prior = sum(value for value, _ in self._log_priors)
        flat = self.criterion.n_flat * math.log(2 * math.pi * self.phi)
        fit = self.penalised_value / self.phi + self.criterion.objective.dispersion.saturated(self.phi)
        return float(fit + (log_prior - log_determinant + flat) / 2)

    @property
    def rounding(self) -> float:
        scaled, penalties = self.coefficients / math.sqrt(self.phi), self.criterion.penalties
        return sum(each.penalty.rounding(self.theta[each.parameters], scaled[each.coefficients]) for each in penalties)

    @cached_property
    def inverse(self) -> Inverse:
        """Of H + S over the coefficients that are integrated out."""
        whole = (self._held or self.mode.factor).inverse()
        return whole.given(self.criterion.free) if len(self.criterion.free) and not self._held else whole

    @cached_property
    def gradient(self) -> Vector:
        if self.criterion.objective.is_quadratic:
            return self._direct_gradient
        # L depends on the parameters through the mode too, which moves by (H + S)^-1 (d tilt - dS b).
        response = self.mode.factor.solve(-self.prior.tilt / self.phi - self._log_determinant_gradient / 2)
        return np.concatenate([self._direct_gradient - response @ self.pulls, response[self.criterion.tilted]])

    @cached_property
    def curvature(self) -> Matrix:
        """Under a tether, variances trade off against the tethered coefficients, which only differences show."""
        curvature, criterion, count = self._average_information, self.criterion, len(self.theta)
        if not len(tethered := criterion.tether.precision.rows):
            return curvature
        sizes = 1e-3 / np.sqrt(np.append(np.ones(count), curvature.diagonal()[count:]))
        curvature = curvature.copy()
        for at in [*range(count), *(count + np.flatnonzero(np.isin(criterion.tilted, tethered)))]:
            ahead = criterion.at(self.parameters + sizes * (np.arange(len(sizes)) == at), self.mode.expansion)
            if ahead.mode.converged:
                curvature[at] = curvature[:, at] = (self.gradient - ahead.gradient) / sizes[at]
        return curvature

    @cached_property
    def _average_information(self) -> Matrix:
        """Nearly the negative Hessian of L: it treats the information as constant.

        It is the average information of Gilmour, Thompson and Cullis (1995), except among diagonal penalties
        whose block of the inverse is at hand, where the exact traces are cheap.
        """
        count = len(self.theta)
        moved = self.pulls.T @ self.mode.factor.solve(self.pulls) / self.phi
        average = -moved / 2
        for each, entries in zip(self.criterion.penalties, self._inverse_entries, strict=True):
            theta, own = self.theta[each.parameters], self.pulls[each.coefficients, each.parameters]
            bend = each.penalty.bend(theta, entries, self.coefficients[each.coefficients] / math.sqrt(self.phi))
            average[each.parameters, each.parameters] += own.T @ each.penalty.solve(theta, own) / (2 * self.phi) + bend
        exact, traces = self._exact_traces()
        block = np.ix_(exact, exact)
        average[block] = traces - moved[block] - np.diag(self._direct_gradient[exact])
        if self.criterion.objective.dispersion.is_estimated and self.penalised_value < 0:
            shares = self.coefficients @ self.pulls / 2
            average += np.outer(shares, shares) / (self.phi * self.penalised_value)
        stretch = self._far_stretch()
        stretch[exact] = 1
        average *= np.outer(stretch, stretch)
        curvature = np.zeros((len(self.parameters), len(self.parameters)))
        curvature[:count, :count] = average
        if len(self.criterion.tilted):
            curvature[count:, count:] = self._free_covariance / self.phi
        return curvature

    @cached_property
    def pulls(self) -> Matrix:
        """dS/dtheta_j b, a column for each j."""
        return self.criterion.penalties.pulls(self.theta, self.coefficients)

    @property
    def log_phi_slopes(self) -> Vector:
        """How the profiled scale moves with each parameter."""
        slopes = np.zeros(len(self.parameters))
        if self.criterion.objective.dispersion.is_estimated and self.penalised_value < 0:
            slopes[: len(self.theta)] = -self.coefficients @ self.pulls / (2 * self.penalised_value)
        return slopes

    def information_slopes(self, columns: Matrix) -> Matrix:
        """U' d(H + S) U in each parameter, for a quadratic objective."""
        penalties, count = self.criterion.penalties, columns.shape[1]
        pulled = np.array([penalties.pulls(self.theta, column)[penalties.is_penalised] for column in columns.T])
        own = columns[penalties.is_penalised]
        return np.asarray(pulled.reshape(count, len(own), len(self.theta)).transpose(2, 0, 1) @ own)

    @cached_property
    def _inverse_entries(self) -> list[Vector]:
        return [self.inverse.entries(*each.pattern) for each in self.criterion.penalties]

    @cached_property
    def _log_priors(self) -> list[tuple[float, Vector]]:
        return [each.penalty.log_determinant(self.theta[each.parameters]) for each in self.criterion.penalties]

    @cached_property
    def _holding(self) -> Entries:
        free, sizes = self.criterion.free, self.mode.expansion.information.diagonal()
        # A separated level has no information but its anchor's.
        return Entries(free, free, IMMOVABLE * (sizes + self.prior.precision.times(np.ones(len(sizes))))[free])

    @cached_property
    def _held(self) -> Factor | None:
        """With the free coefficients made immovable. For many, that costs less than their covariance does."""
        if len(self.criterion.free) <= _MOST_CONDITIONED_ON:
            return None
        return self.mode.expansion.information.factorise(self.prior.precision.plus(self._holding))

    @cached_property
    def _free_covariance(self) -> Matrix:
        free = self.criterion.free
        return self.mode.factor.inverse().block(free) if len(free) else np.zeros((0, 0))

    @cached_property
    def _log_determinant_gradient(self) -> Vector:
        return self.mode.expansion.log_determinant_gradient(self.inverse)

    @cached_property
    def _direct_gradient(self) -> Vector:
        gradient = -self.coefficients @ self.pulls / self.phi
        for each, entries, (_, slope) in zip(
            self.criterion.penalties, self._inverse_entries, self._log_priors, strict=True
        ):
            gradient[each.parameters] += slope - each.penalty.traces(self.theta[each.parameters], entries)
        return np.asarray(gradient / 2)

    def _far_stretch(self) -> Vector:
        """Far from the optimum, a factor that turns the step r - 1 into Fellner and Schall's log(r)."""
        with np.errstate(all="ignore"):
            excess = 2 * self._direct_gradient * self.phi / (self.coefficients @ self.pulls)
            usable = self.criterion.penalties.is_log_precision & (excess > -1) & (excess < 100) & (excess != 0)
            return np.where(usable, np.sqrt(excess / np.log1p(excess)), 1)

    def _exact_traces(self) -> tuple[Indices, Matrix]:
        """(tr(S^-1 S_j S^-1 S_k) - tr(V S_j V S_k)) / 2, and the parameters j and k for which it is known."""
        dense, count = self.inverse.dense, len(self.theta)
        diagonals, known = np.zeros((count, len(dense))), np.zeros(count, bool)
        for each in self.criterion.penalties:
            low, high = dense.searchsorted([each.coefficients.start, each.coefficients.stop])
            if isinstance(each.penalty, DiagonalPenalty) and high - low == each.penalty.diagonals.shape[1]:
                derivatives = each.penalty.derivatives(self.theta[each.parameters])
                diagonals[each.parameters, low + each.penalty.penalised], known[each.parameters] = derivatives, True
        if not known.any():
            return np.zeros(0, np.intp), np.zeros((0, 0))
        diagonals = diagonals[known]
        shares = diagonals / np.maximum(diagonals.sum(axis=0), 1e-300)
        squared = np.square(self.inverse.block(dense))
        return np.flatnonzero(known), (shares @ shares.T - diagonals @ squared @ diagonals.T) / 2
