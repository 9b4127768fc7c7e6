"""The request for a linear mixed model whose fixed effects differ between the leaves of a tree."""

from dataclasses import replace
from typing import Annotated, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.columns import ColumnList, PlainFormula, check_numbers, named
from core.models.kind import ModelSpec
from core.models.regression.spec import RegressionSpec
from core.models.samples import row_counts
from core.models.trees.cuts import briefly, described
from core.models.trees.partition import Branch, Partitioner, Partitioning
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Fitted, Notice, PredictionOptions, Result, tidy
from core.spec import ColumnName, FormulaText, Probability, Source
from core.terms.fixed import INTERCEPT

FRAILTY_SCORES = Source(
    "M. Sayari, J. Durrand, C. Taylor, J. Einbeck, E. Kharatikoopaei, J. Craig and N. Griffiths",
    "Using linear mixed models to compare a self-assessed frailty score with clinician assessed scores in patients "
    "approaching major surgery",
    2024,
)
_MOST_ROUNDS, _MOST_COLUMNS, _MOST_LEVELS, _MOST_CELLS, _ROWS_A_PARAMETER = 10, 20, 100, 2e8, 10


class MixedTreeSpec(ModelSpec):
    """Finds subgroups with their own fixed effects, under random effects that all of them share."""

    title = "Mixed-model tree"
    sources = (
        FRAILTY_SCORES,
        Source(
            "M. Fokkema, N. Smits, A. Zeileis and others",
            "Detecting treatment-subgroup interactions in clustered data with generalized linear mixed-effects model "
            "trees",
            2018,
        ),
    )
    departures = (
        "A variable that is constant within groups is tested on the groups' summed scores, so that repeated rows do "
        "not count as independent. The p-value of the largest statistic is simulated over at most 19 cuts.",
        "The alternation starts from the mixed model with no split. Only Gaussian responses are offered.",
    )

    kind: Literal["mixed_tree"]
    formula: FormulaText
    """The fixed effects of each leaf."""
    group: ColumnName
    """Its levels have random intercepts."""
    slopes: Annotated[list[ColumnName], Field(max_length=3)] = Field(default=[])
    """Columns with random slopes too."""
    partition: ColumnList
    """The variables that may split the tree."""
    significance: Probability = 0.05
    """For a node's tests together, by Bonferroni's rule."""
    smallest_leaf: Annotated[int, Field(ge=2, le=10**7)] | None = None
    """By default ten rows for each fixed effect."""
    depth: Annotated[int, Field(ge=1, le=6)] = 4

    def check(self, schema: Schema) -> None:
        with blaming("formula"):
            formula = PlainFormula.of(self.formula, has_response=True)
            formula.check(schema)
        check_numbers(schema, "slopes", self.slopes)
        with blaming("group"):
            schema.use(self.group)
        with blaming("partition"):
            for name in self.partition:
                if schema.use(name).type in ("date", "datetime"):
                    raise InputError(f"'{name}' holds dates. Derive a number from it to split by.")
                if name == self.group or Name(name) == formula.response:
                    raise InputError(f"'{name}' is the response or the group, so it cannot split the tree.")

    def fit(self, data: Data, run: Run) -> Result:
        formula = PlainFormula.of(self.formula, has_response=True)
        response = [node for node in [formula.response] if node]
        others = named([self.group, *self.slopes, *self.partition])
        frame = ModelFrame(data, [*response, *formula.request.variables, *others])
        frame.require_rows()
        (names, columns, aliased), y, groups = (
            formula.columns(frame),
            frame.numbers(response[0]),
            frame.factor(others[0]),
        )
        x, names = np.column_stack([np.ones(len(y)), columns]), [INTERCEPT, *names]
        if len(names) > _MOST_COLUMNS or x.size * 2**self.depth > _MOST_CELLS:
            message = f"The model is too large: it takes {_MOST_COLUMNS} fixed effects at most. Lower them, or `depth`."
            raise InputError(message, field="formula", code="too_large")
        if not 2 <= len(groups[1]) <= len(y) / (1.01 + len(self.slopes)):
            raise InputError(f"'{self.group}' needs several groups, with more rows than random effects.", field="group")
        variables = [_partitioner(frame, name, groups[0]) for name in self.partition]
        smallest = self.smallest_leaf or _ROWS_A_PARAMETER * len(names)
        search = Partitioning(x / np.linalg.norm(x, axis=0), variables, self.significance, smallest, self.depth, run)
        root, warnings = Branch(np.arange(len(y))), [*frame.warnings, *aliased]
        leaves, seen = [root], [[root.rules]]
        model, fitted, random = self._mixed_model(frame, y, x, leaves, run)
        for _ in range(_MOST_ROUNDS):
            tests: list[tuple[Branch, str, float, float, bool]] = []
            grown = search.grow(y - random, root, tests)
            if (rules := [leaf.rules for leaf in grown]) != seen[-1]:
                leaves = grown
                model, fitted, random = self._mixed_model(frame, y, x, leaves, run)
            if rules in seen:
                break
            seen.append(rules)
        if rules != seen[-1] or len(seen) > _MOST_ROUNDS:
            warnings.append(Notice("not_settled", "The tree and the random effects keep changing each other."))
        if untested := [name for name in self.partition if all(test[1] != name for test in tests)]:
            message = f"{quoted(untested)} could not be tested: too few rows, groups or distinct values."
            warnings.append(Notice("not_tested", message))
        tables = self._tables(model, names, leaves)
        tables["tests"] = pl.DataFrame(
            [(described(branch.rules), *rest) for branch, *rest in tests],
            {"subgroup": str, "variable": str, "statistic": float, "p_value": float, "is_split": bool},
            orient="row",
        )
        leaf = np.empty(len(y), int)
        for at, each in enumerate(leaves):
            leaf[each.rows] = at + 1
        tables["observations"] = tidy(row=frame.data.rows, leaf=leaf, fitted=fitted, residual=y - fitted)
        shown = tables["effects"].with_columns(subgroup=pl.Series(map(briefly, tables["effects"]["subgroup"])))
        axes = Axis("term", "Term"), Axis("estimate", "Estimate")
        plot = marks.intervals(shown, *axes, group=Axis("subgroup", "Leaf"), reference=0, title="Effects in each leaf")
        return Result(
            {**row_counts(frame), "leaves": len(leaves), "groups": len(groups[1]), "rounds": len(seen)},
            tables,
            [*warnings, *(self._renamed(each) for each in model.warnings)],
            ["Intervals take the tree as given, so they overstate the differences between its leaves."],
            plots={"effects": plot},
        )

    def _mixed_model(
        self, frame: ModelFrame, y: Vector, x: Matrix, leaves: list[Branch], run: Run
    ) -> tuple[Result, Vector, Vector]:
        """The fit with each leaf's own columns, its fitted values and their random part."""
        design = np.zeros((len(y), len(leaves), x.shape[1]))
        for at, leaf in enumerate(leaves):
            design[leaf.rows, at] = x[leaf.rows]
        fixed = {f"fixed_{at}": column for at, column in enumerate(design.reshape(len(y), -1).T)}
        slopes = {f"slope_{at}": frame.numbers(node) for at, node in enumerate(named(self.slopes))}
        table = pl.DataFrame({"y": y, "group": frame.factor(named([self.group])[0])[0], **fixed, **slopes})
        text = f"y ~ 0 + {' + '.join(fixed)} + ({' + '.join(['1', *slopes])} | group)"
        model = RegressionSpec(kind="regression", formula=text).fit(Data(table), run.inner())
        fit = cast("Fitted", model.fitted)
        whole, fixed_part = (
            fit.predict(Data(table), PredictionOptions(random_effects=on)).rows["estimate"].to_numpy()
            for on in (True, False)
        )
        return model, whole, whole - fixed_part

    def _renamed(self, notice: Notice) -> Notice:
        if notice.code == "aliased":
            return replace(notice, message="A leaf's rows do not determine all its effects; those are left empty.")
        return replace(notice, message=notice.message.replace("'group'", f"'{self.group}'"))

    def _tables(self, model: Result, names: list[str], leaves: list[Branch]) -> dict[str, pl.DataFrame]:
        summary = tidy(
            leaf=np.arange(len(leaves)) + 1,
            subgroup=[described(leaf.rules) for leaf in leaves],
            n=[len(leaf.rows) for leaf in leaves],
        )
        labels = summary[np.arange(len(leaves)).repeat(len(names))].drop("n").hstack(tidy(term=names * len(leaves)))
        own = {"group": self.group, **{f"slope_{at}": name for at, name in enumerate(self.slopes)}}
        spreads = {
            name: table for name, table in model.tables.items() if name in ("variance_components", "correlations")
        }
        return {
            "leaves": summary,
            "effects": labels.hstack(model.tables["coefficients"].select("estimate", "std_error", "lower", "upper")),
            **{name: table.with_columns(pl.col(pl.String).replace(own)) for name, table in spreads.items()},
        }


def _partitioner(frame: ModelFrame, name: str, groups: Indices) -> Partitioner:
    node = named([name])[0]
    values, labels = frame.factor(node) if frame.is_categorical(node) else (frame.numbers(node), None)
    if labels and len(labels) > _MOST_LEVELS:
        raise InputError(f"'{name}' has over {_MOST_LEVELS} levels. Merge some.", field="partition", code="too_large")
    of_group = np.empty(groups.max() + 1)
    of_group[groups] = values
    return Partitioner(name, values, labels, groups if (of_group[groups] == values).all() else np.arange(len(groups)))
