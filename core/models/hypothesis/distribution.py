"""The request for a test that a sample is exponential or logistic."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.models.columns import check_numbers, spreads_of
from core.models.hypothesis.characterisations import exponential_statistics, logistic_statistics
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.numerics.monte_carlo import replicated, two_sided_p_value, upper_p_value
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, VegaLite, tidy
from core.spec import ColumnName, Source

EXPONENTIALITY = Source(
    "M. Cuparić, B. Milošević and M. Obradović",
    "New class of supremum-type exponentiality tests based on V-empirical Laplace transforms and Puri-Rubin "
    "characterization",
    2019,
)
LOGISTIC_TESTS = Source(
    "I. Ragozin", "Goodness-of-fit Tests for Logistic Distribution Based on Some Characterization", 2019
)
_MOST_TIED = 0.1


class DistributionTestSpec(ModelSpec):
    """Tests whether a sample is exponential, or logistic. P-values come from simulation, so they hold at any size."""

    title = "Test of a distribution"
    sources = (EXPONENTIALITY, LOGISTIC_TESTS)
    departures = (
        "The logistic tests of the paper take the scale to be 1. Unless `scale` is given we estimate it from the "
        "standard deviation, in the sample and in each simulated one.",
        "The integral test is two-sided, as its statistic may move either way.",
    )

    kind: Literal["distribution_test"]
    response: ColumnName
    distribution: Literal["exponential", "logistic"]
    tuning: Annotated[float, Field(ge=0.1, le=100)] | None = None
    """For "exponential": the rate of the weight on the transforms, 1 by default. More suits heavy tails."""
    scale: Annotated[float, Field(ge=1e-100, le=1e100)] | None = None
    """For "logistic": the scale, if the hypothesis fixes it."""
    replicates: Annotated[int, Field(ge=99, le=1_000_000)] | None = None
    """By default 9,999, and down to 999 for a large sample."""

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "response", [self.response])
        other = "scale" if self.distribution == "exponential" else "tuning"
        if getattr(self, other) is not None:
            raise InputError(f"'{other}' does not apply to the distribution '{self.distribution}'.", field=other)

    def fit(self, data: Data, run: Run) -> Result:
        sample, is_exponential = Sample.of(data, [self.response], fewest=5), self.distribution == "exponential"
        spreads_of(sample.values, [self.response])
        if is_exponential:
            given = sample.values[:, 0]
            sample.frame.data.require(given >= 0, f"'{self.response}' must not be negative", given)
        x, n = np.sort(sample.values[:, 0]), len(sample.values)

        def simulate(generator: np.random.Generator, size: int) -> Matrix:
            if is_exponential:
                return self._statistics(np.sort(generator.standard_exponential((size, n))))
            return self._statistics(np.sort(generator.logistic(0, self.scale or 1, (size, n))))

        count = self.replicates or int(np.clip(2_000_000 // n, 1000, 10_000)) - 1
        null, observed = replicated(simulate, count, n, run), self._statistics(x[None])[0]
        p_values = {"laplace" if is_exponential else "kolmogorov": upper_p_value(observed[-1], null[:, -1])}
        if not is_exponential:
            p_values = {"integral": two_sided_p_value(observed[0], null[:, 0]), **p_values}
        tests = tidy(test=list(p_values), statistic=observed, p_value=list(p_values.values()))
        warnings = list(sample.frame.warnings)
        if (tied := np.count_nonzero(np.diff(x) == 0)) > _MOST_TIED * n:
            message = f"{tied:,} of {n:,} values repeat another. Coarse rounding alone can make this test reject."
            warnings.append(Notice("ties", message))
        return Result(
            {**sample.counts, "statistic": observed[0], "p_value": tests["p_value"][0], "replicates": count},
            {"tests": tests},
            warnings,
            plots={"quantiles": self._quantile_plot(x)},
        )

    def _statistics(self, samples: Matrix) -> Matrix:
        if self.distribution == "exponential":
            return exponential_statistics(samples, self.tuning or 1.0)
        return logistic_statistics(samples, self.scale)

    def _quantile_plot(self, x: Vector) -> VegaLite:
        shares = (np.arange(len(x)) + 0.5) / len(x)
        if self.distribution == "exponential":
            expected = -x.mean() * np.log1p(-shares)
        else:
            expected = x.mean() + (self.scale or x.std() * np.sqrt(3) / np.pi) * special.logit(shares)
        cloud = marks.points(tidy(x=expected, y=x), Axis("x", "Expected quantile"), Axis("y", self.response))
        return layer(marks.diagonal(expected[0], expected[-1]), cloud, title=f"Against the {self.distribution}")
