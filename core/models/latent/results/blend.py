"""A response's distribution in one state, and when its state is uncertain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.likelihoods.distributions import OwnDistribution, log_density_of, probability_of
from core.likelihoods.family import Distribution, Family
from core.models.latent.likelihood.regression_emission import StateOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated


def observed_in(outcome: StateOutcome, at: Evaluated) -> tuple[Vector, Vector | None, Distribution]:
    """The response (a category as its code), any trials, and the response's distribution."""
    if isinstance(outcome, FamilyOutcome):
        return outcome.observed(at)
    return at.frame.codes(outcome.node, outcome.levels), None, outcome.family.distribution(*at.predictors)


def has_quantiles(outcome: StateOutcome) -> bool:
    return isinstance(outcome, FamilyOutcome) and not (outcome.family.has_trials or outcome.family.is_circular)


def first_moment(outcome: StateOutcome, at: Evaluated) -> Vector:
    """The mean, or for an angle y that of exp(iy). Categories have none."""
    if not isinstance(outcome, FamilyOutcome):
        return np.full(len(at.frame), np.nan)
    means = outcome.mean(at, at.predictors)
    if not outcome.family.is_circular:
        return means
    concentrations = outcome.values(at, at.predictors)[1]
    return np.asarray(special.i1e(concentrations) / special.i0e(concentrations) * np.exp(1j * means))


def blended_mean(moments: Matrix, shares: Matrix) -> Vector:
    """From each state's `first_moment`. Of an angle, the mean direction."""
    blended = (shares * moments).sum(axis=-2)
    return np.asarray(np.angle(blended) if np.iscomplexobj(blended) else blended)


@dataclass(frozen=True, eq=False)
class Blend(OwnDistribution):
    """`weights` has a row for each part."""

    weights: Matrix
    parts: Sequence[Distribution]
    family: Family

    def logpdf(self, y: Vector) -> Vector:
        return np.asarray(np.log(self.pdf(y)))

    def pdf(self, y: Vector) -> Vector:
        return self._average([np.exp(log_density_of(part, y)) for part in self.parts])

    def cdf(self, y: Vector) -> Vector:
        if self.family.is_circular:
            # Each part cuts the circle opposite its own mean, and a blend needs one cut for all.
            return self._average([(part.cdf(y) - part.cdf(np.full(len(y), -np.pi))) % 1 for part in self.parts])
        return self._average([part.cdf(y) for part in self.parts])

    def sf(self, y: Vector) -> Vector:
        return 1 - self.cdf(y) if self.family.is_circular else self._average([part.sf(y) for part in self.parts])

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        return self.cdf(y), self.sf(y)

    def pmf(self, y: Vector) -> Vector:
        return self._average([probability_of(part, y) for part in self.parts])

    def mean(self) -> Vector:
        return self._average([part.mean() for part in self.parts])

    def ppf(self, probability: Vector | float) -> Vector:
        """It lies among the parts' own quantiles."""
        own = np.array([part.ppf(probability) for part in self.parts], float)
        low, high = own.min(axis=0), own.max(axis=0)
        if self.family.support.is_discrete:
            for _ in range(int(np.nan_to_num(high - low, posinf=0).max(initial=0)).bit_length()):
                reached = self.cdf(middle := np.floor((low + high) / 2)) >= probability
                low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
            return np.asarray(high)
        # An atom, as at zero under a hurdle, may hold the quantile.
        below = self.cdf(low)
        guess = np.where(below >= probability, low, self._average(list(own)))
        return self.solve(np.maximum(probability, below), guess, low, high)

    def _average(self, values: list[Vector]) -> Vector:
        return np.asarray((self.weights * values).sum(axis=0))
