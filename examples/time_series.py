"""Count series, adaptive forecasts, change points and outbreaks."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from core.arrays import Indices, Matrix, Vector
from core.models.series.adaptive.spec import ADAPTIVE_FORECASTS
from core.models.series.inar.spec import RANDOM_ENVIRONMENTS
from core.models.series.ingarch.spec import ORDER_SELECTION
from core.models.series.occupancy.spec import OCCUPANCY_ALONE
from core.models.series.outbreaks.episodes import OUTBREAK_DETECTION
from core.models.series.outbreaks.serfling import SERFLING
from examples.example import Example, ExampleData
from examples.hidden_states import markov_path

POLIO = ExampleData("polio.csv", "US Centers for Disease Control, 1970 to 1983, in Zeger (1988); from R's gamlss.data.")


def environment_counts(
    generator: np.random.Generator, states: Indices, means: list[float], thinning: list[float], second_lag: float = 0
) -> Vector:
    """Once an environment has lasted two steps, the count before last is thinned with the probability `second_lag`."""
    counts = [generator.geometric(1 / (1 + means[states[0]])) - 1]
    for step in range(1, len(states)):
        alpha, mean, before = thinning[states[step]], means[states[step]], means[states[step - 1]]
        has_lasted = step > 1 and states[step - 1] == states[step - 2]
        thinned = counts[-2 if has_lasted and generator.random() < second_lag else -1]
        innovation = alpha if generator.random() < alpha * before / (mean - alpha) else mean
        counts.append(int(np.sum(generator.geometric(1 / (1 + np.array([*[alpha] * thinned, innovation]))) - 1)))
    return np.array(counts)


def offences(n_steps: int = 400, seed: int = 1) -> pl.DataFrame:
    generator = np.random.default_rng(seed)
    states = markov_path(generator, np.array([[0.97, 0.03], [0.04, 0.96]]), n_steps)
    return pl.DataFrame({"offences": environment_counts(generator, states, [1, 6], [0.1, 0.6], second_lag=0.4)})


def occupied(generator: np.random.Generator, rates: Matrix, stays: list[float]) -> pl.DataFrame:
    """`rates` has the mean entries of each place and day. The places are already in use when the record begins."""
    early = len(stays)
    entries = generator.poisson(np.hstack([np.repeat(rates[:, :1], early, axis=1), rates]))
    by_stay = generator.multinomial(entries, stays)
    exits = sum(np.pad(by_stay[:, :-stay, stay - 1], ((0, 0), (stay, 0))) for stay in range(1, early + 1))
    place, day = np.indices(rates.shape).reshape(2, -1) + 1
    present = np.cumsum(entries - exits, axis=1)[:, early:]
    return pl.DataFrame({"place": place, "day": day, "present": present.ravel(), "entries": entries[:, early:].ravel()})


def beds() -> pl.DataFrame:
    """Six wards over 200 days, with a wave of admissions."""
    rates = 6 + 10 * np.exp(-(((np.arange(200) - 110) / 35) ** 2))
    return occupied(np.random.default_rng(1), np.tile(rates, (6, 1)), [0.5, 0.2, 0.2, 0.1]).drop("entries")


def production(n_steps: int = 1000, seed: int = 1) -> pl.DataFrame:
    """The minutes lost in each hour by a machine that is well or badly tuned, and that slows as it wears."""
    generator = np.random.default_rng(seed)
    is_night, is_large = np.arange(n_steps) % 24 >= 16, generator.random(n_steps) < 0.4
    leaving = np.array([np.where(is_night, 0.2, 0.05), np.full(n_steps, 0.15)])
    states = markov_path(generator, np.array([[1 - leaving[0], leaving[0]], [leaving[1], 1 - leaving[1]]]), n_steps)
    stops = 6 + 7 * states + 2 * is_large + generator.normal(0, 1.2, n_steps)
    slowness = 4 + 3 * states + np.linspace(0, 2, n_steps) + generator.normal(0, 0.8, n_steps)
    return pl.DataFrame({"stops": stops, "slowness": slowness, "large": is_large, "night": is_night})


def influenza(seed: int = 1) -> pl.DataFrame:
    """Four years of weekly rates of influenza-like illness. Epidemics start in the rows 13, 67, 117 and 172."""
    weeks = np.arange(209)
    rates = 15 + 4 * np.cos(2 * np.pi * (weeks - 17) / 52.18) + np.random.default_rng(seed).normal(0, 2, len(weeks))
    for start, length, height in ((13, 12, 50), (67, 8, 35), (117, 10, 60), (172, 9, 40)):
        rates[start : start + length] += height * (0.6 + 0.4 * np.sin(np.linspace(0, np.pi, length)))
    return pl.DataFrame({"week": [date(2014, 9, 29) + timedelta(weeks=int(week)) for week in weeks], "rate": rates})


_INFLUENZA = ExampleData("influenza.parquet", "Simulated.", influenza)

EXAMPLES = [
    Example(
        "polio",
        "Polio in the United States: a negative binomial INGARCH model",
        {"kind": "ingarch", "formula": "cases ~ 1", "family": "negative_binomial", "time": "month", "horizon": 12},
        POLIO,
        [ORDER_SELECTION],
    ),
    Example(
        "polio_orders",
        "Polio in the United States: ten INGARCH models weighed and averaged",
        {"kind": "ingarch", "formula": "cases ~ 1", "method": "bayesian", "time": "month", "horizon": 12},
        POLIO,
        [ORDER_SELECTION],
    ),
    Example(
        "offences",
        "Offences in calm and troubled times: an INAR model in a hidden environment",
        {"kind": "inar", "response": "offences", "states": 2, "order": [1, 2], "horizon": 6},
        ExampleData("offences.parquet", "Simulated.", offences),
        [RANDOM_ENVIRONMENTS],
    ),
    Example(
        "ward_occupancy",
        "Admissions and lengths of stay from occupied beds alone",
        {
            "kind": "occupancy",
            "formula": "present ~ s(day, k=10)",
            "longest_stay": 4,
            "time": "day",
            "sequence": "place",
        },
        ExampleData("beds.parquet", "Simulated.", beds),
        [OCCUPANCY_ALONE],
    ),
    Example(
        "production_losses",
        "Time lost by a machine: adaptive forecasts, hour by hour",
        {
            "kind": "adaptive_forecast",
            "responses": ["stops", "slowness"],
            "states": 2,
            "covariates": "~ large",
            "symbol": "night",
        },
        ExampleData("production.parquet", "Simulated.", production),
        [ADAPTIVE_FORECASTS],
    ),
    Example(
        "influenza_changes",
        "Where influenza rates shift: recursive segmentation and permutation",
        {"kind": "change_points", "response": "rate", "time": "week"},
        _INFLUENZA,
        [OUTBREAK_DETECTION],
    ),
    Example(
        "influenza_epidemics",
        "The weeks of influenza epidemics: Serfling's regression",
        {"kind": "serfling", "formula": "rate ~ 1", "time": "week"},
        _INFLUENZA,
        [OUTBREAK_DETECTION, SERFLING],
    ),
]
