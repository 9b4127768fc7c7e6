"""A count series with its covariates, and what any INGARCH fit reports of it."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl
from scipy import special, stats

from core.arrays import Matrix, Vector
from core.errors import InputError, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.models.columns import PlainFormula, Whitening, columns_in, counts_of
from core.models.regression.outcomes.family import quantile_residuals
from core.models.series.forecasts import forecast_table, series_plot
from core.models.series.ingarch.model import Ingarch
from core.models.series.serial import SURPRISING, autocorrelation_check
from core.models.series.timeline import Timeline
from core.progress import Run
from core.result import Check, Notice, Result, tidy


@dataclass(frozen=True, eq=False)
class CountSeries:
    timeline: Timeline
    name: str
    y: Vector
    """At each step up to the last row; NaN where missing."""
    terms: list[str]
    covariates: Matrix
    whitening: Whitening
    warnings: list[Notice]

    @classmethod
    def of(cls, formula: PlainFormula, timeline: Timeline) -> "CountSeries":
        response, variables = cast("Node", formula.response), formula.request.variables
        y = timeline.spread(counts_of(timeline.data, response))[: timeline.n_steps - timeline.horizon]
        if len(np.unique(y[~np.isnan(y)])) < 2:
            raise InputError(f"'{response.text}' has no two different counts, so it shows nothing.", field="formula")
        steps, held = timeline.covariates(columns_in(variables, timeline.data))
        if held:
            message = (
                f"{quoted(held)} must be known at every step, also at skipped times and within the horizon. Add rows "
                "with it and with no count, and such rows get one-step means; or derive the terms from `time`."
            )
            raise InputError(message, field="formula")
        frame = ModelFrame(steps, variables)
        steps.require(frame.kept, "Every term of the formula must be known")
        terms, values, aliased = formula.columns(frame)
        whitening = Whitening.of(values[: len(y)])
        return cls(
            timeline, response.text, y, terms, whitening(values), whitening, [*timeline.ordered.warnings, *aliased]
        )

    @property
    def n(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.y)))

    def labels(self, model: Ingarch) -> dict[str, list[str]]:
        lags = [
            *(f"past_mean[{lag + 1}]" for lag in range(model.p)),
            *(f"past_count[{lag + 1}]" for lag in range(model.q)),
        ]
        terms = ["(Intercept)", *lags, *self.terms]
        extra = int(model.is_dispersed)
        return {"parameter": ["mu"] * len(terms) + ["sigma"] * extra, "term": terms + ["(Intercept)"] * extra}

    def restored(self, model: Ingarch, natural: Matrix) -> Matrix:
        """With the covariates in the user's units."""
        restored, own = natural.copy(), slice(1 + model.p + model.q, model.size - model.is_dispersed)
        restored[..., own] = natural[..., own] @ self.whitening.basis.T
        restored[..., 0] -= restored[..., own] @ self.whitening.centre
        return restored

    def result(
        self,
        model: Ingarch,
        natural: Vector,
        tables: dict[str, pl.DataFrame],
        paths: tuple[Matrix, Matrix] | None,
        run: Run,
    ) -> Result:
        timeline, means = self.timeline, model.means(natural)
        sigma = math.exp(natural[-1]) if model.is_dispersed else 0.0
        distribution = stats.nbinom(1 / sigma, 1 / (1 + sigma * means)) if sigma > 1e-8 else stats.poisson(means)
        scores = quantile_residuals(distribution, self.y, run.generator(4), discrete=True)
        columns = {"fitted": means, "residual": self.y - means, "quantile_residual": scores}
        observations = tidy(row=timeline.data.rows, **{name: each[timeline.steps] for name, each in columns.items()})
        forecast = None if paths is None else forecast_table(timeline, *paths, run.level)
        serial = autocorrelation_check(scores, "The quantile residuals", "Raise the order, or add seasonal terms.")
        return Result(
            statistics={},
            tables={
                **tables,
                **({} if forecast is None else {"forecast": forecast}),
                "observations": observations.sort("row"),
            },
            notes=timeline.notes(),
            checks=[serial, *([] if model.is_dispersed else [_dispersion_check(self.y, means)])],
            plots={"forecast" if paths else "series": series_plot(timeline, self.y, means, self.name, forecast)},
        )


def _dispersion_check(y: Vector, means: Vector) -> Check:
    """The score test of Dean and Lawless (1989)."""
    y, means = y[~np.isnan(y)], means[~np.isnan(y)]
    ratio = float(np.mean((y - means) ** 2 / means))
    p_value = float(special.ndtr(-np.sum((y - means) ** 2 - y) / np.sqrt(2 * means @ means)))
    message = f"The counts vary {ratio:.2f} times as much as Poisson ones."
    if p_value > SURPRISING:
        return Check("dispersion", "ok", message, ratio, p_value)
    return Check(
        "dispersion", "warning", f"{message} Errors and bands are too narrow: use negative_binomial.", ratio, p_value
    )
