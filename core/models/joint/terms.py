"""The log-likelihood of a batch given its effects u, of shape (units, nodes, dimension), with its derivatives."""

from typing import TypeAlias

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.rows import log_density_function
from core.models.joint.cohort import Batch, HazardRows, MarkerRows
from core.models.joint.jacobian import Jacobian
from core.models.joint.markers import Feature, Linear
from core.models.joint.structure import JointStructure

_STEP = 1e-7
_LARGEST_LOG_HAZARD = 300


class Effects:
    """The parameters and the effects, and what they make of a marker's linear forms.

    Runs of nodes differ in the frailty alone. `u` has one node of each run, so that no work on rows is repeated.
    """

    def __init__(self, structure: JointStructure, parameters: Vector, nodes: Matrix) -> None:
        self.structure, self.parameters, self.nodes = structure, parameters, nodes
        runs = nodes.reshape(len(nodes), -1, min(structure.run_length, nodes.shape[1]), nodes.shape[2])
        self.u, self.frailty = runs[:, :, 0], runs[..., -1]
        self.root = structure.root(parameters)

    def loadings(self, marker: int, linear: Linear) -> Matrix:
        """The derivative in u, of shape (units, rows, ..., dimension)."""
        return np.asarray(linear.z @ self.root[self.structure.places[0][marker].effects])

    def predictor(self, marker: int, linear: Linear) -> Matrix:
        """Of shape (units, nodes, rows, ...)."""
        fixed = linear.x @ self.parameters[self.structure.places[0][marker].fixed] + linear.offset
        random = self.u @ self.loadings(marker, linear).reshape(len(fixed), -1, self.u.shape[2]).mT
        return np.asarray(fixed[:, None] + random.reshape(*self.u.shape[:2], *fixed.shape[1:]))

    def jacobian(self, marker: int, linear: Linear) -> dict[int, Matrix]:
        """The derivative of `predictor` in each parameter that it depends on, in a shape that broadcasts."""
        places, (rows, columns) = self.structure.places[0][marker], self.structure.root_entries
        own = (rows >= places.effects.start) & (rows < places.effects.stop)
        u = self.u.reshape(*self.u.shape[:2], *[1] * (linear.offset.ndim - 1), -1)
        by_root = [
            linear.z[:, None, ..., row - places.effects.start] * u[..., column]
            for row, column in zip(rows[own], columns[own], strict=True)
        ]
        indices = np.concatenate([places.fixed, self.structure.places[2][own]])
        return dict(zip(indices, [*np.moveaxis(linear.x[:, None], -1, 0), *by_root], strict=True))


def _add_across(information: Matrix, rows: Indices, columns: Indices, block: Matrix) -> None:
    information[np.ix_(rows, columns)] += block
    information[np.ix_(columns, rows)] += block.T


class MarkerTerm:
    def __init__(self, effects: Effects, rows: MarkerRows) -> None:
        self.effects, self.rows = effects, rows
        eta, self.further = (
            effects.predictor(rows.marker, rows.linear),
            effects.structure.places[0][rows.marker].further,
        )
        predictors = np.stack([eta.ravel(), *(np.full(eta.size, each) for each in effects.parameters[self.further])])
        response = {key: np.broadcast_to(each[:, None], eta.shape).ravel() for key, each in rows.response.items()}
        found = log_density_function(effects.structure.markers[rows.marker].family).derivatives(response, predictors)
        values, self.first, second = (
            np.where(rows.counted[:, None], each.reshape(*each.shape[:-1], *eta.shape), 0) for each in found
        )
        self.value, self.weights = values.sum(axis=-1, keepdims=True), -second

    def in_effects(self) -> tuple[Matrix, Matrix, Matrix]:
        """At the first node: each row's derivative in u, and the slope and curvature along it."""
        return (
            self.effects.loadings(self.rows.marker, self.rows.linear),
            self.first[0, :, 0],
            np.abs(self.weights[0, 0, :, 0]),
        )

    def add_derivatives(self, shares: Matrix, scores: Matrix, information: Matrix) -> None:
        """`shares` weigh the nodes, of shape (units, runs, nodes in a run). `scores` has the parameters in front."""
        weights = self.weights * shares.sum(axis=-1, keepdims=True)
        jacobian = Jacobian(self.effects.jacobian(self.rows.marker, self.rows.linear), weights.shape[2:])
        scores[jacobian.indices] += jacobian.times(self.first[0])[..., None]
        scores[self.further] += self.first[1:].sum(axis=-1, keepdims=True)
        jacobian.add_outer(weights[0, 0], information)
        for at, across in zip(self.further, weights[0, 1:], strict=True):
            _add_across(information, jacobian.indices, at[None], jacobian.times(across).sum(axis=(1, 2))[:, None])
        information[np.ix_(self.further, self.further)] += weights[1:, 1:].sum(axis=(2, 3, 4))


class _FeatureAt:
    def __init__(self, effects: Effects, feature: Feature) -> None:
        self.feature, self.eta = feature, effects.predictor(feature.marker, feature.linear)
        self.link, self.weights = (
            effects.structure.markers[feature.marker].family.model_links[0],
            feature.weights[:, None],
        )
        self.value = (
            (self.link.inverse(self.eta) * self.weights).sum(axis=-1) if feature.is_curved else self.eta[..., 0]
        )

    def slopes(self, shift: float = 0) -> Matrix:
        return np.asarray(self.link.slope(self.eta + shift) * self.weights if self.feature.is_curved else self.weights)


class HazardTerm:
    """The hazard is a part for each run of nodes and each row, times the frailty's factor at each node."""

    def __init__(self, effects: Effects, rows: HazardRows) -> None:
        self.effects, self.rows, self.places = effects, rows, effects.structure.places[1][rows.hazard]
        self.features = [_FeatureAt(effects, feature) for feature in rows.features]
        self.alphas = effects.parameters[self.places.associations]
        self.loading = effects.parameters[self.places.frailty].sum()
        own = rows.columns @ effects.parameters[self.places.own] + rows.offset
        log_hazard = np.repeat(own[:, None], effects.u.shape[1], axis=1)
        for alpha, feature in zip(self.alphas, self.features, strict=True):
            log_hazard += alpha * feature.value
        np.minimum(log_hazard, _LARGEST_LOG_HAZARD, out=log_hazard)
        self._hazard, self._factor = np.exp(log_hazard), np.exp(self.loading * effects.frailty)
        self._expected, self._n_events = rows.lengths[:, None] * self._hazard, rows.events.sum(axis=1)[:, None, None]
        self._cumulative = self._expected.sum(axis=-1, keepdims=True) * self._factor
        at_events = log_hazard @ rows.events[..., None] + self._n_events * self.loading * effects.frailty
        self.value = at_events - self._cumulative

    @property
    def hazard(self) -> Matrix:
        """Of shape (units, nodes, rows)."""
        hazard = self._hazard[:, :, None] * self._factor[..., None]
        return np.asarray(hazard.reshape(len(hazard), -1, hazard.shape[-1]))

    def in_effects(self) -> tuple[Matrix, Matrix, Matrix]:
        loadings = np.zeros((*self.rows.offset.shape, self.effects.u.shape[2]))
        loadings[..., -1] = self.loading
        for alpha, each in zip(self.alphas, self.features, strict=True):
            own = self.effects.loadings(each.feature.marker, each.feature.linear)
            loadings += alpha * np.einsum("nrj,nrjq->nrq", each.slopes()[:, 0], own)
        expected = self._expected[:, 0] * self._factor[:, 0, :1]
        return loadings, self.rows.events - expected, expected

    def add_derivatives(self, shares: Matrix, scores: Matrix, information: Matrix) -> None:
        weights = self._expected * (shares * self._factor).sum(axis=-1, keepdims=True)
        pull = self.rows.events[:, None] * shares.sum(axis=-1, keepdims=True) - weights
        parts = dict(zip(self.places.own, np.moveaxis(self.rows.columns[:, None], -1, 0), strict=True))
        for at, alpha, each in zip(self.places.associations, self.alphas, self.features, strict=True):
            slopes = self._add_feature(at, alpha, each, pull, information)
            parts |= {at: each.value} | {index: parts.get(index, 0) + alpha * part for index, part in slopes.items()}
        jacobian = Jacobian(parts, weights.shape)
        jacobian.add_outer(weights, information)
        gained, lost = jacobian.times(self.rows.events[:, None]), jacobian.times(self._expected)
        scores[jacobian.indices] += gained[..., None] - lost[..., None] * self._factor
        frailty, at = self.effects.frailty, self.places.frailty
        if len(at):
            scores[at] += frailty * (self._n_events - self._cumulative)
            across = np.tensordot(lost, (shares * self._factor * frailty).sum(axis=-1))
            _add_across(information, jacobian.indices, at, across[:, None])
            information[at, at] += np.sum(shares * self._cumulative * frailty**2)

    def _add_feature(
        self, at: int, alpha: float, feature: _FeatureAt, pull: Matrix, information: Matrix
    ) -> dict[int, Matrix]:
        """Answers the feature's derivatives. The log hazard's second ones, which come from it, go in `information`."""
        inner = self.effects.jacobian(feature.feature.marker, feature.feature.linear)
        if feature.feature.is_curved:
            slopes = feature.slopes()
            bend = (feature.slopes(_STEP) - slopes) / _STEP
            Jacobian(inner, bend.shape).add_outer(-alpha * pull[..., None] * bend, information)
            parts = {index: np.einsum("nkrj,nkrj->nkr", part, slopes) for index, part in inner.items()}
        else:
            parts = {index: part[..., 0] for index, part in inner.items()}
        across = np.array([[np.einsum("nkr,nkr", part, pull) for part in parts.values()]])
        _add_across(information, np.array([at]), np.array(list(parts)), -across)
        return parts


Terms: TypeAlias = list[MarkerTerm | HazardTerm]


def terms_of(structure: JointStructure, parameters: Vector, batch: Batch, u: Matrix) -> tuple[Matrix, Terms]:
    """The log density of the data and u at each node, less the normal's constant; and its terms."""
    effects = Effects(structure, parameters, u)
    terms: Terms = [
        *(MarkerTerm(effects, rows) for rows in batch.markers),
        *(HazardTerm(effects, rows) for rows in batch.hazards),
    ]
    by_run = sum((term.value for term in terms), np.zeros(effects.frailty.shape))
    total = by_run.reshape(u.shape[:2]) - np.square(u).sum(axis=-1) / 2
    return np.where(np.isnan(total), -np.inf, total), terms
