"""What a fitted chain says of its states: their moves, their shares of time, and how long they last."""

from typing import cast

import numpy as np
import polars as pl

from core.arrays import Matrix, Vector
from core.models.latent.hmm import cycle as cycles
from core.models.latent.hmm.chain import Chain, ChainPosterior
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.results.delta_method import standard_errors
from core.models.latent.results.estimates import Estimates, averaged_probabilities
from core.models.states import likeliest, membership_table, probability_columns
from core.result import tidy

_LONGEST_DWELL, _SHORTEST_DWELL, _MEANS_SHOWN = 500, 10, 5


def decoded_table(estimates: Estimates) -> pl.DataFrame:
    layout, posterior = estimates.problem.layout, cast("ChainPosterior", estimates.posterior)
    rows, units, probabilities = layout.data.rows, layout.units, posterior.probabilities
    return membership_table(
        rows, units, probabilities, posterior.viterbi(), posterior_state=likeliest(probabilities) + 1
    )


def chain_tables(estimates: Estimates, cycle: Matrix | None, level: float) -> dict[str, pl.DataFrame]:
    count, chain = estimates.spec.n_states, cast("Chain", estimates.found.objective.switching)
    states, coefficients = np.arange(1, count + 1), estimates.switching[0]
    average, errors = averaged_probabilities(
        lambda at, design: cycles.transition_probabilities(at, design, count), estimates, level
    )
    summary = {
        "occupancy": estimates.posterior.probabilities.mean(axis=1),
        "initial": chain.initial(coefficients)[chain.patterns].mean(axis=0),
    }
    if cycle is not None and count > 1:
        moves = cycles.transition_probabilities(coefficients, cycle, count)
        summary |= {"stationary": cycles.stationary(moves).mean(axis=0), "mean_dwell": cycles.mean_dwell_times(moves)}
    ends = {"from": np.repeat(states, count), "to": np.tile(states, count)}
    return {"transitions": tidy(**ends, probability=average, **errors), "state_summary": tidy(state=states, **summary)}


def dwell_table(moves: Matrix) -> pl.DataFrame:
    """Beside the geometric distribution with the same mean, which a constant chain would have."""
    means = cycles.mean_dwell_times(moves)
    longest = int(np.clip(_MEANS_SHOWN * np.nan_to_num(means.max()), _SHORTEST_DWELL, _LONGEST_DWELL))
    durations, leaving = np.arange(1, longest + 1), np.minimum(1 / means[:, None], 1)
    return tidy(
        state=np.repeat(np.arange(1, len(moves) + 1), longest),
        duration=np.tile(durations, len(moves)),
        probability=cycles.dwell_times(moves, longest).ravel(),
        geometric=(leaving * (1 - leaving) ** (durations - 1)).ravel(),
    )


def cycle_table(coefficients: Vector, covariance: Matrix, cycle: Matrix, count: int, level: float) -> pl.DataFrame:
    def shares(at: Matrix) -> Matrix:
        return cycles.stationary(cycles.transition_probabilities(at, cycle, count))

    return tidy(
        position=np.repeat(np.arange(len(cycle)), count),
        state=np.tile(np.arange(1, count + 1), len(cycle)),
        probability=shares(coefficients).ravel(),
        **probability_columns(shares(coefficients), standard_errors(shares, coefficients, covariance), level),
        instantaneous=cycles.instantaneous(cycles.transition_probabilities(coefficients, cycle, count)).ravel(),
    )


def cycle_tables(estimates: Estimates, layout: ChainLayout, cycle: Matrix, level: float) -> dict[str, pl.DataFrame]:
    count, (coefficients, covariance) = estimates.spec.n_states, estimates.switching
    tables = {"dwell_times": dwell_table(cycles.transition_probabilities(coefficients, cycle, count))}
    if len(cycle) > 1:
        timeline = layout.timeline
        positions, firsts = np.unique(timeline.ticks % len(cycle), return_index=True)
        times = tidy(position=positions, time=timeline.times.gather(firsts))
        table = cycle_table(coefficients, covariance, cycle, count, level)
        tables["cycle"] = table.join(times, "position", how="left", maintain_order="left").select(
            "position", "time", pl.exclude("position", "time")
        )
    return tables
