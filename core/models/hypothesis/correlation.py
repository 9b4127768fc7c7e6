"""Rao's score test that many variables are all uncorrelated."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.arrays import Matrix
from core.data import Data, Schema
from core.errors import InputError
from core.models.columns import check_numbers, spreads_of
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source

UNCORRELATEDNESS = Source(
    "N. Martín and J. M. Marín",
    "Uncorrelatedness in high-dimension: hypothesis testing of independence in presence of outliers",
    2024,
)
_FEWEST_ROWS_AT_LEVEL, _MOST_COLUMNS_A_ROW = 12, 2


class CorrelationTestSpec(ModelSpec):
    """Tests that all correlations are zero. There may be more variables than rows, and heavy tails."""

    title = "Test of uncorrelatedness"
    sources = (UNCORRELATEDNESS, Source("J. Schott", "Testing for complete independence in high dimensions", 2005))
    departures = (
        "The paper's worked example labels L as corrected, but prints it before the division by 1 + κ. Our `score` "
        "is that uncorrected L. P-values are two-sided, as the example's are.",
        "Only the identity is offered as the correlation matrix of the hypothesis.",
    )

    kind: Literal["correlation_test"]
    columns: Annotated[list[ColumnName], Field(min_length=2, max_length=50_000)] | None = None
    """By default every column of numbers."""
    distribution: Literal["elliptical", "normal"] = "elliptical"
    """With "elliptical" the statistic is corrected for the kurtosis that outlying rows bring."""

    def _names(self, schema: Schema) -> list[str]:
        return self.columns or [name for name, column in schema.columns.items() if column.type in ("number", "integer")]

    def check(self, schema: Schema) -> None:
        names = self._names(schema)
        if len(set(names)) < max(len(names), 2):
            raise InputError("This test needs two or more columns of numbers, each named once.", field="columns")
        check_numbers(schema, "columns", names)

    def fit(self, data: Data, run: Run) -> Result:
        names = self._names(Schema.of(data))
        sample, is_elliptical = Sample.of(data, names, fewest=4), self.distribution == "elliptical"
        scaled = (sample.values - sample.values.mean(axis=0)) / spreads_of(sample.values, names)
        (n, p), (score, kurtosis) = scaled.shape, score_and_kurtosis(scaled)
        statistic = standardised(score / (1 + kurtosis * is_elliptical), n, p)
        found = {"score": score, "kurtosis": kurtosis, "statistic": statistic}
        found["p_value"] = float(2 * special.ndtr(-abs(statistic)))
        warnings = list(sample.frame.warnings)
        if is_elliptical and (n < _FEWEST_ROWS_AT_LEVEL or p > _MOST_COLUMNS_A_ROW * n):
            message = (
                f"With {n:,} rows and {p:,} columns this test rejects too often: at 5%, up to 39% of the time in its "
                f"paper's simulation. It needs {_FEWEST_ROWS_AT_LEVEL} rows, and at least half as many as columns. "
                "If the data are normal, use the distribution 'normal'."
            )
            warnings.append(Notice("level_not_held", message))
        if statistic < 0 and found["p_value"] < 1 - run.level:
            message = "The correlations are smaller than chance gives, so the small p-value is no sign of correlation."
            warnings.append(Notice("lower_tail", message))
        tables = {"tests": tidy(test="rao_score", **found), "variables": _by_variable(scaled, names)}
        return Result({**sample.counts, "variables": p, **found}, tables, warnings)


def score_and_kurtosis(scaled: Matrix) -> tuple[float, float]:
    """Of columns with mean 0 and variance 1. The smaller of the two Gram matrices has the same sum of squares."""
    n, p = scaled.shape
    gram = scaled.T @ scaled if p <= n else scaled @ scaled.T
    distances = np.square(scaled).sum(axis=1)
    return float(n * (np.square(gram / n).sum() - p) / 2), float(np.mean(distances**2) / (p * (p + 2)) - 1)


def standardised(score: float, n: int, p: int) -> float:
    pairs = p * (p - 1) / 2
    return float(np.sqrt((n + 1) / (n - 2) * pairs / 2) * ((n - 1) / n * score / pairs - 1))


def _by_variable(scaled: Matrix, names: list[str]) -> pl.DataFrame:
    n, p = scaled.shape
    squares = (np.linalg.multi_dot([scaled, scaled.T, scaled]) * scaled).sum(axis=0) / n**2
    return tidy(variable=names, mean_squared_correlation=np.maximum(squares - 1, 0) / (p - 1))
