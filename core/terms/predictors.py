"""A model's linear predictors: their terms in coefficient order, and the design that these give on any rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from core.arrays import Indices
from core.errors import InputError
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.linalg.design import Design
from core.linalg.penalty import Penalties
from core.linalg.rank import independent_coefficients
from core.linalg.rearranged import LargeFactor
from core.linalg.strips import Strip, StripMatrix
from core.linalg.transform import BlockTransform
from core.stored import Storable
from core.terms.layout import eliminated_terms, is_outnumbered, is_pinned, largest_factor
from core.terms.parametric import Parametric
from core.terms.random.effects import RandomRequest, learn_together
from core.terms.requests import PredictorRequest
from core.terms.term import Term, require_room

_Term = TypeVar("_Term", bound=Term)


@dataclass(frozen=True, eq=False)
class Predictors(Storable):
    parameters: list[str]
    terms: list[Term]
    owners: list[int]
    """For each term, the predictor that it is part of."""
    offsets: list[list[Node]]
    n_eliminated: int = 0
    """How many of the last terms the factorisation eliminates."""
    large_factor: tuple[int, int] | None = None
    """Or else the fixed term that it eliminates: a `Parametric` among `terms`, and a term of that."""

    @cached_property
    def transform(self) -> BlockTransform:
        return BlockTransform([term.transform for term in self.terms])

    @cached_property
    def places(self) -> list[slice]:
        """Each term's coefficients."""
        ends = np.cumsum([term.shape[1] for term in self.terms])
        return [slice(int(end) - term.shape[1], int(end)) for term, end in zip(self.terms, ends, strict=True)]

    @cached_property
    def penalties(self) -> Penalties:
        placed = [(place, term.penalty) for term, place in zip(self.terms, self.places, strict=True) if term.penalty]
        return Penalties(self.transform.size, placed)

    def of_type(self, kind: type[_Term]) -> Iterator[tuple[str, _Term, Indices]]:
        """Each such term, with its parameter's name and its coefficients."""
        for term, owner, place in zip(self.terms, self.owners, self.places, strict=True):
            if isinstance(term, kind):
                yield self.parameters[owner], term, np.arange(place.start, place.stop)

    def terms_in(self, parameter: str) -> list[Term]:
        at = self.parameters.index(parameter)
        return [term for term, owner in zip(self.terms, self.owners, strict=True) if at - owner in term.reach]

    def variables(self, *, random: bool = True) -> list[Node]:
        used = [node for term in self.terms if random or not term.is_random for node in term.variables]
        return [*used, *(node for offsets in self.offsets for node in offsets)]

    def design(self, frame: ModelFrame, *, random: bool = True) -> Design:
        return self.assemble([term.strips(frame) if random or not term.is_random else [] for term in self.terms], frame)

    def assemble(self, strips: Sequence[list[Strip]], frame: ModelFrame) -> Design:
        """The design from each term's own strips."""
        placed, first = [], 0
        for term, owner, own in zip(self.terms, self.owners, strips, strict=True):
            placed += [replace(strip, predictor=owner + strip.predictor, first=first + strip.first) for strip in own]
            first += term.shape[0]
        offsets = np.zeros((len(self.parameters), len(frame))) if any(self.offsets) else None
        for owner, nodes in enumerate(self.offsets):
            if nodes and offsets is not None:
                offsets[owner] = sum(frame.numbers(node) for node in nodes)
        raw, eliminated = (
            StripMatrix(placed, len(frame), first, len(self.parameters)),
            self.terms[len(self.terms) - self.n_eliminated :],
        )
        block_size = eliminated[0].block_size if len(eliminated) == 1 else None
        return Design(
            raw,
            self.transform,
            offsets,
            sum(term.shape[1] for term in eliminated),
            block_size,
            large_factor=self._large_factor,
        )

    @cached_property
    def _large_factor(self) -> LargeFactor | None:
        if self.large_factor is None:
            return None
        owner, at = self.large_factor
        raw, own = cast("Parametric", self.terms[owner]).levels_of(at)
        first = sum(term.shape[0] for term in self.terms[:owner])
        return LargeFactor(range(first + raw.start, first + raw.stop), own + self.places[owner].start)


def learn_predictors(
    requests: Mapping[str, PredictorRequest], frame: ModelFrame, *, identify: bool = True, absorbed: Sequence[str] = ()
) -> tuple[Predictors, Design]:
    """The predictors, by parameter name, and their design on these rows.

    With `identify`, unpenalised columns that earlier ones span are dropped; without, columns stay as given.
    The parameters in `absorbed` lose their intercept, which something else, such as a baseline hazard, replaces.
    """
    learned: list[tuple[Term, list[Strip]]] = []
    owners: list[int] = []
    by_grouping: dict[frozenset[Node], list[tuple[int, RandomRequest]]] = {}
    for owner, (parameter, request) in enumerate(requests.items()):
        if parameter in absorbed:
            request.parametric.intercept = True
        parametric = request.parametric.unconditioned(frame)
        if identify:
            _require_enough_rows(len(parametric.kept), len(frame))
        elif parameter in absorbed:
            parametric.kept[0] = False
        learned.append(parametric.conditioned(frame) if identify else parametric.as_given(frame))
        for special in request.special:
            if identify and isinstance(special, RandomRequest):
                by_grouping.setdefault(frozenset(special.grouping), []).append((owner, special))
            else:
                learned.append(special.learn(frame))
        owners += [owner] * (len(learned) - len(owners))
    learned += [learn_together(together, frame) for together in by_grouping.values()]
    owners += [0] * len(by_grouping)
    eliminated = eliminated_terms(learned) if identify else []
    pinned = [at for at, (term, _) in enumerate(learned) if is_pinned(term)]
    if not pinned and is_outnumbered([term for term, _ in learned], eliminated):
        eliminated = []
    order = [at for at in range(len(learned)) if at not in pinned + eliminated] + pinned + eliminated
    learned, owners = [learned[at] for at in order], [owners[at] for at in order]
    factor = largest_factor([term for term, _ in learned]) if identify and not pinned + eliminated else None

    def assembled() -> tuple[Predictors, Design]:
        offsets = [request.offsets for request in requests.values()]
        predictors = Predictors(list(requests), [term for term, _ in learned], owners, offsets, len(eliminated), factor)
        return predictors, predictors.assemble([strips for _, strips in learned], frame)

    predictors, design = assembled()
    if not identify:
        return predictors, design
    dense = predictors.terms[: len(learned) - len(pinned + eliminated)]
    advice = f"Its largest dense part is {max(dense, key=lambda term: term.shape[1]).label}; simplify that."
    require_room("The model", sum(term.shape[1] for term in dense), advice)
    dropped = np.zeros(design.size, bool)
    unpenalised = np.flatnonzero(~predictors.penalties.is_penalised)
    dropped[unpenalised] = ~independent_coefficients(design.gram, unpenalised, design.levels)
    for parameter, _, coefficients in predictors.of_type(Parametric):
        dropped[coefficients[:1]] |= parameter in absorbed
    for at, place in enumerate(predictors.places):
        if dropped[place].any():
            learned[at] = learned[at][0].without(np.flatnonzero(dropped[place]), frame)
    return assembled() if dropped.any() else (predictors, design)


def _require_enough_rows(n_columns: int, n_rows: int) -> None:
    if n_columns > n_rows:
        advice = "Remove terms, or use a penalised estimator."
        message = f"The model has {n_columns:,} unpenalised columns but only {n_rows:,} complete rows. {advice}"
        raise InputError(message, code="too_few_rows")
    require_room("The fixed part", n_columns, "Remove terms, or use a penalised estimator.")
