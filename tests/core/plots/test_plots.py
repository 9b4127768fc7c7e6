import json
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert

from core.plots import marks
from core.plots.compose import stack
from core.plots.fields import Axis
from core.plots.of_tables import table_plot
from tests.support.analyses import finished
from tests.support.data import dataset, predict

AWKWARD = "</svg><script>a.b[0]'\"\\{x}"


def rendered(spec):
    svg = vl_convert.vegalite_to_svg(json.dumps(spec, allow_nan=False), allowed_base_urls=[])
    assert max(len(svg), len(json.dumps(spec))) < 1_000_000
    return ElementTree.fromstring(svg)


def texts(spec):
    return [each.text for each in rendered(spec).iter("{http://www.w3.org/2000/svg}text")]


def test_users_text_stays_text():
    table = pl.DataFrame({AWKWARD: [AWKWARD, "b"], "estimate": [1.0, 2], "lower": [0.0, None], "upper": [2.0, np.inf]})
    spec = stack(
        [marks.intervals(table, AWKWARD, title=AWKWARD), marks.lines(table, "estimate", "estimate", group=AWKWARD)]
    )
    assert texts(spec).count(AWKWARD) == 5


def test_any_number_of_rows_and_panels_stays_small_and_keeps_the_extremes():
    x, y = np.random.default_rng(0).standard_normal((2, 300_000))
    y[1234] = 99
    cloud = marks.points(pl.DataFrame({"x": x, "y": y}), "x", Axis("y", "Height"))
    assert max(row["y"] for row in cloud["layer"][0]["data"]["values"]) == 99
    panels = stack([cloud] * 12)
    assert "Height" in texts(panels)
    thinned = panels["concat"][0]["layer"][0]["data"]["values"]
    assert (len(thinned) < 1000, max(row["y"] for row in thinned)) == (True, 99)


def test_a_plot_of_many_groups_says_how_many_it_leaves_out():
    table = pl.DataFrame({"group": range(100), "term": "x", "estimate": 1.0})
    assert table_plot("coefficients", table)["title"]["subtitle"] == ["The first 36 of 100 panels."]


def test_thinning_keeps_a_jump_in_place():
    x = np.arange(100_000.0)
    kept = marks.lines(pl.DataFrame({"x": x, "y": (x >= 77_777) * 1.0}), "x", "y", step=True)["layer"][0]["data"][
        "values"
    ]
    assert len(kept) <= marks.MOST_POINTS + 1
    assert min(row["x"] for row in kept if row["y"] == 1) == 77_777


@pytest.mark.parametrize(
    ("data", "formula", "fields", "names"),
    [
        ("mcycle", "accel ~ s(times)", {}, "smooths residuals qq worm centiles"),
        ("smooths/MASS_topo", "z ~ te(x, y, k=4)", {}, "smooths residuals qq worm centiles"),
        ("birthwt", "low ~ age + smoke", {"family": "binomial"}, "residuals qq worm roc calibration"),
        ("birthwt", "ftv ~ age", {"family": "poisson"}, "residuals qq worm rootogram"),
    ],
)
def test_a_regression_draws_the_plots_that_suit_it(data, formula, fields, names):
    fit = finished(dataset(data), formula, **fields)
    assert fit.fitted.deferred_plots == tuple(names.split())
    for name in {"smooths", *names.split()[3:]} & set(names.split()):
        assert len(texts(fit.fitted.plot(name, fit.data, fit.run))) > 6


def test_a_smooths_curve_and_band_are_its_predictions():
    fit = finished(dataset("mcycle"), "accel ~ s(times)")
    band, line = (
        pl.DataFrame(mark["data"]["values"]) for mark in fit.fitted.plot("smooths", fit.data, fit.run)["layer"][:2]
    )
    terms = predict(fit, {"times": line["x"]}, type="terms")
    assert line["y"].to_list() == pytest.approx(terms["estimate"].to_list(), abs=0.01)
    assert band["hi"].to_list() == pytest.approx(terms["upper"].to_list(), abs=0.01)


def test_tables_of_effects_have_plots():
    fit = finished(dataset("sleepstudy"), "Reaction ~ Days + (Days|Subject)")
    assert {"308", "Days by Subject"} <= set(texts(table_plot("random_effects", fit.table("random_effects"))))
    assert "Days" in texts(table_plot("coefficients", fit.table("coefficients")))
