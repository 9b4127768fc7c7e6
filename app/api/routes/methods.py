"""`/v1/methods`: the catalogue."""

from functools import cache
from inspect import getdoc
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from app.api.context import Caller
from app.api.schemas import Answer
from core import catalogue
from core.analyses.analysis import AnalysisSpec
from core.models.kind import ModelSpec
from core.spec import Source

router = APIRouter(tags=["catalogue"])
ROUTERS = [router]


class Method(Answer):
    kind: str
    type: Literal["model", "analysis"]
    title: str
    description: str
    json_schema: dict[str, Any] = Field(serialization_alias="schema")
    sources: list[Source]
    departures: list[str]
    """Where we depart from a source, or had only its abstract."""
    min_fits: int | None
    max_fits: int | None
    """How many fits an analysis takes."""


class MethodList(Answer):
    items: list[Method]


def _method(kind: type[ModelSpec] | type[AnalysisSpec]) -> Method:
    fewest, most = kind.n_fits if issubclass(kind, AnalysisSpec) else (None, None)
    return Method(
        kind=catalogue.kind_name(kind),
        type="analysis" if issubclass(kind, AnalysisSpec) else "model",
        title=kind.title,
        description=getdoc(kind) or "",
        json_schema=kind.model_json_schema(),
        sources=list(kind.sources),
        departures=list(kind.departures),
        min_fits=fewest,
        max_fits=most,
    )


@cache
def _methods() -> MethodList:
    return MethodList(items=[*map(_method, catalogue.MODEL_KINDS), *map(_method, catalogue.ANALYSIS_KINDS)])


@router.get("/methods")
def list_methods(_: Caller) -> MethodList:
    """Every kind of model and analysis, with its JSON schema and its sources."""
    return _methods()
