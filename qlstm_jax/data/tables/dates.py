"""Dates in any usual spelling. The whole column decides whether day or month comes first."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from qlstm_jax.console import option
from qlstm_jax.data.tables.numerals import StoredNumber
from qlstm_jax.data.text.cleaning import tidy
from qlstm_jax.data.wording import excerpt
from qlstm_jax.errors import InputError

_MONTHS = (  # English, German, French, Spanish, Italian, Portuguese and Dutch
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
MONTH = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, start=1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|de|at|[tm年月日년월일]"
)
_TIME = re.compile(
    # After a day in figures, a clock may be 18, 1830, 18.30 or 18h30. Elsewhere it has a colon.
    r"(?:^([12]\d{7}|\d+[-/.]\w+[-/.]\d+),?[-:_t ]|(?<!\d)(?=\d\d?:\d\d))"
    r"(\d\d|\d(?=[-:.h]| ?[ap]))(?:([-:.h]?)(\d\d)(?:\3(\d\d(?:[.,]\d+)?))?)?(?!\d|:\d)h?"
    r" ?(?:([ap])\.?m\b\.?)?"
    r" ?(?:(?:utc|gmt)?([-+]\d\d):?(\d\d)?|(z|utc|gmt|[a-z]{1,3}[sde]t)\b)?"
)
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"cet": 1, "cest": 2, "bst": 1}
_PLAIN_ISO = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_RANGE = re.compile(
    r"(?i)\s+(?:[-–—~]|to|bis)\s+(?=\w)|(?<=[\dZ])(?:/|--|–|, )(?=\d{4}-\d\d-)"
    r"|(?:(?<=:\d\d)|(?<=[./]\d{4}))[-–](?=\d\d?[./]\d\d?[./])"
)
_WEEK = re.compile(r"(?i)\s*([12]\d{3})[- ]?w ?(5[0-3]|[0-4]?\d)\s*")
_DOTTED_RANGE = re.compile(r"(\d\d?)\.(?:(\d\d?)\.?)? ?(?:[-–—]|bis) ?(\d\d?)\.(\d\d?)\.(\d{4})")
_DAY_AND_MONTH = r"(?:(?:0?[1-9]|[12]\d|3[01])[-/.]){2}"
_TWO_DAYS = re.compile(rf"\s*({_DAY_AND_MONTH}(?:\d\d)?(\d\d))-({_DAY_AND_MONTH}(\d\d))\s*")
_DAY_OF_1970 = {"excel": 25_569, "mjd": 40_587}
LAST_SHORT_YEAR = 2040
_MONTH_BETWEEN = "?m?"  # as in 20-Jan-01, where either end may be the year

Field = np.ndarray | int


class _WrittenDate(NamedTuple):
    fields: tuple[int, int, int]
    order: str | None  # what the fields are, where the spelling alone tells
    seconds: float = 0.0
    offset: float = 0.0


def is_date(cell: str) -> bool:
    return _parse(cell) is not None


def is_midnight(cell: str) -> bool:
    return (parts := _parse(cell)) is None or not parts.seconds


def _parse(cell: str) -> _WrittenDate | None:
    if len(cell) > 60:
        return None
    if parts := _parse_usual(cell := tidy(cell).lower()):
        return parts
    if dotted := _DOTTED_RANGE.fullmatch(cell):  # 30.12. - 05.01.2020, or 06.-12.01.2020
        day, month, last_day, last_month, last_year = map(int, dotted.groups("0"))
        month = month or (last_month - 1 - (day > last_day)) % 12 + 1
        return _WrittenDate((last_year - (month > last_month), month, day), "ymd")
    start, *end = _RANGE.split(cell, 1)
    if re.fullmatch(r"\D*\d\d?\D*", start) and (year := re.search(r"\b\d{4}\b", "".join(end))):
        # In "Dec 28 - Jan 3, 2021" the year is the end's alone.
        first, last = _parse_usual(f"{start} {year[0]}"), _parse_usual(end[0])
        if first and first.order == "ymd":
            _, month, day = first.fields
            if last and last.order == "ymd":
                wraps = month > last.fields[1]
            else:  # "Dec 28 - 3, 2021"
                wraps = month == 12 and day > int(re.findall(r"\d+", end[0])[0])
            return first._replace(fields=(int(year[0]) - wraps, month, day))
    if not re.search(r"\d\d", start) or not re.search(r"\d", "".join(end) or start):
        return None
    return _parse_usual(re.sub(r"^[(\[]| ?\([a-z/]{3,9}\)$", "", start))  # a bracket, or (CET)


def _parse_usual(cell: str) -> _WrittenDate | None:
    seconds, offset = 0.0, 0.0
    if time := _TIME.search(cell):
        before, hour, _, minute, second, half, zone_hour, zone_minute, zone = time.groups("")
        seconds = time_of_day(hour, minute, second, half)
        offset = 3600 * (int(zone_hour or 0) + _ZONES.get(zone, 0))
        offset += 60 * int(zone_hour[:1] + (zone_minute or "0"))
        cell = f"{before or cell[: time.start()]} {cell[time.end() :]}"
    day = _day(re.sub(r"^(\d{4})(\d\d)(\d\d)[t ]+$", r"\1-\2-\3", cell))
    return _WrittenDate(*day, seconds, offset) if day and seconds >= 0 else None


def time_of_day(hour: str, minute: str, second: str, half: str) -> float:
    """In seconds, or NaN if there is no such time. ``half`` is a, p or empty."""
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    seconds = 3600 * hours + 60 * int(minute or 0) + float(second.replace(",", ".") or 0)
    return seconds if int(hour) <= 24 and int(minute or 0) < 60 else np.nan


def _day(cell: str) -> tuple[tuple[int, int, int], str | None] | None:
    if years := re.fullmatch(r"([12]\d{3})[-/–][12]\d{3}", cell):
        return (int(years[1]), 1, 1), "ymd"
    if quarter := re.fullmatch(r"(\d{4})[- /]?q([1-4])|q([1-4])[- /]?(\d{4})", cell):
        return (int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3]) - 2, 1), "ymd"
    if week := _WEEK.fullmatch(cell):
        monday = pd.Timestamp.fromisocalendar(int(week[1]), 1, 1)
        monday += pd.Timedelta(weeks=int(week[2]) - 1)
        return (monday.year, monday.month, monday.day), "ymd"
    digits = re.findall(r"\d+", cell)
    names = [word for word in re.findall(r"[^\W\d]+", cell) if not _FILLER.fullmatch(word)]
    if len(names) > 1 or any(len(field) not in (1, 2, 4) for field in digits):
        return None
    n = [int(field) for field in digits]
    year_first = bool(n) and len(digits[0]) == 4
    if names:
        if names[0] not in MONTH or len(n) not in (1, 2) or len(digits[-1]) + len(digits[0]) < 3:
            return None
        if max(map(len, digits)) < 4 and re.search(rf"\d\W*{names[0]}\W*\d", cell):
            return (n[0], MONTH[names[0]], n[1]), _MONTH_BETWEEN
        year, day = (n[0], 1) if len(n) == 1 else n if year_first else n[::-1]
        return (year, MONTH[names[0]], day), "ymd"
    if len(n) == 2 and re.fullmatch(r"\d{4} ?[-/m年 ] ?\d\d?月?|\d\d?[-/]\d{4}", cell):
        return (max(n), min(n), 1), "ymd"
    if len(n) == 3 and len(digits[1]) < 4:
        return (n[0], n[1], n[2]), "ymd" if year_first else None
    return None


def by_format(cells: list[str], spelling: str) -> pd.DatetimeIndex:
    """Dates in a ``strptime`` format, in UTC, with NaT for a misfit. A range gives its start."""
    written = [x.removesuffix(".0") if isinstance(x, StoredNumber) else x.strip() for x in cells]
    if all(re.fullmatch(_PLAIN_ISO, cell) for cell in written) and spelling[:5] != "%Y-%d":
        spelling = "ISO8601"  # a DataFrame's dates are so, whatever the training file's were
    if spelling in _DAY_OF_1970:
        days = pd.to_numeric(pd.Series(written).str.replace(",", "."), errors="coerce")
        return _from_day_numbers(days.where(days.between(3000, 120_000)).to_numpy(), spelling)
    if not _RANGE.search(re.sub("%.", "00", spelling.replace("%Y", "0000"))):
        written = [_RANGE.split(cell, 1)[0] for cell in written]
    try:
        found = pd.to_datetime(written, format=spelling, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            f"{option('date_format', spelling, quoted=True)}: {error}; write it as %d.%m.%Y"
        ) from None
    return found.tz_localize(None).as_unit("us")


def _from_day_numbers(days: np.ndarray, origin: str) -> pd.DatetimeIndex:
    return pd.to_datetime(np.round((days - _DAY_OF_1970[origin]) * 86_400), unit="s").as_unit("us")


def parse_dates(
    cells: list[str], order: str, where: Callable[[int], str], notes: list[str]
) -> pd.DatetimeIndex:
    """The dates of a column, without time zone. ``where`` names a row for messages.

    Where the column agrees, 2019/20 is a year, 10:00-11:00 an hour, and 30/12/2020-05.01.21 a
    range of days, whose end is no clock.
    """
    years = (re.fullmatch(r"\s*\d\d(\d\d)[-/](\d\d)\s*", cell) for cell in cells)
    if len(cells) > 2 and all(y and (int(y[1]) + 1) % 100 == int(y[2]) for y in years):
        notes.append(f"read {excerpt(cells[0])} and the like as the year in which each starts")
        cells = [f"{cell.strip()[:4]}-01-01" for cell in cells]
    column = pd.Series(cells, dtype="str")
    if all(map(_WEEK.fullmatch, cells)):
        return from_weeks(*column.str.extract(_WEEK).to_numpy(int).T)
    if column.str.fullmatch(_PLAIN_ISO).all():
        dates = pd.DatetimeIndex(pd.to_datetime(column, format="ISO8601", errors="coerce"))
        if not dates.hasnans:
            return dates.as_unit("us")
    spans = filter(None, map(_TWO_DAYS.fullmatch, cells))
    if sum((int(span[4]) - int(span[2])) % 100 < 10 for span in spans) > len(cells) / 2:
        cells = [_TWO_DAYS.sub(r"\1 to \3", cell) for cell in cells]  # each ends in a near year
    parts = []
    for row, cell in enumerate(cells):
        if (part := _parse(cell)) is None:
            raise not_a_date(where(row), cell)
        parts.append(part)
    dates = _settle_order(cells, parts, order, where, notes)
    in_order = dates.is_monotonic_increasing or dates.is_monotonic_decreasing
    short = re.fullmatch(r"\D*\d\d\D*", _RANGE.split(cells[0], 1)[0])
    if not in_order and short and not re.search(r"\d{4}", cells[0]):
        raise not_a_date(where(0), cells[0])  # "Jan 02" may be a day, not a year
    seconds, offsets = np.array([(part.seconds, part.offset) for part in parts]).T
    if len(set(offsets)) > 4 and len(set((seconds + offsets) % 86_400)) < 3:
        offsets[:] = 0  # what looks like a time zone is where each row's time ends
    hours, minutes = np.divmod(seconds / 60, 60)
    if len(set(hours)) > 4 and ((hours + 1) % 24 == minutes % 24).all():
        seconds = 3600 * hours  # and so are the minutes of 18-19
    is_range = _RANGE.search(cells[0]) or _DOTTED_RANGE.match(cells[0])
    if is_range and not offsets.any() and not _parse_usual(cells[0].lower()):
        notes.append(f"dated each range of time by its start, as in {excerpt(cells[0])}")
    # Daily rows stamped with local midnight mean that day, whatever the offset.
    if offsets.any() and seconds.any():
        notes.append(f"converted {np.count_nonzero(offsets):,} times with a time zone to UTC")
        seconds = seconds - offsets
    return (dates + pd.to_timedelta(np.round(seconds * 1e6), unit="us")).as_unit("us")


def _settle_order(
    cells: list[str],
    parts: list[_WrittenDate],
    order: str,
    where: Callable[[int], str],
    notes: list[str],
) -> pd.DatetimeIndex:
    open_rows = [row for row, part in enumerate(parts) if part.order in (None, _MONTH_BETWEEN)]
    orders = [order] if order != "auto" else ["dmy", "mdy", "ymd"] if open_rows else ["ymd"]
    readings = {name: _assemble(parts, name) for name in orders}
    valid = {name: dates for name, dates in readings.items() if not dates.hasnans}
    if not valid:
        row = int(min((dates.isna() for dates in readings.values()), key=np.sum).argmax())
        raise not_a_date(where(row), cells[row])
    if len(orders) == 1:
        return valid[orders[0]]
    # Of several possible readings, a series has the one that steps evenly through time.
    spread = {name: _unevenness(dates) for name, dates in valid.items()}
    best = min(valid, key=spread.__getitem__)
    for name, dates in valid.items():
        if not dates.equals(valid[best]) and spread[name] < 5 * spread[best]:
            if name == "ymd":  # rare with a two-digit year, so it has to win outright
                continue
            row = int((dates != valid[best]).argmax())
            raise InputError(
                f"{where(row)}: {excerpt(cells[row])} may be {valid[best][row]:%d %B %Y} or "
                f"{dates[row]:%d %B %Y}; give {option('date_order', best)} or "
                f"{option('date_order', name)}"
            )
    row = open_rows[-1]
    notes.append(
        f"read {len(open_rows):,} dates as {best}, so {excerpt(cells[row])} is "
        f"{valid[best][row]:%Y-%m-%d}; {option('date_order')} names another order"
    )
    return valid[best]


def _unevenness(dates: pd.DatetimeIndex) -> float:
    """The longest step over the shortest."""
    steps = np.diff(np.unique(dates.to_numpy()))
    return float(steps.max() / steps.min()) if len(steps) else 1.0


def _assemble(parts: list[_WrittenDate], order: str) -> pd.DatetimeIndex:
    orders = {None: order, _MONTH_BETWEEN: order.replace("mdy", "dmy"), "ymd": "ymd"}
    fields = [[part.fields[orders[part.order].index(unit)] for unit in "ymd"] for part in parts]
    year, month, day = np.array(fields).T
    return from_fields(whole_years(year), month, day)


def whole_years(year: np.ndarray) -> np.ndarray:
    """Two-digit years run on through a century's end: they break at their widest gap."""
    if not (short := year < 100).any():
        return year
    seen = np.unique(year[short])
    last = seen[np.diff(seen, append=seen[0] + 100).argmax()]
    end = LAST_SHORT_YEAR - (LAST_SHORT_YEAR - last) % 100
    return np.where(short, end - (last - year) % 100, year)


def from_fields(year: np.ndarray, month: Field = 1, day: Field = 1) -> pd.DatetimeIndex:
    """Dates from whole numbers, with NaT where the calendar has no such day."""
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    real &= (year >= 1) & (year <= 9999)
    return pd.DatetimeIndex(np.where(real, days, np.datetime64("NaT", "D"))).as_unit("us")


def from_weeks(year: np.ndarray, week: np.ndarray) -> pd.DatetimeIndex:
    """Each week's first day, in the calendar under which the weeks follow each other best.

    Week 1 has January 4, and starts on a Monday for ISO and a Sunday for the CDC. Some count from
    January 1 instead, so that every year has a short week 53.
    """
    fourth = from_fields(year, 1, 4)
    backs = fourth.day_of_week, (fourth.day_of_week + 1) % 7, 3
    tried = [fourth + np.array(7 * (week - 1) - back, "timedelta64[D]") for back in backs]

    def faults(days: pd.DatetimeIndex) -> tuple[int, int]:
        steps = np.diff(np.unique(days))
        return int(days.duplicated().sum()), int((steps > np.timedelta64(7, "D")).sum())

    return min(tried, key=faults)


def from_numbers(numbers: np.ndarray, name: str) -> tuple[pd.DatetimeIndex, str] | None:
    """Dates stored as plain numbers in a column called ``name``, and what kind they are.

    It is enough that most are dates of one kind. The others are NaT.
    """
    low, high = numbers.min(), numbers.max()
    if name not in ("t", "step") and (found := _from_calendar(numbers, name)):
        return found
    if low > 3000 and high < 80_000 and name not in ("t", "step", "time", "year", "week"):
        return _from_day_numbers(numbers, "excel"), "spreadsheet day numbers"
    units = {1: "seconds", 10**3: "milliseconds", 10**9: "nanoseconds", 10**6: "microseconds"}
    micros, kinds = np.full(len(numbers), np.nan), []
    for scale, kind in units.items():
        if (fits := (numbers > 1e8 * scale) & (numbers < 4e9 * scale)).any():
            micros[fits] = np.round(numbers[fits] * (1e6 / scale))
            kinds.append(kind)
    # A stopwatch in nanoseconds also passes through these ranges, but it starts far below them.
    stopwatch = np.isnan(micros).any() and np.nanmin([*micros, np.inf]) < 3e14
    if np.isnan(micros).mean() > 0.2 or stopwatch:
        return None
    return pd.DatetimeIndex(micros.astype("datetime64[us]")), f"{' or '.join(kinds)} since 1970"


def _from_calendar(numbers: np.ndarray, name: str) -> tuple[pd.DatetimeIndex, str] | None:
    """Years, alone or with the rest of a time after them, as in 2015.03 or 201503010030."""
    dotted = bool((numbers % 1).any())
    scaled = np.clip(100 * numbers if dotted else numbers, 0, 1e15)
    whole = np.round(scaled).astype(int)
    digits = len(str(int(np.median(whole))))
    if np.abs(scaled - whole).max() > 1e-6 or (dotted and digits != 6):
        return None
    year, rest = np.divmod(whole, 10 ** max(digits - 4, 0))
    valid = (year >= 1500) & (year < 2200)
    weeks = ((rest >= 1) & (rest <= 53)).all() and (rest.max() > 13 or re.search("week|ww", name))
    if digits == 4 and name in ("year", "date", "ds") and valid.all():
        kind, dates = "years", from_fields(year)
    elif digits == 5 and set(np.abs(np.diff(whole))) == {1, 7} and set(rest) == {1, 2, 3, 4}:
        kind, dates = "yyyyq", from_fields(year, 3 * rest - 2)
    elif digits == 6 and weeks and not dotted:
        kind, dates = "yyyyww", from_weeks(year, rest)
    elif digits == 6:
        kind, dates = "yyyy.mm" if dotted else "yyyymm", from_fields(year, rest)
    elif digits == 7:
        kind, dates = "yyyyddd", from_yearday(year, rest)
    elif digits in (8, 10, 12, 14):
        mmddhhmmss = rest * 10 ** (14 - digits)
        month, day, hour, minute, second = (mmddhhmmss // 100**i % 100 for i in (4, 3, 2, 1, 0))
        valid &= (hour <= 24) & (minute < 60) & (second < 60)
        clock = (3600 * hour + 60 * minute + second).astype("timedelta64[s]")
        kind, dates = "yyyymmddhhmmss"[:digits], from_fields(year, month, day) + clock
    else:
        return None
    least = 0.8
    if digits not in (4, 6, 8):  # these must be surer: 1701010100 is also seconds since 1970
        valid, least = valid & (year >= 1800) & (year < 2100), 0.9
    dates = pd.DatetimeIndex(dates.where(valid))
    return (dates, kind) if np.mean(dates.notna()) > least else None


def from_yearday(year: np.ndarray, day: np.ndarray) -> pd.DatetimeIndex:
    """Dates from the day of the year, counted from 1, with NaT where there is no such day."""
    dates = from_fields(year) + (day - 1).astype("timedelta64[D]")
    return pd.DatetimeIndex(dates.where(dates.year == year))


def not_a_date(where: str, cell: str) -> InputError:
    return InputError(
        f"{where}: {excerpt(cell)} is not a whole, valid date; correct it, give "
        f"{option('date_order')} or {option('date_format')}, or give "
        f"{option('date_column', 'none')} to take the rows as they stand"
    )
