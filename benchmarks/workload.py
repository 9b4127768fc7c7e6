"""A job to time, and the other programs that do it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from core.data import Data

_R = """
suppressMessages(library(data.table))
for (.file in list.files(pattern = "csv$")) {{
  assign(sub(".csv$", "", .file), as.data.frame(fread(.file, stringsAsFactors = TRUE, na.strings = "")))
}}
suppressMessages({{{setup}}})
.times <- c()
while (length(.times) < 2 && sum(.times) < 2 || length(.times) < 10 && sum(.times) < 1) {{
  .began <- Sys.time()
  fit <- {{{call}}}
  .times <- c(.times, as.numeric(Sys.time() - .began, units = "secs"))
}}
cat("\\n", min(.times), format(as.numeric({answer}), digits = 15))
"""
_PYTHON = """
import pathlib, time, numpy as np, pandas as pd
for _file in pathlib.Path().glob("*.csv"):
    _d = pd.read_csv(_file)
    globals()[_file.stem] = _d.astype({{at: "category" for at in _d if not pd.api.types.is_numeric_dtype(_d[at])}})
{setup}
_times = []
while len(_times) < 2 and sum(_times) < 5 or len(_times) < 10 and sum(_times) < 1:
    _began = time.perf_counter()
    fit = {call}
    _times.append(time.perf_counter() - _began)
print("\\n", min(_times), float({answer}))
"""


@dataclass(frozen=True)
class Peer:
    """Code that reads the data frame `d`, and any further table by its name.

    `setup` runs first. Only `call` is timed, and `answer` reads its value, `fit`.
    """

    name: str
    language: str
    setup: str
    call: str
    answer: str

    def run(self, data: Data, limit: float | None = None) -> tuple[float, float]:
        """The best time, and the answer. Raises `TimeoutExpired` when the program runs for `limit` seconds."""
        is_r = self.language == "R"
        program = os.environ.get("PEER_RSCRIPT", "Rscript") if is_r else os.environ.get("PEER_PYTHON", sys.executable)
        with tempfile.TemporaryDirectory() as folder:
            for name, frame in {"d": data.frame, **data.extra}.items():
                if frame.width:
                    frame.write_csv(Path(folder, f"{name}.csv"))
            Path(folder, "peer").write_text((_R if is_r else _PYTHON).format(**vars(self)))
            done = subprocess.run(
                [program, "peer"], cwd=folder, capture_output=True, text=True, timeout=limit, check=False
            )
        if done.returncode:
            raise RuntimeError(f"{self.name} failed: {done.stderr[-1000:]}")
        seconds, answer = done.stdout.split()[-2:]
        return float(seconds), float(answer.replace("NA", "nan"))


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
