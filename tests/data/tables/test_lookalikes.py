"""Files that look like something that they are not."""

import pandas as pd
import pytest

from qlstm_jax.errors import InputError
from qlstm_jax.tasks import resolve
from qlstm_jax.tasks.classify.reading import read_texts
from qlstm_jax.tasks.seq2seq.reading import read_sources

DAYS = pd.date_range("2020-01-01", periods=60)
VALUES = [100.25 + i * 7 % 11 for i in range(60)]
FRAME = pd.DataFrame({"Close": VALUES}, index=DAYS)


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


@pytest.mark.parametrize(
    "lines",
    [
        ["Dull, slow,and long"],
        ["很好,我喜欢这部电影的音乐", "不好,太长了", "一般,还可以"],
        ["May 3,1987", "June 4,1990"],
        ["Great film; loved it", "Dull; slept"],
        ["Review, he said,was all", "a,b,c"],
    ],
)
def test_a_list_to_predict_is_read_in_whole_lines(lines, write):
    path = write("\n".join(lines) + "\n", "list.txt")
    assert read_texts(path, resolve("classify"))[0] == lines
    assert read_sources(path, resolve("seq2seq"))[0] == lines


def test_a_table_to_predict_may_have_any_name(write):
    rows = "1,good film\n2,bad film\n"
    for content, how in [
        ("id,text\n" + rows, {}),
        (rows.replace(",", "\t"), {}),
        (rows, {"separator": ","}),
        (rows, {"text_column": 2}),
    ]:
        found = read_texts(write(content, "a.txt"), resolve("classify", **how))
        assert found[0] == ["good film", "bad film"]
    with pytest.raises(InputError, match="--separator none"):
        read_texts(write("good,bad and ugly\nfine film,very fine\n"), resolve("classify"))


@pytest.mark.parametrize(
    "start", ["Review, he said, was all.", "Text, images,", "Text, images", '{"a" is a set']
)
def test_prose_is_not_a_table(start, read):
    text = f"{start}\nand so on, and on, and on\nto the end"
    assert read("lm", text, name="book.txt").text == text


@pytest.mark.versions
@pytest.mark.parametrize("spelling", ["%y-%b-%d", "%d-%b-%y", "%b %d, %y"])
def test_a_short_year_at_either_end(spelling, read):
    dates = read("forecast", csv(date=DAYS.strftime(spelling), v=VALUES)).dates
    assert dates.tolist() == DAYS.tolist()


def test_date_order_settles_a_named_month(read):
    content = csv(date=["20-Jan-01", "21-Jan-01"], v=[1, 2])
    assert read("forecast", content, date_order="ymd").dates[0] == pd.Timestamp(2020, 1, 1)
    assert read("forecast", content, date_order="dmy").dates[0] == pd.Timestamp(2001, 1, 20)


@pytest.mark.versions
def test_of_several_date_columns_the_ordered_one_counts(read):
    mixed = DAYS[[i * 7 % 60 for i in range(60)]]
    found = read("forecast", csv(updated=mixed, fetched=DAYS[0], observed=DAYS, v=VALUES))
    assert found.values[:, 0].tolist() == VALUES
    for other in (mixed, mixed), (DAYS, DAYS[::-1]):
        with pytest.raises(InputError, match="--date-column one of: 1 'a', 2 'b'"):
            read("forecast", csv(a=other[0], b=other[1], v=VALUES))


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("orient", ["columns", "split", "index"])
@pytest.mark.parametrize("dates", ["epoch", "iso"])
def test_json_keeps_an_index_of_dates(orient, dates, read):
    old = FRAME.set_axis(pd.date_range("1969-01-01", periods=60, freq="MS"))
    for frame in (FRAME, old, FRAME["Close"]):
        if frame.ndim == 2 or orient != "columns":
            content = frame[::-1].to_json(orient=orient, date_format=dates)
            assert read("forecast", content).digest == read("forecast", frame).digest


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [("open_time", 16 * 10**11, 864 * 10**5), ("unix", 16 * 10**8, 60), ("Jahr", 1960, 1)],
)
def test_newest_first_by_a_numeric_time(name, first, step, read):
    times = [first + step * i for i in range(60)][::-1]
    found = read("forecast", csv(**{name: times}, v=VALUES[::-1]))
    assert (found.values[:, 0].tolist(), len(found.dates)) == (VALUES, 60)

    unknown = csv(k=times, v=VALUES[::-1])
    with pytest.raises(InputError, match=r"counts down.*--date-column 'k'"):
        read("forecast", unknown, target="v")
    assert read("forecast", unknown, date_column="k").values[:, 0].tolist() == VALUES
    assert read("forecast", unknown, target="v", date_column="none").values[0, 0] == VALUES[-1]


def test_labels_that_look_missing(read):
    texts = [f"text number {i}" for i in range(6)]
    assert read("classify", csv(text=texts, label=["+", "-"] * 3)).classes == ["+", "-"]
    regions = csv(text=texts, label=["EU", "NA", "AS", "", "EU", "NA"])
    dropped = read("classify", regions)
    assert dropped.classes == ["AS", "EU"]
    assert any("'NA'" in note and "--keep-na" in note for note in dropped.notes)
    assert read("classify", regions, keep_na=True).classes == ["AS", "EU", "NA"]


def test_rows_after_the_last_target_are_dropped(read):
    found = read("forecast", csv(date=DAYS, v=VALUES[:50] + [None] * 10))
    assert (found.dates[-1], found.filled.any()) == (DAYS[49], False)
    assert any(note.startswith("dropped the last 10 rows") for note in found.notes)


def test_decimal_commas_under_no_header(read):
    content = "".join(f"{value}\n" for value in VALUES).replace(".", ",")
    for how in ({}, {"target": 1}):
        with pytest.raises(InputError, match="one number or two columns; give --separator none"):
            read("forecast", content, **how)
    assert read("forecast", content, separator="none").values[:, 0].tolist() == VALUES
    assert read("forecast", content, separator=",", target=2).values[0, 0] == 25
    assert read("forecast", "1,30\n2,10\n3,20\n").values[:, 0].tolist() == [30, 10, 20]


@pytest.mark.versions
def test_the_names_that_pandas_gives_to_columns(read):
    one, two = pd.DataFrame(VALUES), pd.DataFrame({0: range(60), 1: VALUES})
    assert read("forecast", one.to_csv(index=False)).values[:, 0].tolist() == VALUES
    assert read("forecast", two.to_csv(index=False), target=1).values[:, 0].tolist() == VALUES
    assert read("forecast", "value\n0\n1.5\n2.5\n").values[0, 0] == 0
    whole = read("forecast", "0\n5\n3\n")
    assert len(whole.values) == 3
    assert "names that pandas gives" in whole.notes[0]


def test_a_last_row_that_only_looks_like_a_total(read):
    assert read("seq2seq", "one\t1\nforty two\t42\nsum\t3\n").sources[-1] == "sum"
    labelled = "text,label\n" + "".join(f"film number {i},{i % 2}\n" for i in range(12))
    assert read("classify", labelled + "Average,0\n").texts[-1] == "Average"
    assert len(read("classify", labelled + "Total,6\n").texts) == 12


@pytest.mark.versions
@pytest.mark.parametrize(
    ("content", "dates"),
    [
        ("year,quarter,v\n1990,4,1\n1991,1,2\n", ["1990-10-01", "1991-01-01"]),
        ("year,quarter,v\n1990,Q4,1\n1991,Q1,2\n", ["1990-10-01", "1991-01-01"]),
        ("yr,mnth,v\n1990,12,1\n1991,1,2\n", ["1990-12-01", "1991-01-01"]),
        ("date,hour,v\n2020-01-05,24,1\n2020-01-05,23,2\n", ["2020-01-05 23:00", "2020-01-06"]),
        ("date,hour,v\n20200105,0,1\n20200105,1,2\n", ["2020-01-05", "2020-01-05 01:00"]),
    ],
)
def test_a_time_in_parts(content, dates, read):
    assert read("forecast", content).dates.tolist() == list(map(pd.Timestamp, dates))


def test_true_and_false_are_features(read):
    frame = pd.DataFrame({"v": [1.5, 2.5, 4.5], "holiday": [True, False, True]})
    for source in (frame, frame.to_csv(index=False)):
        assert read("forecast", source, features=["holiday"]).values[:, 1].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("name", "letter", "scale"),
    [("Attempts", "K", 1e3), ("temp staff", "M", 1e6), ("temp", "K", 1)],
)
def test_only_a_temperature_is_in_kelvin(name, letter, scale, read):
    content = f"date,{name}\n" + "".join(f"2020-01-0{i},{i}.5{letter}\n" for i in (1, 2, 3))
    assert read("forecast", content).values[0, 0] == 1.5 * scale
