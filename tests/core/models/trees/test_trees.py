import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

from core import catalogue
from core.errors import InputError
from examples.trees import EXAMPLES, blood_cells, frailty, frailty_by_rater, subgroups

MODELS = {example.id: example.model for example in EXAMPLES}


def test_first_split_is_the_best_of_all_refits():
    data = subgroups(60, 2)
    x, y = data.select("x1", "x2", "x3").to_numpy(), data["y"].to_numpy()
    squares = [
        np.linalg.lstsq(np.column_stack([np.ones(60), x, x[:, j] * (x[:, k] > cut)]), y)[1][0]
        for j, k in np.argwhere(~np.eye(3, dtype=bool))
        for cut in x[:, k]
        if min(np.count_nonzero(x[side, j]) for side in (x[:, k] > cut, x[:, k] <= cut)) >= 5
    ]
    result = catalogue.fit(MODELS["subgroups"] | {"most_splits": 1, "cut_points": 100, "replicates": 0}, data)
    assert result.statistics["deviance"] == pytest.approx(min(squares))


def test_subgroups_are_found():
    data = subgroups(2000)
    tables = catalogue.fit(MODELS["subgroups"] | {"replicates": 99}, data).tables
    assert tables["path"]["term"][1:3].to_list() == ["x1", "x1"]
    assert [rule[:2] for rule in tables["path"]["rule"][1:3]] == ["x2", "x3"]
    assert (tables["observations"]["fitted"] - data["truth"]).std() < 0.2
    assert tables["effects"].select(pl.col("estimate").is_between("lower", "upper").all()).item()


@pytest.mark.parametrize(("family", "mean"), [("binomial", special.expit), ("poisson", np.exp)])
def test_other_families_solve_their_score_equations(family, mean):
    generator = np.random.default_rng(1)
    x, z = generator.normal(size=600), generator.integers(2, size=600)
    means = mean(x * (0.8 - 1.6 * z))
    y = generator.binomial(1, means) if family == "binomial" else generator.poisson(means)
    model = MODELS["subgroups"] | {"formula": "y ~ x", "modifiers": "~ z", "family": family, "replicates": 299}
    design = np.column_stack([np.ones(600), x * (1 - z), x * z])
    expected = optimize.root(lambda b: design.T @ (y - mean(design @ b)), np.zeros(3)).x
    effects = catalogue.fit(model, pl.DataFrame({"x": x, "y": y, "z": z})).tables["effects"]
    assert effects["estimate"].to_list() == pytest.approx(expected, abs=1e-5)
    assert effects["upper"].to_list() == pytest.approx(effects["naive_upper"].to_list(), abs=0.1)


def test_mixed_tree_finds_the_age_and_equals_the_mixed_model_given_it():
    data = frailty_by_rater()
    tree = catalogue.fit(MODELS["frailty_tree"], data)
    assert tree.tables["leaves"]["subgroup"].to_list() == ["age <= 74", "age > 74"]
    model = {"kind": "regression", "formula": "score ~ rater * old + (1 | id)"}
    given = catalogue.fit(model, data.with_columns(old=pl.col("age") > 74)).tables
    for name in ("estimate", "std_error"):
        assert tree.tables["effects"][name][:3].to_list() == pytest.approx(
            given["coefficients"][name][:3].to_list(), 1e-4
        )
    assert tree.tables["variance_components"]["group"][0] == "id"


def test_mixed_tree_splits_categories_and_leaves_noise_alone():
    data = frailty_by_rater(excess=0)
    assert catalogue.fit(MODELS["frailty_tree"], data).statistics["leaves"] == 1
    raised = data.with_columns(pl.col("score") + 2 * (pl.col("asa") == "II"))
    leaves = catalogue.fit(MODELS["frailty_tree"], raised).tables["leaves"]
    assert set(leaves["subgroup"]) == {"asa in (II)", "asa in (I, III)"}


def test_quadratic_kappa_is_the_concordance_and_its_error_the_jackknifes():
    def concordance(a, b):
        return 2 * np.cov(a, b, ddof=0)[0, 1] / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)

    data = frailty(400)
    a, b = data["patient"].to_numpy(), data["clinician"].to_numpy()
    row = catalogue.fit(MODELS["frailty_kappa"], data).tables["kappa"].row(0, named=True)
    left_out = [concordance(np.delete(a, at), np.delete(b, at)) for at in range(400)]
    assert row["estimate"] == pytest.approx(concordance(a, b))
    assert row["std_error"] == pytest.approx(np.sqrt(399) * np.std(left_out), rel=0.02)


def test_categories_need_an_order_for_weights():
    data = pl.DataFrame({"a": [*"yyyyynnnnn", None], "b": [*"yyyynnnnyy", "y"]})
    model = {"kind": "agreement", "raters": ["a", "b"]}
    with pytest.raises(InputError, match="order"):
        catalogue.fit(model, data)
    for choice in ({"weights": "none"}, {"order": ["y", "n"]}):
        assert catalogue.fit(model | choice, data).statistics["mean_kappa"] == pytest.approx(0.4)


@pytest.mark.parametrize(("depth", "method"), [(10, "valley"), (100, "mixture")])
def test_gates_recover_the_populations(depth, method):
    data = blood_cells()
    result = catalogue.fit(MODELS["monocytes"] | {"least_depth": depth}, data)
    truth = data["truth"].replace({"killer": "other"})
    assert (result.tables["observations"]["population"].fill_null("other") == truth).mean() > 0.98
    assert set(result.tables["splits"]["method"]) == {method}


def test_a_marker_with_one_mode_is_not_split_and_cutoffs_apply():
    data = pl.DataFrame({"a": np.random.default_rng(1).normal(size=2000)})
    model = {"kind": "gate_tree", "populations": [{"name": "high", "positive": ["a"]}]}
    result = catalogue.fit(model | {"cutoffs": [{"marker": "a", "upper": 3}]}, data)
    assert [each.code for each in result.warnings] == ["unresolved_population"]
    assert result.statistics["unassigned"] == (data["a"] >= 3).sum() > 0
