"""The request for the times at which a series shifts its level."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.columns import check_numbers, named, numbers_of, spreads_of
from core.models.kind import ModelSpec
from core.models.series.outbreaks.episodes import OUTBREAK_DETECTION, episodes
from core.models.series.outbreaks.segmentation import best_cuts, permutation_test, with_masked_cuts
from core.models.series.serial import autocorrelation_check
from core.models.series.timeline import Ordered, check_order
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.style import GREY
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Probability, Source

_MOST_PERMUTED, _MOST_ORIGINS, _MOST_STAGES = 5e8, 5e7, 2e7
_Found = tuple[Indices, pl.DataFrame, dict[str, float]]


class ChangePointSpec(ModelSpec):
    """Finds where a series of independent values shifts its mean."""

    title = "Change points"
    sources = (
        OUTBREAK_DETECTION,
        Source("G. Capizzi and G. Masarotto", "Phase I distribution-free analysis of univariate data", 2013),
    )
    departures = (
        "The paper does not say how the stages' statistics combine. We take the largest after standardising each over "
        "the permutations, and the stage that has it gives the first changes. As a large shift masks smaller "
        "ones, the test is then repeated within each segment.",
        "It gives no penalty for segment neighbourhoods. Ours is 3 log(n) for each change, on the normal likelihood.",
    )

    kind: Literal["change_points"]
    response: ColumnName
    time: ColumnName | None = None
    method: Literal["recursive", "neighbourhood"] = "recursive"
    """Greedy cuts with a permutation test, or the exactly best cuts of each number with a penalty."""
    most_changes: Annotated[int, Field(ge=1, le=500)] | None = None
    """By default one for every 15 values, from 3 to 50."""
    shortest_segment: Annotated[int, Field(ge=1, le=10**7)] = 5
    permutations: Annotated[int, Field(ge=99, le=1_000_000)] | None = None
    """For "recursive". By default 10,000, and down to 1,000 for a long series."""
    false_alarm: Probability | None = None
    """For "recursive": the chance of finding any change when there is none; 0.05 by default."""
    changes: Annotated[int, Field(ge=0, le=500)] | None = None
    """For "neighbourhood": the number of changes, in place of the penalty's choice."""

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "response", [self.response])
        check_order(schema, self.time)
        for field in ("changes",) if self.method == "recursive" else ("permutations", "false_alarm"):
            if getattr(self, field) is not None:
                raise InputError(f"'{field}' does not apply to the method '{self.method}'.", field=field)
        if self.changes is not None and self.most_changes:
            raise InputError("Give either 'changes' or 'most_changes'.", field="changes")

    def fit(self, data: Data, run: Run) -> Result:
        ordered = Ordered.of(data, None, self.time)
        frame = ModelFrame(ordered.data, named([self.response]))
        frame.require_rows()
        y, room = numbers_of(frame.data, Name(self.response)), len(frame) // self.shortest_segment - 1
        if room < (needed := max(self.changes or 0, 1)):
            message = f"{len(y):,} values cannot hold {needed + 1} segments of {self.shortest_segment:,}."
            raise InputError(message, field="shortest_segment", code="too_few_rows")
        scale = float(spreads_of(y[:, None], [self.response])[0])
        most = min(room, self.changes or self.most_changes or max(3, min(50, -(-len(y) // 15))))
        search = self._recursively if self.method == "recursive" else self._exactly
        cuts, stages, statistics = search((y - y.mean()) / scale, scale, most, run)
        times = frame.data.column(self.time) if self.time else pl.Series(np.flatnonzero(frame.kept) + 1)
        firsts, sizes = np.append(0, cuts), np.diff(cuts, prepend=0, append=len(y))
        means = np.add.reduceat(y, firsts) / sizes
        fitted, rows = np.repeat(means, sizes), frame.data.rows
        with np.errstate(all="ignore"):
            spreads = np.sqrt(np.add.reduceat((y - fitted) ** 2, firsts) / (sizes - 1))
        ends = {"start": times.gather(firsts), "end": times.gather(firsts + sizes - 1)}
        segments = tidy(segment=np.arange(1, len(sizes) + 1), **ends, n=sizes, mean=means, sd=spreads)
        changes = tidy(
            row=rows[cuts], time=times.gather(cuts), before=means[:-1], after=means[1:], shift=np.diff(means)
        )
        raised = fitted > y.mean() if len(cuts) else np.zeros(len(y), bool)
        check = autocorrelation_check(y - fitted, "The residuals", "A trend or a slow drift then passes for changes.")
        warnings = [*ordered.warnings, *frame.warnings]
        if check.status == "warning":
            warnings.append(Notice("autocorrelation", check.message))
        if len(cuts) == most < room and self.changes is None:
            warnings.append(Notice("too_few_changes", f"All {most} changes allowed were found. Raise `most_changes`."))
        series, axes = tidy(time=times, y=y, mean=fitted), (Axis("time", self.time or "Step"), Axis("y", self.response))
        levels = marks.lines(series, axes[0], Axis("mean", self.response), step=True)
        return Result(
            statistics={"n": len(y), "n_dropped": len(data) - len(y), "changes": len(cuts), **statistics},
            tables={
                "segments": segments,
                "changes": changes,
                "epidemics": episodes(raised, times, y, y - np.mean(y[~raised])),
                "stages": stages,
                "observations": tidy(row=rows, fitted=fitted, residual=y - fitted).sort("row"),
            },
            warnings=warnings,
            notes=["Only the order of the values counts, so gaps in time are ignored."],
            checks=[check],
            plots={
                "segments": layer(marks.points(series, *axes, colour=GREY), levels, title="Segments and their means")
            },
        )

    def _recursively(self, x: Vector, scale: float, most: int, run: Run) -> _Found:
        count, alarm = self.permutations or int(np.clip(10_000_000 // len(x), 1000, 10_000)), self.false_alarm or 0.05
        if count * len(x) > _MOST_PERMUTED or count * most > _MOST_STAGES:
            message = f"{count:,} permutations of {len(x):,} values are too many. Use fewer."
            raise InputError(message, field="permutations", code="too_large")
        if alarm * (count + 1) < 1:
            message = f"With {count:,} permutations no p-value reaches {alarm:g}. Use more."
            raise InputError(message, field="permutations")
        cuts, totals, scores, p_value = permutation_test(x, most, self.shortest_segment, count, run)
        stages = tidy(changes=np.arange(1, len(cuts) + 1), statistic=totals * scale**2, standardised=scores)
        chosen = np.sort(cuts[: scores.argmax() + 1 if p_value <= alarm else 0])
        if len(chosen):
            chosen = with_masked_cuts(x, chosen, most, self.shortest_segment, alarm, run)
        return chosen, stages, {"statistic": scores.max(), "p_value": p_value, "permutations": count}

    def _exactly(self, x: Vector, scale: float, most: int, run: Run) -> _Found:
        if most * len(x) > _MOST_ORIGINS:
            message = f"{most} changes in {len(x):,} values are too many. Lower that, or use the method 'recursive'."
            raise InputError(message, field="most_changes", code="too_large")
        found, squares = best_cuts(x, most, self.shortest_segment, run), np.empty(most + 1)
        for count, cuts in enumerate(found):
            sizes = np.diff(cuts, prepend=0, append=len(x))
            squares[count] = np.square(x - np.repeat(np.add.reduceat(x, np.append(0, cuts)) / sizes, sizes)).sum()
        # The floor stops rounding from deciding among fits that are all perfect.
        criterion = len(x) * np.log(np.maximum(squares / len(x), 1e-20) * scale**2) + 3 * np.log(len(x)) * np.arange(
            most + 1
        )
        stages = tidy(changes=np.arange(most + 1), sum_of_squares=squares * scale**2, criterion=criterion)
        return found[int(criterion.argmin()) if self.changes is None else self.changes], stages, {}
