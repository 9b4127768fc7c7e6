"""A design with its eliminable parts moved last: the bodies of pinned smooths, or the levels of a large factor."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix
from core.linalg.pinned import PinnedBlock
from core.linalg.strips import Strip, StripMatrix
from core.linalg.symmetric import Symmetric
from core.linalg.transform import BlockTransform, as_sparse
from core.linalg.updated import Embedding, UpdatedSymmetric

if TYPE_CHECKING:
    from core.linalg.design import Design


class LargeFactor(NamedTuple):
    """Unpenalised coefficients of which each row has one, so that their own block of X'WX is diagonal."""

    raw: range
    coefficients: Indices


class _Part(NamedTuple):
    """A block of a transform, with its own strips, and where its coefficients are in the model: -1 for a pin."""

    block: Any
    strips: list[Strip]
    places: Indices

    @property
    def n_raw(self) -> int:
        return int(self.block if isinstance(self.block, int) else self.block.shape[0])


class Rearranged:
    """X = inner - constants' means', where the inner design's smooths are not centred.

    Pins, and levels without a coefficient, stay in the inner design as empty columns, so that strips keep their shape.
    """

    def __init__(self, design: "Design") -> None:
        raw, factor = design.raw, design.large_factor
        leading: list[_Part] = []
        trailing: list[_Part] = []
        constants, means = [], []
        for first, part in _parts(design):
            if isinstance(block := part.block, PinnedBlock):
                matrix = StripMatrix(part.strips, raw.n_rows, part.n_raw, raw.n_predictors)
                free, body = np.split(part.places, [block.free.shape[1]])
                leading.append(_Part(len(free), _dense_strips(matrix, block.free), free))
                trailing.append(_masked(part.strips, block.is_body, body))
                constants.append(matrix.multiply(np.ones(part.n_raw)))
                means.append(np.bincount(body, block.means, design.size))
            elif factor and 0 <= factor.raw.start - first < part.n_raw:
                rest, levels = _parted(part, factor.raw.start - first, factor.raw.stop - first)
                leading.append(rest)
                trailing.append(levels)
            else:
                (trailing if (part.places >= design.size - design.n_sparse).any() else leading).append(part)
        parts = leading + trailing
        firsts = np.cumsum([0, *(part.n_raw for part in parts)]).tolist()
        strips = [each for part, first in zip(parts, firsts, strict=False) for each in _moved(part.strips, first)]
        self.inner = replace(
            design,
            raw=replace(raw, strips=strips, n_columns=firsts[-1]),
            transform=BlockTransform([part.block for part in parts]),
            n_sparse=sum(part.n_raw for part in trailing),
            block_size=1 if factor else None,
            is_banded=len(trailing) == 1 and any(getattr(each, "is_banded", False) for each in design.transform.blocks),
            large_factor=None,
        )
        outer = np.concatenate([part.places for part in parts])
        n_dense = int(trailing[0].places[trailing[0].places >= 0].min(initial=design.size))
        self.embedding = Embedding(np.argsort(outer)[len(outer) - design.size :], len(outer), n_dense)
        self.constants = np.reshape(constants, (len(constants), raw.n_predictors, raw.n_rows))
        self.means = np.reshape(means, (len(means), design.size)).T

    def cross_product(self, weights: Matrix) -> Symmetric:
        weighted = np.einsum("abn,tbn->tan", weights, self.constants)
        across = [self.inner.multiply_transposed(each)[self.embedding.places] for each in weighted]
        totals, identity = np.einsum("san,tan->st", weighted, self.constants), np.eye(len(weighted))
        middle = np.block([[totals, -identity], [-identity, 0 * identity]])
        sides = np.column_stack([self.means, *across])
        return UpdatedSymmetric(self.inner.cross_product(weights), self.embedding, sides, middle)


def _parts(design: "Design") -> Iterator[tuple[int, _Part]]:
    """With each one's first raw column."""
    first = place = 0
    for block in design.transform.blocks:
        n_raw, size = (block, block) if isinstance(block, int) else block.shape
        own = [each for each in design.raw.strips if 0 <= each.first - first < n_raw]
        yield first, _Part(block, _moved(own, -first), np.arange(place, place + size))
        first, place = first + n_raw, place + size


def _parted(part: _Part, start: int, stop: int) -> tuple[_Part, _Part]:
    """A block that selects columns, as the rest and the levels in the raw columns from `start` to `stop`."""
    selection = as_sparse(part.block)
    rows, columns = selection[start:stop].nonzero()
    others = np.delete(np.arange(len(part.places)), columns)
    strips = [each for each in part.strips if each.first < start]
    strips += _moved([each for each in part.strips if each.first >= stop], start - stop)
    rest = selection[np.r_[:start, stop : part.n_raw]][:, others]
    own = _moved([each for each in part.strips if start <= each.first < stop], -start)
    has_coefficient = np.bincount(rows, minlength=stop - start) > 0
    return _Part(rest, strips, part.places[others]), _masked(own, has_coefficient, part.places[columns])


def _moved(strips: list[Strip], by: int) -> list[Strip]:
    return [replace(each, first=each.first + by) for each in strips]


def _dense_strips(matrix: StripMatrix, columns: Matrix) -> list[Strip]:
    products = [matrix.multiply(column) for column in columns.T]
    used = sorted({strip.predictor for strip in matrix.strips}) if products else []
    return [Strip.dense(np.stack([each[at] for each in products], axis=1), at) for at in used]


def _masked(strips: list[Strip], kept: Mask, coefficients: Indices) -> _Part:
    places, masked = np.full(len(kept), -1), []
    places[kept] = coefficients
    for strip in strips:
        windows = np.lib.stride_tricks.sliding_window_view(kept[strip.first :], strip.width)
        masked.append(replace(strip, values=strip.values * windows[strip.start]))
    return _Part(len(kept), masked, places)
