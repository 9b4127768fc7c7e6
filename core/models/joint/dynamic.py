"""Dynamic predictions: what the future holds for subjects who have lasted until a landmark, given their past."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.models.joint.cohort import Batch, Cohort, HazardRows, Histories, hazard_rows, marker_rows
from core.models.joint.hazards import AtRisk
from core.models.joint.posterior import centres, posterior
from core.models.joint.structure import JointStructure
from core.models.joint.terms import Effects, HazardTerm


class Outlook(NamedTuple):
    """Each has the shape (subjects, times); `incidence` has the causes in front."""

    survival: Matrix
    density: Matrix
    """Of any terminal event at that time."""
    incidence: Matrix


class Landmarked:
    """Only the terminal hazards are used: a history of recurrent events is not conditioned on."""

    def __init__(
        self,
        structure: JointStructure,
        parameters: Vector,
        histories: Histories,
        covariates: Matrix,
        landmarks: Vector,
        known: Mask | bool = True,
    ) -> None:
        self.structure, self.histories, self.covariates, self.landmarks = structure, histories, covariates, landmarks
        self._terminal = [(at, each) for at, each in enumerate(structure.hazards) if not each.is_recurrent]
        count = len(landmarks)
        past = self._rows(np.arange(count), np.minimum(structure.first_entry, landmarks), landmarks)
        for_modes, self._batches = Cohort.of(structure, count, marker_rows(structure, histories, known), past)
        found = centres(structure, parameters, for_modes)
        self._nodes = [found.nodes(structure, batch.units) for batch in self._batches]

    def outlook(self, times: Matrix) -> Callable[[Vector], Outlook]:
        """As a function of the parameters. `times` has a rising row for each subject."""
        count, width = times.shape
        stops = np.maximum(times, self.landmarks[:, None])
        starts = np.column_stack([self.landmarks, stops[:, :-1]])
        future = self._rows(np.repeat(np.arange(count), width), starts.ravel(), stops.ravel(), short=width > 10)
        index = np.arange(len(future[0][0])).reshape(count, -1)
        padded = [[rows.take(index[batch.units]) for _, rows in future] for batch in self._batches]

        def at(parameters: Vector) -> Outlook:
            found = np.empty((2 + len(future), count, width))
            for (batch, effects, shares), own in zip(self._posteriors(parameters), padded, strict=True):
                hazards = np.reshape(
                    [HazardTerm(effects, rows).hazard for rows in own], (len(own), *shares.shape, width, -1)
                )
                steps = hazards * own[0].lengths.reshape(len(shares), 1, width, -1)
                total = steps.sum(axis=0)
                after = np.cumsum(total.reshape(*shares.shape, -1), axis=-1).reshape(total.shape)
                survival = np.exp(-after[..., -1])
                hazard = hazards[..., -1].sum(axis=0)
                # Each node's loss of survival goes to the causes by their hazards, so that all add up to 1.
                losses = np.exp(total - after) * -np.expm1(-total) * steps / np.maximum(total, 1e-300)
                by_node = np.array([survival, survival * hazard, *np.cumsum(losses.sum(axis=-1), axis=-1)])
                found[:, batch.units] = np.einsum("cnkt,nk->cnt", by_node, shares)
            return Outlook(found[0], found[1], found[2:])

        return at

    def trajectory(self, marker: int, subjects: Indices, rows: Indices) -> Callable[[Vector], Matrix]:
        """The posterior mean and variance of a marker's predictor, at these rows of the histories."""
        linear = self.structure.markers[marker].linear(self.histories.data.take(rows))

        def at(parameters: Vector) -> Matrix:
            size = self.structure.dimension
            means, covariances = np.empty((len(self.landmarks), size)), np.empty((len(self.landmarks), size, size))
            for batch, effects, shares in self._posteriors(parameters):
                means[batch.units] = np.vecmat(shares, effects.nodes)
                spread = effects.nodes - means[batch.units, None]
                covariances[batch.units] = spread.mT @ (spread * shares[..., None])
            loadings = effects.loadings(marker, linear)
            fixed = linear.x @ parameters[self.structure.places[0][marker].fixed] + linear.offset
            return np.array(
                [
                    fixed + np.vecdot(loadings, means[subjects]),
                    np.vecdot(loadings, np.matvec(covariances[subjects], loadings)),
                ]
            )

        return at

    def _posteriors(self, parameters: Vector) -> list[tuple[Batch, Effects, Matrix]]:
        return [
            (
                batch,
                Effects(self.structure, parameters, nodes.u),
                posterior(self.structure, parameters, batch, nodes).shares,
            )
            for batch, nodes in zip(self._batches, self._nodes, strict=True)
        ]

    def _rows(
        self, subjects: Indices, start: Vector, stop: Vector, *, short: bool = False
    ) -> list[tuple[Indices, HazardRows]]:
        spells = AtRisk(subjects, subjects, start, stop, np.zeros(len(start)), 0 * subjects)
        return hazard_rows(
            self.structure, self.histories, self._terminal, spells, subjects, self.covariates, short=short
        )
