"""A latent model on its rows, before the number of states is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.errors import InputError
from core.models.latent.layout import Layout
from core.models.latent.likelihood.emission import Emission
from core.models.latent.likelihood.objective import LatentObjective
from core.models.latent.likelihood.switching import Logits
from core.models.regression.fitted import RegressionFit
from core.result import Notice

_MOST_COEFFICIENTS = 1500
_MOST_ROW_ENTRIES = 150_000_000


@dataclass(frozen=True, eq=False)
class LatentProblem:
    """`templates` and `odds` are the regressions that each state and each logit has a copy of."""

    layout: Layout
    emissions: Sequence[Emission]
    templates: list[RegressionFit]
    logits: Logits
    odds: RegressionFit
    warnings: list[Notice]
    n_used: int
    """The rows with at least one observed response."""
    constant: float = 0.0
    """What the log-likelihood has beyond the emissions' densities."""

    def objective(self, n_states: int, noun: str) -> LatentObjective:
        objective = LatentObjective(self.emissions, self.layout.switching(n_states, self.logits))
        if objective.size > _MOST_COEFFICIENTS:
            message = f"The model has {objective.size:,} coefficients, and the limit is {_MOST_COEFFICIENTS:,}."
            raise InputError(f"{message} Use fewer {noun}s, terms or basis functions.", code="too_large")
        entries = n_states * sum(len(each.units) * each.entries_a_row for each in self.emissions)
        entries += n_states * (n_states if not self.logits.is_constant else 1) * 3 * self.layout.n_units
        if entries > _MOST_ROW_ENTRIES:
            message = f"The model would hold {entries:,} numbers at once, and the limit is {_MOST_ROW_ENTRIES:,}."
            raise InputError(f"{message} Use fewer rows, responses or {noun}s.", code="too_large")
        n_free = int(np.count_nonzero(~objective.penalties.is_penalised))
        if n_free > sum(len(each.units) * each.n_values for each in self.emissions) or self.layout.n_units < n_states:
            message = f"There are too few observations for {n_states} {noun}s with {n_free:,} coefficients. Use fewer."
            raise InputError(message, code="too_few_rows")
        return objective
