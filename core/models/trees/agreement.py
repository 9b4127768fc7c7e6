"""Cohen's weighted kappa for each pair of raters."""

from itertools import combinations
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import special

from core import levels
from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, quoted
from core.models.columns import ColumnList, named, numbers_of
from core.models.kind import ModelSpec
from core.models.trees.mixed import FRAILTY_SCORES
from core.numerics.wald import critical_value
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import Source

_MOST_LEVELS, _FEWEST_AT_LEVEL = 200, 20
_BANDS = ("none", "slight", "fair", "moderate", "substantial", "almost perfect")


class AgreementSpec(ModelSpec):
    """How far raters agree beyond chance. A row is a subject, and each rater has a column."""

    title = "Agreement of raters"
    sources = (
        FRAILTY_SCORES,
        Source("J. R. Landis and G. G. Koch", "The measurement of observer agreement for categorical data", 1977),
    )

    kind: Literal["agreement"]
    raters: ColumnList
    weights: Literal["quadratic", "linear", "none"] = "quadratic"
    """How a disagreement grows with its distance. Numbers keep their own spacing."""
    order: Annotated[list[Annotated[str, Field(max_length=500)]], Field(min_length=2, max_length=200)] | None = None
    """The categories from lowest to highest, if they have no stored order."""

    def check(self, schema: Schema) -> None:
        with blaming("raters"):
            columns = [schema.use(name) for name in self.raters]
            if len(columns) < 2 or len({each.type == "category" for each in columns}) > 1:
                raise InputError("Name two or more columns, all of numbers or all of categories.")
        if self.order and (columns[0].type != "category" or len(set(self.order)) < len(self.order)):
            raise InputError("'order' is for columns of categories, and lists each once.", field="order")
        orders = {tuple(each.order or ()) for each in columns}
        if (
            columns[0].type == "category"
            and self.weights != "none"
            and not self.order
            and (len(orders) > 1 or () in orders)
        ):
            raise InputError("Weights need the categories' 'order'. If they have none, use 'none'.", field="order")

    def fit(self, data: Data, run: Run) -> Result:
        codes, places = self._ratings(data)
        if not 2 <= len(places) <= _MOST_LEVELS:
            raise InputError(f"Kappa needs 2 to {_MOST_LEVELS} distinct ratings, and these have {len(places):,}.")
        distances = np.abs(places[:, None] - places) / np.ptp(places)
        penalties = {"quadratic": distances**2, "linear": distances, "none": np.sign(distances)}[self.weights]
        pairs, found = list(combinations(range(len(self.raters)), 2)), []
        for at, (first, second) in enumerate(pairs):
            run.progress(at / len(pairs), "comparing")
            cells = (codes[first] * len(places) + codes[second])[(codes[first] >= 0) & (codes[second] >= 0)]
            found.append(_kappa(np.bincount(cells, minlength=penalties.size).reshape(penalties.shape), penalties))
        n, same, kappa, error, null_error = np.array(found).T
        margin, warnings = critical_value(run.level) * error, []
        with np.errstate(all="ignore"):
            p_values = 2 * special.ndtr(-np.abs(kappa / null_error))
        bands = np.searchsorted([-1e-12, 0.2, 0.4, 0.6, 0.8], np.nan_to_num(kappa).round(12))
        table = tidy(
            first=[self.raters[first] for first, _ in pairs],
            second=[self.raters[second] for _, second in pairs],
            n=n.astype(int),
            exact_agreement=same,
            estimate=kappa,
            std_error=error,
            lower=np.maximum(kappa - margin, -1),
            upper=np.minimum(kappa + margin, 1),
            p_value=p_values,
            strength=pl.Series(_BANDS)[bands].set(pl.Series(np.isnan(kappa)), None),
        )
        if np.isnan(kappa).all():
            raise InputError("No two raters share subjects with ratings that vary.", field="raters")
        if n.min() < _FEWEST_AT_LEVEL:
            message = f"A pair shares under {_FEWEST_AT_LEVEL} subjects, so its interval and p-value are rough."
            warnings.append(Notice("small_sample", message))
        shown = table.with_columns(pair=pl.concat_str("first", "second", separator=" and "))
        axes = Axis("pair", "Raters"), Axis("estimate", "Kappa")
        return Result(
            {"n": len(data), "mean_kappa": float(np.nanmean(kappa))},
            {"kappa": table},
            warnings,
            ["Each pair uses the subjects that both rated."],
            plots={"kappa": marks.intervals(shown, *axes, reference=0, title="Agreement beyond chance")},
        )

    def _ratings(self, data: Data) -> tuple[Indices, Vector]:
        """Each rater's codes, negative where missing, and each code's place on the scale."""
        columns = [data.column(name) for name in self.raters]
        if not levels.is_text(columns[0].dtype):
            values = np.array([numbers_of(data, node) for node in named(self.raters)])
            places = np.unique(values[~np.isnan(values)])
            return np.where(np.isnan(values), levels.MISSING, np.searchsorted(places, values)), places
        codes, labels = levels.encode(pl.concat([column.cast(pl.String) for column in columns]))
        dtype = columns[0].dtype
        stored = dtype.categories.to_list() if isinstance(dtype, pl.Enum) and self.weights != "none" else labels
        order = self.order or stored
        if unknown := sorted(set(labels) - set(order)):
            raise InputError(f"{quoted(unknown)} is rated but is not in 'order'.", field="order")
        return levels.recode(codes, labels, order).reshape(len(columns), -1), np.arange(len(order))


def _kappa(counts: Matrix, penalties: Matrix) -> tuple[float, ...]:
    """The subjects, the share that agree exactly, kappa, its large-sample error, and that under independence."""
    n = counts.sum()
    with np.errstate(all="ignore"):
        joint = counts / n
        rows, columns = joint.sum(axis=1), joint.sum(axis=0)
        chance, margins = rows @ penalties @ columns, (penalties @ columns)[:, None] + rows @ penalties
        ratio = (joint * penalties).sum() / chance
        variance = (joint * (penalties - ratio * (margins - chance)) ** 2).sum()
        null_variance = (np.outer(rows, columns) * (penalties - margins + chance) ** 2).sum()
        errors = np.sqrt(np.array([variance, null_variance]) / n) / chance
    return n, np.trace(joint), 1 - ratio, errors[0], errors[1] if null_variance > 1e-20 else np.nan
