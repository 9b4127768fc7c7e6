"""What a right answer is: for a fit, for each type of prediction, and for each analysis."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import polars as pl
from scipy import stats

from benchmarks.combinations.cells import N_ROWS, SLOPE, TRIALS, Cell, Term, simulated
from core import catalogue, stored
from core.data import Schema
from core.errors import InputError
from core.result import PredictionOptions

_MOST_ERRORS = 4.5
"""A right answer is further than this from the truth once in 150,000 tries."""
_QUARTILES = [0.25, 0.5, 0.75]


def expect(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def expect_near(found, wanted, within, what):
    gap = np.max(np.abs(np.subtract(found, wanted)) - within)
    expect(gap <= 0, f"{what} is {np.round(found, 4)}, not {np.round(wanted, 4)}"[:300])


def row_of_x(table):
    """That of the first predictor."""
    return table.filter(term="x").row(0, named=True)


@cache
def oracle(response, term, seed):
    """The slope in a plain fit that is told the term's true effect."""
    weights = {name: value for name, value in term.fields.items() if name == "weights"}
    told = Term("effect", term.sort, term.effect, fields=weights)
    result = catalogue.fit(Cell(response, told, "ml").model, simulated(response, term, seed))
    return row_of_x(result.tables["coefficients"])


class BaseTrial:
    """A `model` and its `data`, fitted once. The methods `check_...` raise if an answer is wrong."""

    @cached_property
    def fit(self):
        return catalogue.finished_fit(self.model, self.data)

    def accepts(self, kind):
        """Without the other fit of `compare`, which has the same summary."""
        fits = [self.fit] * (1 + (kind in ("compare", "pool")))
        try:
            spec = catalogue.parse_analysis({"kind": kind, **self.analyses[kind]})
            catalogue.check_analysis(spec, fits, [Schema.of(each.data) for each in fits])
        except InputError:
            return False
        return True


@dataclass(frozen=True)
class Trial(BaseTrial):
    cell: Cell

    name = property(lambda self: self.cell.name)
    model = property(lambda self: self.cell.model)
    data = property(lambda self: self.cell.data)
    analyses = property(lambda _: ANALYSES)

    @cached_property
    def slope(self):
        return row_of_x(self.fit.table("coefficients"))

    @cached_property
    def known(self):
        return oracle(self.cell.response, self.cell.term, self.cell.seed)

    @cached_property
    def restored(self):
        return stored.loads(stored.dumps(self.fit.fitted))

    @cached_property
    def y(self):
        """On the scale of predictions, or None where it is censored or has no order."""
        left = self.cell.response.left
        if self.cell.response.family == "multinomial" or not left.startswith(("y", "cbind")):
            return None
        return self.cell.data.frame["y"].to_numpy() / (1 if left == "y" else TRIALS)

    def estimates(self, type_, data=None, **options):
        """With a row for each of the data's."""
        rows = catalogue.predict(self.fit.fitted, data or self.cell.data, PredictionOptions(type=type_, **options)).rows
        return rows["estimate"].to_numpy().reshape(N_ROWS, -1)

    def _lacks_a_mean(self):
        return any(each.code == "no_mean" for each in catalogue.predict(self.fit.fitted, self.data).warnings)

    def check_fit(self):
        estimate, error = self.slope["estimate"], self.known["std_error"]
        expect_near(self.known["estimate"], SLOPE, _MOST_ERRORS * error, "the plain fit's slope")
        # Boosting stops short of the estimate.
        shrinkage = 0.4 * SLOPE * (self.cell.estimator == "boosting" and estimate < SLOPE)
        expect_near(estimate, self.known["estimate"], 3 * error + shrinkage, "the slope")
        if "contrasts" in self.fit.capabilities:
            expect(
                0.4 < (self.slope["std_error"] or 0) / error < 2, f"the error is {self.slope['std_error']}, not {error}"
            )
        for name in self.fit.tables:
            self.fit.table(name)

    def check_prediction(self, type_):
        options = {"quantile": {"probabilities": _QUARTILES}, "survival": {"times": [0.5, 1, 2]}}.get(type_, {})
        few = self.cell.data.take(np.arange(0, N_ROWS, 40))
        rows = catalogue.predict(self.restored, few, PredictionOptions(type=type_, **options)).rows
        estimates = self.estimates(type_, **options)
        if type_ == "response" and self._lacks_a_mean():
            far, near = self.estimates("quantile", probabilities=[1 - 3e-7, 0.9]).T
            expect((far > 1000 * near).any(), "the mean is missing, though the tail is light")
            return
        expect(np.isfinite(estimates).all(), f"{np.isnan(estimates).sum()} estimates are missing")
        same = np.allclose(rows["estimate"], estimates[::40].ravel(), rtol=1e-7, atol=1e-9)
        expect(same, "a stored fit predicts a few rows differently")
        slack = 1e-9 * (1 + pl.col("estimate").abs())
        outside = (pl.col("lower") > pl.col("estimate") + slack) | (pl.col("upper") < pl.col("estimate") - slack)
        expect(rows.filter(outside).is_empty(), "an interval misses its estimate")
        if "contrasts" in self.fit.capabilities and type_ != "quantile":
            expect(rows["std_error"][0] is not None, "the error is missing")
        getattr(self, f"_predicts_{type_}")(estimates)

    def _predicts_link(self, estimates):
        """The term must have found some of its effect."""
        frame = self.cell.data.frame
        found = estimates[:, 0] - self.slope["estimate"] * frame["x"].to_numpy()
        is_clear = frame["effect"].std() > 3.5 * self.known["std_error"]
        expect(not is_clear or np.corrcoef(found, frame["effect"])[0, 1] > 0.5, "the term misses its effect")

    def _predicts_terms(self, estimates):
        rows = catalogue.predict(self.fit.fitted, self.cell.data, PredictionOptions(type="terms")).rows
        own = (rows["parameter"] == rows["parameter"][0]).to_numpy()[: estimates.shape[1]]
        offset = self.cell.data.frame["effect"].to_numpy() * self.cell.term.text.startswith("offset")
        expect(np.ptp(self.estimates("link")[:, 0] - offset - estimates @ own) < 1e-6, "the terms do not add up")

    def _predicts_parameters(self, estimates):
        agreement = stats.spearmanr(estimates[:, 0], self.estimates("link")[:, 0]).statistic
        expect(agreement > 1 - 1e-6, "the first parameter does not follow the link")

    def _predicts_response(self, estimates):
        expect(
            stats.spearmanr(estimates[:, 0], self.estimates("link")[:, 0]).statistic ** 2 > 0.5, "it ignores the link"
        )
        if self.cell.estimator != "boosting" and self.cell.term.text == "(z|g)":
            expect(
                np.isfinite(self.estimates("response", random_effects="marginal")).all(), "a marginal mean is missing"
            )
        if self.y is not None and self.cell.response.family != "von_mises":
            errors = self.y - estimates[:, 0]
            expect_near(errors.mean(), 0, _MOST_ERRORS * errors.std() / np.sqrt(N_ROWS), "the mean residual")

    def _predicts_quantile(self, estimates):
        expect((np.diff(estimates) >= 0).all(), "the quartiles cross")
        if self.y is not None and self.cell.response.family != "von_mises":
            below, through = (self.y[:, None] < estimates).mean(axis=0), (self.y[:, None] <= estimates).mean(axis=0)
            expect_near(np.clip(_QUARTILES, below, through), _QUARTILES, 0.11, "the share below each quartile")

    def _predicts_probabilities(self, estimates):
        expect_near(estimates.sum(axis=1), 1, 1e-9, "the total probability")
        shares = np.bincount(self.cell.data.frame["y"]) / N_ROWS
        expect_near(estimates.mean(axis=0), shares, 0.05, "each category's mean probability")

    def _predicts_survival(self, estimates):
        expect((np.diff(estimates, prepend=1, append=0) <= 0).all(), "survival does not fall from 1 to 0")
        if "quantile" in self.fit.prediction_types:
            median = self.estimates("quantile", probabilities=[0.5])
            is_clear = np.abs(estimates - 0.5) > 1e-6
            expect(((estimates > 0.5) == (median > [0.5, 1, 2]))[is_clear].all(), "survival and the median disagree")

    def check_analysis(self, kind):
        others = [self.fit] * (kind == "pool")
        if kind == "compare":
            formula = self.cell.model["formula"].replace(
                "~ x +", "~" if "contrasts" in self.fit.capabilities else "~ visit +"
            )
            others = [catalogue.finished_fit({**self.cell.model, "formula": formula}, self.cell.data)]
        result = catalogue.analyse({"kind": kind, **ANALYSES[kind]}, self.fit, *others)
        failed = result.statistics.get("n_failed", 0)
        expect(failed <= 2 * (kind != "cross_validation"), f"{failed} refits failed: {result.warnings}")
        getattr(self, f"_answers_{kind}")(result.tables, result.statistics)

    def _expect_like_wald(self, p_value):
        ratio = stats.norm.isf(max(p_value, 1e-300) / 2) / min(abs(self.known["statistic"]), 15)
        expect(0.4 < ratio < 3, f"the p-value {p_value} does not suit z = {self.known['statistic']}")

    def _answers_anova(self, tables, _):
        self._expect_like_wald(row_of_x(tables["anova"])["p_value"])

    def _answers_compare(self, tables, _):
        row = tables["comparison"].filter(fit_id=self.fit.id).row(0, named=True)
        expect(not row["delta_aic"], "the model without x wins")
        if row["p_value"] is not None:
            self._expect_like_wald(row["p_value"])

    def _answers_pool(self, tables, _):
        expect_near(row_of_x(tables["coefficients"])["estimate"], self.slope["estimate"], 1e-9, "the pooled slope")

    def _answers_marginal_means(self, tables, _):
        expect_near(-tables["contrasts"]["estimate"][0], self.slope["estimate"], 1e-6, "the contrast")
        expect_near(tables["contrasts"]["std_error"][0], self.slope["std_error"], 1e-6, "the contrast's error")

    def _answers_marginal_effects(self, tables, _):
        type_, data = "probabilities" if "category" in tables["effects"] else "response", self.cell.data
        moved = [replace(data, frame=data.frame.with_columns(x=pl.col("x") + step)) for step in (1e-4, -1e-4)]
        slopes = np.subtract(*(self.estimates(type_, each) for each in moved)) / 2e-4
        family = getattr(self.fit.fitted.outcome, "family", None)
        are_counts = "weights" in self.model and not getattr(family, "weights_are_precisions", False)
        wanted = np.average(slopes, axis=0, weights=data.frame["copies"] if are_counts else None)
        expect_near(tables["effects"]["estimate"].to_numpy(), wanted, 1e-3 * np.abs(wanted).max(), "the mean slope")

    def _answers_subgroups(self, tables, _):
        for row in tables["subgroups"].iter_rows(named=True):
            expect_near(row["estimate"], SLOPE, _MOST_ERRORS * row["std_error"], f"the slope in {row['level']}")

    def _answers_bootstrap(self, tables, _):
        row, error = row_of_x(tables["coefficients"]), self.known["std_error"]
        expect(0.3 < row["std_error"] / error < 2.5, f"the error is {row['std_error']}, not {error}")
        expect_near((row["lower"] + row["upper"]) / 2, self.slope["estimate"], 3 * error, "the interval's middle")

    def _answers_cross_validation(self, tables, statistics):
        missing = set(tables["measures"].filter(pl.col("estimate").is_null())["measure"])
        expect(not missing or (missing == {"rmse", "mae"} and self._lacks_a_mean()), f"{missing} is missing")
        expect(statistics.get("concordance", 1) > 0.5 and statistics.get("auc", 1) > 0.5, "it predicts nothing")

    def _answers_envelope(self, _, statistics):
        expect(
            statistics["share_outside"] < 0.95 and statistics["distance"] < 0.3 * N_ROWS, f"it misfits: {statistics}"
        )

    def _answers_diagnose(self, _, statistics):
        expect(abs(statistics["autocorrelation"]) < 0.3, f"residuals are dependent: {statistics}")

    def _answers_simulate(self, tables, _):
        drawn = tables["simulations"]
        if self.cell.response.left == "y" and drawn["value"].dtype.is_numeric():
            x = self.cell.data.frame["x"].gather(drawn["row"])
            found, seen = stats.spearmanr(x, drawn["value"]), stats.spearmanr(*self.cell.data.frame["x", "y"])
            expect_near(found.statistic, seen.statistic, 0.25, "the rank correlation with x")

    def _answers_predict(self, tables, _):
        rows = tables["predictions"]
        expect(
            np.allclose(rows["estimate"].to_numpy(), self.estimates("response")[:, 0], equal_nan=True),
            "it differs from a prediction",
        )
        if self.y is not None and "prediction_lower" in rows and not rows["prediction_lower"].is_null().all():
            covered = np.mean(
                (rows["prediction_lower"].to_numpy() <= self.y) & (self.y <= rows["prediction_upper"].to_numpy())
            )
            expect(covered > 0.9, f"prediction intervals cover {covered}")


ANALYSES = {
    "anova": {},
    "compare": {},
    "marginal_means": {"terms": ["x"], "at": {"x": [0, 1]}},
    "marginal_effects": {"variables": ["x"], "grid": 2},
    "subgroups": {"treatment": "x", "by": ["w > 0"]},
    "pool": {},
    "cross_validation": {"folds": 3},
    "bootstrap": {"replicates": 20},
    "envelope": {"replicates": 19},
    "simulate": {"replicates": 4},
    "predict": {},
    "diagnose": {"time": "visit", "group": "g"},
}
"""The fields of every analysis of a regression."""
