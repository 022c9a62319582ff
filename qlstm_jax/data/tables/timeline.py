"""Reading a table's times, and putting its rows in their order.

A date may be ISO, or have its day or month first, with month names in English, German, French,
Spanish, Italian, Portuguese or Dutch, and a two-digit year up to 2040. Quarters are read, and so
are the weeks of ISO and of the CDC, and ranges by their start. A clock such as ``18:30``, ``18.30``
or ``1830`` may be in the same cell or another, as may AM and PM. The year may have a column of its
own, beside those of the month and day, the day of the year, the week or the quarter. Time zones are
converted to UTC, unless every time is local midnight. ``--date-format`` takes any other spelling,
in the codes of ``strptime``.

- Numbers from ``yyyymmdd`` to ``yyyymmddhhmmss`` are dates under any name. In a column named like a
  date, so are years, ``yyyyq``, ``yyyymm``, ``yyyy.mm``, ``yyyyww``, ``yyyyddd``, a spreadsheet's
  day numbers and time since 1970. Years and ``yyyymm`` also are in a first column with an empty
  name, and years and months in the first columns of a file with no header.
- Every row that has a value must have a valid date.
- Day numbers are a spreadsheet's. If they would then start after 2040, or their column is called
  Julian or MJD, the reader stops until you give ``--date-format mjd`` or ``excel``.
- Day or month comes first in the order in which every date exists and, if both do, in the one whose
  steps are far more even. The same goes for which end of ``20-Jan-01`` is the year.
- A range may leave the year to its end, as ``Jan 6 - Jan 12, 2020`` does, but not with slashes.
- Of several columns of dates, one that runs one way and never repeats is taken. ``--date-column``
  is also asked for if there are no dates but an unused column counts down.
- ``--series-column none`` says that rows are one series, as when a sensor takes over from another.
- A typical year, whose months come from different years, stops the reader until you give
  ``--date-column none``, and so does a water or fiscal year.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.tables import dates, numerals
from qlstm_jax.data.tables.amounts import read_numbers
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.tables.time_columns import (
    TimeColumns,
    clocks,
    part_named,
    plain_numbers,
    unknown_spelling,
)
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.settings import DatedSettings

_SECONDS = {"hour": 3600, "minute": 60, "second": 1}


def check_not_backwards(table: Table, used: list[int]) -> None:
    """A column that counts down evenly is probably a time under a name that is not known."""
    for column, kind in enumerate(table.kinds[:100]):
        if kind == "number" and column not in used:
            steps = np.diff(plain_numbers(table, column))
            falls = len(steps) >= max(4, len(table) / 2) and (steps < 0).all()
            if falls and np.isclose(steps, np.median(steps), rtol=0.11, atol=0).mean() > 0.7:
                raise InputError(
                    f"{table.name}: {table.show(column)} counts down, so the rows may be newest "
                    "first; give "
                    f"{option('date_column', table.name_of(column) or column + 1, quoted=True)} "
                    f"to reverse them, or {option('date_column', 'none')} to take them as they "
                    "stand"
                )


def drop_undated(table: Table, columns: TimeColumns, used: list[int]) -> np.ndarray:
    """Drop the rows with neither a date nor a value in the ``used`` columns, and mark the rest."""

    def gaps(among: Iterable[int]) -> np.ndarray:
        return np.array([list(map(numerals.is_missing, table.cells(c))) for c in among])

    blank = np.asarray(gaps(columns.values()).any(axis=0))
    if blank.all():
        first = table.show(next(iter(columns.values())))
        raise InputError(f"{table.name}: {first} is empty; check {option('date_column')}")
    if blank.any() and len(rows := np.flatnonzero(blank & ~gaps(used).all(axis=0))):
        raise InputError(
            f"{table.name}, {table.places(rows)}: a value has no date; write the whole date in "
            f"every row, or give {option('date_column', 'none')} to take the rows as they stand"
        )
    table.drop(blank, "with no date")
    return ~blank


def read_times(table: Table, columns: TimeColumns, settings: DatedSettings) -> pd.Index:
    """Each row's date, or its number if the column merely counts."""
    days = {part: c for part, c in columns.items() if part not in (*_SECONDS, "clock")}
    times = _read_days(table, days, settings)
    if days != columns:
        seconds = _read_clock(table, columns, settings)
        if not isinstance(times, pd.DatetimeIndex):
            return times + seconds / 86_401  # so that a day's last hour is not the next one's first
        times = times.normalize() + np.round(seconds * 1e6).astype("timedelta64[us]")
    if times.hasnans:
        row = int(times.isna().argmax())
        written = " ".join(table.cells(c)[row] for c in columns.values())
        raise dates.not_a_date(table.where(row), written)
    return times


def add_half_days(table: Table, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Complete a twelve-hour clock, or two readings a day, from a column of AM and PM."""
    if times.hour.max() > 12 or (times.is_unique and times.is_normalized):
        return times
    for column in (c for c in table.content if table.kinds[c] == "word"):
        halves = [cell.strip().lower().replace(".", "") for cell in table.cells(column)]
        if set(halves) <= {"am", "pm"}:
            table.notes.append(f"took AM and PM from {table.show(column)}")
            hours = 12 * (np.array(halves) == "pm") - 12 * (times.hour == 12)
            return times + pd.to_timedelta(hours, unit="h").as_unit("us")
    return times


def _read_clock(table: Table, columns: TimeColumns, settings: DatedSettings) -> np.ndarray:
    if "clock" in columns:
        return clocks(table.cells(columns["clock"]), bare=True)
    parts = [part for part in _SECONDS if part in columns]
    seconds = sum(_SECONDS[p] * read_numbers(table, columns[p], settings.decimal) for p in parts)
    return np.clip(seconds, 0, 90_000)


def _read_days(table: Table, columns: TimeColumns, settings: DatedSettings) -> pd.Index:
    first = next(iter(columns.values()))
    if settings.date_format:
        return dates.by_format(table.cells(first), settings.date_format)
    if any(table.kinds[c] != "number" for c in columns.values()):
        rows = zip(*map(table.cells, columns.values()), strict=True)
        cells = [" ".join(row).strip() for row in rows]
        return dates.parse_dates(cells, settings.date_order, table.where, table.notes)
    numbers = {part: read_numbers(table, c, settings.decimal) for part, c in columns.items()}
    if "date" not in numbers:
        return _from_parts(numbers)
    dated = dates.from_numbers(numbers["date"], part_named(table, first) or "date")
    if _hides_a_calendar(numbers["date"], dated[1] if dated else ""):
        raise unknown_spelling(table, first)
    if not dated:
        return pd.Index(numbers["date"])
    late = dated[0].min().year > dates.LAST_SHORT_YEAR
    if "spreadsheet" in dated[1] and (late or re.search(r"\bm?jd|julian", table.key(first))):
        raise InputError(
            f"{table.where(0)}: {excerpt(table.cells(first)[0])} in {table.show(first)} may be a "
            f"modified Julian day, or a spreadsheet's day in {dated[0][0].year}; give "
            f"{option('date_format', 'mjd', quoted=True)} or "
            f"{option('date_format', 'excel', quoted=True)}"
        )
    table.notes.append(f"read {table.show(first)} as dates, in {dated[1]}")
    return dated[0]


def _hides_a_calendar(numbers: np.ndarray, taken_for: str) -> bool:
    """Whether numbers such as 31122020 or 2012312330 step more evenly when read as dates."""
    if len(numbers) < 3 or numbers.max() >= 10**14 or (numbers % 1).any():
        return False
    if taken_for.startswith("y") and taken_for != "yyyyww":
        return False  # these are a calendar already, while week 191220 may be a day of 2019
    first = numbers[:2000]
    spellings = ["%d%m%Y", "%m%d%Y", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S", "%d%m%y", "%m%d%y"]
    if taken_for in ("spreadsheet day numbers", "yyyyww"):
        spellings = ["%y%m%d", "%y%j"]
    for spelling in spellings:
        width = len(f"{pd.Timestamp(2020, 1, 1):{spelling}}")
        if 10 ** (width - 2) < first.max() < 10**width:
            times = dates.by_format([f"{x:0{width}.0f}" for x in first], spelling)
            if not times.hasnans and len(set(np.diff(times))) < len(set(np.diff(first))):
                return True
    return False


def _from_parts(numbers: dict[str, np.ndarray]) -> pd.DatetimeIndex:
    parts = {part: np.clip(x, -1, 10_000).astype(int) for part, x in numbers.items()}
    year = parts["year"]
    if "yearday" in parts:  # which may have a fraction
        minutes = np.round(numbers["yearday"] % 1 * 1440).astype("timedelta64[m]")
        return dates.from_yearday(year, parts["yearday"]) + minutes
    if year.min() >= 0 and year.max() < 100:
        year = dates.whole_years(year)
    if "week" in parts:
        return dates.from_weeks(year, parts["week"])
    month = 3 * parts["quarter"] - 2 if "quarter" in parts else parts["month"]
    return dates.from_fields(year, month, parts.get("day", 1))


def check_calendar_years(table: Table, times: pd.DatetimeIndex) -> None:
    """Stop where the rows are in order and their years are not, so that sorting would spoil them.

    A typical year runs from January to December, each month from another year. A water or fiscal
    year has one number for, say, October to the next September.
    """
    if times.is_monotonic_increasing or times.is_monotonic_decreasing:
        return
    days = (32 * times.month + times.day)[:-1]  # the last hour may be the next year's first
    # So may more in UTC, or else the first hours may be the last of the year before.
    days = days[(days != 32 + 1) & (days != 32 * 12 + 31)]
    if (
        len(days) >= len(times) // 2
        and days.nunique() > 1
        and days.is_monotonic_increasing
        and np.count_nonzero(np.diff(times.year)) <= 24
        and times.max() - times.min() > pd.Timedelta(days=400)
    ):
        row = int((times[1:] < times[:-1]).argmax()) + 1
        raise InputError(
            f"{table.where(row)}: the months run on but the year goes from {times[row - 1].year} "
            f"to {times[row].year}, as in a typical year made of several; give "
            f"{option('date_column', 'none')} to keep the rows in their order"
        )
    if times.month.nunique() < 6:
        return
    for start in range(2, 13):
        days = 32 * (12 * (times.year - (times.month >= start)) + times.month) + times.day
        if days.is_monotonic_increasing or days.is_monotonic_decreasing:
            first = "" if days.is_monotonic_increasing else "put the oldest row first and "
            raise InputError(
                f"{table.name}: the year's number changes at month {start}, as in a water or "
                f"fiscal year; write calendar years, or {first}give "
                f"{option('date_column', 'none')} to keep the rows in their order"
            )
