"""The checks that need no residuals: collinearity and the random effects."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.diagnostics.collinearity import Block, collinearity
from core.diagnostics.distribution import non_normality, shape_in_words
from core.diagnostics.verdict import Sizes, judged, not_checked
from core.errors import quoted
from core.linalg.symmetric import unit_columns
from core.models.regression.checks.evidence import Evidence
from core.models.regression.checks.variables import columns_in, curved_smooths
from core.models.regression.mixed.effects import mixed_terms
from core.result import Check, Notice
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric
from core.terms.random.effects import RandomEffects

_MOST_COLUMNS, _LARGEST_BLOCK = 600, 120
_FEWEST_LEVELS, _FEWEST_TO_TEST, _MOST_TESTED = 5, 10, 2000
_LEAST_RELIABILITY = 0.6


class _Part(NamedTuple):
    block: Block
    reads: frozenset[str]
    is_product: bool


def check_collinearity(evidence: Evidence) -> Check | None:
    """Among the first predictor's terms. Those of one column count as one, and interactions are left out."""
    fit, design = evidence.fit, evidence.design
    if evidence.inverse is None:
        return None
    parameter, fixed, own = next(fit.predictors.of_type(Parametric))
    is_small = np.concatenate(
        [np.full(fixed.kept[at].sum(), _is_small(fixed, at)) for at in fixed.columns_of] + [np.zeros(0, bool)]
    )
    small = np.flatnonzero(is_small)
    parts, chosen = _fixed_parts(fixed), [own[small]]
    for owner, smooth, columns in curved_smooths(fit):
        if owner == parameter and len(columns) <= _LARGEST_BLOCK:
            block = Block(smooth.curves[0].label, sum(map(len, chosen)) + np.arange(len(columns)), is_smooth=True)
            reads = frozenset().union(*map(columns_in, smooth.variables))
            parts.append(_Part(block, reads, len(smooth.variables) > 1))
            chosen.append(columns)
    if len(blocks := _main_effects(parts)) < 2:
        return None
    used, columns = np.concatenate([block.columns for block in blocks]), np.concatenate(chosen)
    if len(used) > _MOST_COLUMNS:
        return not_checked("collinearity", f"The model has over {_MOST_COLUMNS} columns, too many to check quickly.")
    if len(columns) - len(small) > 0.7 * design.n_rows:
        return not_checked("collinearity", "The smooths have about as many coefficients as there are rows.")
    matrix = np.array(design.gram.block(columns))
    if fixed.names[:1] == [INTERCEPT] and fixed.kept[0]:
        sums = matrix[0] / np.sqrt(matrix[0, 0])
    else:
        ones = np.zeros((design.n_predictors, design.n_rows))
        ones[0] = 1
        sums = design.multiply_transposed(ones)[columns] / np.sqrt(design.n_rows)
    matrix -= np.outer(sums, sums)
    coefficients = fit.coefficients[columns]
    if fixed.basis is not None:
        from_user = np.eye(len(columns))
        to_user = fixed.to_user(unit_columns(len(own), small))[fixed.kept][small]
        from_user[: len(small), : len(small)] = np.linalg.inv(to_user)
        matrix = from_user.T @ matrix @ from_user
        coefficients[: len(small)] = to_user @ coefficients[: len(small)]
    ends = np.cumsum([len(block.columns) for block in blocks])
    placed = [
        each._replace(columns=np.arange(end - len(each.columns), end)) for each, end in zip(blocks, ends, strict=True)
    ]
    return collinearity(matrix[np.ix_(used, used)], coefficients[used], placed, design.n_rows)


def _is_small(fixed: Parametric, columns: slice) -> bool:
    return bool(fixed.kept[columns].sum() <= _LARGEST_BLOCK)


def _fixed_parts(fixed: Parametric) -> list[_Part]:
    """Their columns are counted among those of the small terms."""
    first, parts = 0, []
    for term, columns in zip(fixed.terms, fixed.columns_of, strict=True):
        own = np.arange(first, first := first + fixed.kept[columns].sum() * _is_small(fixed, columns))
        if term.variables and len(own):
            reads = frozenset().union(*(columns_in(variable.node) for variable in term.variables))
            parts.append(_Part(Block(f"'{term.label}'", own, is_smooth=False), reads, len(term.variables) > 1))
    return parts


def _main_effects(parts: list[_Part]) -> list[Block]:
    readers = Counter(column for part in parts for column in part.reads)
    merged: dict[frozenset[str], Block] = {}
    for block, reads, is_product in parts:
        if not (is_product and any(readers[column] > 1 for column in reads)):
            earlier = merged.get(reads)
            merged[reads] = earlier._replace(columns=np.append(earlier.columns, block.columns)) if earlier else block
    return list(merged.values())


def check_random_effects(evidence: Evidence, singular: Notice | None) -> Check | None:
    """Singular fits, groupings with few levels, and the normality of effects that the data determine well."""
    terms = list(mixed_terms(evidence.fit.predictors))
    if not terms:
        return None
    if singular:
        return Check("random_effects", "warning", f"{singular.message} Try removing a slope, or use (x||g).")
    grouped = [(term, placed) for term, _, placed in terms if isinstance(term, RandomEffects)]
    if few := [term.grouping.label for term, _ in grouped if len(term.grouping) < _FEWEST_LEVELS]:
        message = f"{quoted(few)} has under {_FEWEST_LEVELS} levels, too few to estimate a variance well."
        return Check("random_effects", "warning", f"{message} Consider a fixed effect.")
    samples = [
        (term.grouping.label, effects)
        for term, placed in (grouped if evidence.inverse else ())
        for effects in _standardised_effects(evidence, term, placed.coefficients, placed.parameters)
    ]
    if not samples:
        message = "The variances are inside their range. The data say too little of each effect to judge normality."
        return Check("random_effects", "ok", message)
    (gap, p_value), (label, effects) = min(
        ((non_normality(each[1]), each) for each in samples), key=lambda each: each[0][1]
    )
    good = "The variances are inside their range, and the random effects look normal."
    bad = (
        f"The random effects of '{label}' {shape_in_words(effects)}. See the plot 'random_effects', and look for an "
        "unusual level or a missing predictor of the levels."
    )
    return judged("random_effects", 1 - gap, min(p_value * len(samples), 1), gap, Sizes(0.02, 0.3), good=good, bad=bad)


def _standardised_effects(evidence: Evidence, term: RandomEffects, place: slice, parameters: slice) -> list[Vector]:
    """For each component, the conditional modes over their own standard deviations."""
    fit, size = evidence.fit, term.block_size
    levels = np.arange(0, len(term.grouping), -(-len(term.grouping) // _MOST_TESTED))
    own = (place.start + size * levels + np.arange(size)[:, None]).ravel()
    prior = np.square(term.penalty.root(fit.theta[parameters])).sum(axis=1)[:, None]
    reliability = 1 - (evidence.inverse.entries(own, own) if evidence.inverse else 0 * own).reshape(size, -1) / prior
    effects = fit.coefficients[own].reshape(size, -1) / np.sqrt(prior * np.maximum(reliability, 1e-9))
    usable = reliability > _LEAST_RELIABILITY
    return [
        values[kept]
        for values, kept in zip(effects, usable, strict=True)
        # Choosing a minority of the levels by their reliability would itself distort the distribution.
        if kept.sum() >= _FEWEST_TO_TEST and kept.mean() > 0.8 and np.ptp(values[kept])
    ]
