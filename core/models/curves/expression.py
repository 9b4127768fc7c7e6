"""An expression in named parameters, with its exact derivatives by forward differentiation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from core.arrays import Matrix, Vector
from core.errors import InputError, listed
from core.formula.tree import Brackets, Call, Chain, Constant, Name, Node, Prefix
from core.stored import Storable

_Dual: TypeAlias = tuple[Any, dict[str, Any]]
"""A value, and its derivative in each parameter that it depends on."""
_Rule: TypeAlias = tuple[Callable[..., Any], ...]
"""A function, and its slope in each argument given the arguments and the value."""
_Compiled: TypeAlias = Callable[[Mapping[str, Any], Sequence[Any]], _Dual]

_MOST_NODES = 1000
_NO_SLOPE = (lambda *_: 0.0,) * 2
_OPERATORS: dict[str, _Rule] = {
    "+": (np.add, lambda *_: 1.0, lambda *_: 1.0),
    "-": (np.subtract, lambda *_: 1.0, lambda *_: -1.0),
    "*": (np.multiply, lambda a, b, v: b, lambda a, b, v: a),
    "/": (np.divide, lambda a, b, v: np.divide(1, b), lambda a, b, v: -v / b),
    "^": (np.power, lambda a, b, v: b * np.power(a, b - 1), lambda a, b, v: special.xlogy(v, a)),
    "<": (lambda a, b: 1.0 * (a < b), *_NO_SLOPE),
    "<=": (lambda a, b: 1.0 * (a <= b), *_NO_SLOPE),
    ">": (lambda a, b: 1.0 * (a > b), *_NO_SLOPE),
    ">=": (lambda a, b: 1.0 * (a >= b), *_NO_SLOPE),
}
_FUNCTIONS: dict[str, _Rule] = {
    "I": (np.positive, lambda x, v: 1.0),
    "exp": (np.exp, lambda x, v: v),
    "expm1": (np.expm1, lambda x, v: v + 1),
    "log": (np.log, lambda x, v: np.divide(1, x)),
    "log2": (np.log2, lambda x, v: 1 / (x * np.log(2))),
    "log10": (np.log10, lambda x, v: 1 / (x * np.log(10))),
    "log1p": (np.log1p, lambda x, v: np.divide(1, 1 + x)),
    "sqrt": (np.sqrt, lambda x, v: 0.5 / v),
    "abs": (np.abs, lambda x, v: np.sign(x)),
    "sin": (np.sin, lambda x, v: np.cos(x)),
    "cos": (np.cos, lambda x, v: -np.sin(x)),
    "tan": (np.tan, lambda x, v: 1 + v * v),
    "atan": (np.arctan, lambda x, v: 1 / (1 + x * x)),
    "tanh": (np.tanh, lambda x, v: 1 - v * v),
    "plogis": (special.expit, lambda x, v: v * special.expit(-x)),
    "pnorm": (special.ndtr, lambda x, v: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "pmin": (np.minimum, lambda a, b, v: 1.0 * (a < b), lambda a, b, v: 1.0 * (a >= b)),
    "pmax": (np.maximum, lambda a, b, v: 1.0 * (a > b), lambda a, b, v: 1.0 * (a <= b)),
    "ifelse": (np.where, lambda *_: 0.0, lambda test, *_: 1.0 * (test != 0), lambda test, *_: 1.0 * (test == 0)),
}


@dataclass(frozen=True, eq=False)
class CurveExpression(Storable):
    """The largest parts of `node` that read columns but no parameter are its `inputs`, which the caller evaluates."""

    node: Node
    parameters: list[str]

    @cached_property
    def inputs(self) -> list[Node]:
        if sum(1 for _ in self.node.walk()) > _MOST_NODES:
            raise InputError(f"The expression has more than {_MOST_NODES:,} parts.", code="too_large")
        return list(dict.fromkeys(self._inputs_in(self.node)))

    def check(self) -> None:
        """Refuse a parameter in a place where it has no derivative."""
        self(dict.fromkeys(self.parameters, 1.0), [np.ones(1)] * len(self.inputs), [])

    def __call__(self, values: Mapping[str, Any], inputs: Sequence[Any], free: Sequence[str]) -> tuple[Vector, Matrix]:
        """The value, and along a new first axis its derivative in each of `free`. Arrays broadcast."""
        with np.errstate(all="ignore"):
            value, slopes = self._compiled(values, inputs)
        gradient = np.empty((len(free), *np.shape(value)))
        for at, name in enumerate(free):
            gradient[at] = slopes.get(name, 0.0)
        return np.asarray(value, float), gradient

    @cached_property
    def _compiled(self) -> _Compiled:
        return self._compile(self.node)

    def _is_input(self, node: Node) -> bool:
        parts = list(node.walk())
        return not isinstance(node, Constant | Brackets) and not (
            any(isinstance(part, Name) and part.name in self.parameters for part in parts)
            or all(_is_arithmetic(part) for part in parts)
        )

    def _inputs_in(self, node: Node) -> Iterator[Node]:
        if self._is_input(node):
            yield node
        else:
            for child in node.children:
                yield from self._inputs_in(child)

    def _compile(self, node: Node) -> _Compiled:
        if node in self.inputs:
            at = self.inputs.index(node)
            return lambda values, inputs: (inputs[at], {})
        parts = [self._compile(child) for child in node.children]
        match node:
            case Name(name):
                return lambda values, inputs: (values[name], {name: 1.0})
            case Constant(float(number)):
                return lambda values, inputs: (number, {})
            case Brackets() | Prefix("+"):
                return parts[0]
            case Prefix("-"):
                return partial(_called, (np.negative, lambda *_: -1.0), parts)
            case Chain(operators=symbols) if set(symbols) <= set(_OPERATORS):
                return partial(_chained, [_OPERATORS[symbol] for symbol in symbols], parts)
            case Call(function, _, keywords) if function in _FUNCTIONS:
                if len(parts) != (count := len(_FUNCTIONS[function]) - 1) or any(keywords):
                    raise InputError(f"In {node.text}, {function}() takes {count} unnamed argument(s).")
                return partial(_called, _FUNCTIONS[function], parts)
        raise InputError(
            f"{node.text} cannot be differentiated. With a parameter, use + - * / ^, < and >, or the functions "
            f"{', '.join(_FUNCTIONS)}. The parameters are {listed(self.parameters)}."
        )


def substituted(node: Node, name: str, by: Node) -> Node:
    match node:
        case Name(found) if found == name:
            return by
        case Brackets(inner):
            return Brackets(substituted(inner, name, by))
        case Prefix(sign, operand):
            return Prefix(sign, substituted(operand, name, by))
        case Chain(operands):
            return replace(node, operands=tuple(substituted(each, name, by) for each in operands))
        case Call(_, arguments):
            return replace(node, arguments=tuple(substituted(each, name, by) for each in arguments))
    return node


def names_in(node: Node) -> list[str]:
    return list(dict.fromkeys(part.name for part in node.walk() if isinstance(part, Name)))


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function in _FUNCTIONS
    return not isinstance(node, Name)


def _called(rule: _Rule, parts: list[_Compiled], values: Mapping[str, Any], inputs: Sequence[Any]) -> _Dual:
    return _applied(rule, [part(values, inputs) for part in parts])


def _chained(rules: list[_Rule], parts: list[_Compiled], values: Mapping[str, Any], inputs: Sequence[Any]) -> _Dual:
    left = parts[0](values, inputs)
    for rule, part in zip(rules, parts[1:], strict=True):
        left = _applied(rule, [left, part(values, inputs)])
    return left


def _applied(rule: _Rule, operands: list[_Dual]) -> _Dual:
    arguments = [value for value, _ in operands]
    value, slopes = rule[0](*arguments), dict[str, Any]()
    for slope_of, (_, inner) in zip(rule[1:], operands, strict=True):
        outer = slope_of(*arguments, value) if inner else 0.0
        for name, slope in inner.items():
            if isinstance(outer, float) and outer == 1:
                slopes[name] = slopes[name] + slope if name in slopes else slope
                continue
            product = outer * slope
            # Zero times infinity is a limit, as at a dose of zero, or else a branch that is not taken.
            if np.isnan(np.sum(product)):
                product = np.where((outer == 0) | (slope == 0), 0.0, product)
            slopes[name] = slopes[name] + product if name in slopes else product
    return value, slopes
