"""The tables and checks that `hmm` and `mixture` share."""

from typing import cast

import numpy as np
import polars as pl
from scipy import special, stats

from core.arrays import Matrix, Vector
from core.models.latent.likelihood.regression_emission import RegressionEmission
from core.models.latent.results.delta_method import standard_errors
from core.models.latent.results.estimates import Block, Estimates
from core.models.latent.results.fitted import LatentFit
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.series.serial import SURPRISING, autocorrelation_check
from core.models.states import probability_columns
from core.numerics.shares import shares_of
from core.numerics.wald import interval
from core.progress import Run
from core.result import Check, tidy

_ROWS_CHECKED = 3000
_FEWEST_CHECKED = 20


def fit_fields(
    estimates: Estimates, blocks: list[Block]
) -> tuple[list[list[RegressionFit]], list[tuple[int, str, RegressionFit]], RegressionFit, Vector, Matrix]:
    """Those of a `LatentFit`, after its spec."""
    count = estimates.spec.n_states
    states = [[block.fit for block in blocks if block.response and block.state == state + 1] for state in range(count)]
    logits = [(block.state, block.parameter, block.fit) for block in blocks if block.parameter]
    return states, logits, estimates.problem.odds, estimates.coefficients, estimates.covariance


def parameter_table(estimates: Estimates, level: float) -> pl.DataFrame:
    """Each state's parameters on their own scales, at the average of their linear predictors."""
    objective, tables = estimates.found.objective, []
    for at, emission in enumerate(cast("list[RegressionEmission]", objective.emissions)):
        design, outcome = emission.design, emission.outcome
        means = emission.columns.mean_rows()
        offsets = 0 if design.offsets is None else design.offsets.mean(axis=1)
        for state in range(objective.n_states):
            place = objective.place(state, at)
            linear = means @ estimates.coefficients[place] + offsets
            covariance = means @ estimates.covariance[place, place] @ means.T
            if isinstance(outcome, FamilyOutcome):
                errors = np.where(estimates.is_unbounded(means, place), np.nan, np.sqrt(covariance.diagonal()))
                table = _through_links(outcome, interval(linear, errors, level))
            else:
                table = _category_shares(outcome.levels, linear, covariance, level)
            tables.append(Block.placed(table, state + 1, emission.name))
    return pl.concat(tables).sort("state", maintain_order=True)


def _through_links(outcome: FamilyOutcome, linear: dict[str, Vector]) -> pl.DataFrame:
    links = outcome.links
    with np.errstate(all="ignore"):
        estimate, *ends = (np.array(outcome.family.values(linear[name])) for name in ("estimate", "lower", "upper"))
        slopes = np.abs([link.slope(eta) for link, eta in zip(links.values(), linear["estimate"], strict=True)])
    bounds = {"lower": np.minimum(*ends), "upper": np.maximum(*ends)}
    return tidy(parameter=list(links), estimate=estimate, std_error=slopes * linear["std_error"], **bounds)


def _category_shares(levels: list[str], log_odds: Vector, covariance: Matrix, level: float) -> pl.DataFrame:
    errors = probability_columns(shares_of(log_odds), standard_errors(shares_of, log_odds, covariance), level)
    return tidy(parameter=levels, estimate=shares_of(log_odds), **errors)


def residual_checks(fit: LatentFit, estimates: Estimates, run: Run, *, serial: bool) -> list[Check]:
    """Pseudo-residuals are independent and standard normal when each unit is one row and the model is right."""
    layout = estimates.problem.layout
    if not run.diagnose or layout.n_units < len(layout.data):
        return []
    count = min(len(layout.data), _ROWS_CHECKED)
    rows = np.arange(count) if serial else np.linspace(0, len(layout.data), count, endpoint=False).astype(np.intp)
    checks = []
    for table in fit.reading(layout.data.take(rows)).observations(run.generator()):
        name, scores = table["response"][0], table["quantile_residual"].drop_nulls().to_numpy()
        if len(scores) <= _FEWEST_CHECKED:
            continue
        subject, test = f"The pseudo-residuals of '{name}'", stats.ks_1samp(scores, special.ndtr, method="asymp")
        figures = float(test.statistic), float(test.pvalue)
        if test.pvalue > SURPRISING:
            checks.append(Check("residual_distribution", "ok", f"{subject} look normal.", *figures))
        else:
            message = f"{subject} are not normal. Try another family, or more {fit.spec.noun}s."
            checks.append(Check("residual_distribution", "warning", message, *figures))
        if serial:
            advice = "Try more states, or covariates such as a trend or a cycle."
            checks.append(autocorrelation_check(scores, subject, advice))
    return checks


def entropy(probabilities: Matrix) -> float:
    """1 when every unit's state is certain, and 0 when none is known at all (Ramaswamy and others, 1993)."""
    count = len(probabilities)
    return 1.0 if count == 1 else 1 - float(special.entr(probabilities).sum(axis=0).mean() / np.log(count))
