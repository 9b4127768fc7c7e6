"""Links between a parameter and its linear predictor. Their methods take NumPy or JAX arrays."""

from abc import ABC, abstractmethod

import numpy as np

from core.numerics.autodiff import Array
from core.numerics.special import HALF_LOG_TWO_PI, expit, log_one_minus_exp, namespace, softplus, special
from core.numerics.tails import log_normal_cdf, normal_log_tails


class Link(ABC):
    name: str

    @abstractmethod
    def forward(self, value: Array) -> Array: ...

    @abstractmethod
    def inverse(self, eta: Array) -> Array: ...

    @abstractmethod
    def slope(self, eta: Array) -> Array:
        """The derivative of `inverse`."""

    def log_inverse(self, eta: Array) -> Array:
        return namespace(eta).log(self.inverse(eta))

    def log_complement(self, eta: Array) -> Array:
        """log(1 - inverse(eta))."""
        return log_one_minus_exp(self.log_inverse(eta))

    def convert(self, eta: Array, to: "Link") -> Array:
        """The same value on another link's scale, without rounding in the tails."""
        if to is self:
            return eta
        if to is LOG:
            return self.log_inverse(eta)
        if to is LOGIT:
            return self.log_inverse(eta) - self.log_complement(eta)
        return to.forward(self.inverse(eta))


class _Identity(Link):
    name = "identity"

    def forward(self, value: Array) -> Array:
        return value

    def inverse(self, eta: Array) -> Array:
        return eta

    def slope(self, eta: Array) -> Array:
        return namespace(eta).ones_like(eta)


class _Log(Link):
    name = "log"

    def forward(self, value: Array) -> Array:
        return namespace(value).log(value)

    def inverse(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)

    def slope(self, eta: Array) -> Array:
        return self.inverse(eta)

    def log_inverse(self, eta: Array) -> Array:
        return eta


class _Power(Link):
    def __init__(self, name: str, exponent: float) -> None:
        self.name, self.exponent = name, exponent

    def forward(self, value: Array) -> Array:
        return value**self.exponent

    def inverse(self, eta: Array) -> Array:
        return 1 / eta if self.exponent == -1 else namespace(eta).exp(self.log_inverse(eta))

    def slope(self, eta: Array) -> Array:
        return self.inverse(eta) / (self.exponent * eta)

    def log_inverse(self, eta: Array) -> Array:
        return namespace(eta).log(eta) / self.exponent


class _Symmetric(Link):
    def log_complement(self, eta: Array) -> Array:
        return self.log_inverse(-eta)


class _Logit(_Symmetric):
    name = "logit"

    def forward(self, value: Array) -> Array:
        return special(value).logit(value)

    def inverse(self, eta: Array) -> Array:
        return expit(eta)

    def slope(self, eta: Array) -> Array:
        return expit(eta) * expit(-eta)

    def log_inverse(self, eta: Array) -> Array:
        return -softplus(-eta)


class _Probit(Link):
    name = "probit"

    def forward(self, value: Array) -> Array:
        return special(value).ndtri(value)

    def inverse(self, eta: Array) -> Array:
        return special(eta).ndtr(eta)

    def slope(self, eta: Array) -> Array:
        return namespace(eta).exp(-eta * eta / 2 - HALF_LOG_TWO_PI)

    def log_inverse(self, eta: Array) -> Array:
        return log_normal_cdf(eta)

    def log_complement(self, eta: Array) -> Array:
        # The compiler then sees that both tails are one computation.
        return log_normal_cdf(-eta) if namespace(eta) is np else normal_log_tails(eta)[1]


class _Cauchit(_Symmetric):
    name = "cauchit"

    def forward(self, value: Array) -> Array:
        return namespace(value).tan(np.pi * (value - 0.5))

    def inverse(self, eta: Array) -> Array:
        return namespace(eta).arctan2(1.0, -eta) / np.pi

    def slope(self, eta: Array) -> Array:
        return 1 / (np.pi * (1 + eta * eta))


class _ComplementaryLogLog(Link):
    name = "cloglog"

    def forward(self, value: Array) -> Array:
        xp = namespace(value)
        return xp.log(-xp.log1p(-value))

    def inverse(self, eta: Array) -> Array:
        return -namespace(eta).expm1(self.log_complement(eta))

    def slope(self, eta: Array) -> Array:
        return namespace(eta).exp(eta + self.log_complement(eta))

    def log_inverse(self, eta: Array) -> Array:
        xp = namespace(eta)
        return xp.where(eta < -40, eta, log_one_minus_exp(self.log_complement(xp.maximum(eta, -50.0))))

    def log_complement(self, eta: Array) -> Array:
        # Past the cap the probability is 1 to any precision, and derivatives would overflow.
        xp = namespace(eta)
        return -xp.exp(xp.minimum(eta, 100.0))


IDENTITY, LOG, LOGIT = _Identity(), _Log(), _Logit()
_POWERS = (_Power("inverse", -1), _Power("inverse_squared", -2), _Power("sqrt", 0.5))
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, _Probit(), _Cauchit(), _ComplementaryLogLog(), *_POWERS)}

REAL_LINKS = ("identity", "log", "inverse", "sqrt")
POSITIVE_LINKS = (*REAL_LINKS, "inverse_squared")
PROBABILITY_LINKS = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
