"""Any family with zeros from a process of their own: inflated, or behind a hurdle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from core.arrays import Vector
from core.errors import InputError
from core.likelihoods.distributions import OwnDistribution, log_density_of, probability_of, tails_of
from core.likelihoods.family import Distribution, Family, Parameter, Response, Support
from core.likelihoods.links import LINKS, LOGIT, Link
from core.numerics.autodiff import Array, jnp
from core.numerics.special import log_add, log_one_minus_exp

ZeroForm: TypeAlias = Literal["inflated", "hurdle"]
_CLOGLOG = LINKS["cloglog"]


class _LogLog(Link):
    """exp(-exp(-eta)). With the offset -log(t), the probability is that of one unit, to the power t."""

    name = "loglog"

    def forward(self, value: Array) -> Array:
        return -np.log(-np.log(value))

    def inverse(self, eta: Array) -> Array:
        return np.exp(self.log_inverse(eta))

    def slope(self, eta: Array) -> Array:
        return _CLOGLOG.slope(-eta)

    def log_inverse(self, eta: Array) -> Array:
        return _CLOGLOG.log_complement(-eta)

    def log_complement(self, eta: Array) -> Array:
        return _CLOGLOG.log_inverse(-eta)


_LOG_LOG = _LogLog()


@dataclass(frozen=True, kw_only=True)
class WithZeros(Family):
    """`zi` is the probability of a structural zero, or for a hurdle that of any zero."""

    mean_is_mu = False

    base: Family
    form: ZeroForm
    zeros_scale_with_exposure: bool = False

    def __post_init__(self) -> None:
        own = self.base.support
        description = own.description if self.base.support.has_zero else f"0, or {own.description}"
        support = Support(description, lambda y: own.contains(y) | (y == 0), own.is_discrete)
        copied = ("name", "links", "has_trials", "rates", "weights_are_precisions")
        for name, value in {"support": support, **{name: getattr(self.base, name) for name in copied}}.items():
            object.__setattr__(self, name, value)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        lowest = "there are no more zeros than the family expects" if self.form == "inflated" else "there is no zero"
        link, power = (_LOG_LOG, -1) if self.zeros_scale_with_exposure else (LOGIT, None)
        return (*self.base.parameters, Parameter("zi", link, lowest, "there are only zeros", power))

    def log_density(self, y: Array, *predictors: Array, **observed: Array) -> Array:
        *own, eta = predictors
        link, is_zero = self.parameters[-1].link, y == 0
        log_zi, log_rest = link.log_inverse(eta), link.log_complement(eta)
        if self.base.support.has_zero and self.form == "inflated":
            ordinary = log_rest + self.base.log_density(y, *own, **observed)
            return jnp.where(is_zero, log_add(log_zi, ordinary), ordinary)
        # A zero says nothing about the other parameters, so it gets stand-ins that cannot overflow.
        own = [jnp.where(is_zero, 0.0, each) for each in own]
        positive = self.base.log_density(jnp.where(is_zero, 1.0 if self.base.support.has_zero else 0.5, y), *own)
        if self.base.support.has_zero:
            positive -= log_one_minus_exp(self.base.log_zero_probability(*own))
        return jnp.where(is_zero, log_zi, log_rest + positive)

    def distribution(self, *values: Vector, **observed: Any) -> Distribution:
        return _ZeroMixture(
            self.base.distribution(*values[:-1], **observed),
            values[-1],
            self.form == "hurdle",
            self.base.support.has_negatives,
        )

    def mean(self, *values: Vector) -> Vector:
        if self.form == "hurdle" and self.base.support.has_zero:
            return super().mean(*values)
        return np.asarray((1 - values[-1]) * self.base.mean(*values[:-1]))

    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        others = y != 0
        values = []
        for value in self.base.start(y[others], weights[others]):
            values.append(np.full(len(y), np.mean(value)))
            values[-1][others] = value
        share = float(weights[~others].sum() / weights.sum()) / (2 if self.form == "inflated" else 1)
        return [*values, float(np.clip(share, 0.01, 0.99))]

    def check_response(self, response: Response) -> None:
        self.base.check_response(response)
        if not response["y"].any():
            raise InputError("Every response is zero, so there is nothing to estimate beside the zeros.")
        if self.has_trials and np.max(response.get("trials", 1)) < 2:
            raise InputError("Extra zeros need rows with two or more trials. Use cbind(successes, failures).")


@dataclass(frozen=True, eq=False)
class _ZeroMixture(OwnDistribution):
    """Away from 0 it is `scale` times the base."""

    base: Distribution
    zi: Vector
    is_hurdle: bool
    can_be_negative: bool

    @cached_property
    def _zero(self) -> Vector:
        return np.zeros(np.shape(self.zi))

    @cached_property
    def _through_zero(self) -> tuple[Vector, Vector]:
        return tails_of(self.base, self._zero)

    @cached_property
    def _sides(self) -> tuple[Vector, Vector]:
        """The base's probabilities below and above 0."""
        return self.base.cdf(self._zero - 0.5) if self.can_be_negative else self._zero, self._through_zero[1]

    @cached_property
    def scale(self) -> Vector:
        return np.asarray((1 - self.zi) / (sum(self._sides) if self.is_hurdle else 1))

    @cached_property
    def _at_zero(self) -> Vector:
        return self.zi if self.is_hurdle else self.zi + self.scale * probability_of(self.base, self._zero)

    def logpdf(self, y: Vector) -> Vector:
        with np.errstate(divide="ignore"):
            return np.where(y == 0, np.log(self._at_zero), np.log(self.scale) + log_density_of(self.base, y))

    def pmf(self, y: Vector) -> Vector:
        return np.where(y == 0, self._at_zero, self.scale * probability_of(self.base, y))

    def tails(self, y: Vector) -> tuple[Vector, Vector]:
        below, above = (self.scale * tail for tail in tails_of(self.base, y))
        from_zero = np.maximum(below - self.scale * self._through_zero[0], 0) + self.scale * self._sides[0]
        through = np.where(above < 0.5, 1 - above, from_zero + self._at_zero)
        return np.where(y < 0, below, through), np.where(y < 0, 1 - below, above)

    def mean(self) -> Vector:
        return np.asarray(self.scale * self.base.mean())

    def ppf(self, probability: Vector | float) -> Vector:
        with np.errstate(divide="ignore"):
            lower, upper = probability / self.scale, (1 - probability) / self.scale
        is_below, is_above = lower <= self._sides[0], upper < self._sides[1]
        quantile = self.base.ppf(np.where(is_below, lower, np.where(is_above, 1 - upper, 0.5)))
        return np.where(is_below | is_above | np.isnan(quantile), quantile, 0.0)
