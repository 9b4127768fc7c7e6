"""Subjects' measurements and periods at risk, as padded arrays in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data import Data
from core.likelihoods.family import Response
from core.models.joint.hazards import AtRisk, JointHazard, spell_nodes
from core.models.joint.markers import Feature, Linear, features
from core.models.joint.structure import JointStructure

_ENTRIES_IN_A_BATCH = 130_000


@dataclass(frozen=True, eq=False)
class Histories:
    """Measurements with known covariates, sorted by subject and then time. Every subject has a row."""

    data: Data
    subjects: Indices
    times: Vector

    @classmethod
    def of(cls, data: Data, subjects: Indices, times: Vector) -> "Histories":
        order = np.lexsort((times, subjects))
        return cls(data.take(order), subjects[order], times[order])

    @cached_property
    def firsts(self) -> Indices:
        return np.flatnonzero(np.diff(self.subjects, prepend=-1))

    @cached_property
    def lasts(self) -> Indices:
        return np.append(self.firsts[1:] - 1, len(self.subjects) - 1)

    def covariates_at(self, subjects: Indices, times: Vector) -> Data:
        """Each subject's latest row by that time, or else its first."""
        latest = np.searchsorted(self.subjects + 1j * self.times, subjects + 1j * times, "right") - 1
        return self.data.take(np.maximum(latest, self.firsts[subjects]))


class MarkerRows(NamedTuple):
    marker: int
    linear: Linear
    response: Response
    counted: Mask

    def take(self, index: Indices, counted: Mask) -> "MarkerRows":
        return MarkerRows(
            self.marker, self.linear.take(index), {key: each[index] for key, each in self.response.items()}, counted
        )


class HazardRows(NamedTuple):
    """Each adds events * log h - lengths * h to the log-likelihood."""

    hazard: int
    columns: Matrix
    offset: Vector
    features: list[Feature]
    events: Vector
    lengths: Vector

    def take(self, index: Indices, counted: Mask | bool = True) -> "HazardRows":
        parts = self.columns[index], self.offset[index], [feature.take(index) for feature in self.features]
        return HazardRows(self.hazard, *parts, self.events[index] * counted, self.lengths[index] * counted)


class Batch(NamedTuple):
    """Arrays have a first axis over units and a second over each one's rows."""

    units: Indices
    markers: list[MarkerRows]
    hazards: list[HazardRows]


def marker_rows(
    structure: JointStructure, histories: Histories, known: Mask | bool = True
) -> list[tuple[Indices, MarkerRows]]:
    """For each marker that has been measured: the unit of each row, and the rows. `known` hides later ones."""
    found, visible = [], np.flatnonzero(np.broadcast_to(known, len(histories.subjects)))
    data = histories.data.take(visible)
    for at, marker in enumerate(structure.markers):
        measured, response = marker.measured(data)
        if measured.any():
            rows = MarkerRows(at, marker.linear(data.filter(measured)), response, np.ones(measured.sum(), bool))
            found.append((histories.subjects[visible][measured], rows))
    return found


def hazard_rows(
    structure: JointStructure,
    histories: Histories,
    hazards: Sequence[tuple[int, JointHazard]],
    spells: AtRisk,
    subjects: Indices,
    covariates: Matrix,
    *,
    short: bool = False,
) -> list[tuple[Indices, HazardRows]]:
    """For hazards that share their periods at risk and covariates, the first being cause 1. `subjects` is by period."""
    times, lengths = spell_nodes(spells, hazards[0][1].baseline, short=short)
    period, is_end = np.repeat(np.arange(len(times)), times.shape[1]), np.arange(times.shape[1]) == times.shape[1] - 1
    known, found = histories.covariates_at(subjects[period], times.ravel()), []
    for at, marker in enumerate(structure.markers):
        found += features(at, marker, known, structure.time, times.ravel(), structure.span)
    own = covariates[spells.row[period]]
    columns = np.hstack([own[:, :-1], hazards[0][1].baseline.columns((times - spells.origin[:, None]).ravel())])
    return [
        (
            spells.unit[period],
            HazardRows(
                at, columns, own[:, -1], found, np.outer(spells.cause == cause, is_end).ravel(), lengths.ravel()
            ),
        )
        for cause, (at, _) in enumerate(hazards, 1)
    ]


class Cohort(NamedTuple):
    """The same units twice: a search for modes has one node, so it takes more units at a time."""

    for_modes: list[Batch]
    for_nodes: list[Batch]

    @classmethod
    def of(
        cls,
        structure: JointStructure,
        n_units: int,
        markers: list[tuple[Indices, MarkerRows]],
        hazards: list[tuple[Indices, HazardRows]],
    ) -> "Cohort":
        return cls(*(_batches(n_units, n_nodes, markers, hazards) for n_nodes in (1, structure.n_runs)))


def _batches(
    n_units: int, n_nodes: int, markers: list[tuple[Indices, MarkerRows]], hazards: list[tuple[Indices, HazardRows]]
) -> list[Batch]:
    """Units with about as many rows share a batch, so that little is padding."""
    layouts = [_Layout(units, n_units) for units, _ in (*markers, *hazards)]
    sizes = sum(layout.counts for layout in layouts) + np.ones(n_units, int)
    order = np.argsort(sizes, kind="stable")
    found = []
    for units in np.split(order, np.flatnonzero(np.diff(np.cumsum(sizes[order] * n_nodes) // _ENTRIES_IN_A_BATCH)) + 1):
        padded = [layout.padded(units) for layout in layouts]
        own_markers = [rows.take(*each) for (_, rows), each in zip(markers, padded, strict=False) if each[1].size]
        own_hazards = [
            rows.take(*each) for (_, rows), each in zip(hazards, padded[len(markers) :], strict=True) if each[1].size
        ]
        found.append(Batch(units, own_markers, own_hazards))
    return found


class _Layout:
    def __init__(self, units: Indices, n_units: int) -> None:
        self.order, self.counts = np.argsort(units, kind="stable"), np.bincount(units, minlength=n_units)
        self.starts = np.cumsum(self.counts) - self.counts

    def padded(self, units: Indices) -> tuple[Indices, Mask]:
        """Row numbers by unit, and which are real. Padding repeats a real row, so that it is valid."""
        counts, steps = self.counts[units, None], np.arange(self.counts[units].max())
        return self.order[np.maximum(self.starts[units, None] + np.minimum(steps, counts - 1), 0)], steps < counts
