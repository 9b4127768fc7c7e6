"""Spatial+, simplified spatial+ and restricted regression: remedies for spatial confounding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.tree import Call, Constant, Name
from core.models.kind import ModelSpec
from core.models.regression.family_choice import FamilyChoice
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import Plan, Problem
from core.models.regression.spec import RegressionSpec
from core.models.regression.summary.coefficients import coefficient_table
from core.models.regression.summary.result import fit_by_likelihood
from core.models.spatial.adjusted import SpatialPlusFit, SpatialTrends, restricted
from core.progress import Run
from core.result import Result, tidy
from core.spec import ColumnName, DatasetName, Source
from core.terms.predictors import Predictors
from core.terms.smooths.markov_field import MarkovField, check_neighbours, graph_eigenpairs
from core.terms.smooths.request import OneBasisRequest
from core.terms.smooths.smooth import Smooth

URDANGARIN = Source(
    "A. Urdangarin, T. Goicoa and M. D. Ugarte",
    "Mitigating spatial confounding: a unified approach integrating simplified spatial+ and restricted regression",
    2024,
)
DUPONT = Source("E. Dupont, S. N. Wood and N. H. Augustin", "Spatial+: A novel approach to spatial confounding", 2022)


class SpatialPlusSpec(FamilyChoice, ModelSpec):
    """A regression with a Markov field over regions, on covariates that have lost their large-scale spatial pattern."""

    title = "Spatial confounding"
    sources = (URDANGARIN, DUPONT)
    departures = (
        "The field's variance is estimated by Laplace REML, where Urdangarin, Goicoa and Ugarte integrate over it with "
        "INLA.",
        "Spatial+ uses a reduced-rank Markov field for each covariate, where Dupont, Wood and Augustin use a thin "
        "plate spline. Their paper was not at hand.",
    )

    kind: Literal["spatial_plus"]
    region: ColumnName
    neighbours: DatasetName
    """A table with the columns `region` and `neighbour`."""
    covariates: Annotated[list[ColumnName], Field(min_length=1, max_length=50)]
    """The terms of the formula that may be confounded with space."""
    method: Literal["simplified", "smoothed"] = "simplified"
    """Remove the smoothest eigenvectors outright, or a penalised fit on them, as the original spatial+ does."""
    eigenvectors: Annotated[int, Field(ge=0, le=1999)] | None = None
    """How many, besides the constant. By default a tenth of the regions, or half if smoothed; 0 removes nothing."""
    restricted: bool = False
    """Keep the field orthogonal to the fixed effects."""

    def check(self, schema: Schema) -> None:
        with blaming("region"):
            schema.use(self.region)
        with blaming("neighbours"):
            check_neighbours(self.neighbours, schema)
        self._regression().check(schema)
        plan = self._plan(list(schema.columns))
        plan.check(schema)
        nodes = [*plan.outcome.variables, *(node for request in plan.requests.values() for node in request.variables)]
        uses = Counter(part for node in nodes for part in node.walk() if isinstance(part, Name))
        terms = next(iter(plan.requests.values())).parametric.interactions
        with blaming("covariates"):
            for name in self.covariates:
                schema.use_number(name)
                if uses[Name(name)] != 1 or [term for term in terms if Name(name) in term] != [(Name(name),)]:
                    raise InputError(f"'{name}' must be a plain term of the formula, and appear nowhere else in it.")
        if self.method == "smoothed" and self.eigenvectors == 1:
            raise InputError("The method 'smoothed' needs at least 2 eigenvectors.", field="eigenvectors")

    def fit(self, data: Data, run: Run) -> Result:
        plan = self._plan(data.frame.columns)
        trends, count = self._trends(plan.problem(data), run.inner())
        result, fit = self._fitted(problem := plan.problem(trends.removed(data)), run)
        field = self._field(fit.predictors)[1]
        reported = restricted(fit, problem, field) if self.restricted else fit
        spatial_parts = [tidy(term=name, region=trends.regions, estimate=each) for name, each in trends.values.items()]
        return replace(
            result,
            statistics={**result.statistics, "eigenvectors": count},
            tables={
                **result.tables,
                "coefficients": coefficient_table(reported, run.level),
                "trends": pl.concat(spatial_parts),
            },
            fitted=SpatialPlusFit(self, trends, fit, reported.table("covariance", data, run)),
        )

    def _regression(self) -> RegressionSpec:
        return RegressionSpec(kind="regression", **self.model_dump(include=set(FamilyChoice.model_fields)))

    def _plan(self, columns: Sequence[str]) -> Plan:
        plan = self._regression().plan(columns)
        arguments = (
            Name(self.region, backticked=True),
            Constant("mrf", "mrf"),
            Constant(self.neighbours, self.neighbours),
        )
        field = OneBasisRequest(Call("s", arguments, (None, "bs", "xt")))
        field.may_be_sparse = True
        special = next(iter(plan.requests.values())).special
        if any(request.label == field.label for request in special):
            raise InputError(f"This model adds {field.label} itself. Take it out of the formula.", field="formula")
        special.append(field)
        return plan

    def _fitted(self, problem: Problem, run: Run) -> tuple[Result, RegressionFit]:
        result = fit_by_likelihood(self._regression(), problem, run, restricted=True)
        return result, cast(RegressionFit, result.fitted)

    def _field(self, predictors: Predictors) -> tuple[Smooth, Indices]:
        label, main = f"s({self.region})", predictors.parameters[0]
        return next((term, own) for at, term, own in predictors.of_type(Smooth) if (at, term.label) == (main, label))

    def _trends(self, problem: Problem, run: Run) -> tuple[SpatialTrends, int]:
        field, region = self._field(problem.predictors)[0], Name(self.region, backticked=True)
        basis = cast(MarkovField, field.basis)
        regions = field.categories[0] or []
        codes, n_observed = problem.frame.codes(region, regions), int(np.count_nonzero(basis.counts))
        default = max(1, round(n_observed / 10)) if self.method == "simplified" else min(max(2, n_observed // 2), 1999)
        count = default if self.eigenvectors is None else self.eigenvectors
        if count and count > n_observed - 3:
            message = (
                f"Removing {count} eigenvectors leaves too little of the {n_observed} observed regions. Use fewer."
            )
            raise InputError(message, field="eigenvectors")
        covariates = {name: problem.frame.numbers(Name(name)) for name in self.covariates}
        if not count:
            values = {name: np.zeros(len(regions)) for name in covariates}
        elif self.method == "simplified":
            values = _projected(basis, count, codes, covariates)
        else:
            values = self._smoothed(problem, count, pl.Series(regions), codes, covariates, run)
        for name, x in covariates.items():
            if np.std(x - values[name][codes]) <= 1e-6 * np.std(x):
                message = f"Nothing is left of '{name}' without its spatial trend. Use fewer eigenvectors."
                raise InputError(message, field="eigenvectors")
        return SpatialTrends(region, regions, {name: each - each[codes].mean() for name, each in values.items()}), count

    def _smoothed(
        self, problem: Problem, count: int, regions: pl.Series, codes: Indices, covariates: dict[str, Vector], run: Run
    ) -> dict[str, Vector]:
        """Each covariate's own spatial model, with the working weights of the response's."""
        predictors = self._fitted(problem, run)[1].on_observed_rows(problem.frame.source).predictors
        weights = np.abs(problem.likelihood.information_weights(predictors)[0, 0])
        formula = f'x ~ s(region, bs="mrf", xt="neighbours", k={count + 1})'
        spec, trends = RegressionSpec(kind="regression", formula=formula, weights="w"), {}
        extra = {"neighbours": problem.frame.source.extra[self.neighbours]}
        for name, x in covariates.items():
            fitted = spec.fit(
                Data(pl.DataFrame({"x": x, "region": regions.gather(codes), "w": weights}), extra), run
            ).fitted
            trends[name] = (
                cast(RegressionFit, fitted).on_new_rows(Data(pl.DataFrame({"region": regions}))).predictors[0]
            )
        return trends


def _projected(field: MarkovField, count: int, codes: Indices, covariates: dict[str, Vector]) -> dict[str, Vector]:
    """Least squares on the smoothest eigenvectors, which with one row a region is the orthogonal projection."""
    vectors, roots = graph_eigenpairs(field.adjacency, np.ones(field.size))[1][:, : count + 1], np.sqrt(field.counts)
    sums = np.stack([np.bincount(codes, x, field.size) for x in covariates.values()], axis=1)
    loadings = np.linalg.lstsq(vectors * roots[:, None], sums / np.maximum(roots, 1)[:, None])[0]
    return dict(zip(covariates, (vectors @ loadings).T, strict=True))
