"""Containers, encodings, quoting and layout, seen through the classify loader."""

import gzip
import io
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlstm_jax import tasks
from qlstm_jax.data import limits
from qlstm_jax.data.files import opening
from qlstm_jax.errors import InputError

TEXTS = [f"film number {i} was {'good' if i % 2 else 'bad'}" for i in range(12)]
FRAME = pd.DataFrame({"text": TEXTS, "label": ["neg", "pos"] * 6})
CSV = FRAME.to_csv(index=False, lineterminator="\n")
BODY = CSV.partition("\n")[2]


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for title, frame in sheets.items():
            frame.to_excel(writer, sheet_name=title, index=False)
    return buffer.getvalue()


def archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name in names:
            file.writestr(name, CSV)
    return buffer.getvalue()


SAME = {
    "title": ("Survey\n\n" + CSV, "skipped 1 line above the table"),
    "comments": ("# made by us, in 2020\n" * 80 + CSV, "skipped 79 lines of comments"),
    "group names": ("Input,Output\n" + CSV, "as the header"),
    "no header": (BODY, "found no header"),
    "odd header": ("What did you think?,Mood\n" + BODY, "took line 1 as the header"),
    "pandas names": ("0,1\n" + BODY, "took line 1 as the header"),
    "footer": (CSV + "\nMade by the survey team", "skipped 1 line below the table"),
    "total": (CSV + "Total,12\n", "skipped 1 line below the table"),
    "joined files": (CSV.replace("\nfilm number 6", "\ntext,label\nfilm number 6"), "repeating"),
    "joined at a blank": (f"a,b\n{BODY}".replace("\nfilm number 6", "\n\na,b\nfilm number 6"), ""),
    "blank rows": (CSV.replace("pos\n", "pos\n,\n\n", 1), "skipped 2 rows with no content"),
    "sep line": ("sep=:\n" + CSV.replace(",", ":"), "text from column 'text'"),
    "R rows": ("text,label\n" + FRAME.to_csv(header=False), "1 column not used"),
    "markdown": ("|text|label|\n|---|---|\n|" + BODY.replace(",", "|").replace("\n", "|\n|"), ""),
    "fenced JSON": (f"```\n{FRAME.to_json(orient='records', lines=True)}```", "2 comment lines"),
    "JSON columns": (FRAME.to_json(), ""),
    "JSON split": (FRAME.to_json(orient="split"), ""),
    "JSON wrapped": (f'{{"n": 12, "rows": {FRAME.to_json(orient="records")}}}', ""),
    "zip with readme": (archive("README.txt", "a.csv"), ""),
    "later sheet": (workbook(About=FRAME[:1], Data=FRAME), "read sheet 'Data', not 'About'"),
    "UTF-16 unmarked": (CSV.encode("utf-16-le"), "read as utf-16-le"),
}


@pytest.mark.versions
@pytest.mark.parametrize("case", SAME)
def test_the_table_is_found_and_the_rest_is_reported(case, read):
    content, note = SAME[case]
    found = read("classify", content)
    assert found.texts == TEXTS
    assert found.digest == read("classify", FRAME).digest
    assert note in "\n".join(found.notes)


QUOTED = FRAME.to_csv(index=False, quoting=1, lineterminator="\n")
REFUSED = {
    "open quote": (QUOTED + '"It starts well, but then', "line 14: the quote opened here never"),
    "only quote": (CSV + '"It starts well, but then', "line 14: the quote opened here never"),
    "open last cell": (QUOTED + '"Fine","po', "line 14: the quote opened here never"),
    "open, then more": (CSV + '"It starts\nand goes on\n', "line 14: the quote opened here never"),
    "short last row": (CSV + "It starts well", "line 14: the last row stops after 1 of 2"),
    "half a label": (CSV + "Fine,po", "line 14: the file ends in 'po'"),
    "half a letter": ((CSV + "café é").encode()[:-1], "line 14: the last character is incomplete"),
    "extra cell": (CSV + "Good, fun,pos\n" + BODY, "line 14: 3 cells where the table has 2"),
    "cut JSON": (FRAME.to_json(orient="records", lines=True)[:-9], "line 12: not valid JSON"),
    "cut gzip": (gzip.compress(CSV.encode())[:-20], "damaged or cut short"),
    "cut zip": (archive("a.csv")[:-30], "damaged or cut short"),
    "cut Parquet": (FRAME.to_parquet()[:-30], "damaged or cut short"),
    "two files": (archive("train.csv", "test.csv"), r"2 data files \(train.csv, test.csv\)"),
    "two sheets": (workbook(a=FRAME, b=FRAME), "give --sheet one of: 'a', 'b'"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), "save it as xlsx"),
    "web page": ("<!DOCTYPE html>\n<p>a,b</p>", "web page"),
    "binary": (random.Random(0).randbytes(999), "not text"),
    "empty": ("", "is empty"),
    "header only": ("text,label\n", "no rows of data"),
    "uneven": ("text,label\na,1\nb,c,0\nd,e,f,1\n", "no separator divides.*--separator"),
    "two encodings": (
        CSV.encode() + "é é,pos\n".encode() + b"\xe9 x,pos\n",
        "line 15: .*--encoding",
    ),
    "half a Feather file": (b"ARROW1\0\0" + bytes(40), "damaged or cut short"),
}


@pytest.mark.versions
@pytest.mark.parametrize("case", REFUSED)
def test_a_broken_file_is_refused_by_name(case, read):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read("classify", content)


@pytest.mark.parametrize("task", ["classify", "forecast", "lm", "seq2seq"])
def test_damage_gives_a_result_or_a_message(task, read):
    rng = random.Random(1)
    series = "Date,Close\n" + "".join(f'{d}/01/2024,"1,2{d}.5"\n' for d in range(10, 30))
    originals = [
        series,
        QUOTED,
        CSV.replace(",", "\t"),
        FRAME.to_json(orient="records", lines=True),
    ]
    refused = 0
    for _ in range(150):
        content = bytearray(rng.choice(originals).encode())
        for _ in range(rng.randrange(1, 6)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 9, 999])] = rng.choices(b'",\t\n\r\0\xe9 -9{', k=2)
        try:
            assert read(task, bytes(content), training=True, **SMALL.get(task, {})).describe()[
                "rows"
            ]
        except InputError:
            refused += 1
    assert 0 < refused < 150


SMALL = {"forecast": {"window": 2}}


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_are_text(separator, read):
    texts = ['" Opens here', "plain", 'closes here"', 'a "good" one', '"Up" was fine', "odd\x85end"]
    lines = [f"{text}{separator}{i % 2}\n" for i, text in enumerate(texts)]
    found = read("classify", f"sentence{separator}label\n" + "".join(lines))
    assert found.texts == [*texts[:-1], "odd end"]
    assert "kept the stray quotes in 4 cells as text" in found.notes


def test_two_stray_quotes_in_a_tsv_swallow_no_rows(read):
    found = read("classify", 'text\tlabel\n"one\t0\ntwo\t1\nthree"\t0\nfour\t1\n')
    assert found.texts == ['"one', "two", 'three"', "four"]


def test_quotes_escaped_by_backslash(read):
    found = read("classify", 'text,label\n"so \\"good\\", yes",1\n"no, no",0\n')
    assert found.texts == ['so "good", yes', "no, no"]


def test_flags_override_detection(read):
    content = "хорошо да:1\nплохо нет:0\n".encode("koi8-r")
    found = read("classify", content, encoding="koi8-r", separator=":", header="no")
    assert found.texts == ["хорошо да", "плохо нет"]
    assert read("classify", BODY, header="yes").texts == TEXTS[1:]
    assert read("classify", workbook(a=FRAME, b=FRAME[2:]), sheet="B").texts == TEXTS[2:]
    for wrong in ({"encoding": "klingon"}, {"encoding": "hex"}, {"separator": "::"}):
        with pytest.raises(InputError, match=f"--{next(iter(wrong))}"):
            read("classify", CSV, **wrong)


def test_a_folder_of_classes_is_the_same_data_as_its_table(read, write, tmp_path):
    for i, (text, label) in enumerate(FRAME.to_numpy()):
        write(text, f"aclImdb/{'train' if i < 8 else 'test'}/{label}/{i}_7.txt")
    write("no label", "aclImdb/train/unsup/0_0.txt")
    write("http", "aclImdb/train/urls_pos.txt")
    write("\0", "aclImdb/train/pos/.DS_Store")
    folder, table = (read("classify", s, training=True) for s in (tmp_path / "aclImdb", FRAME))
    assert folder.digest == table.digest
    for ours, theirs in zip(folder.split, table.split, strict=True):
        assert [folder.texts[i] for i in ours] == [table.texts[i] for i in theirs]
    assert any("1 unlabelled file" in note for note in folder.notes)
    assert len(read("classify", tmp_path / "aclImdb/train").texts) == 8


@pytest.mark.parametrize(
    ("limit", "value", "content"),
    [
        ("CELL_CHARACTERS", 100, CSV + "x" * 101 + ",pos\n"),
        ("CELL_CHARACTERS", 100, "x" * 1000),
        ("CELL_CHARACTERS", 100, FRAME.assign(text="x" * 101)),
        ("FILE_BYTES", 9000, gzip.compress(b"a,b\n" * 3000)),
        ("FILE_BYTES", 9000, workbook(a=FRAME)),
        ("ROWS", 10, CSV),
        ("ROWS", 10, FRAME.to_parquet()),
        ("COLUMNS", 1, CSV),
        ("CLASSES", 1, CSV),
    ],
    ids=range(9),
)
def test_limits(limit, value, content, read, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,} "):
        read("classify", content)


@pytest.mark.parametrize(
    "content",
    [CSV, CSV.replace("\n", "\r"), FRAME.to_json(orient="records"), gzip.compress(CSV.encode())],
    ids=range(4),
)
def test_too_many_rows_are_refused_before_any_is_parsed(content, write, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 11)
    with pytest.raises(InputError, match="limit of 11 rows"):
        opening.read_bytes(write(content), table=True)


def test_a_json_document_counts_records_and_not_lines(read, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 12)
    assert read("classify", FRAME.to_json(orient="records", indent=1)).texts == TEXTS


def test_a_long_cell_within_the_limit_is_read(read):
    assert len(read("classify", CSV + "x" * 500_000 + ",pos\n").texts[-1]) == 500_000


def test_a_huge_first_cell_does_not_hide_the_separator(read, monkeypatch):
    content = "text,label\n" + "x" * 1_100_000 + ",pos\n" + BODY
    assert read("classify", content).texts[1:] == TEXTS
    monkeypatch.setattr(limits, "CELL_CHARACTERS", 1_000_000)
    with pytest.raises(InputError, match="line 2: a cell is over the limit"):
        read("classify", content)


def test_a_large_file_is_counted_first_and_then_read_whole(write, monkeypatch):
    monkeypatch.setattr(opening, "_CHUNK", 64)
    monkeypatch.setattr(opening, "_KEEP_UNCHECKED", 128)
    assert opening.read_bytes(write(gzip.compress(CSV.encode()))) == CSV.encode()


def test_sources_that_are_not_there(read, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: no such file"):
        read("classify", tmp_path / "gone.csv")
    with pytest.raises(InputError, match="one folder for each class"):
        read("classify", tmp_path)
    with pytest.raises(InputError, match="a path or a DataFrame, not ndarray"):
        read("classify", np.zeros(3))


@pytest.mark.versions
def test_a_dataframe_is_left_as_it_was(read):
    frame = FRAME.assign(text=FRAME["text"] + "<br>")
    before = frame.copy()
    assert read("classify", frame).texts == TEXTS
    pd.testing.assert_frame_equal(frame, before)


def test_locate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert tasks.locate("classify", "imdb") == "imdb"
    assert tasks.locate("forecast", "sine") == "sine"
    assert tasks.locate("classify", "sine") == str(tmp_path.resolve() / "sine")
    assert tasks.locate("classify", Path("imdb")) == str(tmp_path.resolve() / "imdb")
    assert tasks.locate("classify", FRAME) is None


def test_reading_imports_no_heavy_library(write):
    code = (
        "import sys; from qlstm_jax import tasks; import qlstm_jax.data.text.vectors;"
        "tasks.load('classify', sys.argv[1], tasks.resolve('classify'));"
        "print({'jax', 'flax', 'pennylane', 'gensim', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code, write(CSV)], text=True, cwd=Path(limits.__file__).parents[2]
    )
    assert output.strip() == "set()"
