"""How a regression is estimated: the base of the choices."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from core.data import Data
from core.models.regression.problem import Plan
from core.progress import Run
from core.result import Result
from core.spec import Spec

if TYPE_CHECKING:
    from core.models.regression.spec import RegressionSpec


class Estimator(Spec):
    """A subclass has a required field `type: Literal["its_name"]`."""

    has_errors: ClassVar[bool] = True

    @property
    def columns(self) -> list[str]:
        """Those that it reads besides the formulas', such as the groups of folds. A fitted row must have them."""
        return []

    def check(self, spec: "RegressionSpec", plan: Plan) -> None:
        """Refuse a model that this estimator cannot fit."""

    @abstractmethod
    def fit(self, spec: "RegressionSpec", plan: Plan, data: Data, run: Run) -> Result: ...
