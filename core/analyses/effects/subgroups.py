"""A treatment's effect within subgroups, and whether it differs between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import sparse

from core import levels
from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined
from core.analyses.effects.anova import TermTester, TestChoice
from core.analyses.linear.contrasts import contrast_weights
from core.analyses.linear.estimates import Estimates
from core.analyses.linear.fixed_part import FixedBlock
from core.analyses.linear.hypotheses import hypotheses
from core.analyses.linear.reference_grid import ReferenceGrid, Value, factor_of
from core.analyses.regressions import (
    complete_frame,
    frequencies_of,
    is_regression,
    regression_of,
    require_predictors,
    spec_of,
)
from core.arrays import Vector
from core.data import Data, Schema
from core.errors import FitError, InputError, blaming
from core.formula.evaluate import Evaluator, check_expression
from core.formula.frame import ModelFrame
from core.formula.parser import parse_expression
from core.formula.tree import Name, Node
from core.formula.writing import backticked, written
from core.likelihoods.family import COUNTS
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.checks.variables import columns_in
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.numerics.wald import ratio_columns
from core.plots.fields import Axis
from core.plots.marks import intervals
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, FormulaText, Source
from core.terms.parametric import Parametric

_MOST_LEVELS, _DERIVED = 50, "(subgroup)"


class SubgroupsAnalysis(AnalysisSpec):
    """Adds each grouping and its interaction with the treatment to the model in turn, for a forest plot."""

    title = "Subgroups"
    sources = (
        Source(
            "R. Wang, S. W. Lagakos, J. H. Ware, D. J. Hunter and J. M. Drazen",
            "Statistics in medicine: reporting of subgroup analyses in clinical trials",
            2007,
        ),
    )
    needs = frozenset(["contrasts", "refit"])

    kind: Literal["subgroups"]
    treatment: ColumnName
    """A term of the model. Each level is compared with its reference; a number's effect is that of one unit."""
    by: list[FormulaText] = Field(min_length=1, max_length=50)
    """Each is a column, or an expression like `age >= 65`."""
    test: TestChoice = None
    """Of the interaction, as in the analysis "anova"."""

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return is_regression(fit) and super().applies_to(fit)

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        require_predictors(fits[0], schemas[0], [self.treatment], "treatment")
        with blaming("by"):
            for text in self.by:
                check_expression(node := _grouping(text, list(schemas[0].columns)), schemas[0])
                if self.treatment in columns_in(node):
                    raise InputError(f"'{self.treatment}' is the treatment, so it cannot also define subgroups.")

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        fit, data = regression_of(fits[0]), fits[0].data
        treatment = self._treatment_node(fit)
        parts, tests, warnings = [self._effects(fit, data, None, run).with_columns(subgroup=pl.lit("All"))], [], []
        for done, text in enumerate(self.by):
            run.progress(done / len(self.by), "refitting")
            try:
                effects, test = self._within(fits[0], treatment, _grouping(text, data.frame.columns), run)
            except FitError as error:
                raise type(error)(f"For the subgroups of '{text}': {error.message}", code=error.code) from None
            parts.append(effects.with_columns(subgroup=pl.lit(text), interaction_p_value=test["p_value"].first()))
            tests.append(test.select(pl.lit(text).alias("subgroup"), pl.all()))
        table = joined(parts).select("subgroup", pl.exclude("subgroup"))
        if n_unknown := table["std_error"].null_count():
            message = f"{n_unknown} effects have no interval, as an arm of their subgroup has no rows or no events."
            warnings.append(Notice("not_estimable", message))
        notes = ["Each subgroup's effect comes from one model with the interaction. P-values are not adjusted."]
        tables = {"subgroups": table, "interactions": joined(tests)}
        return Result({"n_subgroups": len(self.by)}, tables, warnings, notes, plots={"forest": _forest(table)})

    def _treatment_node(self, fit: RegressionFit) -> Node:
        for term in next(fit.predictors.of_type(Parametric))[1].terms:
            variable = term.variables[0] if len(term.variables) == 1 else None
            is_plain = variable and variable.expansion is None and (variable.levels or isinstance(variable.node, Name))
            if variable and is_plain and columns_in(variable.node) == {self.treatment}:
                return variable.node
        raise InputError(f"'{self.treatment}' must be a term of the main formula by itself, as a factor or a number.")

    def _within(
        self, original: FinishedFit, treatment: Node, grouping: Node, run: Run
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        data, spec = original.data, spec_of(original)
        values = Evaluator(data).column(grouping)
        if not 2 <= (count := values.drop_nulls().n_unique()) <= _MOST_LEVELS:
            raise InputError(
                f"There are {count:,} levels, and 2 to {_MOST_LEVELS} are needed. Try cut() or a comparison."
            )
        name = grouping.name if isinstance(grouping, Name) else _DERIVED
        data = replace(data, frame=data.frame.with_columns(values.alias(name)))
        # Two values need no factor(), and a model that has the column then keeps one term for it.
        is_plain = count == 2 or levels.is_text(values.dtype)
        group = backticked(name) if is_plain else f"factor({backticked(name)})"
        spec = spec.model_copy(update={"formula": f"{spec.formula} + {group} + {written(treatment)}:{group}"})
        fit = spec.fit(data, run.inner()).fitted
        if not isinstance(fit, RegressionFit):
            raise InputError("The refit is not a regression.")
        tester, pair = TermTester(fit, spec, data, self.test), {treatment, parse_expression(group)}
        found = hypotheses(tester.groups()[0], marginal=True)
        test = tester.test(next(each for each in found if {variable.node for variable in each.term.variables} == pair))
        return self._effects(fit, data, name, run), tidy(**{key: [value] for key, value in test._asdict().items()})

    def _effects(self, fit: RegressionFit, data: Data, by: str | None, run: Run) -> pl.DataFrame:
        frame, frequencies = complete_frame(fit, data), frequencies_of(fit, data)
        block, arms = FixedBlock.all_of(fit, frame)[0], factor_of(fit, frame, self.treatment)
        at: dict[str, list[Value]] = {}
        if arms is None:
            centre = float(frame.numbers(Name(self.treatment, backticked=True)).mean())
            at[self.treatment] = [centre - 0.5, centre + 0.5]
        grid = ReferenceGrid(block, [self.treatment, *([by] if by else [])], at, "proportional", frequencies)
        labels = grid.margins[self.treatment].labels
        names, weights = contrast_weights("control", labels, self._reference(block, labels))
        groups = grid.margins[by].labels if by else ["All"]
        means = grid.means().combined(sparse.csr_array(np.kron(np.eye(len(groups)), weights)))
        columns = Estimates.of(block, means, "model").columns(run.level)
        codes = grid.margins[by].codes if by else None
        counts = _counts(fit, frame, frequencies, np.zeros(len(frame), np.intp) if codes is None else codes)
        return tidy(
            level=np.repeat(groups, len(names)).tolist(),
            contrast=(names if arms else ["+1"]) * len(groups),
            **{name: np.repeat(each, len(names)) for name, each in counts.items()},
            **columns,
            **ratio_columns(columns, fit.outcome.ratio_type(block.parameter)),
        )

    def _reference(self, block: FixedBlock, labels: list[str]) -> str:
        """The model's own reference level, which factor(x, ref=...) may have moved."""
        node = self._treatment_node(block.fit)
        first = next(each.levels for term in block.term.terms for each in term.variables if each.node == node)
        return first[0] if first and first[0] in labels else labels[0]


def _grouping(text: str, columns: list[str]) -> Node:
    return Name(text, backticked=True) if text in columns else parse_expression(text)


def _counts(fit: RegressionFit, frame: ModelFrame, frequencies: Vector | None, groups: Vector) -> dict[str, Vector]:
    """Each group's observations, and its events where the response has any."""
    sizes, outcome = np.ones(len(frame)) if frequencies is None else frequencies, fit.outcome
    events = np.full(len(frame), np.nan)
    if isinstance(outcome, FamilyOutcome) and (outcome.family.has_trials or outcome.family.support is COUNTS):
        response = outcome.reader.read(outcome.family, frame, fit.rows.weights_of(frame))[0]
        sizes = sizes * response.get("trials", 1)
        events = sizes * response["y"]
    elif isinstance(reader := _survival_reader(outcome), SurvivalReader):
        events = sizes * (reader.read(frame, signed=True).cause == 1)
    return {"n": np.bincount(groups, sizes), "events": np.round(np.bincount(groups, events), 6)}


def _survival_reader(outcome: object) -> object:
    reader = getattr(outcome, "reader", None)
    return getattr(reader, "spells", reader)


def _forest(table: pl.DataFrame) -> VegaLite:
    is_overall, has_events = pl.col("subgroup") == "All", table["events"].is_not_null().any()
    size = pl.format(
        "{}/{}" if has_events else "n = {}",
        *(pl.col(name).round().cast(pl.Int64) for name in ["events"] * has_events + ["n"]),
    )
    name = pl.when(is_overall).then(pl.lit("All")).otherwise(pl.format("{}: {}", "subgroup", "level"))
    shown = table.with_columns(label=pl.format("{} ({})", name, size))
    group = Axis("contrast", "Contrast") if table["contrast"].n_unique() > 1 else None
    label, title = Axis("label", "Subgroup (events/size)" if has_events else "Subgroup"), "Effect in each subgroup"
    if "ratio" not in table:
        return intervals(shown, label, Axis("estimate", "Effect"), group=group, reference=0, title=title)
    ratio = Axis("ratio", f"{table['ratio_type'][0].capitalize()} ratio", log=True)
    shown = shown.filter(pl.col("std_error").is_not_null())
    return intervals(shown, label, ratio, ends=("ratio_lower", "ratio_upper"), group=group, reference=1, title=title)
