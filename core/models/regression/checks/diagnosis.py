"""Every check that applies to a regression, in a few milliseconds at any size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.diagnostics import dependence
from core.diagnostics.basis import basis_size
from core.diagnostics.influence import influence
from core.diagnostics.lack_of_fit import nonlinearity
from core.diagnostics.verdict import not_checked
from core.estimators.correlated import stack_subjects
from core.likelihoods.glm import GlmLikelihood
from core.likelihoods.links import IDENTITY
from core.linalg.symmetric import Inverse
from core.models.regression.checks import variables
from core.models.regression.checks.evidence import Evidence, Sample
from core.models.regression.checks.of_design import check_collinearity, check_random_effects
from core.models.regression.checks.of_family import family_checks
from core.models.regression.fitted import RegressionFit
from core.models.regression.mixed.repeated import RepeatedOutcome
from core.models.regression.problem import Problem
from core.numerics.threads import chunks, in_parallel, lanes
from core.progress import Run
from core.result import Check, Notice, Result
from core.terms.random.process import LatentProcess

ORDER = (
    *("convergence", "separation", "residual_distribution", "dispersion", "zero_inflation", "heteroscedasticity"),
    *("nonlinearity", "basis_size", "collinearity", "influence", "autocorrelation", "random_effects"),
)
_STREAM = 4
_FEWEST_RESIDUAL_DF, _SUSPECTS_A_LANE, _ROWS_IN_A_BLOCK, _ROWS_IN_CACHE = 6, 8, 5000, 65_536
_UNDECLARED = "No time order is declared. The analysis 'diagnose' checks it, given a time, a group or coordinates."


def diagnosed(
    result: Result,
    problem: Problem,
    run: Run,
    edf: Vector,
    inverse: Inverse | None,
    known: tuple[Matrix, Matrix] | None = None,
) -> Result:
    """`result` with its checks. One that it has already replaces ours of that name.

    `edf` is each coefficient's, and `inverse` their covariance for a scale of 1, if the estimator has one.
    `known` are all rows' scores and weights near the optimum, which save a pass over them.
    """
    if not (run.diagnose and isinstance(result.fitted, RegressionFit)):
        return result
    evidence = Evidence(result.fitted, problem.frame, problem.design, problem.likelihood, inverse)
    with np.errstate(all="ignore"):
        found = [*_of_the_fit(result, evidence), *_of_the_rows(evidence, edf, run.generator(_STREAM), known)]
    if getattr(evidence.fit.spec, "covariance", "model") != "model":
        found = [
            _allowed_for(check) if check.name in ("dispersion", "heteroscedasticity") else check for check in found
        ]
    checks = {check.name: check for check in (*sorted(found, key=lambda each: ORDER.index(each.name)), *result.checks)}
    warnings = list(result.warnings)
    if "basis_size" in checks and checks["basis_size"].status in ("warning", "problem"):
        warnings.append(Notice("basis_too_small", checks["basis_size"].message))
    return replace(result, checks=list(checks.values()), warnings=warnings)


def _allowed_for(check: Check) -> Check:
    if check.status not in ("warning", "problem"):
        return check
    message = "The variance differs from the family's, which the robust standard errors allow for."
    return replace(check, status="ok", message=f"{message} The likelihood and prediction intervals do not.")


def _of_the_fit(result: Result, evidence: Evidence) -> Iterator[Check]:
    iterations, warnings = result.statistics.get("iterations"), {each.code: each for each in result.warnings}
    steps = f" in {iterations:g} iteration{'s' * (iterations != 1)}" if iterations else ""
    yield Check("convergence", "ok", f"The fit converged{steps}.", iterations)
    if "separation" in warnings:
        yield Check("separation", "problem", warnings["separation"].message)
    elif any(link is not IDENTITY for link in evidence.fit.outcome.links.values()):
        yield Check("separation", "ok", "Every estimate is finite.")
    yield from filter(
        None, [check_collinearity(evidence), check_random_effects(evidence, warnings.get("singular_fit"))]
    )


def _of_the_rows(
    evidence: Evidence, edf: Vector, generator: np.random.Generator, known: tuple[Matrix, Matrix] | None
) -> Iterator[Check]:
    fit, total, residual_df = evidence.fit, evidence.n_observations, evidence.n_observations - edf.sum()
    if residual_df < _FEWEST_RESIDUAL_DF or not fit.phi > 0:
        yield not_checked("residual_distribution", "Too little is left over after fitting to judge the residuals.")
        return
    if isinstance(fit.outcome, RepeatedOutcome):
        yield from _of_repeated_measures(evidence, fit.outcome, edf, generator)
        return
    sample, with_suspects = _sample(evidence, generator, known)
    residuals, share = sample.residuals, len(sample.residuals) / total
    numbers = {node: sample.numbers(node) for node in variables.numeric_nodes(fit)}
    yield from family_checks(fit, sample, numbers)
    yield nonlinearity(residuals, variables.straight_variables(fit, sample, numbers), is_most_rows=share > 0.2)
    # An estimator with no covariance shrinks on purpose, which leaves a pattern whatever the basis.
    if evidence.inverse and (curves := variables.curves(fit, sample, edf)):
        yield basis_size(residuals, curves, share)
    if family := evidence.family:
        scale_df = residual_df if evidence.likelihood.dispersion.is_estimated else np.inf
        yield influence(with_suspects.residuals, total, edf.sum(), scale_df, is_discrete=family.support.is_discrete)
        yield _serial_correlation(evidence, generator)


def _of_repeated_measures(
    evidence: Evidence, outcome: RepeatedOutcome, edf: Vector, generator: np.random.Generator
) -> Iterator[Check]:
    """From residuals that the fitted covariance has made independent."""
    fit, frame, request = evidence.fit, evidence.frame, outcome.structure.request
    sample = evidence.sample(None, generator)
    subjects, visits = request.subjects(frame), frame.codes(request.visit, outcome.structure.visits)
    whitened = sample.residuals.pearson.copy()
    for stack in stack_subjects(subjects, visits):
        roots = np.linalg.cholesky(stack.blocks(outcome.relative_covariance))
        whitened[stack.rows] = np.matvec(np.linalg.inv(roots)[stack.pattern_of], whitened[stack.rows])
    sample = replace(sample, residuals=replace(sample.residuals, normal=whitened))
    yield from family_checks(fit, sample, {node: frame.numbers(node) for node in variables.numeric_nodes(fit)})
    yield not_checked("nonlinearity", "Curves are not looked for with correlated errors. Compare a fit with a smooth.")
    yield influence(sample.residuals, len(frame), edf.sum(), len(frame) - edf.sum(), is_discrete=False)
    if not any(term.is_random for term in fit.predictors.terms):
        neighbours = dependence.in_time(visits, subjects, request.visit.text)
        neighbours = replace(neighbours, advice="The residual covariance does not capture this. Try us().")
        yield dependence.autocorrelation(sample.residuals, whitened, neighbours, generator)


def _sample(
    evidence: Evidence, generator: np.random.Generator, known: tuple[Matrix, Matrix] | None
) -> tuple[Sample, Sample]:
    """A fair sample of the rows, and the same with the most extreme of all rows."""
    positions = evidence.sampled_positions(generator)
    if evidence.frequencies is None and len(positions) == len(evidence.frame):
        return (whole := evidence.sample(None, generator)), whole
    suspects = np.setdiff1d(_extreme_rows(evidence, known), positions) if evidence.family else positions[:0]
    both = evidence.sample(np.concatenate([positions, suspects]), generator)
    return both.first(len(positions)), both


def _extreme_rows(evidence: Evidence, known: tuple[Matrix, Matrix] | None) -> Indices:
    """Those with the largest scores for their weights, and each numeric variable's two ends."""
    fit = evidence.fit
    scores, weights = known or evidence.likelihood.derivatives(evidence.design.predictors(fit.coefficients))[1:]

    def largest(rows: slice) -> Indices:
        with np.errstate(all="ignore"):
            sizes = np.square(scores[0, rows], dtype=np.float32) / np.abs(weights[0, 0, rows], dtype=np.float32)
        if evidence.frequencies is not None:
            sizes /= evidence.frequencies[rows]
        # Both signs are searched, as a family's two tails have very different scores.
        signed = np.copysign(np.fmax(sizes, 0), scores[0, rows], dtype=np.float32)
        found = []
        for _ in range(_SUSPECTS_A_LANE // 2):
            found += [signed.argmin(), signed.argmax()]
            signed[found[-2:]] = 0
        return np.array(found) + int(rows.start)

    def ends(values: Vector) -> Indices:
        # Piece by piece, so that the second search finds the values still in the processor's cache.
        pieces = [(rows.start, values[rows]) for rows in chunks(slice(0, len(values)), _ROWS_IN_CACHE)]
        found = np.array([start + at for start, piece in pieces for at in (piece.argmin(), piece.argmax())])
        return np.asarray(found[[values[found].argmin(), values[found].argmax()]])

    series = map(evidence.frame.series, variables.numeric_nodes(fit))
    columns = [(each.to_physical() if each.dtype.is_temporal() else each).to_numpy() for each in series]
    extremes = in_parallel(ends, columns) if len(evidence.frame) > _ROWS_IN_CACHE else map(ends, columns)
    return np.concatenate([*in_parallel(largest, lanes(len(evidence.frame))), *extremes])


def dependence_values(sample: Sample) -> Vector:
    """Pearson residuals where they exist, as randomising a discrete response would dilute a correlation."""
    residuals = sample.residuals
    use_pearson = isinstance(sample.likelihood, GlmLikelihood) or not residuals.has_normal
    return residuals.pearson if use_pearson else residuals.normal


def _serial_correlation(evidence: Evidence, generator: np.random.Generator) -> Check:
    """Along the time of a latent process, in a block of whole series."""
    process = next((term for term in evidence.fit.predictors.terms if isinstance(term, LatentProcess)), None)
    if process is None:
        return not_checked("autocorrelation", _UNDECLARED)
    states = process.strips(evidence.frame)[0].start
    block = np.argsort(states, kind="stable")[:_ROWS_IN_A_BLOCK]
    groups, times = np.divmod(process.keys[states[block]], len(process.times))
    neighbours = dependence.in_time(times, groups, process.time.text)
    neighbours = replace(neighbours, advice=f"{process.label} does not capture it all. Try a smooth of the time too.")
    sample = evidence.sample(block, generator)
    return dependence.autocorrelation(sample.residuals, dependence_values(sample), neighbours, generator)
