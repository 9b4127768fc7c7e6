"""Which pairs each event is compared with, and their statistics and covariates, as rows for a regression."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from core.arrays import Indices
from core.data import Data
from core.errors import InputError, blaming
from core.formula.frame import ModelFrame
from core.formula.parser import parse_formula
from core.formula.tree import Name
from core.models.multistate.hazard_model import with_terms
from core.models.relational.choices import EVENT, IS_CASE
from core.models.relational.network import NODE, CovariateTable, Network
from core.models.relational.sampling import RiskSampler, Stratum
from core.models.relational.statistics import Dyads, Statistic, with_statistics_named
from core.progress import Run
from core.result import Notice
from core.spec import ColumnName, DatasetName, FormulaText, Spec
from core.terms.requests import PredictorRequest

_MOST_CELLS, _CELLS_BESIDE_COLUMNS = 120_000_000, 10
_ROWS_BY_DEFAULT, _MOST_DEFAULT_CONTROLS, _MOST_DENSE_ACTORS = 200_000, 10, 300
SIDES = ("sender", "receiver")
_VIEWS: dict[str, list[tuple[int, ...]]] = {
    "nodes": [(0,), (1,)],
    "senders": [(0,)],
    "receivers": [(1,)],
    "pairs": [(0, 1)],
    "globals": [()],
}


class EventNetwork(Spec):
    formula: FormulaText = Field(examples=['~ inertia + reciprocity("decay", 7) + distance + (1|sender)'])
    """Network statistics, the tables' columns, and the columns of time, sender and receiver."""
    time: ColumnName = "time"
    sender: ColumnName = "sender"
    receiver: ColumnName = "receiver"
    modes: Literal[1, 2] = 1
    """With 2, senders and receivers are different sets."""
    nodes: DatasetName | None = None
    """For one mode: every actor, in a column `node`. Its column x is `sender_x` and `receiver_x` in the formula."""
    senders: DatasetName | None = None
    """As `nodes`, for two modes."""
    receivers: DatasetName | None = None
    pairs: DatasetName | None = None
    """Covariates by sender and receiver. In any table, a column of times makes rows hold from then on."""
    pair_default: float | None = None
    """The value of numeric covariates for pairs that `pairs` leaves out."""
    globals: DatasetName | None = None
    """Covariates by time, which all pairs share."""
    controls: Annotated[int, Field(ge=1, le=1000)] | Literal["all"] | None = None
    """For each event. By default all pairs if that makes at most 200,000 rows, and else from 1 to 10."""
    self_events: bool = False
    """For one mode: whether an actor may be its own receiver."""
    repeats: bool = True
    """False if a pair is no longer at risk after its event."""
    stratify: Stratum = None
    """Compare each event only with pairs of the same sender, or receiver."""
    baseline: Literal["smooth", "constant"] | None = None
    """With terms that all pairs share, the baseline rate must be modelled too; by default as a smooth of time."""

    def risk_sets(
        self, data: Data, run: Run, *, with_actors: bool = False
    ) -> tuple[Data, PredictorRequest, ModelFrame, list[str]]:
        """A row for each event and control, numbered by its event's row; the terms; the events; and notes."""
        events = ModelFrame(data, [Name(name, backticked=True) for name in (self.time, self.sender, self.receiver)])
        events.require_rows()
        network, order = self._network(events)
        covariates = self._covariates({name: table.columns for name, table in data.extra.items()})
        request, statistics, is_shifted = self._terms(covariates)
        used = dict.fromkeys(node.name for each in request.variables for node in each.walk() if isinstance(node, Name))
        seed = int(run.generator(0).integers(2**62)) if is_shifted else None
        sampler = RiskSampler(network, self.modes == 2 or self.self_events, self.repeats, self.stratify, seed)
        n_controls = self._n_controls(sampler, request, len(used))
        dyads, sets, is_case = sampler.risk_sets(n_controls, run.generator(1))
        if not len(sets):
            raise InputError(f"No other pair of '{self.sender}' and '{self.receiver}' is at risk at any event.")
        if alone := len(events) - int(is_case.sum()):
            events.warnings.append(
                Notice("no_controls", f"{alone:,} events had no other pair at risk, and add nothing.")
            )
        columns = {EVENT: pl.Series(sets), IS_CASE: pl.Series(is_case), self.time: pl.Series(dyads.times)}
        for name, labels, codes in zip((self.sender, self.receiver), network.labels, dyads.actors, strict=True):
            if with_actors or name in used:
                columns[name] = pl.Series(labels, dtype=pl.Enum(labels)).gather(codes)
        columns |= self._looked_up(
            data, network, dyads, {name: covariates[name] for name in used if name in covariates}
        )
        by_time = np.argsort(dyads.times) if is_shifted else None
        asked = dyads if by_time is None else dyads.take(by_time)
        for at, (name, statistic) in enumerate(statistics.items()):
            run.progress(at / len(statistics), "network statistics")
            values = statistic.values(network.events, asked, network.size)
            if by_time is not None:
                values[by_time] = values.copy()
            columns[name] = pl.Series(values)
        notes = [f"Controls for each event: {n_controls or 'all the pairs at risk'}."]
        notes += ["Pairs are shifted in time, so that terms which they all share can be estimated."] * is_shifted
        return Data(pl.DataFrame(columns), data.extra, events.data.rows[order[sets]]), request, events, notes

    @property
    def _keys(self) -> dict[str, list[str]]:
        """For each table that is given, its columns of actors."""
        keys = {
            "nodes": [NODE],
            "senders": [NODE],
            "receivers": [NODE],
            "pairs": [self.sender, self.receiver],
            "globals": [],
        }
        return {field: own for field, own in keys.items() if getattr(self, field)}

    def _covariates(self, tables: dict[str, list[str]]) -> dict[str, tuple[str, tuple[int, ...], str]]:
        """By its name in a formula, each covariate's table, the sides of a pair that find its row, and its column."""
        found: dict[str, tuple[str, tuple[int, ...], str]] = {}
        for field, keys in self._keys.items():
            for column in tables[getattr(self, field)]:
                for sides in _VIEWS[field] if column not in (*keys, self.time) else ():
                    name = f"{SIDES[sides[0]]}_{column}" if len(sides) == 1 else column
                    if name in found or name in (self.time, self.sender, self.receiver):
                        raise InputError(f"Two tables would give a column '{name}'. Rename one.", field=field)
                    found[name] = field, sides, column
        return found

    def _terms(
        self, covariates: dict[str, tuple[str, tuple[int, ...], str]]
    ) -> tuple[PredictorRequest, dict[str, Statistic], bool]:
        """The terms, their statistics, and whether some are the same for all pairs, which needs shifts."""
        formula = parse_formula(self.formula)
        if formula.response is not None:
            raise InputError("The formula has no response. Write it like '~ inertia + x'.")
        right, statistics = with_statistics_named(formula.right)
        if clash := [name for name in statistics if name in covariates]:
            raise InputError(f"'{clash[0]}' is both a statistic and a covariate. Rename the column.")
        request, shared = (
            PredictorRequest(right),
            {self.time, *(name for name, each in covariates.items() if not each[1])},
        )
        terms = [*request.parametric.interactions, *(each.variables for each in request.special)]
        names = [
            {node.name for each in term for node in each.walk() if isinstance(node, Name)} - {"pi"} for term in terms
        ]
        is_shifted = any(own and own <= shared for own in names)
        if is_shifted and self.baseline != "constant" and {self.time} not in names:
            request = PredictorRequest(with_terms(right, f"s(`{self.time}`, k=10)"))
        return request, statistics, is_shifted

    def _network(self, events: ModelFrame) -> tuple[Network, Indices]:
        tables = [
            events.data.extra[name] if name else None
            for name in (self.nodes or self.senders, self.nodes or self.receivers)
        ]
        network, order = Network.read(events, self.time, (self.sender, self.receiver), tables, two_mode=self.modes == 2)
        ordered, (senders, receivers) = Data(events.data.frame, selected=events.data.rows[order]), network.events.actors
        if self.modes == 1 and not self.self_events:
            ordered.require(
                senders != receivers, f"Without 'self_events', '{self.sender}' must differ from '{self.receiver}'"
            )
        if not self.repeats:
            is_first = pl.Series(network.events.keys(network.size)).is_first_distinct().to_numpy()
            ordered.require(is_first, f"Without 'repeats', a '{self.sender}' and '{self.receiver}' must have one event")
        return network, order

    def _n_controls(self, sampler: RiskSampler, request: PredictorRequest, n_columns: int) -> int | None:
        """None for all."""
        count, size, controls = len(sampler.network.events), sampler.shape[0] * sampler.shape[1], self.controls
        if controls is None:
            is_sparse = any(each.is_mixed for each in request.special) and sampler.network.size > _MOST_DENSE_ACTORS
            sampled = 1 if is_sparse else min(_MOST_DEFAULT_CONTROLS, max(1, _ROWS_BY_DEFAULT // count - 1))
            controls = "all" if count * size <= _ROWS_BY_DEFAULT and not is_sparse else sampled
        n_controls = None if controls == "all" or controls >= size else controls
        width = n_columns + _CELLS_BESIDE_COLUMNS + 4 * len(request.special)
        if (n_rows := count * (1 + (n_controls or size))) * width > _MOST_CELLS:
            message = f"The risk sets need {n_rows:,} rows; the limit is {_MOST_CELLS // width:,}. Use fewer controls."
            raise InputError(message, field="controls", code="too_large")
        return n_controls

    def _looked_up(
        self, data: Data, network: Network, dyads: Dyads, covariates: dict[str, tuple[str, tuple[int, ...], str]]
    ) -> dict[str, pl.Series]:
        columns, found = {}, {}
        for name, (field, sides, column) in covariates.items():
            keys = {key: network.labels[side] for key, side in zip(self._keys[field], sides, strict=True)}
            table = CovariateTable(getattr(self, field), data.extra[getattr(self, field)], keys, self.time)
            default = self.pair_default if field == "pairs" else None
            with blaming(field):
                if (field, sides) not in found:
                    found[field, sides] = table.rows(dyads.actors[list(sides)], dyads.times, required=default is None)
                columns[name] = table.values(column, found[field, sides], default)
        return columns
