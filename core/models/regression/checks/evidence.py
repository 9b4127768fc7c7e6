"""A fit's residuals on chosen rows, without building its design again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.diagnostics.residuals import Residuals
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Node
from core.levels import recode
from core.likelihoods.family import Family
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.symmetric import Inverse
from core.models.regression.outcomes.outcome import Evaluated

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit

_FEWEST_SAMPLED, _MOST_SAMPLED, _ONE_ROW_IN = 2500, 3500, 40


@dataclass(frozen=True, eq=False)
class Sample:
    whole: ModelFrame
    """Of all the fit's rows, whose variables are already evaluated."""
    positions: Indices | None
    likelihood: Likelihood
    residuals: Residuals

    def numbers(self, node: Node) -> Vector:
        if self.positions is None:
            return self.whole.numbers(node)
        if (column := self.whole.series(node)).dtype == pl.Float64:
            return np.asarray(column.to_numpy()[self.positions])
        return as_number(column[self.positions], node).to_numpy()

    def codes(self, node: Node, levels: list[str]) -> Indices:
        codes, labels = self.whole.factor(node)
        return recode(codes if self.positions is None else codes[self.positions], labels, levels)

    def first(self, count: int) -> "Sample":
        chosen = np.arange(count)
        positions = chosen if self.positions is None else self.positions[:count]
        return Sample(self.whole, positions, self.likelihood.take(chosen), self.residuals.take(chosen))


@dataclass(frozen=True, eq=False)
class Evidence:
    """A fit with all its rows."""

    fit: "RegressionFit"
    frame: ModelFrame
    design: Design
    likelihood: Likelihood
    inverse: Inverse | None
    """The inverse information, for a scale of 1."""

    @classmethod
    def of(cls, fit: "RegressionFit", at: Evaluated) -> "Evidence":
        """For a stored fit, on its observed rows."""
        inverse = fit.covariance and (fit.unscaled_covariance or fit.covariance.scaled(1 / fit.phi))
        return cls(fit, at.frame, at.design, fit.outcome.likelihood(at.frame, fit.rows.weights_of(at.frame)), inverse)

    @property
    def family(self) -> Family | None:
        return self.likelihood.family if isinstance(self.likelihood, RowLikelihood) else None

    @property
    def has_independent_rows(self) -> bool:
        return isinstance(self.likelihood, RowLikelihood) and self.fit.outcome.has_leverages

    @cached_property
    def frequencies(self) -> Vector | None:
        """How many observations each row stands for; None for one each. A quasi family's weights scale its variance."""
        family, weights = self.family, self.likelihood.weights
        if self.fit.rows.weights is None or (family and (family.weights_are_precisions or not family.has_likelihood)):
            return None
        return weights if (weights != 1).any() else None

    @cached_property
    def n_observations(self) -> int:
        """Fractional weights are read as a survey's, so that the heaviest row counts once."""
        weights = self.frequencies
        if weights is None:
            return len(self.frame)
        return int(min(weights.sum() / (1 if self.counts_rows else weights.max()), 2**53))

    @cached_property
    def counts_rows(self) -> bool:
        return self.frequencies is None or bool((self.frequencies == np.round(self.frequencies)).all())

    def sampled_positions(self, generator: np.random.Generator) -> Indices:
        """All observations if they are few, and else one from each of many equal runs of them."""
        total = self.n_observations
        size = min(total, int(np.clip(total // _ONE_ROW_IN, _FEWEST_SAMPLED, _MOST_SAMPLED)))
        edges = (np.arange(size + 1) * (total / size)).round().astype(np.int64)
        chosen = generator.integers(edges[:-1], edges[1:])
        if self.frequencies is None:
            return chosen
        ends = np.cumsum(self.frequencies)
        return np.asarray(np.searchsorted(ends, (chosen + 0.5) * (ends[-1] / total)))

    def sample(self, positions: Indices | None, generator: np.random.Generator) -> Sample:
        """Of these rows, or of all. Each counts as one observation."""
        fit, frame, design, likelihood = self.fit, self.frame, self.design, self.likelihood
        if positions is not None:
            frame = ModelFrame(frame.data.take(positions), (), fit.memory)
            design, likelihood = design.take(positions), likelihood.take(positions)
        at = Evaluated(frame, design, fit.coefficients, None, fit.phi, fit.df, fit.rows.weights_of(frame))
        _, scores, weights = likelihood.derivatives(at.predictors)
        if isinstance(likelihood, GlmLikelihood) and not likelihood.is_canonical:
            weights = likelihood.information_weights(at.predictors)
        if self.frequencies is not None:
            scores, weights = scores / likelihood.weights, weights / likelihood.weights
        inverse = self.inverse if self.has_independent_rows else None
        covariances = inverse.row_covariances(design) if inverse else np.zeros_like(weights)
        normal = np.full(len(frame), np.nan)
        if isinstance(likelihood, RowLikelihood):
            normal = fit.outcome.observations(at, generator)["quantile_residual"]
        parts = (at.predictors, scores / np.sqrt(fit.phi), weights, normal)
        residuals = Residuals(
            frame.data.rows, design, *parts, inverse, covariances, isinstance(likelihood, GlmLikelihood)
        )
        if not self.counts_rows:
            # The information is then on the weights' arbitrary scale.
            rescaled = covariances * (self.likelihood.weights.sum() / len(self.frame))
            residuals = replace(residuals, inverse=None, covariances=rescaled)
        return Sample(self.frame, positions, likelihood, residuals)
