"""Tagged sentences, for ``tag``: a line for each word, and a blank line after each sentence.

- **CoNLL-U** has ten columns. The tag is ``upos``, or another by ``--tag-column``, such as
  ``xpos``. Comments, multiword tokens (``1-2``) and empty nodes (``1.1``) are skipped.
- **Any other columns** have tabs or spaces between them, and only with tabs may a word hold a
  space. The word is the first column, or the second if the first numbers the words. The tag is the
  last, unless ``--tag-column`` gives its number. ``-DOCSTART-`` ends a sentence. ``#`` is a word,
  except in ``# name = value``, or before a sentence in a line that has other columns than a word's.
- **A table** is a DataFrame, or a CSV, JSON, Parquet or Excel file. A column called ``sentence`` or
  ``id`` names each row's sentence, and an empty cell or ``NA`` there repeats the one above. The
  others are called ``word`` or ``token``, and ``tag`` or ``label``.

A line with more or fewer columns than most is refused. A word whose tag is ``_`` or empty is read,
but not scored. A file to predict on needs no tags, and may also have a sentence on each line.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.datasets.base import Dataset, Split, digest
from qlstm_jax.data.datasets.splits import NO_SPLIT
from qlstm_jax.data.files.decoding import decode
from qlstm_jax.data.files.opening import BINARY, read_bytes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source, as_path
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.tables.numerals import is_missing
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.text.cleaning import usual_spellings
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.long_tables import owners_by, plain_digits
from qlstm_jax.tasks.tag.lines import TAG, WORD, read_lines
from qlstm_jax.tasks.tag.settings import TagSettings
from qlstm_jax.tasks.tag.spans import marks_spans, strays

Sentences = list[list[str]]

_COLUMNS = "id_column", "word_column", "tag_column"
_SENTENCE = (
    frozenset({"sentence", "sentence #", "sentence id", "sent", "sent id"}),
    frozenset({"id"}),
)
_MOST_SLIPS = 5
_TABLE_SUFFIXES = {".csv", ".json", ".jsonl", ".ndjson"}


@dataclass(frozen=True, eq=False, repr=False)
class Tagged(Dataset):
    """Sentences, with a given test set's last. ``split`` holds their numbers. No tag is empty."""

    words: Sentences
    tags: Sentences
    split: Split

    def describe(self) -> dict[str, object]:
        return {
            "sentences": len(self.words),
            "digest": self.digest,
            "words": sum(map(len, self.words)),
            "longest": max(map(len, self.words)),
            "tags": dict(Counter(filter(None, chain(*self.tags))).most_common()),
            "split": dict(zip(("train", "val", "test"), map(len, self.split), strict=True)),
        }


def load_tagged(source: Source, settings: TagSettings, *, training: bool) -> Tagged:
    own, given = settings.sources(source) if training else (source, None)
    words, tags, notes = _read_tagged(own, settings)
    size, split = len(words), NO_SPLIT
    if given is not None:
        more_words, more_tags, more_notes = _read_tagged(given, settings)
        words, tags = words + more_words, tags + more_tags
        notes += [note for note in more_notes if note not in notes]
    if training:
        split = _split(size, len(words), settings)
        notes.append(f"{count(len(words), 'sentence')} of {count(sum(map(len, words)), 'word')}")
        trained, tested = ({tuple(words[row]) for row in split[part]} for part in (0, 2))
        if shared := trained & tested:
            notes.append(
                f"{count(len(shared), 'sentence')} in both the training and the test split"
            )
    content = digest([str(size), *map("\t".join, words), *map("\t".join, tags)])
    return Tagged(words, tags, split, digest=content, notes=notes)


def read_words(
    source: Source, settings: TagSettings, tags: Iterable[str]
) -> tuple[Sentences, Notes]:
    """The sentences to predict on, for a run with these tags."""
    table, starts = _table(source, settings, tags)
    table.use(word_column=(column := _word_column(table, starts)))
    return _divided(_words(table, column), starts), table.notes


def _read_tagged(source: Source, settings: TagSettings) -> tuple[Sentences, Sentences, Notes]:
    table, starts = _table(source, settings, None)
    word, tag = _word_column(table, starts), table.asked("tag_column")
    if tag is None and any(table.headers):
        tag = table.only(table.named(TAG, range(len(table.headers))), "tag", option("tag_column"))
    if (tag := len(table.headers) - 1 if tag is None else tag) == word:
        raise InputError(
            f"{table.name} has no tags beside its words; put a tab and a tag after each word, or "
            f"check {option('tag_column')}"
        )
    table.use(word_column=word, tag_column=tag)
    tags = ["" if cell == "_" else cell for cell in _cells(table, tag)]
    _check_tags(table, tag, tags, len(set(table.cells(word))))
    if len(starts) == len(table) > 2:
        raise InputError(
            f"{table.name}: every sentence has one word; give each word a row, with a blank line "
            f"only after a sentence, or check {option('id_column')}"
        )
    pairs = zip(_divided(_words(table, word), starts), _divided(tags, starts), strict=True)
    kept = [(words, own) for words, own in pairs if any(own)]
    return [words for words, _ in kept], [own for _, own in kept], table.notes


def _check_tags(table: Table, column: int, tags: list[str], different_words: int) -> None:
    counts = Counter(filter(None, tags))
    remedy = f"check {option('word_column')} and {option('tag_column')}"
    if not counts:
        raise InputError(f"{table.name}: {table.show(column)} holds no tags; {remedy}")
    if len(counts) > 2 * different_words:
        raise InputError(f"{table.name} has far more different tags than words; {remedy}")
    limits.check(table.name, len(counts), limits.CLASSES, "tags", remedy)
    if untagged := [row for row, name in enumerate(tags) if not name]:
        where = table.places(untagged)
        table.notes.append(f"no score for {count(len(untagged), 'word')} with no tag ({where})")
    for name, meant in usual_spellings(counts).items():
        if name != meant and counts[name] <= _MOST_SLIPS:
            table.notes.append(
                f"Warning: {table.where(tags.index(name))}: the tag {excerpt(name)} may be "
                f"{excerpt(meant)}, but is kept apart"
            )
    if marks_spans(counts) and (odd := strays(counts)):
        table.notes.append(
            f"Warning: {table.where(tags.index(odd[0]))}: most tags mark spans, so span_f1 takes "
            f"{some(map(excerpt, odd))} for O; correct any that is a slip"
        )


def _table(
    source: Source, settings: TagSettings, tags: Iterable[str] | None
) -> tuple[Table, np.ndarray]:
    """A row for each word, and the rows at which sentences start."""
    sentences: Any = None
    if lines := _from_lines(source, settings, tags):
        table, sentences = lines
    else:
        table = read_table(source, settings, *_COLUMNS)
    table.wanted = {name: given for name in _COLUMNS if (given := getattr(settings, name))}
    column = table.asked("id_column")
    named = [c for group in _SENTENCE for c in range(len(table.headers)) if table.key(c) in group]
    if column is None and (sentences is None or sentences[0] == sentences[-1]):
        is_conllu = table.notes.decided.get("format") == "CoNLL-U"
        column = None if is_conllu else next(iter(named), None)
    if column is not None:
        table.also_used.append(column)
        table.replace(column, ["" if _is_no_id(cell) else cell for cell in table.cells(column)])
        sentences = owners_by(table, [column])[0]
    elif sentences is None:  # a blank row leaves a gap in the lines' numbers
        sentences = table.frame.index.to_numpy() - np.arange(len(table))
    return table, np.flatnonzero(np.diff(sentences, prepend=-2))


def _is_no_id(cell: str) -> bool:
    """NA and the like. Marks alone are an id, since that may be the sentence itself, as *** is."""
    return is_missing(cell) and any(map(str.isalpha, cell))


def _from_lines(
    source: Source, settings: TagSettings, tags: Iterable[str] | None
) -> tuple[Table, list[int]] | None:
    """None for a table."""
    if isinstance(source, pd.DataFrame):
        return None
    path, notes = as_path(source), Notes()
    if path.is_dir():
        raise InputError(
            f"{source} is a folder; name a file in it, and another as {option('test_data')}"
        )
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if suffixes & _TABLE_SUFFIXES or settings.separator or settings.header_line:
        return None
    if (data := read_bytes(path, table=True)).startswith(BINARY):
        return None
    return read_lines(decode(data, str(path), settings.encoding, notes), notes, tags)


def _word_column(table: Table, starts: np.ndarray) -> int:
    if (given := table.asked("word_column")) is not None:
        return given
    columns = [c for c in range(len(table.headers)) if c not in table.also_used]
    if any(table.headers):
        return table.only(table.named(WORD, columns), "word", option("word_column"))
    firsts = table.frame[columns[0]].iloc[starts]
    numbered = len(columns) > 2 and set(map(plain_digits, firsts)) in ({"0"}, {"1"})
    return columns[numbered]


def _cells(table: Table, column: int) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip(" \t")) for cell in table.cells(column)]


def _words(table: Table, column: int) -> list[str]:
    if "" in (words := _cells(table, column)):
        raise InputError(
            f"{table.where(words.index(''))} has no word in {table.show(column)}; fill it in, or "
            f"check {option('word_column')}. pandas reads the words NA and null as gaps, unless it "
            "is given keep_default_na=False"
        )
    phrases = [row for row, word in enumerate(words) if word.count(" ") > 1]
    if 2 * len(phrases) > len(words):
        raise InputError(
            f"{table.where(phrases[0])}: {excerpt(words[phrases[0]])} is more than a word; give "
            f"each word a row, or check {option('word_column')}. To predict, a text file may also "
            "have one sentence on each line, and nothing else"
        )
    return words


def _divided(cells: list[str], starts: np.ndarray) -> Sentences:
    return [cells[a:b] for a, b in zip(starts, [*starts[1:], len(cells)], strict=True)]


def _split(size: int, total: int, settings: TagSettings) -> Split:
    """The first ``size`` sentences at random. Any others are the test."""
    val = max(round(size * settings.val_fraction), 1) if settings.val_fraction else 0
    test = 0 if total > size else max(round(size * settings.test_fraction), 1)
    if val + test >= size:
        raise InputError(
            f"too few sentences ({size:,}) to train, validate and test on; add more, with a blank "
            f"line after each, or lower {option('val_fraction')} and {option('test_fraction')}"
        )
    order = np.random.default_rng(settings.split_seed).permutation(size)
    tested, validated, trained = map(np.sort, np.split(order, [test, test + val]))
    return trained, validated, np.append(tested, np.arange(size, total))
