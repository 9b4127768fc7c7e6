"""The Wilcoxon-Mann-Whitney test with mid-p values, conditional on the ties."""

from typing import Literal

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Indices, Vector
from core.data import Data, Schema
from core.errors import blaming
from core.models.columns import check_numbers, spreads_of
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.numerics.monte_carlo import replicated
from core.plots import marks
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, Result, tidy
from core.spec import ColumnName, Source

MID_P = Source("P. Wilson", "An updated Wilcoxon-Mann-Whitney test", 2024)
_MOST_EXACT_WORK, _COST_OF_A_CALL, _FEWEST_FOR_NORMAL, _REPLICATES = 3e9, 3000, 50, 49_999
_TOLERATED_EXCESS = 1.2


class RankSumTestSpec(ModelSpec):
    """Compares two independent samples by their ranks, with the exact mid-p value. Ties are allowed."""

    title = "Wilcoxon-Mann-Whitney test"
    sources = (MID_P,)
    departures = (
        "We had only the abstract. Ties take mid-ranks, the distribution is conditional on them, and a two-sided "
        "value is twice the smaller tail.",
    )

    kind: Literal["rank_sum_test"]
    response: ColumnName
    """Numbers, or categories with a stored order."""
    group: ColumnName
    alternative: Literal["two_sided", "less", "greater"] = "two_sided"
    """Of the group's first level against its second."""

    def check(self, schema: Schema) -> None:
        with blaming("response"):
            if schema.use(self.response).order is None:
                check_numbers(schema, "response", [self.response])
        with blaming("group"):
            schema.use(self.group)

    def fit(self, data: Data, run: Run) -> Result:
        ordinal = Data(data.frame.with_columns(data.column(self.response).to_physical()), selected=data.selected)
        sample = Sample.of(ordinal, [self.response], fewest=3, also=[self.group])
        spreads_of(sample.values, [self.response])
        (codes, labels), y = sample.two_groups(self.group), sample.values[:, 0]
        distinct, places, ties = np.unique(y, return_inverse=True, return_counts=True)
        doubled_ranks, sizes = 2 * np.cumsum(ties) - ties + 1, np.bincount(codes)
        m, pairs = int(sizes[0]), int(sizes.prod())
        doubled_u = int(doubled_ranks[places[codes == 0]].sum()) - m * (m + 1)
        method, found = self._p_values(doubled_u, ties, doubled_ranks, m, run)
        warnings = list(sample.frame.warnings)
        if found.get("attained_level", 0) > _TOLERATED_EXCESS * (1 - run.level):
            message = (
                f"With these sizes and ties, the mid-p test at {1 - run.level:.3g} rejects a true hypothesis with "
                f"probability {found['attained_level']:.3g}. `conventional_p_value` never exceeds its level."
            )
            warnings.append(Notice("level_not_held", message))
        found = {"statistic": doubled_u / 2, "superiority": doubled_u / 2 / pairs, **found}
        counts = np.array([np.bincount(places[codes == code], minlength=len(ties)) for code in (0, 1)])
        shares = (counts.cumsum(axis=1) / sizes[:, None]).ravel()
        curves = tidy(value=np.tile(distinct, 2), share=shares, group=pl.Series(labels)[np.repeat([0, 1], len(ties))])
        medians = [float(np.median(y[codes == code])) for code in (0, 1)]
        axes = Axis("value", self.response), Axis("share", "Share at or below")
        group = Axis("group", self.group)
        return Result(
            {**sample.counts, **found},
            {
                "tests": tidy(test="mid_p", method=method, **found),
                "groups": tidy(group=labels, n=sizes, median=medians, mean_rank=counts @ doubled_ranks / 2 / sizes),
            },
            warnings,
            [f"The statistic counts the pairs in which '{labels[0]}' exceeds '{labels[1]}', and half of tied ones."],
            plots={"distributions": marks.lines(curves, *axes, group=group, step=True, title="Each group's values")},
        )

    def _p_values(self, observed: int, ties: Indices, ranks: Indices, m: int, run: Run) -> tuple[str, dict[str, float]]:
        n = int(ties.sum())
        smaller, pairs = min(m, n - m), m * (n - m)
        if (smaller + 1.0) * (np.minimum(ties, smaller) + 1).sum() * (pairs / 2 + _COST_OF_A_CALL) <= _MOST_EXACT_WORK:
            method, chances = "exact", exact_distribution(ties, smaller, run)
            values = np.arange(len(chances))
        elif smaller * (1 - ties.max() / n) >= _FEWEST_FOR_NORMAL:
            spread = np.sqrt(pairs / 3 * (n + 1 - (ties.astype(float) ** 3 - ties).sum() / (n * (n - 1))))
            below, above = (special.ndtr((side * (observed - pairs) + np.arange(2)) / spread) for side in (1, -1))
            mid, conventional = self._sided(below, above)
            return "normal", {"p_value": mid, "conventional_p_value": conventional}
        else:
            own = observed if smaller == m else 2 * pairs - observed
            values, counts = np.unique(np.append(_shuffled(ties, ranks, smaller, run), own), return_counts=True)
            method, chances = "simulated", counts / counts.sum()
        if smaller != m:
            values, chances = 2 * pairs - values[::-1], chances[::-1]
        below, above, at = np.cumsum(chances), np.cumsum(chances[::-1])[::-1], np.searchsorted(values, observed)
        mids, conventionals = self._sided(below - chances / 2, above - chances / 2), self._sided(below, above)
        attained = chances[mids <= 1 - run.level + 1e-12].sum()
        return method, {"p_value": mids[at], "conventional_p_value": conventionals[at], "attained_level": attained}

    def _sided(self, below: Vector, above: Vector) -> Vector:
        tail = {"less": below, "greater": above, "two_sided": 2 * np.minimum(below, above)}[self.alternative]
        return np.asarray(np.minimum(tail, 1))


def exact_distribution(ties: Indices, m: int, run: Run) -> Vector:
    """The chance of each value of 2U when `m` rows are drawn from blocks of tied values, in rising order."""
    n, seen = int(ties.sum()), 0
    log_factorial = special.gammaln(np.arange(n + 1) + 1).tolist()

    def log_choose(total: int, part: int) -> float:
        return float(log_factorial[total] - log_factorial[part] - log_factorial[total - part])

    by_drawn = {0: np.ones(1)}
    for size in ties.tolist():
        run.progress(seen / n, "counting")
        later, following = n - seen - size, {}
        for drawn, chances in by_drawn.items():
            for here in range(max(0, m - drawn - later), min(size, m - drawn) + 1):
                total, shift = drawn + here, here * (2 * (seen - drawn) + size - here)
                log_ways = log_choose(size, here) + log_choose(later, m - total) - log_choose(n - seen, m - drawn)
                if total not in following:
                    following[total] = np.zeros(2 * total * (seen + size - total) + 1)
                following[total][shift : shift + len(chances)] += np.exp(log_ways) * chances
        by_drawn, seen = following, seen + size
    return by_drawn[m]


def _shuffled(ties: Indices, doubled_ranks: Indices, m: int, run: Run) -> Indices:
    every = np.repeat(doubled_ranks, ties)

    def draw(generator: np.random.Generator, size: int) -> Indices:
        if len(ties) < m:
            return np.asarray(generator.multivariate_hypergeometric(ties, m, size) @ doubled_ranks)
        return np.array([generator.choice(every, m, replace=False, shuffle=False).sum() for _ in range(size)])

    return replicated(draw, _REPLICATES, min(len(ties), m), run) - m * (m + 1)
