"""A hidden Markov model's units: the steps of a timeline, or whole segments."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices, Mask, Matrix
from core.data import Data
from core.errors import InputError, quoted, rows_named
from core.formula.frame import ModelFrame
from core.formula.tree import Name
from core.models.latent.hmm.chain import Chain
from core.models.latent.hmm.responses import ELAPSED
from core.models.latent.layout import Layout
from core.models.latent.likelihood.switching import Logits
from core.models.series.clock import Clock, moments
from core.models.series.timeline import Ordered, Timeline
from core.result import Notice

if TYPE_CHECKING:
    from core.models.latent.hmm.spec import HmmSpec

_SAME_WITHIN = 1e-6


@dataclass(frozen=True, eq=False)
class ChainLayout(Layout):
    spec: "HmmSpec"
    timeline: Timeline
    """Of the units. With segments its rows are their first ones."""

    @classmethod
    def of(cls, spec: "HmmSpec", data: Data, *, horizon: int = 0, clock: Clock | None = None) -> "ChainLayout":
        ordered = Ordered.of(data, spec.sequence, spec.time)
        data = ordered.data
        if spec.segment is None:
            timeline = Timeline.of(ordered, horizon=horizon, clock=clock)
            units, continues = timeline.steps, ~ordered.is_first
            follows = continues & (np.diff(units, prepend=0) == 1)
        else:
            begins = _segment_starts(ordered, spec.segment)
            firsts = Ordered(data.filter(begins), spec.sequence, None, ordered.is_first[begins], [])
            timeline, units, continues, follows = Timeline.of(firsts), np.cumsum(begins) - 1, ~begins, ~ordered.is_first
        derived = spec.track.movements(data, follows) if spec.track else []
        data = replace(data, frame=data.frame.with_columns(derived))
        if changing := [response for response in spec.responses if response.increments]:
            times = moments(data.column(spec.time)) if spec.time else np.arange(len(data))
            elapsed = np.where(continues, np.diff(times, prepend=0), np.nan)
            rates = [response.rates(data, elapsed) for response in changing]
            data = replace(data, frame=data.frame.with_columns(*rates, pl.Series(ELAPSED, elapsed, nan_to_null=True)))
        return cls(data, units, timeline.n_steps, list(ordered.warnings), spec, timeline)

    @property
    def notes(self) -> list[str]:
        return [] if self.spec.segment else self.timeline.notes()

    def covariates(self, names: list[str]) -> Data:
        if derived := [name for name in names if name not in self.timeline.data.frame]:
            message = f"'{derived[0]}' is derived from the track, so it can only be a response."
            raise InputError(message, field="transitions")
        data, held = self.timeline.covariates(names, self.spec.period)
        if held:
            message = f"Where {quoted(held)} is missing or a time is skipped, transitions use its last known value."
            self.warnings.append(Notice("covariates_held", message))
        return data

    def switching(self, n_states: int, logits: Logits, cycle: Matrix | None = None) -> Chain:
        """Pass the fit's `cycle` when the rows are new."""
        bounds, patterns = self.timeline.bounds, np.zeros(len(self.timeline.first_ticks), np.int64)
        if self.spec.initial == "estimated":
            return Chain(n_states, self.n_units, logits, bounds, patterns)
        cycle = self.cycle(logits) if cycle is None else cycle
        return Chain(n_states, self.n_units, logits, bounds, self.timeline.first_ticks % len(cycle), cycle)

    def cycle(self, logits: Logits) -> Matrix:
        """The logits' design at each position of the cycle."""
        period = self.spec.period or 1
        if logits.is_constant:
            return logits.matrix
        positions = self.timeline.ticks % period
        seen, firsts = np.unique(positions, return_index=True)
        if len(seen) < period:
            message = f"The rows cover {len(seen):,} of the cycle's {period:,} positions. `period` counts steps."
            raise InputError(message, field="period")
        cycle: Matrix = logits.matrix[firsts]
        differs = (np.abs(logits.matrix - cycle[positions]) > _SAME_WITHIN * np.abs(cycle).max(axis=0)).any(axis=1)
        if differs.any():
            rows = rows_named(np.unique(self.timeline.data.rows[self.timeline.latest_rows[differs]]))
            message = (
                f"The terms of `transitions` do not repeat every {period:,} steps: see {rows}. `period` counts steps, "
                "from `time` if it is given. Leave it out if the transitions have other covariates."
            )
            raise InputError(message, field="period")
        return cycle


def _segment_starts(ordered: Ordered, segment: str) -> Mask:
    data = ordered.data
    data.require(data.column(segment).is_not_null().to_numpy(), f"Every row needs its segment in '{segment}'")
    codes: Indices = ModelFrame(data, []).factor(Name(segment))[0]
    begins: Mask = ordered.is_first | (np.diff(codes, prepend=0) != 0)
    keys = pl.DataFrame({"sequence": np.cumsum(ordered.is_first)[begins], "segment": codes[begins]})
    is_new = keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    if not is_new.all():
        message = (
            f"A segment of '{segment}' resumes after another has begun, in {rows_named(data.rows[begins][~is_new])}. "
            "`time` must run on across segments; leave it out to take the rows in their order."
        )
        raise InputError(message, field="segment")
    return begins
