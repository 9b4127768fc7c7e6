"""A path that is seen at equal steps, with none missing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix
from core.data import Data
from core.errors import InputError
from core.models.columns import named, numbers_of
from core.models.series.clock import moments
from core.models.series.timeline import Ordered

_JITTER = 0.15


@dataclass(frozen=True, eq=False)
class EvenPath:
    ordered: Ordered
    values: Matrix
    step: float

    @classmethod
    def of(cls, data: Data, names: Sequence[str], time: str | None, *, fewest: int, even: bool = True) -> "EvenPath":
        ordered = Ordered.of(data, None, time)
        values = np.column_stack([numbers_of(ordered.data, node) for node in named(names)])
        ordered.data.require(~np.isnan(values).any(axis=1), "A path can have no missing value")
        if len(values) < fewest:
            raise InputError(f"This needs at least {fewest:,} rows, and has {len(values):,}.", code="too_few_rows")
        gaps = np.diff(moments(ordered.data.column(time))) if time else np.ones(len(values) - 1)
        if even:
            is_usual = np.append(True, np.abs(gaps / np.median(gaps) - 1) < _JITTER)
            ordered.data.require(is_usual, f"'{time}' must rise in equal steps (or leave it out, and give 'step')")
        return cls(ordered, values, float(gaps.mean()))
