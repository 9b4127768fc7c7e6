"""Hidden Markov models."""

import numpy as np
import polars as pl

from benchmarks.workload import Peer, Workload, levels
from examples.hidden_states import animal_track, dives, markov_path, two_state_path


def sticky_path(generator, count, n_steps):
    staying = generator.uniform(0.8, 0.97, count)
    moves = np.diag(staying)
    moves[~np.eye(count, dtype=bool)] = (generator.dirichlet([3] * (count - 1), count) * (1 - staying[:, None])).ravel()
    return markov_path(generator, moves, int(n_steps))


def three_states(generator, scale):
    states = sticky_path(generator, 3, 500_000 * scale)
    means, spreads = np.cumsum(generator.uniform(2.5, 4, 3)), generator.uniform(0.6, 1.3, 3)
    return pl.DataFrame({"y": generator.normal(means[states], spreads[states])})


def sensors(generator, scale):
    states = sticky_path(generator, 5, 50_000 * scale)
    means, spreads = generator.normal(0, 2, (5, 4)), generator.uniform(0.5, 1.5, (5, 4))
    return pl.DataFrame(generator.normal(means[states], spreads[states]), list("abcd"), orient="row")


def panel_counts(generator, scale):
    """Sequences of unequal lengths."""
    states = sticky_path(generator, 3, 60_000 * scale)
    subjects = np.sort(levels(generator, len(states) // 100, len(states))[0])
    return pl.DataFrame({"id": subjects, "y": generator.poisson(np.array([0.5, 4, 15])[states])})


def symbols(generator, scale):
    states = sticky_path(generator, 2, 200_000 * scale)
    chances = np.array([[0.5, 0.3, 0.1, 0.08, 0.02], [0.05, 0.1, 0.15, 0.3, 0.4]])
    return pl.DataFrame({"y": np.array(list("abcde"))[generator.multinomial(1, chances[states]).argmax(axis=1)]})


def skewed(generator, scale):
    states = sticky_path(generator, 2, 50_000 * scale)
    return pl.DataFrame({"y": generator.gamma(np.array([1.5, 4])[states], np.array([0.3, 1])[states])})


def driven(generator, scale):
    n_steps = int(6000 * scale)
    x, z = generator.lognormal(0, 0.6, n_steps), generator.normal(size=n_steps)
    states = two_state_path(generator, np.array([-2 + 0.8 * z, -1.5 - 0.5 * z]))
    y = generator.normal(np.where(states, 3 - 0.5 * x, 0.3 * x), 0.7 + 0.4 * states)
    return pl.DataFrame({"x": x, "z": z, "y": np.where(generator.random(n_steps) < 0.05, np.nan, y)}).fill_nan(None)


def track(generator, scale):
    return animal_track(int(10_000 * scale), int(generator.integers(2**32)))


def narwhal_dives(generator, scale):
    """At the scale 68, as many dives and depths as Adam and others had."""
    return dives(int(230 * scale), int(50_500 * scale), int(generator.integers(2**32)))


def hmmlearn(model, count, arguments, values, lengths="None"):
    """From its default random transition probabilities, hmmlearn can take hundreds of iterations."""
    setup = (
        f"from hmmlearn import hmm; X = {values}; lengths = {lengths}\n"
        "def decoded():\n"
        f"    model = hmm.{model}({count}, n_iter=100, random_state=1, implementation='scaling', {arguments})\n"
        f"    model.startprob_ = np.full({count}, 1 / {count})\n"
        f"    model.transmat_ = 0.7 * np.eye({count}) + 0.3 / {count}\n"
        "    model.fit(X, lengths).predict(X, lengths)\n"
        "    return model"
    )
    return Peer("hmmlearn, one start", "Python", setup, "decoded()", "fit.score(X, lengths)")


def hmm(count, *formulas, family="gaussian", **fields):
    return {
        "kind": "hmm",
        "states": count,
        "responses": [{"formula": each, "family": family} for each in formulas],
        **fields,
    }


_NORMAL = hmmlearn("GaussianHMM", 3, "init_params='mc'", "d[['y']].to_numpy()")
_POSTERIOR = Peer(
    "hmmlearn, no errors",
    "Python",
    f"{_NORMAL.setup}\nmodel = decoded()",
    "model.predict_proba(X)",
    "fit.max(1).mean()",
)
_GAMMA = Peer(
    "HiddenMarkov, one start",
    "R",
    "library(HiddenMarkov)",
    "m <- BaumWelch(dthmm(d$y, matrix(c(.85, .15, .15, .85), 2), c(.5, .5), 'gamma', "
    "list(shape = c(1, 3), rate = c(1, 3) / unname(quantile(d$y, c(.2, .8))))), "
    "bwcontrol(prt = FALSE, tol = 1e-3)); Viterbi(m); m",
    "fit$LL",
)
_DEPMIX = Peer(
    "depmixS4, one start",
    "R",
    "library(depmixS4)",
    "set.seed(1); depmixS4::fit(depmix(y ~ x, d, nstates = 2, transition = ~z), verbose = FALSE)",
    "logLik(fit)",
)
_TRACK = {
    **hmm(2, track={"x": "east", "y": "north"}, time="hour", period=12, initial="stationary", horizon=12),
    "responses": [
        {"formula": "step ~ 1", "family": "gamma", "zeros": "hurdle"},
        {"formula": "turn ~ 1", "family": "von_mises"},
    ],
    "transitions": "~ sin(2*pi*hour/24) + cos(2*pi*hour/24)",
}
_DIVES = {
    **hmm(2, segment="dive", transitions="~ s(exposure, k=8)"),
    "responses": [{"formula": "depth ~ s(share)", "parameters": {"sigma": "~ s(share)"}, "increments": True}],
}


def mean_estimate(prediction):
    return prediction.rows["estimate"].mean()


def mean_certainty(prediction):
    return prediction.rows.group_by("row").agg(pl.col("estimate").max())["estimate"].mean()


def fewer_steps(generator, scale):
    return three_states(generator, scale / 10)


WORKLOADS = [
    Workload("hmm", three_states, hmm(3, "y ~ 1"), [_NORMAL], 3),
    # From its one start hmmlearn may stop at a lower maximum.
    Workload(
        "hmm_sensors",
        sensors,
        hmm(5, *(f"{name} ~ 1" for name in "abcd")),
        [hmmlearn("GaussianHMM", 5, "init_params='mc'", "d.to_numpy()")],
    ),
    Workload(
        "hmm_counts",
        panel_counts,
        hmm(3, "y ~ 1", family="poisson", sequence="id"),
        [hmmlearn("PoissonHMM", 3, "init_params='l'", "d[['y']].to_numpy()", "d.groupby('id').size().to_numpy()")],
    ),
    Workload(
        "hmm_symbols",
        symbols,
        hmm(2, "y ~ 1", family="multinomial"),
        [hmmlearn("CategoricalHMM", 2, "init_params='e'", "d.y.cat.codes.to_numpy()[:, None]")],
    ),
    Workload("hmm_gamma", skewed, hmm(2, "y ~ 1", family="gamma"), [_GAMMA]),
    Workload("hmm_covariates", driven, hmm(2, "y ~ x", transitions="~ z"), [_DEPMIX], small=0.08),
    Workload("hmm_track", track, _TRACK, small=0.05),
    Workload("hmm_dives", narwhal_dives, _DIVES, small=0.1),
    Workload(
        "hmm_predict_probabilities",
        fewer_steps,
        hmm(3, "y ~ 1"),
        [_POSTERIOR],
        statistic=mean_certainty,
        prediction={"type": "probabilities"},
    ),
    Workload("hmm_predict_response", fewer_steps, hmm(3, "y ~ 1"), statistic=mean_estimate, prediction={}),
    Workload(
        "hmm_predict_quantile",
        fewer_steps,
        hmm(3, "y ~ 1"),
        statistic=mean_estimate,
        prediction={"type": "quantile", "probabilities": [0.1, 0.9]},
    ),
    *(
        Workload(
            f"hmm_predict_{kind}",
            driven,
            hmm(2, "y ~ x", transitions="~ z"),
            statistic=mean_estimate,
            prediction={"type": kind},
        )
        for kind in ("parameters", "terms")
    ),
]
