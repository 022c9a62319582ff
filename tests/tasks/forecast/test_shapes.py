"""Tables with several series, with time across the columns, or with words for a feature."""

import numpy as np
import pandas as pd
import pytest

from qlstm_jax.errors import InputError
from qlstm_jax.tasks.forecast.columns import Encoding

DAYS = pd.date_range("2020-01-01", periods=30, unit="us")
VALUES = [i * 7 % 11 + 0.25 for i in range(30)]


def panel(name, ids, time, *times):
    parts = [
        pd.DataFrame({name: one, time: times[i % len(times)], "y": np.add(VALUES, 10 * i)})
        for i, one in enumerate(ids)
    ]
    return pd.concat(parts, ignore_index=True)


PANELS = {
    "tickers": panel("symbol", "ABC", "date", DAYS),
    "interleaved": panel("Stock", "ABC", "date", DAYS).sort_values(["date", "Stock"]),
    "steps": panel("unique_id", "ABC", "ds", range(1, 31)),
    "numbered": panel("unique_id", [5, 6, 7], "ds", range(1, 31)),
    "other names": panel("site", "ABC", "t", range(30)).sort_values(["t", "site"]),
    "years": panel("country", "ABC", "year", range(1980, 2010)),
    "weeks": panel("store", "ABC", "week", range(1, 31)),
    "cycles": panel("unit", "ABC", "cycle", range(1, 31)),
    "no times": panel("sensor", "AB", "x", VALUES),
    "few shared": panel("station", "AB", "date", DAYS, DAYS + pd.Timedelta(days=22)),
    "offset": panel("meter", "AB", "date", DAYS, DAYS + pd.Timedelta(minutes=5)),
    "in turn": panel("ticker", "AB", "date", DAYS, DAYS + pd.Timedelta(days=30)),
}


@pytest.mark.parametrize("case", PANELS)
def test_several_series_are_named_and_one_can_be_chosen(case, read):
    frame = PANELS[case]
    name, second = frame.columns[0], frame.iloc[:, 0].unique()[1]
    with pytest.raises(InputError, match=f"--series-column '{name}' to forecast them all"):
        read("forecast", frame.to_csv(index=False), target="y")
    assert str(second) in read("forecast", frame, target="y", series_column=name).labels
    found = read("forecast", frame, target="y", series_column=name, series=second)
    assert found.values[:, 0].tolist() == [value + 10 for value in VALUES]


def test_series_named_by_two_columns_or_by_none(read):
    frame = pd.concat([panel("item", "AB", "date", DAYS).assign(store=s) for s in (1, 2)])
    with pytest.raises(InputError, match=r"--series-column 'item,store' .* --series 'A 1'"):
        read("forecast", frame, target="y")
    found = read("forecast", frame, series_column="item,store", series="A 1")
    assert found.values[:, 0].tolist() == VALUES
    with pytest.raises(InputError, match=r"row 31: column 'ds' starts again.*--series-column"):
        read("forecast", PANELS["steps"][["ds", "y"]])
    with pytest.raises(InputError, match="needs --series-column"):
        read("forecast", frame, series="A")


def test_spellings_of_a_name_are_one_series_unless_they_share_a_time(read):
    both = panel("shop", ["Oslo", "OSLO"], "date", DAYS)
    assert read("forecast", both, series_column="shop").labels == ["Oslo", "OSLO"]
    found = read("forecast", both.iloc[[*range(20), *range(50, 60)]], series_column="shop")
    assert found.labels == ["Oslo"]
    assert "took for one series each: 'Oslo' and 'OSLO'" in found.notes


def test_one_series_that_looks_like_several(read):
    one = pd.DataFrame({"date": DAYS, "y": VALUES})
    sky = one.assign(sky=np.random.default_rng(0).choice(["sun", "rain"], 30))
    for frame in [
        one.assign(symbol="A"),
        sky,
        sky.sort_values(["sky", "date"]),
        pd.DataFrame(
            {"day": list(range(1, 11)) * 3, "season": np.repeat([*"abc"], 10), "y": VALUES}
        ),
        pd.DataFrame({"time": list(range(6)) * 5, "y": VALUES}),
    ]:
        assert read("forecast", frame, target="y").values[:, 0].tolist() == VALUES
    assert len(read("forecast", PANELS["in turn"], series_column="none").values) == 60


def test_the_end_of_summer_time_is_one_series(read):
    times = pd.date_range("2020-10-23", periods=400, freq="15min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times.tz_localize(None), "zone": times.strftime("%Z")})
    assert len(read("forecast", frame.assign(y=range(400))).values) == 400


@pytest.mark.parametrize(
    "times",
    [
        range(1970, 2000),
        [f"{year} [YR{year}]" for year in range(1970, 2000)],
        [f"Y{year}" for year in range(1999, 1969, -1)],
        DAYS.strftime("%m/%d/%y"),
        DAYS.to_period("D").astype(str),
    ],
)
def test_time_across_the_columns(times, read):
    frame = pd.DataFrame([np.add(VALUES, i) for i in range(40)], columns=times)
    frame.insert(0, "Country", [f"Land {i}" for i in range(40)])
    for source in (frame, "Some title\n\n" + frame.to_csv(index=False)):
        for how in ({}, {"target": "Land 3"}, {"target": 3, "date_column": "none"}):
            with pytest.raises(InputError, match=r"run across the columns .*--series-in-rows"):
                read("forecast", source, **how)
        found = read("forecast", source, series_in_rows=True, series="Land 3")
        assert sorted(found.values[:, 0]) == sorted(np.add(VALUES, 3))
        assert found.dates[0] in (DAYS[0], pd.Timestamp("1970"))


def test_columns_named_like_years_beside_dates(read):
    frame = pd.DataFrame({"when": DAYS} | dict.fromkeys(map(str, range(1900, 1920, 2)), VALUES))
    assert read("forecast", frame, target="1904").dates.equals(DAYS)


def test_a_feature_of_words(read):
    frame = pd.DataFrame({"y": VALUES[:5], "sky": ["Sun", "none", "", "sun ", "fog"]})
    found = read("forecast", frame, features="sky")
    assert found.describe()["categories"] == {"sky": ["fog", "none", "sun"]}
    encoded = Encoding({1: ["sun", "none", "hail"]}, [])(found, found.values, None)[:, 1:]
    assert encoded.tolist() == [[1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert read("forecast", frame.replace("fog", "ice"), features="sky").digest != found.digest
    with pytest.raises(InputError, match="'calm' in column 'sky' is not a number"):
        read("forecast", frame.assign(sky=["calm", "calm", "1.5", "calm", "2"]), features="sky")
    with pytest.raises(InputError, match="limit of 100 categories"):
        read(
            "forecast",
            pd.DataFrame({"y": range(101), "id": [f"a{i}b" for i in range(101)]}),
            features="id",
        )
