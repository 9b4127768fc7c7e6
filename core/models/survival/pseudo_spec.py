"""The request for a regression on pseudo-observations."""

from dataclasses import replace
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from core.data import Data, Schema
from core.errors import InputError, blaming
from core.estimators.likelihood_fit import LikelihoodFit, fit_likelihood
from core.formula.parser import parse_formula
from core.formula.tree import Name
from core.likelihoods.links import LINKS
from core.linalg.symmetric import DenseInverse
from core.models.kind import ModelSpec
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.cox.fitted import converted
from core.models.regression.estimators.nonlinear_smooths import settled
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import require_identified
from core.models.regression.problem import Plan, Problem, RowChoice
from core.models.regression.response_model import LevelName
from core.models.regression.spec import RegressionSpec
from core.models.regression.summary.coefficients import coefficient_table
from core.models.regression.summary.result import likelihood_result
from core.models.regression.summary.runaway import not_converged
from core.models.survival.jackknife import Estimand
from core.models.survival.moment_posterior import MomentPosterior
from core.models.survival.pseudo_outcome import PseudoFit, PseudoInference, PseudoOutcome
from core.numerics.mcmc import metropolis, mixing, posterior_columns
from core.progress import Run
from core.result import Result, tidy
from core.spec import FormulaText, Source
from core.terms.parametric import Parametric
from core.terms.requests import PredictorRequest

OVERGAARD = Source("M. Overgaard", "Pseudo-observations and a variance inequality", 2019)
ORSINI = Source(
    "L. Orsini, E. Lesaffre, G. Yin, C. Brard, D. Dejardin and G. Le Teuff",
    "Bayesian analysis of restricted mean survival time adjusted on covariates using pseudo-observations",
    2024,
)
_MOST_POSTERIOR_WORK = 20_000_000
_KEPT_STATISTICS = ("n", "n_dropped", "edf", "iterations")


class PseudoObservationSpec(ModelSpec):
    """Regression of a restricted mean, a survival probability or an incidence, by jackknife pseudo-observations."""

    title = "Pseudo-observation regression"
    sources = (OVERGAARD, ORSINI)
    departures = (
        "The corrected variance is the sample variance of h0 + h1, which is never negative, and not the difference "
        "of their variances in Overgaard's theorem.",
        "Orsini and others give every coefficient the prior N(0, 10), which suits times in years. Our default prior is "
        "scaled to the horizon and the columns; `prior_sd` gives theirs.",
    )

    kind: Literal["pseudo_observation"]
    formula: FormulaText = Field(examples=["Surv(time, status) ~ arm + s(age)"])
    estimand: Estimand = "rmst"
    horizon: Annotated[float, Field(gt=0)]
    cause: LevelName | None = None
    """For the incidence among competing risks: the level of the event that counts."""
    censored: LevelName | None = None
    """For an event with levels: the one that marks censoring. With `cause`, "censored" by default."""
    link: Literal["identity", "log", "logit", "cloglog"] = "identity"
    variance: Literal["corrected", "sandwich", "bayesian"] = "corrected"
    prior_sd: Annotated[float, Field(ge=1e-6, le=1e12)] | None = None
    """For "bayesian": of each coefficient's normal prior about 0."""
    draws: Annotated[int, Field(ge=100, le=20_000)] | None = None
    """For "bayesian": from each of four chains; 1,500 by default."""

    def check(self, schema: Schema) -> None:
        if self.cause is not None and self.estimand != "incidence":
            raise InputError("'cause' only applies to the estimand 'incidence'.", field="cause")
        if self.cause is None and self.censored is not None and self.estimand == "incidence":
            raise InputError("The incidence of which event? Name its level in 'cause'.", field="cause")
        if self.estimand == "rmst" and self.link in ("logit", "cloglog"):
            raise InputError("A restricted mean takes the link 'identity' or 'log'.", field="link")
        for name in ("prior_sd", "draws"):
            if getattr(self, name) is not None and self.variance != "bayesian":
                raise InputError(f"'{name}' only applies to the variance 'bayesian'.", field=name)
        plan = self._plan(list(schema.columns))
        plan.check(schema)
        if self.variance == "bayesian" and (plan.is_mixed or plan.has_smooths):
            message = (
                "The method of moments has no smooths or random effects. Use ns(x, 4), or the variance 'corrected'."
            )
            raise InputError(message, field="variance")

    def fit(self, data: Data, run: Run) -> Result:
        problem = self._plan(data.frame.columns).problem(data)
        require_identified(problem)
        free, can_drift = np.zeros(0, np.intp), np.array(problem.outcome.can_drift)

        def fit_once(each: Problem) -> LikelihoodFit:
            return fit_likelihood(
                each.likelihood, each.design, each.predictors.penalties, free, can_drift, run.progress
            )

        problem, found = settled(problem, fit_once, run.progress)
        if not found.converged:
            raise not_converged(problem, found)
        inference = PseudoInference(problem, found.point, corrected=self.variance != "sandwich")
        plain = likelihood_result(
            RegressionSpec(kind="regression", formula=self.formula), problem, found, run.inner(), inference
        )
        fit = replace(
            converted(cast("RegressionFit", plain.fitted), PseudoFit),
            spec=self,
            unscaled_covariance=inference.unscaled_covariance,
        )
        statistics = {name: plain.statistics[name] for name in _KEPT_STATISTICS}
        statistics["overall"] = inference.jackknife.estimate
        result = replace(plain, statistics=statistics, likelihood_type=None, fitted=fit)
        return self._posterior(result, problem, fit, run) if self.variance == "bayesian" else result

    def _plan(self, columns: list[str]) -> Plan:
        with blaming("formula"):
            formula = parse_formula(self.formula)
            reader = SurvivalReader.of(formula.response, self.censored or (self.cause and "censored"))
            taken = {node.name for part in reader.variables for node in part.walk() if isinstance(node, Name)}
            request = PredictorRequest(formula.right, [name for name in columns if name not in taken])
        return Plan(
            PseudoOutcome(reader, self.estimand, self.horizon, self.cause, self.link), {"mu": request}, RowChoice()
        )

    def _posterior(self, result: Result, problem: Problem, fit: RegressionFit, run: Run) -> Result:
        design, (_, term, own) = problem.design, next(problem.predictors.of_type(Parametric))
        if design.n_rows * design.size**2 > _MOST_POSTERIOR_WORK or fit.undetermined:
            reason = (
                "Some coefficients have no finite estimate" if fit.undetermined else "The model is too large to sample"
            )
            raise InputError(f"{reason}. Remove terms, or use the variance 'corrected'.", field="variance")
        columns, to_user = design.to_dense(), term.to_user(np.eye(design.size))
        if self.prior_sd:
            precision = to_user.T @ to_user / self.prior_sd**2
        else:
            precision = columns.T @ columns / (design.n_rows * self._predictor_scale() ** 2)
        y = cast("PseudoOutcome", problem.outcome).jackknife(problem.frame).pseudo_observations()
        offsets = 0.0 if design.offsets is None else design.offsets[0]
        posterior = MomentPosterior(columns, offsets, y, LINKS[self.link], precision)
        information = np.linalg.pinv(fit.covariance_of(own), hermitian=True)
        spread = np.linalg.inv(information + precision)
        centre = spread @ information @ fit.coefficients
        draws = metropolis(
            posterior.log_density, centre, spread, run.generator(), draws=self.draws or 1500, progress=run.progress
        )
        pooled = draws.reshape(-1, design.size)
        fit = replace(fit, coefficients=pooled.mean(axis=0), covariance=DenseInverse(np.atleast_2d(np.cov(pooled.T))))
        user = draws @ to_user.T
        summary = posterior_columns(user, run.level) | {"probability_positive": (user > 0).mean(axis=(0, 1))}
        summary = {name: np.where(term.kept, values, np.nan) for name, values in summary.items()}
        if "ratio" in (table := coefficient_table(fit, run.level)):
            summary |= {f"ratio_{end}": np.exp(summary[end]) for end in ("lower", "upper")}
        table = table.drop("statistic", "df", "p_value").with_columns(tidy(**summary))
        statistics, check, warnings = mixing(summary["r_hat"], summary["ess"])
        return replace(
            result,
            statistics={**result.statistics, **statistics},
            tables={**result.tables, "coefficients": table},
            warnings=[*result.warnings, *warnings],
            checks=[*result.checks, check],
            fitted=fit,
        )

    def _predictor_scale(self) -> float:
        """A generous root mean square of the linear predictor."""
        largest = self.horizon if self.estimand == "rmst" else 1.0
        return 2 * largest if self.link == "identity" else 5 + abs(float(np.log(largest)))
