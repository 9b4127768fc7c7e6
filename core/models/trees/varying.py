"""The request for tree-structured varying coefficients."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.likelihoods.family import COUNTS
from core.models.columns import PlainFormula, spreads_of
from core.models.kind import ModelSpec
from core.models.samples import row_counts
from core.models.trees.cuts import binned, briefly, described, threshold_rules
from core.models.trees.varying_search import LARGEST_PREDICTOR, Forest, Solution, Split, TreeFamily
from core.numerics.monte_carlo import central, replicated
from core.numerics.wald import interval
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import FormulaText, Source
from core.terms.fixed import INTERCEPT

VARYING_COEFFICIENTS = Source(
    "N. Spuck, M. Schmid and M. Berger",
    "Confidence intervals for tree-structured varying coefficients based on parametric bootstrap",
    2024,
)
_MOST_WORK = 5e11


class VaryingCoefficientTreeSpec(ModelSpec):
    """A regression whose slopes may each differ between subgroups, with intervals that allow for the search."""

    title = "Tree-structured varying coefficients"
    sources = (
        VARYING_COEFFICIENTS,
        Source("M. Berger, G. Tutz and M. Schmid", "Tree-structured modeling of varying coefficients", 2019),
    )
    departures = (
        "The paper does not state its candidate cuts, most splits or smallest leaf; ours are fields.",
        "For binomial and Poisson responses only the five splits with the largest score statistics are refitted.",
    )

    kind: Literal["varying_coefficient_tree"]
    formula: FormulaText
    """Each of its columns has a tree, in the others."""
    modifiers: FormulaText | None = None
    """Further variables that may split a tree, like `~ age + sex`."""
    family: TreeFamily = "gaussian"
    most_splits: Annotated[int, Field(ge=1, le=30)] = 5
    smallest_leaf: Annotated[int, Field(ge=1, le=10**7)] = 5
    """In rows where the covariate is not zero."""
    cut_points: Annotated[int, Field(ge=1, le=1000)] = 19
    """How many quantiles of a modifier are tried."""
    replicates: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """Of the bootstrap: by default 1,000 for "gaussian" and else 200. With 0 there are no intervals."""

    def _formulas(self) -> list[PlainFormula]:
        with blaming("formula"):
            main = PlainFormula.of(self.formula, has_response=True)
        with blaming("modifiers"):
            others = [PlainFormula.of(self.modifiers, has_response=False)] if self.modifiers else []
            if others and main.response in others[0].request.variables:
                raise InputError("The response cannot be a modifier.")
        return [main, *others]

    def check(self, schema: Schema) -> None:
        for field, formula in zip(("formula", "modifiers"), self._formulas(), strict=False):
            with blaming(field):
                formula.check(schema)
        if 0 < (self.replicates or 0) < 99:
            raise InputError("Intervals need at least 99 replicates; 0 leaves them out.", field="replicates")

    def fit(self, data: Data, run: Run) -> Result:
        formulas = self._formulas()
        response = [node for node in [formulas[0].response] if node]
        frame = ModelFrame(data, [*response, *(node for each in formulas for node in each.request.variables)])
        frame.require_rows()
        y, parts = (
            self._checked(frame, frame.numbers(response[0]), response[0].text),
            [f.columns(frame) for f in formulas],
        )
        names, x, aliased = parts[0]
        modifiers = {name: column for labels, values, _ in parts for name, column in zip(labels, values.T, strict=True)}
        allowed = np.array([[name != modifier for modifier in modifiers] for name in names])
        if not allowed.any():
            raise InputError("A tree needs a covariate and another variable to split it by.", field="formula")
        if len(y) < (fewest := 3 * (len(names) + 1 + self.most_splits)):
            raise InputError(f"With these terms and splits this needs {fewest} rows.", code="too_few_rows")
        bins, cuts = zip(*(binned(column, self.cut_points) for column in modifiers.values()), strict=True)
        forest = Forest(x.T.copy(), np.array(bins), allowed, self.family, self.most_splits, self.smallest_leaf)
        count = (1000 if self.family == "gaussian" else 200) if self.replicates is None else self.replicates
        width = len(names) + self.most_splits + 3
        if (count + 1.0) * (len(y) + width * self.cut_points) * allowed.sum() * width * self.most_splits > _MOST_WORK:
            raise InputError("The search is too large. Use fewer replicates, terms or splits.", code="too_large")
        grown, criteria = forest.grow(y, run.progress)
        splits = grown[: criteria.argmin()]
        design = forest.design(splits)
        fit, df = forest.solve(design, y), len(y) - design.shape[1]
        scale = np.sqrt(fit.deviance / df) if self.family == "gaussian" else 1.0
        mean, variance = forest.moments(fit.predictor)
        errors = scale * np.linalg.norm(np.linalg.inv(np.linalg.qr(design * np.sqrt(variance)[:, None], "r")), axis=1)
        wald = interval(fit.coefficients, errors, run.level, df if self.family == "gaussian" else np.inf)
        ends = dict.fromkeys(("lower", "upper"), np.full(len(errors), np.nan))
        if count:
            ends = central(self._bootstrap(forest, splits, mean, scale, count, run), run.level)
        sides = [threshold_rules(list(modifiers)[each.modifier], cuts[each.modifier][each.cut]) for each in grown]
        (leaves, owners), rules = forest.leaves(splits), _rules(len(names), splits, sides)
        effects = tidy(
            term=[INTERCEPT, *(names[owner] for owner in owners)],
            subgroup=["all", *rules],
            n=np.append(len(y), np.bincount(leaves.ravel())),
            estimate=fit.coefficients,
            **ends,
            naive_lower=wald["lower"],
            naive_upper=wald["upper"],
        )[np.argsort([-1, *owners], kind="stable")]
        path = tidy(
            splits=np.arange(len(criteria)),
            term=[None, *(names[each.covariate] for each in grown)],
            rule=[None, *(side[0] for side in sides)],
            bic=criteria - criteria.min(),
        )
        labels = [f"{term}: {briefly(rule)}" for term, rule in effects[1:].select("term", "subgroup").rows()]
        shown, axes = (
            effects[1:].with_columns(label=pl.Series(labels)),
            (Axis("label", "Subgroup"), Axis("estimate", "Slope")),
        )
        return Result(
            {**row_counts(frame), "splits": len(splits), "deviance": fit.deviance, "replicates": count},
            {
                "effects": effects,
                "path": path,
                "observations": tidy(row=frame.data.rows, fitted=mean, residual=y - mean),
            },
            [
                *frame.warnings,
                *aliased,
                *self._warnings(fit, len(splits), float(((y - mean) ** 2 / variance).sum() / df)),
            ],
            ["`lower` and `upper` allow for the choice of splits. The naive interval does not, and is too short."],
            plots={"effects": marks.intervals(shown, *axes, reference=0, title="Slopes in each subgroup")},
        )

    def _checked(self, frame: ModelFrame, y: Vector, name: str) -> Vector:
        spreads_of(y[:, None], [name])
        if self.family == "binomial":
            frame.data.require((y == 0) | (y == 1), f"'{name}' must be 0 or 1", y)
        if self.family == "poisson":
            frame.data.require(COUNTS.contains(y) & (y < 1e12), f"'{name}' must be a count", y)
        return y

    def _bootstrap(
        self, forest: Forest, splits: list[Split], mean: Vector, scale: float, count: int, run: Run
    ) -> Matrix:
        def draw(generator: np.random.Generator, size: int) -> Matrix:
            shape = (size, len(mean))
            if self.family == "gaussian":
                responses = generator.normal(mean, scale, shape)
            else:
                drawn = generator.poisson(mean, shape) if self.family == "poisson" else generator.random(shape) < mean
                responses = drawn.astype(float)
            return np.array([forest.resampled_effects(splits, y) for y in responses])

        return replicated(draw, count, len(mean) * int(forest.allowed.sum()), run, np.inf)

    def _warnings(self, fit: Solution, n_splits: int, dispersion: float) -> list[Notice]:
        warnings = []
        if n_splits == self.most_splits:
            warnings.append(Notice("too_few_splits", f"All {n_splits} splits allowed were kept. Raise `most_splits`."))
        extreme = {"gaussian": 0, "binomial": np.abs(fit.predictor).max(), "poisson": -fit.predictor.min()}
        if extreme[self.family] > LARGEST_PREDICTOR / 2:
            message = "A subgroup is predicted perfectly, so a slope may be infinite. Raise `smallest_leaf`."
            warnings.append(Notice("separation", message))
        if self.family == "poisson" and dispersion > 1.1 + 3 * np.sqrt(2 / len(fit.predictor)):
            message = f"The counts vary {dispersion:.3g} times as much as the Poisson allows, so splits may be false."
            warnings.append(Notice("overdispersion", message))
        return warnings


def _rules(n_roots: int, splits: list[Split], sides: list[tuple[str, str]]) -> list[str]:
    rules: list[list[str]] = [[] for _ in range(n_roots)]
    for split, (below, above) in zip(splits, sides, strict=False):
        rules.append([*rules[split.leaf], above])
        rules[split.leaf].append(below)
    return [described(each) for each in rules]
