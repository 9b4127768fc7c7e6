"""A fit that keeps its request, and so can be made again on other rows."""

from dataclasses import dataclass

from core.data import Data
from core.models.kind import ModelSpec
from core.progress import Run
from core.result import Fitted, Result


@dataclass(frozen=True, eq=False)
class Refittable(Fitted):
    """A subclass lists "refit" among its capabilities, and may narrow the type of `spec`."""

    spec: ModelSpec

    @property
    def frequency_column(self) -> str | None:
        """The column that counts each row's observations, which resampling must then draw one by one."""
        return None

    def refit(self, data: Data, run: Run) -> Result:
        return self.spec.fit(data, run)
