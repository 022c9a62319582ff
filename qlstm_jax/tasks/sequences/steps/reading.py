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

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from qlstm_jax.console import option
from qlstm_jax.data.datasets.base import Split, digest
from qlstm_jax.data.source import Source
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.sequences import reading
from qlstm_jax.tasks.sequences.cases import Cases
from qlstm_jax.tasks.sequences.reading import Labelled
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_FEWEST_WHOLE = 3
"""So many sequences give training, validation and the test one each."""
_PARTS = "training", "validation", "test"


def load_steps(source: Source, settings: SequencesSettings, *, training: bool) -> Labelled:
    given = reading.read_parts(source, settings, training)
    marks = list(map(_marks, given))
    # The sequences go in the order of their digests, so that their order in the file plays no part.
    parts = [x.take(np.argsort(own, kind="stable")) for x, own in zip(given, marks, strict=True)]
    content = digest([*(digest(sorted(own)) for own in marks), *parts[0].groups])
    data = reading.joined(parts, content, settings, training)
    if not training:
        return data
    data = replace(data, split=_split(data, parts[0], settings))
    _note_absent(data)
    if len(marks) > 1 and (shared := {*marks[0]} & {*marks[1]}):
        data.notes.append(f"{count(len(shared), 'sequence')} in both the training and the test set")
    _note_constant(data, parts[0])
    if settings.bidirectional:
        data.notes.append(
            f"Warning: with {option('bidirectional', True)}, each answer depends on later rows "
            "too, so the figures do not hold for answers given as the rows arrive"
        )
    return data


def _marks(cases: Cases) -> list[str]:
    """Each sequence's digest."""
    return [
        digest([*labels, str(values.shape), np.nan_to_num(values + 0.0, nan=np.inf).tobytes()])
        for values, labels in zip(cases.series, cases.labels, strict=True)
    ]


def _split(data: Labelled, train: Cases, settings: SequencesSettings) -> Split:
    """The labelled steps of each part. The sequences after those of ``train`` are the test."""
    size, total, notes = len(train.series), len(data.series), data.notes
    labels = np.array(data.labels, object)
    rows = np.flatnonzero(labels != "")
    owners = np.repeat(np.arange(total), data.lengths)[rows]
    wanted = round(np.count_nonzero(owners < size) * settings.val_fraction)
    if 0 < wanted < settings.min_validation:
        notes.append(reading.too_few_to_validate(count(wanted, "step"), settings))
        settings = replace(settings, val_fraction=0)
    if size < _FEWEST_WHOLE:
        places = np.full(len(rows), 2)
        for sequence in range(size):
            own = owners == sequence
            places[own] = _in_time(train.name, int(own.sum()), settings, total > size)
        notes.append("split in time order: training has the first rows")
        return rows[places == 0], rows[places == 1], rows[places == 2]
    # The sequences that hold the rarest class are shared out in proportion.
    rarest = pd.Series(labels[rows[owners < size]]).value_counts().index[-1]
    holds = np.isin(np.arange(size), owners[labels[rows] == rarest])
    strata = holds if data.classes and size > _FEWEST_WHOLE else np.zeros(size)
    first, second, third = reading.split_sequences(
        train, np.arange(size), strata, total, replace(settings, min_validation=0), notes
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


def _note_absent(data: Labelled) -> None:
    for name, rows in zip(_PARTS, data.split, strict=True):
        absent = sorted(set(data.classes or ()) - {data.labels[row] for row in rows})
        if absent and len(rows):
            data.notes.append(
                f"Warning: the {name} split has no step of the class {some(map(excerpt, absent))}; "
                f"see {option('val_fraction')}, {option('test_fraction')} and {option('test_data')}"
            )


def varying(rows: np.ndarray) -> Int[np.ndarray, " features"]:
    """The columns that have more than one value."""
    return np.flatnonzero(np.fmax.reduce(rows) > np.fmin.reduce(rows))


def _note_constant(data: Labelled, train: Cases) -> None:
    if not len(used := varying(np.concatenate(data.series)[data.split[0]])):
        raise InputError(
            f"{train.name}: no feature changes in the training split, so there is nothing to learn "
            f"from; check {option('features')}"
        )
    names = train.columns.get("features") or range(1, train.width + 1)
    if unused := [name for column, name in enumerate(names) if column not in used]:
        data.notes.append(
            f"left out {count(len(unused), 'feature')} with one value in the whole training "
            f"split: {some(unused, 10)}"
        )
