"""A test of each term of a regression."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined
from core.analyses.linear.fixed_part import FixedBlock
from core.analyses.linear.hypotheses import Hypothesis, hypotheses
from core.analyses.linear.term_tests import LikelihoodRatios, Test, f_test, wald_test
from core.analyses.regressions import complete_frame, is_regression, regression_of, spec_of
from core.data import Data
from core.errors import InputError
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.likelihood import Likelihood
from core.models.regression.fitted import RegressionFit
from core.models.regression.spec import RegressionSpec
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import Source

TestChoice: TypeAlias = Literal["wald", "likelihood_ratio"] | None
_MOST_BY_COVARIANCE = 300


class AnovaAnalysis(AnalysisSpec):
    """Tests each term: after all others but its own interactions (type 2), or after all others (type 3)."""

    title = "Tests of terms"
    sources = (
        Source("J. Fox and S. Weisberg", "An R Companion to Applied Regression", 2019),
        Source(
            "A. H.-T. Fai and P. L. Cornelius",
            "Approximate F-tests of multiple degree of freedom hypotheses in generalized least squares analyses of "
            "unbalanced split-plot experiments",
            1996,
        ),
    )
    needs = frozenset(["contrasts"])

    kind: Literal["anova"]
    type: Literal[2, 3, "II", "III"] = 2
    """Type 3 codes factors by sum contrasts, whatever the fit used."""
    test: TestChoice = None
    """By default, likelihood ratios for a model with no penalty or robust covariance, unless it is least squares."""

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return is_regression(fit) and super().applies_to(fit)

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit, spec = regression_of(fits[0]), spec_of(fits[0])
        tester = TermTester(fit, spec, fits[0].data, self.test)
        groups = tester.groups()
        rows: list[tuple[object, ...]] = []
        total = sum(len(group[0].term.terms) for group in groups)
        for group in groups:
            for hypothesis in hypotheses(group, marginal=self.type in (2, "II")):
                run.progress(len(rows) / total, "testing")
                rows.append((hypothesis.parameter, hypothesis.term.label, *tester.test(hypothesis)))
        parts = [_with_squares(rows, fit.phi if tester.is_least_squares else None)] if rows else []
        if "smooths" in fits[0].tables:
            smooths = fits[0].table("smooths").select("parameter", "term", "df", "statistic", "p_value")
            kind = {"test": "F", "denominator_df": fit.df} if np.isfinite(fit.df) else {"test": "chi_squared"}
            parts.append(smooths.with_columns(**{name: pl.lit(value) for name, value in kind.items()}))
        if not parts:
            raise InputError("The model has no terms to test.", code="not_supported")
        table, warnings = joined(parts), []
        if untested := table.filter(pl.col("p_value").is_null())["term"].to_list():
            reason = "they are aliased or separated, or the covariance is singular"
            warnings.append(
                Notice("not_estimable", f"{len(untested)} terms, such as '{untested[0]}', have no test: {reason}.")
            )
        notes = ["A smooth has the fit's own test, after all other terms."] * ("smooths" in fits[0].tables)
        return Result({"n_terms": len(table)}, {"anova": table}, warnings, notes)


class TermTester:
    def __init__(self, fit: RegressionFit, spec: RegressionSpec, data: Data, choice: TestChoice) -> None:
        self._fit, self._spec, self._frame = fit, spec, complete_frame(fit, data)
        is_plain = not (fit.predictors.penalties.n_parameters or spec.residual_covariance)
        is_plain &= spec.covariance == "model" and getattr(spec.estimator, "type", "ml") in ("ml", "reml")
        if choice == "likelihood_ratio" and not is_plain:
            raise InputError(
                "Likelihood-ratio tests of terms need a maximum-likelihood fit with no smooths, random effects or "
                "robust covariance. Use the test 'wald', or the analysis 'compare'."
            )
        is_quadratic = is_plain and isinstance(glm := self._likelihood, GlmLikelihood) and glm.is_quadratic
        self.is_least_squares = is_quadratic and choice != "likelihood_ratio"
        self._by_likelihood = is_plain and choice != "wald" and not self.is_least_squares

    def test(self, hypothesis: Hypothesis) -> Test:
        fit, df = self._fit, hypothesis.tested.shape[0]
        if self._by_likelihood:
            return self._ratios.test(hypothesis)
        if self.is_least_squares and df > _MOST_BY_COVARIANCE and fit.phi > 0:
            # The same F, from a refit that costs less than inverting a large factor's covariance.
            return f_test(self._ratios.test(hypothesis).statistic, df, fit.df)
        return wald_test(fit, hypothesis)

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self._fit.outcome.likelihood(self._frame, self._fit.rows.weights_of(self._frame))

    @cached_property
    def _ratios(self) -> LikelihoodRatios:
        return LikelihoodRatios(self._fit, self._likelihood, self._fit.predictors.design(self._frame))

    def groups(self) -> list[list[FixedBlock]]:
        """Predictors that share the main formula, as a multinomial's do, are tested together."""
        first, *others = FixedBlock.all_of(self._fit, self._frame)
        own_formulas = self._spec.parameters or {}
        shared = [each for each in others if each.parameter not in own_formulas and each.term.names == first.term.names]
        return [[first, *shared], *([each] for each in others if each not in shared)]


def _with_squares(rows: list[tuple[object, ...]], phi: float | None) -> pl.DataFrame:
    table = tidy(**dict(zip(("parameter", "term", *Test._fields), map(list, zip(*rows, strict=True)), strict=True)))
    return table if phi is None else table.with_columns(sum_of_squares=pl.col("statistic") * pl.col("df") * phi)
