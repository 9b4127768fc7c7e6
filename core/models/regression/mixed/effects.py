"""What a mixed model adds to a regression: its refusals, its variance components and its conditional modes."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Mask, Matrix, Vector
from core.errors import InputError, quoted
from core.estimators.uncertainty import Uncertainty
from core.formula.frame import ModelFrame
from core.linalg.penalty import PlacedPenalty
from core.numerics.wald import critical_value
from core.result import Notice, tidy
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric
from core.terms.predictors import Predictors
from core.terms.random.effects import RandomEffects
from core.terms.random.term import Component, MixedTerm

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit
    from core.models.regression.problem import Problem

# A variance this far below the one that would halve the effects has no effect at all.
_VANISHED_LOG_RATIO = 10.0
_STEP_IN_ERRORS = 1e-4


def mixed_terms(predictors: Predictors) -> Iterator[tuple[MixedTerm, list[str], PlacedPenalty]]:
    """Each term, with the names of the parameters from its own on."""
    placed = {each.coefficients.start: each for each in predictors.penalties}
    for term, owner, place in zip(predictors.terms, predictors.owners, predictors.places, strict=True):
        if isinstance(term, MixedTerm):
            yield term, predictors.parameters[owner:], placed[place.start]


def require_identified(problem: "Problem") -> None:
    fixed = {
        (parameter, variable.node)
        for parameter, block, _ in problem.predictors.of_type(Parametric)
        for term in block.terms
        for variable in term.factors
        if len(term.variables) == 1
    }
    for term, parameters, _ in mixed_terms(problem.predictors):
        if not isinstance(term, RandomEffects):
            continue
        group = term.grouping
        for predictor, name in term.components:
            if name == INTERCEPT and len(group.nodes) == 1 and (parameters[predictor], group.nodes[0]) in fixed:
                raise InputError(
                    f"'{group.label}' is both a fixed and a random effect. Keep one.", code="not_identified"
                )
        if problem.likelihood.dispersion.is_estimated and term.transform >= len(problem.frame):
            message = (
                f"{term.label} has {term.transform:,} effects for {len(problem.frame):,} rows, so they cannot be told "
                "from the residuals. Remove it, or some of its slopes."
            )
            raise InputError(message, code="not_identified")


def variance_tables(
    predictors: Predictors, uncertainty: Uncertainty, level: float
) -> tuple[dict[str, pl.DataFrame], list[Notice]]:
    """With Wald intervals for log(sd) and atanh(correlation)."""
    point = uncertainty.point
    start = predictors.penalties.start(point.mode.expansion.information.diagonal())
    vanished = predictors.penalties.is_log_precision & (point.theta > start + _VANISHED_LOG_RATIO)
    components, correlations, singular = [], [], []
    for term, parameters, placed in mixed_terms(predictors):
        sd, correlation = _spread(term, placed.parameters, vanished, uncertainty, level)
        components.append(tidy(**_labels(term.components, parameters, term.grouping.label), **sd))
        if term.correlated:
            first, second = (
                _labels(list(side), parameters, term.grouping.label) for side in zip(*term.correlated, strict=True)
            )
            correlations.append(tidy(**first, other_parameter=second["parameter"], other=second["term"], **correlation))
        if vanished[placed.parameters].any():
            singular.append(term.grouping.label)
    tables = {"variance_components": components, "correlations": correlations}
    message = (
        f"For {quoted(singular)}, a variance is estimated as zero or a correlation as perfect. The data do not support "
        "all those random effects; the fixed effects are still valid."
    )
    return {name: pl.concat(parts) for name, parts in tables.items() if parts}, [
        Notice("singular_fit", message)
    ] * bool(singular)


def _labels(components: list[Component], parameters: list[str], group: str) -> dict[str, object]:
    return {
        "parameter": [parameters[each.predictor] for each in components],
        "group": group,
        "term": [each.name for each in components],
    }


def _spread(
    term: MixedTerm, own: slice, vanished: Mask, uncertainty: Uncertainty, level: float
) -> list[dict[str, Vector]]:
    def spread(parameters: Vector) -> tuple[Vector, Vector]:
        return term.spread(parameters[own], vanished[own])

    return spread_columns(spread, uncertainty, level)


def spread_columns(
    spread: Callable[[Vector], tuple[Vector, Vector]], uncertainty: Uncertainty, level: float
) -> list[dict[str, Vector]]:
    """The columns for standard deviations and for correlations. `spread` gives both, for a scale of 1."""
    point = uncertainty.point

    def unbounded(change: Vector) -> Vector:
        sd, correlation = spread(point.parameters + change)
        return np.concatenate(
            [np.log(sd) + (np.log(point.phi) + point.log_phi_slopes @ change) / 2, np.arctanh(correlation)]
        )

    sd, correlation = spread(point.parameters)
    with np.errstate(all="ignore"):
        centre = unbounded(0 * point.parameters)
        slopes = [(unbounded(_STEP_IN_ERRORS * change) - centre) / _STEP_IN_ERRORS for change in uncertainty.root.T]
        variance = np.square(slopes).sum(axis=0) + (np.arange(len(centre)) < len(sd)) * uncertainty.log_phi_variance / 4
        margin = np.where(
            np.abs(np.concatenate([0 * sd, correlation])) < 1 - 1e-9, critical_value(level) * np.sqrt(variance), np.nan
        )
        ends = np.where(np.isfinite(centre), [centre - margin, centre + margin], np.nan)
        (sd_lower, sd_upper), (lower, upper) = np.exp(ends[:, : len(sd)]), np.tanh(ends[:, len(sd) :])
    return [
        {"sd": sd * np.sqrt(point.phi), "lower": sd_lower, "upper": sd_upper},
        {"correlation": correlation, "lower": lower, "upper": upper},
    ]


def random_effect_table(fit: "RegressionFit") -> pl.DataFrame:
    """Conditional modes, with their standard deviations given the unpenalised coefficients, as lme4 has them."""
    fixed = np.flatnonzero(~fit.predictors.penalties.is_penalised)
    inverse = fit.covariance and (fit.unscaled_covariance or fit.covariance.scaled(1 / fit.phi)).given(fixed)
    tables = []
    for term, parameters, placed in mixed_terms(fit.predictors):
        size = term.block_size or 1
        own = np.arange(placed.coefficients.start, placed.coefficients.stop).reshape(-1, size)
        rows, columns = np.repeat(own, size), np.tile(own, size).ravel()
        entries = fit.phi * inverse.entries(rows, columns) if inverse else np.full(len(rows), np.nan)
        effects = term.level_effects(fit.coefficients[own.ravel()], entries.reshape(-1, size, size))
        labels = tidy(**_labels(term.components, parameters, term.grouping.label))[effects["component"]]
        tables.append(labels.hstack(effects).select("parameter", "group", "level", "term", "estimate", "std_error"))
    return pl.concat(tables)


def drawn_effects(fit: "RegressionFit", generator: np.random.Generator) -> Vector:
    """The coefficients, with new random effects from their estimated distributions."""
    coefficients = fit.coefficients.copy()
    for term, _, placed in mixed_terms(fit.predictors) if len(fit.theta) else ():
        coefficients[placed.coefficients] = np.sqrt(fit.phi) * term.draw(fit.theta[placed.parameters], generator)
    return coefficients


def prior_covariances(fit: "RegressionFit", frame: ModelFrame) -> Matrix:
    """The covariance that the random effects give each row's predictors, of shape (K, K, n)."""
    predictors, count = fit.predictors, len(fit.predictors.parameters)
    total = np.zeros((count, count, len(frame)))
    if not len(fit.theta) and any(term.is_random for term in predictors.terms):
        raise InputError("This estimator gives no variances to integrate over.", field="random_effects")
    placed = {each.coefficients.start: each.parameters for each in predictors.penalties}
    for term, owner, place in zip(predictors.terms, predictors.owners, predictors.places, strict=True):
        if term.is_random:
            total[owner:, owner:] += term.prior_covariances(frame, fit.theta[placed[place.start]], count - owner)
    return fit.phi * total
