"""The pieces of time over which a hazard is constant, and the regression of a hazard on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.levels import label
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.links import LOG, Link
from core.likelihoods.rows import RowLikelihood
from core.likelihoods.survival.event_times import Spells, at_or_before, before
from core.likelihoods.survival.piecewise import PieceOfSpell, PiecewiseLikelihood
from core.likelihoods.survival.risk_sets import RiskSets
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.censored.strata import Strata
from core.models.regression.cox.event_time_rows import CopiedFrame, repeated, with_columns
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.models.regression.outcomes.predictions import prediction_rows, through_link
from core.models.regression.problem import RowChoice
from core.result import PredictionOptions, PredictionType
from core.stored import Storable

PIECE, STRATUM, _CELL = "(piece)", "(stratum)", "(cell)"
_MOST_CELLS, _MOST_SPELLS_BY_COLUMNS = 2000, 40_000_000


def default_cuts(spells: Spells, *, smooth: bool) -> Vector:
    """Quantiles of the event times: about 20 events to a piece, or for a smooth many more, with even cuts added."""
    events, low = spells.stop[spells.event], 0.0 if spells.start is None else spells.start.min()
    count = 30 if smooth else min(10, max(1, len(events) // 20))
    cuts = np.quantile(events, np.arange(1, count) / count, method="lower")
    return (
        np.union1d(cuts, np.linspace(low, spells.stop.max(), 21)[1:-1])
        if smooth
        else np.unique(cuts[cuts < events.max()])
    )


@dataclass(frozen=True, eq=False)
class Pieces(Storable):
    """A *cell* is a piece (a, b] of one stratum in which someone is at risk."""

    reader: SurvivalReader
    strata: Strata
    edges: Vector
    is_exposed: Indices
    """By stratum and piece."""

    @classmethod
    def learn(cls, reader: SurvivalReader, strata: Strata, frame: ModelFrame, cuts: Vector) -> "Pieces":
        spells, strata = reader.read(frame), strata.learn(frame)
        low, high = cast("Vector", spells.start).min(), spells.stop.max()
        edges = np.concatenate([[low], cuts[at_or_before(cuts, low) : before(cuts, high)], [high]])
        if len(strata.labels) * (len(edges) - 1) > _MOST_CELLS:
            raise InputError(
                f"Strata times pieces may be at most {_MOST_CELLS:,}. Use fewer, or the baseline 'cox'.",
                code="too_large",
            )
        first, last = _ends(edges, spells)
        offsets, size = strata.codes(frame) * len(edges), len(strata.labels) * len(edges)
        changes = np.bincount(offsets + first, minlength=size) - np.bincount(offsets + last + 1, minlength=size)
        return cls(reader, strata, edges, np.cumsum(changes).reshape(-1, len(edges))[:, :-1] > 0)

    @cached_property
    def cells(self) -> Indices:
        """By stratum and piece. Where no one is at risk, the stratum's last earlier cell, or else its first."""
        counts = np.cumsum(self.is_exposed, axis=1)
        return np.asarray(np.maximum(counts - 1, 0) + (np.cumsum(counts[:, -1]) - counts[:, -1])[:, None])

    @cached_property
    def places(self) -> tuple[Indices, ...]:
        """Each cell's stratum and piece."""
        return np.nonzero(self.is_exposed)

    def spanned(self, frame: ModelFrame, spells: Spells) -> tuple[Indices, Indices]:
        """Each spell's first and last cells."""
        strata, (first, last) = self.strata.codes(frame), _ends(self.edges, spells)
        return self.cells[strata, first], self.cells[strata, last]

    def placed(self, data: Data, cells: Indices) -> Data:
        """With the time in the middle of each row's cell, and the factors of the baseline."""
        (strata, pieces), labels = self.places, self.strata.labels
        ends = ["start", *(label(float(edge)) for edge in self.edges[1:-1]), "end"]
        names = [f"{ends[at]},{ends[at + 1]}" for at in pieces]
        if self.strata.variables:
            names = [f"{labels[stratum]}: {name}" for stratum, name in zip(strata, names, strict=True)]
        columns = {
            self.reader.stop.text: ((self.edges[1:] + self.edges[:-1]) / 2)[pieces[cells]],
            PIECE: pl.Series(names, dtype=pl.Enum(names)).gather(cells),
            STRATUM: pl.Series(labels, dtype=pl.Enum(list(labels))).gather(strata[cells]),
            _CELL: cells,
        }
        return with_columns(data, columns)


def _ends(edges: Vector, spells: Spells) -> tuple[Indices, Indices]:
    last = before(edges[1:-1], spells.stop)
    return np.minimum(at_or_before(edges[1:-1], cast("Vector", spells.start)), last), last


@dataclass(frozen=True, eq=False, kw_only=True)
class PieceRows(RowChoice):
    """The spells and then the cells; or, where effects change with time, each spell in each of its cells."""

    pieces: Pieces
    is_split: bool

    def frame(self, data: Data, variables: Sequence[Node], memory: dict[str, Any] | None = None) -> ModelFrame:
        own = [node for node in variables if node.text not in (PIECE, STRATUM)]
        whole = super().frame(data, own, memory)
        first, last = self.pieces.spanned(whole, self.pieces.reader.read(whole))
        if self.is_split:
            copies, rows, numbers = repeated(whole.data, last - first + 1, "Use fewer cuts.")
            cells = first[rows] + numbers
        else:
            strata = self.pieces.places[0]
            # Any spell of a stratum will do for its cells, as only differences among them count.
            members = np.zeros(strata[-1] + 1, int)
            members[strata[last]] = np.arange(len(last))
            rows, cells = np.append(np.arange(len(whole)), members[strata]), np.append(last, np.arange(len(strata)))
            copies = whole.data.take(rows)
        return CopiedFrame(self.pieces.placed(copies, cells), [*variables, *self.required], whole, rows)


def require_room_for(n_spells: int, n_time_columns: int) -> None:
    if n_spells * n_time_columns > _MOST_SPELLS_BY_COLUMNS:
        message = (
            f"Spells times baseline coefficients may be at most {_MOST_SPELLS_BY_COLUMNS:,}. Use fewer cuts or strata."
        )
        raise InputError(message, code="too_large")


@dataclass(frozen=True, eq=False)
class PiecewiseOutcome(Outcome):
    rows: PieceRows

    @property
    def links(self) -> dict[str, Link]:
        return {"mu": LOG}

    @property
    def variables(self) -> list[Node]:
        return [cast("Name", self.rows.pieces.reader.event)]

    @property
    def prediction_types(self) -> tuple[PredictionType, ...]:
        return ("response",)

    def check(self, schema: Schema) -> None:
        """The multistate model checks its own columns."""

    def likelihood(self, frame: ModelFrame, weights: Vector) -> Likelihood:
        pieces, copied = self.rows.pieces, cast("CopiedFrame", frame)
        spells, (strata, places) = pieces.reader.read(copied.whole), pieces.places
        start, (first, last) = cast("Vector", spells.start), pieces.spanned(copied.whole, spells)
        low, high = pieces.edges[places], pieces.edges[places + 1]
        if not self.rows.is_split:
            skipped, used = start - low[first], spells.stop - low[last]
            return PiecewiseLikelihood(spells.event * 1.0, first, last, skipped, used, high - low, strata)
        rows, cells = copied.sources, frame.data.frame.get_column(_CELL).to_numpy()
        exposure = np.where(cells == last[rows], spells.stop[rows], high[cells]) - np.maximum(start[rows], low[cells])
        response = {"y": spells.event[rows] * 1.0 * (cells == last[rows]), "exposure": exposure}
        return _SplitLikelihood(PieceOfSpell(), response, weights)

    def compared(self, at: Evaluated) -> tuple[RiskSets, Vector]:
        """The rows as a Cox model would have them, and predictors that rank those at risk together."""
        pieces, frame, eta = self.rows.pieces, cast("CopiedFrame", at.frame), at.predictors[0]
        spells, (strata, places) = pieces.reader.read(frame.whole), pieces.places
        first, last = pieces.spanned(frame.whole, spells)
        if not self.rows.is_split:
            return RiskSets(spells, strata[last], np.ones(len(last))), eta[: len(last)] - eta[len(last) :][last]
        rows, cells = frame.sources, frame.data.frame.get_column(_CELL).to_numpy()
        start = np.where(cells == first[rows], cast("Vector", spells.start)[rows], pieces.edges[places[cells]])
        stop = np.where(cells == last[rows], spells.stop[rows], pieces.edges[places[cells] + 1])
        return RiskSets(Spells(stop, spells.cause[rows] * (cells == last[rows]), start), cells, np.ones(len(rows))), eta

    def ratio_type(self, parameter: str) -> str:
        return "hazard"

    def cluster_adjustment(self, n_clusters: int, n_rows: int, edf: float) -> float:
        return 1.0

    def predict(self, at: Evaluated, options: PredictionOptions) -> pl.DataFrame:
        return prediction_rows(at.frame, [through_link(at, 0, LOG, options.level)])

    def observations(self, at: Evaluated, generator: np.random.Generator) -> dict[str, Vector]:
        """Each spell's expected count and martingale residual."""
        frame = cast("CopiedFrame", at.frame)
        expected = self.likelihood(frame, np.ones(len(frame))).information_weights(at.predictors)[0, 0]
        fitted = np.bincount(frame.sources, expected)
        return {"fitted": fitted, "residual": self.rows.pieces.reader.read(frame.whole).event - fitted}


@dataclass(frozen=True, eq=False)
class _SplitLikelihood(RowLikelihood):
    def start(self) -> Vector:
        return np.full((1, len(self.weights)), np.log(self.response["y"].sum() / self.response["exposure"].sum()))
