"""Finite mixtures of regressions: the request and the fitted model."""

from dataclasses import dataclass
from typing import Annotated, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.models.latent.layout import GroupLayout, Layout
from core.models.latent.likelihood.switching import Switching
from core.models.latent.mixture.membership import Membership
from core.models.latent.responses import StateResponse
from core.models.latent.results import plots
from core.models.latent.results.estimates import Estimates, averaged_probabilities
from core.models.latent.results.fitted import LatentFit
from core.models.latent.results.summaries import entropy, fit_fields, parameter_table, residual_checks
from core.models.latent.spec import RegressionStatesSpec
from core.models.series.timeline import check_order
from core.models.states import StateCount, likeliest, membership_table
from core.numerics.shares import softmax
from core.progress import Run
from core.result import Capability, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source

POISSON_MIXTURES = Source("I. Malá", "Number of jobs during working life based on SHARE data", 2024)
FLEXIBLE_MIXTURES = Source(
    "B. Grün and F. Leisch",
    "FlexMix Version 2: Finite mixtures with concomitant variables and varying and constant parameters",
    2008,
)


class MixtureSpec(RegressionStatesSpec):
    """Rows, or groups of rows, that come from one of several regressions, with no record of which."""

    title = "Mixture of regressions"
    sources = (POISSON_MIXTURES, FLEXIBLE_MIXTURES)
    departures = (
        "Standard errors come from the exact information, where Malá resamples, and components are ordered by their "
        "mean, not their weight.",
    )
    noun = "component"
    logit_field = "membership"

    kind: Literal["mixture"]
    components: StateCount
    responses: Annotated[list[StateResponse], Field(min_length=1, max_length=50)]
    """Independent given the component."""
    membership: FormulaText = "~ 1"
    """The terms of each component's log odds against the first."""
    group: ColumnName | None = None
    """All rows of a group belong to one component."""

    @property
    def n_states(self) -> int:
        return self.components

    @property
    def structure(self) -> list[str | None]:
        return [self.group]

    def check(self, schema: Schema) -> None:
        check_order(schema, None, group=self.group)
        self.check_formulas(schema, list(schema.columns))

    def fit(self, data: Data, run: Run) -> Result:
        columns = data.frame.columns
        required = self.logit_request(self.dot(columns)).variables
        if len(self.responses) == 1:
            plan = self.plans(columns)[0]
            required += [*plan.outcome.variables, *(node for each in plan.requests.values() for node in each.variables)]
        problem = self.problem(data, GroupLayout.of(data, self.group, required, None))
        estimates = Estimates.of(self, problem, self.components, run)
        blocks = estimates.blocks(membership_labels(self.components))
        fit = MixtureFit(self, *fit_fields(estimates, blocks))
        tables, warnings = estimates.tables(blocks, run.level)
        tables |= {"parameters": parameter_table(estimates, run.level), **component_tables(estimates, run)}
        tables |= estimates.comparison(run)
        groups = {"groups": problem.layout.n_units} if self.group else {}
        return Result(
            statistics={
                **estimates.statistics(len(data)),
                **groups,
                "entropy": entropy(estimates.posterior.probabilities),
            },
            tables=tables,
            warnings=warnings,
            notes=[note for outcome in fit.outcomes for note in outcome.notes],
            likelihood_type=estimates.likelihood_type,
            checks=[estimates.start_check(), *residual_checks(fit, estimates, run, serial=False)],
            fitted=fit,
        )


def membership_labels(count: int) -> list[tuple[int, str]]:
    return [(state, "membership") for state in range(2, count + 1)]


def component_weights(estimates: Estimates, level: float) -> tuple[Vector, dict[str, Vector]]:
    membership = cast("Membership", estimates.found.objective.switching)

    def shares(coefficients: Matrix, design: Matrix) -> Matrix:
        return softmax(membership.log_odds(coefficients, design), axis=-2)

    return averaged_probabilities(shares, estimates, level)


def component_tables(estimates: Estimates, run: Run) -> dict[str, pl.DataFrame]:
    layout, probabilities = estimates.problem.layout, estimates.posterior.probabilities
    weights, errors = component_weights(estimates, run.level)
    sizes = np.bincount(likeliest(probabilities), minlength=len(weights))
    return {
        "components": tidy(state=np.arange(1, len(weights) + 1), weight=weights, **errors, size=sizes),
        "states": membership_table(layout.data.rows, layout.units, probabilities),
    }


@dataclass(frozen=True, eq=False)
class MixtureFit(LatentFit):
    spec: MixtureSpec

    @property
    def capabilities(self) -> frozenset[Capability]:
        drawn: set[Capability] = {"simulate"} if self.can_simulate else set()
        return frozenset(("refit", "predict", "log_score", *drawn))

    @property
    def resampling_unit(self) -> str | None:
        return self.spec.group

    @property
    def deferred_plots(self) -> tuple[str, ...]:
        return plots.shared_names(self)

    def layout(self, data: Data, *, random: bool = True) -> GroupLayout:
        """Without the grouping column, each new row is a group of its own."""
        group = self.spec.group if self.spec.group in data.frame.columns else None
        return GroupLayout.of(data, group, self.odds.predictors.variables(random=random), self.odds.memory)

    def switching(self, layout: Layout, *, random: bool = True) -> Switching:
        return layout.switching(len(self.states), self.logit_design(layout, random=random))

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        return plots.shared(name, self.reading(data), run)
