"""What a fitted `hmm` or `mixture` says of some rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.families.continuous import wrapped
from core.models.latent.layout import Layout
from core.models.latent.likelihood.switching import Posterior, Switching
from core.models.latent.results.blend import Blend, blended_mean, has_quantiles, observed_in
from core.models.latent.results.estimates import standard_errors
from core.models.regression.outcomes.family import FamilyOutcome, quantile_residuals
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.outcomes.predictions import without_errors
from core.models.states import probability_columns
from core.numerics.wald import interval
from core.result import Notice, PredictionOptions, tidy

if TYPE_CHECKING:
    from core.models.latent.results.fitted import LatentFit

_Part = tuple[dict[str, object], dict[str, Vector]]


@dataclass(frozen=True, eq=False)
class Reading:
    """A fit on some rows. It takes its densities from SciPy, so that a prediction compiles nothing of JAX's."""

    fit: "LatentFit"
    layout: Layout
    switching: Switching
    random: bool = True

    @cached_property
    def observed(self) -> list[Evaluated]:
        """For each response, on the rows that have it."""
        found = []
        for fit in self.fit.states[0]:
            variables = [*fit.outcome.variables, *fit.predictors.variables(random=self.random)]
            frame = fit.rows.frame(self.layout.data, variables, fit.memory)
            design = fit.predictors.design(frame, random=self.random)
            found.append(Evaluated(frame, design, fit.coefficients, None, 1.0, np.inf, fit.rows.weights_of(frame)))
        return found

    @cached_property
    def _predictable(self) -> list[Evaluated]:
        return [fit.on_new_rows(self.layout.data, random=self.random) for fit in self.fit.states[0]]

    @property
    def warnings(self) -> list[Notice]:
        return [*self.layout.warnings, *(notice for at in self.observed for notice in at.frame.warnings)]

    def by_state(
        self, response: int, at: Evaluated | None = None, coefficients: Vector | None = None
    ) -> list[Evaluated]:
        sizes = [len(fit.coefficients) for fit in self.fit.states[0]]
        whole = self.fit.coefficients if coefficients is None else coefficients
        blocks = whole[: len(self.fit.states) * sum(sizes)].reshape(len(self.fit.states), -1)
        own = blocks[:, sum(sizes[:response]) : sum(sizes[: response + 1])]
        return [replace(at or self.observed[response], coefficients=each) for each in own]

    def log_densities(self, coefficients: Vector) -> Matrix:
        totals = np.zeros((len(self.fit.states), self.layout.n_units))
        for response, (outcome, at) in enumerate(zip(self.fit.outcomes, self.observed, strict=True)):
            for total, each in zip(totals, self.by_state(response, at, coefficients), strict=True):
                if len(at.frame):
                    # The only weights are the times that increments took, and their density is that of the rate.
                    scores = outcome.log_score(each) - np.log(1 if at.weights is None else at.weights)
                    total += np.bincount(self.layout.units_of(at.frame), scores, len(total))
        return totals

    def posterior_at(self, coefficients: Vector) -> Posterior:
        first = len(coefficients) - self.switching.size
        with np.errstate(all="ignore"):
            return self.switching.posterior(self.log_densities(coefficients), coefficients[first:])

    @cached_property
    def posterior(self) -> Posterior:
        return self.posterior_at(self.fit.coefficients)

    def blend(self, response: int, at: Evaluated, shares: Matrix) -> Blend:
        """For a response that `has_quantiles`, on rows that need not have it."""
        outcome, states = cast("FamilyOutcome", self.fit.outcomes[response]), self.by_state(response, at)
        parts = [outcome.family.distribution(*outcome.values(each, each.predictors)) for each in states]
        return Blend(shares, parts, outcome.family)

    def mean(self, response: int, at: Evaluated, shares: Matrix, coefficients: Vector | None = None) -> Vector:
        return blended_mean(self.fit.outcomes[response], self.by_state(response, at, coefficients), shares)

    def observations(self, generator: np.random.Generator) -> Iterator[pl.DataFrame]:
        """Pseudo-residuals: normal scores under each unit's distribution before its own responses are seen."""
        before = self.fit.prior_shares(self.posterior)
        for response, (name, outcome) in enumerate(zip(self.fit.names, self.fit.outcomes, strict=True)):
            at, family = self.observed[response], outcome.family
            if len(at.frame):
                shares = before[:, self.layout.units_of(at.frame)]
                seen = [observed_in(outcome, each) for each in self.by_state(response)]
                y, trials, _ = seen[0]
                blend, fitted = Blend(shares, [each[2] for each in seen], family), self.mean(response, at, shares)
                with np.errstate(all="ignore"):
                    scores = quantile_residuals(blend, y, generator, discrete=family.support.is_discrete)
                    residual = (y if trials is None else y / trials) - fitted
                columns = {"fitted": fitted, "residual": wrapped(residual) if family.is_circular else residual}
                yield tidy(row=at.frame.data.rows, response=name, **columns, quantile_residual=scores)

    def memberships(self, level: float) -> Iterator[_Part]:
        def probabilities(coefficients: Vector) -> Matrix:
            return self.posterior_at(coefficients).probabilities[:, self.layout.units]

        errors = standard_errors(probabilities, self.fit.coefficients, self.fit.covariance)
        for state, (estimate, error) in enumerate(zip(probabilities(self.fit.coefficients), errors, strict=True)):
            columns = {
                "row": self.layout.data.rows,
                "estimate": estimate,
                **probability_columns(estimate, error, level),
            }
            yield {"category": str(state + 1)}, columns

    def expectations(self, options: PredictionOptions) -> Iterator[_Part]:
        for response, (name, at) in enumerate(zip(self.fit.names, self._predictable, strict=True)):
            units, rows = self.layout.units_of(at.frame), {"row": at.frame.data.rows}
            self.layout.warnings.extend(at.frame.warnings)

            def mean(
                coefficients: Vector, response: int = response, at: Evaluated = at, units: Indices = units
            ) -> Vector:
                shares = self.fit.prior_shares(self.posterior_at(coefficients))[:, units]
                return self.mean(response, at, shares, coefficients)

            if not options.probabilities:
                errors = standard_errors(mean, self.fit.coefficients, self.fit.covariance)
                yield {"response": name}, rows | interval(mean(self.fit.coefficients), errors, options.level)
            elif has_quantiles(self.fit.outcomes[response]):
                blend = self.blend(response, at, self.fit.prior_shares(self.posterior)[:, units])
                for probability in options.probabilities:
                    yield {"response": name, "probability": probability}, rows | without_errors(blend.ppf(probability))
