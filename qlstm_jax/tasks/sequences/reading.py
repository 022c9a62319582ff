"""Labelled sequences from any source, and their division into training, validation and test.

Arrays are ``(X, y)``, or ``{"train": (X, y), "test": (X_test, y_test)}``, which also takes two
DataFrames. ``X`` may be [sequences, time] for one feature. What a masked array hides is a gap.

In a long table, these columns are found unless a flag names them. A test file, and data to predict
on, are read by the training table's names.

- The id's name is or ends in ``sequence``, ``series``, ``id``, ``case``, ``trial`` or the like.
- The label is called ``label``, ``class`` or ``target``, or is the only column that never changes
  within a sequence. It may stand on one row of its sequence, or on all.
- A column of dates, or one called ``date``, ``time``, ``t``, ``step`` or the like, puts each
  sequence's rows in order. Where times of day or numbered days seem to start again within a
  sequence, ``--date-column`` must say whether to sort by them.
- A column called ``subject``, ``patient``, ``user`` or the like is the group. Any other that never
  changes within a sequence, and repeats across them, is refused until ``--group-column`` decides.
- Every other column of numbers is a feature.

A table with no header is read as an archive's ``.tsv`` is: each row is a label, and then one
sequence. With a header, say ``--id-column none``. ``--label-column none`` says that a file to
predict on has no labels. If the first column counts the rows, or the last looks more like the
labels, the file is refused until ``--label-column`` decides. ARFF is not read.

Empty steps at a sequence's end are padding. Any other gap takes the line between its neighbours,
and a feature that a whole sequence lacks takes its training mean. A row is one step, however far
apart the times are. A sequence with no label is dropped, and in a table ``NA`` is no label if the
others are numbers.

A ``.ts`` file says whether its labels are classes, and a ``.tsv`` file's whole numbers are.
Elsewhere, words are classes, and so are up to 100 whole numbers if each occurs three times on
average. ``1`` and ``1.0`` are one class, and so are two Unicode spellings of ``é``. The letters
``a`` and ``A`` are two, but ``Walk`` beside ``walk`` is refused until you spell them alike or give
``--labels classes``. A label of −1 beside 0, 1 and 2 is refused until ``--missing`` settles it.
"""

import os
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.datasets.base import Dataset, Split, digest
from qlstm_jax.data.datasets.splits import NO_SPLIT, sample_classes
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source, as_path
from qlstm_jax.data.tables.names import Preferred
from qlstm_jax.data.text.cleaning import usual_spellings
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.sequences import archive, arrays, groups, tables
from qlstm_jax.tasks.sequences.cases import (
    Cases,
    Series,
    as_numbers,
    carried_forward,
    labelled,
    with_gaps_filled,
)
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_MOST_GUESSED_CLASSES, _MOST_GUESSED_STEP_CLASSES = 100, 20
_FOR_TABLES = "id_column", "label_column", "date_column", "group_column", "features"
_CODES = ("-9", "-99", "-999", "-9999")


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(Dataset):
    """Sequences and labels, with a given test set last. ``split`` holds the labels' numbers.

    With ``per_step``, ``labels`` has one for each step, end to end, which may be empty.
    ``classes`` is None if the labels are numbers to predict, or if nothing is to be trained.
    """

    series: list[Series]
    labels: list[str]
    ids: list[str | int]
    classes: list[str] | None
    split: Split

    @property
    def lengths(self) -> np.ndarray:
        return np.array(list(map(len, self.series)))

    def describe(self) -> dict[str, object]:
        lengths, counts = self.lengths.tolist(), Counter(self.labels)
        return {
            "sequences": len(self.series),
            "digest": self.digest,
            "features": self.series[0].shape[1],
            "steps": {"shortest": min(lengths), "longest": max(lengths)},
            "labels": {name: counts[name] for name in self.classes} if self.classes else "numbers",
            "split": dict(zip(("train", "val", "test"), map(len, self.split), strict=True)),
        }


def read(
    source: Any, settings: SequencesSettings, needs_labels: bool, to_split: bool = False
) -> Cases:
    """One source's sequences, with their gaps filled."""
    is_path = isinstance(source, str | os.PathLike)
    if is_path and as_path(source).is_dir():
        raise InputError(
            f"{source} is a folder; name a file in it, and another as {option('test_data')}"
        )
    is_archive = is_path and archive.is_archive(as_path(source))
    if isinstance(source, pd.DataFrame) or (is_path and not is_archive):
        cases = tables.read_cases(source, settings, needs_labels, to_split)
    else:
        for name in (*_FOR_TABLES, "missing") if is_archive else _FOR_TABLES:
            if to_split and (given := getattr(settings, name)) and given != "none":
                raise InputError(f"{option(name)} is for tables, not for this data; leave it out")
        if is_archive and settings.per_step:
            raise InputError(
                f"{source} has one label for each sequence; leave out {option('per_step', True)}, "
                "or give a table with a row for each step"
            )
        if is_archive:
            cases = archive.read_archive(as_path(source), settings.encoding)
        else:
            cases = arrays.read_arrays(source, settings.missing, settings.per_step)
    if needs_labels and cases.series:
        cases = labelled(cases, settings.per_step)
    return carried_forward(cases) if settings.per_step else with_gaps_filled(cases)


def read_parts(source: Source, settings: SequencesSettings, training: bool) -> list[Cases]:
    """The labelled sequences, and then any given test set's."""
    own, given = settings.sources(source) if training else (source, None)
    train = read(own, settings, needs_labels=True, to_split=training)
    return [train] if given is None else [train, _test_set(given, train, settings)]


def joined(parts: list[Cases], sha: str, settings: SequencesSettings, training: bool) -> Labelled:
    """The parts as one data set with this digest, which is not split yet."""
    notes = Notes(*dict.fromkeys(note for part in parts for note in part.notes))
    notes.decided, columns = parts[0].notes.decided, parts[0].columns
    series = [values for part in parts for values in part.series]
    labels = [label for part in parts for label in chain(*part.labels)]
    ids, classes = [name for part in parts for name in part.ids], None
    if training:
        notes.append(_sizes(series))
        classes = _find_classes(parts[0], list(filter(None, labels)), settings, notes)
    found = series, labels, ids, classes, NO_SPLIT
    return Labelled(*found, digest=sha, notes=notes, columns=columns)


def load_sequences(source: Source, settings: SequencesSettings, *, training: bool) -> Labelled:
    parts = read_parts(source, settings, training)
    marks = [
        digest([*labels, str(values.shape), (values + 0.0).astype("<f8").tobytes()])
        for part in parts
        for values, labels in zip(part.series, part.labels, strict=True)
    ]
    # Neither the digest nor the split depends on the order in which the sequences come.
    size = len(parts[0].series)
    order = np.argsort(marks[:size], kind="stable")
    content = digest([*sorted(marks[:size]), "test", *sorted(marks[size:])])
    if whose := parts[0].groups:  # they decide the split
        content = digest([content, *sorted(map(str.__add__, marks, whose))])
    data = joined(parts, content, settings, training)
    if not training:
        return data
    strata = np.array(data.labels[:size]) if data.classes else np.zeros(size)
    split = split_sequences(parts[0], order, strata, len(marks), settings, data.notes)
    if shared := {marks[row] for row in split[0]} & {marks[row] for row in split[2]}:
        both = count(len(shared), "sequence")
        data.notes.append(f"{both} in both the training and the test split")
    return replace(data, split=split)


def _test_set(source: object, train: Cases, settings: SequencesSettings) -> Cases:
    """It is read by the training table's names, in whatever order it has those columns."""
    same: dict[str, Any] = {
        role: Preferred(name) if isinstance(name, str) else name
        for role, name in train.columns.items()
    }
    test = read(source, replace(settings, **same), needs_labels=True)
    if test.width != train.width:
        raise InputError(
            f"the test set has {count(test.width, 'feature')}, but the training set has "
            f"{train.width}; give two parts of the same data"
        )
    ours, theirs = (set(part.groups) - {""} for part in (train, test))
    if ours & theirs and len(ours | theirs) > 1:
        raise InputError(
            f"the test set shares the group {some(map(excerpt, sorted(ours & theirs)))} with the "
            "training set, which would flatter the model; test on other groups, or give "
            f"{option('group_column', 'none')} if that is meant"
        )
    return test


def _sizes(series: list[Series]) -> str:
    shortest, longest = min(map(len, series)), max(map(len, series))
    least = f"{shortest:,} to " if shortest < longest else ""
    steps, features = count(longest, "step"), count(series[0].shape[1], "feature")
    return f"{count(len(series), 'sequence')} of {least}{steps}, with {features}"


def _find_classes(
    train: Cases, labels: list[str], settings: SequencesSettings, notes: Notes
) -> list[str] | None:
    """The classes in order, or None if the labels are numbers to predict."""
    own = Counter(filter(None, chain(*train.labels)))
    what = "step" if settings.per_step else "sequence"
    if len(own) == 1:
        raise InputError(
            f"{train.name}: every label is {excerpt(labels[0])}, and one class or value cannot be "
            f"learned; add other sequences, or check {option('label_column')}"
        )
    kind = train.declared if settings.labels == "auto" else settings.labels
    values = as_numbers(list(own))
    if kind is None and values is not None:
        most = _MOST_GUESSED_STEP_CLASSES if settings.per_step else _MOST_GUESSED_CLASSES
        few = len(own) <= min(max(own.total() / 3, 2), most)
        kind = "classes" if few and not (values % 1).any() else "numbers"
        notes.append(f"took the labels as {kind}; {option('labels')} says which they are")
    elif kind is None and 2 * sum(as_numbers([x]) is not None for x in own) > max(len(own), 20):
        kind = "numbers"  # with a slip among them, which is reported next
    if values is not None and not train.declared and "none" not in map(str.lower, settings.missing):
        _check_no_code(train.name, Counter(labels), kind == "numbers", what)
    if kind == "numbers":
        require_numbers(labels)
        return None
    remedy = f"give {option('labels', 'numbers')} if they are numbers"
    limits.check(train.name, len(own), limits.CLASSES, "classes", remedy)
    if strange := sorted({*labels} - {*own}):
        raise InputError(
            f"the test set has the label {some(map(excerpt, strange))}, but the training set has "
            f"only {some(map(excerpt, own), 10)}; spell them alike, or {remedy}"
        )
    classes = sorted(own, key=str if values is None else float)
    notes.append("classes: " + some((f"{excerpt(name)} ({own[name]:,})" for name in classes), 50))
    if settings.labels == "auto" and not train.declared:
        _check_no_slip(train.name, own, what)
    return classes


def _check_no_slip(name: str, labels: Counter[str], what: str) -> None:
    """Stop at 'Walk' beside 'walk'. Single letters that are both common may be handwriting."""
    for label, meant in usual_spellings(labels).items():
        times = labels[label]
        if label != meant and (len(label) > 1 or times <= 2):
            raise InputError(
                f"{name}: the label {excerpt(label)}, in {count(times, what)}, may be "
                f"{excerpt(meant)}; spell them alike, or give {option('labels', 'classes')} to "
                "keep them apart"
            )


def _check_no_code(name: str, labels: Counter[str], numbers: bool, what: str) -> None:
    """A lone negative label often stands for none. Not so in −1 and 1, or an even −1, 0 and 1."""
    negative = [label for label in labels if label.startswith("-")]
    codes = _CODES if numbers else ("-1", *_CODES)
    if len(negative) != 1 or (code := negative[0]) not in codes or len(labels) < 3:
        return
    rarest = min(times for label, times in labels.items() if label != code)
    if labels.keys() != {"-1", "0", "1"} or 2 * labels[code] < rarest:
        raise InputError(
            f"{name}: the label is {code} in {count(labels[code], what)}, and no other is "
            f"negative; if that stands for no label, give {option('missing', code)}, and "
            f"otherwise {option('missing', 'none')}"
        )


def require_numbers(labels: list[str]) -> np.ndarray:
    """The labels of a run that predicts a number."""
    if (numbers := as_numbers(labels)) is None:
        wrong = next(label for label in labels if as_numbers([label]) is None)
        raise InputError(
            f"the label {excerpt(wrong)} is not a finite number; correct it, or train with "
            f"{option('labels', 'classes')}"
        )
    return numbers


def split_sequences(
    train: Cases,
    order: np.ndarray,
    strata: np.ndarray,
    total: int,
    settings: SequencesSettings,
    notes: Notes,
) -> Split:
    """The ``strata``, such as classes, are in proportion in each part, and training has all."""
    size, rng = len(order), np.random.default_rng(settings.split_seed)
    classes = np.unique(strata, return_inverse=True)[1]
    whose = _groups(train, settings, notes, tested=total > size)

    def hold_out(rows: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) - number < max(classes.max() + 1, 1 if settings.per_step else 2):
            raise InputError(
                f"{train.name}: too few sequences ({size:,}) to hold {number:,} out; add more, "
                f"give {option('test_data')}, or lower {option('val_fraction')} and "
                f"{option('test_fraction')}"
            )
        if whose is None or not number:
            kept = sample_classes(classes[rows], len(rows) - number, rng)
            return rows[kept], np.delete(rows, kept)
        if (held := groups.held_out(whose[rows], classes[rows], number, rng)) is None:
            raise InputError(
                f"{train.name}: too few groups ({whose.max() + 1:,}) to hold any out and still "
                f"train on every label; add more, or give {option('group_column', 'none')} to "
                "test on the groups that are trained on"
            )
        return rows[~held], rows[held]

    rows, test = order, np.arange(size, total)
    if not len(test):
        rows, test = hold_out(rows, max(round(size * settings.test_fraction), 1))
    wanted = max(round(size * settings.val_fraction), 1) if settings.val_fraction else 0
    if 0 < wanted < settings.min_validation:
        notes.append(too_few_to_validate(count(wanted, "sequence"), settings))
        wanted = 0
    return *hold_out(rows, wanted), test


def too_few_to_validate(wanted: str, settings: SequencesSettings) -> str:
    return (
        f"{option('min_validation', settings.min_validation)}: {wanted} would be too few to choose "
        "an epoch by, so none is held out for that, and the last weights are kept"
    )


def _groups(
    train: Cases, settings: SequencesSettings, notes: Notes, tested: bool
) -> np.ndarray | None:
    """Each sequence's group as a number, if the split is to go by them."""
    if not train.groups:
        return None
    if lost := [row for row, name in enumerate(train.groups) if not name]:
        raise InputError(
            f"{train.name} gives no group for {train.listed(lost)}; fill it in, or give "
            f"{option('group_column', 'none')}"
        )
    names, numbers = np.unique(train.groups, return_inverse=True)
    if len(names) == 1 and (tested or not settings.group_column):
        notes.append(f"{train.name} has only the group {excerpt(train.groups[0])}")
        return None
    notes.append(f"split by group: each of the {len(names):,} lies wholly in one part")
    return numbers
