"""Hidden Markov models and mixtures."""

import numpy as np
import polars as pl
from scipy.special import expit

from core.arrays import Indices, Matrix
from core.models.latent.hmm.spec import HIDDEN_MARKOV_MODELS, PERIODIC_CHAINS, SWITCHING_DIFFUSIONS
from core.models.latent.mixture.spec import POISSON_MIXTURES
from core.numerics.markov import draw_path
from examples.example import Example, ExampleData

GEYSER = ExampleData("geyser.csv", "Azzalini and Bowman (1990); from R's MASS package.")


def markov_path(generator: np.random.Generator, moves: Matrix, n_steps: int) -> Indices:
    """`moves` has the shape (from, to), or (from, to, steps)."""
    initial, uniforms = np.full((1, len(moves)), 1 / len(moves)), generator.random(n_steps)
    return draw_path(np.ascontiguousarray(np.atleast_3d(moves)), np.array([0, n_steps]), initial, uniforms)


def two_state_path(generator: np.random.Generator, log_odds: Matrix) -> Indices:
    """From the log odds of leaving each state, of shape (2, steps)."""
    first, second = expit(log_odds)
    return markov_path(generator, np.array([[1 - first, first], [second, 1 - second]]), len(first))


def animal_track(n_steps: int = 1500, seed: int = 1) -> pl.DataFrame:
    """Every two hours: resting, with short steps and at times none, or travelling, which begins towards dusk."""
    generator, hours = np.random.default_rng(seed), 2 * np.arange(n_steps)
    wave = np.sin(2 * np.pi * hours / 24)
    states = two_state_path(generator, np.array([-1.8 - 1.5 * wave, -1.5 + 1.2 * wave]))
    steps = generator.gamma(np.take([1.5, 4], states), np.take([0.2 / 1.5, 1.5 / 4], states))
    steps *= generator.random(n_steps) > np.take([0.1, 0.01], states)
    headings = np.cumsum(generator.vonmises(0, np.take([0.5, 3], states)))
    places = np.append(0, np.cumsum(steps * np.exp(1j * headings))[:-1])
    return pl.DataFrame({"hour": hours, "east": places.real, "north": places.imag})


def dives(n_dives: int = 120, n_rows: int = 6000, seed: int = 1) -> pl.DataFrame:
    """Deep, wiggly dives, which noise makes rarer, and shallow, smooth ones."""
    generator = np.random.default_rng(seed)
    lengths = 20 + generator.multinomial(n_rows - 20 * n_dives, generator.dirichlet(np.full(n_dives, 4.0)))
    exposure = np.where(generator.random(n_dives) < 0.3, generator.uniform(0, 0.2, n_dives), 0)
    states = two_state_path(generator, np.array([17 * exposure, -1.75 - 7 * exposure]))
    dive, starts = np.repeat(np.arange(n_dives), lengths), np.cumsum(lengths) - lengths
    share, is_deep = (np.arange(n_rows) - starts[dive]) / (lengths[dive] - 1), states[dive] == 0
    drift = np.where(is_deep, 1.6, 0.3) * np.cos(np.pi * share)
    total = np.cumsum(generator.normal(drift, np.where(is_deep, 0.3 + 0.5 * np.sin(np.pi * share) ** 2, 0.25)))
    return pl.DataFrame(
        {"dive": dive, "share": share, "exposure": exposure[dive], "depth": total - total[starts][dive]}
    )


def jobs(n_rows: int = 2000, seed: int = 1) -> pl.DataFrame:
    """Most people hold few jobs, and fewer with more schooling. The rest, more often men, hold many."""
    generator = np.random.default_rng(seed)
    female, school = generator.binomial(1, 0.56, n_rows), generator.normal(11, 3, n_rows).round()
    is_mobile = generator.random(n_rows) < expit(-1 - 0.6 * female)
    counts = generator.poisson(np.exp(np.where(is_mobile, 1.2 + 0.06 * school, 0.9 - 0.03 * school)))
    return pl.DataFrame({"jobs": counts, "female": female, "school": school})


EXAMPLES = [
    Example(
        "geyser_states",
        "Waiting times of Old Faithful: a hidden Markov model",
        {"kind": "hmm", "states": 3, "responses": [{"formula": "waiting ~ 1"}], "horizon": 5},
        GEYSER,
        [HIDDEN_MARKOV_MODELS],
    ),
    Example(
        "animal_track",
        "Resting and travelling over the day: a periodic hidden Markov model",
        {
            "kind": "hmm",
            "states": 2,
            "track": {"x": "east", "y": "north"},
            "responses": [
                {"formula": "step ~ 1", "family": "gamma", "zeros": "hurdle"},
                {"formula": "turn ~ 1", "family": "von_mises"},
            ],
            "transitions": "~ sin(2*pi*hour/24) + cos(2*pi*hour/24)",
            "time": "hour",
            "period": 12,
            "initial": "stationary",
        },
        ExampleData("animal_track.parquet", "Simulated.", animal_track),
        [PERIODIC_CHAINS],
    ),
    Example(
        "dive_types",
        "Two types of dive: a diffusion that switches between segments",
        {
            "kind": "hmm",
            "states": 2,
            "responses": [
                {"formula": "depth ~ s(share, k=10)", "parameters": {"sigma": "~ s(share, k=10)"}, "increments": True}
            ],
            "segment": "dive",
            "transitions": "~ exposure",
            "starts": 6,
        },
        ExampleData("dives.parquet", "Simulated.", dives),
        [SWITCHING_DIFFUSIONS],
    ),
    Example(
        "job_counts",
        "Jobs in a working life: a mixture of Poisson regressions",
        {
            "kind": "mixture",
            "components": 2,
            "responses": [{"formula": "jobs ~ school", "family": "poisson"}],
            "membership": "~ female",
        },
        ExampleData("jobs.parquet", "Simulated.", jobs),
        [POISSON_MIXTURES],
    ),
]
