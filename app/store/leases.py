"""Jobs as a worker sees them. Every write names the lease, so a worker that has lost one changes nothing."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.settings import Settings
from app.store.database import Clock, Database
from app.store.files import adopt
from app.store.jobs import IS_QUEUED, RESUMED, Job, NewJob, child_ended, delete_jobs, insert_children
from app.store.projects import lock_project, require_room
from app.store.tables import Moment, artifacts, jobs, now, projects

MOST_DEATHS = 3
MOST_INTERRUPTIONS = 10
_DIED = {
    "code": "worker_died",
    "message": f"This job killed its worker {MOST_DEATHS} times, perhaps for lack of memory. Try a smaller model.",
}
_INTERRUPTED = {
    "code": "interrupted",
    "message": f"This job lost its worker or its storage {MOST_INTERRUPTIONS} times. The workers' logs say why.",
}

_IS_LEASED = jobs.c.lease.is_not(None)
_IS_EXPIRED = jobs.c.lease_expires_at < Clock()
_EXPIRY = Clock() + sa.bindparam("seconds", type_=sa.Double)
_FIRST = sa.select(jobs.c.id).where(IS_QUEUED).order_by(jobs.c.turn, jobs.c.id).limit(1)
_N_RUNNING = sa.select(sa.func.count()).where(jobs.c.project == projects.c.name, _IS_LEASED)
_NEEDIEST = (
    sa.select(projects.c.name)
    .where(_FIRST.where(jobs.c.project == projects.c.name).scalar_subquery().is_not(None))
    .order_by(_N_RUNNING.scalar_subquery(), projects.c.served_at)
    .limit(1)
)
_SERVE = projects.update().where(projects.c.name == sa.bindparam("chosen")).values(served_at=Clock())
_CLAIM = (
    jobs.update()
    .where(jobs.c.id == _FIRST.where(jobs.c.project == sa.bindparam("chosen")).correlate(None).scalar_subquery())
    .values(
        status="running",
        turn=RESUMED,
        lease_expires_at=_EXPIRY,
        started_at=sa.func.coalesce(jobs.c.started_at, sa.bindparam("now", type_=Moment)),
    )
    .returning(jobs)
)
_IS_HELD = (jobs.c.id == sa.bindparam("job"), jobs.c.lease == sa.bindparam("token"))
_UPDATE = jobs.update().where(*_IS_HELD).returning(jobs.c.parent_id)
_RENEW = _UPDATE.values(lease_expires_at=_EXPIRY)
_LEASES = sa.select(jobs.c.id, jobs.c.lease, jobs.c.project).where(_IS_LEASED)
_RELEASED = {"lease": None, "lease_expires_at": None, "stage": None}


class Lease(NamedTuple):
    job: str
    token: str
    project: str

    @classmethod
    def of(cls, job: Job) -> "Lease":
        return cls(job.id, job.lease, job.project)


@dataclass(frozen=True)
class Leases:
    database: Database
    settings: Settings

    def any_queued(self) -> bool:
        return self.database.row(_NEEDIEST) is not None

    def claim(self) -> Job | None:
        """The next job of the project that has the fewest running, and of those the one served longest ago."""
        while project := self.database.row(_NEEDIEST):
            values = {"now": now(), "lease": secrets.token_hex(8), "seconds": self.settings.lease_seconds}
            with self.database.transaction() as connection:
                # This also takes the project's lock.
                connection.execute(_SERVE, {"chosen": project.name})
                if job := connection.execute(_CLAIM, {**values, "chosen": project.name}).first():
                    return job
        return None

    def held_among(self, leases: Collection[Lease]) -> set[Lease]:
        found = self.database.rows(_LEASES.where(jobs.c.id.in_([lease.job for lease in leases]))) if leases else []
        return {Lease.of(job) for job in found}.intersection(leases)

    def renew(self, lease: Lease, **values: Any) -> bool:
        """False if the lease is lost. `values` may give `progress` and `stage`."""
        values |= {"job": lease.job, "token": lease.token, "seconds": self.settings.lease_seconds}
        with self.database.transaction() as connection:
            return connection.execute(_RENEW, values).first() is not None

    def succeed(
        self, lease: Lease, artifact_rows: Sequence[Mapping[str, Any]], *, drops_children: bool = False, **values: Any
    ) -> bool:
        """The status and the results commit together."""
        size = sum(row["size_bytes"] for row in artifact_rows)
        with self.database.transaction() as connection:
            stored_bytes = lock_project(connection, lease.project, size)
            if drops_children:
                stored_bytes = delete_jobs(connection, lease.project, jobs.c.parent_id == lease.job)
            if not _end(connection, lease, status="succeeded", progress=1, **values):
                connection.rollback()
                return False
            if artifact_rows:
                require_room(stored_bytes, self.settings.max_storage_bytes)
                adopt(connection, [row["storage_key"] for row in artifact_rows if row["storage_key"]])
                connection.execute(artifacts.insert(), artifact_rows)
            return True

    def fail(self, lease: Lease, code: str, message: str) -> None:
        with self.database.transaction() as connection:
            lock_project(connection, lease.project)
            _end(connection, lease, status="failed", error={"code": code, "message": message})

    def fan_out(self, lease: Lease, children: Sequence[NewJob]) -> None:
        """The job stays running, with no worker, until its last child ends."""
        counts = {"n_children": len(children), "n_unfinished_children": len(children)}
        status = "running" if children else "queued"
        with self.database.transaction() as connection:
            lock_project(connection, lease.project)
            if _update(connection, lease, status=status, **counts, **_RELEASED):
                insert_children(connection, lease.project, children)

    def hand_back(self, lease: Lease) -> None:
        """Queue the job again, through no fault of its own."""
        with self.database.transaction() as connection:
            lock_project(connection, lease.project)
            _requeue(connection, lease)

    def record_death(self, lease: Lease) -> None:
        """The process died while running this job."""
        self._retry(lease, jobs.c.deaths, MOST_DEATHS, _DIED)

    def record_interruption(self, lease: Lease, *only_if: sa.ColumnElement[bool]) -> None:
        """The job is seldom to blame, so it gets more tries, but one that takes its machine down must end too."""
        self._retry(lease, jobs.c.interruptions, MOST_INTERRUPTIONS, _INTERRUPTED, *only_if)

    def requeue_expired(self) -> list[Lease]:
        expired = [Lease.of(job) for job in self.database.rows(_LEASES.where(_IS_EXPIRED))]
        for lease in expired:
            self.record_interruption(lease, _IS_EXPIRED)
        return expired

    def _retry(
        self, lease: Lease, count: sa.Column[int], most: int, error: dict[str, str], *only_if: sa.ColumnElement[bool]
    ) -> None:
        counted = jobs.update().where(*_IS_HELD, *only_if).values({count: count + 1}).returning(count)
        with self.database.transaction() as connection:
            lock_project(connection, lease.project)
            total = connection.scalar(counted, {"job": lease.job, "token": lease.token})
            if total is not None and total < most:
                _requeue(connection, lease)
            elif total is not None:
                _end(connection, lease, status="failed", error=error)


def _update(connection: sa.Connection, held: Lease, /, **values: Any) -> Job | None:
    return connection.execute(_UPDATE, {"job": held.job, "token": held.token, **values}).first()


def _requeue(connection: sa.Connection, lease: Lease) -> None:
    # A job that is combining keeps what its children have done.
    is_combining = jobs.c.n_children.is_not(None)
    requeue = _UPDATE.values(
        progress=sa.case((is_combining, jobs.c.progress), else_=0),
        started_at=sa.case((is_combining, jobs.c.started_at)),
    )
    connection.execute(requeue, {"job": lease.job, "token": lease.token, "status": "queued", **_RELEASED})


def _end(connection: sa.Connection, lease: Lease, **values: Any) -> bool:
    held = _update(connection, lease, finished_at=now(), **_RELEASED, **values)
    if held:
        child_ended(connection, held.parent_id)
    return held is not None
