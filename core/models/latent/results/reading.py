"""What a fitted `hmm` or `mixture` says of some rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.families.continuous import wrapped
from core.models.latent.layout import Layout
from core.models.latent.likelihood.switching import Posterior, Switching
from core.models.latent.results.blend import Blend, blended_mean, first_moment, has_quantiles, observed_in
from core.models.latent.results.delta_method import standard_errors
from core.models.regression.outcomes.family import FamilyOutcome, quantile_residuals
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.outcomes.predictions import without_errors
from core.models.states import probability_columns
from core.numerics.group_sums import sums_by
from core.numerics.shares import mixed
from core.numerics.wald import interval
from core.result import Notice, PredictionOptions, tidy

if TYPE_CHECKING:
    from core.models.latent.results.fitted import LatentFit


class Part(NamedTuple):
    """One quantity of a prediction, at the input rows that have it."""

    labels: dict[str, object]
    positions: Indices
    columns: dict[str, Vector]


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

    @property
    def switching_coefficients(self) -> Vector:
        return self.fit.coefficients[len(self.fit.coefficients) - self.switching.size :]

    def by_state(self, response: int, at: Evaluated | None = None) -> list[Evaluated]:
        fits = [own[response] for own in self.fit.states]
        at = at or self.observed[response]
        return [replace(at, coefficients=fit.coefficients) for fit in fits]

    def _log_score(self, response: int, at: Evaluated) -> Vector:
        # The only weights are the times that increments took, and their density is that of the rate.
        return np.asarray(self.fit.outcomes[response].log_score(at) - np.log(1 if at.weights is None else at.weights))

    @cached_property
    def _log_scores(self) -> dict[int, Matrix]:
        """By state and row, for each response that some rows have."""
        return {
            response: np.array([self._log_score(response, each) for each in self.by_state(response)])
            for response, at in enumerate(self.observed)
            if len(at.frame)
        }

    def _by_unit(self, scores: dict[int, Matrix], *leading: int) -> Matrix:
        count, parts = self.layout.n_units, []
        is_plain = len(self.layout.data) == count and bool((np.diff(self.layout.units) == 1).all())
        for response, values in scores.items():
            is_each_a_unit = is_plain and values.shape[-1] == count
            parts.append(
                values
                if is_each_a_unit
                else sums_by(values, self.layout.units_of(self.observed[response].frame), count)
            )
        return sum(parts[1:], parts[0]) if parts else np.zeros((*leading, len(self.fit.states), count))

    @cached_property
    def posterior(self) -> Posterior:
        with np.errstate(all="ignore"):
            return self.switching.posterior(self._by_unit(self._log_scores), self.switching_coefficients)

    def unit_scores(self) -> Vector:
        """Each unit's log density, given the earlier ones."""
        with np.errstate(divide="ignore"):
            return mixed(self._by_unit(self._log_scores), np.log(self.posterior.predicted()))[0]

    def _at_points(
        self, quantity: Callable[[Evaluated], Vector], response: int, at: Evaluated, points: Matrix
    ) -> Matrix:
        """Of shape (points, states, rows), from a row of all coefficients for each point."""
        sizes, count = [len(fit.coefficients) for fit in self.fit.states[0]], len(self.fit.states)
        by_state = points[:, : count * sum(sizes)].reshape(-1, sum(sizes))
        own = by_state[:, sum(sizes[:response]) : sum(sizes[: response + 1])]
        values = np.array([quantity(replace(at, coefficients=each.copy())) for each in own])
        return values.reshape(len(points), count, len(at.frame))

    def _posterior_at(self, points: Matrix) -> Posterior:
        scores = {
            response: self._at_points(partial(self._log_score, response), response, self.observed[response], points)
            for response in self._log_scores
        }
        return self.switching.posterior(
            self._by_unit(scores, len(points)), points[:, points.shape[1] - self.switching.size :]
        )

    def blend(self, response: int, at: Evaluated, shares: Matrix) -> Blend:
        """For a response that `has_quantiles`, on rows that need not have it."""
        outcome, states = cast("FamilyOutcome", self.fit.outcomes[response]), self.by_state(response, at)
        parts = [outcome.family.distribution(*outcome.values(each, each.predictors)) for each in states]
        return Blend(shares, parts, outcome.family)

    def _moments(self, response: int, at: Evaluated) -> Matrix:
        return np.array([first_moment(self.fit.outcomes[response], each) for each in self.by_state(response, at)])

    def mean(self, response: int, at: Evaluated, shares: Matrix) -> Vector:
        return blended_mean(self._moments(response, at), shares)

    def observations(self, generator: np.random.Generator) -> Iterator[pl.DataFrame]:
        """Pseudo-residuals: normal scores under each unit's distribution before its own responses are seen."""
        before = self.posterior.predicted()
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

    def memberships(self, level: float) -> Iterator[Part]:
        units = self.layout.units
        errors = standard_errors(
            lambda at: self._posterior_at(at).probabilities, self.fit.coefficients, self.fit.covariance
        )
        for state, (estimate, error) in enumerate(zip(self.posterior.probabilities, errors, strict=True)):
            columns = {"estimate": estimate[units], **probability_columns(estimate[units], error[units], level)}
            yield Part({"category": str(state + 1)}, self.layout.data.rows, columns)

    def expectations(self, options: PredictionOptions) -> Iterator[Part]:
        for response, (name, at) in enumerate(zip(self.fit.names, self._predictable, strict=True)):
            self.layout.warnings.extend(at.frame.warnings)
            rows, shares = at.frame.data.rows, self.posterior.predicted()[:, self.layout.units_of(at.frame)]
            if not options.probabilities:
                columns = interval(self.mean(response, at, shares), self._mean_errors(response, at), options.level)
                yield Part({"response": name}, rows, columns)
            elif has_quantiles(self.fit.outcomes[response]):
                blend = self.blend(response, at, shares)
                for probability in options.probabilities:
                    yield Part(
                        {"response": name, "probability": probability}, rows, without_errors(blend.ppf(probability))
                    )

    def _mean_errors(self, response: int, at: Evaluated) -> Vector:
        units, outcome = self.layout.units_of(at.frame), self.fit.outcomes[response]
        if not len(units):
            return np.zeros(0)

        def mean(coefficients: Matrix) -> Matrix:
            shares = self._posterior_at(coefficients).predicted().take(units, axis=-1)
            return blended_mean(self._at_points(partial(first_moment, outcome), response, at, coefficients), shares)

        return standard_errors(
            mean, self.fit.coefficients, self.fit.covariance, len(self.fit.states) * self.layout.n_units
        )
