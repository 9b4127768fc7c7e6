"""Fitting a multistate model: each transition, in each imputation, with and without its time of entry."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from core.arrays import Mask
from core.errors import FitError, InputError, suggestion
from core.formula.frame import ModelFrame
from core.formula.operators import as_number
from core.models.multistate.fitted import MultistateFit
from core.models.multistate.hazard_fit import HazardFit
from core.models.multistate.hazard_model import ENTRY, EPISODE, HazardModel, with_terms
from core.models.multistate.histories import Histories, named
from core.models.multistate.report import (
    MARKOV_LEVEL,
    combined,
    markov_check,
    markov_test,
    transition_table,
    typical_row,
)
from core.models.regression.estimators.likelihood import LikelihoodEstimator
from core.models.regression.fitted import RegressionFit
from core.models.regression.problem import Plan
from core.progress import Progress, Run
from core.result import Result

if TYPE_CHECKING:
    from core.models.multistate.spec import MultistateSpec

_IMPUTATIONS = 20


@dataclass(frozen=True, eq=False)
class Fitting:
    spec: "MultistateSpec"
    frame: ModelFrame
    histories: Histories
    kept: Mask

    def result(self, run: Run) -> Result:
        models, tests, results = self._models(), [], {}
        for at, model in enumerate(models):
            own_run = replace(run, progress=_share(run.progress, at, len(models)))
            results[model.name] = self._fits(model, own_run)
            if self._can_test(model, run):
                wider = replace(model, right=with_terms(model.right, f"`{ENTRY}`"))
                try:
                    others = self._fits(wider, own_run)
                except FitError:
                    others = []
                tests.append(markov_test(model.name, others, run.level))
                if self.spec.markov == "adapt" and (tests[-1]["p_value"] < MARKOV_LEVEL).any():
                    models[at], results[model.name] = wider, others
        result = combined(results, run.level)
        tables, checks = (
            {**result.tables, "transitions": transition_table(self.histories, self.kept)},
            list(result.checks),
        )
        if tests:
            tables["markov_test"] = pl.concat(tests)
            checks.append(markov_check(tables["markov_test"], is_adapted=self.spec.markov == "adapt"))
        counts = {
            "n": int(self.kept.sum()),
            "n_dropped": self.frame.n_dropped,
            "subjects": len(np.unique(self.histories.subjects[self.kept])),
            "events": int(self.histories.counts(self.kept).sum()),
        }
        return replace(
            result,
            statistics={**counts, **result.statistics},
            tables=tables,
            warnings=[*self.frame.warnings, *result.warnings],
            checks=checks,
            fitted=self._fitted(models, results),
        )

    def _models(self) -> list[HazardModel]:
        transitions = self.histories.transitions(self.kept)
        if unknown := [name for name in self.spec.formulas or {} if name not in transitions]:
            message = f"No transition is named '{unknown[0]}'. {suggestion(unknown[0], transitions)}"
            raise InputError(message, field="formulas")
        columns = self.frame.data.frame.columns
        if self.spec.effects == "shared":
            return [self.spec.hazard_model(transitions, columns, None)]
        return [self.spec.hazard_model({name: pair}, columns, name) for name, pair in transitions.items()]

    def _fits(self, model: HazardModel, run: Run) -> list[Result]:
        """One for each imputation. Default cuts come from the first, so that all have the same coefficients."""
        spec, results, cuts = self.spec, [], self.spec.cuts
        count, smooth = (spec.imputations or _IMPUTATIONS) if spec.stop_lower else 1, spec.baseline == "smooth"
        try:
            for at in range(count):
                rows = model.rows(self.frame.data, self._imputed(run.generator(1, at)), self.kept)
                if spec.baseline == "cox":
                    plan: Plan = model.cox_plan(spec.ties or "efron")
                else:
                    cuts = model.cuts(rows, smooth=smooth) if cuts is None else cuts
                    plan = model.piecewise_plan(rows, cuts, smooth=smooth)
                own_run = replace(run.inner(), progress=_share(run.progress, at, count))
                results.append(spec.chosen_estimator(plan).fit(spec.regression(), plan, rows, own_run))
        except FitError as error:
            advice = " 'formulas' can give this transition its own terms." * (error.code == "one_level")
            raise type(error)(
                f"For '{model.name}': {error.message}{advice}", field=error.field, code=error.code
            ) from None
        return results

    def _imputed(self, generator: np.random.Generator) -> Histories:
        spec, histories = self.spec, self.histories
        if spec.stop_lower is None:
            return histories
        lower = as_number(self.frame.series(named(spec.stop_lower)), named(spec.stop_lower)).to_numpy()
        lower = np.where(np.isnan(lower) | (histories.target < 0), histories.stop, lower)
        is_inside = (lower >= histories.start) & (lower <= histories.stop)
        self.frame.data.require(is_inside, f"'{spec.stop_lower}' must lie from '{spec.start}' to '{spec.stop}'", lower)
        return histories.with_stops(histories.stop - generator.random(len(lower)) * (histories.stop - lower))

    def _can_test(self, model: HazardModel, run: Run) -> bool:
        spec, histories = self.spec, self.histories
        is_wanted = spec.markov == "adapt" or (spec.markov == "test" and run.diagnose)
        if not (is_wanted and isinstance(spec.estimator, LikelihoodEstimator | None)) or model.uses(ENTRY):
            return False
        sources = [source for source, _ in model.transitions.values()]
        return bool(histories.counts()[:, sources].any())

    def _fitted(self, models: list[HazardModel], results: dict[str, list[Result]]) -> MultistateFit:
        histories = self.histories
        fits = [
            [HazardFit(model, cast("RegressionFit", each.fitted)) for each in results[model.name]] for model in models
        ]
        is_first = np.append(True, np.diff(histories.subjects[histories.order]) > 0)
        rows = models[0].derived(self.frame.data, {ENTRY: histories.entry, EPISODE: histories.episode})
        return MultistateFit(
            self.spec,
            histories.states,
            int(np.bincount(histories.source[histories.order[is_first]]).argmax()),
            float(histories.start.min()) if self.spec.origin is None else self.spec.origin,
            float(histories.stop.max()),
            [list(each) for each in zip(*fits, strict=True)],
            typical_row(rows.filter(self.kept).frame),
        )


def _share(progress: Progress, at: int, count: int) -> Progress:
    return lambda done, stage: progress((at + done) / count, stage)
