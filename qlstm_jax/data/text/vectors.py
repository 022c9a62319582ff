"""Pretrained word vectors: GloVe or word2vec files, text or binary. Nothing is unpickled.

A file may be compressed, and may have a header line or not. Tokens may contain spaces. A word with
no lower-case vector takes a capitalised one, and a word with neither gets zeros. The run folder
keeps its vocabulary's vectors. Export a pickled model with gensim's ``save_word2vec_format``.
"""

import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np

from qlstm_jax.console import option, user_path
from qlstm_jax.data import limits
from qlstm_jax.data.files.opening import open_bytes
from qlstm_jax.data.text import downloads
from qlstm_jax.data.wording import count
from qlstm_jax.errors import InputError

_OPTIONS = (
    "takes learned (nothing to download), the path of a GloVe or word2vec file, "
    "or a gensim name such as glove-wiki-gigaword-50"
)
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|nan|inf)")
_UNDECODED = re.compile("[\udc80-\udcff]")  # bytes that were not UTF-8
_LONGEST_LINE = 2**20
_Entry = tuple[int, str, str | bytes]  # its place, its token, and its numbers not yet parsed


def load_vectors(spec: str, tokens: list[str]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The vectors of ``tokens`` (zeros where there is none), which were found, and notes.

    ``spec`` is a file or a gensim name. The file is streamed, and only the wanted lines are parsed.
    """
    try:
        path = user_path(spec)
        return _read(path if os.path.isfile(path) else downloads.fetch(spec), tokens)  # noqa: PTH113
    except InputError as error:
        raise InputError(f"{error}. {option('embeddings')} {_OPTIONS}") from None


def _read(path: Path, tokens: list[str]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    wanted = set(tokens)
    exact: dict[str, np.ndarray] = {}
    folded: dict[str, np.ndarray] = {}
    total = repeats = 0
    for place, token, numbers in _entries(path):
        total += 1
        token = unicodedata.normalize("NFKC", token)
        if token in exact:
            repeats += 1
        elif token in wanted:
            exact[token] = _vector(numbers, path, place)
        elif (lower := token.lower()) in wanted and lower not in folded:
            folded[lower] = _vector(numbers, path, place)
    if not (known := folded | exact):
        raise InputError(f"none of the {total:,} vectors in {path} is for a word of these texts")
    zeros = np.zeros_like(next(iter(known.values())))
    notes = [
        f"{path.name}: {count(total, 'vector')} of {len(zeros)} numbers, covering {len(known):,} "
        f"of {count(len(tokens), 'word')} ({len(known) / len(tokens):.1%})"
    ]
    if cased := len(known) - len(exact):
        notes.append(f"took the vector of a capitalised spelling for {count(cased, 'word')}")
    if repeats:
        notes.append(f"skipped {count(repeats, 'vector')} for a word that already had one")
    vectors = np.stack([known.get(token, zeros) for token in tokens])
    return vectors, np.array([token in known for token in tokens]), notes


def _entries(path: Path) -> Iterator[_Entry]:
    with open_bytes(path) as stream:
        limits.check(path, path.stat().st_size, limits.VECTOR_BYTES, "bytes")
        start = stream.read(2**16)
        if start.startswith((b"\x80", b"\x93NUMPY", b"\xba\x16\x4f\x2f")):
            raise InputError(
                f"{path} is a saved model, which is never opened since it could run code; "
                "export it with save_word2vec_format, or use its .vec file"
            )
        stream.seek(0)
        if header := re.match(rb"(\d{1,10}) ([1-9]\d{0,4}) *\r?\n", start):
            size, body = int(header[2]), start[header.end() :]
            unwritten = re.search(rb"[^-+.,\deE \t\r\n]", body.partition(b" ")[2][: 4 * size])
            if unwritten and _trailing(body.partition(b"\n")[0].decode("latin-1").split()) < size:
                stream.readline()
                yield from _binary(stream, int(header[1]), size, path)
                return
        text = io.TextIOWrapper(stream, json.detect_encoding(start), "surrogateescape")
        yield from _textual(_lines(text, path), path)


def _trailing(parts: list[str]) -> int:
    """How many numbers end a line. Its first part is the token, even if that is a number."""
    return len(list(takewhile(_NUMBER.fullmatch, parts[:0:-1])))


def _lines(text: IO[str], path: Path) -> Iterator[tuple[int, str]]:
    read = 0
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE + 1), ""), start=1):
        limits.check(path, len(line), _LONGEST_LINE, "characters a line")
        limits.check(path, read := read + len(line), limits.VECTOR_BYTES, "bytes")
        if line := line.replace("\t", " ").rstrip(" \n"):
            yield number, re.sub(" +", " ", line) if "  " in line else line


def _textual(lines: Iterator[tuple[int, str]], path: Path) -> Iterator[_Entry]:
    head = list(islice(lines, 100))
    promised, size = 0, mode([_trailing(line.split(" ")) for _, line in head] or [0])
    if head and (sizes := re.fullmatch(r"(\d{1,10}) (\d{1,5})", head[0][1])):
        promised, size, head = int(sizes[1]), int(sizes[2]), head[1:]
    if not size:
        raise InputError(f"{path} holds no lines of a word and its numbers")
    seen = 0
    for number, line in chain(head, lines):
        spaces = line.count(" ")
        *words, numbers = line.split(" ", max(spaces - size + 1, 1))
        if spaces < size or (len(words) > 1 and re.fullmatch(r"-?\d\.\d{3,}", words[-1])):
            raise InputError(
                f"{path}, line {number}: {spaces} numbers where the vectors have {size}; "
                "the file is damaged or cut short"
            )
        seen += 1
        token = " ".join(words)
        if _UNDECODED.search(token):
            token = token.encode(errors="surrogateescape").decode("cp1252", "replace")
        yield number, token, numbers
    if seen < promised:
        raise _cut_short(path, seen, promised)


def _binary(stream: IO[bytes], promised: int, size: int, path: Path) -> Iterator[_Entry]:
    limits.check(path, promised * size * 4, limits.VECTOR_BYTES, "bytes")
    buffer, at = b"", 0
    for number in range(promised):
        if len(buffer) - at < 4 * size + 2**12:
            buffer, at = buffer[at:] + stream.read(_LONGEST_LINE), 0
        space = buffer.find(b" ", at)
        end = space + 1 + 4 * size
        if space < 0 or end > len(buffer):
            raise _cut_short(path, number, promised)
        yield number + 1, buffer[at:space].strip().decode(errors="replace"), buffer[space + 1 : end]
        at = end


def _vector(numbers: str | bytes, path: Path, place: int) -> np.ndarray:
    with suppress(ValueError):
        if isinstance(numbers, bytes):
            vector = np.frombuffer(numbers, "<f4")
        else:
            vector = np.array(numbers.replace(",", ".").split(" "), float)
        if (np.abs(vector) < 1e30).all():
            return vector.astype(np.float32)
    unit = "vector" if isinstance(numbers, bytes) else "line"
    raise InputError(f"{path}, {unit} {place}: a value is not a finite number; correct it")


def _cut_short(path: Path, seen: int, promised: int) -> InputError:
    return InputError(f"{path} ends after {seen:,} of {promised:,} vectors; it is cut short")
