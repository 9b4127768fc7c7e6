"""The commands that work on the database itself: keys, backup and restore."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.errors import RefusalError
from app.service import Service
from app.settings import Settings, read_settings
from app.store import backup
from app.store.keys import PROJECT_NAME, Scope
from app.text import printable


@contextmanager
def opened_service(settings: Settings | None = None, *, migrate: bool = True) -> Iterator[Service]:
    """A refusal or a file error inside ends the command with its message."""
    try:
        service = Service(settings or read_settings())
        if migrate:
            service.database.migrate()
        yield service
    except (RefusalError, OSError) as error:
        sys.exit(f"Error: {error}")


def create_key(project: str, scope: Scope, name: str | None) -> None:
    if not re.fullmatch(PROJECT_NAME, project):
        sys.exit("Error: A project's name has up to 64 letters, digits, spaces, dots, hyphens and underscores.")
    with opened_service() as service:
        key, secret = service.keys.create(project, scope, name)
    print(f"{key.id} has the scope '{scope}' in the project '{project}'. Keep its key:", file=sys.stderr)
    print(secret)


def list_keys(project: str | None) -> None:
    with opened_service() as service:
        for key in service.keys.page(project):
            print(key.id, key.project, key.scope, f"{key.created_at:%Y-%m-%d}", printable(key.name or ""), sep="\t")


def revoke_key(key_id: str) -> None:
    with opened_service() as service:
        service.keys.revoke(None, key_id)


def back_up(archive: Path) -> None:
    with opened_service(migrate=False) as service:
        print(f"Wrote {archive}. {backup.write(service.database, service.storage, archive)}")


def restore(archive: Path) -> None:
    with opened_service(migrate=False) as service:
        print(f"Restored. {backup.restore(service.database, service.storage, archive)}")
