"""All the unpenalised terms of one predictor, as one block whose numeric columns are conditioned together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from core.arrays import Indices, Mask, Matrix, Vector
from core.data import Schema
from core.formula.expand import Interaction
from core.formula.frame import ModelFrame
from core.formula.tree import Node
from core.linalg.rank import orthogonalising
from core.linalg.strips import Strip
from core.linalg.symmetric import Inverse
from core.numerics.threads import chunks, in_parallel, lanes
from core.terms.fixed import FixedTerm, check_variable, learn_fixed_terms, value_of
from core.terms.term import Effect, Term, TermRequest

_SMALLEST_SPARSE_TRANSFORM = 160
_ENTRIES_IN_CACHE = 65_536


@dataclass(frozen=True, eq=False)
class Parametric(Term):
    """The coefficients are those of `names[kept]`, except that the dense ones are in the coordinates of `basis`."""

    terms: list[FixedTerm]
    kept: Mask
    basis: Matrix | None = None
    means: Vector | None = None
    """Of each of `names`, over the fit's rows."""

    @cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @cached_property
    def columns_of(self) -> list[slice]:
        """Each term's place among `names`."""
        ends = np.cumsum([term.size for term in self.terms])
        return [slice(int(end) - term.size, int(end)) for term, end in zip(self.terms, ends, strict=True)]

    @property
    def label(self) -> str:
        return "the fixed terms"

    @property
    def variables(self) -> list[Node]:
        return [variable.node for term in self.terms for variable in term.variables]

    @cached_property
    def transform(self) -> Any:
        raw, n_raw = self._raw_positions
        if len(raw) == n_raw and (raw == np.arange(n_raw)).all():
            return n_raw
        if n_raw < _SMALLEST_SPARSE_TRANSFORM:
            return np.eye(n_raw)[:, raw]
        return sparse.csr_array((np.ones(len(raw)), (raw, np.arange(len(raw)))), shape=(n_raw, len(raw)))

    def to_user(self, coefficients: Matrix) -> Matrix:
        """Rows for the coefficients as rows for `names`, in the user's units; zero where not kept."""
        user = np.zeros((len(self.kept), *coefficients.shape[1:]))
        user[self.kept] = coefficients
        if self.basis is not None:
            dense = self._is_dense & self.kept
            user[dense] = self.basis @ user[dense]
        return user

    @cached_property
    def to_user_matrix(self) -> sparse.csr_array:
        """The matrix that `to_user` multiplies by."""
        kept, dense = np.flatnonzero(self.kept), np.flatnonzero(self._is_dense[self.kept])
        plain = np.delete(np.arange(len(kept)), dense)
        block = np.eye(len(dense)) if self.basis is None else self.basis
        rows, columns = np.nonzero(block)
        places = kept[np.append(plain, dense[rows])], np.append(plain, dense[columns])
        values = np.append(np.ones(len(plain)), block[rows, columns])
        return sparse.csr_array((values, places), shape=(len(self.kept), len(kept)))

    def placed(self, own: Indices, width: int) -> sparse.csr_array:
        """`to_user_matrix` over the model's first `width` coefficients, of which `own` are this block's."""
        to_user = self.to_user_matrix
        return sparse.csr_array((to_user.data, own[to_user.indices], to_user.indptr), shape=(len(self.kept), width))

    def covariance_to_user(self, covariance: Matrix) -> Matrix:
        return self.to_user(self.to_user(covariance).T)

    def variances(self, covariance: Inverse, own: Indices) -> Vector:
        """The diagonal of `covariance_to_user`, without the rest. `own` are this block's coefficients."""
        variances = np.zeros(len(self.kept))
        variances[self.kept] = covariance.entries(own, own)
        if self.basis is not None:
            block = covariance.block(own[self._is_dense[self.kept]])
            variances[self._is_dense & self.kept] = (self.basis @ block * self.basis).sum(axis=1)
        return variances

    def levels_of(self, at: int) -> tuple[range, Indices]:
        """The raw columns and the coefficients of a term that is not stored densely."""
        before = [term.strip_size for term in self.terms[:at] if not term.is_dense]
        first, own = np.count_nonzero(self._is_dense & self.kept) + sum(before), self.columns_of[at]
        return range(first, first + self.terms[at].strip_size), (np.cumsum(self.kept) - 1)[own][self.kept[own]]

    @property
    def log_scale(self) -> float:
        """log |d user / d coefficients|, which a restricted likelihood in the user's units includes."""
        return 0.0 if self.basis is None else float(np.log(self.basis.diagonal()).sum())

    def strips(self, frame: ModelFrame) -> list[Strip]:
        return self._strips(frame, self._dense_columns(frame))

    def conditioned(self, frame: ModelFrame) -> tuple["Parametric", list[Strip]]:
        """With its dense columns made independent and, where they need it, orthogonal."""
        columns = self._dense_columns(frame)
        independent, basis = orthogonalising(columns)
        kept = self.kept.copy()
        kept[self._is_dense & self.kept] = independent
        term = replace(self, kept=kept, basis=basis)
        strips = term._strips(frame, columns if independent.all() else columns[:, independent])
        return replace(term, means=term._column_means(strips, len(frame))), strips

    def as_given(self, frame: ModelFrame) -> tuple["Parametric", list[Strip]]:
        """With every column kept as it is, for estimators that need no full rank."""
        strips = self.strips(frame)
        return replace(self, means=self._column_means(strips, len(frame))), strips

    def without(self, dropped: Indices, frame: ModelFrame) -> tuple["Parametric", list[Strip]]:
        kept = self.kept.copy()
        kept[np.flatnonzero(kept)[dropped]] = False
        return replace(self, kept=kept, basis=None).conditioned(frame)

    def effects(self, frame: ModelFrame, coefficients: Vector, covariance: Matrix) -> Iterator[Effect]:
        estimates, user_covariance = self.to_user(coefficients), np.broadcast_to(np.nan, (len(self.kept),) * 2)
        # A wide model has no covariance, and no room for a matrix of NaN.
        if not np.isnan(covariance.diagonal()).any():
            user_covariance = self.covariance_to_user(covariance)
        for term, columns, means in self._with_means():
            yield term.effect(frame, estimates[columns], means, user_covariance[columns, columns])

    def effects_among(
        self, frame: ModelFrame, coefficients: Vector, covariance: Inverse, own: Indices
    ) -> Iterator[Effect]:
        """The same from a whole model's coefficients, without forming the covariance of a large factor's levels."""
        estimates, rows = self.to_user(coefficients[own]), self.placed(own, len(coefficients))
        variances = self.variances(covariance, own)
        for term, columns, means in self._with_means():
            if term.strip_size == term.size + 1:
                shared = rows[columns] @ (covariance @ (means @ rows[columns]))
                yield term.effect_by_level(frame, estimates[columns], means, variances[columns], shared)
            else:
                part = rows[columns][:, used := np.unique(rows[columns].indices)]
                yield term.effect(frame, estimates[columns], means, part @ (part @ covariance.block(used)).T)

    def _with_means(self) -> Iterator[tuple[FixedTerm, slice, Vector]]:
        for term, columns in zip(self.terms, self.columns_of, strict=True):
            if term.variables and self.means is not None:
                yield term, columns, self.means[columns]

    @cached_property
    def _is_dense(self) -> Mask:
        return np.repeat([term.is_dense for term in self.terms], [term.size for term in self.terms]) > 0

    @cached_property
    def _raw_positions(self) -> tuple[Indices, int]:
        """The raw column of each coefficient, and the number of raw columns. The dense ones come first."""
        dense = self._is_dense & self.kept
        positions, n_raw = np.cumsum(dense) - 1, int(dense.sum())
        for term, columns in zip(self.terms, self.columns_of, strict=True):
            if not term.is_dense:
                positions[columns] = n_raw + term.strip_positions
                n_raw += term.strip_size
        return positions[self.kept], n_raw

    def _dense_columns(self, frame: ModelFrame) -> Matrix:
        every = [column for term in self.terms if term.is_dense for column in term.columns(frame)]
        columns = [column for column, kept in zip(every, self.kept[self._is_dense], strict=True) if kept]
        matrix = np.empty((len(frame), len(columns)))

        def fill(lane: slice) -> None:
            for rows in chunks(lane, max(512, _ENTRIES_IN_CACHE // len(columns))):
                for some in chunks(slice(0, len(columns)), _ENTRIES_IN_CACHE // 512):
                    matrix[rows, some] = np.array([column[rows] for column in columns[some]]).T

        in_parallel(fill, lanes(len(frame)) if columns else [])
        return matrix

    def _strips(self, frame: ModelFrame, dense: Matrix) -> list[Strip]:
        first = dense.shape[1]
        strips = [Strip.dense(dense if self.basis is None else dense @ self.basis)] if first else []
        for term in self.terms:
            if not term.is_dense:
                strips.append(term.strip(frame, first))
                first += term.strip_size
        return strips

    def _column_means(self, strips: list[Strip], n_rows: int) -> Vector:
        raw, n_raw = self._raw_positions
        means = np.zeros(len(self.kept))
        means[self.kept] = sum((strip.column_sums(n_raw) for strip in strips), np.zeros(n_raw))[raw] / n_rows
        if self.basis is not None:
            dense = self._is_dense & self.kept
            means[dense] = np.linalg.solve(self.basis.T, means[dense])
        return means


class ParametricRequest(TermRequest):
    label = "the fixed terms"

    def __init__(self, interactions: Sequence[Interaction], *, intercept: bool) -> None:
        self.interactions, self.intercept = interactions, intercept
        self._nodes = list(dict.fromkeys(node for interaction in interactions for node in interaction))

    @property
    def variables(self) -> list[Node]:
        return [value_of(node) for node in self._nodes]

    def check(self, schema: Schema) -> None:
        for node in self._nodes:
            check_variable(node, schema)

    def unconditioned(self, frame: ModelFrame) -> Parametric:
        terms = learn_fixed_terms(self.interactions, frame, intercept=self.intercept)
        return Parametric(terms, np.ones(sum(term.size for term in terms), bool))

    def learn(self, frame: ModelFrame) -> tuple[Parametric, list[Strip]]:
        return self.unconditioned(frame).conditioned(frame)
