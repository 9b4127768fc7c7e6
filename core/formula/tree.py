"""The syntax tree. A node's `text` is what was typed, without backticks or spaces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from core.stored import Storable


@dataclass(frozen=True)
class Node(Storable):
    @cached_property
    def text(self) -> str:
        return self._written()

    @property
    def children(self) -> tuple["Node", ...]:
        return ()

    def _written(self) -> str:
        return ""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Name(Node):
    name: str
    backticked: bool = field(default=False, compare=False)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def text(self) -> str:
        return self.name


@dataclass(frozen=True)
class Constant(Node):
    value: float | str | bool | None
    typed: str

    def _written(self) -> str:
        return self.typed


@dataclass(frozen=True)
class Brackets(Node):
    inner: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.inner,)

    def _written(self) -> str:
        return f"({self.inner.text})"


@dataclass(frozen=True)
class Prefix(Node):
    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def _written(self) -> str:
        return self.operator + self.operand.text


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined, left to right, by operators of one precedence. Flat, so that long sums are shallow."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    def rest(self) -> Iterator[tuple[str, Node]]:
        """Each operator with the operand on its right."""
        return zip(self.operators, self.operands[1:], strict=True)

    def _written(self) -> str:
        return self.operands[0].text + "".join(operator + operand.text for operator, operand in self.rest())


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[str | None, ...]
    """One for each argument; None where it is given by position."""

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments

    @property
    def positional(self) -> list[Node]:
        return [node for keyword, node in zip(self.keywords, self.arguments, strict=True) if keyword is None]

    def _written(self) -> str:
        pairs = zip(self.keywords, self.arguments, strict=True)
        return f"{self.function}({','.join(f'{key}={node.text}' if key else node.text for key, node in pairs)})"


@dataclass(frozen=True)
class Formula(Storable):
    response: Node | None
    right: Node


def unbracketed(node: Node) -> Node:
    while isinstance(node, Brackets):
        node = node.inner
    return node
