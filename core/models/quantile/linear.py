"""The response and the columns of a formula with fixed terms, as the kinds of this package read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field
from scipy import sparse

from core.arrays import Mask, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.formula.evaluate import check_number
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Name, Node
from core.linalg.rank import orthogonalising
from core.linalg.strips import StripMatrix
from core.models.quantile.columns import Columns, cross_product
from core.models.regression.problem import RowChoice
from core.result import Notice
from core.stored import Storable
from core.terms.parametric import Parametric
from core.terms.requests import PredictorRequest

_MOST_COLUMNS, _MOST_ENTRIES = 500, 100_000_000
_FEWEST_SPARSE, _LEAST_SPARSE_EIGENVALUE = 30, 1e-6


def _ascending(probabilities: list[float]) -> list[float]:
    if len(set(probabilities)) < len(probabilities):
        raise ValueError("A probability is listed twice. Keep one.")
    return sorted(probabilities)


Probabilities = Annotated[
    list[Annotated[float, Field(ge=1e-4, le=1 - 1e-4)]], Field(min_length=1, max_length=199), AfterValidator(_ascending)
]


@dataclass(frozen=True, eq=False)
class LinearPart(Storable):
    """The fixed terms that have an estimate, and the offsets."""

    block: Parametric
    offsets: list[Node]

    @property
    def variables(self) -> list[Node]:
        return [*self.block.variables, *self.offsets]

    def columns(self, frame: ModelFrame) -> Matrix:
        """Of shape (p, n)."""
        every = [column for term in self.block.terms for column in term.columns(frame)]
        return np.array([column for column, kept in zip(every, self.block.kept, strict=True) if kept], float)

    def sparse_columns(self, frame: ModelFrame) -> sparse.csr_array:
        parts = [
            StripMatrix([term.strip(frame)], len(frame), term.strip_size, 1).to_sparse(0)[:, term.strip_positions].T
            for term in self.block.terms
        ]
        return sparse.csr_array(sparse.vstack(parts, format="csr")[self.block.kept])

    def offset(self, frame: ModelFrame) -> Vector:
        return sum((frame.numbers(node) for node in self.offsets), np.zeros(len(frame)))

    def among_names(self, values: Vector) -> Vector:
        """With NaN for the aliased terms."""
        every = np.full(len(self.block.kept), np.nan)
        every[self.block.kept] = values
        return every


@dataclass(frozen=True, eq=False)
class LinearRows:
    frame: ModelFrame
    part: LinearPart
    y: Vector
    """Less the offsets, and times the rows' scales."""
    scales: Vector
    columns: Columns
    """Scaled, and then made orthogonal with a mean square of 1. Of sparse ones, the full rows alone are orthogonal."""
    basis: Matrix
    """From coefficients of `columns` to those of the terms."""


@dataclass(frozen=True, eq=False)
class LinearFormula:
    response: Node
    request: PredictorRequest
    rows: RowChoice

    @classmethod
    def of(cls, text: str, weights: str | None, names: Sequence[str]) -> "LinearFormula":
        with blaming("formula"):
            formula = parse_formula(text)
            if formula.response is None:
                raise InputError("The formula needs a response, as in 'y ~ x'.")
            taken = {weights, *(node.name for node in formula.response.walk() if isinstance(node, Name))}
            request = PredictorRequest(formula.right, [name for name in names if name not in taken])
            if request.special:
                raise InputError(f"'{request.special[0].label}' cannot be used here. For a curve, use ns() or bs().")
            if not (request.parametric.intercept or request.parametric.interactions):
                raise InputError("The formula has no terms.")
            if formula.response in request.parametric.variables:
                raise InputError("The response cannot also be a term.")
        return cls(formula.response, request, RowChoice(Name(weights, backticked=True) if weights else None))

    def check(self, schema: Schema) -> None:
        with blaming("formula"):
            check_number(self.response, schema)
            self.request.check(schema)
        if self.rows.weights:
            with blaming("weights"):
                check_number(self.rows.weights, schema)

    def read(self, data: Data, *, squares: bool = False, spare: int = 1, may_be_sparse: bool = False) -> LinearRows:
        """A row is scaled by its weight, or by the root of that for least `squares`."""
        frame = self.rows.frame(data, [self.response, *self.request.variables])
        frame.require_rows()
        block = self.request.parametric.unconditioned(frame)
        if (size := len(block.names)) > _MOST_COLUMNS or size * len(frame) > _MOST_ENTRIES:
            message = f"The limits are {_MOST_COLUMNS} columns and {_MOST_ENTRIES:,} rows times columns."
            raise InputError(f"The model has {size:,} columns. {message}", code="too_large")
        if len(frame) < size + spare:
            message = f"This model needs {size + spare} complete rows, and there are {len(frame)}. Remove terms."
            raise InputError(message, code="too_few_rows")
        part, scales = LinearPart(block, self.request.offsets), self.rows.weights_of(frame)
        is_sparse = may_be_sparse and size >= _FEWEST_SPARSE and size > 4 * len(block.terms)
        y = frame.numbers(self.response) - part.offset(frame)
        columns = part.sparse_columns(frame) if is_sparse else part.columns(frame)
        if self.rows.weights:
            scales = np.sqrt(scales) if squares else scales
            y, columns = y * scales, columns * scales
        if max(np.abs(y).max(), columns.max(), -columns.min()) > 1e90:
            raise InputError("The data have values over 1e90. Rescale them.")
        kept, basis, columns = _conditioned(columns) if isinstance(columns, np.ndarray) else _kept_sparse(columns)
        if not kept.all():
            aliased = quoted(np.array(block.names)[~kept])
            frame.warnings.append(
                Notice("aliased", f"No estimate exists for {aliased}: earlier columns determine them.")
            )
            part = LinearPart(Parametric(block.terms, kept), part.offsets)
        return LinearRows(frame, part, y, scales, columns, basis)


def _conditioned(columns: Matrix) -> tuple[Mask, Matrix, Columns]:
    """Which columns are independent, the basis for those, and the columns in it."""
    kept, basis = orthogonalising(columns.T, always=True)
    if basis is None:
        raise InputError("Every term is zero throughout, so there is nothing to fit.")
    return kept, basis, basis.T @ (columns if kept.all() else columns[kept])


def _kept_sparse(given: sparse.sparray) -> tuple[Mask, Matrix, Columns]:
    """As `_conditioned`, but a level's column is only scaled. Columns that are near aliasing go dense."""
    columns, (size, n_rows) = sparse.csr_array(given), given.shape
    lengths, is_full = np.sqrt((columns * columns).sum(axis=1) / n_rows), np.diff(columns.indptr) > n_rows / 2
    if lengths.all() and is_full.mean() < 0.25:
        basis = np.diag(1 / lengths)
        independent, among_full = orthogonalising(columns[is_full].toarray().T, always=True)
        if independent.all():
            basis[np.ix_(is_full, is_full)] = 0 if among_full is None else among_full
            conditioned = sparse.csc_array(sparse.csr_array(basis.T) @ columns)
            gram = cross_product(conditioned, np.ones(n_rows)) / n_rows
            if np.linalg.eigvalsh(gram)[0] > _LEAST_SPARSE_EIGENVALUE:
                return np.ones(size, bool), basis, conditioned
    return _conditioned(columns.toarray())
