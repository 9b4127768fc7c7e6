"""The request for the most probable partition under a normal Dirichlet process mixture."""

import math
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import linalg, special

from core.arrays import Indices, Matrix
from core.data import Data, Schema
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.models.columns import ColumnList, check_numbers, matrix_of, named
from core.models.kind import ModelSpec
from core.models.latent.clusters.partition_search import MOST_CLUSTERS, MOST_EXACT, PartitionSearch
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Check, Result, VegaLite, tidy
from core.spec import Source

MAP_PARTITIONS = Source(
    "Ł. Rajkowski",
    "Overview of the limit properties of the MAP partitions in the Dirichlet Process Normal-Normal Mixture Model",
    2019,
)
_Numbers = Annotated[list[Annotated[float, Field(ge=-1e100, le=1e100)]], Field(min_length=1, max_length=100)]
_Covariance = (
    Annotated[float, Field(ge=1e-100, le=1e100)] | Annotated[list[_Numbers], Field(min_length=1, max_length=100)]
)
_MOST_ENTRIES, _FARTHEST = 2_000_000, 1e6


class MapPartitionSpec(ModelSpec):
    """Clusters whose number is not given: the most probable partition when their covariance is known."""

    title = "Dirichlet process partition"
    sources = (MAP_PARTITIONS,)
    departures = (
        "Example 1 misprints the segments' length and variance. With about 1 / sqrt(3 Sigma) segments on [-1, 1], each "
        "has the length 2 sqrt(3 Sigma) and the variance Sigma.",
        "The paper gives no algorithm. One column is solved by dynamic programming, and several by a local search.",
    )

    kind: Literal["map_partition"]
    columns: ColumnList
    within: _Covariance
    """The covariance within a cluster: a matrix, or one variance for every column. It sets the clusters' size."""
    between: _Covariance | None = None
    """The prior covariance of the clusters' means. By default the data's, plus `within`."""
    mean: _Numbers | None = None
    """The prior mean of the clusters' means. By default the data's."""
    concentration: Annotated[float, Field(ge=1e-100, le=1e100)] = 1.0
    starts: Annotated[int, Field(ge=1, le=100)] = 3
    """For several columns: how many k-means starts each number of clusters gets."""

    def _matrix(self, field: str) -> Matrix:
        given, width = getattr(self, field), len(self.columns)
        if isinstance(given, float):
            return given * np.eye(width)
        if len(given) != width or any(len(row) != width for row in given):
            raise InputError(f"'{field}' must be a number, or {width} rows of {width} numbers.", field=field)
        matrix = np.array(given)
        scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal()))) + 1e-300
        if not np.allclose(matrix / scale, matrix.T / scale) or np.linalg.eigvalsh(matrix / scale)[0] < 1e-12:
            raise InputError(f"'{field}' must be symmetric and positive definite.", field=field)
        return matrix

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "columns", self.columns)
        for field in ("within", "between"):
            if getattr(self, field) is not None:
                self._matrix(field)
        if self.mean and len(self.mean) != len(self.columns):
            raise InputError(f"'mean' needs {len(self.columns)} numbers, one for each column.", field="mean")

    def fit(self, data: Data, run: Run) -> Result:
        frame = ModelFrame(data, named(self.columns))
        frame.require_rows()
        if len(frame) * len(self.columns) > _MOST_ENTRIES:
            raise InputError(
                f"The limit is {_MOST_ENTRIES:,} values. Use a subset, or fewer columns.", code="too_large"
            )
        x, within = matrix_of(frame, self.columns), self._matrix("within")
        (n_rows, width), centred = x.shape, x - (x.mean(axis=0) if self.mean is None else self.mean)
        between = within + np.cov(x.T, ddof=0) if self.between is None else self._matrix("between")
        spreads, axes = linalg.eigh(between, within)
        search = PartitionSearch(
            np.ascontiguousarray(centred @ axes), np.maximum(spreads, 0), math.log(self.concentration)
        )
        if np.abs(search.points).max() > _FARTHEST:
            raise InputError("The rows are over a million of the clusters' deviations apart. Raise it.", field="within")
        labels = search.on_a_line(run) if width == 1 else search.in_space(self.starts, run)
        if width > 1 and labels.max() + 1 >= MOST_CLUSTERS - 1:
            message = f"The partition has {MOST_CLUSTERS} clusters or more, which is the limit. Raise `within`."
            raise InputError(message, field="within", code="too_large")
        sizes = np.bincount(labels)
        labels = np.argsort(np.argsort(np.bincount(labels, x[:, 0]) / sizes, kind="stable"))[labels]
        prior = special.gammaln(self.concentration + n_rows) - special.gammaln(self.concentration)
        noise = np.square(search.points).sum() + n_rows * np.linalg.slogdet(2 * np.pi * within)[1]
        is_exact = width == 1 and n_rows <= MOST_EXACT
        clusters, centres = self._tables(x, labels)
        return Result(
            statistics={
                "n": n_rows,
                "n_dropped": frame.n_dropped,
                "clusters": len(sizes),
                "log_joint": search.score(labels) - prior - noise / 2,
            },
            tables={"components": clusters, "centres": centres, "states": tidy(row=frame.data.rows, state=labels + 1)},
            warnings=frame.warnings,
            notes=[
                "This is the exact maximum." if is_exact else "This is the best partition that a local search found."
            ],
            checks=[_spread_check(search, labels)],
            plots={"clusters": self._plot(x, labels)},
        )

    def _tables(self, x: Matrix, labels: Indices) -> tuple[pl.DataFrame, pl.DataFrame]:
        sizes, value = np.bincount(labels), pl.col("value")
        summary = {"mean": value.mean(), "variance": value.var(ddof=0), "minimum": value.min(), "maximum": value.max()}
        centres = [
            tidy(state=labels + 1, column=name, value=column).group_by("state", "column").agg(**summary)
            for name, column in zip(self.columns, x.T, strict=True)
        ]
        clusters = tidy(state=np.arange(1, len(sizes) + 1), weight=sizes / len(x), size=sizes)
        return clusters, pl.concat(centres).sort("state", maintain_order=True)

    def _plot(self, x: Matrix, labels: Indices) -> VegaLite:
        second = (Axis("y", self.columns[1]), x[:, 1]) if len(self.columns) > 1 else (Axis("y", "Cluster"), labels + 1)
        table = tidy(x=x[:, 0], y=second[1], g=labels + 1).sort("g")
        return marks.points(table, Axis("x", self.columns[0]), second[0], group=Axis("g", "Cluster"), title="Clusters")


def _spread_check(search: PartitionSearch, labels: Indices) -> Check:
    sizes, sums = search.totals(labels)
    scatter = np.square(search.points - (sums / sizes[:, None])[labels]).sum()
    ratio = float(scatter / max(len(labels) - len(sizes), 1) / sums.shape[1])
    message = f"The variance within the clusters is {ratio:.2f} times `within`."
    if 0.5 < ratio < 2:
        return Check("within_variance", "ok", message, ratio)
    return Check(
        "within_variance", "warning", f"{message} The partition depends on it, so try a value nearer that.", ratio
    )
