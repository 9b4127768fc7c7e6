"""A job to time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.peer import Peer
from core.data import Data

__all__ = ["Peer", "Workload", "levels"]


@dataclass(frozen=True)
class Workload:
    """A fit or, with `analysis` or `prediction`, that step alone on a finished fit."""

    name: str
    simulate: Callable[[np.random.Generator, float], pl.DataFrame | Data | None]
    """Takes a factor on the number of rows."""
    model: dict | Callable[[float], dict]
    """A function of that factor, where the size is in the request."""
    peers: Sequence[Peer] = ()
    target: float | None = None
    """The least ratio of the fastest peer's time to a client's. Those that have one make up `benchmarks.speed`."""
    statistic: str | Callable = "log_likelihood"
    """What must agree with the peers' answers: a statistic, or a function of the `Result` or `Prediction`."""
    analysis: dict | None = None
    beside: Sequence[dict] = ()
    """Further models of the same data, for an analysis of several fits."""
    prediction: dict | None = None
    """Options, for a prediction of the fit's own rows."""
    small: float = 0.02
    """The factor that gives the small input."""
    is_linear: bool = True
    """Whether the method's cost should grow in proportion to that factor."""

    def inputs(self, seed: int, scale: float) -> tuple[dict, Data]:
        made = self.simulate(np.random.default_rng(seed), scale)
        data = made if isinstance(made, Data) else Data(pl.DataFrame() if made is None else made)
        # As the service stores them.
        frame = data.frame.with_columns(pl.col(pl.String).cast(pl.Categorical))
        return self.model(scale) if callable(self.model) else self.model, Data(frame, data.extra)

    def answer(self, outcome) -> float:
        return self.statistic(outcome) if callable(self.statistic) else outcome.statistics[self.statistic]


def levels(generator: np.random.Generator, count: int, n_rows: int, skew: float = 0.5) -> tuple[np.ndarray, pl.Series]:
    """Codes with unequal frequencies, and their labels."""
    shares = np.exp(skew * generator.standard_normal(count))
    codes = generator.choice(count, n_rows, p=shares / shares.sum())
    return codes, pl.Series([f"L{level:06}" for level in range(count)]).gather(codes)
