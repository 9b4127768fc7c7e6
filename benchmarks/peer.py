"""Another program that does a workload's job."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from core.data import Data

_R = """
suppressMessages(library(data.table))
for (.folder in seq_len({count}) - 1) {{
  for (.file in list.files(as.character(.folder), full.names = TRUE)) {{
    assign(sub(".csv$", "", basename(.file)), as.data.frame(fread(.file, stringsAsFactors = TRUE, na.strings = "")))
  }}
  suppressMessages({{{setup}}})
  .times <- c()
  while (length(.times) < 10 && sum(.times) < {enough} || .folder == 0 && length(.times) < 2 && sum(.times) < 5) {{
    .began <- Sys.time()
    fit <- {{{call}}}
    .times <- c(.times, as.numeric(Sys.time() - .began, units = "secs"))
  }}
  cat("\\ntimed:", min(.times), format(as.numeric({answer}), digits = 15), "\\n")
}}
"""
_PYTHON = """
import pathlib, time, numpy as np, pandas as pd
for _folder in range({count}):
    for _file in pathlib.Path(str(_folder)).iterdir():
        _d = pd.read_csv(_file)
        _texts = [at for at in _d if not pd.api.types.is_numeric_dtype(_d[at])]
        globals()[_file.stem] = _d.astype(dict.fromkeys(_texts, "category"))
    exec({setup!r})
    _times = []
    while len(_times) < 10 and sum(_times) < {enough} or _folder == 0 and len(_times) < 2 and sum(_times) < 5:
        _began = time.perf_counter()
        fit = {call}
        _times.append(time.perf_counter() - _began)
    print("\\ntimed:", min(_times), float({answer}), flush=True)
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

    def run(self, inputs: Sequence[Data], enough: float, limit: float | None = None) -> list[tuple[float, float]]:
        """For each input, the best time of runs that fill `enough` seconds, and the answer.

        The program is stopped after `limit` seconds, and what it has not finished has an infinite time.
        """
        is_r = self.language == "R"
        program = os.environ.get("PEER_RSCRIPT", "Rscript") if is_r else os.environ.get("PEER_PYTHON", sys.executable)
        with tempfile.TemporaryDirectory() as folder:
            for at, data in enumerate(inputs):
                Path(folder, str(at)).mkdir()
                for name, frame in {"d": data.frame, **data.extra}.items():
                    if frame.width:
                        frame.write_csv(Path(folder, str(at), f"{name}.csv"))
            script = (_R if is_r else _PYTHON).format(**vars(self), count=len(inputs), enough=enough)
            Path(folder, "peer").write_text(script)
            try:
                done = subprocess.run([program, "peer"], cwd=folder, capture_output=True, timeout=limit, check=False)
                if done.returncode:
                    raise RuntimeError(f"{self.name} failed: {done.stderr.decode()[-1000:]}")
            except subprocess.TimeoutExpired as stopped:
                done = stopped
        lines = [line.split() for line in (done.stdout or b"").decode().splitlines() if line.startswith("timed:")]
        found = [(float(seconds), float(answer.replace("NA", "nan"))) for _, seconds, answer in lines]
        return found + [(math.inf, math.nan)] * (len(inputs) - len(found))
