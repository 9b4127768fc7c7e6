"""A multipart upload, written to a temporary folder as it arrives."""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from app.errors import StorageFullError
from app.intake.reader import CATALOG, SOURCE
from app.settings import Settings
from app.store.storage import is_disk_full
from core.errors import InputError

_FILES, _TEXTS = {"file": SOURCE, "catalog": CATALOG}, ("name", "options")
_BATCH_BYTES, _MOST_TEXT_BYTES = 2**21, 2**22


@asynccontextmanager
async def scratch_folder(settings: Settings) -> AsyncIterator[Path]:
    try:
        folder = tempfile.mkdtemp(dir=settings.folder("uploads"))
        try:
            yield Path(folder)
        finally:
            await run_in_threadpool(shutil.rmtree, folder, ignore_errors=True)
    except OSError as error:
        if is_disk_full(error):
            raise StorageFullError from None
        raise


class Upload:
    """Starlette's form would spool the file where no other process can open it, and cost a second copy."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.filename = folder, "upload"
        self._parts: dict[str, BinaryIO] = {}
        self._open = ExitStack()
        self._header, self._field, self._is_complete = [b"", b""], "", False
        self._disposition = b""

    def text(self, field: str) -> bytes:
        part = self._parts.get(field)
        return part.getvalue() if isinstance(part, BytesIO) else b""

    def sha256(self) -> str:
        with (self.folder / SOURCE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    async def receive(self, request: Request) -> None:
        boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary", b"")
        with self._open, suppress(FormParserError, ClientDisconnect):
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._add_to_header(0, data[start:end]),
                    "on_header_value": lambda data, start, end: self._add_to_header(1, data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_part,
                    "on_part_data": self._write,
                    "on_end": self._end,
                },
            )
            await _feed(parser, request)
        if not self._is_complete:
            raise InputError("The body is not a complete multipart form.")
        if "file" not in self._parts:
            raise InputError("Send the table as a file, in the field 'file'.", field="file")

    def _add_to_header(self, side: int, piece: bytes) -> None:
        self._header[side] += piece

    def _end_header(self) -> None:
        if self._header[0].lower() == b"content-disposition":
            self._disposition = self._header[1]
        self._header = [b"", b""]

    def _begin_part(self) -> None:
        about, self._disposition = parse_options_header(self._disposition)[1], b""
        field = self._field = about.get(b"name", b"").decode(errors="replace")[:100]
        if field not in (*_FILES, *_TEXTS):
            raise InputError(f"There is no field '{field}'. Send 'file', 'name' and 'options'.", field=field)
        if field in self._parts:
            raise InputError(f"The field '{field}' is sent twice. Upload one table at a time.", field=field)
        if field == "file":
            self.filename = about.get(b"filename", b"").decode(errors="replace") or self.filename
        path = self.folder / _FILES[field] if field in _FILES else None
        self._parts[field] = self._open.enter_context(path.open("wb")) if path else BytesIO()

    def _write(self, data: bytes, start: int, end: int) -> None:
        piece, part = memoryview(data)[start:end], self._parts[self._field]
        part.write(piece)
        if self._field in _TEXTS and part.tell() > _MOST_TEXT_BYTES:
            raise InputError(f"'{self._field}' is longer than {_MOST_TEXT_BYTES:,} bytes.", field=self._field)

    def _end(self) -> None:
        self._is_complete = True


async def _feed(parser: MultipartParser, request: Request) -> None:
    """One batch is parsed and written while the next arrives."""
    parsing = asyncio.ensure_future(asyncio.sleep(0, list[int]()))
    try:
        async for batch in _batches(request):
            await parsing
            parsing = asyncio.ensure_future(run_in_threadpool(list, map(parser.write, batch)))
    finally:
        await parsing


async def _batches(request: Request) -> AsyncIterator[list[bytes]]:
    """Chunks, gathered so that few trips to a thread are needed."""
    batch, size = [], 0
    async for chunk in request.stream():
        batch.append(chunk)
        if (size := size + len(chunk)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
