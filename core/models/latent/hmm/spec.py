"""The request for a hidden Markov model."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.data import Data, Schema
from core.errors import InputError, blaming
from core.formula.evaluate import check_number
from core.models.latent.hmm.fitted import HmmFit
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.hmm.responses import ELAPSED, ChainResponse, Track
from core.models.latent.hmm.tables import chain_tables, cycle_tables, decoded_table
from core.models.latent.layout import extended
from core.models.latent.results.estimates import Estimates
from core.models.latent.results.summaries import fit_fields, parameter_table, residual_checks
from core.models.latent.spec import RegressionStatesSpec, within_response
from core.models.series.timeline import check_order
from core.models.states import StateCount
from core.progress import Run
from core.result import Result
from core.spec import ColumnName, FormulaText, Source

PERIODIC_CHAINS = Source(
    "J.-O. Koslik, C. C. Feldmann, S. Mews, R. Michels and R. Langrock",
    "Inferential tools for hidden Markov models with periodic components",
    2024,
)
SWITCHING_DIFFUSIONS = Source(
    "T. Adam, M. P. Heide-Jørgensen and S. Ditlevsen",
    "Modelling narwhal diving behaviour and responses to sound exposure using stochastic differential equations with "
    "state-switching coefficients",
    2024,
)
HIDDEN_MARKOV_MODELS = Source(
    "W. Zucchini, I. L. MacDonald and R. Langrock",
    "Hidden Markov Models for Time Series: An Introduction Using R",
    2016,
)


class HmmSpec(RegressionStatesSpec):
    """A series whose distribution switches among hidden states, which follow a Markov chain."""

    title = "Hidden Markov model"
    sources = (HIDDEN_MARKOV_MODELS, PERIODIC_CHAINS, SWITCHING_DIFFUSIONS)
    departures = (
        "The density of Adam and others prints the depth where it needs the depth's increment, which we use.",
        "Koslik and others do not print the weights of the overall dwell-time distribution. We use the probability "
        "that a stay begins at each position of the cycle.",
        "Smoothing and variance parameters maximise the restricted likelihood of the quadratic expansion at the "
        "mode, which leaves out how the information depends on them.",
    )
    noun = "state"
    logit_field = "transitions"

    kind: Literal["hmm"]
    states: StateCount
    responses: Annotated[list[ChainResponse], Field(min_length=1, max_length=50)]
    """Independent given the state."""
    transitions: FormulaText = "~ 1"
    """The terms of each move's log odds against staying. A row's values govern the move to the next step."""
    sequence: ColumnName | None = None
    """Tells independent series apart."""
    time: ColumnName | None = None
    """Orders the rows, on equal steps; skipped times are missing observations. By default each row is the next step."""
    initial: Literal["estimated", "stationary"] = "estimated"
    period: Annotated[int, Field(ge=2, le=2000)] | None = None
    """The number of steps after which the transition probabilities repeat."""
    segment: ColumnName | None = None
    """One state governs each whole segment, such as a dive, and the chain moves from segment to segment."""
    track: Track | None = None
    horizon: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many steps to forecast after each sequence."""

    @property
    def n_states(self) -> int:
        return self.states

    @property
    def structure(self) -> list[str | None]:
        return [self.sequence, self.time, self.segment, *((self.track.x, self.track.y) if self.track else ())]

    def check(self, schema: Schema) -> None:
        check_order(schema, self.time, sequence=self.sequence, segment=self.segment)
        for field in ("period", "horizon") if self.segment else ():
            if getattr(self, field):
                raise InputError(f"'{field}' counts equal steps, so it does not apply to segments.", field=field)
        varies = bool(self.logit_request(self.dot(list(schema.columns))).variables)
        if self.period and not varies:
            angle = f"2*pi*t/{self.period}"
            message = f"With a period, `transitions` needs terms that repeat, like '~ sin({angle}) + cos({angle})'."
            raise InputError(message, field="period")
        if self.initial == "stationary" and varies and not self.period:
            message = (
                "With covariates in `transitions` the chain has a stationary distribution only if it has a `period`."
            )
            raise InputError(message, field="initial")
        widened = extended(schema, self._check_track(schema))
        for at, response in enumerate(self.responses):
            if response.increments:
                with within_response(at), blaming("formula"):
                    check_number(response.node, widened)
                widened = replace(extended(widened, [response.rate, ELAPSED]), used=widened.used)
        self.check_formulas(widened, list(schema.columns))
        for name in widened.used:
            if name in schema.columns:
                schema.mention(name)

    def _check_track(self, schema: Schema) -> list[str]:
        if self.track is None:
            return []
        with blaming("track"):
            schema.use_number(self.track.x), schema.use_number(self.track.y)
            if taken := {"step", "turn"}.intersection(schema.columns):
                raise InputError(
                    f"The track derives the column '{min(taken)}', which the data already have. Rename it."
                )
        return ["step", "turn"]

    def fit(self, data: Data, run: Run) -> Result:
        layout = ChainLayout.of(self, data)
        problem = self.problem(data, layout)
        cycle = layout.cycle(problem.logits) if self.period or problem.logits.is_constant else None
        estimates = Estimates.of(self, problem, self.states, run)
        moves = np.argwhere(~np.eye(self.states, dtype=bool)) + 1
        blocks = estimates.blocks([(int(origin), f"{origin}->{target}") for origin, target in moves])
        fit = HmmFit(self, *fit_fields(estimates, blocks), layout.timeline.clock, cycle)
        tables, warnings = estimates.tables(blocks, run.level)
        tables |= {"parameters": parameter_table(estimates, run.level), **chain_tables(estimates, cycle, run.level)}
        if cycle is not None and self.states > 1:
            tables |= cycle_tables(estimates, layout, cycle, run.level)
        if self.horizon:
            tables |= fit.forecast(data, run.level)
        tables |= {**estimates.comparison(run), "states": decoded_table(estimates)}
        counts = {
            "sequences": len(layout.timeline.first_ticks),
            "segments" if self.segment else "steps": layout.n_units,
        }
        return Result(
            statistics={**estimates.statistics(len(data)), **counts},
            tables=tables,
            warnings=warnings,
            notes=[*layout.notes, *(note for outcome in fit.outcomes for note in outcome.notes)],
            likelihood_type=estimates.likelihood_type,
            checks=[estimates.start_check(), *residual_checks(fit, estimates, run, serial=True)],
            fitted=fit,
        )
