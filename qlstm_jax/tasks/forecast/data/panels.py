"""Tables that hold something other than one series running down its rows."""

import re
import unicodedata
from collections import Counter
from itertools import chain, combinations

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.tables import names, numerals
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import part_named, plain_numbers
from qlstm_jax.data.text.cleaning import folded, usual_spellings
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data import tsf

_SERIES_NAME = re.compile(r"(unique|item|ts|(time ?)?series) ?(id|name)|series|symbol|ticker")
_SOURCES = "station|sensor|site|meter|device|store|country|city|patient"
_SOURCE_WORD = re.compile(rf"\b(id|{_SOURCES})\b")
_SOURCE_NAME = re.compile(rf"({_SOURCES}) ?(id|name|code|no|number)?")
_STEP_NAMES = ("ds", "t", "step", "timestep", "time step", "time idx", "timestamp", "date")
_CALENDAR_NAME = re.compile(
    r"year|yearday|quarter|month|week|day|hour|minute|second|weekday|dow|day ?of ?week|season"
    r"|(settlement )?period|slot|interval|shift"
)


def choose_series(table: Table) -> tuple[dict[str, str], "pd.Series[str] | None"]:
    """The settings that find the series again, and if they are several, each row's.

    With ``--series``, the other series' rows are dropped.
    """
    column = table.asked_or_none("series_column", several=True)
    if column is None and table.notes.decided.get("format") == tsf.FORMAT:
        column = None if table.says("series_column", "none") else 0
    given = table.wanted.get("series")
    if column is None:
        if given is not None and not isinstance(given, names.Preferred):
            raise InputError(
                f"{table.name}: {option('series', given, quoted=True)} needs "
                f"{option('series_column')} too"
            )
        return {}, None
    unnamed = table.frame[column].map(str.strip).to_numpy() == ""
    unnamed[unnamed] = [all(map(numerals.is_missing, x)) for x in table.frame[unnamed].to_numpy()]
    table.drop(unnamed, "with no content")
    cells = table.frame[column].map(lambda cell: unicodedata.normalize("NFC", cell.strip()))
    chosen = {"series_column": name} if (name := table.name_of(column)) else {}
    table.notes.decided["series_column"] = table.title(column)
    if given is None and (cells == "").any():
        raise InputError(
            f"{table.name}: {table.show(column)} names no series in "
            f"{table.places(np.flatnonzero(cells == ''))}; write the name in every row"
        )
    if given is not None:
        there, asked = cells.unique().tolist(), unicodedata.normalize("NFC", given)
        found = [x for x in there if x == asked] or [x for x in there if x.lower() == asked.lower()]
        if len(there) == 1 and isinstance(given, names.Preferred):
            found = there
        if len(found) != 1:
            raise InputError(
                f"{table.name}: {table.show(column)} holds {len(there):,} series, and none is "
                f"{given!r}; give {option('series')} one of: {some(map(excerpt, there), 20)}"
            )
        table.drop(cells != found[0], f"of series other than {excerpt(found[0])}")
        table.notes.decided["series"] = found[0]
        chosen |= {"series": found[0]} if chosen else {}
    table.take_out(column)
    table.notes.append(f"series from {table.show(column)}")
    return chosen, cells if given is None else None


def number_series(
    table: Table, cells: "pd.Series[str]", times: pd.Index | None
) -> tuple[np.ndarray, list[str]]:
    """Each row's series as a number, and their names in the order in which they first come.

    Names that differ only in case, spacing or a full stop are one series, unless they share a time.
    """
    cells = cells.reset_index(drop=True)
    usual = cells.map(usual_spellings(Counter(cells), lambda name: folded(name.casefold())))
    if times is not None and (usual != cells).any():
        rows = pd.DataFrame({"usual": usual, "own": cells, "at": times}).drop_duplicates()
        apart = rows["usual"][rows.duplicated(["usual", "at"])]
        usual = usual.mask(usual.isin(apart), cells)
    if respelt := dict(zip(cells[usual != cells], usual[usual != cells], strict=True)):
        pairs = (f"{excerpt(name)} and {excerpt(other)}" for other, name in respelt.items())
        table.notes.append(f"took for one series each: {some(pairs)}")
    owner, labels = pd.factorize(usual)
    table.notes.append(f"read {len(labels):,} series ({some(map(excerpt, labels))})")
    return owner, list(labels)


def check_one_series(
    table: Table, times: pd.Index | None, time: list[int], used: list[int]
) -> None:
    """Stop where a column parts the rows into series, each of which has the times to itself."""
    if table.says("series_column", "none"):
        return
    free = [c for c in table.content[:50] if c not in time and c not in used]
    ids = [c for c in free if _could_name_series(table, c)]
    ids.sort(key=lambda c: (not names_series(table, c), table.kinds[c] == "number"))
    counters = (_counter(table, c) for c in free if table.kinds[c] == "number")
    clocks = [times] if times is not None else [x for x in counters if x is not None]
    tried = chain.from_iterable(combinations(ids[:8], n) for n in (1, 2, 3))
    dividing = (x for x in map(list, tried) if any(_divides(table, x, at) for at in clocks))
    named = [c for c in ids if names_series(table, c) or _is_source(table, c, times is not None)]
    if found := next(dividing, named[:1]):
        flag = ",".join(table.name_of(c) or str(c + 1) for c in found)
        there = table.frame[found].drop_duplicates().agg(" ".join, axis=1).tolist()
        raise InputError(
            f"{table.name}: {' with '.join(map(table.show, found))} parts the rows into "
            f"{len(there):,} series ({some(map(excerpt, there))}); give "
            f"{option('series_column', flag, quoted=True)} to forecast them all, and add "
            f"{option('series', there[0], quoted=True)} for one. If they are all one series, give "
            f"{option('series_column', 'none')}"
        )
    if times is not None and table.key(time[0]) in _STEP_NAMES and times.dtype.kind == "f":
        again = np.flatnonzero(times == times[0])
        if len(again) > 1 and np.diff(again).min() > 2 and (np.diff(times) > 0).mean() > 0.7:
            raise InputError(
                f"{table.where(again[1])}: {table.show(time[0])} starts again, "
                f"{count(len(again) - 1, 'time')}, so the file holds several series; name them in "
                f"a column for {option('series_column')}, or give {option('date_column', 'none')} "
                "to read them as one"
            )


def names_series(table: Table, column: int) -> bool:
    return bool(_SERIES_NAME.fullmatch(table.key(column)))


def _is_source(table: Table, column: int, timed: bool) -> bool:
    """Whether the column names places or devices, in blocks of rows or, with no times, in turn."""
    cells, name = table.frame[column], table.key(column)
    sources = cells.nunique()
    in_blocks = (cells != cells.shift()).sum() == sources
    is_named = bool(_SOURCE_NAME.fullmatch(name)) and all(map(str.strip, cells))
    if timed:
        return is_named and in_blocks and sources <= len(table) / 5
    if in_blocks:
        return bool(_SOURCE_WORD.search(name))
    return is_named and bool((cells == cells.shift(sources)).iloc[sources:].mean() > 0.8)


def _could_name_series(table: Table, column: int) -> bool:
    if table.kinds[column] == "date" or _CALENDAR_NAME.fullmatch(part_named(table, column)):
        return False
    if table.kinds[column] == "number":
        numbers = plain_numbers(table, column)
        if (numbers % 1).any() or numbers.isin(range(1900, 2100)).all():
            return False
    return 1 < table.frame[column].nunique() <= len(table) / 2


def _counter(table: Table, column: int) -> pd.Index | None:
    """The column, if it mostly counts up by one and is no part of a calendar."""
    numbers = plain_numbers(table, column)
    counts = len(numbers) == len(table) > 1 and (np.diff(numbers) == 1).mean() > 0.8
    return numbers if counts and not _CALENDAR_NAME.fullmatch(part_named(table, column)) else None


def _divides(table: Table, columns: list[int], times: pd.Index) -> bool:
    """Whether times that repeat or run back do neither within each value of these columns."""
    stamps = pd.Series(times.to_numpy().astype(float))
    repeats = stamps.duplicated().mean() > 0.2
    if not repeats and (times.is_monotonic_increasing or times.is_monotonic_decreasing):
        return False
    groups = table.frame.groupby(columns, sort=False).ngroup().to_numpy()
    if groups.max() + 1 > len(table) / 3:
        return False
    if repeats and isinstance(times, pd.DatetimeIndex):
        return bool(pd.MultiIndex.from_arrays([groups, stamps]).duplicated().mean() < 0.01)
    steps = stamps.groupby(groups).diff().dropna()
    if not (steps > 0).all() and not (steps < 0).all():
        return False
    if repeats:
        return True
    # Series with few times in common lie in blocks that overlap. So does one series that was
    # sorted by a feature, but there no time repeats, and the steps are uneven.
    first, last = stamps.groupby(groups).min(), stamps.groupby(groups).max()
    overlap = last.min() - first.max() > (last - first).min() / 10
    apart = stamps.duplicated().mean() > 0.02 or (steps == steps.median()).mean() > 0.95
    return bool((np.diff(groups) >= 0).all() and overlap and apart)
