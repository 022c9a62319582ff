"""CoNLL's forms, with a line for each word, as a table."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.files import delimited
from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError

WORD = names.ranked("form word words token tokens", "text")
TAG = names.ranked("upos tag tags label labels ner", "pos")

_CONLLU = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(r"# *([\w.-]+ *= |new(doc|par)\b)")
_SPACES = re.compile(r"[ \t]+")
_TYPED_WORD = re.compile(r"[\S\xa0\u2007\u202f]+")

Rows = dict[int, list[str]]
"""The fields of each line, by its number."""


def words_of(sentence: str) -> list[str]:
    """Cut at its spaces. As in a training file, a no-break space is part of a word."""
    return _TYPED_WORD.findall(sentence)


def read_lines(text: Text, notes: Notes, tags: Iterable[str] | None) -> tuple[Table, list[int]]:
    """The words' lines, and each one's sentence.

    ``tags`` are a run's, if it is to predict. The text may then be a sentence a line.
    """
    lines = [line.lstrip("\ufeff").strip(" \t\n") for line in text.open()]
    plain = [n for n, x in enumerate(lines, 1) if x and not x.startswith(("#", "-DOCSTART-"))]
    if not plain:
        raise InputError(f"{text.name} holds no words; check that it is the right file")
    tabs = 2 * sum("\t" in lines[n - 1] for n in plain) >= len(plain)
    fields = {n: _fields(line, tabs) for n, line in enumerate(lines, 1)}
    if all(_is_quoted(fields[n][-1]) for n in plain):  # as R and spreadsheets write
        stripped = Text(text.name, "\n".join(lines).encode())
        grid = delimited.split(stripped, "\t" if tabs else " ", notes, prose=False, listed=False)
        fields |= zip(grid.lines, grid.rows, strict=True)

    width, usual = Counter(len(fields[n]) for n in plain).most_common(1)[0]
    if tags is not None and not tabs and width > 1:
        # A full stop may be a tag, but it also ends a sentence.
        signs = {"_", *(name for name in tags if any(map(str.isalnum, name)))}
        tagged = sum(not signs.isdisjoint(fields[n][1:]) for n in plain)
        if usual < 0.8 * len(plain) or 2 * tagged < len(plain):
            notes.append(f"{text.name}: read each line as a sentence, with spaces between words")
            words = [(n, word) for n, line in enumerate(lines, 1) for word in words_of(line)]
            frame = pd.DataFrame({0: [word for _, word in words]}, [n for n, _ in words])
            return Table(text.name, frame.rename_axis("line"), [[]], notes), [n for n, _ in words]
    conllu = width == len(_CONLLU) and bool(_CONLLU_ID.fullmatch(fields[plain[0]][0]))

    rows, sentences, sentence, left_out = Rows(), list[int](), 0, Counter[str]()
    for number, line in enumerate(lines, 1):
        row, begun = fields[number], sentences[-1:] == [sentence]
        remark = not begun and len(row) != width and line.startswith(("# ", "##"))
        if not line or line.startswith("-DOCSTART-"):
            sentence += 1
        elif remark or _METADATA.match(line) or (conllu and line.startswith("#")):
            left_out["comment"] += 1
        elif len(row) != width:
            raise InputError(
                f"{text.name}, line {number}: {excerpt(line)} has {count(len(row), 'column')}, "
                f"but most lines have {width}; give each word a line of {width}, with "
                f"{'a tab' if tabs else 'spaces'} between them. A word that holds a space needs "
                "tabs"
            )
        elif conllu and not _CONLLU_ID.fullmatch(row[0]):
            raise InputError(
                f"{text.name}, line {number}: {excerpt(row[0])} is not a word's number; correct it"
            )
        elif conllu and not row[0].isdecimal():
            left_out["multiword token" if "-" in row[0] else "empty node"] += 1
        else:
            sentence += conllu and int(row[0]) == 1
            rows[number] = row
            sentences.append(sentence)
    if left_out:
        notes.append(f"{text.name}: skipped {', '.join(count(n, x) for x, n in left_out.items())}")
    notes.decided["format"] = "CoNLL-U" if conllu else "a word a line"
    headers: list[list[str]] = [[name] for name in _CONLLU] if conllu else [[]] * width
    if rows and not conllu and _is_header(rows[first := min(rows)]):
        headers, sentences = [[name] for name in rows.pop(first)], sentences[1:]
    if not rows:
        raise InputError(f"{text.name} holds no words; check it, and {option('encoding')}")
    frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="line"), dtype=object)
    return Table(text.name, frame, headers, notes), sentences


def _fields(line: str, tabs: bool) -> list[str]:
    return [field.strip(" ") for field in line.split("\t")] if tabs else _SPACES.split(line)


def _is_quoted(field: str) -> bool:
    return len(field) > 2 and field[0] == field[-1] == '"'


def _is_header(row: list[str]) -> bool:
    keys = set(map(names.key, row))
    return all(keys & frozenset().union(*role) for role in (WORD, TAG))
