"""The convex combination of principal components with the largest area under the ROC curve."""

from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core.arrays import Mask, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming
from core.models.columns import ColumnList, check_numbers, spreads_of
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.numerics.roc import area_under_roc, roc_curve
from core.numerics.wald import probability_interval
from core.plots.of_residuals import roc_plot
from core.progress import Run
from core.result import Result, tidy
from core.spec import ColumnName, Source

COMBINED_BIOMARKERS = Source("T. Coolen-Maturi", "Combining biomarkers through PCA", 2024)
_PARTS, _MOVES = 100, (1, 2, 3, 5, 8, 13, 21, 34)
_MOST_COMPONENTS, _MOST_GRID_WORK, _MOST_EXCHANGE_WORK, _COST_OF_A_CALL = 20, 2e9, 1e8, 300


class BiomarkerCombinationSpec(ModelSpec):
    """Combines markers into one score through their principal components, with a cross-validated AUC."""

    title = "Combination of biomarkers"
    sources = (COMBINED_BIOMARKERS,)
    departures = (
        "The paper leaves each component's sign open; ours makes its AUC at least a half.",
        "The paper tries every point of the grid, as the search 'grid' does. The default climbs on the same grid.",
        "The paper reports only the apparent AUC. We repeat every step within each fold of a cross-validation.",
    )

    kind: Literal["biomarker_combination"]
    markers: ColumnList
    group: ColumnName
    """Two levels, of which the second marks the cases."""
    components: Annotated[int, Field(ge=1, le=_MOST_COMPONENTS)] | None = None
    """How many leading components to combine. By default all, up to 20."""
    search: Literal["exchange", "grid"] = "exchange"
    folds: Annotated[int, Field(ge=2, le=20)] = 10

    @property
    def _count(self) -> int:
        return self.components or min(len(self.markers), _MOST_COMPONENTS)

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "markers", self.markers)
        with blaming("group"):
            schema.use(self.group)
        if self.group in self.markers:
            raise InputError(f"'{self.group}' cannot be both the group and a marker.", field="markers")
        if self._count > len(self.markers):
            raise InputError(f"There are only {len(self.markers)} components.", field="components")

    def fit(self, data: Data, run: Run) -> Result:
        sample = Sample.of(data, self.markers, fewest=8, also=[self.group])
        (codes, labels), x = sample.two_groups(self.group), sample.values
        is_case, spreads, folds = (
            codes == 1,
            spreads_of(x, self.markers),
            min(self.folds, np.bincount(codes).min() // 2),
        )
        if folds < 2:
            raise InputError(f"Each level of '{self.group}' needs at least 4 rows.", code="too_few_rows")
        self._require_small(len(x))
        whole = self._combine(x, is_case, run, 0)
        fold = np.argsort(np.lexsort([run.generator().random(len(x)), codes])) % folds
        placements = np.empty(len(x))
        for at in range(folds):
            is_out = fold == at
            scores = x[is_out] @ self._combine(x[~is_out], is_case[~is_out], run, (at + 1) / (folds + 1)).coefficients
            placements[is_out] = _placements(scores, is_case[is_out])
        scores = (x - x.mean(axis=0)) @ whole.coefficients
        apparent, honest = area_under_roc(scores, is_case, ~is_case), float(placements[is_case].mean())
        # Within a fold a placement is itself noisy, which makes this a little larger than DeLong's error.
        error = float(np.sqrt(sum(placements[side].var(ddof=1) / side.sum() for side in (is_case, ~is_case))))
        errors = np.array([np.nan, error if 0 < honest < 1 else np.nan])
        areas = probability_interval(np.array([apparent, honest]), errors, run.level)
        false, true = roc_curve(scores, is_case, ~is_case)
        roc, own = tidy(false_positive=false, true_positive=true), [area_under_roc(v, is_case, ~is_case) for v in x.T]
        return Result(
            {**sample.counts, "apparent_auc": apparent, "cross_validated_auc": honest, "folds": int(folds)},
            {
                "auc": tidy(measure=["apparent", "cross_validated"], **areas),
                "markers": tidy(
                    marker=self.markers, mean=x.mean(axis=0), sd=spreads, coefficient=whole.coefficients, auc=own
                ),
                **whole.tables(self.markers, is_case),
                "roc": roc,
                "observations": tidy(row=sample.frame.data.rows, score=scores),
            },
            sample.frame.warnings,
            [f"The cases are those with {self.group} = '{labels[1]}'. Quote the cross-validated AUC."],
            plots={"roc": roc_plot(scores, 1.0 * is_case, 1.0 * ~is_case, "Apparent")},
        )

    def _require_small(self, n: int) -> None:
        work = (self.folds + 1) * (n + _COST_OF_A_CALL)
        if self.search == "grid" and work * special.comb(_PARTS + self._count - 1, _PARTS) > _MOST_GRID_WORK:
            raise InputError("The grid is too large. Use the search 'exchange'.", field="search", code="too_large")
        if work * self._count**2 > _MOST_EXCHANGE_WORK:
            raise InputError("The search is too large. Use fewer components.", field="components", code="too_large")

    def _combine(self, x: Matrix, is_case: Mask, run: Run, done: float) -> "_Combination":
        spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0, ddof=1), np.inf)
        scaled = (x - x.mean(axis=0)) / spreads
        variances, vectors = np.linalg.eigh(scaled.T @ scaled / (len(x) - 1))
        kept = np.flatnonzero(variances > 1e-10)[::-1][: self._count]
        if not len(kept):
            raise InputError("The markers vary in too few rows to be cross-validated.", field="markers")
        loadings = vectors[:, kept]
        loadings *= [1 if area_under_roc(each, is_case, ~is_case) >= 0.5 else -1 for each in (scaled @ loadings).T]
        components = scaled @ loadings
        cases, controls = components[is_case].T.copy(), components[~is_case].T.copy()

        def areas(candidates: Matrix) -> Vector:
            found = np.empty(len(candidates))
            for at, parts in enumerate(candidates.astype(float)):
                if at % 100 == 0:
                    run.progress(done, "searching")
                high, low = np.sort(parts @ cases), np.sort(parts @ controls)
                found[at] = (low.searchsorted(high) + low.searchsorted(high, "right")).sum()
            return found

        if self.search == "grid":
            candidates = _simplex(len(kept))
        else:
            discriminant = np.maximum(cases.mean(axis=1) - controls.mean(axis=1), 1e-9) / variances[kept]
            start = np.diff(np.round(_PARTS * np.cumsum(discriminant) / discriminant.sum()), prepend=0)
            candidates = np.vstack([start, _PARTS * np.eye(len(kept))])
        parts = candidates[areas(candidates).argmax()]
        while self.search == "exchange" and (best := areas(near := _exchanges(parts)).argmax()):
            parts = near[best]
        return _Combination(components, loadings, variances[kept], parts / _PARTS, loadings @ parts / _PARTS / spreads)


@dataclass(frozen=True, eq=False)
class _Combination:
    components: Matrix
    loadings: Matrix
    variances: Vector
    weights: Vector
    coefficients: Vector
    """Of the markers, in their own units."""

    def tables(self, markers: list[str], is_case: Mask) -> dict[str, pl.DataFrame]:
        numbers, shares = np.arange(len(self.weights)) + 1, self.variances / len(markers)
        areas = [area_under_roc(each, is_case, ~is_case) for each in self.components.T]
        labels = {"component": numbers.repeat(len(markers)), "marker": markers * len(numbers)}
        return {
            "components": tidy(component=numbers, variance_share=shares, auc=areas, weight=self.weights),
            "loadings": tidy(**labels, loading=self.loadings.T.ravel()),
        }


def _simplex(count: int) -> Matrix:
    leading = np.indices((_PARTS + 1,) * (count - 1)).reshape(count - 1, (_PARTS + 1) ** (count - 1)).T
    return np.asarray(np.column_stack([leading, _PARTS - leading.sum(axis=1)])[leading.sum(axis=1) <= _PARTS])


def _exchanges(parts: Vector) -> Matrix:
    """`parts` itself, and then each move of some weight from one component to another."""
    unit, pairs = np.eye(len(parts)), list(permutations(range(len(parts)), 2))
    return np.array([parts, *(parts + by * (unit[b] - unit[a]) for a, b in pairs for by in _MOVES if by <= parts[a])])


def _placements(scores: Vector, is_case: Mask) -> Vector:
    """For each row, the share of the other group that it is rightly ordered against."""
    shares = np.empty(len(scores))
    for own, sign in ((is_case, 1), (~is_case, -1)):
        others, values = np.sort(sign * scores[~own]), sign * scores[own]
        shares[own] = (others.searchsorted(values) + others.searchsorted(values, "right")) / (2 * len(others))
    return shares
