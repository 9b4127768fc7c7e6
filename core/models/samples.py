"""The complete rows of a few numeric columns, for the methods that take no formula."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.arrays import Indices, Matrix
from core.data import Data
from core.errors import InputError, quoted
from core.formula.frame import ModelFrame
from core.models.columns import matrix_of, named


@dataclass(frozen=True, eq=False)
class Sample:
    frame: ModelFrame
    values: Matrix

    @classmethod
    def of(cls, data: Data, names: Sequence[str], *, fewest: int, also: Sequence[str | None] = ()) -> "Sample":
        """The columns `also` must be known in a row too."""
        frame = ModelFrame(data, named([*names, *also]))
        require_enough(frame, fewest)
        return cls(frame, matrix_of(frame, names))

    @property
    def counts(self) -> dict[str, float]:
        return row_counts(self.frame)

    def two_groups(self, name: str) -> tuple[Indices, list[str]]:
        codes, labels = self.frame.factor(named([name])[0])
        if len(labels) != 2:
            raise InputError(f"'{name}' needs two levels, and has {quoted(labels)}. Choose two with a subset.")
        return codes, labels


def require_enough(frame: ModelFrame, fewest: int) -> None:
    frame.require_rows()
    if len(frame) < fewest:
        raise InputError(f"This needs at least {fewest:,} complete rows, and has {len(frame):,}.", code="too_few_rows")


def row_counts(frame: ModelFrame) -> dict[str, float]:
    return {"n": len(frame), "n_dropped": frame.n_dropped}
