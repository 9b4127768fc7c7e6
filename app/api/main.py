"""The FastAPI application, from its middleware and the routers that `routes` lists."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from app.api import openapi, problems
from app.api.context import caller
from app.api.envelope import REQUEST_ID, Envelope
from app.api.gate import Gate
from app.api.routes import reference
from app.api.routes.metrics import Metrics
from app.api.waiting import Watcher
from app.housekeeping import housekeeping
from app.service import Service
from core.discovery import collect


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with housekeeping(app.state.service):
        yield


def create_app(service: Service) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="Fitwright",
        summary="Fit statistical models over HTTP.",
        version=version("fitwright"),
        docs_url=None,
        redoc_url=None,
        static_url=reference.ASSETS,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    app.state.service, app.state.watcher, app.state.metrics = service, Watcher(service.jobs), Metrics(service)
    problems.install(app)
    _add_middleware(app, service)
    for router in collect("app.api.routes", "OPEN_ROUTERS"):
        app.include_router(router)
    for router in collect("app.api.routes", "ROUTERS"):
        app.include_router(router, prefix="/v1", responses=problems.PROBLEM_RESPONSES, dependencies=[Depends(caller)])
    app.openapi = partial(openapi.complete, app)  # type: ignore[method-assign]
    return app


def _add_middleware(app: FastAPI, service: Service) -> None:
    """The last one added is the outermost."""
    app.add_middleware(Gate, service=service, root_key=service.settings.resolve_admin_key())
    if service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.settings.cors_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["Authorization", "Content-Type", "Idempotency-Key", REQUEST_ID],
            expose_headers=["Content-Disposition", "Location", "Retry-After", REQUEST_ID],
        )
    app.add_middleware(Envelope, metrics=app.state.metrics)
