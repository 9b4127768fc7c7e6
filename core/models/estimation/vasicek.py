"""The request for the drift of a fractional Vasicek model."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.models.columns import check_numbers
from core.models.estimation import drift
from core.models.estimation.path import EvenPath
from core.models.kind import ModelSpec
from core.models.processes.vasicek import FRACTIONAL_VASICEK, MOST_DECAY_A_STEP, Hurst, Level, Rate, VasicekPathsSpec
from core.models.series.timeline import check_order
from core.numerics.monte_carlo import central, replicated
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName

_TERMS = ["alpha", "beta", "mean", "hurst", "volatility"]
_IS_LOGGED = np.array([False, True, False, False, True])
_COARSE_STEP, _FEWEST_RETURNS = 0.3, 20


class FractionalVasicekSpec(ModelSpec):
    """Estimates dX = (alpha - beta X) dt + volatility dB from one path, where B is a fractional Brownian motion."""

    title = "Fractional Vasicek model"
    sources = (FRACTIONAL_VASICEK,)
    departures = (
        "The paper takes the Hurst index and the volatility as known. Those not given come from second differences.",
        "Its least squares and likelihood estimators need a continuous record. We solve the equation of the first, "
        "whose stochastic integral depends on beta, and maximise the likelihood of the discrete changes.",
        "Intervals come from a parametric bootstrap, which covers an estimated index too, and not from its limits.",
    )

    kind: Literal["fractional_vasicek"]
    response: ColumnName
    time: ColumnName | None = None
    """In equal steps. Dates count in days."""
    step: Rate | None = None
    """The time between rows: by default that of `time`, or 1."""
    hurst: Hurst | None = None
    volatility: Rate | None = None
    alpha: Level | None = None
    """If it is known."""
    beta: Rate | None = None
    """If it is known."""
    replicates: Annotated[int, Field(ge=0, le=10_000)] = 199

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "response", [self.response])
        check_order(schema, self.time)
        if self.alpha is not None and self.beta is not None:
            raise InputError("With both alpha and beta known there is no drift to estimate.", field="beta")
        if 0 < self.replicates < 99:
            raise InputError("Intervals need at least 99 replicates; 0 leaves them out.", field="replicates")

    def fit(self, data: Data, run: Run) -> Result:
        path = EvenPath.of(data, [self.response], self.time, fewest=50)
        x, step = path.values[:, 0], self.step or path.step
        if np.abs(np.diff(x[:-1], 2)).max() <= 1e-12 * np.abs(x).max():
            raise InputError(f"'{self.response}' is a straight line, with no noise.", field="response")
        estimate = self._estimate(x, step)
        alpha, beta, mean, hurst, volatility = estimate
        if not 0 < beta * step <= MOST_DECAY_A_STEP:
            cause = "does not return to a mean" if beta <= 0 else "forgets its past within a step"
            raise InputError(
                f"'{self.response}' {cause}, so the speed of return cannot be estimated.", field="response"
            )
        warnings, returns = list(path.ordered.warnings), beta * step * len(x)
        if returns < _FEWEST_RETURNS:
            message = f"The path lasts only {returns:.3g} times 1 / beta. Beta is then overestimated, and may be zero."
            warnings.append(Notice("short_path", message))
        if beta * step > _COARSE_STEP and (self.hurst != 0.5 or not self.volatility):
            warnings.append(Notice("coarse_steps", "The steps are long against 1 / beta, which biases the estimates."))
        if self.hurst is None and not 0.01 < hurst < 0.99:
            message = "The Hurst index is at its limit: the path is too smooth, or too noisy, for this model."
            warnings.append(Notice("hurst_at_limit", message))
        by_method = {
            "maximum_likelihood": estimate[:2],
            "least_squares": drift.least_squares(x, step, hurst, volatility),
            "ergodic": drift.ergodic(x, hurst, volatility),
        }
        alphas, betas = np.array(list(by_method.values())).T
        line = marks.lines(
            tidy(time=step * np.arange(len(x)), x=x), Axis("time", "Time since the start"), Axis("x", self.response)
        )
        return Result(
            {"n": len(x), "step": step, "alpha": alpha, "beta": beta, "hurst": hurst, "volatility": volatility},
            {
                "estimates": tidy(term=_TERMS, estimate=estimate, **self._intervals(x, step, estimate, run)),
                "estimators": tidy(method=list(by_method), alpha=alphas, beta=betas),
            },
            warnings,
            ["`estimates` is by maximum likelihood, the only method that uses a known alpha or beta."],
            plots={"path": layer(line, marks.reference_line(y=mean), title="The path and its long-run mean")},
        )

    def _estimate(self, x: Vector, step: float) -> Vector:
        hurst, volatility = drift.roughness(x, step, self.hurst, self.volatility)
        alpha, beta = drift.maximum_likelihood(x, step, hurst, self.alpha, self.beta)
        return np.array([alpha, beta, alpha / beta, hurst, volatility])

    def _intervals(self, x: Vector, step: float, estimate: Vector, run: Run) -> dict[str, Vector]:
        """Basic bootstrap intervals, which allow for bias."""
        if not self.replicates:
            return {}
        truth = {name: value for name, value in zip(_TERMS, estimate, strict=True) if name != "mean"}
        fields = {"kind": "vasicek_paths", "start": x[0], "step": step, "steps": len(x) - 1, **truth}
        model = VasicekPathsSpec.model_construct(None, **fields)

        def draw(generator: np.random.Generator, size: int) -> Matrix:
            return np.array([self._estimate(each, step) for each in model.draw(generator, size)])

        draws = replicated(draw, self.replicates, len(x), run, 5e7)
        # A replicate with no finite speed is kept as an extreme one, as dropping it would narrow the interval.
        speeds = np.clip(np.nan_to_num(draws[:, 1], nan=np.inf), 1e-3 * estimate[1], 1e3 * estimate[1])
        draws[:, 1], draws[:, 2] = speeds, np.nan_to_num(draws[:, 2], nan=estimate[2])
        mirrored = np.divide(estimate**2, draws, out=2 * estimate - draws, where=_IS_LOGGED)
        # The mean's error goes as volatility * span^hurst / beta, all estimated, so it is studentised.
        ratios = estimate[4] / draws[:, 4] * (step * len(x)) ** (estimate[3] - draws[:, 3]) * speeds / estimate[1]
        mirrored[:, 2] = estimate[2] - (draws[:, 2] - estimate[2]) * ratios
        mirrored[:, 0], mirrored[:, 3] = mirrored[:, 1] * mirrored[:, 2], mirrored[:, 3].clip(0, 1)
        is_given = np.array([getattr(self, name, None) is not None for name in _TERMS])
        return {name: np.where(is_given, np.nan, ends) for name, ends in central(mirrored, run.level).items()}
