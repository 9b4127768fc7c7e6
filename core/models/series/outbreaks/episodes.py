"""Runs of raised steps, as epidemics."""

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.result import tidy
from core.spec import Source

OUTBREAK_DETECTION = Source(
    "C. Parpoula, E.-N. Kalligeris and A. Karagrigoriou",
    "A Comparative Study of Change-Point Analysis Techniques for Outbreak Detection",
    2019,
)


def runs(flags: Vector) -> tuple[Indices, Indices]:
    """Where each run of true values starts, and where it stops."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def episodes(flags: Vector, times: pl.Series, y: Vector, excess: Vector) -> pl.DataFrame:
    """A row for each run of flagged steps, with its first and last, its peak and its total excess."""
    starts, stops = runs(flags)
    peaks = np.array([start + np.nanargmax(y[start:stop]) for start, stop in zip(starts, stops, strict=True)], np.intp)
    totals = np.append(0, np.nancumsum(excess))
    return tidy(
        epidemic=np.arange(1, len(starts) + 1),
        start=times.gather(starts),
        end=times.gather(stops - 1),
        duration=stops - starts,
        peak_time=times.gather(peaks),
        peak=y[peaks],
        excess=totals[stops] - totals[starts],
    )
