"""A client for the service that is running, or for a temporary one."""

import os
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from app.settings import Settings, read_settings

_START_SECONDS = 180
# The local service speaks plain HTTP, and loading certificates would take longer than a small fit.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _client(url: str, key: str, *, is_local: bool = True) -> httpx.Client:
    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"},
        timeout=httpx.Timeout(10, read=None, write=None),
        trust_env=not is_local,
        verify=_NO_CERTIFICATES if is_local else True,
    )


def _running_at(settings: Settings) -> str | None:
    try:
        url = settings.address_file.read_text()
        return url if httpx.get(f"{url}/healthz", trust_env=False, verify=_NO_CERTIFICATES).is_success else None
    except (FileNotFoundError, httpx.TransportError):
        return None


@contextmanager
def connect(url: str | None) -> Iterator[httpx.Client]:
    settings = read_settings()
    if address := url or _running_at(settings):
        own_key = os.environ.get("FITWRIGHT_KEY") if url and not settings.admin_key else None
        with _client(address, own_key or settings.resolve_admin_key(), is_local=url is None) as client:
            yield client
    else:
        with tempfile.TemporaryDirectory(prefix="fitwright-") as folder, temporary_service(Path(folder)) as client:
            yield client


@contextmanager
def temporary_service(folder: Path, n_workers: int = 1) -> Iterator[httpx.Client]:
    """An embedded service of its own in `folder`, whatever the settings say."""
    environment = {
        name: value for name, value in os.environ.items() if not name.endswith("_URL") or "FITWRIGHT" not in name
    }
    command = [sys.executable, "-P", "-m", "app", "serve", "--port", "0", "--workers", str(n_workers)]
    environment = {"FITWRIGHT_LOG_LEVEL": "WARNING", **environment, "FITWRIGHT_DATA_DIR": str(folder)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)  # noqa: S603
    try:
        settings, deadline = Settings(data_dir=folder), time.monotonic() + _START_SECONDS
        while (url := _running_at(settings)) is None:
            if process.poll() is not None or time.monotonic() > deadline:
                raise httpx.ConnectError("the temporary service did not start")
            time.sleep(0.02)
        with _client(url, settings.resolve_admin_key()) as client:
            yield client
    finally:
        process.terminate()
        process.wait()
