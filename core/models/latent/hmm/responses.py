"""The responses that a chain derives from its rows: steps, turns and rates of change."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from core.arrays import Mask, Vector
from core.data import Data
from core.errors import InputError
from core.formula.evaluate import Evaluator
from core.formula.operators import as_number
from core.formula.tree import Name, Node
from core.likelihoods.families.continuous import wrapped
from core.models.latent.likelihood.regression_emission import StateOutcome
from core.models.latent.responses import StateResponse
from core.models.regression.problem import Plan, RowChoice
from core.spec import ColumnName, Spec

ELAPSED = "(elapsed)"
_EARTH_RADIUS_KM = 6371.0088


class ChainResponse(StateResponse):
    increments: bool = False
    """Model the response's changes as Brownian motion: `mu` is the drift and `sigma` the diffusion per unit of time."""

    @property
    def rate(self) -> str:
        return f"(rate of {self.node.text})"

    def outcome(self, response: Node) -> StateOutcome:
        if self.increments and self.family != "gaussian":
            raise InputError("Increments are Gaussian, so they take no other family.", field="increments")
        return super().outcome(Name(self.rate, backticked=True) if self.increments else response)

    def plan(self, columns: Sequence[str]) -> Plan:
        # A change over the time h, divided by h, has the mean mu and the variance sigma**2 / h.
        plan = super().plan(columns)
        return replace(plan, rows=RowChoice(Name(ELAPSED, backticked=True))) if self.increments else plan

    def rates(self, data: Data, elapsed: Vector) -> pl.Series:
        values = as_number(Evaluator(data).column(self.node), self.node).to_numpy()
        data.require(~np.isinf(values), f"'{self.node.text}' must be finite", values)
        return pl.Series(self.rate, np.diff(values, prepend=np.nan) / elapsed, nan_to_null=True)


class Track(Spec):
    """Coordinates, from which the columns `step` and `turn` are derived."""

    x: ColumnName
    y: ColumnName
    geographic: bool = False
    """Whether `x` is a longitude and `y` a latitude, in degrees. Steps are then great circles, in kilometres."""

    def movements(self, data: Data, follows: Mask) -> list[pl.Series]:
        """The distance to the next row, and the anticlockwise change of heading at this one, in radians.

        `follows` says whether a row is one step after the row before it.
        """
        x, y = (data.column(name).cast(pl.Float64).to_numpy() for name in (self.x, self.y))
        data.require(~(np.isinf(x) | np.isinf(y)), f"'{self.x}' and '{self.y}' must be finite")
        if self.geographic:
            data.require(~(np.abs(y) > 90), f"The latitude '{self.y}' must be between -90 and 90", y)
            east, start, end = np.radians(np.diff(x)), np.radians(y[:-1]), np.radians(y[1:])
            haversine = np.sin((end - start) / 2) ** 2 + np.cos(start) * np.cos(end) * np.sin(east / 2) ** 2
            lengths = 2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
            leaving, arriving = _heading(east, start, end), _heading(-east, end, start) + np.pi
        else:
            lengths = np.hypot(np.diff(x), np.diff(y))
            leaving = arriving = np.arctan2(np.diff(y), np.diff(x))
        steps, turns = np.append(np.where(follows[1:], lengths, np.nan), np.nan), np.full(len(x), np.nan)
        # A step of length zero has no heading.
        has_turn = (steps[:-2] > 0) & (steps[1:-1] > 0)
        turns[1:-1] = np.where(has_turn, wrapped(leaving[1:] - arriving[:-1]), np.nan)
        return [pl.Series("step", steps, nan_to_null=True), pl.Series("turn", turns, nan_to_null=True)]


def _heading(east: Vector, start: Vector, end: Vector) -> Vector:
    """Anticlockwise from east, on leaving the latitude `start` along the great circle."""
    north = np.cos(start) * np.sin(end) - np.sin(start) * np.cos(end) * np.cos(east)
    return np.asarray(np.arctan2(north, np.sin(east) * np.cos(end)))
