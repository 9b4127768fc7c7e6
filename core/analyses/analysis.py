"""What makes a kind of analysis, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import polars as pl

from core.data import Data, Schema
from core.errors import InputError, blaming
from core.models.kind import ModelSpec
from core.progress import Run
from core.result import Capability, Check, Fitted, LikelihoodType, Result
from core.spec import Source, Spec


@dataclass(frozen=True, eq=False)
class FitSummary:
    """What is known of a finished fit without loading it."""

    id: str
    label: str
    """Its name, else its formula, else its kind."""
    model: ModelSpec
    statistics: Mapping[str, float | None]
    likelihood_type: LikelihoodType | None
    capabilities: frozenset[str]
    prediction_types: Sequence[str]
    tables: Sequence[str]


@dataclass(frozen=True, eq=False)
class FinishedFit(FitSummary):
    fitted: Fitted
    """A plain `Fitted`, which can do nothing, for a kind that keeps none."""
    data: Data
    """The fit's rows, after its subset, with its columns and those that the analysis used in `check`."""
    table: Callable[[str], pl.DataFrame]
    """One of `tables`, by name."""
    run: Run
    """The fit's own seed and level."""
    new_rows: Data | None = None
    """The rows of the analysis's `other_dataset`."""
    checks: Sequence[Check] = ()

    @classmethod
    def of(cls, model: ModelSpec, result: Result, data: Data, run: Run | None = None, name: str | None = None) -> Self:
        """From a result in memory. `data` are the rows that it was fitted to."""
        fitted, run = result.fitted or Fitted(), run or Run()

        def table(name: str) -> pl.DataFrame:
            return result.tables[name] if name in result.tables else fitted.table(name, data, run)

        label, tables = label_of(model, name), [*result.tables, *fitted.deferred_tables]
        abilities = (frozenset(fitted.capabilities), fitted.prediction_types, tables)
        summary = (label, label, model, result.statistics, result.likelihood_type, *abilities)
        return cls(*summary, fitted, data, table, run, checks=result.checks)


def label_of(model: ModelSpec, name: str | None) -> str:
    return name or str(getattr(model, "formula", None) or model.kind)


class AnalysisSpec(Spec):
    """A subclass has a required field `kind: Literal["its_name"]`, and its docstring describes it to users.

    A quick analysis needs only `combine`. One with replicates also has `plan` and `run_chunk`: its chunks run on
    any workers in any order, so a replicate's random numbers must come from `run.generator(its index)` alone.
    """

    if TYPE_CHECKING:
        kind: str

    title: ClassVar[str]
    sources: ClassVar[tuple[Source, ...]]
    departures: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[frozenset[Capability]] = frozenset()
    n_fits: ClassVar[tuple[int, int]] = (1, 1)
    """The fewest and the most."""

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return cls.needs <= fit.capabilities

    @property
    def n_replicates(self) -> int:
        """The refits that it makes of each fit, which the service limits."""
        return 0

    @property
    def other_dataset(self) -> str | None:
        """The id of a further dataset to load, as each fit's `new_rows`."""
        return None

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        """Refuse what the summaries can show to be wrong, and `use` each further column of a fit's dataset."""

    def plan(self, fits: Sequence[FinishedFit], run: Run) -> Sequence[range]:
        """The replicates' indices, in chunks that become child jobs. See `replicates.chunked`."""
        return ()

    def run_chunk(self, fits: Sequence[FinishedFit], chunk: range, run: Run) -> pl.DataFrame:
        """Any rows that `combine` needs. See `replicates.each_replicate`."""
        raise InputError(f"The analysis '{self.kind}' has no replicates.")

    @abstractmethod
    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        """`replicates` holds the chunks' rows in order, and is empty without chunks."""


def joined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Tables one under another. A column that one lacks is null there."""
    return pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame()


def beside(labels: Sequence[pl.Series], table: pl.DataFrame) -> pl.DataFrame:
    """`table` after columns that are named by the user's data. One whose name is taken gets an underscore."""
    for column in reversed(labels):
        name = column.name
        while name in table:
            name += "_"
        table = pl.DataFrame([column.alias(name), *table])
    return table


def use_as_time(schema: Schema, name: str | None) -> None:
    """For a field `time`, which holds numbers, dates or ordered levels."""
    with blaming("time"):
        if name and (column := schema.use(name)).type == "category" and not column.order:
            raise InputError(f"The levels of '{name}' have no stored order, so they cannot be a time.")
