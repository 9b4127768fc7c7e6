"""The kinds of this package."""

from core.models.series.adaptive.spec import AdaptiveForecastSpec
from core.models.series.inar.spec import InarSpec
from core.models.series.ingarch.spec import IngarchSpec
from core.models.series.occupancy.spec import OccupancySpec
from core.models.series.outbreaks.change_points import ChangePointSpec
from core.models.series.outbreaks.serfling import SerflingSpec

KINDS = [IngarchSpec, InarSpec, AdaptiveForecastSpec, OccupancySpec, ChangePointSpec, SerflingSpec]
