"""Limits on a request's body, applied before anything parses it."""

import numpy as np
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.errors import TooLargeError
from app.settings import Settings
from core.errors import InputError

_UPLOADS = "/v1/datasets"
_FORM_OVERHEAD_BYTES = 2048
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_CHUNK_BYTES = 2**20
_ITEMS_OF_OTHER_FIELDS = 100


async def bounded(path: str, headers: Headers, receive: Receive, settings: Settings) -> Receive:
    """An upload streams through. Any other body is read here, and handed on whole."""
    if path == _UPLOADS and headers.get("content-type", "").lower().startswith("multipart/form-data"):
        most = settings.max_upload_bytes
        return _counted(headers, receive, most + _FORM_OVERHEAD_BYTES, f"An upload may have {most:,} bytes.")
    most = min(settings.max_json_bytes, settings.max_upload_bytes) if path == _UPLOADS else settings.max_json_bytes
    limit = f"A JSON body may have {most:,} bytes. Upload a large table as a file."
    body = await _whole(_counted(headers, receive, most, limit))
    is_long = len(body) > _CHUNK_BYTES
    depth, n_items = await run_in_threadpool(json_shape, body) if is_long else json_shape(body)
    if depth > settings.max_json_depth:
        raise TooLargeError(f"The JSON is nested {depth:,} deep, and the limit is {settings.max_json_depth}.")
    _refuse_long_list(path, n_items, settings)
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def json_shape(body: bytes) -> tuple[int, int]:
    """The deepest nesting of brackets outside strings, and how many open two levels in, as a field's items do."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    deepest = depth = n_quotes = n_items = 0
    for start in range(0, len(marks), _CHUNK_BYTES):
        chunk = np.frombuffer(marks[start : start + _CHUNK_BYTES], np.uint8)
        quotes = n_quotes + np.cumsum(chunk == ord('"'), dtype=np.int32)
        steps = _STEPS[chunk] * (quotes & 1 == 0)
        depths = depth + np.cumsum(steps, dtype=np.int32)
        n_items += int(np.count_nonzero((depths == 3) & (steps == 1)))
        deepest, depth, n_quotes = max(deepest, int(depths.max())), int(depths[-1]), int(quotes[-1])
    return deepest, n_items


def _refuse_long_list(path: str, n_items: int, settings: Settings) -> None:
    """The routes hold these limits exactly, but parsing millions of items first would stall the API for seconds."""
    if path.endswith("/predictions") and n_items > (most := settings.max_prediction_rows) + _ITEMS_OF_OTHER_FIELDS:
        raise too_many_rows(most, "rows")
    if path == "/v1/fits/batch" and n_items > (most := settings.max_batch_fits) + _ITEMS_OF_OTHER_FIELDS:
        raise too_many_fits(most, "models")


def too_many_rows(most: int, field: str | None = None) -> InputError:
    message = f"Up to {most:,} rows are predicted at once, and this is more. Use the 'predict' analysis."
    return InputError(message, field=field, code="too_large")


def too_many_fits(most: int, field: str) -> InputError:
    return InputError(f"A batch may have {most:,} fits, and this asks for more.", field=field, code="too_large")


def _counted(headers: Headers, receive: Receive, most_bytes: int, limit: str) -> Receive:
    message, n_bytes = f"The request is too large. {limit}", 0
    if int(headers.get("content-length", 0)) > most_bytes:
        raise TooLargeError(message)

    async def count() -> Message:
        nonlocal n_bytes
        received = await receive()
        if (n_bytes := n_bytes + len(received.get("body", b""))) > most_bytes:
            raise TooLargeError(message)
        return received

    return count


async def _whole(receive: Receive) -> bytes:
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    raise ClientDisconnect
