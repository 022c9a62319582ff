"""Site details, legends and other tables around the one that is meant."""

import io
import itertools

import pandas as pd
import pytest

from qlstm_jax.errors import InputError

DAYS = pd.date_range("2020-01-01", periods=80)
VALUES = [i * 7 % 11 + 0.25 for i in range(80)]
FRAME = pd.DataFrame({"valid": DAYS, "Gust": VALUES, "Wet": VALUES[::-1]})
PARTS = FRAME.assign(Year=DAYS.year, Month=DAYS.month, Day=DAYS.day).iloc[:, [3, 4, 5, 1, 2]]
DATED = FRAME.to_csv(index=False, lineterminator="\n")

ABOVE = {
    "wider": "Source,Site,Town,Lat,Lon,Time Zone,Height,Units\nModel,42,-,10.5,20.5,1,300,c\n",
    "as wide": "latitude,longitude,elevation\n10.5,20.5,38.0\n",
    "all numbers": "lat,lon,alt,zone,id\n10.5,20.5,38.0,1,7\n",
    "words": "Site,Town,Land,Owner,Kind,Maker\nHill,Oslo,Norway,MET,mast,Acme\n",
    "apart": "latitude,longitude,height,offset,zone,short\n10.5,20.5,38.0,0,GMT,GMT\n\n",
    "no names": '690150,"SOME PLACE",CA,-8.0,34.3,-116.1,626\n',
    "small table": "Lat: 10\nmonth,year\n" + "".join(f"{m},{2005 + m}\n" for m in range(1, 13)),
    "pairs": "Station,Oslo\nLatitude,59.9\nFrom,2020-01-01\nDate,2020-04-01\n",
    "long": "".join(f"Remark number {i} on the data\n" for i in range(70)),
    "sections": '"SERIES"\n"id","label","description"\n"G","Gust","A gust"\n\n"OBSERVATIONS"\n',
    "stations": "id,name,lat,lon\n1,Aa,5.5,6.5\n2,Bb,5.6,6.6\n3,Cc,5.7,6.7\n\n",
}
BELOW = {
    "legend": "\nGust: speed, in m/s\nWet: rain (mm)\n\n\nAgency (c) 2001-2024, all rights",
    "close legend": "Gust: speed (m/s)\nWet: rain (mm)\n",
    "key": "\nFlag,Meaning\nE,estimated\n1,checked\n2,not checked\n",
    "summary": "\nSummary\nmin,0.25,0.25\nmax,10.25,10.25\n",
    "long": "\n" + "".join(f"Note {i}, of many, on this, and that, too, yes\n" for i in range(70)),
}


@pytest.mark.parametrize("frame", [FRAME, PARTS], ids=["dates", "parts"])
@pytest.mark.parametrize("case", ABOVE)
def test_a_block_above(case, frame, read):
    content, line = ABOVE[case] + frame.to_csv(index=False), ABOVE[case].count("\n") + 1
    clean = read("forecast", FRAME, target="Gust")
    number = frame.columns.get_loc("Gust") + 1
    for how in ({"target": "Gust"}, {"target": number}, {"target": "Gust", "header_line": line}):
        found = read("forecast", content, **how)
        assert (found.digest, found.names) == (clean.digest, ["Gust"])
        assert found.notes.decided["header_line"] == line


@pytest.mark.parametrize("frame", [FRAME, PARTS], ids=["dates", "parts"])
@pytest.mark.parametrize("case", BELOW)
def test_a_block_below(case, frame, read):
    found = read("forecast", frame.to_csv(index=False) + BELOW[case], target="Gust")
    assert found.digest == read("forecast", FRAME, target="Gust").digest
    assert any("below the table" in note for note in found.notes)


def test_a_block_in_a_workbook(read):
    rows = [line.split(",") for line in (ABOVE["wider"] + DATED).splitlines()]
    pd.DataFrame(map(pd.Series, rows)).to_excel(buffer := io.BytesIO(), header=False, index=False)
    for how in ({}, {"header_line": 3}):
        found = read("forecast", buffer.getvalue(), target=2, **how)
        assert (found.names, found.values[:, 0].tolist()) == (["Gust"], VALUES)


def test_names_in_a_comment(read):
    rows = "".join(f"{day:%Y %m %d}  {value}\n" for day, value in zip(DAYS, VALUES, strict=True))
    commas = rows.replace("  ", ",").replace(" ", "")
    for content in ("#YY MM DD v\n#yr mo dy m/s\n" + rows, "# Us\n#\n# YYYYMMDD, v\n#\n" + commas):
        found = read("forecast", content, target="v")
        assert (found.dates.tolist(), found.values[:, 0].tolist()) == (DAYS.tolist(), VALUES)


def test_units_under_the_names_of_a_logger(read):
    header, body = DATED.split("\n", 1)
    content = f"TOA5,Hill,CR1000,1234,Std.32,CPU:a.CR1,5678,Daily\n{header}\nTS,m/s,mm\n,Max,Tot\n"
    for how in ({}, {"header_line": 2}):
        found = read("forecast", content + body, target=2, **how)
        assert (found.names, found.values[:, 0].tolist()) == (["Gust"], VALUES)


def test_two_tables_of_one_size_need_a_choice(read):
    content = (
        DATED + "\n" + FRAME[:50].set_axis(["valid", "Sun", "Fog"], axis=1).to_csv(index=False)
    )
    with pytest.raises(InputError, match="several tables; give --header-line 1 or 83"):
        read("forecast", content, target=2)
    for how, rows in [({"header_line": 1}, 80), ({"header_line": 83}, 50)]:
        assert read("forecast", content, target=2, **how).values[:, 0].tolist() == VALUES[:rows]
    assert len(read("forecast", content, target="Sun").values) == 50


def test_rows_of_words_among_the_data_cut_nothing_off(read):
    lines = DATED.splitlines(keepends=True)
    assert len(read("forecast", "".join([*lines[:9], lines[0], *lines[9:]]), target=2).values) == 80
    for at, target in itertools.product((6, 40, 76), (2, "Gust")):
        with pytest.raises(InputError, match=f"line {at + 1}|--header-line"):
            read("forecast", "".join([*lines[:at], "logger,was,off\n", *lines[at:]]), target=target)


def test_files_joined_at_a_blank_line_are_one_table(read):
    lines = DATED.splitlines(keepends=True)
    content = "".join([*lines[:9], "\n", lines[0], *lines[9:]])
    assert read("forecast", content, target=2).values[:, 0].tolist() == VALUES


def test_the_line_of_names_is_checked(read):
    assert read(
        "classify", 'An "open quote\n7;8\na b;x\nc d;y\n', header_line=2, text_column="7"
    ).texts == ["a b", "c d"]
    for how in ({"header_line": 2}, {"header_line": 900}, {"header_line": 3, "header": "no"}):
        with pytest.raises(InputError, match="--header-line"):
            read("forecast", "Title\n\n" + DATED, target="Gust", **how)


def test_the_same_header_under_a_title_opens_another_table(read):
    monthly = "".join(f"{2001 + i // 12}{i % 12 + 1:02},{v},0.1\n" for i, v in enumerate(VALUES))
    yearly = "2001,50.5,1.2\n2002,60.5,1.2\n2003,70.5,1.2\n"
    content = f",Mkt,RF\n{monthly}\nBy year\n,Mkt,RF\n{yearly}"
    with pytest.raises(InputError, match="--header-line 1 or 84"):
        read("forecast", content, target="Mkt")
    assert read("forecast", content, target="Mkt", header_line=1).values[:, 0].tolist() == VALUES
