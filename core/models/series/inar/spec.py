"""The request for an integer autoregression in a random environment."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import FitError, InputError, NotConvergedError, quoted
from core.estimators.gradient_fit import Maximum, best_maximum, jacobian
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.columns import check_numbers, counts_of
from core.models.kind import ModelSpec
from core.models.series.forecasts import PATHS, forecast_table, series_plot
from core.models.series.inar.model import Inar, InarLikelihood
from core.models.series.serial import autocorrelation_check
from core.models.series.timeline import Ordered, Timeline, check_order
from core.models.states import membership_table, probability_columns
from core.numerics.criteria import information_criteria
from core.numerics.k_means import k_means
from core.numerics.wald import interval
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source

RANDOM_ENVIRONMENTS = Source("P. Laketa", "On random environment integer-valued autoregressive models - a survey", 2019)
_Order = Annotated[int, Field(ge=1, le=6)]
_MOST_STATES, _MOST_COUNT, _MOST_WORK, _STARTS, _STEPS_SHOWN = 6, 10_000, 1e8, 4, 1500


class InarSpec(ModelSpec):
    """Overdispersed counts that carry over from step to step, in an environment that switches their level."""

    title = "Random-environment INAR"
    sources = (RANDOM_ENVIRONMENTS,)
    departures = (
        "The survey finds the environment by clustering the counts, which biases the means apart. By default we treat "
        "it as hidden and sum over it.",
        "Estimates maximise the exact likelihood, where the survey uses Yule-Walker equations within runs.",
        "The survey does not print the innovation's distribution. We use the one that keeps the margins geometric.",
    )

    kind: Literal["inar"]
    response: ColumnName
    states: Annotated[int, Field(ge=1, le=_MOST_STATES)] | None = None
    """How many environments there are, when no column gives them."""
    environment: ColumnName | None = None
    """The column that gives each step's environment. Where it is missing, that is hidden."""
    clustered: bool = False
    """Take the environments from k-means clusters of the counts, as the survey does."""
    order: _Order | Annotated[list[_Order], Field(min_length=1, max_length=_MOST_STATES)] = 1
    """The longest lag: one for all environments, or one for each."""
    growth: Literal["gradual", "at_once"] = "gradual"
    """After a switch, whether the order rises step by step or stays 1 until the full order is possible."""
    thinning: Literal["by_state", "shared"] = "by_state"
    time: ColumnName | None = None
    horizon: Annotated[int, Field(ge=1, le=1000)] | None = None

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "response", [self.response])
        check_order(schema, self.time, environment=self.environment)
        if (self.states is None) == (self.environment is None):
            raise InputError("Give either the number of `states` or the column `environment`.", field="states")
        if self.clustered and self.environment:
            raise InputError("The column gives the environments, so there is nothing to cluster.", field="clustered")
        if self.states:
            self._orders(self.states)

    def _orders(self, count: int) -> list[int]:
        orders = [self.order] * count if isinstance(self.order, int) else self.order
        if len(orders) != count:
            raise InputError(f"'order' needs one number, or one for each of the {count} environments.", field="order")
        return orders

    def fit(self, data: Data, run: Run) -> Result:
        ordered = Ordered.of(data, None, self.time)
        timeline = Timeline.of(ordered, horizon=self.horizon or 0)
        counts = counts_of(ordered.data, Name(self.response), _MOST_COUNT)
        seen = ~np.isnan(counts)
        x, steps, rows = counts[seen], timeline.steps[seen], ordered.data.filter(seen)
        if len(np.unique(x)) < 2:
            raise InputError(f"'{self.response}' has no two different counts, so it shows nothing.", field="response")
        if self.horizon and not seen[-1]:
            raise InputError(
                f"A forecast starts from the last row, where '{self.response}' is missing.", field="horizon"
            )
        environment, labels = self._environment(rows, x, run)
        bounds = np.append(np.flatnonzero(np.diff(steps, prepend=-2) > 1), len(x))
        flags = self.growth == "gradual", self.thinning == "shared", bool((environment < 0).all())
        model = Inar(x, bounds, environment, self._orders(len(labels)), *flags)
        best = self._maximum(model, run)
        likelihood, value = InarLikelihood(model, model.natural(best.coefficients)), best.mode.value
        if (occupancy := likelihood.probabilities.sum(axis=1)).min() < 0.5:
            message = f"The data do not support {model.count} environments: one is empty. Try fewer."
            raise FitError(message, field="states", code="empty_state")
        means, path = likelihood.one_step_means(), likelihood.viterbi()
        tables = _estimates(model, best, run.level)
        tables["state_summary"] = tidy(state=np.arange(1, model.count + 1), label=labels, occupancy=occupancy / len(x))
        if self.horizon:
            paths = model.simulate(
                likelihood.parameters, likelihood.filtered[:, -1], (self.horizon, PATHS), run.generator(2)
            )
            tables["forecast"] = forecast_table(timeline, *paths, run.level)
        tables["states"] = membership_table(rows.rows, np.arange(len(x)), likelihood.probabilities, path)
        tables["observations"] = tidy(row=rows.rows, fitted=means, residual=x - means).sort("row")
        y, expected = np.full((2, steps[-1] + 1), np.nan)
        y[steps], expected[steps] = x, means
        decoded = (
            tidy(x=timeline.times.gather(steps), y=x, g=pl.Series(labels).gather(path)).head(_STEPS_SHOWN).sort("g")
        )
        axes = Axis("x", self.time or "Step"), Axis("y", self.response)
        return Result(
            statistics={
                "n": len(x),
                "n_dropped": len(data) - len(x),
                **information_criteria(value, model.size, len(x)),
            },
            tables=tables,
            warnings=[*ordered.warnings, *self._warnings(tables["coefficients"])],
            notes=[*timeline.notes(), *self._notes(model)],
            likelihood_type="full",
            checks=[
                autocorrelation_check(
                    (y - expected) / (1 + expected), "The residuals", "Raise the order, or try an ingarch."
                )
            ],
            plots={
                "states": marks.points(decoded, *axes, group=Axis("g", "Environment"), title="Environments"),
                "forecast" if self.horizon else "series": series_plot(
                    timeline, y, expected, self.response, tables.get("forecast")
                ),
            },
        )

    def _environment(self, rows: Data, x: Vector, run: Run) -> tuple[Indices, list[str]]:
        if self.environment:
            codes, labels = ModelFrame(rows, []).factor(Name(self.environment))
            if not 0 < len(labels) <= _MOST_STATES:
                message = f"'{self.environment}' has {len(labels):,} values, and it needs 1 to {_MOST_STATES}."
                raise InputError(message, field="environment")
            return codes, labels
        labels = [str(state + 1) for state in range(self.states or 1)]
        if not self.clustered:
            return np.full(len(x), -1), labels
        centres, codes = k_means(x[:, None], len(labels), run.generator(0), tries=5)
        if len(centres) < len(labels):
            raise InputError(f"The counts form only {len(centres)} clusters.", field="states", code="empty_state")
        return codes, labels

    def _maximum(self, model: Inar, run: Run) -> Maximum:
        if len(model.x) - len(model.bounds) < 3 * model.size:
            message = (
                f"There are too few consecutive counts for {model.size} parameters. Lower the order or the states."
            )
            raise InputError(message, code="too_few_rows")
        if model.size * len(model.x) * (model.count * model.longest) ** 2 > _MOST_WORK:
            message = f"{len(model.x):,} counts are too many for this order and number of environments. Lower them."
            raise InputError(message, code="too_large")
        best = best_maximum(model.slopes, _starts(model, run), run.progress)
        if best is None:
            raise NotConvergedError("The fit did not converge. Use fewer environments, or a lower order.")
        return best

    def _notes(self, model: Inar) -> Iterator[str]:
        if len(model.bounds) > 2:
            yield f"The series starts afresh after each of its {len(model.bounds) - 2:,} gaps."
        if self.environment or self.clustered:
            yield "The likelihood is that of the counts and the environments together."

    def _warnings(self, coefficients: pl.DataFrame) -> Iterator[Notice]:
        if self.clustered:
            message = "Clusters of the counts are not their environments, so the means are biased apart."
            yield Notice("clustered_environment", message)
        if (unbounded := coefficients.filter(pl.col("std_error").is_null())).height:
            names = quoted(
                f"{name} (state {state})"
                for state, name in unbounded.select("state", "parameter").unique(maintain_order=True).rows()
            )
            yield Notice(
                "boundary", f"The data leave {names} at the edge of the range or undetermined, so with no error."
            )


def _starts(model: Inar, run: Run) -> Iterator[Vector]:
    if not model.is_ordered:
        yield model.start(np.array([model.x[model.environment == state].mean() for state in range(model.count)]), 0.8)
        return
    for start in range(_STARTS if model.count > 1 else 1):
        generator = run.generator(1, start)
        window = min(len(model.x), 3 + 4 * start)
        local = np.convolve(model.x, np.ones(window) / window, "valid")
        shares = (np.arange(model.count) + generator.uniform(0.2, 0.8, model.count)) / model.count
        yield model.start(np.quantile(local, shares), generator.uniform(0.75, 0.97))


def _estimates(model: Inar, best: Maximum, level: float) -> dict[str, pl.DataFrame]:
    states = range(model.count)
    lags = [(state, order, lag) for state, order in model.mixings for lag in range(order)]
    labels = [(state + 1, name, "(Intercept)") for name in ("mu", "alpha") for state in states]
    labels += [(state + 1, "phi", f"lag {lag + 1} of {order}") for state, order, lag in lags]

    def reported(free: Matrix) -> Matrix:
        own = model.natural(free)
        mixing = [own.lags[..., state, order - 1, lag, None] for state, order, lag in lags]
        return np.concatenate([own.means, own.thinning, *mixing, own.moves.reshape(*free.shape[:-1], -1)], axis=-1)

    values, moves = np.split(reported(best.coefficients), [len(labels)])
    errors, move_errors = np.split(best.standard_errors(jacobian(reported, best.coefficients)), [len(labels)])
    # A thinning at its upper limit would otherwise seem as well known as the means that set the limit.
    is_at_limit = np.isnan(best.standard_errors(np.eye(model.size)[model.thinning_places]))
    errors[model.count : 2 * model.count][is_at_limit] = np.nan
    columns = {"estimate": values, **probability_columns(values, errors, level), "std_error": errors}
    logs = interval(np.log(values[: model.count]), (errors / values)[: model.count], level)
    for end in ("lower", "upper"):
        columns[end][: model.count] = np.exp(logs[end])
    names = dict(zip(("state", "parameter", "term"), map(list, zip(*labels, strict=True)), strict=True))
    origin, target = np.indices((model.count, model.count)).reshape(2, -1) + 1
    return {
        "coefficients": tidy(**names, **columns).sort("state", maintain_order=True),
        "transitions": tidy(
            **{"from": origin}, to=target, probability=moves, **probability_columns(moves, move_errors, level)
        ),
    }
