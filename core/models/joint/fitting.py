"""From a joint model's request to its estimates."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from core.arrays import Indices, Matrix, Vector
from core.data import Data
from core.errors import InputError, quoted
from core.formula.frame import ModelFrame
from core.linalg.rank import independent_columns
from core.models.joint.cohort import Cohort, HazardRows, hazard_rows, marker_rows
from core.models.joint.fitted import JointFit
from core.models.joint.hazards import AtRisk, JointHazard, LogBaseline
from core.models.joint.markers import Marker, marker_plan
from core.models.joint.objective import JointObjective, maximise_joint
from core.models.joint.posterior import centres
from core.models.joint.reading import CohortReader, Matched, event_formula, recurrent_spells
from core.models.joint.report import joint_result
from core.models.joint.structure import JointStructure
from core.progress import Run
from core.result import Result
from core.terms.predictors import learn_predictors
from core.terms.requests import PredictorRequest

if TYPE_CHECKING:
    from core.models.joint.spec import JointSpec

_MOST_EFFECTS, _MOST_NODES, _MOST_PARAMETERS = 15, 5000, 400
_FEWEST_EVENTS = 3
_FIRST_FRAILTY = 0.3


def fit_joint(spec: "JointSpec", data: Data, run: Run) -> Result:
    plans = [marker_plan(marker, spec.id, data.frame.columns) for marker in spec.markers]
    survival, request = event_formula(spec.events.formula, spec.events.censored)
    covariates = [node for plan in plans for node in plan.requests["mu"].variables]
    reader, matched = CohortReader(
        spec.id, spec.time, covariates, spec.events.dataset, survival, request.variables
    ).match(data)
    run.progress(0.02, "separate fits")
    learned = [
        Marker.learn(marker, plan, matched.histories.data) for marker, plan in zip(spec.markers, plans, strict=True)
    ]
    first_entry, span = float(matched.spells.start.min()), float(matched.spells.stop.max())
    groups = [_hazards(spec, reader.survival.causes or ["event"], request, matched.events, matched.spells)]
    warnings = list(matched.warnings)
    if spec.recurrent:
        again, request = event_formula(spec.recurrent.formula)
        table, is_gap = Data(data.extra[spec.recurrent.dataset]), spec.recurrent.timescale == "gap"
        frame, spells = recurrent_spells(again, request, table, spec.id, matched, is_gap=is_gap)
        groups.append(_hazards(spec, ["recurrent"], request, frame, spells, is_recurrent=True))
        warnings += frame.warnings
    hazards = [hazard for group, _, _ in groups for hazard in group]
    structure = JointStructure(
        spec.id, spec.time, [each[0] for each in learned], hazards, span, first_entry, spec.nodes, bool(spec.recurrent)
    )
    _require_size(structure)
    objective, rows = _objective(structure, matched, groups)
    _require_distinct_features(structure, rows[0])
    point, iterations = maximise_joint(
        objective, _correlated(objective, _start(structure, learned, rows)), run.progress
    )
    covariance = point.mode.factor.inverse().block(np.arange(structure.size))
    fit = JointFit(spec, reader, structure, point.coefficients, covariance)
    n_events = int(np.count_nonzero(matched.spells.cause))
    counts = {"n": len(matched.histories.times), "n_dropped": len(data) - len(matched.histories.times)}
    counts |= {"n_subjects": len(matched.names), "n_events": n_events, "iterations": iterations}
    return joint_result(fit, point, counts, warnings, run)


def _hazards(
    spec: "JointSpec",
    names: list[str],
    request: PredictorRequest,
    frame: ModelFrame,
    spells: AtRisk,
    *,
    is_recurrent: bool = False,
) -> tuple[list[JointHazard], AtRisk, Matrix]:
    for cause, name in enumerate(names, 1):
        if (count := np.count_nonzero(spells.cause == cause)) < _FEWEST_EVENTS:
            raise InputError(
                f"The hazard '{name}' has {count} events, and needs at least {_FEWEST_EVENTS}.", code="no_events"
            )
    predictors, _ = learn_predictors({"mu": request}, frame, absorbed=["mu"])
    clock = (spells.start - spells.origin).min(), (spells.stop - spells.origin).max()
    hazards = [
        JointHazard(name, predictors, frame.memory, LogBaseline.spanning(spec.baseline, *clock), is_recurrent)
        for name in names
    ]
    return hazards, spells, hazards[0].covariate_columns(frame)


def _require_size(structure: JointStructure) -> None:
    if len({marker.name for marker in structure.markers}) < len(structure.markers):
        raise InputError("Two markers have the same response.", field="markers")
    if structure.dimension > _MOST_EFFECTS or structure.size > _MOST_PARAMETERS:
        message = f"A joint model may have {_MOST_EFFECTS} random effects and {_MOST_PARAMETERS} parameters."
        raise InputError(f"{message} This has {structure.dimension} and {structure.size:,}.", code="too_large")
    if (structure.n_nodes or 1) ** structure.dimension > _MOST_NODES:
        raise InputError(
            f"That is more than {_MOST_NODES:,} nodes in all. Ask for fewer.", field="nodes", code="too_large"
        )


def _objective(
    structure: JointStructure, matched: Matched, groups: list[tuple[list[JointHazard], AtRisk, Matrix]]
) -> tuple[JointObjective, list[HazardRows]]:
    """A late entrant is at risk from the first entry on, and is divided by its chance of lasting until its own."""
    (terminal, spells, covariates), count = groups[0], len(matched.names)
    late = spells.take(spells.start > structure.first_entry)
    before = late._replace(unit=count + np.arange(len(late.unit)), stop=late.start, cause=0 * late.cause)
    whole = spells.plus(before)._replace(start=np.full(count + len(late.unit), structure.first_entry))
    subjects: Indices = np.concatenate([spells.unit, late.unit])
    rows = hazard_rows(structure, matched.histories, list(enumerate(terminal)), whole, subjects, covariates)
    for (hazard,), periods, own in groups[1:]:
        rows += hazard_rows(
            structure,
            matched.histories,
            [(len(terminal), hazard)],
            periods,
            periods.unit,
            own,
            short=len(periods.unit) > 3 * count,
        )
    cohort = Cohort.of(structure, len(subjects), marker_rows(structure, matched.histories), rows)
    signs = np.where(np.arange(len(subjects)) < count, 1.0, -1.0)
    return JointObjective(structure, cohort, signs), [each for _, each in rows]


def _require_distinct_features(structure: JointStructure, rows: HazardRows) -> None:
    """A feature must differ between subjects, in a way that the earlier ones do not."""
    for at in range(len(structure.markers)):
        own = [
            (name, each) for name, each in zip(structure.feature_names, rows.features, strict=True) if each.marker == at
        ]
        columns = [np.einsum("nj,njq->nq", each.weights, each.linear.z).ravel() for _, each in own]
        for (name, each), column in zip(own, columns, strict=True):
            is_straight = not each.is_curved and name.startswith(("slope", "acceleration"))
            if is_straight and np.abs(column).max() < 1e-5 / structure.span ** (1 if name.startswith("slope") else 2):
                raise InputError(
                    f"{name} is the same for every subject. Give the marker's trend more random effects.",
                    code="not_identified",
                )
        straight = [(name, column) for (name, each), column in zip(own, columns, strict=True) if not each.is_curved]
        stacked = np.array([column for _, column in straight])
        if straight and not (independent := independent_columns(stacked @ stacked.T)).all():
            repeated = quoted(name for (name, _), is_new in zip(straight, independent, strict=True) if not is_new)
            raise InputError(f"{repeated} adds nothing to the earlier associations. Remove it.", code="not_identified")


def _start(structure: JointStructure, learned: list[tuple[Marker, Vector, Matrix]], rows: list[HazardRows]) -> Vector:
    """The separate mixed models, constant hazards and no association."""
    start, (markers, hazards, root) = np.zeros(structure.size), structure.places
    for places, (_, coefficients, _) in zip(markers, learned, strict=True):
        start[np.concatenate([places.fixed, places.further])] = coefficients
    # A vanished effect is a stationary point, from which the events could not move it.
    roots = [each + np.diag(np.maximum(0.02 * np.abs(each).max() - each.diagonal(), 0)) for _, _, each in learned]
    start[root] = linalg.block_diag(*roots)[structure.root_entries]
    for hazard, own, each in zip(structure.hazards, hazards, rows, strict=True):
        start[own.own[-hazard.baseline.size]] = np.log(each.events.sum() / (each.lengths @ np.exp(each.offset)))
        start[own.frailty] = _FIRST_FRAILTY * hazard.is_recurrent
    return start


def _correlated(objective: JointObjective, start: Vector) -> Vector:
    """The start, with the correlations that the subjects' modes show between the markers."""
    structure = objective.structure
    if len(structure.markers) == 1:
        return start
    modes = centres(structure, start, objective.cohort.for_modes).modes[:, : structure.n_effects]
    moments = modes.T @ modes / len(modes)
    moments += np.diag(np.maximum(1 - moments.diagonal(), 0.05))
    start[structure.places[2]] = (structure.root(start)[:, : len(moments)] @ np.linalg.cholesky(moments))[
        structure.root_entries
    ]
    return start
