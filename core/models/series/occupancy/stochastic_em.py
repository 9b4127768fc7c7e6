"""The stochastic EM algorithm of Rave and Kauermann (2024), which takes each change as a Skellam variable."""

import math
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import NotConvergedError
from core.estimators.likelihood_fit import fit_likelihood
from core.likelihoods.families.exponential import Poisson
from core.likelihoods.glm import GlmLikelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.models.series.occupancy.model import Changes
from core.numerics.compiled import kernel
from core.progress import Run, silent

CHAINS = 2
_STAY_UPDATES = 10
_LEAST_MEAN = 1e-6


@dataclass(frozen=True, eq=False)
class PoissonPart:
    """A regression with a row for each change."""

    design: Design
    penalties: Penalties

    def fitted(self, counts: Vector, exposure: Vector | None = None) -> tuple[Vector, Vector]:
        """The coefficients, and each row's mean per unit of exposure."""
        design = self.design
        if exposure is not None:
            design = replace(design, offsets=np.log(exposure)[None] + (0 if design.offsets is None else design.offsets))
        likelihood = GlmLikelihood(Poisson(), {"y": counts}, np.ones(len(counts)))
        found = fit_likelihood(likelihood, design, self.penalties, np.zeros(0, np.intp), np.ones(1, bool), silent)
        if not found.converged:
            raise NotConvergedError("A regression of the imputed counts did not converge. Simplify the formulas.")
        return found.point.coefficients, np.exp(self.design.predictors(found.point.coefficients)[0])


def stochastic_em(
    changes: Changes, entering: PoissonPart, leaving: PoissonPart, iterations: int, run: Run
) -> tuple[Matrix, Vector, Vector]:
    """From the second half of each chain: the draws, and the average imputed entries and mean entries.

    A draw holds the stays' probabilities, then the coefficients of the entries and of the exits.
    """
    kept, totals = [], np.zeros((2, len(changes.values)))
    for chain in range(CHAINS):
        generator = run.generator(chain)
        rates, factors = np.full(len(changes.values), np.mean(changes.values**2) / 2), np.ones(len(changes.values))
        stays = generator.dirichlet(np.full(changes.longest, 10.0))
        for iteration in range(iterations):
            run.progress((chain + iteration / iterations) / CHAINS, "imputing")
            uniforms = generator.random(len(rates))
            entries, lagged = _impute(changes.values, changes.earlier, rates, factors, stays, uniforms)
            exits = entries - changes.values
            # These updates keep the probabilities on the simplex, and each raises the exits' likelihood.
            for _ in range(_STAY_UPDATES):
                stays = stays * (lagged @ (exits / (stays @ lagged + _LEAST_MEAN))) / (lagged @ factors + _LEAST_MEAN)
            stays = stays / stays.sum()
            into, rates = entering.fitted(entries)
            out, factors = leaving.fitted(exits, stays @ lagged + _LEAST_MEAN)
            if iteration >= iterations // 2:
                kept.append(np.concatenate([stays, into, out]))
                totals += entries, rates
    return np.array(kept).reshape(CHAINS, len(kept) // CHAINS, -1), totals[0] / len(kept), totals[1] / len(kept)


@kernel
def _impute(
    changes: Vector, earlier: Indices, rates: Vector, factors: Vector, stays: Vector, uniforms: Vector
) -> tuple[Vector, Matrix]:
    """Entries drawn in turn, given each change and the earlier entries; and those earlier entries, by stay."""
    entries, lagged = np.empty(len(changes)), np.empty((len(stays), len(changes)))
    for at in range(len(changes)):
        leaving = 0.0
        for lag in range(len(stays)):
            lagged[lag, at] = entries[at - 1 - lag] if lag < earlier[at] else rates[at - earlier[at]]
            leaving += factors[at] * stays[lag] * lagged[lag, at]
        entries[at] = max(changes[at], 0) + _smaller_count(rates[at] * leaving, abs(changes[at]), uniforms[at])
    return entries, lagged


@kernel
def _smaller_count(product: float, gap: float, uniform: float) -> float:
    """The smaller of two Poisson counts, given their difference: P(k) is proportional to product**k / k! (k + gap)!."""
    mode = (math.sqrt(gap * gap + 4 * product) - gap) / 2
    reach = 5 * math.sqrt(mode) + 6
    first, last = max(0, int(mode - reach)), int(mode + reach)
    weight, total = 1.0, 1.0
    for count in range(first + 1, last + 1):
        weight *= product / (count * (count + gap))
        total += weight
    weight, left, count = 1.0, uniform * total - 1, first
    while left > 0 and count < last:
        count += 1
        weight *= product / (count * (count + gap))
        left -= weight
    return float(count)
