"""Boosting's base learners on one set of rows: a line for each column, and penalised blocks of equal flexibility.

A learner's components are orthogonal over the training rows, so its fit to a gradient is a product with each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import InputError, NotConvergedError
from core.estimators.likelihood_fit import fit_likelihood
from core.estimators.selection.columns import Columns, of_terms
from core.likelihoods.families.exponential import Gaussian
from core.likelihoods.glm import GlmLikelihood
from core.linalg.design import Design
from core.linalg.penalty import Penalties, Penalty
from core.progress import silent

Part: TypeAlias = Literal["whole", "line", "deviation", "random"]
_LARGEST_DENSE_BLOCK = 3000
_EMPTY = 1e-9


@dataclass(frozen=True, eq=False)
class BlockRequest:
    label: str
    predictor: int
    term: int
    """Among those of the penalised design."""
    own: Indices
    """Among the term's coefficients."""
    penalty: sparse.csr_array
    df: float
    part: Part


@dataclass(frozen=True, eq=False)
class Block:
    coefficients: Indices
    """Among all: the columns', then the penalised design's."""
    vectors: Any
    """From components to those coefficients."""
    shrinkage: Vector
    """The share of each component that a fit keeps, which is also the component's squared length."""
    barred: Matrix | None = None
    """Orthonormal directions, among components of length 1, that are left to the fixed terms."""

    @property
    def df(self) -> float:
        return _df(self.shrinkage)

    def fit(self, gradient: Vector) -> tuple[float, Vector]:
        """The fall in the gradient's sum of squares, and the amount of each component."""
        amounts = products = gradient[self.coefficients] @ self.vectors
        if self.barred is not None:
            lengths = np.sqrt(self.shrinkage)
            amounts = products - self.barred @ ((products * lengths) @ self.barred) / lengths
        return float(amounts @ (2 * products - self.shrinkage * amounts)), amounts


class Learners:
    """Learner j is column j; the blocks follow. Test rows come last, with a weight of 0."""

    def __init__(self, columns: Columns, design: Design, weights: Vector, requests: Sequence[BlockRequest]) -> None:
        self.columns, self.design, self.weights, self.requests = columns, design, weights, requests
        self._terms = [of_terms(design, [at]) for at in range(len(design.transform.blocks))]
        self._starts = len(columns) + np.cumsum([0, *(term.size for term in self._terms)])
        self.size = int(self._starts[-1])
        self.lengths = np.einsum("pn,pn,n->p", columns.values, columns.values, weights)
        self._inverse_lengths = np.divide(1, self.lengths, out=np.zeros(len(columns)), where=self.lengths > 0)
        self.blocks = [self._random(each) if each.part == "random" else self._smooth(each) for each in requests]
        self.predictor = np.concatenate([columns.predictor, [each.predictor for each in requests]]).astype(np.intp)

    def gradient(self, slopes: Matrix) -> Vector:
        """In the coefficients, from that in the training rows' predictors."""
        if (n_tests := len(self.weights) - slopes.shape[1]) > 0:
            slopes = np.hstack([slopes, np.zeros((len(slopes), n_tests))])
        products = np.dot(self.columns.values, slopes[0] if len(slopes) == 1 else slopes.T)
        linear = products if len(slopes) == 1 else products[np.arange(len(products)), self.columns.predictor]
        return np.concatenate([linear, self.design.multiply_transposed(slopes)]) if self._terms else linear

    def gains(self, gradient: Vector) -> Vector:
        linear = gradient[: len(self.columns)] ** 2 * self._inverse_lengths
        return np.concatenate([linear, [block.fit(gradient)[0] for block in self.blocks]]) if self.blocks else linear

    def fit(self, learner: int, gradient: Vector) -> tuple[Indices, Vector]:
        """The coefficients that this learner moves, and by how much."""
        if learner < len(self.columns):
            own = np.array([learner])
            return own, gradient[own] * self._inverse_lengths[own]
        block = self.blocks[learner - len(self.columns)]
        return block.coefficients, block.vectors @ block.fit(gradient)[1]

    def effect(self, learner: int, coefficients: Indices, changes: Vector) -> Vector:
        """On the learner's predictor, in every row."""
        if learner < len(self.columns):
            return np.asarray(changes[0] * self.columns.values[learner])
        is_linear, request = coefficients < len(self.columns), self.requests[learner - len(self.columns)]
        own = np.zeros(self._terms[request.term].size)
        own[coefficients[~is_linear] - self._starts[request.term]] = changes[~is_linear]
        effect: Vector = np.dot(changes[is_linear], self.columns.values[coefficients[is_linear]])
        return np.asarray(effect + self._terms[request.term].multiply(own)[request.predictor])

    def _smooth(self, request: BlockRequest) -> Block:
        """With the constant, as in mboost, so that it counts among the degrees of freedom."""
        term, count = self._terms[request.term], self.design.n_predictors
        _require_room(request.label, term.size)
        weights = np.zeros((count, count, len(self.weights)))
        weights[request.predictor, request.predictor] = self.weights
        sums = term.multiply_transposed(weights[request.predictor])[request.own]
        inner = term.cross_product(weights).block(request.own)
        gram = np.block([[self.weights.sum(), sums], [sums[:, None], inner]])
        penalty = np.pad(request.penalty.toarray(), (1, 0))
        intercept = np.flatnonzero(self.columns.is_intercept & (self.columns.predictor == request.predictor))
        coefficients, df = np.append(intercept, self._starts[request.term] + request.own), request.df
        if not len(intercept):
            gram, penalty, df = gram[1:, 1:], penalty[1:, 1:], df - (request.part == "whole")
        basis = np.eye(len(gram))
        if request.part != "whole":
            # A line is centred, and a deviation is orthogonal to the line too.
            fixed = penalty.diagonal() == 0 if request.part == "deviation" else np.arange(len(gram)) < len(intercept)
            basis[fixed] -= np.linalg.lstsq(gram[np.ix_(fixed, fixed)], gram[fixed])[0]
            basis = basis[:, ~fixed]
            gram, penalty = basis.T @ gram @ basis, basis.T @ penalty @ basis
        shares, vectors = _canonical(gram[None], penalty[None] * _ratio(gram.trace(), penalty.trace()))
        shares, n_free = shares[0], np.count_nonzero(penalty.diagonal() == 0)
        shares[len(shares) - n_free :] = np.round(shares[len(shares) - n_free :], 3)
        return _with_df(coefficients, basis @ vectors[0], shares, df)

    def _random(self, request: BlockRequest) -> Block:
        """It leaves to the fixed terms what they can fit, such as a covariate that is constant within groups."""
        term = self._terms[request.term]
        rows = (term.raw.to_sparse(request.predictor) @ term.transform.to_sparse())[:, request.own]
        weighted = sparse.csr_array(rows.T * self.weights)
        gram = sparse.csr_array(weighted @ rows)
        penalty = request.penalty * _ratio(gram.trace(), request.penalty.trace())
        shares, vectors = _canonical_by_parts(gram, penalty, request.label)
        block = _with_df(self._starts[request.term] + request.own, vectors, shares, request.df)
        own = np.flatnonzero((self.columns.predictor == request.predictor) & (self.lengths > 0))
        fixed = np.vstack([np.ones(len(self.weights)), self.columns.values[own]])
        lengths = np.sqrt(np.append(self.weights.sum(), self.lengths[own]))
        directions = block.vectors.T @ (weighted @ fixed.T) / np.sqrt(block.shrinkage)[:, None] / lengths
        is_spanned = np.square(directions).sum(axis=0) > 1 - 1e-6
        if np.count_nonzero(is_spanned) > len(directions) / 2:
            is_spanned[1:] = False
        axes, sizes, _ = np.linalg.svd(directions[:, is_spanned], full_matrices=False)
        return replace(block, barred=axes[:, sizes > 1e-6])


def _require_room(label: str, size: int) -> None:
    if size > _LARGEST_DENSE_BLOCK:
        message = f"Boosting '{label}' needs {size:,} joint coefficients; the limit is {_LARGEST_DENSE_BLOCK:,}."
        raise InputError(f"{message} Use a smaller basis.", code="too_large")


def _ratio(above: float, below: float) -> float:
    return above / below if above > 0 and below > 0 else 1.0


def _canonical(grams: Matrix, penalties: Matrix) -> tuple[Matrix, Matrix]:
    """For stacks of G and S: e and V with V'(G + S)V = I and V'GV = diag(e), rising (Demmler and Reinsch, 1975)."""
    totals = grams + penalties
    diagonals = np.einsum("bii->bi", totals)
    diagonals += np.where(diagonals > 0, 1e-12 * diagonals, 1)
    inverse_roots = np.linalg.inv(np.linalg.cholesky(totals))
    shares, vectors = np.linalg.eigh(inverse_roots @ grams @ inverse_roots.mT)
    return np.clip(shares, 0, 1), inverse_roots.mT @ vectors


def _canonical_by_parts(gram: sparse.csr_array, penalty: sparse.csr_array, label: str) -> tuple[Vector, Any]:
    """`_canonical` of each unconnected part, such as one group's effects."""
    parts = csgraph.connected_components(abs(gram) + abs(penalty), directed=False)[1]
    order, sizes = np.argsort(parts, kind="stable"), np.bincount(parts)
    _require_room(label, int(sizes.max()))
    shares, vectors = np.zeros(len(parts)), sparse.csc_array(gram.shape)
    for size in np.unique(sizes):
        members = order[sizes[parts[order]] == size].reshape(-1, size)
        places = np.repeat(members, size, axis=1).ravel(), np.tile(members, size).ravel()
        shares[members], own = _canonical(*(each[places].reshape(-1, size, size) for each in (gram, penalty)))
        vectors += sparse.csc_array((own.ravel(), places), shape=gram.shape)
    return shares, vectors


def _df(shrinkage: Vector) -> float:
    """tr(2S - S'S), under which learners are chosen without bias (Hofner, Hothorn, Kneib and Schmid, 2011)."""
    return float(shrinkage @ (2 - shrinkage))


def _with_df(coefficients: Indices, vectors: Any, shares: Vector, df: float) -> Block:
    """A block whose unpenalised part alone has `df` or more gets one degree beyond that part."""
    kept: Mask = shares > _EMPTY
    shares, n_free = shares[kept], np.count_nonzero(shares == 1)
    target = df if df > n_free else n_free + 1

    def totals(log_lambda: float) -> Vector:
        return np.asarray(shares + np.exp(log_lambda) * (1 - shares))

    def excess(log_lambda: float) -> float:
        return _df(shares / totals(log_lambda)) - target

    log_lambda = optimize.brentq(excess, -30, 60, xtol=1e-10) if excess(-30) > 0 else -30
    scaled = vectors[:, kept] * totals(log_lambda) ** -0.5
    return Block(
        coefficients, sparse.csr_array(scaled) if sparse.issparse(scaled) else scaled, shares / totals(log_lambda)
    )


def detrend(columns: Columns, members: Indices, smooth: Design, penalty: Penalty, weights: Vector) -> Matrix:
    """Spatial+: take from each column, in place, its own smooth by REML. Returns the smooths' coefficients."""
    strips = [replace(strip, predictor=0) for strip in smooth.raw.strips]
    design, train = (
        Design(replace(smooth.raw, strips=strips, n_predictors=1), smooth.transform),
        np.flatnonzero(weights),
    )
    trained, penalties = design.take(train), Penalties(design.size, [(slice(0, design.size), penalty)])
    trends = np.zeros((len(members), design.size))
    for trend, column in zip(trends, members, strict=True):
        likelihood = GlmLikelihood(Gaussian(), {"y": columns.values[column, train]}, weights[train])
        found = fit_likelihood(likelihood, trained, penalties, train[:0], np.zeros(1, bool), silent)
        if not found.converged:
            raise NotConvergedError(
                "The spatial trend of a covariate could not be fitted. Remove the coordinates' own terms."
            )
        trend[:] = found.point.coefficients
        residuals = columns.values[column] - design.multiply(trend)[0]
        # Of a column that is itself a function of place, only rounding is left.
        columns.values[column] = residuals if np.average(residuals**2, weights=weights) > 1e-10 else 0
    return trends
