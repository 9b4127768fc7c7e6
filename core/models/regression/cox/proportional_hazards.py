"""The score test of Grambsch and Therneau (1994) for effects that change with time, and its plot."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import linalg, sparse, special

from core.arrays import Matrix, Vector
from core.likelihoods.survival.cox import CoxLikelihood
from core.likelihoods.survival.event_times import just_before, number_at_risk, product_limit
from core.likelihoods.survival.risk_means import RiskMeans
from core.linalg.symmetric import Inverse
from core.numerics.splines import linear_beyond
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import MOST_PANELS, layer, stack
from core.plots.fields import Axis
from core.plots.style import GREY
from core.result import Check, VegaLite, tidy
from core.terms.parametric import Parametric
from core.terms.predictors import Predictors
from core.terms.smooths.smooth import Smooth

_FLAT = 1e-9
_PLOTTED_TIMES = 300


def term_directions(predictors: Predictors, coefficients: Vector) -> Iterator[tuple[str, list[str], Matrix]]:
    """Each term's label, its columns' names, and their coefficients. A smooth has one column: its fitted effect."""
    for _, term, own in predictors.of_type(Parametric):
        whole = np.zeros((len(coefficients), len(term.kept)))
        whole[np.ix_(own, term.kept)] = np.linalg.inv(term.to_user(np.eye(len(own)))[term.kept])
        for fixed, columns in zip(term.terms, term.columns_of, strict=True):
            if (kept := term.kept[columns]).any():
                names = [name for name, is_kept in zip(fixed.names, kept, strict=True) if is_kept]
                yield fixed.label, names, whole[:, columns][:, kept]
    for _, smooth, own in predictors.of_type(Smooth):
        for curve, place in [] if smooth.is_random else smooth.placed_curves():
            effect = np.zeros((len(coefficients), 1))
            effect[own[place], 0] = coefficients[own[place]]
            yield curve.label, [curve.label], effect


def _time_scale(likelihood: CoxLikelihood) -> Vector:
    """One minus the pooled Kaplan-Meier curve just before each slot, centred on the events."""
    spells, sets = likelihood.spells, likelihood.risk_sets
    events = np.bincount(spells.ranks.stop[sets.deaths], minlength=len(spells.ranks.grid))
    scale = 1 - just_before(product_limit(events, number_at_risk(spells)))[sets.ranks]
    return np.asarray(scale - scale[sets.end[sets.deaths]].mean())


def proportional_hazards(
    means: RiskMeans, predictors: Predictors, coefficients: Vector, inverse: Inverse
) -> pl.DataFrame:
    """For each term, the test of adding its columns times the time scale, as R's `cox.zph`."""
    terms = list(term_directions(predictors, coefficients))
    hazards, sets = means.hazards, means.sets
    scale = _time_scale(hazards.likelihood)
    directions = np.hstack([each for _, _, each in terms])
    expected = hazards.expected_under(scale)
    shared, own = means.information_times(directions, scale, expected), means.information_times(directions, scale**2)
    expected[sets.deaths] -= hazards.likelihood.weights[sets.deaths] * scale[sets.end[sets.deaths]]
    score, own = -means.design.multiply_transposed(expected[None]) @ directions, directions.T @ own
    sizes = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), np.inf))
    left = (own - shared.T @ (inverse @ shared)) / np.outer(sizes, sizes)
    ends = np.cumsum([len(names) for _, names, _ in terms], dtype=int)
    places = [slice(end - len(names), end) for end, (_, names, _) in zip(ends, terms, strict=True)]
    tests = [_score_test((score / sizes)[place], left[place, place]) for place in [*places, slice(None)]]
    statistic, df = np.array(tests).T
    labels = [*(label for label, _, _ in terms), "GLOBAL"]
    return tidy(term=labels, statistic=statistic, df=df, p_value=special.chdtrc(df, statistic))


def _score_test(score: Vector, information: Matrix) -> tuple[float, float]:
    values, vectors = linalg.eigh(information)
    used = values > _FLAT
    return float(np.square(score @ vectors[:, used]) @ (1 / values[used])) if used.any() else np.nan, used.sum()


def proportional_hazards_check(table: pl.DataFrame, time: str | None) -> Check:
    """`time` is the column by which effects may vary, if they may."""
    _, statistic, _, p_value = table.row(-1)
    if p_value is None:
        return Check("proportional_hazards", "not_checked", "There is no effect whose constancy can be tested.")
    if p_value >= 0.01:
        return Check("proportional_hazards", "ok", "No effect clearly changes with time.", statistic, p_value)
    worst = table[:-1].sort("p_value", nulls_last=True)["term"][0]
    message = (
        f"Some effects change with time, most clearly that of '{worst}'; a coefficient is then an average. "
        "Move the variable into strata(...)"
    )
    message += f", or let it vary, like s({time}, by=x) or x:log({time})." if time else "."
    return Check("proportional_hazards", "warning", message, statistic, p_value)


def proportional_hazards_plot(
    means: RiskMeans, predictors: Predictors, coefficients: Vector, inverse: Inverse, level: float
) -> VegaLite:
    """Scaled Schoenfeld residuals, which estimate each effect at each event time, with a spline through them."""
    terms = list(term_directions(predictors, coefficients))
    names = [name for _, own, _ in terms for name in own]
    directions = np.hstack([each for _, _, each in terms])
    sizes = np.linalg.norm(directions, axis=0) + 1e-300
    # These functions of the coefficients give each column's effect: 1 for a smooth as fitted.
    readings = (np.linalg.pinv(directions / sizes).T / sizes)[:, :MOST_PANELS]
    design, sets, likelihood = means.design, means.sets, means.hazards.likelihood
    weights, turned = likelihood.slot_weights, design.transform.to_raw(inverse @ readings)
    by_slot = sparse.csr_array((likelihood.weights[sets.deaths], (sets.end[sets.deaths], np.arange(len(sets.deaths)))))
    projected = design.raw.to_sparse(0) @ turned
    deaths, narrow = by_slot @ projected[sets.deaths], RiskMeans.of_columns(projected, means.hazards)
    for columns, *sums in narrow.blocks():
        deaths[:, columns] -= narrow.weighted_means(*sums)
    effects = coefficients @ readings
    residuals = effects + weights.sum() * deaths / weights[:, None]
    variances = weights.sum() * np.einsum("pk,pk->k", readings, inverse @ readings)
    curves, spread = _spline_through(_time_scale(likelihood), residuals, weights)
    shown = np.argsort(sets.times)[:: 1 + sets.n_slots // _PLOTTED_TIMES]
    panels = []
    for at, name in enumerate(names[:MOST_PANELS]):
        band = interval(curves[shown, at], np.sqrt(np.maximum(variances[at] * spread[shown], 0)), level)
        table = tidy(time=sets.times[shown], residual=residuals[shown, at], **band)
        dots = marks.points(table, "time", Axis("residual", "Effect"), colour=GREY)
        curve = marks.lines(table, "time", Axis("estimate", "Effect"), band=("lower", "upper"))
        panels.append(layer(dots, curve, marks.reference_line(y=float(effects[at])), title=name))
    return stack(panels, title="Effects over time, from scaled Schoenfeld residuals")


def _spline_through(x: Vector, y: Matrix, weights: Vector) -> tuple[Matrix, Vector]:
    """The least-squares cubic spline with one inner knot, and its variance for errors of unit variance."""
    start, values = linear_beyond((x - x.min()) / (np.ptp(x) or 1), np.arange(-3.0, 6.0) / 2, 3)
    basis = np.zeros((len(x), 5))
    np.put_along_axis(basis, start[:, None] + np.arange(4), values, axis=1)
    bread = np.linalg.pinv(basis.T @ (basis * weights[:, None]), hermitian=True)
    return basis @ (bread @ (basis.T @ (y * weights[:, None]))), ((basis @ bread) * basis).sum(axis=1)
