from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.errors import NotFoundError
from app.store.census import take_census
from app.store.jobs import NewJob
from app.store.leases import MOST_INTERRUPTIONS, Lease, Leases
from app.store.tables import metadata, now


def submit(store, project="project", **fields):
    return store.jobs.submit(project, NewJob("fit", "regression", {}, **fields))


def expiring(store):
    return Leases(store.database, store.settings.model_copy(update={"lease_seconds": -1}))


def fan_out(store, n_children):
    lease = claim(store.leases)
    store.leases.fan_out(lease, [NewJob("chunk", "part", {}, parent_id=lease.job)] * n_children)


def claim(leases):
    job = leases.claim()
    return job and Lease.of(job)


def test_migrations_give_the_declared_tables(store):
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_each_job_is_claimed_once(store):
    ids = [submit(store).id for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        claimed = pool.map(lambda _: [lease.job for lease in iter(lambda: claim(store.leases), None)], range(4))
    assert sorted(job for jobs in claimed for job in jobs) == ids


def test_a_lost_lease_cannot_write(store):
    job = submit(store)
    stale = claim(expiring(store))
    store.leases.requeue_expired()
    assert store.leases.succeed(claim(store.leases), [], result={"by": "second"})
    assert not store.leases.succeed(stale, [], result={"by": "first"})
    assert store.jobs.find(job.id).result == {"by": "second"}


def test_the_third_death_fails_a_job(store):
    job = submit(store)
    for expected in ("queued", "queued", "failed"):
        store.leases.record_death(claim(store.leases))
        assert store.jobs.find(job.id).status == expected


def test_the_last_child_queues_its_parent(store):
    parent = submit(store)
    fan_out(store, 2)
    store.leases.fail(claim(store.leases), "code", "message")
    last = claim(store.leases)
    assert store.leases.claim() is None
    store.leases.succeed(last, [])
    assert store.leases.claim().id == parent.id


def test_combining_frees_the_parts_but_only_with_the_lease(store):
    parent = submit(store)
    fan_out(store, 1)
    child = claim(store.leases)
    with store.artifacts.staged(child.job, {"part": bytes(100)}) as rows:
        store.leases.succeed(child, rows)
    lease = claim(store.leases)
    assert not store.leases.succeed(lease._replace(token="stale"), [], drops_children=True)
    assert take_census(store.database).stored_bytes == 100
    assert store.leases.succeed(lease, [], drops_children=True)
    assert (store.jobs.children(parent.id), take_census(store.database).stored_bytes) == ([], 0)


def test_cancelling_ends_children_and_deleting_removes_them(store):
    parent = submit(store)
    fan_out(store, 2)
    running = claim(store.leases)
    store.jobs.cancel(parent)
    assert not store.leases.renew(running)
    assert [child.status for child in store.jobs.children(parent.id)] == ["cancelled"] * 2
    store.jobs.delete(parent)
    assert store.jobs.find(running.job) is None


def test_a_job_that_keeps_losing_its_worker_ends_too(store):
    job = submit(store)
    for _ in range(MOST_INTERRUPTIONS):
        assert claim(expiring(store))
        store.leases.requeue_expired()
    assert store.jobs.find(job.id).error["code"] == "interrupted"


def test_a_renewed_lease_does_not_expire(store):
    submit(store)
    lease = claim(expiring(store))
    assert store.leases.renew(lease)
    assert (store.leases.requeue_expired(), store.leases.held_among([lease])) == ([], {lease})


def test_a_backlog_starves_no_other_project_key_or_job(store):
    submit(store, submitter="busy")
    fan_out(store, 1000)
    for _ in range(50):
        submit(store, submitter="busy")
    for _ in range(10):
        store.leases.succeed(claim(store.leases), [])
    colleague, other = submit(store, submitter="colleague"), submit(store, "other", submitter="other")
    assert claim(store.leases).job == other.id
    assert colleague.id in [claim(store.leases).job for _ in range(5)]


def test_the_project_with_fewer_running_jobs_goes_first(store):
    for project in ("slow", "slow", "quick", "quick", "quick"):
        submit(store, project)
    held = {lease.project: lease for lease in (claim(store.leases), claim(store.leases))}["quick"]
    for _ in range(2):
        store.leases.succeed(held, [])
        held = claim(store.leases)
        assert held.project == "quick"


def test_cancel_and_delete_never_deadlock_with_children_that_end(store):
    with ThreadPoolExecutor(5) as pool:
        for end in [store.jobs.cancel, store.jobs.delete] * 8:
            parent = submit(store)
            fan_out(store, 4)
            endings = [
                pool.submit(store.leases.succeed, lease, []) for lease in [claim(store.leases) for _ in range(4)]
            ]
            end(parent)
            n_ended = sum(ending.result() for ending in endings)
            statuses = [child.status for child in store.jobs.children(parent.id)]
            assert statuses.count("succeeded") == (n_ended if end == store.jobs.cancel else 0)
            assert store.leases.claim() is None


def test_an_expired_fit_is_hidden_and_then_removed(store):
    expired, kept = (submit(store, expires_at=now() + timedelta(hours=hours)) for hours in (-1, 1))
    with pytest.raises(NotFoundError):
        store.jobs.get("project", "fit", expired.id)
    assert [job.id for job in store.jobs.page("project", "fit", None, 10, {})] == [kept.id]
    store.jobs.delete_expired()
    assert [bool(store.jobs.find(job.id)) for job in (expired, kept)] == [False, True]


def test_lists_need_every_label_and_page_by_cursor(store):
    labels = [{"a": "1", "b": "2"}, {"a": "1"}, {"a": "1", "b": "2"}, {"a": "2", "b": "2"}]
    ids = [submit(store, labels=each).id for each in labels]
    for before, expected in ((None, [ids[2], ids[0]]), (ids[2], [ids[0]])):
        assert [job.id for job in store.jobs.page("project", "fit", before, 10, labels[0])] == expected
