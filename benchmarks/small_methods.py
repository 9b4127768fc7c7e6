"""The levels and coverages of the stand-alone methods, beside their papers' tables.

python -m benchmarks.small_methods [STUDY ...]
"""

import sys

import numpy as np
import polars as pl
from scipy import stats

from core import catalogue
from core.models.estimation.distribution_function import fitted_scores, score_estimate
from core.models.hypothesis.characterisations import exponential_statistics, logistic_statistics
from core.models.hypothesis.correlation import score_and_kurtosis, standardised
from core.models.hypothesis.rank_sum import exact_distribution
from core.models.trees.cuts import binned
from core.models.trees.varying_search import Forest
from core.numerics.monte_carlo import central
from core.numerics.threads import single_blas_thread
from core.progress import Run
from examples.estimators import interest_rate
from examples.hypothesis_tests import contaminated
from examples.trees import frailty_by_rater


def exponentiality(generator):
    """Cuparić, Table 1: the percentage rejected at n = 20."""
    shape = (10_000, 20)
    samples = {
        "Exp(1)": generator.exponential(size=shape),
        "W(1.4)": generator.weibull(1.4, shape),
        "G(2)": generator.gamma(2, size=shape),
        "HN": np.abs(generator.normal(size=shape)),
        "U": generator.random(shape),
        "LN(0.8)": generator.lognormal(0, 0.8, shape),
        "LN(1.5)": generator.lognormal(0, 1.5, shape),
        "W(0.8)": generator.weibull(0.8, shape),
        "G(0.4)": generator.gamma(0.4, size=shape),
    }
    null = np.sort(generator.exponential(size=(20_000, 20)))
    print("a", *samples)
    for tuning in (0.2, 0.5, 1, 2, 5, 10):
        critical = np.quantile(exponential_statistics(null, tuning), 0.95)
        rates = [np.mean(exponential_statistics(np.sort(each), tuning) > critical) for each in samples.values()]
        print(tuning, *(f"{100 * rate:.1f}" for rate in rates))


def logistic(generator):
    for n in (10, 100):
        for scale in (3, None):
            null, seen = (logistic_statistics(np.sort(generator.logistic(at, 3, (10_000, n))), scale) for at in (0, 7))
            low, high = np.quantile(null[:, 0], [0.025, 0.975])
            rates = (
                np.mean((seen[:, 0] < low) | (seen[:, 0] > high)),
                np.mean(seen[:, 1] > np.quantile(null[:, 1], 0.95)),
            )
            print(f"n {n}, scale {scale}: integral {rates[0]:.3f}, Kolmogorov {rates[1]:.3f}")


def uncorrelatedness(generator):
    """Martín and Marín, Table 1."""
    table = {(5, 4): 0.078, (17, 8): 0.0471, (17, 32): 0.0512, (33, 64): 0.049, (129, 8): 0.0449, (9, 128): 0.2456}
    for (n, p), printed in table.items():
        rejected = 0
        for _ in range(4000):
            values = contaminated(generator, n, p)
            score, kurtosis = score_and_kurtosis((values - values.mean(axis=0)) / values.std(axis=0))
            rejected += abs(standardised(score / (1 + kurtosis), n, p)) > 1.959964
        print(f"n {n}, p {p}: {rejected / 4000:.4f}, printed {printed}")


def rank_sum(generator):
    """Exact levels at 5% without ties, over all pairs of sizes from 5 to 20."""
    levels = []
    for m in range(5, 21):
        for n in range(m, 21):
            chances = exact_distribution(np.ones(m + n, int), m, Run())
            levels.append([2 * chances[np.cumsum(chances) - share * chances <= 0.025].sum() for share in (0.5, 0)])
    for name, each in zip(("mid-p", "conventional"), np.transpose(levels), strict=True):
        print(f"{name}: mean {each.mean():.4f}, from {each.min():.4f} to {each.max():.4f}")


def distribution_function(generator):
    """Betsch, Tables 1 and 2: the mean of the largest error."""
    for family, truth, printed in (
        ("exponential", stats.expon(), (0.092, 0.0655, 0.0455)),
        ("nakagami", stats.nakagami(1), (0.0995, 0.0697, 0.0493)),
        ("nakagami", stats.nakagami(0.25, scale=1.5**0.5), (0.0939, 0.0646, 0.0452)),
        ("nakagami", stats.nakagami(3, scale=0.75**0.5), (0.1067, 0.0751, 0.053)),
    ):
        errors = []
        for n in (25, 50, 100):
            samples = np.sort(truth.rvs((1500, n), generator))
            times = samples[:, -1:] * np.arange(1, 301) / 300
            found = [score_estimate(x, fitted_scores(x, family)[0], at) for x, at in zip(samples, times, strict=True)]
            errors.append(round(float(np.abs(found - truth.cdf(times)).max(axis=1).mean()), 4))
        print(family, truth.args, errors, "printed", printed)


def varying_coefficients(generator):
    """Spuck, Table 1: the linear process at n = 200 and sigma = 1, with 200 runs of 200 resamples."""
    covered = []
    for _ in range(200):
        x = generator.standard_normal((2, 200))
        forest = Forest(x, np.array([binned(each, 19)[0] for each in x]), ~np.eye(2, dtype=bool), "gaussian", 5, 5)
        grown, criteria = forest.grow(y := generator.normal(0.25 * x[0]))
        splits = grown[: criteria.argmin()]
        design, owners = forest.design(splits), forest.leaves(splits)[1]
        fit, truth = forest.solve(design, y), forest.solve(design, 0.25 * x[0]).coefficients
        scale = np.sqrt(fit.deviance / (200 - len(truth)))
        draws = [forest.resampled_effects(splits, generator.normal(fit.predictor, scale)) for _ in range(200)]
        lower, upper = central(np.array(draws), 0.95).values()
        naive = np.abs(fit.coefficients - truth) < 1.96 * scale * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
        inside = (naive, (lower < truth) & (truth < upper))
        covered.append([np.mean(np.bincount(owners, each[1:]) / np.bincount(owners)) for each in inside])
    print("Wald, bootstrap:", np.mean(covered, axis=0), "+-", stats.sem(covered), "printed 0.833, 0.951")


def mixed_tree(generator):
    """The share of trees that split when nothing differs, for 80 patients and three raters."""
    model = {"kind": "mixed_tree", "formula": "score ~ rater", "group": "id", "partition": ["age", "asa", "noise"]}
    samples = (frailty_by_rater(80, 0, seed).with_columns(noise=generator.random(240)) for seed in range(200))
    print(np.mean([catalogue.fit(model, each).statistics["leaves"] > 1 for each in samples]))


def kappa(generator):
    """The level of the test, over the pairs of 100 independent raters."""
    for n in (20, 80):
        data = pl.DataFrame(generator.binomial(8, 0.4, (n, 100)), orient="row")
        print(
            n,
            (
                catalogue.fit({"kind": "agreement", "raters": data.columns}, data).tables["kappa"]["p_value"] < 0.05
            ).mean(),
        )


def vasicek(generator):
    """Coverage of alpha, beta, the mean, the index and the volatility, all estimated from 1,000 steps."""
    model, truth = (
        {"kind": "fractional_vasicek", "response": "rate", "time": "year", "replicates": 99},
        [3, 1, 3, 0.7, 0.5],
    )
    tables = [
        catalogue.fit(model, interest_rate(1000, seed=seed), run=Run(1000 + seed)).tables["estimates"]
        for seed in range(200)
    ]
    print(np.mean([(each["lower"].to_numpy() < truth) & (each["upper"].to_numpy() > truth) for each in tables], axis=0))


STUDIES = [
    exponentiality,
    logistic,
    uncorrelatedness,
    rank_sum,
    distribution_function,
    kappa,
    varying_coefficients,
    mixed_tree,
    vasicek,
]

if __name__ == "__main__":
    for study in STUDIES:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"== {study.__name__}", flush=True)
            with single_blas_thread():
                study(np.random.default_rng(1))
