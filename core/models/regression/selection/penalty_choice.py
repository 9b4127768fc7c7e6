"""The fields that describe a penalty, and the recipe that they give for a model's columns."""

from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator
from scipy import sparse

from core.arrays import Indices, Mask, Vector
from core.errors import InputError, quoted, suggestion
from core.estimators.selection.paths.fusion import Levels
from core.estimators.selection.paths.recipe import Recipe, Shape
from core.models.regression.selection.fixed_part import FixedPart
from core.spec import Spec

_SHAPES: dict[str, Shape] = {
    "lasso": "net",
    "ridge": "net",
    "elastic_net": "net",
    "adaptive_lasso": "net",
    "group_lasso": "group",
    "exclusive_lasso": "exclusive",
    "generalized_lasso": "contrasts",
    "fused_group_lasso": "fused_group",
}
_MOST_FUSED_COLUMNS, _MOST_CONTRASTS = 400, 20_000
_TermName = Annotated[str, Field(min_length=1, max_length=1000)]
_TermNames = Annotated[list[_TermName], Field(min_length=1, max_length=50_000)]
_Contrast = Annotated[dict[_TermName, float], Field(min_length=1, max_length=_MOST_FUSED_COLUMNS)]


def only_for(spec: Spec, name: str, applies: bool, when: str) -> None:
    """Refuse a field that was given where it would have no effect."""
    if name in spec.model_fields_set and getattr(spec, name) is not None and not applies:
        raise ValueError(f"'{name.removesuffix('_')}' only applies {when}.")


class PenaltyChoice(Spec):
    penalty: Literal[
        "lasso",
        "ridge",
        "elastic_net",
        "adaptive_lasso",
        "group_lasso",
        "exclusive_lasso",
        "generalized_lasso",
        "fused_group_lasso",
    ] = "lasso"
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    """The lasso's share of an elastic net; 0.5 by default."""
    adaptive: bool | None = None
    """Whether a group or generalised lasso divides each weight by the size of a ridge estimate."""
    groups: Annotated[list[_TermNames], Field(min_length=1, max_length=50_000)] | None = None
    """Lists of terms that form a group. Any other term is a group of its own."""
    contrasts: Annotated[list[_Contrast], Field(min_length=1, max_length=_MOST_CONTRASTS)] | None = None
    """For the generalised lasso, each penalised combination of coefficients, like {"a": 1, "b": -1}."""
    differences: Literal["pairs", "adjacent"] | None = None
    """Which levels of a factor may be fused: any two (the default), or neighbours in their order."""
    unpenalized: _TermNames | None = None
    """Terms that are always kept, and not shrunken."""

    @model_validator(mode="after")
    def _fields_suit_penalty(self) -> Self:
        for name, penalties in (
            ("alpha", ["elastic_net"]),
            ("adaptive", ["group_lasso", "generalized_lasso"]),
            ("groups", ["group_lasso", "exclusive_lasso"]),
            ("contrasts", ["generalized_lasso"]),
            ("differences", ["generalized_lasso", "fused_group_lasso"]),
        ):
            only_for(self, name, self.penalty in penalties, f"to the penalty {quoted(penalties)}")
        only_for(self, "differences", self.contrasts is None, "without 'contrasts'")
        if self.penalty == "exclusive_lasso" and self.groups is None:
            raise ValueError("The exclusive lasso needs 'groups', within which terms compete.")
        if self.contrasts and not all(any(contrast.values()) for contrast in self.contrasts):
            raise ValueError("Each of 'contrasts' needs a weight that is not 0.")
        return self

    @property
    def lasso_share(self) -> float:
        return {"ridge": 0.0, "elastic_net": 0.5 if self.alpha is None else self.alpha}.get(self.penalty, 1.0)

    def recipe(self, fixed: FixedPart) -> Recipe:
        shape, penalised = _SHAPES[self.penalty], ~fixed.columns.is_intercept
        for name in self.unpenalized or ():
            penalised[fixed.named(name, "estimator/unpenalized")] = False
        if not penalised.any():
            raise nothing_to_penalise()
        is_fusing = shape in ("contrasts", "fused_group")
        if is_fusing and len(penalised) > _MOST_FUSED_COLUMNS:
            message = f"A fusing penalty takes at most {_MOST_FUSED_COLUMNS} columns; the model has {len(penalised):,}."
            raise InputError(message, code="too_large")
        levels = self._levels(fixed, penalised) if is_fusing else []
        return Recipe(
            shape,
            1.0 * penalised,
            np.arange(len(penalised)) if shape == "net" else self._groups(fixed, penalised),
            self.lasso_share,
            adaptive=self.penalty == "adaptive_lasso" or bool(self.adaptive),
            levels=levels,
            contrasts=self._contrasts(fixed, levels, penalised) if shape == "contrasts" else None,
        )

    def _groups(self, fixed: FixedPart, penalised: Mask) -> Indices:
        """A listed group stays within each parameter."""
        listed = np.full(len(penalised), -1)
        for number, names in enumerate(self.groups or ()):
            for name in names:
                columns = fixed.named(name, "estimator/groups")
                if not np.isin(listed[columns], (-1, number)).all():
                    raise InputError(f"'{name}' is in two groups, which cannot overlap.", field="estimator/groups")
                listed[columns] = number
        group = np.where(listed < 0, fixed.term_of, len(fixed.terms) + listed)
        keys = np.column_stack([np.where(penalised, group, -1 - np.arange(len(group))), fixed.columns.predictor])
        return np.asarray(np.unique(keys, axis=0, return_inverse=True)[1])

    def _levels(self, fixed: FixedPart, penalised: Mask) -> list[Levels]:
        factors = []
        for at, term in enumerate(fixed.terms):
            columns = np.flatnonzero(fixed.term_of == at)
            if len(term.variables) == len(term.factors) == 1 and penalised[columns].all():
                if not term.factors[0].skipped:
                    raise InputError(f"Fusing the levels of '{term.label}' needs an intercept. Add one.")
                factors.append(Levels(columns, self.differences == "adjacent"))
        if (count := sum(factor.pairs.sum() / 2 for factor in factors)) > _MOST_CONTRASTS:
            message = f"The factors have {count:,.0f} pairs of levels; the limit is {_MOST_CONTRASTS:,}."
            raise InputError(f"{message} Fuse adjacent levels only, or merge some first.", code="too_large")
        return factors

    def _contrasts(self, fixed: FixedPart, levels: list[Levels], penalised: Mask) -> sparse.csr_array:
        size = len(penalised)
        if self.contrasts is None:
            return sparse.vstack([sparse.csr_array((0, size)), *(each.differences(size) for each in levels)], "csr")
        matrix = sparse.dok_array((len(self.contrasts), size))
        for row, contrast in enumerate(self.contrasts):
            for name, weight in contrast.items():
                columns = fixed.named(name, "estimator/contrasts")
                if len(columns) > 1 or not penalised[columns[0]]:
                    advice = "Name one penalised coefficient, like 'g[B]' or 'sigma:x'."
                    raise InputError(f"'{name}' cannot be in a contrast. {advice}", field="estimator/contrasts")
                matrix[row, columns[0]] = weight
        return sparse.csr_array(matrix)


def per_parameter(fixed: FixedPart, levels: dict[str, float], penalised: Mask) -> Vector:
    """Each column's lambda."""
    parameters = fixed.problem.predictors.parameters
    needed = pl.Series(parameters).gather(np.unique(fixed.columns.predictor[penalised])).to_list()
    if unknown := [name for name in levels if name not in needed]:
        message = f"No penalised term belongs to a parameter '{unknown[0]}'. {suggestion(unknown[0], needed)}"
        raise InputError(message, field="estimator/lambda")
    if missing := [name for name in needed if name not in levels]:
        raise InputError(f"'lambda' needs a value for {quoted(missing)} too.", field="estimator/lambda")
    return np.where(penalised, np.array([levels.get(name, 0.0) for name in parameters])[fixed.columns.predictor], 0)


def nothing_to_penalise() -> InputError:
    return InputError("No column is left to penalise. Add fixed terms, or use the default estimator.")
