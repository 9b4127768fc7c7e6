"""The fits that an analysis works on: summarised at submission, with the columns that its worker will load."""

from collections.abc import Callable, Sequence
from typing import Any

from app.inputs import refuse_coded_numbers
from app.store.datasets import Dataset
from app.store.jobs import Job
from core import catalogue
from core.analyses.analysis import FitSummary, label_of
from core.data import Schema
from core.errors import InputError, blaming


def summary_of_fit(fit: Job) -> FitSummary:
    if fit.kind == "batch":
        message = f"'{fit.id}' is a batch. Analyse its members, which its table 'fits' lists."
        raise InputError(message, field="fit_ids", code="not_supported")
    model, result = catalogue.parse_model(fit.request["model"]), fit.result
    return FitSummary(
        fit.id,
        label_of(model, fit.name),
        model,
        result["statistics"],
        result["likelihood_type"],
        frozenset(result["capabilities"]),
        result["prediction_types"],
        result["tables"],
    )


def analysis_inputs(
    fits: Sequence[Job], schemas: Sequence[Schema], other: Dataset | None, find: Callable[[str], Dataset]
) -> dict[str, Any]:
    """Each fit's own inputs and the columns that the analysis used, and the same columns of the `other` dataset.

    Rows to predict for may hold what the fit read from a further table, as a joint model's covariates of the hazard.
    """
    each_fit = []
    names: set[str] = set()
    for fit, schema in zip(fits, schemas, strict=True):
        if main := fit.inputs["main"]:
            own, wanted = set(main["columns"]), set(schema.used)
            for table in fit.inputs["extra"].values():
                columns = find(table["id"]).columns
                wanted.update(columns[at]["name"] for at in table["columns"])
            used = {at: name for at, name in enumerate(schema.columns) if at in own or name in wanted}
            names.update(used.values(), wanted)
            main = {**main, "columns": list(used)}
        each_fit.append({**fit.inputs, "main": main})
    if other is None:
        return {"fits": each_fit, "other": None}
    with blaming("analysis"):
        refuse_coded_numbers(other, names)
    shared = [at for at, column in enumerate(other.columns) if column["name"] in names]
    return {"fits": each_fit, "other": {"main": {"id": other.id, "columns": shared or [0]}, "extra": {}}}
