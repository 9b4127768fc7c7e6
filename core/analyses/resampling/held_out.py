"""How well a fit predicts rows that it has not seen."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import special

from core.analyses.analysis import FinishedFit
from core.analyses.prediction.predictive import Mixture, unseen_covariances, with_predictors
from core.analyses.regressions import complete_frame, frequencies_of
from core.arrays import Matrix, Vector
from core.data import Data
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Call, Node
from core.likelihoods.family import COUNTS
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.categories import CategoryOutcome, OrdinalOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Evaluated
from core.result import Fitted, PredictionOptions, tidy

_MOST_THRESHOLDS = 40


def predictable(fitted: Fitted, data: Data) -> Data:
    """The rows whose levels of fixed factors, and whose response's level, the fit has seen."""
    if not isinstance(fitted, RegressionFit):
        return data
    frame = complete_frame(fitted, data)
    known: list[tuple[Node | None, list[str] | None]] = []
    for term in fitted.predictors.terms:
        known += [(each.node, each.levels) for fixed in getattr(term, "terms", ()) for each in fixed.variables]
        known.append((getattr(term, "by", None), getattr(term, "levels", None)))
    if isinstance(fitted.outcome, CategoryOutcome):
        known.append((fitted.outcome.node, fitted.outcome.levels))
    keep = np.ones(len(frame), bool)
    for node, seen in known:
        if node and seen:
            codes, labels = frame.factor(node)
            keep &= np.isin(labels, seen)[codes]
    return frame.data.filter(keep)


def row_scores(original: FinishedFit, fitted: Fitted, data: Data) -> pl.DataFrame:
    """`row` and `weight`, and whichever of `observed`, `prediction`, `trials` and the scores suit the response."""
    if isinstance(fitted, RegressionFit):
        with np.errstate(all="ignore"):
            return _of_regression(fitted, data)
    columns: dict[str, Vector] = {}
    if "log_score" in fitted.capabilities:
        columns["log_score"] = fitted.log_score(data)
    formula = getattr(original.model, "formula", None)
    response = parse_formula(formula).response if isinstance(formula, str) else None
    is_plain = response is not None and not (
        isinstance(response, Call) and response.function in ("Surv", "cbind", "interval")
    )
    if response is not None and is_plain and "response" in fitted.prediction_types:
        frame, rows = ModelFrame(data, [response]), fitted.predict(data, PredictionOptions()).rows
        if len(rows) == len(data) and not frame.is_categorical(response):
            columns |= {"observed": frame.in_place(frame.numbers(response)), "prediction": rows["estimate"].to_numpy()}
    return tidy(row=data.rows, weight=1.0, **columns)


def _of_regression(fit: RegressionFit, data: Data) -> pl.DataFrame:
    """The effect of a group that the fit has not seen is integrated over, row by row."""
    outcome, frequencies = fit.outcome, frequencies_of(fit, data)
    columns: dict[str, Vector] = {}
    if isinstance(outcome, FamilyOutcome | CategoryOutcome) or "log_score" in outcome.capabilities:
        at = replace(fit.on_observed_rows(data), covariance=None)
        mixture = Mixture(at.predictors, unseen_covariances(fit, at))
        if "log_score" in outcome.capabilities:
            is_concave = isinstance(outcome, FamilyOutcome) and outcome.is_glm
            total = mixture.log_mean(lambda each: outcome.log_score(with_predictors(at, each)), is_concave=is_concave)
            # The table has no infinities, and an impossible row must not pass for a missing one.
            columns["log_score"] = np.maximum(total, np.finfo(float).min / len(data) / 1e6)
        if isinstance(outcome, FamilyOutcome):
            columns |= _of_family(outcome, at, mixture)
        elif isinstance(outcome, CategoryOutcome):
            columns |= _of_categories(outcome, at, mixture)
    return tidy(row=data.rows, weight=1.0 if frequencies is None else frequencies, **columns)


def _of_family(outcome: FamilyOutcome, at: Evaluated, mixture: Mixture) -> dict[str, Vector]:
    family = outcome.family
    response = outcome.reader.read(family, at.frame, np.ones(len(at.frame)) if at.weights is None else at.weights)[0]
    y, mean = response["y"], np.asarray(sum(weight * outcome.mean(at, each) for weight, each in mixture.nodes()))
    if family.is_circular:
        mean = y + (mean - y + np.pi) % (2 * np.pi) - np.pi
    columns = {"observed": y, "prediction": mean}
    if family.has_trials:
        return columns | {
            "trials": response.get("trials", np.ones(len(y))),
            "brier": y * (1 - mean) ** 2 + (1 - y) * mean**2,
        }
    if family.support is COUNTS and family.has_likelihood and not len(mixture.varying):
        columns["ranked_probability_score"] = _ranked_score_of_counts(outcome, at, y)
    return columns


def _ranked_score_of_counts(outcome: FamilyOutcome, at: Evaluated, y: Vector) -> Vector:
    """The sum over k of (F(k) - [y <= k])^2, in runs of k where a row's range is long."""
    distribution = outcome.observed(at)[2]
    if outcome.family.name == "poisson":
        # The sum is E|X - y| - E|X - X'| / 2, and here both are known.
        mu = distribution.mean()
        to_observed = (y - mu) * (2 * distribution.cdf(y) - 1) + 2 * mu * distribution.pmf(y)
        return np.asarray(to_observed - mu * (special.i0e(2 * mu) + special.i1e(2 * mu)))
    low, high = np.minimum(distribution.ppf(1e-4), y), np.maximum(distribution.ppf(1 - 1e-4), y) + 1
    total = np.zeros(len(y))
    for start, stop, reached in ((low, y, 0), (y, high, 1)):
        count = int(min(np.nanmax(stop - start, initial=1), _MOST_THRESHOLDS))
        edges = start + np.round(np.linspace(0, 1, count + 1)[:, None] * (stop - start))
        for first, after in pairwise(edges):
            total += (after - first) * np.square(distribution.cdf(np.floor((first + after - 1) / 2)) - reached)
    return total


def _of_categories(outcome: CategoryOutcome, at: Evaluated, mixture: Mixture) -> dict[str, Vector]:
    chances: Matrix = np.asarray(
        sum(weight * outcome.family.distribution(*each).probabilities for weight, each in mixture.nodes())
    )
    errors = chances - (at.frame.codes(outcome.node, outcome.levels) == np.arange(len(chances))[:, None])
    if isinstance(outcome, OrdinalOutcome):
        return {"ranked_probability_score": np.square(np.cumsum(errors, axis=0)).sum(axis=0)}
    return {"brier": np.square(errors).sum(axis=0)}
