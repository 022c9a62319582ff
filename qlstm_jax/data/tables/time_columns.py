"""Finding the columns that together tell each row's time."""

import re
from contextlib import suppress
from itertools import takewhile

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.tables import dates, names, numerals
from qlstm_jax.data.tables.pattern import are_years
from qlstm_jax.data.tables.table import Table
from qlstm_jax.data.text.cleaning import tidy
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError
from qlstm_jax.settings import DatedSettings

# A spreadsheet may put the day from which it counts before a time of day.
_CLOCK = re.compile(
    r"(?:(?:1899-12-3[01]|1900-01-01|1970-01-01|0 days)[ t])?(\d\d?)"
    r"(?:(?P<mark>[:.h])(\d\d)(?:[:.](\d\d(?:\.\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r"(?P<until> ?[-–] ?\d\d?(?:[:.]\d\d){0,2})?(?: ?(?:utc|gmt|z|h|uhr))?"
)
_STAMP = re.compile(r"\s*((19|20)\d{6}(\d\d){0,3}(\.0)?\s*)?")
_CALENDARS = (
    ("year", "month", "day"),
    ("year", "yearday"),
    ("year", "week"),
    ("year", "quarter"),
)
_CLOCK_NAME = re.compile(r"\b(time|hours?|hhmm|hrmn|uhrzeit|zeit|hora|heure|ora|tijd|klo|время)\b")
# An abbreviation is a part of the time only beside the part before it: "mm" may be rain.
_FOLLOWS = {
    ("year", "mm"): "month",
    ("year", "mon"): "month",
    ("year", "mn"): "month",
    ("month", "dd"): "day",
    ("month", "da"): "day",
    **{("hour", name): "minute" for name in ("mm", "mn", "mi", "min")},
    **{("minute", name): "second" for name in ("ss", "sec", "second")},
}

_RANGES = {"year": range(1500, 2200), "month": range(1, 13), "day": range(1, 32), "hour": range(25)}

TimeColumns = dict[str, int]
"""Columns by their part: ``date`` or a calendar's parts, then ``clock`` or ``hour`` and below."""


def find_time_columns(table: Table, settings: DatedSettings, taken: list[int]) -> TimeColumns:
    """None, a date, a date and a clock, or parts such as year, month and day."""
    date = table.asked_or_none("date_column", several=True)
    free, parts = [c for c in table.content if c not in taken], _named_parts(table)

    def leading(fields: tuple[str, ...]) -> TimeColumns:
        return {field: parts[field] for field in takewhile(lambda x: x in parts, fields)}

    calendar, hours = max(map(leading, _CALENDARS), key=len), leading(("hour", "minute", "second"))
    if date is None and settings.date_format:
        date = _formatted(table, free, settings.date_format)
    if date is None:
        date = _written_dates(table, free, settings)
    if date is None and len(calendar) > 1:
        if "day" not in calendar and "yearday" not in calendar:
            return calendar
        return calendar | (hours or _clock(table, free, list(calendar.values()), None))
    if date is None and (date := _numeric_time(table, free, bool(taken))) is None:
        _check_none_is_unread(table, free)
        return {}
    clock = _clock(table, free, [date], parts.get("hour"))
    repeats = table.frame[date].nunique() <= len(table) / 2
    if not clock and repeats and hours and hours["hour"] != date:
        clock = hours if plain_numbers(table, hours["hour"]).max() <= 24 else {}
    return {"date": date} | clock


def part_named(table: Table, column: int) -> str:
    """The part of a time that the column's name gives, in English, or else its name."""
    name = re.sub(r"^# ?| ?[(\[].*", "", table.key(column))
    return names.TIME_PARTS.get(name) or names.VAGUE_TIME_PARTS.get(name, name)


def _named_parts(table: Table) -> dict[str, int]:
    if not any(table.headers):
        return _unnamed_parts(table)
    parts: dict[str, int] = {}
    part = ""
    for column in table.content:
        name = part_named(table, column)
        part = _FOLLOWS.get((part, name), name)
        if part in ("month", "quarter") or table.kinds[column] == "number":
            parts.setdefault(part, column)
    if "day" in parts and "month" not in parts and plain_numbers(table, parts["day"]).max() > 31:
        parts.setdefault("yearday", parts["day"])
    if "hour" in parts and plain_numbers(table, parts["hour"]).max() > 24:
        del parts["hour"]  # 1830 is a clock
    if "week" in parts and not plain_numbers(table, parts["week"]).isin(range(1, 54)).all():
        del parts["week"]
    if "year" in parts and plain_numbers(table, parts["year"]).max() < 1000:
        parts = {part: c for part, c in parts.items() if part not in ("week", "yearday")}
    return parts


def _unnamed_parts(table: Table) -> dict[str, int]:
    """Under no header, the first columns if they are years, months and so on, and never repeat."""
    parts: dict[str, int] = {}
    for (part, usual), column in zip(_RANGES.items(), table.content[:-1], strict=False):
        numbers = plain_numbers(table, column)
        if len(numbers) < len(table) or not numbers.isin(usual).all():
            break
        parts[part] = column
        if len(parts) > 1 and not table.frame.duplicated(list(parts.values())).any():
            return parts if table.frame[parts["month"]].nunique() > 4 or len(parts) > 2 else {}
    return {}


def _formatted(table: Table, columns: list[int], spelling: str) -> int:
    shares = {c: np.mean(dates.by_format(table.sample(c), spelling).notna()) for c in columns}
    if not (fitting := [c for c in columns if shares[c] > 0.5]):
        raise InputError(
            f"{table.name}: no column fits {option('date_format', spelling, quoted=True)}; "
            f"correct it, or give {option('date_column')}, with several as a,b, from: "
            f"{table.listing()}"
        )
    return (table.named(names.DATE, fitting) or fitting)[0]


def _written_dates(table: Table, columns: list[int], settings: DatedSettings) -> int | None:
    """Of several columns of dates, the series' own runs one way and never repeats."""
    dated = [c for c in columns if table.kinds[c] == "date"]
    if len(dated) > 1:
        dated = [c for c in dated if not is_clock(table, c)] or dated
    if len(dated) < 2:
        return dated[0] if dated else None
    rising = {}
    for column in dated:
        cells = [cell for cell in table.cells(column) if not numerals.is_missing(cell)]
        with suppress(InputError):  # reported if the user names this column
            found = dates.parse_dates(cells, settings.date_order, str, [])
            if in_order(found) and 2 * len(found) > len(table):
                rising[column] = found.is_monotonic_increasing
    if len(set(rising.values())) == 1:
        return (table.named(names.DATE, rising) or list(rising))[0]
    return table.only(dated, "date", option("date_column"))


def _numeric_time(table: Table, columns: list[int], has_target: bool) -> int | None:
    numeric = [c for c in columns if table.kinds[c] == "number"]
    if not has_target and len(numeric) == 1:  # whatever its name, it is the series
        columns, numeric = [c for c in columns if c not in numeric], []
    stamped = [c for c in numeric[:9] if is_stamp(table, c)]
    counters = [c for c in numeric if any(table.key(c) in group for group in names.DATE)]
    keys = {c: table.key(c) for c in numeric}
    timelike = [c for c in numeric if keys[c] in names.TIME_PARTS or names.TIMELIKE.search(keys[c])]
    alike = (c for c in timelike if in_order(plain_numbers(table, c)))
    found = table.named(names.DATE[:1], columns) or stamped or table.named(names.DATE, counters)
    return next(iter(found or alike), 0 if _is_dated_index(table) else None)


def _is_dated_index(table: Table) -> bool:
    """Whether a first column with no name, which passes for row numbers, holds dates."""
    if 0 in table.content or table.key(0) not in ("", "unnamed 0"):
        return False
    return are_years(plain_numbers(table, 0)) or _are_dates(table, 0)


def _check_none_is_unread(table: Table, columns: list[int]) -> None:
    for column in columns:
        if table.kinds[column] == "word" and names.TIMELIKE.search(table.key(column)):
            digits = (sum(map(str.isdecimal, cell)) for cell in table.sample(column))
            if min(digits) >= 6 and not is_clock(table, column):
                raise unknown_spelling(table, column)


def unknown_spelling(table: Table, column: int) -> InputError:
    return InputError(
        f"{table.where(0)}: {table.show(column)} seems to hold times, but how to read "
        f"{excerpt(table.cells(column)[0])} is not clear; give {option('date_format')}, as in "
        f"'%d%m%Y %H%M', or {option('date_column', 'none')} to take the rows as they stand"
    )


def is_stamp(table: Table, column: int) -> bool:
    """Whether the numbers are dates such as 20150301, whatever the column's name."""
    return all(map(_STAMP.fullmatch, table.sample(column))) and _are_dates(table, column)


def _are_dates(table: Table, column: int) -> bool:
    """Whether each of the numbers is a year with its month, and perhaps more."""
    numbers = plain_numbers(table, column)
    found = dates.from_numbers(numbers.to_numpy(), "") if numbers.nunique() > 1 else None
    return found is not None and found[1].startswith("yyyym") and not found[0].hasnans


def _clock(table: Table, free: list[int], day: list[int], hour: int | None) -> TimeColumns:
    """The column with the time of day, if the day's own columns have none."""
    others = [c for c in free if c not in day]
    sample = [cell for cell in table.sample(day[0]) if not numerals.is_missing(cell)]
    if table.kinds[day[0]] == "date":
        if not all(map(dates.is_midnight, sample)):
            return {}
    elif len(day) == 1 and not all(re.fullmatch(r"\s*\d{5,8}(\.0)?\s*", cell) for cell in sample):
        return {}
    if written := [c for c in others if is_clock(table, c)]:
        return {"clock": written[0]}
    # 18.30 and 1830 are a clock only under such a name, and where the day alone repeats.
    named = [c for c in others if _CLOCK_NAME.search(table.key(c)) and c != hour]
    if named and table.frame[day].duplicated().mean() >= 0.4:
        found = [c for c in named if not np.isnan(clocks(table.sample(c), bare=True)).all()]
        return {"clock": found[0]} if found else {}
    return {}


def clocks(cells: list[str], *, bare: bool) -> np.ndarray:
    """Each time of day, or a range's start, in seconds or NaN. ``bare`` admits 1830 and 18.3."""
    plain = [tidy(cell).lower().removesuffix(".0") for cell in cells]
    if bare and any(re.fullmatch(r"\d{3,6}", cell) for cell in plain):
        width = 6 if max(map(len, plain)) > 4 else 4
        plain = [re.sub(r"(\d\d)\B", r"\1:", cell.zfill(width)) for cell in plain]
    seconds = {}
    for cell in set(plain):
        if time := _CLOCK.fullmatch(re.sub(r"^\d+\.\d$", r"\g<0>0", cell)):
            hour, mark, minute, second, half, until = time.groups("")
            if bare or mark in (":", "h") or second or half or (until and len(hour) == 2):
                seconds[cell] = dates.time_of_day(hour, minute, second, half)
    return np.array([seconds.get(cell, np.nan) for cell in plain])


def is_clock(table: Table, column: int) -> bool:
    if table.kinds[column] == "number":
        return False
    cells = [cell for cell in table.sample(column) if not numerals.is_missing(cell)]
    return bool(cells) and not np.isnan(clocks(cells, bare=False)).any()


def plain_numbers(table: Table, column: int) -> pd.Index:
    return pd.Index(pd.to_numeric(table.frame[column], errors="coerce").dropna().astype(float))


def in_order(times: pd.Index) -> bool:
    ordered = times.is_monotonic_increasing or times.is_monotonic_decreasing
    return len(times) > 1 and times.is_unique and ordered
