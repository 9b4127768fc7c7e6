"""How often the 5% tests of the quantile, segmented and association kinds reject a true hypothesis.

python -m benchmarks.quantile_levels [RUNS]
"""

import sys
from functools import partial

import numpy as np
import polars as pl
from scipy import stats

from core import catalogue
from core.models.quantile.breakpoints import BentLine
from core.models.quantile.errors import spread_of
from core.models.quantile.solver import solve
from core.numerics.threads import single_blas_thread
from core.numerics.wald import wald_columns
from core.progress import Run, silent

NOISES = {"normal": stats.norm(), "t(3)": stats.t(3), "lognormal": stats.lognorm(0.8)}
COVARIATES = {
    "uniform": lambda generator, n_rows: generator.random(n_rows),
    "lognormal": lambda generator, n_rows: generator.lognormal(0, 0.7, n_rows),
    "10 ones": lambda generator, n_rows: 1.0 * (np.arange(n_rows) < 10),
}
# The rows, the probability, the covariate, the noise, and how fast its scale grows with the covariate.
SLOPES = [
    (50, 0.5, "uniform", "normal", 0),
    (200, 0.5, "uniform", "normal", 1),
    (200, 0.9, "uniform", "normal", 1),
    (200, 0.1, "uniform", "lognormal", 0),
    (200, 0.9, "uniform", "lognormal", 0),
    (200, 0.9, "lognormal", "t(3)", 1),
    (1000, 0.5, "uniform", "normal", 0),
    (1000, 0.95, "lognormal", "t(3)", 1),
    (1000, 0.5, "10 ones", "normal", 0),
]


def slope(n_rows, probability, covariate, noise, growth, generator):
    x = COVARIATES[covariate](generator, n_rows)
    y = (1 + growth * x) * (NOISES[noise].rvs(size=n_rows, random_state=generator) - NOISES[noise].ppf(probability))
    columns = np.array([x**0, generator.random(n_rows), x])
    found, p_values = solve(columns, y, probability, generator), {}
    for method in ("window", "kernel"):
        spread = spread_of(columns, y - found @ columns, probability, method, 0, Run())
        p_values[method] = wald_columns(found, spread.std_errors, 0.95, spread.dfs)["p_value"][2]
    return p_values


def bends(generator):
    x, noise = generator.random(200), generator.standard_normal(200)
    return {
        name: BentLine(np.array([x**0, x]), x + y, x, x**0, probability, generator, silent).davies_p_value()
        for name, probability, y in (("mean", None, noise), ("median", 0.5, (1 + x) * noise))
    }


def tables(generator):
    a, b = np.indices((4, 4)).reshape(2, -1)
    table = pl.DataFrame({"a": a, "b": b, "n": generator.poisson(40 * np.exp(0.3 * (a - 1.5) * (b - 1.5)))})
    return {
        kind: catalogue.fit({"kind": kind, "row": "a", "column": "b", "counts": "n"}, table).statistics["p_value"]
        for kind in ("association", "quasi_symmetry")
    }


if __name__ == "__main__":
    studies = {**{f"slope {each}": partial(slope, *each) for each in SLOPES}, "bend": bends, "table": tables}
    for name, study in studies.items():
        generator = np.random.default_rng(1)
        with single_blas_thread():
            runs = pl.DataFrame([study(generator) for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)])
        print(name, runs.select((pl.all() < 0.05).mean()).row(0, named=True), flush=True)
