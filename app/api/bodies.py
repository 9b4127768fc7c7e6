"""Limits on a request's body, applied before anything parses it."""

import numpy as np
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.errors import TooLargeError
from app.settings import Settings

_UPLOADS = "/v1/datasets"
_FORM_OVERHEAD_BYTES = 2048
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_CHUNK_BYTES = 2**20


async def bounded(path: str, headers: Headers, receive: Receive, settings: Settings) -> Receive:
    """An upload streams through. Any other body is read here, and handed on whole."""
    if path == _UPLOADS and headers.get("content-type", "").lower().startswith("multipart/form-data"):
        most = settings.max_upload_bytes
        return _counted(headers, receive, most + _FORM_OVERHEAD_BYTES, f"An upload may have {most:,} bytes.")
    most = min(settings.max_json_bytes, settings.max_upload_bytes) if path == _UPLOADS else settings.max_json_bytes
    limit = f"A JSON body may have {most:,} bytes. Upload a large table as a file."
    body = await _whole(_counted(headers, receive, most, limit))
    depth = await run_in_threadpool(json_depth, body) if len(body) > _CHUNK_BYTES else json_depth(body)
    if depth > settings.max_json_depth:
        raise TooLargeError(f"The JSON is nested {depth:,} deep, and the limit is {settings.max_json_depth}.")
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def json_depth(body: bytes) -> int:
    """The deepest nesting of brackets outside strings."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    deepest = depth = n_quotes = 0
    for start in range(0, len(marks), _CHUNK_BYTES):
        chunk = np.frombuffer(marks[start : start + _CHUNK_BYTES], np.uint8)
        quotes = n_quotes + np.cumsum(chunk == ord('"'))
        depths = depth + np.cumsum(_STEPS[chunk] * (quotes & 1 == 0))
        deepest, depth, n_quotes = max(deepest, int(depths.max())), int(depths[-1]), int(quotes[-1])
    return deepest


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
