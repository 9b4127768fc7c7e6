"""Which pairs of Gaussian variables are dependent, by truncating their pairwise likelihood.

Each pair has its own correlation, so at independence the criterion is a sum over pairs of
S (w^2 / 2 - w) + lambda c |w|, where S is the mean squared score. Its minimum is w = max(1 - lambda c / S, 0).
"""

from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.kind import ModelSpec
from core.plots.fields import Axis
from core.plots.marks import heat_map, lines
from core.progress import Run
from core.result import Result, VegaLite, tidy
from core.spec import ColumnName, Probability, Source

_MOST_NODES = 2000
_FEWEST_ROWS = 5
_PATH_LENGTH = 50
_MOST_NODES_DRAWN = 50


class GraphSelectionSpec(ModelSpec):
    """The edges between correlated variables, each with its weight in a truncated pairwise likelihood."""

    title = "Graph selection"
    sources = (
        Source(
            "C. Di Caterina, D. Ferrari and D. La Vecchia",
            "Inference on high-dimensional graphical models via pairwise likelihood truncation",
            2019,
        ),
    )
    departures = (
        'The criterion as printed, the penalty "uniform", ranks pairs by their mean squared score, and does not give '
        "the paper's Table 1. The default divides each pair's penalty by its score statistic, so it ranks pairs by "
        "their correlation, and gives that table at equal numbers of edges.",
        "The paper does not choose lambda. We choose it to control the false discovery rate.",
    )

    kind: Literal["graph_selection"]
    columns: Annotated[list[ColumnName], Field(min_length=2, max_length=_MOST_NODES)] | None = None
    """By default, every numeric column."""
    penalty: Literal["adaptive", "uniform"] = "adaptive"
    lambda_: Annotated[float, Field(ge=0)] | None = Field(default=None, alias="lambda")
    false_discovery_rate: Probability | None = None
    """Chooses lambda by the rule of Benjamini and Hochberg; 0.05 by default."""

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> Self:
        if self.lambda_ is not None and self.false_discovery_rate is not None:
            raise ValueError("Give 'lambda' or 'false_discovery_rate', not both.")
        if self.penalty == "uniform" and self.lambda_ is None:
            raise ValueError("The uniform penalty needs 'lambda'.")
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError("'columns' names a column twice.")
        return self

    def check(self, schema: Schema) -> None:
        with blaming("columns"):
            names = self._names(schema)
            if not 2 <= len(names) <= _MOST_NODES:
                raise InputError(
                    f"A graph needs from 2 to {_MOST_NODES:,} numeric columns, and there are {len(names):,}."
                )
            for name in names:
                schema.use_number(name)

    def fit(self, data: Data, run: Run) -> Result:
        names = pl.Series(self._names(Schema.of(data)))
        frame = ModelFrame(data, [Name(name, backticked=True) for name in names])
        frame.require_rows()
        scores, n_rows = _standardised(frame, names.to_list()), len(frame)
        first, second = np.triu_indices(len(names), 1)
        matrix = np.clip(scores @ scores.T / n_rows, -1, 1)
        correlations = matrix[first, second]
        if self.penalty == "uniform":
            entries = (np.square(scores) @ np.square(scores).T)[first, second] / n_rows
        else:
            entries = n_rows * correlations**2
        level = self._by_discovery_rate(entries, n_rows) if self.lambda_ is None else self.lambda_
        kept = np.flatnonzero(entries > level)
        kept = kept[np.argsort(-entries[kept], kind="stable")]
        edges = tidy(
            node=names.gather(first[kept]),
            other=names.gather(second[kept]),
            estimate=correlations[kept],
            weight=1 - level / entries[kept],
            entry_lambda=entries[kept],
        )
        degrees = np.bincount(np.concatenate([first[kept], second[kept]]), minlength=len(names))
        levels = np.linspace(entries.max(), 0, _PATH_LENGTH)
        path = tidy(**{"lambda": levels}, n_edges=len(entries) - np.searchsorted(np.sort(entries), levels, "right"))
        plots = {}
        if run.diagnose:
            selected = np.zeros_like(matrix)
            selected[first[kept], second[kept]] = correlations[kept]
            plots["graph"] = _graph_plot(names, selected + selected.T, degrees)
            plots["path"] = lines(path, Axis("lambda", "Lambda"), Axis("n_edges", "Edges"), title="Edges on the path")
        return Result(
            statistics={"n": n_rows, "n_dropped": frame.n_dropped, "n_edges": len(kept), "lambda": level},
            tables={"edges": edges, "nodes": tidy(node=names, degree=degrees), "path": path},
            warnings=frame.warnings,
            notes=["An edge is a marginal dependence: it may run through other variables."],
            plots=plots,
        )

    def _names(self, schema: Schema) -> list[str]:
        return self.columns or [name for name, each in schema.columns.items() if each.type in ("number", "integer")]

    def _by_discovery_rate(self, entries: Vector, n_rows: int) -> float:
        """Between independent Gaussian variables, the squared correlation has a beta distribution."""
        rate, count = self.false_discovery_rate or 0.05, len(entries)
        # The counts fall to the largest that passes its own threshold.
        kept = entries
        while True:
            level = n_rows * float(special.betainccinv(0.5, n_rows / 2 - 1, rate * max(len(kept), 1) / count))
            if len(passing := kept[kept >= level]) == len(kept):
                return level
            kept = passing


def _standardised(frame: ModelFrame, names: list[str]) -> Matrix:
    if len(frame) < _FEWEST_ROWS:
        raise InputError(f"A graph needs at least {_FEWEST_ROWS} complete rows.", code="too_few_rows")
    values = np.array([frame.numbers(Name(name, backticked=True)) for name in names])
    if constant := [name for name, spread in zip(names, np.ptp(values, axis=1), strict=True) if not spread]:
        raise InputError(
            f"These columns do not vary: {quoted(constant)}. Leave them out of 'columns'.", field="columns"
        )
    values -= values.mean(axis=1, keepdims=True)
    values /= np.abs(values).max(axis=1, keepdims=True)
    return np.asarray(values / values.std(axis=1, keepdims=True))


def _graph_plot(names: pl.Series, selected: Matrix, degrees: Vector) -> VegaLite:
    """Of the nodes with most edges."""
    shown = np.sort(np.argsort(-degrees, kind="stable")[:_MOST_NODES_DRAWN])
    rows, columns = np.repeat(shown, len(shown)), np.tile(shown, len(shown))
    cells = tidy(node=names.gather(rows), other=names.gather(columns), correlation=selected[rows, columns])
    return heat_map(cells, Axis("node", ""), Axis("other", ""), "correlation", diverging=True, title="Selected edges")
