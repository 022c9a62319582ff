"""From bytes to text.

UTF-8 and UTF-16 are read with or without a byte-order mark, and so are all line ends. For any other
file, chardet chooses among the usual code pages, and a note shows a word as it was read.
``--encoding`` may name any of Python's codecs.
"""

import codecs
import io
import json
import re
from itertools import islice
from typing import IO, NamedTuple

from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables.names import Preferred
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError

_CODE_PAGES = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"]
_CODE_PAGES += ["cp866", "cp874", "cp932", "cp949", "koi8-r", "gb18030", "big5", "euc-jp"]
# A lone sign or accent fits many code pages, of which Windows-1252 is much the commonest.
_WESTERN_START = 0.02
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
    encoding: str = json.detect_encoding(data)
    marked = encoding in ("utf-8-sig", "utf-16", "utf-32")
    named = not marked and given not in (None, "", "auto")
    if named and not (isinstance(given, Preferred) and _is_utf8(data)):
        encoding = str(given)
    elif encoding == "utf-8" and not _is_utf8(data):
        encoding = _code_page(data, notes)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(re.split("\r\n?|\n", data[: error.start].decode(encoding, "replace")))
        if error.reason in ("unexpected end of data", "truncated data"):
            problem = "the last character is incomplete; the file is cut short, or needs"
        else:
            problem = f"this is not text in {encoding}; save it as UTF-8, or give"
        raise InputError(f"{name}, line {line}: {problem} --encoding, such as cp1252") from None
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {given!r} is unknown; try utf-8 or cp1252") from None
    if len(_CONTROL.findall(head := text[:4096].rstrip("\0"))) > len(head) / 50 + 1:
        raise InputError(
            f"{name} is not text or a table in a known format; save it as CSV, JSON Lines, "
            "Parquet or xlsx, or give its --encoding, such as utf-16-le"
        )
    if encoding.endswith(("-le", "-be")) and not named:
        notes.append(f"read as {encoding}; --encoding names another")
    notes.decided["encoding"] = encoding
    return Text(name, text.encode(errors="replace"))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _code_page(data: bytes, notes: Notes) -> str:
    """The library's choice, from the words that are not ASCII, which a table's digits would drown.

    Where most of those words are UTF-8, the file is damaged UTF-8.
    """
    import chardet

    lines = islice((line for line in io.BytesIO(data) if not line.isascii()), 2000)
    words = [word for word in re.split(rb'[\s,;"]', b"".join(lines)) if not word.isascii()]
    if 2 * sum(map(_is_utf8, words)) >= len(words):
        return "utf-8"
    sample = b"".join(word + b",\n" for word in dict.fromkeys(words))
    found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES)
    odds = {codecs.lookup(x["encoding"] or "cp1252").name: x["confidence"] for x in found}
    odds["cp1252"] = odds.get("cp1252", 0) + _WESTERN_START
    encoding = max(odds, key=odds.__getitem__)
    example = excerpt(words[0].decode(encoding, "replace"))
    notes.append(f"not UTF-8, so read as {encoding}, as in {example}; --encoding names another")
    return encoding
