"""Curves, tables, tests, trees and the stand-alone estimators."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.workload import Peer, Workload
from examples import curves, estimators, hypothesis_tests, trees

EXAMPLES = {each.id: each.model for module in (curves, estimators, hypothesis_tests, trees) for each in module.EXAMPLES}


def assay(generator, scale):
    dose = generator.choice([0, *np.geomspace(0.01, 100, 11)], int(30_000 * scale))
    mean = 5 + 90 * dose**1.3 / (dose**1.3 + 0.7**1.3)
    return pl.DataFrame({"dose": dose, "y": generator.normal(mean, 4)})


def decay(generator, scale):
    t, w = generator.exponential(3, n_rows := int(200_000 * scale)), generator.gamma(4, 0.25, n_rows)
    mean = 5 * np.exp(-2 * t) + 2 * np.exp(-0.2 * t)
    return pl.DataFrame({"t": t, "w": w, "y": generator.normal(mean, 0.1 / np.sqrt(w))})


def table(generator, scale):
    """The number of cells grows with the scale."""
    side = max(round(16 * scale**0.5), 4)
    a, b = np.indices((side, side)).reshape(2, -1)
    return pl.DataFrame({"a": a, "b": b, "n": generator.poisson(50 * np.exp(4 * (a / side - 0.5) * (b / side - 0.5)))})


def binary(generator, scale):
    x, z = generator.gamma(4, 0.25, (2, max(int(3000 * scale), 200)))
    return pl.DataFrame({"x": x, "z": z, "y": generator.binomial(1, expit(x - z - 1))})


def two_samples(n_rows, digits):
    def simulate(generator, scale):
        arm = np.arange(max(int(n_rows * scale), 12)) % 2
        return pl.DataFrame({"y": generator.gamma(3, 1 + 2 * arm / len(arm) ** 0.5).round(digits), "arm": arm})

    return simulate


def in_r(package, call, answer):
    return Peer(package, "R", f"library({package})", call, answer)


def example(name, example_id, make, size, statistic, peers=(), *, fields=None, **options):
    """An example's model, on its data at `size`."""
    model = EXAMPLES[example_id] | (fields or {})
    return Workload(
        f"small_{name}",
        lambda _, scale: make(int(size * scale)),
        model,
        peers,
        statistic=statistic,
        small=0.1,
        **options,
    )


DECAY, START = "y ~ a * exp(-b * t) + c * exp(-e * t)", {"a": 3, "b": 1, "c": 1, "e": 0.1}
_START = ", ".join(f"{name} = {value}" for name, value in START.items())
TABLE = {"row": "a", "column": "b", "counts": "n"}
RANK_SUM = {"kind": "rank_sum_test", "response": "y", "group": "arm"}

_KAPPAS = (
    "grades <- lapply(d[1:3], factor, sort(unique(unlist(lapply(d[1:3], unique))))); "
    "combn(3, 2, function(at) Kappa(table(grades[at]), 'Fleiss-Cohen')$Weighted[1])"
)

WORKLOADS = [
    Workload(
        "small_dose_response",
        assay,
        {"kind": "nonlinear", "formula": "y ~ dose", "curve": "4pl"},
        [in_r("drc", "drm(y ~ dose, data = d, fct = LL.4())", "sum(resid(fit)^2)")],
        statistic="deviance",
        small=0.002,
    ),
    Workload(
        "small_written_curve",
        decay,
        {"kind": "nonlinear", "formula": DECAY, "start": START, "weights": "w"},
        [
            in_r(package, f"{name}({DECAY}, d, list({_START}), weights = w)", "deviance(fit)")
            for package, name in (("stats", "nls"), ("minpack.lm", "nlsLM"))
        ],
        statistic="deviance",
        small=0.001,
    ),
    Workload(
        "small_design",
        lambda generator, scale: None,
        lambda scale: EXAMPLES["alcohol_two_intakes"] | {"equally_spaced": [max(int(40 * scale), 4)]},
        statistic="efficiency_bound",
    ),
    Workload(
        "small_association",
        table,
        {"kind": "association", **TABLE},
        [in_r("stats", "glm(n ~ factor(a) + factor(b) + a:b, poisson, d)", "deviance(fit)")],
        statistic="deviance",
        is_linear=False,
    ),
    Workload(
        "small_rc_association",
        table,
        {"kind": "association", "model": "rc", **TABLE},
        statistic="deviance",
        is_linear=False,
    ),
    Workload(
        "small_quasi_symmetry",
        table,
        {"kind": "quasi_symmetry", **TABLE},
        [in_r("stats", "glm(n ~ factor(a) + paste(pmin(a, b), pmax(a, b)), poisson, d)", "deviance(fit)")],
        statistic="deviance",
    ),
    Workload("small_scaled_binary", binary, {"kind": "scaled_binary", "formula": "y ~ x + z"}),
    Workload(
        "small_rank_sum_exact",
        two_samples(240, 1),
        RANK_SUM,
        [in_r("coin", "pvalue(wilcox_test(y ~ factor(arm), d, distribution = 'exact'))", "fit")],
        statistic="conventional_p_value",
        small=0.1,
        is_linear=False,
    ),
    Workload(
        "small_rank_sum",
        two_samples(1_000_000, 4),
        RANK_SUM,
        [
            Peer(
                "scipy",
                "Python",
                "from scipy import stats",
                "stats.mannwhitneyu(d.y[d.arm == 0], d.y[d.arm == 1])",
                "fit[1]",
            )
        ],
        statistic="conventional_p_value",
    ),
    example("exponentiality", "bearing_lives", hypothesis_tests.bearings, 1000, "p_value"),
    example("logistic_test", "bearing_errors", hypothesis_tests.bearings, 1000, "p_value"),
    example(
        "uncorrelatedness",
        "serum",
        lambda size: hypothesis_tests.serum(100, size),
        3000,
        "score",
        [in_r("stats", "nrow(d) * (sum(cor(d)^2) - ncol(d)) / 2", "fit")],
    ),
    example("distribution_function", "fading", estimators.fading, 200_000, "largest_gap"),
    example("huber", "positions", estimators.positions, 200_000, "threshold"),
    example("biomarkers", "carriers", estimators.carriers, 5000, "apparent_auc"),
    example("richness", "microbes", estimators.microbes, 4000, "species"),
    example("vasicek", "interest_rate", estimators.interest_rate, 2000, "beta"),
    example("separation", "mixed_prices", estimators.prices, 100_000, "split"),
    example("varying_tree", "subgroups", trees.subgroups, 1000, "deviance", fields={"replicates": 200}),
    # The peer makes one round of the alternation, and gives no figure to compare.
    example(
        "mixed_tree",
        "frailty_tree",
        trees.frailty_by_rater,
        5000,
        "leaves",
        [
            in_r(
                "partykit",
                "tree <- lmtree(score ~ rater | age + asa, d, cluster = id)\n"
                "lme4::lmer(score ~ factor(predict(tree, type = 'node')) / rater + (1 | id), d)",
                "NA",
            )
        ],
    ),
    example(
        "kappa",
        "frailty_kappa",
        trees.frailty,
        100_000,
        "mean_kappa",
        [in_r("vcd", _KAPPAS, "mean(fit)")],
    ),
    example("gates", "monocytes", trees.blood_cells, 300_000, "unassigned"),
]
