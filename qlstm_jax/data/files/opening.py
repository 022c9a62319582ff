"""From a path to its bytes, through any compression."""

import io
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from xopen import xopen

from qlstm_jax.data import limits
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError

_CHUNK = 2**22
_KEEP_UNCHECKED = 2**28
PARQUET, FEATHER = b"PAR1\x15", b"ARROW1\0"
WORKBOOK, OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
BINARY = PARQUET, FEATHER, WORKBOOK, OLD_WORKBOOK
_JSON_DOCUMENT = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{\s*("[^"]*"\s*:)|\[\s*\[|\{\s*\n|\{[^\n]*$)'
)
_BESIDE_DATA = re.compile(r"(?i)\.|readme|licen[cs]e|_about")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed."""
    try:
        # Names often lie. Given a file without one, xopen goes by the first bytes.
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as raw:
            zipped = raw.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06"))
            with _unzip(raw, path) if zipped else xopen(raw, "rb", threads=0) as stream:
                yield stream
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        raise InputError(
            f"{path} is damaged or cut short, or needs a password ({error}); copy or unpack it"
        ) from None


def _unzip(raw: IO[bytes], path: Path) -> IO[bytes]:
    """The one data file in a zip, leaving aside what operating systems and publishers add."""
    archive = zipfile.ZipFile(raw)
    if "xl/workbook.xml" in archive.namelist():
        size = sum(member.file_size for member in archive.infolist())
        limits.check(path, size, limits.FILE_BYTES, "bytes, uncompressed")
        raw.seek(0)
        return raw
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not _BESIDE_DATA.match(PurePosixPath(name).name)]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} data files ({some(names)}); unpack it and name one "
            "file, or the folder of classes"
        )
    return archive.open(names[0])


def read_bytes(path: Path, *, table: bool = False) -> bytes:
    """The whole content of a file within the limits, which for a ``table`` include its lines."""
    with open_bytes(path) as stream:
        limits.check(path, path.stat().st_size, limits.FILE_BYTES, "bytes")
        chunks: Iterator[bytes] = iter(lambda: stream.read(_CHUNK), b"")
        kept, size = io.BytesIO(), 0
        for chunk in _check_lines(chunks, path) if table else chunks:
            size += len(chunk)
            limits.check(path, size, limits.FILE_BYTES, "bytes, uncompressed")
            # Past this size only count, so that a file over a limit costs little memory.
            if size <= _KEEP_UNCHECKED or not path.is_file():
                kept.write(chunk)
        if kept.tell() < size:
            stream.seek(kept.tell())
            shutil.copyfileobj(stream, kept)
    data = kept.getvalue()
    if data[257:263] in (b"ustar\x00", b"ustar "):
        raise InputError(f"{path} is a tar archive; unpack it and name a file or folder in it")
    return data


def _check_lines(chunks: Iterator[bytes], path: Path) -> Iterator[bytes]:
    """Pass the chunks on, but stop at too many rows or an endless one, before any is parsed."""
    first = next(chunks, b"")
    document = _JSON_DOCUMENT.match(first)
    mark = document[1] if document else b"\n" if b"\n" in first else b"\r"  # one in each row
    rows = unbroken = 0
    for chunk in chain([first], chunks):
        if mark and not first.startswith(BINARY):
            rows += chunk.count(mark)
            limits.check(path, rows, limits.ROWS, "rows")
            unbroken = 0 if mark in chunk or document else unbroken + len(chunk)
            cell = f"{path}, line {rows + 1}: a cell"
            limits.check(cell, unbroken // 4, limits.CELL_CHARACTERS, "characters", "shorten it")
        yield chunk
