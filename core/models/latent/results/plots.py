"""Pictures of hidden states."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.formula.tree import Node
from core.likelihoods.families.continuous import wrapped
from core.models.latent.results.blend import Blend, observed_in
from core.models.latent.results.fitted import LatentFit
from core.models.latent.results.reading import Reading
from core.models.regression.fitted import RegressionFit
from core.models.regression.outcomes.family import FamilyOutcome
from core.numerics.wald import interval
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.plots.of_residuals import qq_plot
from core.plots.style import GREY
from core.plots.thinning import evenly
from core.progress import Run
from core.result import VegaLite, tidy
from core.terms.smooths.smooth import Smooth

if TYPE_CHECKING:
    pass

_GRID, _ROWS_AVERAGED, _BINS = 150, 200, 30
MOST_RESPONSES = 8
LIGHT_GREY = "#b0b0b0"


def shared_names(fit: LatentFit) -> tuple[str, ...]:
    has_curves = any(any(_curves(each)) for each in (*fit.states[0], *(logit for _, _, logit in fit.logits)))
    return ("densities", "residuals", *(("smooths",) if has_curves else ()))


def shared(name: str, reading: Reading, run: Run) -> VegaLite:
    if name == "smooths":
        return stack(list(_smooth_panels(reading, run.level)))
    if name == "residuals":
        return stack(
            [_normal_plot(table, run.level) for table in islice(reading.observations(run.generator()), MOST_RESPONSES)]
        )
    return stack([_densities(reading, at) for at in range(min(len(reading.observed), MOST_RESPONSES))])


def response_values(reading: Reading, response: int) -> Vector:
    outcome = reading.fit.outcomes[response]
    y = observed_in(outcome, reading.observed[response])[0]
    return wrapped(y) if outcome.family.is_circular else y


def response_label(fit: LatentFit, response: int) -> str:
    name = fit.names[response]
    return f"Rate of change of {name}" if fit.states[0][response].rows.weights else name


def category_labels(fit: LatentFit, response: int, codes: Vector) -> Vector | pl.Series:
    """Numbers stay as they are."""
    outcome = fit.outcomes[response]
    levels = outcome.reader.levels if isinstance(outcome, FamilyOutcome) else outcome.levels
    return pl.Series(levels).gather(codes.astype(np.intp)) if levels else codes


def _state_masses(reading: Reading, response: int, edges: Vector) -> Matrix:
    """Each state's probability between the edges, averaged over the rows and weighted by its share of them.

    Differences of the distribution function also serve a density with a spike, as at zero under a hurdle.
    """
    at, outcome = reading.observed[response], reading.fit.outcomes[response]
    rows = np.tile(evenly(len(at.frame), _ROWS_AVERAGED), len(edges))
    frame = ModelFrame(at.frame.data.take(rows), [], reading.fit.states[0][response].memory)
    grid = replace(
        at, frame=frame, design=at.design.take(rows), weights=None if at.weights is None else at.weights[rows]
    )
    parts = (
        Blend(np.ones((1, 1)), [observed_in(outcome, each)[2]], outcome.family)
        for each in reading.by_state(response, grid)
    )
    below = [part.cdf(edges.repeat(len(rows) // len(edges))).reshape(len(edges), -1).mean(axis=1) for part in parts]
    shares = reading.posterior.probabilities[:, reading.layout.units_of(at.frame)].mean(axis=1)
    return np.asarray(shares[:, None] * np.diff(below, axis=1))


def _densities(reading: Reading, response: int) -> VegaLite:
    """The states' parts of the response's distribution, over its histogram."""
    fit, y = reading.fit, response_values(reading, response)
    name, is_discrete = response_label(fit, response), fit.outcomes[response].family.support.is_discrete
    low, high = np.quantile(y, [0.001, 0.999], method="nearest")
    edges, bins = (np.linspace(low, high + (high == low), count) for count in (_GRID, _BINS + 1))
    if is_discrete:
        width = np.ceil((high - low + 1) / _GRID)
        edges = bins = np.arange(low - 0.5, high + width, width)
    heights, observed = _state_masses(reading, response, edges) / np.diff(edges), np.histogram(y, bins)[0] / len(y)
    centres = category_labels(fit, response, (edges[1:] + edges[:-1]) / 2)
    axes = Axis("x", name), Axis("y", "Probability" if is_discrete else "Density")
    curves = pl.concat(tidy(x=centres, y=own, g=state + 1) for state, own in enumerate(heights))
    states = Axis("g", fit.spec.noun.title())
    if isinstance(centres, pl.Series):
        return marks.bars(curves, *axes, group=states, title=f"{name}: each {fit.spec.noun}'s part of each category")
    if is_discrete:
        data = marks.points(
            tidy(x=centres, y=observed / np.diff(bins), zero=0.0), *axes, bars=("zero", "y"), colour=GREY
        )
    else:
        steps = tidy(x=bins, y=np.append(observed, observed[-1]) / (bins[1] - bins[0]), zero=0.0)
        data = marks.lines(steps, *axes, band=("zero", "y"), step=True, colour=LIGHT_GREY)
    total = marks.lines(tidy(x=centres, y=heights.sum(axis=0)), *axes, dashed=True, colour="black")
    return layer(data, total, marks.lines(curves, *axes, group=states), title=f"{name}, and the fit (dashed)")


def _normal_plot(observations: pl.DataFrame, level: float) -> VegaLite:
    scores = observations["quantile_residual"].drop_nulls().to_numpy()
    return layer(qq_plot(scores, level), title=f"Pseudo-residuals of {observations['response'][0]}")


def _curves(fit: RegressionFit) -> Iterator[tuple[str, Smooth, Indices]]:
    for parameter, term, own in fit.predictors.of_type(Smooth):
        if len(term.arguments) == 1 and not term.is_random and term.by is None:
            yield parameter, term, own


def _smooth_panels(reading: Reading, level: float) -> Iterator[VegaLite]:
    """Each smooth of one variable, with a curve for each state or each logit."""
    fit, layout = reading.fit, reading.layout
    groups = [
        (name, fit.spec.noun.title(), layout.data, [(str(state + 1), own[at]) for state, own in enumerate(fit.states)])
        for at, name in enumerate(fit.names)
    ]
    if fit.logits:
        logits = [(name if fit.spec.noun == "state" else str(state), each) for state, name, each in fit.logits]
        groups.append((fit.spec.logit_field, "Log odds", layout.logit_data(fit.odds.predictors.variables()), logits))
    for title, legend, data, members in groups:
        first = members[0][1]
        for parameter, term, own in _curves(first):
            whole = ModelFrame(data, term.variables, first.memory)
            frame = ModelFrame(whole.data.take(_spread(whole, term.arguments[0])), term.variables, first.memory)
            x, tables = frame.numbers(term.arguments[0]), []
            for label, member in members:
                effect = next(term.effects(frame, member.coefficients[own], member.covariance_of(own)))
                tables.append(tidy(x=x, g=label, **interval(effect.estimate, effect.std_error, level)))
            axes = Axis("x", term.arguments[0].text), Axis("estimate", effect.label)
            heading = title if title == fit.spec.logit_field else f"{title}: {parameter}"
            yield marks.lines(pl.concat(tables), *axes, band=("lower", "upper"), group=Axis("g", legend), title=heading)


def _spread(frame: ModelFrame, node: Node) -> Indices:
    """Rows whose values cover the range evenly."""
    values, rows = np.unique(as_number(frame.series(node), node).to_numpy(), return_index=True)
    return np.asarray(
        np.unique(rows[np.searchsorted(values, np.linspace(values[0], values[-1], _GRID)).clip(max=len(rows) - 1)])
    )
