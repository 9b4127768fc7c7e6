"""`/metrics`, for Prometheus. Figures about jobs come from the database, so they cover every worker."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from app.api.context import Admin
from app.errors import UnavailableError
from app.service import Service
from app.store.census import take_census

router = APIRouter()
OPEN_ROUTERS = [router]
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)


class _StoreCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._database = service.database

    def collect(self) -> Iterator[Metric]:
        try:
            census = take_census(self._database)
        except UnavailableError:
            census = None
        yield GaugeMetricFamily("fitwright_database_up", "Whether the database answers.", int(census is not None))
        if census is None:
            return
        jobs = GaugeMetricFamily("fitwright_jobs", "Stored jobs.", labels=["type", "status"])
        for labels, count in census.jobs.items():
            jobs.add_metric(labels, count)
        yield jobs
        yield GaugeMetricFamily("fitwright_busy_processes", "Pool processes that hold a job.", census.n_leased)
        yield GaugeMetricFamily(
            "fitwright_oldest_queued_seconds", "The age of the oldest queued job.", census.longest_wait
        )
        yield GaugeMetricFamily("fitwright_stored_bytes", "Datasets and results.", census.stored_bytes)


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = registry = CollectorRegistry()
        self._requests = Counter("fitwright_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "fitwright_request_seconds",
            "Time to answer, with any `wait`.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(_StoreCollector(service))

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)


@router.get("/metrics", include_in_schema=False)
def get_metrics(_: Admin, request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
