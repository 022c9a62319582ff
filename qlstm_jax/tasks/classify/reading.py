"""Texts and their classes, for ``classify``.

Columns are found by their usual names, or else as the one with much the most words and the one with
a few repeated values. A second column of sentences stops the reader until ``--text-column`` names
one or both. Lines like fastText's ``__label__good a fine film``, or ``1 a fine film``,
are read too; if such labels are unusual words, give ``--separator space``. A cell that holds a list
of words is joined, and one that holds an array of numbers is refused.

- A text loses HTML tags and control characters. Entities, Unicode (NFKC), curly quotes and spacing
  are normalised. ``a < b`` and ``<3`` stay, and ``NA`` or ``007`` is a text like any other.
- Words are cut as GloVe's are, so ``don't`` is ``do``, ``n't``. ``!``, ``?`` and emoji are words.
- Labels stay as the file writes them, so that predictions join with your table. Of spellings that
  are merged, as ``1.0`` is with ``1``, the commonest names the class. ``NA``, ``NaN``, ``null``,
  ``?`` and ``-`` are no label, but ``none`` is one, and so is ``-`` beside ``+``. A lone
  negative label, as −1 is beside 0, 1 and 2, stops the reader until ``--missing`` says what it is.
  So does ``pos.`` beside ``pos``, until they are spelt alike or you give ``--exact-labels``.
- A probability's column has the label in lower case, without a final full stop or leading zeros,
  unless two labels would then share a name.
- Two classes need at least 3 rows each. Texts in both the training and the test split are counted.

A file to predict on needs no labels, and each of its rows gets one row of output, even if empty.
Its lines are read whole, commas and all, unless it is called ``.csv`` or ``.tsv``, starts with a
header or is divided by tabs, or you give ``--separator`` or a column. A single column has a header
only if it bears a usual name or the one that you give; otherwise add ``--header yes``.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from qlstm_jax.console import option, options
from qlstm_jax.data import limits
from qlstm_jax.data.datasets.base import Dataset, Split, digest
from qlstm_jax.data.datasets.splits import NO_SPLIT, sample_classes, split_classes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.columns import find_text, for_prediction
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.text.cleaning import clean, folded, usual_spellings, words
from qlstm_jax.data.text.vocabulary import Numbered
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.settings import Settings
from qlstm_jax.tasks.classify.labels import (
    NO_LABEL,
    class_name,
    identity,
    lone_negative,
    ordered,
    simplified,
)
from qlstm_jax.tasks.classify.lines import read_lines
from qlstm_jax.tasks.classify.settings import ClassifySettings

_ARRAY = re.compile(r"(array\(|tensor\()?[\[(](np\.\w+|nan|[-+\d.,;e\s\[\]()]){3,}")


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(Dataset):
    """Cleaned texts in the file's order. ``split`` holds train, validation and test row numbers.

    Neither the digest nor the texts that ``split`` selects, in its order, depend on the order of
    the rows. So a folder of classes is the same data as the table that it came from.
    """

    texts: list[str]
    labels: np.ndarray
    classes: list[str]
    split: Split

    @cached_property
    def words(self) -> Numbered:
        """The texts, cut into words."""
        return Numbered.of(map(words, self.texts))

    def suit(self, settings: Settings) -> Settings:
        assert isinstance(settings, ClassifySettings)
        return replace(settings, **settings.wider(len(self.classes)))

    def describe(self) -> dict[str, object]:
        counts = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        return {
            "rows": len(self.texts),
            "digest": self.digest,
            "labels": dict(zip(self.classes, counts, strict=True)),
            "split": dict(zip(("train", "val", "test"), map(len, self.split), strict=True)),
        }


def load_labelled(source: Source, settings: ClassifySettings, *, training: bool) -> Labelled:
    lines = partial(read_lines, settings=settings, labelled=True)
    table = read_table(source, settings, "text_column", "label_column", own_format=lines)
    text_column, label_column = _columns(table)
    spelling = _spellings(table, label_column, settings)
    table.drop([not spelling[cell] for cell in table.cells(label_column)], "with no label")
    table.clean(text_column, clean)
    table.drop([not text for text in table.cells(text_column)], "with no text")
    if not len(table):
        raise InputError(
            f"{table.name}: no row has both a text and a label; check {option('text_column')} and "
            f"{option('label_column')} against the columns: {table.listing()}"
        )
    texts, written = table.cells(text_column), table.cells(label_column)
    identities, classes, labels = _number_classes(table, written, spelling, settings)
    if training:
        _check_classes(table, label_column, classes, labels)
        if not settings.exact_labels:
            _check_not_slips(table, classes, labels)
        if changes := settings.wider(len(classes)):
            table.notes.append(f"for so many classes, the defaults are {options(**changes)}")

    order = np.array(sorted(range(len(texts)), key=lambda row: (texts[row], labels[row])))
    content = digest(part for row in order for part in (texts[row], identities[labels[row]]))
    rng = np.random.default_rng(settings.split_seed)
    if settings.limit is not None and settings.limit < len(texts):
        order = order[sample_classes(labels[order], settings.limit, rng)]
        table.notes.append(
            f"{option('limit', settings.limit)}: sampled {len(order):,} of {len(texts):,} rows "
            "across classes"
        )
        kept = np.sort(order)
        texts, labels = [texts[row] for row in kept], labels[kept]
        order = np.searchsorted(kept, order)
    split = NO_SPLIT
    if training:
        train, val, test = split_classes(labels[order], settings, rng, table.name)
        split = order[train], order[val], order[test]
        shared = {texts[row] for row in split[0]} & {texts[row] for row in split[2]}
        table.notes.append(f"{count(len(shared), 'text')} in both the training and the test split")
    notes, used = table.notes, table.used
    return Labelled(texts, labels, classes, split, digest=content, notes=notes, columns=used)


def read_texts(source: Source, settings: ClassifySettings) -> tuple[list[str], Notes]:
    """One cleaned text for each input row, empty ones included, and the notes."""
    lines = partial(read_lines, settings=settings, labelled=False)
    return for_prediction(source, settings, "text", find_text, clean, lines)


def _columns(table: Table) -> tuple[int, int]:
    label = table.asked("label_column")
    text = find_text(table, label)
    if label is None:
        others = [c for c in table.content if c != text]
        found = table.named(names.LABEL, others)
        if not found and len(others) > 1:
            others = [c for c in others if 1 < table.frame[c].nunique() <= len(table) / 2]
        label = table.only(found or others, "label", option("label_column"))
    if text == label:
        raise InputError(
            f"{option('text_column')} and {option('label_column')} both name {table.show(text)}"
        )
    table.use(text_column=text, label_column=label)
    cells = table.sample(text)
    if sum(bool(_ARRAY.fullmatch(cell.strip()[:200])) for cell in cells) > 0.9 * len(cells):
        raise InputError(
            f"{table.name}: {table.show(text)} holds arrays of numbers, such as "
            f"{excerpt(cells[0])}, but classify reads texts; check {option('text_column')}"
        )
    return text, label


def _spellings(table: Table, column: int, settings: ClassifySettings) -> dict[str, str]:
    """Each label as written, to what its class is known by; to '' where it stands for no label."""
    spelling = {cell: identity(cell, settings) for cell in dict.fromkeys(table.cells(column))}
    classes = set(spelling.values()) - {""}
    where = f"{table.name}: {table.show(column)}"
    limits.check(where, len(classes), limits.CLASSES, "classes", f"check {option('label_column')}")
    missing = set() if settings.keep_na else set(filter(NO_LABEL.fullmatch, classes))
    if "+" in classes:
        missing.discard("-")
    if missing:
        which = some(excerpt(cell) for cell, label in spelling.items() if label in missing)
        table.notes.append(
            f"took {which} as no label; for a class of that name, give {option('keep_na', True)}"
        )
    missing |= {identity(code, settings) for code in settings.missing if code != "none"}
    if "none" not in settings.missing and (code := lone_negative(classes - missing)):
        rows = np.flatnonzero([spelling[cell] == code for cell in table.cells(column)])
        raise InputError(
            f"{table.where(rows[0])}: the label is {code} in {count(len(rows), 'row')}, and no "
            f"other is negative; if that means none, give {option('missing', code)}, and if it is "
            f"a class, {option('missing', 'none')}"
        )
    return {cell: "" if label in missing else label for cell, label in spelling.items()}


def _number_classes(
    table: Table, written: list[str], spelling: dict[str, str], settings: ClassifySettings
) -> tuple[list[str], list[str], np.ndarray]:
    """What each class is known by, its name, and each row's class."""
    ways: dict[str, Counter[str]] = {}
    for cell, times in Counter(written).items():
        ways.setdefault(spelling[cell], Counter())[cell] = times
    identities = ordered(list(ways))
    classes = [class_name(shared, ways[shared], settings) for shared in identities]

    def entry(number: int) -> str:
        name, counts = classes[number], ways[identities[number]]
        others = [excerpt(cell) for cell in counts if cell != name]
        also = f", {counts.total() - counts[name]:,} written {some(others, 3)}" if others else ""
        return f"{number} = {excerpt(name)} ({count(counts.total(), 'row')}{also})"

    table.notes.append("classes: " + some(map(entry, range(len(classes))), 50))
    if merged := [excerpt(classes[i]) for i, x in enumerate(identities) if len(ways[x]) > 1]:
        table.notes.append(
            f"merged the spellings of {some(merged)}; {option('exact_labels', True)} merges nothing"
        )
    alike = Counter(map(simplified, classes))
    if near := [excerpt(name) for name in classes if alike[simplified(name)] > 1]:
        table.notes.append(f"kept {some(near)} apart; to make one class of them, spell them alike")
    last = spelling[written[-1]]
    longer = [name for name in identities if name != last and name.startswith(last)]
    if not table.complete and ways[last].total() == 1 and longer and not last.isdecimal():
        raise InputError(
            f"{table.where(len(table) - 1)}: the file ends in {excerpt(last)}, the start of "
            f"{excerpt(longer[0])}; it may be cut short"
        )
    number = {shared: i for i, shared in enumerate(identities)}
    return identities, classes, np.array([number[spelling[cell]] for cell in written], np.int32)


def _check_not_slips(table: Table, classes: list[str], labels: np.ndarray) -> None:
    """Stop at a class that is all but spelt as a larger one, as 'pos.' is.

    One that differs by more, as '007' does from '7', counts only if it has just a row or two.
    """
    sizes = Counter(dict(zip(classes, np.bincount(labels).tolist(), strict=True)))
    for own, meant in usual_spellings(sizes, simplified).items():
        if own != meant and (sizes[own] <= 2 < sizes[meant] or folded(own) == folded(meant)):
            rows = np.flatnonzero(labels == classes.index(own))
            raise InputError(
                f"{table.name}, {table.places(rows)}: the label {excerpt(own)} may be "
                f"{excerpt(meant)}; spell them alike, or give {option('exact_labels', True)} to "
                "keep them apart"
            )


def _check_classes(table: Table, column: int, classes: list[str], labels: np.ndarray) -> None:
    # The notes are not shown after an error, and rows that were left out may be its cause.
    lost = "".join(f"; {note}" for note in table.notes if note.startswith(("took", "dropped")))
    if len(classes) == 1:
        raise InputError(
            f"{table.name}: every row of {table.show(column)} is {excerpt(classes[0])}, and one "
            f"class cannot be learned; add rows of another class, or check "
            f"{option('label_column')}{lost}"
        )
    sizes = np.bincount(labels)
    if (sizes >= 3).sum() < 2 or len(labels) < 2 * len(classes):
        raise InputError(
            f"{table.name}: too few rows: {len(labels):,} for {len(classes):,} classes in "
            f"{table.show(column)}; give at least 3 rows a class, or check "
            f"{option('label_column')}{lost}"
        )
    if len(rare := np.flatnonzero(sizes[labels] < 3)):
        which = some(excerpt(classes[number]) for number in np.unique(labels[rare]))
        table.notes.append(f"under 3 rows, so perhaps misspelt: {which} ({table.places(rare)})")
