"""Each row with a value is kept, at its own place in time."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from forecasting import dated, prepared, walk

from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.data.dates import continue_dates

pytestmark = pytest.mark.versions


def series(times, name="date"):
    return pd.DataFrame({name: times, "y": np.arange(len(times)) + 0.5})


def in_utc(times, zone):
    return times.tz_localize(zone).tz_convert("UTC").tz_localize(None)


def sessions(days, zone):
    hours = pd.to_timedelta(np.arange(10, 16), unit="h").to_numpy()
    return in_utc(pd.DatetimeIndex((days.to_numpy()[:, None] + hours).ravel()), zone)


WEEKDAYS = pd.bdate_range("2019-01-07", "2019-05-03")
GRIDS = {
    "days": pd.date_range("2020-01-01", periods=60, unit="us"),
    "hours": pd.date_range("2020-01-01", periods=60, freq="h", unit="us"),
    "weeks": pd.date_range("2020-01-05", periods=60, freq="W", unit="us"),
    "four weeks": pd.date_range("2020-01-05", periods=60, freq="28D", unit="us"),
    "months": pd.date_range("2020-01-01", periods=60, freq="MS", unit="us"),
    "month ends": pd.date_range("2020-01-31", periods=60, freq="ME", unit="us"),
    "years": pd.date_range("1950-01-01", periods=60, freq="YS", unit="us"),
    "steps": pd.Index(range(0, 600, 10)),
    "weekdays": WEEKDAYS,
    **{zone: in_utc(WEEKDAYS, zone) for zone in ("America/Chicago", "Europe/London", "Asia/Tokyo")},
    "sessions": sessions(WEEKDAYS, "America/New_York"),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_steps_that_are_left_out_become_gaps(grid, read):
    frame, lost = series(GRIDS[grid], "t" if grid == "steps" else "date"), [13, 14, 15, 36]
    assert not read("forecast", frame).gaps.any()
    found = read("forecast", frame.drop(lost))
    assert found.times.tolist() == read("forecast", frame).times.tolist()
    assert np.flatnonzero(found.gaps).tolist() == lost
    assert found.values[12:17, 0].tolist() == [12.5, 12.5, 12.5, 12.5, 16.5]


def test_each_series_has_its_own_grid(read):
    parts = [series(GRIDS[grid]).drop(7).assign(shop=grid) for grid in ("days", "months")]
    found = read("forecast", pd.concat(parts), series_column="shop")
    assert np.flatnonzero(found.gaps).tolist() == [7, 67]
    assert not any("not used" in note for note in found.notes)


def test_uneven_times_are_steps_and_a_wild_one_is_refused(read):
    days = pd.to_datetime(np.cumsum([1, 3, 8, 2, 5, 13, 4] * 5), unit="D")
    assert len(read("forecast", series(days)).values) == 35
    clock = [100 * hour + minute for hour in range(9, 14) for minute in range(0, 60, 5)]
    assert len(read("forecast", series(clock, "time")).values) == 60
    with pytest.raises(InputError, match="rows 60, 61: the time jumps"):
        read("forecast", series([*GRIDS["days"], pd.Timestamp("2202-03-01")]))


@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/London", "Asia/Tokyo"])
def test_a_market_in_utc_goes_on_after_the_weekend(zone):
    week = pd.bdate_range("2019-05-06", periods=3)
    assert continue_dates(in_utc(WEEKDAYS, zone), 3).tolist() == in_utc(week, zone).tolist()
    if zone != "Asia/Tokyo":
        assert (
            continue_dates(sessions(WEEKDAYS, zone), 18).tolist() == sessions(week, zone).tolist()
        )


@pytest.mark.parametrize("every", ["B", "D"])
def test_a_few_days_go_on_over_the_weekdays_that_training_had(every):
    data = dated(walk(140), every)
    task, _ = prepared(data)
    task.compiled = lambda *_: lambda inputs: np.zeros((len(inputs), 1))
    for first, rows in product(range(5), (2, 4, 5)):
        coming = task.predict(None, data[first : first + rows], None, steps=6)["date"]
        assert coming.tolist() == data["date"][first + rows :][:6].tolist()


def test_a_repeated_date_needs_a_flag(read):
    frame = series(GRIDS["days"][[0, 1, 2, 3, 2, 4]])
    with pytest.raises(InputError, match=r"rows 3, 5: .*--repeated last.*--series-column"):
        read("forecast", frame)
    assert read("forecast", frame, repeated="last").values[:, 0].tolist() == [
        0.5,
        1.5,
        4.5,
        3.5,
        5.5,
    ]
    assert read("forecast", frame, repeated="mean").values[2, 0] == 3.5
    assert len(read("forecast", frame.iloc[[0, 1, 1, 2]]).values) == 3


def test_a_value_without_a_date_is_refused(read):
    with pytest.raises(InputError, match="row 2: a value has no date"):
        read("forecast", series(["2020-01-01", "", "2020-01-03"]))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Denver", "Australia/Sydney"])
@pytest.mark.parametrize(("step", "way"), [("h", 1), ("30min", -1)])
def test_the_changes_of_the_clock_lose_and_add_no_row(zone, step, way, read):
    for days in (("2021-03-13", "2021-04-05"), ("2021-10-02", "2021-11-08")):
        frame = series(pd.date_range(*days, freq=step, tz=zone).tz_localize(None))
        assert read("forecast", frame[::way]).values[:, 0].tolist() == frame["y"].tolist()


@pytest.mark.parametrize("spelling", [None, "{}{:02}", "{}-W{:02}"])
@pytest.mark.parametrize(
    ("long_years", "start"), [([2014], "2012-12-30"), ([2015], "2012-12-31"), (range(9999), None)]
)
def test_weeks_of_any_calendar(spelling, long_years, start, read):
    weeks = [(y, w) for y in range(2013, 2017) for w in range(1, 53 + (y in long_years))]
    frame = pd.DataFrame(weeks, columns=["year", "week"])
    if spelling:
        frame = pd.DataFrame({"week": [spelling.format(*week) for week in weeks]})
    found = read("forecast", frame.assign(y=np.arange(len(weeks)))[::-1].to_csv(index=False))
    assert found.values[:, 0].tolist() == list(range(len(weeks)))
    assert not start or found.dates.equals(
        pd.date_range(start, periods=len(weeks), freq="7D", unit="us")
    )


def test_dates_in_numbers(read):
    months, hours = GRIDS["months"], GRIDS["hours"]
    dotted = months.strftime("%Y.%m").astype(float)
    assert read("forecast", series(dotted)[::-1].to_csv(index=False)).dates.equals(months)
    stamps = hours.as_unit("ms").asi8 * np.repeat([1, 1000], 30)
    assert read("forecast", series(stamps, "open_time")).dates.equals(hours)
    bare = "".join(f"{day:%Y;%m};{i}.5;7\n" for i, day in enumerate(months))
    for how in ({}, {"date_column": "1,2"}):
        assert read("forecast", bare, target=3, **how).dates.equals(months)


@pytest.mark.parametrize("spelling", ["%Y%m", "%Y%m%d"])
def test_one_number_that_is_no_date_is_refused(spelling, read):
    numbers = GRIDS["months"].strftime(spelling).astype(int).tolist()
    numbers[11] += 1 if spelling == "%Y%m" else 50
    with pytest.raises(InputError, match=r"row 12: .* is not a whole, valid date"):
        read("forecast", series(numbers))
