"""Running a boosting task: its stopping iteration, its fit on all rows, and stability selection."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Vector
from core.errors import InputError
from core.estimators.selection.boosting.booster import BoostingTask
from core.estimators.selection.columns import row_weights
from core.estimators.selection.folds import Split, Splitter, mean_and_error, stepper
from core.models.regression.selection.fixed_part import FixedPart
from core.models.regression.selection.paths import path_plot, path_table, with_parameters
from core.models.regression.selection.result import Report
from core.numerics.threads import in_parallel
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.marks import bars, lines, reference_line
from core.progress import Run
from core.result import Notice, VegaLite, tidy
from core.spec import Spec

_SNAPSHOTS = 60
_MOST_BARS = 40
_ITERATION = Axis("iteration", "Iteration")


class StabilitySelection(Spec):
    """How often each learner is among the first `q` chosen on half of the rows (Meinshausen and Bühlmann, 2010)."""

    q: Annotated[int, Field(ge=1, le=1000)] | None = None
    """By default, the most that keeps the expected number of false selections within 1."""
    threshold: Annotated[float, Field(gt=0.5, le=1)] = 0.75
    pairs: Annotated[int, Field(ge=1, le=500)] = 50
    """Of complementary halves (Shah and Samworth, 2013)."""


@dataclass(eq=False)
class BoostingRun:
    task: BoostingTask
    fixed: FixedPart
    run: Run
    report: Report = field(default_factory=Report)

    def stop(self, splits: list[Split], most: int) -> int:
        """The number of iterations with the least held-out risk."""
        step = stepper(self.run.progress, most * (len(splits) + 1), "choosing when to stop")

        def held_out(split: Split) -> tuple[list[float], float]:
            booster = self.task.start(split)
            values = [booster.held_out()]
            for _ in range(most):
                step()
                booster.advance()
                values.append(booster.held_out())
            return values, booster.test_weight

        values, weights = zip(*in_parallel(held_out, splits), strict=True)
        risks, errors = mean_and_error(np.array(values), np.array(weights))
        best = int(risks.argmin())
        self.report.statistics["cv_deviance"] = risks[best]
        table = tidy(iteration=np.arange(most + 1), cv_deviance=risks, cv_std_error=errors)
        self.report.tables["stopping"] = table
        if best == most and risks[most * 9 // 10] - risks[most] > 0.05 * errors[most]:
            message = f"The held-out risk was still falling after {most:,} iterations. Raise 'iterations' or 'step'."
            self.report.warnings.append(Notice("edge_of_path", message))
        if self.run.diagnose:
            banded = table.with_columns(lower=risks - errors, upper=risks + errors)
            curve = lines(banded, _ITERATION, Axis("cv_deviance", "Held-out deviance"), band=("lower", "upper"))
            self.report.plots["stopping"] = layer(curve, reference_line(x=best), title="Held-out risk")
        return best

    def fit(self, iterations: int) -> Vector:
        """The model's coefficients."""
        booster, report = self.task.start(), self.report
        shown = set(np.linspace(0, iterations, _SNAPSHOTS).astype(int).tolist())
        chosen, values, estimates = [], [booster.value], [booster.coefficients()[0]]
        for iteration in range(1, iterations + 1):
            self.run.progress(iteration / iterations, "boosting")
            chosen.append(booster.advance())
            values.append(booster.value)
            if iteration in shown:
                estimates.append(booster.coefficients()[0])
        learners, gains = np.array(chosen, np.intp), np.diff(values)
        risks = -2 * np.array(values[1:]) / row_weights(self.task.likelihood).sum()
        report.statistics["iterations"] = iterations
        report.tables["path"] = tidy(iteration=np.arange(1, iterations + 1), **self._labels(learners), deviance=risks)
        df = np.array([*np.ones(len(self.task.columns)), *(block.df for block in booster.learners.blocks)])
        used, counts = np.unique(learners, return_counts=True)
        reductions = np.bincount(learners, gains, len(df))[used].astype(float)
        report.tables["importance"] = importance = tidy(
            **self._labels(used),
            df=df[used],
            selections=counts,
            risk_reduction=reductions,
            importance=reductions / max(gains.sum(), 1e-300),
        ).sort("risk_reduction", descending=True, maintain_order=True)
        long = path_table(self.fixed, np.array(estimates), "iteration", np.array(sorted(shown)))
        report.tables["path_coefficients"] = long
        if self.run.diagnose and iterations:
            report.plots["importance"] = _bars(
                importance, Axis("importance", "Share of the fall in risk"), "Importance"
            )
            falling = Axis("deviance", "Training deviance")
            risk = lines(report.tables["path"], _ITERATION, falling, title="The path of the risk")
            report.plots["path"] = path_plot(long, _ITERATION) if len(long) else risk
        return self.fixed.whole(*booster.coefficients())

    def stability(self, options: StabilitySelection, splitter: Splitter, most: int) -> None:
        candidates = np.flatnonzero(
            np.pad(~self.task.columns.is_intercept, (0, len(self.task.blocks)), constant_values=1)
        )
        margin = (2 * options.threshold - 1) * len(candidates)
        wanted = options.q or max(int(np.sqrt(margin)), 1)
        if wanted >= len(candidates):
            message = f"Stability selection needs more learners than q = {wanted}, and there are {len(candidates)}."
            raise InputError(message, field="estimator/stability/q")
        step = stepper(self.run.progress, 2 * options.pairs * most, "stability selection")
        intercepts = set(np.flatnonzero(self.task.columns.is_intercept).tolist())

        def first_chosen(half: Split) -> set[int]:
            booster, chosen = self.task.start(Split(half.train, half.test[:0])), set[int]()
            for _ in range(most):
                step()
                chosen |= {booster.advance()} - intercepts
                if len(chosen) == wanted:
                    break
            return chosen

        halves = [half for pair in range(options.pairs) for half in splitter.folds(2, self.run.generator(1, pair))]
        selections = in_parallel(first_chosen, halves)
        counts = np.bincount([each for chosen in selections for each in chosen], minlength=candidates[-1] + 1)
        shares = counts[candidates] / len(halves)
        table = tidy(**self._labels(candidates), probability=shares, stable=shares >= options.threshold)
        self.report.tables["stability"] = table = table.sort("probability", descending=True, maintain_order=True)
        self.report.statistics |= {"stability_q": wanted, "false_selections_bound": wanted**2 / margin}
        if short := sum(len(chosen) < wanted for chosen in selections):
            message = f"{short} of {len(halves)} halves chose fewer than {wanted} learners in {most:,} iterations."
            self.report.warnings.append(Notice("few_selected", f"{message} The bound holds, with less power."))
        if self.run.diagnose:
            drawn = _bars(table, Axis("probability", "Share of halves", domain=(0, 1)), "Stability selection")
            self.report.plots["stability"] = layer(drawn, reference_line(x=options.threshold))

    def _labels(self, learners: Indices) -> dict[str, pl.Series]:
        parameters, blocks = pl.Series(self.fixed.problem.predictors.parameters), self.task.blocks
        owners = np.append(self.task.columns.predictor, [block.predictor for block in blocks]).astype(np.intp)
        names = pl.Series([*self.fixed.names, *(block.label for block in blocks)], dtype=pl.String)
        return {"parameter": parameters.gather(owners[learners]), "term": names.gather(learners)}


def _bars(table: pl.DataFrame, length: Axis, title: str) -> VegaLite:
    return bars(with_parameters(table.head(_MOST_BARS)), Axis("term", ""), length, horizontal=True, title=title)
