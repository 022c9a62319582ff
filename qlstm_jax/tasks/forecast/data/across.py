"""Tables whose time runs across the columns, which ``--series-in-rows`` turns to run down.

- A row is a series if the columns are named by years or dates. So it is if they are numbered or
  have no names, and the rows have names of their own, differ in length or are smoother than the
  columns. A row's name is in the columns before its values.
- A row is a part of a series if it has a year, with the months, quarters or weeks across; a year
  and a month, with the days across; or a date, with the hours across. So is a month, with the years
  across. But 24 columns that are only numbered, and whose values follow on down the rows and not
  along them, are 24 daily series.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from qlstm_jax.console import option
from qlstm_jax.data import limits
from qlstm_jax.data.tables import dates, names, numerals
from qlstm_jax.data.tables.pattern import are_years
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import clocks, part_named
from qlstm_jax.data.wording import count, excerpt, some
from qlstm_jax.errors import InputError

_YEAR = re.compile(r"\D{0,4}((?:1[89]|2[01])\d\d)(?:\.0| \[.*)?")
_STAMP = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")
_NUMBERED = re.compile(r"(\D*)(\d{1,6})(?:\.0)?")
_FEWEST_DATES, _FEWEST_STEPS = 5, 12

Block = Float[np.ndarray, "rows columns"]


class Across(NamedTuple):
    part: str
    """What the columns give: the whole ``date``, a ``step``, or a part such as ``month``."""
    times: dict[int, str]
    """Each column's time."""
    down: dict[str, int]
    """The columns with the rest of the time, by their part."""
    sure: bool = True
    """False if the columns' names would fit series side by side as well."""


def with_time_down(table: Table, in_rows: bool | None) -> Table:
    """The table with its time running down. ``in_rows`` is the flag, which a turn needs."""
    if in_rows is False:
        return table
    _take_times_for_names(table)
    across = _time_across(table, bool(in_rows))
    if across and in_rows:
        return _long_form(table, across)
    if in_rows:
        raise InputError(
            f"{table.name}: found no time across the columns ({table.listing()}); if it runs down "
            f"the rows, give {option('series_in_rows', False)}"
        )
    if across:
        first, *_, last = across.times
        span = f"{excerpt(across.times[first])} to {excerpt(across.times[last])}"
        if across.part == "step" or across.down:
            span = f"{table.show(first)} to {table.show(last)}"
        other = f", or {option('series_in_rows', False)} if each column is a series"
        raise InputError(
            f"{table.name}: the {across.part}s run across the columns ({span}); give "
            f"{option('series_in_rows', True)} to read along each row{'' if across.sure else other}"
        )
    return table


def _take_times_for_names(table: Table) -> None:
    """A header of years or of numbered steps looks like data, so it may be among the first rows."""
    for place, (row, below) in enumerate(pairwise(table.frame.iloc[:4].to_numpy().tolist())):
        counted = [int(cell) for cell in row[-_FEWEST_STEPS:] if cell.isdecimal()]
        numbered = len(counted) == _FEWEST_STEPS and set(np.diff(counted)) == {1}
        numbered = numbered and not place and not any(table.headers) and counted[-1] <= len(row)
        dated = table.kinds[0] != "date" and _dates_in(row, evenly=True) and not _dates_in(below)
        if numbered or dated:
            table.notes[:] = [note for note in table.notes if option("header") not in note]
            table.notes.append(f"took {table.places([place])} as the header")
            table.drop(np.arange(len(table)) < place, "above the header")
            table.headers = [[cell.strip()] if cell.strip() else [] for cell in row]
            table.frame = table.frame.iloc[1:]
            for cached in ("kinds", "content"):
                vars(table).pop(cached, None)
            return


def _time_across(table: Table, asked: bool) -> Across | None:
    numeric = [c for c in table.content if table.kinds[c] in ("number", "missing")]
    down = _time_down(table)
    if down and (across := _calendar_across(table, numeric, down, asked)):
        return across
    times = _dates_in([given[0] if given else "" for given in table.headers])
    if times and list(down) == ["month"] and all(len(time) == 4 for time in times.values()):
        return Across("year", times, down)
    # Beside a first column of time, columns named like years are series of their own.
    if times and min(down.values(), default=4) >= 4:
        return Across("date", times, {})
    # A time that repeats down the rows is not each row's own, but, say, its series' first year.
    if not down or (asked and table.frame.duplicated(list(down.values())).any()):
        return _steps(table, numeric, asked)
    return None


def _time_down(table: Table) -> dict[str, int]:
    """The columns that give each row a time, or a part of one."""
    found: dict[str, int] = {}
    for column in range(len(table.headers)):
        part = part_named(table, column)
        if table.kinds[column] == "date" or part in names.DATE[0]:
            found.setdefault("date", column)
        elif part in names.DATE[1] or (part == "mm" and "year" in found):
            found.setdefault("month" if part == "mm" else part, column)
        elif column == 0 and are_years(table.frame[0].iloc[1:13]):
            found["year"] = 0
        elif column == 0 and all(names.key(cell) in dates.MONTH for cell in table.sample(0)):
            found["month"] = 0
    return found


def _numbered(table: Table, columns: list[int]) -> tuple[str, dict[int, str]]:
    """The longest run of names such as V1, V2 and V3: the word that they share, and each number."""
    runs: dict[tuple[str, int], dict[int, str]] = {}
    for column in columns:
        if name := _NUMBERED.fullmatch(table.key(column)):
            runs.setdefault((name[1].strip(), int(name[2]) - column), {})[column] = name[2]
    word, _ = longest = max(runs, key=lambda run: len(runs[run]), default=("", 0))
    return word, runs.get(longest, {})


def _calendar_across(
    table: Table, numeric: list[int], down: dict[str, int], asked: bool
) -> Across | None:
    """The months of each row's year, the hours of its day, or the like."""
    numeric = [c for c in numeric if c not in down.values()]
    word, numbered = _numbered(table, numeric)
    size = len(numbered)
    if list(down) in (["year"], ["date"]):
        year = {"year": next(iter(down.values()))}
        if table.kinds[year["year"]] == "number":
            months = {c: str(m) for c in numeric if (m := dates.MONTH.get(table.key(c)))}
            if len(set(months.values())) == len(months) >= 6:
                return Across("month", months, year)
            if not any(table.headers) and len(numeric) in (12, 13):  # the last is the whole year's
                return Across("month", {c: str(i) for i, c in enumerate(numeric[:12], 1)}, year)
            for part, sizes in (("month", [12]), ("quarter", [4]), ("week", [52, 53])):
                named = word in (part, part[0]) if word else asked or size > 4
                if size in sizes and named:
                    return Across(part, numbered, year)
    if list(down) == ["year", "month"] and size == 31:
        return Across("day", numbered, down)
    if list(down) in (["date"], ["day"], ["year", "month", "day"]):
        seconds = clocks([table.title(c) for c in numeric], bare=False)
        timed = {c: table.title(c) for c, x in zip(numeric, seconds, strict=True) if x >= 0}
        if len(timed) >= _FEWEST_DATES:
            return Across("time", timed, down)
        daily = all(map(dates.is_midnight, table.sample(next(iter(down.values())))))
        if size == 24 and daily:
            if asked or word in ("he", "hr", "hour"):
                return Across("hour", numbered, down)
            if word in ("", "h") and not _are_separate(_block(table, list(numbered))):
                return Across("hour", numbered, down, sure=False)
    return None


def _block(table: Table, columns: list[int]) -> Block:
    """The numbers in the first rows of these columns."""
    cells = table.frame[columns[:500]].iloc[:200].map(lambda cell: cell.replace(",", "."))
    return cells.apply(pd.to_numeric, errors="coerce").to_numpy(float)


def _usual_size(changes: np.ndarray) -> float:
    """The median size of those that are known, or NaN."""
    return float(pd.Series(np.abs(changes).ravel()).median())


def _are_separate(days: Block) -> bool:
    """Whether each column follows on from the day before, and not from the column before.

    Hours may do the first too. But near hours are more alike than distant ones, and a day's last is
    like the next day's first.
    """
    near, distant = (_usual_size(days[:, lag:] - days[:, :-lag]) for lag in (1, 8))
    overnight = _usual_size(days[1:, 0] - days[:-1, -1])
    joined = near < 0.6 * distant and overnight < 2 * distant
    return _usual_size(np.diff(days, axis=0)) < near / 2 and not joined


def _dates_in(row: list[str], *, evenly: bool = False) -> dict[int, str]:
    """The years or dates that most of a row holds. In what may be data, years run ``evenly``."""
    years = ((c, _YEAR.fullmatch(cell.strip())) for c, cell in enumerate(row))
    found = {c: year[1] for c, year in years if year}
    moves = set(np.diff(list(map(int, found.values()))))
    in_order = moves <= set(range(1, 11)) or moves <= set(range(-10, 0))
    if not moves or not in_order or (evenly and len(moves) > 1):
        found = {c: x for c, x in enumerate(row) if dates.is_date(x) or _STAMP.fullmatch(x)}
    return found if len(set(found.values())) >= max(_FEWEST_DATES, len(row) / 2) else {}


def _steps(table: Table, numeric: list[int], asked: bool) -> Across | None:
    run = list(_numbered(table, numeric)[1]) if any(table.headers) else numeric
    if asked and 2 * len(run) < len(numeric):
        run = numeric
    if len(run) < (2 if asked else _FEWEST_STEPS) or not (asked or _look_like_series(table, run)):
        return None
    return Across("step", {c: str(step) for step, c in enumerate(run, 1)}, {})


def _look_like_series(table: Table, columns: list[int]) -> bool:
    """Whether the rows do, rather than the columns."""
    if any(table.kinds[c] == "word" and table.frame[c].is_unique for c in range(columns[0])):
        return True
    block = _block(table, columns)
    along, down = (_usual_size(np.diff(block, axis=axis)) for axis in (1, 0))
    return not np.isnan(along) and (bool(np.isnan(down)) or along < down / 2)


def _long_form(table: Table, across: Across) -> Table:
    """A row for each value, with the columns that name its series, and its time."""
    columns, frame = list(across.times), table.frame
    cells = frame[columns].to_numpy()
    # The empty cells at the end of a row are no part of it.
    there = ~np.frompyfunc(numerals.is_missing, 1, 1)(cells).astype(bool)
    row, place = np.nonzero(np.logical_or.accumulate(there[:, ::-1], axis=1)[:, ::-1])
    if across.part == "year":  # each column is a year, so it is read down before the next
        place, row = np.nonzero(there.T)
    limits.check(table.name, len(row), limits.ROWS, "values")
    if not len(row):
        raise InputError(f"{table.name} has no values in its rows; check the file")
    others = sorted(set(range(len(table.headers))) - {*across.times, *across.down.values()})
    naming = [c for c in others if c < columns[0] and any(map(str.strip, frame[c]))]
    if unused := [table.title(c) for c in others if c in table.content and c not in naming]:
        table.notes.append(f"left out {count(len(unused), 'column')} with no time: {some(unused)}")
    if empty := np.flatnonzero(~there.any(axis=1)).tolist():
        places = table.places(empty)
        table.notes.append(f"skipped {count(len(empty), 'row')} with no values ({places})")
    table.notes.append(f"read {count(len(row), 'value')} along {count(len(frame), 'row')}")

    long = [(table.title(c), frame[c].to_numpy()[row]) for c in naming]
    defaults = {"target": "value"}
    if not across.down:
        unique = [
            c for c in naming if frame[c].str.strip().replace("", None).nunique() == len(frame)
        ]
        if not unique:
            numbers = np.arange(1, len(frame) + 1).astype(str).astype(object)
            joined = frame[naming].agg(" ".join, axis=1) if naming else None
            labels = joined.to_numpy() if joined is not None and joined.is_unique else numbers
            long.append(("row", labels[row]))
        defaults["series_column"] = table.title(unique[0]) if unique else "row"
        defaults["date_column"] = across.part
    long += [(part, frame[c].to_numpy()[row]) for part, c in across.down.items()]
    long += [(across.part, np.array(list(across.times.values()), object)[place])]
    long += [("value", cells[row, place])]
    values = pd.DataFrame(dict(enumerate(x for _, x in long)), frame.index[row], dtype=object)
    headers = [[name] for name, _ in long]
    return Table(
        table.name, values, headers, table.notes, table.separator, wanted=defaults | table.wanted
    )
