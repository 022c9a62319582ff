"""From a path to its bytes, through any compression."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from xopen import xopen

from qlstm_jax.data import limits
from qlstm_jax.data.wording import some
from qlstm_jax.errors import InputError

_CHUNK = 2**22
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
    """The whole content of a file within the limits, which for a ``table`` include its rows."""
    content = io.BytesIO()
    with open_bytes(path) as stream:
        limits.check(path, path.stat().st_size, limits.FILE_BYTES, "bytes")
        while chunk := stream.read(_CHUNK):
            content.write(chunk)
            limits.check(path, content.tell(), limits.FILE_BYTES, "bytes, uncompressed")
    data = content.getvalue()
    if data[257:263] in (b"ustar\x00", b"ustar "):
        raise InputError(f"{path} is a tar archive; unpack it and name a file or folder in it")
    if table and not data.startswith(BINARY):
        document = _JSON_DOCUMENT.match(data)
        mark = document[1] if document else b"\n" if b"\n" in data else b"\r"  # one in each row
        limits.check(path, data.count(mark) if mark else 0, limits.ROWS, "rows")
    return data
