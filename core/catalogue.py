"""The one registry of kinds, and the way into `core`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import polars as pl
from pydantic import TypeAdapter

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary, joined
from core.data import Data, Schema
from core.discovery import collect
from core.errors import InputError, blaming, quoted
from core.formula.evaluate import check_condition, select_rows
from core.formula.parser import parse_expression
from core.models.kind import ModelSpec
from core.numerics.threads import single_blas_thread
from core.progress import Run
from core.result import Fitted, Prediction, PredictionOptions, Result
from core.spec import Spec, union_of

MODEL_KINDS: list[type[ModelSpec]] = collect("core.models", "KINDS", within="kinds")
ANALYSIS_KINDS: list[type[AnalysisSpec]] = collect("core.analyses", "ANALYSES")

if TYPE_CHECKING:
    AnyModel: TypeAlias = ModelSpec
    AnyAnalysis: TypeAlias = AnalysisSpec
else:
    AnyModel = union_of(MODEL_KINDS, "kind")
    AnyAnalysis = union_of(ANALYSIS_KINDS, "kind")

_MODELS: TypeAdapter[ModelSpec] = TypeAdapter(AnyModel)
_ANALYSES: TypeAdapter[AnalysisSpec] = TypeAdapter(AnyAnalysis)


def kind_name(kind: type[Spec]) -> str:
    return str(get_args(kind.model_fields["kind"].annotation)[0])


def parse_model(model: Mapping[str, Any] | ModelSpec) -> ModelSpec:
    return model if isinstance(model, ModelSpec) else _MODELS.validate_python(model)


def check(model: ModelSpec, schema: Schema, subset: str | None = None) -> None:
    """Refuse what the column summary can show to be wrong. `schema.used` then lists the columns to load."""
    try:
        model.check(schema)
    except InputError as error:
        error.field = f"model/{error.field}" if error.field else "model"
        raise
    if subset is not None:
        with blaming("subset"):
            check_condition(parse_expression(subset), schema)


def select(data: Data, subset: str | None) -> Data:
    return data if subset is None else select_rows(data, parse_expression(subset))


def fit(
    model: Mapping[str, Any] | ModelSpec,
    data: pl.DataFrame | Data | None = None,
    *,
    subset: str | None = None,
    run: Run | None = None,
) -> Result:
    """Fit a model, given as the JSON of a request's `model`. Raises `FitError` for what a user can mend."""
    spec, data = parse_model(model), _as_data(data)
    check(spec, Schema.of(data), subset)
    with single_blas_thread():
        return spec.fit(select(data, subset), run or Run())


def check_prediction(fitted: Fitted | None, options: PredictionOptions) -> Fitted:
    if fitted is None or not fitted.prediction_types:
        raise InputError("This kind of fit makes no predictions.", code="not_supported")
    if options.type not in fitted.prediction_types:
        message = f"This fit has no predictions of type '{options.type}'. It has {quoted(fitted.prediction_types)}."
        raise InputError(message, field="type", code="not_supported")
    return fitted


def predict(fitted: Fitted | None, data: pl.DataFrame | Data, options: PredictionOptions | None = None) -> Prediction:
    options = options or PredictionOptions()
    with single_blas_thread():
        return check_prediction(fitted, options).predict(_as_data(data), options)


def parse_analysis(analysis: Mapping[str, Any] | AnalysisSpec) -> AnalysisSpec:
    return analysis if isinstance(analysis, AnalysisSpec) else _ANALYSES.validate_python(analysis)


def analyses_for(fit: FitSummary) -> list[str]:
    return sorted(kind_name(kind) for kind in ANALYSIS_KINDS if kind.applies_to(fit))


def check_analysis(analysis: AnalysisSpec, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
    """Refuse what the summaries can show to be wrong. Each schema's `used` then lists further columns to load."""
    for fit in fits:
        if not analysis.applies_to(fit):
            possible = ", ".join(f"'{name}'" for name in analyses_for(fit)) or "none"
            message = f"The fit '{fit.id}' cannot have the analysis '{analysis.kind}'. Those it can have: {possible}."
            raise InputError(message, field="analysis/kind", code="not_supported")
    fewest, most = analysis.n_fits
    if not fewest <= len(fits) <= most:
        wanted = "one fit" if most == 1 else f"{most} fits" if fewest == most else f"{fewest} to {most} fits"
        raise InputError(f"The analysis '{analysis.kind}' takes {wanted}, not {len(fits)}.", field="fit_ids")
    try:
        analysis.check(fits, schemas)
    except InputError as error:
        error.field = f"analysis/{error.field}" if error.field else "analysis"
        raise


def finished_fit(
    model: Mapping[str, Any] | ModelSpec,
    data: pl.DataFrame | Data | None = None,
    *,
    subset: str | None = None,
    run: Run | None = None,
    name: str | None = None,
) -> FinishedFit:
    """As `fit`, in the form that `analyse` takes."""
    spec, data = parse_model(model), _as_data(data)
    return FinishedFit.of(spec, fit(spec, data, subset=subset, run=run), select(data, subset), run, name)


def analyse(analysis: Mapping[str, Any] | AnalysisSpec, *fits: FinishedFit, run: Run | None = None) -> Result:
    """Run an analysis, given as the JSON of a request's `analysis`, with all its chunks in this process."""
    spec, run = parse_analysis(analysis), run or Run()
    check_analysis(spec, fits, [Schema.of(each.data) for each in fits])
    with single_blas_thread():
        return spec.combine(fits, joined([spec.run_chunk(fits, chunk, run) for chunk in spec.plan(fits, run)]), run)


def _as_data(data: pl.DataFrame | Data | None) -> Data:
    return data if isinstance(data, Data) else Data(pl.DataFrame() if data is None else data)
