"""The semi-Markov reliability model of Makrides, Karagrigoriou and Barbu (2019).

The potential time in state i before j has the distribution F(t)^a_ij, and the longest wins. A stay then has the
distribution F^a_i, with a_i the sum over j, and ends in j with probability a_ij / a_i however long it was.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import optimize

from core.arrays import Indices, Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError, blaming, suggestion
from core.formula.frame import ModelFrame
from core.models.multistate.histories import MOST_STATES, Histories, HistoryColumns, named
from core.models.multistate.probabilities import StateSpace, by_magnitude, interpolated
from core.models.regression.censored.spells import SurvivalReader
from core.models.regression.response_model import LevelName
from core.models.survival.curves import log_interval
from core.models.survival.grouped import CurvesFit, CurvesSpec, Times
from core.numerics.criteria import information_criteria
from core.numerics.special import log_one_minus_exp
from core.numerics.wald import probability_interval
from core.plots import marks
from core.plots.compose import stack
from core.plots.fields import Axis
from core.progress import Run
from core.result import Result, VegaLite, tidy
from core.spec import ColumnName, Source

MAKRIDES = Source(
    "A. Makrides, A. Karagrigoriou and V. S. Barbu",
    "Semi-Markov processes in reliability: theory and applications",
    2019,
)
_CELLS_A_STAY, _FEWEST_CELLS, _MOST_CELLS = 25, 300, 1500
_NUDGE, _PLOTTED_TIMES = 1e-5, 60


class SemiMarkovSpec(HistoryColumns, CurvesSpec):
    """A system whose stays have the distribution F(t)^a, with its transition, renewal and reliability functions."""

    title = "Semi-Markov reliability model"
    sources = (MAKRIDES,)
    departures = (
        "Only the class that is closed under maxima is fitted, as in the paper. Its errors come from the observed "
        "information, where the paper simulates them.",
    )

    kind: Literal["semi_markov"]
    sojourn: Literal["power", "exponentiated_exponential", "extreme_value"] = "power"
    """F(t): t / scale, 1 - exp(-t / scale), or exp(-exp(-t / scale))."""
    scale: Annotated[float, Field(gt=0)]
    began_earlier: ColumnName | None = None
    """1 for a first spell whose stay was already under way, so that its length is only a lower bound."""
    times: Times | None = None
    """At which to give the functions; by default, 20 times over five mean stays."""
    failed: Annotated[list[LevelName], Field(min_length=1, max_length=MOST_STATES)] | None = None
    """The states in which the system is down, for its reliability and availability."""

    def check(self, schema: Schema) -> None:
        self.check_columns(schema)
        if self.began_earlier:
            with blaming("began_earlier"):
                schema.use_number(self.began_earlier)

    def fit(self, data: Data, run: Run) -> Result:
        frame = ModelFrame(data, map(named, filter(None, [*self.structure.values(), self.began_earlier])))
        histories = self.histories(frame)
        transitions, states = histories.transitions(), histories.states
        sources, targets = (np.ascontiguousarray(part) for part in np.array(list(transitions.values())).T)
        ends, lengths, is_whole = self._stays(frame, histories)
        counts, depths = histories.counts()[sources, targets], self._depth(lengths)
        logs, covariance, value = np.zeros(len(counts)), np.zeros((len(counts), len(counts))), 0.0
        for state in np.unique(sources):
            own, stays = np.flatnonzero(sources == state), histories.source[ends] == state
            if not is_whole[stays].any():
                raise InputError(
                    f"No stay in '{states[state]}' is seen from start to end, so its length has no estimate."
                )
            total, information, fit = _fit_exponent(depths[stays & is_whole], depths[stays & ~is_whole])
            logs[own] = np.log(total * (shares := counts[own] / counts[own].sum()))
            covariance[np.ix_(own, own)] = 1 / information - 1 / counts[own].sum() + np.diag(1 / counts[own])
            value += fit + counts[own] @ np.log(shares) + self._log_slope(lengths[stays & is_whole]).sum()
        system = _System(
            self,
            StateSpace(len(states), sources, targets),
            states,
            logs,
            np.linalg.cholesky(covariance),
            float(lengths.mean()),
        )
        estimates = log_interval(np.exp(logs), np.exp(logs) * np.sqrt(covariance.diagonal()), run.level, np.inf)
        shares = np.exp(logs) / np.bincount(sources, np.exp(logs))[sources]
        errors = np.sqrt(np.maximum(shares * (1 - shares), 0) / np.bincount(sources, counts)[sources])
        band = probability_interval(shares, errors, run.level)
        names = {"from": [states[at] for at in sources], "to": [states[at] for at in targets]}
        tables = {
            "coefficients": tidy(parameter=list(transitions), term="a", **estimates),
            "transitions": tidy(**names, events=counts, probability=band.pop("estimate"), **band),
            **system.tables(np.unique(self.times or np.linspace(0.25, 5, 20) * lengths.mean()), run),
        }
        statistics = {
            "n": len(frame),
            "n_dropped": frame.n_dropped,
            **information_criteria(value, len(logs), len(frame)),
        }
        fitted = CurvesFit(self, ("transition_function",))
        return Result(statistics, tables, frame.warnings, likelihood_type="full", fitted=fitted)

    def plot(self, name: str, data: Data, run: Run) -> VegaLite:
        """On a grid of its own, as the requested times may be too few to show a curve."""
        last = max(self.times or self.fit(data, run).tables[name]["time"].to_list())
        table = (
            self.model_copy(update={"times": np.linspace(0, last, _PLOTTED_TIMES).tolist()}).fit(data, run).tables[name]
        )
        axes, band = (Axis("time", "Time"), Axis("estimate", "Probability")), ("lower", "upper")
        parts = table.partition_by("from", as_dict=True).items()
        return stack(
            [
                marks.lines(own, *axes, band=band, group=Axis("to", "State"), title=f"From {key}")
                for (key,), own in parts
            ]
        )

    def _stays(self, frame: ModelFrame, histories: Histories) -> tuple[Indices, Vector, Indices]:
        """Each stay's last spell, its length, and whether that is known exactly."""
        earlier, later = histories.pairs
        ends = np.setdiff1d(np.arange(len(frame)), earlier[histories.continues[later]])
        lengths, is_whole = histories.stop - histories.entry, histories.target >= 0
        if self.began_earlier:
            is_whole &= (
                SurvivalReader(named(self.stop), named(self.began_earlier)).read_causes(frame)[histories.stays] == 0
            )
        if self.sojourn == "power":
            is_allowed = (lengths < self.scale) | (is_whole & (lengths == self.scale))
            frame.data.require(
                is_allowed, f"For the power distribution, a stay must be shorter than the scale {self.scale:g}", lengths
            )
        frame.data.require(lengths < 500 * self.scale, "A stay must be shorter than 500 times the 'scale'", lengths)
        return ends, lengths[ends], is_whole[ends]

    def _depth(self, times: Vector) -> Vector:
        """-log F(t)."""
        scaled = times / self.scale
        with np.errstate(divide="ignore"):
            if self.sojourn == "power":
                return np.asarray(np.maximum(-np.log(scaled), 0))
            return np.asarray(np.exp(-scaled) if self.sojourn == "extreme_value" else -log_one_minus_exp(-scaled))

    def _log_slope(self, times: Vector) -> Vector:
        """log(f / F)."""
        if self.sojourn == "power":
            return np.asarray(-np.log(times))
        return np.asarray(
            -times / self.scale - np.log(self.scale) + self._depth(times) * (self.sojourn != "extreme_value")
        )

    def stay_hazards(self, exponents: Vector, times: Vector) -> Matrix:
        """The cumulative hazard of leaving, for each exponent. It grows without end once no stay can last."""
        with np.errstate(divide="ignore"):
            totals = -log_one_minus_exp(-exponents[:, None] * self._depth(times))
        return np.where(times > 0, np.where(totals < 700, totals, 700 + 50 * np.arange(len(times))), 0)


def _fit_exponent(whole: Vector, censored: Vector) -> tuple[float, float, float]:
    """The estimate of a, the information on log(a), and the log-likelihood; from the stays' values of -log F."""

    def ratios(exponent: float) -> Vector:
        scaled = np.minimum(exponent * censored, 700)
        return np.asarray(scaled / np.expm1(scaled))

    if whole.sum() <= 0:
        raise InputError("Every whole stay in a state is as long as the 'scale'. Raise it.", field="scale")
    low, high = np.log(np.array([len(whole) / 2, 2 * (len(whole) + len(censored))]) / whole.sum())
    exponent = float(
        np.exp(optimize.brentq(lambda at: len(whole) - np.exp(at) * whole.sum() + ratios(np.exp(at)).sum(), low, high))
    )
    information = len(whole) + float(ratios(exponent) @ (ratios(exponent) + np.minimum(exponent * censored, 700)))
    value = len(whole) * np.log(exponent) - exponent * whole.sum() + log_one_minus_exp(-exponent * censored).sum()
    return exponent, information, float(value)


@dataclass(frozen=True, eq=False)
class _System:
    spec: SemiMarkovSpec
    space: StateSpace
    states: list[str]
    logs: Vector
    root: Matrix
    """Of the covariance of the logarithms of the exponents."""
    mean_stay: float

    def tables(self, times: Vector, run: Run) -> dict[str, pl.DataFrame]:
        if unknown := [name for name in self.spec.failed or [] if name not in self.states]:
            raise InputError(f"There is no state '{unknown[0]}'. {suggestion(unknown[0], self.states)}", field="failed")
        if times[-1] > (latest := self.mean_stay * _MOST_CELLS / 10):
            raise InputError(f"The times may reach {latest:g}, which is {_MOST_CELLS // 10} mean stays.", field="times")
        centre, variances = self._functions(self.logs, times), 0.0
        for at, direction in enumerate(self.root.T):
            run.progress(at / len(self.root), "renewal equations")
            variances += np.square((self._functions(self.logs + _NUDGE * direction, times) - centre) / _NUDGE)
        errors, size = np.sqrt(variances), len(self.states)
        time, source, target = np.unravel_index(np.arange(centre[0].size), centre[0].shape)
        labels = {"from": np.array(self.states)[source], "to": np.array(self.states)[target], "time": times[time]}
        tables = {
            "transition_function": tidy(
                **labels, **probability_interval(centre[0].ravel(), errors[0].ravel(), run.level)
            ),
            "renewal_function": tidy(**labels, **log_interval(centre[1].ravel(), errors[1].ravel(), run.level, np.inf)),
        }
        for column, name in enumerate(("availability", "reliability") if self.spec.failed else ()):
            band = probability_interval(centre[2, :, :, column].ravel(), errors[2, :, :, column].ravel(), run.level)
            tables[name] = tidy(**{key: labels[key][::size] for key in ("from", "time")}, **band)
        return tables

    def _functions(self, logs: Vector, times: Vector) -> Matrix:
        """P, the renewal function, and a matrix whose first two columns are the availability and the reliability."""
        sources, is_up = self.space.sources, ~np.isin(self.states, self.spec.failed or [])
        totals, found = np.bincount(sources, np.exp(logs))[sources], []
        for span, positions in by_magnitude(times):
            cells = int(np.clip(_CELLS_A_STAY * span / self.mean_stay, _FEWEST_CELLS, _MOST_CELLS))
            cumulative = (np.exp(logs) / totals)[:, None] * self.spec.stay_hazards(
                totals, np.linspace(0, span, 2 * cells + 1)
            )
            occupied, entered = self.space.renewal(cumulative[:, None], reset=True)
            working = np.zeros_like(occupied)
            if self.spec.failed and len(self.states) > 1:
                unrepaired = self.space.renewal((cumulative * is_up[sources, None])[:, None], reset=True)[0]
                working[:, :, 0], working[:, :, 1] = occupied @ is_up, unrepaired @ is_up
            found.append(np.array([interpolated(each, positions) for each in (occupied, entered, working)]))
        return np.concatenate(found, axis=1)
