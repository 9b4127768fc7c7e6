"""The request for a mixture of Dirichlet distributions."""

from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.linalg.penalty import Penalties
from core.models.columns import ColumnList, check_numbers, matrix_of, named
from core.models.latent.layout import GroupLayout
from core.models.latent.likelihood.problem import LatentProblem
from core.models.latent.mixture.dirichlet import DirichletEmission, DirichletMixture
from core.models.latent.mixture.spec import component_tables, component_weights, membership_labels
from core.models.latent.results.delta_method import standard_errors
from core.models.latent.results.estimates import Block, Estimates
from core.models.latent.results.summaries import entropy
from core.models.latent.spec import SwitchingSpec
from core.models.series.timeline import check_order
from core.models.states import StateCount, probability_columns
from core.numerics.shares import softmax
from core.numerics.wald import wald_columns
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Result, tidy
from core.spec import ColumnName, FormulaText, Source, Spec

DIRICHLET_DIVERGENCE = Source(
    "S. Pal and C. Heumann",
    "Gene coexpression analysis with Dirichlet mixture model: accelerating model evaluation through closed-form KL "
    "divergence approximation using variational techniques",
    2024,
)
_DRAWS = 20_000
_Positives = Annotated[list[Annotated[float, Field(ge=1e-8, le=1e12)]], Field(min_length=1, max_length=100)]


class DirichletReference(Spec):
    """Another mixture of the same parts, such as an earlier fit."""

    weights: _Positives
    concentrations: Annotated[list[_Positives], Field(min_length=1, max_length=100)]
    """For each component, one for each part."""

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if len(self.weights) != len(self.concentrations):
            raise ValueError("There must be one weight for each list of concentrations.")
        return self


class DirichletMixtureSpec(SwitchingSpec):
    """Clusters of compositions: rows whose parts are shares of a whole."""

    title = "Dirichlet mixture"
    sources = (
        DIRICHLET_DIVERGENCE,
        Source(
            "J. R. Hershey and P. A. Olsen",
            "Approximating the Kullback Leibler divergence between Gaussian mixture models",
            2007,
        ),
    )
    departures = (
        "We had only the abstract of Pal and Heumann. The closed form is the variational approximation of Hershey and "
        "Olsen, with the exact divergence between two Dirichlet distributions.",
    )
    noun = "component"
    logit_field = "membership"

    kind: Literal["dirichlet_mixture"]
    parts: ColumnList
    """Positive amounts. Each row is divided by its sum."""
    components: StateCount
    membership: FormulaText = "~ 1"
    group: ColumnName | None = None
    """All rows of a group belong to one component."""
    reference: DirichletReference | None = None
    """A mixture to measure the divergence from and to."""

    @property
    def n_states(self) -> int:
        return self.components

    def check(self, schema: Schema) -> None:
        if len(self.parts) < 2:
            raise InputError("A composition has at least two parts.", field="parts")
        if self.reference and any(len(each) != len(self.parts) for each in self.reference.concentrations):
            raise InputError(
                f"Each component needs {len(self.parts)} concentrations.", field="reference/concentrations"
            )
        check_numbers(schema, "parts", self.parts)
        check_order(schema, None, group=self.group)
        with blaming("membership"):
            self.logit_request(self._dot(list(schema.columns))).check(schema)

    def _dot(self, columns: list[str]) -> list[str]:
        return [name for name in columns if name not in (*self.parts, self.group)]

    def fit(self, data: Data, run: Run) -> Result:
        dot = self._dot(data.frame.columns)
        layout = GroupLayout.of(data, self.group, [*named(self.parts), *self.logit_request(dot).variables], None)
        amounts = matrix_of(ModelFrame(layout.data, []), self.parts)
        for name, values in zip(self.parts, amounts.T, strict=True):
            layout.data.require(values > 0, f"'{name}' must be above 0 (add a small amount, or merge parts)", values)
        logs = np.log(amounts.T, order="C") - np.log(amounts.sum(axis=1))
        if np.ptp(logs, axis=1).max() < 1e-9:
            raise InputError("Every row has the same shares, so there is nothing to cluster.", field="parts")
        emission = DirichletEmission("the parts", layout.units, layout.n_units, Penalties(len(self.parts), []), logs)
        problem = LatentProblem(layout, [emission], [], *self.learn_logits(layout, dot), layout.warnings, len(amounts))
        estimates = Estimates.of(self, problem, self.components, run)
        tables, warnings = estimates.tables(estimates.blocks(membership_labels(self.components)), run.level)
        own, shares = self._component_tables(estimates, run.level)
        mixture = _mixture(estimates)
        tables["coefficients"] = pl.concat([own, tables.get("coefficients", own.clear())], how="diagonal_relaxed")
        tables |= {"shares": shares, "divergences": self._divergences(mixture, run), **component_tables(estimates, run)}
        tables |= estimates.comparison(run, lambda other: {"divergence": mixture.divergence(_mixture(other))})
        axes = Axis("part", "Part"), Axis("estimate", "Mean share")
        return Result(
            statistics={**estimates.statistics(len(data)), "entropy": entropy(estimates.posterior.probabilities)},
            tables=tables,
            warnings=warnings,
            likelihood_type=estimates.likelihood_type,
            checks=[estimates.start_check()],
            plots={
                "shares": marks.bars(shares, *axes, group=Axis("state", "Component"), title="The components' shares")
            },
        )

    def _component_tables(self, estimates: Estimates, level: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        coefficients, shares = [], []
        for state in range(self.components):
            place = estimates.found.objective.place(state, 0)
            logs, covariance = estimates.coefficients[place], estimates.covariance[place, place]
            columns = wald_columns(logs, np.sqrt(covariance.diagonal()), level)
            coefficients.append(Block.placed(tidy(parameter="alpha", term=self.parts, **columns), state + 1, None))
            errors = probability_columns(softmax(logs), standard_errors(softmax, logs, covariance), level)
            shares.append(
                tidy(state=state + 1, part=self.parts, estimate=softmax(logs), **errors, concentration=np.exp(logs))
            )
        return pl.concat(coefficients), pl.concat(shares)

    def _divergences(self, mixture: DirichletMixture, run: Run) -> pl.DataFrame:
        """Exactly between the components; in closed form and by simulation between whole mixtures."""
        exact = mixture.component_divergences(mixture)
        rows = [
            (str(a + 1), str(b + 1), exact[a, b], None, None) for a, b in np.argwhere(~np.eye(len(exact), dtype=bool))
        ]
        if self.reference:
            weights = np.array(self.reference.weights)
            other = DirichletMixture(weights / weights.sum(), np.array(self.reference.concentrations))
            for at, (first, second) in enumerate(((mixture, other), (other, mixture))):
                simulated = first.simulated_divergence(second, _DRAWS, run.generator(2, at))
                rows.append((*("fit", "reference", "fit")[at : at + 2], first.divergence(second), *simulated))  # type: ignore[arg-type]
        numbers = dict.fromkeys(("divergence", "simulated", "std_error"), pl.Float64)
        return pl.DataFrame(rows, {"from": pl.String, "to": pl.String, **numbers}, orient="row")


def _mixture(estimates: Estimates) -> DirichletMixture:
    objective = estimates.found.objective
    logs = estimates.coefficients[: objective.n_emitting].reshape(objective.n_states, -1)
    return DirichletMixture(component_weights(estimates, 0.5)[0], np.exp(logs))
