"""Information criteria for several fits, and likelihood-ratio tests between nested ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from scipy import special

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary
from core.analyses.comparison.comparability import refusal, require_same_observations, require_same_summaries
from core.analyses.comparison.nesting import Candidate, is_at_boundary, is_nested
from core.analyses.regressions import frequencies_of
from core.data import Schema
from core.errors import InputError, quoted
from core.models.regression.cox.outcome import CoxOutcome
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.fitted import RegressionFit
from core.models.regression.spec import RegressionSpec
from core.plots.fields import Axis
from core.plots.marks import intervals
from core.progress import Run
from core.result import Result, tidy
from core.spec import Source


class CompareAnalysis(AnalysisSpec):
    """AIC and BIC of fits to the same observations. Each is tested against the largest smaller one nested in it."""

    title = "Comparison of models"
    sources = (
        Source("H. Akaike", "A new look at the statistical model identification", 1974),
        Source(
            "S. S. Wilks",
            "The large-sample distribution of the likelihood ratio for testing composite hypotheses",
            1938,
        ),
    )
    n_fits = (2, 50)

    kind: Literal["compare"]

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return all(fit.statistics.get(name) is not None for name in ("log_likelihood", "aic"))

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        require_same_summaries(fits)
        # A full likelihood is both the marginal and the conditional one of a model with nothing to integrate.
        types = {"marginal" if fit.likelihood_type == "restricted" else fit.likelihood_type: fit for fit in fits}
        if len(types.keys() - {"full"}) > 1 or {"partial", "full"} <= types.keys():
            first, other = [fit for name, fit in types.items() if name != "full" or "partial" in types][:2]
            difference = f"a {first.likelihood_type} and a {other.likelihood_type} likelihood"
            raise refusal(first, other, difference, "Compare them by the analysis 'cross_validation'.")
        for fit in fits:
            if fit.likelihood_type == "restricted" and not isinstance(fit.model, RegressionSpec):
                raise InputError(f"'{fit.id}' has a restricted likelihood. Fit it by ml.", code="not_comparable")

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        require_same_observations(fits)
        _require_one_measure(fits)
        notes = []
        if restricted := [fit.id for fit in fits if fit.likelihood_type == "restricted"]:
            notes.append(
                f"Refitted by maximum likelihood, as restricted likelihoods cannot be compared: {quoted(restricted)}."
            )
        refitted: list[FinishedFit] = []
        for fit in fits:
            run.progress(len(refitted) / len(fits), "refitting")
            refitted.append(_by_maximum_likelihood(fit))
        log_likelihood, aic, bic = (
            np.array([fit.statistics.get(name) for fit in refitted], float) for name in ("log_likelihood", "aic", "bic")
        )
        tests, remarks = _tests(refitted, log_likelihood, np.round(aic / 2 + log_likelihood, 8), run)
        table = tidy(
            fit_id=[fit.id for fit in fits],
            model=[fit.label for fit in fits],
            n_parameters=np.round(aic / 2 + log_likelihood, 8),
            log_likelihood=log_likelihood,
            aic=aic,
            delta_aic=aic - aic.min(),
            aic_weight=special.softmax(-aic / 2),
            bic=bic,
            delta_bic=bic - np.fmin.reduce(bic),
        ).hstack(tests)
        shown = table.with_row_index("at", 1).with_columns(label=pl.format("{}. {}", "at", "model")).sort("aic")
        plot = intervals(
            shown, Axis("label", "Model"), Axis("delta_aic", "AIC above the best"), ends=None, reference=0, title="AIC"
        )
        return Result(
            {"n": fits[0].statistics.get("n")}, {"comparison": table}, notes=notes + remarks, plots={"aic": plot}
        )


def _require_one_measure(fits: Sequence[FinishedFit]) -> None:
    """Probabilities and densities are not on one scale, nor are partial likelihoods over different risk sets."""
    known = [(fit, measure) for fit in fits if (measure := _measure(fit))]
    for other, measure in known[1:]:
        if (difference := next((name for name in measure if measure[name] != known[0][1].get(name)), None)) is not None:
            raise refusal(known[0][0], other, difference, "Their likelihoods are not on one scale.")


def _measure(fit: FinishedFit) -> dict[str, object]:
    if not isinstance(fitted := fit.fitted, RegressionFit):
        return {}
    outcome = fitted.outcome
    if isinstance(outcome, CoxOutcome):
        return {"different strata, ties or causes": (set(outcome.strata.variables), outcome.ties, outcome.cause)}
    family = getattr(outcome, "family", None)
    is_discrete = family is None or family.support.is_discrete
    is_weighted = fitted.rows.weights is not None
    return {
        "probabilities of discrete values in one and densities in the other": is_discrete,
        "weights that are precisions in one and frequencies in the other": is_weighted
        and not is_discrete
        and frequencies_of(fitted, fit.data) is None,
    }


def _by_maximum_likelihood(fit: FinishedFit) -> FinishedFit:
    if fit.likelihood_type != "restricted":
        return fit
    spec = fit.model.model_copy(update={"estimator": LikelihoodEstimator(type="ml")})
    return replace(FinishedFit.of(spec, spec.fit(fit.data, fit.run.inner()), fit.data), id=fit.id)


def _candidate(fit: FinishedFit) -> Candidate | None:
    """None unless its likelihood was maximised, and its errors trust that likelihood."""
    spec, fitted = fit.model, fit.fitted
    if not (isinstance(spec, RegressionSpec) and isinstance(fitted, RegressionFit) and spec.covariance == "model"):
        return None
    is_maximum = spec.estimator is None or isinstance(spec.estimator, LikelihoodEstimator)
    return Candidate(spec, fitted, fitted.on_observed_rows(fit.data)) if is_maximum else None


def _smoothing_allowance(fit: FinishedFit) -> float:
    """What a test adds to the degrees of freedom for estimated smoothness (Wood, 2013)."""
    if "smooths" not in fit.tables or fit.likelihood_type == "marginal":
        return 0.0
    return float(fit.table("smooths").select((pl.col("df") - pl.col("edf")).sum()).item())


def _tests(
    fits: Sequence[FinishedFit], values: np.ndarray, sizes: np.ndarray, run: Run
) -> tuple[pl.DataFrame, list[str]]:
    candidates = [_candidate(fit) for fit in fits]
    notes: dict[str, None] = {}
    sizes = sizes + [_smoothing_allowance(fit) for fit in fits]
    against: list[str | None] = [None] * len(fits)
    statistic, df = np.full((2, len(fits)), np.nan)
    for at, large in enumerate(candidates):
        for other in np.argsort(-sizes, kind="stable"):
            small = candidates[other]
            if large and small and sizes[other] < sizes[at] - 1e-3 and is_nested(small, large, run.generator()):
                against[at], df[at] = fits[other].id, max(sizes[at] - sizes[other], 1)
                statistic[at] = max(2 * (values[at] - values[other]), 0)
                if is_at_boundary(small, large):
                    notes["A test of a variance or another parameter at the edge of its range is conservative."] = None
                if "smooths" in fits[at].tables:
                    notes["A test between models with smooths is approximate, as their smoothness was estimated."] = (
                        None
                    )
                break
    if not any(against):
        notes["No test is given: that needs regressions fitted by likelihood, with one nested in another."] = None
    nested = pl.Series(against, dtype=pl.String)
    return tidy(against=nested, statistic=statistic, df=df, p_value=special.chdtrc(df, statistic)), list(notes)
