"""Covariances that do not rely on the likelihood's variance (White, 1980; Zeileis, 2006)."""

from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError
from core.likelihoods.likelihood import Likelihood
from core.likelihoods.rows import RowLikelihood
from core.linalg.design import Design
from core.linalg.sandwiched import SandwichedInverse
from core.linalg.symmetric import DenseInverse, Entries, Inverse

CovarianceType: TypeAlias = Literal["model", "HC0", "HC1", "HC2", "HC3", "cluster"]


def leverages(likelihood: Likelihood, design: Design, predictors: Matrix, inverse: Inverse) -> Matrix:
    """Each row's share of the effective degrees of freedom, from the unscaled inverse information."""
    weights = likelihood.information_weights(predictors)
    return np.asarray(np.einsum("abn,abn->n", weights, inverse.row_covariances(design)))


def row_inflation(
    kind: CovarianceType, likelihood: Likelihood, design: Design, predictors: Matrix, inverse: Inverse, edf: float
) -> Vector:
    """The small-sample factor of each row's squared score."""
    if kind not in ("HC2", "HC3"):
        return np.full(design.n_rows, design.n_rows / max(design.n_rows - edf, 1e-300) if kind == "HC1" else 1.0)
    room = 1 - leverages(likelihood, design, predictors, inverse)
    if room.min() < 1e-10:
        raise InputError(f"{kind} is undefined, as a row alone determines a coefficient. Use HC1.", field="covariance")
    return np.asarray(room ** (-1 if kind == "HC2" else -2))


def sandwich(
    likelihood: Likelihood,
    design: Design,
    predictors: Matrix,
    bread: Inverse,
    clusters: Indices | None,
    inflation: Vector | float,
    penalty: Entries,
) -> Inverse:
    """The meat is each cluster's, or row's, squared score times `inflation`, plus `penalty`.

    That allows for smoothing bias, as the model-based covariance does.
    """
    groups = np.arange(design.n_rows) if clusters is None else clusters
    roots = np.sqrt(np.broadcast_to(inflation, int(groups.max()) + 1))[:, None]
    if isinstance(likelihood, RowLikelihood) and design.large_factor and (penalty.rows == penalty.columns).all():
        sums = design.raw.grouped_sums(likelihood.slopes(predictors)[1], groups) @ design.transform.to_sparse()
        shape = len(penalty.rows), design.size
        allowance = sparse.csr_array((np.sqrt(penalty.values), (np.arange(shape[0]), penalty.rows)), shape=shape)
        return SandwichedInverse.of(bread, sparse.vstack([sums * roots, allowance], format="csr"), design.levels)
    if isinstance(likelihood, RowLikelihood) and clusters is None:
        slopes = likelihood.slopes(predictors)[1]
        meat = np.array(design.cross_product(slopes[:, None] * slopes * inflation).block(np.arange(design.size)))
    else:
        scores = likelihood.scores(design, predictors, groups) * roots
        meat = scores.T @ scores
    np.add.at(meat, (penalty.rows, penalty.columns), penalty.values)
    whole = bread.block(np.arange(design.size))
    return DenseInverse(whole @ meat @ whole)
