"""One long text, for ``lm``.

A text file keeps its lines, indents and punctuation. Accents are composed (NFC), no-break and other
typographic spaces become plain ones, and spaces at the end of a line are dropped. A table gives its
text column, cleaned as for ``classify`` and joined by newlines. A file counts as a table if it is
called ``.csv``, ``.tsv`` or ``.json(l)``, if its first line is a JSON record or a header that names
a text column, or if you give ``--text-column`` or ``--separator``. ``--separator none`` reads any
file as running text, and keeps all its spaces.
"""

import re
import unicodedata
from dataclasses import dataclass

from qlstm_jax.console import option
from qlstm_jax.data.datasets.base import Dataset, digest
from qlstm_jax.data.files import delimited
from qlstm_jax.data.files.decoding import decode
from qlstm_jax.data.files.opening import BINARY, read_bytes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source, as_path, is_file
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.columns import find_text
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.text.cleaning import clean
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.lm.settings import LMSettings

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson"}
_FEWEST_CHARACTERS = 20
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f]")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Corpus(Dataset):
    """The text in Unicode form NFC, with newlines as line ends and none at its end."""

    text: str

    def describe(self) -> dict[str, object]:
        return {
            "rows": self.text.count("\n") + 1,
            "digest": self.digest,
            "characters": len(self.text),
            "alphabet": len(set(self.text)),
        }


def load_corpus(source: Source, settings: LMSettings, *, training: bool) -> Corpus:
    notes = Notes()
    if (text := _plain_text(source, settings, notes)) is not None:
        name, chosen = str(source), {}
    else:
        table = read_table(source, settings, "text_column")
        table.use(text_column=(column := find_text(table)))
        table.clean(column, lambda x: "\n".join(map(clean, re.split("[\r\n]+", x))).strip())
        table.drop([not cell for cell in table.cells(column)], "with no text")
        table.notes[:0] = notes
        name, chosen, notes = table.name, table.used, table.notes
        text = "\n".join(table.cells(column))
    if len(text.strip()) < (_FEWEST_CHARACTERS if training else 2):
        raise InputError(f"{name}: too little text ({len(text)} characters); give a longer one")
    return Corpus(text=text, digest=digest([text]), notes=notes, columns=chosen)


def _plain_text(source: Source, settings: LMSettings, notes: Notes) -> str | None:
    """The content of a text file; None for a table."""
    if not is_file(source):
        return None
    path = as_path(source)
    forced = settings.separator == "none"
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    asked = settings.text_column and not isinstance(settings.text_column, names.Preferred)
    if not forced and (
        asked or settings.separator or settings.header_line or suffixes & _TABLE_SUFFIXES
    ):
        return None
    data = read_bytes(path)
    if data.startswith(BINARY):
        return None
    text = decode(data, str(path), settings.encoding, notes)
    usual = {*names.TEXT[0], names.key(settings.text_column or "text")}
    headed = usual.intersection(delimited.heading(text))
    if not forced and (headed or re.match(r'\{"[^"]*" ?:', text.open().readline(500))):
        notes[:] = [
            "read as a table, by its first line; for running text give "
            f"{option('separator', 'none')}"
        ]
        return None
    notes.decided["format"] = "running text"
    written = text.open().read().rstrip("\n")
    composed = unicodedata.normalize("NFC", written)
    if composed != written:
        notes.append(f"joined {len(written) - len(composed):,} accents to their letters")
    if forced:
        return composed
    lines = _ODD_SPACE.sub(" ", composed).split("\n")
    plain = "\n".join(line.rstrip(" \t") for line in lines).rstrip("\n")
    if plain != composed:
        notes.append(
            "made no-break spaces plain, and dropped any spaces at the ends of lines; "
            f"{option('separator', 'none')} keeps them"
        )
    return plain
