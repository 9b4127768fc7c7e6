"""From a maximised latent likelihood to standard errors, the coefficient tables and the statistics of fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from core.arrays import Mask, Matrix, Vector
from core.errors import FitError, quoted
from core.estimators.gradient_fit import ANCHORED_SHARE
from core.estimators.laplace import Laplace, Point
from core.estimators.uncertainty import Uncertainty
from core.estimators.working_smoothness import block_point
from core.linalg.symmetric import DenseInverse, DenseSymmetric
from core.models.latent.likelihood.problem import LatentProblem
from core.models.latent.likelihood.switching import Posterior
from core.models.latent.results.delta_method import standard_errors
from core.models.latent.search.stages import Found, during, search
from core.models.latent.spec import SwitchingSpec
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import mixed_terms, random_effect_table, variance_tables
from core.models.regression.summary.coefficients import aliasing_warnings, coefficient_table
from core.models.regression.summary.smooth_table import smooth_table
from core.models.states import probability_columns
from core.numerics.criteria import information_criteria
from core.progress import Run
from core.result import Check, LikelihoodType, Notice
from core.terms.parametric import Parametric
from core.terms.smooths.smooth import Smooth

_SAME_MAXIMUM = 0.01
_FEWEST_UNITS = 5
_UNITS_DIFFERENCED = 4096


@dataclass(frozen=True, eq=False)
class Block:
    """The coefficients of one response in one state, or of one logit."""

    state: int
    response: str | None
    parameter: str | None
    """A logit's name."""
    place: slice
    fit: RegressionFit

    def labelled(self, table: pl.DataFrame) -> pl.DataFrame:
        if self.parameter:
            names = [name for name in ("parameter", "other_parameter") if name in table]
            table = table.with_columns(**dict.fromkeys(names, pl.lit(self.parameter)))
        return self.placed(table, self.state, self.response)

    @staticmethod
    def placed(table: pl.DataFrame, state: int, response: str | None) -> pl.DataFrame:
        labels = pl.lit(state, pl.Int64).alias("state"), pl.lit(response, pl.String).alias("response")
        return table.select(*labels, pl.all())


@dataclass(frozen=True, eq=False)
class Estimates:
    spec: SwitchingSpec
    problem: LatentProblem
    found: Found

    @classmethod
    def of(cls, spec: SwitchingSpec, problem: LatentProblem, n_states: int, run: Run) -> "Estimates":
        return cls(spec, problem, search(problem.objective(n_states, spec.noun), spec.starts, run, spec.noun))

    @cached_property
    def coefficients(self) -> Vector:
        return self.found.mode.coefficients

    @cached_property
    def covariance(self) -> Matrix:
        return self.found.mode.factor.inverse().block(np.arange(len(self.coefficients)))

    @property
    def posterior(self) -> Posterior:
        """At the mode, but for a last step of at most a hundredth of a standard error."""
        return self.found.expansion.posterior

    @property
    def switching(self) -> tuple[Vector, Matrix]:
        """The switching coefficients and their covariance."""
        first = self.found.objective.n_emitting
        return self.coefficients[first:], self.covariance[first:, first:]

    @cached_property
    def _shrinkage(self) -> Matrix:
        """VS, which is I - F."""
        rows, columns, values = self.found.objective.penalties.entries(self.found.theta)
        precision = np.zeros_like(self.covariance)
        np.add.at(precision, (rows, columns), values)
        return np.asarray(self.covariance @ precision)

    @cached_property
    def _anchored(self) -> Matrix:
        """The part of the covariance that only the anchor keeps finite."""
        return np.asarray((self.covariance * self.found.anchor.precision.values) @ self.covariance)

    def is_unbounded(self, contrasts: Matrix, place: slice) -> Mask:
        """For each row of `contrasts`, whose columns are the coefficients in `place`."""
        anchored, whole = (
            np.sum(contrasts @ each[place, place] * contrasts, axis=1) for each in (self._anchored, self.covariance)
        )
        return np.asarray(anchored > ANCHORED_SHARE * whole)

    def view(self, template: RegressionFit, place: slice) -> RegressionFit:
        """One block of the coefficients, as a regression."""
        covariance, undetermined = self.covariance[place, place], []
        for parameter, term, own in template.predictors.of_type(Parametric):
            is_unbounded = self.is_unbounded(term.to_user(np.eye(len(covariance))[own]), place)
            undetermined += [(parameter, name) for name in compress(term.names, is_unbounded)]
        inside = [
            each for each in self.found.objective.penalties if place.start <= each.coefficients.start < place.stop
        ]
        theta = np.concatenate([np.zeros(0), *(self.found.theta[each.parameters] for each in inside)])
        fields = {"covariance": DenseInverse(covariance), "theta": theta, "undetermined": undetermined}
        return replace(template, coefficients=self.coefficients[place], **fields)  # type: ignore[arg-type]

    def blocks(self, logit_labels: list[tuple[int, str]]) -> list[Block]:
        """`logit_labels` gives each logit's state and name."""
        objective, problem, blocks = self.found.objective, self.problem, []
        for state in range(objective.n_states):
            for at, template in enumerate(problem.templates):
                place = objective.place(state, at)
                blocks.append(Block(state + 1, problem.emissions[at].name, None, place, self.view(template, place)))
        for at, (state, name) in enumerate(logit_labels):
            place = objective.logit_place(at)
            blocks.append(Block(state, None, name, place, self.view(problem.odds, place)))
        return blocks

    def tables(self, blocks: list[Block], level: float) -> tuple[dict[str, pl.DataFrame], list[Notice]]:
        parts: dict[str, list[pl.DataFrame]] = {}
        notices = self._warnings(blocks)
        for block in blocks:
            for name, table in self._tables_of(block, level, notices):
                parts.setdefault(name, []).append(block.labelled(table))
        tables = {name: pl.concat(tables, how="diagonal_relaxed") for name, tables in parts.items()}
        return tables, list(dict.fromkeys(notices))

    def _tables_of(self, block: Block, level: float, notices: list[Notice]) -> Iterator[tuple[str, pl.DataFrame]]:
        fit = block.fit
        yield "coefficients", coefficient_table(fit, level)
        if any(mixed_terms(fit.predictors)):
            covariance = self.covariance[block.place, block.place]
            point = block_point(fit.predictors.penalties, fit.theta, fit.coefficients, covariance)
            variances, singular = variance_tables(fit.predictors, Uncertainty(point), level)
            notices += singular
            yield from {**variances, "random_effects": random_effect_table(fit)}.items()
        if any(block.fit.predictors.of_type(Smooth)):
            information = self.found.expansion.safe_information.block(np.arange(block.place.start, block.place.stop))
            edf = 1 - self._shrinkage.diagonal()[block.place]
            test_edf = 1 - np.einsum("ij,ji->i", self._shrinkage[block.place], self._shrinkage[:, block.place])
            yield "smooths", smooth_table(block.fit, DenseSymmetric(information), edf, test_edf)

    @cached_property
    def likelihood_type(self) -> LikelihoodType:
        fits = [*self.problem.templates, self.problem.odds]
        if any(any(mixed_terms(fit.predictors)) for fit in fits):
            return "marginal"
        return "conditional" if len(self.found.theta) else "full"

    @cached_property
    def criteria(self) -> dict[str, float]:
        found, penalties = self.found, self.found.objective.penalties
        value, edf = found.mode.value, penalties.size - float(self._shrinkage.trace())
        if self.likelihood_type == "marginal":
            free = np.flatnonzero(~penalties.is_penalised)
            value = Point(
                Laplace(found.objective, penalties, free, found.anchor), found.theta, found.prior, found.mode
            ).value
            edf = len(free) + len(found.theta)
        return information_criteria(value + self.problem.constant, edf, self.problem.n_used)

    def statistics(self, n_rows: int) -> dict[str, float | None]:
        counts = {"n": self.problem.n_used, "n_dropped": n_rows - len(self.problem.layout.data)}
        return {**counts, **self.criteria, "iterations": self.found.mode.iterations, "starts": self.found.n_starts}

    def comparison(
        self, run: Run, more: Callable[["Estimates"], dict[str, float]] = lambda _: {}
    ) -> dict[str, pl.DataFrame]:
        """A number of states that cannot be fitted has its reason in `problem`."""
        if not self.spec.compare:
            return {}
        rows: list[dict[str, Any]] = []
        counts = sorted({*self.spec.compare, self.spec.n_states})
        for at, count in enumerate(counts):
            inner = during(run, at / len(counts), "comparing")
            try:
                other = self if count == self.spec.n_states else Estimates.of(self.spec, self.problem, count, inner)
                rows.append({f"{self.spec.noun}s": count, **other.criteria, **more(other)})
            except FitError as error:
                rows.append({f"{self.spec.noun}s": count, "problem": error.message})
        schema = {
            f"{self.spec.noun}s": pl.Int64,
            **dict.fromkeys(self.criteria | more(self), pl.Float64),
            "problem": pl.String,
        }
        return {"comparison": pl.DataFrame(rows, schema)}

    def _warnings(self, blocks: list[Block]) -> list[Notice]:
        notices = [*self.problem.warnings, *(notice for block in blocks for notice in aliasing_warnings(block.fit))]
        noun, occupancy = self.spec.noun, self.posterior.probabilities.sum(axis=1)
        undetermined = [
            f"{block.parameter or f'{block.response} {parameter}'}: {term} ({noun} {block.state})"
            for block in blocks
            for parameter, term in block.fit.undetermined
        ]
        if undetermined:
            message = (
                f"The data do not bound {quoted(undetermined)}, so these have no error or test. Either a "
                "probability or a rate is estimated at its limit, such as a move that never happens, or two "
                f"{noun}s are alike."
            )
            notices.append(Notice("boundary", message))
        if len(occupancy) > 1 and occupancy.min() < _FEWEST_UNITS:
            message = (
                f"{noun.title()} {occupancy.argmin() + 1} is nearly empty: it is taken about "
                f"{occupancy.min():.1f} times. Look for outliers, or try fewer {noun}s."
            )
            notices.append(Notice("small_state", message))
        if collapsed := {name: count for name, count in self.found.failures.items() if name}:
            message = (
                f"{sum(collapsed.values())} of the searches ended with a {noun} closing in on a few values of "
                f"{quoted(collapsed)}, where the likelihood has no maximum. They were discarded."
            )
            notices.append(Notice("collapsed_variance", message))
        return notices

    def start_check(self) -> Check:
        maxima = self.found.maxima
        if self.spec.n_states == 1 or len(maxima) < 2:
            return Check("starts", "not_checked", "Only one start was followed to a maximum.")
        agreeing = sum(value > maxima[0] - _SAME_MAXIMUM for value in maxima)
        message = f"{agreeing} of the {len(maxima)} most promising starts reached the best maximum."
        if agreeing > 1:
            return Check("starts", "ok", message, agreeing)
        return Check("starts", "warning", f"{message} A higher one may exist: raise `starts`.", agreeing)


def averaged_probabilities(
    probabilities: Callable[[Matrix, Matrix], Matrix], estimates: Estimates, level: float
) -> tuple[Vector, dict[str, Vector]]:
    """A function of the switching coefficients and the logits' design, averaged over the units, with its errors."""
    matrix, (coefficients, covariance) = estimates.problem.logits.matrix, estimates.switching
    thinned = matrix[:: 1 + len(matrix) // _UNITS_DIFFERENCED]
    average = probabilities(coefficients, matrix).mean(axis=-1)
    errors = standard_errors(
        lambda at: probabilities(at, thinned).mean(axis=-1), coefficients, covariance, average.size * len(thinned)
    )
    return average.ravel(), probability_columns(average, errors, level)
