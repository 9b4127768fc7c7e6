"""Tuning a penalty on some rows, and reporting its path."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from core.arrays import Indices, Vector
from core.errors import InputError
from core.estimators.selection.folds import Splitter, stepper
from core.estimators.selection.integrated import Integrated
from core.estimators.selection.paths.path import Path, Solution, Task, unpenalised
from core.estimators.selection.paths.recipe import Recipe
from core.estimators.selection.paths.solver import not_converged
from core.estimators.selection.paths.tuning import Candidates, candidates, lambdas, nested_models
from core.models.regression.selection.fixed_part import FixedPart
from core.models.regression.selection.paths import path_plot, path_table
from core.models.regression.selection.penalty_choice import per_parameter
from core.models.regression.selection.result import Report, criteria, log_likelihood
from core.plots.compose import layer
from core.plots.fields import Axis
from core.plots.marks import lines, points, reference_line
from core.progress import Run
from core.result import Notice, tidy

if TYPE_CHECKING:
    from core.models.regression.estimators.penalized import PenalizedEstimator

_RATIOS = (4.0, 2.0, 1.0, 0.5, 0.25)
_FUSION_PRICES = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0)
"""In units of log-likelihood, for each unequal pair of levels."""
_LAMBDA = Axis("lambda", "Lambda", log=True)


@dataclass(eq=False)
class Tuner:
    """`task` may be a part of the rows of `fixed`."""

    options: "PenalizedEstimator"
    fixed: FixedPart
    task: Task
    units: Indices | None
    run: Run
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self.recipe = self.options.recipe(self.fixed)

    def solve(self, generator: np.random.Generator) -> Solution:
        options, recipe, near = self.options, self.recipe, None
        if options.fusion_lambda is not None:
            recipe = replace(recipe, fusions=[options.fusion_lambda])
        if isinstance(options.lambda_, dict):
            factors = per_parameter(self.fixed, options.lambda_, recipe.factors > 0)
            level = float(factors.max())
            recipe = replace(recipe, factors=factors / level, balanced=False)
        elif options.lambda_ is not None:
            level = options.lambda_
        else:
            recipe, level, near = self._tuned(replace(recipe, is_tuned=True), generator)
        path = self.task.path(recipe, self.task.all_rows)
        if recipe.shape != "contrasts" and not recipe.factors[~self.task.columns.is_intercept].all():
            _require_finite_start(path)
        solution = path.at(level, lambda: self.run.progress(0, "fitting"), near)[0]
        self.report.statistics |= {"lambda": level, **self._further_lambdas(path, level)}
        return self._by_gic(solution, path.scaling.scales) if options.select == "gic" else solution

    def equal_sets(self, solution: Solution) -> list[Indices]:
        """The selected and the unpenalised columns. The fused levels of a factor form one set."""
        kept = (solution.coefficients != 0) | (self.recipe.factors == 0)
        sets = []
        for factor in self.recipe.levels:
            values = solution.coefficients[factor.columns]
            sets += [factor.columns[values == value] for value in np.unique(values[values != 0])]
            kept[factor.columns] = False
        return sorted([*sets, *np.flatnonzero(kept)[:, None]], key=lambda members: members[0])

    def refitted(self, solution: Solution) -> Solution:
        refit, is_flat = unpenalised(self.task, self.equal_sets(solution), self.task.all_rows)
        if is_flat:
            raise InputError(
                f"Without the penalty, the {solution.df:.0f} selected coefficients have no finite estimate: they "
                "separate the response or depend on each other. Select fewer, as cv_1se and bic do, or drop 'refit'.",
                code="separation",
                field="estimator/refit",
            )
        return refit

    def _tuned(self, recipe: Recipe, generator: np.random.Generator) -> tuple[Recipe, float, Solution]:
        options, task = self.options, self.task
        recipes = self._variants(recipe)
        levels = lambdas(task.path(recipes[-1], task.all_rows), *self._grid())
        is_validated = options.select not in ("aic", "bic")
        splits = Splitter(task.likelihood, self.units).folds(options.folds or 10, generator) if is_validated else []
        found = candidates(task, recipes, levels, splits, self.run.progress)
        table = self._path_table(found, recipes)
        if is_validated:
            scores = found.deviances
        else:
            # Near a perfect fit the likelihood grows without bound, and the criteria mean nothing.
            too_large = table["df"].fill_null(np.inf).to_numpy() > task.columns.n_rows / 2
            scores = np.where(too_large, np.inf, table[options.select or ""].fill_null(np.inf).to_numpy())
        if not np.isfinite(scores).any():
            raise not_converged()
        best = int(scores.argmin())
        chosen = found.one_error_above(best) if options.select == "cv_1se" else best
        if is_validated:
            self.report.statistics |= {
                "lambda_min": found.levels[best],
                "lambda_1se": found.levels[found.one_error_above(best)],
                "cv_deviance": found.deviances[chosen],
            }
        is_last = found.levels[best] == found.levels[np.isfinite(scores)].min()
        if is_last and found.solutions[best].df < 0.95 * len(task.columns) and not recipe.levels:
            cause = "Smaller ones could not be fitted." if found.is_cut_short else "A smaller one might do better."
            self.report.warnings.append(Notice("edge_of_path", f"The best lambda is the smallest tried. {cause}"))
        self._report_path(found, table, chosen)
        variant = int(found.variants[chosen])
        picked = replace(recipes[0], fusions=[recipes[0].fusions[variant]]) if recipes[0].fusions else recipes[variant]
        return picked, float(found.levels[chosen]), found.solutions[chosen]

    def _variants(self, recipe: Recipe) -> list[Recipe]:
        likelihood, columns = self.task.likelihood, self.task.columns
        if recipe.shape == "fused_group" and not recipe.fusions:
            null = unpenalised(self.task, list(np.flatnonzero(columns.is_intercept)[:, None]), self.task.all_rows)[0]
            unit = likelihood.dispersion.unit(null.value) / likelihood.weights.sum()
            return [replace(recipe, fusions=[price * unit for price in _FUSION_PRICES])]
        if not self.options.separate:
            return [recipe]
        if len(np.unique(columns.predictor[recipe.factors > 0])) < 2:
            raise InputError("'separate' needs penalised terms in two parameters.", field="estimator/separate")
        return [replace(recipe, factors=recipe.factors * np.where(columns.predictor, each, 1)) for each in _RATIOS]

    def _grid(self) -> tuple[int, float]:
        """The number of lambdas, and the smallest as a share of the largest."""
        options, recipe, columns = self.options, self.recipe, self.task.columns
        is_costly = options.separate or recipe.shape == "fused_group" or isinstance(self.task.likelihood, Integrated)
        smallest = 1e-2 if len(columns) > columns.n_rows and not options.projection else 1e-3 if is_costly else 1e-4
        if recipe.alpha < 1e-3 or recipe.shape == "exclusive" or recipe.adaptive:
            smallest /= 100
        return options.path_length or (20 if is_costly else 100), options.lambda_min_ratio or smallest

    def _further_lambdas(self, path: Path, level: float) -> dict[str, float]:
        owners, factors = path.task.columns.predictor, level * path.factors
        found = {"fusion_lambda": path.recipe.fusions[0]} if path.recipe.fusions else {}
        factors = factors * path.solver.boosts[owners]
        if owners[factors > 0].any() or (path.solver.boosts > 1).any():
            parameters = self.fixed.problem.predictors.parameters
            found |= {f"lambda_{parameters[at]}": factors[owners == at].max() for at in np.unique(owners[factors > 0])}
        return found

    def _by_gic(self, screened: Solution, scales: Vector) -> Solution:
        """Among the models nested by the size of the lasso's standardised estimates."""
        task, penalised = self.task, self.recipe.factors > 0
        sizes = np.abs(screened.coefficients) * scales * penalised
        ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        step = stepper(self.run.progress, len(ranked) + 1, "comparing nested models")
        fits = nested_models(task, np.flatnonzero(~penalised), ranked, step)
        price = self.options.gic_penalty or np.log(task.columns.n_rows) / 2 + np.log(np.count_nonzero(penalised))
        fitted = np.array([log_likelihood(task.likelihood, each.value) for each, _ in fits])
        scores = price * np.arange(len(fits)) - fitted
        best = int(scores.argmin())
        added = {
            name: pl.Series([None, *values]) for name, values in self.fixed.labels(ranked[: len(fits) - 1]).items()
        }
        sequence = np.arange(len(fits))
        self.report.tables["screening"] = tidy(
            size=sequence, **added, log_likelihood=fitted, gic=scores, chosen=sequence == best
        )
        self.report.statistics["gic"] = scores[best]
        if fits[best][1]:
            message = (
                "The chosen columns separate the response: their estimates have no finite value, only a direction."
            )
            self.report.warnings.append(Notice("separation", message))
        return fits[best][0]

    def _path_table(self, found: Candidates, recipes: list[Recipe]) -> pl.DataFrame:
        likelihood, solutions = self.task.likelihood, found.solutions
        fitted = [log_likelihood(likelihood, each.value) for each in solutions]
        scores = [criteria(likelihood, value, each.df) for value, each in zip(fitted, solutions, strict=True)]
        second = {}
        if recipes[0].fusions:
            second["fusion_lambda"] = np.array(recipes[0].fusions)[found.variants]
        elif len(recipes) > 1:
            second["ratio"] = np.array(_RATIOS)[found.variants]
        return tidy(
            **{"lambda": found.levels},
            **second,
            n_selected=[int(np.count_nonzero(each.coefficients[self.recipe.factors > 0])) for each in solutions],
            df=np.array([each.df for each in solutions], float),
            log_likelihood=fitted,
            **{name: [each[name] for each in scores] for name in ("aic", "bic")},
            cv_deviance=found.deviances,
            cv_std_error=found.errors,
        )

    def _report_path(self, found: Candidates, table: pl.DataFrame, chosen: int) -> None:
        self.report.tables["path"] = table.with_columns(chosen=pl.int_range(pl.len()) == chosen)
        own = np.flatnonzero(found.variants == found.variants[chosen])
        estimates = np.array([found.solutions[at].coefficients for at in own])
        self.report.tables["path_coefficients"] = long = path_table(self.fixed, estimates, "lambda", found.levels[own])
        if not self.run.diagnose:
            return
        mark = reference_line(x=float(found.levels[chosen]))
        self.report.plots["path"] = layer(path_plot(long, _LAMBDA), mark)
        if self.options.select in ("aic", "bic"):
            curve = lines(table[own], _LAMBDA, Axis(self.options.select, self.options.select.upper()))
            self.report.plots["criterion"] = layer(curve, mark, title="The criterion along the path")
        else:
            deviance, error = pl.col("cv_deviance"), pl.col("cv_std_error")
            scored = table[own].with_columns(lower=deviance - error, upper=deviance + error)
            dots = points(scored, _LAMBDA, Axis("cv_deviance", "Held-out deviance"), bars=("lower", "upper"))
            self.report.plots["cross_validation"] = layer(dots, mark, title="Cross-validation, with one standard error")


def _require_finite_start(path: Path) -> None:
    if path.solver.is_flat(path.null):
        message = "The unpenalised terms separate the response or depend on each other. Penalise or remove some."
        raise InputError(message, field="estimator/unpenalized")
