"""A fit that eliminates a large factor, against the same fit by dense algebra."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from core import stored
from core.estimators import laplace
from core.terms import predictors
from tests.support.data import predict, regress, warning_codes


def shops():
    generator, shop = np.random.default_rng(4), np.repeat(np.arange(320), 8)
    x, year = generator.uniform(-1, 1, len(shop)), generator.uniform(2000, 2020, len(shop))
    eta = generator.normal(0, 0.3, 320)[shop] + np.sin(3 * x)
    columns = {
        "x": x,
        "year": year,
        "shop": shop,
        "size": np.sqrt(shop),
        "day": generator.choice(list("abcde"), len(x)),
    }
    responses = {"y": generator.normal(eta), "sold": generator.poisson(np.exp(eta + 2)) * (shop % 100 != 7)}
    responses |= {"time": generator.exponential(np.exp(eta)), "seen": np.arange(len(x)) % 8 > 0}
    columns |= {"seller": generator.integers(120, size=len(x)), "till": generator.integers(310, size=len(x))}
    responses["y"] += generator.normal(0, 0.4, 120)[columns["seller"]]
    return pl.DataFrame({**columns, **responses}).with_columns(
        pl.col("shop").cast(pl.String), region=pl.format("R{}", pl.col("shop") % 4)
    )


@pytest.mark.parametrize(
    ("formula", "fields", "warnings"),
    [
        ("y ~ x + shop + year + day", {}, []),
        ("y ~ 0 + shop + x", {"covariance": "HC3"}, []),
        ("y ~ x + shop + year", {"covariance": "cluster", "cluster": "shop"}, []),
        ("y ~ shop + s(x)", {"covariance": "cluster", "cluster": "day"}, []),
        ("Surv(time, seen) ~ shop + x", {"family": "cox"}, []),
        ("Surv(time, seen) ~ shop + x", {"family": "weibull", "covariance": "HC0"}, []),
        ("y ~ size + shop + region + x", {}, ["aliased"]),
        ("y ~ shop + s(x) + day", {}, []),
        ("y ~ x + shop + (1|day)", {"estimator": {"type": "ml"}}, ["singular_fit"]),
        ("y ~ shop + s(x)", {"estimator": {"type": "ml"}}, []),
        ("y ~ x + shop + (1|seller)", {}, []),
        ("sold ~ x + shop + (1|seller)", {"family": "poisson"}, ["separation"]),
        ("y ~ x + shop + ns(year, 3) + factor(till)", {}, []),
        ("sold ~ shop + s(x)", {"family": "poisson", "estimator": {"type": "bias_reduced"}}, []),
        ("sold ~ x + shop + day", {"family": "poisson"}, ["separation"]),
        ("sold ~ s(x) + shop", {"family": "poisson"}, ["separation"]),
        ("y ~ shop + x", {"parameters": {"sigma": "~ day"}}, []),
    ],
)
def test_agrees_with_the_dense_fit(formula, fields, warnings, monkeypatch):
    frame = shops()
    found = regress(frame, formula, **fields)
    monkeypatch.setattr(predictors, "largest_factor", lambda _: None)
    monkeypatch.setattr(predictors, "is_outnumbered", lambda *_: False)
    monkeypatch.setattr(laplace, "_MOST_CONDITIONED_ON", 10_000)
    dense = regress(frame, formula, **fields)
    assert found.fitted.predictors.large_factor
    assert warning_codes(found) == warnings
    assert found.warnings == dense.warnings
    assert found.statistics["log_likelihood"] == pytest.approx(dense.statistics["log_likelihood"], abs=1e-4)
    for name, table in dense.tables.items():
        finite = table["std_error"].is_not_null() if "std_error" in table else True
        assert_frame_equal(found.tables[name].filter(finite), table.filter(finite), rel_tol=1e-4, abs_tol=1e-5)
    found = replace(found, fitted=stored.loads(stored.dumps(found.fitted)))
    assert_frame_equal(predict(found, frame[::500]), predict(dense, frame[::500]), rel_tol=1e-4)
    if not fields.get("family"):
        assert_frame_equal(*(predict(each, frame[::500], type="terms") for each in (found, dense)), rel_tol=1e-4)
