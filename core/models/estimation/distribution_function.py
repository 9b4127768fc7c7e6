"""A distribution function from the identity F(t) = E[score(X) min(X, t)], which needs no normalising constant."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field
from scipy import optimize, special

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.evaluate import check_number
from core.formula.parser import parse_expression
from core.models.columns import check_numbers
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY
from core.progress import Run
from core.result import Check, Notice, Result, tidy
from core.spec import ColumnName, Source

SCORE_ESTIMATOR = Source(
    "S. Betsch", "A new method for the estimation of distribution functions in parametric models", 2019
)
PositiveFamily: TypeAlias = Literal["exponential", "gamma", "nakagami", "weibull", "lognormal"]
_POINTS, _KOLMOGOROV_95 = 301, 1.358


class DistributionFunctionSpec(ModelSpec):
    """A continuous distribution function of positive values, from the derivative of a log density."""

    title = "Score-based distribution function"
    sources = (SCORE_ESTIMATOR,)
    departures = (
        "The paper's estimator need not rise or stay between 0 and 1. It is the column `raw`; `estimate` is midway "
        "between its least rising majorant and greatest rising minorant, within those bounds.",
        "A written score is scaled so that the estimate ends at 1, as a fitted family's does.",
    )

    kind: Literal["distribution_function"]
    response: ColumnName
    family: PositiveFamily | None = None
    """Its parameters are estimated by maximum likelihood."""
    score: Annotated[str, Field(min_length=1, max_length=2000, examples=["2 * x - 1 / x"])] | None = None
    """In place of a family: minus the derivative of the log density, written in the response."""
    at: Annotated[list[Annotated[float, Field(ge=0, le=1e100)]], Field(min_length=1, max_length=10_000)] | None = None
    """By default 301 points from 0 to the largest value."""

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "response", [self.response])
        if (self.family is None) == (self.score is None):
            raise InputError("Give either 'family' or 'score'.", field="family")
        if self.score:
            with blaming("score"):
                check_number(parse_expression(self.score), schema)

    def fit(self, data: Data, run: Run) -> Result:
        sample = Sample.of(data, [self.response], fewest=3)
        x, order = sample.values[:, 0], np.argsort(sample.values[:, 0])
        sample.frame.data.require(x > 1e-100, f"'{self.response}' must be positive", x)
        if self.family:
            scores, parameters = fitted_scores(x, self.family)
        else:
            scores, parameters = sample.frame.numbers(parse_expression(self.score or "")), {}
            if not 0.2 < (total := np.mean(scores * x)) < 5:
                message = f"The score times the response should average 1, and averages {total:.3g}."
                raise InputError(f"{message} Check its sign and its parameters.", field="score")
            scores, parameters = scores / total, {"score_scale": total}
        x, scores = x[order], scores[order]
        times = np.unique(self.at) if self.at else np.linspace(0, x[-1], _POINTS)
        knots = np.union1d(x, times)
        raw, shares = score_estimate(x, scores, knots), np.searchsorted(x, knots, side="right") / len(x)
        rising = np.clip((np.maximum.accumulate(raw) + np.minimum.accumulate(raw[::-1])[::-1]) / 2, 0, 1)
        table = tidy(value=knots, estimate=rising, raw=raw, empirical=shares)[np.searchsorted(knots, times)]
        gap = float(np.abs(raw - shares).max())
        check, warnings = Check("fit", "ok", "The estimate is near the sample's own.", gap), list(sample.frame.warnings)
        if gap > _KOLMOGOROV_95 / np.sqrt(len(x)):
            message = f"The estimate is up to {gap:.3g} from the empirical one, so the density may not suit."
            check = Check("fit", "warning", message, gap)
            warnings.append(Notice("poor_fit", message))
        across, title = Axis("value", self.response), "Distribution function"
        steps = marks.lines(table, across, Axis("empirical", title), step=True, colour=GREY)
        curve = marks.lines(table, across, Axis("estimate", title))
        return Result(
            {**sample.counts, "largest_gap": gap, **parameters},
            {"distribution": table},
            warnings,
            checks=[check],
            plots={"distribution": layer(steps, curve, title="The estimate, and the sample's own in grey")},
        )


def score_estimate(x: Vector, scores: Vector, times: Vector) -> Vector:
    """`x` is sorted."""
    below = np.searchsorted(x, times)
    passed, ahead = np.append(0, np.cumsum(scores * x)), np.append(np.cumsum(scores[::-1])[::-1], 0)
    return np.asarray((passed[below] + times * ahead[below]) / len(x))


def fitted_scores(x: Vector, family: PositiveFamily) -> tuple[Vector, dict[str, float]]:
    """Minus the derivative of the log density at each value, and the parameters that maximise the likelihood."""
    if family == "exponential":
        return np.full(len(x), 1 / x.mean()), {"rate": 1 / x.mean()}
    logs = np.log(x)
    if (spread := logs.std()) < 1e-5:
        raise InputError("The values hardly vary, so no shape can be estimated.", field="response")
    if family == "lognormal":
        return (1 + (logs - logs.mean()) / spread**2) / x, {"mean_log": logs.mean(), "sd_log": spread}
    if family == "weibull":
        under = logs - logs.max()

        def equation(shape: float) -> float:
            return float(np.average(under, weights=np.exp(shape * under)) - under.mean() - 1 / shape)

        shape = optimize.brentq(equation, 1e-4, 1e12, maxiter=200)
        mean = np.exp(shape * under).mean()
        scale = x.max() * mean ** (1 / shape)
        return (shape * np.exp(shape * under) / mean - shape + 1) / x, {"shape": shape, "scale": scale}
    # The square of a Nakagami variable is gamma.
    power = 2 if family == "nakagami" else 1
    mean = np.mean(x**power)
    excess = -np.log(x**power / mean).mean()
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - excess, 0.4 / excess, 1.1 / excess)
    parameters = {"shape": shape, "spread": mean} if power == 2 else {"shape": shape, "rate": shape / mean}
    return (power * shape * (x**power / mean - 1) + 1) / x, parameters
