"""The request for binary regression on the scale of a power divergence."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy import special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.models.association.binomial import BinomialFit, DivergenceLink, fit_binomial
from core.models.association.scale import KATERI, Power, choose_power
from core.models.kind import ModelSpec
from core.models.quantile.columns import dense
from core.models.quantile.linear import LinearFormula, LinearPart
from core.models.refittable import Refittable
from core.models.regression.outcomes.predictions import prediction_rows
from core.numerics.criteria import information_criteria
from core.numerics.wald import interval, wald_columns
from core.progress import Run
from core.result import Capability, Notice, Prediction, PredictionOptions, PredictionType, Result, tidy
from core.spec import ColumnName, FormulaText


@dataclass(frozen=True, eq=False)
class ScaledBinaryFit(Refittable):
    spec: "ScaledBinarySpec"
    part: LinearPart
    memory: dict[str, Any]
    link: DivergenceLink
    basis: Matrix
    coefficients: Vector
    covariance: Matrix

    @property
    def capabilities(self) -> frozenset[Capability]:
        return frozenset({"refit", "predict"})

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response", "link")

    @property
    def frequency_column(self) -> str | None:
        return self.spec.weights

    def predict(self, data: Data, options: PredictionOptions) -> Prediction:
        frame = ModelFrame(data, self.part.variables, self.memory)
        columns = self.basis.T @ self.part.columns(frame)
        error = np.sqrt(np.sum(self.covariance @ columns * columns, axis=0))
        part, warnings = interval(self.coefficients @ columns, error, options.level), list(frame.warnings)
        if options.type == "response" and len(frame):
            if not self.link.holds(part["estimate"]):
                warnings.append(
                    Notice("extrapolation", "Some rows lie where the model's probability has reached 0 or 1.")
                )
            logits = {name: self.link.logits(part[name]) for name in ("estimate", "lower", "upper")}
            part = {name: special.expit(values) for name, values in logits.items()}
            part["std_error"] = error * part["estimate"] * (1 - part["estimate"]) / self.link.at(logits["estimate"])[1]
        return Prediction(prediction_rows(frame, [part]), warnings)


class ScaledBinarySpec(ModelSpec):
    """Binary regression on a family of links that has the logistic (power 0) and the linear (power 1)."""

    title = "Scaled binary regression"
    sources = (KATERI,)
    departures = (
        "The paper only names this model. We derived it as the nearest model to a constant probability in its "
        "divergence. That constant is the sample's proportion, and the errors treat it as known.",
    )

    kind: Literal["scaled_binary"]
    formula: FormulaText = Field(examples=["low ~ age + smoke"])
    """The response is 0 or 1, or a comparison."""
    weights: ColumnName | None = None
    """Frequencies."""
    power: Power = "estimate"

    def check(self, schema: Schema) -> None:
        formula = LinearFormula.of(self.formula, self.weights, list(schema.columns))
        formula.check(schema)
        if formula.request.offsets or not formula.request.parametric.intercept:
            raise InputError("This formula needs its intercept, and takes no offset.", field="formula")

    def fit(self, data: Data, run: Run) -> Result:
        formula = LinearFormula.of(self.formula, self.weights, data.frame.columns)
        rows = formula.read(data, squares=True, spare=0)
        frame, columns = rows.frame, dense(rows.columns) / rows.scales
        y, weights = frame.numbers(formula.response), formula.rows.weights_of(frame)
        frame.data.require((y == 0) | (y == 1), f"'{formula.response.text}' must be 0 or 1", y)
        if not np.ptp(y):
            raise InputError(f"'{formula.response.text}' has one value throughout, so there is nothing to fit.")
        outcomes, centre = weights * np.array([y, 1 - y]), float(np.average(y, weights=weights))
        start = rows.columns @ rows.scales / len(y) * special.logit(centre)

        def at(power: float) -> BinomialFit:
            return fit_binomial(columns, outcomes, DivergenceLink(power, centre), start, run.progress)

        power = choose_power(self.power, lambda value: at(value).deviance, run)
        fit, basis, part = at(power.value), rows.basis, rows.part
        error = np.sqrt(np.sum(basis @ fit.covariance * basis, axis=1))
        estimates = wald_columns(part.among_names(basis @ fit.coefficients), part.among_names(error), run.level)
        warnings, edf = [*frame.warnings, *power.warnings], len(columns) + power.is_estimated
        if fit.on_boundary:
            message = "Some fitted probabilities are 0 or 1, so there are no errors. Try a lower power, or fewer terms."
            warnings.append(Notice("boundary" if power.value > 0 else "separation", message))
        statistics = {
            "n": len(y),
            "n_dropped": frame.n_dropped,
            "deviance": fit.deviance,
            **information_criteria(-fit.deviance / 2, edf, weights.sum()),
            "proportion": centre,
        }
        link = DivergenceLink(power.value, centre)
        return Result(
            statistics | power.statistics,
            {"coefficients": tidy(parameter="mu", term=part.block.names, **estimates), **power.tables},
            warnings,
            power.notes,
            "full",
            plots=power.plots,
            fitted=ScaledBinaryFit(self, part, frame.memory, link, basis, fit.coefficients, fit.covariance),
        )
