"""Rankings against Bradley and Terry's model, and graphs against SciPy and a general solver."""

from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

from core import catalogue
from core.errors import InputError
from tests.support.data import predict, regress

NAMES = np.array(list("ABCDEF"))


def league(rounds):
    home, away = np.tile(np.array(list(permutations(range(6), 2))).T, rounds)
    ability = np.array([1, 1, 0, 0, -1, -1])
    won = np.random.default_rng(0).binomial(1, special.expit(0.3 + ability[home] - ability[away]))
    return pl.DataFrame({"home": NAMES[home], "away": NAMES[away], "won": won}), np.eye(6)[home] - np.eye(6)[away]


def ranked(data, **fields):
    return catalogue.fit({"kind": "ranking", "first": "home", "second": "away", **fields}, data)


def abilities(result):
    return result.tables["ranking"].sort("competitor")["ability"].to_numpy()


def test_without_a_penalty_a_ranking_is_bradley_and_terrys():
    data, contests = league(3)
    exact = regress(pl.DataFrame(contests[:, 1:]).with_columns(data["won"]), "won ~ .", family="binomial")
    result = ranked(data, formula="won ~ 1", **{"lambda": 1e-10})
    advantage, *others = exact.tables["coefficients"]["estimate"]
    np.testing.assert_allclose(abilities(result) - abilities(result)[0], [0, *others], atol=1e-5)
    assert result.tables["coefficients"]["estimate"].to_list() == pytest.approx([advantage], abs=1e-5)
    found = predict(result, {"home": ["B", None], "away": ["F", "A"]})["estimate"].to_list()
    assert found == [pytest.approx(special.expit(advantage + others[0] - others[4]), abs=1e-5), None]


def test_winners_and_losers_agree_with_a_general_solver():
    data, contests = league(3)
    won = pl.col("won") == 1
    data = data.with_columns(
        home=pl.when(won).then("home").otherwise("away"), away=pl.when(won).then("away").otherwise("home")
    )
    contests *= 2 * data["won"].to_numpy()[:, None] - 1
    pairs = np.array([np.eye(6)[one] - np.eye(6)[other] for one, other in combinations(range(6), 2)])
    best = optimize.minimize(
        lambda v: np.logaddexp(0, -contests @ v[:6]).mean() + 0.01 * v[6:].sum(),
        np.zeros(21),
        constraints=optimize.LinearConstraint(np.block([[pairs, np.eye(15)], [-pairs, np.eye(15)]]), 0),
        tol=1e-14,
    ).x[:6]
    result = ranked(data, adaptive=False, **{"lambda": 0.01})
    np.testing.assert_allclose(abilities(result), best - best.mean(), atol=1e-5)
    assert result.statistics["n_groups"] == len(set(best.round(4))) == result.statistics["edf"] + 1


def test_equal_competitors_share_a_rank():
    ranking = ranked(league(25)[0], formula="won ~ 1", select="cv_1se").tables["ranking"]
    assert ranking.sort("competitor")["rank"].to_list() == [1, 1, 3, 3, 5, 5]


def test_competitors_who_never_meet_the_rest_are_named():
    data = pl.DataFrame({"home": list("ABCX"), "away": list("BCAY")})
    with pytest.raises(InputError, match="links 'X', 'Y'"):
        ranked(data)


def clique():
    generator = np.random.default_rng(0)
    x = generator.standard_normal((12, 80))
    x[:4] += 0.8 * generator.standard_normal(80)
    return x, pl.DataFrame({f"x{at}": 3 + (at + 1) * values for at, values in enumerate(x)})


def test_the_default_graph_is_that_of_benjamini_and_hochberg():
    x, data = clique()
    tests = {(f"x{one}", f"x{other}"): stats.pearsonr(x[one], x[other]) for one, other in combinations(range(12), 2)}
    adjusted = stats.false_discovery_control([each.pvalue for each in tests.values()])
    expected = {pair: each.statistic for (pair, each), p in zip(tests.items(), adjusted, strict=True) if p <= 0.05}
    edges = catalogue.fit({"kind": "graph_selection"}, data).tables["edges"]
    assert len(expected) >= 4
    assert {(node, other): r for node, other, r in edges.select("node", "other", "estimate").rows()} == pytest.approx(
        expected
    )


def test_a_uniform_weight_minimises_the_papers_criterion():
    x, data = clique()
    z = stats.zscore(x, axis=1)
    edges = catalogue.fit({"kind": "graph_selection", "penalty": "uniform", "lambda": 1.2}, data).tables["edges"]
    weights = {(node, other): weight for node, other, weight in edges.select("node", "other", "weight").rows()}
    for one, other in combinations(range(12), 2):
        score = np.mean((z[one] * z[other]) ** 2)
        best = optimize.minimize_scalar(lambda w, s=score: s * (w**2 / 2 - w) + 1.2 * abs(w), bounds=(-1, 2)).x
        assert weights.get((f"x{one}", f"x{other}"), 0) == pytest.approx(best, abs=1e-4)


def test_the_path_starts_with_all_equal_though_some_have_the_same_record():
    """In a round robin, equal numbers of wins tie the pilot estimates."""
    pairs = [(first, second) for first in range(5) for second in range(first + 1, 5)]
    wins = {pair: 5 if pair == (0, 1) else 8 for pair in pairs}
    games = [pair[:: 1 if game < wins[pair] else -1] for pair in pairs for game in range(10)]
    data = pl.DataFrame(games, ["winner", "loser"], orient="row")
    result = catalogue.fit({"kind": "ranking", "first": "winner", "second": "loser", "select": "bic"}, data)
    assert result.tables["path"]["log_likelihood"][0] == pytest.approx(len(games) * np.log(0.5))
