"""With ``--per-step``, each row of a long table has its own label, which may be empty. In Python,
``y`` is [sequences, time], or a list with an array for each sequence. The columns are found as for
whole sequences, with these differences.

- The label's column must be named, or be called ``label``, ``class``, ``target``, ``activity``,
  ``outcome``, ``anomaly`` or ``rul``.
- A column called ``cycle`` is the time too.
- With no id, the group is the id. With neither, the table is one recording, as it is with
  ``--id-column none``. If a column then holds each of its values in one stretch of rows, or tells
  apart the rows of each time, it may be an id: the table is refused until ``--id-column`` decides.
- A gap takes the last value before it, and before the first value the training mean. Steps with no
  value at a sequence's end are padding, and are not scored.
- Whole numbers are classes only if there are at most 20 different ones.

Three or more sequences are split as wholes. One or two are each cut in time order, so that training
has the first labelled rows, and the test the last.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from qlstm_jax.console import option
from qlstm_jax.data.datasets.base import digest
from qlstm_jax.data.datasets.splits import NO_SPLIT
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.sequences import reading
from qlstm_jax.tasks.sequences.cases import Cases
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_FEWEST_WHOLE = 3
"""So many sequences give training, validation and the test one each."""
_PARTS = "training", "validation", "test"


@dataclass(frozen=True, eq=False, repr=False)
class LabelledSteps(reading.Labelled):
    """``labels`` has one for each step, end to end, and ``split`` holds those steps' numbers."""

    ids: list[str | int]

    @property
    def lengths(self) -> Int[np.ndarray, " sequences"]:
        return np.array(list(map(len, self.series)))


def load_steps(source: Source, settings: SequencesSettings, *, training: bool) -> LabelledSteps:
    given, notes = reading.read_parts(source, settings, training)
    ordered = list(map(_in_order_of_content, given))
    parts, marks = [part for part, _ in ordered], [digests for _, digests in ordered]
    series = [values for part in parts for values in part.series]
    labels = np.concatenate([np.array(part.labels, object) for part in parts])
    ids = [name for part in parts for name in part.ids]
    classes, split = None, NO_SPLIT
    if training:
        own = replace(parts[0], labels=list(filter(None, parts[0].labels or ())))
        notes.append(reading.sizes(series))
        classes = reading.find_classes(own, list(filter(None, labels)), settings, notes)
        split = _split(parts, labels, classes is not None, settings, notes)
        if classes:
            _note_absent(classes, [labels[rows] for rows in split], notes)
        if len(marks) > 1 and (shared := {*marks[0]} & {*marks[1]}):
            notes.append(f"{count(len(shared), 'sequence')} in both the training and the test set")
        _note_constant(np.concatenate(series)[split[0]], parts[0], notes)
        if settings.bidirectional:
            notes.append(
                f"Warning: with {option('bidirectional', True)}, each answer depends on later rows "
                "too, so the figures do not hold for answers given as the rows arrive"
            )
    content = digest([*map(digest, marks), *(parts[0].groups or ())])
    found = series, labels.tolist(), classes, split, ids
    return LabelledSteps(*found, digest=content, notes=notes, columns=parts[0].columns)


def _in_order_of_content(cases: Cases) -> tuple[Cases, list[str]]:
    """The sequences with their digests, so that their order in the file plays no part."""
    ends = np.cumsum(list(map(len, cases.series)))
    labels = np.split(np.array(cases.labels, object), ends[:-1])
    marks = [
        digest([*own, str(values.shape), np.nan_to_num(values + 0.0, nan=np.inf).tobytes()])
        for values, own in zip(cases.series, labels, strict=True)
    ]
    order = np.argsort(marks, kind="stable")
    ordered = replace(
        cases,
        series=[cases.series[row] for row in order],
        labels=[label for row in order for label in labels[row]],
        ids=[cases.ids[row] for row in order],
        groups=cases.groups and [cases.groups[row] for row in order],
    )
    return ordered, sorted(marks)


def _split(
    parts: list[Cases], labels: np.ndarray, classed: bool, settings: SequencesSettings, notes: Notes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled steps of each part."""
    train, lengths = parts[0], [len(values) for part in parts for values in part.series]
    size, rows = len(train.series), np.flatnonzero(labels != "")
    owners = np.repeat(np.arange(len(lengths)), lengths)[rows]
    wanted = round(np.count_nonzero(owners < size) * settings.val_fraction)
    if 0 < wanted < settings.min_validation:
        notes.append(reading.too_few_to_validate(count(wanted, "step"), settings))
        settings = replace(settings, val_fraction=0)
    if size < _FEWEST_WHOLE:
        places = np.full(len(rows), 2)
        for sequence in range(size):
            own = owners == sequence
            places[own] = _in_time(train.name, int(own.sum()), settings, len(parts) > 1)
        notes.append("split in time order: training has the first rows")
        return rows[places == 0], rows[places == 1], rows[places == 2]
    # The sequences that hold the rarest class are shared out in proportion.
    rarest = pd.Series(labels[rows[owners < size]]).value_counts().index[-1]
    holds = np.isin(np.arange(size), owners[labels[rows] == rarest])
    first, second, third = reading.split_sequences(
        replace(train, labels=list(map(str, holds))),
        np.arange(size),
        classed and size > _FEWEST_WHOLE,
        len(lengths),
        replace(settings, min_validation=0),
        notes,
    )
    return rows[np.isin(owners, first)], rows[np.isin(owners, second)], rows[np.isin(owners, third)]


def _in_time(name: str, steps: int, settings: SequencesSettings, tested: bool) -> np.ndarray:
    """For each labelled step of a recording, 0 to train on it, 1 to validate and 2 to test."""
    val = round(steps * settings.val_fraction)
    test = 0 if tested else max(round(steps * settings.test_fraction), 1)
    if steps - val - test < 2:
        raise InputError(
            f"{name}: too few labelled steps ({steps:,}) to train, validate and test on; add more, "
            f"or lower {option('val_fraction')} and {option('test_fraction')}"
        )
    return np.repeat([0, 1, 2], [steps - val - test, val, test])


def _note_absent(classes: list[str], parts: list[np.ndarray], notes: Notes) -> None:
    for name, labels in zip(_PARTS, parts, strict=True):
        if len(labels) and (absent := sorted({*classes} - {*labels})):
            notes.append(
                f"Warning: the {name} split has no step of the class {some(map(excerpt, absent))}; "
                f"see {option('val_fraction')}, {option('test_fraction')} and {option('test_data')}"
            )


def varying(rows: np.ndarray) -> Int[np.ndarray, " features"]:
    """The columns that have more than one value."""
    return np.flatnonzero(np.fmax.reduce(rows) > np.fmin.reduce(rows))


def _note_constant(rows: np.ndarray, train: Cases, notes: Notes) -> None:
    if not len(used := varying(rows)):
        raise InputError(
            f"{train.name}: no feature changes in the training split, so there is nothing to learn "
            f"from; check {option('features')}"
        )
    names = train.columns.get("features") or range(1, train.width + 1)
    if unused := [name for column, name in enumerate(names) if column not in used]:
        notes.append(
            f"left out {count(len(unused), 'feature')} with one value in the whole training "
            f"split: {some(unused, 10)}"
        )
