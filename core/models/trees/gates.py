"""gateTree: populations of cells, found from which markers each is positive or negative for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
import scipy
from pydantic import Field

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, quoted
from core.models.columns import check_numbers
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.models.trees.cuts import briefly, described, threshold_rules
from core.plots import marks
from core.plots.compose import layer, stack
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source, Spec

GATE_TREE = Source(
    "U. P. Doherty, R. McLoughlin, T. Claxton and A. White",
    "gateTree: A user-informed tree algorithm for population identification in flow cytometry",
    2024,
)
_GRID, _BOUNDARIES, _MOST_PANELS = 1024, 100, 12
_Markers = Annotated[list[ColumnName], Field(max_length=50)]


class CellPopulation(Spec):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    positive: _Markers = Field(default=[])
    negative: _Markers = Field(default=[])


class MarkerCutoff(Spec):
    """A cell outside these bounds is left unassigned once the marker comes into use."""

    marker: ColumnName
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True, eq=False)
class _Gate:
    """The cells that the populations still share, and how they are split, if they are."""

    rows: Indices
    populations: Indices
    rules: tuple[str, ...] = ()
    used: tuple[int, ...] = ()
    split: tuple[int, float, str, float] | None = None
    """The marker, the threshold, the method and its score."""


class GateTreeSpec(ModelSpec):
    """Gates cytometry data as by hand: each split is at a valley of one marker, or between two normal components."""

    title = "gateTree"
    sources = (GATE_TREE,)
    departures = (
        "The paper gives no defaults or bandwidth. We use Silverman's rule, leave the outer 0.05% of cells on each "
        "side out of the search for a threshold, and try 100 boundaries.",
    )

    kind: Literal["gate_tree"]
    populations: Annotated[list[CellPopulation], Field(min_length=1, max_length=100)]
    cutoffs: Annotated[list[MarkerCutoff], Field(max_length=100)] = Field(default=[])
    least_depth: Annotated[float, Field(gt=0, le=100)] = 10
    """Of a valley below its lower peak, as a percentage of the highest peak."""
    least_gain: Annotated[float, Field(ge=0, le=1e9)] = 0.5
    """In BIC, of two normal components over one, divided by 2 log(n)."""
    fewest_cells: Annotated[int, Field(ge=10, le=10**8)] = 50
    """That a gate needs to be split."""

    @property
    def _markers(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.populations for name in (*each.positive, *each.negative)))

    @property
    def _signs(self) -> Matrix:
        markers = self._markers
        return np.array(
            [[(name in one.positive) - (name in one.negative) for name in markers] for one in self.populations]
        )

    def check(self, schema: Schema) -> None:
        markers = self._markers
        check_numbers(schema, "populations", markers)
        if len({each.name for each in self.populations}) < len(self.populations) or len(markers) > 100:
            raise InputError("Give each population its own name, and use 100 markers at most.", field="populations")
        for each in self.populations:
            if both := set(each.positive) & set(each.negative):
                raise InputError(
                    f"'{each.name}' is both positive and negative for {quoted(both)}.", field="populations"
                )
        if not self._signs.all(axis=0).any():
            message = "The first split needs a marker that every population is positive or negative for."
            raise InputError(message, field="populations")
        for cutoff in self.cutoffs:
            if cutoff.marker not in markers:
                raise InputError(f"No population is described by '{cutoff.marker}'.", field="cutoffs")
            if cutoff.lower is not None and cutoff.upper is not None and cutoff.lower >= cutoff.upper:
                raise InputError(f"The lower cutoff of '{cutoff.marker}' must be under its upper.", field="cutoffs")

    def fit(self, data: Data, run: Run) -> Result:
        markers, signs = self._markers, self._signs
        sample = Sample.of(data, markers, fewest=self.fewest_cells)
        x, names = sample.values, [each.name for each in self.populations]
        gates = list(self._grow(x, signs, _Gate(np.arange(len(x)), np.arange(len(names))), run))
        leaves, warnings = [gate for gate in gates if gate.split is None], list(sample.frame.warnings)
        labels, codes = [" / ".join(names[at] for at in leaf.populations) for leaf in leaves], np.full(len(x), -1)
        for at, leaf in enumerate(leaves):
            codes[leaf.rows] = at
            if unused := [
                markers[j] for j in np.flatnonzero(signs[leaf.populations].any(axis=0)) if j not in leaf.used
            ]:
                message = f"'{labels[at]}' was not split by {quoted(unused)}, so its gate may hold other cells too."
                warnings.append(Notice("unresolved_population", message))
        sizes = np.array([len(leaf.rows) for leaf in leaves])
        splits = [(gate, *gate.split) for gate in gates if gate.split]
        panels = [
            layer(
                marks.histogram(x[gate.rows, j], markers[j], bins=50),
                marks.reference_line(x=cut),
                title=briefly(described(gate.rules)) if gate.rules else "All cells",
            )
            for gate, j, cut, _, _ in splits[:_MOST_PANELS]
        ]
        rules = [described(leaf.rules) for leaf in leaves]
        return Result(
            {**sample.counts, "populations": len(leaves), "unassigned": int((codes < 0).sum())},
            {
                "populations": tidy(population=labels, gate=rules, n=sizes, share=sizes / len(x)),
                "splits": pl.DataFrame(
                    [(described(gate.rules), len(gate.rows), markers[j], *rest) for gate, j, *rest in splits],
                    {"gate": str, "n": int, "marker": str, "threshold": float, "method": str, "score": float},
                    orient="row",
                ),
                "observations": tidy(row=sample.frame.data.rows, population=pl.Series([None, *labels])[codes + 1]),
            },
            warnings,
            plots={"splits": stack(panels)} if panels else {},
        )

    def _grow(self, x: Matrix, signs: Matrix, gate: _Gate, run: Run) -> Iterator[_Gate]:
        run.progress(0, "gating")
        markers, rows = self._markers, gate.rows
        usable = [int(at) for at in np.flatnonzero(signs[gate.populations].all(axis=0)) if at not in gate.used]
        for cutoff in self.cutoffs:
            if (at := markers.index(cutoff.marker)) in usable:
                rows = rows if cutoff.lower is None else rows[x[rows, at] > cutoff.lower]
                rows = rows if cutoff.upper is None else rows[x[rows, at] < cutoff.upper]
        split = self._best_split(x, rows, usable) if len(rows) >= self.fewest_cells else None
        yield replace(gate, rows=rows, split=split)
        if split:
            at, cut = split[:2]
            for sign, rule in zip((-1, 1), threshold_rules(markers[at], cut), strict=True):
                if len(populations := gate.populations[signs[gate.populations, at] == sign]):
                    side = rows[(x[rows, at] > cut) == (sign > 0)]
                    yield from self._grow(
                        x, signs, _Gate(side, populations, (*gate.rules, rule), (*gate.used, at)), run
                    )

    def _best_split(self, x: Matrix, rows: Indices, usable: Sequence[int]) -> tuple[int, float, str, float] | None:
        trimmed = len(rows) // 2000
        columns = {at: np.sort(x[rows, at])[trimmed : len(rows) - trimmed] for at in usable}
        for method, search, least in (("valley", _valley, self.least_depth), ("mixture", _boundary, self.least_gain)):
            found = [(*search(each), at) for at, each in columns.items() if np.ptp(each) > 1e-9 * np.abs(each).max()]
            if found and max(found)[0] > least:
                score, cut, at = max(found)
                return at, cut, method, score
        return None


def _binned(values: Vector) -> tuple[Vector, Vector]:
    counts, edges = np.histogram(values, _GRID)
    return counts.astype(float), (edges[1:] + edges[:-1]) / 2


def _valley(values: Vector) -> tuple[float, float]:
    """The depth and place of the deepest valley between the density's highest peak and another."""
    (counts, centres), quartiles = _binned(values), np.ptp(np.quantile(values, [0.25, 0.75]))
    bandwidth = 0.9 * min(values.std(), quartiles / 1.34 or np.inf) * len(values) ** -0.2
    density = scipy.ndimage.gaussian_filter1d(counts, max(bandwidth / (centres[1] - centres[0]), 1), mode="constant")
    top = density.argmax()
    floors = np.append(np.minimum.accumulate(density[top::-1])[:0:-1], np.minimum.accumulate(density[top:]))
    peak = (density - floors).argmax()
    between = slice(min(top, peak), max(top, peak) + 1)
    lowest = centres[between][density[between] == floors[peak]]
    return float(100 * (density - floors)[peak] / density[top]), float(lowest[len(lowest) // 2])


def _boundary(values: Vector) -> tuple[float, float]:
    """The scaled gain in BIC, and the place, of the best division of sorted values into two normal components."""
    n, scaled = len(values), (values - values.mean()) / values.std()
    (counts, centres), cuts = _binned(scaled), np.linspace(scaled[0], scaled[-1], _BOUNDARIES + 2)[1:-1]
    below = np.clip(np.searchsorted(scaled, cuts, side="right"), 1, n - 1)
    sizes = np.array([below, n - below])
    sums, squares = (np.cumsum(scaled**power)[below - 1] for power in (1, 2))
    means = np.array([sums, -sums]) / sizes
    variances = (np.array([squares, n - squares]) / sizes - means**2).clip((centres[1] - centres[0]) ** 2)[..., None]
    parts = np.log(sizes / n)[..., None] - (np.log(variances) + (centres - means[..., None]) ** 2 / variances) / 2
    gains = 2 * (np.logaddexp(parts[0], parts[1]) + centres**2 / 2) @ counts - 3 * np.log(n)
    gains[sizes.min(axis=0) < 5] = -np.inf
    return float(gains.max() / (2 * np.log(n))), float(values.mean() + values.std() * cuts[gains.argmax()])
