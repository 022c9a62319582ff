"""Series that are easily misread, each beside an honest one that looks like it."""

import numpy as np
import pandas as pd
import pytest

from qlstm_jax.errors import InputError

VALUES = [20 + i * 7 % 11 / 4 for i in range(48)]
MONTHS = pd.date_range("2018-10-01", periods=48, freq="MS")


def csv(step=1, **columns):
    return pd.DataFrame({"v": VALUES} | columns).iloc[::step, ::-1].to_csv(index=False)


def values(series):
    return series.values[:, 0].tolist()


@pytest.mark.parametrize("step", [1, -1])
def test_a_water_year_is_not_reordered(step, read):
    content = csv(step, Month=MONTHS.month, Year=MONTHS.year + (MONTHS.month > 9))
    with pytest.raises(InputError, match=r"month 10, as in a water.*--date-column none"):
        read("forecast", content)
    assert values(read("forecast", content, date_column="none")) == VALUES[::step]
    honest = pd.DataFrame({"Year": MONTHS.year, "Month": MONTHS.month, "v": VALUES})
    by_year = honest.sort_values(["Year", "Month"], ascending=[step < 0, step > 0])
    assert values(read("forecast", by_year)) == VALUES


def test_stations_in_a_row_and_countries_in_turn(read):
    blocks = np.repeat(["A", "B"], 24)
    for name, content, second in [
        ("station", csv(date=MONTHS, station=blocks), VALUES[24:]),
        ("country", csv(country=["A", "B"] * 24), VALUES[1::2]),
    ]:
        with pytest.raises(InputError, match=f"--series-column '{name}' .* --series 'A'"):
            read("forecast", content)
        assert values(read("forecast", content, series_column=name, series="B")) == second
        assert values(read("forecast", content, series_column="none")) == VALUES
    assert values(read("forecast", csv(date=MONTHS, sensor_status=blocks))) == VALUES
    assert values(read("forecast", csv(shift=["A", "B"] * 24))) == VALUES


@pytest.mark.parametrize("cell", ["21.5M", "21.5B", "21.5K"])
def test_a_quality_flag_is_no_multiplier(cell, read):
    content = csv(date=MONTHS, v=[*VALUES[:9], cell, *VALUES[10:]])
    with pytest.raises(InputError, match=f"line 11: .*quality flag.*--missing '{cell}'"):
        read("forecast", content)
    assert read("forecast", content, missing=cell).filled.sum() == 1


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1.2MM", "$3MM"], [1.2e6, 3e6]),
        (["$1.2 M", "$3 M"], [1.2e6, 3e6]),
        (["1.2MM", "900K"], [1.2e6, 9e5]),
        (["1.2 bn", "3 bn"], [1.2e9, 3e9]),
        (["850", "900", "1.2K"], [850, 900, 1200]),
        (["0", "0", "1.2M"], [0, 0, 1.2e6]),
        (["1.2 M", "3 M"], [1.2, 3]),
        (["1.2MM", "3MM"], [1.2, 3]),
    ],
)
def test_millions_or_a_unit(cells, expected, read):
    found = read("forecast", pd.DataFrame({"date": MONTHS[: len(cells)], "v": cells}))
    assert values(found) == expected
    assert any("for a unit" in note for note in found.notes) == (expected[0] == 1.2)


def test_neighbouring_codes_and_distant_zeros(read):
    content = csv(v=[*VALUES, -200, -201, -200, 21])
    with pytest.raises(InputError, match="--missing -201 --missing -200,"):
        read("forecast", content)
    assert read("forecast", content, missing=[-200, -201]).gaps.sum() == 3
    column = [*np.add(VALUES, -20), 0, 0]
    assert values(read("forecast", csv(v=column))) == column
    with pytest.raises(InputError, match="--missing 0,"):
        read("forecast", csv(v=[*np.add(VALUES, 1000), 0, 0]))


def test_months_under_no_name(read):
    content = csv(-1, **{"": MONTHS.strftime("%Y%m")})
    found = read("forecast", content)
    assert (values(found), list(found.dates)) == (VALUES, list(MONTHS))
    assert read("forecast", csv(**{"": range(200_001, 200_049)})).dates is None


@pytest.mark.parametrize("start", ["%d.%m. - ", "%d.%m.-", "%d.–"])
def test_a_range_whose_end_has_the_year(start, read):
    weeks = pd.date_range("2019-12-02", periods=48, freq="7D")
    ends = (weeks + pd.Timedelta(days=6)).strftime("%d.%m.%Y")
    content = csv(-1, Woche=weeks.strftime(start) + ends)
    found = read("forecast", content)
    assert (values(found), list(found.dates)) == (VALUES, list(weeks))


def test_modified_julian_days(read):
    content = csv(date=range(58_849, 58_897))
    with pytest.raises(InputError, match="--date-format 'mjd' or --date-format 'excel'"):
        read("forecast", content)
    assert read("forecast", content, date_format="mjd").dates[0] == pd.Timestamp("2020-01-01")
    assert read("forecast", content, date_format="excel").dates[0] == pd.Timestamp("2061-02-12")
    with pytest.raises(InputError, match="--date-format 'mjd'"):
        read("forecast", csv(**{"date (MJD)": range(47_000, 47_048)}))


@pytest.mark.parametrize(
    ("step", "spellings"),
    [
        ("h", {"time": "%I:%M", "date": "%F"}),
        ("h", {"time": "%H:%M", "date": "%F"}),
        ("h", {"hour": "%I", "date": "%F"}),
        ("h", {"date": "%F %I:%M"}),
        ("12h", {"date": "%F"}),
    ],
)
def test_a_column_of_am_and_pm(step, spellings, read):
    times = pd.date_range("2020-01-01", periods=48, freq=step)
    columns = {name: times.strftime(x.replace("%F", "%Y-%m-%d")) for name, x in spellings.items()}
    found = read("forecast", csv(half=np.where(times.hour < 12, "AM", "PM"), **columns))
    assert (values(found), list(found.dates)) == (VALUES, list(times))
