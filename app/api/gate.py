"""What a request passes before any route sees it: its key, its project's rate, and the size of its body."""

import math
import secrets
import time

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.bodies import bounded
from app.api.context import Access
from app.api.problems import refusal
from app.errors import RefusalError, TooManyError, UnauthorisedError
from app.service import Service
from app.store.keys import DEFAULT_PROJECT
from core.errors import InputError

_GUARDED = ("/v1/", "/metrics")
_ROOT = Access("root", DEFAULT_PROJECT, "admin", is_root=True)


class RateLimit:
    """A token bucket for each project, which holds a minute's requests."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, project: str, now: float) -> None:
        tokens, counted_at = self._buckets.get(project, (self._per_minute, now))
        tokens = min(self._per_minute, tokens + (now - counted_at) * self._per_minute / 60)
        if tokens < 1:
            wait = math.ceil((1 - tokens) * 60 / self._per_minute)
            message = f"This project may make {self._per_minute:,} requests a minute. Try again in {wait} s."
            raise TooManyError(message, code="rate_limit", headers={"Retry-After": str(wait)})
        self._buckets[project] = tokens - 1, now


class Gate:
    """Middleware, because FastAPI reads and parses a body before it runs a route's dependencies."""

    def __init__(self, app: ASGIApp, service: Service, root_key: str) -> None:
        self._app, self._service, self._root_key = app, service, root_key.encode()
        self._rate = RateLimit(service.settings.max_requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(_GUARDED):
            headers = Headers(scope=scope)
            try:
                access = scope.setdefault("state", {})["access"] = await self._access(headers)
                self._rate.take(access.project, time.monotonic())
                receive = await bounded(scope["path"], headers, receive, self._service.settings)
            except (RefusalError, InputError) as error:
                return await refusal(error)(scope, receive, send)
            except ClientDisconnect:
                return None
        return await self._app(scope, receive, send)

    async def _access(self, headers: Headers) -> Access:
        """Keys are not cached, so that one that is revoked stops at once in every process."""
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (secret := secret.strip()):
            if secrets.compare_digest(secret.encode("latin-1"), self._root_key):
                return _ROOT
            if key := await run_in_threadpool(self._service.keys.find, secret):
                return Access(key.id, key.project, key.scope)
        raise UnauthorisedError("Send a valid key in the header 'Authorization: Bearer KEY'.")
