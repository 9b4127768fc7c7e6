"""The request for an INGARCH model of a count series."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, NotConvergedError, blaming, quoted
from core.estimators.gradient_fit import best_maximum, jacobian
from core.models.columns import PlainFormula
from core.models.kind import ModelSpec
from core.models.series.forecasts import PATHS
from core.models.series.ingarch.model import Ingarch
from core.models.series.ingarch.order_selection import (
    PILOT_DRAWS,
    PILOT_RUNS,
    ModelPosterior,
    proposals_for,
    visited_models,
)
from core.models.series.ingarch.series import CountSeries
from core.models.series.timeline import Ordered, Timeline, check_order
from core.numerics.criteria import information_criteria
from core.numerics.mcmc import effective_sample_size, mixing, posterior_columns, r_hat
from core.numerics.wald import wald_columns
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, FormulaText, Source, Spec

ORDER_SELECTION = Source(
    "P. Tsamtsakiri and D. Karlis", "Bayesian model selection for a family of discrete valued time series models", 2019
)
_MOST_WORK = 5e9
_WORTH_CHECKING = 0.01


class IngarchOrder(Spec):
    link: Literal["identity", "log"] = "identity"
    past_means: Annotated[int, Field(ge=0, le=12)] = 1
    """The order p."""
    past_counts: Annotated[int, Field(ge=1, le=60)] = 1
    """The order q."""


_TEN_MODELS = [
    IngarchOrder.model_validate({"link": link, "past_means": p, "past_counts": q})
    for link in ("identity", "log")
    for p, q in ((0, 1), (1, 1), (1, 2), (2, 1), (2, 2))
]


class IngarchSpec(IngarchOrder, ModelSpec):
    """A count series whose mean depends on its own past and on the past counts."""

    title = "INGARCH count series"
    sources = (
        ORDER_SELECTION,
        Source("K. Fokianos, A. Rahbek and D. Tjøstheim", "Poisson autoregression", 2009),
        Source("K. Fokianos and D. Tjøstheim", "Log-linear Poisson autoregression", 2011),
    )
    departures = (
        "The paper gives neither its priors nor its initial values. Ours are uniform over positive coefficients with a "
        "sum under 1 and log-normal for the long-run level, and the series starts from its averages.",
        "Pseudo-priors are t distributions, not normal ones. Model probabilities come from the proposals' importance "
        "weights, which is more exact than the share of visits that is also reported.",
    )

    kind: Literal["ingarch"]
    formula: FormulaText = Field(examples=["cases ~ 1"])
    """The counts, and for the log link any fixed terms."""
    family: Literal["poisson", "negative_binomial"] = "poisson"
    time: ColumnName | None = None
    horizon: Annotated[int, Field(ge=1, le=1000)] | None = None
    method: Literal["ml", "bayesian"] = "ml"
    candidates: Annotated[list[IngarchOrder], Field(min_length=1, max_length=30)] | None = None
    """For "bayesian", the models to weigh. By default the order that is given, or else ten of up to (2,2)."""
    draws: Annotated[int, Field(ge=200, le=50_000)] | None = None
    """For "bayesian": in each of four chains of each model; 1,500 by default."""

    def _formula(self) -> PlainFormula:
        with blaming("formula"):
            return PlainFormula.of(self.formula, has_response=True)

    def _orders(self) -> list[IngarchOrder]:
        own = [name for name, field in IngarchOrder.model_fields.items() if name in self.model_fields_set]
        if self.candidates and own:
            raise InputError(f"Give '{own[0]}' in each of `candidates`, or leave those out.", field=own[0])
        if self.method == "ml" or own:
            return [self]
        has_terms = bool(self._formula().request.variables)
        return self.candidates or [each for each in _TEN_MODELS if each.link == "log" or not has_terms]

    def check(self, schema: Schema) -> None:
        check_order(schema, self.time)
        for field in ("candidates", "draws") if self.method == "ml" else ():
            if getattr(self, field):
                raise InputError(f"'{field}' only applies to the method 'bayesian'.", field=field)
        with blaming("formula"):
            self._formula().check(schema)
        orders = [(each.link, each.past_means, each.past_counts) for each in self._orders()]
        if len(set(orders)) < len(orders):
            raise InputError("A model is listed twice. Keep one.", field="candidates")
        if self._formula().request.variables and any(link != "log" for link, _, _ in orders):
            raise InputError("Covariates need the link 'log', which keeps the mean positive.", field="link")

    def fit(self, data: Data, run: Run) -> Result:
        series = CountSeries.of(
            self._formula(), Timeline.of(Ordered.of(data, None, self.time), horizon=self.horizon or 0)
        )
        is_dispersed, is_bayesian = self.family != "poisson", self.method == "bayesian"
        models = [
            Ingarch(
                series.y,
                series.covariates,
                is_log := each.link == "log",
                each.past_means,
                each.past_counts,
                is_dispersed,
                is_bayesian or not is_log,
            )
            for each in self._orders()
        ]
        if series.n < 3 * (largest := max(model.size for model in models)):
            message = f"{series.n:,} counts are too few for {largest} parameters. Lower the order."
            raise InputError(message, code="too_few_rows")
        result = (self._by_sampling if is_bayesian else self._by_likelihood)(series, models, run)
        counts = {"n": series.n, "n_dropped": len(data) - len(series.timeline.data)}
        return replace(
            result, statistics=counts | dict(result.statistics), warnings=[*series.warnings, *result.warnings]
        )

    def _by_likelihood(self, series: CountSeries, models: list[Ingarch], run: Run) -> Result:
        model = models[0]
        best = best_maximum(model.slopes, model.starts(), run.progress)
        if best is None:
            raise NotConvergedError("The fit did not converge. Lower the order, or try the other link.")
        natural, value, warnings = model.natural(best.coefficients), best.mode.value, []
        errors = best.standard_errors(
            jacobian(lambda free: series.restored(model, model.natural(free)), best.coefficients)
        )
        table = tidy(**series.labels(model), **wald_columns(series.restored(model, natural), errors, run.level))
        if (unbounded := table.filter(pl.col("std_error").is_null())).height:
            names = quoted(f"{parameter}: {term}" for parameter, term in unbounded.select("parameter", "term").rows())
            message = f"The data leave {names} at the edge of the range or undetermined, so with no error or test."
            warnings.append(Notice("boundary", f"{message} A simpler model fits as well."))
        persistence = float(natural[1 : 1 + model.p + model.q].sum())
        if abs(persistence) > 0.999:
            message = f"The lags' coefficients add up to {persistence:.3f}, so the series has no long-run level."
            warnings.append(Notice("not_stationary", f"{message} A trend, with the log link, may describe it better."))
        paths = model.simulate(np.tile(natural, (PATHS, 1)), run.generator(1)) if self.horizon else None
        statistics = {**information_criteria(value, model.size, series.n), "persistence": persistence}
        return replace(
            series.result(model, natural, {"coefficients": table}, paths, run),
            statistics={**statistics, "iterations": best.mode.iterations},
            warnings=warnings,
            likelihood_type="full",
        )

    def _by_sampling(self, series: CountSeries, models: list[Ingarch], run: Run) -> Result:
        count = proposals_for(self.draws or 1500)
        if (count + PILOT_RUNS * PILOT_DRAWS) * len(series.y) * sum(model.size for model in models) > _MOST_WORK:
            message = f"{len(models)} models of {len(series.y):,} steps are too many to sample."
            raise InputError(f"{message} Use fewer `candidates` or `draws`, or the method 'ml'.", code="too_large")
        posteriors: list[ModelPosterior] = []
        for at, model in enumerate(models):
            inner = replace(run, progress=lambda *_: run.progress(len(posteriors) / len(models), "sampling"))
            posteriors.append(ModelPosterior.of(model, count, inner, run.generator(0, at)))
        evidence = np.array([each.log_evidence for each in posteriors])
        probabilities, best = special.softmax(evidence), int(evidence.argmax())
        draws = [each.draws(run.generator(2, at)) for at, each in enumerate(posteriors)]
        visits = (visited_models(posteriors, run.generator(3))[:, :, None] == np.arange(len(models))).astype(float)
        weighed = tidy(
            model=[model.name for model in models],
            probability=probabilities,
            visits=visits.mean(axis=(0, 1)),
            log_marginal_likelihood=evidence,
            std_error=[each.relative_error for each in posteriors],
            log_bayes_factor=evidence - evidence[best],
            r_hat=r_hat(visits),
            ess=effective_sample_size(visits),
        )
        order = np.argsort(-evidence, kind="stable")
        coefficients = pl.concat(
            tidy(
                model=models[at].name,
                **series.labels(models[at]),
                **posterior_columns(series.restored(models[at], draws[at]), run.level),
            )
            for at in order
        )
        likely = weighed.filter(pl.col("probability") > _WORTH_CHECKING)
        checked = pl.concat(
            each.select("r_hat", "ess") for each in (coefficients.join(likely, "model", how="semi"), likely)
        )
        statistics, check, warnings = mixing(*checked.to_numpy().T)
        paths = _averaged_paths(models, draws, probabilities, run.generator(1)) if self.horizon else None
        tables = {"models": weighed[order], "coefficients": coefficients}
        result = series.result(models[best], draws[best].mean(axis=(0, 1)), tables, paths, run)
        notes = [*result.notes, f"One-step means and checks are those of {models[best].name} at its posterior mean."]
        return replace(result, statistics=statistics, warnings=warnings, notes=notes, checks=[check, *result.checks])


def _averaged_paths(
    models: list[Ingarch], draws: list[Matrix], probabilities: Vector, generator: np.random.Generator
) -> tuple[Matrix, Matrix]:
    """Each path has its own model and parameters, drawn from the posterior."""
    parts = [
        model.simulate(generator.choice(own.reshape(-1, model.size), count), generator)
        for model, own, count in zip(models, draws, generator.multinomial(PATHS, probabilities), strict=True)
        if count
    ]
    return np.hstack([means for means, _ in parts]), np.hstack([counts for _, counts in parts])
