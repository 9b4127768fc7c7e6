"""The request for one-step forecasts that learn as the rows arrive."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy.cluster import vq

from core.arrays import Indices, Matrix
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.columns import ColumnList, PlainFormula, check_numbers, matrix_of, spreads_of
from core.models.kind import ModelSpec
from core.models.series.adaptive.recursions import recent_mean_square, recursive_regression, state_forecasts
from core.models.series.timeline import Ordered, Timeline, check_order
from core.models.states import StateCount
from core.numerics.k_means import k_means
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.style import GREY
from core.progress import Run
from core.result import Check, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source

ADAPTIVE_FORECASTS = Source(
    "F. Miguelez, J. Doncel and M. D. Ugarte",
    "Multivariate forecasting of operational times using hidden Markov models",
    2024,
)
_Forgetting = Annotated[float, Field(ge=0.8, le=1)]
_FEWEST_TRAINING, _MOST_SYMBOLS, _MOST_REGRESSORS, _MOST_ENTRIES = 20, 1000, 200, 5_000_000
_ERROR_MEMORY, _STEPS_SHOWN = 0.99, 150


class AdaptiveForecastSpec(ModelSpec):
    """Forecasts of several responses, one step ahead, from a regression and a chain of states that both adapt."""

    title = "Adaptive input-output forecaster"
    sources = (ADAPTIVE_FORECASTS,)
    departures = (
        "The paper does not say how states are found, or what v(c) is. States are k-means clusters of the training "
        "rows, and v is the forecast of the next state's probabilities.",
        "The paper's variance takes the two forecasts' errors as independent, which makes bands too narrow. It is "
        "reported as independent_std_error, and the bands use the recent errors of the combined forecast.",
        "Responses and covariates are standardised on the training rows, so that starting from P = I has no units.",
    )

    kind: Literal["adaptive_forecast"]
    responses: ColumnList
    states: StateCount
    covariates: FormulaText = "~ 1"
    """Known before each step, for the regression."""
    lags: Annotated[int, Field(ge=0, le=50)] = 1
    """How many past steps' responses join the covariates."""
    symbol: ColumnName | None = None
    """A category, known before each step, on which the transition probabilities depend."""
    signals: ColumnList | None = None
    """The columns whose clusters are the states. By default the responses."""
    time: ColumnName | None = None
    training: Annotated[int, Field(ge=_FEWEST_TRAINING, le=10**9)] | None = None
    """The first rows, which set the states and scales and are not scored. By default a fifth."""
    forgetting: _Forgetting = 0.99
    state_forgetting: _Forgetting = 0.99

    @property
    def has_errors(self) -> bool:
        return False

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "responses", self.responses)
        check_numbers(schema, "signals", self.signals or ())
        check_order(schema, self.time, symbol=self.symbol)
        with blaming("covariates"):
            formula = PlainFormula.of(self.covariates, has_response=False)
            formula.check(schema)
        known = {node.name for each in formula.request.variables for node in each.walk() if isinstance(node, Name)}
        if leaked := (known | {self.symbol or ""}).intersection(self.responses):
            raise InputError(f"'{min(leaked)}' is a response, so it is not known in advance. `lags` adds its past.")

    def fit(self, data: Data, run: Run) -> Result:
        timeline = Timeline.of(Ordered.of(data, None, self.time))
        rows, formula = timeline.data, PlainFormula.of(self.covariates, has_response=False)
        training = self.training or max(len(rows) // 5, _FEWEST_TRAINING)
        if training >= len(rows):
            message = f"{training:,} rows go to training, so {len(rows):,} leave none to forecast."
            raise InputError(message, field="training", code="too_few_rows")
        y, centres, scales = _standardised(rows, self.responses, training)
        frame = ModelFrame(rows, formula.request.variables)
        frame.require_rows()
        terms, covariates, aliased = formula.columns(frame)
        size = 1 + len(terms) + self.lags * len(self.responses)
        if (
            size > _MOST_REGRESSORS
            or timeline.n_steps * max(size, len(self.responses), self.states) > _MOST_ENTRIES * 10
        ):
            raise InputError(f"{size:,} regressors are too many here. Use fewer lags or terms.", code="too_large")
        # A term that is still constant in the training rows keeps the scale that it has later.
        early = covariates[: max(int(frame.kept[:training].sum()), 1)]
        origins, units = (
            early.mean(axis=0),
            np.where(np.ptp(early, axis=0) > 0, early.std(axis=0), covariates.std(axis=0)),
        )
        inputs = timeline.spread(frame.in_place(np.vstack([np.ones(len(frame)), ((covariates - origins) / units).T])))
        states, shares, tables = self._states(timeline, training, run)
        series = np.ascontiguousarray(timeline.spread(y.T).T)
        direct, direct_variance, slopes = recursive_regression(
            np.ascontiguousarray(inputs.T), series, self.lags, self.forgetting
        )
        run.progress(0.6, "forecasting")
        indirect, indirect_variance, _ = recursive_regression(shares, series, 0, self.state_forgetting)
        with np.errstate(invalid="ignore"):
            trust = indirect_variance / (direct_variance + indirect_variance)
        combined = trust * direct + (1 - trust) * indirect
        spread = np.column_stack(
            [recent_mean_square(np.array(errors), _ERROR_MEMORY) for errors in (series - combined).T]
        )
        scored = timeline.steps[training:]
        columns = {
            "observed": series, "estimate": combined, "regression": direct, "by_state": indirect,
            "persistence": np.roll(series, 1, axis=0),
        }  # fmt: skip
        values = {name: (each[scored] * scales + centres).ravel() for name, each in columns.items()}
        errors, independent = ((np.sqrt(each[scored]) * scales).ravel() for each in (spread, trust * direct_variance))
        repeated = np.repeat(np.arange(len(scored)), len(scales))
        forecasts = tidy(row=rows.rows[training:], **timeline.labels(scored))[repeated].hstack(
            tidy(
                response=pl.Series(self.responses).gather(np.tile(np.arange(len(scales)), len(scored))),
                **(interval(values["estimate"], errors, run.level) | values),
                independent_std_error=independent,
            )
        )
        accuracy = _accuracy(forecasts)
        names = [*terms, *(f"lag({name},{lag + 1})" for lag in range(self.lags) for name in self.responses)]
        slopes[1:] /= np.concatenate([units, np.tile(scales, self.lags)])[:, None]
        slopes[0] -= np.concatenate([origins, np.tile(centres, self.lags)]) @ slopes[1:]
        coefficients = tidy(
            response=np.repeat(self.responses, size).tolist(),
            term=["(Intercept)", *names] * len(scales),
            estimate=(slopes * scales + np.eye(size, 1) * centres).T.ravel(),
        )
        decoded = tidy(row=rows.rows, state=states + 1).filter(pl.col("state") > 0).sort("row")
        return Result(
            statistics={"n": len(rows), "n_dropped": len(data) - len(rows), "training": training},
            tables={
                "accuracy": accuracy,
                "coefficients": coefficients,
                **tables,
                "forecasts": forecasts,
                "states": decoded,
            },
            warnings=[*timeline.ordered.warnings, *frame.warnings, *aliased],
            notes=[*timeline.notes(), "The coefficients are those after the last row."],
            checks=_checks(accuracy),
            plots={"forecast": self._plot(forecasts)},
        )

    def _states(self, timeline: Timeline, training: int, run: Run) -> tuple[Indices, Matrix, dict[str, pl.DataFrame]]:
        """Each row's state (-1 if unknown), each step's forecast of it, and their tables."""
        names, rows = self.signals or self.responses, timeline.data
        signals, centres, scales = _standardised(rows, names, training)
        known = np.asarray(~np.isnan(signals).any(axis=1))
        found = k_means(signals[:training][known[:training]], self.states, run.generator(0), tries=5)[0]
        if len(found) < self.states:
            message = f"The training rows form only {len(found)} distinct states. Ask for fewer, or train on more rows."
            raise InputError(message, field="states", code="empty_state")
        states = np.where(known, vq.vq(np.nan_to_num(signals), found)[0], -1)
        symbols, labels = (
            ModelFrame(rows, []).factor(Name(self.symbol)) if self.symbol else (np.zeros(len(rows)), ["all"])
        )
        if not 0 < len(labels) <= _MOST_SYMBOLS:
            raise InputError(
                f"'{self.symbol}' has {len(labels):,} values; it needs 1 to {_MOST_SYMBOLS:,}.", field="symbol"
            )
        by_step = (np.nan_to_num(timeline.spread(each), nan=-1).astype(np.int64) for each in (states, symbols))
        shares, counts = state_forecasts(next(by_step), next(by_step), self.states, len(labels))
        symbol, origin, target = np.indices(counts[:, :-1].shape).reshape(3, -1)
        probabilities = (counts / counts.sum(axis=2, keepdims=True))[:, :-1].ravel()
        transitions = tidy(
            symbol=pl.Series(labels).gather(symbol), **{"from": origin + 1}, to=target + 1, probability=probabilities
        )
        means = tidy(
            state=np.repeat(np.arange(1, self.states + 1), len(names)),
            signal=list(names) * self.states,
            mean=(found * scales + centres).ravel(),
        )
        return states, shares, {"transitions": transitions, "centres": means}

    def _plot(self, forecasts: pl.DataFrame) -> VegaLite:
        panels, time = [], Axis("time", self.time or "Step")
        for name in self.responses[:6]:
            own = forecasts.filter(pl.col("response") == name).tail(_STEPS_SHOWN)
            band = marks.lines(own, time, Axis("estimate", name), band=("lower", "upper"))
            panels.append(layer(band, marks.points(own, time, Axis("observed", name), colour=GREY), title=name))
        return stack(panels, columns=1, title="The latest one-step forecasts")


def _standardised(rows: Data, names: list[str], training: int) -> tuple[Matrix, Matrix, Matrix]:
    values = matrix_of(ModelFrame(rows, []), names)
    early = values[:training][~np.isnan(values[:training]).any(axis=1)]
    if len(early) < _FEWEST_TRAINING / 2:
        raise InputError(f"Only {len(early)} training rows are complete. Train on more rows.", field="training")
    with blaming("training"):
        centres, scales = early.mean(axis=0), spreads_of(early, names)
    return (values - centres) / scales, centres, scales


def _accuracy(forecasts: pl.DataFrame) -> pl.DataFrame:
    """On the rows where every method has a forecast."""
    methods = {"combined": "estimate", "regression": "regression", "by_state": "by_state", "persistence": "persistence"}
    scored, tables = forecasts.drop_nulls(["observed", *methods.values()]), []
    for method, column in methods.items():
        error, covered = pl.col("observed") - pl.col(column), pl.col("observed").is_between("lower", "upper").mean()
        measures = {"n": pl.len().cast(pl.Int64), "mae": error.abs().mean(), "rmse": error.pow(2).mean().sqrt()}
        coverage = covered if method == "combined" else pl.lit(None, pl.Float64)
        tables.append(
            scored.group_by("response", maintain_order=True).agg(method=pl.lit(method), **measures, coverage=coverage)
        )
    return pl.concat(tables)


def _checks(accuracy: pl.DataFrame) -> list[Check]:
    ours, naive = (accuracy.filter(pl.col("method") == name) for name in ("combined", "persistence"))
    checks = []
    for name, ratio in zip(ours["response"], ours["rmse"] / naive["rmse"], strict=True):
        message = f"The forecasts of '{name}' have {ratio:.2f} times the error of repeating the last value."
        checks.append(
            Check("skill", "ok", message, ratio)
            if ratio < 1
            else Check("skill", "warning", f"{message} Try more lags, or other forgetting factors.", ratio)
        )
    return checks
