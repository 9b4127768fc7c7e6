"""A joint model's submodels, and where each one's parameters are in the whole vector."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.linalg.penalty import Penalties
from core.models.joint.hazards import JointHazard
from core.models.joint.markers import Marker
from core.numerics.cubature import normal_cubature
from core.numerics.quadrature import normal_rule
from core.stored import Storable

_FRAILTY_NODES = 7


class MarkerPlaces(NamedTuple):
    fixed: Indices
    further: Indices
    effects: slice


class HazardPlaces(NamedTuple):
    own: Indices
    associations: Indices
    frailty: Indices


@dataclass(frozen=True, eq=False)
class JointStructure(Storable):
    """The effects are b = L u, with u standard normal and L lower triangular. A frailty is the last of u.

    The entries of L are ordinary coefficients, so a singular covariance is no boundary.
    """

    subject: str
    time: str
    markers: list[Marker]
    hazards: list[JointHazard]
    span: float
    """The longest follow-up."""
    first_entry: float
    n_nodes: int | None
    frailty_leads: bool = False
    """Whether its nodes leave the markers' effects alone. A stored fit predicts by the rule that fitted it."""

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for each in self.markers for form in each.asked.associations for name in each.feature_names(form)]

    @property
    def has_frailty(self) -> bool:
        return self.hazards[-1].is_recurrent

    @cached_property
    def n_effects(self) -> int:
        return sum(len(marker.sets) for marker in self.markers)

    @property
    def dimension(self) -> int:
        return self.n_effects + self.has_frailty

    @property
    def run_length(self) -> int:
        """How many adjacent nodes differ in the frailty alone."""
        return (self.n_nodes or _FRAILTY_NODES) if self.frailty_leads else 1

    @cached_property
    def rule(self) -> tuple[Matrix, Vector]:
        """Nodes and weights. A frailty varies fastest, and has many, as its posterior is skewed."""
        if self.n_nodes or not self.has_frailty:
            return normal_cubature(self.dimension, self.n_nodes)
        nodes, weights = normal_cubature(self.n_effects, 3 if self.n_effects <= 4 else None)
        own, own_weights = normal_rule(_FRAILTY_NODES)
        return np.column_stack([nodes.repeat(len(own), axis=0), np.tile(own, len(nodes))]), np.kron(
            weights, own_weights
        )

    @property
    def n_runs(self) -> int:
        """The nodes that differ in the markers' effects."""
        return len(self.rule[1]) // self.run_length

    @cached_property
    def root_entries(self) -> tuple[Indices, ...]:
        """With several markers all effects are correlated; a single marker keeps the bars of its formula."""
        sets = self.markers[0].sets if len(self.markers) == 1 else np.zeros(self.n_effects)
        return np.nonzero(np.tril(sets[:, None] == sets))

    @cached_property
    def places(self) -> tuple[list[MarkerPlaces], list[HazardPlaces], Indices]:
        """Of the markers, the hazards and L."""
        used = first_effect = 0

        def following(count: int) -> Indices:
            nonlocal used
            return np.arange(used, used := used + count)

        markers = []
        for marker in self.markers:
            effects = slice(first_effect, first_effect := first_effect + len(marker.sets))
            markers.append(
                MarkerPlaces(following(marker.n_fixed), following(len(marker.family.parameters) - 1), effects)
            )
        counts = len(self.feature_names), int(self.has_frailty)
        hazards = [HazardPlaces(following(hazard.size), *map(following, counts)) for hazard in self.hazards]
        return markers, hazards, following(len(self.root_entries[0]))

    @property
    def size(self) -> int:
        return int(self.places[2][-1]) + 1

    @property
    def penalties(self) -> Penalties:
        pairs = zip(self.hazards, self.places[1], strict=True)
        ends = [(int(places.own[-1]) + 1, hazard.baseline) for hazard, places in pairs]
        return Penalties(self.size, [(slice(end - each.size, end), each.penalty) for end, each in ends if each.penalty])

    def root(self, parameters: Vector) -> Matrix:
        root = np.zeros((self.n_effects, self.dimension))
        root[self.root_entries] = parameters[self.places[2]]
        return root
