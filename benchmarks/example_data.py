"""What it takes to run the examples in `core`."""

import polars as pl

from app.intake.options import ReadOptions
from app.intake.read import read_file
from core.data import Data

PREDICTION_NEEDS = {
    "quantile": {"probabilities": [0.5]},
    "survival": {"times": [1, 2]},
    "transition": {"times": [1, 2]},
}


def data_of(example):
    def read(data):
        return read_file(data.content(), ReadOptions()).frame if data else pl.DataFrame()

    return Data(read(example.data), {name: read(data) for name, data in example.extra.items()})


def rows_to_predict(fit):
    """The fit's own, in the shape that its predictions take."""
    if fit.model.kind == "joint":
        return fit.fitted.reader.with_event_covariates(fit.data)
    return fit.data if fit.model.predicts_own_rows else Data(fit.table("risk_sets"))
