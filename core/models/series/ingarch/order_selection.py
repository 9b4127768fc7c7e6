"""Posterior probabilities of INGARCH orders, by a chain that jumps among them (Tsamtsakiri and Karlis, 2019).

The chain proposes a model with parameters from its pseudo-prior, which pilot runs have fitted to its posterior. This is
the Metropolised form of the product-space sampler (Dellaportas, Forster and Ntzoufras, 2002). Proposals do not depend
on the chain's state, so all their likelihoods are computed in one batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from core.arrays import Indices, Matrix, Vector
from core.errors import NotConvergedError
from core.estimators.gradient_fit import best_maximum
from core.models.series.ingarch.model import Ingarch
from core.numerics.compiled import kernel
from core.numerics.mcmc import StudentProposal
from core.progress import Run

CHAINS, PILOT_DRAWS, PILOT_RUNS = 4, 1500, 2
_WARM_UP = 100
_THINNING = 4


@dataclass(frozen=True, eq=False)
class ModelPosterior:
    model: Ingarch
    proposed: Matrix
    """Natural parameters, drawn from the pseudo-prior."""
    log_weights: Vector
    """Their joint density with the data, over the pseudo-prior's."""

    @classmethod
    def of(cls, model: Ingarch, count: int, run: Run, generator: np.random.Generator) -> "ModelPosterior":
        mode = best_maximum(model.posterior_slopes, model.starts(), run.progress)
        if mode is None:
            raise NotConvergedError(f"The posterior of the {model.name} model has no clear mode. Leave that model out.")
        proposal = StudentProposal(mode.coefficients, np.linalg.cholesky(mode.covariance))
        for size in (*[PILOT_DRAWS] * PILOT_RUNS, count):
            free = proposal.draw(size, generator)
            with np.errstate(all="ignore"):
                natural = model.natural(free)
                weights = model.log_likelihoods(natural)[0] + model.log_prior(free) - proposal.log_density(free)
            weights = np.where(np.isfinite(weights), weights, -np.inf)
            proposal = StudentProposal.fitted_to(free[independence_chain(weights, generator)], mode.covariance)
        return cls(model, natural, weights)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, by importance sampling."""
        return float(special.logsumexp(self.log_weights) - np.log(len(self.log_weights)))

    @property
    def relative_error(self) -> float:
        """Of the marginal likelihood, from simulation."""
        return float(np.exp(self.log_weights - self.log_evidence).std() / np.sqrt(len(self.log_weights)))

    def draws(self, generator: np.random.Generator) -> Matrix:
        """Chains within this model, of shape (chains, draws, parameters)."""
        pieces = np.arange(len(self.log_weights)).reshape(CHAINS, -1)
        return self.proposed[[own[independence_chain(self.log_weights[own], generator)[_WARM_UP:]] for own in pieces]]


def proposals_for(draws: int) -> int:
    return CHAINS * (draws + _WARM_UP)


def visited_models(posteriors: Sequence[ModelPosterior], generator: np.random.Generator) -> Indices:
    """The model at each iteration of the jumping chains, of shape (chains, iterations). Models are equally likely."""
    weights = np.stack([each.log_weights.reshape(CHAINS, -1) for each in posteriors], axis=-1).reshape(CHAINS, -1)
    chains = []
    for own in weights:
        order = generator.permutation(len(own))
        chains.append(order[independence_chain(own[order], generator)][_WARM_UP * len(posteriors) :: _THINNING])
    return np.array(chains) % len(posteriors)


def independence_chain(log_weights: Vector, generator: np.random.Generator) -> Indices:
    """The proposal that a Metropolis chain holds after each one."""
    return _accepted(np.ascontiguousarray(log_weights), generator.exponential(size=len(log_weights)))


@kernel
def _accepted(log_weights: Vector, slack: Vector) -> Indices:
    held = np.zeros(len(log_weights), np.int64)
    for at in range(1, len(held)):
        held[at] = at if log_weights[at] + slack[at] >= log_weights[held[at - 1]] else held[at - 1]
    return held
