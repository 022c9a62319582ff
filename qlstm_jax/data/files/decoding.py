"""From bytes to text.

chardet chooses among UTF-8, UTF-16, UTF-32 and the usual code pages, and all line ends are read.
A word or two may fit several code pages, so a note shows some as they were read. ``--encoding`` may
name any of Python's codecs.
"""

import codecs
import io
import re
from itertools import filterfalse, islice
from typing import IO, NamedTuple

import chardet

from qlstm_jax.console import option
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables.names import Preferred
from qlstm_jax.data.wording import excerpt, some
from qlstm_jax.errors import InputError

_MARKED = ["utf-8-sig", "utf-16", "utf-32"]
_UNICODE = ["ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", *_MARKED]
_CODE_PAGES = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"]
_CODE_PAGES += ["cp866", "cp874", "cp932", "cp949", "koi8-r", "gb18030", "big5", "euc-jp"]
_PHRASE = re.compile(rb'[^\t\r\n,;"0-9]+')
_SAMPLE = 500  # phrases
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


class Text(NamedTuple):
    """A file's text, held as UTF-8, since one emoji would quadruple a string."""

    name: str
    utf8: bytes

    def open(self) -> IO[str]:
        """The text from its start, with every kind of line end read as a newline."""
        return io.TextIOWrapper(io.BytesIO(self.utf8), "utf-8")

    def from_line(self, line: int) -> "Text":
        """The text with the lines before this one left blank."""
        stream = self.open()
        blanks = "".join("\n" for _ in islice(stream, line - 1))
        return Text(self.name, (blanks + stream.read()).encode())

    @property
    def complete(self) -> bool:
        """Whether the last line has its line end."""
        return self.utf8.endswith((b"\n", b"\r"))


def decode(data: bytes, name: str, given: str | None, notes: Notes) -> Text:
    """The text in the encoding given, or else in the one that its bytes show.

    A byte-order mark outranks any given encoding, and valid UTF-8 that of a run's training file.
    """
    phrases = _telling_phrases(data)
    # UTF-16 and UTF-32 have zero bytes, and cannot be cut up before they are decoded.
    sample = data if b"\0" in data[:4096] else b" ".join(dict.fromkeys(phrases))
    found = chardet.detect(
        sample,
        max_bytes=len(data) + 1,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )
    encoding = codecs.lookup(found["encoding"] or "utf-8").name  # None is refused below
    words = list(filterfalse(bytes.isascii, b" ".join(phrases).split()))
    in_utf8 = sum(word.decode(errors="ignore").encode() == word for word in words)
    outranked = encoding in _MARKED or (encoding == "utf-8" and isinstance(given, Preferred))
    if given not in (None, "", "auto") and not outranked:
        encoding = str(given)
    elif encoding not in _UNICODE and 2 * in_utf8 >= len(words):
        encoding = "utf-8"  # to refuse its bad bytes, since a code page would garble the rest
    elif encoding not in ("ascii", "utf-8", *_MARKED):
        shown = (excerpt(word.decode(encoding, "replace")) for word in dict.fromkeys(words))
        example = "" if encoding in _UNICODE else f", as in {some(shown, 3)}"
        notes.append(
            f"not UTF-8, so read as {encoding}{example}; {option('encoding')} names another"
        )
    notes.decided["encoding"] = encoding
    return Text(name, _as_text(data, encoding, name).encode(errors="replace"))


def _telling_phrases(data: bytes) -> list[bytes]:
    """The first phrases that are not ASCII. Among a table's digits, chardet would overlook them."""
    lines = filterfalse(bytes.isascii, io.BytesIO(data))
    phrases = (found[0].strip() for line in lines for found in _PHRASE.finditer(line))
    return list(islice(filterfalse(bytes.isascii, phrases), _SAMPLE))


def _as_text(data: bytes, encoding: str, name: str) -> str:
    """The bytes decoded, if the result is text."""
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(re.split("\r\n?|\n", error.object[: error.start].decode(encoding, "replace")))
        problem = f"this is not text in {encoding}; save it as UTF-8, or give"
        if error.reason in ("unexpected end of data", "truncated data"):
            problem = "the last character is incomplete; the file is cut short, or needs"
        raise InputError(
            f"{name}, line {line}: {problem} {option('encoding')}, such as cp1252"
        ) from None
    except (LookupError, UnicodeError):
        raise InputError(
            f"{option('encoding', encoding, quoted=True)} is unknown; try utf-8 or cp1252"
        ) from None
    if len(_CONTROL.findall(head := text[:4096].rstrip("\0"))) > len(head) / 50 + 1:
        raise InputError(
            f"{name} is not text or a table in a known format; save it as CSV, JSON Lines, "
            f"Parquet or xlsx, or give its {option('encoding')}, such as utf-16-le"
        )
    return text
