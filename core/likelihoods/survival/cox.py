"""Cox's partial likelihood, with Efron's or Breslow's handling of ties.

With r = w exp(eta), let D and R be the sums of r over a slot's m deaths and its survivors. The slot adds

    sum of w eta over the deaths - mean(w) sum_j log(R + f_j D),

where f_j = 1 - j / m for Efron and 1 for Breslow. Every derivative needs only the slot's `moments`, the sums of
mean(w) f^a / (R + f D)^b, and so takes time linear in the rows.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.likelihoods.likelihood import Likelihood, RowDerivatives
from core.likelihoods.survival.event_times import Spells
from core.likelihoods.survival.frailties import Frailties, FrailtyMeans
from core.likelihoods.survival.risk_means import RiskMeans
from core.likelihoods.survival.risk_sets import RiskSets
from core.linalg.design import Design
from core.linalg.objective import Expansion, Objective
from core.linalg.strips import Strip
from core.linalg.symmetric import Inverse, Symmetric
from core.numerics.compiled import kernel

Ties: TypeAlias = Literal["efron", "breslow"]
_FEWEST_COSTLY_ROWS = 3000
FEWEST_LARGE_ROWS = 100_000
_WIDEST_SAFE_RANGE = 100.0
_FAR_FROM_ZERO = 20.0


@dataclass(frozen=True, eq=False)
class CoxLikelihood(Likelihood):
    spells: Spells
    strata: Indices | None
    weights: Vector
    ties: Ties = "efron"
    subjects: Indices | None = None
    """Each row's source, in increasing order, where one row of the data became several."""
    rough: Matrix | None = None
    """Predictors to start from, in place of zeros."""
    _objectives: list["CoxObjective"] = field(default_factory=list, init=False)

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.spells, self.strata, self.weights)

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    @cached_property
    def observed(self) -> Vector:
        """Each row's weighted count of events."""
        return np.asarray(self.weights * self.risk_sets.dies)

    @cached_property
    def slot_weights(self) -> Vector:
        """The weighted count of each slot's deaths."""
        sets = self.risk_sets
        return np.bincount(sets.end[sets.deaths], self.weights[sets.deaths], sets.n_slots)

    @cached_property
    def tied(self) -> Indices:
        """Each slot's number of denominators."""
        sets = self.risk_sets
        is_efron = self.ties == "efron"
        return np.bincount(sets.end[sets.deaths], minlength=sets.n_slots) if is_efron else np.ones(sets.n_slots, int)

    def objective(self, design: Design) -> "CoxObjective":
        """The last is kept, as the check for aliasing, the fit and the result all ask for it."""
        if not self._objectives or self._objectives[0].source is not design:
            # With a reference back to this likelihood, a large design would wait for the cycle collector.
            twin = replace(self)
            vars(twin)["risk_sets"] = self.risk_sets
            self._objectives[:] = [CoxObjective(twin, design)]
        return self._objectives[0]

    def start(self) -> Matrix:
        return np.zeros((1, len(self.weights))) if self.rough is None else self.rough

    def take(self, rows: Indices) -> "CoxLikelihood":
        strata, subjects = (None if codes is None else codes[rows] for codes in (self.strata, self.subjects))
        return CoxLikelihood(self.spells.take(rows), strata, self.weights[rows], self.ties, subjects)

    def value(self, predictors: Matrix) -> float:
        return Hazards(self, predictors[0]).value

    def derivatives(self, predictors: Matrix) -> RowDerivatives:
        """The weights are the expected counts. They bound the negative Hessian, which is not diagonal, from above."""
        hazards = Hazards(self, predictors[0])
        return RowDerivatives(hazards.value, hazards.residuals[None], hazards.expected[None, None])

    def scores(self, design: Design, predictors: Matrix, groups: Indices) -> Matrix:
        """Sums of the score residuals of Lin and Wei (1989)."""
        means = RiskMeans(self.objective(design).design, Hazards(self, predictors[0]))
        if self.subjects is None or groups.max() + 1 < len(groups):
            return means.scores(groups)
        # Copies of a row are not independent, so the last carries the score of all.
        return means.scores(np.searchsorted(self.subjects, self.subjects, side="right") - 1)


class Hazards:
    """The slots' hazards and the rows' expected counts, at one linear predictor."""

    def __init__(self, likelihood: CoxLikelihood, eta: Vector) -> None:
        self.likelihood, self.sets = likelihood, likelihood.risk_sets
        self.shift = float(eta.max(initial=-np.inf))
        self.slot_shifts = np.full(self.sets.n_slots, self.shift)
        """The risks are exp(eta - shift), and the hazards exp(shift) times those at eta = 0."""
        with np.errstate(all="ignore"):
            if likelihood.strata is not None and self.shift - eta.min() > _WIDEST_SAFE_RANGE:
                highest = np.full(likelihood.strata.max() + 1, -np.inf)
                np.maximum.at(highest, likelihood.strata, eta)
                relative, self.slot_shifts = eta - highest[likelihood.strata], highest[self.sets.strata]
            else:
                relative = eta - self.shift
            fit = float(likelihood.observed @ relative)
            self.risks = np.exp(relative, out=relative)
            if likelihood.is_weighted:
                self.risks *= likelihood.weights
            deaths, survivors = self.sets.slot_sums(self.risks)
            self.moments = np.zeros((9, self.sets.n_slots))
            """Rows 0 and 1 have b = 1, rows 2 to 4 have b = 2, and rows 5 to 8 have b = 3; a counts from 0."""
            self.value = fit - _fill_moments(deaths, survivors, likelihood.slot_weights, likelihood.tied, self.moments)

    @cached_property
    def expected(self) -> Vector:
        return self.expected_under(1.0)

    def expected_under(self, multipliers: Vector | float) -> Vector:
        """With each slot's hazard multiplied."""
        with np.errstate(all="ignore"):
            sums = self.sets.row_sums(self.moments[1] * multipliers, self.moments[0] * multipliers)
            sums *= self.risks
        return sums

    @property
    def residuals(self) -> Vector:
        """Weighted martingale residuals: the gradient in the predictor."""
        return np.asarray(self.likelihood.observed - self.expected)


@kernel
def _fill_moments(deaths: Vector, survivors: Vector, weights: Vector, tied: Indices, moments: Matrix) -> float:
    """Returns the weighted sum of the logarithms of the denominators."""
    total = 0.0
    for slot in range(len(deaths)):
        weight, scale = weights[slot] / tied[slot], survivors[slot] + deaths[slot]
        # Products of ratios near 1 need far fewer logarithms.
        product, logarithm = 1.0, 0.0
        for order in range(tied[slot]):
            share = 1 - order / tied[slot]
            inverse = 1 / (survivors[slot] + share * deaths[slot])
            product *= inverse * scale
            if product > 1e200:
                product, logarithm = 1.0, logarithm + np.log(product)
            row, term = 0, weight
            for power in range(1, 4):
                term *= inverse
                moment = term
                for _ in range(power + 1):
                    moments[row, slot] += moment
                    row, moment = row + 1, moment * share
        total += weights[slot] * np.log(scale) - weight * (logarithm + np.log(product))
    return total


class CoxObjective(Objective):
    def __init__(self, likelihood: CoxLikelihood, design: Design) -> None:
        self.likelihood, self.source = likelihood, design
        self.design = centred(design)
        self.is_costly = design.n_rows > max(_FEWEST_COSTLY_ROWS, design.size**3 / 1000)
        self.frailties = Frailties.of(self.design, likelihood.risk_sets)
        self._latest: CoxExpansion | None = None

    def at(self, coefficients: Vector) -> "CoxExpansion":
        if self._latest is None or not np.array_equal(self._latest.coefficients, coefficients):
            self._latest = CoxExpansion(self.design, self.likelihood, coefficients, self.frailties)
        return self._latest

    def near(self, coefficients: Vector) -> "CoxExpansion":
        """In a large fit, the latest expansion if it is within a thousandth of a standard error."""
        if (latest := self._latest) and self.design.n_rows >= FEWEST_LARGE_ROWS and "information" in vars(latest):
            step = coefficients - latest.coefficients
            if step @ (latest.information @ step) < 1e-6:
                return latest
        return self.at(coefficients)


def centred(design: Design) -> Design:
    """With numbers that are far from 0 moved to it, which changes no risk ratio and saves the information's digits."""
    strips = [_centred(strip) for strip in design.raw.strips]
    is_same = all(new is old for new, old in zip(strips, design.raw.strips, strict=True))
    return design if is_same else replace(design, raw=replace(design.raw, strips=strips))


def _centred(strip: Strip) -> Strip:
    if strip.is_dense and len(strip.values):
        sample = strip.values[:: max(1, len(strip.values) // 500)]
        centre = np.median(sample, axis=0)
        if (np.abs(centre) > _FAR_FROM_ZERO * sample.std(axis=0)).any():
            return replace(strip, values=strip.values - centre)
    return strip


class CoxExpansion(Expansion):
    def __init__(
        self, design: Design, likelihood: CoxLikelihood, coefficients: Vector, frailties: Frailties | None
    ) -> None:
        self.design, self.coefficients = design, coefficients
        self.predictor = design.predictors(coefficients)[0]
        self.hazards = Hazards(likelihood, self.predictor)
        self.means = FrailtyMeans(frailties, self.hazards) if frailties else RiskMeans(design, self.hazards)
        self.value = self.hazards.value

    @cached_property
    def gradient(self) -> Vector:
        return self.design.multiply_transposed(self.hazards.residuals[None])

    @cached_property
    def information(self) -> Symmetric:
        return self.means.symmetric()

    def log_determinant_gradient(self, inverse: Inverse) -> Vector:
        leverages, totals = self.means.leverages(inverse)
        return self.design.multiply_transposed((leverages - totals)[None])
