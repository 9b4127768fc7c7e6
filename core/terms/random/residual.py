"""`us(visit|id)`, `cs`, `ar1` and their heterogeneous forms: the covariance of one subject's errors, as in R's mmrm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.errors import InputError, suggestion
from core.formula.frame import ModelFrame
from core.formula.parser import parse_expression
from core.formula.tree import Call, Node
from core.stored import Storable
from core.terms.random.grouping import Grouping
from core.terms.random.process import time_within_group

STRUCTURES = ("us", "cs", "csh", "ar1", "ar1h")
_MOST_VISITS = {"us": 30, "csh": 50, "ar1h": 50, "cs": 500, "ar1": 500}
_CORRELATION_REACH = 7.0


@dataclass(frozen=True, eq=False)
class ResidualRequest(Storable):
    structure: str
    visit: Node
    subject: tuple[Node, ...]

    @classmethod
    def parse(cls, text: str) -> "ResidualRequest":
        call = parse_expression(text)
        if not isinstance(call, Call) or call.function not in STRUCTURES:
            name = call.function if isinstance(call, Call) else call.text
            raise InputError(f"Write the residual covariance like us(visit|id). {suggestion(name, STRUCTURES)}")
        return cls(call.function, *time_within_group(call))

    @property
    def variables(self) -> list[Node]:
        return [self.visit, *self.subject]

    def subjects(self, frame: ModelFrame) -> Indices:
        return Grouping.learn(self.subject, frame)[1]

    def learn(self, frame: ModelFrame) -> "ResidualStructure":
        (visits, labels), name, most = frame.factor(self.visit), self.visit.text, _MOST_VISITS[self.structure]
        if not 2 <= len(labels) <= most:
            raise InputError(f"{self.structure}() needs 2 to {most} visits, and '{name}' has {len(labels):,}.")
        subjects = self.subjects(frame)
        _, cell, counts = np.unique(
            subjects.astype(np.int64) * len(labels) + visits, return_inverse=True, return_counts=True
        )
        frame.data.require(counts[cell] == 1, f"A subject must have one row for each '{name}'")
        if len(counts) == subjects.max() + 1:
            raise InputError(f"No subject has two values of '{name}', so no correlation can be estimated.")
        steps = np.arange(len(labels))
        if self.structure.startswith("ar1") and not frame.is_categorical(self.visit):
            times = frame.numbers(self.visit)
            frame.data.require(
                times % 1 == 0, f"For ar1, '{name}' must be whole numbers (else use factor({name}))", times
            )
            steps = (np.unique(times) - times.min()).astype(np.int64)
        return ResidualStructure(self, labels, steps // np.gcd.reduce(steps))


@dataclass(frozen=True, eq=False)
class ResidualStructure(Storable):
    """The parameters are the log standard deviations relative to the first visit's, if they vary, then the rest."""

    request: ResidualRequest
    visits: list[str]
    steps: Indices

    @property
    def is_heterogeneous(self) -> bool:
        return self.request.structure not in ("cs", "ar1")

    @cached_property
    def pairs(self) -> tuple[Indices, ...]:
        """The visits whose correlations say all there is."""
        return np.triu_indices(len(self.visits) if self.request.structure == "us" else 2, 1)

    @property
    def reach(self) -> Vector:
        rest = np.full(len(self.pairs[0]), 1e3 if self.request.structure == "us" else _CORRELATION_REACH)
        return np.concatenate([np.full(self._n_scales, 20.0), rest])

    def start(self, covariance: Matrix) -> Vector:
        """From a rough covariance of the visits."""
        sd = np.sqrt(covariance.diagonal())
        values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
        correlation = (vectors * np.maximum(values, 0.05)) @ vectors.T
        if self.request.structure == "us":
            root = np.linalg.cholesky(correlation)
            rest = (root / root.diagonal()[:, None]).T[self.pairs]
        else:
            rest = np.arctanh(np.clip([correlation.diagonal(1).mean()], 0.1, 0.9))
        return np.concatenate([np.log(sd[1:] / sd[0])[: self._n_scales], rest])

    def matrix(self, parameters: Vector) -> Matrix:
        """Or a matrix for each row of parameters."""
        sd = np.ones((*parameters.shape[:-1], len(self.visits)))
        sd[..., 1 : 1 + self._n_scales] = np.exp(parameters[..., : self._n_scales])
        return np.asarray(self._correlation(parameters[..., self._n_scales :]) * sd[..., None] * sd[..., None, :])

    @property
    def _n_scales(self) -> int:
        return (len(self.visits) - 1) * self.is_heterogeneous

    def _correlation(self, rest: Vector) -> Matrix:
        count = len(self.visits)
        if self.request.structure == "us":
            root = np.tile(np.eye(count), (*rest.shape[:-1], 1, 1))
            root[..., self.pairs[0], self.pairs[1]] = rest
            root /= np.linalg.norm(root, axis=-2, keepdims=True)
            return np.asarray(root.mT @ root)
        if self.request.structure.startswith("ar1"):
            return np.asarray(np.tanh(rest[..., None]) ** np.abs(self.steps[:, None] - self.steps))
        # The ratio of the two eigenvalues, which spans every valid correlation, negative ones too.
        ratio = np.exp(2 * rest[..., None])
        return np.where(np.eye(count, dtype=bool), 1, (ratio - 1) / (ratio + count - 1))
