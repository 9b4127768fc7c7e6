"""The stored form of a fit: an `.npz` file of plain arrays and one JSON manifest. No pickle.

A stored class is known by its name and its fields, so both are part of the format.
"""

import dataclasses
import io
import json
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy import sparse

FORMAT_VERSION = 2
_CLASSES: dict[str, Any] = {}


class Storable:
    """Marks a dataclass or a pydantic model that `dumps` may write.

    Its fields may hold JSON values, tuples, slices, arrays, sparse arrays, frames and other storables.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        earlier = _CLASSES.setdefault(cls.__name__, cls)
        if earlier.__module__ != cls.__module__:
            raise TypeError(f"{earlier.__module__} already stores a class named {cls.__name__}")


def dumps(value: object) -> bytes:
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"format": FORMAT_VERSION, "value": _encode(value, arrays)})
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes())
        if manifest["format"] > FORMAT_VERSION:
            raise ValueError(f"Format {manifest['format']} needs a newer version of Fitwright.")
        return _decode(manifest["value"], arrays)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]}
    if isinstance(value, slice):
        return {"slice": _encode([value.start, value.stop], arrays)}
    if isinstance(value, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if sparse.issparse(value):
        rows = sparse.csr_array(value)
        return {"sparse": _encode([rows.data, rows.indices, rows.indptr, rows.shape], arrays)}
    if isinstance(value, pl.DataFrame):
        buffer = io.BytesIO()
        value.write_parquet(buffer)
        return {"frame": _encode(np.frombuffer(buffer.getvalue(), np.uint8), arrays)}
    if isinstance(value, Storable) and isinstance(value, BaseModel):
        return {"spec": [type(value).__name__, value.model_dump(mode="json", by_alias=True, exclude_unset=True)]}
    if isinstance(value, Storable) and dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {"object": [type(value).__name__, {name: _encode(getattr(value, name), arrays) for name in names}]}
    raise TypeError(f"{type(value).__name__} cannot be stored")


def _decode(value: Any, arrays: Any) -> Any:
    match value:
        case list():
            return [_decode(item, arrays) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case {"slice": ends}:
            return slice(*ends)
        case {"array": name}:
            return arrays[name]
        case {"sparse": parts}:
            *contents, shape = _decode(parts, arrays)
            return sparse.csr_array(tuple(contents), shape=shape)
        case {"frame": content}:
            return pl.read_parquet(_decode(content, arrays).tobytes())
        case {"spec": [name, fields]}:
            return _CLASSES[name].model_validate(fields)
        case {"object": [name, fields]}:
            return _CLASSES[name](**{key: _decode(item, arrays) for key, item in fields.items()})
    return value
