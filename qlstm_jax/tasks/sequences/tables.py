"""Sequences from a table: a long one, with a row for each step, or one with a row for each
sequence, as the archive's ``.tsv`` files are."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.source import Source
from qlstm_jax.data.tables import names
from qlstm_jax.data.tables.amounts import blank_codes, blank_words, is_truth, read_numbers
from qlstm_jax.data.tables.dates import by_format, parse_dates
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import is_clock
from qlstm_jax.data.wording import count, excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.long_tables import owners_by
from qlstm_jax.tasks.sequences import groups
from qlstm_jax.tasks.sequences.cases import Cases, as_numbers, spell
from qlstm_jax.tasks.sequences.settings import SequencesSettings

_ID = names.ranked("sequence seq series", "id", "case instance sample recording trial segment")
_ENGINE = names.ranked("unit engine")
_LABEL: names.Groups = (*names.LABEL[:2], frozenset({"y", "activity", "outcome"}))
_STEP_LABEL = (_LABEL[0], *names.ranked("activity outcome anomaly rul"))
_TIME = re.compile(
    r"(date ?)?time ?(stamp|steps?|points?|idx|index|\W*(m?s|sec|seconds)\W*)?"
    r"|t|step|frame|tick|day|week|month|year|(.* )?(date|datum|fecha|дата)"
)
_ABSENT = ("", "NA", "N/A")
_CYCLES = ("day", "week", "month")
_MOST_NOTES = 8
"""A table with a row for each sequence has thousands of columns, which may each get the same."""


def read_cases(
    source: Source, settings: SequencesSettings, needs_labels: bool, to_split: bool
) -> Cases:
    """The table's sequences, in the order in which they first appear."""
    table = read_table(source, settings, "id_column", "label_column", "date_column", "group_column")
    blank_words(table, settings.missing)
    one_a_row = table.says("id_column", "none") or not (any(table.headers) or _given_ids(table))
    if one_a_row and not settings.per_step:
        return _wide(table, settings, needs_labels, to_split)
    return _long(table, settings, needs_labels, to_split)


def _given_ids(table: Table) -> list[int]:
    if "," in (given := table.wanted.get("id_column", "")):
        return table.find_all([given], option("id_column"))
    return [] if (column := table.asked_or_none("id_column")) is None else [column]


def _group_column(table: Table, taken: list[int | None]) -> int | None:
    if table.says("group_column", "none"):
        return None
    if (given := table.asked("group_column")) is None:
        free = (c for c in table.content if c not in taken)
        return next((c for c in free if groups.USUAL_NAME.fullmatch(table.key(c))), None)
    if given in taken:
        raise InputError(
            f"{table.name}: the group, {table.show(given)}, cannot also be the label, the time or "
            f"a feature; give another {option('group_column')}, or none"
        )
    return given


def _labels(table: Table, column: int, settings: SequencesSettings) -> list[str]:
    """Each row's label. Numbers that only the table's reader understands are left to it."""
    cells, codes = table.cells(column), set(map(spell, settings.missing)) - {"none"}
    spelling = {cell: "" if spell(cell) in codes else spell(cell) for cell in set(cells)}
    others = [label for label in spelling.values() if label.upper() not in _ABSENT]
    if others and as_numbers(others) is not None:  # among words, NA may be North America
        spelling = {cell: "" if x.upper() in _ABSENT else x for cell, x in spelling.items()}
    plain = as_numbers([label for label in spelling.values() if label]) is not None
    numeric = settings.labels == "numbers" or (
        table.kinds[column] == "number" and not plain and any("," in cell for cell in spelling)
    )
    if numeric or (plain and settings.decimal == ","):
        numbers = _numbers(table, [column], settings.decimal, (*settings.missing, "none"))
        return list(map(spell, numbers[:, 0]))
    return [spelling[cell] for cell in cells]


def _numbers(
    table: Table, columns: list[int], decimal: str, missing: tuple[str, ...]
) -> np.ndarray:
    before = len(table.notes)
    values = np.column_stack([read_numbers(table, column, decimal) for column in columns])
    for column, numbers in zip(columns, values.T, strict=True):
        blank_codes(table, column, numbers, missing)
    if (more := len(table.notes) - before - _MOST_NOTES) > 0:
        table.notes[-more:] = [f"and {count(more, 'more note')} on the other columns"]
    return values


def _wide(table: Table, settings: SequencesSettings, needs_labels: bool, to_split: bool) -> Cases:
    """One feature, with a column for each step."""
    headed, label = any(table.headers), table.asked_or_none("label_column")
    assumed = label is None and not headed
    if label is None and not table.says("label_column", "none"):
        found = table.named(_LABEL, table.content) if headed else [0]
        if found or needs_labels:
            label = table.only(found, "label", option("label_column"))
    if not headed and not table.says("id_column", "none"):
        _check_not_long(table)
    usable = table.content if headed else range(len(table.headers))
    steps = table.find_all(settings.features, option("features"))
    group = _group_column(table, [label, *steps])
    others = [column for column in usable if column not in (label, group, *steps)]
    steps, rows = steps or others, np.arange(len(table))
    if not steps:
        raise InputError(f"{table.name} has no column of values; check {option('separator')}")
    roles = {r: c for r, c in (("label_column", label), ("group_column", group)) if c is not None}
    table.notes.append(f"{table.name}: read each row as one sequence")
    table.also_used += steps
    if roles:
        table.use(**roles)
    used = {"id_column": "none", **table.used} if headed else table.used
    # The archive writes points, and no marks between thousands.
    archive = table.separator == "\t" and not headed
    pointed = archive and not any("," in "".join(table.cells(column)) for column in steps)
    decimal = "." if pointed and settings.decimal == "auto" else settings.decimal
    labels = [] if label is None else _labels(table, label, settings)
    numbered = any(map(str.isdigit, table.key(steps[len(steps) // 2])))
    if to_split and numbered and not settings.group_column:
        unnumbered = [c for c in others if not any(map(str.isdigit, table.title(c)))]
        groups.check_no_other(table, unnumbered, rows, group, labels)
    # Nor has the archive any code for a gap but NaN.
    missing = (*settings.missing, "none") if archive else settings.missing
    values = _numbers(table, steps, decimal, missing)
    if assumed and needs_labels and any(labels):
        _check_label_is_first(table, labels, values, archive)
    whole = archive and not any("." in label for label in labels)
    ids = range(1, len(table) + 1)
    declared: Literal["classes"] | None = "classes" if whole else None
    series, whose = list(values[..., None]), groups.of_each_respelt(table, group, rows)
    each = [[label] for label in labels]
    return Cases(table.name, series, each, ids, table.notes, declared, used, whose)


def _check_label_is_first(
    table: Table, labels: list[str], values: np.ndarray, archive: bool
) -> None:
    """Under no header, the first column may also be the rows' numbers, or the first step."""
    # One of the archive's sets may have a single sequence of each class, in order.
    if not archive and 0 not in table.content:
        raise InputError(
            f"{table.name} has no header, and column 1 counts the rows; remove it, or give "
            f"{option('label_column', 1)} if it holds the labels"
        )
    first, last = as_numbers(list(filter(None, labels))), values[:, -1]
    if first is None or not (first % 1).any() or not (values[:, :-1] % 1 > 0).any():
        return
    if (last % 1 == 0).all() and 1 < len(set(last)) <= len(last) / 3:
        raise InputError(
            f"{table.name} has no header, and the labels may be in its first column or in its "
            f"last; give {option('label_column', 1)} or "
            f"{option('label_column', len(table.headers))}"
        )


def _check_not_long(table: Table) -> None:
    """Under no header, a column that changes only with the first one is a long table's label."""
    if 2 < len(table.headers) <= 100 and table.frame[0].nunique() <= len(table) / 3:
        steady = table.frame.groupby(0).nunique().max() == 1
        if any(table.frame[column].nunique() > 1 for column in steady.index[steady]):
            raise InputError(
                f"{table.name} has no header, and a row may be one step or one whole sequence; "
                f"give {option('id_column', 1)} for the first, or {option('id_column', 'none')} "
                "for the second"
            )


def _long(table: Table, settings: SequencesSettings, needs_labels: bool, to_split: bool) -> Cases:
    features = table.find_all(settings.features, option("features"))
    label, time = table.asked_or_none("label_column"), table.asked_or_none("date_column")
    group = _group_column(table, [*features, label, time])
    taken = [*features, label, time]
    identity = _given_ids(table) or _found_ids(table, taken, group, settings.per_step)
    if identity:
        table.drop([not cell.strip() for cell in table.cells(identity[-1])], "with no id")
    for column in identity if group is None else [*identity, group]:
        groups.check_no_slip(table, column)
    owners, ids = owners_by(table, identity)
    if group is not None and len(table) and not groups.steady(table, [group], owners):
        if len((within := owners_by(table, [group, *identity]))[1]) <= len(table) / 2:
            owners, ids = within
        elif settings.group_column:
            raise InputError(
                f"{table.name}: {table.show(group)} changes from row to row of one sequence, so "
                f"it is no group; give another {option('group_column')}, or none"
            )
        else:
            group = None
    if len(ids) == len(table) > 2 and (needs_labels or not settings.per_step):
        whole = "all the rows are one recording" if settings.per_step else "each row is a whole one"
        raise InputError(
            f"{table.name}: no two rows have the same {table.show(identity[-1])}; give "
            f"{option('id_column')} the column that names each row's sequence, or "
            f"{option('id_column', 'none')} if {whole}"
        )
    group = None if [group] == identity else group

    def free() -> list[int]:
        return [c for c in table.content if c not in (*identity, group, label, time, *features)]

    if label is None and not table.says("label_column", "none"):
        spare = [] if group is None or settings.group_column else [group]
        if not settings.per_step:
            label = _label_column(table, free(), spare, owners, needs_labels)
        elif needs_labels:
            label = table.only(table.named(_STEP_LABEL, free()), "label", option("label_column"))
        group = None if group == label else group
    if time is None and not table.says("date_column", "none"):
        time = _time_column(table, free(), settings.per_step)
    if not identity and not table.says("id_column", "none"):
        groups.check_one_recording(table, free(), time)
    if identity and len(table) and not table.says("group_column", "none"):
        groups.check_not_joined(table, free(), identity, owners)
    labels = []
    if label is not None and not settings.per_step:
        labels = _one_label_each(table, label, owners, settings)
    if to_split and not settings.group_column:
        parts = [c for c in identity[:-1] if c != group]
        groups.check_no_other(table, parts + free(), owners, group, labels)
    features = features or [c for c in free() if _is_numeric(table, c)]
    if not features or {*identity, label} & {*features}:
        raise InputError(
            f"{table.name}: the features must be columns of numbers other than the id and the "
            f"label; give {option('features')} some of: {table.listing()}"
        )
    roles = {"id_column": identity[-1] if identity else None, "group_column": group}
    roles |= {"label_column": label, "date_column": time}
    chosen = {role: column for role, column in roles.items() if column is not None}
    table.also_used += identity[:-1]
    table.use(**chosen, **{f"feature {i}": column for i, column in enumerate(features, 1)})
    used = {role: name for role, name in table.used.items() if role in chosen}
    if identity[1:]:
        used["id_column"] = table.wanted["id_column"]
    if all(titles := [table.name_of(column) or "" for column in features]):
        used["features"] = titles
    order = _in_order(table, owners, time, settings)
    values = _numbers(table, features, settings.decimal, settings.missing)[order]
    starts = np.cumsum(np.bincount(owners))[:-1]
    series = np.split(values, starts) if len(table) else []
    whose, each = groups.of_each_respelt(table, group, owners), [[label] for label in labels]
    if label is not None and settings.per_step and needs_labels:
        steps = np.array(_labels(table, label, settings), object)[order]
        each = [own.tolist() for own in np.split(steps, starts)]
    return Cases(table.name, series, each, ids, table.notes, None, used, whose, order)


def _is_numeric(table: Table, column: int) -> bool:
    """A column with a few slips is still a feature, so that each slip is reported."""
    if table.kinds[column] != "word":
        return table.kinds[column] != "date"
    cells = table.sample(column)
    bare = pd.Series([cell.strip(" ;,|*\\") for cell in cells])
    return is_truth(cells) or pd.to_numeric(bare, errors="coerce").notna().mean() > 0.5


def _found_ids(
    table: Table, taken: list[int | None], group: int | None, per_step: bool
) -> list[int]:
    """A name like ``subject_id`` gives way to one like ``trial``, unless that counts steps.

    Per step, a sequence with no id of its own is a group's rows, or else the whole table.
    """
    if table.says("id_column", "none"):
        return []
    columns = [c for c in table.content if c not in taken]
    found = table.named(_ID, [c for c in columns if c != group])
    if group is not None and found and len(owners_by(table, [group, *found])[1]) > len(table) / 2:
        found = []
    if found := found or table.named((*_ID, *_ENGINE), columns):
        return [table.only(found, "sequences' id", option("id_column"))]
    if not per_step:
        raise InputError(
            f"{table.name}: found no column that names each row's sequence; give "
            f"{option('id_column')} one of: {table.listing()}; or {option('id_column', 'none')} "
            f"if each row is a whole sequence; or {option('per_step', True)} if each row of one "
            "recording has its own label"
        )
    if group is None:
        table.notes.append(f"{table.name}: no column of ids, so all its rows are one recording")
        return []
    return [group]


def _label_column(
    table: Table, columns: list[int], spare: list[int], owners: np.ndarray, needed: bool
) -> int | None:
    """The column with a usual name, or else the only one that is steady within each sequence.

    Failing those it is ``spare``, as when the task is to tell speakers apart.
    """
    if found := table.named(_LABEL[:1], columns):
        return table.only(found, "label", option("label_column"))
    steady = [c for c in groups.steady(table, columns, owners) if table.frame[c].nunique() > 1]
    found = table.named(_LABEL, steady) or (steady or spare if needed else [])
    if needed and not found:  # one that changes is refused next, with the remedy
        found = table.named(_STEP_LABEL, columns)
    return table.only(found, "label", option("label_column")) if found or needed else None


def _time_column(table: Table, columns: list[int], per_step: bool) -> int | None:
    found = [c for c in columns if table.kinds[c] == "date" or _TIME.fullmatch(table.key(c))]
    if per_step and not found:
        found = [c for c in columns if table.key(c) in ("cycle", "cycles", "time in cycles")]
    if not found:
        table.notes.append("no column of times, so each sequence's rows keep their order")
        return None
    return table.only(found, "time (or none, to keep the rows' order)", option("date_column"))


def _times(table: Table, column: int, settings: SequencesSettings) -> np.ndarray:
    cells = table.cells(column)
    if settings.date_format:
        return by_format(cells, settings.date_format).to_numpy()
    if table.kinds[column] == "number":
        return read_numbers(table, column, settings.decimal)
    if all(re.fullmatch(r"\s*\d\d?:\d\d:\d\d(\.\d+)?\s*", cell) for cell in cells):
        return pd.to_timedelta(cells).total_seconds().to_numpy()
    return parse_dates(cells, settings.date_order, table.where, table.notes).to_numpy()


def _in_order(
    table: Table, owners: np.ndarray, column: int | None, settings: SequencesSettings
) -> np.ndarray:
    """The rows, sequence after sequence, each in order of time."""
    written = np.argsort(owners, kind="stable")
    if column is None:
        return written
    times = _times(table, column, settings)
    remedy = f"or {option('date_column', 'none')} to keep the rows' order"
    if (gaps := pd.isna(times)).any():
        raise InputError(f"{table.where(int(gaps.argmax()))} has no time; fill it in, {remedy}")
    order = np.lexsort((times, owners))
    repeats = (np.diff(owners[order]) == 0) & (times[order[1:]] == times[order[:-1]])
    if not (moved := np.count_nonzero(order != written)):
        if repeats.any():
            table.notes.append(
                f"Warning: {table.show(column)} repeats in {count(int(repeats.sum()), 'row')}, and "
                "each row is a step; if a row holds one feature, give each feature a column"
            )
        return order
    if repeats.any():
        rows = table.places(order[repeats.argmax() :][:2])
        raise InputError(
            f"{table.name}, {rows}: one sequence has the same {table.show(column)} twice; give "
            f"each sequence an id of its own, or {option('group_column')} if ids recur in groups, "
            f"{remedy}"
        )
    guessed, doubt = table.asked_or_none("date_column") is None, ""
    if _starts_again(table, column, times[written], owners[written]):
        doubt = "may start again within a sequence, as a clock does at midnight"
    elif guessed and table.key(column) == "t" and times.dtype.kind == "f" and (times % 1).any():
        doubt = "may be the time or a feature"  # such as a temperature
    if doubt:
        doubt = f"{table.name}: {table.show(column)} {doubt}"
        if guessed:
            flag = option("date_column", table.title(column), quoted=True)
            raise InputError(f"{doubt}; give {flag} to sort the rows by it, {remedy}")
        table.notes.append(f"Warning: {doubt}; if so, give whole dates, {remedy}")
    table.notes.append(f"moved {count(int(moved), 'row')} into order of {table.show(column)}")
    return order


def _starts_again(table: Table, column: int, times: np.ndarray, owners: np.ndarray) -> bool:
    """Whether times of day, or numbered days, weeks or months, rise but for a few falls."""
    numbered = table.kinds[column] == "number" and table.key(column) in _CYCLES
    if not (numbered or is_clock(table, column)):
        return False
    within = np.diff(owners) == 0
    falls = np.count_nonzero(within & (times[1:] < times[:-1]))
    return bool(0 < 3 * falls <= np.count_nonzero(within))


def _one_label_each(
    table: Table, column: int, owners: np.ndarray, settings: SequencesSettings
) -> list[str]:
    """A sequence's label may stand on any of its rows, or on all."""
    cells, first = _labels(table, column, settings), dict[int, int]()
    for row, (owner, label) in enumerate(zip(owners.tolist(), cells, strict=True)):
        if label and label != cells[earlier := first.setdefault(owner, row)]:
            raise InputError(
                f"{table.name}, {table.places([earlier, row])}: one sequence has the labels "
                f"{excerpt(cells[earlier])} and {excerpt(label)} in {table.show(column)}; give "
                f"{option('per_step', True)} to answer at every step, or else give it one label, "
                f"or check {option('id_column')} and {option('label_column')}"
            )
    return [cells[first[owner]] if owner in first else "" for owner in range(len(set(owners)))]
