"""Each request in the guide for R users fits."""

import json
import re

import numpy as np
import polars as pl
import pytest

from core import catalogue
from tests.support.service import ROOT

REQUESTS = re.findall(r' \| `(".*?)`', (ROOT / "docs" / "from-r.md").read_text().replace("\\|", "|"))


def visits():
    generator, (subject, visit) = np.random.default_rng(1), np.divmod(np.arange(400), 4)
    x, z = generator.uniform(-1, 1, (2, 400))
    eta = x + generator.normal(0, 0.7, 100)[subject]
    responses = {
        "y": eta + generator.standard_t(5, 400),
        "n": generator.poisson(np.exp(eta + 1.5)) * (generator.random(400) < 0.8),
        "t": generator.exponential(np.exp(eta)),
        "e": generator.random(400) < 0.7,
        "g": generator.choice(["low", "medium", "high"], 400),
    }
    return pl.DataFrame({"x": x, "z": z, "id": subject, "visit": visit, **responses})


@pytest.mark.parametrize("fields", REQUESTS)
def test_request_fits(fields):
    assert catalogue.fit({"kind": "regression", **json.loads(f"{{{fields}}}")}, visits()).statistics["n"] == 400
