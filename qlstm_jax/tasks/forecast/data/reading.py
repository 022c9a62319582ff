"""A time series and its features, for ``forecast``."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.datasets import builtin_series
from qlstm_jax.data.datasets.base import digest
from qlstm_jax.data.files.decoding import Text
from qlstm_jax.data.notes import Notes
from qlstm_jax.data.source import Source
from qlstm_jax.data.tables import numerals, timeline
from qlstm_jax.data.tables.amounts import blank_codes, blank_words, is_truth, read_numbers
from qlstm_jax.data.tables.loading import read_table
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import (
    TimeColumns,
    find_time_columns,
    in_order,
    is_stamp,
)
from qlstm_jax.data.text.cleaning import folded
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data import across, grid, order, panels, psl, tsf
from qlstm_jax.tasks.forecast.data.defaults import SeriesWithDefaults
from qlstm_jax.tasks.forecast.data.rows import Columns, trim
from qlstm_jax.tasks.forecast.data.series import Series
from qlstm_jax.tasks.forecast.settings import USUAL_WINDOW, ForecastSettings

_LEAST_PADDED = 8
"""The rows that a series needs beside its horizon, where windows may be padded."""


def load_series(source: Source, settings: ForecastSettings, *, training: bool) -> Series:
    if builtin_series.is_meant(source):
        name, series = str(source), _built_in(str(source), settings)
    else:
        named = "target", "features", "known", "date_column", "series_column", "series"
        table = read_table(
            source, settings, *named, own_format=_own_format, series_in_rows=settings.series_in_rows
        )
        name, series = table.name, _from_table(table, settings)
    rows, window = int(np.diff(series.spans).max()), settings.window or USUAL_WINDOW
    if not settings.window and settings.scaling in ("auto", "adjusted") and not settings.blend:
        window = _LEAST_PADDED
    elif settings.padded and window <= 2 * rows:  # a run may have chosen two seasons, and kept that
        window = min(window, _LEAST_PADDED)
    if training and rows <= window + settings.reach:
        where = " in the longest series" if series.labels else ""
        raise InputError(
            f"{name}: too few rows ({rows:,}{where}) for a window of {window} and "
            f"{settings.span_text}; add rows or lower {option('window')}"
        )
    return series


def _own_format(text: Text, notes: Notes) -> pd.DataFrame | None:
    frame = tsf.read_tsf(text, notes)
    return psl.read_psl(text, notes) if frame is None else frame


def _built_in(name: str, settings: ForecastSettings) -> Series:
    """Every column is a target, unless the settings name some."""
    if settings.known:
        raise InputError(f"{name} is built in, with no future for {option('known')}; leave it out")
    values = builtin_series.generate(name)
    titles = [name] if values.ndim == 1 else list("xyz"[: values.shape[1]])
    frame = pd.DataFrame(values, columns=titles)
    table = read_table(frame, settings, "target", "series_column", "series")
    table.name, table.wanted["date_column"] = name, "none"
    if not table.says("target", "all") and table.asked("target") is None:
        table.wanted["target"] = "all"
    series = _from_table(table, replace(settings, missing=("none",), series_in_rows=False))
    columns = {"target": series.names[: series.targets], "features": series.names[series.targets :]}
    recorded = {role: x for role, x in columns.items() if x and len(titles) > 1}
    notes = Notes(f"generated {len(values):,} points of {name}")
    return replace(series, notes=notes, columns=dict(recorded))


def _check_not_one_number(table: Table) -> None:
    """Under no header, lines like 103,52 may each be one number, unless the first part counts."""
    if table.separator != "," or table.headers != [[], []]:
        return
    lines = [",".join(row) for row in zip(table.cells(0), table.cells(1), strict=True)]
    if all(re.fullmatch(r"[-+]?\d{1,15}(\.\d{3})*,\d*", line) for line in lines):
        steps = set(np.diff([float(cell.replace(".", "")) for cell in table.cells(0)]))
        if len(steps) != 1 or steps == {0}:
            raise InputError(
                f"{table.where(0)}: {lines[0]!r} may be one number or two columns; give "
                f"{option('separator', 'none')} for one, or {option('separator', ',')} for two"
            )


def _from_table(table: Table, settings: ForecastSettings) -> Series:
    if settings.separator is None:
        _check_not_one_number(table)
    blank_words(table, settings.missing)
    if table.notes.decided.get("format") in (tsf.FORMAT, psl.FORMAT):
        table.wanted.setdefault("target", "value")
    else:
        table = across.with_time_down(table, settings.series_in_rows)
    naming, cells = panels.choose_series(table)
    chosen = _choose_columns(table, settings)
    columns, time, n, known = chosen.read, chosen.time, len(chosen.targets), len(chosen.known)
    if time:
        dated = timeline.drop_undated(table, time, columns)
        cells = None if cells is None else cells[dated]
    times = _times(table, settings, columns, time, several=cells is not None)
    owner, labels = np.zeros(len(table), int), list[str]()
    if cells is not None:
        owner, labels = panels.number_series(table, cells, times)
    categories = {
        i: found for i, c in enumerate(columns) if i >= n and (found := _categories(table, c))
    }
    cleaned = np.column_stack(
        [_values(table, c, categories.get(i), settings) for i, c in enumerate(columns)]
    )
    rows = np.argsort(owner, kind="stable")
    if times is not None:
        rows = order.chronological(
            table, times, cleaned, owner, settings.repeated, list(categories)
        )
    body, after = trim(table, chosen, rows, cleaned, owner, labels, dated=times is not None)
    # Gaps before a column's first value in a series have no past, so they take that value.
    filled = pd.DataFrame(cleaned[rows]).groupby(owner[rows]).ffill().bfill().to_numpy()
    used = body | after if known else body
    rows, body, filled = rows[used], body[used], filled[used]
    cleaned, (kept, owner) = cleaned[rows], np.unique(owner[rows], return_inverse=True)
    if times is not None:
        places, added = grid.missing_steps(table, times.to_numpy()[rows], owner, rows)
        cleaned = np.insert(cleaned, places, np.nan, 0)
        filled = np.insert(filled, places, filled[places - 1], 0)
        times = pd.Index(np.insert(times.to_numpy()[rows], places, added))
        owner, body = (np.insert(x, places, x[places]) for x in (owner, body))
    labels, names = [labels[i] for i in kept if labels], list(map(table.title, columns))
    fields = names, times, np.isnan(cleaned[:, :n]), owner, categories, labels, known
    recorded = _recorded_columns(table, settings, chosen) | naming
    whole = SeriesWithDefaults(filled, *fields, digest="", notes=table.notes, columns=recorded)
    series, coming = whole.take(body), replace(whole, values=cleaned).take(~body)
    return replace(series, digest=_digest(series), coming=coming if known else None)


def _digest(series: Series) -> str:
    ticks = np.empty(0) if series.dates is None else series.times.astype("<i8")
    arrays = map(np.ndarray.tobytes, [series.values.astype("<f8"), series.gaps, ticks])
    named = [*series.labels, str(np.bincount(series.owner).tolist())] if series.labels else []
    return digest([*arrays, *chain(*series.categories.values()), *named])


def _recorded_columns(
    table: Table, settings: ForecastSettings, columns: Columns
) -> dict[str, str | list[str]]:
    """What other data is read with, unless the user says otherwise."""

    def names(among: list[int]) -> list[str]:
        """Their names, if each has one that finds it."""
        found = [table.name_of(column) or "" for column in among]
        return found if all(found) else []

    targets, time = names(columns.targets), columns.time
    is_whole = list(time) == ["date"] or ("date" in time and table.kinds[time["date"]] == "date")
    chosen: dict[str, str | list[str]] = {
        "target": targets[0] if len(targets) == 1 else targets,
        "date_column": (is_whole and table.name_of(time["date"])) or "",
        "features": names(columns.features),
        "known": names(columns.known),
        "missing": list(settings.missing),
    }
    return {setting: name for setting, name in chosen.items() if name}


def _choose_columns(table: Table, settings: ForecastSettings) -> Columns:
    undated = table.says("date_column", "none")
    known = table.find_all(settings.known, option("known"))
    features = table.find_all(settings.features, option("features")) + known
    every = table.says("target", "all")
    if isinstance(settings.target, tuple):
        target = table.find_all(settings.target, option("target"))
    else:
        target = [] if every or (given := table.asked("target")) is None else [given]
    try:  # a time that is not used is no target either
        time = find_time_columns(table, settings, target + features)
    except InputError:
        if not undated:
            raise
        time = {}
    if not target:
        numeric = [c for c in table.content if table.kinds[c] == "number"]
        untimed = [c for c in numeric if c not in time.values()]
        numeric = numeric if undated and not untimed else untimed
        numeric = [c for c in numeric if c not in features] or numeric
        if len(numeric) > 1 and not undated:  # one may name the series, or end a span of time
            aside = [c for c in numeric if panels.names_series(table, c) or is_stamp(table, c)]
            numeric = [c for c in numeric if c not in aside] or numeric
        target = numeric
        if not every or not numeric:
            target = [table.only(numeric, "numeric target", option("target"))]
    if both := [c for c in target if c in known]:
        raise InputError(
            f"{table.name}: {table.show(both[0])} is a target, so its future is not known; leave "
            f"it out of {option('known')}, or name another {option('target')}"
        )
    if set(target) & set(features):
        table.notes.append(f"the target is always read, so it is left out of {option('features')}")
    past = [c for c in features if c not in target + known]
    chosen = Columns(target, past, known, {} if undated else time)
    roles = [f"target {i + 1}" for i in range(len(target))] if len(target) > 1 else ["target"]
    roles += [f"feature {i + 1}" for i in range(len(past))]
    roles += [f"known feature {i + 1}" for i in range(len(known))]
    table.use(**dict(zip(roles, chosen.read, strict=True)), **chosen.time)
    return chosen


def _times(
    table: Table, settings: ForecastSettings, columns: list[int], time: TimeColumns, several: bool
) -> pd.Index | None:
    """What the rows are ordered by, if anything."""
    times = timeline.read_times(table, time, settings) if time else None
    if isinstance(times, pd.DatetimeIndex):
        times = timeline.add_half_days(table, times)
    if not table.says("date_column", "none") and not several:
        panels.check_one_series(table, times, list(time.values()), columns[:1])
        if times is None:
            timeline.check_not_backwards(table, columns)
    if isinstance(times, pd.DatetimeIndex):
        first = " ".join(table.cells(column)[0] for column in time.values())
        table.notes.decided["dates"] = f"{first} is {times[0]}"
        if not several:
            timeline.check_calendar_years(table, times)
    elif times is None:
        table.notes.append(
            f"no dates, so the rows are taken as oldest first; see {option('date_column')}"
        )
    elif len(time) > 1 or (len(times) > 1 and not several and not in_order(times)):
        table.notes.append(
            f"{table.show(time['date'])} does not count steps; the rows keep their order"
        )
        return None
    return times.as_unit("us") if isinstance(times, pd.DatetimeIndex) else times


def _categories(table: Table, column: int) -> list[str]:
    """A feature's words, in lower case. There are none if it holds numbers, even mistyped ones."""
    if table.kinds[column] != "word" or is_truth(table.cells(column)):
        return []
    cells = set(map(folded, set(table.cells(column))))
    words = sorted(
        cell for cell in cells if cell in ("none", "nil") or not numerals.is_missing(cell)
    )
    numbers = [word for word in words if numerals.match(word)]
    if len(numbers) > max(3, len(words) / 2) or any(re.search(r"\d[.,]\d", x) for x in numbers):
        return []
    what = f"{table.name}: {table.show(column)}"
    limits.check(
        what, len(words), limits.CATEGORIES, "categories", f"leave it out of {option('features')}"
    )
    table.notes.append(
        f"{table.show(column)}: gave each of its {count(len(words), 'word')} a column of 0 and 1 "
        f"({some(map(excerpt, words))})"
    )
    return words


def _values(
    table: Table, column: int, words: list[str] | None, settings: ForecastSettings
) -> np.ndarray:
    if words:
        place = {word: i for i, word in enumerate(words)}
        return np.array([place.get(folded(cell), np.nan) for cell in table.cells(column)])
    values = read_numbers(table, column, settings.decimal)
    blank_codes(table, column, values, settings.missing)
    return values
