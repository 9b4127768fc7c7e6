"""Mixtures and clusters."""

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload, levels
from benchmarks.workloads.latent import mean_certainty, mean_estimate


def jobs(generator, scale):
    """The covariates of Malá's counts of jobs. She had 85,935 rows."""
    n_rows = int(10_000 * scale)
    female, old, children = (generator.binomial(1, share, n_rows) for share in (0.56, 0.6, 0.85))
    school, (decade, labels) = generator.normal(11, 4, n_rows).clip(0).round(), levels(generator, 5, n_rows)
    design = np.column_stack([np.ones(n_rows), female, old, children, (school - 11) / 4, np.eye(5)[decade, 1:]])
    coefficients = generator.normal(0, 0.15, (2, 9))
    coefficients[:, 0] = 0.5, 1.6
    component = generator.binomial(1, 0.17, n_rows)
    y = generator.poisson(np.exp((design * coefficients[component]).sum(axis=1)))
    return pl.DataFrame(
        {"y": y, "female": female, "old": old, "children": children, "school": school, "decade": labels}
    )


def growth_curves(generator, scale):
    """Five visits by each subject, whose class depends on their age."""
    count = int(5000 * scale)
    age, visit = generator.normal(size=count), generator.exponential(2, (count, 5))
    classes = (np.outer(age, [0, 1, -1]) + generator.gumbel(size=(count, 3))).argmax(axis=1)[:, None]
    y = generator.normal(classes + np.array([0.5, -0.3, 0])[classes] * visit, 0.6 + 0.2 * classes)
    return pl.DataFrame({"id": np.arange(count).repeat(5), "age": age.repeat(5), "x": visit.ravel(), "y": y.ravel()})


def clouds(generator, scale, count=4):
    labels = generator.choice(count, int(200_000 * scale), p=generator.dirichlet([5] * count))
    centres = generator.normal(0, 2.5, (count, 3))
    return pl.DataFrame(generator.normal(centres[labels], [1, 1.3, 0.8]), list("abc"), orient="row")


def compositions(generator, scale):
    concentrations = generator.lognormal(1, 0.8, (4, 8))[generator.integers(4, size=int(100_000 * scale))]
    return pl.DataFrame(generator.gamma(concentrations), list("abcdefgh"), orient="row")


def countries(generator, scale):
    count = int(10_000 * scale)
    points, year = generator.choice([-1.5, -0.4, 0.5, 2], count).repeat(5), generator.exponential(size=5 * count)
    x = np.outer(points, [1, 0.6, -0.8]) + np.outer(year, [0.2, 0, 0.1]) + generator.normal(0, 0.6, (5 * count, 3))
    return pl.DataFrame(x, list("abc"), orient="row").with_columns(id=np.arange(count).repeat(5), year=year)


def flexmix(arguments):
    return Peer("flexmix, one start", "R", "library(flexmix)", f"set.seed(1); flexmix({arguments})", "logLik(fit)")


def mclust(count, model):
    call = f"set.seed(1); Mclust(d, {count}, '{model}', verbose = FALSE)"
    return Peer("mclust, one start", "R", "library(mclust)", call, "fit$loglik")


_JOBS = "y ~ female + old + children + school + decade"
_POISSON = {"kind": "mixture", "components": 2, "responses": [{"formula": _JOBS, "family": "poisson"}]}
# From its random start flexmix often stops at once, where the components are alike.
_FLEXMIX = flexmix(f"{_JOBS}, data = d, cluster = 1 + (d$y > 3), model = FLXMRglm(family = 'poisson')")
_FITTED = f"{_FLEXMIX.setup}; model <- {{{_FLEXMIX.call}}}"
_SKLEARN = Peer(
    "scikit-learn, one start",
    "Python",
    "from sklearn.mixture import GaussianMixture; X = d.to_numpy()",
    "GaussianMixture(4, covariance_type='diag', tol=1e-6, random_state=1).fit(X)",
    "fit.score(X) * len(X)",
)
_GROWTH = {
    "kind": "mixture",
    "components": 3,
    "responses": [{"formula": "y ~ x"}],
    "group": "id",
    "membership": "~ age",
}
_LINE = {"kind": "latent_line", "responses": list("abc")}

WORKLOADS = [
    Workload("mixture_counts", jobs, _POISSON, [_FLEXMIX], small=0.05),
    Workload(
        "mixture_groups",
        growth_curves,
        _GROWTH,
        [flexmix("y ~ x | id, data = d, k = 3, concomitant = FLXPmultinom(~age)")],
    ),
    Workload(
        "mixture_normal",
        clouds,
        {"kind": "mixture", "components": 4, "responses": [{"formula": f"{name} ~ 1"} for name in "abc"]},
        [_SKLEARN, mclust(4, "VVI")],
    ),
    Workload(
        "mixture_predict_probabilities",
        jobs,
        _POISSON,
        [Peer("flexmix, no errors", "R", _FITTED, "posterior(model, d)", "mean(apply(fit, 1, max))")],
        statistic=mean_certainty,
        prediction={"type": "probabilities"},
        small=0.05,
    ),
    Workload(
        "mixture_predict_response",
        jobs,
        _POISSON,
        [Peer("flexmix, no errors", "R", _FITTED, "predict(model, d, aggregate = TRUE)", "mean(fit[[1]])")],
        statistic=mean_estimate,
        prediction={},
        small=0.05,
    ),
    Workload(
        "mixture_predict_quantile",
        jobs,
        _POISSON,
        statistic=mean_estimate,
        prediction={"type": "quantile", "probabilities": [0.1, 0.9]},
        small=0.05,
    ),
    Workload(
        "mixture_dirichlet", compositions, {"kind": "dirichlet_mixture", "parts": list("abcdefgh"), "components": 4}
    ),
    # Any two points lie on a line, so this is mclust's model.
    Workload(
        "cluster_line",
        lambda generator, scale: clouds(generator, scale / 2, 2),
        {**_LINE, "components": 2, "variance": "full_by_component"},
        [mclust(2, "VVV")],
    ),
    Workload("cluster_line_groups", countries, {**_LINE, "components": 4, "covariates": "~ year", "group": "id"}),
    Workload(
        "cluster_partition_line",
        clouds,
        {"kind": "map_partition", "columns": ["a"], "within": 1.0},
        statistic="log_joint",
    ),
    Workload(
        "cluster_partition_space",
        lambda generator, scale: clouds(generator, scale / 8),
        {"kind": "map_partition", "columns": list("abc"), "within": 1.2},
        statistic="log_joint",
    ),
]
