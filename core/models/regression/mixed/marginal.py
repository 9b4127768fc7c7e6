"""Predictions averaged over the random effects, by Gauss-Hermite quadrature in the predictors."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from core.arrays import Matrix
from core.errors import InputError
from core.models.regression.outcomes.outcome import Evaluated, Outcome
from core.numerics.quadrature import normal_rule
from core.result import PredictionOptions, tidy

_NODES_BY_DIMENSION = (1, 60, 14, 7, 5)
_LOG_NEGLIGIBLE = np.log(1e-15)
_AVERAGED = ("estimate", "std_error", "lower", "upper")


def marginal_prediction(
    outcome: Outcome, at: Evaluated, covariances: Matrix, options: PredictionOptions
) -> pl.DataFrame:
    """`at` has no random effects, and `covariances` are theirs. Errors take the variance components as known."""
    varying = np.flatnonzero(np.einsum("kkn->k", covariances) > 0)
    if options.type == "quantile" or len(varying) >= len(_NODES_BY_DIMENSION):
        raise InputError("This prediction cannot be integrated over the random effects.", field="random_effects")
    values, vectors = np.linalg.eigh(covariances[np.ix_(varying, varying)].transpose(2, 0, 1))
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
    nodes, weights = normal_rule(_NODES_BY_DIMENSION[len(varying)])
    total, widest = np.zeros(()), np.sqrt(np.abs(values).max(initial=0))
    for chosen in map(list, product(range(len(nodes)), repeat=len(varying))):
        # The far nodes add nothing even to an exponential, and may lie beyond what a family can evaluate.
        if np.log(weights[chosen]).sum() + widest * np.linalg.norm(nodes[chosen]) < _LOG_NEGLIGIBLE:
            continue
        offsets = np.zeros(covariances.shape[1:]) if at.design.offsets is None else at.design.offsets.copy()
        offsets[varying] += (roots @ nodes[chosen]).T
        rows = outcome.predict(replace(at, design=replace(at.design, offsets=offsets)), options)
        total = total + weights[chosen].prod() * rows.select(_AVERAGED).to_numpy().T
    return rows.with_columns(tidy(**dict(zip(_AVERAGED, total, strict=True))))
