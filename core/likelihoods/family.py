"""A family is one log-density, written for JAX, and the matching SciPy distribution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.likelihoods.links import LINKS, Link
from core.linalg.objective import Dispersion
from core.numerics.autodiff import Array, jnp
from core.stored import Storable

Response: TypeAlias = Mapping[str, Vector]
"""`y`, and further values that belong to each row's observation, such as `trials`."""
Distribution: TypeAlias = Any
"""A frozen `scipy.stats` distribution, or an object with the same methods."""


@dataclass(frozen=True)
class Parameter:
    name: str
    link: Link
    lowest: str | None = None
    highest: str | None = None
    """What it says about the data when a fit takes the parameter to that end of its range."""
    exposure_power: float | None = None
    """For a sum of t independent units, the predictor moves by this times log(t)."""


@dataclass(frozen=True)
class Support:
    description: str
    """Completes "the response must be ..."."""
    contains: Callable[[Vector], Mask]
    is_discrete: bool = False

    @property
    def has_zero(self) -> bool:
        return bool(self.contains(np.zeros(1))[0])

    @property
    def has_negatives(self) -> bool:
        return bool(self.contains(-np.ones(1))[0])


REALS = Support("a number", np.isfinite)
POSITIVES = Support("above 0", lambda y: y > 0)
NON_NEGATIVES = Support("0 or more", lambda y: y >= 0)
COUNTS = Support("a whole number, 0 or more", lambda y: (y >= 0) & (y == np.floor(y)), is_discrete=True)
PROPORTIONS = Support("between 0 and 1", lambda y: (y >= 0) & (y <= 1), is_discrete=True)
INTEGERS = Support("a whole number", lambda y: y == np.floor(y), is_discrete=True)
FRACTIONS = Support("above 0 and below 1", lambda y: (y > 0) & (y < 1))


@dataclass(frozen=True)
class Family(Storable, ABC):
    """Instances are values: equal ones share their compiled code."""

    name: ClassVar[str]
    support: ClassVar[Support]
    links: ClassVar[Sequence[str]] = ()
    """Those that `mu` may have in place of its own."""
    has_trials: ClassVar[bool] = False
    """Whether `y` is the share of successes in `trials`."""
    has_likelihood: ClassVar[bool] = True
    weights_are_precisions: ClassVar[bool] = False
    mean_is_mu: ClassVar[bool] = True
    has_log_cdf: ClassVar[bool] = False
    """Whether it has `log_tails`, which censoring and copulas need."""
    rates: ClassVar[Sequence[str]] = ("mu",)
    """The parameters that an exposure always scales."""
    is_circular: ClassVar[bool] = False
    """Whether `y` is an angle in radians."""

    link: str | None = None

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """With the links on whose scales `log_density` takes them. A class attribute will do."""

    @abstractmethod
    def log_density(self, y: Array, *predictors: Any, **observed: Any) -> Array:
        """Row by row, with every constant. `observed` is the rest of the `Response`."""

    @abstractmethod
    def distribution(self, *values: Any, **observed: Any) -> Distribution:
        """From the parameters on their own scales."""

    @abstractmethod
    def start(self, y: Vector, weights: Vector) -> Sequence[Vector | float]:
        """A rough value of each parameter, on its own scale, for all rows or for each."""

    def log_tails(self, y: Array, *predictors: Any) -> tuple[Array, Array]:
        """log P(Y <= y) and log P(Y > y), for JAX, from the predictors that `log_density` takes."""
        raise TypeError(f"{self.name} has no differentiable distribution function")

    def log_sf(self, y: Array, *predictors: Array) -> Array:
        return self.log_tails(y, *predictors)[1]

    def check_response(self, response: Response) -> None:
        """Refuse a response that is in the support but cannot identify the parameters."""

    def refusal_of_zeros(self, form: str) -> str | None:
        """Why this family has no zero-inflated or hurdle form, if it has none."""
        if not self.has_likelihood:
            return "it has no likelihood. Use poisson, negative_binomial or beta_binomial"
        if not self.support.is_discrete and self.support.has_negatives:
            return "it is continuous around zero. Use a family of counts or of positive numbers"
        if self.has_trials and form == "hurdle":
            return "a hurdle's mean would depend on the trials. Use 'inflated'"
        return None

    def log_zero_probability(self, *predictors: Array) -> Array:
        """log P(Y = 0), for a family that has zeros."""
        return self.log_density(jnp.zeros_like(predictors[0]), *predictors)

    def mean(self, *values: Any) -> Vector:
        """Of `y`, so a share where there are trials."""
        return np.asarray(values[0] if self.mean_is_mu else self.distribution(*values).mean())

    @cached_property
    def model_links(self) -> tuple[Link, ...]:
        """The link of each linear predictor."""
        own = [parameter.link for parameter in self.parameters]
        return (LINKS[self.link] if self.link else own[0], *own[1:])

    def natural(self, predictors: Sequence[Array]) -> list[Array]:
        """Linear predictors on the scales that `log_density` takes."""
        return [self.model_links[0].convert(predictors[0], self.parameters[0].link), *predictors[1:]]

    def values(self, predictors: Matrix) -> list[Vector]:
        """Linear predictors as parameters on their own scales."""
        with np.errstate(all="ignore"):
            return [link.inverse(eta) for link, eta in zip(self.model_links, predictors, strict=False)]

    def log_likelihood(self, response: Mapping[str, Array], *predictors: Array) -> Array:
        """`log_density` from a whole `Response` and the linear predictors. A precision divides sigma squared."""
        observed, natural = dict(response), self.natural(predictors)
        if "log_precision" in observed:
            natural[1] -= observed.pop("log_precision") / 2
        return self.log_density(observed.pop("y"), *natural, **observed)


class ExponentialFamily(Family):
    """A GLM family: log f = saturated(y, phi) - deviance / (2 phi), where phi is sigma squared, if there is one."""

    @abstractmethod
    def unit_deviance(self, y: Array, predictor: Array, /) -> Array:
        """Less `deviance_constant`."""

    def deviance_constant(self, y: Vector) -> Vector | None:
        """The part of the unit deviance that depends on y alone, where it pays to work it out once."""
        return None

    @abstractmethod
    def variance(self, mu: Vector) -> Vector: ...

    @abstractmethod
    def dispersion(self, response: Response, weights: Vector) -> Dispersion:
        """How phi enters the likelihood of these rows."""
