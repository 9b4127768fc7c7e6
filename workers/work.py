"""What a handler is given, and what it may answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from app.service import Service
from app.store.jobs import Job, NewJob
from core.progress import Progress

_Loaded = TypeVar("_Loaded")
kept_for_siblings: dict[tuple[str, str], object] = {}
"""At most one entry. A process empties it when it runs out of jobs."""


@dataclass(frozen=True)
class Work:
    job: Job
    service: Service
    progress: Progress

    @property
    def children_have_ended(self) -> bool:
        """Whether this job fanned out before, and now runs again to combine."""
        return self.job.n_children is not None

    def shared(self, what: object, load: Callable[[], _Loaded]) -> _Loaded:
        """The children of one job that a process runs in a row load `what` once."""
        if self.job.parent_id is None:
            return load()
        if (key := (self.job.parent_id, repr(what))) not in kept_for_siblings:
            kept_for_siblings.clear()
            kept_for_siblings[key] = load()
        return cast(_Loaded, kept_for_siblings[key])


@dataclass(frozen=True)
class Finished:
    artifacts: Mapping[str, bytes]
    columns: Mapping[str, Any] = field(default_factory=dict)
    """To set on the job's row, such as `result`."""
    owner: str | None = None
    """The job that the artifacts belong to, if not this one."""
    drops_children: bool = False
    """Whether the children held only parts of this result, and so go."""


@dataclass(frozen=True)
class FannedOut:
    """At least one child, each with this job as its parent. No task ever waits for another."""

    children: Sequence[NewJob]
