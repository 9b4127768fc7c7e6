"""A test of each term of a regression."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined
from core.analyses.linear.fixed_part import FixedBlock
from core.analyses.linear.hypotheses import Hypothesis, LikelihoodRatios, Test, hypotheses, wald_test
from core.analyses.regressions import is_regression, regression_of, spec_of
from core.data import Data
from core.errors import InputError
from core.likelihoods.glm import GlmLikelihood
from core.models.regression.fitted import RegressionFit
from core.models.regression.spec import RegressionSpec
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import Source

TestChoice: TypeAlias = Literal["wald", "likelihood_ratio"] | None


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
        self._fit, self._spec, self._at = fit, spec, fit.on_observed_rows(data)
        likelihood = fit.outcome.likelihood(self._at.frame, fit.rows.weights_of(self._at.frame))
        is_plain = not (fit.predictors.penalties.n_parameters or spec.residual_covariance)
        is_plain &= spec.covariance == "model" and getattr(spec.estimator, "type", "ml") in ("ml", "reml")
        if choice == "likelihood_ratio" and not is_plain:
            raise InputError(
                "Likelihood-ratio tests of terms need a maximum-likelihood fit with no smooths, random effects or "
                "robust covariance. Use the test 'wald', or the analysis 'compare'."
            )
        self.is_least_squares = is_plain and isinstance(likelihood, GlmLikelihood) and likelihood.is_quadratic
        self.test: Callable[[Hypothesis], Test] = partial(wald_test, fit)
        if choice == "likelihood_ratio" or (choice is None and is_plain and not self.is_least_squares):
            self.test, self.is_least_squares = LikelihoodRatios(fit, likelihood, self._at.design).test, False

    def groups(self) -> list[list[FixedBlock]]:
        """Predictors that share the main formula, as a multinomial's do, are tested together."""
        first, *others = FixedBlock.all_of(self._fit, self._at.frame)
        own_formulas = self._spec.parameters or {}
        shared = [each for each in others if each.parameter not in own_formulas and each.term.names == first.term.names]
        return [[first, *shared], *([each] for each in others if each not in shared)]


def _with_squares(rows: list[tuple[object, ...]], phi: float | None) -> pl.DataFrame:
    table = tidy(**dict(zip(("parameter", "term", *Test._fields), map(list, zip(*rows, strict=True)), strict=True)))
    return table if phi is None else table.with_columns(sum_of_squares=pl.col("statistic") * pl.col("df") * phi)
