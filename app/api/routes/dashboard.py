"""The dashboard's pages: static files that use only the public API."""

from functools import cache
from pathlib import Path

import vl_convert
from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from app.errors import NotFoundError

router = APIRouter(include_in_schema=False)
OPEN_ROUTERS = [router]

_FOLDER = Path(__file__).parents[2] / "dashboard"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ASSETS = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FRESH = {"Cache-Control": "no-cache"}


@router.get("/")
def get_dashboard() -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers={"Content-Security-Policy": _POLICY, **_FRESH})


@cache
def _vega() -> str:
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


@router.get("/dashboard/vega.js")
def get_vega() -> Response:
    return Response(_vega(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})


@router.get("/dashboard/{name:path}")
def get_asset(name: str) -> FileResponse:
    if name not in _ASSETS:
        raise NotFoundError("The dashboard has no such file.")
    return FileResponse(_ASSETS[name], media_type=_MEDIA_TYPES[_ASSETS[name].suffix], headers=_FRESH)
