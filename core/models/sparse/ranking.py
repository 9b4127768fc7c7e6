"""Abilities from paired comparisons, which an adaptive generalised lasso gathers into groups of equals."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import sparse
from scipy.sparse import csgraph

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Name
from core.models.kind import ModelSpec
from core.models.refittable import Refittable
from core.models.regression.fitted import RegressionFit
from core.models.regression.spec import RegressionSpec
from core.plots.fields import Axis
from core.plots.marks import intervals, lines
from core.progress import Run
from core.result import Capability, Prediction, PredictionOptions, PredictionType, Result, tidy
from core.spec import ColumnName, FormulaText, Source
from core.terms.requests import PredictorRequest

_MOST_COMPETITORS = 200
_WON = "(first won)"


def _column(at: int) -> str:
    return f"(ability {at})"


class RankingSpec(ModelSpec):
    """Each row compares two competitors. Its predictor is the first one's ability less the second one's."""

    title = "Ranking from paired comparisons"
    sources = (
        Source(
            "R. Bajons and K. Hornik",
            "Adaptive generalized logistic lasso and its application to rankings in sports",
            2024,
        ),
    )
    departures = (
        "We had only the abstract. We solve by proximal Newton steps on the dual, not by conic programming, and take "
        "the adaptive weights from a ridge fit.",
    )

    kind: Literal["ranking"]
    first: ColumnName
    second: ColumnName
    formula: FormulaText | None = Field(default=None, examples=["home_won ~ 1"])
    """The first one's outcome, and unpenalised terms; the intercept is its advantage. Without one, the first won."""
    family: Literal["binomial", "gaussian", "ordinal"] = "binomial"
    """For a win, a margin, or an outcome that may be a draw."""
    levels: Annotated[list[str | bool | float], Field(min_length=2, max_length=20)] | None = None
    """Of an ordinal outcome, from the first one's worst to its best."""
    weights: ColumnName | None = None
    adaptive: bool = True
    lambda_: Annotated[float, Field(ge=1e-30, le=1e30)] | None = Field(default=None, alias="lambda")
    select: Literal["cv", "cv_1se", "aic", "bic"] | None = None
    """Without `lambda`; "cv" by default."""

    @property
    def has_errors(self) -> bool:
        return False

    def check(self, schema: Schema) -> None:
        for field in ("first", "second"):
            with blaming(field):
                schema.use(getattr(self, field))
        if self.first == self.second:
            raise InputError("'first' and 'second' must be different columns.", field="second")
        if self.lambda_ is not None and self.select:
            raise InputError("'select' only applies without 'lambda'.", field="select")
        if self.formula is None and (self.family != "binomial" or self.levels):
            raise InputError(
                "Without a formula each row is a win, so 'family' and 'levels' do not apply.", field="family"
            )
        if self.formula is not None:
            self._covariates()
            RegressionSpec.model_validate(self._model(self.formula)).check(schema)
        elif self.weights:
            with blaming("weights"):
                schema.use_number(self.weights)

    def fit(self, data: Data, run: Run) -> Result:
        sides = self.sides(data)
        sides.require_rows()
        competitors = sorted({name for side in (self.first, self.second) for name in sides.factor(Name(side))[1]})
        if len(competitors) > _MOST_COMPETITORS:
            message = f"There are {len(competitors):,} competitors, and the limit is {_MOST_COMPETITORS}."
            raise InputError(message, code="too_large")
        first, second = (sides.codes(Name(side), competitors) for side in (self.first, self.second))
        sides.data.require(first != second, f"'{self.first}' and '{self.second}' must differ")
        _require_connected(first, second, competitors)
        result = self._regression(len(competitors)).fit(self.with_contests(data, competitors, balanced=True), run)
        if not isinstance(result.fitted, RegressionFit):
            raise TypeError("A ranking is a regression")
        games = np.bincount(np.concatenate([first, second]))
        tables = _ranking_tables(dict(result.tables), competitors, games)
        plots, ability = dict(result.plots), Axis("ability", "Ability")
        plots["ranking"] = intervals(tables["ranking"], Axis("competitor", ""), ability, ends=None, reference=0)
        if "path" in plots:
            across = Axis("lambda", "Lambda", log=True)
            plots["path"] = lines(tables["path_coefficients"], across, ability, group="competitor", title="Fusion")
        statistics = {name: value for name, value in result.statistics.items() if name != "n_selected"}
        statistics["n_groups"] = tables["ranking"]["rank"].n_unique()
        missing = f"{self.first}' or '{self.second}"
        warnings = [
            replace(each, message=each.message.replace(_column(0), missing))
            for each in result.warnings
            if each.code != "duplicate_columns"
        ]
        fitted = RankingFit(self, competitors, result.fitted)
        return replace(result, statistics=statistics, tables=tables, plots=plots, warnings=warnings, fitted=fitted)

    def sides(self, data: Data) -> ModelFrame:
        return ModelFrame(data, [Name(side, backticked=True) for side in (self.first, self.second)])

    def with_contests(self, data: Data, competitors: list[str], *, balanced: bool = False) -> Data:
        """With a column for each competitor: 1 as the first, -1 as the second.

        Where the first always won, `balanced` turns every other row round, so that both outcomes occur.
        """
        sides = self.sides(data)
        signs = (
            np.where(np.arange(len(sides)) % 2, -1.0, 1.0) if balanced and self.formula is None else np.ones(len(sides))
        )
        values = np.zeros((len(competitors), len(sides)))
        for side, sign in ((self.first, signs), (self.second, -signs)):
            values[sides.codes(Name(side), competitors), np.arange(len(sides))] += sign
        added = {_column(at): own for at, own in enumerate(np.nan_to_num(sides.in_place(values)))}
        # One column is enough to drop a row that lacks a competitor.
        added |= {_column(0): sides.in_place(values[0]), _WON: np.nan_to_num(sides.in_place((signs + 1) / 2))}
        return replace(data, frame=data.frame.with_columns(tidy(**added).get_columns()))

    def _covariates(self) -> list[str]:
        with blaming("formula"):
            request = PredictorRequest(parse_formula(self.formula or "~ 1").right)
        return [":".join(node.text for node in each) for each in request.parametric.interactions]

    def _model(self, formula: str) -> dict[str, object]:
        return {
            "kind": "regression",
            "formula": formula,
            "family": self.family,
            "levels": self.levels,
            "weights": self.weights,
        }

    def _regression(self, count: int) -> RegressionSpec:
        names = [_column(at) for at in range(count)]
        estimator = {
            "type": "penalized",
            "penalty": "generalized_lasso",
            "contrasts": [{one: 1, other: -1} for one, other in combinations(names, 2)],
            "adaptive": self.adaptive,
            "unpenalized": self._covariates() or None,
            "lambda": self.lambda_,
            "select": self.select,
            "path_length": None if self.lambda_ else 40,
        }
        formula = " + ".join([self.formula or f"`{_WON}` ~ 0", *(f"`{name}`" for name in names)])
        return RegressionSpec.model_validate({**self._model(formula), "estimator": estimator})


@dataclass(frozen=True, eq=False)
class RankingFit(Refittable):
    spec: RankingSpec
    competitors: list[str]
    regression: RegressionFit

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset(["refit", "predict", "log_score"])

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return tuple(each for each in self.regression.prediction_types if each != "terms")

    @property
    def frequency_column(self) -> str | None:
        return None if self.spec.family == "gaussian" else self.spec.weights

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        return self.regression.predict(self.spec.with_contests(data, self.competitors), options)

    def log_score(self, data: Data) -> Vector:
        return self.regression.log_score(self.spec.with_contests(data, self.competitors))


def _require_connected(first: Indices, second: Indices, competitors: list[str]) -> None:
    met = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(len(competitors),) * 2)
    count, parts = csgraph.connected_components(met, directed=False)
    if count > 1:
        apart = quoted(competitors[at] for at in np.flatnonzero(parts == np.bincount(parts).argmin()))
        message = f"No chain of comparisons links {apart} to the others, so they cannot be ranked together."
        raise InputError(f"{message} Rank each part with a subset.", code="not_identified")


def _ranking_tables(tables: dict[str, pl.DataFrame], competitors: list[str], games: Indices) -> dict[str, pl.DataFrame]:
    """Abilities sum to 0, and equal ones share a rank."""
    names = {_column(at): name for at, name in enumerate(competitors)}
    is_ability = pl.col("term").is_in(list(names))
    abilities = tables["coefficients"].filter(is_ability)["estimate"].to_numpy()
    order = np.argsort(-abilities, kind="stable")
    is_new = np.append(True, -np.diff(abilities[order]) > 1e-7 * np.abs(abilities).max())
    ranks = np.maximum.accumulate(np.where(is_new, np.arange(len(order)), 0))
    is_tied = ranks[-1] == 0
    tables["ranking"] = tidy(
        rank=ranks + 1,
        competitor=pl.Series(competitors).gather(order),
        ability=0.0 if is_tied else abilities[order][ranks] - abilities.mean(),
        comparisons=games[order],
    )
    tables["coefficients"] = tables["coefficients"].filter(~is_ability)
    if "path_coefficients" in tables:
        centred = pl.col("estimate") - pl.col("estimate").sum().over("lambda") / len(competitors)
        path = tables["path_coefficients"].filter(is_ability)
        tables["path_coefficients"] = path.select("lambda", competitor=pl.col("term").replace(names), ability=centred)
    return {"ranking": tables.pop("ranking"), **tables}
