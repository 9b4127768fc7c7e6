"""The request for a nonlinear curve, and its estimation."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, NotConvergedError, blaming, quoted, suggestion
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.parser import parse_expression, parse_formula
from core.formula.tree import Call, Chain, Name, Node, unbracketed
from core.models.curves.expression import CurveExpression, names_in, substituted
from core.models.curves.fitted import NonlinearFit, described, inputs_of
from core.models.curves.least_squares import LeastSquares, Solution
from core.models.curves.library import CURVES, POSITIVE, Bounds, CurveName
from core.models.curves.report import Wanted, curve_result
from core.models.kind import ModelSpec
from core.models.regression.problem import RowChoice
from core.progress import Run
from core.result import Result
from core.spec import ColumnName, FormulaText, Source

BATES_WATTS = Source("D. M. Bates and D. G. Watts", "Nonlinear Regression Analysis and Its Applications", 1988)
ParameterName = Annotated[str, Field(min_length=1, max_length=100)]
ParameterValues = Annotated[dict[ParameterName, Annotated[float, Field(gt=-1e100, lt=1e100)]], Field(max_length=50)]
MOST_INVERSES = 10_000
_MOST_SLOPES = 50_000_000


class NonlinearSpec(ModelSpec):
    """Nonlinear least squares, from a formula with named parameters or a self-starting dose-response curve."""

    title = "Nonlinear curve"
    sources = (BATES_WATTS,)

    kind: Literal["nonlinear"]
    formula: FormulaText = Field(examples=["response ~ dose", "rate ~ Vm * conc / (K + conc)"])
    """With `curve`, the response and the dose. Without, an expression in columns and the parameters of `start`."""
    curve: CurveName | None = None
    start: ParameterValues = Field(default_factory=dict)
    """Each parameter's starting value. A `curve` finds its own."""
    fixed: ParameterValues = Field(default_factory=dict)
    """Parameters that are held at a value, such as a bottom of 0."""
    lower: ParameterValues = Field(default_factory=dict)
    upper: ParameterValues = Field(default_factory=dict)
    weights: ColumnName | None = None
    """Precisions: a row's variance is sigma squared over its weight."""
    effective_doses: Annotated[list[Annotated[float, Field(ge=0.01, le=99.99)]], Field(max_length=100)] | None = None
    """Percentages of a `curve`'s whole effect; 10, 50 and 90 by default."""
    derived: Annotated[dict[ParameterName, FormulaText], Field(max_length=100)] = Field(default_factory=dict)
    """Named expressions in the parameters, such as {"half_life": "log(2) / k"}."""
    inverse: Annotated[list[float], Field(min_length=1, max_length=MOST_INVERSES)] | Literal["missing"] | None = None
    """Responses whose dose is wanted; or "missing", for those of the rows that have no dose."""
    inverse_replicates: Annotated[int, Field(ge=1, le=10**9)] = 1
    """How many readings each of those responses is the mean of."""

    def check(self, schema: Schema) -> None:
        with blaming("formula"):
            response, curve = self._parsed()
            self._check_names(curve, schema)
            for node in (response, *curve.inputs):
                check_number(node, schema)
            if not curve.inputs or not any(name in schema.columns for node in curve.inputs for name in names_in(node)):
                raise InputError("The right side must use a column, such as the dose.")
            curve.check()
        if self.weights:
            with blaming("weights"):
                schema.use_number(self.weights)
        self._check_values(curve.parameters)
        self._derived(curve.parameters)
        if self.effective_doses is not None and not self.curve:
            raise InputError("This needs a `curve`. For a formula, use `derived`.", field="effective_doses")
        if self.inverse is None and self.inverse_replicates != 1:
            raise InputError("This applies only with `inverse`.", field="inverse_replicates")
        if self.inverse and self._predictor(curve, schema) is None:
            raise InputError("Inverse prediction needs a curve in one numeric column.", field="inverse")

    def fit(self, data: Data, run: Run) -> Result:
        response, curve = self._parsed()
        rows, predictor = (
            RowChoice(Name(self.weights, backticked=True) if self.weights else None),
            self._predictor(curve, Schema.of(data)),
        )
        unknowns, standards = self._unknowns(data, response, predictor)
        frame = rows.frame(standards, [response, *curve.inputs])
        frame.require_rows()
        free = [name for name in curve.parameters if name not in self.fixed]
        if len(frame) <= len(free):
            message = f"{len(free)} parameters need more than {len(frame)} complete rows. Hold some in `fixed`."
            raise InputError(message, code="too_few_rows")
        if len(frame) * len(free) > _MOST_SLOPES:
            raise InputError(f"The limit on rows times parameters is {_MOST_SLOPES:,}.", code="too_large")
        is_dose = bool(self.curve and CURVES[self.curve].is_dose)
        y, weights, inputs = frame.numbers(response), rows.weights_of(frame), inputs_of(curve, frame, is_dose=is_dose)
        frame.data.require(np.abs(y) < 1e100, f"'{response.text}' must be under 1e100", y)
        values, solution, bound = self._estimate(curve, free, frame, y, weights, inputs, run)
        root, is_undetermined = solution.inverse_root()
        undetermined = [name for name, flag in zip(free, is_undetermined, strict=True) if flag]
        if undetermined and not (self.curve or bound):
            raise InputError(
                f"The data do not determine {quoted(undetermined)} at {described(values)}. "
                "Try another `start`, or remove or fix a parameter.",
                code="not_identified",
            )
        df = len(y) - len(free)
        sigma = float(np.sqrt(solution.loss / df))
        root = sigma * root * np.array([[values[name] if self._is_logged(name) else 1] for name in free])
        ranges = [(float(x.min()), float(x.max())) for x in inputs]
        unsure = [name for name in free if name in bound or name in undetermined]
        fit = NonlinearFit(
            self, response, curve, rows, frame.memory, values, free, root, unsure, sigma, df, predictor, ranges, is_dose
        )
        percentages = [10.0, 50.0, 90.0] if self.effective_doses is None else self.effective_doses
        named = CURVES[self.curve] if self.curve else None
        wanted = Wanted(named, percentages, self._derived(curve.parameters), unknowns, self.inverse_replicates)
        return curve_result(fit, frame, solution, bound, wanted, run)

    def _estimate(
        self,
        curve: CurveExpression,
        free: list[str],
        frame: ModelFrame,
        y: Vector,
        weights: Vector,
        inputs: list[Vector],
        run: Run,
    ) -> tuple[dict[str, float], Solution, list[str]]:
        """The parameters, the solution on their working scale, and those that lie on a bound."""
        bounds, starts = self._search_space(curve, free, frame, y, weights)
        is_logged, root = np.array([self._is_logged(name) for name in free]), np.sqrt(weights)

        def working(values: list[float]) -> Vector:
            return np.log(values, out=np.array(values, float), where=is_logged)

        def natural(point: Vector) -> dict[str, float]:
            return dict(zip(free, np.exp(point, out=point.copy(), where=is_logged).tolist(), strict=True))

        def misfit(point: Vector) -> tuple[Vector, Matrix]:
            values = natural(point)
            value, slopes = curve(values | self.fixed, inputs, free)
            slopes[is_logged] *= np.exp(point[is_logged])[:, None]
            slopes *= root
            return (y - value) * root, slopes

        lower, upper = (working([bounds[name][end] for name in free]) for end in (0, 1))
        linear = np.array([bool(self.curve and name in CURVES[self.curve].linear) for name in free])
        problem = LeastSquares(
            misfit, lower, upper, linear, float(np.linalg.norm(y * root)), run.progress, bool(self.curve)
        )
        points = [np.clip(working([start[name] for name in free]), lower, upper) for start in starts]
        first = problem.at(points[0])
        with blaming("start"):
            is_finite = (np.abs(first.residuals) < 1e140) & (np.abs(first.slopes) < 1e140).all(axis=0)
            frame.data.require(is_finite, f"The curve and its slopes must be finite at {described(starts[0])}")
        found: list[Solution] = []
        for point in points:
            # Another start is worth following only if it may lie in a better basin.
            if not (found and found[0].converged and problem.at(point).loss > 2 * found[0].loss):
                found.append(problem.solve(point, 500))
        if not self.curve and (not found[0].converged or found[0].inverse_root()[1].any()):
            found += [
                problem.with_linear_found(points[0]).solve(points[0], 2000),
                problem.solve_cautiously(points[0], 1000),
            ]
        best = min(found, key=lambda each: each.loss * (1 if each.converged else 1.001))
        values = natural(best.point) | self.fixed
        if not best.converged:
            raise NotConvergedError(
                f"The curve did not converge; it stopped at {described(values)}. "
                "Try another `start`, or bound or fix a parameter that the data say little about."
            )
        on_bound = (best.point <= lower) | (best.point >= upper)
        return values, best, [name for name, flag in zip(free, on_bound, strict=True) if flag]

    def _search_space(
        self, curve: CurveExpression, free: list[str], frame: ModelFrame, y: Vector, weights: Vector
    ) -> tuple[Bounds, list[dict[str, float]]]:
        if not self.curve:
            return self._bounds(free, {}), [self.start]
        x, named = frame.numbers(curve.inputs[0]), CURVES[self.curve]
        frame.data.require(np.abs(x) < 1e100, f"'{curve.inputs[0].text}' must be under 1e100", x)
        if (count := len(np.unique(x))) < max(len(free), 2):
            message = f"This curve needs {max(len(free), 2)} different values of '{curve.inputs[0].text}', not {count}."
            raise InputError(f"{message} Hold some parameters in `fixed`.", code="too_few_rows")
        bounds = self._bounds(free, named.limits(x))
        return bounds, named.starts(x, y, weights, self.start | self.fixed, bounds)

    def _bounds(self, free: list[str], limits: Bounds) -> Bounds:
        bounds = {}
        for name in free:
            low, high = limits.get(name, (-np.inf, np.inf))
            if name in self.lower and (self.lower[name] > 0 or not self._is_logged(name)):
                low, high = self.lower[name], max(high, self.lower[name])
            high = self.upper.get(name, high)
            bounds[name] = (min(low, high), high)
        return bounds

    def _is_logged(self, name: str) -> bool:
        return self.curve is not None and name in POSITIVE

    def _parsed(self) -> tuple[Node, CurveExpression]:
        formula = parse_formula(self.formula)
        if formula.response is None:
            raise InputError("The formula needs a response, as in 'response ~ dose'.")
        if not self.curve:
            if not self.start:
                raise InputError(
                    "Name the parameters and their starting values here, or choose a `curve`.", field="start"
                )
            return formula.response, CurveExpression(formula.right, list(self.start | self.fixed))
        named, dose = CURVES[self.curve], unbracketed(formula.right)
        if not isinstance(dose, Name | Call) and not (isinstance(dose, Chain) and len(names_in(dose)) == 1):
            raise InputError("With a `curve`, the right side is one dose. For a curve per group, send a batch `by` it.")
        if clash := set(names_in(dose)) & set(named.parameters):
            raise InputError(f"The column {quoted(clash)} has the name of one of the curve's parameters. Rename it.")
        return formula.response, CurveExpression(substituted(named.expression.node, "x", dose), named.parameters)

    def _check_names(self, curve: CurveExpression, schema: Schema) -> None:
        used = names_in(curve.node)
        for field in ("start", "fixed", "lower", "upper"):
            for name in getattr(self, field):
                if name not in curve.parameters or name not in used:
                    advice = suggestion(name, [each for each in used if each not in schema.columns])
                    raise InputError(f"The curve has no parameter '{name}'. {advice}", field=field)
                if name in schema.columns and not self.curve:
                    raise InputError(f"'{name}' is both a parameter and a column. Rename the parameter.", field=field)
        for name in used:
            if not self.curve and name not in (*curve.parameters, *schema.columns, "pi"):
                message = f"'{name}' is neither a column nor a parameter in `start`."
                raise InputError(f"{message} {suggestion(name, schema.columns)}", code="unknown_column")

    def _check_values(self, parameters: list[str]) -> None:
        if set(parameters) <= set(self.fixed):
            raise InputError("Every parameter is fixed, so there is nothing to fit.", field="fixed")
        for name in parameters:
            low, high = self.lower.get(name, -np.inf), self.upper.get(name, np.inf)
            if name in self.fixed and name in self.start | self.lower | self.upper:
                raise InputError(f"'{name}' is fixed, so it takes no start and no bounds.", field="fixed")
            if low >= high:
                raise InputError(f"The lower bound of '{name}' must be under its upper one.", field="lower")
            if name in self.start and not low <= self.start[name] <= high:
                raise InputError(f"The start of '{name}' is outside its bounds.", field="start")
            for field in ("start", "fixed", "upper"):
                if self._is_logged(name) and getattr(self, field).get(name, 1) <= 0:
                    raise InputError(f"'{name}' must be positive.", field=field)

    def _derived(self, parameters: list[str]) -> dict[str, CurveExpression]:
        quantities = {}
        for name, text in self.derived.items():
            with blaming("derived"):
                quantities[name] = quantity = CurveExpression(parse_expression(text), [*parameters, "pi"])
                if others := [node.text for node in quantity.inputs]:
                    raise InputError(
                        f"In '{name}', '{others[0]}' is not a parameter. {suggestion(others[0], parameters)}"
                    )
                quantity.check()
        return quantities

    def _predictor(self, curve: CurveExpression, schema: Schema) -> Node | None:
        if self.curve:
            return curve.inputs[0]
        names = [name for name in names_in(curve.node) if name in schema.columns]
        is_one_number = len(names) == 1 and schema.columns[names[0]].type in ("number", "integer")
        return Name(names[0], backticked=True) if is_one_number else None

    def _unknowns(self, data: Data, response: Node, predictor: Node | None) -> tuple[dict[str, Vector] | None, Data]:
        """The responses to invert, and the rows that are left to fit."""
        if self.inverse != "missing" or predictor is None:
            return {"response": np.array(self.inverse, float)} if self.inverse else None, data
        unknown = ModelFrame(data, [response], keep=~ModelFrame(data, [predictor]).kept)
        if len(unknown) > MOST_INVERSES:
            raise InputError(f"The limit is {MOST_INVERSES:,} rows without a dose.", field="inverse", code="too_large")
        return {"row": unknown.data.rows, "response": unknown.numbers(response)}, data.filter(~unknown.kept)
