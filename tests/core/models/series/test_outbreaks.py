from itertools import combinations

import numpy as np
import polars as pl
import pytest

from core.errors import InputError
from core.models.series.outbreaks.segmentation import best_cuts, recursive_cuts
from core.progress import Run
from examples.time_series import influenza
from tests.support.data import regress, warning_codes
from tests.support.recovery import assert_recovers, drawn_plots, fit


def explained(x, cuts):
    """Equation 1 of Parpoula and others (2019); minus infinity if a segment is shorter than 2."""
    parts = np.split(x, sorted(cuts))
    return sum(len(part) * (part.mean() - x.mean()) ** 2 for part in parts) if min(map(len, parts)) > 1 else -np.inf


@pytest.mark.parametrize("seed", range(3))
def test_both_searches_match_brute_force(seed):
    x = np.random.default_rng(seed).normal(size=14)
    x -= x.mean()
    for count, cuts in enumerate(best_cuts(x, 3, 2, Run())):
        assert tuple(cuts) == max(combinations(range(1, 14), count), key=lambda each: explained(x, each))
    (totals,), (cuts,) = recursive_cuts(x[None], 3, 2)
    for stage in range(3):
        assert cuts[stage] == max(range(1, 14), key=lambda cut, stage=stage: explained(x, [*cuts[:stage], cut]))
        assert totals[stage] == pytest.approx(explained(x, cuts[: stage + 1]))


@pytest.mark.parametrize("shortest", [1, 4])
@pytest.mark.parametrize("shape", ["noise", "trend", "ties", "steps"])
def test_pruning_keeps_the_best_cuts(shape, shortest):
    generator, at = np.random.default_rng(5), np.arange(201)
    x = {
        "noise": generator.standard_t(2, 200),
        "trend": np.sqrt(at[1:]),
        "ties": generator.binomial(1, 0.2, 200) * 1.0,
        "steps": np.repeat([0.0, 1, 0, 1], 50),
    }[shape]
    sums, lengths = np.append(0, np.cumsum(x)), at[:, None] - at
    scores = np.where(lengths >= shortest, (sums[:, None] - sums) ** 2 / np.maximum(lengths, 1), -np.inf)
    best = scores[:, 0]
    for cuts in best_cuts(x, 8, shortest, Run()):
        assert scores[[*cuts, 200], [0, *cuts]].sum() == pytest.approx(best[-1], rel=1e-12)
        best = (scores + best).max(axis=1)


@pytest.mark.parametrize("method", ["recursive", "neighbourhood"])
def test_shifts_are_found_in_shuffled_rows(method):
    y = np.random.default_rng(1).normal(np.repeat([0, 5, 0, -4], [40, 15, 45, 30]))
    data = pl.DataFrame({"week": np.arange(130), "y": y}).sample(fraction=1, shuffle=True, seed=1)
    result = fit("change_points", data, response="y", time="week", method=method)
    assert result.tables["changes"]["time"].to_list() == [40, 55, 100]
    assert result.tables["segments"]["mean"].to_numpy() == pytest.approx([0, 5, 0, -4], abs=0.5)
    assert drawn_plots(result, data) == {"segments"}


def test_false_alarms_keep_their_rate_for_skewed_values():
    samples = np.random.default_rng(2).lognormal(0, 1.5, (200, 50))
    alarms = [
        fit("change_points", pl.DataFrame({"y": y}), response="y", permutations=199, false_alarm=0.1).statistics[
            "changes"
        ]
        > 0
        for y in samples
    ]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.06)


def test_serfling_finds_the_weeks_of_each_epidemic():
    data = influenza(seed=3)
    result = fit("serfling", data, formula="rate ~ 1", time="week", threshold=0.99)
    assert result.tables["epidemics"]["start"].to_list() == data["week"].gather([13, 67, 117, 172]).to_list()
    assert result.tables["epidemics"]["end"].to_list() == data["week"].gather([24, 74, 126, 180]).to_list()
    phase = 2 * np.pi * 17 / 52.18
    assert_recovers(result.tables["coefficients"], [15, 0, 4 * np.cos(phase), 4 * np.sin(phase)])
    calm = data.with_columns(t=np.arange(209) * 7 / 365.25).filter(~result.tables["observations"]["epidemic"])
    plain = regress(calm, "rate ~ t + cos(2*pi*t) + sin(2*pi*t)").tables["coefficients"]
    for name in ("estimate", "std_error", "p_value"):
        assert result.tables["coefficients"][name].to_numpy() == pytest.approx(plain[name].to_numpy())
    assert drawn_plots(result, data) == {"epidemics"}


def test_serfling_selects_a_second_wave_and_bridges_a_missing_week():
    wave = 4 * np.sin(4 * np.pi * np.arange(209) / 52.18)
    data = influenza(seed=4).with_columns(pl.col("rate") + wave).filter(pl.int_range(pl.len()) != 18)
    result = fit("serfling", data, formula="rate ~ 1", time="week", select="bic", threshold=0.99)
    assert result.tables["coefficients"]["term"][-1] == "sin[2]"
    assert result.tables["epidemics"]["duration"].to_list() == [12, 8, 10, 9]
    assert "short_series" in warning_codes(fit("serfling", data.head(70), formula="rate ~ 1", time="week"))


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("change_points", {"response": "flat"}, "one value throughout"),
        ("change_points", {"response": "rate", "shortest_segment": 150}, "cannot hold 2 segments"),
        ("change_points", {"response": "rate", "changes": 2}, "does not apply"),
        ("change_points", {"response": "rate", "permutations": 99, "false_alarm": 0.001}, "no p-value reaches"),
        ("change_points", {"response": "rate", "time": "flat"}, "'flat' repeats"),
        ("serfling", {"formula": "rate ~ 1"}, "Give the `period`"),
        ("serfling", {"formula": "rate ~ 1", "period": 4, "harmonics": [2]}, "under half"),
    ],
)
def test_bad_input_is_named(kind, fields, message):
    with pytest.raises(InputError, match=message):
        fit(kind, influenza().with_columns(flat=1), **fields)
