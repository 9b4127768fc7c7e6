"""Every kind's predictions, tables, plots and analyses, on its examples. They must agree with the fit itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from polars.testing import assert_frame_equal

from benchmarks.combinations.checks import BaseTrial, expect
from benchmarks.example_data import PREDICTION_NEEDS, data_of, rows_to_predict
from core import catalogue, stored
from core.result import PredictionOptions
from examples.example import Example
from examples.registry import all_examples

_ANALYSES = {
    "bootstrap": {"replicates": 20},
    "compare": {},
    "cross_validation": {"folds": 4},
    "envelope": {"replicates": 19},
    "pool": {},
    "predict": {},
    "simulate": {"replicates": 2},
}


class KindTrial(BaseTrial):
    """A subclass has `name`, `model` and `data`."""

    analyses = _ANALYSES

    def check_fit(self):
        for name in self.fit.tables:
            self.fit.table(name)
        for name in self.fit.fitted.deferred_plots:
            self.fit.fitted.plot(name, self.fit.data, self.fit.run)

    def check_prediction(self, type_):
        options, data = PredictionOptions(type=type_, **PREDICTION_NEEDS.get(type_, {})), rows_to_predict(self.fit)
        some = data.take(np.arange(min(len(data), 60) if options.times else len(data)))
        both = self.fit.fitted, stored.loads(stored.dumps(self.fit.fitted))
        rows, again = (catalogue.predict(each, some, options).rows for each in both)
        assert_frame_equal(rows, again)
        expect(rows["estimate"].null_count() < max(len(rows), 1), "every estimate is missing")
        slack = 1e-9 * (1 + rows["estimate"].abs())
        outside = (rows["lower"] > rows["estimate"] + slack) | (rows["upper"] < rows["estimate"] - slack)
        expect(not outside.any(), "an interval misses its estimate")

    def check_analysis(self, kind):
        fits = [self.fit] * (1 + (kind in ("compare", "pool")))
        result = catalogue.analyse({"kind": kind, **_ANALYSES[kind]}, *fits)
        if kind == "pool":
            pooled, own = (each["estimate"] for each in (result.tables["coefficients"], self.fit.table("coefficients")))
            expect(np.allclose(pooled, own, equal_nan=True), "pooling a fit with itself moves it")
        if kind == "bootstrap" and "coefficients" in result.tables and self.fit.model.has_errors:
            self._expect_like_errors(result.tables["coefficients"], self.fit.table("coefficients"))
        if kind == "cross_validation":
            expect(not result.tables["measures"]["estimate"].has_nulls(), f"a measure is missing: {result.statistics}")

    def _expect_like_errors(self, resampled, own):
        """Among few rows they need not be. Beside centred smooths an intercept also moves with the covariates."""
        ratio = (resampled["std_error"] / own["std_error"]).filter(own["term"] != "(Intercept)").median()
        expect(ratio is None or len(self.data) < 30 or 0.3 < ratio < 3, f"the errors are {ratio} times the fit's")


@dataclass(frozen=True)
class ExampleTrial(KindTrial):
    example: Example

    name = property(lambda self: f"{self.model['kind']} example {self.example.id}")
    model = property(lambda self: self.example.model)

    @cached_property
    def data(self):
        return catalogue.select(data_of(self.example), self.example.subset)


def example_trials():
    return list(map(ExampleTrial, all_examples().values()))
