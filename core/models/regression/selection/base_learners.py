"""A formula's smooths and random effects as boosting's blocks, and its anchors as a loss."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from core.errors import InputError, suggestion
from core.estimators.selection.boosting.anchor import AnchorLikelihood
from core.estimators.selection.boosting.booster import Confounder
from core.estimators.selection.boosting.learners import BlockRequest
from core.estimators.selection.columns import of_terms
from core.formula.tree import Name
from core.likelihoods.glm import GlmLikelihood
from core.models.regression.selection.fixed_part import FixedPart
from core.terms.smooths.smooth import Smooth

_MOST_ANCHOR_COLUMNS = 500
_MOST_DETRENDED_COLUMNS = 200


def block_requests(fixed: FixedPart, df: float, *, split: bool) -> Iterator[BlockRequest]:
    predictors = fixed.problem.predictors
    for number, at in enumerate(fixed.penalised_terms):
        term, owner = predictors.terms[at], predictors.owners[at]
        if isinstance(term, Smooth):
            for curve, place in term.placed_curves():
                own, diagonal = np.arange(place.start, place.stop), curve.diagonals.sum(axis=0)
                penalty = sparse.diags_array(diagonal, format="csr")
                if term.is_random or not split:
                    yield BlockRequest(
                        curve.label, owner, number, own, penalty, df, "random" if term.is_random else "whole"
                    )
                    continue
                lines = np.flatnonzero(diagonal == 0)
                for count, line in enumerate(lines, 1):
                    label = f"{curve.label} line" + (f" {count}" if len(lines) > 1 else "")
                    yield BlockRequest(label, owner, number, own[[line]], sparse.csr_array((1, 1)), 1, "line")
                yield BlockRequest(f"{curve.label} deviation", owner, number, own, penalty, df, "deviation")
        elif term.penalty:
            yield from _random_requests(fixed, number, df)


def _random_requests(fixed: FixedPart, number: int, df: float) -> Iterator[BlockRequest]:
    """A learner for each parameter that the term is part of, with the penalty that REML would start from."""
    term, design = (
        fixed.problem.predictors.terms[fixed.penalised_terms[number]],
        of_terms(fixed.penalised_design, [number]),
    )
    if term.penalty is None:
        return
    values = term.penalty.values(term.penalty.start(design.gram.diagonal()))
    penalty = sparse.csr_array((values, term.penalty.pattern), shape=(design.size, design.size))
    label = term.label
    for predictor in sorted({strip.predictor for strip in design.raw.strips}):
        own = np.flatnonzero(abs(design.raw.to_sparse(predictor) @ design.transform.to_sparse()).sum(axis=0))
        yield BlockRequest(label, predictor, number, own, penalty[own][:, own], df, "random")


def confounder(fixed: FixedPart, label: str) -> Confounder:
    predictors, known = fixed.problem.predictors, []
    for number, at in enumerate(fixed.penalised_terms):
        term = predictors.terms[at]
        if isinstance(term, Smooth) and term.by is None:
            known.append(term.curves[0].label)
            if known[-1] == label.replace(" ", ""):
                is_own = (fixed.columns.predictor == predictors.owners[at]) & ~fixed.columns.is_intercept
                columns = np.flatnonzero(is_own & (fixed.spreads > 0))
                if not 0 < len(columns) <= _MOST_DETRENDED_COLUMNS:
                    message = f"Spatial+ needs from 1 to {_MOST_DETRENDED_COLUMNS} linear columns beside '{label}'."
                    raise InputError(message, field="estimator/spatial_plus")
                return Confounder(number, term.penalty, columns)
    raise InputError(f"The model has no smooth '{label}'. {suggestion(label, known)}", field="estimator/spatial_plus")


def anchored(fixed: FixedPart, names: Sequence[str], gamma: float) -> AnchorLikelihood:
    frame, likelihood = fixed.problem.frame, fixed.problem.likelihood
    if not (isinstance(likelihood, GlmLikelihood) and likelihood.is_quadratic):
        raise InputError(
            "The anchor loss needs a Gaussian response with a constant variance.", field="estimator/anchors"
        )
    nodes = [Name(name, backticked=True) for name in names]
    widths = [len(frame.factor(node)[1]) if frame.is_categorical(node) else 1 for node in nodes]
    if sum(widths) > _MOST_ANCHOR_COLUMNS:
        message = f"The anchors have {sum(widths):,} columns and levels; the limit is {_MOST_ANCHOR_COLUMNS}."
        raise InputError(message, code="too_large", field="estimator/anchors")
    parts = [
        np.eye(width)[frame.factor(node)[0]] if frame.is_categorical(node) else frame.numbers(node)
        for node, width in zip(nodes, widths, strict=True)
    ]
    return AnchorLikelihood(likelihood.family, likelihood.response, likelihood.weights, np.column_stack(parts), gamma)
