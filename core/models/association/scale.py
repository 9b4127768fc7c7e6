"""The power that sets a model's scale, fixed or estimated, and the tests of fit that the kinds share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import optimize, special

from core.arrays import Vector
from core.errors import NotConvergedError
from core.numerics.criteria import information_criteria
from core.plots import marks
from core.plots.compose import layer
from core.plots.fields import Axis
from core.progress import Run
from core.result import Notice, VegaLite, tidy
from core.spec import Source

KATERI = Source("M. Kateri", "Statistical modelling through the lens of divergence measures", 2024)
_WIDEST = 3.0
Power = Annotated[float, Field(ge=-_WIDEST, le=_WIDEST)] | Literal["estimate"]


def scaled(log_ratio: Vector, power: float) -> Vector:
    """(ratio^power - 1) / power, which is the log at a power of 0."""
    return np.asarray(log_ratio * special.exprel(power * log_ratio))


@dataclass(frozen=True, eq=False)
class ChosenPower:
    value: float
    statistics: dict[str, float]
    is_estimated: bool = False
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    plots: dict[str, VegaLite] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose_power(power: float | str, deviance_at: Callable[[float], float], run: Run) -> ChosenPower:
    """By profile likelihood, with its interval. An end that the range does not reach is NaN."""
    if not isinstance(power, str):
        return ChosenPower(power, {"power": power})
    failed = 1e100

    @cache
    def deviance(value: float) -> float:
        with suppress(NotConvergedError):
            return deviance_at(value)
        return failed

    grid = np.linspace(-_WIDEST, _WIDEST, 13)
    profile = np.array([deviance(value) for value in grid])
    if profile.min() == failed:
        raise NotConvergedError("The model did not converge at any power. Try a simpler one.")
    best = float(grid[np.argmin(profile + 1e-6 * np.abs(grid))])
    bounds = max(best - 0.5, -_WIDEST), min(best + 0.5, _WIDEST)
    refined = float(optimize.minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-4}).x)
    best = refined if deviance(refined) < deviance(best) - 1e-7 else best
    ceiling = deviance(best) + special.chdtri(1, 1 - run.level)
    within, ends = np.append(grid[profile <= ceiling], best), []
    for last, beyond in ((within.min(), grid[grid < within.min()][::-1]), (within.max(), grid[grid > within.max()])):
        end = np.nan
        if len(beyond) and deviance(beyond[0]) < failed:
            end = optimize.brentq(lambda value: deviance(value) - ceiling, last, beyond[0], xtol=1e-3)
        ends.append(end)
    shown = np.union1d(grid, [best])
    table = tidy(power=shown, deviance=[deviance(each) if deviance(each) < failed else np.nan for each in shown])
    warnings = []
    if np.isnan(ends).any():
        message = f"The data do not bound the power within -{_WIDEST:g} to {_WIDEST:g}. Consider fixing it at 0."
        warnings.append(Notice("power_uncertain", message))
    if (profile == failed).any():
        warnings.append(Notice("profile_incomplete", "The model did not converge at some powers, which were left out."))
    curve = marks.lines(table, Axis("power", "Power"), Axis("deviance", "Deviance"))
    plot = layer(
        curve, marks.reference_line(y=ceiling), title="The fit at each power; the interval lies under the line"
    )
    statistics = {"power": best, "power_lower": ends[0], "power_upper": ends[1]}
    notes = ["Standard errors hold the power at its estimate."]
    return ChosenPower(best, statistics, True, {"profile": table}, {"profile": plot}, warnings, notes)


def deviance_of(counts: Vector, fitted: Vector) -> float:
    return float(2 * special.kl_div(counts, fitted).sum())


def goodness_of_fit(counts: Vector, fitted: Vector, df: int) -> tuple[dict[str, float], list[Notice]]:
    """For a multinomial table, with `df` left over."""
    deviance, total, is_used = deviance_of(counts, fitted), counts.sum(), fitted > 0
    value = special.gammaln(total + 1) + np.sum(special.xlogy(counts, fitted / total) - special.gammaln(counts + 1))
    edf = counts.size - 1 - df
    statistics = {
        "n": int(total),
        "deviance": deviance,
        "pearson": float(np.sum(np.square(counts - fitted)[is_used] / fitted[is_used])),
        "df": df,
        "p_value": special.chdtrc(df, deviance) if df > 0 else np.nan,
        **information_criteria(value, edf, total),
    }
    message = "Over a fifth of the cells expect under 5 counts, so the test of fit is only approximate."
    return statistics, [Notice("sparse_table", message)] if np.mean(fitted[is_used] < 5) > 0.2 else []
