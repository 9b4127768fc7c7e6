"""The OpenAPI document, with what FastAPI cannot work out from the routes, in the shape that generators need."""

import json
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from app.api.problems import MEDIA_TYPE
from app.api.routes.datasets import FILE_FORM, DatasetRows
from core import catalogue
from examples.registry import all_examples

_Schema = dict[str, Any]
_DATASET, _FIT = "ds_066412b128f61793748f7cf2e6ee01", "fit_066412b12f7f7ba8f1479eb4a6230b"
_MODEL = {"kind": "regression", "formula": "Ozone ~ s(Temp) + Wind", "family": "gamma"}
_NO_COLUMN = "The data have no column 'Wnd'. Did you mean 'Wind'?"
_EXAMPLES: dict[str, _Schema] = {
    "DatasetRows": {"name": "doses", "rows": [{"dose": 1, "response": 2.5}, {"dose": 2, "response": 4.1}]},
    "ReadOptions": {"missing": ["-99"]},
    "DeriveRequest": {"subset": "Month >= 6", "columns": {"celsius": "(Temp - 32) / 1.8"}},
    "FitRequest": {"dataset_id": _DATASET, "model": _MODEL},
    "BatchRequest": {"dataset_id": _DATASET, "model": _MODEL, "by": "Month"},
    "PredictionRequest": {"rows": [{"Temp": 80, "Wind": 9.5}]},
    "AnalysisRequest": {"fit_ids": [_FIT], "analysis": {"kind": "anova"}},
    "Problem": {
        "type": "about:blank",
        "title": "Unprocessable Entity",
        "status": 422,
        "code": "unknown_column",
        "detail": _NO_COLUMN,
        "errors": [{"pointer": "/model/formula", "detail": _NO_COLUMN}],
    },
}


def complete(app: FastAPI) -> _Schema:
    if app.openapi_schema:
        return app.openapi_schema
    # A copy without shared parts, kept only once it is whole, as another request may ask meanwhile.
    document: _Schema = json.loads(json.dumps(FastAPI.openapi(app)))
    app.openapi_schema = None
    schemas = document["components"]["schemas"]
    _, definitions = models_json_schema([(DatasetRows, "validation")], ref_template="#/components/schemas/{model}")
    schemas |= definitions["$defs"] | {"DatasetFile": FILE_FORM}
    for name, example in (_model_examples() | _EXAMPLES).items():
        schemas[name]["examples"] = [example]
    for schema in schemas.values():
        for part in _parts(schema):
            _suit_generators(part)
    for path in document["paths"].values():
        for operation in path.values():
            for status, response in operation["responses"].items():
                if status >= "400":
                    response["content"] = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    app.openapi_schema = document
    return document


def _model_examples() -> dict[str, _Schema]:
    names = {catalogue.kind_name(kind): kind.__name__ for kind in catalogue.MODEL_KINDS}
    return {names[example.model["kind"]]: example.model for example in reversed(all_examples().values())}


def _parts(schema: _Schema) -> Iterator[_Schema]:
    """The schemas written inside this one, at any depth."""
    inner = [
        *(part for key in ("properties", "patternProperties") for part in schema.get(key, {}).values()),
        *(part for key in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(key, ())),
        *(schema.get(key) for key in ("items", "additionalProperties")),
    ]
    for part in inner:
        if isinstance(part, dict):
            yield part
            yield from _parts(part)


def _suit_generators(schema: _Schema) -> None:
    # Generators name a class after its title, and many fields share one.
    schema.pop("title", None)
    # openapi-typescript makes a field with a default required, and Python clients would always send it.
    if (default := schema.pop("default", None)) is not None:
        schema["x-default"] = default
        schema["description"] = f"{schema.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()
    # openapi-python-client refuses an enum of mixed types.
    if len(types := dict.fromkeys(map(type, schema.get("enum", ())))) > 1:
        choices = schema.pop("enum")
        schema["anyOf"] = [{"enum": [choice for choice in choices if type(choice) is kind]} for kind in types]
    # Beside a constant, it would refuse every other member of a union.
    for member in schema.get("anyOf", ()):
        if "const" in member:
            member["enum"] = [member.pop("const")]
    # Generators know no `patternProperties`.
    if len(patterns := schema.get("patternProperties", {})) == 1:
        ((pattern, values),) = patterns.items()
        schema["propertyNames"] = {**schema.get("propertyNames", {}), "pattern": pattern}
        schema["additionalProperties"] = values
        del schema["patternProperties"]
