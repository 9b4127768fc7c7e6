"""The point that minimises the sum of Huber's function of its distances to the rows."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, NotConvergedError
from core.models.columns import ColumnList, check_numbers
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.progress import Run
from core.result import Result, tidy
from core.spec import Source

HUBER_LOCATION = Source(
    "A. Minasyan", "On the Convergence and Robustness of Mean-vector Estimation of Inlier Distribution", 2019
)
_MOST_ITERATIONS, _TOLERANCE = 5000, 1e-10


class HuberLocationSpec(ModelSpec):
    """A mean vector that outlying rows hardly move. Distances are Euclidean, so the columns should share a unit."""

    title = "Huber location"
    sources = (HUBER_LOCATION,)
    departures = (
        "The paper shortens a step whenever a row crosses the threshold. The reweighted squares lie above Huber's "
        "function everywhere, so full steps also descend, to the same minimum; we take them.",
        "The default threshold and the sandwich standard errors are ours.",
    )

    kind: Literal["huber_location"]
    columns: ColumnList
    threshold: Annotated[float, Field(ge=1e-100, le=1e100)] | None = None
    """The distance beyond which a row counts less. By default the median distance from the columns' medians."""

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "columns", self.columns)

    def fit(self, data: Data, run: Run) -> Result:
        sample = Sample.of(data, self.columns, fewest=3)
        n, medians = len(sample.values), np.median(sample.values, axis=0)
        centred = sample.values - medians
        threshold = self.threshold or float(np.median(_lengths(centred)))
        if not threshold:
            raise InputError("Most rows are the same point, so give a 'threshold'.", field="threshold")
        shift, iterations = _minimise(centred, threshold, run)
        residuals = centred - shift
        distances = _lengths(residuals)
        weights, is_far = threshold / np.maximum(distances, threshold), distances > threshold
        directions = residuals[is_far] / distances[is_far, None]
        curvature = weights.sum() * np.eye(len(shift)) - (directions.T * weights[is_far]) @ directions
        errors = np.full(len(shift), np.nan)
        if np.linalg.eigvalsh(curvature)[0] > 1e-9 * weights.sum():
            errors = _lengths(np.linalg.solve(curvature, residuals.T * weights)) * np.sqrt(n / (n - 1))
        estimates = interval(medians + shift, errors, run.level, n - 1)
        rows = tidy(row=sample.frame.data.rows, distance=distances, weight=weights)
        cloud = marks.points(
            rows,
            Axis("row", "Row"),
            Axis("distance", "Distance"),
            title="Distances from the location, and the threshold",
        )
        return Result(
            {**sample.counts, "threshold": threshold, "downweighted": int(is_far.sum()), "iterations": iterations},
            {
                "location": tidy(variable=self.columns, **estimates, mean=sample.values.mean(axis=0), median=medians),
                "observations": rows,
            },
            sample.frame.warnings,
            plots={"distances": layer(cloud, marks.reference_line(y=threshold))},
        )


def _lengths(rows: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _minimise(values: Matrix, threshold: float, run: Run) -> tuple[Vector, int]:
    centre = np.zeros(values.shape[1])
    for iteration in range(_MOST_ITERATIONS):
        run.progress(iteration / (iteration + 20), "reweighting")
        residuals = values - centre
        weights = 1 / np.maximum(_lengths(residuals), threshold)
        pull = weights @ residuals
        centre = centre + pull / weights.sum()
        if np.linalg.norm(pull) <= _TOLERANCE * (weights @ _lengths(residuals)):
            return centre, iteration + 1
    raise NotConvergedError("The location is barely determined. Raise the threshold.", field="threshold")
