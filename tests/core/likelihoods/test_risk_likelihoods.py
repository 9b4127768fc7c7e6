"""The Cox and piecewise objectives against their definitions, written out naively."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from core.likelihoods.survival import risk_means
from core.likelihoods.survival.concordance import concordance
from core.likelihoods.survival.cox import CoxLikelihood
from core.likelihoods.survival.event_times import Spells
from core.likelihoods.survival.piecewise import PiecewiseLikelihood
from core.linalg.design import Design
from core.linalg.strips import Strip, StripMatrix
from core.linalg.symmetric import DenseInverse, Entries
from core.linalg.transform import BlockTransform

N = 60


def design_of(dense, codes, n_levels):
    strips = [Strip.dense(dense), Strip(codes, np.ones((len(codes), 1)), first=dense.shape[1])]
    return Design(
        StripMatrix(strips, len(codes), dense.shape[1] + n_levels, 1), BlockTransform([dense.shape[1], n_levels])
    )


def random_likelihood(generator, ties, shape):
    stop = generator.integers(1, 12, N).astype(float)
    start = np.floor(stop * generator.random(N)) if shape == "delayed" else None
    cause = generator.integers(0, 3 if shape == "competing" else 2, N)
    return CoxLikelihood(Spells(stop, cause, start), generator.integers(0, 2, N), generator.uniform(0.5, 2, N), ties)


def naive_value(likelihood, eta):
    spells, weights, total = likelihood.spells, likelihood.weights, 0.0
    start = -np.ones(len(eta)) if spells.start is None else spells.start
    for stratum, time in {
        (s, t) for s, t, c in zip(likelihood.strata, spells.stop, spells.cause, strict=True) if c == 1
    }:
        own = likelihood.strata == stratum
        dying = own & (spells.stop == time) & (spells.cause == 1)
        shares = 1.0 * (own & (start < time) & (spells.stop >= time))
        for row in np.flatnonzero(own & (spells.cause > 1) & (spells.stop < time)):
            shares[row] = 1
            for moment in np.arange(spells.stop[row], time):
                censored = own & (spells.stop == moment) & (spells.cause == 0)
                shares[row] *= 1 - weights[censored].sum() / weights[censored | (own & (spells.stop > moment))].sum()
        total += weights[dying] @ eta[dying]
        for order in range(dying.sum()):
            kept = shares * (1 - dying * order / dying.sum() * (likelihood.ties == "efron"))
            total -= weights[dying].mean() * logsumexp(eta[kept > 0], b=(weights * kept)[kept > 0])
    return total


def differences(function, at):
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))])


def assert_consistent(objective, at, generator):
    everything, root = np.arange(len(at)), generator.normal(size=(len(at), len(at)))
    here, inverse = objective.at(at), root @ root.T
    assert here.gradient == pytest.approx(differences(lambda b: objective.at(b).value, at), abs=1e-6)
    assert here.information.block(everything) == pytest.approx(
        -differences(lambda b: objective.at(b).gradient, at), abs=1e-6
    )
    traces = differences(lambda b: np.sum(inverse * objective.at(b).information.block(everything)), at)
    assert here.log_determinant_gradient(DenseInverse(inverse)) == pytest.approx(traces, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("shape", ["plain", "delayed", "competing"])
def test_cox_derivatives_are_exact(ties, shape, monkeypatch):
    monkeypatch.setattr(risk_means, "_TABLE_ENTRIES", 1)
    generator = np.random.default_rng(1)
    likelihood = random_likelihood(generator, ties, shape)
    design, at = design_of(generator.normal(size=(N, 2)), generator.integers(0, 5, N), 5), generator.normal(size=7) / 2
    objective = likelihood.objective(design)
    assert objective.at(at).value == pytest.approx(naive_value(likelihood, design.predictors(at)[0]))
    assert_consistent(objective, at, generator)
    if shape != "competing":
        # A row's score is the derivative of the gradient in the logarithm of its weight, were there no ties.
        untied = replace(likelihood, ties="breslow")
        moved = differences(
            lambda logs: replace(untied, weights=np.exp(logs)).objective(design).at(at).gradient, np.log(untied.weights)
        )
        assert untied.scores(design, design.predictors(at), np.arange(N)) == pytest.approx(moved, abs=1e-6)


def test_a_late_entry_with_a_huge_risk_costs_no_digits():
    generator = np.random.default_rng(2)
    likelihood = random_likelihood(generator, "efron", "delayed")
    eta = generator.normal(size=N) + 60 * (likelihood.spells.start > 4)
    assert likelihood.value(eta[None]) == pytest.approx(naive_value(likelihood, eta), rel=1e-12)


def test_many_groups_take_the_sparse_path_to_the_same_information():
    generator = np.random.default_rng(3)
    likelihood = CoxLikelihood(Spells(generator.random(900), np.ones(900, int)), None, np.ones(900))
    design = design_of(generator.normal(size=(900, 1)), generator.integers(0, 150, 900), 150)
    dense = replace(design, raw=replace(design.raw, strips=[Strip.dense(design.to_dense())]))
    at, root = generator.normal(size=151) / 3, generator.normal(size=(151, 151))
    first, second = (likelihood.objective(each).at(at) for each in (design, dense))
    assert not isinstance(first.means.cells, np.ndarray)
    assert first.information.matrix == pytest.approx(second.information.matrix, abs=1e-9)
    inverse = DenseInverse(root @ root.T)
    assert first.log_determinant_gradient(inverse) == pytest.approx(second.log_determinant_gradient(inverse), abs=1e-7)


@pytest.mark.parametrize("shape", ["plain", "delayed"])
def test_concordance_counts_every_pair(shape):
    generator = np.random.default_rng(4)
    likelihood, risks = random_likelihood(generator, "efron", shape), generator.integers(0, 25, N) / 7
    spells, weights = likelihood.spells, likelihood.weights
    time, entered = spells.stop[:, None], np.zeros(N) if spells.start is None else spells.start
    outlives = (spells.stop > time) | ((spells.stop == time) & ~spells.event)
    pairs = np.outer(weights * spells.event, weights) * outlives * (entered < time)
    pairs *= likelihood.strata == likelihood.strata[:, None]
    expected = (pairs * (1 + np.sign(risks[:, None] - risks)) / 2).sum() / pairs.sum()
    assert concordance(likelihood.risk_sets, risks, weights) == pytest.approx(expected)


@pytest.mark.parametrize("n_sparse", [0, 5])
def test_piecewise_objective_is_that_of_the_split_rows(n_sparse):
    generator = np.random.default_rng(5)
    widths, strata, own = generator.uniform(0.5, 1, 8), np.repeat([0, 1], 4), np.arange(N) % 2
    first, last = np.sort(generator.integers(0, 4, (2, N)), axis=0) + 4 * own
    skipped, used = np.sort(generator.random((2, N)), axis=0) * widths[[first, last]]
    likelihood = PiecewiseLikelihood(1.0 * generator.integers(0, 2, N), first, last, skipped, used, widths, strata)
    x, basis, groups = generator.normal(size=N), generator.normal(size=(8, 3)), generator.integers(0, 5, N)

    def rows(spells, pieces):
        return design_of(np.column_stack([x[spells], basis[pieces]]), groups[spells], 5)

    design = replace(
        rows(np.append(np.arange(N), strata), np.append(last, np.arange(8))), n_sparse=n_sparse, block_size=1
    )
    spells, pieces = np.nonzero((np.arange(8) >= first[:, None]) & (np.arange(8) <= last[:, None]))
    ends, at = pieces == last[spells], generator.normal(size=9) / 3
    exposure = np.where(ends, used[spells], widths[pieces]) - (pieces == first[spells]) * skipped[spells]
    split, events = rows(spells, pieces), likelihood.events[spells] * ends
    eta, here = split.predictors(at)[0], likelihood.objective(design).at(at)
    expected, columns = exposure * np.exp(eta), split.to_dense()
    information = columns.T @ (columns * expected[:, None])
    assert here.value == pytest.approx(events @ eta - expected.sum())
    assert here.gradient == pytest.approx((events - expected) @ columns)
    assert here.information.block(np.arange(9)) == pytest.approx(information)
    forms = ((columns @ np.linalg.inv(information + np.eye(9))) * columns).sum(axis=1)
    inverse = here.information.factorise(Entries.diagonal(np.ones(9))).inverse()
    assert here.log_determinant_gradient(inverse) == pytest.approx(expected * forms @ columns)
    scores = likelihood.scores(design, design.predictors(at), np.append(np.arange(N), strata))
    assert scores == pytest.approx(split.grouped_sums((events - expected)[None], spells))


@pytest.mark.parametrize("shape", ["plain", "delayed", "competing"])
def test_some_rows_have_the_score_residuals_of_all(shape):
    generator = np.random.default_rng(3)
    likelihood = random_likelihood(generator, "efron", shape)
    design = design_of(generator.standard_normal((N, 2)), generator.integers(0, 3, N), 3)
    means, rows = likelihood.objective(design).at(generator.normal(0, 0.3, 5)).means, np.arange(0, N, 3)
    assert means.of_rows(rows)[0] == pytest.approx(means.scores(np.arange(N))[rows])
