"""Tables whose time runs across the columns are read along their rows, or not at all."""

import calendar

import numpy as np
import pandas as pd
import pytest

from qlstm_jax.errors import InputError

pytestmark = pytest.mark.versions
VALUES = 100 * np.arange(1, 9)[:, None] + np.arange(24) % 7 + 0.5
ASKS = r"run across the columns .*; give --series-in-rows to read along each row$"


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("header", ["V{}", "d_{}", None])
@pytest.mark.parametrize("named", [True, False])
def test_a_series_in_each_row(header, named, read):
    own = [row[: 24 - i % 3].tolist() for i, row in enumerate(VALUES)]
    rows = [[f"K{i}"] * named + row for i, row in enumerate(own)]
    names = [[header.format(i + 1) for i in range(24 + named)]] if header else []
    with pytest.raises(InputError, match="--series-in-rows"):
        read("forecast", lines(names + rows), target=2)
    found = read("forecast", lines(names + rows), series_in_rows=True)
    assert [found.values[a:b, 0].tolist() for a, b in found.spans] == own
    assert found.labels[1] == ("K1" if named else "2")


@pytest.mark.parametrize(
    "header",
    [["Year", *calendar.month_abbr[1:], "Annual"], ["year", *range(1, 13), "all"], None],
)
def test_a_year_in_each_row(header, read):
    rows = [[2001 + i, *row[:12], row[:12].sum()] for i, row in enumerate(VALUES)]
    rows[-1][11:] = [""] * 3
    content = lines([header] * bool(header) + rows)
    for how in ({}, {"target": 2}, {"target": "all", "date_column": "none"}):
        with pytest.raises(InputError, match=ASKS):
            read("forecast", content, **how)
    found = read("forecast", content, series_in_rows=True)
    assert found.values[:, 0].tolist() == VALUES[:, :12].ravel()[:-2].tolist()
    assert found.dates.equals(pd.date_range("2001-01-01", periods=94, freq="MS", unit="us"))


@pytest.mark.parametrize("name", ["{:02}:00", "hour {}"])
def test_a_day_in_each_row(name, read):
    frame = pd.DataFrame(
        VALUES, pd.date_range("2020-01-01", periods=8, unit="us"), map(name.format, range(24))
    )
    with pytest.raises(InputError, match=ASKS):
        read("forecast", frame.to_csv(index_label="date"))
    found = read("forecast", frame.to_csv(index_label="date"), series_in_rows=True)
    assert found.values[:, 0].tolist() == VALUES.ravel().tolist()
    assert found.dates.equals(pd.date_range("2020-01-01", periods=192, freq="h", unit="us"))


@pytest.mark.parametrize("name", ["{}", "H{}"])
def test_24_numbered_columns_are_hours_or_series_as_their_values_show(name, read):
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=60, unit="us")

    def table(values):
        return pd.DataFrame(values, days, map(name.format, range(1, 25))).to_csv(index_label="date")

    for levels in (rng.uniform(100, 200, 24), 100 + 20 * np.arange(24)):
        walks = (levels + rng.normal(size=(60, 24)).cumsum(axis=0)).round(2)
        assert read("forecast", table(walks), target="all").values.tolist() == walks.tolist()
    for noise in (0.1, 3, 30):
        hours = 200 + 20 * np.sin(np.arange(24) * np.pi / 12) + rng.normal(0, noise, (60, 24))
        with pytest.raises(InputError, match=r"--series-in-rows .* or --no-series-in-rows if"):
            read("forecast", table(hours), target="all")
        assert len(read("forecast", table(hours), series_in_rows=True).values) == 60 * 24


@pytest.mark.parametrize("how", [{}, {"series_in_rows": True}])
@pytest.mark.parametrize("remarks", ["", "  An index, in degrees\n  1991 to 2020 base\n"])
def test_noaa_psl(remarks, how, read):
    months = VALUES[:, :12].copy()
    months[0, :2] = months[3, 4] = months[-1, 9:] = -999
    rows = [f" {1950 + i}" + "".join(f"{x:8.3f}" for x in row) for i, row in enumerate(months)]
    content = "\n".join([" 1950  1957", *rows, "  -999", remarks])
    found = read("forecast", content, **how)
    assert found.values[~found.filled, 0].tolist() == months[months > 0].tolist()
    assert found.dates.equals(pd.date_range("1950-03-01", "1957-09-01", freq="MS", unit="us"))
    with pytest.raises(InputError, match=r"line 6: .* not a year and twelve numbers"):
        read("forecast", content.replace(" 500.500", "", 1), **how)


def test_a_month_in_each_row(read):
    rows = [[name, *row] for name, row in zip(calendar.month_name[1:], VALUES.T, strict=False)]
    found = read("forecast", lines([["", *range(2001, 2009)], *rows]), series_in_rows=True)
    assert found.values[:, 0].tolist() == VALUES[:, :12].ravel().tolist()


@pytest.mark.parametrize("times", [range(1, 25), [*range(201801, 201813), *range(201901, 201913)]])
def test_a_header_of_numbers_is_no_series(times, read):
    content = lines([["key", *times], *([f"K{i}", *row] for i, row in enumerate(VALUES))])
    found = read("forecast", content, series_in_rows=True)
    assert found.values[:, 0].tolist() == VALUES.ravel().tolist()


def test_many_series_side_by_side_run_down(read):
    wide = pd.DataFrame(np.tile(VALUES, (2, 1)).T).add_prefix("V")
    assert read("forecast", wide, target="all").values.shape == (24, 16)
    dated = wide.assign(date=pd.date_range("2020-01-01", periods=24, unit="us"))
    with pytest.raises(InputError, match="no time across the columns"):
        read("forecast", dated, series_in_rows=True)
    turned = pd.DataFrame(VALUES).add_prefix("V")
    assert len(read("forecast", turned, target="V3", series_in_rows=False).values) == 8


TSF = """# Made up
@relation Taps
@attribute series_name string
@attribute start_timestamp date
@frequency monthly
@data
A:2017-03-01 00-00-00:1.5,?,3
B:1790-01-31 00-00-00:4,5,6,7
"""


def test_tsf(read):
    found = read("forecast", TSF, name="a.tsf")
    assert (found.labels, found.values[:, 0].tolist()) == (["A", "B"], [1.5, 1.5, 3, 4, 5, 6, 7])
    assert found.dates[[2, 5]].strftime("%F").tolist() == ["2017-05-01", "1790-03-31"]
    undated = "@attribute name string\n@data\nA:1,2,3\nB:4,5\n"
    assert read("forecast", undated, series="B").values[:, 0].tolist() == [4, 5]
    with pytest.raises(InputError, match="line 9: 1 attributes"):
        read("forecast", TSF + "C:1,2\n")
