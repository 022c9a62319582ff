"""What must hold of any table as it was read: names fit cells, and no value or date is lost."""

import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from qlstm_jax.errors import InputError

pytestmark = pytest.mark.versions
VALUES = [i * 7 % 11 + 0.25 for i in range(30)]
DAYS = pd.date_range("2020-01-01", periods=30)
SPACED = [f" {1990 + i // 12} {i % 12 + 1:2} {i}.125 {value}" for i, value in enumerate(VALUES)]


def values(found):
    return found.values[:, 0].tolist()


@pytest.mark.parametrize("header", ["# date level curve", "year month decimal date level"])
def test_names_that_do_not_fit_the_cells_name_no_column(header, read):
    content = "\n".join([header, *SPACED, ""])
    with pytest.raises(InputError, match=r"line 1 has \d names, but the rows have 4 cells"):
        read("forecast", content, target="level")
    assert values(read("forecast", content, target=4)) == VALUES


@pytest.mark.parametrize("header", ["a,b", "a,b,c,d,e"])
def test_a_header_of_another_width_needs_confirming(header, read):
    content = header + "".join(f"\n{value},1,2,3" for value in VALUES) + "\n"
    with pytest.raises(InputError, match=r"names, but the rows have 4 cells.*--header-line 1"):
        read("forecast", content, target="a")
    assert values(read("forecast", content, target="a", header_line=1)) == VALUES


@pytest.mark.parametrize("end", ["#", "*", "  Provisional"])
def test_marks_and_remarks_after_numbers(end, read):
    content = "\n".join(["# yyyy mm x y", *SPACED[:-4], *(row + end for row in SPACED[-4:]), ""])
    assert values(read("forecast", content, target="y")) == VALUES


@pytest.mark.parametrize("how", [{}, {"separator": ","}])
def test_rows_that_end_in_a_semicolon(how, read):
    content = "".join(f"{day:%F},7,{value};\n" for day, value in zip(DAYS, VALUES, strict=True))
    assert values(read("forecast", content, target=3, **how)) == VALUES


def test_marked_numbers_are_never_left_unused(read):
    frame = pd.DataFrame({"a": VALUES, "b": [f"<{x}" if x < 5 else x for x in VALUES]})
    with pytest.raises(InputError, match=r"'<0\.25' .* write the plain number"):
        read("forecast", frame.to_csv(index=False), target="all")


def workbook(*cells, hidden=()):
    book = openpyxl.Workbook()
    for row in [("date", "a", "b"), *zip(DAYS, VALUES, cells, strict=True)]:
        book.active.append(row)
    (sheet := book.create_sheet("old")).sheet_state = "hidden"
    for value in hidden:
        sheet.append([value])
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def with_results(data, result):
    """The workbook, as if each formula had this stored result."""
    old, stream = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            part = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            new.writestr(name, part.replace(b"<v></v>", b"<v>%d</v>" % result))
    return stream.getvalue()


def test_formulas_that_were_never_calculated(read):
    data = workbook(*VALUES[:20], *["=B2*2"] * 10)
    for content in (data, with_results(data, 0)):
        with pytest.raises(InputError, match="line 22: the formula in column 'b' was never"):
            read("forecast", content, target="b")
        assert values(read("forecast", content, target="a")) == VALUES
    assert values(read("forecast", with_results(data, 4), target="b"))[20:] == [4] * 10


def test_a_hidden_sheet_is_read_only_by_name(read):
    data = workbook(*VALUES, hidden=range(100, 200))
    assert values(read("forecast", data, target="a")) == VALUES
    assert len(read("forecast", data, sheet="old").values) == 100


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
@pytest.mark.filterwarnings("ignore:.*epoch")
def test_json_keeps_an_index_of_dates(orient, unit, read):
    content = pd.DataFrame({"y": VALUES}, DAYS)[::-1].to_json(orient=orient, date_unit=unit)
    found = read("forecast", content)
    assert (values(found), found.dates.tolist()) == (VALUES, DAYS.tolist())


def test_an_index_of_years(read):
    frame = pd.DataFrame({"y": VALUES}, pd.period_range("1990", periods=30, freq="Y"))[::-1]
    numbered = frame.set_axis(frame.index.year)
    for source in (frame, frame.to_csv(), numbered, numbered.to_json()):
        found = read("forecast", source)
        assert (values(found), found.dates[0]) == (VALUES, pd.Timestamp("1990"))
    assert read("forecast", pd.DataFrame({"y": range(2020)})[1990:]).dates is None


TEXTS = pd.DataFrame({"text": [f"a fine film {i}" for i in range(12)], "label": [0, 1, 2] * 4})


def test_feather_and_json_with_a_key_for_each_row(read):
    TEXTS.to_feather(stream := io.BytesIO())
    keyed = TEXTS.rename("r{}".format)
    for content in (stream.getvalue(), *(x.to_json(orient="index") for x in (TEXTS, keyed))):
        assert read("classify", content).texts == TEXTS["text"].tolist()


@pytest.mark.parametrize("task", ["classify", "lm"])
def test_a_second_column_of_text_is_asked_about(task, read):
    frame = TEXTS.assign(reply=[f"so it is, {i}" for i in range(12)])
    with pytest.raises(InputError, match="--text-column text,reply to join them"):
        read(task, frame.to_csv(index=False))
    both = read(task, frame, text_column="text,reply").digest
    assert both == read(task, TEXTS.assign(text=frame["text"] + " " + frame["reply"])).digest
    assert read(task, TEXTS.assign(by=[f"Ann B{'a' * i}" for i in range(12)])).digest


@pytest.mark.parametrize("slip", ["pos.", "ｐｏｓ"])
@pytest.mark.parametrize("times", [1, 3])
def test_a_slip_in_a_label_makes_no_class(slip, times, read):
    frame = TEXTS.assign(label=[slip] * times + (["neg", "pos"] * 6)[times:])
    with pytest.raises(InputError, match=rf"rows? 1.*: the label '{slip}' may be 'pos'"):
        read("classify", frame, training=True)
    assert len(read("classify", frame, training=True, exact_labels=True).classes) == 3


@pytest.mark.parametrize("end", [",}", ", }", ', "tags": [1,]}'])
def test_a_comma_after_the_last_item_of_json_is_named(end, read):
    content = TEXTS.to_json(orient="records", lines=True).rstrip("}\n") + end
    with pytest.raises(InputError, match=r"line 12: .*a comma follows the last item"):
        read("classify", content)


@pytest.mark.parametrize("task", ["classify", "sequences"])
def test_an_empty_column_of_labels_is_named(task, read):
    steps = pd.DataFrame({"id": [1, 2, 3] * 10, "x": VALUES})
    frame = (TEXTS if task == "classify" else steps).assign(label=None)
    for source in (frame, frame.to_csv(index=False)):
        with pytest.raises(InputError, match="column 'label' is empty; fill in the labels"):
            read(task, source)


def test_a_lone_negative_label_is_asked_about(read):
    frame = TEXTS.assign(label=[0, 1, 2, -1] * 3)
    with pytest.raises(InputError, match=r"row 4: the label is -1 in 3 rows.*--missing -1"):
        read("classify", frame)
    assert read("classify", frame, missing=-1).classes == ["0", "1", "2"]
    assert read("classify", frame, missing="none").classes == ["-1", "0", "1", "2"]
    assert read("classify", TEXTS.assign(label=[-1, 0, 1] * 4)).classes == ["-1", "0", "1"]
