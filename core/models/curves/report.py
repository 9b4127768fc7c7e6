"""The tables and warnings of a fitted curve."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from core.arrays import Vector
from core.errors import quoted
from core.formula.frame import ModelFrame
from core.models.curves.checks import curve_checks
from core.models.curves.expression import CurveExpression
from core.models.curves.fitted import NonlinearFit, inputs_of
from core.models.curves.inverse import invert
from core.models.curves.least_squares import Solution
from core.models.curves.library import POSITIVE, NamedCurve
from core.numerics.criteria import information_criteria
from core.numerics.wald import interval, wald_columns
from core.progress import Run
from core.result import Notice, Result, tidy

_FLAT_UNLESS_BELOW = 0.01


@dataclass(frozen=True, eq=False)
class Wanted:
    curve: NamedCurve | None
    percentages: list[float]
    derived: dict[str, CurveExpression]
    unknowns: dict[str, Vector] | None
    replicates: int


def curve_result(
    fit: NonlinearFit, frame: ModelFrame, solution: Solution, on_bound: list[str], wanted: Wanted, run: Run
) -> Result:
    y, weights, size = frame.numbers(fit.response), fit.rows.weights_of(frame), len(fit.free)
    total = float(weights @ np.square(y - np.average(y, weights=weights))) if np.ptp(y) else 0.0
    log_likelihood = np.nan
    if solution.loss > 0:
        log_likelihood = (np.log(weights).sum() - len(y) * (np.log(2 * np.pi * solution.loss / len(y)) + 1)) / 2
    statistics = {
        "n": len(y),
        "n_dropped": frame.n_dropped,
        **information_criteria(log_likelihood, size + 1, len(y)),
        "deviance": solution.loss,
        "sigma": fit.sigma,
        "r_squared": 1 - solution.loss / total if total else np.nan,
        "iterations": solution.iterations,
    }
    tables, warnings = {"coefficients": _coefficients(fit, wanted, run.level)}, list(frame.warnings)
    parts, is_flat = [], False
    if wanted.curve:
        df = max(size - 1, 1)
        ratio = max(total - solution.loss, 0) / df / max(fit.sigma**2, 1e-300)
        statistics["flat_p_value"] = special.fdtrc(df, fit.df, ratio)
        is_flat = statistics["flat_p_value"] >= _FLAT_UNLESS_BELOW
        ec50 = _effective_doses(fit, wanted.curve, [50], run.level).select("estimate", "lower", "upper").to_numpy()[0]
        statistics["ec50"] = np.nan if is_flat else ec50[0]
        warnings += _dose_warnings(fit, frame, ec50, statistics["flat_p_value"])
        doses = _effective_doses(fit, wanted.curve, wanted.percentages, run.level)
        parts.append(doses.with_columns(pl.col(pl.Float64) * None) if is_flat else doses)
    if wanted.derived:
        estimate, error = np.array([fit.derived(quantity) for quantity in wanted.derived.values()]).T
        parts.append(tidy(term=list(wanted.derived), **interval(estimate, error, run.level, fit.df)))
    if parts:
        tables["derived"] = pl.concat(parts)
    if wanted.unknowns is not None and fit.predictor is not None:
        x = frame.numbers(fit.predictor)
        columns, notices = invert(fit, wanted.unknowns["response"], x, weights, wanted.replicates, run.level)
        tables["inverse"] = tidy(**wanted.unknowns, **columns)
        warnings += notices
    if on_bound:
        warnings.append(Notice("at_bound", f"{quoted(on_bound)} stopped at a bound, and so has no standard error."))
    if undetermined := [name for name in fit.unsure if name not in on_bound]:
        message = f"The data do not determine {quoted(undetermined)}. Add doses, or hold a parameter in `fixed`."
        warnings.append(Notice("not_identified", message))
    residuals, inputs = solution.residuals / np.sqrt(weights), inputs_of(fit.curve, frame, is_dose=False)
    checks = curve_checks(y - residuals, residuals, weights, inputs, size) if run.diagnose else []
    notes = [f"The curve is {fit.curve.node.text}."] if wanted.curve else []
    notes += ["The weights are precisions."] if fit.rows.weights else []
    return Result(statistics, tables, warnings, notes, "full", checks, fitted=fit)


def _coefficients(fit: NonlinearFit, wanted: Wanted, level: float) -> pl.DataFrame:
    names = fit.curve.parameters
    errors = dict(zip(fit.free, np.linalg.norm(fit.root, axis=1), strict=True)) | dict.fromkeys(fit.unsure, np.nan)
    estimate, error = np.array([(fit.values[name], errors.get(name, np.nan)) for name in names]).T
    columns = wald_columns(estimate, error, level, fit.df)
    if wanted.curve:
        at = np.isin(names, POSITIVE)
        logged = _exponentiated(interval(np.log(estimate[at]), error[at] / estimate[at], level, fit.df))
        columns["lower"][at], columns["upper"][at] = logged["lower"], logged["upper"]
    return tidy(parameter="mu", term=names, **columns)


def _effective_doses(fit: NonlinearFit, curve: NamedCurve, percentages: list[float], level: float) -> pl.DataFrame:
    found = [fit.derived(curve.dose_expression, q=percentage / 100) for percentage in percentages]
    estimate, error = np.reshape(found, (-1, 2)).T
    # A place that the data leave open is wherever the search happened to stop.
    columns = interval(estimate * (np.nan if curve.shape[0] in fit.unsure else 1), error, level, fit.df)
    terms = [f"ec{percentage:g}" for percentage in percentages]
    return tidy(term=terms, **(_exponentiated(columns) if curve.is_dose else columns))


def _exponentiated(columns: dict[str, Vector]) -> dict[str, Vector]:
    with np.errstate(all="ignore"):
        natural = {name: np.exp(column) for name, column in columns.items()}
        return natural | {"std_error": natural["estimate"] * columns["std_error"]}


def _dose_warnings(fit: NonlinearFit, frame: ModelFrame, ec50: Vector, flat_p_value: float) -> list[Notice]:
    """`ec50` has the estimate and the ends of its interval."""
    if flat_p_value >= _FLAT_UNLESS_BELOW:
        message = f"The curve fits no better than a flat line (p = {flat_p_value:.2g}), so it has no EC50."
        return [Notice("flat_curve", message)]
    x = frame.numbers(fit.curve.inputs[0])
    low, high = x[x > 0].min() if fit.is_dose else x.min(), x.max()
    if low <= (fit.values.get("ec50", np.nan) if np.isnan(ec50[0]) else ec50[0]) <= high:
        message = "The EC50's interval reaches beyond the doses, so the curve may not have reached a plateau."
        return [] if low <= ec50[1] and ec50[2] <= high else [Notice("ec50_uncertain", message)]
    message = f"The EC50 is not within the doses, {low:.4g} to {high:.4g}. Widen them, or hold a plateau in `fixed`."
    return [Notice("ec50_outside_doses", message)]
