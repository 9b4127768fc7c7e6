"""Groups of rows that one or more variables define, such as those of `strata(...)`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices
from core.data import Schema
from core.errors import InputError, rows_named
from core.formula.arguments import Arguments
from core.formula.evaluate import check_expression
from core.formula.frame import ModelFrame
from core.formula.tree import Call, Node
from core.stored import Storable

EVERYONE = "all"


@dataclass(frozen=True, eq=False)
class Strata(Storable):
    """The combinations that occur, in order, labelled like `A` or `A, male`."""

    variables: Sequence[Node] = ()
    labels: Sequence[str] = (EVERYONE,)

    @classmethod
    def marked(cls, calls: Sequence[Call]) -> "Strata":
        for call in calls:
            Arguments(call, ["x"], variadic=True)
        return cls(list(dict.fromkeys(node for call in calls for node in call.arguments)))

    @property
    def name(self) -> str:
        return ", ".join(node.text for node in self.variables)

    def check(self, schema: Schema) -> None:
        for node in self.variables:
            check_expression(node, schema)

    def learn(self, frame: ModelFrame) -> "Strata":
        return replace(self, labels=self._encode(frame)[1])

    def codes(self, frame: ModelFrame, lacking: str = "The fit never saw") -> Indices:
        codes, labels = self._encode(frame)
        if labels == self.labels:
            return codes
        position = {label: at for at, label in enumerate(self.labels)}
        for code, label in enumerate(labels):
            if label not in position and (rows := frame.data.rows[codes == code]).size:
                message = f"{lacking} '{label}' of '{self.name}', which is in {rows_named(rows)}."
                raise InputError(message, code="unknown_level")
        return np.asarray(np.array([position.get(label, 0) for label in labels], np.int32)[codes])

    def _encode(self, frame: ModelFrame) -> tuple[Indices, list[str]]:
        if not self.variables:
            return np.zeros(len(frame), np.int32), [EVERYONE]
        codes, labels = frame.factor(self.variables[0])
        for node in self.variables[1:]:
            inner, levels = frame.factor(node)
            pairs, codes = np.unique(codes.astype(np.int64) * len(levels) + inner, return_inverse=True)
            labels = [f"{labels[pair // len(levels)]}, {levels[pair % len(levels)]}" for pair in pairs.tolist()]
        if len(set(labels)) < len(labels):
            raise InputError(f"Commas in the levels of '{self.name}' give two groups one name. Rename those levels.")
        return codes, labels
