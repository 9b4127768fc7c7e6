"""Reading a response: a number, a share of trials, or a two-level category."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from core.arrays import Vector
from core.data import Data, Schema
from core.errors import InputError, quoted
from core.formula.arguments import Arguments
from core.formula.evaluate import check_expression, check_number
from core.formula.frame import ModelFrame
from core.formula.tree import Call, Name, Node
from core.levels import is_text
from core.likelihoods.family import COUNTS, NON_NEGATIVES, Family, Response, Support
from core.stored import Storable

SIMULATED = ("(simulated)", "(simulated failures)")
"""Where a simulated response goes. Readers prefer these columns, as `log(y)` cannot be written back to `y`."""
_WHOLE_WITHIN = 1e-3


@dataclass(frozen=True, eq=False)
class ResponseReader(Storable):
    node: Node
    levels: list[str] | None = None
    """Failure and success, for a category."""

    @property
    def variables(self) -> list[Node]:
        if isinstance(self.node, Call) and self.node.function == "cbind":
            arguments = Arguments(self.node, ["successes", "failures"], required=2)
            return [arguments["successes"], arguments["failures"]]
        return [self.node]

    def check(self, family: Family, schema: Schema) -> None:
        if len(self.variables) == 2 and not family.has_trials:
            raise InputError(f"{self.node.text} counts successes and failures, which needs a binomial family.")
        if family.has_trials and len(self.variables) == 1:
            check_expression(self.node, schema)
            if isinstance(self.node, Name) and schema.use(self.node.name).n_levels not in (None, 2):
                raise self._not_binary(f"{schema.use(self.node.name).n_levels} levels")
        else:
            for node in self.variables:
                check_number(node, schema)

    def learn(self, frame: ModelFrame) -> "ResponseReader":
        if len(self.variables) == 2 or not is_text(frame.unmasked(self.node).dtype):
            return self
        levels = frame.factor(self.node)[1]
        if len(levels) != 2:
            raise self._not_binary(f"the levels {quoted(levels)}")
        return replace(self, levels=levels)

    def read(self, family: Family, frame: ModelFrame, weights: Vector) -> tuple[Response, Vector]:
        """The response, and the weights that remain once those of a proportion have become its trials."""
        simulated = [frame.numbers(Name(name, backticked=True)) for name in SIMULATED if name in frame.data.frame]
        if len(self.variables) == 2:
            support = COUNTS if family.has_likelihood else NON_NEGATIVES
            successes, failures = simulated or [_within(support, node, family, frame) for node in self.variables]
            trials = successes + failures
            return {"y": successes / np.where(trials > 0, trials, 1), "trials": trials}, weights
        if simulated:
            y = simulated[0]
        elif self.levels:
            y = frame.codes(self.node, self.levels).astype(float)
        else:
            y = _within(family.support, self.node, family, frame)
        if not (family.has_trials and family.has_likelihood and ((y > 0) & (y < 1)).any()):
            return {"y": y}, weights
        whole = np.abs(y * weights - np.round(y * weights)) < _WHOLE_WITHIN
        advice = "a share of the trials in `weights` (else use cbind(successes, failures), or quasibinomial)"
        frame.data.require(whole & (weights == np.round(weights)), f"'{self.node.text}' must be 0, 1 or {advice}", y)
        return {"y": y, "trials": weights}, np.ones(len(y))

    def with_simulated(self, data: Data, drawn: Vector, trials: Vector | None) -> Data:
        """`drawn` is a count of successes where there are trials."""
        if trials is None:
            columns = [drawn]
        else:
            columns = [drawn, trials - drawn] if len(self.variables) == 2 else [drawn / trials]
        series = [pl.Series(name, values, pl.Float64) for name, values in zip(SIMULATED, columns, strict=False)]
        return replace(data, frame=data.frame.with_columns(series))

    def _not_binary(self, found: str) -> InputError:
        name = self.node.text
        return InputError(f"A binomial response needs two levels, but '{name}' has {found}. Try {name} == \"level\".")


def _within(support: Support, node: Node, family: Family, frame: ModelFrame) -> Vector:
    values = frame.numbers(node)
    requirement = f"For the family {family.name}, '{node.text}' must be {support.description}"
    frame.data.require(support.contains(values), requirement, values)
    return values
