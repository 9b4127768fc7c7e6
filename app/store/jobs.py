"""Jobs as a client sees them: submitted, read, cancelled and deleted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa

from app.errors import ConflictError, NotFoundError, TooManyError
from app.settings import Settings
from app.store.database import Database
from app.store.files import Files, release
from app.store.projects import lock_project, require_room
from app.store.tables import artifacts, job_datasets, job_fits, job_labels, jobs, new_ids, now

Job: TypeAlias = sa.Row[Any]
IS_QUEUED = jobs.c.status == sa.literal_column("'queued'")
RESUMED = -1
"""A job's turn once it has been claimed: if it is queued again, it goes ahead of its project's others."""

_EXPIRED_AT_ONCE = 200
_IS_UNFINISHED = jobs.c.finished_at.is_(None)
_IN_PROJECT = jobs.c.project == sa.bindparam("project")
_FIND = sa.select(jobs).where(jobs.c.id == sa.bindparam("id"))
_SAME_KEY = sa.select(jobs).where(_IN_PROJECT, jobs.c.idempotency_key == sa.bindparam("key"))
_ENDED_AMONG = sa.select(jobs).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)), ~_IS_UNFINISHED)
_FRONT = sa.select(sa.func.coalesce(sa.func.min(jobs.c.turn), 0)).where(_IN_PROJECT, IS_QUEUED, jobs.c.turn > RESUMED)
_QUEUE = sa.select(
    _FRONT.scalar_subquery(),
    sa.select(sa.func.coalesce(sa.func.max(jobs.c.turn), 0))
    .where(_IN_PROJECT, _IS_UNFINISHED, jobs.c.submitter == sa.bindparam("submitter"))
    .scalar_subquery(),
    sa.select(sa.func.count()).where(_IN_PROJECT, _IS_UNFINISHED, jobs.c.submitter.is_not(None)).scalar_subquery(),
)
_INSERTS = [table.insert() for table in (jobs, job_datasets, job_fits, job_labels)]
_LEFT = jobs.c.n_unfinished_children - 1
_COUNT_OFF = (
    jobs.update()
    .where(jobs.c.id == sa.bindparam("parent"), jobs.c.status == "running", jobs.c.n_unfinished_children > 0)
    .values(
        n_unfinished_children=_LEFT,
        status=sa.case((_LEFT == 0, "queued"), else_="running"),
        progress=(jobs.c.n_children - _LEFT) / (jobs.c.n_children + 1.0),
    )
)


@dataclass(frozen=True)
class NewJob:
    type: str
    kind: str
    request: Mapping[str, Any]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    dataset_ids: Sequence[str] = ()
    """The main one first. They cannot be deleted while the job exists."""
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    parent_id: str | None = None
    idempotency_key: str | None = None
    request_hash: str | None = None
    expires_at: datetime | None = None
    submitter: str | None = None
    """The id of the key that asked. Only such jobs count against a project's limits."""


def _insert(connection: sa.Connection, project: str, new: Sequence[NewJob], after_turn: int) -> list[str]:
    ids = new_ids([job.type for job in new])
    fresh = {"project": project, "status": "queued", "progress": 0, "deaths": 0, "interruptions": 0}
    rows: list[dict[str, Any]] = []
    uses, fits, labels = [], [], []
    for turn, (job_id, job) in enumerate(zip(ids, new, strict=True), after_turn + 1):
        given = {name: value for name, value in vars(job).items() if name != "dataset_ids"}
        main = next(iter(job.dataset_ids), None)
        rows.append({**given, **fresh, "id": job_id, "turn": turn, "dataset_id": main, "created_at": now()})
        uses += [{"job_id": job_id, "dataset_id": each} for each in set(job.dataset_ids)]
        fits += [{"job_id": job_id, "fit_id": each} for each in set(job.request.get("fit_ids", ()))]
        labels += [{"job_id": job_id, "project": project, "key": key, "value": job.labels[key]} for key in job.labels]
    for insert, values in zip(_INSERTS, (rows, uses, fits, labels), strict=True):
        if values:
            connection.execute(insert, values)
    return ids


def insert_children(connection: sa.Connection, project: str, children: Sequence[NewJob]) -> None:
    """They take a turn each from the front of the queue, so they alternate with the project's other work."""
    _insert(connection, project, children, connection.execute(_FRONT, {"project": project}).scalar_one())


def _family(roots: sa.ColumnElement[bool], *through: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """The ids of `roots` and of their descendants, as far as `through` holds."""
    family = sa.select(jobs.c.id).where(roots, *through).cte(recursive=True, nesting=True)
    family = family.union(sa.select(jobs.c.id).where(jobs.c.parent_id == family.c.id, *through))
    return sa.select(family.c.id)


def delete_jobs(connection: sa.Connection, project: str, which: sa.ColumnElement[bool]) -> int:
    """With their descendants. Their files are released. Answers the bytes that the project still stores."""
    owned = artifacts.c.job_id.in_(_family(which))
    stored = connection.execute(sa.select(artifacts.c.size_bytes, artifacts.c.storage_key).where(owned)).all()
    release(connection, [each.storage_key for each in stored if each.storage_key])
    stored_bytes = lock_project(connection, project, -sum(each.size_bytes for each in stored))
    connection.execute(jobs.delete().where(which))
    return stored_bytes


def child_ended(connection: sa.Connection, parent_id: str | None) -> None:
    """Count a child off. The last one queues its parent again, to combine their results."""
    if parent_id is not None:
        connection.execute(_COUNT_OFF, {"parent": parent_id})


def _cancel(connection: sa.Connection, job: Job) -> None:
    lock_project(connection, job.project)
    unfinished = jobs.c.id.in_(_family(jobs.c.id == job.id, _IS_UNFINISHED))
    ended = {"status": "cancelled", "lease": None, "lease_expires_at": None, "stage": None, "finished_at": now()}
    if connection.execute(jobs.update().where(unfinished).values(ended).returning(jobs.c.id)).all():
        child_ended(connection, job.parent_id)


@dataclass(frozen=True)
class Jobs:
    database: Database
    files: Files
    settings: Settings

    def submit(self, project: str, job: NewJob) -> Job:
        """The new job, or the earlier one with the same idempotency key."""
        try:
            with self.database.transaction() as connection:
                stored_bytes = lock_project(connection, project)
                same = {"project": project, "key": job.idempotency_key}
                earlier = connection.execute(_SAME_KEY, same).first() if job.idempotency_key else None
                stored = earlier or self._admit(connection, project, job, stored_bytes)
        except sa.exc.IntegrityError:
            raise NotFoundError("A dataset or fit that this request needs has just been deleted.") from None
        if stored.request_hash != job.request_hash:
            message = "This Idempotency-Key came with a different request before."
            raise ConflictError(message, code="idempotency_conflict")
        return stored

    def _admit(self, connection: sa.Connection, project: str, job: NewJob, stored_bytes: int) -> Job:
        """A job's turn follows its submitter's last, or the front of the queue, so that a project's keys alternate."""
        front, own_last, n_unfinished = connection.execute(
            _QUEUE, {"project": project, "submitter": job.submitter}
        ).one()
        if job.submitter is not None:
            require_room(stored_bytes + 1, self.settings.max_storage_bytes)
            if n_unfinished >= self.settings.max_queued_jobs:
                message = (
                    f"This project has {n_unfinished:,} unfinished jobs, which is its limit. Wait, or cancel some."
                )
                raise TooManyError(message, code="queue_full", headers={"Retry-After": "5"})
        [job_id] = _insert(connection, project, [job], max(front, own_last))
        return connection.execute(_FIND, {"id": job_id}).one()

    def find(self, job_id: str) -> Job | None:
        return self.database.row(_FIND, id=job_id) if job_id.isidentifier() else None

    def get(self, project: str, job_type: str, job_id: str) -> Job:
        job = self.find(job_id)
        if (
            job is None
            or (job.project, job.type) != (project, job_type)
            or (job.expires_at and job.expires_at <= now())
        ):
            raise NotFoundError(f"There is no {job_type} '{job_id}'.")
        return job

    def ended_among(self, ids: Collection[str]) -> list[Job]:
        return self.database.rows(_ENDED_AMONG, ids=list(ids))

    def children(self, parent_id: str) -> list[Job]:
        return self.database.rows(sa.select(jobs).where(jobs.c.parent_id == parent_id).order_by(jobs.c.id))

    def page(
        self,
        project: str,
        job_type: str,
        before: str | None,
        limit: int,
        labels: Mapping[str, str],
        fit_id: str | None = None,
        **equal: str | None,
    ) -> list[Job]:
        """Newest first. `equal` filters on columns; None means any. `fit_id` picks the analyses of one fit."""
        query = sa.select(jobs).where(
            jobs.c.project == project,
            jobs.c.type == job_type,
            sa.or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > now()),
            *(jobs.c[name] == value for name, value in equal.items() if value is not None),
        )
        links = [(job_labels.alias(), {"project": project, "key": key, "value": labels[key]}) for key in labels]
        links += [] if fit_id is None else [(job_fits.alias(), {"fit_id": fit_id})]
        position: sa.ColumnElement[str] = jobs.c.id
        for link, wanted in links:
            query = query.join(link, link.c.job_id == jobs.c.id).where(
                *(link.c[name] == wanted[name] for name in wanted)
            )
            # Ordering by the link's copy of the id lets the link's index lead.
            position = link.c.job_id
        query = query.where(position < before) if before else query
        return self.database.rows(query.order_by(position.desc()).limit(limit))

    def cancel(self, job: Job) -> None:
        """It ends at once, with its children. Their workers lose their leases, and stop."""
        with self.database.transaction() as connection:
            _cancel(connection, job)

    def delete(self, job: Job) -> None:
        with self.database.transaction() as connection:
            _cancel(connection, job)
            delete_jobs(connection, job.project, jobs.c.id == job.id)
        self.files.purge()

    def delete_expired(self) -> None:
        """Soonest first, and a parent before the children that share its expiry."""
        expired = sa.select(jobs.c.id, jobs.c.project, jobs.c.parent_id).where(jobs.c.expires_at <= now())
        while found := self.database.rows(expired.order_by(jobs.c.expires_at, jobs.c.id).limit(_EXPIRED_AT_ONCE)):
            for job in found:
                self.delete(job)
