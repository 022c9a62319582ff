import math

import numpy as np
import pandas as pd
import pytest

from qlstm_jax import tasks
from qlstm_jax.errors import InputError
from qlstm_jax.tasks import resolve


def amounts(*cells, separator=";"):
    rows = (f'2024-01-{day:02}{separator}"{cell}"\n' for day, cell in enumerate(cells, start=1))
    return f"date{separator}value\n" + "".join(rows)


def dated(*cells, name="date"):
    return f"{name};value\n" + "".join(f"{cell};{i}.5\n" for i, cell in enumerate(cells))


@pytest.mark.versions
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["12,34,567.5", ".5"], [1234567.5, 0.5]),
        (["−3", "4-", "(5)", "+6", "１２"], [-3, -4, -5, 6, 12]),
        (["-$1.50", "$-2", "3"], [-1.5, -2, 3]),
        (["1,5 kg", "2 kg"], [1.5, 2]),
        (["752.05K", "1.25M", "950", "2B"], [752_050, 1_250_000, 950, 2e9]),
        (["700.5K", "900K"], [700_500, 900_000]),
        (["$1.2m", "$900k", "-$3bn"], [1_200_000, 900_000, -3e9]),
        (["1,5 Mio", "2 Mrd"], [1_500_000, 2e9]),
        (["290.5 K", "291 K"], [290.5, 291]),
        (["1.5m", "2m"], [1.5, 2]),
        (["1", "***", "*******", ":", "n/e", "2"], [1, 1, 1, 1, 1, 2]),
        (["12%", "1.5%"], [12, 1.5]),
        (["1", "#DIV/0!", "inf", "1e999", "1e-3"], [1, 1, 1, 1, 0.001]),
    ],
)
def test_numbers(cells, values, read):
    assert read("forecast", amounts(*cells)).values[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (amounts("1.234", "2.345"), r"line 2: '1.234' .* may be 1234 or 1.234; .*--decimal"),
        (amounts("950", "1.020", separator=","), "line 3: .*--decimal"),
        (amounts("1.5", "2,5"), "line 3: '2,5' .* with a decimal point"),
        (amounts("900 g", "1.2 kg", "950 g"), "line 3: '1.2 kg' .* same unit"),
        (amounts("$1", "$2", "€3"), "line 4: '€3' .* same unit"),
        (amounts(*"12345", "about 6"), "line 7: 'about 6' in column 'value' is not a number"),
        (dated("01/02/2024", "01/03/2024", "01/04/2024"), "line 2: .*--date-order"),
        (dated("2024-02-28", "2024-02-29", "2024-02-30"), "line 4: '2024-02-30' is not"),
        (dated("13/01/2024", "14/01/2024", "01/15/2024"), "line 4: '01/15/2024' is not"),
        (dated("Jan 30", "Jan 31", "Feb 01"), "line 2: 'Jan 30' is not"),
        (dated(*["2024-01-01", "2024-01-02"] * 3), "comes again.*--date-column none"),
        ("date,a,b\n2024-01-01,1,5\n2024-01-02,3,4\n", "--target one of: 2 'a', 3 'b'"),
    ],
)
def test_doubt_is_refused(content, message, read):
    with pytest.raises(InputError, match=message):
        read("forecast", content)


def test_flags_settle_doubt(read):
    assert read("forecast", amounts("1.234"), decimal=",").values[0, 0] == 1234
    assert read("forecast", amounts("1.234"), decimal=".").values[0, 0] == 1.234
    content = dated("01/02/2024", "01/03/2024")
    assert read("forecast", content, date_order="dmy").dates[0] == pd.Timestamp("2024-02-01")
    assert read("forecast", content, date_order="mdy").dates[0] == pd.Timestamp("2024-01-02")
    assert read("forecast", dated("2024-01-01", "2024-01-01"), date_column="none").dates is None


def test_stored_numbers_are_never_in_doubt(read):
    frame = pd.DataFrame({"value": np.array([950, 1.125, 0.1], np.float32)})
    assert read("forecast", frame, decimal=",").values[:, 0].tolist() == [950, 1.125, 0.1]


@pytest.mark.versions
@pytest.mark.parametrize(
    ("name", "cells", "dates"),
    [
        ("month", ["1749-01", "1749-02"], ["1749-01-01", "1749-02-01"]),
        ("month", ["Dec-68", "Jan-69"], ["1968-12-01", "1969-01-01"]),
        ("month", ["194912", "195001"], ["1949-12-01", "1950-01-01"]),
        ("when", ["31.12.99", "01.01.00"], ["1999-12-31", "2000-01-01"]),
        ("when", ["3. März 2024", "4 août 2024"], ["2024-03-03", "2024-08-04"]),
        ("when", ["2024年1月2日", "March 3rd, 2024"], ["2024-01-02", "2024-03-03"]),
        ("when", ["2020Q4", "Q1 2021"], ["2020-10-01", "2021-01-01"]),
        ("when", ["2020-W53", "2021-W01"], ["2020-12-28", "2021-01-04"]),
        ("year", ["1999", "2000"], ["1999-01-01", "2000-01-01"]),
        ("date", ["20240131", "20240201"], ["2024-01-31", "2024-02-01"]),
        ("date", ["45292", "45292.5"], ["2024-01-01", "2024-01-01 12:00"]),
        ("time", ["1704067200000", "1704067260000"], ["2024-01-01", "2024-01-01 00:01"]),
        ("when", ["1/13/24 12:30 AM", "1/13/24 1:30 pm"], ["2024-01-13 00:30", "2024-01-13 13:30"]),
        (
            "when",
            ["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00", "2024-10-27T02:30-0330"],
            ["2024-10-27 00:30", "2024-10-27 01:30", "2024-10-27 06:00"],
        ),
    ],
)
def test_dates(name, cells, dates, read):
    found = read("forecast", dated(*cells, name=name))
    assert found.dates.tolist() == list(map(pd.Timestamp, dates))


@pytest.mark.versions
@pytest.mark.parametrize(
    "content",
    [
        "Date,Time,Load\n2024-01-13,23:00,1\n2024-01-13,22:00,2\n",
        "year,month,day,hour,load\n2024,1,13,23,1\n2024,1,13,22,2\n",
    ],
)
def test_a_time_spread_over_columns(content, read):
    found = read("forecast", content)
    assert found.dates.tolist() == [pd.Timestamp(2024, 1, 13, 22), pd.Timestamp(2024, 1, 13, 23)]
    assert found.values[:, 0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("3\n1\n2\n", [3, 1, 2]),
        ("level\n3,5\n1,25\n2\n4,5\n", [3.5, 1.25, 2, 4.5]),
        ('level\n3\n""\n2\n', [3, 3, 2]),
        ("t,y\n0,3\n1,1\n2,2\n", [3, 1, 2]),
        ("t,y\n2,3\n1,1\n0,2\n", [2, 1, 3]),
        ("time,y\n5,3\n9,1\n7,2\n", [3, 1, 2]),
        ("# t y\n0.0  3.0\n0.1  1.0\n0.2  2.0\n", [3, 1, 2]),
        ("y\n3 000\n1 000\n2 000\n", [3000, 1000, 2000]),
        (",y\n0,3\n1,1\n2,2\n", [3, 1, 2]),
        (",0\n0,3\n1,1\n2,2\n", [3, 1, 2]),
    ],
)
def test_series_without_dates(content, values, read):
    found = read("forecast", content)
    assert (found.values[:, 0].tolist(), found.dates) == (values, None)


def test_a_month_in_words_beside_its_year(read):
    found = read("forecast", "Year,Month,Sales\n1999,Dec,5\n2000,Jan,7\n")
    assert found.dates.tolist() == [pd.Timestamp(1999, 12, 1), pd.Timestamp(2000, 1, 1)]


def test_several_header_rows_and_a_total(read):
    rows = "".join(f"2024-01-0{i},{i}.5,{9000 + i}\n" for i in range(1, 7))
    content = f"Price,Close,Volume\nTicker,ABC,ABC\nDate,,\n{rows}Total,24,54021\n"
    found = read("forecast", content, target="volume", features=("CLOSE",))
    assert found.names == ["Volume", "Close"]
    assert found.values.tolist() == [[9000 + i, i + 0.5] for i in range(1, 7)]


@pytest.mark.versions
def test_a_gap_takes_the_value_before_or_else_the_first(read):
    content = "date,y,x\n2024-01-05,5,\n2024-01-04,,40\n2024-01-03,,30\n2024-01-02,2,\n"
    found = read("forecast", content + ",,NA\n2024-01-01,1,\n", target="y", features=("x",))
    assert found.values.tolist() == [[1, 30], [2, 30], [2, 30], [2, 40], [5, 40]]
    assert found.filled.tolist() == [False, False, True, True, False]
    notes = "\n".join(found.notes)
    for note in ("1 row with no date", "'y': filled 2 gaps", "'x': filled 2 gaps with its first"):
        assert note in notes


@pytest.mark.parametrize("role", ["features", "known", "target"])
def test_a_column_that_begins_late_costs_no_row(role, read):
    frame = pd.DataFrame({"shop": [*"AAABBBB"], "y": [1, 2, 3, None, 5, 6, 7]})
    how = {"series_column": "shop", "target": "y", role: ["y", "x"] if role == "target" else "x"}
    found = read("forecast", frame.assign(x=[None, 8, 9, None, None, None, 4]), **how)
    assert found.values.tolist() == [[1, 8], [2, 8], [3, 9], [5, 4], [6, 4], [7, 4]]
    assert found.gaps.sum(axis=0).tolist() == ([0, 3] if role == "target" else [0])
    with pytest.raises(
        InputError, match="'x' has no value up to the last target of the series 'A'"
    ):
        read("forecast", frame.assign(x=[None] * 6 + [4]), **how)


def test_a_short_last_value_is_questioned(read):
    content = "value\n" + "1234.5\n" * 30
    assert "cut short" in read("forecast", content + "12").notes[-1]
    assert "cut short" not in read("forecast", content + "12\n").notes[-1]


@pytest.mark.versions
def test_the_digest_follows_values_dates_and_gaps(read):
    contents = [amounts(1, 1), amounts(1, 2), amounts(1, ""), amounts(1, 1).replace("-02", "-03")]
    assert len({read("forecast", content).digest for content in contents}) == 4


def test_too_few_rows_to_train(read):
    with pytest.raises(InputError, match=r"too few rows \(3\) for a window of 4"):
        read("forecast", amounts(1, 2, 3), training=True, window=4)


def built_in(name):
    return tasks.load("forecast", name, resolve("forecast")).values[:, 0]


def test_built_in_series_follow_their_equations():
    assert built_in("sine")[-1] == pytest.approx(math.sin(20))
    bessel = built_in("bessel")
    assert (len(bessel), bessel[0]) == (256, pytest.approx(0.3528340286))
    pulses = built_in("delayed-control")
    assert (len(pulses), pulses[600]) == (2201, pytest.approx(math.exp(-4 / 16)))
    inversion, t = built_in("inversion"), 200 / 2499
    terms = (40**n / math.factorial(n) * math.cos(2 * t * math.sqrt(n + 1)) for n in range(101))
    assert (len(inversion), inversion[1]) == (2500, pytest.approx(sum(terms) * math.exp(-40)))

    angle, speed, step = 0.0, 3.0, 20 / 239 / 5000
    for _ in range(10 * 5000):
        speed += step * (-0.15 * speed - 9.81 * math.sin(angle))
        angle += step * speed
    damped = built_in("damped")
    assert (len(damped), damped[10]) == (240, pytest.approx(speed, abs=1e-3))
