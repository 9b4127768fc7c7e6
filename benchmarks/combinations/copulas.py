"""Copula regressions of simulated pairs, drawn from the textbook form of each copula."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np
import polars as pl
from scipy import special, stats

from benchmarks.combinations.cells import ESTIMATORS, N_ROWS, SLOPE, TERMS, Term, covariates
from benchmarks.combinations.checks import expect_near, row_of_x
from benchmarks.combinations.other_kinds import KindTrial
from core.data import Data
from core.likelihoods.registry import FAMILIES

_ARCHIMEDEAN = {
    "clayton": lambda u, v: (u**-1.5 + v**-1.5 - 1) ** (-1 / 1.5),
    "frank": lambda u, v: -np.log1p(np.expm1(-4 * u) * np.expm1(-4 * v) / np.expm1(-4)) / 4,
    "gumbel": lambda u, v: np.exp(-(((-np.log(u)) ** 1.7 + (-np.log(v)) ** 1.7) ** (1 / 1.7))),
    "joe": lambda u, v: 1 - np.sqrt((1 - u) ** 2 + (1 - v) ** 2 - ((1 - u) * (1 - v)) ** 2),
}
_SHAPES = [("gaussian", 0), ("frank", 0), ("clayton", 0), ("gumbel", 90), ("joe", 180), ("clayton", 270)]
_FURTHER = {"sigma": -0.9, "nu": 1.8}


def uniform_pairs(copula, rotation, generator):
    u, chance = generator.uniform(1e-4, 1 - 1e-4, (2, N_ROWS))
    v = special.ndtr(0.6 * special.ndtri(u) + 0.8 * special.ndtri(chance))
    if copula != "gaussian":
        low, high = np.zeros(N_ROWS), np.ones(N_ROWS)
        for _ in range(30):
            v = (low + high) / 2
            is_low = _ARCHIMEDEAN[copula](u + 1e-20j, v).imag * 1e20 < chance
            low, high = np.where(is_low, v, low), np.where(is_low, high, v)
    return 1 - u if rotation in (90, 180) else u, 1 - v if rotation in (180, 270) else v


@dataclass(frozen=True)
class CopulaTrial(KindTrial):
    """The first margin has the term, and the second is Gaussian."""

    family: str
    copula: str
    rotation: int
    term: Term
    estimator: str
    seed: int

    @property
    def name(self):
        return f"copula {self.copula}+{self.rotation} {self.family} {self.term.text} {self.estimator}"

    @property
    def model(self):
        margins = [{"formula": f"y ~ x + {self.term.text}", "family": self.family}, {"formula": "other ~ w"}]
        estimator = {"type": self.estimator, **ESTIMATORS[self.estimator]}
        shape = {"copula": self.copula, "rotation": self.rotation}
        return {"kind": "copula", "responses": margins, "estimator": estimator, **shape}

    @cached_property
    def _simulated(self):
        generator = np.random.default_rng([self.seed, zlib.crc32(f"{self.family} {self.term.text}".encode())])
        rows, family = covariates(self.term, generator), FAMILIES[self.family]()
        u, v = uniform_pairs(self.copula, self.rotation, generator)
        further = [np.full(N_ROWS, _FURTHER[each.name]) for each in family.parameters[1:]]
        margin = family.distribution(*family.values(np.array([SLOPE * rows["x"] + rows["effect"], *further])))
        responses = {"y": margin.ppf(u), "other": rows["w"] + special.ndtri(v)}
        return Data(pl.DataFrame(rows | responses)), stats.kendalltau(u, v).statistic

    @property
    def data(self):
        return self._simulated[0]

    def check_fit(self):
        super().check_fit()
        table, is_binary = self.fit.table("coefficients"), self.family == "binomial"
        found = row_of_x(table.filter(parameter="mu_1"))["estimate"], self.fit.statistics["kendall_tau"]
        # About four standard errors. Boosting stops short, and the effects that it leaves dilute the dependence.
        for name, estimate, truth, within in zip(
            ("slope", "tau"), found, (SLOPE, self._simulated[1]), (0.25, 0.08), strict=True
        ):
            shrinkage = 0.4 * abs(truth) * (self.estimator == "boosting" and estimate / truth < 1)
            expect_near(estimate, truth, within * (1 + 2 * is_binary) + shrinkage, f"the {name}")


def copula_trials(seed):
    """Each margin meets one copula, which the seed chooses, under every principal term and estimator."""
    margins = [name for name, family in FAMILIES.items() if family.has_log_cdf or name == "binomial"]
    shapes = cycle(_SHAPES[seed % len(_SHAPES) :] + _SHAPES[: seed % len(_SHAPES)])
    return [
        CopulaTrial(family, *shape, term, estimator, seed)
        for family, shape in zip(margins, shapes, strict=False)
        for term in TERMS
        if term.is_principal
        for estimator in ("reml", "penalized", "boosting")
    ]
