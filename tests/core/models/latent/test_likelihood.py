"""The recursions and their derivatives, against enumeration and differences."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp

from core import catalogue
from core.data import Data
from core.linalg.penalty import Penalties
from core.models.latent.hmm import chain_scores, cycle
from core.models.latent.hmm.chain import Chain
from core.models.latent.hmm.layout import ChainLayout
from core.models.latent.layout import GroupLayout
from core.models.latent.likelihood import state_design, switching
from core.models.latent.likelihood.objective import LatentPoints
from core.models.latent.likelihood.switching import Logits
from core.numerics.markov import draw_path


@pytest.mark.parametrize("seed", range(4))
def test_forward_backward_and_viterbi_match_enumeration(seed):
    generator = np.random.default_rng(seed)
    count, n_steps, bounds = 2 + seed % 2, 7, np.array([0, 4, 5, 7])
    logits = Logits(generator.normal(size=(n_steps if seed < 2 else 1, 2)), Penalties(2, []))
    chain = Chain(count, n_steps, logits, bounds, np.zeros(3, int))
    coefficients, densities = generator.normal(size=chain.size), generator.normal(-800, 2, (count, n_steps))
    posterior = chain.posterior(densities, coefficients)
    moves = np.broadcast_to(chain.moves(coefficients), (count, count, n_steps))
    paths = np.array(list(product(range(count), repeat=n_steps)))
    joint = densities[paths, np.arange(n_steps)].sum(axis=1)
    for step in range(n_steps):
        before = chain.initial(coefficients)[0] if step in bounds else None
        joint += np.log(
            moves[paths[:, step - 1], paths[:, step], step - 1] if before is None else before[paths[:, step]]
        )
    weights = np.exp(joint - logsumexp(joint))
    assert posterior.value == pytest.approx(logsumexp(joint), abs=1e-9)
    assert posterior.probabilities == pytest.approx(np.array([weights @ (paths == state) for state in range(count)]))
    assert posterior.viterbi().tolist() == paths[joint.argmax()].tolist()


CYCLE = "~ sin(2*pi*t/5) + cos(2*pi*t/5)"
RESPONSES = [
    {"formula": "y ~ x", "parameters": {"sigma": "~ x"}},
    {"formula": "count ~ s(x, k=5)", "family": "poisson"},
]


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "hmm", "states": 3, "sequence": "id", "time": "t"},
        {"kind": "hmm", "states": 2, "sequence": "id", "transitions": "~ x"},
        {"kind": "hmm", "states": 3, "sequence": "id", "initial": "stationary"},
        {
            "kind": "hmm",
            "states": 3,
            "sequence": "id",
            "time": "t",
            "initial": "stationary",
            "period": 5,
            "transitions": CYCLE,
        },
        {"kind": "hmm", "states": 2, "segment": "block", "transitions": "~ x"},
        {"kind": "mixture", "components": 3, "membership": "~ x"},
        {"kind": "mixture", "components": 2, "group": "block"},
    ],
)
def test_gradient_and_information_match_differences(fields, monkeypatch):
    monkeypatch.setattr(switching, "_ENTRIES_IN_A_CHUNK", 0)
    monkeypatch.setattr(chain_scores, "_SHORTEST_LANE", 70)
    generator, n_rows = np.random.default_rng(1), 600
    y = generator.normal(size=n_rows)
    y[::7] = np.nan
    columns = {"id": np.arange(n_rows) // 170, "t": np.sort(generator.choice(700, n_rows, replace=False))}
    columns |= {"block": np.arange(n_rows) // 2, "x": generator.random(n_rows), "count": generator.poisson(2, n_rows)}
    data, spec = Data(pl.DataFrame({"y": y, **columns})), catalogue.parse_model({**fields, "responses": RESPONSES})
    layout = ChainLayout.of(spec, data) if spec.kind == "hmm" else GroupLayout.of(data, spec.group, [], None)
    objective = spec.problem(data, layout).objective(spec.n_states, "state")
    here = objective.at(generator.normal(0, 0.3, objective.size))
    information = here.information.block(np.arange(objective.size))
    for direction in generator.normal(0, 1e-5, (3, objective.size)):
        ahead, behind = objective.at(here.coefficients + direction), objective.at(here.coefficients - direction)
        assert (ahead.value - behind.value) / 2 == pytest.approx(here.gradient @ direction, rel=1e-6)
        assert (behind.gradient - ahead.gradient) / 2 == pytest.approx(information @ direction, rel=1e-5, abs=1e-9)
    together = LatentPoints(objective, np.array([-here.coefficients, here.coefficients]))
    assert together.value[1] == pytest.approx(here.value)
    assert together.gradient()[1] == pytest.approx(here.gradient)
    assert together.information()[1] == pytest.approx(information, abs=1e-8)


@pytest.mark.parametrize("fields", [{}, {"segment": "block"}])
@pytest.mark.parametrize(("formula", "family"), [("y ~ 1", "gaussian"), ("y ~ 1", "poisson"), ("y ~ x", "gaussian")])
def test_short_cuts_match_automatic_derivatives_of_every_row(fields, formula, family):
    """Normal states in closed form, each distinct count once, and dense products."""
    generator = np.random.default_rng(4)
    y = generator.poisson(3, 200).astype(float)
    y[::7] = np.nan
    data = Data(pl.DataFrame({"y": y, "x": generator.random(200), "block": np.arange(200) // 2}))
    responses = [{"formula": formula, "family": family}]
    spec = catalogue.parse_model({"kind": "hmm", "states": 2, "responses": responses, **fields})
    (emission,) = spec.problem(data, ChainLayout.of(spec, data)).objective(2, "state").emissions
    plain = replace(emission)
    vars(plain).update(_is_constant=False, columns=state_design._Sparse(emission.design))
    coefficients, weights = generator.normal(size=(3, emission.size)), generator.random((3, emission.n_units))
    quick, slow = emission.at(coefficients), plain.at(coefficients)
    assert quick.log_density == pytest.approx(slow.log_density)
    assert quick.features() == pytest.approx(slow.features())
    assert quick.gradient(weights) == pytest.approx(slow.gradient(weights))
    for safe in (False, True):
        assert quick.information(weights, safe=safe) == pytest.approx(slow.information(weights, safe=safe))


def test_periodic_distributions_match_a_long_simulation():
    generator, period, n_steps = np.random.default_rng(2), 6, 1_200_000
    angles = 2 * np.pi * np.arange(period) / period
    design = np.column_stack([np.ones(period), np.sin(angles), np.cos(angles)])
    moves = cycle.transition_probabilities(generator.normal([-2, 0, 0], 1.2, (6, 3)).ravel(), design, 3)
    path = draw_path(
        np.tile(moves, n_steps // period), np.array([0, n_steps]), np.eye(3)[:1], generator.random(n_steps)
    )
    shares = np.array([(path.reshape(-1, period) == state).mean(axis=0) for state in range(3)]).T
    assert cycle.stationary(moves) == pytest.approx(shares, abs=0.005)
    assert np.abs(cycle.instantaneous(moves) - shares).max() > 0.1
    changes = np.flatnonzero(np.diff(path)) + 1
    lengths, states = np.diff(changes), path[changes[:-1]]
    for state, (exact, mean) in enumerate(
        zip(cycle.dwell_times(moves, 30), cycle.mean_dwell_times(moves), strict=True)
    ):
        own = lengths[states == state]
        assert exact == pytest.approx(np.bincount(own, minlength=31)[1:31] / len(own), abs=0.005)
        assert mean == pytest.approx(own.mean(), rel=0.015)


def test_stationary_shares_follow_the_chain_and_keep_tiny_values():
    design = np.random.default_rng(3).normal(1, 0.1, (4, 1))
    moves = cycle.transition_probabilities(np.array([-60.0, -40.0]), design, 2)
    shares = cycle.stationary(moves)
    for before, after in pairwise([0, 1, 2, 3, 0]):
        assert shares[before] @ moves[:, :, before] == pytest.approx(shares[after], rel=1e-12, abs=0)
    assert 0 < shares[0, 1] < 1e-6
