"""`/v1/keys`. An admin key manages its own project's keys; the key in the settings manages all."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from app.api.context import Admin, Context
from app.api.schemas import Answer, Cursor, Limit, Title, next_cursor
from app.errors import ForbiddenError
from app.store.keys import PROJECT_NAME, Scope
from core.spec import Spec

router = APIRouter(prefix="/keys", tags=["keys"])
ROUTERS = [router]


class KeyRequest(Spec):
    project: Annotated[str, Field(pattern=PROJECT_NAME)]
    """A project exists from its first key."""
    scope: Scope
    name: Title | None = None
    """Who or what the key is for."""


class ApiKey(Answer):
    id: str
    project: str
    scope: Scope
    name: str | None
    created_at: datetime


class NewApiKey(ApiKey):
    key: str
    """Shown only here."""


class ApiKeyList(Answer):
    items: list[ApiKey]
    next: str | None


def _managed(context: Context) -> str | None:
    return None if context.access.is_root else context.project


@router.post("", status_code=201)
def create_key(context: Admin, sent: KeyRequest, response: Response) -> NewApiKey:
    if _managed(context) not in (None, sent.project):
        raise ForbiddenError(f"This key manages only the project '{context.project}'.")
    key, secret = context.service.keys.create(sent.project, sent.scope, sent.name)
    response.headers["Cache-Control"] = "no-store"
    return NewApiKey.model_validate({**key._asdict(), "key": secret})


@router.get("")
def list_keys(context: Admin, limit: Limit = 100, cursor: Cursor = None) -> ApiKeyList:
    """Newest first."""
    found = context.service.keys.page(_managed(context), cursor, limit + 1)
    items = [ApiKey.model_validate(key._asdict()) for key in found[:limit]]
    return ApiKeyList(items=items, next=next_cursor(found, limit))


@router.delete("/{key_id}", status_code=204)
def revoke_key(context: Admin, key_id: str) -> None:
    """The key stops working at once."""
    context.service.keys.revoke(_managed(context), key_id)
