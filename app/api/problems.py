"""Errors as RFC 9457 problem documents."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from app.errors import RefusalError
from core.errors import FitError, suggestion

MEDIA_TYPE = "application/problem+json"
_MOST_ERRORS = 20


class FieldProblem(BaseModel):
    pointer: str
    detail: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    errors: list[FieldProblem] | None = None


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": HTTPStatus(status).phrase}
    for status in (400, 401, 403, 404, 409, 413, 422, 429, 503, 507)
}


def problem(
    status: int,
    code: str,
    detail: str,
    errors: list[FieldProblem] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    document = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=_encodable(detail), code=code, errors=errors
    )
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return Response(document.model_dump_json(exclude_none=True), status, {**challenge, **(headers or {})}, MEDIA_TYPE)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _field_problem(pointer: str, detail: str) -> FieldProblem:
    return FieldProblem(pointer=_encodable(pointer), detail=_encodable(detail))


def _pointer(location: Sequence[str | int], body: Any, *, is_missing: bool) -> str:
    """Pydantic's location also names the members of unions, which are not part of the request."""
    if location[0] != "body":
        return "/" + "/".join(map(str, location))
    parts = []
    for at, part in enumerate(location[1:], 2):
        if (isinstance(body, dict) and part in body) or (isinstance(body, list) and isinstance(part, int)):
            body = body[part] if isinstance(body, dict) else body[int(part)] if int(part) < len(body) else None
        elif not (is_missing and at == len(location)):
            continue
        parts.append(str(part).replace("~", "~0").replace("/", "~1"))
    return "".join(f"/{part}" for part in parts)


def _detail(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    choices = re.findall(r"'([^']*)'", str(context.get("expected") or context.get("expected_tags") or ""))
    if choices and isinstance(given := context.get("tag", error.get("input")), str):
        return f"'{given[:100]}' is not a choice. {suggestion(given, choices)}"
    return str(error["msg"]).removeprefix("Value error, ")


def refusal(error: RefusalError | FitError) -> Response:
    if isinstance(error, RefusalError):
        return problem(error.status, error.code, error.detail, headers=error.headers)
    return problem(422, error.code, error.message, [_field_problem(f"/{error.field or ''}".rstrip("/"), error.message)])


def install(app: FastAPI) -> None:
    @app.exception_handler(RefusalError)
    @app.exception_handler(FitError)
    async def refused(_: Request, error: RefusalError | FitError) -> Response:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> Response:
        errors = [
            _field_problem(_pointer(each["loc"], error.body, is_missing=each["type"] == "missing"), _detail(each))
            for each in error.errors()[:_MOST_ERRORS]
        ]
        detail = " ".join(f"{each.pointer or 'The body'}: {each.detail.rstrip('.')}." for each in errors[:3])
        return problem(422, "invalid_request", detail.replace("?.", "?"), errors)

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Response:
        return problem(
            error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail, headers=error.headers
        )
