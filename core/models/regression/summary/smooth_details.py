"""The tables that single-index and diffusion terms add."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices
from core.numerics.wald import interval
from core.result import tidy
from core.terms.smooths.diffusion import Diffusion
from core.terms.smooths.single_index import SingleIndex
from core.terms.smooths.smooth import Smooth

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit

_DISTANCES = 21


def smooth_details(fit: "RegressionFit", level: float) -> dict[str, pl.DataFrame]:
    indices, diffusions = [], []
    for parameter, term, own in fit.predictors.of_type(Smooth):
        if isinstance(term.basis, SingleIndex):
            vectors, names = term.curves[0].vectors, [node.text for node in term.arguments]
            weights = interval(*term.basis.weights(vectors @ fit.covariance_of(own) @ vectors.T), level, fit.df)
            indices.append(tidy(parameter=parameter, term=term.label, variable=names, **weights))
        elif isinstance(term.basis, Diffusion):
            for curve, place in term.placed_curves():
                effects = event_effects(fit, term.basis, own[place], level)
                diffusions.append(tidy(parameter=parameter, term=curve.label, **effects))
    return {name: pl.concat(parts) for name, parts in (("index_weights", indices), ("diffusion", diffusions)) if parts}


def event_effects(fit: "RegressionFit", basis: Diffusion, own: Indices, level: float) -> dict[str, object]:
    """What one event of size 1 adds to the predictor, by lag and distance."""
    lags, steps = np.divmod(np.arange(_DISTANCES, (basis.lags + 1) * _DISTANCES), _DISTANCES)
    distances = steps * basis.radius / (_DISTANCES - 1)
    columns = basis.unit_event(lags, distances)
    std_error = np.sqrt(np.maximum(np.sum(columns @ fit.covariance_of(own) * columns, axis=1), 0))
    return {"lag": lags, "distance": distances, **interval(columns @ fit.coefficients[own], std_error, level, fit.df)}
