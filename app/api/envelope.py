"""What wraps every request: its id, its line in the log, its metrics, and the headers that keep a browser safe."""

import logging
import re
import secrets
import time

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api.problems import refusal
from app.api.routes.metrics import Metrics
from app.errors import InternalError, StorageFullError
from app.store.storage import is_disk_full

REQUEST_ID = "X-Request-ID"
_DEFAULT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_USABLE_ID = re.compile(r"[\w.\-]{1,64}", re.ASCII)
_PROBES = ("/healthz", "/readyz", "/metrics")
_CLIENT_LEFT = 499
_log = logging.getLogger(__name__)


class Envelope:
    """A page that needs scripts or styles sets a content security policy of its own."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get(REQUEST_ID, "")
        request_id = given if _USABLE_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}"
        began, status = time.perf_counter(), _CLIENT_LEFT

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in (*_DEFAULT_HEADERS.items(), (REQUEST_ID, request_id)):
                    headers.setdefault(name, value)
            await send(message)

        with logs.about(request_id=request_id):
            try:
                await self._app(scope, receive, send_with_headers)
            except ClientDisconnect:
                pass
            except Exception as error:
                answer = _answer_to(error)
                if status != _CLIENT_LEFT:
                    raise
                await answer(scope, receive, send_with_headers)
            finally:
                self._record(scope, status, time.perf_counter() - began)
        return None

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        self._metrics.observe(getattr(scope.get("route"), "name", "none"), status, seconds)
        # The query is left out, as it may hold users' text.
        fields = {
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": status,
            "seconds": round(seconds, 4),
        }
        if access := scope.get("state", {}).get("access"):
            fields |= {"project": access.project, "key_id": access.key_id}
        _log.log(logging.DEBUG if scope["path"] in _PROBES and status == 200 else logging.INFO, "request", extra=fields)


def _answer_to(error: Exception) -> Response:
    _log.error("The request failed", exc_info=error)
    if is_disk_full(error):
        return refusal(StorageFullError())
    return refusal(InternalError("The service failed unexpectedly. Its log has the details."))
