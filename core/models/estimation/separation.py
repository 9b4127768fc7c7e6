"""Unmixing martingales whose variances grow at different paces."""

from typing import Literal

import numpy as np
from scipy import linalg

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.models.columns import ColumnList, check_numbers
from core.models.estimation.path import EvenPath
from core.models.kind import ModelSpec
from core.models.series.timeline import check_order
from core.plots import marks
from core.plots.compose import stack
from core.plots.fields import Axis
from core.progress import Run
from core.result import Check, Notice, Result, tidy
from core.spec import ColumnName, Probability, Source

MARTINGALE_SOURCES = Source(
    "N. Lietzén", "On blind source separation under martingales: A probability theoretic perspective", 2019
)
_ROWS_A_SOURCE = 10


class SourceSeparationSpec(ModelSpec):
    """Recovers uncorrelated martingales from their linear mixtures, up to order, sign and scale."""

    title = "Source separation for martingales"
    sources = (MARTINGALE_SOURCES,)
    departures = (
        "The paper gives no estimator. We put the sums of the increments' products, up to a split and up to the end, "
        "in place of its two covariance matrices, and choose the split that sets the eigenvalues furthest apart.",
    )

    kind: Literal["source_separation"]
    columns: ColumnList
    time: ColumnName | None = None
    increments: bool = False
    """True if the columns hold the changes, such as returns, and not the levels."""
    split: Probability | None = None
    """The share of the path before the earlier time. By default the best of 0.1, 0.2 and so on."""

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "columns", self.columns)
        check_order(schema, self.time)
        if len(self.columns) < 2:
            raise InputError("Separation needs at least two columns.", field="columns")

    def fit(self, data: Data, run: Run) -> Result:
        p = len(self.columns)
        path = EvenPath.of(data, self.columns, self.time, fewest=_ROWS_A_SOURCE * p + 1, even=False)
        changes = path.values if self.increments else np.diff(path.values, axis=0)
        n, scales = len(changes), np.sqrt(np.square(changes).mean(axis=0))
        scaled = changes / np.where(scales > 0, scales, 1)
        total = scaled.T @ scaled / n
        if np.linalg.eigvalsh(total)[0] < 1e-10:
            raise InputError("A column never changes, or the others determine it. Leave it out.", field="columns")
        wanted = [int(n * self.split)] if self.split else [n * tenth // 10 for tenth in range(1, 10)]
        if not (cuts := [cut for cut in wanted if 2 * p <= cut <= n - 2 * p]):
            raise InputError(f"The split must leave {2 * p} rows on each side.", field="split")
        solutions = [(cut, *_solve(scaled, total, cut)) for cut in cuts]
        cut, shares, vectors, gaps = max(solutions, key=lambda each: each[3].min())
        mixing = scales[:, None] * (total @ vectors)
        signs = np.sign(mixing[np.abs(mixing).argmax(axis=0), np.arange(p)])
        mixing, unmixing = mixing * signs, vectors * signs / scales[:, None]
        p_value = min(1.0, len(cuts) * float(np.exp(-gaps.min() / 2)))
        check = Check("identified", "ok", "Each source's variance grows at a pace of its own.", p_value=p_value)
        if p_value > 0.01:
            message = (
                f"The variances of the sources {gaps.argmin() + 1} and {gaps.argmin() + 2} grow at much the same "
                "pace, so any rotation of the two fits as well. A longer path may tell them apart."
            )
            check = Check("identified", "problem", message, p_value=p_value)
        numbers, rows = np.arange(1, p + 1), path.ordered.data.rows
        series = (path.values @ unmixing).T
        steps = np.arange(len(rows))
        panels = [
            marks.lines(
                tidy(step=steps, value=each), Axis("step", "Step"), Axis("value", "Value"), title=f"Source {at + 1}"
            )
            for at, each in enumerate(series[:8])
        ]
        labels = {"source": numbers.repeat(p), "variable": self.columns * p}
        return Result(
            {"n": len(rows), "split": cut / n},
            {
                "sources": tidy(source=numbers, eigenvalue=shares),
                "loadings": tidy(**labels, mixing=mixing.T.ravel(), unmixing=unmixing.T.ravel()),
                "signals": tidy(row=np.tile(rows, p), source=numbers.repeat(len(rows)), value=series.ravel()),
            },
            [*path.ordered.warnings, *[Notice("not_identified", check.message)] * (check.status != "ok")],
            ["A source's changes have a mean square of 1. Its eigenvalue is the share of them before the split."],
            checks=[check],
            plots={"signals": stack(panels)},
        )


def _solve(changes: Matrix, total: Matrix, cut: int) -> tuple[Vector, Matrix, Vector]:
    """The eigenvalues, their vectors, and gaps between neighbours that are chi-squared on 2 df if they are equal."""
    n = len(changes)
    shares, vectors = linalg.eigh(changes[:cut].T @ changes[:cut] / n, total)
    odds, squares, variances = 1 / np.clip(shares, 1e-12, 1 - 1e-12) - 1, np.square(changes @ vectors), []
    for part in (squares[:cut], squares[cut:]):
        # Fourth moments allow for heavy tails, and for variances that move within a part.
        relative = part / np.maximum(part.mean(axis=0), 1e-300)
        variances.append(np.maximum(np.mean(np.square(relative[:, 1:] + relative[:, :-1]), axis=0) / 8, 1) / len(part))
    return shares, vectors, np.square(np.diff(np.log(odds))) / (4 * sum(variances))
