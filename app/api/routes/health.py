"""`/healthz` and `/readyz`, which need no key."""

from typing import Any

from fastapi import APIRouter, Request

from app.api.problems import PROBLEM_RESPONSES
from app.api.schemas import Answer
from app.errors import UnavailableError

router = APIRouter(tags=["health"])
OPEN_ROUTERS = [router]
_UNAVAILABLE: dict[int | str, dict[str, Any]] = {503: PROBLEM_RESPONSES[503]}


class Health(Answer):
    status: str = "ok"


@router.get("/healthz")
async def check_alive() -> Health:
    return Health()


@router.get("/readyz", responses=_UNAVAILABLE)
def check_ready(request: Request) -> Health:
    """503 unless the database, the broker and the storage all answer."""
    away = []
    for part in ("database", "broker", "storage"):
        try:
            getattr(request.app.state.service, part).check()
        except UnavailableError:
            away.append(part)
    if away:
        raise UnavailableError(f"Not available: {', '.join(away)}.")
    return Health()
