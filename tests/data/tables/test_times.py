"""Times as weather services, grid operators and loggers write them."""

import datetime
import io

import pandas as pd
import pytest

from qlstm_jax.errors import InputError

HOURS = pd.date_range("2020-12-30 18:00", periods=90, freq="h", unit="us")
DAYS = pd.date_range("2020-12-20", periods=90, unit="us")
VALUES = [i * 7 % 11 + 0.25 for i in range(90)]


def table(header, spelling, times=HOURS):
    """In ``spelling``, {0} is a row's time and {1} the next hour."""
    cells = (spelling.format(time, time + pd.Timedelta(hours=1)) for time in times)
    return f"{header};v\n" + "".join(
        f"{cell};{v}\n" for cell, v in zip(cells, VALUES, strict=False)
    )


def newest_first(content):
    header, *rows = content.splitlines(keepends=True)
    return header + "".join(rows[::-1])


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("TIMESTAMP_START;TIMESTAMP_END", "{0:%Y%m%d%H%M};{1:%Y%m%d%H%M}"),
        ("STATIONS_ID;MESS_DATUM", "44;{0:%Y%m%d%H}"),
        ("obs", "{0:%Y%m%d%H%M%S}"),
        ("time", "{0:%Y%m%d:%H%M}"),
        ("time", "{0:%Y%m%dT%H%M%SZ}"),
        ("time", "{0:%Y%m%d %H%M}"),
        ("period", "{0:%Y-%m-%dT%H}"),
        ("when", "{0:%Y-%m-%d %H%M}"),
        ("when", "{0:%Y-%m-%d-%H.%M.%S}"),
        ("when", "{0:%d/%m/%Y-%H.%M.%S}"),
        ("when", "{0:%d.%m.%Y-%H.%M.%S}"),
        ("when", "{0:%d.%m.%Y %H.%M}"),
        ("when", "{0:%d/%m/%Y %Hh%M}"),
        ("when", "{0:%m/%d/%Y %I %p}"),
        ("when", "{0:%d-%b-%y:%H:%M}"),
        ("when", "{0:%Y-%m-%d_%H:%M}"),
        ("when", "{0:%Y%m%d %Hh%M}"),
        ("MTU", "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M} (CET)"),
        ("MTU", "{0:%d/%m/%Y %H:%M:%S} – {1:%d/%m/%Y %H:%M:%S}"),
        ("span", "{0:%d/%m/%Y %H:%M}-{1:%d/%m/%Y %H:%M}"),
        ("span", "({0}, {1}]"),
        ("span", "{0:%Y%m%d %H}-{1:%H}"),
        ("span", "{0:%Y-%m-%d %H:%M} to {1:%H:%M}"),
        ("span", "{0:%Y-%m-%d %H:%M}-{1:%H:%M}"),
        ("span", "{0:%Y-%m-%dT%H:%MZ}/{1:%Y-%m-%dT%H:%MZ}"),
        ("Date;Time", "{0:%d/%m/%Y};{0:%H.%M.%S}"),
        ("Datum;Uhrzeit", "{0:%d.%m.%Y};{0:%H.%M}"),
        ("Date;Time", "{0:%Y-%m-%d} 00:00:00;{0:%H:%M:%S}"),
        ("Date;Time", "{0:%Y-%m-%d};1899-12-30 {0:%H:%M:%S}"),
        ("Date;Time", "{0:%Y%m%d};{0:%H:%M}"),
        ("Date;Time", "{0:%Y%m%d};{0:%H%M%S}"),
        ("Date;Hour (PST)", "{0:%m/%d/%Y};{0.hour}00"),
        ("Date;Hour Ending", "{0:%m/%d/%Y};{0.hour}"),
        ("Date;Hours", "{0:%d-%m-%Y};{0:%H} - {1:%H}"),
        ("Date;Interval", "{0:%Y-%m-%d};{0:%H:%M}-{1:%H:%M}"),
        ("Date;Start;End", "{0:%b %d, %Y};{0:%I:%M %p};{1:%I:%M %p}"),
        ("YYYYMMDD;HH", "{0:%Y%m%d};{0.hour}"),
        ("#YY;MM;DD;hh;mm", "{0:%Y;%m;%d;%H;%M}"),
        ("YY;MM;DD;hh", "{0:%y;%m;%d;%H}"),
        ("YEAR;DOY;HR", "{0:%Y;%j;%H}"),
        ("Year;Day;HHMM", "{0:%Y;%j;%H%M}"),
        ("Year;Month;Day;Time", "{0:%Y;%m;%d;%H:%M}"),
    ],
)
def test_hours(header, spelling, read):
    content = table(header, spelling)
    for source in (content, newest_first(content)):
        found = read("forecast", source, target="v")
        assert (found.dates.tolist(), found.values[:, 0].tolist()) == (HOURS.tolist(), VALUES)


@pytest.mark.parametrize(
    ("header", "spelling", "times"),
    [
        ("Year;Day of Year", "{0:%Y;%j}", DAYS),
        ("date", "{0:%Y%j}", DAYS),
        ("week", "{0:%Y-%m-%d} - {1:%Y-%m-%d}", DAYS[::7]),
        ("week", "{0:%d.%m.%Y}-{1:%d.%m.%y}", DAYS[::7]),
        ("week", "{0:%d/%m/%Y}-{1:%d.%m.%y}", DAYS[::7]),
        ("year;week", "{0:%G;%V}", DAYS[1::7]),
        ("date", "{0.year}{0.quarter}", pd.date_range("2000", periods=12, freq="QS", unit="us")),
        # Numbers that only look like stamps and clocks.
        ("date;time", "{0:%Y-%m-%d};12.30", DAYS),
        ("date;Year;mm", "{0:%Y-%m-%d;%Y};3", DAYS),
        ("date;sunrise", "{0:%Y-%m-%d %H:%M};06:30", HOURS),
    ],
)
def test_days(header, spelling, times, read):
    assert read("forecast", table(header, spelling, times), target="v").dates.equals(times)


@pytest.mark.parametrize("years", ["2001/02 2002/03 2003/04", "2001-2002 2002-2003 2003-2004"])
def test_years_that_span_two(years, read):
    content = "season,v\n" + "".join(f"{year},1.5\n" for year in years.split())
    assert read("forecast", content).dates.equals(
        pd.date_range("2001", "2003", freq="YS", unit="us")
    )


@pytest.mark.parametrize(
    ("spelling", "times"),
    [("%y%m%d%H%M", HOURS), *((x, DAYS) for x in ("%d%m%Y", "D%j/%Y", "%d%m%y", "%y%m%d"))],
)
def test_an_unknown_spelling_is_not_guessed_or_passed_over(spelling, times, read):
    content = newest_first(table("time", f"{{0:{spelling}}}", times))
    with pytest.raises(InputError, match=r"line 2: .*--date-format.*--date-column none"):
        read("forecast", content, target="v")
    assert read("forecast", content, target="v", date_format=spelling).dates.equals(times)


def test_a_day_of_the_year_with_a_fraction(read):
    frame = pd.DataFrame({"year": HOURS.year, "doy": HOURS.day_of_year + HOURS.hour / 24})
    assert read("forecast", frame.round(4).assign(v=VALUES)).dates.equals(HOURS)


def test_seconds_since_1970_are_no_stamps(read):
    content = "time,v\n" + "".join(f"{1_701_010_100 + i},{v}\n" for i, v in enumerate(VALUES[:50]))
    assert read("forecast", content).dates[0] == pd.Timestamp(1_701_010_100, unit="s")


@pytest.mark.versions
def test_a_date_cell_and_a_time_cell_in_a_workbook(read):
    frame = pd.DataFrame({"Date": HOURS.normalize(), "Time": HOURS.time, "v": VALUES})
    frame.to_excel(buffer := io.BytesIO(), index=False)
    spans = frame.assign(Time=[datetime.timedelta(hours=time.hour) for time in HOURS])
    for source in (buffer.getvalue(), frame, spans):
        assert read("forecast", source).dates.equals(HOURS)


@pytest.mark.versions
def test_flags_settle_any_spelling(read):
    content = table("k", "{0:%H|%d|%m|%y}")
    assert read("forecast", content, separator=";", date_format="%H|%d|%m|%y").dates.equals(HOURS)
    parts = table("a;b;c", "{0:%H;%j;%y}")
    assert read("forecast", parts, date_column="c,b,a", date_format="%y %j %H").dates.equals(HOURS)
    assert read("forecast", table("k", "{0:%d%m%y}", DAYS), date_format="%d%m%y").dates.equals(DAYS)
    dashed = "%d.%m.%Y-%H.%M.%S"
    assert read("forecast", table("k", f"{{0:{dashed}}}"), date_format=dashed).dates.equals(HOURS)
    assert read("forecast", table("none", "{0}"), date_column="none").dates.equals(HOURS)
    for wrong in ("%Y", "%Q", "%d%d"):
        with pytest.raises(InputError, match="--date-format"):
            read("forecast", content, separator=";", date_format=wrong)


@pytest.mark.versions
@pytest.mark.parametrize(
    ("header", "spelling", "good", "bad"),
    [
        ("time", "{0:%Y%m%d%H%M}", "202012310100", "202012310170"),
        ("Year;DOY;Hour", "{0:%Y;%j;%H}", "2020;366;01", "2020;367;01"),
    ],
)
def test_one_impossible_time_is_named(header, spelling, good, bad, read):
    with pytest.raises(InputError, match=r"line 9: .* not a whole, valid date"):
        read("forecast", table(header, spelling).replace(good, bad))


@pytest.mark.parametrize(
    ("header", "spelling"), [("Year;Month;Day", "{0:%Y;%m;%d}"), ("time", "{0:%Y%m%d:%H%M}")]
)
def test_a_typical_year_is_not_reordered(header, spelling, read):
    days = pd.date_range("2001-01-01", periods=90, freq="4D")
    content = table(header, spelling, [day.replace(year=2005 + day.month * 5 % 11) for day in days])
    with pytest.raises(InputError, match=r"typical year.*--date-column none"):
        read("forecast", content)
    assert read("forecast", content, date_column="none").values[:, 0].tolist() == VALUES


@pytest.mark.parametrize("times", [DAYS, pd.date_range("2010-01-01", periods=90, freq="MS")])
def test_dates_sorted_as_text_are_no_typical_year(times, read):
    header, *rows = table("date", "{0:%m/%d/%Y}", times).splitlines(keepends=True)
    assert read("forecast", header + "".join(sorted(rows))).values[:, 0].tolist() == VALUES


def weeks(spelling):
    rows = (spelling.format(day, day + pd.Timedelta(days=6)) for day in DAYS[::7])
    return "week;v\n" + "".join(f"{row};1.5\n" for row in rows)


@pytest.mark.parametrize(
    "spelling",
    ["{0:%b %d} - {1:%b %d, %Y}", "{0.day} {0:%b} - {1:%d %b %Y}", "{0:%b %d} - {1.day}, {1:%Y}"],
)
def test_a_range_takes_its_year_from_its_end(spelling, read):
    assert read("forecast", weeks(spelling)).dates.equals(DAYS[::7])


def test_the_end_of_a_range_is_no_clock(read):
    found = read("forecast", "week,v\n30/12/2020-05.01.21,1.5\n06/01/2021-12.01.21,2.5\n")
    assert found.dates.tolist() == [pd.Timestamp("2020-12-30"), pd.Timestamp("2021-01-06")]
    assert any("by its start" in note for note in found.notes)


def test_the_day_of_a_range_is_no_year(read):
    with pytest.raises(InputError, match=r"line 2: .* not a whole, valid date"):
        read("forecast", weeks("{0:%b %d} - {1:%b %d}"))


@pytest.mark.parametrize("spelling", ["%y%j", "%y%m%d"])
def test_short_stamps_are_no_spreadsheet_days(spelling, read):
    days = pd.date_range("2005-12-01", periods=90, unit="us")
    content = table("date", f"{{0:{spelling}}}", days)
    with pytest.raises(InputError, match="--date-format"):
        read("forecast", content)
    assert read("forecast", content, date_format=spelling).dates.equals(days)


@pytest.mark.versions
def test_a_typical_year_with_a_time_zone(read):
    days = pd.date_range("2001-01-01", periods=90, freq="97h")
    days = [day.replace(year=2005 + day.month * 5 % 11) for day in days]
    with pytest.raises(InputError, match="typical year"):
        read("forecast", table("time", "{0}+02:00", days))


@pytest.mark.parametrize("day", ["01-01", "07-01"])
def test_years_out_of_order_are_no_typical_year(day, read):
    content = "date,v\n" + "".join(f"200{i}-{day},{i}.5\n" for i in (1, 3, 2, 4))
    assert read("forecast", content).values[:, 0].tolist() == [1.5, 2.5, 3.5, 4.5]
