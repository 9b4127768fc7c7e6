"""A joint model's tables and statistics."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
from scipy import linalg

from core.arrays import Matrix, Vector
from core.estimators.laplace import Point
from core.formula.tree import Name
from core.models.joint.fitted import JointFit
from core.models.joint.markers import Marker
from core.numerics.criteria import information_criteria
from core.numerics.wald import interval, ratio_columns, wald_columns
from core.plots.fields import Axis
from core.plots.marks import lines
from core.progress import Run
from core.result import Check, Notice, Result, tidy
from core.terms.fixed import INTERCEPT
from core.terms.parametric import Parametric

_Labels = list[tuple[str, str, str]]
_EVENTS_FOR_EACH_COEFFICIENT = 5


def joint_result(fit: JointFit, point: Point, counts: Mapping[str, int], warnings: list[Notice], run: Run) -> Result:
    structure, (rows, columns, values) = fit.structure, point.prior.precision
    edf, log_likelihood = structure.size - float(values @ fit.covariance[rows, columns]), point.mode.value
    statistics = {**counts, "log_likelihood": log_likelihood, "edf": edf}
    statistics |= information_criteria(log_likelihood, edf, counts["n_subjects"])
    baseline = _baseline_table(fit, run.level)
    tables = {
        "coefficients": _coefficient_table(fit, run.level),
        **_variance_tables(fit, run.level),
        "baseline_hazard": baseline,
    }
    if len(effects := _effect_table(fit, run.level)):
        tables["effects"] = effects
    label = Axis("estimate", "Baseline hazard", log=True)
    plot = lines(baseline, "time", label, band=("lower", "upper"), group="response", title="Baseline hazards")
    checks = [Check("convergence", "ok", "The fit converged."), _event_check(fit, counts["n_events"])]
    return Result(
        statistics,
        tables,
        warnings,
        likelihood_type="marginal",
        checks=checks,
        plots={"baseline_hazard": plot},
        fitted=fit,
    )


def _event_check(fit: JointFit, n_events: int) -> Check:
    terminal = [each for each in fit.structure.hazards if not each.is_recurrent]
    count = sum(each.covariates.transform.size + len(fit.structure.feature_names) for each in terminal)
    ratio, message = n_events / max(count, 1), f"There are {n_events:,} events for {count} coefficients of the hazards."
    if ratio >= _EVENTS_FOR_EACH_COEFFICIENT:
        return Check("events_per_coefficient", "ok", message, ratio)
    return Check("events_per_coefficient", "warning", f"{message} Estimates may be biased; use fewer terms.", ratio)


def _with_errors(fit: JointFit, quantity: Callable[[Vector], Vector]) -> tuple[Vector, Vector]:
    estimate, slopes = fit.linearised(quantity)
    return estimate, np.sqrt(np.square(slopes).sum(axis=0))


def _in_user_units(block: Parametric, coefficients: Vector) -> dict[str, float]:
    return dict(zip(block.names, np.where(block.kept, block.to_user(coefficients), np.nan), strict=True))


def _coefficients(fit: JointFit, parameters: Vector) -> dict[tuple[str, str, str], float]:
    """By response, parameter and term."""
    structure, found = fit.structure, dict[tuple[str, str, str], float]()
    for marker, places in zip(structure.markers, structure.places[0], strict=True):
        found |= {
            (marker.name, "mu", name): each
            for name, each in _in_user_units(marker.block, parameters[places.fixed]).items()
        }
        further = zip(marker.family.parameters[1:], parameters[places.further], strict=True)
        found |= {(marker.name, parameter.name, INTERCEPT): each for parameter, each in further}
    frailty_sd = parameters[structure.places[1][-1].frailty]
    for hazard, own in zip(structure.hazards, structure.places[1], strict=True):
        covariates, baseline = np.split(parameters[own.own], [-hazard.baseline.size])
        named = _in_user_units(hazard.block, covariates)
        found |= {(hazard.name, "hazard", name): each for name, each in named.items() if name != INTERCEPT}
        associations = dict(zip(structure.feature_names, parameters[own.associations], strict=True))
        if structure.has_frailty and not hazard.is_recurrent:
            associations["frailty"] = float((parameters[own.frailty] / frailty_sd)[0])
        found |= {(hazard.name, "association", name): each for name, each in associations.items()}
        if hazard.baseline.spline is None:
            found |= {
                (hazard.name, "baseline", INTERCEPT): baseline[0],
                (hazard.name, "baseline", "log(time)"): baseline[1],
            }
    return found


def _labelled(labels: _Labels, names: tuple[str, str, str]) -> dict[str, list[str]]:
    return {name: [label[at] for label in labels] for at, name in enumerate(names)}


def _coefficient_table(fit: JointFit, level: float) -> pl.DataFrame:
    labels = list(_coefficients(fit, fit.parameters))
    columns = wald_columns(*_with_errors(fit, lambda at: np.array(list(_coefficients(fit, at).values()))), level)
    kinds = ["hazard" if parameter in ("hazard", "association") else None for _, parameter, _ in labels]
    return tidy(**_labelled(labels, ("response", "parameter", "term")), **columns, **ratio_columns(columns, kinds))


def _steady_columns(marker: Marker, time: str) -> tuple[list[str], set[str]]:
    """The coefficients that shift the whole trajectory by a constant, and those whose effect is not so simple."""
    reads = [
        {each.name for variable in term.variables for each in variable.node.walk() if isinstance(each, Name)}
        for term in marker.block.terms
    ]
    with_time = {name for names in reads if time in names for name in names}
    is_linear = all(
        each.scale == "link" or marker.family.model_links[0].name == "identity" for each in marker.asked.associations
    )
    steady = [
        name
        for term, names in zip(marker.block.terms, reads, strict=True)
        if names and not names & with_time and is_linear
        for name in term.names
    ]
    return steady, set(marker.block.names).difference(steady)


def _effects(fit: JointFit, parameters: Vector) -> dict[tuple[str, str, str], float]:
    """A covariate's effect on a log hazard: its own coefficient, and association times its effect on each marker."""
    structure, coefficients, found = fit.structure, _coefficients(fit, parameters), dict[tuple[str, str, str], float]()
    columns = [_steady_columns(marker, structure.time) for marker in structure.markers if marker.asked.associations]
    names = [name for steady, _ in columns for name in steady if not any(name in unsteady for _, unsteady in columns)]
    for hazard in structure.hazards:
        for name in dict.fromkeys(names):
            direct = coefficients.get((hazard.name, "hazard", name), 0.0)
            indirect = sum(
                coefficients[hazard.name, "association", marker.feature_names(each)[0]]
                * coefficients.get((marker.name, "mu", name), 0.0)
                for marker in structure.markers
                for each in marker.asked.associations
                if each.form in ("value", "mean")
            )
            found |= {
                (hazard.name, name, "direct"): direct,
                (hazard.name, name, "indirect"): indirect,
                (hazard.name, name, "total"): direct + indirect,
            }
    return found


def _effect_table(fit: JointFit, level: float) -> pl.DataFrame:
    if not (labels := list(_effects(fit, fit.parameters))):
        return pl.DataFrame()
    columns = wald_columns(*_with_errors(fit, lambda at: np.array(list(_effects(fit, at).values()), float)), level)
    return tidy(**_labelled(labels, ("response", "term", "effect")), **columns, **ratio_columns(columns, "hazard"))


def _variance_tables(fit: JointFit, level: float) -> dict[str, pl.DataFrame]:
    structure = fit.structure
    basis, (later, earlier) = linalg.block_diag(*(each.basis for each in structure.markers)), structure.root_entries
    later, earlier = later[later != earlier], earlier[later != earlier]

    def covariance(parameters: Vector) -> Matrix:
        return np.asarray((root := basis @ structure.root(parameters)) @ root.T)

    def log_sd(parameters: Vector) -> Vector:
        return np.log([*covariance(parameters).diagonal(), *parameters[structure.places[1][-1].frailty] ** 2]) / 2

    def fisher(parameters: Vector) -> Vector:
        sd = np.exp(log_sd(parameters))
        return np.asarray(
            np.arctanh(np.clip(covariance(parameters)[later, earlier] / (sd[later] * sd[earlier]), -1, 1))
        )

    labels = [(each.name, "mu", name) for each in structure.markers for name in each.effect_names]
    labels += [("recurrent", "hazard", "frailty")] * structure.has_frailty
    with np.errstate(all="ignore"):
        sd, rho = (interval(*_with_errors(fit, each), level) for each in (log_sd, fisher))
        spread = {
            name: np.exp(sd[source]) for name, source in (("sd", "estimate"), ("lower", "lower"), ("upper", "upper"))
        }
    tables = {
        "variance_components": tidy(
            **_labelled(labels, ("response", "parameter", "term")), group=structure.subject, **spread
        )
    }
    if len(later):
        first = _labelled([labels[at] for at in earlier], ("response", "parameter", "term"))
        second = _labelled([labels[at] for at in later], ("other_response", "other_parameter", "other"))
        ends = {name: np.tanh(rho[name]) for name in ("lower", "upper")}
        tables["correlations"] = tidy(
            **first, group=structure.subject, **second, correlation=np.tanh(rho["estimate"]), **ends
        )
    return tables


def _baseline_table(fit: JointFit, level: float) -> pl.DataFrame:
    """With every covariate and feature at zero."""
    structure, tables = fit.structure, []
    for hazard, places in zip(structure.hazards, structure.places[1], strict=True):
        spline, own = hazard.baseline.spline, places.own[-hazard.baseline.size :]
        low, high = (
            (structure.first_entry, structure.span)
            if spline is None
            else spline.knots[[spline.degree, -spline.degree - 1]]
        )
        times = np.linspace(max(low, 0), high, 51)[1:]
        columns = hazard.baseline.columns(times)
        std_error = np.sqrt(np.einsum("na,ab,nb->n", columns, fit.covariance[np.ix_(own, own)], columns))
        log_hazard = interval(columns @ fit.parameters[own], std_error, level)
        with np.errstate(over="ignore"):
            tables.append(
                tidy(
                    response=hazard.name,
                    time=times,
                    **{name: np.exp(log_hazard[name]) for name in ("estimate", "lower", "upper")},
                )
            )
    return pl.concat(tables)
