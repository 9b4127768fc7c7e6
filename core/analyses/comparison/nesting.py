"""Whether one regression is a special case of another, judged from their columns and not from their formulas."""

from dataclasses import dataclass

import numpy as np

from core.analyses.linear.fixed_part import semidefinite_solver
from core.arrays import Indices, Vector
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.effects import mixed_terms
from core.models.regression.outcomes.outcome import Evaluated
from core.models.regression.spec import RegressionSpec

_LIMITS = {("poisson", "negative_binomial"), ("binomial", "beta_binomial"), ("gaussian", "student_t")}
"""The first is the second at the edge of a parameter's range."""
_WIDER_STRUCTURES = {"cs": {"csh", "us"}, "csh": {"us"}, "ar1": {"ar1h", "us"}, "ar1h": {"us"}}
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Candidate:
    spec: RegressionSpec
    fit: RegressionFit
    at: Evaluated

    @property
    def random_parts(self) -> set[object]:
        parts: set[object] = set()
        for term, parameters, _ in mixed_terms(self.fit.predictors):
            group = frozenset(term.grouping.nodes)
            parts |= {(group, parameters[each.predictor], each.name) for each in term.components}
            parts |= {
                (group, frozenset((parameters[each.predictor], each.name) for each in pair)) for pair in term.correlated
            }
        return parts

    @property
    def fixed(self) -> Indices:
        """The coefficients of all but the (...|g) terms."""
        is_fixed = np.ones(len(self.fit.coefficients), bool)
        for _, _, placed in mixed_terms(self.fit.predictors):
            is_fixed[placed.coefficients] = False
        return np.flatnonzero(is_fixed)


def is_at_boundary(small: Candidate, large: Candidate) -> bool:
    """Whether the larger model must put a parameter at the edge of its range to become the smaller."""
    same = (small.spec.family, small.spec.zeros) == (large.spec.family, large.spec.zeros)
    return not same or small.random_parts != large.random_parts


def is_nested(small: Candidate, large: Candidate, generator: np.random.Generator) -> bool:
    ours, theirs = small.spec, large.spec
    links, wider_links = small.fit.outcome.links, large.fit.outcome.links
    return (
        (str(ours.family) == str(theirs.family) or (ours.family, theirs.family) in _LIMITS)
        and (ours.zeros == theirs.zeros or (ours.zeros, theirs.zeros) == (None, "inflated"))
        and all(wider_links.get(parameter) is link for parameter, link in links.items())
        and (ours.exposure_scales, ours.levels) == (theirs.exposure_scales, theirs.levels)
        and _errors_are_nested(ours.residual_covariance, theirs.residual_covariance)
        and small.random_parts <= large.random_parts
        and _columns_are_nested(small, large, generator)
    )


def _errors_are_nested(small: str | None, large: str | None) -> bool:
    if small is None or large is None:
        return small is None
    (ours, _, our_rows), (theirs, _, their_rows) = ("".join(text.split()).partition("(") for text in (small, large))
    return our_rows == their_rows and (ours == theirs or theirs in _WIDER_STRUCTURES.get(ours, ()))


def _columns_are_nested(small: Candidate, large: Candidate, generator: np.random.Generator) -> bool:
    """A random value of the smaller model's predictors must be one that the larger can take."""
    design, wider = small.at.design, large.at.design
    coefficients = np.zeros(design.size)
    lengths = np.sqrt(design.gram.diagonal()[small.fixed] / design.n_rows)
    coefficients[small.fixed] = generator.standard_normal(len(lengths)) / np.where(lengths > 0, lengths, 1)
    values = dict(zip(small.fit.predictors.parameters, design.predictors(coefficients), strict=True))
    # A parameter that the smaller model gives no predictor is a constant there.
    target = np.array([values.get(name, np.ones(design.n_rows)) for name in large.fit.predictors.parameters])
    target -= 0 if wider.offsets is None else wider.offsets
    absorbed = [at for at, name in enumerate(large.fit.predictors.parameters) if name in large.fit.outcome.absorbed]
    return bool(np.abs(_unexplained(large, target, absorbed)).max() < _TOLERANCE * np.abs(target).max(initial=1))


def _unexplained(large: Candidate, target: Vector, absorbed: list[int]) -> Vector:
    """Least-squares residuals, refined once. A predictor whose intercept is `absorbed` may be off by a constant."""
    design, fixed = large.at.design, large.fixed
    gram = np.array(design.gram.block(fixed))
    for at in absorbed:
        sums = design.multiply_transposed(np.outer(np.arange(len(target)) == at, np.ones(design.n_rows)))[fixed]
        gram -= np.outer(sums, sums) / design.n_rows
    solve, coefficients = semidefinite_solver(gram), np.zeros(design.size)
    for _ in range(3):
        left = target - design.multiply(coefficients)
        left[absorbed] -= left[absorbed].mean(axis=1, keepdims=True)
        coefficients[fixed] += solve(design.multiply_transposed(left)[fixed])
    return np.asarray(left)
