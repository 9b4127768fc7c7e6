"""The variables of a fit that its residuals are compared with."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from core.arrays import Indices, Vector
from core.diagnostics.basis import Curved
from core.diagnostics.lack_of_fit import Straight
from core.formula.tree import Name, Node
from core.models.regression.checks.evidence import Sample
from core.terms.fixed import Variable
from core.terms.parametric import Parametric
from core.terms.smooths.diffusion import Diffusion
from core.terms.smooths.single_index import SingleIndex
from core.terms.smooths.smooth import Smooth

if TYPE_CHECKING:
    from core.models.regression.fitted import RegressionFit

MOST_VARIABLES = 30
_MOST_LEVELS, _MOST_ARGUMENTS = 50, 3


def columns_in(node: Node) -> frozenset[str]:
    return frozenset(each.name for each in node.walk() if isinstance(each, Name))


def fixed_variables(fit: "RegressionFit") -> Iterator[tuple[str, Variable]]:
    for parameter, block, _ in fit.predictors.of_type(Parametric):
        for term in block.terms:
            for variable in term.variables:
                yield parameter, variable


def curved_smooths(fit: "RegressionFit") -> Iterator[tuple[str, Smooth, Indices]]:
    """The smooths whose arguments are all numbers."""
    return (each for each in fit.predictors.of_type(Smooth) if not any(each[1].categories))


def numeric_nodes(fit: "RegressionFit") -> list[Node]:
    nodes = [variable.node for _, variable in fixed_variables(fit) if variable.levels is None]
    nodes += [node for _, smooth, _ in curved_smooths(fit) for node in smooth.arguments]
    return list(dict.fromkeys(nodes))[:MOST_VARIABLES]


def small_factors(fit: "RegressionFit", sample: Sample) -> dict[str, Indices]:
    found = {
        each.node: each.levels for _, each in fixed_variables(fit) if each.levels and len(each.levels) <= _MOST_LEVELS
    }
    return {f"'{node.text}'": sample.codes(node, levels) for node, levels in islice(found.items(), MOST_VARIABLES)}


def population_predictor(fit: "RegressionFit", sample: Sample) -> Vector:
    """The first predictor without random effects, which share noise with the residuals."""
    coefficients = fit.coefficients.copy()
    for term, place in zip(fit.predictors.terms, fit.predictors.places, strict=True):
        if term.is_random:
            coefficients[place] = 0
    return np.asarray(sample.residuals.design.predictors(coefficients)[0])


def straight_variables(fit: "RegressionFit", sample: Sample, numbers: Mapping[Node, Vector]) -> list[Straight]:
    parameters = fit.predictors.parameters
    smoothed = {
        (parameter, column)
        for parameter, smooth, _ in curved_smooths(fit)
        for node in smooth.arguments
        for column in columns_in(node)
    }
    found: dict[tuple[str, frozenset[str]], Straight] = {}
    for parameter, variable in fixed_variables(fit):
        node, columns = variable.node, columns_in(variable.node)
        if variable.levels is None and node in numbers and not all((parameter, each) in smoothed for each in columns):
            where = "" if parameter == parameters[0] else f" in the formula for '{parameter}'"
            advice = f"Try s({node.text}){where}, or a transformation."
            found.setdefault(
                (parameter, columns), Straight(f"'{node.text}'", advice, parameters.index(parameter), numbers[node])
            )
    candidates = list(found.values())
    n_variables = len({variable.node for parameter, variable in fixed_variables(fit) if parameter == parameters[0]})
    if candidates and n_variables > 1 and not fit.predictors.penalties.n_parameters:
        advice = "Try an interaction, another link, or a transformation of the response."
        candidates.append(Straight("the fitted values", advice, 0, sample.residuals.predictors[0]))
    return candidates


def curves(fit: "RegressionFit", sample: Sample, edf: Vector) -> list[Curved]:
    found = []
    for parameter, smooth, own in curved_smooths(fit):
        # A shape that binds, or a basis that is no function of nearby values, leaves patterns at any size.
        if len(smooth.arguments) > _MOST_ARGUMENTS or smooth.form or isinstance(smooth.basis, Diffusion | SingleIndex):
            continue
        predictor, arguments = fit.predictors.parameters.index(parameter), list(map(sample.numbers, smooth.arguments))
        by = smooth.by and (sample.codes(smooth.by, smooth.levels) if smooth.levels else sample.numbers(smooth.by),)
        for level, (curve, place) in enumerate(smooth.placed_curves()):
            multipliers = None if not by else (by[0] == level).astype(float) if smooth.levels else by[0]
            label = f"{curve.label} in '{parameter}'" if predictor else curve.label
            found.append(Curved(label, predictor, arguments, multipliers, len(own[place]), edf[own[place]].sum()))
    return found
