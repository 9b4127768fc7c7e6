"""A marker's submodel, and the features of its trajectory that hazards depend on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import linalg

from core.arrays import Matrix, Vector
from core.data import Data
from core.errors import InputError
from core.estimators.laplace import Laplace
from core.estimators.likelihood_fit import starting_point
from core.estimators.smoothing import optimise
from core.formula.frame import ModelFrame
from core.formula.tree import Name, Node
from core.likelihoods.family import Family, Response
from core.linalg.objective import Quadratic
from core.models.joint.parts import JointMarker, MarkerAssociation
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.response import ResponseReader
from core.models.regression.problem import Plan
from core.models.regression.response_model import ResponseModel
from core.numerics.quadrature import uniform_rule
from core.progress import silent
from core.stored import Storable
from core.terms.parametric import Parametric
from core.terms.predictors import Predictors
from core.terms.random.effects import RandomEffects, RandomRequest, Slopes

_NODES_OF_A_MEAN = 7
# Among so many effects the mode of a dispersion runs towards zero.
_LEAST_START = -3
_STEP_IN_SPANS = 1e-4


class Linear(NamedTuple):
    """x'beta + z'b + offset. The last axis of `x` and `z` runs over coefficients and effects."""

    x: Matrix
    z: Matrix
    offset: Matrix

    def take(self, index: Any) -> "Linear":
        return Linear(self.x[index], self.z[index], self.offset[index])


def marker_plan(asked: JointMarker, subject: str, columns: list[str]) -> Plan:
    plan = ResponseModel(formula=asked.formula, family=asked.family, link=asked.link).plan(columns)
    special = plan.requests["mu"].special
    if not isinstance(plan.outcome, FamilyOutcome):
        raise InputError("A marker cannot be censored.")
    if wrong := [each.label for each in special if not isinstance(each, RandomRequest)]:
        raise InputError(f"A marker cannot have {wrong[0]}. For a curved trend use ns() or bs().")
    if not special or any(each.grouping != (Name(subject),) for each in special if isinstance(each, RandomRequest)):
        raise InputError(f"A marker needs random effects for '{subject}' alone, like (1|{subject}).")
    return plan


@dataclass(frozen=True, eq=False)
class Marker(Storable):
    asked: JointMarker
    family: Family
    reader: ResponseReader
    fixed: Predictors
    slopes: list[Slopes]
    sets: Vector
    """Effects of this marker are correlated with each other when they have the same number."""
    memory: dict[str, Any]

    @classmethod
    def learn(cls, asked: JointMarker, plan: Plan, data: Data) -> tuple["Marker", Vector, Matrix]:
        """With its coefficients and the root of its effects' covariance, roughly as its own mixed model has them."""
        problem = plan.problem(data)
        predictors, outcome = problem.predictors, problem.outcome
        (_, block, _), (_, random, own) = next(predictors.of_type(Parametric)), next(predictors.of_type(RandomEffects))
        if not isinstance(outcome, FamilyOutcome):
            raise TypeError("marker_plan allows only a plain response")
        mean = Predictors(["mu"], [block], [0], predictors.offsets[:1])
        marker = cls(asked, outcome.family, outcome.reader, mean, random.slopes, random.sets, problem.frame.memory)
        objective = problem.likelihood.objective(problem.design)
        start = starting_point(objective, problem.likelihood.start(), problem.design, predictors.penalties)
        criterion = Laplace(objective, predictors.penalties)
        if objective.is_quadratic:
            point = optimise(replace(criterion, objective=Quadratic(start, objective.dispersion)), start, silent).point
            root = np.sqrt(point.phi) * random.penalty.root(point.theta)
        else:
            # One step of EM is start enough, and far cheaper than the Laplace fit.
            point = criterion.at(criterion.origin(start), start)
            moments = point.coefficients[own] ** 2 + point.phi * point.inverse.entries(own, own)
            root = np.diag(np.sqrt(moments.reshape(-1, random.block_size).mean(axis=0)))
        fixed = point.coefficients[~predictors.penalties.is_penalised]
        further = np.maximum(fixed[marker.n_fixed :], _LEAST_START)
        scale = [np.log(point.phi) / 2] * objective.dispersion.is_estimated
        return marker, np.concatenate([fixed[: marker.n_fixed], further, scale]), root

    @property
    def name(self) -> str:
        return self.reader.variables[0].text

    @property
    def block(self) -> Parametric:
        return next(self.fixed.of_type(Parametric))[1]

    @property
    def n_fixed(self) -> int:
        return self.fixed.transform.size

    @property
    def effect_names(self) -> list[str]:
        return [name for slopes in self.slopes for term in slopes.terms for name in term.names]

    @property
    def basis(self) -> Matrix:
        """From the conditioned effects to the user's."""
        return np.asarray(linalg.block_diag(*(slopes.basis for slopes in self.slopes)))

    @property
    def variables(self) -> list[Node]:
        random = [each.node for slopes in self.slopes for term in slopes.terms for each in term.variables]
        return [*self.fixed.variables(), *random]

    def linear(self, data: Data) -> Linear:
        """On rows whose covariates are all known."""
        frame = ModelFrame(data, self.variables, self.memory)
        data.require(frame.kept, f"The terms of '{self.name}' must be known at all times of follow-up")
        design = self.fixed.design(frame)
        offset = np.zeros(len(frame)) if design.offsets is None else design.offsets[0]
        return Linear(design.to_dense(), np.hstack([slopes.columns(frame) for slopes in self.slopes]), offset)

    def measured(self, data: Data) -> tuple[Vector, Response]:
        """Which rows have this marker, and its values there."""
        if not all(
            each.name in data.frame for node in self.reader.variables for each in node.walk() if isinstance(each, Name)
        ):
            return np.zeros(len(data), bool), {}
        frame = ModelFrame(data, self.reader.variables, self.memory)
        return frame.kept, self.reader.read(self.family, frame, np.ones(len(frame)))[0] if len(frame) else {}

    def feature_names(self, association: MarkerAssociation) -> list[str]:
        if association.form == "random_effects":
            return [f"random_effect({self.name})[{name}]" for name in self.effect_names]
        options = [self.name, *(["response"] if association.scale == "response" else [])]
        return [
            f"{association.form}({','.join(options + ([f'{association.window:g}'] if association.window else []))})"
        ]


class Feature(NamedTuple):
    """The sum over j of weights[:, j] * g(linear[:, j]), where g is the marker's inverse link if `is_curved`."""

    marker: int
    linear: Linear
    weights: Matrix
    is_curved: bool

    def take(self, index: Any) -> "Feature":
        return self._replace(linear=self.linear.take(index), weights=self.weights[index])


def features(at: int, marker: Marker, covariates: Data, time: str, times: Vector, span: float) -> list[Feature]:
    """Each association of a marker, for subjects with these covariates at these times."""
    found = []
    for association in marker.asked.associations:
        if association.form == "random_effects":
            shape = (len(times), 1)
            for row in marker.basis:
                linear = Linear(np.zeros((*shape, marker.n_fixed)), np.tile(row, (*shape, 1)), np.zeros(shape))
                found.append(Feature(at, linear, np.ones(shape), is_curved=False))
            continue
        points, weights = _stencil(association, times, _STEP_IN_SPANS * span)
        moved = (replace(covariates, frame=covariates.frame.with_columns(pl.Series(time, each))) for each in points.T)
        linear = Linear(*(np.stack(parts, axis=1) for parts in zip(*map(marker.linear, moved), strict=True)))
        is_curved = association.scale == "response" and marker.family.model_links[0].name != "identity"
        if not is_curved:
            linear, weights = (
                Linear(*(np.einsum("nj...,j->n...", part, weights)[:, None] for part in linear)),
                np.ones(1),
            )
        found.append(Feature(at, linear, np.tile(weights, (len(times), 1)), is_curved))
    return found


def _stencil(association: MarkerAssociation, times: Vector, step: float) -> tuple[Matrix, Vector]:
    """The times at which the trajectory is read, and their weights. No difference reaches below time 0."""
    if association.form == "value":
        return times[:, None], np.ones(1)
    if association.form == "mean":
        nodes, weights = uniform_rule(_NODES_OF_A_MEAN)
        return times[:, None] - np.minimum(times, association.window or np.inf)[:, None] * nodes, weights
    if association.form == "slope":
        return np.maximum(times, step)[:, None] + step * np.array([-1, 1]), np.array([-1, 1]) / (2 * step)
    return np.maximum(times, step)[:, None] + step * np.array([-1, 0, 1]), np.array([1, -2, 1]) / step**2
