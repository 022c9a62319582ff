"""Every form of the same sequences reads the same, and a doubtful one is refused."""

import gzip

import numpy as np
import pandas as pd
import pytest

from qlstm_jax import InputError, tasks

RNG = np.random.default_rng(0)
X = [RNG.normal(size=(3 + i % 4, 2)).round(4) for i in range(12)]
Y = ["walk", "run", "sit"] * 4
HEAD = "# a remark\n@problemName P\n@timeStamps false\n@classLabel true walk run sit\n@data\n"


def load(source, training=True, **settings):
    return tasks.load(
        "sequences", source, tasks.resolve("sequences", **settings), training=training
    )


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def long_table():
    rows = [
        (f"s{i}", t, a, b, label)
        for i, (values, label) in enumerate(zip(X, Y, strict=True))
        for t, (a, b) in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["id", "time", "a", "b", "label"])


def ts(spell=lambda t, value: str(value)):
    lines = [
        ":".join([*(",".join(spell(*step) for step in enumerate(f)) for f in values.T), label])
        for values, label in zip(X, Y, strict=True)
    ]
    return HEAD + "\n".join(lines) + "\n"


def first_row_only(frame):
    return frame.assign(label=frame["label"].where(frame["time"] == 0))


def dated(frame):
    return frame.assign(time=pd.Timestamp("2024-01-30") + pd.to_timedelta(frame["time"], "D"))


STAMPED = ts(lambda t, v: f"(2007-01-01 00:0{t}:00,{v})").replace("Stamps false", "Stamps True")
FORMS = {
    "a.ts": ts(),
    "windows.ts": ("\ufeff" + ts().replace("\n", "\r\n")).encode(),
    "notepad.ts": ts().encode("utf-16"),
    "packed.ts.gz": gzip.compress(ts().encode()),
    "misnamed.txt": ts(),
    "stamped.ts": STAMPED,
    "long.csv": long_table().to_csv(index=False),
    "indexed.csv": long_table().to_csv(),
    "german.csv": long_table().to_csv(index=False, sep=";", decimal=","),
    "shuffled.csv": long_table().sample(frac=1, random_state=0).to_csv(index=False),
    "newest-first.csv": dated(long_table())[::-1].to_csv(index=False),
    "day-numbers.csv": long_table()[::-1]
    .assign(time=lambda frame: frame["time"] + 45_300)
    .rename(columns={"time": "Visit date"})
    .to_csv(index=False),
    "total.csv": long_table().to_csv(index=False) + "Total,,3.5,4.5,\n",
    "label-once.csv": first_row_only(long_table()).to_csv(index=False),
    "wide-digits.csv": long_table()
    .assign(id=lambda f: f["id"].where(f["time"] < 2, f["id"].str.replace("5", "５")))
    .to_csv(index=False),
    "untimed.csv": long_table().drop(columns="time").to_csv(index=False),
    "other-names.csv": long_table()
    .rename(columns={"id": "Series ID", "time": "Time (s)", "label": "gait"})
    .to_csv(index=False),
}


def assert_is_the_data(found):
    wanted = load((X, Y))
    assert (found.digest, found.classes) == (wanted.digest, ["run", "sit", "walk"])
    for ours, theirs in zip(found.split, wanted.split, strict=True):
        assert [found.series[i].tolist() for i in ours] == [X[i].tolist() for i in theirs]
        assert [found.labels[i] for i in ours] == [Y[i] for i in theirs]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_file_gives_the_same_data_and_split(name, write):
    assert_is_the_data(load(write(FORMS[name], name)))


def test_so_do_a_dataframe_and_an_array_padded_with_nan():
    assert_is_the_data(load(long_table()))
    padded = np.full((12, 6, 2), np.nan)
    for room, values in zip(padded, X, strict=True):
        room[: len(values)] = values
    before = padded.copy()
    assert_is_the_data(load((padded, pd.Series(Y))))
    np.testing.assert_array_equal(padded, before)
    assert_is_the_data(load((np.ma.array(np.nan_to_num(padded), mask=np.isnan(padded)), Y)))


def test_a_ts_files_classes_may_differ_only_in_case(write):
    text = "@classLabel true a A b\n@data\n" + "".join(f"1,{i}:{'aAB'[i % 3]}\n" for i in range(12))
    assert load(write(text, "a.ts")).labels == ["a", "A", "b"] * 4


@pytest.mark.parametrize("slip", ["WALK", "walk.", "ｗａｌｋ"])
def test_a_slip_in_a_label_makes_no_class(slip):
    with pytest.raises(InputError, match=f"'{slip}', in 1 sequence, may be 'walk'"):
        load((X, [slip, *Y[1:]]))
    assert len(load((X, [slip, *Y[1:]]), labels="classes").classes) == 4
    assert load((X, ["a", "A"] * 6)).classes == ["A", "a"]


def test_a_slip_in_an_id_or_a_group_makes_no_other():
    with pytest.raises(InputError, match="rows 1, 2: column 'id' has 'S0' and 's0'"):
        load(changed(0, id="S0"))
    frame = long_table().assign(subject=lambda f: "zoé" + (f["id"].factorize()[0] // 3).astype(str))
    clean = load(frame).digest
    frame.loc[frame["id"] == "s1", "subject"] = "ZOÉ0"
    frame.loc[0, "subject"] = "zoe\u03010"
    assert load(frame).digest == clean
    frame.loc[0, "subject"] = "zoé0."
    with pytest.raises(InputError, match=r"column 'subject' has 'zoé0\.' and 'zoé0'"):
        load(frame)


def test_two_unicode_spellings_are_one_label():
    frame = long_table().replace("walk", "allée").rename(columns={"label": "gait"})
    clean = load(frame).digest
    frame.loc[0, "gait"] = "alle\u0301e"
    assert load(frame).digest == clean


def test_a_first_column_that_may_be_no_label_is_questioned(write):
    values, labels = np.stack([x[:3, 0] for x in X]), [0, 1] * 6
    path = write(pd.DataFrame(np.c_[values, labels]).to_csv(index=False, header=False))
    with pytest.raises(InputError, match="give --label-column 1 or --label-column 4"):
        load(path)
    assert load(path, label_column=4).digest == load((values, labels)).digest
    with pytest.raises(InputError, match="column 1 counts the rows"):
        load(write(pd.DataFrame(np.c_[labels, values]).to_csv(header=False)))


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("time", lambda t: f"{(22 + t) % 24:02}:30:00"),
        ("month", lambda t: (10 + t) % 12 + 1),
    ],
)
def test_times_that_start_again_are_not_sorted_unasked(name, spell):
    frame = long_table().assign(time=lambda f: f["time"].map(spell)).rename(columns={"time": name})
    with pytest.raises(InputError, match="--date-column none to keep the rows' order"):
        load(frame)
    assert_is_the_data(load(frame, date_column="none", features=["a", "b"]))
    assert any("may start again" in note for note in load(frame, date_column=name).notes)


def test_a_row_for_each_feature_is_questioned():
    frame = long_table().melt(["id", "time", "label"]).sort_values(["id", "time"])
    assert any("Warning: column 'time' repeats in 54 rows" in x for x in load(frame).notes)


def test_na_is_no_label_among_numbers_but_a_class_among_words(write):
    def classes(*names):
        frame = long_table().replace({"label": dict(zip(Y[:3], names, strict=True))})
        return load(write(frame.to_csv(index=False))).classes

    assert classes("0", "1", "NA") == ["0", "1"]
    assert classes("EU", "SA", "NA") == ["EU", "NA", "SA"]


@pytest.mark.parametrize("padding", ["\tNaN", "\t", ""])
def test_the_archives_tsv_has_the_label_first_and_one_feature(padding, write):
    lines = [
        "\t".join([f"{i % 2:.7e}", *map(str, x[:, 0])]) + padding * (6 - len(x))
        for i, x in enumerate(X)
    ]
    found = load(
        write("\n".join(lines) + "\n", "P_TRAIN.tsv"), separator=None if padding else "tab"
    )
    assert found.digest == load(([x[:, 0] for x in X], [0, 1] * 6)).digest


def test_a_table_with_a_header_and_a_row_for_each_sequence_must_say_so():
    values = np.stack([x[:3, 0] for x in X])
    frame = pd.DataFrame(values, columns=["x1", "x2", "x3"]).assign(label=Y)
    with pytest.raises(InputError, match="--id-column none if each row is a whole sequence"):
        load(frame)
    assert load(frame, id_column="none").digest == load((values, Y)).digest


def test_a_long_table_with_no_header_is_not_taken_for_a_wide_one(write):
    frame = long_table().assign(id=lambda f: f["id"].str[1:].astype(int))
    path = write(frame.to_csv(index=False, header=False))
    with pytest.raises(InputError, match="give --id-column 1"):
        load(path)
    assert_is_the_data(load(path, id_column=1, date_column=2))


def test_gaps_are_filled_within_their_own_sequence_and_reported():
    gapped = np.array([[np.nan, 1], [2, np.nan], [np.nan, np.nan], [6, 7]])
    found = load(([gapped, *X], ["sit", *Y]))
    assert found.series[0].tolist() == [[2, 1], [2, 3], [4, 5], [6, 7]]
    assert "X: filled gaps from their neighbours (sequence 0)" in found.notes


def test_a_code_for_a_gap_is_questioned_until_it_is_named():
    with pytest.raises(InputError, match="give --missing -9999"):
        load(changed(1, a=-9999))
    assert load(changed(1, a=-9999), missing=[-9999]).series[0][1, 0] == pytest.approx(
        X[0][::2, 0].mean()
    )


def test_a_sequence_with_no_label_is_dropped_and_reported():
    found = load(([X[0] + 1, *X], [None, *Y]))
    assert_is_the_data(found)
    assert "X: dropped 1 sequence with no label (sequence 0)" in found.notes


@pytest.mark.parametrize(
    ("labels", "given", "classes"),
    [
        ([10, 9.0, "10"] * 4, "auto", ["9", "10"]),
        ([True, False] * 6, "auto", ["False", "True"]),
        ([0.5, 1.5] * 6, "auto", None),
        (list(range(12)), "auto", None),
        ([0, 1] * 6, "numbers", None),
        ([0.5, 1.5] * 6, "classes", ["0.5", "1.5"]),
    ],
)
def test_whether_labels_are_classes(labels, given, classes):
    assert load((X, labels), labels=given).classes == classes


def test_a_ts_file_says_itself_that_its_labels_are_numbers(write):
    text = "@targetLabel true\n@data\n" + "".join(f"1,{i}:{i % 2}\n" for i in range(12))
    assert load(write(text, "a.ts")).classes is None


def test_a_given_test_set_is_the_whole_test_split_and_is_read_by_name(write, monkeypatch):
    frame = long_table()
    last = frame["id"].isin(["s9", "s10", "s11"])
    monkeypatch.chdir(write(frame[last].iloc[:, ::-1].to_csv(index=False), "test.csv").parent)
    found = load(frame[~last], test_data="test.csv")
    assert list(map(len, found.split)) == [9, 0, 3]
    assert [found.series[i].tolist() for i in found.split[2]] == [x.tolist() for x in X[9:]]
    assert found.digest == load({"train": (X[:9], Y[:9]), "test": (X[9:], Y[9:])}).digest
    assert found.digest != load({"train": (X[:9], Y[:9]), "test": (X[10:], Y[10:])}).digest
    recorded = tasks.resolve("sequences", test_data="test.csv").test_data
    assert recorded == str(write("", "test.csv").resolve())


def test_only_enough_sequences_are_validated_on_unless_the_user_asks():
    def sizes(count, **settings):
        split = load((np.arange(count * 2).reshape(-1, 2), np.arange(count) % 2), **settings).split
        assert sorted(np.concatenate(split)) == list(range(count))
        return list(map(len, split))

    assert sizes(100) == [85, 0, 15]
    assert sizes(100, val_fraction=0.15) == [70, 15, 15]
    assert sizes(1000) == [700, 150, 150]


def changed(row, **cells):
    frame = long_table().astype(object)
    for column, cell in cells.items():
        frame.loc[row, column] = cell
    return frame


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ts()[:-30], "line 17: the line does not end in a colon and a label; the file may be cut"),
        (ts()[:-2], "line 17: the label 'si' is not among"),
        (ts().replace(str(X[1][1, 0]), "1.2.3"), r"line 7: '1\.2\.3' is no number"),
        (ts() + "1,2:sit\n", "line 18: the line has 1 feature, but the first has 2"),
        ("@equalLength true\n" + ts(), "line 8: the line has 4 steps and the first has 3"),
        (STAMPED.replace("00:01:00", "00:09:00", 1), "line 6: the features have different time"),
        (STAMPED.replace("00:01:00", "00:09:00"), "line 6: the time stamps are out of order"),
        (STAMPED[: len(HEAD) - 1] + "(10,1),(9,2):sit\n", "line 6: the time stamps are out of"),
        (HEAD, "holds no sequence"),
        (HEAD[:-6], "has no line @data"),
        ("@relation P\n@data\n", "is an ARFF file"),
        ("@classLabel false\n@data\n1,2\n", "has no labels"),
        (changed(1, label="run"), "rows 1, 2: one sequence has the labels 'walk' and 'run'"),
        (changed(4, a="n0ise"), "row 5: 'n0ise' in column 'a' is not a number"),
        (changed(2, time=0), "rows 1, 3: one sequence has the same column 'time' twice"),
        (changed(2, time=None), "row 3 has no time"),
        (long_table().drop(columns="time").rename(columns={"a": "T"}), "the time or a feature"),
        ((X, Y[:-1]), r"y has the shape \(11,\), but X holds 12"),
        (([*X[:-1], X[-1][:, :1]], Y), "sequence 11 has 1 feature, but the first has 2"),
        (([*X[:-1], X[-1] * np.inf], Y), "sequence 11 has an infinite value"),
        (([*X[:-1], X[-1][:0]], Y), "sequence 11 has no value"),
        (([x * 1j for x in X], Y), r"X\[0\] is no array of real numbers"),
        ((X, ["sit"] * 12), "every label is 'sit'"),
        ((X[:3], Y[:3]), r"too few sequences \(3\)"),
        ((X, Y, X, Y), "for a test set of your own"),
        (X, "has no labels"),
        (7, "not int"),
        ({"train": (X, Y), "test": (X[:1], ["hop"])}, "the test set has the label 'hop'"),
        ({"train": (X, Y), "test": ([[1, 2]], ["sit"])}, "the test set has 1 feature"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "@" not in value else "",
)
def test_bad_data_gets_its_cause(source, message, write):
    with pytest.raises(InputError, match=message):
        load(write(source, "a.ts") if isinstance(source, str) else source)


def test_settings_that_cannot_apply_are_refused():
    with pytest.raises(InputError, match="features is for tables"):
        load((X, Y), features=["a"])
    with pytest.raises(InputError, match=r'pass the data as \{"train"'):
        load((X, Y), test_data=(X, Y))
