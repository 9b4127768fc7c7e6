"""A text file's bytes, as UTF-8."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import chardet

from app.intake.table import Reading
from core.errors import InputError

_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_OTHERS = {"utf-16": "UTF-16", "utf-16-le": "UTF-16", "utf-16-be": "UTF-16", "cp1252": "Windows-1252"}
_BLOCK, _SAMPLE_BYTES = 2**18, 2**15


def blocks_of(path: Path, size: int = _BLOCK) -> Iterator[bytes]:
    """Each ends with a line."""
    with path.open("rb") as file:
        while block := file.read(size):
            yield block + file.readline()


def as_utf8(path: Path, reading: Reading) -> Path:
    """The file itself, or a copy beside it in UTF-8."""
    encoding = reading.options.encoding or _encoding(path)
    if not reading.options.encoding:
        if encoding in _UTF8:
            return path
        reading.note(f"The text was read as {_OTHERS[encoding]} (option 'encoding').")
    copy = path.with_name("decoded")
    try:
        with path.open(encoding=encoding, newline="") as source, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target, _BLOCK)
    except (LookupError, UnicodeError):
        raise not_in_encoding(encoding) from None
    return copy


def not_in_encoding(encoding: str) -> InputError:
    message = f"Not all of the file is text in the encoding '{encoding}'. Set the option 'encoding', or save it again."
    return InputError(message, field="options/encoding")


def _encoding(path: Path) -> str:
    # Plain ASCII says nothing about the rest, and the first accent may come after a million rows.
    blocks = blocks_of(path, _SAMPLE_BYTES)
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    found = chardet.detect(sample, max_bytes=len(sample) + 1, compat_names=False, include_encodings=[*_UTF8, *_OTHERS])
    if found["encoding"] is None:
        message = "The file is in no known format, nor text in UTF-8, UTF-16 or Windows-1252."
        raise InputError(f"{message} If it is text, set the option 'encoding'.", field="options/encoding")
    return found["encoding"]
