"""Whether residuals that are neighbours in time or space, or share a group, are alike.

Each is Moran's I = (m / sum(A)) r'Ar / r'r for its own neighbours A. Fitting makes residuals dependent, with the
covariance M = I - H, so the null mean and variance come from traces with M, which random probes estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, spatial, special

from core.arrays import Indices, Matrix, Vector
from core.diagnostics.residuals import Residuals
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.numerics.grouping import distinct_rows
from core.numerics.threads import CORES
from core.result import Check

_MOST_PROBES, _FEWEST_PROBES, _PROBED_ROWS = 24, 8, 24_000
_FEWEST_PAIRS, _NEAREST = 5, 8
_NEGLIGIBLE, _LARGEST_COUNTED = 0.02, 5.0


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A symmetric matrix A with a zero diagonal, and what to say about it."""

    times: Callable[[Vector], Vector]
    total: float
    squares: float
    """The sum of A's squared entries."""
    relation: str
    advice: str
    sizes: Sizes


def _cells(cells: Indices, links: sparse.csr_array, **words: str) -> Neighbours:
    """Rows are neighbours when their cells are linked. A pair of cells weighs 1, however many rows they have."""
    shares = 1 / np.bincount(cells, minlength=links.shape[0]).clip(1)

    def times(vector: Vector) -> Vector:
        return np.asarray((shares * (links @ (shares * np.bincount(cells, vector, len(shares)))))[cells])

    squares = float(shares @ (links.multiply(links) @ shares))
    return Neighbours(times, float(links.sum()), squares, sizes=Sizes(0.1, 0.4), **words)


def in_time(time: Vector, groups: Indices | None, label: str) -> Neighbours:
    """Each time of a group, and the next one that it has."""
    places = np.unique(time, return_inverse=True)[1]
    width = int(places.max()) + 1
    keys, cells = np.unique(places if groups is None else groups.astype(np.int64) * width + places, return_inverse=True)
    follows = (np.diff(keys // width) == 0).astype(float)
    links = sparse.csr_array(sparse.diags_array([follows, follows], offsets=[1, -1], shape=(len(keys),) * 2))
    advice = f"Add ar1({label}|group) or a smooth of '{label}', or use cluster-robust errors."
    return _cells(cells, links, relation=f"at successive values of '{label}'", advice=advice)


def in_space(coordinates: Matrix, labels: list[str]) -> Neighbours:
    """Each place and its nearest others, by Euclidean distance."""
    examples, cells = distinct_rows(coordinates.T)
    places = coordinates[examples]
    count = min(_NEAREST, (len(places) - 1) // 2)
    nearest = (
        spatial.KDTree(places).query(places, range(2, count + 2), workers=CORES)[1] if count else np.zeros(0, np.intp)
    )
    pairs = (np.full(nearest.size, 0.5), (np.repeat(np.arange(len(places)), count), nearest.ravel()))
    links = sparse.csr_array(pairs, shape=(len(places),) * 2)
    advice = f"Add a surface such as s({', '.join(labels)})."
    return _cells(cells, links + links.T, relation="at nearby places", advice=advice)


def in_groups(groups: Indices, label: str) -> Neighbours:
    counts = np.bincount(groups)
    weights = 1 / np.maximum(counts - 1, 1)

    def times(vector: Vector) -> Vector:
        return np.asarray(weights[groups] * (np.bincount(groups, vector)[groups] - vector))

    pairs, advice = counts * (counts - 1.0), f"Add (1|{label}), or use cluster-robust errors."
    # Even a slight correlation within large groups inflates variances.
    sizes = Sizes(min(0.1, 0.2 * len(counts) / len(groups)), 0.3)
    relation = f"within a level of '{label}'"
    return Neighbours(times, float(pairs @ weights), float(pairs @ weights**2), relation, advice, sizes)


def autocorrelation(
    residuals: Residuals, values: Vector, neighbours: Neighbours, generator: np.random.Generator
) -> Check:
    """`values` are the residuals to compare, each with a variance near 1 less its leverage."""
    if neighbours.total < 2 * _FEWEST_PAIRS or not np.ptp(values):
        return not_checked("autocorrelation", f"Too few residuals have a neighbour {neighbours.relation}.")
    values = np.clip(values / values.std(), -_LARGEST_COUNTED, _LARGEST_COUNTED)
    room = float(np.sum(1 - residuals.leverage))
    centre, variance = _null_moments(residuals, neighbours, room, generator)
    excess = values @ neighbours.times(values) / (values @ values) - centre
    correlation = float(np.clip(excess * len(values) / neighbours.total, -1, 1))
    is_free = variance > 1e-6 * neighbours.squares
    p_value = float(2 * special.ndtr(-abs(excess) * room / np.sqrt(variance))) if is_free else 1.0
    found = f"Residuals {neighbours.relation} have a correlation of {correlation:.2f}"
    bad = f"{found}, so standard errors are too {'small' if correlation > 0 else 'large'}. {neighbours.advice}"
    return judged(
        "autocorrelation", correlation, p_value, abs(correlation), neighbours.sizes, good=f"{found}.", bad=bad
    )


def _null_moments(
    residuals: Residuals, neighbours: Neighbours, room: float, generator: np.random.Generator
) -> tuple[float, float]:
    """c = tr(AM) / tr(M), and the variance of r'(A - cI)r."""
    inverse, design = residuals.inverse, residuals.design
    if inverse is None or residuals.leverage.sum() < _NEGLIGIBLE * np.sqrt(neighbours.squares):
        return 0.0, 2 * neighbours.squares
    roots = np.zeros_like(residuals.scores)
    roots[0] = np.sqrt(np.maximum(residuals.weights[0, 0], 0))

    def hat(vector: Vector) -> Vector:
        return np.asarray(roots[0] * design.multiply(inverse @ design.multiply_transposed(roots * vector))[0])

    traces = np.zeros((np.clip(_PROBED_ROWS // len(residuals), _FEWEST_PROBES, _MOST_PROBES), 4))
    for trace in traces:
        probe = generator.choice([-1.0, 1.0], len(residuals))
        projected, mixed = hat(probe), neighbours.times(probe)
        left, across = probe - projected, mixed - hat(mixed)
        # A has no diagonal, so tr(AM) = -tr(AH), whose estimate is far less noisy.
        trace[:] = -mixed @ projected, across @ neighbours.times(left), across @ left, left @ left
    am, amam, amm, mm = traces.mean(axis=0)
    centre = am / room
    return centre, 2 * max(amam - 2 * centre * amm + centre**2 * mm, 0) + traces[:, 0].var() / len(traces)
