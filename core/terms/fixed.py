"""One unpenalised term: a product of numbers and factors, with treatment contrasts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data import Schema
from core.formula.evaluate import check_expression, check_number
from core.formula.expand import Interaction
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Call, Name, Node
from core.linalg.strips import Strip
from core.stored import Storable
from core.terms.expansions import ColumnExpansion, ExpansionRequest, is_expansion
from core.terms.term import Effect, one_level, require_room

INTERCEPT = "(Intercept)"
_MOST_DENSE_DUMMIES = 2
_MOST_DENSE_SLOPES = 32


@dataclass(frozen=True, eq=False)
class Variable(Storable):
    """A number, an expansion such as `poly(x, 2)`, or a factor, whose first `skipped` levels have no column."""

    label: str
    node: Node
    expansion: ColumnExpansion | None = None
    levels: list[str] | None = None
    skipped: int = 0

    @property
    def size(self) -> int:
        if self.levels is not None:
            return len(self.levels) - self.skipped
        return 1 if self.expansion is None else len(self.names)

    @cached_property
    def names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.label}[{level}]" for level in self.levels[self.skipped :]]
        if self.expansion is not None:
            return [f"{self.label}[{at + 1}]" for at in range(self.expansion.columns(np.zeros(1)).shape[1])]
        return [self.label]

    def columns(self, frame: ModelFrame) -> list[Vector]:
        if self.levels is not None:
            codes = frame.codes(self.node, self.levels)
            return [codes == code for code in range(self.skipped, len(self.levels))]
        x = frame.numbers(self.node)
        return [x] if self.expansion is None else list(self.expansion.columns(x).T)


@dataclass(frozen=True, eq=False)
class FixedTerm(Storable):
    """The products of its variables' columns, the first varying fastest. With no variables, the intercept."""

    variables: tuple[Variable, ...]
    size: int = field(init=False)
    is_dense: bool = field(init=False)
    """Whether its columns are stored as they are, and not as a strip."""

    def __post_init__(self) -> None:
        size = math.prod([variable.size for variable in self.variables])
        most = _MOST_DENSE_SLOPES if self.numbers else _MOST_DENSE_DUMMIES
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "is_dense", size <= most or not self.factors)

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables) or INTERCEPT

    @cached_property
    def names(self) -> list[str]:
        if len(self.variables) == 1:
            return self.variables[0].names
        combinations = product(*(variable.names for variable in reversed(self.variables)))
        return [":".join(reversed(parts)) or INTERCEPT for parts in combinations]

    @property
    def factors(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.levels is not None]

    @property
    def numbers(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.levels is None]

    def columns(self, frame: ModelFrame) -> list[Vector]:
        return _products(self.variables, frame)

    @property
    def strip_size(self) -> int:
        """The raw columns of `strip`: the term's own, and a last cell for rows at a reference level."""
        return self.size + math.prod(len(variable.names) for variable in self.numbers)

    @cached_property
    def strip_positions(self) -> Indices:
        """Where each of the term's columns is in `strip`."""
        order = [*reversed(self.factors), *reversed(self.numbers)]
        positions = np.arange(self.size).reshape([len(variable.names) for variable in order])
        return positions.transpose([order.index(variable) for variable in reversed(self.variables)]).ravel()

    def strip(self, frame: ModelFrame, first: int = 0) -> Strip:
        values = np.stack(_products(self.numbers, frame), axis=1)
        start, at_reference, stride = np.zeros(len(frame), np.int32), np.zeros(len(frame), bool), values.shape[1]
        for factor in self.factors:
            codes = frame.codes(factor.node, factor.levels or []) - factor.skipped
            at_reference |= codes < 0
            start += stride * codes
            stride *= len(factor.names)
        return Strip(np.where(at_reference, stride, start), values, first=first)

    def effect(self, frame: ModelFrame, estimates: Vector, means: Vector, covariance: Matrix) -> Effect:
        """Measured from the `means` of its columns."""
        raw_covariance, at = np.zeros((self.strip_size, self.strip_size)), self.strip_positions
        raw_covariance[np.ix_(at, at)] = covariance
        return Effect.of(self.label, [self.strip(frame)], self._raw(estimates), raw_covariance, self._raw(means))

    def effect_by_level(
        self, frame: ModelFrame, estimates: Vector, means: Vector, variances: Vector, shared: Vector
    ) -> Effect:
        """The same where a row has one column, from the covariance's diagonal and its product with `means`."""
        strip = self.strip(frame)
        own, squared, crossed = (self._raw(each)[strip.start] for each in (estimates, variances, shared))
        x = strip.values[:, 0]
        variance = x * (x * squared - 2 * crossed) + means @ shared
        return Effect(self.label, x * own - means @ estimates, np.sqrt(np.maximum(variance, 0)))

    def _raw(self, values: Vector) -> Vector:
        raw = np.zeros(self.strip_size)
        raw[self.strip_positions] = values
        return raw


def _products(variables: Sequence[Variable], frame: ModelFrame) -> list[Vector]:
    if not variables:
        return [np.ones(len(frame))]
    columns = variables[0].columns(frame)
    for variable in variables[1:]:
        columns = [earlier * later for later in variable.columns(frame) for earlier in columns]
    return columns


def value_of(node: Node) -> Node:
    """The expression that a variable reads: `x` for `poly(x, 2)`."""
    return ExpansionRequest(node).variable if isinstance(node, Call) and is_expansion(node) else node


def check_variable(node: Node, schema: Schema) -> None:
    if isinstance(node, Name) and node.name in schema.columns:
        if schema.use(node.name).n_levels == 1:
            raise one_level(node.text)
    elif is_expansion(node):
        check_number(value_of(node), schema)
    else:
        check_expression(node, schema)


def learn_fixed_terms(interactions: Sequence[Interaction], frame: ModelFrame, *, intercept: bool) -> list[FixedTerm]:
    """By R's rule, a factor keeps its first level only where the term without it is not in the model."""
    terms = [FixedTerm(())] if intercept else []
    spans_constant = intercept
    containing: dict[Node, list[set[Node]]] = {}
    for interaction in interactions:
        variables = []
        for node in interaction:
            if is_expansion(node) or not frame.is_categorical(node):
                variables.append(_numeric(node, frame))
                continue
            levels = frame.factor(node)[1]
            if len(levels) < 2:
                raise one_level(node.text)
            rest = [other for other in interaction if other != node]
            has_margin = not rest or any(earlier.issuperset(rest) for earlier in containing.get(rest[0], []))
            variables.append(Variable(node.text, node, levels=levels, skipped=int(has_margin and spans_constant)))
            spans_constant = True
        for node in interaction:
            containing.setdefault(node, []).append(set(interaction))
        terms.append(term := FixedTerm(tuple(variables)))
        require_room(term.label, term.size, "Merge levels, or make it a random effect.")
    return terms


def _numeric(node: Node, frame: ModelFrame) -> Variable:
    if not (isinstance(node, Call) and is_expansion(node)):
        return Variable(node.text, node)
    request = ExpansionRequest(node)
    frame.numbers(request.variable)
    # As in R, knots and scalings come from every known value, also of rows that another column drops.
    known = as_number(frame.unmasked(request.variable), node)
    return Variable(node.text, request.variable, frame.evaluator.learned(node, known, request.learn))
