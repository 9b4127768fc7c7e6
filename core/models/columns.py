"""Reading plain numbers for the small methods: columns by name, and a few covariates from a formula."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.evaluate import Evaluator, check_number
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.parser import parse_formula
from core.formula.tree import Name, Node
from core.likelihoods.family import COUNTS
from core.linalg.rank import orthogonalising
from core.result import Notice
from core.spec import ColumnName
from core.terms.requests import PredictorRequest

_MOST_COVARIATES = 100
_LARGEST = 1e100


def _distinct(names: list[str]) -> list[str]:
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"{quoted(sorted(repeated))} is listed twice. Keep one.")
    return names


ColumnList = Annotated[list[ColumnName], Field(min_length=1, max_length=100), AfterValidator(_distinct)]


def check_numbers(schema: Schema, field: str, names: Sequence[str]) -> None:
    with blaming(field):
        for name in names:
            schema.use_number(name)


def named(names: Sequence[str | None]) -> list[Node]:
    return [Name(name, backticked=True) for name in names if name]


def matrix_of(frame: ModelFrame, names: Sequence[str]) -> Matrix:
    return np.column_stack([numbers_of(frame.data, node) for node in named(names)])


def numbers_of(data: Data, node: Node) -> Vector:
    """With NaN where missing."""
    values = as_number(Evaluator(data).column(node), node).to_numpy()
    data.require(~(np.abs(values) > _LARGEST), f"'{node.text}' must be a finite number, under {_LARGEST:g}", values)
    return np.asarray(values, float)


def counts_of(data: Data, node: Node, most: float = 2.0**53) -> Vector:
    values = numbers_of(data, node)
    is_count = COUNTS.contains(values) & (values <= most) | np.isnan(values)
    data.require(is_count, f"'{node.text}' must be a whole number from 0 to {most:,.0f}", values)
    return values


def spreads_of(values: Matrix, names: Sequence[str]) -> Vector:
    """The columns' standard deviations, none of which may be zero."""
    is_constant = np.nanmax(values, axis=0) == np.nanmin(values, axis=0)
    if is_constant.any():
        raise InputError(f"'{names[is_constant.argmax()]}' has one value throughout, so it shows nothing.")
    return np.asarray(np.nanstd(values, axis=0))


@dataclass(frozen=True, eq=False)
class PlainFormula:
    """Fixed terms with an intercept."""

    response: Node | None
    request: PredictorRequest

    @classmethod
    def of(cls, text: str, *, has_response: bool) -> "PlainFormula":
        formula = parse_formula(text)
        if (formula.response is not None) != has_response:
            raise InputError("Write this formula like " + ("'y ~ x', or 'y ~ 1'." if has_response else "'~ x'."))
        request = PredictorRequest(formula.right)
        if request.special or request.offsets or not request.parametric.intercept:
            raise InputError("This formula takes an intercept and fixed terms only. For a curve, use ns().")
        if formula.response in request.variables:
            raise InputError("The response cannot also be a term.")
        return cls(formula.response, request)

    def check(self, schema: Schema) -> None:
        self.request.check(schema)
        if self.response is not None:
            check_number(self.response, schema)

    def columns(self, frame: ModelFrame) -> tuple[list[str], Matrix, list[Notice]]:
        """The terms' names and values, less the intercept and those that earlier ones determine."""
        block = self.request.parametric.unconditioned(frame)
        if len(block.names) > _MOST_COVARIATES:
            message = f"The formula has {len(block.names):,} columns, and the limit here is {_MOST_COVARIATES}."
            raise InputError(message, code="too_large")
        values = np.column_stack([column for term in block.terms for column in term.columns(frame)]).astype(float)
        kept = orthogonalising(values)[0]
        message = f"No estimate exists for {quoted(np.array(block.names)[~kept])}: earlier columns determine them."
        notices = [] if kept.all() else [Notice("aliased", message)]
        return np.array(block.names)[kept][1:].tolist(), values[:, kept][:, 1:], notices


@dataclass(frozen=True, eq=False)
class Whitening:
    """Columns made centred, uncorrelated and of unit variance: `(values - centre) @ basis`."""

    centre: Vector
    basis: Matrix

    @classmethod
    def of(cls, values: Matrix) -> "Whitening":
        centre = values.mean(axis=0)
        upper = np.linalg.qr(values - centre, mode="r")
        return cls(centre, np.linalg.inv(upper) * np.sqrt(len(values)))

    def __call__(self, values: Matrix) -> Matrix:
        return np.asarray((values - self.centre) @ self.basis)


def columns_in(variables: Iterable[Node], data: Data) -> list[str]:
    names = (node.name for variable in variables for node in variable.walk() if isinstance(node, Name))
    return [name for name in dict.fromkeys(names) if name in data.frame]
