"""What makes a kind of model."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from core.data import Data, Schema
from core.progress import Run
from core.result import Result
from core.spec import Source, Spec


class ModelSpec(Spec):
    """A subclass has a required field `kind: Literal["its_name"]`, and its docstring describes it to users."""

    if TYPE_CHECKING:
        kind: str

    title: ClassVar[str]
    sources: ClassVar[tuple[Source, ...]]
    departures: ClassVar[tuple[str, ...]] = ()
    """Where we depart from a source, or had only its abstract."""
    predicts_own_rows: ClassVar[bool] = True
    """False where a row to predict has other columns than the data."""

    @property
    def has_errors(self) -> bool:
        """Whether its coefficients have standard errors, which an estimator that selects terms gives none of."""
        return bool(getattr(getattr(self, "estimator", None), "has_errors", True))

    @property
    def needs_data(self) -> bool:
        return True

    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Refuse what the column summary can show to be wrong, and `use` each column that `fit` will read."""

    @abstractmethod
    def fit(self, data: Data, run: Run) -> Result:
        """`data` has passed `check`, and the request's subset is applied."""
